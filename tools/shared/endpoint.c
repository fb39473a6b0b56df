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
    CS_TRY(cushare_context_create(&options, &endpoint->context));
    CS_TRY(cushare_context_get_info(endpoint->context, &endpoint->info));
    if (endpoint->info.location == CUSHARE_LOCATION_DEVICE) {
        endpoint->bounce = malloc(PIECE_BYTES);
        if (!endpoint->bounce) {
            return cs_fail_memory();
        }
    }
    return CUSHARE_OK;
}

void tool_endpoint_close(tool_endpoint *endpoint) {
    cushare_context_close(endpoint->context);
    free(endpoint->bounce);
    endpoint->context = NULL;
    endpoint->bounce = NULL;
}

static cushare_status copy_now(tool_endpoint *endpoint, void *to, const void *from, size_t bytes) {
    CS_TRY(cushare_copy(endpoint->context, to, from, bytes, NULL));
    return cushare_stream_synchronize(endpoint->context, NULL, CUSHARE_FOREVER);
}

cushare_status tool_endpoint_fill(tool_endpoint *endpoint, void *memory, uint64_t size,
                                  tool_source source, void *argument, uint64_t *filled) {
    for (*filled = 0; *filled < size;) {
        char *place = (char *)memory + *filled;
        size_t wanted = (size_t)cs_min(size - *filled, PIECE_BYTES);
        size_t length = 0;
        CS_TRY(source(argument, endpoint->bounce ? endpoint->bounce : place, wanted, &length));
        if (endpoint->bounce && length > 0) {
            CS_TRY(copy_now(endpoint, place, endpoint->bounce, length));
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
            CS_TRY(copy_now(endpoint, endpoint->bounce, place, length));
        }
        CS_TRY(sink(argument, endpoint->bounce ? endpoint->bounce : place, length));
    }
    return CUSHARE_OK;
}
