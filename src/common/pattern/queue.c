/* A queue owns the frames from their publishing until a reader has finished them, and keeps their
 * slots marked as lent meanwhile. It is under the producer's lock. Each job is in `waiting` or in
 * `assigned`, or is free. While any job is untaken or could fail and come back, a thread of its own
 * goes on dispatching, so that readers are served when the application is elsewhere. */
#include "pattern/queue.h"
#include "session/handshake_server.h"

#include <inttypes.h>
#include <stdlib.h>

/* Losses beyond these are still counted by a drain, but not named. */
enum { MOST_LOSSES = 65536 };

/* A reader that asked may since have timed out, or been stopped. The patience doubles with each
 * recall of a frame, so that it cannot pass for ever between readers that are merely slow. */
#define FIRST_PATIENCE (10 * CS_MILLISECOND)
#define MOST_PATIENCE CS_SECOND

typedef struct queued_frame {
    cs_list node;
    cs_entry entry;
    const cs_member *reader;
    uint64_t number; /* among that reader's frames */
    uint64_t due;    /* by when that reader should take it */
    uint64_t patience;
} queued_frame;

typedef struct loss {
    cs_list node;
    cushare_frame_info info;
} loss;

struct cs_queue {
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
    uint32_t last_index; /* of the reader that was served last */
    cs_list losses;
    uint32_t loss_count;
    uint64_t first_loss;
    uint64_t given[CUSHARE_MAX_READERS];    /* by member index */
    queued_frame frames[CUSHARE_MAX_SLOTS]; /* by slot */
};

#define FRAME_AT(list_node) CS_CONTAINER(list_node, queued_frame, node)

static void finish(cs_queue *queue, queued_frame *frame) {
    cs_list_remove(&frame->node);
    queue->producer->ring->slots[frame->entry.slot].lent = false;
    cs_monitor_wake(queue->producer->monitor);
}

static bool is_asking(const cs_queue *queue, cs_member *member) {
    return cs_member_is_reading(member) &&
           cs_ring_has_asked(member->page, queue->given[member->index] + 1);
}

/* Of those that have asked, the next after the last one served. */
static cs_member *find_free_reader(cs_queue *queue, const queued_frame *frame) {
    const cs_segment *segment = cs_segments_of_slot(queue->producer->segments, frame->entry.slot);
    cs_member *best = NULL;
    uint32_t best_distance = UINT32_MAX;
    CS_EACH_MEMBER(member, queue->producer->members) {
        uint32_t distance = (member->index - queue->last_index - 1) % CUSHARE_MAX_READERS;
        if (distance < best_distance && is_asking(queue, member) &&
            cs_segments_is_imported_by(segment, member)) {
            best = member;
            best_distance = distance;
        }
    }
    return best;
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
        frame->due = cushare_now_ns() + frame->patience;
        frame->number = ++queue->given[reader->index];
        queue->last_index = reader->index;
        queue->waiting_count--;
        cs_list_remove(&frame->node);
        cs_list_append(&queue->assigned, &frame->node);
        cs_ring_assign(producer->ring, reader->index, frame->number, &frame->entry);
    }
    if (queue->waiting_count != before) {
        /* The dispatcher has a new time to watch. */
        cs_monitor_wake(producer->monitor);
        cs_producer_notify(producer);
    }
}

/* In the order of publishing, so that one that comes back goes first. */
static void add_waiting(cs_queue *queue, queued_frame *frame) {
    cs_list *after = queue->waiting.previous;
    while (after != &queue->waiting && FRAME_AT(after)->entry.tag > frame->entry.tag) {
        after = after->previous;
    }
    cs_list_append(after->next, &frame->node);
    queue->waiting_count++;
}

static bool is_taken(const queued_frame *frame) {
    return cs_ring_has_taken(frame->reader->page, frame->number);
}

static void recall(cs_queue *queue, queued_frame *frame) {
    const cs_member *reader = frame->reader;
    if (cs_ring_recall(queue->producer->ring, reader->index, reader->page, frame->number,
                       frame->entry.tag)) {
        frame->patience = cs_min(2 * frame->patience, MOST_PATIENCE);
        cs_list_remove(&frame->node);
        add_waiting(queue, frame);
    }
    cs_producer_notify(queue->producer);
}

/* Only those that another reader would take. */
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
    int64_t pid = cs_peer_pid(cs_peer_of_member(frame->reader));
    cs_log(queue->producer->context, CUSHARE_LOG_WARNING,
           "frame %" PRIu64 " was lost with process %" PRId64, entry->tag, pid);
    queue->first_loss = queue->first_loss ? queue->first_loss : entry->tag;
    loss *lost = queue->loss_count < MOST_LOSSES ? malloc(sizeof *lost) : NULL;
    if (lost) {
        lost->info = (cushare_frame_info){.sequence = entry->tag,
                                          .time_ns = entry->time_ns,
                                          .epoch = queue->producer->info.id,
                                          .peer_pid = pid,
                                          .redeliveries = entry->mark};
        cs_list_append(&queue->losses, &lost->node);
        queue->loss_count++;
    }
}

static bool is_acknowledged(const queued_frame *frame) {
    return cs_load64(&frame->reader->page->fences[frame->entry.slot].acknowledged) ==
           frame->entry.tag;
}

/* For a frame that was taken, and whose reader has released it or gone. */
static void end_job(cs_queue *queue, queued_frame *frame, bool is_released) {
    bool was_begun = !cs_load64(&frame->reader->page->fences[frame->entry.slot].requeued);
    if (is_acknowledged(frame) || (is_released && !cs_load64(&frame->reader->page->acknowledges))) {
        finish(queue, frame);
    } else if (was_begun && frame->entry.mark >= queue->redeliveries) {
        note_loss(queue, frame);
        finish(queue, frame);
    } else {
        frame->entry.mark += was_begun;
        cs_list_remove(&frame->node);
        add_waiting(queue, frame);
    }
}

static cs_progress progress_of(const queued_frame *frame) {
    return cs_member_has_finished(frame->reader, frame->number, frame->entry.slot);
}

/* Says how the nearest of the others will end. */
static cs_progress end_finished_jobs(cs_queue *queue) {
    cs_progress nearest = CS_IDLE;
    CS_LIST_EACH(node, &queue->assigned) {
        queued_frame *frame = FRAME_AT(node);
        cs_progress progress = progress_of(frame);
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
        uint64_t acknowledges = cs_load64(&frame->reader->page->acknowledges);
        if (acknowledges == 2 || (acknowledges && frame->entry.mark < queue->redeliveries)) {
            return true;
        }
    }
    return false;
}

static bool needs_dispatcher(const cs_queue *queue) {
    return !queue->is_stopped && (queue->waiting_count > 0 || cs_queue_count_untaken(queue) > 0 ||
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

cs_progress cs_queue_advance(cs_queue *queue) {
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
    frame->entry.tag = entry->sequence;
    frame->patience = FIRST_PATIENCE;
    queue->producer->ring->slots[entry->slot].lent = true;
    add_waiting(queue, frame);
    assign_waiting(queue);
    dispatch_later(queue);
}

static void on_losing(cs_producer_observer *observer, const cs_member *member) {
    cs_queue *queue = CS_CONTAINER(observer, cs_queue, observer);
    /* One that is evicted or cut off still runs. It counts a frame and then looks at its mailbox
     * again, so either it sees this, or this side sees the count. */
    cs_ring_clear_mailbox(queue->producer->ring, member->index);
    queue->given[member->index] = 0;
    CS_LIST_EACH(node, &queue->assigned) {
        queued_frame *frame = FRAME_AT(node);
        if (frame->reader != member) {
            continue;
        }
        if (is_taken(frame)) {
            end_job(queue, frame, progress_of(frame) == CS_READY);
        } else {
            cs_list_remove(node);
            add_waiting(queue, frame);
        }
    }
    dispatch_later(queue);
}

uint32_t cs_queue_count_untaken(const cs_queue *queue) {
    uint32_t count = queue->waiting_count;
    for (cs_list *node = queue->assigned.next; node != &queue->assigned; node = node->next) {
        count += !is_taken(FRAME_AT(node));
    }
    return count;
}

bool cs_queue_has_demand(const cs_queue *queue) {
    CS_EACH_MEMBER(member, queue->producer->members) {
        if (is_asking(queue, member)) {
            return cs_queue_count_untaken(queue) == 0;
        }
    }
    return false;
}

uint64_t cs_queue_take_first_loss(cs_queue *queue) {
    uint64_t first = queue->first_loss;
    queue->first_loss = 0;
    return first;
}

bool cs_queue_take_lost(cs_queue *queue, cushare_frame_info *info) {
    cs_queue_advance(queue);
    cs_list *node = cs_list_pop(&queue->losses);
    if (node) {
        *info = CS_CONTAINER(node, loss, node)->info;
        free(CS_CONTAINER(node, loss, node));
        queue->loss_count--;
    }
    return node != NULL;
}

cushare_status cs_queue_create(cs_producer *producer, uint32_t redeliveries, cs_queue **queue) {
    cs_queue *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    made->observer = (cs_producer_observer){on_published, on_losing};
    made->producer = producer;
    made->redeliveries = redeliveries;
    cs_job_init(&made->dispatch_job, dispatch);
    cs_list_init(&made->waiting);
    cs_list_init(&made->assigned);
    cs_list_init(&made->losses);
    cushare_status status = cs_worker_create(&producer->context->device, &made->dispatcher);
    if (status == CUSHARE_OK) {
        status = cs_worker_start(made->dispatcher);
    }
    if (status != CUSHARE_OK) {
        cs_queue_destroy(made);
        return status;
    }
    cs_producer_observe(producer, &made->observer);
    *queue = made;
    return CUSHARE_OK;
}

void cs_queue_stop(cs_queue *queue) {
    cs_monitor *monitor = queue->producer->monitor;
    cs_monitor_lock(monitor);
    queue->is_stopped = true;
    cs_producer_observe(queue->producer, NULL);
    /* Their readers may go from now on, unseen. */
    queue->waiting_count = cs_queue_count_untaken(queue);
    cs_list_init(&queue->assigned);
    cs_monitor_wake(monitor);
    cs_monitor_unlock(monitor);
    cs_worker_stop(queue->dispatcher);
}

void cs_queue_destroy(cs_queue *queue) {
    if (queue) {
        CS_LIST_EACH(node, &queue->losses) {
            free(CS_CONTAINER(node, loss, node));
        }
        cs_worker_destroy(queue->dispatcher);
        free(queue);
    }
}
