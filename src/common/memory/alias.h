/* Shares memory that the caller allocated, in place. The CUDA context must be current. */
#ifndef CS_ALIAS_H
#define CS_ALIAS_H

#include "memory/region.h"

/* Fails with CUSHARE_NOT_SHAREABLE, naming what the pointer is, unless it can be shared in place.
 */
cushare_status cs_alias_classify(const cushare_context *context, const void *data,
                                 const cs_memory_kind **kind);
/* Turns the failure of an export into CUSHARE_NO_TRANSPORT. */
cushare_status cs_alias_explain(cushare_status status);
/* The driver's number for the allocation at a pointer, which it never uses again; 0 if there is
 * none. It needs no context. */
uint64_t cs_alias_allocation_id(const void *data);
/* Exports the allocation that starts at `base`. It has no tail, so importers verify a witness. */
cushare_status cs_alias_export(const cushare_context *context, const cs_memory_kind *kind,
                               char *base, cs_memory_handle *handle);

#endif
