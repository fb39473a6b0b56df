#include "memory/mapping.h"
#include "memory/policy.h"

static void unmap(cs_mapping *mapping) {
    cs_region_unref(&mapping->shared);
    cs_region_unref(&mapping->copy);
}

void cs_mapping_free(cs_mapping *mapping) {
    unmap(mapping);
    cs_region_unref(&mapping->descriptions);
    cs_offer_close_handles(&mapping->offer);
}

void cs_mapping_reject(cs_mapping *mapping, const char *reason) {
    cs_reasons_add(&mapping->choice.reasons, mapping->choice.transport, "%s", reason);
    mapping->choice.transport = CUSHARE_TRANSPORT_NONE;
    unmap(mapping);
}

static bool is_allowed(cs_mapping *mapping, const cs_importer *importer,
                       cushare_transport transport) {
    cs_reasons *reasons = &mapping->choice.reasons;
    return !cs_reasons_have(reasons, transport) &&
           cs_reasons_allow(reasons, transport, importer->policy.transports, "reader") &&
           cs_reasons_allow(reasons, transport, importer->owner->policy.transports, "owner");
}

/* Ends an attempt: true if it worked, and else its failure becomes the reason. */
static bool conclude(cs_mapping *mapping, cushare_transport transport, cushare_status status) {
    mapping->choice.transport = transport;
    if (status != CUSHARE_OK) {
        cs_mapping_reject(mapping, cushare_last_error());
    }
    return status == CUSHARE_OK;
}

static bool is_same_gpu(const cs_importer *importer) {
    return cs_uuid_equals(&importer->owner->uuid, &importer->context->device.uuid);
}

static bool can_reach_owners_gpu(const cs_importer *importer) {
    int other = cs_device_find(&importer->owner->uuid);
    int can_reach = 0;
    return other >= 0 &&
           cs_cu.cuDeviceCanAccessPeer(&can_reach, importer->context->device.ordinal, other) ==
               CS_CUDA_SUCCESS &&
           can_reach;
}

/* Adds the reason, if this side should not even try to import device memory. */
static void note_obstacle(cs_mapping *mapping, const cs_importer *importer) {
    const cs_memory_kind *kind = mapping->offer.data.kind;
    cs_reasons *reasons = &mapping->choice.reasons;
    if (importer->is_foreign) {
        if (importer->protection == CS_READ_ONLY_REQUIRED) {
            cs_reasons_add(reasons, CUSHARE_TRANSPORTS_DEVICE,
                           "another API cannot import it read-only");
        }
    } else if (!cs_context_on_device(importer->context)) {
        cs_reasons_add(reasons, CUSHARE_TRANSPORTS_DEVICE, "the reader is on the host");
    } else if (kind->import && !kind->outlives_owner && importer->owner_location == CS_OWNER_GONE) {
        cs_reasons_add(reasons, CUSHARE_TRANSPORTS_DEVICE,
                       "%s memory cannot be opened after its owner has closed it or exited",
                       kind->name);
    } else if (!is_same_gpu(importer) && !(kind->crosses_gpus && can_reach_owners_gpu(importer))) {
        cs_reasons_add(reasons, CUSHARE_TRANSPORTS_DEVICE,
                       "the two sides are on different GPUs, which cannot reach each other");
    } else if (importer->protection == CS_READ_ONLY_REQUIRED && kind->import &&
               !kind->can_be_read_only) {
        cs_reasons_add(reasons, kind->transport, "it cannot be mapped read-only");
    }
}

cushare_status cs_importer_import(const cs_importer *importer, const cs_memory_handle *memory,
                                  cs_region **region) {
    cushare_context *context = importer->context;
    bool is_own = !memory->kind->outlives_owner &&
                  importer->owner_location == CS_OWNER_IN_PROCESS &&
                  importer->owner->cuda_context == cs_device_address(context->device.cuda_context);
    bool is_read_only = importer->protection != CS_WRITABLE && memory->kind->can_be_read_only;
    return is_own
               ? cs_region_borrow(context, memory, region)
               : cs_region_import(context, memory, is_read_only ? CS_MEMORY_READ_ONLY : 0, region);
}

static bool try_device_memory(cs_mapping *mapping, const cs_importer *importer) {
    const cs_memory_handle *data = &mapping->offer.data;
    const cs_memory_kind *kind = data->kind;
    cs_reasons *reasons = &mapping->choice.reasons;
    note_obstacle(mapping, importer);
    if (kind->import && is_allowed(mapping, importer, kind->transport)) {
        cushare_status status =
            importer->is_foreign
                ? cs_region_import_foreign(importer->context, data, &importer->owner->uuid,
                                           &mapping->shared)
                : cs_importer_import(importer, data, &mapping->shared);
        if (conclude(mapping, kind->transport, status)) {
            return true;
        }
        /* One reader's shortage says nothing about the next. */
        mapping->has_kind_failed = is_same_gpu(importer) &&
                                   importer->owner_location != CS_OWNER_IN_PROCESS &&
                                   status != CUSHARE_OUT_OF_MEMORY && status != CUSHARE_LIMIT;
    }
    for (size_t rank = 0; cs_exportable_kind(rank); rank++) {
        const cs_memory_kind *other = cs_exportable_kind(rank);
        cs_reasons_add(reasons, other->transport, "the owner's memory is %s, and has no %s handle",
                       kind->name, other->name);
    }
    cs_reasons_add(reasons, CUSHARE_TRANSPORT_MAPPED | CUSHARE_TRANSPORT_HOST,
                   "the owner's memory is on its GPU");
    return false;
}

static bool protects_host_memory(const cs_importer *importer) {
    /* Vulkan pins the pages of a frame for writing, and would have to copy read-only ones. */
    bool is_for_other_api = cs_context_has_importer(importer->context) &&
                            !(importer->owner->policy.traits & CS_TRAIT_BUFFER);
    return importer->protection == CS_READ_ONLY_REQUIRED ||
           (importer->protection == CS_READ_ONLY_PREFERRED && !is_for_other_api);
}

static cushare_status map_on_host(cs_mapping *mapping, const cs_importer *importer,
                                  const cs_memory_handle *memory, bool is_read_only) {
    unsigned flags = cs_policy_memory_flags(&importer->owner->policy, importer->context);
    return cs_region_import(importer->context, memory,
                            flags | (is_read_only ? CS_MEMORY_READ_ONLY : 0U), &mapping->shared);
}

cushare_status cs_mapping_import_host(cs_mapping *mapping, const cs_importer *importer,
                                      const cs_memory_handle *memory) {
    return map_on_host(mapping, importer, memory,
                       !cs_context_on_device(importer->context) && protects_host_memory(importer));
}

static cushare_status map_on_device(cs_mapping *mapping, const cs_importer *importer,
                                    bool is_read_only) {
    CS_TRY(map_on_host(mapping, importer, &mapping->offer.data, is_read_only));
    return cs_region_map_on_device(mapping->shared);
}

static cushare_status import_host_memory(cs_mapping *mapping, const cs_importer *importer) {
    cushare_context *context = importer->context;
    if (!cs_context_on_device(context)) {
        return cs_mapping_import_host(mapping, importer, &mapping->offer.data);
    }
    if (protects_host_memory(importer) &&
        cs_device_attribute(context->device.ordinal,
                            CS_CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED)) {
        cushare_status status = map_on_device(mapping, importer, true);
        if (status != CUSHARE_CUDA) {
            return status;
        }
        /* A driver that claims more than it can do must not cost the reader its transport. */
        cs_log(context, CUSHARE_LOG_WARNING, NULL, "cannot map host memory read-only: %s",
               cushare_last_error());
        cs_region_unref(&mapping->shared);
    }
    return map_on_device(mapping, importer, false);
}

static bool try_host_memory(cs_mapping *mapping, const cs_importer *importer) {
    const cs_owner_info *owner = importer->owner;
    cs_reasons *reasons = &mapping->choice.reasons;
    bool is_owner_on_gpu = cs_uuid_is_set(&owner->uuid);
    if (!is_owner_on_gpu && !cs_context_on_device(importer->context)) {
        cs_reasons_add(reasons, CUSHARE_TRANSPORT_MAPPED | CUSHARE_TRANSPORT_STAGED,
                       "neither side uses a GPU");
        return is_allowed(mapping, importer, CUSHARE_TRANSPORT_HOST) &&
               conclude(mapping, CUSHARE_TRANSPORT_HOST, import_host_memory(mapping, importer));
    }
    cs_reasons_add(reasons, CUSHARE_TRANSPORT_HOST, "one side uses a GPU");
    if (importer->protection == CS_READ_ONLY_REQUIRED && cs_context_on_device(importer->context)) {
        cs_reasons_add(reasons, CUSHARE_TRANSPORT_MAPPED, "not every GPU can map it read-only");
    }
    cs_policy both = {importer->policy.transports & owner->policy.transports,
                      importer->policy.traits | owner->policy.traits};
    return is_allowed(mapping, importer, CUSHARE_TRANSPORT_MAPPED) &&
           (is_owner_on_gpu ||
            cs_policy_allows_mapped(&both, &importer->context->device, "reader", reasons)) &&
           conclude(mapping, CUSHARE_TRANSPORT_MAPPED, import_host_memory(mapping, importer));
}

bool cs_mapping_try_zero_copy(cs_mapping *mapping, const cs_importer *importer) {
    return mapping->offer.data.kind->is_on_host ? try_host_memory(mapping, importer)
                                                : try_device_memory(mapping, importer);
}

/* A read-only mapping cannot answer, so a second one of the same memory does, and goes again. */
static cushare_status echo_read_only(const cs_offer *offer, cushare_context *context,
                                     uint32_t index, const unsigned char *echo) {
    cs_region *writable = NULL;
    CS_TRY(cs_region_import(context, &offer->data, 0, &writable));
    cushare_status status = cs_region_echo(writable, index, echo);
    cs_region_drop_unshared(&writable);
    return status;
}

cushare_status cs_mapping_echo(const cs_mapping *mapping, const cs_importer *importer,
                               uint32_t index, cs_import_report *report) {
    if (!(mapping->choice.transport & CUSHARE_TRANSPORTS_ZERO_COPY)) {
        return CUSHARE_OK;
    }
    CS_TRY(cs_random(report->echo, sizeof report->echo));
    CS_TRY(cs_region_is_read_only(mapping->shared)
               ? echo_read_only(&mapping->offer, importer->context, index, report->echo)
               : cs_region_echo(mapping->shared, index, report->echo));
    report->has_echo = true;
    return CUSHARE_OK;
}
