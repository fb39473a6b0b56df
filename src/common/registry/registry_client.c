/* Each context keeps its newest connections to other registries, so that a ticket costs one round
 * trip. They are under a lock of their own, which comes before a link's. */
#include "registry/registry_client.h"
#include "registry/keeper_mark.h"
#include "wire/messages.h"

#include <stdlib.h>
#include <string.h>

enum { KEPT_CLIENTS = 2 };

typedef struct client_cache {
    cs_service service;
    uv_mutex_t lock;
    struct {
        uint64_t registry;
        cs_client *client;
    } kept[KEPT_CLIENTS]; /* newest first */
} client_cache;

static void stop(cs_service *service) {
    client_cache *cache = CS_CONTAINER(service, client_cache, service);
    for (size_t i = 0; i < KEPT_CLIENTS; i++) {
        cs_client_close(&cache->kept[i].client);
    }
}

static void destroy(cs_service *service) {
    client_cache *cache = CS_CONTAINER(service, client_cache, service);
    uv_mutex_destroy(&cache->lock);
    free(cache);
}

static cushare_status create(cushare_context *context, cs_service **service) {
    (void)context;
    client_cache *cache = calloc(1, sizeof *cache);
    if (!cache || cs_mutex_init(&cache->lock) != CUSHARE_OK) {
        free(cache);
        return cs_fail_memory();
    }
    cache->service = (cs_service){stop, destroy, NULL};
    *service = &cache->service;
    return CUSHARE_OK;
}

cushare_status cs_registry_borrow_client(cushare_context *context, uint64_t registry,
                                         uint64_t deadline, cs_client **client) {
    cs_service *service = NULL;
    *client = NULL;
    CS_TRY(cs_context_service(context, CS_SERVICE_REGISTRY_CLIENT, create, &service));
    client_cache *cache = CS_CONTAINER(service, client_cache, service);
    uv_mutex_lock(&cache->lock);
    for (size_t i = 0; i < KEPT_CLIENTS && !*client; i++) {
        if (cache->kept[i].registry == registry) {
            *client = cache->kept[i].client;
            cache->kept[i].client = NULL;
        }
    }
    uv_mutex_unlock(&cache->lock);
    if (*client) {
        return CUSHARE_OK;
    }
    char address[CS_ADDRESS_BYTES];
    cs_address_of_registry(registry, address);
    return cs_client_open(context, address, deadline, client);
}

void cs_registry_return_client(cushare_context *context, uint64_t registry, cs_client **client) {
    cs_service *service = NULL;
    cs_context_service(context, CS_SERVICE_REGISTRY_CLIENT, NULL, &service);
    client_cache *cache = CS_CONTAINER(service, client_cache, service);
    uv_mutex_lock(&cache->lock);
    size_t gap = 0;
    while (gap + 1 < KEPT_CLIENTS && cache->kept[gap].client) {
        gap++;
    }
    cs_client_close(&cache->kept[gap].client);
    memmove(&cache->kept[1], &cache->kept[0], gap * sizeof cache->kept[0]);
    cache->kept[0].registry = registry;
    cache->kept[0].client = *client;
    *client = NULL;
    uv_mutex_unlock(&cache->lock);
}

void cs_registry_report_open(cushare_context *context, const cs_ticket *ticket,
                             cushare_status status, cs_client **client) {
    if (status == CUSHARE_OK) {
        cs_link_say(cs_client_link(*client), "opened");
        cs_registry_return_client(context, ticket->registry, client);
        return;
    }
    cs_failure cause = {CUSHARE_OK, ""};
    cs_failure_keep(&cause, status);
    cs_message request;
    cs_message reply;
    cs_message_begin(&request, "not_opened");
    /* After a timeout there is no time left, and the registry may be what is stuck. */
    uint64_t deadline = status == CUSHARE_TIMEOUT ? 0 : cushare_now_ns() + CS_SECOND;
    cs_client_call(*client, &request, "done", deadline, &reply);
    cs_message_free(&reply);
    cs_client_close(client);
    cs_failure_raise(&cause);
}

static cushare_status fail_registry_gone(const cushare_context *context, const cs_ticket *ticket) {
    bool is_in_directory = context->settings.name_space.directory != NULL;
    if (is_in_directory != !!(ticket->flags & CS_TICKET_IN_DIRECTORY)) {
        return cs_fail(
            CUSHARE_NOT_FOUND,
            "the ticket was issued %s CUSHARE_DIR, and this side has %s; give both the same",
            is_in_directory ? "without" : "with", is_in_directory ? "one" : "none");
    }
    if (ticket->registry == cs_keeper_id("") && !cs_keeper_mark_exists(context)) {
        /* This keeper exits when it holds nothing. */
        return cs_ticket_fail_forgotten(ticket);
    }
    if (ticket->flags & CUSHARE_TICKET_DURABLE) {
        return cs_fail(CUSHARE_PEER_LOST,
                       "the keeper that held the ticket has gone; ask for a new ticket");
    }
    return cs_fail(CUSHARE_PEER_LOST, "the ticket's issuer has exited or closed its context; ask "
                                      "for a durable ticket, which outlives it");
}

cushare_status cs_registry_ask(cushare_context *context, const cs_ticket *ticket, const char *type,
                               bool has_buffer, uint64_t deadline, cs_client **client,
                               cs_message *reply) {
    const char *reply_type = strcmp(type, "redeem") == 0 ? "grant" : "done";
    cushare_status status = CUSHARE_PEER_LOST;
    memset(reply, 0, sizeof *reply);
    /* Each kept connection may be to a keeper that has since made way for another. */
    for (int attempt = 0; attempt <= KEPT_CLIENTS && status == CUSHARE_PEER_LOST; attempt++) {
        status = cs_registry_borrow_client(context, ticket->registry, deadline, client);
        if (status != CUSHARE_OK) {
            break;
        }
        cs_message request;
        cs_message_begin(&request, type);
        cs_ticket_put(&request, ticket);
        cs_capabilities_put(&request);
        cs_message_put_number(&request, "has_buffer", has_buffer);
        cs_message_free(reply);
        status = cs_client_call(*client, &request, reply_type, deadline, reply);
        if (status != CUSHARE_OK) {
            cs_client_close(client);
        }
    }
    return status == CUSHARE_NOT_FOUND ? fail_registry_gone(context, ticket) : status;
}
