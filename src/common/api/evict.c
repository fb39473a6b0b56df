/* Asking a name's owner to evict a reader. */
#include "base/name.h"
#include "session/client.h"
#include "wire/listing.h"

enum { SHORTEST_TIMEOUT_MS = 1000 };

static cushare_status ask(cushare_context *context, const cs_eviction *eviction,
                          uint64_t deadline) {
    char address[CS_ADDRESS_BYTES];
    cs_client *client = NULL;
    cs_address_of_name(eviction->name, address);
    cushare_status status = cs_client_open(context, address, deadline, &client);
    if (status == CUSHARE_NOT_FOUND) {
        return cs_fail(
            status,
            "nothing is named \"%s\"; `cushare ls` shows the names, for this user and CUSHARE_DIR",
            eviction->name);
    }
    CS_TRY(status);
    cs_message message;
    cs_message_pack(&message, &cs_eviction_message, eviction);
    /* If the send fails the link ends, and receiving reports why. */
    cs_link_send(cs_client_link(client), &message);
    status = cs_client_receive(client, deadline, &message);
    cs_message_free(&message);
    CS_KEEPING_ERROR(cs_client_close(&client));
    return status;
}

cushare_status cushare_evict(cushare_context *context, const char *name, int64_t pid, uint64_t id,
                             int64_t timeout_ms) {
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_name_check(name));
    if (pid < 0 || (pid == 0) == (id == 0)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "give a reader's process id or its id, and 0 for the other");
    }
    CS_TRY(cs_check_interrupt(context));
    cs_context_add_user(context);
    uint64_t allowed_ms =
        timeout_ms < 0 ? CS_LARGEST_COUNT : cs_max((uint64_t)timeout_ms, SHORTEST_TIMEOUT_MS);
    cs_eviction eviction = {name, (uint64_t)pid, id, (uint64_t)uv_os_getpid(),
                            cs_unix_ms() + allowed_ms};
    cushare_status status = ask(context, &eviction, cs_deadline((int64_t)allowed_ms));
    cs_context_remove_user(context);
    return status;
}
