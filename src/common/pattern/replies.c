/* All of a client's answers share one ring, and none may crowd out another. So an answer can always
 * have one frame there, and more only while the ring is not crowded. The rest waits in its backlog,
 * on the heap, which its own sends and a job on the setup worker move along.
 *
 * The state is under the writer's lock. An answer in `behind` has a reference for that, and only
 * the job takes it out. The job holds a reference on the writer. */
#include "pattern/replies.h"
#include "session/oversight.h"
#include "base/text.h"
#include "pattern/saved_frame.h"
#include "ring/calls.h"

#include <stdlib.h>
#include <string.h>

/* With the client's own limit, these leave the ring slots for frames that are being filled. The
 * timeout is for a client that counts wrongly. */
enum { MOST_UNRELEASED = 96, MOST_UNRELEASED_OF_ONE = 32, SLOT_TIMEOUT_MS = 1000 };
/* As a channel has, a ring on a GPU gets this many times the memory of one on the host. */
enum { DEVICE_FACTOR = 8 };

#define LONGEST_BACKLOG (32 * CS_MIB)
#define LONGEST_BACKLOG_OF_CLIENT (128 * CS_MIB)

typedef struct replies_state {
    cushare_writer *writer;
    cs_producer *producer;
    cs_endpoint *server;
    bool takes_parts;
    uint32_t unreleased; /* when the ring's head was `counted_at_head` */
    uint64_t counted_at_head;
    cs_list behind;
    uint64_t backlog_bytes;
    uint64_t moved_at; /* when some backlog last began or got shorter */
    cs_job job;        /* queued or running exactly while `behind` has answers */
} replies_state;

struct cs_answer {
    cs_list node;
    replies_state *replies;
    uint64_t request;
    uint32_t references;
    uint64_t thread;     /* atomic */
    uint32_t unreleased; /* of its frames in the ring, or more */
    cs_list backlog;
    uint64_t backlog_bytes;
    uint64_t delay_ns;
    bool is_moving; /* some thread is sending the first of its backlog */
    bool is_closed;
    bool is_unwanted;
};

static replies_state *state_of(cushare_writer *replies) {
    return cs_writer_sender(replies)->state;
}

uint64_t cs_replies_count_bytes(cushare_writer *replies) {
    const replies_state *self = state_of(replies);
    cushare_connection client = {0};
    cs_monitor_lock(self->producer->monitor);
    (void)cs_describe_reader(self->producer, 0, &client);
    uint64_t bytes =
        cs_count_ring_bytes(self->producer) + client.memory_bytes + self->backlog_bytes;
    cs_monitor_unlock(self->producer->monitor);
    return bytes;
}

static cs_monitor *monitor_of(const cs_answer *answer) {
    return answer->replies->producer->monitor;
}

cs_answer *cs_answer_create(cushare_writer *replies, uint64_t request) {
    cs_answer *made = malloc(sizeof *made);
    if (made) {
        *made = (cs_answer){.replies = state_of(replies), .request = request, .references = 1};
        cs_list_init(&made->node);
        cs_list_init(&made->backlog);
        cs_endpoint_ref(cs_endpoint_of(replies));
    }
    return made;
}

void cs_answer_ref(cs_answer *answer) {
    cs_add32(&answer->references, 1);
}

void cs_answer_unref(cs_answer *answer) {
    if (cs_add32(&answer->references, -1) == 0) {
        CS_ASSERT(cs_list_is_empty(&answer->backlog));
        cs_endpoint_unref(cs_endpoint_of(answer->replies->writer));
        free(answer);
    }
}

cs_endpoint *cs_answer_server(const cs_answer *answer) {
    return answer->replies->server;
}

void cs_answer_set_thread(cs_answer *answer, uint64_t thread) {
    cs_store64(&answer->thread, thread);
}

uint64_t cs_answer_thread(const cs_answer *answer) {
    return cs_load64(&answer->thread);
}

uint64_t cs_answer_add_delay(cs_answer *answer, uint64_t ns) {
    cs_monitor_lock(monitor_of(answer));
    uint64_t sum = answer->delay_ns += ns;
    cs_monitor_unlock(monitor_of(answer));
    return sum;
}

void cs_answer_close(cs_answer *answer, bool is_unwanted) {
    cs_monitor_lock(monitor_of(answer));
    answer->is_closed = true;
    answer->is_unwanted |= is_unwanted;
    cs_monitor_unlock(monitor_of(answer));
}

/* == Room in the ring, with the lock held == */

static bool is_within_limits(const cs_answer *answer) {
    const replies_state *self = answer->replies;
    const cs_producer *producer = self->producer;
    uint64_t stride = cs_ring_segments_current(producer->segments)->shape.stride;
    uint64_t cheap = cs_ring_cheap_slots(
        cs_context_on_device(producer->context) ? stride / DEVICE_FACTOR : stride);
    uint64_t most = cs_min(cs_max(cheap, 4), MOST_UNRELEASED);
    return answer->unreleased < cs_min(most / 2, MOST_UNRELEASED_OF_ONE) &&
           self->unreleased + (cs_ring_head(producer->ring) - self->counted_at_head) < most;
}

/* Counting is slow, so it is done only when the bounds that are kept say that there is no room. */
static bool has_room(cs_answer *answer) {
    replies_state *self = answer->replies;
    if (answer->unreleased == 0 || is_within_limits(answer)) {
        return true;
    }
    cs_unreleased counts = cs_producer_count_unreleased(self->producer, answer->request);
    self->unreleased = counts.all;
    self->counted_at_head = cs_ring_head(self->producer->ring);
    answer->unreleased = counts.of_request;
    answer->is_unwanted |= counts.is_unwanted;
    return answer->unreleased == 0 || is_within_limits(answer);
}

/* == The backlog == */

static cs_saved_frame *first_saved(const cs_answer *answer) {
    return cs_list_is_empty(&answer->backlog)
               ? NULL
               : CS_CONTAINER(answer->backlog.next, cs_saved_frame, node);
}

static void remove_first_saved(cs_answer *answer) {
    cs_saved_frame *saved = CS_CONTAINER(cs_list_pop(&answer->backlog), cs_saved_frame, node);
    answer->backlog_bytes -= cs_saved_frame_bytes(&saved->entry);
    answer->replies->backlog_bytes -= cs_saved_frame_bytes(&saved->entry);
    answer->delay_ns = answer->backlog_bytes ? answer->delay_ns : 0;
    free(saved);
}

/* With the lock held, which it lets go of meanwhile, and the CUDA context current. */
static void move_backlog(cs_answer *answer) {
    replies_state *self = answer->replies;
    cs_producer *producer = self->producer;
    for (cs_saved_frame *saved; !answer->is_moving && (saved = first_saved(answer)) != NULL;) {
        bool fits = has_room(answer);
        if (answer->is_unwanted || cs_endpoint_of(self->writer)->is_closed ||
            cs_members_count_reading(producer->members) == 0) {
            remove_first_saved(answer);
            continue;
        }
        if (!fits) {
            return;
        }
        answer->is_moving = true;
        cs_monitor_unlock(producer->monitor);
        cushare_status status = cs_saved_frame_send(saved, self->writer);
        cs_monitor_lock(producer->monitor);
        answer->is_moving = false;
        if (status == CUSHARE_TIMEOUT || status == CUSHARE_INTERRUPTED) {
            return;
        }
        if (status != CUSHARE_OK) {
            /* The client must not take the parts that would follow for the whole. */
            answer->is_unwanted = true;
            cs_producer_end(producer, true);
        }
        answer->unreleased++;
        self->moved_at = cushare_now_ns();
        remove_first_saved(answer);
    }
}

static void move_backlogs(cs_job *job) {
    replies_state *self = CS_CONTAINER(job, replies_state, job);
    cs_monitor_lock(self->producer->monitor);
    CS_LIST_EACH(node, &self->behind) {
        move_backlog(CS_CONTAINER(node, cs_answer, node));
    }
    CS_LIST_EACH(node, &self->behind) {
        cs_answer *answer = CS_CONTAINER(node, cs_answer, node);
        if (!first_saved(answer)) {
            cs_list_remove(node);
            cs_answer_unref(answer);
        }
    }
    bool is_done = cs_list_is_empty(&self->behind);
    if (!is_done) {
        cs_worker_post_at(self->producer->context->setup, job, cs_poll_again_at(self->moved_at));
    }
    cs_monitor_unlock(self->producer->monitor);
    if (is_done) {
        cs_endpoint_unref(cs_endpoint_of(self->writer));
    }
}

static bool is_thrown_away(const cs_answer *answer, const cs_entry *entry) {
    return answer->is_closed || answer->is_unwanted ||
           ((entry->flags & CS_ENTRY_PART) && !answer->replies->takes_parts);
}

static bool holds_back(cs_sender *sender, const cushare_frame *frame) {
    cs_answer *answer = frame->on_end.owner;
    (void)sender;
    if (!answer) {
        return false;
    }
    if (is_thrown_away(answer, &frame->loan.entry) || first_saved(answer) || !has_room(answer)) {
        return true;
    }
    answer->unreleased++;
    return false;
}

static void add_to_backlog(cs_answer *answer, cs_saved_frame *saved) {
    replies_state *self = answer->replies;
    cs_list_append(&answer->backlog, &saved->node);
    answer->backlog_bytes += cs_saved_frame_bytes(&saved->entry);
    self->backlog_bytes += cs_saved_frame_bytes(&saved->entry);
    if (cs_list_is_empty(&answer->node)) {
        self->moved_at = cushare_now_ns();
        if (cs_list_is_empty(&self->behind)) {
            cs_endpoint_ref(cs_endpoint_of(self->writer));
            cs_worker_post_at(self->producer->context->setup, &self->job,
                              cs_poll_again_at(self->moved_at));
        }
        cs_answer_ref(answer);
        cs_list_append(&self->behind, &answer->node);
    }
}

static cushare_status set_aside(const cushare_frame *frame, const void *data, void *stream) {
    cs_answer *answer = frame->on_end.owner;
    cs_entry entry = frame->loan.entry;
    cs_monitor_lock(monitor_of(answer));
    bool is_wanted = !is_thrown_away(answer, &entry);
    cs_monitor_unlock(monitor_of(answer));
    if (!is_wanted) {
        return CUSHARE_OK;
    }
    cs_saved_frame *saved = NULL;
    entry.description_bytes = cs_description_packed_bytes(&frame->description);
    entry.time_ns = entry.time_ns ? entry.time_ns : cushare_now_ns();
    CS_TRY(cs_saved_frame_create(frame->endpoint->context, &entry, data, stream, &saved));
    if (entry.description_bytes) {
        cs_description_pack(&frame->description, saved->contents);
    }
    cs_monitor_lock(monitor_of(answer));
    add_to_backlog(answer, saved);
    cs_monitor_unlock(monitor_of(answer));
    return CUSHARE_OK;
}

static cs_room find_room(cs_answer *answer) {
    if (!first_saved(answer)) {
        return has_room(answer) ? CS_ROOM_IN_RING : CS_ROOM_SOON;
    }
    return answer->backlog_bytes < LONGEST_BACKLOG &&
                   answer->replies->backlog_bytes < LONGEST_BACKLOG_OF_CLIENT
               ? CS_ROOM_IN_BACKLOG
               : CS_ROOM_NONE;
}

static cs_progress check_room(cs_waiter *waiter) {
    cs_answer *answer = waiter->subject;
    return !answer->is_moving && has_room(answer) ? CS_READY : CS_BUSY;
}

cushare_status cs_answer_await_room(cs_answer *answer, uint64_t deadline, cs_room *room) {
    cs_endpoint *endpoint = cs_endpoint_of(answer->replies->writer);
    cs_monitor_lock(endpoint->monitor);
    cushare_status status = cs_endpoint_check_open(endpoint);
    if (status == CUSHARE_OK && deadline) {
        status = cs_wait_until(endpoint->context, endpoint->monitor, check_room, answer, deadline);
        status = status == CUSHARE_TIMEOUT ? CUSHARE_OK : status;
    }
    cs_device_guard guard;
    if (status == CUSHARE_OK && first_saved(answer) &&
        (status = cs_device_enter(&endpoint->context->device, &guard)) == CUSHARE_OK) {
        move_backlog(answer);
        cs_device_leave(&guard);
    }
    *room = find_room(answer);
    cs_monitor_unlock(endpoint->monitor);
    return status;
}

static cs_progress check_backlog_moved(cs_waiter *waiter) {
    const replies_state *self = waiter->subject;
    bool is_stuck = cushare_now_ns() > self->moved_at + CS_CLOSING_FLUSH_MS * CS_MILLISECOND;
    return self->backlog_bytes == 0 || is_stuck ? CS_READY : CS_BUSY;
}

void cs_replies_await_backlog(cushare_writer *replies) {
    replies_state *self = state_of(replies);
    cs_producer *producer = self->producer;
    cs_monitor_lock(producer->monitor);
    (void)cs_wait_until(producer->context, producer->monitor, check_backlog_moved, self, CS_NEVER);
    cs_monitor_unlock(producer->monitor);
}

/* == Frames == */

cushare_status cs_answer_acquire(cs_answer *answer, uint32_t flags, uint64_t bytes,
                                 const cushare_description *description, void *stream,
                                 cushare_frame **frame) {
    cushare_writer *writer = answer->replies->writer;
    /* The first try spares nearly every frame a look at the clock. */
    cushare_status status = cs_writer_acquire(writer, bytes, description, stream, 0, frame);
    if (status == CUSHARE_TIMEOUT) {
        status = cs_writer_acquire(writer, bytes, description, stream, cs_deadline(SLOT_TIMEOUT_MS),
                                   frame);
    }
    CS_TRY(status);
    (*frame)->loan.entry.request = answer->request;
    (*frame)->loan.entry.flags = flags;
    (*frame)->on_end.owner = answer;
    return CUSHARE_OK;
}

cushare_status cs_answer_reject(cs_answer *answer, const char *text) {
    char cut[CS_MESSAGE_BYTES];
    cs_text_copy(cut, sizeof cut, text);
    cushare_description description = {sizeof description, .metadata = cut,
                                       .metadata_bytes = strlen(cut)};
    void *stream = answer->replies->producer->context->device.stream;
    cushare_frame *frame = NULL;
    CS_TRY(cs_answer_acquire(answer, CS_ENTRY_REJECTION, 0, &description, stream, &frame));
    return cs_writer_fill_and_publish(frame, NULL, stream);
}

void cs_answer_reject_or_end(cs_answer *answer, const char *text) {
    if (cs_answer_reject(answer, text) != CUSHARE_OK) {
        cs_writer_end(answer->replies->writer, true);
    }
}

/* == The writer's life == */

/* A slot that a client's GPU still reads may stay so for long, so the ring grows past that too. */
static cs_progress find_slot(cs_sender *sender, cs_waiter *waiter, uint32_t *slot) {
    (void)waiter;
    return cs_elastic_find_slot(sender, CUSHARE_MAX_SLOTS, slot);
}

static void destroy(cs_sender *sender) {
    replies_state *self = sender->state;
    CS_ASSERT(cs_list_is_empty(&self->behind));
    cs_endpoint_unref(self->server);
    free(self);
}

cushare_status cs_replies_create(cs_endpoint *server, uint32_t transports, bool takes_parts,
                                 cushare_writer **replies) {
    static const cs_sender_ops ops = {CS_PATTERN_REPLIES,       .mirrors_backlog = true,
                                      .destroy = destroy,       .find_slot = find_slot,
                                      .holds_back = holds_back, .set_aside = set_aside};
    cushare_writer_options options = {
        .slots = CS_ELASTIC_SLOTS, .transports = transports, .trim_after_ms = CS_ELASTIC_TRIM_MS};
    replies_state *self = calloc(1, sizeof *self);
    cushare_status status =
        self ? cs_writer_create(server->context, server->name, &options, &ops, replies)
             : cs_fail_memory();
    if (status != CUSHARE_OK) {
        free(self);
        return status;
    }
    cs_endpoint_ref(server);
    *self = (replies_state){*replies, cs_writer_producer(*replies), server, takes_parts};
    cs_list_init(&self->behind);
    cs_job_init(&self->job, move_backlogs);
    cs_writer_sender(*replies)->state = self;
    return CUSHARE_OK;
}
