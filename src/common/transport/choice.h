/* Which kind of memory an owner offers. The CUDA context must be current. */
#ifndef CS_CHOICE_H
#define CS_CHOICE_H

#include "transport/region.h"

/* What the memory is for. The bits are part of the protocol. */
typedef enum cs_trait {
    CS_TRAIT_BUFFER = 1,
    CS_TRAIT_COHERENT = 2,
    CS_TRAIT_ALLOW_MAPPED = 4,
    CS_TRAIT_ALIAS = 8
} cs_trait;

typedef struct cs_policy {
    uint32_t transports;
    uint32_t traits;
} cs_policy;

/* Whether a GPU may address host memory in place of having its own copy. */
bool cs_policy_allows_mapped(const cs_policy *policy, const cs_device *device, const char *whose,
                             cs_reasons *reasons);
bool cs_policy_allows_staged(const cs_policy *policy, const char *whose, cs_reasons *reasons);
/* The cs_memory_flag bits for mapping the caller's bytes on the host. */
unsigned cs_policy_memory_flags(const cs_policy *policy, const cushare_context *context);

/* The transport that a device region's kind stands for. */
static inline cushare_transport cs_transport_of(cs_region_kind kind) {
    return kind == CS_REGION_VMM   ? CUSHARE_TRANSPORT_VMM
           : kind == CS_REGION_IPC ? CUSHARE_TRANSPORT_IPC
                                   : CUSHARE_TRANSPORT_STAGED;
}

/* Allocates the best kind that can be exported, and says why each better one was not. */
cushare_status cs_choose_region(cushare_context *context, const cs_policy *policy, uint64_t bytes,
                                cs_region **region, cs_reasons *reasons);
/* Teaches the context, for its next allocation, how a peer on its GPU fared. */
void cs_note_import(cushare_context *context, cs_region_kind kind, bool worked);

/* alias.c: exports the caller's own memory. It has no tail, so `witness`, a scratch region of the
 * same kind, stands trial for it. */
cushare_status cs_alias_region(cushare_context *context, const cs_policy *policy, void *data,
                               uint64_t bytes, cs_region **region, cs_region **witness,
                               cs_reasons *reasons);

#endif
