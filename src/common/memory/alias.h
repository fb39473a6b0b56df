/* Shares memory that the caller allocated, in place. The CUDA context must be current. */
#ifndef CS_ALIAS_H
#define CS_ALIAS_H

#include "memory/region.h"

/* It has no tail, so `witness`, a scratch region of the same kind, is verified in its place. Drop
 * both also after a failure. */
cushare_status cs_alias_region(cushare_context *context, const cs_policy *policy, void *data,
                               uint64_t bytes, cs_region **region, cs_region **witness,
                               cs_reasons *reasons);

#endif
