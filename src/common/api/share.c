/* Names, tickets and keepers. */
#include "api/buffer.h"
#include "base/name.h"
#include "base/options.h"
#include "session/server.h"

#include <inttypes.h>

static cushare_status begin_sharing(cushare_buffer *buffer, cs_device_guard *guard) {
    CS_TRY(buffer ? cs_context_check(buffer->context) : cs_fail_null("the handle"));
    CS_TRY(cs_directory_listen(cs_directory_of(buffer->sharing)));
    return cs_buffer_call_begin(buffer, guard);
}

cushare_status cushare_buffer_share(cushare_buffer *buffer, const char *name) {
    cs_device_guard guard;
    CS_TRY(begin_sharing(buffer, &guard));
    cushare_status status = cs_name_check(name);
    if (status == CUSHARE_OK && buffer->range->versions) {
        cs_versions_set_name(buffer->range->versions, name);
    }
    return cs_buffer_call_end(buffer, &guard,
                              status == CUSHARE_OK ? cs_issue_name(buffer, name) : status);
}

static cushare_status read_ticket_options(const cushare_buffer *buffer,
                                          const cushare_ticket_options *given,
                                          cushare_ticket_options *options) {
    CS_TRY(cs_options_read(options, sizeof *options, given, "cushare_ticket_options"));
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
    if ((options->keeper || options->group) && !(options->flags & CUSHARE_TICKET_DURABLE)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "a keeper or a group is named; add CUSHARE_TICKET_DURABLE to use it");
    }
    CS_TRY(options->keeper ? cs_name_check(options->keeper) : CUSHARE_OK);
    return cs_check_interrupt(buffer->context);
}

cushare_status cushare_buffer_share_ticket(cushare_buffer *buffer,
                                           const cushare_ticket_options *given, int64_t timeout_ms,
                                           char text[CUSHARE_TICKET_BYTES]) {
    if (!text) {
        return cs_fail_null("ticket");
    }
    text[0] = '\0';
    cushare_ticket_options options;
    cs_device_guard guard;
    cs_ticket ticket;
    CS_TRY(begin_sharing(buffer, &guard));
    cushare_status status = read_ticket_options(buffer, given, &options);
    if (status == CUSHARE_OK) {
        status = cs_issue_ticket(buffer, &options, cs_deadline(timeout_ms), &ticket);
    }
    CS_TRY(cs_buffer_call_end(buffer, &guard, status));
    cs_ticket_print(&ticket, text);
    return CUSHARE_OK;
}

/* == Opening == */

static cushare_status read_open_options(const cushare_context *context,
                                        const cushare_open_options *given,
                                        cs_handle_options *read) {
    cushare_open_options options;
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_options_read(&options, sizeof options, given, "cushare_open_options"));
    if (options.flags & ~(uint32_t)(CUSHARE_BUFFER_ALLOW_MAPPED | CUSHARE_BUFFER_HOLD_ONLY |
                                    CUSHARE_BUFFER_READ_ONLY | CUSHARE_BUFFER_WRITABLE) &&
        options.flags != CUSHARE_BUFFER_TAKE_OVER) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "flags is %#x; opening a buffer takes only ALLOW_MAPPED, HOLD_ONLY, "
                       "READ_ONLY and WRITABLE, or TAKE_OVER alone",
                       (unsigned)options.flags);
    }
    if ((options.flags & CUSHARE_BUFFER_READ_ONLY) && (options.flags & CUSHARE_BUFFER_WRITABLE)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "flags has both READ_ONLY and WRITABLE; drop one");
    }
    *read = (cs_handle_options){
        .policy = {context->settings.transports,
                   options.flags & CUSHARE_BUFFER_ALLOW_MAPPED ? CS_TRAIT_ALLOW_MAPPED : 0U},
        .protection = options.flags & CUSHARE_BUFFER_READ_ONLY ? CS_READ_ONLY_REQUIRED
                      : options.flags & (CUSHARE_BUFFER_WRITABLE | CUSHARE_BUFFER_TAKE_OVER)
                          ? CS_WRITABLE
                          : CS_READ_ONLY_PREFERRED,
        .is_hold_only = options.flags & CUSHARE_BUFFER_HOLD_ONLY,
        .takes_over = options.flags & CUSHARE_BUFFER_TAKE_OVER};
    CS_TRY(cs_transports_narrow(&read->policy.transports, options.transports));
    return cs_check_interrupt(context);
}

cushare_status cushare_buffer_open(cushare_context *context, const char *name,
                                   const cushare_open_options *given, int64_t timeout_ms,
                                   cushare_buffer **buffer) {
    CS_CLEAR_RESULT(buffer);
    cs_handle_options options;
    cs_directory_call call;
    CS_TRY(cs_name_check(name));
    CS_TRY(read_open_options(context, given, &options));
    CS_TRY(cs_directory_call_begin(context, &call));
    return cs_directory_call_end(
        &call, cs_open_name(call.directory, name, &options, cs_deadline(timeout_ms), buffer));
}

static cushare_status read_ticket(const cushare_context *context, const char *text,
                                  cs_ticket *ticket) {
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_ticket_parse(text, ticket));
    CS_TRY(cs_ticket_check_expiry(ticket));
    return cs_check_interrupt(context);
}

cushare_status cushare_buffer_open_ticket(cushare_context *context, const char *text,
                                          const cushare_open_options *given, int64_t timeout_ms,
                                          cushare_buffer **buffer) {
    CS_CLEAR_RESULT(buffer);
    cs_ticket ticket;
    cs_handle_options options;
    cs_directory_call call;
    CS_TRY(read_ticket(context, text, &ticket));
    CS_TRY(read_open_options(context, given, &options));
    options.deadline = cs_exchange_deadline(cs_deadline(timeout_ms));
    CS_TRY(cs_directory_call_begin(context, &call));
    return cs_directory_call_end(&call, cs_open_ticket(call.directory, &ticket, &options, buffer));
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

/* == Ending == */

cushare_status cushare_ticket_revoke(cushare_context *context, const char *text,
                                     int64_t timeout_ms) {
    cs_ticket ticket;
    cs_directory_call call;
    CS_TRY(read_ticket(context, text, &ticket));
    CS_TRY(cs_directory_call_begin(context, &call));
    uint64_t deadline = cs_exchange_deadline(cs_deadline(timeout_ms));
    return cs_directory_call_end(&call, cs_revoke_ticket(call.directory, &ticket, deadline));
}

cushare_status cushare_buffer_remove(cushare_context *context, const char *name,
                                     int64_t timeout_ms) {
    cs_directory_call call;
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_name_check(name));
    CS_TRY(cs_directory_call_begin(context, &call));
    uint64_t deadline = cs_exchange_deadline(cs_deadline(timeout_ms));
    return cs_directory_call_end(&call, cs_remove_name(call.directory, name, deadline));
}

/* == Keepers == */

cushare_status cushare_keeper_revoke_group(cushare_context *context, const char *keeper,
                                           uint64_t group, int64_t timeout_ms) {
    cs_directory_call call;
    CS_TRY(cs_context_check(context));
    CS_TRY(keeper ? cs_name_check(keeper) : CUSHARE_OK);
    if (group == 0) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "group is 0, which means none; give the tickets another");
    }
    CS_TRY(cs_directory_call_begin(context, &call));
    uint64_t deadline = cs_exchange_deadline(cs_deadline(timeout_ms));
    return cs_directory_call_end(&call, cs_revoke_group(call.directory, keeper, group, deadline));
}

cushare_status cushare_keeper_start(cushare_context *context, const char *name) {
    cs_directory *directory = NULL;
    CS_TRY(cs_directory_get(context, &directory));
    CS_TRY(name ? cs_name_check(name) : CUSHARE_OK);
    cushare_status status = cs_directory_start_keeping(directory, name ? name : "");
    if (status == CUSHARE_NAME_IN_USE) {
        char address[CS_ADDRESS_BYTES];
        cs_address_of_directory(cs_keeper_id(name ? name : ""), address);
        return cs_server_fail_in_use(context, address, "use that keeper, or choose another name",
                                     "the keeper name \"%s\" is in use", name ? name : "(default)");
    }
    return status;
}

cushare_status cushare_keeper_wait_idle(cushare_context *context, uint64_t idle_ms,
                                        int64_t timeout_ms) {
    cs_directory *directory = NULL;
    CS_TRY(cs_directory_get(context, &directory));
    cs_context_add_user(context);
    cushare_status status = cs_directory_await_idle(
        directory, cs_min(idle_ms, INT64_MAX / CS_MILLISECOND) * CS_MILLISECOND,
        cs_deadline(timeout_ms));
    cs_context_remove_user(context);
    return status;
}
