/* What Vulkan and OpenGL each supply. A buffer and a fence are whatever the API needs for one. */
#ifndef CS_GFX_BACKEND_H
#define CS_GFX_BACKEND_H

#include <cushare/cushare.h>
#include <stdbool.h>

typedef struct cs_gfx_backend cs_gfx_backend;

typedef struct cs_gfx_span {
    void *buffer;
    uint64_t offset;
    uint64_t bytes;
} cs_gfx_span;

/* All are called on the application's thread. Unless `is_thread_bound`, `wait` and
 * `destroy_buffer` are also called on others. */
typedef struct cs_gfx_operations {
    const char *name;
    bool is_thread_bound;
    cushare_status (*import)(cs_gfx_backend *backend, const cushare_segment *segment,
                             void **buffer);
    /* A buffer of the API's own, which the host reaches at `host`. */
    cushare_status (*create_staging)(cs_gfx_backend *backend, uint64_t bytes, void **buffer,
                                     void **host);
    void (*destroy_buffer)(cs_gfx_backend *backend, void *buffer);
    /* These two move a few bytes on the GPU, and wait for that. */
    cushare_status (*read)(cs_gfx_backend *backend, const cs_gfx_span *span, void *bytes);
    cushare_status (*write)(cs_gfx_backend *backend, const cs_gfx_span *span, const void *bytes);
    cushare_status (*create_fence)(cs_gfx_backend *backend, void **fence);
    void (*destroy_fence)(cs_gfx_backend *backend, void *fence);
    /* Lets the application's later work use the span. */
    cushare_status (*begin)(cs_gfx_backend *backend, void *fence, const cs_gfx_span *span);
    /* Hands the span back after the work so far, and then signals the fence. */
    cushare_status (*end)(cs_gfx_backend *backend, void *fence, const cs_gfx_span *span);
    /* CUSHARE_TIMEOUT, or CUSHARE_NO_DEVICE if the device is lost. */
    cushare_status (*wait)(cs_gfx_backend *backend, void *fence, uint64_t timeout_ns);
    void (*destroy)(cs_gfx_backend *backend);
} cs_gfx_operations;

struct cs_gfx_backend {
    const cs_gfx_operations *operations;
    uint8_t device_uuid[16];
    char device_name[256];
};

#endif
