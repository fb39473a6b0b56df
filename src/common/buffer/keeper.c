/* Keepers: being one, and leaving durable tickets with one. */
#include "base/text.h"
#include "base/tool_path.h"
#include "buffer/holding.h"

#include <string.h>

/* One that was started may have lost the address to another that was just leaving. */
#define START_AGAIN_AFTER (500 * CS_MILLISECOND)

uint64_t cs_keeper_id(const char *name) {
    return cs_hash(name, strlen(name));
}

static cushare_status keeper_id(const char *name, uint64_t *id) {
    if (name) {
        CS_TRY(cs_name_check(name));
    }
    *id = cs_keeper_id(name ? name : "");
    return CUSHARE_OK;
}

static cushare_status start_default_keeper(cushare_context *context) {
    char path[CS_PATH_BYTES];
    if (cs_tool_find("cushare", context->tools_dir, path, sizeof path) != CUSHARE_OK) {
        return cs_fail(CUSHARE_NOT_FOUND, "a durable ticket needs a keeper: %s",
                       cushare_last_error());
    }
    const char *argv[8] = {path, "keeper", "--detach"};
    size_t count = 3;
    if (context->name_space.directory) {
        argv[count++] = "--directory";
        argv[count++] = context->name_space.directory;
    }
    if (context->name_space.allowed_users) {
        argv[count++] = "--allow-users";
        argv[count] = context->name_space.allowed_users;
    }
    cs_log(context, CUSHARE_LOG_INFO, "starting a keeper: %s", path);
    return cs_os_process_launch(argv);
}

static cushare_status deposit_once(cs_holding *holding, const cs_ticket *ticket,
                                   uint64_t deadline) {
    cs_client *client = NULL;
    CS_TRY(cs_desk_borrow_client(holding->desk, ticket->desk, deadline, &client));
    cs_message request;
    cs_message reply;
    cs_holding_begin_grant(holding, &request, "deposit");
    cs_message_put_ticket(&request, ticket);
    cushare_status status = cs_client_call(client, &request, "done", deadline, &reply);
    cs_message_free(&reply);
    if (status == CUSHARE_OK) {
        cs_desk_return_client(holding->desk, ticket->desk, &client);
    } else if (status == CUSHARE_TIMEOUT || status == CUSHARE_INTERRUPTED) {
        /* The keeper may yet take it, and nobody would ever have the text. */
        cs_message_begin(&request, "revoke");
        cs_message_put_ticket(&request, ticket);
        cs_link_send(client->link, &request);
    }
    cs_client_close(&client);
    return status;
}

cushare_status cs_keeper_deposit(cs_holding *holding, cs_ticket *ticket, const char *keeper,
                                 uint64_t deadline) {
    cushare_context *context = holding->desk->context;
    CS_TRY(keeper_id(keeper, &ticket->desk));
    uint64_t began = cushare_now_ns();
    uint64_t start_at = 0;
    for (;;) {
        cushare_status status = deposit_once(holding, ticket, deadline);
        if (status != CUSHARE_NOT_FOUND && status != CUSHARE_PEER_LOST) {
            return status;
        }
        if (cushare_now_ns() >= deadline) {
            return keeper
                       ? cs_fail(CUSHARE_NOT_FOUND,
                                 "no keeper named \"%s\" took the ticket; call "
                                 "cushare_keeper_start in a process that will stay",
                                 keeper)
                       : cs_fail(CUSHARE_NOT_FOUND, "the keeper did not start, or is out of "
                                                    "descriptors; run `cushare keeper` to see why");
        }
        if (!keeper && status == CUSHARE_NOT_FOUND && cushare_now_ns() >= start_at) {
            CS_TRY(start_default_keeper(context));
            start_at = cushare_now_ns() + START_AGAIN_AFTER;
        }
        CS_TRY(cs_sleep_until(context, cs_search_again_at(began)));
        /* A keeper that went may have had the deposit, but not for anyone to redeem. */
        CS_TRY(cs_random(ticket->secret, sizeof ticket->secret));
    }
}

cushare_status cushare_keeper_start(cushare_context *context, const char *name) {
    cs_desk *desk = NULL;
    uint64_t id;
    CS_TRY(cs_desk_get(context, &desk));
    CS_TRY(keeper_id(name, &id));
    cushare_status status = cs_desk_listen_as_keeper(desk, id);
    if (status == CUSHARE_NAME_IN_USE) {
        cs_set_error(
            "the keeper name \"%s\" is in use by a live process; use that keeper, or choose "
            "another name",
            name ? name : "(default)");
    }
    return status;
}

typedef struct idling {
    cs_desk *desk;
    uint64_t idle_ns;
} idling;

static cs_progress check_idle(cs_waiter *waiter) {
    const idling *wait = waiter->subject;
    cs_desk *desk = wait->desk;
    if (cs_context_check_open(desk->context) != CUSHARE_OK) {
        return cs_waiter_end(waiter, CUSHARE_CLOSED);
    }
    if (!desk->is_keeping) {
        return cs_waiter_end(waiter,
                             cs_fail(CUSHARE_INVALID_STATE, "the context is not a keeper; call "
                                                            "cushare_keeper_start first"));
    }
    if (!cs_list_is_empty(&desk->book.deposits)) {
        return CS_IDLE;
    }
    waiter->recheck_at = desk->book.no_deposit_since + wait->idle_ns;
    if (cushare_now_ns() < waiter->recheck_at) {
        return CS_IDLE;
    }
    /* Under the lock, so that no deposit slips in before the address is given up. */
    desk->is_keeping = false;
    return CS_READY;
}

cushare_status cushare_keeper_wait_idle(cushare_context *context, uint64_t idle_ms,
                                        int64_t timeout_ms) {
    idling wait = {NULL, cs_min(idle_ms, INT64_MAX / CS_MILLISECOND) * CS_MILLISECOND};
    CS_TRY(cs_desk_get(context, &wait.desk));
    cs_context_add_user(context);
    cs_waiter waiter = {
        .context = context, .monitor = wait.desk->monitor, .check = check_idle, .subject = &wait};
    cs_monitor_lock(waiter.monitor);
    cushare_status status = cs_wait_for(&waiter, timeout_ms);
    cs_monitor_unlock(waiter.monitor);
    if (status == CUSHARE_OK) {
        uv_mutex_lock(&wait.desk->opening);
        cs_server_close(&wait.desk->keeper);
        uv_mutex_unlock(&wait.desk->opening);
    }
    cs_context_remove_user(context);
    return status == CUSHARE_TIMEOUT ? cs_fail(status, "the keeper has not been idle for that long")
                                     : status;
}
