/* Giving a buffer a name or a ticket, and reading or revoking a ticket. */
#include "base/options.h"
#include "base/text.h"
#include "buffer/buffer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A century, in milliseconds: as good as never, and short to write. */
#define LONGEST_TTL_MS UINT64_C(3155760000000)

typedef struct buffer_name {
    cs_list node;
    cushare_buffer *buffer;
    cs_server *server;
    char text[CUSHARE_MAX_NAME_BYTES + 1];
} buffer_name;

static cushare_status serve_name(void *owner, cs_link *link, cs_message *message) {
    const buffer_name *name = owner;
    cs_holding *holding = name->buffer->holding;
    if (cs_message_is(message, "describe")) {
        cs_listing listing = {.kind = "buffer", .name = name->text, .bytes = name->buffer->bytes};
        cushare_description description = {sizeof description};
        if (cushare_buffer_get_description(name->buffer, &description) == CUSHARE_OK) {
            listing.image = description.image;
        }
        cs_monitor_lock(cs_holding_monitor(holding));
        if (holding->publisher) {
            cs_publisher_fill_listing(holding->publisher, &listing);
        } else {
            listing.transports = holding->transport;
        }
        cs_monitor_unlock(cs_holding_monitor(holding));
        cs_listing_send(link, &listing);
        return CUSHARE_OK;
    }
    CS_TRY(cs_server_check_request(message, "look_up", name->text, "buffer"));
    cs_message grant;
    cs_holding_begin_grant(holding, &grant, "grant");
    cs_message_put_number(&grant, "range.offset", name->buffer->offset);
    cs_message_put_number(&grant, "range.bytes", name->buffer->bytes);
    cs_link_send(link, &grant);
    return CUSHARE_OK;
}

void cs_buffer_close_names(cushare_buffer *buffer) {
    cs_monitor *monitor = buffer->holding->desk->monitor;
    for (;;) {
        cs_monitor_lock(monitor);
        cs_list *node = cs_list_pop(&buffer->names);
        cs_monitor_unlock(monitor);
        if (!node) {
            return;
        }
        buffer_name *name = CS_CONTAINER(node, buffer_name, node);
        cs_server_close(&name->server);
        free(name);
    }
}

/* Whether its memory is of no use to a newcomer once the creator's context has let go of it. */
static bool dies_with_creator(const cs_holding *holding) {
    return holding->kind == CS_REGION_IPC || holding->kind == CS_REGION_PRIVATE;
}

static bool can_be_copied(const cs_holding *holding) {
    return !cs_holding_has(holding, CS_TRAIT_COHERENT) && !cs_holding_has(holding, CS_TRAIT_ALIAS);
}

/* Makes sure that whoever is told of the buffer, in the way that `flags` say, can open it. */
static cushare_status make_reachable(cs_holding *holding, uint32_t flags, uint64_t deadline) {
    bool is_orphan = false;
    if (holding->publisher) {
        CS_TRY(cs_desk_listen(holding->desk));
    } else {
        cs_monitor_lock(holding->subscriber->monitor);
        is_orphan = cs_subscriber_owner_status(holding->subscriber) != CUSHARE_OK;
        cs_monitor_unlock(holding->subscriber->monitor);
    }
    bool is_durable = flags & CUSHARE_TICKET_DURABLE;
    bool needs_copy = can_be_copied(holding) && holding->kind != CS_REGION_HOST &&
                      ((flags & CUSHARE_TICKET_HOST_COPY) ||
                       (dies_with_creator(holding) && (is_durable || is_orphan)));
    return is_durable || needs_copy ? cs_holding_secure(holding, needs_copy, deadline) : CUSHARE_OK;
}

static cushare_status share_name(cushare_buffer *buffer, const char *text) {
    static const cs_server_handler handler = {serve_name, NULL};
    CS_TRY(cs_name_check(text));
    CS_TRY(make_reachable(buffer->holding, 0, cs_exchange_deadline(0)));
    buffer_name *name = calloc(1, sizeof *name);
    if (!name) {
        return cs_fail_memory();
    }
    name->buffer = buffer;
    cs_text_copy(name->text, sizeof name->text, text);
    cushare_status status =
        cs_server_open_name(buffer->context, text, &handler, name, &name->server);
    if (status != CUSHARE_OK) {
        free(name);
        return status;
    }
    cs_monitor *monitor = buffer->holding->desk->monitor;
    cs_monitor_lock(monitor);
    cs_list_append(&buffer->names, &name->node);
    cs_monitor_unlock(monitor);
    status = cs_buffer_check_open(buffer);
    if (status != CUSHARE_OK) {
        cs_buffer_close_names(buffer);
    }
    return status;
}

cushare_status cushare_buffer_share(cushare_buffer *buffer, const char *name) {
    CS_TRY(cs_buffer_begin_call(buffer));
    cushare_status status = share_name(buffer, name);
    cs_buffer_unref(buffer);
    return status;
}

static cushare_status check_ticket_options(const cushare_buffer *buffer,
                                           const cushare_ticket_options *options) {
    const cs_holding *holding = buffer->holding;
    bool is_durable = options->flags & CUSHARE_TICKET_DURABLE;
    if ((options->flags & ~CS_TICKET_PUBLIC_FLAGS) || options->reserved) {
        return cs_fail(
            CUSHARE_INVALID_ARGUMENT,
            "flags is %#x and reserved %u; use CUSHARE_TICKET_ flags, and leave reserved 0",
            (unsigned)options->flags, (unsigned)options->reserved);
    }
    if (!cs_range_fits(options->offset, options->bytes, buffer->bytes)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "the range of %" PRIu64 " bytes at offset %" PRIu64
                       " runs past the handle's %" PRIu64 " bytes; shorten it",
                       options->bytes, options->offset, buffer->bytes);
    }
    if (options->keeper && !is_durable) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "a keeper is named; add CUSHARE_TICKET_DURABLE to use it");
    }
    if (is_durable && cs_holding_has(holding, CS_TRAIT_ALIAS)) {
        return cs_fail(CUSHARE_NOT_SHAREABLE,
                       "an alias is the caller's own memory, and cannot outlive it; "
                       "export with CUSHARE_EXPORT_COPY for a durable ticket");
    }
    if (is_durable && dies_with_creator(holding) && !can_be_copied(holding)) {
        return cs_fail(
            CUSHARE_NOT_SHAREABLE,
            "a coherent buffer on ipc cannot be opened after its creator exits, and a copy "
            "would not be coherent; use an ordinary ticket, or the transport mapped");
    }
    if ((options->flags & CUSHARE_TICKET_HOST_COPY) && !can_be_copied(holding)) {
        return cs_fail(
            CUSHARE_NOT_SHAREABLE,
            "a coherent buffer or an alias is never copied; drop CUSHARE_TICKET_HOST_COPY");
    }
    return CUSHARE_OK;
}

static cushare_status issue(cs_holding *holding, cs_ticket *ticket) {
    cs_desk *desk = holding->desk;
    CS_TRY(cs_desk_listen(desk));
    ticket->desk = desk->id;
    cs_monitor_lock(desk->monitor);
    cushare_status status = cs_book_issue(&desk->book, ticket, holding);
    cs_desk_watch_expiry(desk, ticket);
    cs_monitor_unlock(desk->monitor);
    return status;
}

static cushare_status share_ticket(cushare_buffer *buffer, const cushare_ticket_options *given,
                                   int64_t timeout_ms, char *text) {
    cs_holding *holding = buffer->holding;
    cushare_ticket_options options;
    CS_TRY(cs_options_read(&options, sizeof options, given, "cushare_ticket_options"));
    CS_TRY(check_ticket_options(buffer, &options));
    CS_TRY(cs_check_interrupt(buffer->context));
    uint64_t deadline = cs_deadline(timeout_ms);
    CS_TRY(make_reachable(holding, options.flags, cs_exchange_deadline(deadline)));

    cs_ticket ticket = {
        .buffer_id = holding->id,
        .offset = buffer->offset + options.offset,
        .bytes = options.bytes ? options.bytes : buffer->bytes - options.offset,
        .expires_unix_ms =
            options.ttl_ms ? cs_unix_ms() + cs_min(options.ttl_ms, LONGEST_TTL_MS) : 0,
        .flags =
            options.flags | (buffer->context->name_space.directory ? CS_TICKET_IN_DIRECTORY : 0)};
    memcpy(ticket.uuid, holding->origin->uuid.bytes, sizeof ticket.uuid);
    CS_TRY(cs_random(ticket.secret, sizeof ticket.secret));
    CS_TRY(options.flags & CUSHARE_TICKET_DURABLE
               ? cs_keeper_deposit(holding, &ticket, options.keeper, cs_exchange_deadline(deadline))
               : issue(holding, &ticket));
    cs_ticket_print(&ticket, text);
    return CUSHARE_OK;
}

cushare_status cushare_buffer_share_ticket(cushare_buffer *buffer,
                                           const cushare_ticket_options *options,
                                           int64_t timeout_ms, char ticket[CUSHARE_TICKET_BYTES]) {
    if (!ticket) {
        return cs_fail_null("ticket");
    }
    ticket[0] = '\0';
    CS_TRY(cs_buffer_begin_call(buffer));
    cushare_status status = share_ticket(buffer, options, timeout_ms, ticket);
    cs_buffer_unref(buffer);
    return status;
}

cushare_status cushare_ticket_info(const char *text, cushare_ticket_details *details) {
    cs_ticket ticket;
    CS_TRY(cs_ticket_parse(text, &ticket));
    cs_cu_uuid uuid;
    memcpy(uuid.bytes, ticket.uuid, sizeof uuid.bytes);
    cushare_ticket_details whole = {.buffer_id = ticket.buffer_id,
                                    .offset = ticket.offset,
                                    .bytes = ticket.bytes,
                                    .expires_unix_ms = ticket.expires_unix_ms,
                                    .flags = (uint32_t)ticket.flags & CS_TICKET_PUBLIC_FLAGS,
                                    .device = cs_uuid_is_set(&uuid) ? cs_device_find(&uuid) : -1};
    cs_uuid_print(&uuid, whole.device_uuid);
    return cs_info_write(details, &whole, sizeof whole, "cushare_ticket_details");
}

cushare_status cushare_ticket_revoke(cushare_context *context, const char *text,
                                     int64_t timeout_ms) {
    cs_desk *desk = NULL;
    cs_ticket ticket;
    CS_TRY(cs_desk_get(context, &desk));
    CS_TRY(cs_ticket_parse(text, &ticket));
    CS_TRY(cs_ticket_check_expiry(&ticket));
    CS_TRY(cs_check_interrupt(context));
    cs_client *client = NULL;
    cs_message reply;
    cs_context_add_user(context);
    cushare_status status =
        cs_desk_ask(desk, &ticket, "revoke", false, cs_exchange_deadline(cs_deadline(timeout_ms)),
                    &client, &reply);
    cs_message_free(&reply);
    if (status == CUSHARE_OK) {
        cs_desk_return_client(desk, ticket.desk, &client);
    }
    cs_context_remove_user(context);
    return status;
}
