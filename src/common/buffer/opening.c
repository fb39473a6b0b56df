/* Opening a buffer by name or by ticket. Either way the sharer gives a grant; see holding.h. */
#include "base/options.h"
#include "base/text.h"
#include "buffer/buffer.h"

typedef struct opening {
    cs_desk *desk;
    cs_wishes wishes;
    uint64_t deadline;
    cs_holding *holding;
    cushare_buffer *buffer;
} opening;

static cushare_status begin(cushare_context *context, const cushare_open_options *given,
                            opening *self) {
    cushare_open_options options;
    CS_TRY(cs_desk_get(context, &self->desk));
    CS_TRY(cs_options_read(&options, sizeof options, given, "cushare_open_options"));
    if (options.flags & ~(uint32_t)(CUSHARE_BUFFER_ALLOW_MAPPED | CUSHARE_BUFFER_HOLD_ONLY)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "flags is %#x; opening a buffer takes only ALLOW_MAPPED and HOLD_ONLY",
                       (unsigned)options.flags);
    }
    self->wishes.is_hold_only = options.flags & CUSHARE_BUFFER_HOLD_ONLY;
    self->wishes.policy.traits =
        options.flags & CUSHARE_BUFFER_ALLOW_MAPPED ? CS_TRAIT_ALLOW_MAPPED : 0U;
    self->wishes.policy.transports = context->transports;
    CS_TRY(cs_transports_narrow(&self->wishes.policy.transports, options.transports));
    CS_TRY(cs_check_interrupt(context));
    return cs_buffer_allocate(context, &self->buffer);
}

/* All that can fail once the holding is there. */
static cushare_status prepare(opening *self, uint64_t offset, uint64_t bytes) {
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): cs_holding_open() has set it */
    if (!cs_range_fits(offset, bytes, self->holding->origin->bytes)) {
        return cs_fail(CUSHARE_TICKET_INVALID,
                       "the range has been altered: it lies outside the buffer");
    }
    cushare_buffer *buffer = self->buffer;
    buffer->offset = offset;
    buffer->bytes = bytes;
    buffer->is_hold_only = self->wishes.is_hold_only;
    if (buffer->is_hold_only || cs_holding_has(self->holding, CS_TRAIT_COHERENT)) {
        return CUSHARE_OK;
    }
    return cs_holding_reader(self->holding, self->deadline, &buffer->reader);
}

static cushare_status end(opening *self, cushare_status status, cushare_buffer **buffer) {
    if (status == CUSHARE_OK) {
        cs_buffer_bind(self->buffer, self->holding);
        *buffer = self->buffer;
        return CUSHARE_OK;
    }
    if (self->holding) {
        cs_holding_unref(self->holding);
    }
    cs_buffer_discard(self->buffer);
    return status;
}

static cushare_status open_named_grant(opening *self, cs_message *grant) {
    self->wishes.buffer_id = cs_message_number(grant, "id", UINT64_MAX);
    uint64_t offset = cs_message_number(grant, "range.offset", CUSHARE_MAX_BYTES);
    uint64_t bytes = cs_message_number(grant, "range.bytes", CUSHARE_MAX_BYTES);
    CS_TRY(cs_message_check(grant));
    self->holding = cs_holding_find(self->desk, &self->wishes);
    if (!self->holding) {
        CS_TRY(cs_holding_open(self->desk, grant, &self->wishes, self->deadline, &self->holding));
    }
    return prepare(self, offset, bytes);
}

static cushare_status look_up(opening *self, const char *name, uint64_t deadline,
                              cs_message *grant) {
    char address[CS_ADDRESS_BYTES];
    cs_address_of_name(name, address);
    self->deadline = cs_exchange_deadline(deadline);
    cs_client *client = NULL;
    CS_TRY(cs_client_open(self->desk->context, address, self->deadline, &client));
    cs_message request;
    cs_message_begin(&request, "look_up");
    cs_message_put_text(&request, "name", name);
    cushare_status status = cs_client_call(client, &request, "grant", self->deadline, grant);
    cs_client_close(&client);
    return status;
}

static cushare_status open_name(opening *self, const char *name, uint64_t deadline) {
    cushare_context *context = self->desk->context;
    uint64_t began = cushare_now_ns();
    for (;;) {
        cs_message grant = {0};
        cushare_status status = look_up(self, name, deadline, &grant);
        bool is_missing = status == CUSHARE_NOT_FOUND || status == CUSHARE_PEER_LOST;
        status = status == CUSHARE_OK ? open_named_grant(self, &grant) : status;
        cs_message_free(&grant);
        if (!is_missing) {
            return status;
        }
        CS_TRY(cs_context_check_open(context));
        if (cushare_now_ns() >= deadline) {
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
    opening self = {0};
    CS_TRY(begin(context, options, &self));
    return end(&self, open_name(&self, name, cs_deadline(timeout_ms)), buffer);
}

/* A single-use ticket is only reserved until the desk hears how the open went. */
static void report_outcome(opening *self, const cs_ticket *ticket, cushare_status status,
                           cs_client **client) {
    if (status == CUSHARE_OK) {
        cs_link_say((*client)->link, "opened");
        cs_desk_return_client(self->desk, ticket->desk, client);
        return;
    }
    cs_failure cause = {CUSHARE_OK, ""};
    cs_failure_keep(&cause, status);
    cs_message request;
    cs_message reply;
    cs_message_begin(&request, "not_opened");
    cs_client_call(*client, &request, "done", cushare_now_ns() + CS_SECOND, &reply);
    cs_message_free(&reply);
    cs_client_close(client);
    cs_failure_raise(&cause);
}

static cushare_status redeem(opening *self, const cs_ticket *ticket) {
    self->wishes.buffer_id = ticket->buffer_id;
    self->holding = cs_holding_find(self->desk, &self->wishes);
    bool has_buffer = self->holding != NULL;
    if (has_buffer) {
        CS_TRY(prepare(self, ticket->offset, ticket->bytes));
    }
    cs_client *client = NULL;
    cs_message grant;
    cushare_status status =
        cs_desk_ask(self->desk, ticket, "redeem", has_buffer, self->deadline, &client, &grant);
    if (status == CUSHARE_OK && !has_buffer) {
        status = cs_holding_open(self->desk, &grant, &self->wishes, self->deadline, &self->holding);
        status = status == CUSHARE_OK ? prepare(self, ticket->offset, ticket->bytes) : status;
    }
    if (client) {
        report_outcome(self, ticket, status, &client);
    }
    cs_message_free(&grant);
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
    opening self = {.deadline = cs_exchange_deadline(cs_deadline(timeout_ms))};
    CS_TRY(begin(context, options, &self));
    return end(&self, redeem(&self, &ticket), buffer);
}
