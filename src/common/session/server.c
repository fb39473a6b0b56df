#include "session/server.h"

#include <stdlib.h>
#include <string.h>

#define SILENCE_ALLOWED (10 * CS_SECOND)

/* Past this many links that have said nothing, the oldest makes room. */
enum { MOST_SILENT = 2 * CUSHARE_MAX_READERS };

struct cs_server {
    cushare_context *context;
    const cs_server_handler *handler;
    void *owner;
    cs_os_listener *listener;
    cs_job silence_job;
    cs_list silent; /* oldest first */
    cs_list talking;
    size_t silent_count;
    cs_failure start;
};

static void ignore_message(void *owner, cs_link *link, cs_message *message) {
    (void)owner;
    (void)link;
    (void)message;
}

static void ignore_end(void *owner, cs_link *link, cushare_status why) {
    (void)owner;
    (void)link;
    (void)why;
}

static void forget(void *owner, cs_link *link, cushare_status why) {
    cs_server *server = owner;
    (void)why;
    cs_list_remove(&link->served);
    server->silent_count -= link->silent_since != 0;
    if (server->handler->left) {
        server->handler->left(server->owner, link);
    }
}

static void dismiss(cs_server *server, cs_list *node) {
    static const cs_link_handler nobody = {ignore_message, ignore_end, false};
    cs_link *link = CS_CONTAINER(node, cs_link, served);
    forget(server, link, CUSHARE_CLOSED);
    cs_link_hand_over(link, &nobody, NULL, NULL);
    cs_link_close(link, CUSHARE_CLOSED);
}

static void serve(void *owner, cs_link *link, cs_message *message) {
    cs_server *server = owner;
    if (link->silent_since) {
        link->silent_since = 0;
        server->silent_count--;
        cs_list_remove(&link->served);
        cs_list_append(&server->talking, &link->served);
    }
    cushare_status status = server->handler->request(server->owner, link, message);
    if (status != CUSHARE_OK) {
        cs_link_send_error(link, status);
    }
    if (status == CUSHARE_PROTOCOL) {
        cs_link_close(link, status);
    }
}

static void dismiss_silent(cs_job *job) {
    cs_server *server = CS_CONTAINER(job, cs_server, silence_job);
    uint64_t now = cushare_now_ns();
    while (server->silent_count > 0) {
        uint64_t due =
            CS_CONTAINER(server->silent.next, cs_link, served)->silent_since + SILENCE_ALLOWED;
        if (due > now && server->silent_count <= MOST_SILENT) {
            cs_worker_post_at(&server->context->loop, job, due);
            return;
        }
        dismiss(server, server->silent.next);
    }
}

static void accept_link(void *argument, cs_os_link *os) {
    static const cs_link_handler handler = {serve, forget, false};
    cs_server *server = argument;
    cs_link *link = NULL;
    if (cs_link_wrap(server->context, os, &link) != CUSHARE_OK) {
        return;
    }
    link->silent_since = cushare_now_ns();
    cs_list_append(&server->silent, &link->served);
    server->silent_count++;
    cs_link_start(link, &handler, server);
    cs_link_unref(link);
    dismiss_silent(&server->silence_job);
}

static void start_on_loop(void *argument) {
    cs_server *server = argument;
    cs_os_loop *loop = server->context->loop.os_loop;
    cs_failure_keep(&server->start,
                    cs_os_listener_start(server->listener, loop, accept_link, server));
}

static void close_on_loop(void *argument) {
    cs_server *server = argument;
    cs_os_listener_close(server->listener);
    while (!cs_list_is_empty(&server->silent)) {
        dismiss(server, server->silent.next);
    }
    while (!cs_list_is_empty(&server->talking)) {
        dismiss(server, server->talking.next);
    }
    cs_worker_cancel(&server->context->loop, &server->silence_job);
}

void cs_server_close(cs_server **server) {
    cs_server *closed = *server;
    *server = NULL;
    if (closed) {
        cs_worker_call(&closed->context->loop, close_on_loop, closed);
        free(closed);
    }
}

cushare_status cs_server_open(cushare_context *context, const char *address,
                              const cs_server_handler *handler, void *owner, cs_server **server) {
    cs_server *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    cushare_status status = cs_os_listen(&context->name_space, address, &made->listener);
    if (status != CUSHARE_OK) {
        free(made);
        return status;
    }
    made->context = context;
    made->handler = handler;
    made->owner = owner;
    cs_job_init(&made->silence_job, dismiss_silent);
    cs_list_init(&made->silent);
    cs_list_init(&made->talking);
    cs_worker_call(&context->loop, start_on_loop, made);
    status = cs_failure_raise(&made->start);
    if (status != CUSHARE_OK) {
        cs_server_close(&made);
    }
    *server = made;
    return status;
}

cushare_status cs_server_open_name(cushare_context *context, const char *name,
                                   const cs_server_handler *handler, void *owner,
                                   cs_server **server) {
    char address[CS_ADDRESS_BYTES];
    cs_address_of_name(name, address);
    cushare_status status = cs_server_open(context, address, handler, owner, server);
    if (status == CUSHARE_NAME_IN_USE) {
        cs_set_error("the name \"%s\" is in use by a live process; choose another, or close that "
                     "one (`cushare ls` shows it)",
                     name);
    }
    return status;
}

cushare_status cs_server_check_request(cs_message *message, const char *type, const char *name,
                                       const char *kind) {
    const char *wanted = cs_message_text(message, "name");
    if (!cs_message_is(message, "attach") && !cs_message_is(message, "look_up")) {
        cs_message_require(message, false, "type");
        return cs_message_check(message);
    }
    if (strcmp(wanted, name) != 0) {
        return cs_fail(CUSHARE_NAME_IN_USE,
                       "another name has the address of \"%s\"; choose another", wanted);
    }
    if (!cs_message_is(message, type)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "\"%s\" is a %s; open it as one", name, kind);
    }
    return CUSHARE_OK;
}
