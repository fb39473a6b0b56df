/* An access owns at most one loan of a version, or the slot itself. Whoever moves `state` to
 * CHANGING owns the access until it stores another; `loan` is under the reader's lock besides.
 *
 * The writer and the readers take turns. A writer that wants the slot holds off new readers; a
 * reader that was held off says, in its cursor, which version it waits for, and the writer lets it
 * have that one before wanting the slot again. So neither side can starve the other. A reader that
 * does not take its turn soon, as when it is stopped, has no more until it stirs. */
#include "pattern/versioned.h"
#include "session/oversight.h"

#include <inttypes.h>
#include <stdlib.h>

#define LONGEST_TURN (100 * CS_MILLISECOND)

typedef enum access_state { UNACQUIRED, CHANGING, READING, WRITING } access_state;

struct cs_access {
    cs_producer *writer;
    cs_consumer *reader;
    cushare_waitable *waitable;
    cs_loan loan;
    /* Atomic. */
    uint32_t state;
    uint32_t has_reader;
    uint32_t is_closed;
    uint64_t sequence; /* of the last version that it acquired */
};

static cushare_status check_open(const cs_access *access) {
    if (cs_load32(&access->is_closed)) {
        return cs_fail(CUSHARE_CLOSED, "the buffer's handle has been closed");
    }
    return CUSHARE_OK;
}

static cushare_status begin_acquire(cs_access *access) {
    if (!cs_replace32(&access->state, UNACQUIRED, CHANGING)) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "the handle is acquired already; release it first, or open a second handle");
    }
    return CUSHARE_OK;
}

typedef struct reading {
    cs_access *access;
    uint64_t oldest; /* the lowest sequence number that will do */
    bool takes;
    cs_loan loan; /* claimed, if its mapping is set */
} reading;

static cs_progress end_without_version(cs_waiter *waiter, const reading *wait, cushare_status owner,
                                       bool is_whole) {
    if (owner == CUSHARE_PEER_FAULT) {
        cs_set_error("the creator lives, but its CUDA context has failed; restart it");
    } else if (!is_whole) {
        owner = cs_fail(CUSHARE_INCOMPLETE, "the creator went in the middle of a write, so the "
                                            "buffer holds no whole version; make it anew");
    } else {
        cs_set_error("the creator has %s, so version %" PRIu64 " will not come",
                     owner == CUSHARE_END ? "closed the buffer" : "died",
                     cs_version_of(wait->oldest));
    }
    return cs_waiter_end(waiter, owner);
}

/* A context's handles share one cursor, so it only falls, until a wait ends and clears it. That
 * wakes the other waits, which queue again. */
static void queue_for(cs_consumer *reader, uint64_t sequence) {
    uint64_t cursor = reader->ring->page->cursor;
    if (cursor == 0 ? sequence != 0 : sequence < cursor) {
        cs_ring_advance(reader->ring, sequence);
        cs_consumer_notify(reader);
    }
}

/* READY once `version` is set to one that will do, and claimed if the wait takes. */
static cs_progress find_version(cs_waiter *waiter, reading *wait, cushare_status owner,
                                cs_loan *version) {
    cs_consumer *reader = wait->access->reader;
    const cs_owner_page *page = reader->ring->owner;
    uint64_t head = cs_load64(&page->head);
    bool has_ended = owner != CUSHARE_OK;
    bool is_offered = cs_consumer_find_frame(reader, head, version) &&
                      cs_ring_is_offered(page, &version->entry, has_ended);
    if (is_offered && head >= wait->oldest && version->mapping) {
        if (!wait->takes) {
            return CS_READY;
        }
        if (cs_consumer_count_loans(reader) > 0 ||
            cs_ring_claim(reader->ring, &version->entry, has_ended)) {
            cs_consumer_lend(reader, version);
            wait->loan = *version;
            return CS_READY;
        }
        is_offered = false;
        cs_consumer_notify(reader);
    }
    if (has_ended) {
        return end_without_version(waiter, wait, owner, is_offered);
    }
    if (wait->takes && head >= wait->oldest && cs_ring_is_discarded(page, 0, head)) {
        return cs_waiter_end(waiter, cs_fail(CUSHARE_INCOMPLETE,
                                             "the creator gave up a write over version %" PRIu64
                                             "; wait for the next, or make it with max_copies",
                                             cs_version_of(head)));
    }
    if (wait->takes) {
        queue_for(reader, cs_max(wait->oldest, head + 1));
    }
    return CS_IDLE;
}

static cs_progress read_version(cs_waiter *waiter, reading *wait) {
    cs_consumer *reader = wait->access->reader;
    cs_owner_state owner = cs_consumer_owner_state(reader);
    cs_loan version = wait->loan;
    if (!version.mapping) {
        cs_progress progress = find_version(waiter, wait, owner.status, &version);
        if (progress != CS_READY || waiter->outcome != CUSHARE_OK) {
            return progress;
        }
    }
    bool has_arrived = false;
    cs_progress progress = wait->takes ? cs_consumer_deliver(reader, &version, waiter, &has_arrived)
                                       : cs_consumer_arrival(reader, &version);
    if (has_arrived || progress == CS_READY) {
        return progress;
    }
    if (!owner.is_orphaned) {
        /* Without a link, nothing would ring. */
        return cs_consumer_link(reader) == CS_LINK_NONE ? CS_BUSY : progress;
    }
    if (progress == CS_IDLE && cs_ring_is_filled(reader->ring->owner, &version.entry)) {
        return cs_waiter_end(waiter,
                             cs_fail(CUSHARE_NO_TRANSPORT,
                                     "the creator has gone, and made no host copy of the last "
                                     "version (CUSHARE_TICKET_HOST_COPY asks for one)"));
    }
    return end_without_version(waiter, wait, owner.status, false);
}

static cushare_status check_can_read(const cs_access *access) {
    CS_TRY(check_open(access));
    return cs_consumer_check(access->reader);
}

static cs_progress check_version(cs_waiter *waiter) {
    reading *wait = waiter->subject;
    cushare_status status = check_can_read(wait->access);
    return status == CUSHARE_OK ? read_version(waiter, wait) : cs_waiter_end(waiter, status);
}

static void ping_creator(cs_waiter *waiter) {
    cs_ping_owner(((const reading *)waiter->subject)->access->reader, waiter->progress);
}

cushare_status cs_access_read(cs_access *access, cs_consumer *reader, uint64_t min_version,
                              int64_t timeout_ms) {
    CS_TRY(begin_acquire(access));
    if (!access->reader) {
        access->reader = reader;
        /* A close stores and then looks the other way round, so one of the two sees the other. */
        cs_store32(&access->has_reader, 1);
        cs_memory_barrier();
    }
    reading wait = {.access = access, .oldest = cs_min(min_version, INT64_MAX) + 1, .takes = true};
    cs_waiter waiter = {.context = reader->context,
                        .monitor = reader->monitor,
                        .check = check_version,
                        .ping = ping_creator,
                        .subject = &wait};
    cs_monitor_lock(reader->monitor);
    cushare_status status = cs_wait_for(&waiter, timeout_ms);
    queue_for(reader, 0);
    /* One that polls, and found a write in its way, keeps a place for its next try. */
    uint64_t head = cs_load64(&reader->ring->owner->head);
    if (status == CUSHARE_TIMEOUT && timeout_ms == 0 && head >= wait.oldest && !wait.loan.mapping) {
        queue_for(reader, head + 1);
    }
    if (status == CUSHARE_OK) {
        access->loan = wait.loan;
        cs_store64(&access->sequence, wait.loan.entry.sequence);
    } else if (wait.loan.mapping) {
        cs_consumer_abandon(reader, &wait.loan);
    }
    if (!access->writer) {
        cs_waitable_refresh(access->waitable);
    }
    uint64_t newest = cs_version_of(cs_load64(&reader->ring->owner->head));
    cs_monitor_unlock(reader->monitor);
    if (status == CUSHARE_TIMEOUT) {
        cs_set_error("no version from %" PRIu64 " on could be read in time: the newest is %" PRIu64
                     "%s",
                     min_version, newest,
                     newest < min_version ? "" : ", and a write is under way or waiting");
    }
    cs_store32(&access->state, status == CUSHARE_OK ? READING : UNACQUIRED);
    return status;
}

typedef struct writing {
    cs_access *access;
    bool is_wanted;
} writing;

static cushare_status check_can_write(const cs_access *access) {
    CS_TRY(check_open(access));
    CS_TRY(cs_producer_check(access->writer));
    return cs_check_readers(access->writer);
}

static cs_progress is_unused(const cs_ring *ring) {
    /* A write that was discarded on an unknown stream may still be running. */
    if (ring->slots[0].lent && cs_ring_is_discarded(ring->page, 0, ring->head)) {
        return CS_IDLE;
    }
    return cs_progress_both(cs_ring_unclaimed(ring, 0), cs_ring_settled(ring, 0));
}

static bool is_a_readers_turn(cs_ring *ring, cs_waiter *waiter) {
    if (!cs_ring_is_awaited(ring)) {
        return false;
    }
    uint64_t ends_at =
        cs_load64(&ring->page->entries[ring->head % CUSHARE_MAX_SLOTS].time_ns) + LONGEST_TURN;
    if (cushare_now_ns() < ends_at) {
        waiter->recheck_at = ends_at;
        return true;
    }
    cs_ring_end_turns(ring);
    return false;
}

static cs_progress check_exclusive(cs_waiter *waiter) {
    writing *wait = waiter->subject;
    cs_ring *ring = wait->access->writer->ring;
    cushare_status status = check_can_write(wait->access);
    if (status != CUSHARE_OK) {
        return cs_waiter_end(waiter, status);
    }
    if (!wait->is_wanted) {
        if (is_a_readers_turn(ring, waiter)) {
            return CS_IDLE;
        }
        wait->is_wanted = true;
        cs_ring_want(ring, 0);
    }
    return is_unused(ring);
}

static void ping_holders(cs_waiter *waiter) {
    cs_ping_readers(((const writing *)waiter->subject)->access->writer, waiter->progress);
}

cushare_status cs_access_write(cs_access *access, int64_t timeout_ms) {
    CS_TRY(begin_acquire(access));
    cs_producer *writer = access->writer;
    if (!writer) {
        cs_store32(&access->state, UNACQUIRED);
        return cs_fail(CUSHARE_INVALID_STATE, "only the handle that created a buffer may write it; "
                                              "make it coherent if every holder is to write");
    }
    writing wait = {access, false};
    cs_waiter waiter = {.context = writer->context,
                        .monitor = writer->monitor,
                        .check = check_exclusive,
                        .ping = ping_holders,
                        .subject = &wait};
    cs_monitor_lock(writer->monitor);
    wait.is_wanted = cs_producer_resume_want(writer);
    cushare_status status = cs_wait_for(&waiter, timeout_ms);
    if (status == CUSHARE_OK) {
        cs_ring_begin(writer->ring, 0);
        cs_producer_lend(writer, 0);
    } else if (wait.is_wanted && status == CUSHARE_TIMEOUT && timeout_ms > 0) {
        cs_producer_unwant_soon(writer);
    } else if (wait.is_wanted) {
        cs_ring_unwant(writer->ring, 0);
        cs_producer_notify(writer);
    }
    if (status == CUSHARE_TIMEOUT) {
        cs_fail_held_up(writer, "the buffer did not come free");
    }
    cs_waitable_refresh(access->waitable);
    cs_monitor_unlock(writer->monitor);
    cs_store32(&access->state, status == CUSHARE_OK ? WRITING : UNACQUIRED);
    return status;
}

static cushare_status release_read(cs_access *access, void *stream) {
    cs_consumer *reader = access->reader;
    cs_release release;
    CS_TRY(cs_release_begin(reader->context, stream, &release));
    cs_monitor_lock(reader->monitor);
    cushare_status status = cs_consumer_release(reader, &access->loan, &release);
    cs_monitor_unlock(reader->monitor);
    cs_release_end(&release);
    return status;
}

static cushare_status release_write(cs_access *access, void *stream) {
    cs_producer *writer = access->writer;
    cs_device_guard guard;
    CS_TRY(cs_context_enter(writer->context, stream, &guard));
    cs_entry entry = {.bytes = writer->info.bytes};
    cs_monitor_lock(writer->monitor);
    cushare_status status = check_open(access);
    if (status == CUSHARE_OK) {
        status = cs_producer_publish(writer, &entry, stream);
    }
    cs_monitor_unlock(writer->monitor);
    cs_device_leave(&guard);
    return status;
}

cushare_status cs_access_release(cs_access *access, void *stream) {
    if (cs_replace32(&access->state, READING, CHANGING)) {
        cushare_status status = release_read(access, stream);
        cs_store32(&access->state, status == CUSHARE_CAPTURING ? READING : UNACQUIRED);
        return status;
    }
    if (cs_replace32(&access->state, WRITING, CHANGING)) {
        cushare_status status = release_write(access, stream);
        cs_store32(&access->state, status == CUSHARE_OK ? UNACQUIRED : WRITING);
        return status;
    }
    return cs_fail(CUSHARE_INVALID_STATE, "the handle is not acquired; acquire it first");
}

cushare_status cs_access_discard(cs_access *access, void *stream) {
    if (!cs_replace32(&access->state, WRITING, CHANGING)) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "the handle is not being written; end a read with cushare_buffer_release");
    }
    cs_producer *writer = access->writer;
    cs_release release;
    cushare_status status = cs_release_begin(writer->context, stream, &release);
    if (status != CUSHARE_OK) {
        cs_store32(&access->state, WRITING);
        return status;
    }
    cs_monitor_lock(writer->monitor);
    cs_ring_discard(writer->ring, 0);
    status = cs_producer_discard(writer, 0, &release);
    cs_producer_notify(writer);
    cs_waitable_refresh(access->waitable);
    cs_monitor_unlock(writer->monitor);
    cs_release_end(&release);
    cs_store32(&access->state, UNACQUIRED);
    return status;
}

bool cs_access_is_acquired(const cs_access *access) {
    return access && cs_load32(&access->state) >= READING;
}

uint64_t cs_access_sequence(const cs_access *access) {
    return access && cs_load32(&access->state) == READING ? cs_load64(&access->sequence) : 0;
}

static cs_progress check_has_news(cs_waiter *waiter) {
    cs_access *access = waiter->subject;
    reading wait = {.access = access, .oldest = cs_load64(&access->sequence) + 1};
    if (cs_consumer_check(access->reader) != CUSHARE_OK) {
        return CS_READY;
    }
    /* Behind a creator that writes without a pause, only an acquire queues for a turn. */
    const cs_owner_page *page = access->reader->ring->owner;
    uint64_t head = cs_load64(&page->head);
    bool has_news = head >= wait.oldest && !cs_ring_is_discarded(page, 0, head);
    cs_progress progress = read_version(waiter, &wait);
    return progress == CS_IDLE && has_news ? CS_READY : progress;
}

static void ping_for_waitable(cs_waiter *waiter) {
    cs_ping_owner(((const cs_access *)waiter->subject)->reader, waiter->progress);
}

static cs_progress check_unread(cs_waiter *waiter) {
    cs_ring *ring = ((const cs_access *)waiter->subject)->writer->ring;
    return is_a_readers_turn(ring, waiter) ? CS_IDLE : is_unused(ring);
}

cushare_status cs_access_create(cs_producer *writer, cs_consumer *reader,
                                cushare_waitable *waitable, cs_access **access) {
    CS_ASSERT(!writer != !reader);
    *access = malloc(sizeof **access);
    if (!*access) {
        return cs_fail_memory();
    }
    **access = (cs_access){
        .writer = writer, .reader = reader, .waitable = waitable, .has_reader = reader != NULL};
    if (writer) {
        cs_waitable_bind(waitable, &(cs_waiter){.context = writer->context,
                                                .monitor = writer->monitor,
                                                .check = check_unread,
                                                .subject = *access});
    } else {
        CS_ASSERT(reader);
        cs_waitable_bind(waitable, &(cs_waiter){.context = reader->context,
                                                .monitor = reader->monitor,
                                                .check = check_has_news,
                                                .ping = ping_for_waitable,
                                                .subject = *access});
    }
    return CUSHARE_OK;
}

void cs_access_close(cs_access *access) {
    cs_store32(&access->is_closed, 1);
    cs_memory_barrier();
    if (access->writer) {
        cs_monitor_wake_unlocked(access->writer->monitor);
    }
    if (cs_load32(&access->has_reader)) {
        cs_monitor_wake_unlocked(access->reader->monitor);
    }
}

void cs_access_destroy(cs_access *access) {
    if (!access) {
        return;
    }
    CS_ASSERT(access->state != CHANGING);
    if (access->state == READING) {
        release_read(access, CUSHARE_STREAM_UNKNOWN);
    } else if (access->state == WRITING) {
        cs_monitor_lock(access->writer->monitor);
        cs_producer_note_unfenced_work(access->writer);
        cs_monitor_unlock(access->writer->monitor);
    }
    free(access);
}
