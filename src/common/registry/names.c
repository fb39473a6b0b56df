/* Each name owns a server. The lock covers only the list, and is held across no other call. */
#include "registry/names.h"
#include "base/text.h"
#include "session/client.h"
#include "session/server.h"

#include <stdlib.h>

struct cs_names {
    cs_allocation *allocation;
    uint64_t offset;
    uint64_t bytes;
    uv_mutex_t lock;
    cs_list list;
    bool is_closed;
};

typedef struct served_name {
    cs_list node;
    const cs_names *names;
    cs_server *server;
    char text[CUSHARE_MAX_NAME_BYTES + 1];
} served_name;

static void begin_listing(const served_name *name, cs_message *reply) {
    cs_allocation *allocation = name->names->allocation;
    cs_listing listing = {.kind = "buffer", .name = name->text, .bytes = name->names->bytes};
    if (listing.bytes == allocation->owner->bytes) {
        listing.image = allocation->description.description.image;
    }
    if (allocation->producer) {
        cs_monitor_lock(allocation->monitor);
        cs_list_readers(allocation->producer, &listing);
        cs_monitor_unlock(allocation->monitor);
    } else {
        listing.transports = allocation->transport;
    }
    cs_listing_begin(reply, &listing);
}

static cushare_status serve(void *owner, cs_link *link, cs_message *message) {
    const served_name *name = owner;
    cs_message reply;
    if (cs_message_is(message, "describe")) {
        begin_listing(name, &reply);
    } else {
        CS_TRY(cs_server_check_request(message, "look_up", name->text, "buffer"));
        cs_allocation_begin_export(name->names->allocation, &reply, "grant");
        cs_message_put_number(&reply, "range.offset", name->names->offset);
        cs_message_put_number(&reply, "range.bytes", name->names->bytes);
    }
    cs_link_send(link, &reply);
    return CUSHARE_OK;
}

cushare_status cs_names_create(cs_allocation *allocation, uint64_t offset, uint64_t bytes,
                               cs_names **names) {
    cs_names *made = calloc(1, sizeof *made);
    if (!made || cs_mutex_init(&made->lock) != CUSHARE_OK) {
        free(made);
        return cs_fail_memory();
    }
    made->allocation = allocation;
    made->offset = offset;
    made->bytes = bytes;
    cs_list_init(&made->list);
    *names = made;
    return CUSHARE_OK;
}

static void free_name(served_name *name) {
    cs_server_close(&name->server);
    free(name);
}

cushare_status cs_names_add(cs_names *names, const char *name) {
    static const cs_server_handler handler = {serve, NULL};
    served_name *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    made->names = names;
    cs_text_copy(made->text, sizeof made->text, name);
    cushare_status status =
        cs_server_open_name(names->allocation->context, name, &handler, made, &made->server);
    uv_mutex_lock(&names->lock);
    if (status == CUSHARE_OK && names->is_closed) {
        status = cs_fail(CUSHARE_CLOSED, "the buffer's handle has been closed");
    } else if (status == CUSHARE_OK) {
        cs_list_append(&names->list, &made->node);
    }
    uv_mutex_unlock(&names->lock);
    if (status != CUSHARE_OK) {
        free_name(made);
    }
    return status;
}

bool cs_names_withdraw(cs_names *names) {
    for (bool had_one = false;; had_one = true) {
        uv_mutex_lock(&names->lock);
        cs_list *node = cs_list_pop(&names->list);
        uv_mutex_unlock(&names->lock);
        if (!node) {
            return had_one;
        }
        free_name(CS_CONTAINER(node, served_name, node));
    }
}

void cs_names_close(cs_names *names) {
    if (!names) {
        return;
    }
    uv_mutex_lock(&names->lock);
    names->is_closed = true;
    uv_mutex_unlock(&names->lock);
    cs_names_withdraw(names);
}

void cs_names_destroy(cs_names *names) {
    if (names) {
        CS_ASSERT(cs_list_is_empty(&names->list));
        uv_mutex_destroy(&names->lock);
        free(names);
    }
}

cushare_status cs_name_look_up(cushare_context *context, const char *name, uint64_t deadline,
                               cs_message *export, uint64_t *offset, uint64_t *bytes) {
    char address[CS_ADDRESS_BYTES];
    cs_address_of_name(name, address);
    cs_client *client = NULL;
    CS_TRY(cs_client_open(context, address, deadline, &client));
    cs_message request;
    cs_message_begin(&request, "look_up");
    cs_message_put_text(&request, "name", name);
    cs_capabilities_put(&request);
    cushare_status status = cs_client_call(client, &request, "grant", deadline, export);
    cs_client_close(&client);
    CS_TRY(status);
    *offset = cs_message_number(export, "range.offset", CUSHARE_MAX_BYTES);
    *bytes = cs_message_number(export, "range.bytes", CUSHARE_MAX_BYTES);
    return cs_message_check(export);
}
