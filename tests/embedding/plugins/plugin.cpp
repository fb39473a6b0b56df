// A plug-in that uses the C++ wrapper, with its default timeouts.
#include "plugin.h"

#include <cushare/cushare.hpp>

namespace {

std::optional<cushare::Context> context;
std::optional<cushare::Writer> writer;
std::optional<cushare::Reader> reader;

template <class Work> const char *attempt(Work work) {
    try {
        if (!context) {
            cushare_context_options on_host{};
            on_host.location = CUSHARE_LOCATION_HOST;
            context.emplace(on_host);
        }
        work();
        return nullptr;
    } catch (const cushare::Error &) {
        return cushare_last_error();
    }
}

const char *create_writer(const char *name) {
    return attempt([&] { writer.emplace(*context, name); });
}

const char *open_reader(const char *name) {
    return attempt([&] { reader.emplace(*context, name); });
}

const char *send_number(int number) {
    return attempt([&] {
        writer->wait_readers(1);
        writer->send(&number, sizeof number);
    });
}

const char *receive_number(int *number) {
    return attempt([&] { *number = *reader->receive().value().data<const int>(); });
}

void close_all(int context_first) {
    if (context_first) {
        context.reset();
    }
    reader.reset();
    writer.reset();
    context.reset();
}

} // namespace

const plugin_calls *plugin_entry() {
    static const plugin_calls calls = {cushare_version, create_writer,  open_reader,
                                       send_number,     receive_number, close_all};
    return &calls;
}
