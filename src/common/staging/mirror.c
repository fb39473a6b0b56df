/* Making a mirror, and reaching a segment through it. */
#include "base/text.h"
#include "memory/policy.h"
#include "staging/staging.h"

cushare_status cs_mirror_create(cushare_context *context, const cs_region *data, uint64_t bytes,
                                cs_region **mirror, char why_unpinned[CS_REASON_BYTES]) {
    CS_TRY(cs_worker_start(context->copier));
    CS_TRY(cs_region_create(context, &cs_host_memory, bytes, CS_MEMORY_POPULATE, mirror));
    if (cs_region_pin(*mirror) != CUSHARE_OK) {
        cs_text_copy(why_unpinned, CS_REASON_BYTES, cushare_last_error());
    }
    return cs_region_pass_canary(*mirror, data);
}

static void note_unpinned(cs_mapping *mapping, const char *why) {
    mapping->choice.is_unpinned = true;
    cs_reasons_add(&mapping->choice.reasons, CUSHARE_TRANSPORT_STAGED, "%s", why);
}

cushare_status cs_mirror_accept(cs_mirror_offer *mirror, cs_mapping *mapping) {
    if (!cs_memory_handle_holds(&mirror->memory, cs_shape_bytes(&mapping->offer.shape)) ||
        !mirror->memory.kind->is_on_host) {
        return cs_fail(CUSHARE_PROTOCOL, "the writer offered a mirror that cannot hold its frames; "
                                         "check that it is a cushare program");
    }
    cs_memory_handle_move(&mapping->offer.mirror, &mirror->memory);
    mapping->offer.why_unpinned = mirror->why_unpinned;
    return CUSHARE_OK;
}

static cushare_status check_allowed(cs_mapping *mapping, const cs_importer *importer) {
    cs_reasons *reasons = &mapping->choice.reasons;
    /* An unpinned mirror's reason says only why it is slow. */
    bool is_untried =
        mapping->choice.is_unpinned || !cs_reasons_have(reasons, CUSHARE_TRANSPORT_STAGED);
    if (is_untried && cs_policy_allows_staged(&importer->policy, "reader", reasons) &&
        cs_policy_allows_staged(&importer->owner->policy, "owner", reasons)) {
        return CUSHARE_OK;
    }
    CS_TRY(cs_device_check_health(&importer->context->device));
    return cs_reasons_fail(reasons);
}

cushare_status cs_staging_import(cs_mapping *mapping, const cs_importer *importer,
                                 bool *needs_mirror) {
    const cs_offer *offer = &mapping->offer;
    const cs_memory_handle *on_host = offer->data.kind->is_on_host ? &offer->data : &offer->mirror;
    CS_TRY(check_allowed(mapping, importer));
    *needs_mirror = !on_host->kind;
    if (*needs_mirror) {
        return CUSHARE_OK;
    }
    mapping->choice.transport = CUSHARE_TRANSPORT_STAGED;
    if (offer->why_unpinned && offer->why_unpinned[0]) {
        note_unpinned(mapping, offer->why_unpinned);
    }
    CS_TRY(cs_mapping_import_host(mapping, importer, on_host));
    if (!cs_context_on_device(importer->context)) {
        return CUSHARE_OK;
    }
    if (cs_region_pin(mapping->shared) != CUSHARE_OK) {
        note_unpinned(mapping, cushare_last_error());
    }
    CS_TRY(cs_region_create(importer->context, &cs_private_memory, cs_shape_bytes(&offer->shape), 0,
                            &mapping->copy));
    return cs_region_pass_canary(mapping->copy, mapping->shared);
}

cs_progress cs_staging_arrival(const cs_mapping *mapping, const cs_ring_reader *ring,
                               const cs_entry *entry, uint64_t *bytes) {
    if (mapping->choice.transport == CUSHARE_TRANSPORT_STAGED &&
        !mapping->offer.data.kind->is_on_host) {
        return cs_ring_mirrored(ring, entry, bytes);
    }
    bool is_filled = cs_ring_is_filled(ring, entry);
    *bytes = is_filled ? entry->bytes : 0;
    return is_filled ? CS_READY : CS_BUSY;
}
