/* Which kind of memory an owner offers. The CUDA context must be current. */
#ifndef CS_CHOICE_H
#define CS_CHOICE_H

#include "memory/region.h"

/* Allocates the best kind that can be exported, and says why each better one was not. */
cushare_status cs_choose_region(cushare_context *context, const cs_policy *policy, uint64_t bytes,
                                cs_region **region, cs_reasons *reasons);
/* Teaches the context, for its next allocation, how a peer on its GPU fared. */
void cs_note_import(cushare_context *context, const cs_memory_kind *kind, bool worked);

#endif
