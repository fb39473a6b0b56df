#include "memory/choice.h"
#include "memory/policy.h"

#include <inttypes.h>

typedef struct choosing {
    cushare_context *context;
    const cs_policy *policy;
    uint64_t bytes;
    cs_region **region;
    cs_reasons *reasons;
} choosing;

void cs_note_import(cushare_context *context, const cs_memory_kind *kind, bool worked) {
    cs_context_add_finding(context, worked ? CS_FOUND_IMPORTED : CS_FOUND_NOT_IMPORTED,
                           kind->transport & CUSHARE_TRANSPORTS_DEVICE);
}

/* Running out of something says nothing against a kind, and must not lead to a fallback. */
static bool is_final(cushare_status status) {
    return status == CUSHARE_OK || status == CUSHARE_OUT_OF_MEMORY || status == CUSHARE_LIMIT;
}

static cushare_status try_device_kinds(const choosing *choice, uint32_t skipped) {
    for (size_t rank = 0; cs_exportable_kind(rank); rank++) {
        const cs_memory_kind *kind = cs_exportable_kind(rank);
        if (!cs_reasons_allow(choice->reasons, kind->transport, choice->policy->transports,
                              "owner") ||
            (skipped & kind->transport)) {
            continue;
        }
        cushare_status status =
            cs_region_create(choice->context, kind, choice->bytes, 0, choice->region);
        if (is_final(status)) {
            return status;
        }
        cs_reasons_add(choice->reasons, kind->transport, "%s", cushare_last_error());
    }
    return CUSHARE_NO_TRANSPORT;
}

static cushare_status try_mapped(const choosing *choice) {
    if (!cs_policy_allows_mapped(choice->policy, &choice->context->device, "owner",
                                 choice->reasons)) {
        return CUSHARE_NO_TRANSPORT;
    }
    /* Filling much of the host, only to find that it cannot be pinned, can take minutes. More than
     * there is fails at once. */
    uint64_t budget = choice->context->settings.max_pinned_bytes;
    if (choice->bytes > budget && choice->bytes <= uv_get_total_memory()) {
        cs_reasons_add(choice->reasons, CUSHARE_TRANSPORT_MAPPED,
                       "pinning %" PRIu64 " bytes would pass the budget of %" PRIu64
                       " (max_pinned_bytes)",
                       choice->bytes, budget);
        return CUSHARE_NO_TRANSPORT;
    }
    CS_TRY(cs_region_create(choice->context, &cs_host_memory, choice->bytes, CS_MEMORY_POPULATE,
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
    uint32_t doubted = cs_context_finding(context, CS_FOUND_NOT_IMPORTED) &
                       ~cs_context_finding(context, CS_FOUND_IMPORTED);
    cushare_status status = try_device_kinds(choice, doubted);
    if (status == CUSHARE_NO_TRANSPORT) {
        status = try_mapped(choice);
    }
    if (status == CUSHARE_OK) {
        uint32_t better = cs_transports_better_than(cs_region_kind(*choice->region)->transport);
        cs_reasons_add(choice->reasons, doubted & better, "an earlier peer could not import it");
    }
    if (status == CUSHARE_NO_TRANSPORT) {
        /* With nothing else to try, a doubted kind costs no more than private memory. */
        status = try_device_kinds(choice, ~doubted);
    }
    if (status != CUSHARE_NO_TRANSPORT) {
        return status;
    }
    CS_TRY(cs_device_check_health(&context->device));
    if (!cs_policy_allows_staged(choice->policy, "owner", choice->reasons)) {
        cs_reasons_add(choice->reasons, CUSHARE_TRANSPORT_HOST, "the owner is on a GPU");
        return cs_reasons_fail(choice->reasons);
    }
    return cs_region_create(context, &cs_private_memory, choice->bytes, 0, choice->region);
}

cushare_status cs_choose_region(cushare_context *context, const cs_policy *policy, uint64_t bytes,
                                cs_region **region, cs_reasons *reasons) {
    if (policy->traits & CS_TRAIT_PRIVATE) {
        const cs_memory_kind *kind =
            cs_context_on_device(context) ? &cs_private_memory : &cs_host_memory;
        return cs_region_create(context, kind, bytes, 0, region);
    }
    if (cs_context_on_device(context)) {
        choosing choice = {context, policy, bytes, region, reasons};
        return choose_on_device(&choice);
    }
    const char *why = context->settings.host_reason;
    cs_reasons_add(reasons, CUSHARE_TRANSPORTS_DEVICE, "the owner is on the host%s%s",
                   why[0] ? ": " : "", why);
    if (!(policy->transports & ~CUSHARE_TRANSPORTS_DEVICE)) {
        cs_reasons_allow(reasons,
                         (cushare_transport)(CS_ALL_TRANSPORTS & ~CUSHARE_TRANSPORTS_DEVICE), 0,
                         "owner");
        return cs_reasons_fail(reasons);
    }
    return cs_region_create(context, &cs_host_memory, bytes,
                            cs_policy_memory_flags(policy, context), region);
}
