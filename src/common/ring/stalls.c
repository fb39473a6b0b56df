/* A full ring is in many readers' way at once: one that keeps up still holds the newest frame. So
 * each is weighed, and only the heaviest are to blame. */
#include "ring/stalls.h"
#include "base/text.h"
#include "ring/state.h"

#include <inttypes.h>

/* A reader that is merely slow stalls its writer at every frame, which is worth one line. */
#define SAME_STALL_WITHIN (10 * CS_SECOND)

/* A reader that has frames unread weighs that many more than one that only holds some. */
enum { NOT_IN_THE_WAY, MAY_BE_IN_THE_WAY, HOLDS_FRAMES };

bool cs_member_can_hold_up(const cs_ring *ring, const cs_member *member) {
    return cs_member_is_in_ring(member) && (member->is_lossless || ring->is_queue);
}

static uint64_t count_taken(const cs_member *member) {
    return cs_load64(&member->peer->page->taken);
}

bool cs_member_waits_for_writer(const cs_ring *ring, const cs_segment_table *segments,
                                const cs_member *member) {
    uint64_t next = cs_ring_cursor(member->peer);
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS; slot++) {
        if ((ring->is_queue || ring->slots[slot].sequence == next) &&
            cs_ring_segments_of_slot(segments, slot) && cs_ring_settled(ring, slot) != CS_READY) {
            return true;
        }
    }
    return false;
}

static uint64_t weigh(const cs_stall_site *site, const cs_member *member) {
    if (!cs_member_can_hold_up(site->ring, member) ||
        cs_member_waits_for_writer(site->ring, site->segments, member)) {
        return NOT_IN_THE_WAY;
    }
    bool is_queue = site->ring->is_queue;
    bool is_silent = cs_peer_is_silent(member->reader);
    if (!is_queue && cs_ring_segments_current_is_awaiting(site->segments, member)) {
        return is_silent ? UINT64_MAX : MAY_BE_IN_THE_WAY;
    }
    /* One that is itself waiting for a frame may keep those that it has. */
    bool is_waiting = is_queue ? cs_ring_has_asked(member->peer, count_taken(member) + 1)
                               : cs_member_has_caught_up(member);
    if (cs_ring_segments_left_by(site->segments, member, is_waiting) != CS_READY) {
        return HOLDS_FRAMES + cs_member_count_unread(member);
    }
    return is_queue && is_silent ? MAY_BE_IN_THE_WAY : NOT_IN_THE_WAY;
}

static void set_since(const cs_stall_site *site, const cs_member *member, uint64_t since) {
    cs_stall *stall = cs_member_stall(member);
    cs_mailbox *shown = &site->ring->page->mailboxes[member->index];
    if (stall->since != since) {
        stall->since = since;
        stall->is_logged = false;
        stall->is_overdue = false;
        stall->is_repeat = stall->last_seen_at && since - stall->last_seen_at < SAME_STALL_WITHIN;
        cs_store64(&shown->reader_id, member->id);
        cs_store64(&shown->reader_pid, (uint64_t)cs_peer_pid(member->reader));
        cs_store64(&shown->owner_pid, (uint64_t)uv_os_getpid());
        cs_store64(&shown->stalled_since_ns, since);
    }
}

void cs_stall_forget(const cs_stall_site *site, const cs_member *member) {
    set_since(site, member, 0);
}

const cs_member *cs_stalls_update(const cs_stall_site *site, bool is_held_up) {
    uint64_t weights[CUSHARE_MAX_READERS];
    uint64_t heaviest = MAY_BE_IN_THE_WAY;
    CS_EACH_MEMBER(member, site->members) {
        weights[member->index] = is_held_up ? weigh(site, member) : NOT_IN_THE_WAY;
        heaviest = cs_max(heaviest, weights[member->index]);
    }
    const cs_member *longest = NULL;
    uint64_t now = cushare_now_ns();
    CS_EACH_MEMBER(member, site->members) {
        cs_stall *stall = cs_member_stall(member);
        uint64_t passed = site->ring->head + cs_ring_cursor(member->peer) + count_taken(member);
        uint64_t position =
            passed * (CUSHARE_MAX_SLOTS + 1) + (is_held_up ? cs_member_count_held(member) : 0);
        bool goes_on = stall->since && stall->position == position;
        set_since(site, member,
                  weights[member->index] < heaviest ? 0
                  : goes_on                         ? stall->since
                                                    : now);
        stall->position = position;
        if (stall->since && (!longest || stall->since < cs_member_stall(longest)->since)) {
            longest = member;
        }
    }
    return longest;
}

cs_phrase cs_stall_cause(const cs_member *member) {
    cs_phrase cause;
    cs_format(cause.text, sizeof cause.text, "holds %u and %s",
              (unsigned)cs_member_count_held(member),
              cs_peer_is_silent(member->reader) ? "does not answer, as if stopped" : "is not done");
    return cause;
}

static void log_once(const cs_stall_site *site, const cs_member *member, uint64_t now) {
    cs_stall *stall = cs_member_stall(member);
    stall->last_seen_at = now;
    if (!stall->is_logged && (!stall->is_repeat || cs_peer_is_silent(member->reader))) {
        stall->is_logged = true;
        cs_log(site->context, CUSHARE_LOG_WARNING, site->plan->name,
               "stalled by %s, which %s, with %" PRIu64 " unread", cs_member_title(member).text,
               cs_stall_cause(member).text, cs_member_count_unread(member));
    }
}

void cs_stalls_excuse(const cs_stall_site *site, uint64_t ns) {
    CS_EACH_MEMBER(member, site->members) {
        cs_stall *stall = cs_member_stall(member);
        if (stall->since) {
            stall->since = cs_min(stall->since + ns, cushare_now_ns());
            cs_store64(&site->ring->page->mailboxes[member->index].stalled_since_ns, stall->since);
        }
    }
}

bool cs_stalls_handle(const cs_stall_site *site) {
    uint64_t now = cushare_now_ns();
    uint64_t evict_after = site->plan->evict_after;
    bool is_one_overdue = false;
    CS_EACH_MEMBER(member, site->members) {
        cs_stall *stall = cs_member_stall(member);
        if (stall->since && now - stall->since >= CS_STALL_AFTER) {
            log_once(site, member, now);
        }
        stall->is_overdue = stall->since && evict_after && now - stall->since >= evict_after;
        is_one_overdue = is_one_overdue || stall->is_overdue;
        if (stall->since || (site->ring->is_queue && cs_member_is_in_ring(member))) {
            cs_peer_ping(member->reader);
        }
    }
    return is_one_overdue;
}
