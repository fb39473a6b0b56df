/* A buffer handle: bytes of an allocation, with their own access and names, or of a pool's range.
 */
#ifndef CS_BUFFER_H
#define CS_BUFFER_H

#include "copies/versions.h"
#include "pool/range.h"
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
    cs_allocation *allocation; /* one of this, `hold` and `holder` is set */
    cs_hold *hold;
    const cs_owner_info *owner;
    uint64_t offset;
    uint64_t bytes;
    cs_buffer_role role;
    cs_names *names;
    cs_holder *holder; /* of several copies */
    cs_versions *versions;
};

/* Takes a reference of its own on the allocation. The deadline is for joining it as a reader. */
cushare_status cs_buffer_create(cs_allocation *allocation, uint64_t offset, uint64_t bytes,
                                cs_buffer_role role, uint64_t deadline, cushare_buffer **buffer);
/* Takes over the reference on the range, also when it fails. `offset` is within its segment. */
cushare_status cs_buffer_create_on_range(cs_range *range, uint64_t offset, uint64_t bytes,
                                         cs_buffer_role role, cushare_buffer **buffer);
/* Takes over the holder, also when it fails. */
cushare_status cs_buffer_create_on_copies(cs_holder *holder, cushare_buffer **buffer);
/* A public call on a handle lies between these two. */
cushare_status cs_buffer_begin_call(cushare_buffer *buffer);
void cs_buffer_unref(cushare_buffer *buffer);

#endif
