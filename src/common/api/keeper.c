/* Being a keeper, and clearing one. */
#include "base/name.h"
#include "registry/keeper.h"
#include "registry/registry.h"
#include "session/client.h"

cushare_status cushare_keeper_start(cushare_context *context, const char *name) {
    cs_registry *registry = NULL;
    CS_TRY(cs_registry_get(context, &registry));
    CS_TRY(name ? cs_name_check(name) : CUSHARE_OK);
    cushare_status status = cs_registry_start_keeping(registry, name ? name : "");
    if (status == CUSHARE_NAME_IN_USE) {
        cs_set_error("the keeper name \"%s\" is in use by a live process; use that keeper, or "
                     "choose another name",
                     name ? name : "(default)");
    }
    return status;
}

cushare_status cushare_keeper_revoke_group(cushare_context *context, const char *keeper,
                                           uint64_t group, int64_t timeout_ms) {
    uint64_t id;
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_keeper_find_id(keeper, &id));
    if (group == 0) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "group is 0, which means none; give the tickets another");
    }
    char address[CS_ADDRESS_BYTES];
    cs_address_of_registry(id, address);
    uint64_t deadline = cs_exchange_deadline(cs_deadline(timeout_ms));
    cs_client *client = NULL;
    cs_context_add_user(context);
    cushare_status status = cs_client_open(context, address, deadline, &client);
    if (status == CUSHARE_OK) {
        cs_message request;
        cs_message reply;
        cs_message_begin(&request, "revoke_group");
        cs_message_put_number(&request, "group", group);
        status = cs_client_call(client, &request, "done", deadline, &reply);
        cs_message_free(&reply);
        cs_client_close(&client);
    }
    cs_context_remove_user(context);
    /* A keeper that has gone holds nothing. */
    return status == CUSHARE_NOT_FOUND || status == CUSHARE_PEER_LOST ? CUSHARE_OK : status;
}

cushare_status cushare_keeper_wait_idle(cushare_context *context, uint64_t idle_ms,
                                        int64_t timeout_ms) {
    cs_registry *registry = NULL;
    CS_TRY(cs_registry_get(context, &registry));
    cs_context_add_user(context);
    cushare_status status = cs_registry_await_idle(
        registry, cs_min(idle_ms, INT64_MAX / CS_MILLISECOND) * CS_MILLISECOND, timeout_ms);
    cs_context_remove_user(context);
    return status;
}
