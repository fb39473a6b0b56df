// A plug-in that stands for version PATCH of the wrapper, with copy COPY of the library. Some of
// its C calls give that number, so the host sees whose functions ran. It is also built with the
// strictest warnings.
#include <cushare/cushare.h>
#include <cushare/ipc.h>

#include <string>

static uint64_t copy_now_ns() {
    return COPY;
}
static uint64_t copy_frame_bytes(const cushare_frame *) {
    return COPY;
}
static const char *copy_last_error() {
    static char marks[COPY + 1];
    return std::char_traits<char>::assign(marks, COPY, '!');
}
static int readers_closed;
static void copy_reader_close(cushare_reader *reader) {
    readers_closed++;
    cushare_reader_close(reader);
}

#undef CUSHARE_VERSION_PATCH
#define CUSHARE_VERSION_PATCH PATCH
#define cushare_now_ns copy_now_ns
#define cushare_frame_bytes copy_frame_bytes
#define cushare_last_error copy_last_error
#define cushare_reader_close copy_reader_close

#include <cushare/cushare.hpp>

extern "C" uint64_t plugin_work(const char *name);
extern "C" void plugin_throw();

// A class of default visibility gets a warning for a member whose type is hidden.
struct Ends {
    cushare::Writer writer;
    std::optional<cushare::Reader> reader;
};

uint64_t plugin_work(const char *name) {
    cushare_context_options options{};
    options.location = CUSHARE_LOCATION_HOST;
    cushare::Context context(options);
    Ends ends{{context, name}, {}};
    // The loader merges the standard library's templates too, and these open and close the reader.
    cushare::Reader &reader = ends.reader.emplace(context, name);
    ends.writer.wait_readers(1);
    ends.writer.acquire(1).publish();
    bool works = ends.writer.connections().size() == 1 &&
                 reader.receive(CUSHARE_STREAM_UNKNOWN).value().bytes() == COPY &&
                 !reader.try_receive() && !reader.try_receive_batch(2);
    try {
        ends.writer.send(nullptr, 1);
        works = false;
    } catch (const cushare::Error &error) {
        works = works && std::string(error.what()).size() == COPY;
    }
    ends.reader.reset();
    return works && readers_closed == 1 ? cushare::now_ns() : 0;
}

void plugin_throw() {
    cushare::check(CUSHARE_DENIED);
}
