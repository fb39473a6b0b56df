/* Opening a buffer by name or by ticket. Either way the sharer answers with an export. */
#include "api/buffer.h"
#include "base/name.h"
#include "base/options.h"
#include "pool/borrower.h"
#include "registry/registry_client.h"

typedef struct opening {
    cushare_context *context;
    cs_attach_options options;
    uint64_t deadline;
    uint64_t offset;
    uint64_t bytes;
    bool takes_over;
} opening;

static cushare_status begin(opening *self, const cushare_open_options *given) {
    cushare_open_options options;
    CS_TRY(cs_context_check(self->context));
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
    self->takes_over = options.flags == CUSHARE_BUFFER_TAKE_OVER;
    self->options.is_hold_only = options.flags & CUSHARE_BUFFER_HOLD_ONLY;
    self->options.protection = options.flags & CUSHARE_BUFFER_READ_ONLY ? CS_READ_ONLY_REQUIRED
                               : options.flags & CUSHARE_BUFFER_WRITABLE || self->takes_over
                                   ? CS_WRITABLE
                                   : CS_READ_ONLY_PREFERRED;
    self->options.policy.traits =
        options.flags & CUSHARE_BUFFER_ALLOW_MAPPED ? CS_TRAIT_ALLOW_MAPPED : 0U;
    self->options.policy.transports = self->context->settings.transports;
    CS_TRY(cs_transports_narrow(&self->options.policy.transports, options.transports));
    return cs_check_interrupt(self->context);
}

/* Takes over the reference on the allocation. */
static cushare_status make_handle(const opening *self, cs_allocation *allocation,
                                  cushare_buffer **buffer) {
    cushare_status status;
    if (cs_range_fits(self->offset, self->bytes, allocation->owner->bytes)) {
        status =
            cs_buffer_create(allocation, self->offset, self->bytes,
                             self->options.is_hold_only ? CS_BUFFER_HOLD_ONLY : CS_BUFFER_HOLDER,
                             self->deadline, buffer);
    } else {
        status = cs_fail(CUSHARE_TICKET_INVALID,
                         "the range has been altered: it lies outside the buffer");
    }
    cs_allocation_unref(allocation);
    return status;
}

static cushare_status open_export(opening *self, cs_message *export, cushare_buffer **buffer) {
    cs_allocation *allocation = cs_allocation_find(self->context, &self->options);
    if (!allocation) {
        CS_TRY(
            cs_allocation_open(self->context, export, &self->options, self->deadline, &allocation));
    }
    return make_handle(self, allocation, buffer);
}

static cushare_status fail_take_over(void) {
    return cs_fail(CUSHARE_INVALID_STATE,
                   "only a name that was made with CUSHARE_BUFFER_DURABLE can be taken over");
}

static cushare_status open_copies(const opening *self, const char *name, cushare_buffer **buffer) {
    if (self->options.is_hold_only) {
        return cs_fail(CUSHARE_NOT_SHAREABLE, "a buffer with several copies is not passed on; drop "
                                              "HOLD_ONLY, or make it durable");
    }
    cs_holder *holder = NULL;
    cs_device_guard guard;
    CS_TRY(cs_device_enter(&self->context->device, &guard));
    cushare_status status = cs_holder_open(self->context, name, &self->options, self->takes_over,
                                           self->deadline, &holder);
    cs_device_leave(&guard);
    CS_TRY(status);
    return cs_buffer_create_on_copies(holder, buffer);
}

static cushare_status open_name(opening *self, const char *name, uint64_t deadline,
                                cushare_buffer **buffer) {
    cushare_context *context = self->context;
    uint64_t began = cushare_now_ns();
    for (;;) {
        cs_message export = {0};
        self->deadline = cs_exchange_deadline(deadline);
        cushare_status status =
            cs_name_look_up(context, name, self->deadline, &export, &self->offset, &self->bytes);
        bool is_missing = status == CUSHARE_NOT_FOUND || status == CUSHARE_PEER_LOST;
        if (status == CUSHARE_OK && cs_message_has(&export, "max_copies")) {
            status = open_copies(self, name, buffer);
            is_missing = status == CUSHARE_NOT_FOUND || status == CUSHARE_PEER_LOST ||
                         (status == CUSHARE_NAME_IN_USE && cushare_now_ns() < deadline);
        } else if (status == CUSHARE_OK) {
            self->options.buffer_id = cs_message_number(&export, "id", UINT64_MAX);
            status = self->takes_over ? fail_take_over() : open_export(self, &export, buffer);
        }
        cs_message_free(&export);
        if (!is_missing) {
            return status;
        }
        CS_TRY(cs_context_check_open(context));
        if (cushare_now_ns() >= deadline && status != CUSHARE_NAME_IN_USE) {
            return cs_fail_name_not_found(context, "buffer", name);
        }
        CS_TRY(cs_sleep_until(context, cs_min(deadline, cs_search_again_at(began))));
    }
}

cushare_status cushare_buffer_open(cushare_context *context, const char *name,
                                   const cushare_open_options *options, int64_t timeout_ms,
                                   cushare_buffer **buffer) {
    if (!buffer) {
        return cs_fail_null("buffer");
    }
    *buffer = NULL;
    CS_TRY(cs_name_check(name));
    opening self = {.context = context};
    CS_TRY(begin(&self, options));
    cs_context_add_user(context);
    cushare_status status = open_name(&self, name, cs_deadline(timeout_ms), buffer);
    cs_context_remove_user(context);
    return status;
}

static cushare_status open_range(const opening *self, const cs_ticket *ticket,
                                 cushare_buffer **buffer) {
    if (self->options.protection == CS_READ_ONLY_REQUIRED) {
        return cs_fail(CUSHARE_NOT_SHAREABLE,
                       "a range shares its segment's mapping, and cannot be read-only; drop that "
                       "flag, or share a buffer from cushare_buffer_create");
    }
    cs_range *range = NULL;
    CS_TRY(cs_range_open(self->context, ticket, &self->options, self->deadline, &range));
    cushare_status status = CUSHARE_OK;
    if (!cs_range_fits(self->offset - range->offset, self->bytes, range->bytes)) {
        status = cs_fail(CUSHARE_TICKET_INVALID,
                         "the ticket has been altered: it lies outside its range");
    } else if (!range->data && !self->options.is_hold_only) {
        status =
            cs_fail(CUSHARE_INVALID_STATE,
                    "this context holds the range without mapping it; open the ticket in another");
    }
    if (status != CUSHARE_OK) {
        range->kind->unref(range);
        return status;
    }
    return cs_buffer_create_on_range(
        range, self->offset, self->bytes,
        self->options.is_hold_only ? CS_BUFFER_HOLD_ONLY : CS_BUFFER_HOLDER, buffer);
}

static cushare_status redeem(opening *self, const cs_ticket *ticket, cushare_buffer **buffer) {
    cs_allocation *known = cs_allocation_find(self->context, &self->options);
    cs_client *client = NULL;
    cs_message export;
    cushare_status status = cs_registry_ask(self->context, ticket, "redeem", known != NULL,
                                            self->deadline, &client, &export);
    if (status == CUSHARE_OK) {
        status = known ? make_handle(self, cs_allocation_ref(known), buffer)
                       : open_export(self, &export, buffer);
        cs_registry_report_open(self->context, ticket, status, &client);
    }
    cs_message_free(&export);
    if (known) {
        cs_allocation_unref(known);
    }
    return status;
}

cushare_status cushare_buffer_open_ticket(cushare_context *context, const char *text,
                                          const cushare_open_options *options, int64_t timeout_ms,
                                          cushare_buffer **buffer) {
    if (!buffer) {
        return cs_fail_null("buffer");
    }
    *buffer = NULL;
    cs_ticket ticket;
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_ticket_parse(text, &ticket));
    CS_TRY(cs_ticket_check_expiry(&ticket));
    opening self = {.context = context,
                    .options = {.buffer_id = ticket.buffer_id},
                    .deadline = cs_exchange_deadline(cs_deadline(timeout_ms)),
                    .offset = ticket.offset,
                    .bytes = ticket.bytes};
    CS_TRY(begin(&self, options));
    CS_TRY(self.takes_over ? fail_take_over() : CUSHARE_OK);
    cs_context_add_user(context);
    cushare_status status = ticket.flags & CS_TICKET_OF_RANGE ? open_range(&self, &ticket, buffer)
                                                              : redeem(&self, &ticket, buffer);
    cs_context_remove_user(context);
    return status;
}
