#include "transport/choice.h"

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
    /* A coherent buffer needs no calls to stay right, so a forked child may go on using it. */
    if ((policy->traits & CS_TRAIT_COHERENT) && !cs_context_on_device(context)) {
        return CS_MEMORY_INHERIT;
    }
    /* A ring's pages are all touched soon, and faults are better taken off the frame path. */
    return policy->traits & CS_TRAIT_BUFFER ? 0 : CS_MEMORY_POPULATE;
}

void cs_note_import(cushare_context *context, cs_region_kind kind, bool worked) {
    uv_mutex_lock(&context->lock);
    *(worked ? &context->proven : &context->doubted) |=
        cs_transport_of(kind) & CS_DEVICE_TRANSPORTS;
    uv_mutex_unlock(&context->lock);
}

typedef struct choosing {
    cushare_context *context;
    const cs_policy *policy;
    uint64_t bytes;
    cs_region **region;
    cs_reasons *reasons;
} choosing;

/* Running out of something says nothing against a kind, and must not lead to a fallback. */
static bool is_final(cushare_status status) {
    return status == CUSHARE_OK || status == CUSHARE_OUT_OF_MEMORY || status == CUSHARE_LIMIT;
}

static cushare_status try_device_kinds(const choosing *choice, uint32_t skipped) {
    static const cs_region_kind kinds[] = {CS_REGION_VMM, CS_REGION_IPC};
    for (size_t i = 0; i < CS_COUNT(kinds); i++) {
        cushare_transport transport = cs_transport_of(kinds[i]);
        if (!cs_reasons_allow(choice->reasons, transport, choice->policy->transports, "owner") ||
            (skipped & transport)) {
            continue;
        }
        cushare_status status =
            cs_region_create(choice->context, kinds[i], choice->bytes, 0, choice->region);
        if (is_final(status)) {
            return status;
        }
        cs_reasons_add(choice->reasons, transport, "%s", cushare_last_error());
    }
    return CUSHARE_NO_TRANSPORT;
}

static cushare_status try_mapped(const choosing *choice) {
    if (!cs_policy_allows_mapped(choice->policy, &choice->context->device, "owner",
                                 choice->reasons)) {
        return CUSHARE_NO_TRANSPORT;
    }
    CS_TRY(cs_region_create(choice->context, CS_REGION_HOST, choice->bytes, CS_MEMORY_POPULATE,
                            choice->region));
    if (cs_region_map_on_device(*choice->region) != CUSHARE_OK) {
        cs_reasons_add(choice->reasons, CUSHARE_TRANSPORT_MAPPED, "%s", cushare_last_error());
        cs_region_unref(choice->region);
        return CUSHARE_NO_TRANSPORT;
    }
    return CUSHARE_OK;
}

static cushare_status choose_on_device(const choosing *choice) {
    cushare_context *context = choice->context;
    uv_mutex_lock(&context->lock);
    uint32_t doubted = context->doubted & ~context->proven;
    uv_mutex_unlock(&context->lock);

    cushare_status status = try_device_kinds(choice, doubted);
    if (status == CUSHARE_NO_TRANSPORT) {
        status = try_mapped(choice);
    }
    if (status != CUSHARE_NO_TRANSPORT) {
        uint32_t better =
            status == CUSHARE_OK ? cs_transport_of((*choice->region)->source.kind) - 1U : 0;
        cs_reasons_add(choice->reasons, doubted & better, "an earlier peer could not import it");
        return status;
    }
    /* With nothing else to try, a doubted kind costs no more than private memory. */
    status = try_device_kinds(choice, ~doubted);
    if (status != CUSHARE_NO_TRANSPORT) {
        return status;
    }
    CS_TRY(cs_device_check_health(&context->device));
    if (!cs_policy_allows_staged(choice->policy, "owner", choice->reasons)) {
        cs_reasons_add(choice->reasons, CUSHARE_TRANSPORT_HOST, "the owner is on a GPU");
        return cs_reasons_fail(choice->reasons);
    }
    return cs_region_create(context, CS_REGION_PRIVATE, choice->bytes, 0, choice->region);
}

cushare_status cs_choose_region(cushare_context *context, const cs_policy *policy, uint64_t bytes,
                                cs_region **region, cs_reasons *reasons) {
    if (cs_context_on_device(context)) {
        choosing choice = {context, policy, bytes, region, reasons};
        return choose_on_device(&choice);
    }
    cs_reasons_add(reasons, CS_DEVICE_TRANSPORTS, "the owner is on the host%s%s",
                   context->host_reason[0] ? ": " : "", context->host_reason);
    if (!(policy->transports & ~CS_DEVICE_TRANSPORTS)) {
        cs_reasons_allow(reasons, (cushare_transport)(CS_ALL_TRANSPORTS & ~CS_DEVICE_TRANSPORTS), 0,
                         "owner");
        return cs_reasons_fail(reasons);
    }
    return cs_region_create(context, CS_REGION_HOST, bytes, cs_policy_memory_flags(policy, context),
                            region);
}
