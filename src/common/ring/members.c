/* Each member owns the mapping of its reader's page, and that reader's doorbell. The monitor's lock
 * covers everything. A member is among the ring's peers exactly while it is READING or LEAVING,
 * and its state only moves down the enum. */
#include "ring/members.h"
#include "ring/doorbell.h"
#include "ring/state.h"

#include <stdlib.h>

/* `latest` readers that hold this few mostly hold the same frames. So that a ring can have its full
 * number of them, only the first SMALL_RESERVATIONS slots of theirs count against its limit. */
enum { SMALL_MAX_HELD = 2, SMALL_RESERVATIONS = CUSHARE_MAX_SLOTS / 2 };

/* Enough for a reader to pin tens of GiB. */
#define IMPORT_TIMEOUT (60 * CS_SECOND)

struct cs_members {
    cs_ring *ring;
    uint32_t max_slots;
    bool keeps_unread;
    cs_list list;
    bool is_index_taken[CUSHARE_MAX_READERS];
    uint64_t last_id;
    uint64_t lost;
    uint64_t first_unread;
    uint64_t last_cursor; /* of the last one to leave the ring */
};

typedef struct member_record {
    cs_member fixed;
    cs_list node;
    cs_members *members;
    cs_member_state state;
    cs_ring_peer peer;
    cs_peer_doorbell doorbell;
    uint64_t ready_by;       /* when its trial must be over; CS_NEVER once it is */
    uint64_t unacknowledged; /* the last such frame that has been counted as lost */
    cs_stall stall;
    cs_ring_segment_shape kept;
} member_record;

static member_record *record_of(const cs_member *member) {
    return CS_CONTAINER(member, member_record, fixed);
}

cushare_status cs_members_create(cs_ring *ring, const cs_ring_plan *plan, cs_members **members) {
    *members = calloc(1, sizeof **members);
    if (!*members) {
        return cs_fail_memory();
    }
    (*members)->ring = ring;
    (*members)->max_slots = plan->max_slots;
    (*members)->keeps_unread = plan->keeps_unread;
    cs_list_init(&(*members)->list);
    return CUSHARE_OK;
}

void cs_members_destroy(cs_members *members) {
    CS_ASSERT(!members || (cs_list_is_empty(&members->list) && members->ring->peer_count == 0));
    free(members);
}

cs_member *cs_members_next(const cs_members *members, const cs_member *after) {
    cs_list *node = after ? record_of(after)->node.next : members->list.next;
    return node == &members->list ? NULL : &CS_CONTAINER(node, member_record, node)->fixed;
}

cs_member_state cs_member_get_state(const cs_member *member) {
    return record_of(member)->state;
}

bool cs_member_is_active(const cs_member *member) {
    cs_member_state state = record_of(member)->state;
    return state == CS_MEMBER_JOINING || state == CS_MEMBER_PROBING || state == CS_MEMBER_READING;
}

bool cs_member_is_in_ring(const cs_member *member) {
    cs_member_state state = record_of(member)->state;
    return state == CS_MEMBER_READING || state == CS_MEMBER_LEAVING;
}

static void set_state(member_record *record, cs_member_state state) {
    CS_ASSERT(state > record->state);
    bool was_in_ring = cs_member_is_in_ring(&record->fixed);
    record->state = state;
    if (was_in_ring && !cs_member_is_in_ring(&record->fixed)) {
        cs_members *members = record->members;
        members->last_cursor = cs_max(members->last_cursor, cs_ring_cursor(&record->peer));
        cs_ring_remove_peer(members->ring, &record->peer);
    } else if (!was_in_ring && cs_member_is_in_ring(&record->fixed)) {
        cs_ring_add_peer(record->members->ring, &record->peer);
    }
}

static void free_record(member_record *record) {
    if (record->peer.page) {
        cs_os_memory_unmap((void *)record->peer.page, sizeof *record->peer.page);
    }
    if (record->doorbell.activity) {
        cs_os_memory_unmap(record->doorbell.activity, sizeof *record->doorbell.activity);
    }
    cs_os_handle_close(&record->doorbell.handle);
    free(record);
}

static cushare_status take_page_and_doorbell(member_record *record, cs_attach *attach) {
    CS_TRY(cs_peer_doorbell_adopt(&record->doorbell, &attach->doorbell));
    void *address = NULL;
    CS_TRY(cs_os_memory_map(attach->page, sizeof(cs_reader_page),
                            CS_MEMORY_READ_ONLY | CS_MEMORY_POPULATE, &address));
    record->peer = (cs_ring_peer){.page = address, .lossless = record->fixed.is_lossless};
    if (attach->activity.is_offered) {
        CS_TRY(cs_os_memory_map(attach->activity.page, sizeof(cs_activity_page), CS_MEMORY_POPULATE,
                                &address));
        record->doorbell.activity = address;
        record->doorbell.activity_index = attach->activity.index;
    }
    return CUSHARE_OK;
}

static uint32_t count_reserved(const cs_members *members, uint32_t most_small) {
    /* Lossless readers mostly hold the same frames, so they share a reservation. Each `latest`
     * reader may hold its own, and the newest frame is kept for them besides. */
    uint32_t shared = 1;
    uint32_t small = 0;
    uint32_t large = 0;
    CS_EACH_MEMBER(member, members) {
        if (member->is_probe || cs_member_get_state(member) == CS_MEMBER_EVICTED) {
            continue;
        }
        if (member->is_lossless) {
            shared = (uint32_t)cs_max(shared, member->max_held);
        } else {
            *(member->max_held <= SMALL_MAX_HELD ? &small : &large) += member->max_held;
        }
    }
    return shared + (uint32_t)cs_min(small, most_small) + large + (small + large > 0);
}

static cushare_status enlist(cs_members *members, member_record *record) {
    uint32_t index = 0;
    while (index < CUSHARE_MAX_READERS && members->is_index_taken[index]) {
        index++;
    }
    if (index == CUSHARE_MAX_READERS) {
        return cs_fail(
            CUSHARE_LIMIT,
            "it has %d readers already, which is the limit; close one, or end one that is evicted",
            CUSHARE_MAX_READERS);
    }
    cs_list_append(&members->list, &record->node);
    bool is_capped = members->max_slots < CUSHARE_MAX_SLOTS;
    uint32_t reserved = count_reserved(members, is_capped ? UINT32_MAX : SMALL_RESERVATIONS);
    if (reserved > members->max_slots) {
        cs_list_remove(&record->node);
        return cs_fail(
            CUSHARE_LIMIT,
            "the readers would reserve %u slots, and this ring has at most %u; lower max_held%s",
            (unsigned)reserved, (unsigned)members->max_slots,
            is_capped ? ", or raise the writer's max_slots" : "");
    }
    record->fixed.index = index;
    record->peer.index = index;
    members->is_index_taken[index] = true;
    return CUSHARE_OK;
}

static void drop_stuck_importers(const cs_members *members) {
    CS_EACH_MEMBER(member, members) {
        if (cushare_now_ns() > record_of(member)->ready_by) {
            cs_link_close(cs_peer_link(member->reader),
                          cs_fail(CUSHARE_TIMEOUT, "it never finished its trial"));
        }
    }
}

cushare_status cs_members_admit(cs_members *members, cs_attach *attach, cs_peer *reader,
                                cs_member **member) {
    drop_stuck_importers(members);
    if (members->ring->is_queue && !attach->is_lossless) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "this is a work queue, where a `latest` reader would lose the others' "
                       "frames; use the default delivery");
    }
    member_record *record = calloc(1, sizeof *record);
    if (!record) {
        return cs_fail_memory();
    }
    record->fixed = (cs_member){.reader = reader,
                                .id = ++members->last_id,
                                .peer = &record->peer,
                                .max_held = attach->max_held,
                                .acknowledges = attach->acknowledges,
                                .is_lossless = attach->is_lossless && !members->ring->is_queue,
                                .is_probe = attach->is_probe,
                                .is_on_host = attach->is_on_host};
    record->members = members;
    record->ready_by = cushare_now_ns() + IMPORT_TIMEOUT;
    record->doorbell.handle = CS_NO_HANDLE;
    cushare_status status = take_page_and_doorbell(record, attach);
    if (status == CUSHARE_OK) {
        status = enlist(members, record);
    }
    if (status != CUSHARE_OK) {
        free_record(record);
        return status;
    }
    *member = &record->fixed;
    return CUSHARE_OK;
}

void cs_member_begin_joining(cs_member *member) {
    set_state(record_of(member), CS_MEMBER_JOINING);
}

uint64_t cs_member_finish_joining(cs_member *member) {
    member_record *record = record_of(member);
    cs_ring *ring = record->members->ring;
    uint64_t head = ring->head;
    record->ready_by = CS_NEVER;
    record->peer.first = member->is_lossless || head == 0 ? head + 1 : head;
    if (record->members->keeps_unread && member->is_lossless && !member->is_probe) {
        record->peer.is_followed = true;
        record->peer.first = ring->kept_from ? ring->kept_from : head + 1;
        ring->kept_from = 0;
    }
    set_state(record, member->is_probe ? CS_MEMBER_PROBING : CS_MEMBER_READING);
    return record->peer.first;
}

bool cs_member_holds_slot(const cs_member *member, uint32_t slot) {
    return cs_load32(&member->peer->page->claims[slot]) & CS_CLAIM_HELD;
}

bool cs_member_has_caught_up(const cs_member *member) {
    uint64_t head = record_of(member)->members->ring->head;
    return cs_load64(&member->peer->page->awaited) > head ||
           (cs_load32(&member->peer->page->signals.ended) && cs_ring_cursor(member->peer) > head);
}

uint32_t cs_member_count_held(const cs_member *member) {
    uint32_t held = 0;
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS; slot++) {
        held += cs_member_holds_slot(member, slot);
    }
    return held;
}

bool cs_member_has_failed(const cs_member *member) {
    return cs_load32(&member->peer->page->signals.fault);
}

cs_stall *cs_member_stall(const cs_member *member) {
    return &record_of(member)->stall;
}

cs_phrase cs_member_title(const cs_member *member) {
    return cs_reader_title(member->id, cs_peer_pid(member->reader),
                           cs_peer_program(member->reader));
}

uint64_t cs_member_count_unread(const cs_member *member) {
    const member_record *record = record_of(member);
    const cs_ring *ring = record->members->ring;
    return ring->is_queue || record->state != CS_MEMBER_READING
               ? 0
               : ring->head + 1 - cs_min(ring->head + 1, cs_ring_cursor(member->peer));
}

void cs_reader_page_describe(const cs_reader_page *page, cushare_connection *connection) {
    connection->dropped = cs_load64(&page->dropped);
    connection->memory_bytes = cs_min(cs_load64(&page->private_bytes), CUSHARE_MAX_BYTES);
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS; slot++) {
        connection->held_ms =
            cs_max(connection->held_ms, cs_ms_since(cs_load64(&page->lent_at_ns[slot])));
    }
}

void cs_member_describe(const cs_member *member, cushare_connection *connection) {
    const member_record *record = record_of(member);
    bool takes_all = member->is_lossless || record->members->ring->is_queue;
    connection->id = member->id;
    connection->held = cs_member_count_held(member);
    connection->delivery = takes_all ? CUSHARE_DELIVERY_ALL : CUSHARE_DELIVERY_LATEST;
    connection->lag = cs_member_count_unread(member);
    connection->stalled_ms = cs_ms_since(record->stall.since);
    cs_reader_page_describe(member->peer->page, connection);
    if (record->state != CS_MEMBER_READING) {
        connection->peer_status =
            record->state == CS_MEMBER_EVICTED ? CUSHARE_EVICTED : CUSHARE_END;
    } else if (cs_member_has_failed(member)) {
        connection->peer_status = CUSHARE_PEER_FAULT;
    } else if (cs_load64(&member->peer->page->unacknowledged)) {
        connection->peer_status = CUSHARE_INCOMPLETE;
    }
    cs_peer_describe(member->reader, connection);
    cs_summarise_stall(connection, "this reader", connection->stalled_ms);
}

const cs_member *cs_members_only(const cs_members *members) {
    const cs_member *member = cs_members_next(members, NULL);
    return member && cs_member_is_in_ring(member) ? member : NULL;
}

uint64_t cs_members_only_cursor(const cs_members *members) {
    const cs_member *member = cs_members_only(members);
    return member ? cs_ring_cursor(member->peer) : members->last_cursor;
}

cs_load *cs_members_only_load(const cs_members *members) {
    const cs_member *member = cs_members_only(members);
    cs_activity_page *page = member ? record_of(member)->doorbell.activity : NULL;
    return page && cs_load32(&page->load.is_shared) ? &page->load : NULL;
}

uint32_t cs_members_count_kept(const cs_members *members) {
    const cs_ring *ring = members->ring;
    bool is_vacant = cs_members_count_reading(members) == 0 && ring->kept_from;
    return is_vacant ? (uint32_t)(ring->head + 1 - cs_min(ring->kept_from, ring->head + 1)) : 0;
}

static void count_loss(cs_members *members, uint64_t unread) {
    members->lost++;
    members->first_unread = members->first_unread ? cs_min(members->first_unread, unread) : unread;
}

static void account_for_unacknowledged(member_record *record) {
    uint64_t newest = cs_load64(&record->peer.page->unacknowledged);
    if (newest != record->unacknowledged) {
        record->unacknowledged = newest;
        count_loss(record->members, newest);
    }
}

static void account_for_unread(member_record *record, bool died) {
    cs_members *members = record->members;
    uint64_t head = members->ring->head;
    uint64_t unread = cs_ring_cursor(&record->peer);
    bool died_holding = died && cs_member_count_held(&record->fixed) > 0 &&
                        !cs_member_has_caught_up(&record->fixed);
    if (record->peer.is_followed) {
        record->peer.is_followed = false;
        members->ring->kept_from = unread;
        members->lost += died && !died_holding;
        if (died_holding) {
            count_loss(members, cs_max(cs_min(unread - 1, head), 1));
        }
    } else if (died_holding) {
        count_loss(members, cs_max(cs_min(unread, head), 1));
    } else if (died || unread <= head) {
        /* A reader that leaves after reading everything is no loss. */
        count_loss(members, unread);
    }
}

void cs_member_note_cut_off(cs_member *member) {
    cs_members *members = record_of(member)->members;
    cs_ring *ring = members->ring;
    if (!ring->kept_from || !cs_member_is_in_ring(member) ||
        cs_load32(&member->peer->page->signals.ended)) {
        return;
    }
    if (ring->kept_from <= ring->head) {
        count_loss(members, ring->kept_from);
    }
    ring->kept_from = ring->head + 1;
    members->last_cursor = UINT64_MAX;
}

void cs_member_depart(cs_member *member, bool died) {
    member_record *record = record_of(member);
    if (record->state < CS_MEMBER_READING) {
        set_state(record, CS_MEMBER_LEFT);
    } else if (record->state == CS_MEMBER_READING) {
        set_state(record, CS_MEMBER_LEAVING);
        if (member->is_lossless) {
            account_for_unread(record, died);
        }
    }
}

bool cs_member_is_reading(cs_member *member) {
    member_record *record = record_of(member);
    if (member->is_lossless && cs_member_is_in_ring(member)) {
        account_for_unacknowledged(record);
    }
    if (record->state == CS_MEMBER_READING && cs_load32(&member->peer->page->signals.ended)) {
        cs_member_depart(member, false);
    }
    return record->state == CS_MEMBER_READING;
}

const cs_ring_segment_shape *cs_member_kept_segment(const cs_member *evicted) {
    return &record_of(evicted)->kept;
}

void cs_member_evict(cs_member *member, const cs_ring_segment_shape *kept) {
    record_of(member)->kept = *kept;
    /* A frame that it is still working on is lost, as if it had died. */
    cs_member_depart(member, cs_member_count_held(member) > 0 && !cs_member_has_caught_up(member));
    cs_member_note_cut_off(member);
    set_state(record_of(member), CS_MEMBER_EVICTED);
}

void cs_member_remove(cs_member *member) {
    member_record *record = record_of(member);
    if (cs_member_is_in_ring(member)) {
        set_state(record, CS_MEMBER_LEFT);
    }
    cs_list_remove(&record->node);
    record->members->is_index_taken[member->index] = false;
    free_record(record);
}

void cs_member_ring_doorbell(const cs_member *member) {
    cs_peer_doorbell_ring(&record_of(member)->doorbell, &member->peer->page->signals);
}

void cs_members_ring_doorbells(const cs_members *members) {
    CS_EACH_MEMBER(member, members) {
        cs_member_ring_doorbell(member);
    }
}

uint32_t cs_members_count_reading(const cs_members *members) {
    uint32_t count = 0;
    CS_EACH_MEMBER(member, members) {
        count += cs_member_is_reading(member);
    }
    return count;
}

uint32_t cs_members_reserved_slots(const cs_members *members) {
    return (uint32_t)cs_min(count_reserved(members, UINT32_MAX), members->max_slots);
}

bool cs_members_await_newest(const cs_members *members) {
    CS_EACH_MEMBER(member, members) {
        if (!member->is_lossless && !members->ring->is_queue && cs_member_is_reading(member) &&
            cs_ring_cursor(member->peer) <= members->ring->head) {
            return true;
        }
    }
    return false;
}

uint64_t cs_members_count_lost(const cs_members *members) {
    return members->lost;
}

uint64_t cs_members_take_first_unread(cs_members *members) {
    uint64_t first = members->first_unread;
    members->first_unread = 0;
    return first <= members->ring->head ? first : 0;
}
