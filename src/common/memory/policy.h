/* What a policy allows. A refusal adds its reason. */
#ifndef CS_POLICY_H
#define CS_POLICY_H

#include "runtime/context.h"
#include "wire/messages.h"

/* Whether a GPU may address host memory in place of having its own copy. */
bool cs_policy_allows_mapped(const cs_policy *policy, const cs_device *device, const char *whose,
                             cs_reasons *reasons);
bool cs_policy_allows_staged(const cs_policy *policy, const char *whose, cs_reasons *reasons);
/* The cs_memory_flag bits for mapping the caller's bytes on the host. */
unsigned cs_policy_memory_flags(const cs_policy *policy, const cushare_context *context);

#endif
