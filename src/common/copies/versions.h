/* Acquiring and releasing the versions of a buffer with several copies. Call these with no lock
 * held, and those that acquire with the CUDA context current. */
#ifndef CS_VERSIONS_H
#define CS_VERSIONS_H

#include "copies/holder.h"
#include "runtime/waitable.h"

typedef struct cs_versions cs_versions;

/* Takes over the holder, also when it fails, and binds the waitable. */
cushare_status cs_versions_create(cs_holder *holder, cushare_waitable *waitable,
                                  cs_versions **versions);
/* Ends an access, whose work is on `stream`, and closes the holder. A write is thrown away. */
void cs_versions_close(cs_versions *versions, void *stream);
/* Once no call is under way. Takes NULL. */
void cs_versions_unref(cs_versions *versions);

cushare_status cs_versions_acquire(cs_versions *versions, cushare_access access,
                                   uint64_t min_version, int64_t timeout_ms);
cushare_status cs_versions_release(cs_versions *versions, void *stream);
cushare_status cs_versions_discard(cs_versions *versions, void *stream);
cushare_status cs_versions_share(cs_versions *versions, const char *name);
cushare_status cs_versions_wait_unshared(cs_versions *versions, int64_t timeout_ms);

void cs_versions_get_info(cs_versions *versions, cushare_buffer_info *info);
void cs_versions_describe(cs_versions *versions, cushare_connection *connection);
cushare_status cs_versions_describe_holder(cs_versions *versions, uint32_t index,
                                           cushare_connection *connection);
cushare_status cs_versions_evict(cs_versions *versions, uint64_t holder_id);

#endif
