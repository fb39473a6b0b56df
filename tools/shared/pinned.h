/* Host memory that a GPU copies from at the bus's speed, which is several times that of ordinary
 * memory. It is a `mapped` buffer, which a host context opens to get the host's address.
 * The bridge compiles this too, so it uses only the public header. */
#ifndef TOOL_PINNED_H
#define TOOL_PINNED_H

#include <cushare/cushare.h>

typedef struct pinned_memory {
    char *on_host;
    char *on_device; /* the same bytes, as cushare_copy() is to be given them */
    cushare_context *host_context;
    cushare_buffer *buffer;
    cushare_buffer *host_view;
} pinned_memory;

/* It is ordinary memory where none can be pinned. */
cushare_status pinned_allocate(pinned_memory *self, cushare_context *context, size_t bytes);
void pinned_free(pinned_memory *self);

#endif
