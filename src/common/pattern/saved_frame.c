#include "pattern/saved_frame.h"

#include <stdlib.h>

static cushare_status finish_copy(const cushare_context *context, uint64_t bytes, void *stream,
                                  cushare_status status) {
    if (bytes == 0 || !cs_context_on_device(context)) {
        return status;
    }
    if (status != CUSHARE_OK) {
        CS_KEEPING_ERROR(cs_stream_finish(stream));
        return status;
    }
    return cs_stream_finish(stream);
}

cushare_status cs_saved_frame_create(cushare_context *context, const cs_entry *entry,
                                     const void *data, void *stream, cs_saved_frame **saved) {
    cs_saved_frame *made = malloc(cs_saved_frame_bytes(entry));
    if (!made) {
        return cs_fail_memory();
    }
    cs_list_init(&made->node);
    made->entry = *entry;
    cushare_status status =
        cs_copy(context, made->contents + entry->description_bytes, data, entry->bytes, stream);
    status = finish_copy(context, entry->bytes, stream, status);
    if (status != CUSHARE_OK) {
        free(made);
        return status;
    }
    *saved = made;
    return CUSHARE_OK;
}

cushare_status cs_saved_frame_send(const cs_saved_frame *saved, cushare_writer *writer) {
    const cs_entry *entry = &saved->entry;
    const cushare_context *context = cs_endpoint_of(writer)->context;
    void *stream = context->device.stream;
    cs_description copy = {0};
    cushare_frame *frame = NULL;
    cushare_status status =
        entry->description_bytes
            ? cs_description_unpack(&copy, saved->contents, entry->description_bytes, entry->bytes)
            : CUSHARE_OK;
    if (status == CUSHARE_OK) {
        cushare_description description = copy.description;
        description.struct_size = sizeof description;
        status = cs_writer_acquire(writer, entry->bytes, &description, stream, 0, &frame);
    }
    cs_description_free(&copy);
    CS_TRY(status);
    frame->loan.entry.request = entry->request;
    frame->loan.entry.time_ns = entry->time_ns;
    frame->loan.entry.flags = entry->flags & ~(uint32_t)CS_ENTRY_FENCED;
    status = cs_writer_fill_and_publish(frame, saved->contents + entry->description_bytes, stream);
    /* The frame is sent even if this wait fails, and its fence then says whether it is whole. */
    CS_KEEPING_ERROR(finish_copy(context, entry->bytes, stream, status));
    return status;
}
