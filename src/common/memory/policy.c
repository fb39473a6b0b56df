#include "memory/policy.h"

bool cs_policy_allows_mapped(const cs_policy *policy, const cs_device *device, const char *whose,
                             cs_reasons *reasons) {
    if (!cs_reasons_allow(reasons, CUSHARE_TRANSPORT_MAPPED, policy->transports, whose)) {
        return false;
    }
    bool is_coherent = policy->traits & CS_TRAIT_COHERENT;
    if (device->integrated || !(policy->transports & CUSHARE_TRANSPORT_STAGED) ||
        (is_coherent && (policy->traits & CS_TRAIT_ALLOW_MAPPED))) {
        return true;
    }
    cs_reasons_add(reasons, CUSHARE_TRANSPORT_MAPPED,
                   "the GPU is not integrated, so every access would cross the bus%s",
                   is_coherent ? " (CUSHARE_BUFFER_ALLOW_MAPPED accepts that)" : "");
    return false;
}

bool cs_policy_allows_staged(const cs_policy *policy, const char *whose, cs_reasons *reasons) {
    if (policy->traits & (CS_TRAIT_COHERENT | CS_TRAIT_ALIAS)) {
        cs_reasons_add(reasons, CUSHARE_TRANSPORT_STAGED, "%s is never copied",
                       policy->traits & CS_TRAIT_ALIAS ? "an alias" : "a coherent buffer");
        return false;
    }
    return cs_reasons_allow(reasons, CUSHARE_TRANSPORT_STAGED, policy->transports, whose);
}

unsigned cs_policy_memory_flags(const cs_policy *policy, const cushare_context *context) {
    if (cs_context_on_device(context)) {
        return CS_MEMORY_POPULATE;
    }
    /* A coherent buffer needs no calls to stay right, so a forked child may go on using it. */
    if (policy->traits & CS_TRAIT_COHERENT) {
        return CS_MEMORY_INHERIT;
    }
    /* A ring's pages are all touched soon, and faults are better taken off the frame path. */
    return policy->traits & CS_TRAIT_BUFFER ? 0 : CS_MEMORY_POPULATE;
}
