#include "session/oversight.h"

#include <inttypes.h>

void cs_ping_readers(cs_producer *producer, cs_progress progress) {
    if (!cs_producer_ping_is_due(producer)) {
        return;
    }
    if (progress == CS_BUSY) {
        cs_producer_fail(producer, cs_context_check_health(producer->context));
    }
    CS_EACH_MEMBER(member, producer->members) {
        if (cs_member_is_in_ring(member)) {
            cs_peer_ping(cs_peer_of_member(member));
        }
    }
}

void cs_ping_owner(cs_consumer *consumer, cs_progress progress) {
    if (progress == CS_BUSY && cs_consumer_ping_is_due(consumer)) {
        cs_consumer_check_for_fault(consumer);
        cs_peer_ping(cs_peer_of_consumer(consumer));
    }
}

static bool can_hold_up(const cs_producer *producer, const cs_member *member) {
    return cs_member_is_in_ring(member) &&
           (member->is_lossless || producer->plan.pattern == CS_PATTERN_QUEUE);
}

cushare_status cs_check_readers(const cs_producer *producer) {
    CS_EACH_MEMBER(member, producer->members) {
        if (can_hold_up(producer, member) && cs_member_has_failed(member) &&
            cs_producer_progress_of(producer, member) != CS_READY) {
            const cs_peer *peer = cs_peer_of_member(member);
            return cs_fail(
                CUSHARE_PEER_FAULT,
                "the CUDA context of reader %" PRIu64 " (process %" PRId64
                ") has failed, so it will release nothing; end that process, or evict the reader",
                cs_peer_id(peer), cs_peer_pid(peer));
        }
    }
    return CUSHARE_OK;
}

static bool is_holding_up(const cs_producer *producer, const cs_member *member) {
    return can_hold_up(producer, member) &&
           (cs_ring_segments_current_is_awaiting(producer->segments, member) ||
            cs_producer_progress_of(producer, member) != CS_READY);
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
    const cs_peer *peer = cs_peer_of_member(slowest);
    return cs_fail(CUSHARE_TIMEOUT,
                   "%s in time: reader %" PRIu64 " (process %" PRId64
                   ") holds %u and %s; wait longer, or evict it",
                   what, cs_peer_id(peer), cs_peer_pid(peer),
                   (unsigned)cs_member_count_held(slowest),
                   cs_peer_is_silent(peer) ? "does not answer, as if stopped" : "is not done");
}

cushare_status cs_evict_reader(cs_producer *producer, uint64_t id) {
    CS_EACH_MEMBER(member, producer->members) {
        const cs_peer *peer = cs_peer_of_member(member);
        if (cs_peer_id(peer) == id && cs_member_is_in_ring(member)) {
            cs_producer_evict(producer, member);
            cs_log(producer->context, CUSHARE_LOG_WARNING, "evicted reader %" PRIu64, id);
            cs_link_send_error(
                cs_peer_link(peer),
                cs_fail(CUSHARE_EVICTED,
                        "the writer evicted this reader; close it, and open it again"));
            return CUSHARE_OK;
        }
    }
    return cs_fail(CUSHARE_NOT_FOUND,
                   "no connected reader has the id %" PRIu64
                   "; take it from cushare_writer_get_connection",
                   id);
}

cushare_status cs_describe_reader(cs_producer *producer, uint32_t index,
                                  cushare_connection *connection) {
    uint32_t passed = 0;
    CS_EACH_MEMBER(member, producer->members) {
        if (cs_member_is_reading(member) && passed++ == index) {
            cs_member_describe(member, connection);
            cs_peer_describe(cs_peer_of_member(member), connection);
            return CUSHARE_OK;
        }
    }
    return cs_fail(CUSHARE_NOT_FOUND, "there is no reader at index %u: %u are connected",
                   (unsigned)index, (unsigned)passed);
}

void cs_describe_owner(const cs_consumer *consumer, cushare_connection *connection) {
    connection->dropped = cs_consumer_count_dropped(consumer);
    connection->peer_status = cs_consumer_check(consumer) == CUSHARE_EVICTED
                                  ? CUSHARE_EVICTED
                                  : cs_consumer_owner_state(consumer).status;
    cs_peer_describe(cs_peer_of_consumer(consumer), connection);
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
            listing->transports |= cs_peer_transport(cs_peer_of_member(member));
            listing->dropped += connection.dropped;
        }
    }
    if (!listing->transports) {
        cs_choice choice;
        cs_ring_segment_best_choice(cs_ring_segments_current(producer->segments), producer->context,
                                    &choice);
        listing->transports = choice.transport;
    }
}
