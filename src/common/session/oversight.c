#include "session/oversight.h"
#include "ring/stalls.h"

cushare_status cs_check_readers(const cs_producer *producer) {
    CS_EACH_MEMBER(member, producer->members) {
        if (cs_member_can_hold_up(producer->ring, member) && cs_member_has_failed(member) &&
            cs_ring_segments_left_by(producer->segments, member, false) != CS_READY) {
            return cs_fail(CUSHARE_PEER_FAULT,
                           "the CUDA context of %s has failed, so it will release nothing; end "
                           "that process, or evict the reader",
                           cs_member_title(member).text);
        }
    }
    return CUSHARE_OK;
}

cushare_status cs_fail_held_up(cs_producer *producer, const char *what) {
    const cs_member *culprit = cs_producer_find_culprit(producer);
    CS_EACH_MEMBER(member, producer->members) {
        if (!culprit && cs_member_can_hold_up(producer->ring, member) &&
            cs_member_waits_for_writer(producer->ring, producer->segments, member)) {
            return cs_fail(CUSHARE_TIMEOUT,
                           "%s in time: %s %s, and this side's own GPU work has yet to fill its "
                           "next frame; wait longer",
                           what, cs_member_title(member).text, cs_stall_cause(member).text);
        }
    }
    if (!culprit) {
        return cs_fail(CUSHARE_TIMEOUT,
                       "%s in time: this side's own GPU work or loans hold the slots; publish or "
                       "release them, or wait longer",
                       what);
    }
    return cs_fail(CUSHARE_TIMEOUT, "%s in time: %s %s; wait longer, or %s", what,
                   cs_member_title(culprit).text, cs_stall_cause(culprit).text,
                   producer->plan.pattern <= CS_PATTERN_QUEUE ? "evict it"
                                                              : "restart that process");
}

cushare_status cs_describe_reader(cs_producer *producer, uint32_t index,
                                  cushare_connection *connection) {
    uint32_t passed = 0;
    CS_EACH_MEMBER(member, producer->members) {
        if (cs_member_is_reading(member) && passed++ == index) {
            cs_producer_find_culprit(producer);
            cs_member_describe(member, connection);
            return CUSHARE_OK;
        }
    }
    return cs_fail(CUSHARE_NOT_FOUND, "there is no reader at index %u: %u are connected",
                   (unsigned)index, (unsigned)passed);
}

uint64_t cs_count_ring_bytes(const cs_producer *producer) {
    return cs_ring_segments_count_bytes(producer->segments) +
           cs_ring_segments_count_mirror_bytes(producer->segments);
}

static bool is_listed(const cs_producer *producer, cs_member *member) {
    return cs_member_is_reading(member) || cs_member_get_state(member) == CS_MEMBER_EVICTED ||
           cs_ring_segments_left_by(producer->segments, member, false) != CS_READY;
}

void cs_list_readers(cs_producer *producer, cs_listing *listing) {
    listing->published = cs_ring_head(producer->ring);
    listing->published_bytes = cs_producer_count_published_bytes(producer);
    listing->memory_bytes = cs_count_ring_bytes(producer);
    cs_producer_find_culprit(producer);
    CS_EACH_MEMBER(member, producer->members) {
        if (is_listed(producer, member)) {
            cushare_connection connection = {0};
            cs_member_describe(member, &connection);
            connection.memory_bytes +=
                cs_ring_segments_count_bytes_kept_by(producer->segments, member);
            cs_listing_add_peer(listing, CS_ROLE_READER, &connection);
            cs_peer_ping(member->reader);
        }
    }
    if (!listing->transports) {
        listing->transports = cs_ring_segment_transport(
            cs_ring_segments_current(producer->segments), producer->context);
    }
}

uint32_t cs_evict_readers(cs_producer *producer, const cs_eviction *eviction, const char *why) {
    uint32_t count = 0;
    CS_EACH_MEMBER(member, producer->members) {
        if (cs_member_is_in_ring(member) &&
            cs_eviction_is_for(eviction, cs_peer_pid(member->reader), member->id)) {
            cs_producer_evict(producer, member, why);
            count++;
        }
    }
    return count;
}
