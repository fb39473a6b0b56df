// A plug-in that stands for version PATCH of the wrapper. Two of its C calls give that number, so
// the host sees whose inline functions ran. It is also built with the strictest warnings.
#include <cushare/cushare.h>
#include <cushare/ipc.h>

#undef CUSHARE_VERSION_PATCH
#define CUSHARE_VERSION_PATCH PATCH
#define cushare_now_ns() PATCH
#define cushare_last_error() std::string(PATCH, '!')

#include <cushare/cushare.hpp>

extern "C" uint64_t plugin_work(const char *name);
extern "C" void plugin_throw();

uint64_t plugin_work(const char *name) {
    cushare_context_options options{};
    options.location = CUSHARE_LOCATION_HOST;
    cushare::Context context(options);
    cushare::Writer writer(context, name);
    cushare::Reader reader(context, name);
    writer.wait_readers(1);
    writer.acquire(1).publish();
    bool works = writer.connections().size() == 1 && reader.receive(CUSHARE_STREAM_UNKNOWN) &&
                 !reader.try_receive() && !reader.try_receive_batch(2);
    return works ? cushare::now_ns() : 0;
}

void plugin_throw() {
    cushare::check(CUSHARE_DENIED);
}
