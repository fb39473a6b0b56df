/* A pool: segments, and the heap that cuts them into ranges. Call these with no lock held. */
#ifndef CS_POOL_H
#define CS_POOL_H

#include "pool/range.h"

cushare_status cs_pool_create(cushare_context *context, const cs_policy *policy, uint64_t max_bytes,
                              cushare_pool **pool);
void cs_pool_close(cushare_pool *pool);
cushare_context *cs_pool_context(const cushare_pool *pool);
/* With the CUDA context current. On success it has taken over the description. */
cushare_status cs_pool_allocate(cushare_pool *pool, uint64_t bytes, cs_description *description,
                                uint64_t deadline, cs_range **range);
void cs_pool_count(cushare_pool *pool, cushare_pool_info *info);

#endif
