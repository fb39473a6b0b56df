/* The writer's side of a work queue: each frame goes to one reader, whichever asks.
 *
 * The queue keeps a frame's slot marked as lent from its publishing until a reader has finished it.
 * Meanwhile the frame is in `waiting` or in `assigned`, under the producer's lock. While any frame
 * is untaken, or could fail and come back, a thread goes on dispatching, so that readers are served
 * when the application makes no call. */
#include "pattern/sender.h"

#include <inttypes.h>
#include <stdlib.h>

/* Losses beyond these are still counted by a drain, but not named. */
enum { MOST_LOSSES = 65536 };

/* A reader that asked may since have timed out, or been stopped, so its frame is recalled after a
 * timeout. That doubles when a reader misses two frames in a row, so that a frame cannot pass for
 * ever between readers that are merely slow. A stopped reader misses only one. */
#define FIRST_TAKE_TIMEOUT (10 * CS_MILLISECOND)
#define LONGEST_TAKE_TIMEOUT CS_SECOND

typedef struct queued_frame {
    cs_list node;
    cs_entry entry;
    const cs_member *reader;
    uint64_t number; /* among that reader's frames */
    uint64_t due;    /* by when that reader should take it */
    uint64_t take_timeout;
} queued_frame;

typedef struct loss {
    cs_list node;
    cushare_frame_info info;
} loss;

typedef struct cs_queue {
    cs_producer_observer observer;
    cs_producer *producer;
    uint32_t redeliveries;
    cs_worker *dispatcher;
    cs_job dispatch_job;
    bool is_dispatching;
    bool is_stopped;
    cs_list waiting;
    cs_list assigned;
    uint32_t waiting_count;
    const cs_member *last_served; /* NULL if it has gone */
    cs_list losses;
    uint32_t loss_count;
    uint64_t first_loss;
    uint64_t given[CUSHARE_MAX_READERS];    /* by member index */
    uint64_t retry[CUSHARE_MAX_READERS];    /* the number that follows its last recalled one */
    queued_frame frames[CUSHARE_MAX_SLOTS]; /* by slot */
} cs_queue;

#define FRAME_AT(list_node) CS_CONTAINER(list_node, queued_frame, node)

static void finish(cs_queue *queue, queued_frame *frame) {
    cs_list_remove(&frame->node);
    cs_ring_set_lent(queue->producer->ring, frame->entry.slot, false);
    cs_monitor_wake(queue->producer->monitor);
}

static bool is_asking(const cs_queue *queue, cs_member *member) {
    return cs_member_is_reading(member) &&
           cs_ring_has_asked(member->peer, queue->given[member->index] + 1);
}

/* Takes the readers that have asked in turn, starting after the one that was served last. */
static cs_member *find_free_reader(cs_queue *queue, const queued_frame *frame) {
    const cs_ring_segment *segment =
        cs_ring_segments_of_slot(queue->producer->segments, frame->entry.slot);
    const cs_member *after = queue->last_served;
    do {
        cs_member *member = cs_members_next(queue->producer->members, after);
        if (member && is_asking(queue, member) &&
            cs_ring_segments_is_imported_by(segment, member)) {
            return member;
        }
        after = member;
    } while (after != queue->last_served);
    return NULL;
}

/* Only the reader whose mailbox has changed is woken, so that idle workers cost nothing. */
static void wake_reader_of(const queued_frame *frame) {
    cs_bell_prepare();
    cs_member_ring_doorbell(frame->reader);
}

static void assign_waiting(cs_queue *queue) {
    cs_producer *producer = queue->producer;
    uint32_t before = queue->waiting_count;
    while (queue->waiting_count > 0 && !queue->is_stopped) {
        queued_frame *frame = FRAME_AT(queue->waiting.next);
        cs_member *reader = find_free_reader(queue, frame);
        if (!reader) {
            break;
        }
        frame->reader = reader;
        frame->due = cushare_now_ns() + frame->take_timeout;
        frame->number = ++queue->given[reader->index];
        queue->last_served = reader;
        queue->waiting_count--;
        cs_list_remove(&frame->node);
        cs_list_append(&queue->assigned, &frame->node);
        cs_ring_assign(producer->ring, reader->peer, frame->number, &frame->entry);
        wake_reader_of(frame);
    }
    if (queue->waiting_count != before) {
        /* The dispatcher has a new time to watch. */
        cs_monitor_wake(producer->monitor);
    }
}

/* The list is in the order of publishing, so that a frame that comes back goes first. */
static void add_waiting(cs_queue *queue, queued_frame *frame) {
    cs_list *after = queue->waiting.previous;
    while (after != &queue->waiting && FRAME_AT(after)->entry.sequence > frame->entry.sequence) {
        after = after->previous;
    }
    cs_list_append(after->next, &frame->node);
    queue->waiting_count++;
}

static bool is_taken(const queued_frame *frame) {
    return cs_ring_has_taken(frame->reader->peer, frame->number);
}

static void recall(cs_queue *queue, queued_frame *frame) {
    if (cs_ring_recall(queue->producer->ring, frame->reader->peer, frame->number)) {
        uint64_t *retry = &queue->retry[frame->reader->index];
        if (*retry == frame->number) {
            frame->take_timeout = cs_min(2 * frame->take_timeout, LONGEST_TAKE_TIMEOUT);
        }
        *retry = frame->number + 1;
        cs_list_remove(&frame->node);
        add_waiting(queue, frame);
    }
    wake_reader_of(frame);
    cs_monitor_wake(queue->producer->monitor);
}

/* A frame is recalled only if another reader would take it. */
static void recall_overdue(cs_queue *queue, uint64_t now) {
    CS_LIST_EACH(node, &queue->assigned) {
        queued_frame *frame = FRAME_AT(node);
        if (now >= frame->due && !is_taken(frame) && find_free_reader(queue, frame)) {
            recall(queue, frame);
        }
    }
}

static uint64_t next_due(const cs_queue *queue, uint64_t now) {
    uint64_t next = CS_NEVER;
    CS_LIST_EACH(node, &queue->assigned) {
        const queued_frame *frame = FRAME_AT(node);
        next = frame->due > now && !is_taken(frame) ? cs_min(next, frame->due) : next;
    }
    return next;
}

static void note_loss(cs_queue *queue, const queued_frame *frame) {
    const cs_entry *entry = &frame->entry;
    int64_t pid = cs_peer_pid(frame->reader->reader);
    cs_log(queue->producer->context, CUSHARE_LOG_WARNING, queue->producer->plan.name,
           "frame %" PRIu64 " was lost with process %" PRId64, entry->sequence, pid);
    queue->first_loss = queue->first_loss ? queue->first_loss : entry->sequence;
    loss *lost = queue->loss_count < MOST_LOSSES ? malloc(sizeof *lost) : NULL;
    if (lost) {
        lost->info = (cushare_frame_info){.sequence = entry->sequence,
                                          .time_ns = entry->time_ns,
                                          .epoch = queue->producer->epoch,
                                          .peer_pid = pid,
                                          .redeliveries = entry->redeliveries};
        cs_list_append(&queue->losses, &lost->node);
        queue->loss_count++;
    }
}

static bool is_acknowledged(const queued_frame *frame) {
    return cs_ring_has_acknowledged(frame->reader->peer, &frame->entry);
}

/* For a frame that was taken, and whose reader has released it or gone. */
static void end_job(cs_queue *queue, queued_frame *frame, bool is_released) {
    cs_given_back given_back = cs_ring_given_back(frame->reader->peer, frame->entry.slot);
    bool was_begun = given_back != CS_JOB_NOT_BEGUN;
    if (is_acknowledged(frame) || (is_released && given_back == CS_JOB_KEPT &&
                                   frame->reader->acknowledges == CS_ACKNOWLEDGES_NOTHING)) {
        finish(queue, frame);
    } else if (was_begun && frame->entry.redeliveries >= queue->redeliveries) {
        note_loss(queue, frame);
        finish(queue, frame);
    } else {
        frame->entry.redeliveries += was_begun;
        cs_list_remove(&frame->node);
        add_waiting(queue, frame);
    }
}

static cs_progress progress_of(const cs_queue *queue, const queued_frame *frame) {
    return cs_ring_has_finished(queue->producer->ring, frame->reader->peer, frame->number,
                                frame->entry.slot);
}

/* Returns how to wait for the first of the jobs that are still running. */
static cs_progress end_finished_jobs(cs_queue *queue) {
    cs_progress nearest = CS_IDLE;
    CS_LIST_EACH(node, &queue->assigned) {
        queued_frame *frame = FRAME_AT(node);
        cs_progress progress = progress_of(queue, frame);
        if (progress == CS_READY || is_acknowledged(frame)) {
            end_job(queue, frame, progress == CS_READY);
        } else {
            nearest = cs_progress_either(nearest, progress);
        }
    }
    return nearest;
}

/* A reader's death needs no watching, since the end of its link tells of that. */
static bool may_one_come_back(const cs_queue *queue) {
    for (cs_list *node = queue->assigned.next; node != &queue->assigned; node = node->next) {
        const queued_frame *frame = FRAME_AT(node);
        cs_acknowledgement acknowledges = frame->reader->acknowledges;
        if (acknowledges == CS_ACKNOWLEDGES_ALL ||
            frame->entry.redeliveries < queue->redeliveries) {
            return true;
        }
    }
    return false;
}

static uint32_t count_untaken_frames(const cs_queue *queue) {
    uint32_t count = queue->waiting_count;
    for (cs_list *node = queue->assigned.next; node != &queue->assigned; node = node->next) {
        count += !is_taken(FRAME_AT(node));
    }
    return count;
}

static bool needs_dispatcher(const cs_queue *queue) {
    return !queue->is_stopped && (queue->waiting_count > 0 || count_untaken_frames(queue) > 0 ||
                                  may_one_come_back(queue));
}

static cs_progress check_dispatched(cs_waiter *waiter) {
    cs_queue *queue = waiter->subject;
    uint64_t now = cushare_now_ns();
    cs_progress nearest =
        queue->redeliveries || may_one_come_back(queue) ? end_finished_jobs(queue) : CS_IDLE;
    assign_waiting(queue);
    recall_overdue(queue, now);
    assign_waiting(queue);
    waiter->recheck_at = next_due(queue, now);
    return needs_dispatcher(queue) ? nearest : CS_READY;
}

static void dispatch(cs_job *job) {
    cs_queue *queue = CS_CONTAINER(job, cs_queue, dispatch_job);
    cs_waiter waiter = {.context = queue->producer->context,
                        .monitor = queue->producer->monitor,
                        .check = check_dispatched,
                        .subject = queue,
                        .ignores_interrupt = true};
    cs_monitor_lock(waiter.monitor);
    cs_wait(&waiter, CS_NEVER);
    queue->is_dispatching = false;
    cs_monitor_unlock(waiter.monitor);
}

static void dispatch_later(cs_queue *queue) {
    if (queue->is_dispatching) {
        cs_monitor_wake(queue->producer->monitor);
    } else if (needs_dispatcher(queue)) {
        queue->is_dispatching = true;
        cs_worker_post(queue->dispatcher, &queue->dispatch_job);
    }
}

/* Frees the slots of finished frames, and assigns what it can. READY if every frame is finished. */
static cs_progress advance(cs_queue *queue) {
    cs_progress nearest = end_finished_jobs(queue);
    assign_waiting(queue);
    if (!queue->is_dispatching) {
        dispatch_later(queue);
    }
    return queue->waiting_count == 0 && cs_list_is_empty(&queue->assigned) ? CS_READY : nearest;
}

static void on_published(cs_producer_observer *observer, const cs_entry *entry) {
    cs_queue *queue = CS_CONTAINER(observer, cs_queue, observer);
    queued_frame *frame = &queue->frames[entry->slot];
    frame->entry = *entry;
    frame->take_timeout = FIRST_TAKE_TIMEOUT;
    cs_ring_set_lent(queue->producer->ring, entry->slot, true);
    add_waiting(queue, frame);
    assign_waiting(queue);
    dispatch_later(queue);
}

static void on_losing(cs_producer_observer *observer, const cs_member *member) {
    cs_queue *queue = CS_CONTAINER(observer, cs_queue, observer);
    /* One that is evicted or cut off still runs. It counts a frame and then looks at its mailbox
     * again, so either it sees this, or this side sees the count. */
    cs_ring_clear_mailbox(queue->producer->ring, member->peer);
    queue->given[member->index] = 0;
    queue->retry[member->index] = 0;
    if (queue->last_served == member) {
        queue->last_served = NULL;
    }
    CS_LIST_EACH(node, &queue->assigned) {
        queued_frame *frame = FRAME_AT(node);
        if (frame->reader != member) {
            continue;
        }
        if (is_taken(frame)) {
            end_job(queue, frame, progress_of(queue, frame) == CS_READY);
        } else {
            cs_list_remove(node);
            add_waiting(queue, frame);
        }
    }
    dispatch_later(queue);
}

static cs_progress drained(cs_sender *sender) {
    return advance(sender->state);
}

static cs_progress find_slot(cs_sender *sender, cs_waiter *waiter, uint32_t *slot) {
    (void)waiter;
    cs_progress jobs = advance(sender->state);
    cs_progress progress = cs_producer_take(sender->producer, slot);
    return progress == CS_IDLE && jobs == CS_BUSY ? CS_BUSY : progress;
}

static uint32_t count_untaken(const cs_sender *sender) {
    return count_untaken_frames(sender->state);
}

/* Whether a reader has asked for a frame, and there is none to give it. */
static bool has_demand(const cs_sender *sender) {
    CS_EACH_MEMBER(member, sender->producer->members) {
        if (is_asking(sender->state, member)) {
            return count_untaken(sender) == 0;
        }
    }
    return false;
}

static uint64_t take_first_loss(cs_sender *sender) {
    cs_queue *queue = sender->state;
    uint64_t first = queue->first_loss;
    queue->first_loss = 0;
    return first;
}

static bool take_lost(cs_sender *sender, cushare_frame_info *info) {
    cs_queue *queue = sender->state;
    advance(queue);
    cs_list *node = cs_list_pop(&queue->losses);
    if (node) {
        *info = CS_CONTAINER(node, loss, node)->info;
        free(CS_CONTAINER(node, loss, node));
        queue->loss_count--;
    }
    return node != NULL;
}

static cushare_status start(cs_sender *sender, const cushare_writer_options *options) {
    cs_queue *queue = calloc(1, sizeof *queue);
    if (!queue) {
        return cs_fail_memory();
    }
    sender->state = queue;
    queue->observer = (cs_producer_observer){on_published, on_losing};
    queue->producer = sender->producer;
    queue->redeliveries = options->redeliveries;
    cs_job_init(&queue->dispatch_job, dispatch);
    cs_list_init(&queue->waiting);
    cs_list_init(&queue->assigned);
    cs_list_init(&queue->losses);
    CS_TRY(cs_worker_create(&queue->producer->context->device, &queue->dispatcher));
    CS_TRY(cs_worker_start(queue->dispatcher));
    cs_producer_observe(queue->producer, &queue->observer);
    return CUSHARE_OK;
}

static void stop(cs_sender *sender) {
    cs_queue *queue = sender->state;
    cs_monitor *monitor = queue->producer->monitor;
    cs_monitor_lock(monitor);
    queue->is_stopped = true;
    cs_producer_observe(queue->producer, NULL);
    /* The queue no longer hears of readers that go, so it must not keep pointers to them. */
    queue->waiting_count = count_untaken_frames(queue);
    cs_list_init(&queue->assigned);
    queue->last_served = NULL;
    cs_monitor_wake(monitor);
    cs_monitor_unlock(monitor);
    cs_worker_stop(queue->dispatcher);
}

static void destroy(cs_sender *sender) {
    cs_queue *queue = sender->state;
    CS_LIST_EACH(node, &queue->losses) {
        free(CS_CONTAINER(node, loss, node));
    }
    cs_worker_destroy(queue->dispatcher);
    free(queue);
}

const cs_sender_ops cs_queue_sender = {.pattern = CS_PATTERN_QUEUE,
                                       .mirrors_backlog = true,
                                       .start = start,
                                       .stop = stop,
                                       .destroy = destroy,
                                       .find_slot = find_slot,
                                       .drained = drained,
                                       .take_first_loss = take_first_loss,
                                       .count_untaken = count_untaken,
                                       .has_demand = has_demand,
                                       .take_lost = take_lost};
