/* The table owns the ring's segments and their mirrors, under the monitor's lock. `allocating` is
 * taken before that lock, and lets one allocation run at a time.
 *
 * The current segment is the last in the list. A segment's `slots_in_use` counts the slots that
 * point to it; it is retired only when that is 0, and freed only when no member pins it. */
#include "ring/segment_table.h"
#include "base/text.h"
#include "memory/choice.h"
#include "ring/state.h"
#include "wire/description.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Freeing holds up the GPU, so an elastic ring keeps this much for good. */
#define WORTH_TRIMMING (3 * CS_MIB)

typedef enum import_state { NOT_OFFERED, DEFERRED, PENDING, IMPORTED } import_state;

typedef struct import {
    unsigned char state; /* an import_state */
    bool reads_mirror;
    bool pins; /* it maps `ipc` memory, which this side must not free meanwhile */
} import;

typedef struct table_entry {
    cs_ring_segment segment;
    cs_list node;
    uint32_t slots_in_use;
    bool is_retired;
    bool has_lost_pin; /* a reader that pinned it was cut off, and may still read it */
import imports[CUSHARE_MAX_READERS]; /* by member index */
} table_entry;

typedef enum table_state { OPEN, CLOSED, FINISHED } table_state;

struct cs_segment_table {
    cushare_context *context;
    cs_monitor *monitor;
    const cs_ring_plan *plan;
    cs_ring *ring;
    cs_members *members;
    uv_mutex_t allocating;

    table_state state;
    cs_list entries;
    table_entry *current;
    table_entry *of_slot[CUSHARE_MAX_SLOTS];
    uint32_t old_count;     /* not current, and not retired */
    uint32_t pending_count; /* imports, by any member */
    uint32_t fewest_slots;
    uint64_t description_stride; /* the largest that a frame has needed */
    uint64_t trimmed_at_head;    /* while that frame is the newest, it does not keep its segment */
    bool must_move;
    uint32_t evicted_count;
    bool is_evicted[CUSHARE_MAX_READERS]; /* by member index: it may read the current segment */
};

#define ENTRY_AT(list_node) CS_CONTAINER(list_node, table_entry, node)

static table_entry *entry_of(const cs_ring_segment *segment) {
    return CS_CONTAINER(segment, table_entry, segment);
}

static table_entry *find(const cs_segment_table *table, uint32_t id) {
    CS_LIST_EACH(node, &table->entries) {
        if (ENTRY_AT(node)->segment.shape.id == id) {
            return ENTRY_AT(node);
        }
    }
    return NULL;
}

static void set_import_state(cs_segment_table *table, import *of_member, import_state state) {
    table->pending_count -= of_member->state == PENDING;
    table->pending_count += state == PENDING;
    of_member->state = (unsigned char)state;
}

static void free_entry(table_entry *entry) {
    cs_region_unref(&entry->segment.data);
    cs_region_unref(&entry->segment.descriptions);
    cs_region_unref(&entry->segment.mirror);
    free(entry);
}

static void retire(cs_segment_table *table, table_entry *entry) {
    entry->is_retired = true;
    table->old_count--;
    CS_EACH_MEMBER(member, table->members) {
        import *of_member = &entry->imports[member->index];
        cs_member_state state = cs_member_get_state(member);
        /* An evicted reader may still hold frames here, and lets go only by closing. */
        if (of_member->state >= PENDING && state != CS_MEMBER_EVICTED) {
            cs_send_packed(cs_peer_link(member->reader), &cs_retire_message,
                           &(cs_segment_notice){entry->segment.shape.id});
        }
        /* A reader that is still joining must answer the offer, as that is what makes it ready. */
        if (state != CS_MEMBER_JOINING || of_member->state != PENDING) {
            set_import_state(table, of_member, NOT_OFFERED);
        }
    }
}

static bool is_pinned(const cs_segment_table *table, const table_entry *entry) {
    CS_EACH_MEMBER(member, table->members) {
        if (entry->imports[member->index].pins) {
            return true;
        }
    }
    return false;
}

static void remove_entry(cs_segment_table *table, table_entry *entry) {
    CS_ASSERT(entry->slots_in_use == 0 || table->state == FINISHED);
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS; slot++) {
        if (table->of_slot[slot] == entry) {
            table->of_slot[slot] = NULL;
        }
    }
    CS_EACH_MEMBER(member, table->members) {
        set_import_state(table, &entry->imports[member->index], NOT_OFFERED);
    }
    if (entry == table->current) {
        table->current = NULL;
    }
    if (entry->has_lost_pin) {
        cs_ring_withdraw_segment(table->ring, entry->segment.shape.id);
    }
    cs_list_remove(&entry->node);
    free_entry(entry);
}

/* Retires and frees the segments that nothing needs. */
static void sweep(cs_segment_table *table) {
    CS_LIST_EACH(node, &table->entries) {
        table_entry *entry = ENTRY_AT(node);
        if (entry != table->current && !entry->is_retired && entry->slots_in_use == 0 &&
            table->state != FINISHED) {
            retire(table, entry);
        }
        if ((entry->is_retired || table->state == FINISHED) && !is_pinned(table, entry)) {
            remove_entry(table, entry);
        }
    }
}

cushare_status cs_ring_segments_create(cushare_context *context, cs_monitor *monitor,
                                       const cs_ring_plan *plan, cs_ring *ring, cs_members *members,
                                       cs_segment_table **table) {
    cs_segment_table *made = calloc(1, sizeof *made);
    if (!made || cs_mutex_init(&made->allocating) != CUSHARE_OK) {
        free(made);
        return cs_fail_memory();
    }
    made->context = context;
    made->monitor = monitor;
    made->plan = plan;
    made->ring = ring;
    made->members = members;
    cs_list_init(&made->entries);
    *table = made;
    return CUSHARE_OK;
}

void cs_ring_segments_close(cs_segment_table *table) {
    table->state = CLOSED;
}

void cs_ring_segments_finish(cs_segment_table *table) {
    table->state = FINISHED;
    sweep(table);
}

void cs_ring_segments_destroy(cs_segment_table *table) {
    if (table) {
        CS_ASSERT(cs_list_is_empty(&table->entries) && table->pending_count == 0);
        uv_mutex_destroy(&table->allocating);
        free(table);
    }
}

const cs_ring_segment *cs_ring_segments_current(const cs_segment_table *table) {
    return table->current ? &table->current->segment : NULL;
}

static void offer(cs_segment_table *table, table_entry *entry, cs_member *member) {
    const cs_ring_segment *segment = &entry->segment;
    cs_offer sent = {.shape = segment->shape,
                     .data = *cs_region_handle(segment->data),
                     .descriptions = *cs_region_handle(segment->descriptions),
                     .reasons = segment->reasons};
    import *of_member = &entry->imports[member->index];
    set_import_state(table, of_member, PENDING);
    of_member->pins = sent.data.kind->import && !sent.data.kind->outlives_owner;
    if (of_member->reads_mirror) {
        sent.mirror = *cs_region_handle(segment->mirror);
        sent.why_unpinned = segment->why_unpinned;
    }
    cs_send_packed(cs_peer_link(member->reader), &cs_offer_message, &sent);
    if (cs_ring_is_elastic(table->plan)) {
        cs_region_close_handle(segment->data);
        cs_region_close_handle(segment->descriptions);
        cs_region_close_handle(segment->mirror);
    }
}

static void install(cs_segment_table *table, table_entry *entry) {
    const cs_ring_segment_shape *shape = &entry->segment.shape;
    CS_EACH_MEMBER(member, table->members) {
        entry->imports[member->index].reads_mirror =
            entry->segment.mirror && table->current->imports[member->index].reads_mirror;
    }
    table->old_count += table->current != NULL;
    table->current = entry;
    table->ring->first_slot = shape->first_slot;
    table->ring->slot_count = shape->slots;
    /* An eviction during the allocation is covered too: nobody has seen this memory yet. */
    table->must_move = false;
    table->evicted_count = 0;
    memset(table->is_evicted, 0, sizeof table->is_evicted);
    cs_list_append(&table->entries, &entry->node);
    CS_EACH_MEMBER(member, table->members) {
        if (member->is_lossless && cs_member_get_state(member) == CS_MEMBER_READING) {
            offer(table, entry, member);
        } else if (cs_member_is_active(member)) {
            set_import_state(table, &entry->imports[member->index], DEFERRED);
            cs_peer_ping(member->reader);
        }
    }
    sweep(table);
    cs_monitor_wake(table->monitor);
    cs_log(table->context, CUSHARE_LOG_INFO, table->plan->name,
           "allocated %u x %" PRIu64 " bytes for %s", (unsigned)shape->slots, shape->stride,
           cushare_transport_name(cs_ring_segment_transport(&entry->segment, table->context)));
}

bool cs_ring_segments_must_grow(const cs_segment_table *table, uint64_t bytes) {
    return table->must_move || table->evicted_count > 0 ||
           bytes > table->current->segment.shape.stride ||
           table->description_stride > table->current->segment.shape.description_stride;
}

/* Each gives the shape of the next segment, or false if the current one will do. */
typedef bool (*segment_planner)(cs_segment_table *table, cs_ring_needs needs,
                                cs_ring_segment_shape *next);

static bool plan_growth(cs_segment_table *table, cs_ring_needs needs, cs_ring_segment_shape *next) {
    const cs_ring_segment_shape *current = table->current ? &table->current->segment.shape : NULL;
    needs.slots = (uint32_t)cs_max(cs_members_reserved_slots(table->members), table->fewest_slots);
    needs.description_stride = table->description_stride;
    if (current) {
        if (needs.slots <= current->slots && !cs_ring_segments_must_grow(table, needs.stride)) {
            return false;
        }
        needs.stride = cs_ring_grown(current->stride, needs.stride, table->plan->max_stride);
    }
    *next = cs_ring_shape(table->plan, cs_context_on_device(table->context), &needs);
    return true;
}

static uint64_t footprint(const cs_ring_segment_shape *shape) {
    return shape->slots * (shape->stride + shape->description_stride);
}

static bool plan_trim(cs_segment_table *table, cs_ring_needs needs, cs_ring_segment_shape *next) {
    const cs_ring_segment_shape *current = &table->current->segment.shape;
    bool is_busy = needs.stride > 0;
    /* A writer that is still publishing keeps its extra slots, as it would only demand them again.
     */
    uint32_t fewest_slots = is_busy ? table->fewest_slots : 0;
    needs.slots = (uint32_t)cs_max(cs_members_reserved_slots(table->members), fewest_slots);
    *next = cs_ring_shape(table->plan, cs_context_on_device(table->context), &needs);
    table->trimmed_at_head = is_busy ? 0 : table->ring->head;
    if (footprint(next) >= (is_busy ? footprint(current) / 3 * 2 : footprint(current))) {
        return false;
    }
    table->fewest_slots = fewest_slots;
    table->description_stride = needs.description_stride;
    return true;
}

static void place(cs_segment_table *table, cs_ring_segment_shape *next) {
    bool is_in_use[CUSHARE_MAX_SLOTS];
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS; slot++) {
        is_in_use[slot] =
            table->of_slot[slot] && cs_ring_availability(table->ring, slot) != CS_READY;
    }
    cs_ring_shape_place(next, is_in_use);
}

static bool plan_elastic_growth(cs_segment_table *table, cs_ring_needs needs,
                                cs_ring_segment_shape *next) {
    if (!table->current) {
        return plan_growth(table, needs, next);
    }
    if (!cs_ring_segments_must_grow(table, needs.stride)) {
        return false;
    }
    needs.description_stride = table->description_stride;
    *next =
        cs_ring_shape_after(table->plan, &table->current->segment.shape, &needs, table->must_move);
    place(table, next);
    return true;
}

static bool plan_elastic_trim(cs_segment_table *table, cs_ring_needs needs,
                              cs_ring_segment_shape *next) {
    const cs_ring_segment_shape *current = &table->current->segment.shape;
    *next = cs_ring_shape(table->plan, false, &needs);
    uint64_t fewest = cs_min(next->slots, cs_ring_cheap_slots(next->stride));
    next->slots = (uint32_t)cs_min(cs_max(fewest, 2 * (uint64_t)table->ring->most_in_use),
                                   table->plan->max_slots);
    table->ring->most_in_use = 0;
    place(table, next);
    if (footprint(current) <= WORTH_TRIMMING || footprint(next) > footprint(current) / 2) {
        return false;
    }
    table->description_stride = needs.description_stride;
    return true;
}

static cushare_status allocate(const cs_segment_table *table, cs_ring_segment *segment) {
    const cs_ring_segment_shape *shape = &segment->shape;
    uint64_t bytes = cs_shape_bytes(shape);
    if (bytes > CUSHARE_MAX_BYTES) {
        return cs_fail(CUSHARE_TOO_LARGE,
                       "%u slots of %" PRIu64
                       " bytes are over the limit of 1 TiB; use fewer or smaller",
                       (unsigned)shape->slots, shape->stride);
    }
    CS_TRY(cs_choose_region(table->context, &table->plan->policy, bytes, &segment->data,
                            &segment->reasons));
    return cs_region_create(table->context, &cs_host_memory,
                            shape->slots * shape->description_stride, CS_MEMORY_SPARSE,
                            &segment->descriptions);
}

/* A reader that stages gets the next mirror with its offer, so it need not ask a writer that may
 * have gone by then. After a failure it still can ask. */
static void add_mirror(const cs_segment_table *table, cs_ring_segment *segment) {
    if (!cs_region_kind(segment->data)->is_on_host &&
        cs_mirror_create(table->context, segment->data, cs_shape_bytes(&segment->shape),
                         &segment->mirror, segment->why_unpinned) != CUSHARE_OK) {
        cs_region_unref(&segment->mirror);
        segment->why_unpinned[0] = '\0';
    }
}

static cushare_status replace_segment(cs_segment_table *table, segment_planner plan,
                                      cs_ring_needs needs) {
    table_entry *next = calloc(1, sizeof *next);
    if (!next) {
        return cs_fail_memory();
    }
    cushare_status status = CUSHARE_OK;
    uv_mutex_lock(&table->allocating);
    cs_monitor_lock(table->monitor);
    if (table->state == OPEN && plan(table, needs, &next->segment.shape)) {
        next->segment.shape.id = table->current ? table->current->segment.shape.id + 1 : 1;
        bool is_staged = table->current && cs_ring_segments_mirror_use(
                                               table, &table->current->segment) != CS_MIRROR_UNREAD;
        cs_monitor_unlock(table->monitor);
        status = allocate(table, &next->segment);
        if (status == CUSHARE_OK && is_staged) {
            add_mirror(table, &next->segment);
        }
        cs_monitor_lock(table->monitor);
    }
    if (status == CUSHARE_OUT_OF_MEMORY && table->evicted_count > 0) {
        cs_set_error("%s; or end the evicted reader, which may still read the old slots",
                     cushare_last_error());
    } else if (status == CUSHARE_OUT_OF_MEMORY && next->segment.shape.slots > 1) {
        cs_set_error("%s: fewer or smaller slots than %u of %" PRIu64 " bytes",
                     cushare_last_error(), (unsigned)next->segment.shape.slots,
                     next->segment.shape.stride);
    }
    if (status == CUSHARE_OK && next->segment.data && table->state == OPEN) {
        install(table, next);
    } else {
        free_entry(next);
    }
    cs_monitor_unlock(table->monitor);
    uv_mutex_unlock(&table->allocating);
    return status;
}

cushare_status cs_ring_segments_grow(cs_segment_table *table, uint64_t bytes) {
    return replace_segment(table,
                           cs_ring_is_elastic(table->plan) ? plan_elastic_growth : plan_growth,
                           (cs_ring_needs){.stride = bytes});
}

cushare_status cs_ring_segments_trim(cs_segment_table *table, const cs_ring_needs *recent) {
    return replace_segment(table, cs_ring_is_elastic(table->plan) ? plan_elastic_trim : plan_trim,
                           *recent);
}

uint64_t cs_ring_segments_count_bytes(const cs_segment_table *table) {
    uint64_t bytes = 0;
    CS_LIST_EACH(node, &table->entries) {
        bytes += cs_shape_bytes(&ENTRY_AT(node)->segment.shape);
    }
    return bytes;
}

uint64_t cs_ring_segments_count_mirror_bytes(const cs_segment_table *table) {
    uint64_t bytes = 0;
    CS_LIST_EACH(node, &table->entries) {
        const cs_ring_segment *segment = &ENTRY_AT(node)->segment;
        bytes += segment->mirror ? cs_shape_bytes(&segment->shape) : 0;
    }
    return bytes;
}

uint64_t cs_ring_segments_count_bytes_kept_by(const cs_segment_table *table,
                                              const cs_member *member) {
    const cs_ring_segment_shape *kept = cs_member_kept_segment(member);
    return find(table, kept->id) ? 0 : cs_shape_bytes(kept);
}

void cs_ring_segments_demand_description(cs_segment_table *table, uint64_t packed_bytes) {
    uint64_t room =
        cs_max(table->description_stride, table->current->segment.shape.description_stride);
    table->description_stride = cs_ring_grown(
        room, packed_bytes, CUSHARE_MAX_DESCRIPTION_BYTES + CS_DESCRIPTION_HEADER_BYTES);
}

void cs_ring_segments_note_evicted(cs_segment_table *table, const cs_member *member) {
    table->evicted_count += !table->is_evicted[member->index];
    table->is_evicted[member->index] = true;
}

void cs_ring_segments_demand_one_more_slot(cs_segment_table *table) {
    table->fewest_slots = table->ring->slot_count + 1;
    table->must_move = true;
}

const cs_ring_segment *cs_ring_segments_of_slot(const cs_segment_table *table, uint32_t slot) {
    return table->of_slot[slot] ? &table->of_slot[slot]->segment : NULL;
}

static void move_slot(cs_segment_table *table, uint32_t slot, table_entry *entry) {
    table_entry *before = table->of_slot[slot];
    table->of_slot[slot] = entry;
    if (entry) {
        entry->slots_in_use++;
    }
    if (before && --before->slots_in_use == 0) {
        sweep(table);
    }
}

void cs_ring_segments_move_slot(cs_segment_table *table, uint32_t slot) {
    CS_ASSERT(cs_shape_has_slot(&table->current->segment.shape, slot) &&
              !table->ring->slots[slot].readable);
    if (table->of_slot[slot] != table->current) {
        move_slot(table, slot, table->current);
    }
}

bool cs_ring_segments_have_old(const cs_segment_table *table) {
    return table->old_count > 0;
}

bool cs_ring_segments_migrate(cs_segment_table *table) {
    cs_ring *ring = table->ring;
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS && table->old_count; slot++) {
        bool is_kept =
            slot == ring->newest_slot && ring->slots[slot].readable &&
            !cs_ring_is_elastic(table->plan) &&
            (table->trimmed_at_head != ring->head || cs_members_await_newest(table->members));
        if (table->of_slot[slot] && table->of_slot[slot] != table->current && !is_kept &&
            cs_ring_seize(ring, slot) == CS_READY) {
            move_slot(table, slot, NULL);
        }
    }
    return table->old_count > 0;
}

void cs_ring_segments_offer_all(cs_segment_table *table, cs_member *member) {
    CS_LIST_EACH(node, &table->entries) {
        if (!ENTRY_AT(node)->is_retired) {
            offer(table, ENTRY_AT(node), member);
        }
    }
}

void cs_ring_segments_offer_deferred(cs_segment_table *table, cs_member *member) {
    CS_LIST_EACH(node, &table->entries) {
        if (ENTRY_AT(node)->imports[member->index].state == DEFERRED &&
            cs_member_is_active(member)) {
            offer(table, ENTRY_AT(node), member);
        }
    }
}

static bool is_unanswered(const table_entry *entry, const cs_member *member) {
    import_state state = (import_state)entry->imports[member->index].state;
    return (state == DEFERRED || state == PENDING) && cs_member_is_active(member);
}

const cs_ring_segment *cs_ring_segments_answered(cs_segment_table *table, const cs_member *member,
                                                 uint32_t id) {
    table_entry *entry = find(table, id);
    if (entry && entry->is_retired) {
        set_import_state(table, &entry->imports[member->index], NOT_OFFERED);
    }
    return entry && entry->imports[member->index].state >= PENDING ? &entry->segment : NULL;
}

void cs_ring_segments_note_imported(cs_segment_table *table, const cs_member *member,
                                    const cs_choice *choice) {
    import *of_member = &find(table, choice->segment)->imports[member->index];
    set_import_state(table, of_member, IMPORTED);
    if (choice->transport == CUSHARE_TRANSPORT_STAGED) {
        of_member->pins = false;
    } else {
        of_member->reads_mirror = false;
    }
}

static void clear_import(cs_segment_table *table, table_entry *entry, const cs_member *member) {
    set_import_state(table, &entry->imports[member->index], NOT_OFFERED);
    entry->imports[member->index] = (import){NOT_OFFERED, false, false};
}

void cs_ring_segments_note_unmapped(cs_segment_table *table, const cs_member *member, uint32_t id) {
    table_entry *entry = find(table, id);
    if (entry && entry->is_retired) {
        clear_import(table, entry, member);
        sweep(table);
    }
}

void cs_ring_segments_forget(cs_segment_table *table, const cs_member *member,
                             bool may_still_read) {
    bool is_evicted = table->is_evicted[member->index];
    table->must_move |= may_still_read && (is_evicted || cs_member_is_in_ring(member));
    table->evicted_count -= is_evicted;
    table->is_evicted[member->index] = false;
    CS_LIST_EACH(node, &table->entries) {
        table_entry *entry = ENTRY_AT(node);
        entry->has_lost_pin |= may_still_read && entry->imports[member->index].pins;
        clear_import(table, entry, member);
    }
    sweep(table);
}

cs_progress cs_ring_segments_left_by(const cs_segment_table *table, const cs_member *member,
                                     bool skips_held) {
    if (!cs_member_is_in_ring(member)) {
        return CS_READY;
    }
    cs_progress progress = CS_READY;
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS && progress != CS_IDLE; slot++) {
        if (table->of_slot[slot] && !(skips_held && cs_member_holds_slot(member, slot))) {
            progress = cs_progress_both(progress, cs_ring_left_by(table->ring, member->peer, slot));
        }
    }
    return progress;
}

bool cs_ring_segments_are_awaiting(const cs_segment_table *table, const cs_member *member) {
    CS_LIST_EACH(node, &table->entries) {
        if (is_unanswered(ENTRY_AT(node), member)) {
            return true;
        }
    }
    return false;
}

bool cs_ring_segments_current_is_awaiting(const cs_segment_table *table, const cs_member *member) {
    return is_unanswered(table->current, member);
}

bool cs_ring_segments_is_imported_by(const cs_ring_segment *segment, const cs_member *member) {
    return entry_of(segment)->imports[member->index].state == IMPORTED;
}

bool cs_ring_segments_await_lossless(const cs_segment_table *table) {
    if (table->pending_count == 0 || cs_ring_is_elastic(table->plan)) {
        return false;
    }
    CS_EACH_MEMBER(member, table->members) {
        if (member->is_lossless && cs_member_is_reading(member) &&
            cs_ring_segments_are_awaiting(table, member)) {
            return true;
        }
    }
    return false;
}

bool cs_ring_segments_are_pinned_by(const cs_segment_table *table, const cs_member *member) {
    CS_LIST_EACH(node, &table->entries) {
        if (ENTRY_AT(node)->imports[member->index].pins) {
            return true;
        }
    }
    return false;
}

cushare_status cs_ring_segments_make_mirror(cs_segment_table *table, uint32_t id) {
    cushare_status status = CUSHARE_OK;
    uv_mutex_lock(&table->allocating);
    cs_monitor_lock(table->monitor);
    table_entry *entry = find(table, id);
    if (entry && !entry->segment.mirror) {
        cs_region *mirror = NULL;
        char why_unpinned[CS_REASON_BYTES] = "";
        cs_region *data = cs_region_ref(entry->segment.data);
        uint64_t bytes = cs_shape_bytes(&entry->segment.shape);
        cs_monitor_unlock(table->monitor);
        status = cs_mirror_create(table->context, data, bytes, &mirror, why_unpinned);
        cs_monitor_lock(table->monitor);
        entry = find(table, id);
        if (entry && status == CUSHARE_OK) {
            entry->segment.mirror = mirror;
            cs_text_copy(entry->segment.why_unpinned, CS_REASON_BYTES, why_unpinned);
        } else {
            cs_region_unref(&mirror);
        }
        cs_region_unref(&data);
    }
    cs_monitor_unlock(table->monitor);
    uv_mutex_unlock(&table->allocating);
    return status;
}

void cs_ring_segments_note_reads_mirror(const cs_ring_segment *segment, const cs_member *member) {
    entry_of(segment)->imports[member->index].reads_mirror = true;
}

cs_mirror_use cs_ring_segments_mirror_use(const cs_segment_table *table,
                                          const cs_ring_segment *segment) {
    cs_mirror_use use = CS_MIRROR_UNREAD;
    if (!segment->mirror) {
        return use;
    }
    CS_EACH_MEMBER(member, table->members) {
        if (entry_of(segment)->imports[member->index].reads_mirror && cs_member_is_active(member)) {
            if (!member->is_on_host) {
                return CS_MIRROR_UPLOADED;
            }
            use = CS_MIRROR_READ_ON_HOST;
        }
    }
    return use;
}
