#include "buffer/desk.h"
#include "buffer/holding.h"

#include <stdlib.h>
#include <string.h>

/* Each look goes through every ticket, and the wall clock can be set while it sleeps. */
#define SHORTEST_EXPIRY_SLEEP_MS 20
#define LONGEST_EXPIRY_SLEEP_MS 60000

static void expire_at(cs_desk *desk, uint64_t unix_ms) {
    if (unix_ms != 0 && !desk->is_stopped) {
        uint64_t left = unix_ms - cs_min(unix_ms, cs_unix_ms());
        left = cs_max(SHORTEST_EXPIRY_SLEEP_MS, cs_min(left, LONGEST_EXPIRY_SLEEP_MS));
        cs_worker_post_at(&desk->context->setup, &desk->expiry_job, cs_deadline((int64_t)left));
    }
}

void cs_desk_watch_expiry(cs_desk *desk, const cs_ticket *ticket) {
    expire_at(desk, ticket->expires_unix_ms);
}

static void expire(cs_job *job) {
    cs_desk *desk = CS_CONTAINER(job, cs_desk, expiry_job);
    cs_monitor_lock(desk->monitor);
    expire_at(desk, cs_book_expire(&desk->book));
    cs_monitor_wake(desk->monitor);
    cs_monitor_unlock(desk->monitor);
}

static cushare_status on_attach(cs_desk *desk, cs_link *link, cs_message *message) {
    uint64_t id = cs_message_number(message, "id", UINT64_MAX);
    CS_LIST_EACH(node, &desk->holdings) {
        cs_holding *holding = CS_CONTAINER(node, cs_holding, node);
        if (holding->id == id && holding->publisher) {
            return cs_publisher_admit(holding->publisher, link, message);
        }
    }
    return cs_fail(CUSHARE_NOT_FOUND, "the creator has closed the buffer");
}

static cushare_status on_redeem(cs_desk *desk, cs_link *link, cs_message *message,
                                const cs_ticket *ticket) {
    cs_stub *stub = NULL;
    CS_TRY(cs_book_find(&desk->book, ticket, &stub));
    if (stub->reserved_by) {
        return cs_ticket_fail(CUSHARE_TICKET_USED);
    }
    bool has_buffer = cs_message_number(message, "has_buffer", 1);
    cs_message grant;
    if (has_buffer) {
        cs_message_begin(&grant, "grant");
    } else if (stub->deposit) {
        cs_message_begin_copy(&grant, "grant", &stub->deposit->grant);
    } else {
        cs_holding_begin_grant(stub->holding, &grant, "grant");
    }
    if (cs_link_send(link, &grant) == CUSHARE_OK &&
        !(ticket->flags & CUSHARE_TICKET_MULTIPLE_USE)) {
        cs_book_reserve(&desk->book, stub, link);
    }
    return CUSHARE_OK;
}

static cushare_status on_deposit(cs_desk *desk, cs_message *message, const cs_ticket *ticket) {
    if (!desk->is_keeping) {
        return cs_fail(CUSHARE_NOT_FOUND, "the keeper has stopped");
    }
    CS_TRY(cs_book_deposit(&desk->book, ticket, message));
    cs_desk_watch_expiry(desk, ticket);
    return CUSHARE_OK;
}

static cushare_status on_revoke(cs_desk *desk, const cs_ticket *ticket) {
    cs_stub *stub = NULL;
    CS_TRY(cs_book_find(&desk->book, ticket, &stub));
    cs_book_spend(&desk->book, stub, CUSHARE_TICKET_REVOKED);
    return CUSHARE_OK;
}

static cushare_status answer(cs_desk *desk, cs_link *link, cs_message *message) {
    if (cs_message_is(message, "attach")) {
        return on_attach(desk, link, message);
    }
    if (cs_message_is(message, "opened")) {
        cs_book_settle(&desk->book, link, true);
        return CUSHARE_OK;
    }
    cs_ticket ticket;
    if (cs_message_is(message, "not_opened")) {
        cs_book_settle(&desk->book, link, false);
    } else if (cs_ticket_parse(cs_message_text(message, "ticket"), &ticket) != CUSHARE_OK) {
        cs_message_require(message, false, "ticket");
    } else if (cs_message_is(message, "redeem")) {
        return on_redeem(desk, link, message, &ticket);
    } else if (cs_message_is(message, "deposit")) {
        CS_TRY(on_deposit(desk, message, &ticket));
    } else if (cs_message_is(message, "revoke")) {
        CS_TRY(on_revoke(desk, &ticket));
    } else if (cs_message_is(message, "discard")) {
        /* Nobody waits for an answer, so none may be sent. */
        (void)on_revoke(desk, &ticket);
        return CUSHARE_OK;
    } else {
        cs_message_require(message, false, "type");
    }
    CS_TRY(cs_message_check(message));
    cs_link_say(link, "done");
    return CUSHARE_OK;
}

static cushare_status serve(void *owner, cs_link *link, cs_message *message) {
    cs_desk *desk = owner;
    cs_monitor_lock(desk->monitor);
    bool was_empty = cs_list_is_empty(&desk->book.deposits);
    cushare_status status = answer(desk, link, message);
    /* Tickets come in runs, and a deposit is soon redeemed. */
    cs_worker_expect_message(&desk->context->loop);
    /* A keeper that waits to be idle looks at the clock itself while it holds nothing. */
    if (!was_empty && cs_list_is_empty(&desk->book.deposits)) {
        cs_monitor_wake(desk->monitor);
    }
    cs_monitor_unlock(desk->monitor);
    return status;
}

static void see_off(void *owner, cs_link *link) {
    cs_desk *desk = owner;
    cs_monitor_lock(desk->monitor);
    cs_book_settle(&desk->book, link, false);
    cs_monitor_unlock(desk->monitor);
}

static cushare_status listen_at(cs_desk *desk, uint64_t id, cs_server **server) {
    static const cs_server_handler handler = {serve, see_off};
    char address[CS_ADDRESS_BYTES];
    cs_address_of_registry(id, address);
    return cs_server_open(desk->context, address, &handler, desk, server);
}

cushare_status cs_desk_listen(cs_desk *desk) {
    uv_mutex_lock(&desk->opening);
    cushare_status status = desk->server ? CUSHARE_OK : listen_at(desk, desk->id, &desk->server);
    uv_mutex_unlock(&desk->opening);
    return status;
}

static void set_keeping(cs_desk *desk, bool is_keeping) {
    cs_monitor_lock(desk->monitor);
    desk->is_keeping = is_keeping;
    desk->book.no_deposit_since = cushare_now_ns();
    cs_monitor_unlock(desk->monitor);
}

cushare_status cs_desk_listen_as_keeper(cs_desk *desk, uint64_t keeper_id) {
    uv_mutex_lock(&desk->opening);
    cushare_status status;
    if (desk->keeper) {
        status =
            cs_fail(CUSHARE_INVALID_STATE, "the context is a keeper already; use another context");
    } else {
        set_keeping(desk, true);
        status = listen_at(desk, keeper_id, &desk->keeper);
        set_keeping(desk, status == CUSHARE_OK);
    }
    uv_mutex_unlock(&desk->opening);
    return status;
}

static void stop(cs_service *service) {
    cs_desk *desk = CS_CONTAINER(service, cs_desk, service);
    cs_server_close(&desk->server);
    cs_server_close(&desk->keeper);
    cs_monitor_lock(desk->monitor);
    desk->is_stopped = true;
    cs_worker_cancel(&desk->context->setup, &desk->expiry_job);
    cs_book_clear(&desk->book);
    cs_holding_release_kept(desk);
    for (size_t i = 0; i < CS_KEPT_CLIENTS; i++) {
        cs_client_close(&desk->clients[i].client);
    }
    cs_monitor_unlock(desk->monitor);
}

static void wake(cs_service *service) {
    cs_monitor_wake_unlocked(CS_CONTAINER(service, cs_desk, service)->monitor);
}

static void destroy(cs_service *service) {
    cs_desk *desk = CS_CONTAINER(service, cs_desk, service);
    cs_monitor_unref(desk->monitor);
    uv_mutex_destroy(&desk->opening);
    free(desk);
}

static cushare_status create(cushare_context *context, cs_service **service) {
    cs_desk *desk = calloc(1, sizeof *desk);
    if (!desk || cs_mutex_init(&desk->opening) != CUSHARE_OK) {
        free(desk);
        return cs_fail_memory();
    }
    desk->service = (cs_service){stop, destroy, wake};
    desk->context = context;
    cs_list_init(&desk->holdings);
    cs_book_init(&desk->book);
    cs_job_init(&desk->expiry_job, expire);
    cushare_status status = cs_random(&desk->id, sizeof desk->id);
    status = status == CUSHARE_OK ? cs_monitor_create(context, &desk->monitor) : status;
    if (status != CUSHARE_OK) {
        destroy(&desk->service);
        return status;
    }
    *service = &desk->service;
    return CUSHARE_OK;
}

cushare_status cs_desk_get(cushare_context *context, cs_desk **desk) {
    CS_TRY(cs_context_check(context));
    cs_service *service = NULL;
    CS_TRY(cs_context_service(context, CS_SERVICE_REGISTRY, create, &service));
    *desk = CS_CONTAINER(service, cs_desk, service);
    return CUSHARE_OK;
}
