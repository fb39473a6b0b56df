/* A context on the device that the user chose, and bytes in and out of its memory. */
#ifndef TOOL_ENDPOINT_H
#define TOOL_ENDPOINT_H

#include "shared/arguments.h"

typedef struct tool_endpoint {
    cushare_context *context;
    cushare_context_info info;
    char *bounce; /* on a device: the host memory that bytes pass through */
} tool_endpoint;

/* `device` is an ordinal, TOOL_DEVICE_AUTO or TOOL_DEVICE_HOST. */
cushare_status tool_endpoint_open(tool_endpoint *endpoint, int device);
/* Also after a failed open, and on a zeroed endpoint. */
void tool_endpoint_close(tool_endpoint *endpoint);

/* Fills `bytes` with up to `size` bytes. Fewer means that there are no more for now. */
typedef cushare_status (*tool_source)(void *argument, void *bytes, size_t size, size_t *length);
typedef cushare_status (*tool_sink)(void *argument, const void *bytes, size_t size);

/* `memory` is a frame's or a buffer's. Both use the default stream, and are done on return. */
cushare_status tool_endpoint_fill(tool_endpoint *endpoint, void *memory, uint64_t size,
                                  tool_source source, void *argument, uint64_t *filled);
cushare_status tool_endpoint_drain(tool_endpoint *endpoint, const void *memory, uint64_t size,
                                   tool_sink sink, void *argument);

#endif
