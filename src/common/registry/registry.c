/* A registry owns its ticket table and up to two servers. `opening` covers the servers, and comes
 * before the monitor's lock, which covers the rest and comes before any other. It takes deposits
 * only while `keeping_since` is set. */
#include "registry/registry.h"
#include "base/text.h"
#include "registry/keeper_mark.h"
#include "registry/store.h"

#include <stdlib.h>
#include <string.h>

/* Each look goes through every ticket, and the wall clock can be set while it sleeps. */
#define SHORTEST_EXPIRY_SLEEP_MS 20
#define LONGEST_EXPIRY_SLEEP_MS 60000

struct cs_registry {
    cs_service service;
    cushare_context *context;
    uint64_t id;

    uv_mutex_t opening;
    cs_server *server;
    cs_server *keeper;

    cs_monitor *monitor;
    cs_ticket_table *tickets;
    cs_job expiry_job;
    uint64_t keeping_since;
    cs_list kept;
    char keeper_name[CUSHARE_MAX_NAME_BYTES + 1];
    bool is_stopped;
    const cs_server_handler *ranges; /* called without the lock */
    void *ranges_owner;
};

static void expire_at(cs_registry *registry, uint64_t unix_ms) {
    if (unix_ms != 0 && !registry->is_stopped) {
        uint64_t left = unix_ms - cs_min(unix_ms, cs_unix_ms());
        left = cs_max(SHORTEST_EXPIRY_SLEEP_MS, cs_min(left, LONGEST_EXPIRY_SLEEP_MS));
        cs_worker_post_at(registry->context->setup, &registry->expiry_job,
                          cs_deadline((int64_t)left));
    }
}

static void expire(cs_job *job) {
    cs_registry *registry = CS_CONTAINER(job, cs_registry, expiry_job);
    cs_monitor_lock(registry->monitor);
    expire_at(registry, cs_tickets_expire(registry->tickets));
    cs_monitor_wake(registry->monitor);
    cs_monitor_unlock(registry->monitor);
}

static cushare_status on_deposit(cs_registry *registry, cs_message *message,
                                 const cs_ticket *ticket) {
    if (!registry->keeping_since) {
        return cs_fail(CUSHARE_NOT_FOUND, "the keeper has stopped");
    }
    CS_TRY(cs_tickets_deposit(registry->tickets, ticket, message));
    expire_at(registry, ticket->expires_unix_ms);
    return CUSHARE_OK;
}

static cushare_status answer_about_ticket(cs_registry *registry, cs_link *link,
                                          cs_message *message) {
    cs_ticket ticket;
    cs_ticket_take(message, &ticket);
    CS_TRY(cs_message_check(message));
    if (cs_message_is(message, "redeem")) {
        return cs_tickets_redeem(registry->tickets, &ticket, link, message);
    }
    if (cs_message_is(message, "discard")) {
        /* Nobody waits for an answer, so none may be sent. */
        (void)cs_tickets_revoke(registry->tickets, &ticket);
        return CUSHARE_OK;
    }
    if (cs_message_is(message, "deposit")) {
        CS_TRY(on_deposit(registry, message, &ticket));
    } else {
        cs_message_require(message, cs_message_is(message, "revoke"), "type");
        CS_TRY(cs_message_check(message));
        CS_TRY(cs_tickets_revoke(registry->tickets, &ticket));
    }
    cs_link_say(link, "done");
    return CUSHARE_OK;
}

static cushare_status describe(cs_registry *registry, cs_link *link) {
    if (!registry->keeping_since) {
        return cs_fail(CUSHARE_NOT_FOUND, "this is no keeper");
    }
    cs_message reply;
    cs_message_begin(&reply, "description");
    cs_message_put_text(&reply, "kind", "keeper");
    cs_message_put_text(&reply, "name", registry->keeper_name);
    cs_tickets_describe_deposits(registry->tickets, &reply);
    cs_link_send(link, &reply);
    return CUSHARE_OK;
}

static cushare_status keep(void *owner, cs_kept *kept) {
    cs_registry *registry = owner;
    cs_monitor_lock(registry->monitor);
    bool is_keeping = registry->keeping_since && !registry->is_stopped;
    if (is_keeping) {
        cs_list_append(&registry->kept, &kept->node);
    }
    cs_monitor_unlock(registry->monitor);
    return is_keeping ? CUSHARE_OK : cs_fail(CUSHARE_NOT_FOUND, "the keeper has stopped");
}

static void unkeep(void *owner, cs_kept *kept) {
    cs_registry *registry = owner;
    cs_monitor_lock(registry->monitor);
    cs_list_remove(&kept->node);
    cs_worker_cancel(registry->context->setup, &kept->end_job);
    registry->keeping_since = cushare_now_ns();
    cs_monitor_wake(registry->monitor);
    cs_monitor_unlock(registry->monitor);
}

static cushare_status answer(cs_registry *registry, cs_link *link, cs_message *message) {
    if (cs_message_is(message, "describe")) {
        return describe(registry, link);
    }
    if (cs_message_is(message, "attach")) {
        return cs_allocation_serve_attach(registry->context, link, message);
    }
    if (cs_message_is(message, "store")) {
        return cs_store_accept(registry->context, (cs_keeping){keep, unkeep, registry}, link,
                               message);
    }
    if (cs_message_is(message, "opened")) {
        cs_tickets_settle(registry->tickets, link, true);
        return CUSHARE_OK;
    }
    if (cs_message_is(message, "not_opened")) {
        cs_tickets_settle(registry->tickets, link, false);
        cs_link_say(link, "done");
        return CUSHARE_OK;
    }
    if (cs_message_is(message, "revoke_group")) {
        uint64_t group = cs_message_number(message, "group", UINT64_MAX);
        cs_message_require(message, group != 0, "group");
        CS_TRY(cs_message_check(message));
        cs_tickets_revoke_group(registry->tickets, group);
        cs_link_say(link, "done");
        return CUSHARE_OK;
    }
    return answer_about_ticket(registry, link, message);
}

static cushare_status serve(void *owner, cs_link *link, cs_message *message) {
    cs_registry *registry = owner;
    cs_monitor_lock(registry->monitor);
    /* Tickets come in runs, and a deposit is soon redeemed. */
    cs_worker_expect_another(registry->context->loop);
    const cs_server_handler *ranges = registry->ranges;
    if (ranges && strncmp(cs_message_text(message, "type"), "range.", strlen("range.")) == 0) {
        cs_monitor_unlock(registry->monitor);
        return ranges->request(registry->ranges_owner, link, message);
    }
    bool had_deposits = cs_tickets_idle_since(registry->tickets) == CS_NEVER;
    cushare_status status = answer(registry, link, message);
    /* A keeper that waits to be idle looks at the clock itself while it holds nothing. */
    if (had_deposits && cs_tickets_idle_since(registry->tickets) != CS_NEVER) {
        cs_monitor_wake(registry->monitor);
    }
    cs_monitor_unlock(registry->monitor);
    return status;
}

static void on_left(void *owner, cs_link *link) {
    cs_registry *registry = owner;
    cs_monitor_lock(registry->monitor);
    cs_tickets_settle(registry->tickets, link, false);
    const cs_server_handler *ranges = registry->ranges;
    cs_monitor_unlock(registry->monitor);
    if (ranges) {
        ranges->left(registry->ranges_owner, link);
    }
}

void cs_registry_serve_ranges(cs_registry *registry, const cs_server_handler *handler,
                              void *owner) {
    cs_monitor_lock(registry->monitor);
    if (!registry->ranges) {
        registry->ranges = handler;
        registry->ranges_owner = owner;
    }
    cs_monitor_unlock(registry->monitor);
}

cushare_status cs_registry_use(cs_registry *registry, const cs_ticket *ticket, cs_ticket_use use,
                               void *argument) {
    cs_monitor_lock(registry->monitor);
    cushare_status status = cs_tickets_use(registry->tickets, ticket, use, argument);
    cs_monitor_unlock(registry->monitor);
    return status;
}

cushare_status cs_registry_revoke(cs_registry *registry, const cs_ticket *ticket) {
    cs_monitor_lock(registry->monitor);
    cushare_status status = cs_tickets_revoke(registry->tickets, ticket);
    cs_monitor_unlock(registry->monitor);
    return status;
}

static cushare_status listen_at(cs_registry *registry, uint64_t id, cs_server **server) {
    static const cs_server_handler handler = {serve, on_left};
    char address[CS_ADDRESS_BYTES];
    cs_address_of_registry(id, address);
    return cs_server_open(registry->context, address, &handler, registry, server);
}

cushare_status cs_registry_listen(cs_registry *registry) {
    uv_mutex_lock(&registry->opening);
    cushare_status status =
        registry->server ? CUSHARE_OK : listen_at(registry, registry->id, &registry->server);
    uv_mutex_unlock(&registry->opening);
    return status;
}

cushare_status cs_registry_issue(cs_registry *registry, cs_ticket *ticket,
                                 cs_shareable *shareable) {
    CS_TRY(cs_registry_listen(registry));
    ticket->registry = registry->id;
    cs_monitor_lock(registry->monitor);
    cushare_status status = cs_tickets_issue(registry->tickets, ticket, shareable);
    expire_at(registry, ticket->expires_unix_ms);
    cs_monitor_unlock(registry->monitor);
    return status;
}

static void set_keeping(cs_registry *registry, const char *name, bool is_keeping) {
    cs_monitor_lock(registry->monitor);
    cs_text_copy(registry->keeper_name, sizeof registry->keeper_name, name);
    registry->keeping_since = is_keeping ? cushare_now_ns() : 0;
    cs_monitor_unlock(registry->monitor);
}

/* With `opening` held, or once nobody else can be calling. The mark changes only while this
 * registry has the address. */
static void mark_keeper(const cs_registry *registry, bool is_running) {
    if (registry->keeper && !registry->keeper_name[0]) {
        cs_keeper_mark_set(registry->context, is_running);
    }
}

cushare_status cs_registry_start_keeping(cs_registry *registry, const char *name) {
    uv_mutex_lock(&registry->opening);
    cushare_status status;
    if (registry->keeper) {
        status =
            cs_fail(CUSHARE_INVALID_STATE, "the context is a keeper already; use another context");
    } else {
        set_keeping(registry, name, true);
        status = listen_at(registry, cs_keeper_id(name), &registry->keeper);
        set_keeping(registry, name, status == CUSHARE_OK);
        mark_keeper(registry, true);
    }
    uv_mutex_unlock(&registry->opening);
    return status;
}

typedef struct idling {
    cs_registry *registry;
    uint64_t idle_ns;
} idling;

static cs_progress check_idle(cs_waiter *waiter) {
    const idling *wait = waiter->subject;
    cs_registry *registry = wait->registry;
    if (cs_context_check_open(registry->context) != CUSHARE_OK) {
        return cs_waiter_end(waiter, CUSHARE_CLOSED);
    }
    if (!registry->keeping_since) {
        return cs_waiter_end(
            waiter, cs_fail(CUSHARE_INVALID_STATE,
                            "the context is not a keeper; call cushare_keeper_start first"));
    }
    uint64_t idle_since = cs_max(cs_tickets_idle_since(registry->tickets), registry->keeping_since);
    bool is_busy = idle_since == CS_NEVER || !cs_list_is_empty(&registry->kept);
    waiter->recheck_at = is_busy ? CS_NEVER : idle_since + wait->idle_ns;
    if (cushare_now_ns() < waiter->recheck_at) {
        return CS_IDLE;
    }
    /* Under the lock, so that no deposit slips in before the address is given up. */
    registry->keeping_since = 0;
    return CS_READY;
}

cushare_status cs_registry_await_idle(cs_registry *registry, uint64_t idle_ns, int64_t timeout_ms) {
    idling wait = {registry, idle_ns};
    cs_waiter waiter = {.context = registry->context,
                        .monitor = registry->monitor,
                        .check = check_idle,
                        .subject = &wait};
    cs_monitor_lock(registry->monitor);
    cushare_status status = cs_wait_for(&waiter, timeout_ms);
    cs_monitor_unlock(registry->monitor);
    if (status == CUSHARE_TIMEOUT) {
        return cs_fail(status, "the keeper has not been idle for that long");
    }
    CS_TRY(status);
    uv_mutex_lock(&registry->opening);
    mark_keeper(registry, false);
    cs_server_close(&registry->keeper);
    uv_mutex_unlock(&registry->opening);
    return CUSHARE_OK;
}

static void stop(cs_service *service) {
    cs_registry *registry = CS_CONTAINER(service, cs_registry, service);
    cs_server_close(&registry->server);
    mark_keeper(registry, false);
    cs_server_close(&registry->keeper);
    cs_monitor_lock(registry->monitor);
    registry->is_stopped = true;
    cs_worker_cancel(registry->context->setup, &registry->expiry_job);
    cs_tickets_clear(registry->tickets);
    CS_LIST_EACH(node, &registry->kept) {
        cs_worker_post(registry->context->setup, &CS_CONTAINER(node, cs_kept, node)->end_job);
    }
    cs_monitor_unlock(registry->monitor);
}

static void wake(cs_service *service) {
    cs_monitor_wake_unlocked(CS_CONTAINER(service, cs_registry, service)->monitor);
}

static void destroy(cs_service *service) {
    cs_registry *registry = CS_CONTAINER(service, cs_registry, service);
    cs_tickets_destroy(registry->tickets);
    cs_monitor_unref(registry->monitor);
    uv_mutex_destroy(&registry->opening);
    free(registry);
}

static cushare_status set_up(cs_registry *registry) {
    CS_TRY(cs_random(&registry->id, sizeof registry->id));
    CS_TRY(cs_tickets_create(&registry->tickets));
    return cs_monitor_create(&registry->monitor);
}

static cushare_status create(cushare_context *context, cs_service **service) {
    cs_registry *registry = calloc(1, sizeof *registry);
    if (!registry || cs_mutex_init(&registry->opening) != CUSHARE_OK) {
        free(registry);
        return cs_fail_memory();
    }
    registry->service = (cs_service){stop, destroy, wake};
    registry->context = context;
    cs_job_init(&registry->expiry_job, expire);
    cs_list_init(&registry->kept);
    cushare_status status = set_up(registry);
    if (status != CUSHARE_OK) {
        destroy(&registry->service);
        return status;
    }
    *service = &registry->service;
    return CUSHARE_OK;
}

cushare_status cs_registry_get(cushare_context *context, cs_registry **registry) {
    CS_TRY(cs_context_check(context));
    cs_service *service = NULL;
    CS_TRY(cs_context_service(context, CS_SERVICE_REGISTRY, create, &service));
    *registry = CS_CONTAINER(service, cs_registry, service);
    return CUSHARE_OK;
}

uint64_t cs_registry_id(const cs_registry *registry) {
    return registry->id;
}
