#include "shared/endpoint.h"

#include <stdlib.h>

/* A multiple of 8, so that pieces of a test pattern start on a word. */
enum { PIECE_BYTES = 4 << 20 };

cushare_status tool_endpoint_open(tool_endpoint *endpoint, int device) {
    cushare_context_options options = {.struct_size = sizeof options};
    if (device == TOOL_DEVICE_HOST) {
        options.location = CUSHARE_LOCATION_HOST;
    } else if (device != TOOL_DEVICE_AUTO) {
        options.location = CUSHARE_LOCATION_DEVICE;
        options.device = device;
    }
    *endpoint = (tool_endpoint){.info = {.struct_size = sizeof endpoint->info}};
    TOOL_TRY(cushare_context_create(&options, &endpoint->context));
    TOOL_TRY(cushare_context_get_info(endpoint->context, &endpoint->info));
    if (endpoint->info.location == CUSHARE_LOCATION_DEVICE) {
        endpoint->bounce = malloc(PIECE_BYTES);
        if (!endpoint->bounce) {
            return tool_fail_memory();
        }
    }
    return CUSHARE_OK;
}

void tool_endpoint_close(tool_endpoint *endpoint) {
    tool_os_catch_interrupts(NULL);
    cushare_context_close(endpoint->context);
    free(endpoint->bounce);
    endpoint->context = NULL;
    endpoint->bounce = NULL;
}

cushare_status tool_endpoint_copy(const tool_endpoint *endpoint, void *to, const void *from,
                                  size_t bytes) {
    TOOL_TRY(cushare_copy(endpoint->context, to, from, bytes, NULL));
    cushare_status status;
    while ((status = cushare_stream_synchronize(endpoint->context, NULL, CUSHARE_FOREVER)) ==
               CUSHARE_INTERRUPTED &&
           endpoint->finishes_copies) {
        cushare_resume(endpoint->context);
    }
    return status;
}

cushare_status tool_endpoint_fill(tool_endpoint *endpoint, void *memory, uint64_t size,
                                  tool_source source, void *argument, uint64_t *filled) {
    for (*filled = 0; *filled < size;) {
        char *place = (char *)memory + *filled;
        size_t wanted = (size_t)cs_min(size - *filled, PIECE_BYTES);
        size_t length = 0;
        TOOL_TRY(source(argument, endpoint->bounce ? endpoint->bounce : place, wanted, &length));
        if (endpoint->bounce && length > 0) {
            TOOL_TRY(tool_endpoint_copy(endpoint, place, endpoint->bounce, length));
        }
        *filled += length;
        if (length < wanted) {
            break;
        }
    }
    return CUSHARE_OK;
}

cushare_status tool_endpoint_drain(tool_endpoint *endpoint, const void *memory, uint64_t size,
                                   tool_sink sink, void *argument) {
    for (uint64_t done = 0; done < size; done += PIECE_BYTES) {
        const char *place = (const char *)memory + done;
        size_t length = (size_t)cs_min(size - done, PIECE_BYTES);
        if (endpoint->bounce) {
            TOOL_TRY(tool_endpoint_copy(endpoint, endpoint->bounce, place, length));
        }
        TOOL_TRY(sink(argument, endpoint->bounce ? endpoint->bounce : place, length));
    }
    return CUSHARE_OK;
}

cushare_status tool_release_after(cushare_status status, cushare_frame *frame) {
    if (status == CUSHARE_OK) {
        return cushare_frame_release(frame, NULL);
    }
    tool_failure failure = {0};
    tool_failure_keep(&failure, status);
    (void)cushare_frame_release(frame, NULL);
    return tool_failure_raise(&failure);
}

static cushare_status publish(cushare_frame *frame, uint64_t bytes,
                              const cushare_description *description) {
    TOOL_TRY(cushare_frame_truncate(frame, bytes));
    if (description) {
        TOOL_TRY(cushare_frame_describe(frame, description));
    }
    return cushare_frame_publish(frame, NULL);
}

cushare_status tool_endpoint_send(tool_endpoint *endpoint, cushare_writer *writer, uint64_t size,
                                  int64_t timeout_ms, const cushare_description *description,
                                  tool_source source, void *argument, uint64_t *filled) {
    cushare_frame *frame;
    *filled = 0;
    TOOL_TRY(cushare_writer_acquire(writer, size, NULL, timeout_ms, &frame));
    cushare_status status =
        tool_endpoint_fill(endpoint, cushare_frame_data(frame), size, source, argument, filled);
    if (status == CUSHARE_OK && *filled > 0) {
        status = publish(frame, *filled, description);
        if (status == CUSHARE_OK) {
            return status;
        }
    }
    return tool_release_after(status, frame);
}

void tool_endpoint_describe(const tool_endpoint *endpoint, char *text, size_t size) {
    if (endpoint->info.location == CUSHARE_LOCATION_DEVICE) {
        cs_format(text, size, "GPU %d (%s)", (int)endpoint->info.device,
                  endpoint->info.device_name);
    } else {
        cs_text_copy(text, size, "the host");
    }
}
