/* A link owns an OS link and the messages that wait for its handler. Its lock comes after every
 * monitor's. A started link holds a reference on itself until it has announced its end, which
 * comes once, after the last message.
 *
 * A branch sends through the OS link of its trunk, on which it holds a reference. Its messages have
 * the key "branch". The first of the two to end says "hang_up", and the second closes the OS link.
 */
#include "session/link.h"
#include "base/text.h"
#include "runtime/wait.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* More than a well-behaved peer ever has outstanding. */
enum { LONGEST_INBOX = 256 };
/* Without this cap, many peers that offer memory at once would use up the descriptors. */
enum { MOST_QUEUED_HANDLES = 16 };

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
    cs_link *trunk;  /* itself, unless it is a branch */
    cs_link *branch; /* until that has ended; for the loop */

    uv_mutex_t lock; /* for the rest */
    cs_os_link *os;  /* NULL in a branch, and once it is closed */
    bool has_ended;  /* only the loop sets it */
    int64_t peer_pid;
    char name[CUSHARE_MAX_NAME_BYTES + 1];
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
    cs_link_unref(link->trunk == link ? NULL : link->trunk);
    uv_mutex_destroy(&link->lock);
    free(link);
    cs_context_unref(context);
}

static void release_owner(const cs_link *link) {
    if (link->handler->release) {
        link->handler->release(link->owner);
    }
}

static void announce_end(cs_link *link) {
    CS_ASSERT(link->inbox_count == 0);
    if (link->handler->ended) {
        link->handler->ended(link->owner, cs_failure_raise(&link->end));
    }
    release_owner(link);
    cs_link_unref(link);
}

/* Frees the message. */
static cushare_status send_on_trunk(cs_link *link, cs_message *message) {
    cs_link *trunk = link->trunk;
    char text[CS_MAX_MESSAGE_BYTES];
    if (trunk != link) {
        cs_message_put_number(message, "branch", 1);
    }
    cushare_status status = cs_message_print(message, text, sizeof text);
    uv_mutex_lock(&trunk->lock);
    if (status == CUSHARE_OK) {
        status = trunk->os ? cs_os_link_send(trunk->os, text, strlen(text), message->handles,
                                             message->handle_count)
                           : cs_failure_raise(&trunk->end);
    }
    uv_mutex_unlock(&trunk->lock);
    cs_message_free(message);
    return status;
}

static void close_os_link(cs_link *trunk, cushare_status why) {
    uv_mutex_lock(&trunk->lock);
    cs_os_link *os = trunk->os;
    trunk->os = NULL;
    cs_failure_keep(&trunk->end, why);
    uv_mutex_unlock(&trunk->lock);
    if (os) {
        cs_os_link_close(os);
    }
}

/* The end is announced at once, unless messages are still to be handled. Then the setup worker
 * announces it, and may free the link as soon as the lock is released here. */
static void mark_ended(cs_link *link, cushare_status why) {
    if (link->trunk != link) {
        link->trunk->branch = NULL;
    }
    uv_mutex_lock(&link->lock);
    bool is_mine_to_announce = !link->has_ended && !link->is_delivering;
    link->has_ended = true;
    cs_failure_keep(&link->end, why);
    uv_mutex_unlock(&link->lock);
    if (is_mine_to_announce) {
        announce_end(link);
    }
}

/* It keeps the thread's message. */
static void warn_of_cut(cs_link *link, cushare_status why) {
    cs_failure cause = {CUSHARE_OK, ""};
    uv_mutex_lock(&link->lock);
    const cs_link_handler *handler = link->has_ended ? NULL : link->handler;
    cs_failure first = link->end;
    uv_mutex_unlock(&link->lock);
    cushare_status status = first.status ? first.status : why;
    if (handler && handler->cutting && status != CUSHARE_PEER_LOST && status != CUSHARE_CLOSED) {
        cs_failure_keep(&cause, why);
        cs_failure_raise(&first);
        handler->cutting(link->owner, status);
        cs_failure_raise(&cause);
    }
}

/* On the loop, like the next. */
static void end_with_branch(cs_link *trunk, cushare_status why) {
    cs_link *branch = trunk->branch;
    warn_of_cut(trunk, why);
    if (branch) {
        warn_of_cut(branch, why);
    }
    close_os_link(trunk, why);
    CS_KEEPING_ERROR(mark_ended(trunk, why));
    if (branch) {
        mark_ended(branch, why);
    }
}

static void end(cs_link *link, cushare_status why) {
    cs_link *trunk = link->trunk;
    if (link->has_ended) {
        return;
    }
    if (!trunk->branch || trunk->has_ended) {
        end_with_branch(trunk, why);
        return;
    }
    warn_of_cut(link, why);
    cs_message message;
    cs_message_begin(&message, "hang_up");
    cushare_status status = send_on_trunk(link, &message);
    if (status == CUSHARE_OK || status == CUSHARE_PEER_LOST) {
        mark_ended(link, why);
    } else {
        end_with_branch(trunk, status);
    }
}

static void close_on_loop(cs_job *job) {
    cs_link *link = CS_CONTAINER(job, cs_link, close_job);
    end(link, CUSHARE_CLOSED);
    cs_link_unref(link);
}

void cs_link_close(cs_link *link, cushare_status why) {
    uv_mutex_lock(&link->lock);
    if (!link->has_ended && !link->is_closing && link->handler) {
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
    int handles = (int)next->message.handle_count;
    if (is_wanted) {
        link->handler->message(link->owner, link, &next->message);
    }
    cs_message_free(&next->message);
    cs_add32(&link->context->queued_handles, -handles);
    free(next);

    uv_mutex_lock(&link->lock);
    link->is_delivering = link->inbox_count > 0;
    if (link->is_delivering) {
        cs_worker_post(link->context->setup, job);
    }
    bool has_ended = !link->is_delivering && link->has_ended;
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
        cs_add32(&link->context->queued_handles, (int)message->handle_count);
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

typedef struct link_name {
    char text[CUSHARE_MAX_NAME_BYTES + 1];
} link_name;

static link_name name_of(cs_link *link) {
    link_name name;
    uv_mutex_lock(&link->lock);
    cs_text_copy(name.text, sizeof name.text, link->name);
    uv_mutex_unlock(&link->lock);
    return name;
}

void cs_link_set_name(cs_link *link, const char *name) {
    uv_mutex_lock(&link->lock);
    cs_text_copy(link->name, sizeof link->name, name);
    uv_mutex_unlock(&link->lock);
}

static void cut(cs_link *link, cushare_status why) {
    cs_log(link->context, CUSHARE_LOG_WARNING, name_of(link).text,
           "dropping process %" PRId64 ": %s", cs_link_peer_pid(link), cushare_last_error());
    warn_of_cut(link, why);
    cs_link_send_error(link, why);
    cs_link_close(link, why);
    if (link->branch) {
        cs_link_close(link->branch, why);
    }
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

static bool takes_messages(cs_link *link) {
    uv_mutex_lock(&link->lock);
    bool takes = !link->is_closing && !link->has_ended;
    uv_mutex_unlock(&link->lock);
    return takes;
}

static void route(cs_link *trunk, cs_message *message) {
    cs_link *link = cs_message_has(message, "branch") ? trunk->branch : trunk;
    if (!link || !takes_messages(link)) {
        return;
    }
    if (cs_log_is_on(link->context, CUSHARE_LOG_DEBUG)) {
        cs_log(link->context, CUSHARE_LOG_DEBUG, name_of(link).text, "\"%s\" from process %" PRId64,
               cs_message_text(message, "type"), trunk->peer_pid);
    }
    if (cs_message_is(message, "hang_up") && !link->handler->faulted) {
        end(link, cs_fail(CUSHARE_PEER_LOST, "the peer has closed the connection"));
    } else {
        dispatch(link, message);
    }
}

static void receive(void *argument, const char *bytes, size_t length, const cs_handle *handles,
                    size_t handle_count) {
    cs_link *link = argument;
    cs_message message;
    cushare_status status = cs_message_parse(&message, bytes, length, handles, handle_count);
    uv_mutex_lock(&link->lock);
    link->peer_pid = cs_os_link_peer_pid(link->os);
    bool is_wanted = !link->is_closing || link->branch;
    uv_mutex_unlock(&link->lock);
    if (status == CUSHARE_OK) {
        route(link, &message);
    } else if (is_wanted && link->handler->faulted) {
        link->handler->faulted(link->owner, status, true);
    } else if (is_wanted) {
        cut(link, status);
    }
    cs_message_free(&message);
}

static void on_os_end(void *argument, cushare_status why) {
    cs_link *link = argument;
    if (why != CUSHARE_PEER_LOST && link->handler->faulted) {
        link->handler->faulted(link->owner, why, false);
    } else {
        end_with_branch(link, why);
    }
}

static bool is_congested(void *argument) {
    const cs_link *link = argument;
    return link->handler->may_block &&
           cs_load32(&link->context->queued_handles) >= MOST_QUEUED_HANDLES;
}

static bool can_lose_handles(void *argument) {
    return ((const cs_link *)argument)->handler->faulted != NULL;
}

static void start_on_loop(cs_job *job) {
    static const cs_os_link_events events = {receive, on_os_end, can_lose_handles, is_congested};
    cs_link *link = CS_CONTAINER(job, cs_link, start_job);
    cushare_status status =
        cs_os_link_start(link->os, cs_worker_os_loop(link->context->loop), &events, link);
    if (status != CUSHARE_OK) {
        end_with_branch(link, status);
    }
}

static cushare_status create(cushare_context *context, cs_link **link) {
    cs_link *made = calloc(1, sizeof *made);
    if (!made || cs_mutex_init(&made->lock) != CUSHARE_OK) {
        free(made);
        return cs_fail_memory();
    }
    cs_context_ref(context);
    made->context = context;
    made->references = 1;
    made->trunk = made;
    cs_job_init(&made->start_job, start_on_loop);
    cs_job_init(&made->close_job, close_on_loop);
    cs_job_init(&made->inbox_job, deliver_next);
    cs_list_init(&made->inbox);
    *link = made;
    return CUSHARE_OK;
}

cushare_status cs_link_wrap(cushare_context *context, cs_os_link *os, cs_link **link) {
    cushare_status status = create(context, link);
    if (status != CUSHARE_OK) {
        cs_os_link_close(os);
        return status;
    }
    (*link)->os = os;
    (*link)->peer_pid = cs_os_link_peer_pid(os);
    return CUSHARE_OK;
}

static void ignore(void *owner, cs_link *link, cs_message *message) {
    (void)owner;
    (void)link;
    (void)message;
}

cushare_status cs_link_branch(cs_link *link, cs_link **branch) {
    static const cs_link_handler nobody = {ignore};
    CS_ASSERT(link->trunk == link && !link->branch);
    CS_TRY(create(link->context, branch));
    (*branch)->trunk = cs_link_ref(link);
    (*branch)->handler = &nobody;
    link->branch = cs_link_ref(*branch);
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
    if (link->handler) {
        cs_link_hand_over(link, handler, owner, NULL);
        return;
    }
    link->handler = handler;
    link->owner = owner;
    cs_worker_post(link->context->loop, &cs_link_ref(link)->start_job);
}

void cs_link_hand_over(cs_link *link, const cs_link_handler *handler, void *owner,
                       cs_message *message) {
    release_owner(link);
    uv_mutex_lock(&link->lock);
    link->handler = handler;
    link->owner = owner;
    uv_mutex_unlock(&link->lock);
    if (message) {
        dispatch(link, message);
    }
}

cushare_status cs_link_send(cs_link *link, cs_message *message) {
    uv_mutex_lock(&link->lock);
    bool outlasts_faults = link->handler && link->handler->faulted;
    cushare_status status = link->has_ended ? cs_failure_raise(&link->end) : CUSHARE_OK;
    uv_mutex_unlock(&link->lock);
    if (status == CUSHARE_OK) {
        status = send_on_trunk(link, message);
    } else {
        cs_message_free(message);
    }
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
    cs_message message;
    cs_message_begin_error(&message, status);
    CS_KEEPING_ERROR(cs_link_send(link, &message));
}

cushare_status cs_link_check(cs_link *link) {
    uv_mutex_lock(&link->lock);
    cushare_status status =
        !link->has_ended || link->is_delivering ? CUSHARE_OK : cs_failure_raise(&link->end);
    uv_mutex_unlock(&link->lock);
    return status;
}

int64_t cs_link_peer_pid(cs_link *link) {
    cs_link *trunk = link->trunk;
    uv_mutex_lock(&trunk->lock);
    int64_t pid = trunk->peer_pid;
    uv_mutex_unlock(&trunk->lock);
    return pid;
}
