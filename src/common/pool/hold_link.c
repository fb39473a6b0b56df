/* It is counted by its handle, its link and its queued job, under the monitor's lock. Every request
 * gets one reply, with its number. Few are ever unanswered, so a stopped owner cannot fill the
 * socket, which would end the link. */
#include "pool/hold_link.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_UNANSWERED = 8, MOST_IDS = 150, ID_BYTES = 22 };

#define FLUSH_AFTER (200 * CS_MICROSECOND)

typedef struct call {
    cs_list node;
    cs_hold_link *hold_link;
    cs_message *request;
    uint64_t number; /* 0 until it is sent */
    cs_message *reply;
} call;

struct cs_hold_link {
    cushare_context *context;
    cs_monitor *monitor;
    cs_link *link;
    uint32_t references;
    bool is_up;
    cs_list calls;
    cs_list to_give_back;
    uint64_t last_number;
    uint32_t unanswered;
    bool is_flush_due;
    cs_job flush_job;
};

static void unref(cs_hold_link *self) {
    if (--self->references > 0) {
        return;
    }
    CS_ASSERT(cs_list_is_empty(&self->calls));
    CS_LIST_EACH(node, &self->to_give_back) {
        free(CS_CONTAINER(node, cs_give_back, node));
    }
    cs_link_unref(self->link);
    free(self);
}

/* Adds some of what is to be given back, sends it, and gives its number. */
static uint64_t send_update(cs_hold_link *self, cs_message *request) {
    char lists[2][MOST_IDS * ID_BYTES];
    size_t lengths[2] = {0, 0};
    for (int i = 0; i < MOST_IDS && !cs_list_is_empty(&self->to_give_back); i++) {
        cs_give_back *item = CS_CONTAINER(cs_list_pop(&self->to_give_back), cs_give_back, node);
        char *end = lists[item->is_segment] + lengths[item->is_segment];
        cs_format(end, ID_BYTES, "%" PRIu64 ",", item->id);
        lengths[item->is_segment] += strlen(end);
        free(item);
    }
    for (int is_segment = 0; is_segment < 2; is_segment++) {
        if (lengths[is_segment] > 0) {
            cs_message_put_text(request, is_segment ? "unmapped" : "released", lists[is_segment]);
        }
    }
    cs_message_put_number(request, "request", ++self->last_number);
    self->unanswered++;
    cs_link_send(self->link, request);
    return self->last_number;
}

static void flush(cs_hold_link *self) {
    if (self->is_up && self->unanswered == 0 && !cs_list_is_empty(&self->to_give_back)) {
        cs_message request;
        cs_message_begin(&request, "range.update");
        send_update(self, &request);
    }
}

static void run_flush(cs_job *job) {
    cs_hold_link *self = CS_CONTAINER(job, cs_hold_link, flush_job);
    cs_monitor *monitor = self->monitor;
    cs_monitor_lock(monitor);
    self->is_flush_due = false;
    flush(self);
    unref(self);
    cs_monitor_unlock(monitor);
}

void cs_hold_link_give_back(cs_hold_link *self, cs_give_back *item) {
    if (!self->is_up) {
        free(item);
        return;
    }
    cs_list_append(&self->to_give_back, &item->node);
    if (!self->is_flush_due) {
        self->is_flush_due = true;
        self->references++;
        cs_worker_post_at(self->context->loop, &self->flush_job, cushare_now_ns() + FLUSH_AFTER);
    }
}

static void give_back_late_hold(cs_hold_link *self, cs_message *reply) {
    /* Without memory the hold stays until the link ends. */
    cs_give_back *item = cs_message_has(reply, "range") ? calloc(1, sizeof *item) : NULL;
    if (item) {
        item->id = cs_message_number(reply, "range", UINT64_MAX);
        cs_hold_link_give_back(self, item);
    }
}

static void on_message(void *owner, cs_link *link, cs_message *message) {
    cs_hold_link *self = owner;
    uint64_t number = cs_message_number(message, "request", UINT64_MAX);
    (void)link;
    cs_monitor_lock(self->monitor);
    self->unanswered -= self->unanswered > 0;
    CS_LIST_EACH(node, &self->calls) {
        call *waiting = CS_CONTAINER(node, call, node);
        if (number != 0 && waiting->number == number && !waiting->reply->json) {
            cs_message_move(waiting->reply, message);
        }
    }
    give_back_late_hold(self, message);
    if (!self->is_flush_due) {
        flush(self);
    }
    cs_monitor_wake(self->monitor);
    cs_monitor_unlock(self->monitor);
}

static void on_end(void *owner, cs_link *link, cushare_status why) {
    cs_hold_link *self = owner;
    cs_monitor *monitor = self->monitor;
    (void)link;
    (void)why;
    cs_monitor_lock(monitor);
    self->is_up = false;
    cs_monitor_wake(monitor);
    unref(self);
    cs_monitor_unlock(monitor);
}

static cs_progress check_call(cs_waiter *waiter) {
    call *waiting = waiter->subject;
    cs_hold_link *self = waiting->hold_link;
    if (waiting->reply->json) {
        return CS_READY;
    }
    if (!self->is_up) {
        return cs_waiter_end(waiter, cs_fail(CUSHARE_PEER_LOST,
                                             "the range's owner has exited or closed its context"));
    }
    if (waiting->number == 0 && self->unanswered < MOST_UNANSWERED) {
        cs_worker_expect_message(self->context->loop);
        waiting->number = send_update(self, waiting->request);
    }
    return CS_IDLE;
}

cushare_status cs_hold_link_call(cs_hold_link *self, cs_message *request, uint64_t deadline,
                                 cs_message *reply) {
    call waiting = {.hold_link = self, .request = request, .reply = reply};
    cs_waiter waiter = {.context = self->context,
                        .monitor = self->monitor,
                        .check = check_call,
                        .subject = &waiting};
    *reply = (cs_message){0};
    cs_list_append(&self->calls, &waiting.node);
    cushare_status status = cs_wait(&waiter, deadline);
    cs_list_remove(&waiting.node);
    cs_message_free(request);
    if (reply->json) {
        return cs_message_is(reply, "error") ? cs_message_raise(reply) : CUSHARE_OK;
    }
    if (status == CUSHARE_TIMEOUT) {
        cs_set_error("process %" PRId64 " did not answer in time; check that it is not stopped",
                     cs_hold_link_pid(self));
    }
    return status;
}

bool cs_hold_link_is_up(const cs_hold_link *self) {
    return self->is_up;
}

int64_t cs_hold_link_pid(const cs_hold_link *self) {
    return self->link ? cs_link_peer_pid(self->link) : 0;
}

void cs_hold_link_close(cs_hold_link *self) {
    if (self->link) {
        cs_link_close(self->link, CUSHARE_CLOSED);
    }
    self->references -= cs_worker_cancel(self->context->loop, &self->flush_job);
    unref(self);
}

cushare_status cs_hold_link_create(cushare_context *context, cs_monitor *monitor, cs_link *link,
                                   cs_hold_link **made) {
    static const cs_link_handler handler = {on_message, on_end, false};
    cs_hold_link *self = calloc(1, sizeof *self);
    if (!self) {
        cs_link_unref(link);
        return cs_fail_memory();
    }
    self->context = context;
    self->monitor = monitor;
    self->link = link;
    self->is_up = link != NULL;
    self->references = 1U + self->is_up;
    cs_list_init(&self->calls);
    cs_list_init(&self->to_give_back);
    cs_job_init(&self->flush_job, run_flush);
    if (link) {
        cs_link_start(link, &handler, self);
        /* A server drops a link that stays silent, and an import can take long. */
        cs_message greeting;
        cs_message_begin(&greeting, "range.update");
        send_update(self, &greeting);
    }
    *made = self;
    return CUSHARE_OK;
}
