/* A name is listed only while its server is open, and its ticket keeps its range until then. */
#include "directory/names.h"
#include "wire/listing.h"
#include "base/text.h"
#include "session/client.h"
#include "session/server.h"

#include <stdlib.h>
#include <string.h>

typedef struct served_name {
    cs_list node;
    cs_names *names;
    cs_server *server;
    cs_ticket ticket;
    cs_range *range;
    const cushare_buffer *owner;
    char text[CUSHARE_MAX_NAME_BYTES + 1];
} served_name;

#define NAME_AT(list_node) CS_CONTAINER(list_node, served_name, node)

static bool is_durable(const served_name *name) {
    return name->ticket.flags & CUSHARE_TICKET_DURABLE;
}

/* A buffer without versions has no pages, so little more than its holders' processes is known. */
static void list_holders(const cs_range *range, cs_listing *listing) {
    CS_LIST_EACH(node, &range->held.holds) {
        const cs_remote *remote = CS_HOLD_AT(node)->remote;
        cushare_connection holder = {.id = listing->peer_count + 1,
                                     .peer_pid = cs_remote_pid(remote),
                                     .transport = (cushare_transport)listing->transports,
                                     .held = 1};
        cs_text_copy(holder.peer_program, sizeof holder.peer_program, remote->program);
        cs_listing_add_peer(listing, CS_ROLE_HOLDER, &holder);
    }
    listing->readers = cs_range_count_holders(range);
}

static void begin_listing(const served_name *name, cs_message *request, cs_message *reply) {
    cs_range *range = name->range;
    cs_listed_peer peers[CS_MOST_LISTED_PEERS];
    const cs_list *imports = &range->segment->imports;
    cs_listing listing = {.kind = "buffer",
                          .name = name->text,
                          .bytes = name->ticket.bytes,
                          .program = name->names->sharing->context->settings.program,
                          .is_durable = is_durable(name)};
    cs_listing_prepare(&listing, request, peers);
    if (listing.bytes == range->info.bytes) {
        listing.image = range->description.description.image;
    }
    if (!cs_list_is_empty(imports)) {
        listing.transports = CS_CONTAINER(imports->next, cs_import, node)->choice.transport;
    }
    for (uint32_t number = 0; number < CS_PART_PAGES; number++) {
        const cs_segment *part = cs_range_part(range, number);
        bool is_own_memory = part && !cs_range_has(range, CS_RANGE_POOLED | CS_RANGE_IN_PLACE);
        listing.memory_bytes += is_own_memory ? part->memory.size : part ? range->info.bytes : 0;
    }
    if (range->home) {
        cs_home_list(range, &listing);
    } else {
        list_holders(range, &listing);
    }
    cs_listing_begin(reply, &listing);
}

static cushare_status evict(const served_name *name, cs_link *link, cs_message *request,
                            cs_message *reply) {
    cs_eviction eviction;
    uint32_t count = 0;
    CS_TRY(cs_eviction_unpack(request, name->text, cs_link_peer_pid(link), &eviction));
    if (!name->range->home) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       cs_range_has(name->range, CUSHARE_BUFFER_COHERENT)
                           ? "\"%s\" is a coherent buffer, whose holders never wait for each other"
                           : "\"%s\" was shared by one of the buffer's holders; use the name that "
                             "its creator gave it",
                       name->text);
    }
    CS_TRY(cs_home_evict(name->range, &eviction, &count));
    return cs_eviction_conclude(&eviction, count, reply);
}

static cushare_status serve(void *owner, cs_link *link, cs_message *message) {
    const served_name *name = owner;
    cs_message reply;
    if (cs_message_is(message, "describe")) {
        cs_sharing_lock(name->names->sharing);
        begin_listing(name, message, &reply);
        cs_sharing_unlock(name->names->sharing);
    } else if (cs_message_is(message, "evict")) {
        cs_sharing_lock(name->names->sharing);
        cushare_status status = evict(name, link, message, &reply);
        cs_sharing_unlock(name->names->sharing);
        CS_TRY(status);
    } else {
        bool removes = cs_message_is(message, "remove") && is_durable(name);
        char text[CUSHARE_TICKET_BYTES];
        CS_TRY(
            cs_server_check_request(message, removes ? "remove" : "look_up", name->text, "buffer"));
        cs_ticket_print(&name->ticket, text);
        cs_message_pack(&reply, &cs_found_type, &(cs_ticket_message){text});
    }
    cs_link_send(link, &reply);
    return CUSHARE_OK;
}

static void free_name(served_name *name) {
    cs_names *names = name->names;
    cs_list_remove(&name->node);
    cs_sharing_unlock(names->sharing);
    cs_server_close(&name->server);
    cs_sharing_lock(names->sharing);
    /* A directory that has stopped meanwhile has ended its tickets already. */
    CS_KEEPING_ERROR(cs_tickets_revoke(names->tickets, &name->ticket));
    cs_range_unref(name->range);
    free(name);
}

cushare_status cs_names_add(cs_names *names, const char *name, const cs_ticket *ticket,
                            cs_range *range, const cushare_buffer *owner) {
    served_name *made = malloc(sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    *made = (served_name){
        .names = names, .ticket = *ticket, .range = cs_range_ref(range), .owner = owner};
    cs_list_init(&made->node);
    cs_text_copy(made->text, sizeof made->text, name);
    cushare_status status =
        cs_tickets_add(names->tickets, ticket, &(cs_ticket_target){range, .is_name = true});
    if (status == CUSHARE_OK) {
        cs_sharing_unlock(names->sharing);
        status = cs_server_open_name(names->sharing->context, name, serve, made, &made->server);
        cs_sharing_lock(names->sharing);
    }
    if (status == CUSHARE_OK && owner) {
        status = cs_buffer_check_open(owner);
    } else if (status == CUSHARE_OK && names->sharing->is_stopped) {
        status = cs_fail(CUSHARE_NOT_FOUND, "the keeper has stopped");
    }
    if (status == CUSHARE_OK) {
        cs_list_append(&names->list, &made->node);
    } else {
        free_name(made);
    }
    return status;
}

static served_name *find_owned(const cs_names *names, const cushare_buffer *owner) {
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses the unlinking */
    CS_LIST_EACH(node, &names->list) {
        if (!owner || NAME_AT(node)->owner == owner) {
            return NAME_AT(node);
        }
    }
    return NULL;
}

bool cs_names_withdraw(cs_names *names, const cushare_buffer *owner) {
    bool had_one = false;
    for (served_name *name; (name = find_owned(names, owner)) != NULL; had_one = true) {
        free_name(name);
    }
    return had_one;
}

/* A durable buffer ends with its last name, though its readers keep the last version. */
static void remove_durable(served_name *name) {
    cs_range *range = name->range;
    bool is_last = range->home != NULL;
    CS_LIST_EACH(node, &name->names->list) {
        is_last = is_last && (NAME_AT(node) == name || NAME_AT(node)->range != range);
    }
    if (is_last) {
        cs_home_end(range);
        cs_holds_weaken(&range->held);
    }
    free_name(name);
}

cushare_status cs_names_revoke(cs_names *names, const cs_ticket *ticket) {
    CS_LIST_EACH(node, &names->list) {
        if (memcmp(&NAME_AT(node)->ticket, ticket, sizeof *ticket) != 0) {
            continue;
        }
        if (!is_durable(NAME_AT(node))) {
            return cs_fail(CUSHARE_INVALID_STATE,
                           "the name is not durable; it ends with its handle");
        }
        remove_durable(NAME_AT(node));
        return CUSHARE_OK;
    }
    return cs_tickets_revoke(names->tickets, ticket);
}

cushare_status cs_name_ask(cushare_context *context, const char *request, const char *name,
                           uint64_t deadline, cs_ticket *ticket) {
    char address[CS_ADDRESS_BYTES];
    cs_client *client = NULL;
    cs_address_of_name(name, address);
    CS_TRY(cs_client_open(context, address, deadline, &client));
    cs_message message;
    cs_message reply;
    cs_ticket_message found;
    cs_message_begin(&message, request);
    cs_message_put_text(&message, "name", name);
    /* If the send fails the link ends, and receiving reports why. */
    cs_link_send(cs_client_link(client), &message);
    cs_worker_expect_message(context->loop);
    cushare_status status = cs_client_receive(client, deadline, &reply);
    cs_client_close(&client);
    if (status == CUSHARE_OK) {
        status = cs_message_unpack(&reply, &cs_found_type, &found);
    }
    if (status == CUSHARE_OK) {
        cs_message_require(&reply, cs_ticket_parse(found.ticket, ticket) == CUSHARE_OK, "ticket");
        status = cs_message_check(&reply);
    }
    cs_message_free(&reply);
    return status;
}
