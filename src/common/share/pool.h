/* A pool: segments, and the heap that cuts them into ranges. Call these with the lock held. */
#ifndef CS_POOL_H
#define CS_POOL_H

#include "share/range.h"

cushare_status cs_pool_create(cs_sharing *sharing, const cs_policy *policy, uint64_t max_bytes,
                              cushare_pool **pool);
void cs_pool_close(cushare_pool *pool);
/* Needs no lock. */
cs_sharing *cs_pool_sharing(const cushare_pool *pool);
/* `info` has its bytes and flags. It needs the CUDA context to be current, and may let go of the
 * lock meanwhile. */
cushare_status cs_pool_allocate(cushare_pool *pool, const cs_range_info *info,
                                const cushare_description *description, uint64_t deadline,
                                cs_range **range);
void cs_pool_count(const cushare_pool *pool, cushare_pool_info *info);

#endif
