/* The caller's memory has no tail, so the context keeps one witness of each kind for all of it.
 * They are under a lock of their own, which is held while one is made. */
#include "pool/in_place.h"
#include "memory/alias.h"
#include "pool/range_server.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct witnesses {
    cs_service service;
    uv_mutex_t lock;
    cs_region *by_rank[CS_TRANSPORT_COUNT];
} witnesses;

static void stop(cs_service *service) {
    witnesses *self = CS_CONTAINER(service, witnesses, service);
    for (size_t rank = 0; rank < CS_COUNT(self->by_rank); rank++) {
        cs_region_unref(&self->by_rank[rank]);
    }
}

static void destroy(cs_service *service) {
    witnesses *self = CS_CONTAINER(service, witnesses, service);
    uv_mutex_destroy(&self->lock);
    free(self);
}

static cushare_status create(cushare_context *context, cs_service **service) {
    (void)context;
    witnesses *self = calloc(1, sizeof *self);
    if (!self || cs_mutex_init(&self->lock) != CUSHARE_OK) {
        free(self);
        return cs_fail_memory();
    }
    self->service = (cs_service){stop, destroy, NULL};
    *service = &self->service;
    return CUSHARE_OK;
}

/* It is exported first: some drivers zero what they export, and that must not be the caller's data.
 */
static cushare_status get_witness(cushare_context *context, const cs_memory_kind *kind,
                                  cs_region **witness) {
    cs_service *service = NULL;
    CS_TRY(cs_context_service(context, CS_SERVICE_WITNESSES, create, &service));
    witnesses *self = CS_CONTAINER(service, witnesses, service);
    cs_region **kept = &self->by_rank[cs_transport_rank(kind->transport)];
    uv_mutex_lock(&self->lock);
    cushare_status status = *kept ? CUSHARE_OK : cs_region_create(context, kind, 0, 0, kept);
    *witness = *kept ? cs_region_ref(*kept) : NULL;
    uv_mutex_unlock(&self->lock);
    return cs_alias_explain(status);
}

/* Appends the allocation that starts at the draft's end. */
static cushare_status add_piece(cs_lent_segment *draft, size_t size) {
    uint64_t id = cs_alias_allocation_id(draft->base + draft->info.bytes);
    if (!id) {
        return cs_fail(
            CUSHARE_NOT_SHAREABLE,
            "the driver has no id for the pointer's allocation; use CUSHARE_EXPORT_COPY");
    }
    cs_piece *pieces = realloc(draft->pieces, (draft->piece_count + 1) * sizeof *pieces);
    if (!pieces) {
        return cs_fail_memory();
    }
    pieces[draft->piece_count++] = (cs_piece){draft->info.bytes, id};
    draft->pieces = pieces;
    draft->info.bytes += size;
    return CUSHARE_OK;
}

/* Widens the draft from the caller's bytes to the whole allocations that hold them. */
static cushare_status widen(cs_lent_segment *draft, const cs_memory_kind *kind) {
    uint64_t wanted_bytes = draft->info.bytes;
    cs_cu_pointer wanted = cs_device_address(draft->base);
    cs_cu_pointer base = 0;
    size_t size = 0;
    CS_TRY(CS_CU(cuMemGetAddressRange, &base, &size, wanted));
    draft->base = cs_device_pointer(base);
    draft->info.bytes = 0;
    CS_TRY(add_piece(draft, size));
    while (!cs_range_fits(wanted - base, wanted_bytes, draft->info.bytes)) {
        cs_cu_pointer end = base + draft->info.bytes;
        cs_cu_pointer next = 0;
        if (!kind->import_piece ||
            cs_cu.cuMemGetAddressRange(&next, &size, end) != CS_CUDA_SUCCESS || next != end) {
            return cs_fail(CUSHARE_INVALID_ARGUMENT,
                           "%" PRIu64
                           " bytes from the pointer run past its allocation; check the length",
                           wanted_bytes);
        }
        CS_TRY(add_piece(draft, size));
    }
    return CUSHARE_OK;
}

static cushare_status draft_segment(cushare_context *context, cs_lent_segment *draft) {
    const cs_memory_kind *kind = NULL;
    CS_TRY(cs_alias_classify(context, draft->base, &kind));
    CS_TRY(cs_alias_check_allowed(&draft->info.policy, kind, &draft->memory.reasons));
    CS_TRY(widen(draft, kind));
    return get_witness(context, kind, &draft->memory.data);
}

/* With the lock held, which it lets go of meanwhile. */
static cushare_status find_segment(cushare_context *context, cs_lender *lender,
                                   cs_lent_segment *draft, cs_lent_segment **segment) {
    *segment = cs_lender_find_memory(lender, draft->base, draft->info.bytes);
    if (*segment) {
        return CUSHARE_OK;
    }
    cs_monitor_unlock(cs_lender_monitor(lender));
    cushare_status status = draft_segment(context, draft);
    cs_monitor_lock(cs_lender_monitor(lender));
    if (status == CUSHARE_OK) {
        /* Another thread may have added it meanwhile, and a peer is to map it once. */
        *segment = cs_lender_find_memory(lender, draft->base, draft->info.bytes);
    }
    if (status != CUSHARE_OK || *segment) {
        cs_lent_segment_free(draft);
        return status;
    }
    return cs_lender_add_segment(lender, draft, segment);
}

cushare_status cs_range_in_place(cushare_context *context, uint32_t transports, char *data,
                                 uint64_t bytes, cs_description *description, cs_range **range) {
    cs_lender *lender = NULL;
    CS_TRY(cs_range_server_start(context, &lender));
    cs_lent_segment draft = {
        .info = {.bytes = bytes,
                 .policy = {transports, CS_TRAIT_BUFFER | CS_TRAIT_COHERENT | CS_TRAIT_ALIAS}},
        .base = data,
        .memory = {.shape = {.id = 1, .slots = 1}}};
    cs_lent_segment *segment = NULL;
    cs_monitor_lock(cs_lender_monitor(lender));
    cushare_status status = find_segment(context, lender, &draft, &segment);
    if (status == CUSHARE_OK) {
        cs_choice choice;
        cs_segment_best_choice(&segment->memory, context, &choice);
        if (cs_reasons_allow(&choice.reasons, choice.transport, transports, "owner")) {
            status = cs_lender_add_range(segment, (uint64_t)(data - segment->base), bytes,
                                         description, NULL, range);
        } else {
            status = cs_reasons_fail(&choice.reasons);
        }
        cs_lent_segment_unref(segment);
    }
    cs_monitor_unlock(cs_lender_monitor(lender));
    return status;
}
