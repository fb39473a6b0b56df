/* A buffer handle: a range of an allocation, with its own access and names. */
#ifndef CS_BUFFER_H
#define CS_BUFFER_H

#include "registry/names.h"
#include "registry/registry.h"

typedef enum cs_buffer_role {
    CS_BUFFER_CREATOR,
    CS_BUFFER_HOLDER,
    CS_BUFFER_HOLD_ONLY
} cs_buffer_role;

/* The part that never changes. */
struct cushare_buffer {
    cushare_context *context;
    cs_allocation *allocation;
    uint64_t offset;
    uint64_t bytes;
    cs_buffer_role role;
    cs_names *names;
};

/* Takes a reference of its own on the allocation. The deadline is for joining it as a reader. */
cushare_status cs_buffer_create(cs_allocation *allocation, uint64_t offset, uint64_t bytes,
                                cs_buffer_role role, uint64_t deadline, cushare_buffer **buffer);
/* A public call on a handle lies between these two. */
cushare_status cs_buffer_begin_call(cushare_buffer *buffer);
void cs_buffer_unref(cushare_buffer *buffer);

#endif
