/* Versions: acquiring and releasing a buffer, which is a ring of one slot.
 *
 * The writer and the readers take turns. A writer that wants the slot holds off new readers; a
 * reader that was held off says, in its cursor, which version it waits for, and the writer lets it
 * have that one before wanting the slot again. So neither side can starve the other. */
#include "buffer/buffer.h"
#include "runtime/streams.h"

#include <inttypes.h>

typedef struct reading {
    cushare_buffer *buffer;
    uint64_t oldest; /* the lowest sequence number that will do */
    bool takes;
    cs_loan loan; /* claimed, if its view is set */
} reading;

static cs_progress end_without_version(cs_waiter *waiter, const reading *wait, cushare_status owner,
                                       bool is_whole) {
    if (owner == CUSHARE_PEER_FAULT) {
        cs_set_error("the creator lives, but its CUDA context has failed; restart it");
    } else if (!is_whole) {
        owner =
            cs_fail(CUSHARE_INCOMPLETE, "the creator went in the middle of a write, so the buffer "
                                        "holds no whole version; make it anew");
    } else {
        cs_set_error("the creator has %s, so version %" PRIu64 " will not come",
                     owner == CUSHARE_END ? "closed the buffer" : "died",
                     cs_version_of(wait->oldest));
    }
    return cs_waiter_end(waiter, owner);
}

/* A context's handles share one cursor, so it only falls, until a wait ends and clears it. That
 * wakes the other waits, which queue again. */
static void queue_for(cs_subscriber *reader, uint64_t sequence) {
    uint64_t cursor = reader->ring.page->cursor;
    if (cursor == 0 ? sequence != 0 : sequence < cursor) {
        cs_ring_advance(&reader->ring, sequence);
        cs_subscriber_notify(reader);
    }
}

/* READY once `version` is set to one that will do, and claimed if the wait takes. */
static cs_progress find_version(cs_waiter *waiter, reading *wait, cushare_status owner,
                                cs_loan *version) {
    cs_subscriber *reader = wait->buffer->reader;
    const cs_owner_page *page = reader->ring.owner;
    uint64_t head = cs_load64(&page->head);
    bool has_ended = owner != CUSHARE_OK;
    bool is_offered = cs_ring_read_entry(page, head, &version->entry) &&
                      cs_ring_is_offered(page, &version->entry, has_ended);
    version->view =
        is_offered && head >= wait->oldest ? cs_subscriber_view_of(reader, &version->entry) : NULL;
    if (version->view && !wait->takes) {
        return CS_READY;
    }
    if (version->view &&
        (reader->loans > 0 || cs_ring_claim(&reader->ring, &version->entry, has_ended))) {
        cs_subscriber_lend(reader, version);
        wait->loan = *version;
        return CS_READY;
    }
    if (version->view) {
        is_offered = false;
        cs_subscriber_notify(reader);
    }
    if (has_ended) {
        return end_without_version(waiter, wait, owner, is_offered);
    }
    if (wait->takes) {
        queue_for(reader, cs_max(wait->oldest, head + 1));
    }
    return CS_IDLE;
}

static cs_progress read_version(cs_waiter *waiter, reading *wait) {
    cs_subscriber *reader = wait->buffer->reader;
    bool is_frozen = cs_subscriber_is_frozen(reader);
    cushare_status owner = cs_subscriber_owner_status(reader);
    cs_loan version = wait->loan;
    if (!version.view) {
        cs_progress progress = find_version(waiter, wait, owner, &version);
        if (progress != CS_READY || waiter->outcome != CUSHARE_OK) {
            return progress;
        }
    }
    bool has_arrived = false;
    cs_progress progress = wait->takes
                               ? cs_subscriber_deliver(reader, &version, waiter, &has_arrived)
                               : cs_subscriber_arrival(reader, &version);
    if (has_arrived || progress == CS_READY) {
        return progress;
    }
    if (!is_frozen) {
        /* Without a link, nothing would ring. */
        return reader->contact.link ? progress : CS_BUSY;
    }
    if (progress == CS_IDLE && cs_ring_is_filled(reader->ring.owner, &version.entry)) {
        return cs_waiter_end(waiter,
                             cs_fail(CUSHARE_NO_TRANSPORT,
                                     "the creator has gone, and made no host copy of the last "
                                     "version (CUSHARE_TICKET_HOST_COPY asks for one)"));
    }
    return end_without_version(waiter, wait, owner, false);
}

static cs_progress check_version(cs_waiter *waiter) {
    reading *wait = waiter->subject;
    const cs_subscriber *reader = wait->buffer->reader;
    cushare_status status = cs_buffer_check_open(wait->buffer);
    status = status == CUSHARE_OK ? cs_failure_raise(&reader->failure) : status;
    return status == CUSHARE_OK ? read_version(waiter, wait) : cs_waiter_end(waiter, status);
}

static void ping_of_creator(cs_waiter *waiter) {
    cs_subscriber_ping(((const reading *)waiter->subject)->buffer->reader, waiter->progress);
}

static cushare_status acquire_to_read(cushare_buffer *buffer, uint64_t min_version,
                                      int64_t timeout_ms) {
    if (!buffer->reader) {
        CS_TRY(cs_holding_reader(buffer->holding, cs_deadline(timeout_ms), &buffer->reader));
    }
    cs_subscriber *reader = buffer->reader;
    reading wait = {.buffer = buffer, .oldest = cs_min(min_version, INT64_MAX) + 1, .takes = true};
    cs_waiter waiter = {.context = buffer->context,
                        .monitor = reader->monitor,
                        .check = check_version,
                        .ping = ping_of_creator,
                        .subject = &wait};
    cs_monitor_lock(reader->monitor);
    cushare_status status = cs_wait_for(&waiter, timeout_ms);
    queue_for(reader, 0);
    if (status == CUSHARE_OK) {
        buffer->loan = wait.loan;
        buffer->seen_sequence = wait.loan.entry.sequence;
        cs_store64(&buffer->acquired_sequence, wait.loan.entry.sequence);
    } else if (wait.loan.view) {
        cs_subscriber_abandon(reader, &wait.loan);
    }
    if (!buffer->is_creator) {
        cs_waitable_refresh(&buffer->waitable);
    }
    uint64_t newest = cs_version_of(cs_load64(&reader->ring.owner->head));
    cs_monitor_unlock(reader->monitor);
    if (status == CUSHARE_TIMEOUT) {
        cs_set_error("no version from %" PRIu64 " on could be read in time: the newest is %" PRIu64
                     "%s",
                     min_version, newest,
                     newest < min_version ? "" : ", and a write is under way or waiting");
    }
    return status;
}

typedef struct writing {
    cushare_buffer *buffer;
    bool is_wanted;
} writing;

static cs_progress check_exclusive(cs_waiter *waiter) {
    writing *wait = waiter->subject;
    cs_publisher *publisher = wait->buffer->holding->publisher;
    cushare_status status = cs_buffer_check_open(wait->buffer);
    status = status == CUSHARE_OK ? cs_failure_raise(&publisher->failure) : status;
    status = status == CUSHARE_OK ? cs_publisher_check_peers(publisher) : status;
    if (status != CUSHARE_OK) {
        return cs_waiter_end(waiter, status);
    }
    if (!wait->is_wanted && cs_ring_is_awaited(&publisher->ring)) {
        return CS_IDLE;
    }
    if (!wait->is_wanted) {
        wait->is_wanted = true;
        cs_ring_want(&publisher->ring, 0);
    }
    return cs_progress_both(cs_ring_unclaimed(&publisher->ring, 0),
                            cs_ring_settled(&publisher->ring, 0));
}

static void ping_of_readers(cs_waiter *waiter) {
    cs_publisher_ping(((const writing *)waiter->subject)->buffer->holding->publisher,
                      waiter->progress);
}

static cushare_status acquire_to_write(cushare_buffer *buffer, int64_t timeout_ms) {
    if (!buffer->is_creator) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "only the handle that created a buffer may write it; make "
                       "it coherent if every holder is to write");
    }
    cs_publisher *publisher = buffer->holding->publisher;
    writing wait = {buffer, false};
    cs_waiter waiter = {.context = buffer->context,
                        .monitor = publisher->monitor,
                        .check = check_exclusive,
                        .ping = ping_of_readers,
                        .subject = &wait};
    cs_monitor_lock(publisher->monitor);
    cushare_status status = cs_wait_for(&waiter, timeout_ms);
    if (status == CUSHARE_OK) {
        cs_ring_begin(&publisher->ring, 0);
        cs_publisher_lend(publisher, 0);
    } else if (wait.is_wanted) {
        cs_ring_unwant(&publisher->ring, 0);
        cs_publisher_notify(publisher);
    }
    if (status == CUSHARE_TIMEOUT) {
        cs_publisher_fail_timeout(publisher, "the buffer did not come free");
    }
    cs_waitable_refresh(&buffer->waitable);
    cs_monitor_unlock(publisher->monitor);
    return status;
}

static cushare_status check_has_versions(const cushare_buffer *buffer) {
    if (buffer->is_hold_only) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "the handle is hold-only; open the buffer without that flag");
    }
    if (cs_holding_has(buffer->holding, CS_TRAIT_COHERENT)) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "a coherent buffer has no acquire or release; use its memory directly");
    }
    return CUSHARE_OK;
}

/* Lets peers know, if a driver call failed because the CUDA context has. */
static cushare_status examine(cushare_buffer *buffer, cushare_status status) {
    cs_holding *holding = buffer->holding;
    if (status == CUSHARE_CUDA && holding->subscriber) {
        cs_monitor_lock(holding->subscriber->monitor);
        cs_subscriber_check_health(holding->subscriber);
        cs_monitor_unlock(holding->subscriber->monitor);
    }
    return holding->publisher ? cs_publisher_examine(holding->publisher, status) : status;
}

static cushare_status acquire(cushare_buffer *buffer, cushare_access access, uint64_t min_version,
                              void *stream, int64_t timeout_ms) {
    if (access != CUSHARE_ACCESS_READ && access != CUSHARE_ACCESS_WRITE) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "access is %d; use a CUSHARE_ACCESS_ constant",
                       (int)access);
    }
    CS_TRY(check_has_versions(buffer));
    cs_device_guard guard;
    CS_TRY(cs_context_enter(buffer->context, stream, &guard));
    cushare_status status;
    if (cs_replace32(&buffer->state, CS_UNACQUIRED, CS_CHANGING)) {
        bool writes = access == CUSHARE_ACCESS_WRITE;
        status = writes ? acquire_to_write(buffer, timeout_ms)
                        : acquire_to_read(buffer, min_version, timeout_ms);
        cs_store32(&buffer->state, status != CUSHARE_OK ? CS_UNACQUIRED
                                   : writes             ? CS_WRITING
                                                        : CS_READING);
    } else {
        status =
            cs_fail(CUSHARE_INVALID_STATE,
                    "the handle is acquired already; release it first, or open a second handle");
    }
    cs_device_leave(&guard);
    return status;
}

cushare_status cushare_buffer_acquire(cushare_buffer *buffer, cushare_access access,
                                      uint64_t min_version, cushare_stream stream,
                                      int64_t timeout_ms) {
    CS_TRY(cs_buffer_begin_call(buffer));
    cushare_status status =
        examine(buffer, acquire(buffer, access, min_version, stream, timeout_ms));
    cs_buffer_unref(buffer);
    return status;
}

void cs_buffer_end_unfenced_reads(cs_job *job) {
    cushare_buffer *buffer = CS_CONTAINER(job, cushare_buffer, release_job);
    cs_subscriber *reader = buffer->reader;
    cs_monitor_lock(reader->monitor);
    uint32_t count = buffer->unfenced_releases;
    buffer->unfenced_releases = 0;
    cs_monitor_unlock(reader->monitor);
    cs_await_all_streams(buffer->context);
    cs_monitor_lock(reader->monitor);
    /* The claim has stood throughout, so they were all loans of the same version. */
    for (; count > 0; count--) {
        cs_subscriber_end_loan(reader, &buffer->loan, CUSHARE_STREAM_UNKNOWN);
    }
    cs_monitor_unlock(reader->monitor);
    cs_buffer_unref(buffer);
}

void cs_buffer_end_read_later(cushare_buffer *buffer) {
    cs_monitor *monitor = cs_monitor_ref(buffer->reader->monitor);
    cs_monitor_lock(monitor);
    if (buffer->unfenced_releases++ == 0) {
        cs_add32(&buffer->references, 1);
        cs_worker_post(&buffer->context->reaper, &buffer->release_job);
    }
    cs_monitor_unlock(monitor);
    cs_monitor_unref(monitor);
}

static cushare_status release_read(cushare_buffer *buffer, void *stream) {
    cs_subscriber *reader = buffer->reader;
    bool has_stream = stream != CUSHARE_STREAM_UNKNOWN || !cs_context_on_device(buffer->context);
    cs_device_guard guard;
    cushare_status status =
        has_stream ? cs_context_enter(buffer->context, stream, &guard) : CUSHARE_OK;
    if (status == CUSHARE_CAPTURING) {
        return status;
    }
    bool has_entered = has_stream && status == CUSHARE_OK;
    cs_monitor_lock(reader->monitor);
    cushare_status verdict = cs_subscriber_check_intact(reader, &buffer->loan);
    status = has_entered ? cs_subscriber_end_loan(reader, &buffer->loan, stream) : status;
    cs_monitor_unlock(reader->monitor);
    if (has_entered) {
        cs_device_leave(&guard);
    }
    if (!has_entered || status != CUSHARE_OK) {
        cs_buffer_end_read_later(buffer);
    }
    return status != CUSHARE_OK ? status : verdict;
}

static cushare_status release_write(cushare_buffer *buffer, void *stream) {
    cs_publisher *publisher = buffer->holding->publisher;
    cs_device_guard guard;
    CS_TRY(cs_context_enter(buffer->context, stream, &guard));
    cs_entry entry = {.bytes = buffer->bytes};
    cs_monitor_lock(publisher->monitor);
    cushare_status status = cs_buffer_check_open(buffer);
    status = status == CUSHARE_OK ? cs_publisher_publish(publisher, &entry, stream) : status;
    cs_monitor_unlock(publisher->monitor);
    cs_device_leave(&guard);
    return status;
}

static cushare_status release(cushare_buffer *buffer, void *stream) {
    CS_TRY(check_has_versions(buffer));
    if (cs_replace32(&buffer->state, CS_READING, CS_CHANGING)) {
        cushare_status status = release_read(buffer, stream);
        cs_store32(&buffer->state, status == CUSHARE_CAPTURING ? CS_READING : CS_UNACQUIRED);
        return status;
    }
    if (cs_replace32(&buffer->state, CS_WRITING, CS_CHANGING)) {
        cushare_status status = release_write(buffer, stream);
        cs_store32(&buffer->state, status == CUSHARE_OK ? CS_UNACQUIRED : CS_WRITING);
        return status;
    }
    return cs_fail(CUSHARE_INVALID_STATE, "the handle is not acquired; acquire it first");
}

cushare_status cushare_buffer_release(cushare_buffer *buffer, cushare_stream stream) {
    CS_TRY(cs_buffer_begin_call(buffer));
    cushare_status status = examine(buffer, release(buffer, stream));
    cs_buffer_unref(buffer);
    return status;
}

static cs_progress check_has_news(cs_waiter *waiter) {
    cushare_buffer *buffer = waiter->subject;
    reading wait = {.buffer = buffer, .oldest = buffer->seen_sequence + 1};
    if (buffer->reader->failure.status != CUSHARE_OK) {
        return CS_READY;
    }
    /* Behind a creator that writes without a pause, only an acquire that waits gets a turn. */
    bool has_news = cs_load64(&buffer->reader->ring.owner->head) >= wait.oldest;
    cs_progress progress = read_version(waiter, &wait);
    return progress == CS_IDLE && has_news ? CS_READY : progress;
}

static cs_progress check_unread(cs_waiter *waiter) {
    const cs_ring *ring = &((const cushare_buffer *)waiter->subject)->holding->publisher->ring;
    return cs_ring_is_awaited(ring)
               ? CS_IDLE
               : cs_progress_both(cs_ring_unclaimed(ring, 0), cs_ring_settled(ring, 0));
}

static cs_progress check_creator_gone(cs_waiter *waiter) {
    const cs_holding *holding = ((const cushare_buffer *)waiter->subject)->holding;
    bool is_gone = holding->publisher
                       ? holding->publisher->has_ended
                       : cs_subscriber_owner_status(holding->subscriber) != CUSHARE_OK;
    return is_gone ? CS_READY : CS_IDLE;
}

static void ping_for_waitable(cs_waiter *waiter) {
    cs_subscriber_ping(((const cushare_buffer *)waiter->subject)->reader, waiter->progress);
}

cs_waiter cs_buffer_waitable_pattern(cushare_buffer *buffer) {
    cs_waiter pattern = {.context = buffer->context,
                         .monitor = cs_holding_monitor(buffer->holding),
                         .check = buffer->is_creator ? check_unread : check_creator_gone,
                         .subject = buffer};
    if (buffer->reader) {
        pattern.monitor = buffer->reader->monitor;
        pattern.check = check_has_news;
        pattern.ping = ping_for_waitable;
    }
    return pattern;
}
