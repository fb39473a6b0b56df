#include "session/replica_name.h"
#include "wire/listing.h"
#include "session/client.h"
#include "wire/messages.h"

static cushare_status check_no_replicas(cushare_context *context, const char *name) {
    for (uint32_t index = 1; index < CUSHARE_MAX_REPLICAS; index++) {
        char address[CS_ADDRESS_BYTES];
        cs_link *link = NULL;
        cs_address_of_replica(name, index, address);
        cushare_status status = cs_link_connect(context, address, 0, &link);
        /* Only a live owner refuses a user. */
        if (status == CUSHARE_OK || status == CUSHARE_DENIED) {
            cs_link_unref(link);
            return cs_server_fail_in_use(context, address,
                                         "make this server `shared` too, or choose another name",
                                         "replicas serve the name \"%s\", and one is run", name);
        }
    }
    return CUSHARE_OK;
}

/* An owner that does not answer is taken for a replica, so that a stopped one can be replaced. */
static cushare_status check_owner_is_shared(cushare_context *context, const char *name) {
    char address[CS_ADDRESS_BYTES];
    cs_client *client = NULL;
    cs_message reply = {0};
    cs_listing listing = {0};
    uint64_t deadline = cushare_now_ns() + CS_SECOND;
    cs_address_of_name(name, address);
    cushare_status status = cs_client_open(context, address, deadline, &client);
    if (status == CUSHARE_OK) {
        cs_link_say(cs_client_link(client), "describe");
        status = cs_client_receive(client, deadline, &reply);
    }
    if (status == CUSHARE_OK) {
        status = cs_message_unpack(&reply, &cs_listing_message, &listing);
    }
    cs_message_free(&reply);
    CS_KEEPING_ERROR(cs_client_close(&client));
    if (status == CUSHARE_OK && !listing.is_shared) {
        return cs_server_fail_in_use(
            context, address, "choose another name",
            "the name \"%s\" is not that of a `shared` server, and is in use", name);
    }
    bool is_unanswered =
        status == CUSHARE_TIMEOUT || status == CUSHARE_NOT_FOUND || status == CUSHARE_PEER_LOST;
    return is_unanswered ? CUSHARE_OK : status;
}

cushare_status cs_server_open_replica(cushare_context *context, const char *name, bool is_shared,
                                      cs_server_handler *handler, void *owner, cs_server **server) {
    if (!is_shared) {
        CS_TRY(check_no_replicas(context, name));
        return cs_server_open_name(context, name, handler, owner, server);
    }
    for (uint32_t index = 0; index < CUSHARE_MAX_REPLICAS; index++) {
        char address[CS_ADDRESS_BYTES];
        cs_address_of_replica(name, index, address);
        cushare_status status = cs_server_open(context, address, name, handler, owner, server);
        if (status != CUSHARE_NAME_IN_USE) {
            return status;
        }
        CS_TRY(index == 0 ? check_owner_is_shared(context, name) : CUSHARE_OK);
    }
    return cs_fail(CUSHARE_LIMIT, "\"%s\" has %d replicas already, which is the limit; close one",
                   name, CUSHARE_MAX_REPLICAS);
}
