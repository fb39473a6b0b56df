#include "pattern/writer.h"
#include "base/name.h"
#include "base/options.h"

#include <inttypes.h>

static cushare_status check_sizes(const cushare_writer_options *options) {
    uint64_t cap = options->max_frame_bytes ? options->max_frame_bytes
                                            : cs_max(CUSHARE_MAX_BYTES, options->frame_bytes);
    uint32_t max_slots = options->max_slots ? options->max_slots : CUSHARE_MAX_SLOTS;
    if (options->frame_bytes > cap) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "frame_bytes (%" PRIu64 ") is over max_frame_bytes (%" PRIu64
                       "); raise the cap",
                       options->frame_bytes, cap);
    }
    if (options->frame_bytes > CUSHARE_MAX_BYTES) {
        return cs_fail(CUSHARE_TOO_LARGE, "frame_bytes (%" PRIu64 ") is over the limit of 1 TiB",
                       options->frame_bytes);
    }
    if (options->slots > CUSHARE_MAX_SLOTS) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "slots is %u; use at most %d",
                       (unsigned)options->slots, CUSHARE_MAX_SLOTS);
    }
    if (max_slots > CUSHARE_MAX_SLOTS || max_slots < options->slots) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "max_slots is %u; use at least `slots`, and at most %d", (unsigned)max_slots,
                       CUSHARE_MAX_SLOTS);
    }
    if (options->max_description_bytes > CUSHARE_MAX_DESCRIPTION_BYTES) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "max_description_bytes is %" PRIu64 "; use at most 16 MiB",
                       options->max_description_bytes);
    }
    return CUSHARE_OK;
}

static cushare_status open_writer(cushare_context *context, const char *name,
                                  const cushare_writer_options *given, const cs_sender_ops *ops,
                                  uint64_t deadline, cushare_writer **writer) {
    CS_CLEAR_RESULT(writer);
    cushare_writer_options options;
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_name_check(name));
    CS_TRY(cs_options_read(&options, sizeof options, given, "cushare_writer_options"));
    CS_TRY(check_sizes(&options));
    if ((options.queue && ops->joins_reader) || (options.redeliveries && !options.queue)) {
        return cs_fail(
            CUSHARE_INVALID_ARGUMENT,
            "only a writer that owns its name can be a queue, and only a queue has redeliveries");
    }
    if (options.evict_after_ms && ops->joins_reader) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "evict_after_ms is only for a writer that owns its name; "
                       "give this one's calls a timeout");
    }
    if (options.follow && !ops->joins_reader) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "cushare_writer_options.follow is only for cushare_writer_open(), since a "
                       "writer that owns its name has nobody to follow");
    }
    ops = options.queue ? &cs_queue_sender : options.follow ? &cs_following_sender : ops;
    return cs_writer_open(context, name, &options, ops, deadline, writer);
}

cushare_status cushare_writer_create(cushare_context *context, const char *name,
                                     const cushare_writer_options *options,
                                     cushare_writer **writer) {
    return open_writer(context, name, options, &cs_broadcast_sender, 0, writer);
}

cushare_status cushare_writer_open(cushare_context *context, const char *name,
                                   const cushare_writer_options *options, int64_t timeout_ms,
                                   cushare_writer **writer) {
    return open_writer(context, name, options, &cs_inbox_sender, cs_deadline(timeout_ms), writer);
}

static cushare_status close_writer(cushare_writer *writer, bool is_aborted) {
    if (!writer) {
        return CUSHARE_OK;
    }
    if (cs_os_is_exiting()) {
        cs_writer_end_at_exit(writer, is_aborted);
        return CUSHARE_OK;
    }
    CS_TRY(cs_handle_check(writer));
    return cs_writer_close(writer, is_aborted);
}

cushare_status cushare_writer_close(cushare_writer *writer) {
    return close_writer(writer, false);
}

cushare_status cushare_writer_abort(cushare_writer *writer) {
    return close_writer(writer, true);
}

cushare_status cushare_writer_acquire(cushare_writer *writer, uint64_t bytes, cushare_stream stream,
                                      int64_t timeout_ms, cushare_frame **frame) {
    CS_CLEAR_RESULT(frame);
    CS_TRY(cs_handle_check(writer));
    return cs_writer_acquire(writer, bytes, NULL, stream, cs_deadline(timeout_ms), frame);
}

cushare_status cushare_writer_send(cushare_writer *writer, const void *data, uint64_t bytes,
                                   const cushare_description *description, cushare_stream stream,
                                   int64_t timeout_ms) {
    if (!data && bytes > 0) {
        return cs_fail_null("data");
    }
    cushare_frame *frame = NULL;
    CS_TRY(cs_handle_check(writer));
    CS_TRY(cs_writer_acquire(writer, bytes, description, stream, cs_deadline(timeout_ms), &frame));
    return cs_writer_fill_and_publish(frame, data, stream);
}

cushare_status cushare_writer_relay(cushare_writer *writer, const cushare_frame *frame,
                                    cushare_stream stream, int64_t timeout_ms) {
    CS_TRY(cs_frame_check_received(frame));
    if (!frame->data) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "only the importer reaches this frame; copy it with that API");
    }
    CS_TRY(cs_handle_check(writer));
    return cs_writer_relay(writer, frame, stream, cs_deadline(timeout_ms));
}

cushare_status cushare_writer_wait_readers(cushare_writer *writer, uint32_t count,
                                           int64_t timeout_ms) {
    if (count > CUSHARE_MAX_READERS) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "count is %u, but a channel has at most %d readers", (unsigned)count,
                       CUSHARE_MAX_READERS);
    }
    CS_TRY(cs_handle_check(writer));
    return cs_writer_wait_readers(writer, count, cs_deadline(timeout_ms));
}

cushare_status cushare_writer_flush(cushare_writer *writer, int64_t timeout_ms) {
    CS_TRY(cs_handle_check(writer));
    return cs_writer_flush(writer, cs_deadline(timeout_ms));
}

cushare_status cushare_writer_drain(cushare_writer *writer, int64_t timeout_ms) {
    CS_TRY(cs_handle_check(writer));
    return cs_writer_drain(writer, cs_deadline(timeout_ms));
}

cushare_status cushare_writer_evict(cushare_writer *writer, uint64_t reader_id) {
    CS_TRY(cs_handle_check(writer));
    return cs_writer_evict(writer, reader_id);
}

cushare_status cushare_writer_trim(cushare_writer *writer) {
    CS_TRY(cs_handle_check(writer));
    return cs_writer_trim(writer);
}

cushare_status cushare_writer_take_lost(cushare_writer *writer, cushare_frame_info *info) {
    cushare_frame_info whole = {0};
    CS_TRY(cs_handle_check(writer));
    /* This first write checks `info`, so that a bad one does not use up a loss. */
    CS_TRY(cs_info_write(info, &whole, sizeof whole, "cushare_frame_info"));
    CS_TRY(cs_writer_take_lost(writer, &whole));
    return cs_info_write(info, &whole, sizeof whole, "cushare_frame_info");
}

cushare_status cushare_writer_get_info(cushare_writer *writer, cushare_writer_info *info) {
    cushare_writer_info whole = {0};
    CS_TRY(cs_handle_check(writer));
    cs_writer_get_info(writer, &whole);
    return cs_info_write(info, &whole, sizeof whole, "cushare_writer_info");
}

cushare_status cushare_writer_get_connection(cushare_writer *writer, uint32_t index,
                                             cushare_connection *connection) {
    cushare_connection whole = {0};
    CS_TRY(cs_handle_check(writer));
    CS_TRY(cs_writer_get_connection(writer, index, &whole));
    return cs_info_write(connection, &whole, sizeof whole, "cushare_connection");
}

cushare_waitable *cushare_writer_waitable(cushare_writer *writer) {
    return cs_handle_waitable(writer, CS_EVENT_FRAME);
}

cushare_waitable *cushare_writer_readers_waitable(cushare_writer *writer) {
    return cs_handle_waitable(writer, CS_EVENT_PEER);
}

cushare_waitable *cushare_writer_drain_waitable(cushare_writer *writer) {
    return cs_handle_waitable(writer, CS_EVENT_DRAINED);
}

cushare_waitable *cushare_writer_demand_waitable(cushare_writer *writer) {
    return cs_handle_waitable(writer, CS_EVENT_DEMAND);
}
