/* A server owns its listener and the links that nobody has taken over. Only the loop uses
 * them, so it has no lock. Each link is in `silent` until its first message, and then in `talking`.
 */
#include "session/server.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define SILENCE_ALLOWED (10 * CS_SECOND)

/* Past this many links that have said nothing, the oldest makes room. */
enum { MOST_SILENT = 2 * CUSHARE_MAX_READERS };

struct cs_server {
    cushare_context *context;
    cs_server_handler *handler;
    void *owner;
    cs_os_listener *listener;
    cs_job silence_job;
    cs_list silent; /* oldest first */
    cs_list talking;
    size_t silent_count;
    cs_failure start;
};

typedef struct served_link {
    cs_list node;
    cs_server *server;
    cs_link *link;
    uint64_t silent_since; /* 0 once it has spoken */
} served_link;

#define SERVED_AT(list_node) CS_CONTAINER(list_node, served_link, node)

static void forget(void *owner) {
    served_link *served = owner;
    cs_list_remove(&served->node);
    served->server->silent_count -= served->silent_since != 0;
    free(served);
}

static void drop_link(served_link *served) {
    /* A link that is closing delivers no more messages. */
    static const cs_link_handler nobody = {NULL};
    cs_link *link = served->link;
    cs_link_hand_over(link, &nobody, NULL, NULL);
    cs_link_close(link, CUSHARE_CLOSED);
}

static void serve(void *owner, cs_link *link, cs_message *message) {
    served_link *served = owner;
    cs_server *server = served->server;
    if (served->silent_since) {
        served->silent_since = 0;
        server->silent_count--;
        cs_list_remove(&served->node);
        cs_list_append(&server->talking, &served->node);
    }
    cushare_status status = server->handler(server->owner, link, message);
    if (status != CUSHARE_OK) {
        cs_link_send_error(link, status);
    }
    if (status == CUSHARE_PROTOCOL) {
        cs_link_close(link, status);
    }
}

static void drop_silent_links(cs_job *job) {
    cs_server *server = CS_CONTAINER(job, cs_server, silence_job);
    uint64_t now = cushare_now_ns();
    while (server->silent_count > 0) {
        uint64_t due = SERVED_AT(server->silent.next)->silent_since + SILENCE_ALLOWED;
        if (due > now && server->silent_count <= MOST_SILENT) {
            cs_worker_post_at(server->context->loop, job, due);
            return;
        }
        drop_link(SERVED_AT(server->silent.next));
    }
}

static void accept_link(void *argument, cs_os_link *os) {
    static const cs_link_handler handler = {serve, .release = forget};
    cs_server *server = argument;
    cs_link *link = NULL;
    if (cs_link_wrap(server->context, os, &link) != CUSHARE_OK) {
        return;
    }
    served_link *served = malloc(sizeof *served);
    if (served) {
        *served = (served_link){.server = server, .link = link, .silent_since = cushare_now_ns()};
        cs_list_append(&server->silent, &served->node);
        server->silent_count++;
        cs_link_start(link, &handler, served);
    }
    cs_link_unref(link);
    drop_silent_links(&server->silence_job);
}

static void start_on_loop(void *argument) {
    cs_server *server = argument;
    cs_os_loop *loop = cs_worker_os_loop(server->context->loop);
    cs_failure_keep(&server->start,
                    cs_os_listener_start(server->listener, loop, accept_link, server));
}

static void close_on_loop(void *argument) {
    cs_server *server = argument;
    cs_os_listener_close(server->listener);
    while (!cs_list_is_empty(&server->silent)) {
        drop_link(SERVED_AT(server->silent.next));
    }
    while (!cs_list_is_empty(&server->talking)) {
        drop_link(SERVED_AT(server->talking.next));
    }
    CS_ASSERT(server->silent_count == 0);
    cs_worker_cancel(server->context->loop, &server->silence_job);
}

void cs_server_close(cs_server **server) {
    cs_server *closed = *server;
    *server = NULL;
    if (closed) {
        cs_worker_call(closed->context->loop, close_on_loop, closed);
        free(closed);
    }
}

cushare_status cs_server_open(cushare_context *context, const char *address, const char *label,
                              cs_server_handler *handler, void *owner, cs_server **server) {
    if (!cs_worker_loop_has_begun(context->loop) && cs_os_thread_holds_up_threads()) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "no thread can start inside DllMain or a DLL's static constructor; make "
                       "this call after the DLL has loaded");
    }
    cs_server *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    cushare_status status =
        cs_os_listen(&context->settings.name_space, address, label, &made->listener);
    if (status != CUSHARE_OK) {
        free(made);
        return status;
    }
    made->context = context;
    made->handler = handler;
    made->owner = owner;
    cs_job_init(&made->silence_job, drop_silent_links);
    cs_list_init(&made->silent);
    cs_list_init(&made->talking);
    cs_worker_call(context->loop, start_on_loop, made);
    status = cs_failure_raise(&made->start);
    if (status != CUSHARE_OK) {
        cs_server_close(&made);
    }
    *server = made;
    return status;
}

static void add_fact(char *facts, size_t size, const char *key, const char *value) {
    char printable[CUSHARE_MAX_NAME_BYTES];
    cs_text_printable(printable, sizeof printable, value);
    if (value[0]) {
        cs_append(facts, size, "%s%s %s", facts[0] ? ", " : " (", key, printable);
    }
}

cushare_status cs_server_fail_in_use(const cushare_context *context, const char *address,
                                     const char *remedy, const char *subject, ...) {
    char start[CS_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, subject);
    cs_format_list(start, sizeof start, subject, arguments);
    va_end(arguments);
    cs_os_owner owner;
    cs_os_address_owner(&context->settings.name_space, address, &owner);
    if (owner.pid == uv_os_getpid()) {
        return cs_fail(CUSHARE_NAME_IN_USE,
                       "%s by this very process; close what has it here first, or %s", start,
                       remedy);
    }
    char pid[24] = "";
    char facts[CS_MESSAGE_BYTES / 2] = "";
    if (owner.pid > 0) {
        cs_format(pid, sizeof pid, "%" PRId64, owner.pid);
    }
    add_fact(facts, sizeof facts, "pid", pid);
    add_fact(facts, sizeof facts, "program", owner.program);
    add_fact(facts, sizeof facts, "user", owner.user);
    return cs_fail(CUSHARE_NAME_IN_USE, "%s by a live process%s%s; close it there, or %s", start,
                   facts, facts[0] ? ")" : "", remedy);
}

cushare_status cs_server_open_name(cushare_context *context, const char *name,
                                   cs_server_handler *handler, void *owner, cs_server **server) {
    char address[CS_ADDRESS_BYTES];
    cs_address_of_name(name, address);
    cushare_status status = cs_server_open(context, address, name, handler, owner, server);
    if (status == CUSHARE_NAME_IN_USE) {
        return cs_server_fail_in_use(context, address, "choose another name",
                                     "the name \"%s\" is in use", name);
    }
    return status;
}

cushare_status cs_server_check_request(cs_message *message, const char *type, const char *name,
                                       const char *kind) {
    const char *wanted = cs_message_text(message, "name");
    if (!cs_message_is(message, "attach") && !cs_message_is(message, "look_up") &&
        !cs_message_is(message, "join") && !cs_message_is(message, "remove")) {
        return cs_message_check_that(message, false, "type");
    }
    if (strcmp(wanted, name) != 0) {
        return cs_fail(CUSHARE_NAME_IN_USE,
                       "another name has the address of \"%s\"; choose another", wanted);
    }
    if (!cs_message_is(message, type) && cs_message_is(message, "remove")) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "\"%s\" is not durable; it ends with the process that has it", name);
    }
    if (!cs_message_is(message, type)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "\"%s\" is a %s; open it as one", name, kind);
    }
    return CUSHARE_OK;
}
