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
        unsigned flags = choice->policy->traits & CS_TRAIT_BUFFER ? CS_REGION_OPTIONAL_TAIL : 0;
        cushare_status status =
            cs_region_create(choice->context, kind, choice->bytes, flags, choice->region);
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

/* Coherent memory can neither move nor be staged once a peer has failed to import it. So where it
 * may be on the host, this process first imports an export of its own. Only `vmm` allows that, and
 * a driver that fails there is not trusted with `ipc` either. */
static bool do_imports_fail(const choosing *choice) {
    const uint32_t traits = CS_TRAIT_COHERENT | CS_TRAIT_ALLOW_MAPPED;
    const uint32_t transports = CUSHARE_TRANSPORT_VMM | CUSHARE_TRANSPORT_MAPPED;
    cushare_context *context = choice->context;
    cs_region *exported = NULL;
    cs_region *imported = NULL;
    if ((choice->policy->traits & traits) != traits ||
        (choice->policy->transports & transports) != transports ||
        cs_context_finding(context, CS_FOUND_SELF_IMPORTED) ||
        cs_region_create(context, &cs_vmm_memory, 0, 0, &exported) != CUSHARE_OK) {
        return false;
    }
    cushare_status status = cs_region_import(context, cs_region_handle(exported), 0, &imported);
    if (status == CUSHARE_OK) {
        cs_context_add_finding(context, CS_FOUND_SELF_IMPORTED, CUSHARE_TRANSPORT_VMM);
    } else if (!is_final(status)) {
        cs_reasons_add(choice->reasons, CUSHARE_TRANSPORTS_DEVICE,
                       "this driver cannot import its own export: %s", cushare_last_error());
    }
    cs_region_unref(&imported);
    cs_region_unref(&exported);
    return !is_final(status);
}

static cushare_status choose_on_device(const choosing *choice) {
    cushare_context *context = choice->context;
    uint32_t doubted = do_imports_fail(choice)
                           ? CUSHARE_TRANSPORTS_DEVICE
                           : cs_context_finding(context, CS_FOUND_NOT_IMPORTED) &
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
    /* Each holder of a staged buffer has device memory of its own, so the shared copy is on the
     * host. */
    bool is_buffer = choice->policy->traits & CS_TRAIT_BUFFER;
    return cs_region_create(context, is_buffer ? &cs_host_memory : &cs_private_memory,
                            choice->bytes, 0, choice->region);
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
