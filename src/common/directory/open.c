/* Opening and ending tickets and names.
 *
 * An opener takes a hold where the ticket is, and fetches the range's segments from there. It then
 * moves its hold to the range's home, so that it no longer depends on the issuer. Only a pool's
 * range from a keeper stays held there, so that it opens while its owner is stopped. */
#include "directory/client.h"
#include "directory/keeper_mark.h"
#include "session/client.h"
#include "share/in_place.h"

typedef struct opening {
    cs_directory *directory;
    const cs_ticket *ticket;
    cs_handle_options options;
    cs_range *range;
    cushare_buffer *buffer;
    bool was_found; /* the ticket was good, whatever came of the open */
    bool is_busy;
} opening;

static cushare_status fail_directory_gone(const cushare_context *context, const cs_ticket *ticket) {
    bool is_in_directory = context->settings.name_space.directory != NULL;
    if (is_in_directory != !!(ticket->flags & CS_TICKET_IN_DIRECTORY)) {
        return cs_fail(
            CUSHARE_NOT_FOUND,
            "the ticket was issued %s CUSHARE_DIR, and this side has %s; give both the same",
            is_in_directory ? "without" : "with", is_in_directory ? "one" : "none");
    }
    if (ticket->directory_id == cs_keeper_id("") && !cs_keeper_mark_exists(context)) {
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

/* The caller frees the reply, which `held` points into. */
static cushare_status ask_for_hold(cs_remote *remote, cs_hold_request *fields, uint64_t deadline,
                                   cs_message *reply, cs_hold_reply *held, uint64_t *number) {
    cs_message request;
    fields->program = remote->sharing->context->settings.program;
    cs_message_pack(&request, &cs_hold_type, fields);
    CS_TRY(cs_remote_call(remote, &request, deadline, reply, number));
    CS_TRY(cs_message_unpack(reply, &cs_held_type, held));
    remote->own_echo_cell = held->is_busy ? remote->own_echo_cell : held->echo_cell;
    return CUSHARE_OK;
}

/* == The home == */

static cushare_status hold_at_home(cs_remote *home, void *argument) {
    opening *self = argument;
    cs_hold_request request = {.range = self->range->info.id,
                               .joins = cs_buffer_must_join(self->range, &self->options),
                               .takes_over = self->options.takes_over};
    cs_message reply;
    cs_hold_reply held = {0};
    cs_range *range = NULL;
    uint64_t number = 0;
    cushare_status status =
        ask_for_hold(home, &request, self->options.deadline, &reply, &held, &number);
    if (status == CUSHARE_OK) {
        cs_message_require(&reply, held.range.info.id == request.range, "range.info");
        cs_message_require(&reply, held.member != 0 || !request.joins, "member");
        status = cs_message_check(&reply);
    }
    if (status == CUSHARE_OK && self->range->versions) {
        cs_versions_keep_old_link(self->range->versions);
    }
    if (status == CUSHARE_OK) {
        status = cs_range_receive(home, &held.range, true, self->options.deadline, &range);
    } else if (number && !reply.json) {
        /* The home may yet give the hold. */
        cs_remote_note(home, CS_NOTE_RELEASE, request.range, 1);
    }
    cs_message_free(&reply);
    CS_TRY(status);
    cs_range_unref(range);
    return request.joins ? cs_buffer_join(self->range, held.member, &self->options) : CUSHARE_OK;
}

static cushare_status go_on_without_home(opening *self, cushare_status home_status) {
    cs_range *range = self->range;
    if (cs_range_has(range, CS_RANGE_IN_PLACE) && home_status == CUSHARE_END) {
        return cs_fail(CUSHARE_END, "the creator has closed this alias, and may have reused its "
                                    "memory; ask it to export again");
    }
    if (self->options.takes_over) {
        return cs_fail(CUSHARE_PEER_LOST, "the buffer's keeper has gone; make the buffer anew");
    }
    if (cs_range_is_one_of_many(range) && !cs_segment_kind(range->segment)->outlives_owner &&
        cs_list_is_empty(&range->segment->imports)) {
        return cs_fail(CUSHARE_PEER_LOST, "the range's owner has gone, and its memory cannot be "
                                          "opened without it; ask a holder for a copy, or use "
                                          "memory that can have a durable ticket");
    }
    cs_range_set_home_status(range, home_status);
    return cs_buffer_must_join(range, &self->options) ? cs_buffer_join(range, 0, &self->options)
                                                      : CUSHARE_OK;
}

static cushare_status join_home(opening *self) {
    cs_range *range = self->range;
    const cs_remote *source = range->held.source;
    bool must_join = cs_buffer_must_join(range, &self->options);
    if (cs_range_is_home(range)) {
        uint32_t member = 0;
        CS_TRY(must_join ? cs_home_admit(range, NULL, self->options.takes_over, &member)
                         : CUSHARE_OK);
        return must_join ? cs_buffer_join(range, member, &self->options) : CUSHARE_OK;
    }
    bool stays_with_keeper =
        cs_range_has(range, CS_RANGE_POOLED) && (self->ticket->flags & CUSHARE_TICKET_DURABLE);
    bool is_settled = !source || source->directory == range->info.home || stays_with_keeper ||
                      !cs_range_has(range, CUSHARE_BUFFER_COHERENT);
    if (is_settled && !must_join) {
        return CUSHARE_OK;
    }
    bool is_gone = false;
    cushare_status status =
        cs_remote_exchange(&self->directory->sharing, range->info.home, self->options.deadline,
                           hold_at_home, self, &is_gone);
    if (is_gone || status == CUSHARE_TICKET_REVOKED) {
        return go_on_without_home(self, is_gone ? CUSHARE_PEER_LOST : CUSHARE_END);
    }
    return status;
}

static cushare_status open_range(opening *self) {
    cs_range *range = self->range;
    if (cs_range_public_id(range) != self->ticket->buffer_id) {
        return cs_fail(CUSHARE_PROTOCOL, "the ticket was answered with another buffer; check that "
                                         "its issuer is a cushare program");
    }
    self->options.offset = self->ticket->offset - cs_range_public_offset(range);
    self->options.bytes = self->ticket->bytes;
    if (!cs_range_fits(self->options.offset, self->options.bytes, range->info.bytes)) {
        return cs_fail(CUSHARE_TICKET_INVALID,
                       "the ticket has been altered: it lies outside its buffer");
    }
    if (self->options.takes_over && (!cs_range_has(range, CUSHARE_BUFFER_DURABLE) ||
                                     cs_range_has(range, CUSHARE_BUFFER_COHERENT))) {
        return cs_fail(CUSHARE_INVALID_STATE, "only a buffer with versions that was made with "
                                              "CUSHARE_BUFFER_DURABLE can be taken over");
    }
    CS_TRY(cs_in_place_check(range->segment));
    CS_TRY(join_home(self));
    return cs_buffer_open(range, &self->options, &self->buffer);
}

/* == The ticket == */

static cushare_status open_own(opening *self) {
    cs_opening *begun = NULL;
    CS_TRY(cs_opening_begin(self->directory->tickets, self->ticket, NULL, 0, &begun));
    self->is_busy = !begun;
    self->was_found = true;
    if (!begun) {
        return CUSHARE_OK;
    }
    self->range = cs_opening_range(begun);
    cushare_status status = open_range(self);
    cs_opening_end(begun, status == CUSHARE_OK);
    return status;
}

/* Whether the range's segment is mapped as this open wants it, and the issuer is where it stays
 * held. Nothing more then needs the issuer, so the news of the open can wait for company. */
static bool is_at_once(const opening *self) {
    cs_segment *segment = cs_segment_find(&self->directory->sharing, self->ticket->buffer_id);
    bool is_known = segment && !cs_list_is_empty(&segment->imports) &&
                    self->options.protection != CS_READ_ONLY_REQUIRED &&
                    (segment->info.owner == self->ticket->directory_id ||
                     (self->ticket->flags & CUSHARE_TICKET_DURABLE));
    cs_segment_unref(segment);
    return is_known;
}

static cushare_status open_at(cs_remote *issuer, void *argument) {
    opening *self = argument;
    char text[CUSHARE_TICKET_BYTES];
    cs_ticket_print(self->ticket, text);
    cs_hold_request request = {.ticket = text, .is_at_once = is_at_once(self)};
    cs_message reply;
    cs_hold_reply held = {0};
    uint64_t number = 0;
    cushare_status status =
        ask_for_hold(issuer, &request, self->options.deadline, &reply, &held, &number);
    bool has_hold = status == CUSHARE_OK && !held.is_busy;
    bool is_unanswered = number && !reply.json;
    self->was_found = status == CUSHARE_OK;
    self->is_busy = held.is_busy;
    if (has_hold) {
        status = cs_range_receive(issuer, &held.range, false, self->options.deadline, &self->range);
    }
    cs_message_free(&reply);
    if (has_hold && status == CUSHARE_OK) {
        status = open_range(self);
        cs_range_unref(self->range);
    }
    if (has_hold && status == CUSHARE_OK) {
        (request.is_at_once ? cs_remote_note : cs_remote_tell)(issuer, CS_NOTE_OPENED, number, 0);
    } else if (has_hold || is_unanswered) {
        cs_remote_tell(issuer, CS_NOTE_NOT_OPENED, number, is_unanswered);
    }
    return status;
}

static cushare_status open_once_it_is_free(opening *self) {
    cs_sharing *sharing = &self->directory->sharing;
    for (uint64_t began = cushare_now_ns();;) {
        bool is_gone = false;
        cushare_status status =
            cs_directory_is_at(self->directory, self->ticket->directory_id)
                ? open_own(self)
                : cs_remote_exchange(sharing, self->ticket->directory_id, self->options.deadline,
                                     open_at, self, &is_gone);
        if (is_gone) {
            self->was_found = false;
            return fail_directory_gone(sharing->context, self->ticket);
        }
        if (status != CUSHARE_OK || !self->is_busy) {
            return status;
        }
        if (cushare_now_ns() >= self->options.deadline) {
            return cs_fail(
                CUSHARE_TIMEOUT,
                "another open of this single-use ticket has not finished; check that its "
                "process is not stopped, and try again");
        }
        CS_TRY(cs_sharing_sleep(sharing, cs_search_again_at(began)));
    }
}

cushare_status cs_open_ticket(cs_directory *directory, const cs_ticket *ticket,
                              const cs_handle_options *options, cushare_buffer **buffer) {
    opening self = {directory, ticket, *options};
    CS_TRY(open_once_it_is_free(&self));
    *buffer = self.buffer;
    return CUSHARE_OK;
}

/* == Names == */

static cushare_status ask_name(cs_directory *directory, const char *request, const char *name,
                               uint64_t deadline, cs_ticket *ticket) {
    cs_sharing_unlock(&directory->sharing);
    cushare_status status =
        cs_name_ask(directory->sharing.context, request, name, deadline, ticket);
    cs_sharing_lock(&directory->sharing);
    return status;
}

static bool means_missing(cushare_status status) {
    return status == CUSHARE_NOT_FOUND || status == CUSHARE_PEER_LOST ||
           status == CUSHARE_TICKET_REVOKED;
}

cushare_status cs_open_name(cs_directory *directory, const char *name,
                            const cs_handle_options *options, uint64_t deadline,
                            cushare_buffer **buffer) {
    cushare_context *context = directory->sharing.context;
    for (uint64_t began = cushare_now_ns();;) {
        cs_ticket ticket;
        opening self = {directory, &ticket, *options};
        self.options.deadline = cs_exchange_deadline(deadline);
        self.options.name = name;
        cushare_status status =
            ask_name(directory, "look_up", name, self.options.deadline, &ticket);
        if (status == CUSHARE_OK) {
            status = open_once_it_is_free(&self);
        }
        bool is_missing = !self.was_found && means_missing(status);
        bool has_writer = self.was_found && status == CUSHARE_NAME_IN_USE;
        if (!is_missing && !(has_writer && cushare_now_ns() < deadline)) {
            *buffer = self.buffer;
            return status;
        }
        CS_TRY(cs_context_check_open(context));
        if (is_missing && cushare_now_ns() >= deadline) {
            return cs_fail_name_not_found(context, "buffer", name);
        }
        CS_TRY(cs_sharing_sleep(&directory->sharing, cs_min(deadline, cs_search_again_at(began))));
    }
}

/* == Revoking == */

typedef struct revoking {
    cs_ticket_message fields;
    uint64_t deadline;
} revoking;

static cushare_status revoke_at(cs_remote *remote, void *argument) {
    const revoking *self = argument;
    cs_message request;
    cs_message_pack(&request, &cs_revoke_type, &self->fields);
    return cs_remote_call(remote, &request, self->deadline, NULL, NULL);
}

cushare_status cs_revoke_ticket(cs_directory *directory, const cs_ticket *ticket,
                                uint64_t deadline) {
    /* This needs no descriptor, so it is a way out when they have run short. */
    if (cs_directory_is_at(directory, ticket->directory_id)) {
        return cs_names_revoke(&directory->names, ticket);
    }
    char text[CUSHARE_TICKET_BYTES];
    revoking self = {{text}, deadline};
    bool is_gone = false;
    cs_ticket_print(ticket, text);
    cushare_status status = cs_remote_exchange(&directory->sharing, ticket->directory_id, deadline,
                                               revoke_at, &self, &is_gone);
    return is_gone ? fail_directory_gone(directory->sharing.context, ticket) : status;
}

cushare_status cs_revoke_group(cs_directory *directory, const char *keeper, uint64_t group,
                               uint64_t deadline) {
    revoking self = {{.group = group}, deadline};
    bool is_gone = false;
    cushare_status status =
        cs_remote_exchange(&directory->sharing, cs_keeper_id(keeper ? keeper : ""), deadline,
                           revoke_at, &self, &is_gone);
    /* A keeper that has gone holds nothing. */
    return is_gone ? CUSHARE_OK : status;
}

cushare_status cs_remove_name(cs_directory *directory, const char *name, uint64_t deadline) {
    cs_ticket ticket;
    cushare_status status = ask_name(directory, "remove", name, deadline, &ticket);
    if (status == CUSHARE_OK) {
        status = cs_revoke_ticket(directory, &ticket, deadline);
    }
    return means_missing(status)
               ? cs_fail_name_not_found(directory->sharing.context, "buffer", name)
               : status;
}
