/* Being a keeper. */
#include "registry/keeper.h"
#include "registry/registry.h"

cushare_status cushare_keeper_start(cushare_context *context, const char *name) {
    cs_registry *registry = NULL;
    uint64_t id;
    CS_TRY(cs_registry_get(context, &registry));
    CS_TRY(cs_keeper_find_id(name, &id));
    cushare_status status = cs_registry_start_keeping(registry, id);
    if (status == CUSHARE_NAME_IN_USE) {
        cs_set_error("the keeper name \"%s\" is in use by a live process; use that keeper, or "
                     "choose another name",
                     name ? name : "(default)");
    }
    return status;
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
