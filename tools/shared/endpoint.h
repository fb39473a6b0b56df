/* A context on the device that the user chose, and bytes in and out of its memory. */
#ifndef TOOL_ENDPOINT_H
#define TOOL_ENDPOINT_H

#include "shared/print.h"

typedef struct tool_endpoint {
    cushare_context *context;
    cushare_context_info info;
    char *bounce;         /* on a device: the host memory that bytes pass through */
    bool finishes_copies; /* a copy lifts an interrupt, so the caller asks tool_os_interrupted() */
} tool_endpoint;

/* `device` is an ordinal, TOOL_DEVICE_AUTO or TOOL_DEVICE_HOST. */
cushare_status tool_endpoint_open(tool_endpoint *endpoint, int device);
/* Closing also stops catching interrupts. The endpoint may be zeroed, or have failed to open. */
void tool_endpoint_close(tool_endpoint *endpoint);

/* Copies between any two kinds of memory, and waits until the copy is done. */
cushare_status tool_endpoint_copy(const tool_endpoint *endpoint, void *to, const void *from,
                                  size_t bytes);

/* Fills `bytes` with up to `size` bytes. Fewer means that there are no more for now. */
typedef cushare_status (*tool_source)(void *argument, void *bytes, size_t size, size_t *length);
typedef cushare_status (*tool_sink)(void *argument, const void *bytes, size_t size);

/* `memory` is a frame's or a buffer's. Both use the default stream, and are done on return. */
cushare_status tool_endpoint_fill(tool_endpoint *endpoint, void *memory, uint64_t size,
                                  tool_source source, void *argument, uint64_t *filled);
cushare_status tool_endpoint_drain(tool_endpoint *endpoint, const void *memory, uint64_t size,
                                   tool_sink sink, void *argument);

/* Acquires a frame of `size`, fills it, and publishes what was filled, unless that is nothing.
 * `description` may be NULL. */
cushare_status tool_endpoint_send(tool_endpoint *endpoint, cushare_writer *writer, uint64_t size,
                                  int64_t timeout_ms, const cushare_description *description,
                                  tool_source source, void *argument, uint64_t *filled);
/* Releases the frame whatever `status` is, and returns the first failure with its message. */
cushare_status tool_release_after(cushare_status status, cushare_frame *frame);

/* Writes "GPU 0 (NVIDIA H100)" or "the host". */
void tool_endpoint_describe(const tool_endpoint *endpoint, char *text, size_t size);

#endif
