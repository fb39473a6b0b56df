#include "session/view.h"

#include <stdlib.h>
#include <string.h>

cushare_status cs_view_create(cs_message *message, cs_view **view) {
    cs_view *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    cs_list_init(&made->node);
    cs_offer_take(message, &made->offer);
    made->choice.generation = made->offer.generation;
    made->choice.reasons = made->offer.reasons;
    cushare_status status = cs_message_check(message);
    if (status != CUSHARE_OK) {
        cs_view_free(made);
        return status;
    }
    *view = made;
    return CUSHARE_OK;
}

static void unmap(cs_view *view) {
    cs_region_unref(&view->shared);
    cs_region_unref(&view->copy);
    cs_region_unref(&view->witness);
}

void cs_view_free(cs_view *view) {
    unmap(view);
    cs_region_unref(&view->notes);
    cs_offer_free(&view->offer);
    free(view);
}

void cs_view_drop_handles(cs_view *view) {
    cs_os_handle_close(&view->offer.data.handle);
    cs_os_handle_close(&view->offer.notes.handle);
    cs_os_handle_close(&view->offer.mirror.handle);
}

void cs_view_distrust(cs_view *view, const char *reason) {
    cs_reasons_add(&view->choice.reasons, view->choice.transport, "%s", reason);
    view->choice.transport = CUSHARE_TRANSPORT_NONE;
    unmap(view);
}

static bool is_untried(const cs_view *view, cushare_transport transport) {
    for (unsigned i = 0; i < CS_TRANSPORT_COUNT; i++) {
        if (cs_transport_at(i) == transport) {
            return !view->choice.reasons.text[i][0];
        }
    }
    return false;
}

static bool is_allowed(cs_view *view, const cs_importer *importer, cushare_transport transport) {
    cs_reasons *reasons = &view->choice.reasons;
    return is_untried(view, transport) &&
           cs_reasons_allow(reasons, transport, importer->policy.transports, "reader") &&
           cs_reasons_allow(reasons, transport, importer->origin->policy.transports, "owner");
}

/* Ends an attempt: true if it worked, and else its failure becomes the reason. */
static bool conclude(cs_view *view, cushare_transport transport, cushare_status status) {
    view->choice.transport = transport;
    if (status != CUSHARE_OK) {
        cs_view_distrust(view, cushare_last_error());
    }
    return status == CUSHARE_OK;
}

static bool is_same_gpu(const cs_importer *importer) {
    return memcmp(&importer->origin->uuid, &importer->context->device.uuid, sizeof(cs_cu_uuid)) ==
           0;
}

/* Says why this side should not even try to import device memory, or gives NULL. */
static const char *obstacle_to(cs_region_kind kind, const cs_importer *importer) {
    const cs_device *device = &importer->context->device;
    if (!cs_context_on_device(importer->context)) {
        return "the reader is on the host";
    }
    if (kind == CS_REGION_IPC && importer->is_frozen) {
        return "ipc memory cannot be opened after its owner has closed it or exited";
    }
    if (is_same_gpu(importer)) {
        return NULL;
    }
    /* Opening an ipc handle from another GPU may make a context there, which nobody asked for. */
    int other = cs_device_find(&importer->origin->uuid);
    int can_reach = 0;
    bool may_try =
        kind == CS_REGION_VMM && other >= 0 &&
        cs_cu.cuDeviceCanAccessPeer(&can_reach, device->ordinal, other) == CS_CUDA_SUCCESS &&
        can_reach;
    return may_try ? NULL : "the two sides are on different GPUs, which cannot reach each other";
}

static cushare_status import_device_memory(cs_view *view, const cs_importer *importer) {
    const cs_offer *offer = &view->offer;
    cushare_context *context = importer->context;
    /* A process cannot open its own ipc handle, and has no need to. */
    bool borrow = offer->data.kind == CS_REGION_IPC && importer->is_in_process &&
                  importer->origin->cuda_context == cs_device_address(context->device.cuda_context);
    if (offer->witness.kind) {
        CS_TRY(cs_region_import(context, &offer->witness, borrow, 0, &view->witness));
    }
    return cs_region_import(context, &offer->data, borrow, 0, &view->shared);
}

static bool try_device_memory(cs_view *view, const cs_importer *importer) {
    cs_region_kind kind = view->offer.data.kind;
    cushare_transport transport = cs_transport_of(kind);
    cs_reasons *reasons = &view->choice.reasons;
    const char *obstacle = obstacle_to(kind, importer);
    if (obstacle) {
        cs_reasons_add(reasons, CS_DEVICE_TRANSPORTS, "%s", obstacle);
    }
    if (kind != CS_REGION_PRIVATE && is_allowed(view, importer, transport)) {
        if (conclude(view, transport, import_device_memory(view, importer))) {
            return true;
        }
        view->import_failed = is_same_gpu(importer) && !importer->is_in_process;
    }
    cs_reasons_add(reasons, CUSHARE_TRANSPORT_IPC,
                   "the owner's memory is vmm, and has no ipc handle");
    cs_reasons_add(reasons, CUSHARE_TRANSPORT_MAPPED | CUSHARE_TRANSPORT_HOST,
                   "the owner's memory is on its GPU");
    return false;
}

static cushare_status map_on_host(cs_view *view, const cs_importer *importer,
                                  const cs_memory_handle *source) {
    cs_policy policy = {0, importer->origin->policy.traits};
    unsigned flags = cs_context_on_device(importer->context)
                         ? CS_MEMORY_POPULATE
                         : cs_policy_memory_flags(&policy, importer->context);
    return cs_region_import(importer->context, source, false, flags, &view->shared);
}

static cushare_status map_for_kernels(cs_view *view, const cs_importer *importer) {
    CS_TRY(map_on_host(view, importer, &view->offer.data));
    return cs_context_on_device(importer->context) ? cs_region_map_on_device(view->shared)
                                                   : CUSHARE_OK;
}

static bool try_host_memory(cs_view *view, const cs_importer *importer) {
    const cs_origin *origin = importer->origin;
    cs_reasons *reasons = &view->choice.reasons;
    bool is_owner_on_gpu = cs_uuid_is_set(&origin->uuid);
    if (!is_owner_on_gpu && !cs_context_on_device(importer->context)) {
        cs_reasons_add(reasons, CUSHARE_TRANSPORT_MAPPED | CUSHARE_TRANSPORT_STAGED,
                       "neither side uses a GPU");
        return is_allowed(view, importer, CUSHARE_TRANSPORT_HOST) &&
               conclude(view, CUSHARE_TRANSPORT_HOST,
                        map_on_host(view, importer, &view->offer.data));
    }
    cs_reasons_add(reasons, CUSHARE_TRANSPORT_HOST, "one side uses a GPU");
    cs_policy both = {importer->policy.transports & origin->policy.transports,
                      importer->policy.traits | origin->policy.traits};
    return is_allowed(view, importer, CUSHARE_TRANSPORT_MAPPED) &&
           (is_owner_on_gpu ||
            cs_policy_allows_mapped(&both, &importer->context->device, "reader", reasons)) &&
           conclude(view, CUSHARE_TRANSPORT_MAPPED, map_for_kernels(view, importer));
}

static cushare_status stage(cs_view *view, const cs_importer *importer) {
    const cs_offer *offer = &view->offer;
    view->reads_mirror = offer->data.kind != CS_REGION_HOST;
    view->choice.transport = CUSHARE_TRANSPORT_STAGED;
    CS_TRY(map_on_host(view, importer, view->reads_mirror ? &offer->mirror : &offer->data));
    if (!cs_context_on_device(importer->context)) {
        return CUSHARE_OK;
    }
    if (cs_region_pin(view->shared) != CUSHARE_OK) {
        view->choice.is_unpinned = true;
        cs_reasons_add(&view->choice.reasons, CUSHARE_TRANSPORT_STAGED, "%s", cushare_last_error());
    }
    CS_TRY(cs_region_create(importer->context, CS_REGION_PRIVATE, offer->slots * offer->stride, 0,
                            &view->copy));
    return cs_region_pass_canary(view->copy, view->shared);
}

static cushare_status fall_back(cs_view *view, const cs_importer *importer) {
    const cs_origin *origin = importer->origin;
    cs_reasons *reasons = &view->choice.reasons;
    bool has_source = view->offer.data.kind == CS_REGION_HOST || view->offer.mirror.kind;
    cs_policy reader = {importer->policy.transports, origin->policy.traits};
    /* An owner that left a host copy behind has consented to its use. */
    bool may_stage = is_untried(view, CUSHARE_TRANSPORT_STAGED) &&
                     cs_policy_allows_staged(&reader, "reader", reasons) &&
                     ((importer->is_frozen && view->offer.mirror.kind) ||
                      cs_policy_allows_staged(&origin->policy, "owner", reasons));
    if (may_stage && !has_source && importer->is_frozen) {
        cs_reasons_add(reasons, CUSHARE_TRANSPORT_STAGED,
                       "the creator has gone, and made no host copy (CUSHARE_TICKET_HOST_COPY asks "
                       "for one)");
        may_stage = false;
    }
    if (!may_stage) {
        CS_TRY(cs_device_check_health(&importer->context->device));
        return cs_reasons_fail(reasons);
    }
    view->needs_mirror = !has_source;
    return has_source ? stage(view, importer) : CUSHARE_OK;
}

cushare_status cs_view_import(cs_view *view, const cs_importer *importer) {
    cushare_context *context = importer->context;
    const cs_offer *offer = &view->offer;
    if (offer->notes.kind && !view->notes) {
        CS_TRY(cs_region_import(context, &offer->notes, false, CS_MEMORY_READ_ONLY, &view->notes));
    }
    if (importer->is_own) {
        return cs_region_import(context, &offer->data, true, 0, &view->shared);
    }
    if (view->needs_mirror) {
        view->needs_mirror = false;
        return stage(view, importer);
    }
    bool is_shared = offer->data.kind == CS_REGION_HOST ? try_host_memory(view, importer)
                                                        : try_device_memory(view, importer);
    return is_shared ? CUSHARE_OK : fall_back(view, importer);
}

cushare_status cs_view_answer(const cs_view *view, uint32_t cell, cs_message *imported) {
    if (!(view->choice.transport & CUSHARE_TRANSPORTS_ZERO_COPY)) {
        return CUSHARE_OK;
    }
    unsigned char nonce[CS_CANARY_BYTES];
    CS_TRY(cs_random(nonce, sizeof nonce));
    CS_TRY(cs_region_answer(view->witness ? view->witness : view->shared, cell, nonce));
    cs_message_put_bytes(imported, "nonce", nonce, sizeof nonce);
    return CUSHARE_OK;
}
