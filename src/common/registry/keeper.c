#include "registry/keeper.h"
#include "base/name.h"
#include "base/tool_path.h"
#include "registry/registry_client.h"

/* One that was started may have lost the address to another that was just leaving. */
#define START_AGAIN_AFTER (500 * CS_MILLISECOND)

cushare_status cs_keeper_find_id(const char *name, uint64_t *id) {
    if (name) {
        CS_TRY(cs_name_check(name));
    }
    *id = cs_keeper_id(name ? name : "");
    return CUSHARE_OK;
}

static cushare_status start_default_keeper(cushare_context *context) {
    char path[CS_PATH_BYTES];
    if (cs_tool_find("cushare", context->settings.tools_dir, path, sizeof path) != CUSHARE_OK) {
        return cs_fail(CUSHARE_NOT_FOUND, "what is durable needs a keeper: %s",
                       cushare_last_error());
    }
    const char *argv[8] = {path, "keeper", "--detach"};
    size_t count = 3;
    if (context->settings.name_space.directory) {
        argv[count++] = "--directory";
        argv[count++] = context->settings.name_space.directory;
    }
    if (context->settings.name_space.allowed_users) {
        argv[count++] = "--allow-users";
        argv[count] = context->settings.name_space.allowed_users;
    }
    cs_log(context, CUSHARE_LOG_INFO, "starting a keeper: %s", path);
    return cs_os_process_launch(argv);
}

static cushare_status deposit_once(cs_allocation *allocation, const cs_ticket *ticket,
                                   uint64_t group, uint64_t deadline) {
    cs_client *client = NULL;
    CS_TRY(cs_registry_borrow_client(allocation->context, ticket->registry, deadline, &client));
    cs_message request;
    cs_message reply;
    cs_allocation_begin_export(allocation, &request, "deposit");
    cs_ticket_put(&request, ticket);
    cs_message_put_number(&request, "group", group);
    cushare_status status = cs_client_call(client, &request, "done", deadline, &reply);
    cs_message_free(&reply);
    if (status == CUSHARE_OK) {
        cs_registry_return_client(allocation->context, ticket->registry, &client);
    } else if (status == CUSHARE_TIMEOUT || status == CUSHARE_INTERRUPTED) {
        /* The keeper may yet take it, and nobody would ever have the text. */
        cs_message_begin(&request, "revoke");
        cs_ticket_put(&request, ticket);
        cs_link_send(cs_client_link(client), &request);
    }
    cs_client_close(&client);
    return status;
}

cushare_status cs_keeper_ask(cushare_context *context, const char *keeper, uint64_t deadline,
                             cushare_status (*ask)(void *argument, uint64_t registry),
                             void *argument) {
    uint64_t registry;
    CS_TRY(cs_keeper_find_id(keeper, &registry));
    uint64_t began = cushare_now_ns();
    uint64_t start_at = 0;
    for (;;) {
        cushare_status status = ask(argument, registry);
        if (status != CUSHARE_NOT_FOUND && status != CUSHARE_PEER_LOST) {
            return status;
        }
        if (cushare_now_ns() >= deadline) {
            return keeper
                       ? cs_fail(CUSHARE_NOT_FOUND,
                                 "no keeper named \"%s\" answered; call "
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
    }
}

typedef struct depositing {
    cs_allocation *allocation;
    cs_ticket *ticket;
    uint64_t group;
    uint64_t deadline;
} depositing;

static cushare_status deposit(void *argument, uint64_t registry) {
    depositing *self = argument;
    self->ticket->registry = registry;
    /* A keeper that went may have had an earlier deposit, but not for anyone to redeem. */
    CS_TRY(cs_random(self->ticket->secret, sizeof self->ticket->secret));
    return deposit_once(self->allocation, self->ticket, self->group, self->deadline);
}

cushare_status cs_keeper_deposit(cs_allocation *allocation, cs_ticket *ticket, const char *keeper,
                                 uint64_t group, uint64_t deadline) {
    depositing self = {allocation, ticket, group, deadline};
    return cs_keeper_ask(allocation->context, keeper, deadline, deposit, &self);
}
