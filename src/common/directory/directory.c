/* A directory owns up to two servers, under `listening`, which comes before the lock of its
 * sharing. It passes each link that they accept to a remote, and answers that remote's requests and
 * notes. */
#include "directory/directory.h"
#include "buffer/upkeep.h"
#include "wire/listing.h"
#include "base/text.h"
#include "directory/keeper_mark.h"
#include "session/server.h"

#include <stdlib.h>

/* A keeper looks at the clock this often while it waits to be idle. Waking it for each ticket would
 * cost a busy one far more. */
#define SHORTEST_IDLE_CHECK (5 * CS_MILLISECOND)
#define LONGEST_IDLE_CHECK (250 * CS_MILLISECOND)

typedef struct directory_state {
    cs_directory fixed;
    cs_service service;
    uv_mutex_t listening;
    uint32_t is_listening; /* atomic */
    cs_server *server;
    cs_server *keeper;
} directory_state;

static directory_state *state_of(const cs_directory *directory) {
    return CS_CONTAINER(directory, directory_state, fixed);
}

/* == Requests == */

static cushare_status parse_ticket(cs_message *message, const char *text, cs_ticket *ticket) {
    cs_message_require(message, cs_ticket_parse(text, ticket) == CUSHARE_OK, "ticket");
    return cs_message_check(message);
}

static cushare_status lend(cs_remote *remote, uint64_t number, cs_range *range,
                           const cs_hold_request *request, bool *is_sent) {
    cs_range_storage storage;
    cs_hold_reply held = {.echo_cell = remote->its_echo_cell};
    cs_message reply;
    CS_TRY(cs_range_lend(range, remote, false, &storage, &held.range));
    cushare_status status = request->joins && range->home
                                ? cs_home_admit(range, remote, request->takes_over, &held.member)
                                : CUSHARE_OK;
    if (status != CUSHARE_OK) {
        cs_hold_release(remote, range->info.id, 1);
        return status;
    }
    cs_message_pack(&reply, &cs_held_type, &held);
    *is_sent = cs_remote_reply(remote, number, &reply);
    return CUSHARE_OK;
}

static cushare_status serve_hold(cs_remote *remote, uint64_t number, cs_message *message) {
    cs_hold_request request;
    cs_ticket ticket;
    cs_opening *opening = NULL;
    bool is_sent = false;
    CS_TRY(cs_message_unpack(message, &cs_hold_type, &request));
    cs_text_printable(remote->program, sizeof remote->program, request.program);
    if (request.range) {
        cs_range *range = cs_range_find(remote->sharing, request.range);
        return range && cs_range_is_home(range) && !remote->sharing->is_stopped
                   ? lend(remote, number, range, &request, &is_sent)
                   : cs_fail(CUSHARE_TICKET_REVOKED, "the creator has closed the buffer");
    }
    CS_TRY(parse_ticket(message, request.ticket, &ticket));
    if (remote->sharing->is_stopped) {
        return cs_fail(CUSHARE_PEER_LOST, "the ticket's issuer has closed its context; ask for a "
                                          "durable ticket, which outlives it");
    }
    CS_TRY(cs_opening_begin(cs_directory_of(remote->sharing)->tickets, &ticket, remote, number,
                            &opening));
    if (!opening) {
        cs_message reply;
        cs_message_pack(&reply, &cs_held_type, &(cs_hold_reply){.is_busy = true});
        cs_remote_reply(remote, number, &reply);
        return CUSHARE_OK;
    }
    cushare_status status = lend(remote, number, cs_opening_range(opening), &request, &is_sent);
    if (!is_sent) {
        cs_opening_end(opening, false);
    } else if (request.is_at_once) {
        cs_opening_cannot_fail(opening);
    }
    return status;
}

static cushare_status serve_fetch(cs_remote *remote, uint64_t number, cs_message *message) {
    cs_segment_request request;
    cs_message reply;
    CS_TRY(cs_message_unpack(message, &cs_fetch_type, &request));
    cs_segment *segment = cs_segment_find(remote->sharing, request.segment);
    if (!segment) {
        return cs_fail(CUSHARE_PEER_LOST, "the buffer's memory has gone; ask for a durable ticket");
    }
    cs_segment_pack(&reply, segment, 0, 0);
    cs_remote_reply(remote, number, &reply);
    cs_segment_unref(segment);
    return CUSHARE_OK;
}

/* It is a new part of a range, or comes ahead of a deposit. */
static cushare_status serve_segment(cs_remote *remote, uint64_t number, cs_message *message) {
    cs_segment_message fields;
    cs_segment *segment = NULL;
    CS_TRY(cs_segment_receive(remote->sharing, message, &fields, &segment));
    cs_range *range = cs_range_find(remote->sharing, fields.range);
    cushare_status status = range ? cs_range_attach(range, fields.part, segment) : CUSHARE_OK;
    if (status == CUSHARE_OK && range && range->versions && segment->memory.kind &&
        !segment->memory.kind->outlives_owner) {
        cs_versions_post_upkeep(range->versions, 0);
    }
    (fields.range ? cs_segment_unref : cs_segment_keep_a_while)(segment);
    cs_remote_conclude(remote, number, status);
    return CUSHARE_OK;
}

static cushare_status become_home(cs_remote *remote, cs_range *range) {
    if (range->home || cs_range_has(range, CUSHARE_BUFFER_COHERENT)) {
        return cs_fail(CUSHARE_PROTOCOL, "a buffer was given a second home");
    }
    CS_TRY(cs_home_create(range, remote));
    cs_held_leave_source(&range->held);
    return cs_hold_add(&range->held, remote, CS_HOLD_KEEPS_ALIVE);
}

static cushare_status keep(cs_remote *remote, cs_message *message, const cs_deposit *deposit,
                           cs_range *range) {
    cs_directory *directory = cs_directory_of(remote->sharing);
    cs_ticket ticket;
    if (!directory->keeping_since) {
        return cs_fail(CUSHARE_NOT_FOUND, "the keeper has stopped");
    }
    if (deposit->member) {
        return become_home(remote, range);
    }
    CS_TRY(parse_ticket(message, deposit->ticket, &ticket));
    cs_message_require(message, ticket.flags & CUSHARE_TICKET_DURABLE, "ticket");
    CS_TRY(cs_message_check(message));
    return cs_message_is(message, cs_deposit_name_type.name)
               ? cs_names_add(&directory->names, deposit->name, &ticket, range, NULL)
               : cs_tickets_add(directory->tickets, &ticket,
                                &(cs_ticket_target){range, .group = deposit->group});
}

static cushare_status serve_deposit(cs_remote *remote, uint64_t number, cs_message *message) {
    cs_deposit deposit;
    cs_range *range = NULL;
    cs_message_take_fields(message, &cs_deposit_type, &deposit);
    CS_TRY(cs_message_check(message));
    cushare_status status = cs_range_receive(remote, &deposit.range, false, 0, &range);
    if (status == CUSHARE_NOT_FOUND) {
        cs_message reply;
        cs_message_begin(&reply, "send_segments");
        cs_remote_reply(remote, number, &reply);
        return CUSHARE_OK;
    }
    CS_TRY(status);
    cs_remote_conclude(remote, number, keep(remote, message, &deposit, range));
    cs_range_unref(range);
    return CUSHARE_OK;
}

static cushare_status serve_revoke(cs_remote *remote, uint64_t number, cs_message *message) {
    cs_directory *directory = cs_directory_of(remote->sharing);
    cs_ticket_message request;
    cs_ticket ticket;
    cushare_status status = CUSHARE_OK;
    CS_TRY(cs_message_unpack(message, &cs_revoke_type, &request));
    if (request.group) {
        cs_tickets_revoke_group(directory->tickets, request.group);
    } else {
        CS_TRY(parse_ticket(message, request.ticket, &ticket));
        status = cs_names_revoke(&directory->names, &ticket);
    }
    if (number != 0) {
        cs_remote_conclude(remote, number, status);
    }
    return CUSHARE_OK;
}

typedef struct request_kind {
    const cs_message_type *type;
    cushare_status (*serve)(cs_remote *remote, uint64_t number, cs_message *message);
    bool is_slow; /* it calls the driver, or opens or closes a listener */
} request_kind;

static const request_kind request_kinds[] = {
    {&cs_hold_type, serve_hold, false},
    {&cs_deposit_type, serve_deposit, false},
    {&cs_fetch_type, serve_fetch, false},
    {&cs_segment_type, serve_segment, false},
    {&cs_verify_type, cs_import_serve_verify, true},
    {&cs_fetch_piece_type, cs_import_serve_piece, true},
    {&cs_deposit_name_type, serve_deposit, true},
    {&cs_revoke_type, serve_revoke, true},
};

typedef struct slow_request {
    cs_job job;
    const request_kind *kind;
    cs_remote *remote;
    uint64_t number;
    cs_message message;
} slow_request;

static void serve_slowly(cs_job *job) {
    slow_request *request = CS_CONTAINER(job, slow_request, job);
    const cs_sharing *sharing = request->remote->sharing;
    cs_sharing_lock(sharing);
    cushare_status status =
        request->kind->serve(request->remote, request->number, &request->message);
    if (status != CUSHARE_OK) {
        cs_remote_conclude(request->remote, request->number, status);
    }
    cs_remote_unref(request->remote);
    cs_sharing_unlock(sharing);
    cs_message_free(&request->message);
    free(request);
}

static cushare_status on_request(cs_remote *remote, uint64_t number, cs_message *message) {
    const request_kind *kind = request_kinds;
    while (!cs_message_is(message, kind->type->name)) {
        if (++kind == request_kinds + CS_COUNT(request_kinds)) {
            cs_message_require(message, false, "type");
            return cs_message_check(message);
        }
    }
    /* Tickets come in runs, and a deposit is soon opened. */
    cs_worker_expect_another(remote->sharing->context->loop);
    if (!kind->is_slow) {
        return kind->serve(remote, number, message);
    }
    slow_request *request = malloc(sizeof *request);
    if (!request) {
        return cs_fail_memory();
    }
    *request = (slow_request){.kind = kind, .remote = cs_remote_ref(remote), .number = number};
    cs_job_init(&request->job, serve_slowly);
    cs_message_move(&request->message, message);
    cs_worker_post(remote->sharing->context->setup, &request->job);
    return CUSHARE_OK;
}

/* == Notes and ends == */

static void on_open_ended(cs_remote *remote, const cs_note *note) {
    cs_opening *opening =
        cs_opening_find(cs_directory_of(remote->sharing)->tickets, remote, note->id);
    if (opening && note->kind == CS_NOTE_NOT_OPENED) {
        cs_hold_release(remote, cs_opening_range(opening)->info.id, note->value);
    }
    if (opening) {
        cs_opening_end(opening, note->kind == CS_NOTE_OPENED);
    }
}

static void on_note_for_home(cs_remote *remote, cs_range *range, const cs_note *note) {
    if (note->kind == CS_NOTE_LEAVE && note->value) {
        cs_home_remove(range, remote, note->value, true);
    } else if (note->kind == CS_NOTE_RESIGN) {
        cs_home_resign(range, remote, note->value);
    } else if (note->kind == CS_NOTE_RING && cs_home_ring(range, note->value) && range->versions) {
        cs_versions_wake(range->versions, CS_BELL_OF(note->value));
    }
}

static void on_note(cs_remote *remote, const cs_note *note) {
    cs_range *range = cs_range_find(remote->sharing, note->id);
    cs_hold *hold = range ? cs_hold_find(&range->held, remote) : NULL;
    bool is_from_source = range && range->held.source == remote;
    if (note->kind == CS_NOTE_RELEASE) {
        cs_hold_release(remote, note->id, note->value);
    } else if (note->kind == CS_NOTE_OPENED || note->kind == CS_NOTE_NOT_OPENED) {
        on_open_ended(remote, note);
    } else if (note->kind == CS_NOTE_PASSED_ON && hold) {
        hold->flags |= CS_HOLD_PASSED_ON;
    } else if (note->kind == CS_NOTE_STATUS && is_from_source) {
        cs_range_set_home_status(range,
                                 note->value == CUSHARE_END ? CUSHARE_END : CUSHARE_PEER_LOST);
    } else if (note->kind == CS_NOTE_WAKE && is_from_source && range->versions) {
        cs_versions_wake(range->versions, CS_BELL_OF(note->value));
    } else if (note->kind == CS_NOTE_EVICT && is_from_source && range->versions &&
               range->versions->is_writer) {
        (void)cs_upkeep_evict(range->versions, note->value);
    } else if (hold && range->home) {
        on_note_for_home(remote, range, note);
    }
}

/* Those who hold a range here have no other way to learn that its source has gone. */
static void pass_on_loss(cs_remote *holder, void *lost) {
    CS_LIST_EACH(node, &holder->holds) {
        const cs_held *held = CS_CONTAINER(node, cs_hold, of_remote)->held;
        cs_range *range = held->source == lost ? cs_range_find(held->sharing, held->id) : NULL;
        if (range) {
            cs_range_set_home_status(range, CUSHARE_PEER_LOST);
        }
    }
}

static void on_remote_ended(cs_remote *remote, bool has_let_go) {
    cs_openings_end(cs_directory_of(remote->sharing)->tickets, remote);
    cs_holds_end(remote, has_let_go);
    cs_remotes_visit(remote->sharing, pass_on_loss, remote);
}

static void on_hold_ended(cs_range *range, const cs_remote *remote, bool has_let_go) {
    if (range->home) {
        cs_home_remove(range, remote, 0, has_let_go);
    }
}

static void on_range_ended(cs_range *range) {
    if (range->home && cs_segment_is_own(range->segment)) {
        cs_home_end(range);
    }
    if (range->versions) {
        cs_versions_destroy(range->versions);
    }
    cs_home_destroy(range);
}

/* == Listening == */

static cushare_status describe_keeper(cs_directory *directory, cs_link *link) {
    cs_listing listing = {.kind = "keeper",
                          .name = directory->keeper_name,
                          .program = directory->sharing.context->settings.program};
    cs_kept_buffer held[CS_MOST_LISTED_BUFFERS];
    cs_message reply;
    cs_sharing_lock(&directory->sharing);
    bool is_keeper = directory->keeping_since != 0;
    cs_tickets_list_durable(directory->tickets, &listing, held);
    cs_sharing_unlock(&directory->sharing);
    if (!is_keeper) {
        return cs_fail(CUSHARE_NOT_FOUND, "this is no keeper");
    }
    cs_listing_begin(&reply, &listing);
    cs_link_send(link, &reply);
    return CUSHARE_OK;
}

static cushare_status on_first_message(void *owner, cs_link *link, cs_message *message) {
    cs_directory *directory = owner;
    return cs_message_is(message, "describe")
               ? describe_keeper(directory, link)
               : cs_remote_accept(&directory->sharing, link, message);
}

static cushare_status listen_at(cs_directory *directory, uint64_t id, const char *label,
                                cs_server **server) {
    char address[CS_ADDRESS_BYTES];
    cs_address_of_directory(id, address);
    return cs_server_open(directory->sharing.context, address, label, on_first_message, directory,
                          server);
}

cushare_status cs_directory_listen(cs_directory *directory) {
    directory_state *self = state_of(directory);
    if (cs_load32(&self->is_listening)) {
        return CUSHARE_OK;
    }
    uv_mutex_lock(&self->listening);
    cushare_status status = self->server
                                ? CUSHARE_OK
                                : listen_at(directory, directory->sharing.id, NULL, &self->server);
    cs_store32(&self->is_listening, status == CUSHARE_OK);
    uv_mutex_unlock(&self->listening);
    return status;
}

static void set_keeping(cs_directory *directory, const char *name, bool is_keeping) {
    cs_sharing_lock(&directory->sharing);
    if (is_keeping) {
        cs_text_copy(directory->keeper_name, sizeof directory->keeper_name, name);
        directory->keeper_id = cs_keeper_id(name);
    }
    directory->keeping_since = is_keeping ? cushare_now_ns() : 0;
    cs_sharing_unlock(&directory->sharing);
}

/* With `listening` held, or once nobody else can be calling. The mark changes only while this
 * directory has the address. */
static void mark_keeper(const directory_state *self, bool is_running) {
    if (self->keeper && !self->fixed.keeper_name[0]) {
        cs_keeper_mark_set(self->fixed.sharing.context, is_running);
    }
}

cushare_status cs_directory_start_keeping(cs_directory *directory, const char *name) {
    directory_state *self = state_of(directory);
    uv_mutex_lock(&self->listening);
    cushare_status status;
    if (self->keeper) {
        status =
            cs_fail(CUSHARE_INVALID_STATE, "the context is a keeper already; use another context");
    } else {
        set_keeping(directory, name, true);
        status = listen_at(directory, cs_keeper_id(name), name, &self->keeper);
        if (status != CUSHARE_OK) {
            set_keeping(directory, name, false);
        }
        mark_keeper(self, true);
    }
    uv_mutex_unlock(&self->listening);
    return status;
}

/* With the lock held, so that no deposit slips in before the address is given up. */
static cushare_status stop_keeping_when_idle(cs_directory *directory, uint64_t idle_ns,
                                             uint64_t deadline) {
    const cs_sharing *sharing = &directory->sharing;
    uint64_t began = cushare_now_ns();
    for (uint64_t busy_at = 0;;) {
        CS_TRY(cs_check_interrupt(sharing->context));
        CS_TRY(cs_context_check_open(sharing->context));
        if (!directory->keeping_since) {
            return cs_fail(CUSHARE_INVALID_STATE,
                           "the context is not a keeper; call cushare_keeper_start first");
        }
        uint64_t now = cushare_now_ns();
        uint64_t changed_at = 0;
        bool is_busy = cs_tickets_count_durable(directory->tickets, &changed_at) > 0 ||
                       cs_holds_count_lent(sharing) > 0;
        busy_at = is_busy ? now : cs_max(busy_at, cs_max(changed_at, directory->keeping_since));
        if (!is_busy && now - busy_at >= idle_ns) {
            directory->keeping_since = 0;
            return CUSHARE_OK;
        }
        if (now >= deadline) {
            return cs_fail(CUSHARE_TIMEOUT, "the keeper has not been idle for that long");
        }
        uint64_t nap = cs_min(SHORTEST_IDLE_CHECK + (now - began) / 8, LONGEST_IDLE_CHECK);
        CS_TRY(cs_sharing_sleep(sharing, cs_min(deadline, now + nap)));
    }
}

cushare_status cs_directory_await_idle(cs_directory *directory, uint64_t idle_ns,
                                       uint64_t deadline) {
    directory_state *self = state_of(directory);
    cs_sharing_lock(&directory->sharing);
    cushare_status status = stop_keeping_when_idle(directory, idle_ns, deadline);
    cs_sharing_unlock(&directory->sharing);
    CS_TRY(status);
    uv_mutex_lock(&self->listening);
    mark_keeper(self, false);
    cs_server_close(&self->keeper);
    uv_mutex_unlock(&self->listening);
    return CUSHARE_OK;
}

/* == Its life == */

static void stop_holds(cs_remote *remote, void *unused) {
    (void)unused;
    cs_holds_stop(remote);
}

static void stop(cs_service *service) {
    directory_state *self = CS_CONTAINER(service, directory_state, service);
    cs_directory *directory = &self->fixed;
    cs_server_close(&self->server);
    mark_keeper(self, false);
    cs_server_close(&self->keeper);
    cs_sharing_lock(&directory->sharing);
    directory->sharing.is_stopped = true;
    directory->keeping_since = 0;
    cs_names_withdraw(&directory->names, NULL);
    cs_tickets_clear(directory->tickets);
    cs_remotes_visit(&directory->sharing, stop_holds, NULL);
    cs_segments_stop(&directory->sharing);
    cs_gpu_queue_hurry(directory->sharing.gpu_queue);
    cs_sharing_unlock(&directory->sharing);
}

static void destroy(cs_service *service) {
    directory_state *self = CS_CONTAINER(service, directory_state, service);
    cs_sharing *sharing = &self->fixed.sharing;
    cs_tickets_destroy(self->fixed.tickets);
    cs_segments_destroy(sharing);
    cs_remotes_destroy(sharing);
    cs_ids_destroy(sharing);
    cs_gpu_queue_destroy(sharing->gpu_queue);
    cs_monitor_unref(sharing->monitor);
    uv_mutex_destroy(&self->listening);
    free(self);
}

static cushare_status set_up(cs_directory *directory) {
    cs_sharing *sharing = &directory->sharing;
    CS_TRY(cs_monitor_create(&sharing->monitor));
    CS_TRY(cs_gpu_queue_create(sharing->context, &sharing->gpu_queue));
    CS_TRY(cs_ids_create(sharing));
    CS_TRY(cs_remotes_create(sharing));
    CS_TRY(cs_segments_create(sharing));
    CS_TRY(cs_tickets_create(sharing, &directory->tickets));
    directory->names = (cs_names){sharing, directory->tickets};
    cs_list_init(&directory->names.list);
    return cs_sharing_random(sharing, &sharing->id, sizeof sharing->id);
}

static cushare_status create(cushare_context *context, cs_service **service) {
    static const cs_sharing_events events = {on_request, on_note, on_remote_ended, on_hold_ended,
                                             on_range_ended};
    directory_state *self = calloc(1, sizeof *self);
    if (!self || cs_mutex_init(&self->listening) != CUSHARE_OK) {
        free(self);
        return cs_fail_memory();
    }
    self->service = (cs_service){stop, destroy};
    self->fixed.sharing = (cs_sharing){.context = context, .events = &events};
    cushare_status status = set_up(&self->fixed);
    if (status != CUSHARE_OK) {
        destroy(&self->service);
        return status;
    }
    *service = &self->service;
    return CUSHARE_OK;
}

cushare_status cs_directory_get(cushare_context *context, cs_directory **directory) {
    CS_TRY(cs_context_check(context));
    cs_service *service = NULL;
    CS_TRY(cs_context_service(context, CS_SERVICE_DIRECTORY, create, &service));
    *directory = &CS_CONTAINER(service, directory_state, service)->fixed;
    return CUSHARE_OK;
}
