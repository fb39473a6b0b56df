/* Giving a buffer a name or a ticket, and reading or revoking a ticket. */
#include "api/buffer.h"
#include "base/name.h"
#include "base/options.h"
#include "memory/policy.h"
#include "registry/host_copy.h"
#include "registry/keeper.h"
#include "registry/registry_client.h"

#include <inttypes.h>

/* A century, in milliseconds: as good as never, and short to write. */
#define LONGEST_TTL_MS UINT64_C(3155760000000)

static bool can_be_copied(const cs_allocation *allocation) {
    return cs_policy_may_copy(&allocation->owner->policy);
}

/* Makes sure that whoever is told of the buffer, in the way that `flags` say, can open it. */
static cushare_status make_reachable(cs_allocation *allocation, uint32_t flags, uint64_t deadline) {
    bool is_orphan = false;
    if (allocation->producer) {
        cs_registry *registry = NULL;
        CS_TRY(cs_registry_get(allocation->context, &registry));
        CS_TRY(cs_registry_listen(registry));
    } else {
        cs_monitor_lock(allocation->monitor);
        is_orphan = cs_consumer_owner_state(allocation->consumer).status != CUSHARE_OK;
        cs_monitor_unlock(allocation->monitor);
    }
    bool is_durable = flags & CUSHARE_TICKET_DURABLE;
    bool needs_copy = can_be_copied(allocation) && !allocation->kind->is_on_host &&
                      ((flags & CUSHARE_TICKET_HOST_COPY) ||
                       (!allocation->kind->outlives_owner && (is_durable || is_orphan)));
    return is_durable || needs_copy ? cs_allocation_secure(allocation, needs_copy, deadline)
                                    : CUSHARE_OK;
}

static cushare_status share_name(cushare_buffer *buffer, const char *name) {
    CS_TRY(cs_name_check(name));
    if (buffer->versions) {
        return cs_versions_share(buffer->versions, name);
    }
    if (buffer->hold) {
        return cs_fail(CUSHARE_NOT_SHAREABLE,
                       "a range has no name; give it a ticket, or use cushare_buffer_create");
    }
    CS_TRY(make_reachable(buffer->allocation, 0, cs_exchange_deadline(0)));
    return cs_names_add(buffer->names, name);
}

cushare_status cushare_buffer_share(cushare_buffer *buffer, const char *name) {
    CS_TRY(cs_buffer_begin_call(buffer));
    cushare_status status = share_name(buffer, name);
    cs_buffer_unref(buffer);
    return status;
}

cushare_status cushare_buffer_remove(cushare_context *context, const char *name,
                                     int64_t timeout_ms) {
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_name_check(name));
    char address[CS_ADDRESS_BYTES];
    cs_address_of_name(name, address);
    uint64_t deadline = cs_exchange_deadline(cs_deadline(timeout_ms));
    cs_client *client = NULL;
    cs_context_add_user(context);
    cushare_status status = cs_client_open(context, address, deadline, &client);
    if (status == CUSHARE_OK) {
        cs_message request;
        cs_message reply;
        cs_message_begin(&request, "remove");
        cs_message_put_text(&request, "name", name);
        status = cs_client_call(client, &request, "done", deadline, &reply);
        cs_message_free(&reply);
        cs_client_close(&client);
    }
    status = status == CUSHARE_NOT_FOUND ? cs_fail_name_not_found(context, "buffer", name) : status;
    cs_context_remove_user(context);
    return status;
}

static cushare_status check_ticket_options(const cushare_buffer *buffer,
                                           const cushare_ticket_options *options) {
    const cs_allocation *allocation = buffer->allocation;
    bool is_durable = options->flags & CUSHARE_TICKET_DURABLE;
    if ((options->flags & ~CS_TICKET_PUBLIC_FLAGS) || options->reserved) {
        return cs_fail(
            CUSHARE_INVALID_ARGUMENT,
            "flags is %#x and reserved %u; use CUSHARE_TICKET_ flags, and leave reserved 0",
            (unsigned)options->flags, (unsigned)options->reserved);
    }
    if (buffer->versions) {
        return cs_fail(CUSHARE_NOT_SHAREABLE,
                       "a buffer with several copies has no tickets; give it a name");
    }
    if (!cs_range_fits(options->offset, options->bytes, buffer->bytes)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "the range of %" PRIu64 " bytes at offset %" PRIu64
                       " runs past the handle's %" PRIu64 " bytes; shorten it",
                       options->bytes, options->offset, buffer->bytes);
    }
    if ((options->keeper || options->group) && !is_durable) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "a keeper or a group is named; add CUSHARE_TICKET_DURABLE to use it");
    }
    if (buffer->hold) {
        if (cs_range_is_private(cs_hold_range(buffer->hold))) {
            return cs_fail(CUSHARE_NOT_SHAREABLE,
                           "the range is of a private pool; use a pool without that flag");
        }
        if (options->flags & ~(uint32_t)CUSHARE_TICKET_MULTIPLE_USE) {
            return cs_fail(
                CUSHARE_NOT_SHAREABLE,
                "a range has only ordinary tickets; for a durable one, use cushare_buffer_create");
        }
        return CUSHARE_OK;
    }
    if (is_durable && cs_allocation_has(allocation, CS_TRAIT_ALIAS)) {
        return cs_fail(CUSHARE_NOT_SHAREABLE,
                       "an alias is the caller's own memory, and cannot outlive it; export with "
                       "CUSHARE_EXPORT_COPY for a durable ticket");
    }
    if (is_durable && !allocation->kind->outlives_owner && !can_be_copied(allocation)) {
        return cs_fail(
            CUSHARE_NOT_SHAREABLE,
            "a coherent buffer on ipc cannot be opened after its creator exits, and a copy would "
            "not be coherent; use an ordinary ticket, or the transport mapped");
    }
    if ((options->flags & CUSHARE_TICKET_HOST_COPY) && !can_be_copied(allocation)) {
        return cs_fail(
            CUSHARE_NOT_SHAREABLE,
            "a coherent buffer or an alias is never copied; drop CUSHARE_TICKET_HOST_COPY");
    }
    return CUSHARE_OK;
}

static cushare_status share_ticket(cushare_buffer *buffer, const cushare_ticket_options *given,
                                   int64_t timeout_ms, char *text) {
    cs_allocation *allocation = buffer->allocation;
    cushare_ticket_options options;
    CS_TRY(cs_options_read(&options, sizeof options, given, "cushare_ticket_options"));
    CS_TRY(check_ticket_options(buffer, &options));
    CS_TRY(cs_check_interrupt(buffer->context));
    uint64_t deadline = cs_exchange_deadline(cs_deadline(timeout_ms));
    if (allocation) {
        CS_TRY(make_reachable(allocation, options.flags, deadline));
    }
    bool is_in_directory = buffer->context->settings.name_space.directory != NULL;
    cs_ticket ticket = {.buffer_id = buffer->owner->id,
                        .offset = buffer->offset + options.offset,
                        .bytes = options.bytes ? options.bytes : buffer->bytes - options.offset,
                        .expires_unix_ms =
                            options.ttl_ms ? cs_unix_ms() + cs_min(options.ttl_ms, LONGEST_TTL_MS)
                                           : 0,
                        .flags = options.flags | (is_in_directory ? CS_TICKET_IN_DIRECTORY : 0) |
                                 (buffer->hold ? CS_TICKET_OF_RANGE : 0),
                        .uuid = buffer->owner->uuid};
    CS_TRY(cs_random(ticket.secret, sizeof ticket.secret));
    if (options.flags & CUSHARE_TICKET_DURABLE) {
        CS_TRY(cs_keeper_deposit(allocation, &ticket, options.keeper, options.group,
                                 cs_exchange_deadline(deadline)));
    } else {
        cs_registry *registry = NULL;
        CS_TRY(cs_registry_get(buffer->context, &registry));
        CS_TRY(cs_registry_issue(registry, &ticket,
                                 buffer->hold ? cs_hold_shareable(buffer->hold)
                                              : cs_allocation_shareable(allocation)));
    }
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
    cushare_ticket_details whole = {
        .buffer_id = ticket.buffer_id,
        .offset = ticket.offset,
        .bytes = ticket.bytes,
        .expires_unix_ms = ticket.expires_unix_ms,
        .flags = (uint32_t)ticket.flags & CS_TICKET_PUBLIC_FLAGS,
        .device = cs_uuid_is_set(&ticket.uuid) ? cs_device_find(&ticket.uuid) : -1};
    cs_uuid_print(&ticket.uuid, whole.device_uuid);
    return cs_info_write(details, &whole, sizeof whole, "cushare_ticket_details");
}

cushare_status cushare_ticket_revoke(cushare_context *context, const char *text,
                                     int64_t timeout_ms) {
    cs_ticket ticket;
    cs_registry *registry = NULL;
    CS_TRY(cs_registry_get(context, &registry));
    CS_TRY(cs_ticket_parse(text, &ticket));
    CS_TRY(cs_ticket_check_expiry(&ticket));
    CS_TRY(cs_check_interrupt(context));
    /* This needs no descriptor, so it is a way out when they have run short. */
    if (ticket.registry == cs_registry_id(registry)) {
        return cs_registry_revoke(registry, &ticket);
    }
    cs_client *client = NULL;
    cs_message reply;
    cs_context_add_user(context);
    cushare_status status =
        cs_registry_ask(context, &ticket, "revoke", false,
                        cs_exchange_deadline(cs_deadline(timeout_ms)), &client, &reply);
    cs_message_free(&reply);
    if (status == CUSHARE_OK) {
        cs_registry_return_client(context, ticket.registry, &client);
    }
    cs_context_remove_user(context);
    return status;
}
