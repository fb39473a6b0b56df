/* A client owns a link, and keeps at most one reply under its monitor's lock. Its handle and its
 * link each hold a reference. */
#include "session/client.h"

#include <inttypes.h>
#include <stdlib.h>

struct cs_client {
    cushare_context *context;
    cs_link *link;
    cs_monitor *monitor;
    uint32_t references;
    cs_message reply;
    cs_failure end;
};

cs_link *cs_client_link(const cs_client *client) {
    return client->link;
}

static void unref(cs_client *client) {
    if (cs_add32(&client->references, -1) == 0) {
        cs_message_free(&client->reply);
        cs_monitor_unref(client->monitor);
        cs_link_unref(client->link);
        free(client);
    }
}

static void keep_reply(void *owner, cs_link *link, cs_message *message) {
    cs_client *client = owner;
    cs_monitor_lock(client->monitor);
    if (client->reply.json) {
        cs_link_close(link, cs_fail(CUSHARE_PROTOCOL, "the peer answered one request twice"));
    } else {
        cs_message_move(&client->reply, message);
    }
    cs_monitor_wake(client->monitor);
    cs_monitor_unlock(client->monitor);
}

static void keep_end(void *owner, cushare_status why) {
    cs_client *client = owner;
    cs_monitor_lock(client->monitor);
    cs_failure_keep(&client->end, why);
    cs_monitor_wake(client->monitor);
    cs_monitor_unlock(client->monitor);
    unref(client);
}

cushare_status cs_client_open(cushare_context *context, const char *address, uint64_t deadline,
                              cs_client **client) {
    static const cs_link_handler handler = {keep_reply, keep_end, false};
    cs_client *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    made->context = context;
    made->references = 1;
    cushare_status status = cs_link_connect(context, address, deadline, &made->link);
    if (status == CUSHARE_OK) {
        status = cs_monitor_create(&made->monitor);
    }
    if (status != CUSHARE_OK) {
        unref(made);
        return status;
    }
    made->references++;
    cs_link_start(made->link, &handler, made);
    *client = made;
    return CUSHARE_OK;
}

void cs_client_close(cs_client **client) {
    if (*client) {
        cs_link_close((*client)->link, CUSHARE_CLOSED);
        unref(*client);
        *client = NULL;
    }
}

static cs_progress check_reply(cs_waiter *waiter) {
    cs_client *client = waiter->subject;
    if (client->reply.json) {
        return CS_READY;
    }
    return client->end.status ? cs_waiter_end(waiter, cs_failure_raise(&client->end)) : CS_IDLE;
}

cushare_status cs_client_receive(cs_client *client, uint64_t deadline, cs_message *reply) {
    cs_monitor_lock(client->monitor);
    cushare_status status =
        cs_wait_until(client->context, client->monitor, check_reply, client, deadline);
    cs_message_move(reply, &client->reply);
    cs_monitor_unlock(client->monitor);
    if (status == CUSHARE_TIMEOUT) {
        return cs_fail(status,
                       "process %" PRId64 " did not answer in time; check that it is not stopped",
                       cs_link_peer_pid(client->link));
    }
    CS_TRY(status);
    return cs_message_is(reply, "error") ? cs_message_raise(reply) : CUSHARE_OK;
}

cushare_status cs_fail_name_not_found(const cushare_context *context, const char *kind,
                                      const char *name) {
    const char *directory = context->settings.name_space.directory;
    return cs_fail(CUSHARE_NOT_FOUND,
                   "no %s named \"%s\" appeared in time%s%s; start it, and check that both sides "
                   "have the same user and CUSHARE_DIR",
                   kind, name, directory ? " in " : "", directory ? directory : "");
}
