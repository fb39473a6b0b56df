/* Shares memory that the caller allocated, in place. The CUDA context must be current. */
#ifndef CS_ALIAS_H
#define CS_ALIAS_H

#include "memory/region.h"

/* Fails with CUSHARE_NOT_SHAREABLE, naming what the pointer is, unless it can be shared in place.
 */
cushare_status cs_alias_classify(const cushare_context *context, const void *data,
                                 const cs_memory_kind **kind);
/* Says why no better kind is on offer, and fails unless the policy allows this one. */
cushare_status cs_alias_check_allowed(const cs_policy *policy, const cs_memory_kind *kind,
                                      cs_reasons *reasons);
/* Turns the failure of an export into CUSHARE_NO_TRANSPORT. */
cushare_status cs_alias_explain(cushare_status status);
/* The driver's number for the allocation at a pointer, which it never uses again; 0 if there is
 * none. It needs no context. */
uint64_t cs_alias_allocation_id(const void *data);

/* It has no tail, so `witness`, a scratch region of the same kind, is verified in its place. Drop
 * both also after a failure. */
cushare_status cs_alias_region(cushare_context *context, const cs_policy *policy, void *data,
                               uint64_t bytes, cs_region **region, cs_region **witness,
                               cs_reasons *reasons);

#endif
