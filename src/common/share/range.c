/* A range holds a reference on each of its segments. */
#include "share/range.h"
#include "memory/policy.h"
#include "share/in_place.h"

#include <stdlib.h>
#include <string.h>

static cs_range *range_of(cs_held *held) {
    return CS_CONTAINER(held, cs_range, held);
}

/* == Its end == */

static void finish(cs_job *job) {
    cs_range *range = CS_CONTAINER(job, cs_range, unmapped_job);
    cs_sharing *sharing = cs_range_sharing(range);
    cs_sharing_lock(sharing);
    cs_held_leave_source(&range->held);
    cs_sharing_unlock(sharing);
    free(range);
    cs_context_unref(sharing->context);
}

static void on_unreferenced(cs_held *held) {
    cs_range *range = range_of(held);
    cs_sharing *sharing = held->sharing;
    sharing->events->range_ended(range);
    cs_held_remove(held);
    if (range->give_back) {
        range->give_back(range->block, range->may_be_in_use);
    }
    bool waits_for_unmapping = held->source && !cs_range_is_one_of_many(range);
    if (waits_for_unmapping) {
        /* The creator of an alias frees its memory as soon as it hears, so none may stay mapped. */
        range->segment->info.is_cached = range->segment->info.is_cached && !range->segment->witness;
        cs_context_ref(sharing->context);
    }
    for (uint32_t number = 0; number < (range->parts ? CS_PART_COUNT : 1U); number++) {
        cs_segment_unref(cs_range_part(range, number));
    }
    free(range->parts);
    free(range->keeper);
    cs_description_free(&range->description);
    if (waits_for_unmapping) {
        cs_worker_post(sharing->context->reaper, &range->unmapped_job);
    } else {
        cs_held_leave_source(held);
        free(range);
    }
}

static void on_hold_ended(cs_held *held, const cs_remote *remote, bool is_in_use) {
    cs_range *range = range_of(held);
    range->may_be_in_use = range->may_be_in_use || is_in_use;
    if (is_in_use && cs_range_has(range, CS_RANGE_POOLED)) {
        /* The pool must not hear that the range is free. */
        held->source_holds = 0;
    }
    held->sharing->events->hold_ended(range, remote, !is_in_use);
}

static const cs_held_kind range_kind = {on_unreferenced, on_hold_ended};

/* == What it is == */

cs_range *cs_range_find(const cs_sharing *sharing, uint64_t id) {
    cs_held *held = cs_held_find(sharing, &range_kind, id);
    return held ? range_of(held) : NULL;
}

uint64_t cs_range_public_id(const cs_range *range) {
    return cs_range_is_one_of_many(range) ? range->info.segment : range->info.id;
}

uint64_t cs_range_public_offset(const cs_range *range) {
    return cs_range_is_one_of_many(range) ? range->info.offset : 0;
}

cushare_status cs_range_home_status(const cs_range *range) {
    return range->home_status || !range->held.source ? range->home_status
                                                     : cs_remote_status(range->held.source);
}

void cs_range_set_home_status(cs_range *range, cushare_status status) {
    if (range->home_status != CUSHARE_OK) {
        return;
    }
    range->home_status = status;
    CS_LIST_EACH(node, &range->held.holds) {
        cs_remote_note(CS_HOLD_AT(node)->remote, CS_NOTE_STATUS, range->info.id, status);
    }
    cs_monitor_wake(cs_range_sharing(range)->monitor);
}

cushare_status cs_range_check_can_be_durable(const cs_range *range) {
    if (cs_range_has(range, CS_RANGE_IN_PLACE)) {
        return cs_fail(
            CUSHARE_NOT_SHAREABLE,
            "an alias or a range in place is the caller's own memory, and cannot outlive "
            "it; export with CUSHARE_EXPORT_COPY to make it durable");
    }
    /* A version on `ipc` can be left behind as a host copy, but a new writer could not go on. */
    if (!range->segment->memory.kind->outlives_owner &&
        cs_range_has(range, CUSHARE_BUFFER_COHERENT | CUSHARE_BUFFER_DURABLE)) {
        return cs_fail(CUSHARE_NOT_SHAREABLE,
                       "memory on ipc cannot be opened after its creator exits, so this buffer "
                       "cannot be durable; allow the transport vmm or mapped, or use an ordinary "
                       "ticket");
    }
    return CUSHARE_OK;
}

uint32_t cs_range_count_holders(const cs_range *range) {
    uint32_t count = 0;
    CS_LIST_EACH(node, &range->held.holds) {
        /* Those who open a pool's range through a keeper hold it there, so the keeper counts. */
        count +=
            !(CS_HOLD_AT(node)->flags & CS_HOLD_OF_KEEPER) || cs_range_has(range, CS_RANGE_POOLED);
    }
    return count;
}

cs_import_options cs_range_import_options(const cs_range *range, uint32_t part,
                                          const cs_policy *policy, cs_protection protection,
                                          uint64_t deadline) {
    cs_remote *source = range->held.source;
    bool is_owner = source && source->directory == cs_range_part(range, part)->info.owner;
    return (cs_import_options){*policy, protection, is_owner ? source : NULL, part == 0, deadline};
}

/* == Parts == */

cushare_status cs_range_attach(cs_range *range, uint32_t number, cs_segment *segment) {
    if (cs_range_part(range, number)) {
        return CUSHARE_OK;
    }
    bool is_copy = number < CS_PART_PAGES && number % 2 == 0;
    bool has_data = number < CS_PART_PAGES || number == CS_PART_SNAPSHOT;
    if (segment->memory.kind != (is_copy ? range->segment->memory.kind : &cs_host_memory) ||
        segment->info.witness || (has_data && segment->info.bytes < range->info.bytes) ||
        (number < CS_PART_PAGES && number / 2 >= range->info.max_copies)) {
        return cs_fail(CUSHARE_PROTOCOL, "a part does not fit its buffer; check that the peer is a "
                                         "cushare program");
    }
    if (!range->parts && !(range->parts = calloc(CS_PART_COUNT, sizeof(cs_segment *)))) {
        return cs_fail_memory();
    }
    range->parts[number] = cs_segment_find(cs_range_sharing(range), segment->info.id);
    CS_LIST_EACH(node, &range->held.holds) {
        cs_message message;
        cs_segment_pack(&message, segment, range->info.id, number);
        cs_remote_reply(CS_HOLD_AT(node)->remote, 0, &message);
    }
    cs_monitor_wake(cs_range_sharing(range)->monitor);
    return CUSHARE_OK;
}

cushare_status cs_range_add_part(cs_range *range, uint32_t number, cs_segment *segment) {
    cushare_status status = CUSHARE_OK;
    if (range->held.source && number != CS_PART_SNAPSHOT) {
        /* The home sends it to every holder before it answers, and so to this one too. */
        cs_message request;
        cs_segment_pack(&request, segment, range->info.id, number);
        status = cs_remote_call(range->held.source, &request, cs_exchange_deadline(0), NULL, NULL);
    }
    if (status == CUSHARE_OK) {
        status = cs_range_attach(range, number, segment);
    }
    cs_segment_unref(segment);
    return status;
}

/* == Making one == */

/* Takes over the reference on the segment, also when it fails. */
static cushare_status add(cs_segment *segment, const cs_range_info *info, cs_range **range) {
    cs_range *made = *range = calloc(1, sizeof *made);
    if (!made) {
        cs_segment_unref(segment);
        return cs_fail_memory();
    }
    cs_held_add(&made->held, segment->held.sharing, &range_kind, info->id);
    made->info = *info;
    made->segment = segment;
    cs_job_init(&made->unmapped_job, finish);
    return CUSHARE_OK;
}

static cushare_status keep_if_made(cushare_status status, cs_range **range) {
    if (status != CUSHARE_OK) {
        cs_range_unref(*range);
        *range = NULL;
    }
    return status;
}

static cushare_status describe(cs_range *range, const cushare_description *description) {
    CS_TRY(cs_description_set(&range->description, description, range->info.bytes,
                              CUSHARE_MAX_BUFFER_DESCRIPTION_BYTES));
    uint32_t bytes = range->info.description_bytes =
        cs_description_packed_bytes(&range->description);
    if (bytes <= CS_LONGEST_INLINE_DESCRIPTION) {
        return CUSHARE_OK;
    }
    cs_segment *part = NULL;
    CS_TRY(cs_segment_allocate_part(range->segment, &cs_host_memory, bytes, 0, &part));
    cs_description_pack(&range->description, cs_region_host(part->region));
    return cs_range_add_part(range, CS_PART_DESCRIPTION, part);
}

cushare_status cs_range_create(cs_segment *segment, const cs_range_info *info,
                               const cushare_description *description, cs_range **range) {
    cs_sharing *sharing = segment->held.sharing;
    cs_range_info whole = *info;
    whole.home = sharing->id;
    whole.segment = segment->info.id;
    cushare_status status = cs_sharing_random(sharing, &whole.id, sizeof whole.id);
    if (status != CUSHARE_OK) {
        cs_segment_unref(segment);
        return status;
    }
    CS_TRY(add(segment, &whole, range));
    return keep_if_made(describe(*range, description), range);
}

/* == Between contexts == */

/* The remote's hold keeps the range only where the remote needs this context. Other memory lives by
 * its OS handles, and would only cost descriptors here. */
static uint32_t flags_of_hold(const cs_range *range, bool is_keeper) {
    if (is_keeper) {
        return CS_HOLD_OF_KEEPER |
               (cs_range_has(range, CS_RANGE_POOLED) ? CS_HOLD_KEEPS_ALIVE | CS_HOLD_PASSED_ON
                                                     : 0U);
    }
    if (cs_segment_needs_owner(range->segment) && !cs_range_has(range, CS_RANGE_IN_PLACE)) {
        return CS_HOLD_KEEPS_ALIVE | CS_HOLD_KEEPS_MEMORY;
    }
    bool serves_writers =
        range->home && cs_range_has(range, CUSHARE_BUFFER_ANY_WRITER | CUSHARE_BUFFER_DURABLE);
    return serves_writers || cs_range_has(range, CS_RANGE_POOLED) ? CS_HOLD_KEEPS_ALIVE : 0U;
}

cushare_status cs_range_lend(cs_range *range, cs_remote *remote, bool is_keeper,
                             cs_range_storage *storage, cs_range_details *details) {
    CS_TRY(cs_in_place_check(range->segment));
    CS_TRY(cs_hold_add(&range->held, remote, flags_of_hold(range, is_keeper)));
    if (is_keeper && range->held.source && cs_range_has(range, CS_RANGE_POOLED) &&
        !range->is_passed_on) {
        range->is_passed_on = true;
        cs_remote_tell(range->held.source, CS_NOTE_PASSED_ON, range->info.id, 0);
    }
    size_t count = 0;
    for (uint32_t number = 1; range->parts && number < CS_PART_COUNT; number++) {
        if (range->parts[number]) {
            storage->parts[count++] = (cs_part){number, range->parts[number]->info.id};
        }
    }
    uint32_t bytes = range->info.description_bytes;
    bytes = bytes <= CS_LONGEST_INLINE_DESCRIPTION ? bytes : 0;
    if (bytes > 0) {
        cs_description_pack(&range->description, storage->description);
    }
    cushare_status status = cs_range_home_status(range);
    *details = (cs_range_details){range->info,
                                  {storage->parts, count * sizeof(cs_part)},
                                  {storage->description, bytes},
                                  status == CUSHARE_END ? status
                                  : status              ? CUSHARE_PEER_LOST
                                                        : CUSHARE_OK};
    return CUSHARE_OK;
}

static cushare_status get_segment(cs_remote *remote, uint64_t id, uint64_t deadline,
                                  cs_segment **segment) {
    if (deadline) {
        return cs_segment_fetch(remote, id, deadline, segment);
    }
    *segment = cs_segment_find(remote->sharing, id);
    cushare_status status = *segment ? cs_segment_link_witness(*segment)
                                     : cs_fail(CUSHARE_NOT_FOUND, "a segment has not been sent");
    if (status != CUSHARE_OK) {
        cs_segment_unref(*segment);
        *segment = NULL;
    }
    return status;
}

static cushare_status read_description(cs_range *range, const cs_blob *packed) {
    uint32_t bytes = range->info.description_bytes;
    if (bytes <= CS_LONGEST_INLINE_DESCRIPTION) {
        return cs_description_unpack(&range->description, packed->bytes, packed->count,
                                     range->info.bytes);
    }
    const cs_segment *part = cs_range_part(range, CS_PART_DESCRIPTION);
    void *mapped = NULL;
    CS_TRY(cs_os_memory_map(part ? part->memory.handle : CS_NO_HANDLE, bytes, CS_MEMORY_READ_ONLY,
                            &mapped));
    cushare_status status =
        cs_description_unpack(&range->description, mapped, bytes, range->info.bytes);
    cs_os_memory_unmap(mapped, bytes);
    return status;
}

static cushare_status check_details(const cs_range_details *details, const cs_segment *first) {
    const cs_range_info *info = &details->info;
    bool is_in_place = info->flags & CS_RANGE_IN_PLACE;
    bool can_have_copies =
        !is_in_place && !(info->flags & CUSHARE_BUFFER_COHERENT) && info->offset == 0;
    /* Only a range in place can do without memory of ours, and it is never staged. */
    bool has_its_memory =
        is_in_place ? (first->info.policy.traits & (CS_TRAIT_COHERENT | CS_TRAIT_ALIAS)) != 0
                    : first->memory.kind != NULL;
    bool has_its_description = info->description_bytes > CS_LONGEST_INLINE_DESCRIPTION ||
                               info->description_bytes == details->description.count;
    if (!cs_range_fits(info->offset, info->bytes, first->info.bytes) || info->max_copies == 0 ||
        info->max_copies > CUSHARE_MAX_COPIES || info->bytes > CUSHARE_MAX_BYTES ||
        info->description_bytes >
            CUSHARE_MAX_BUFFER_DESCRIPTION_BYTES + CS_DESCRIPTION_HEADER_BYTES ||
        (info->max_copies > 1 && !can_have_copies) || !has_its_memory || !has_its_description ||
        info->id == 0 || cs_held_find(first->held.sharing, NULL, info->id)) {
        return cs_fail(CUSHARE_PROTOCOL, "a range does not fit its segment; check that the peer is "
                                         "a cushare program");
    }
    return CUSHARE_OK;
}

/* It keeps the lock, so no other thread sees a range that is half made. */
static cushare_status assemble(const cs_range_details *details, cs_segment *const *parts,
                               uint32_t part_count, cs_range **range, bool *is_new) {
    cs_sharing *sharing = parts[0]->held.sharing;
    *range = cs_range_find(sharing, details->info.id);
    *is_new = !*range;
    if (*is_new) {
        CS_TRY(check_details(details, parts[0]));
        CS_TRY(add(cs_segment_find(sharing, parts[0]->info.id), &details->info, range));
        (*range)->is_shared = true;
    } else {
        cs_range_ref(*range);
    }
    for (uint32_t number = 1; number < part_count; number++) {
        if (parts[number]) {
            CS_TRY(keep_if_made(cs_range_attach(*range, number, parts[number]), range));
        }
    }
    bool is_described = !*is_new || details->info.description_bytes == 0;
    return is_described ? CUSHARE_OK
                        : keep_if_made(read_description(*range, &details->description), range);
}

cushare_status cs_range_receive(cs_remote *remote, const cs_range_details *details, bool moves,
                                uint64_t deadline, cs_range **range) {
    cs_segment *parts[CS_PART_COUNT];
    uint32_t part_count = details->parts.count ? CS_PART_COUNT : 1;
    memset(parts, 0, part_count * sizeof(cs_segment *));
    cushare_status status = get_segment(remote, details->info.segment, deadline, &parts[0]);
    for (size_t i = 0; i < details->parts.count / sizeof(cs_part) && status == CUSHARE_OK; i++) {
        cs_part part;
        memcpy(&part, (const cs_part *)details->parts.bytes + i, sizeof part);
        cs_segment **place = &parts[part.number % CS_PART_COUNT];
        status = *place ? CUSHARE_OK : get_segment(remote, part.segment, deadline, place);
    }
    bool is_new = false;
    if (status == CUSHARE_OK) {
        status = assemble(details, parts, part_count, range, &is_new);
    }
    for (uint32_t number = 0; number < part_count; number++) {
        cs_segment_unref(parts[number]);
    }
    if (status == CUSHARE_OK && (is_new || moves)) {
        cs_held_take_hold_at(&(*range)->held, remote);
        (*range)->home_status = details->home_status;
    } else {
        cs_remote_note(remote, CS_NOTE_RELEASE, details->info.id, 1);
    }
    return status;
}
