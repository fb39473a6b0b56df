#include "session/oversight.h"

#include <inttypes.h>

static bool can_hold_up(const cs_producer *producer, const cs_member *member) {
    return cs_member_is_in_ring(member) &&
           (member->is_lossless || producer->plan.pattern == CS_PATTERN_QUEUE);
}

cushare_status cs_check_readers(const cs_producer *producer) {
    CS_EACH_MEMBER(member, producer->members) {
        if (can_hold_up(producer, member) && cs_member_has_failed(member) &&
            cs_producer_progress_of(producer, member, false) != CS_READY) {
            return cs_fail(
                CUSHARE_PEER_FAULT,
                "the CUDA context of reader %" PRIu64 " (process %" PRId64
                ") has failed, so it will release nothing; end that process, or evict the reader",
                member->id, cs_peer_pid(member->reader));
        }
    }
    return CUSHARE_OK;
}

static bool is_holding_up(const cs_producer *producer, const cs_member *member) {
    return can_hold_up(producer, member) &&
           (cs_ring_segments_current_is_awaiting(producer->segments, member) ||
            cs_producer_progress_of(producer, member, false) != CS_READY);
}

cushare_status cs_fail_held_up(const cs_producer *producer, const char *what) {
    const cs_member *slowest = NULL;
    CS_EACH_MEMBER(member, producer->members) {
        if (is_holding_up(producer, member) &&
            (!slowest || cs_ring_cursor(member->peer) < cs_ring_cursor(slowest->peer))) {
            slowest = member;
        }
    }
    if (!slowest) {
        return cs_fail(CUSHARE_TIMEOUT,
                       "%s in time: this side's own GPU work or loans hold the slots; publish or "
                       "release them, or wait longer",
                       what);
    }
    return cs_fail(
        CUSHARE_TIMEOUT,
        "%s in time: reader %" PRIu64 " (process %" PRId64
        ") holds %u and %s; wait longer, or evict it",
        what, slowest->id, cs_peer_pid(slowest->reader), (unsigned)cs_member_count_held(slowest),
        cs_peer_is_silent(slowest->reader) ? "does not answer, as if stopped" : "is not done");
}

cushare_status cs_describe_reader(cs_producer *producer, uint32_t index,
                                  cushare_connection *connection) {
    uint32_t passed = 0;
    CS_EACH_MEMBER(member, producer->members) {
        if (cs_member_is_reading(member) && passed++ == index) {
            cs_member_describe(member, connection);
            return CUSHARE_OK;
        }
    }
    return cs_fail(CUSHARE_NOT_FOUND, "there is no reader at index %u: %u are connected",
                   (unsigned)index, (unsigned)passed);
}

void cs_list_readers(cs_producer *producer, cs_listing *listing) {
    uint64_t next = cs_ring_head(producer->ring) + 1;
    listing->published = next - 1;
    listing->published_bytes = cs_producer_count_published_bytes(producer);
    listing->memory_bytes = cs_ring_segments_count_bytes(producer->segments);
    CS_EACH_MEMBER(member, producer->members) {
        if (cs_member_is_reading(member)) {
            cushare_connection connection = {0};
            cs_member_describe(member, &connection);
            listing->readers++;
            listing->lag = cs_max(listing->lag, next - cs_min(next, cs_ring_cursor(member->peer)));
            listing->transports |= connection.transport;
            listing->dropped += connection.dropped;
        }
    }
    if (!listing->transports) {
        listing->transports = cs_ring_segment_transport(
            cs_ring_segments_current(producer->segments), producer->context);
    }
}
