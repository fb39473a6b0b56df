/* A link owns an OS link and the messages that wait for its handler. Its lock comes after every
 * monitor's. A started link holds a reference on itself until it has announced its end, which
 * comes once, after the last message. */
#include "session/link.h"
#include "runtime/wait.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* More than a well-behaved peer ever has outstanding. */
enum { LONGEST_INBOX = 256 };

typedef struct queued_message {
    cs_list node;
    cs_message message;
} queued_message;

struct cs_link {
    cushare_context *context;
    uint32_t references;
    const cs_link_handler *handler;
    void *owner;
    cs_job start_job;
    cs_job close_job;
    cs_job inbox_job;

    uv_mutex_t lock; /* for the rest */
    cs_os_link *os;  /* NULL once it has ended */
    int64_t peer_pid;
    cs_list inbox;
    uint32_t inbox_count;
    bool is_delivering;
    bool is_closing;
    cs_failure end;
};

cs_link *cs_link_ref(cs_link *link) {
    cs_add32(&link->references, 1);
    return link;
}

void cs_link_unref(cs_link *link) {
    if (!link || cs_add32(&link->references, -1) != 0) {
        return;
    }
    if (link->os) { /* NOLINT(clang-analyzer-unix.Malloc): it cannot count references */
        cs_os_link_close(link->os);
    }
    cushare_context *context = link->context;
    uv_mutex_destroy(&link->lock);
    free(link);
    cs_context_unref(context);
}

static void announce_end(cs_link *link) {
    CS_ASSERT(link->inbox_count == 0);
    link->handler->ended(link->owner, link, cs_failure_raise(&link->end));
    cs_link_unref(link);
}

/* On the loop. The end is announced at once, unless messages are still to be handled. */
static void end(cs_link *link, cushare_status why) {
    uv_mutex_lock(&link->lock);
    cs_os_link *os = link->os;
    link->os = NULL;
    cs_failure_keep(&link->end, why);
    bool is_mine_to_announce = os && !link->is_delivering;
    uv_mutex_unlock(&link->lock);
    if (os) {
        cs_os_link_close(os);
    }
    if (is_mine_to_announce) {
        announce_end(link);
    }
}

static void close_on_loop(cs_job *job) {
    cs_link *link = CS_CONTAINER(job, cs_link, close_job);
    end(link, CUSHARE_CLOSED);
    cs_link_unref(link);
}

void cs_link_close(cs_link *link, cushare_status why) {
    uv_mutex_lock(&link->lock);
    if (link->os && !link->is_closing && link->handler) {
        link->is_closing = true;
        cs_failure_keep(&link->end, why);
        cs_worker_post(link->context->loop, &cs_link_ref(link)->close_job);
    }
    uv_mutex_unlock(&link->lock);
}

/* One message a turn, so that a talkative peer does not keep the worker from the others. */
static void deliver_next(cs_job *job) {
    cs_link *link = CS_CONTAINER(job, cs_link, inbox_job);
    uv_mutex_lock(&link->lock);
    queued_message *next = CS_CONTAINER(cs_list_pop(&link->inbox), queued_message, node);
    link->inbox_count--;
    bool is_wanted = !link->is_closing;
    uv_mutex_unlock(&link->lock);
    if (is_wanted) {
        link->handler->message(link->owner, link, &next->message);
    }
    cs_message_free(&next->message);
    free(next);

    uv_mutex_lock(&link->lock);
    link->is_delivering = link->inbox_count > 0;
    if (link->is_delivering) {
        cs_worker_post(link->context->setup, job);
    }
    bool has_ended = !link->is_delivering && !link->os;
    uv_mutex_unlock(&link->lock);
    if (has_ended) {
        announce_end(link);
    }
}

static cushare_status queue(cs_link *link, cs_message *message) {
    queued_message *next = malloc(sizeof *next);
    if (!next) {
        return cs_fail_memory();
    }
    uv_mutex_lock(&link->lock);
    bool has_room = link->inbox_count < LONGEST_INBOX;
    if (has_room) {
        cs_message_move(&next->message, message);
        cs_list_append(&link->inbox, &next->node);
        link->inbox_count++;
        if (!link->is_delivering) {
            link->is_delivering = true;
            cs_worker_post(link->context->setup, &link->inbox_job);
        }
    }
    uv_mutex_unlock(&link->lock);
    if (!has_room) {
        free(next);
        return cs_fail(CUSHARE_PROTOCOL, "the peer flooded its connection with messages");
    }
    return CUSHARE_OK;
}

static void cut(cs_link *link, cushare_status why) {
    cs_log(link->context, CUSHARE_LOG_WARNING, "dropping process %" PRId64 ": %s",
           cs_link_peer_pid(link), cushare_last_error());
    cs_link_send_error(link, why);
    cs_link_close(link, why);
}

static void dispatch(cs_link *link, cs_message *message) {
    if (!link->handler->may_block) {
        link->handler->message(link->owner, link, message);
        return;
    }
    cushare_status status = queue(link, message);
    if (status != CUSHARE_OK) {
        cut(link, status);
    }
}

static void receive(void *argument, const char *bytes, size_t length, const cs_handle *handles,
                    size_t handle_count) {
    cs_link *link = argument;
    cs_message message;
    cushare_status status = cs_message_parse(&message, bytes, length, handles, handle_count);
    uv_mutex_lock(&link->lock);
    link->peer_pid = cs_os_link_peer_pid(link->os);
    bool is_wanted = !link->is_closing;
    uv_mutex_unlock(&link->lock);
    if (is_wanted && status != CUSHARE_OK && link->handler->faulted) {
        link->handler->faulted(link->owner, status, true);
    } else if (is_wanted && status != CUSHARE_OK) {
        cut(link, status);
    } else if (is_wanted) {
        cs_log(link->context, CUSHARE_LOG_DEBUG, "\"%s\" from process %" PRId64,
               cs_message_text(&message, "type"), link->peer_pid);
        dispatch(link, &message);
    }
    cs_message_free(&message);
}

static void on_os_end(void *argument, cushare_status why) {
    cs_link *link = argument;
    if (why != CUSHARE_PEER_LOST && link->handler->faulted) {
        link->handler->faulted(link->owner, why, false);
    } else {
        end(link, why);
    }
}

static bool can_lose_handles(void *argument) {
    return ((const cs_link *)argument)->handler->faulted != NULL;
}

static void start_on_loop(cs_job *job) {
    static const cs_os_link_events events = {receive, on_os_end, can_lose_handles};
    cs_link *link = CS_CONTAINER(job, cs_link, start_job);
    cushare_status status =
        cs_os_link_start(link->os, cs_worker_os_loop(link->context->loop), &events, link);
    if (status != CUSHARE_OK) {
        end(link, status);
    }
}

cushare_status cs_link_wrap(cushare_context *context, cs_os_link *os, cs_link **link) {
    cs_link *made = calloc(1, sizeof *made);
    if (!made || cs_mutex_init(&made->lock) != CUSHARE_OK) {
        free(made);
        cs_os_link_close(os);
        return cs_fail_memory();
    }
    cs_context_ref(context);
    made->context = context;
    made->references = 1;
    made->os = os;
    made->peer_pid = cs_os_link_peer_pid(os);
    cs_job_init(&made->start_job, start_on_loop);
    cs_job_init(&made->close_job, close_on_loop);
    cs_job_init(&made->inbox_job, deliver_next);
    cs_list_init(&made->inbox);
    *link = made;
    return CUSHARE_OK;
}

cushare_status cs_link_connect(cushare_context *context, const char *address, uint64_t deadline,
                               cs_link **link) {
    cs_os_link *os = NULL;
    cushare_status status = cs_os_connect(&context->settings.name_space, address, &os);
    while (status == CUSHARE_TIMEOUT && cushare_now_ns() < deadline) {
        CS_TRY(cs_sleep_until(context, cushare_now_ns() + CS_MILLISECOND));
        status = cs_os_connect(&context->settings.name_space, address, &os);
    }
    return status == CUSHARE_OK ? cs_link_wrap(context, os, link) : status;
}

void cs_link_start(cs_link *link, const cs_link_handler *handler, void *owner) {
    link->handler = handler;
    link->owner = owner;
    cs_worker_post(link->context->loop, &cs_link_ref(link)->start_job);
}

void cs_link_hand_over(cs_link *link, const cs_link_handler *handler, void *owner,
                       cs_message *message) {
    if (link->handler->handed_over) {
        link->handler->handed_over(link->owner);
    }
    uv_mutex_lock(&link->lock);
    link->handler = handler;
    link->owner = owner;
    uv_mutex_unlock(&link->lock);
    if (message) {
        dispatch(link, message);
    }
}

cushare_status cs_link_send(cs_link *link, cs_message *message) {
    char text[CS_MAX_MESSAGE_BYTES];
    cushare_status status = cs_message_print(message, text, sizeof text);
    uv_mutex_lock(&link->lock);
    bool outlasts_faults = link->handler && link->handler->faulted;
    if (status == CUSHARE_OK) {
        status = link->os ? cs_os_link_send(link->os, text, strlen(text), message->handles,
                                            message->handle_count)
                          : cs_failure_raise(&link->end);
    }
    uv_mutex_unlock(&link->lock);
    cs_message_free(message);
    /* What a lost peer sent before it went is still to be read. */
    if (status != CUSHARE_OK && status != CUSHARE_PEER_LOST && !outlasts_faults) {
        cs_link_close(link, status);
    }
    return status;
}

void cs_link_say(cs_link *link, const char *type) {
    cs_message message;
    cs_message_begin(&message, type);
    cs_link_send(link, &message);
}

void cs_link_send_error(cs_link *link, cushare_status status) {
    cs_failure cause = {CUSHARE_OK, ""};
    cs_failure_keep(&cause, status);
    cs_message message;
    cs_message_begin_error(&message, status);
    cs_link_send(link, &message);
    cs_failure_raise(&cause);
}

bool cs_link_is_started(cs_link *link) {
    return link->handler != NULL;
}

cushare_status cs_link_check(cs_link *link) {
    uv_mutex_lock(&link->lock);
    cushare_status status =
        link->os || link->is_delivering ? CUSHARE_OK : cs_failure_raise(&link->end);
    uv_mutex_unlock(&link->lock);
    return status;
}

int64_t cs_link_peer_pid(cs_link *link) {
    uv_mutex_lock(&link->lock);
    int64_t pid = link->peer_pid;
    uv_mutex_unlock(&link->lock);
    return pid;
}
