#include "base/name.h"
#include "base/options.h"
#include "pattern/inbox.h"
#include "pattern/request_server.h"

enum { DEFAULT_MAX_HELD = 2 };

static cushare_status check_options(const cushare_reader_options *options) {
    if (options->delivery != CUSHARE_DELIVERY_ALL && options->delivery != CUSHARE_DELIVERY_LATEST) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "delivery is %d; use a CUSHARE_DELIVERY_ constant",
                       (int)options->delivery);
    }
    if (options->max_held > CUSHARE_MAX_SLOTS) {
        return cs_fail(CUSHARE_LIMIT, "max_held is %u, and a ring has at most %d slots; lower it",
                       (unsigned)options->max_held, CUSHARE_MAX_SLOTS);
    }
    if (options->read_only && options->writable) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "both read_only and writable are set; drop one");
    }
    if (options->reserved) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "reserved is %u; leave it 0",
                       (unsigned)options->reserved);
    }
    return CUSHARE_OK;
}

/* Checks the arguments of every function that makes a reader. Gives the caller's options, and what
 * follows from them for each writer that the reader attaches to. */
static cushare_status read_arguments(const cushare_context *context, const char *name,
                                     const cushare_reader_options *given, cushare_reader **reader,
                                     cushare_reader_options *options, cs_attach_options *attach) {
    CS_CLEAR_RESULT(reader);
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_name_check(name));
    CS_TRY(cs_options_read(options, sizeof *options, given, "cushare_reader_options"));
    CS_TRY(check_options(options));
    *attach =
        (cs_attach_options){.policy = {context->settings.transports},
                            .protection = options->read_only  ? CS_READ_ONLY_REQUIRED
                                          : options->writable ? CS_WRITABLE
                                                              : CS_READ_ONLY_PREFERRED,
                            .max_held = options->max_held ? options->max_held : DEFAULT_MAX_HELD,
                            .is_lossless = options->delivery == CUSHARE_DELIVERY_ALL};
    if (options->acknowledges && attach->is_lossless) {
        attach->acknowledges =
            options->acknowledges == 2 ? CS_ACKNOWLEDGES_ALL : CS_ACKNOWLEDGES_JOBS;
    }
    return cs_transports_narrow(&attach->policy.transports, options->transports);
}

cushare_status cushare_reader_create(cushare_context *context, const char *name,
                                     const cushare_reader_options *given, cushare_reader **reader) {
    cushare_reader_options options;
    cs_attach_options attach;
    CS_TRY(read_arguments(context, name, given, reader, &options, &attach));
    if (!attach.is_lossless || options.follow || options.background) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "a reader that owns its name gets every frame, and "
                       "has no `follow` or `background`");
    }
    if (options.serves_requests ? options.writers : options.shared) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "only a server can be `shared`, and a server has no count of `writers`");
    }
    attach.pattern = options.serves_requests ? CS_PATTERN_REQUESTS : CS_PATTERN_INBOX;
    return options.serves_requests
               ? cs_request_server_create(context, name, &attach, options.shared != 0, reader)
               : cs_inbox_create(context, name, &attach, options.writers, reader);
}

cushare_status cushare_reader_open(cushare_context *context, const char *name,
                                   const cushare_reader_options *given, int64_t timeout_ms,
                                   cushare_reader **reader) {
    cushare_reader_options options;
    cs_attach_options attach;
    CS_TRY(read_arguments(context, name, given, reader, &options, &attach));
    if (options.serves_requests || options.shared || options.writers) {
        return cs_fail(
            CUSHARE_INVALID_ARGUMENT,
            "a server, or a reader of many `writers`, owns its name; use cushare_reader_create");
    }
    return cs_subscriber_open(context, name, &attach, options.follow != 0, options.background != 0,
                              cs_deadline(timeout_ms), reader);
}

cushare_status cushare_probe_channel(cushare_context *context, const char *name, int64_t timeout_ms,
                                     cushare_connection *connection) {
    cushare_reader *reader;
    cushare_reader_options options;
    cs_attach_options attach;
    CS_TRY(read_arguments(context, name, NULL, &reader, &options, &attach));
    attach.is_probe = true;
    CS_TRY(
        cs_subscriber_open(context, name, &attach, false, false, cs_deadline(timeout_ms), &reader));
    cushare_status status = cushare_reader_get_connection(reader, connection);
    cs_reader_close(reader);
    return status;
}

void cushare_reader_close(cushare_reader *reader) {
    if (reader && !cs_context_is_inherited(reader->endpoint.context)) {
        cs_reader_close(reader);
    }
}

cushare_status cushare_reader_receive(cushare_reader *reader, cushare_stream stream,
                                      int64_t timeout_ms, cushare_frame **frame) {
    CS_CLEAR_RESULT(frame);
    CS_TRY(cs_handle_check(reader));
    return cs_reader_receive(reader, stream, cs_deadline(timeout_ms), frame);
}

cushare_status cushare_reader_receive_batch(cushare_reader *reader, cushare_stream stream,
                                            int64_t timeout_ms, cushare_frame **frames,
                                            size_t capacity, size_t *count) {
    if (!count) {
        return cs_fail_null("count");
    }
    *count = 0;
    if (capacity == 0) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "capacity is 0; give room for a frame or more");
    }
    CS_TRY(cushare_reader_receive(reader, stream, timeout_ms, frames));
    *count = 1 + cs_reader_extend_batch(reader, stream, frames + 1, capacity - 1);
    return CUSHARE_OK;
}

cushare_status cushare_reader_get_connection(cushare_reader *reader,
                                             cushare_connection *connection) {
    cushare_connection whole = {0};
    CS_TRY(cs_handle_check(reader));
    cs_reader_get_connection(reader, &whole);
    return cs_info_write(connection, &whole, sizeof whole, "cushare_connection");
}

cushare_waitable *cushare_reader_waitable(cushare_reader *reader) {
    return cs_handle_waitable(reader, CS_EVENT_FRAME);
}

cushare_waitable *cushare_reader_open_waitable(cushare_reader *reader) {
    return cs_handle_waitable(reader, CS_EVENT_PEER);
}
