/* A remote owns its link, and the notes that have not been sent. The side that connected closes the
 * link once it has been unused for a while; the other side only when its context has stopped, or
 * after a fault. A remote is freed once its link has ended and nothing refers to it. */
#include "share/remote.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define NOTES_WAIT_FOR (200 * CS_MICROSECOND)
#define SEND_AGAIN_AFTER (20 * CS_MILLISECOND)

enum { MOST_ATTEMPTS = 8 };

typedef struct cs_remotes {
    cs_sharing *sharing;
    cs_list list;
    uint32_t count_made;
    uint64_t tend_at; /* CS_NEVER unless the job is posted */
    cs_job tend_job;
} cs_remotes;

typedef struct remote_state {
    cs_remote fixed;
    cs_list node;
    cs_link *link;
    uint32_t references;
    uint64_t used_at;
    cs_failure failure;
    bool is_deaf; /* neither side can count on hearing from the other, not even of its end */
    bool is_closing;
    bool has_ended;
    cs_list calls;
    uint64_t last_number;
    cs_note *notes;
    size_t note_count;
    size_t note_capacity;
    uint64_t flush_at; /* when the oldest has waited long enough for a message to go with */
} remote_state;

typedef struct call {
    cs_list node;
    const remote_state *remote;
    uint64_t number;
    cs_message reply;
} call;

#define REMOTE_AT(list_node) CS_CONTAINER(list_node, remote_state, node)

static remote_state *state_of(const cs_remote *remote) {
    return CS_CONTAINER(remote, remote_state, fixed);
}

static void tend_by(cs_remotes *remotes, uint64_t due) {
    if (due < remotes->tend_at) {
        remotes->tend_at = due;
        cs_worker_post_at(remotes->sharing->context->loop, &remotes->tend_job, due);
    }
}

cs_remote *cs_remote_ref(cs_remote *remote) {
    state_of(remote)->references++;
    return remote;
}

void cs_remote_may_be_unused(cs_remote *remote) {
    remote_state *self = state_of(remote);
    if (self->references == 0) {
        bool is_over = remote->sharing->is_stopped || self->failure.status != CUSHARE_OK;
        self->used_at = is_over ? 0 : cushare_now_ns();
        if (is_over || remote->directory) {
            tend_by(remote->sharing->remotes, self->used_at + CS_KEEP_UNUSED_FOR);
        }
    }
}

void cs_remote_unref(cs_remote *remote) {
    if (remote) {
        state_of(remote)->references--;
        cs_remote_may_be_unused(remote);
    }
}

cushare_status cs_remote_status(const cs_remote *remote) {
    return state_of(remote)->failure.status;
}

cushare_status cs_remote_check(const cs_remote *remote) {
    return cs_remote_status(remote) ? cs_failure_raise(&state_of(remote)->failure) : CUSHARE_OK;
}

bool cs_remote_has_ended(const cs_remote *remote) {
    return state_of(remote)->has_ended;
}

int64_t cs_remote_pid(const cs_remote *remote) {
    return cs_link_peer_pid(state_of(remote)->link);
}

/* == Sending == */

static void fail(remote_state *self, cushare_status why) {
    cs_failure_keep(&self->failure, why);
    cs_monitor_wake(self->fixed.sharing->monitor);
    cs_remote_may_be_unused(&self->fixed);
}

/* The other side may be waiting for an answer that has been lost, so it is told. */
static void fault(remote_state *self, cushare_status why) {
    if (self->failure.status == CUSHARE_OK) {
        cs_log(self->fixed.sharing->context, CUSHARE_LOG_WARNING, NULL,
               "dropping process %" PRId64 ": %s", cs_remote_pid(&self->fixed),
               cushare_last_error());
        fail(self, why);
        cs_message message;
        cs_message_begin_error(&message, why);
        self->is_deaf = cs_link_send(self->link, &message) != CUSHARE_OK || self->is_deaf;
    }
}

static cushare_status send_with_notes(remote_state *self, cs_message *message,
                                      cs_envelope envelope) {
    size_t count = cs_min(self->note_count, CS_MOST_NOTES);
    envelope.notes = (cs_blob){count ? self->notes : NULL, count * sizeof(cs_note)};
    cs_message_put_fields(message, &cs_envelope_type, &envelope);
    CS_TRY(cs_link_send(self->link, message));
    self->note_count -= count;
    if (self->note_count > 0) {
        memmove(self->notes, self->notes + count, self->note_count * sizeof(cs_note));
    }
    return CUSHARE_OK;
}

/* Sends notes until no more than `left` are unsent. */
static cushare_status send_notes(remote_state *self, size_t left) {
    while (self->note_count > left) {
        cs_message message;
        cs_message_begin(&message, cs_envelope_type.name);
        CS_TRY(send_with_notes(self, &message, (cs_envelope){0}));
    }
    return CUSHARE_OK;
}

/* Every earlier note must arrive first, since it may give back what the message asks for. */
static cushare_status send_in_order(remote_state *self, cs_message *message, cs_envelope envelope) {
    cushare_status status = send_notes(self, CS_MOST_NOTES);
    if (status != CUSHARE_OK) {
        cs_message_free(message);
        return status;
    }
    return send_with_notes(self, message, envelope);
}

/* Notes that cannot be sent, as to a stopped process, wait here. It keeps the thread's message. */
static void flush(remote_state *self) {
    cs_failure cause = {CUSHARE_OK, ""};
    cs_failure_keep(&cause, CUSHARE_TIMEOUT);
    cushare_status status = send_notes(self, 0);
    if (status == CUSHARE_PEER_LOST) {
        self->note_count = 0;
    } else if (status != CUSHARE_OK) {
        tend_by(self->fixed.sharing->remotes, cushare_now_ns() + SEND_AGAIN_AFTER);
        if (status != CUSHARE_LIMIT) {
            fault(self, status);
        }
    }
    cs_failure_raise(&cause);
}

static void add_note(remote_state *self, cs_note note) {
    CS_ASSERT(self->note_capacity > 0);
    if (self->note_count == self->note_capacity) {
        cs_note *grown = realloc(self->notes, 2 * self->note_capacity * sizeof *grown);
        if (!grown) {
            fault(self, cs_fail_memory());
            return;
        }
        self->notes = grown;
        self->note_capacity *= 2;
    }
    self->notes[self->note_count] = note;
    self->note_count += !self->has_ended;
}

void cs_remote_note(cs_remote *remote, cs_note_kind kind, uint64_t id, uint32_t value) {
    remote_state *self = state_of(remote);
    if (self->note_count == 0) {
        self->flush_at = cushare_now_ns() + NOTES_WAIT_FOR;
    }
    add_note(self, (cs_note){id, kind, value});
    tend_by(remote->sharing->remotes, self->flush_at);
}

void cs_remote_tell(cs_remote *remote, cs_note_kind kind, uint64_t id, uint32_t value) {
    add_note(state_of(remote), (cs_note){id, kind, value});
    flush(state_of(remote));
}

bool cs_remote_reply(cs_remote *remote, uint64_t number, cs_message *message) {
    cushare_status status =
        send_in_order(state_of(remote), message, (cs_envelope){.reply = number});
    if (status != CUSHARE_OK && status != CUSHARE_PEER_LOST) {
        fault(state_of(remote), status);
    }
    return status == CUSHARE_OK;
}

void cs_remote_conclude(cs_remote *remote, uint64_t number, cushare_status status) {
    cs_message message;
    if (number == 0 || status == CUSHARE_PROTOCOL) {
        if (status != CUSHARE_OK) {
            fault(state_of(remote), status);
        }
        return;
    }
    if (status == CUSHARE_OK) {
        cs_message_begin(&message, "done");
    } else {
        cs_message_begin_error(&message, status);
    }
    cs_remote_reply(remote, number, &message);
}

static cs_progress check_answered(cs_waiter *waiter) {
    const call *waiting = waiter->subject;
    if (waiting->reply.json) {
        return CS_READY;
    }
    cushare_status status = cs_remote_check(&waiting->remote->fixed);
    return status == CUSHARE_OK ? CS_IDLE : cs_waiter_end(waiter, status);
}

static cushare_status send_and_wait(remote_state *self, call *waiting, cs_message *request,
                                    uint64_t deadline, uint64_t *number) {
    CS_TRY(cs_remote_check(&self->fixed));
    cs_worker_expect_message(self->fixed.sharing->context->loop);
    cushare_status status = send_in_order(self, request, (cs_envelope){.request = waiting->number});
    /* The link of a peer that has gone is about to end, and that may say why. */
    CS_TRY(status == CUSHARE_PEER_LOST ? CUSHARE_OK : status);
    if (number) {
        *number = waiting->number;
    }
    status = cs_sharing_wait(self->fixed.sharing, check_answered, waiting, deadline);
    if (waiting->reply.json) {
        return cs_message_is(&waiting->reply, "error") ? cs_message_raise(&waiting->reply)
                                                       : CUSHARE_OK;
    }
    return status == CUSHARE_TIMEOUT
               ? cs_fail(status,
                         "process %" PRId64 " did not answer in time; check that it is not stopped",
                         cs_remote_pid(&self->fixed))
               : status;
}

cushare_status cs_remote_call(cs_remote *remote, cs_message *request, uint64_t deadline,
                              cs_message *reply, uint64_t *number) {
    remote_state *self = state_of(cs_remote_ref(remote));
    call waiting = {.remote = self, .number = ++self->last_number};
    cs_list_append(&self->calls, &waiting.node);
    cushare_status status = send_and_wait(self, &waiting, request, deadline, number);
    cs_list_remove(&waiting.node);
    cs_message_free(request);
    if (reply) {
        cs_message_move(reply, &waiting.reply);
    }
    cs_message_free(&waiting.reply);
    cs_remote_unref(remote);
    return status;
}

/* == Receiving == */

static void deliver_reply(remote_state *self, uint64_t number, cs_message *message) {
    CS_LIST_EACH(node, &self->calls) {
        call *waiting = CS_CONTAINER(node, call, node);
        if (waiting->number == number && !waiting->reply.json) {
            cs_message_move(&waiting->reply, message);
            cs_monitor_wake(self->fixed.sharing->monitor);
        }
    }
}

static void on_message(void *owner, cs_link *link, cs_message *message) {
    remote_state *self = owner;
    cs_sharing *sharing = self->fixed.sharing;
    cs_envelope envelope;
    (void)link;
    cs_message_take_fields(message, &cs_envelope_type, &envelope);
    cs_sharing_lock(sharing);
    for (size_t at = 0; at + sizeof(cs_note) <= envelope.notes.count; at += sizeof(cs_note)) {
        cs_note note;
        memcpy(&note, (const char *)envelope.notes.bytes + at, sizeof note);
        sharing->events->note(&self->fixed, &note);
    }
    if (envelope.reply) {
        deliver_reply(self, envelope.reply, message);
    } else if (cs_message_is(message, "error")) {
        fail(self, cs_message_raise(message));
    } else if (!cs_message_is(message, cs_envelope_type.name) && !self->failure.status) {
        cushare_status status = sharing->events->request(&self->fixed, envelope.request, message);
        if (status != CUSHARE_OK) {
            cs_remote_conclude(&self->fixed, envelope.request, status);
        }
    }
    cs_sharing_unlock(sharing);
}

static void on_fault(void *owner, cushare_status why, bool can_hear) {
    remote_state *self = owner;
    cs_sharing_lock(self->fixed.sharing);
    self->is_deaf = self->is_deaf || !can_hear;
    fault(self, why);
    cs_remote_may_be_unused(&self->fixed);
    cs_sharing_unlock(self->fixed.sharing);
}

static void on_end(void *owner, cushare_status why) {
    remote_state *self = owner;
    cs_sharing *sharing = self->fixed.sharing;
    cs_sharing_lock(sharing);
    self->has_ended = true;
    self->note_count = 0;
    fail(self, why);
    sharing->events->remote_ended(&self->fixed, why == CUSHARE_PEER_LOST);
    cs_sharing_unlock(sharing);
}

static const cs_link_handler link_handler = {
    .message = on_message, .ended = on_end, .faulted = on_fault};

/* == Its life == */

static void close_if_unused(remote_state *self) {
    cs_remote *remote = &self->fixed;
    bool has_failed = self->failure.status != CUSHARE_OK;
    bool is_over = has_failed || remote->sharing->is_stopped;
    /* After a fault, one side must go first although the other still holds something. */
    bool is_held =
        !cs_list_is_empty(&remote->holds) && !self->is_deaf && !(has_failed && remote->directory);
    if (self->references > 0 || is_held || self->is_closing ||
        (!is_over && (!remote->directory || self->note_count > 0))) {
        return;
    }
    if (is_over || cushare_now_ns() >= self->used_at + CS_KEEP_UNUSED_FOR) {
        self->is_closing = true;
        cs_link_close(self->link, cs_fail(CUSHARE_CLOSED, "this side has closed the link"));
    } else {
        tend_by(remote->sharing->remotes, self->used_at + CS_KEEP_UNUSED_FOR);
    }
}

static void destroy(remote_state *self) {
    cs_list_remove(&self->node);
    cs_link_unref(self->link);
    free(self->notes);
    free(self);
}

static void tend(cs_job *job) {
    cs_remotes *remotes = CS_CONTAINER(job, cs_remotes, tend_job);
    cs_sharing_lock(remotes->sharing);
    remotes->tend_at = CS_NEVER;
    CS_LIST_EACH(node, &remotes->list) {
        remote_state *self = REMOTE_AT(node);
        bool is_due = remotes->sharing->is_stopped || self->failure.status ||
                      cushare_now_ns() >= self->flush_at;
        if (self->note_count > 0 && is_due) {
            flush(self);
        } else if (self->note_count > 0) {
            tend_by(remotes, self->flush_at);
        }
        if (!self->has_ended) {
            close_if_unused(self);
        } else if (self->references == 0 && cs_list_is_empty(&self->fixed.holds)) {
            destroy(self);
        }
    }
    cs_sharing_unlock(remotes->sharing);
}

static cushare_status create(cs_sharing *sharing, cs_link *link, uint64_t directory,
                             remote_state **made) {
    enum { FIRST_CAPACITY = 16 };
    remote_state *self = calloc(1, sizeof *self);
    cs_note *notes = malloc(FIRST_CAPACITY * sizeof *notes);
    if (!self || !notes) {
        free(self);
        free(notes);
        return cs_fail_memory();
    }
    self->fixed =
        (cs_remote){sharing, directory, sharing->remotes->count_made++ % CUSHARE_MAX_READERS};
    self->link = cs_link_ref(link);
    self->notes = notes;
    self->note_capacity = FIRST_CAPACITY;
    cs_list_init(&self->fixed.holds);
    cs_list_init(&self->calls);
    cs_list_append(&sharing->remotes->list, &self->node);
    *made = self;
    return CUSHARE_OK;
}

cushare_status cs_remote_accept(cs_sharing *sharing, cs_link *link, cs_message *first) {
    remote_state *self = NULL;
    cs_sharing_lock(sharing);
    cushare_status status = create(sharing, link, 0, &self);
    cs_sharing_unlock(sharing);
    CS_TRY(status);
    cs_link_hand_over(link, &link_handler, self, first);
    return CUSHARE_OK;
}

static remote_state *find_connected(const cs_sharing *sharing, uint64_t directory) {
    CS_LIST_EACH(node, &sharing->remotes->list) {
        remote_state *self = REMOTE_AT(node);
        if (self->fixed.directory == directory && !self->failure.status && !self->is_closing) {
            return self;
        }
    }
    return NULL;
}

static cushare_status connect_to(cs_sharing *sharing, uint64_t directory, uint64_t deadline,
                                 remote_state **remote) {
    char address[CS_ADDRESS_BYTES];
    cs_link *link = NULL;
    cs_address_of_directory(directory, address);
    cs_sharing_unlock(sharing);
    cushare_status status = cs_link_connect(sharing->context, address, deadline, &link);
    cs_sharing_lock(sharing);
    /* Another thread may have connected meanwhile, and a context is to count as one holder. */
    *remote = status == CUSHARE_OK ? find_connected(sharing, directory) : NULL;
    if (status == CUSHARE_OK && !*remote) {
        status = create(sharing, link, directory, remote);
        if (status == CUSHARE_OK) {
            cs_link_start(link, &link_handler, *remote);
        }
    }
    cs_link_unref(link);
    return status;
}

cushare_status cs_remote_exchange(cs_sharing *sharing, uint64_t directory, uint64_t deadline,
                                  cushare_status (*exchange)(cs_remote *remote, void *argument),
                                  void *argument, bool *is_gone) {
    for (uint64_t attempt = 1;; attempt++) {
        remote_state *self = find_connected(sharing, directory);
        cushare_status status = self ? CUSHARE_OK : connect_to(sharing, directory, deadline, &self);
        *is_gone = status == CUSHARE_NOT_FOUND;
        CS_TRY(status);
        status = exchange(cs_remote_ref(&self->fixed), argument);
        bool has_broken = status == CUSHARE_PEER_LOST && self->failure.status == status;
        cs_remote_unref(&self->fixed);
        if (!has_broken || attempt == MOST_ATTEMPTS) {
            return status;
        }
        CS_TRY(cs_sharing_sleep(sharing, cushare_now_ns() + attempt * attempt * CS_MILLISECOND));
    }
}

void cs_remotes_visit(cs_sharing *sharing, void (*visit)(cs_remote *remote, void *argument),
                      void *argument) {
    CS_LIST_EACH(node, &sharing->remotes->list) {
        visit(&REMOTE_AT(node)->fixed, argument);
    }
}

cushare_status cs_remotes_create(cs_sharing *sharing) {
    sharing->remotes = malloc(sizeof *sharing->remotes);
    if (!sharing->remotes) {
        return cs_fail_memory();
    }
    *sharing->remotes = (cs_remotes){.sharing = sharing, .tend_at = CS_NEVER};
    cs_list_init(&sharing->remotes->list);
    cs_job_init(&sharing->remotes->tend_job, tend);
    return CUSHARE_OK;
}

void cs_remotes_destroy(cs_sharing *sharing) {
    CS_ASSERT(!sharing->remotes || cs_list_is_empty(&sharing->remotes->list));
    free(sharing->remotes);
}
