/* Making a mirror, and reaching a segment through it. */
#include "base/text.h"
#include "memory/policy.h"
#include "staging/staging.h"

cushare_status cs_mirror_create(cs_mirror *mirror, cushare_context *context, const cs_region *data,
                                uint64_t bytes) {
    CS_TRY(cs_worker_start(context->copier));
    CS_TRY(cs_region_create(context, &cs_host_memory, bytes, CS_MEMORY_POPULATE, &mirror->region));
    if (cs_region_pin(mirror->region) != CUSHARE_OK) {
        cs_text_copy(mirror->why_unpinned, sizeof mirror->why_unpinned, cushare_last_error());
    }
    return cs_region_pass_canary(mirror->region, data);
}

void cs_mirror_put(cs_message *message, const cs_mirror *mirror) {
    cs_message_put_text(message, "why_unpinned", mirror->why_unpinned);
    cs_memory_handle_put(message, "mirror", cs_region_handle(mirror->region));
}

static void note_unpinned(cs_mapping *mapping, const char *why) {
    mapping->choice.is_unpinned = true;
    cs_reasons_add(&mapping->choice.reasons, CUSHARE_TRANSPORT_STAGED, "%s", why);
}

cushare_status cs_mirror_take(cs_message *message, cs_mapping *mapping, bool is_awaited) {
    cs_memory_handle mirror;
    cs_memory_handle_take(message, "mirror", &mirror);
    cs_message_require(message,
                       cs_memory_handle_holds(&mirror, cs_shape_bytes(&mapping->offer.shape)) &&
                           mirror.kind->is_on_host,
                       "mirror");
    const char *why_unpinned = cs_message_text(message, "why_unpinned");
    cushare_status status = cs_message_check(message);
    if (status == CUSHARE_OK && !mapping->offer.mirror.kind) {
        cs_memory_handle_move(&mapping->offer.mirror, &mirror);
    }
    if (status == CUSHARE_OK && is_awaited && why_unpinned[0]) {
        note_unpinned(mapping, why_unpinned);
    }
    cs_memory_handle_free(&mirror);
    return status;
}

bool cs_staging_can_import(const cs_mapping *mapping) {
    return mapping->offer.data.kind->is_on_host || mapping->offer.mirror.kind;
}

cushare_status cs_staging_check_allowed(cs_mapping *mapping, const cs_importer *importer) {
    const cs_policy *owner = &importer->owner->policy;
    cs_reasons *reasons = &mapping->choice.reasons;
    cs_policy reader = {importer->policy.transports, owner->traits};
    bool is_orphaned = importer->owner_place == CS_OWNER_GONE;
    /* An unpinned mirror's reason says only why it is slow. */
    bool is_untried =
        mapping->choice.is_unpinned || !cs_reasons_have(reasons, CUSHARE_TRANSPORT_STAGED);
    /* An owner that left a host copy behind has consented to its use. */
    bool is_allowed = is_untried && cs_policy_allows_staged(&reader, "reader", reasons) &&
                      ((is_orphaned && mapping->offer.mirror.kind) ||
                       cs_policy_allows_staged(owner, "owner", reasons));
    if (is_allowed && (!is_orphaned || cs_staging_can_import(mapping))) {
        return CUSHARE_OK;
    }
    cs_reasons_add(
        reasons, CUSHARE_TRANSPORT_STAGED,
        "the creator has gone, and made no host copy (CUSHARE_TICKET_HOST_COPY asks for one)");
    CS_TRY(cs_device_check_health(&importer->context->device));
    return cs_reasons_fail(reasons);
}

cushare_status cs_staging_import(cs_mapping *mapping, const cs_importer *importer) {
    const cs_offer *offer = &mapping->offer;
    mapping->choice.transport = CUSHARE_TRANSPORT_STAGED;
    CS_TRY(cs_mapping_import_host(mapping, importer,
                                  offer->data.kind->is_on_host ? &offer->data : &offer->mirror));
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

cs_progress cs_staging_arrival(const cs_mapping *mapping, const cs_owner_page *page,
                               const cs_entry *entry, uint64_t *bytes) {
    if (mapping->choice.transport == CUSHARE_TRANSPORT_STAGED &&
        !mapping->offer.data.kind->is_on_host && !mapping->offer.mirror_is_snapshot) {
        return cs_ring_mirrored(page, entry, bytes);
    }
    bool is_filled = cs_ring_is_filled(page, entry);
    *bytes = is_filled ? entry->bytes : 0;
    return is_filled ? CS_READY : CS_BUSY;
}
