#include "share/in_place.h"
#include "memory/alias.h"

#include <inttypes.h>
#include <stdlib.h>

/* The caller's bytes, and then the whole allocations that hold them. */
typedef struct span {
    char *base;
    uint64_t bytes;
    cs_piece *pieces;
    size_t piece_count;
} span;

static char *base_of(const cs_segment *segment) {
    return cs_segment_own_import(segment)->data;
}

static bool is_piece_there(const cs_segment *segment, const cs_piece *piece) {
    return cs_alias_allocation_id(base_of(segment) + piece->offset) == piece->allocation_id;
}

static bool are_all_pieces_there(const cs_segment *segment) {
    for (size_t i = 0; i < segment->piece_count; i++) {
        if (!is_piece_there(segment, &segment->pieces[i])) {
            return false;
        }
    }
    return true;
}

static cushare_status fail_freed(void) {
    return cs_fail(CUSHARE_NOT_FOUND,
                   "the memory's owner has freed the allocation that held it; it must keep that "
                   "until cushare_buffer_wait_unshared succeeds");
}

cushare_status cs_in_place_check(const cs_segment *segment) {
    return are_all_pieces_there(segment) ? CUSHARE_OK : fail_freed();
}

cushare_status cs_in_place_export_piece(const cs_segment *segment, uint64_t offset,
                                        cs_memory_handle *piece) {
    cs_sharing *sharing = segment->held.sharing;
    const cs_piece *found = NULL;
    cs_memory_handle_init(piece);
    for (size_t i = 0; i < segment->piece_count; i++) {
        found = segment->pieces[i].offset == offset ? &segment->pieces[i] : found;
    }
    if (!found || !is_piece_there(segment, found)) {
        return fail_freed();
    }
    char *data = base_of(segment) + offset;
    cs_sharing_unlock(sharing);
    cushare_status status =
        cs_alias_export(sharing->context, cs_segment_kind(segment), data, piece);
    cs_sharing_lock(sharing);
    return status;
}

static bool holds_span(const cs_segment *segment, const void *argument) {
    const span *wanted = argument;
    uint64_t offset = cs_device_address(wanted->base) - cs_device_address(base_of(segment));
    size_t count = segment->piece_count;
    /* A range must not depend on a piece that it does not use, which the caller is free to unmap.
     */
    return cs_range_fits(offset, cs_max(wanted->bytes, 1), segment->info.bytes) &&
           (count < 2 || (offset < segment->pieces[1].offset &&
                          offset + wanted->bytes > segment->pieces[count - 1].offset)) &&
           are_all_pieces_there(segment);
}

/* Appends the allocation that starts at the span's end. */
static cushare_status add_piece(span *whole, size_t size) {
    uint64_t id = cs_alias_allocation_id(whole->base + whole->bytes);
    if (!id) {
        return cs_fail(
            CUSHARE_NOT_SHAREABLE,
            "the driver has no id for the pointer's allocation; use CUSHARE_EXPORT_COPY");
    }
    cs_piece *pieces = realloc(whole->pieces, (whole->piece_count + 1) * sizeof *pieces);
    if (!pieces) {
        return cs_fail_memory();
    }
    pieces[whole->piece_count++] = (cs_piece){whole->bytes, id};
    whole->pieces = pieces;
    whole->bytes += size;
    return CUSHARE_OK;
}

static cushare_status widen(const span *wanted, const cs_memory_kind *kind, span *whole) {
    cs_cu_pointer start = cs_device_address(wanted->base);
    cs_cu_pointer base = 0;
    size_t size = 0;
    CS_TRY(CS_CU(cuMemGetAddressRange, &base, &size, start));
    whole->base = cs_device_pointer(base);
    CS_TRY(add_piece(whole, size));
    while (!cs_range_fits(start - base, wanted->bytes, whole->bytes)) {
        cs_cu_pointer end = base + whole->bytes;
        cs_cu_pointer next = 0;
        if (!kind->import_piece ||
            cs_cu.cuMemGetAddressRange(&next, &size, end) != CS_CUDA_SUCCESS || next != end) {
            return cs_fail(CUSHARE_INVALID_ARGUMENT,
                           "%" PRIu64
                           " bytes from the pointer run past its allocation; check the length",
                           wanted->bytes);
        }
        CS_TRY(add_piece(whole, size));
    }
    return CUSHARE_OK;
}

static cushare_status add_segment(cs_sharing *sharing, uint32_t transports, const span *wanted,
                                  cs_segment **segment) {
    const cs_memory_kind *kind = NULL;
    cs_reasons reasons = {0};
    span whole = {0};
    cs_sharing_unlock(sharing);
    cushare_status status = cs_alias_classify(sharing->context, wanted->base, &kind);
    if (status == CUSHARE_OK) {
        cs_reasons_add(&reasons, cs_transports_better_than(kind->transport),
                       "the aliased memory is from %s", kind->allocator);
        status = cs_reasons_allow(&reasons, kind->transport, transports, "owner")
                     ? widen(wanted, kind, &whole)
                     : cs_reasons_fail(&reasons);
    }
    cs_sharing_lock(sharing);
    /* Another thread may have added it meanwhile, and a peer is to map it once. */
    *segment = status == CUSHARE_OK ? cs_segment_find_own(sharing, holds_span, wanted) : NULL;
    if (status != CUSHARE_OK || *segment) {
        free(whole.pieces);
        return status;
    }
    cs_policy policy = {transports, CS_TRAIT_BUFFER | CS_TRAIT_ALIAS};
    return cs_alias_explain(cs_segment_wrap(sharing, &policy, kind, &reasons, whole.base,
                                            whole.bytes, whole.pieces, whole.piece_count, segment));
}

static cushare_status check_allowed(const cs_segment *segment, uint32_t transports) {
    if (segment->info.policy.traits & CS_TRAIT_PRIVATE) {
        return cs_fail(CUSHARE_NOT_SHAREABLE, "the pointer lies in a private pool; use a pool "
                                              "without that flag, or CUSHARE_EXPORT_COPY");
    }
    const cs_choice *choice = &cs_segment_own_import(segment)->choice;
    if (choice->transport & transports) {
        return CUSHARE_OK;
    }
    cs_reasons reasons = choice->reasons;
    cs_reasons_allow(&reasons, choice->transport, transports, "owner");
    return cs_reasons_fail(&reasons);
}

cushare_status cs_in_place_find(cs_sharing *sharing, uint32_t transports, char *data,
                                uint64_t bytes, cs_segment **segment, uint64_t *offset) {
    span wanted = {data, bytes};
    *segment = cs_segment_find_own(sharing, holds_span, &wanted);
    if (!*segment) {
        CS_TRY(add_segment(sharing, transports, &wanted, segment));
    }
    *offset = (uint64_t)(data - base_of(*segment));
    cushare_status status = check_allowed(*segment, transports);
    if (status != CUSHARE_OK) {
        cs_segment_unref(*segment);
    }
    return status;
}
