/* A session owns its peer and, once admitted, a member of the ring. Its messages are handled on the
 * setup worker, with the monitor's lock held except while waiting for the driver.
 *
 *   ATTACHING --attach--> IMPORTING --every offer answered--> READY
 *       |                     |
 *       +------a failure------+--> TURNED_AWAY
 *
 * While IMPORTING, each echo is checked. A READY reader that fails keeps its link, so that what it
 * holds stays protected. */
#include "session/handshake_server.h"
#include "memory/choice.h"

#include <inttypes.h>
#include <stdlib.h>

typedef enum session_state {
    ATTACHING = 1,
    IMPORTING = 2,
    READY = 4,
    TURNED_AWAY = 8
} session_state;

typedef struct session {
    cs_producer *producer;
    cs_peer *peer;
    cs_link *link;
    cs_member *member; /* NULL until it is admitted */
    session_state state;
} session;

static cushare_status admit(session *self, cs_message *message, cs_attach *attach) {
    cs_producer *producer = self->producer;
    CS_TRY(cs_message_unpack(message, &cs_attach_message, attach));
    cs_peer_set_program(self->peer, attach->program);
    CS_TRY(cs_producer_check_open(producer));
    if (cs_producer_check(producer) != CUSHARE_OK) {
        return cs_fail(CUSHARE_PEER_FAULT, "the owner has failed: %s", cushare_last_error());
    }
    return cs_members_admit(producer->members, attach, self->peer, &self->member);
}

static cushare_status make_room(cs_producer *producer) {
    if (cs_members_reserved_slots(producer->members) >
        cs_ring_segments_current(producer->segments)->shape.slots) {
        cs_monitor_unlock(producer->monitor);
        cushare_status status = cs_ring_segments_grow(producer->segments, 0);
        cs_monitor_lock(producer->monitor);
        CS_TRY(status);
    }
    return cs_producer_check_open(producer);
}

static cushare_status on_attach(session *self, cs_message *message) {
    cs_producer *producer = self->producer;
    cs_attach attach;
    cushare_status status = admit(self, message, &attach);
    cs_os_handle_close(&attach.page);
    cs_os_handle_close(&attach.doorbell);
    cs_os_handle_close(&attach.activity.page);
    CS_TRY(status);
    CS_TRY(make_room(producer));

    const cushare_context *context = producer->context;
    cs_welcome welcome = {.owner = {.process_id = context->settings.process_id,
                                    .cuda_context = cs_device_address(context->device.cuda_context),
                                    .policy = producer->plan.policy,
                                    .uuid = context->device.uuid},
                          .program = context->settings.program,
                          .epoch = producer->epoch,
                          .pattern = producer->plan.pattern,
                          .reader_id = self->member->id,
                          .reader_index = self->member->index,
                          .page = producer->page,
                          .doorbell = cs_monitor_doorbell(producer->monitor)};
    cs_member_begin_joining(self->member);
    cs_send_packed(self->link, &cs_welcome_message, &welcome);
    if (cs_ring_is_elastic(&producer->plan)) {
        cs_os_handle_close(&producer->page);
    }
    self->state = IMPORTING;
    cs_ring_segments_offer_all(producer->segments, self->member);
    return CUSHARE_OK;
}

static const cs_ring_segment *answered_segment(const session *self, uint32_t id) {
    return cs_ring_segments_answered(self->producer->segments, self->member, id);
}

static bool has_echo_arrived(const session *self, const cs_ring_segment *segment,
                             const unsigned char *echo) {
    cs_producer *producer = self->producer;
    cs_region *region = cs_region_ref(segment->data);
    cs_monitor_unlock(producer->monitor);
    bool has_arrived = cs_region_check_echo(region, self->member->index, echo) == CUSHARE_OK;
    cs_note_import(producer->context, cs_region_kind(region), has_arrived);
    cs_region_unref(&region);
    cs_monitor_lock(producer->monitor);
    return has_arrived;
}

static cushare_status on_imported(session *self, cs_message *message) {
    cs_import_report report;
    CS_TRY(cs_message_unpack(message, &cs_imported_message, &report));
    uint32_t id = report.choice.segment;
    const cs_ring_segment *segment = answered_segment(self, id);
    if (segment && self->state == IMPORTING && report.has_echo &&
        !has_echo_arrived(self, segment, report.echo)) {
        cs_send_packed(self->link, &cs_echo_failed_message,
                       &(cs_segment_notice){id, cushare_last_error()});
    } else if (answered_segment(self, id)) {
        cs_ring_segments_note_imported(self->producer->segments, self->member, &report.choice);
        cs_peer_choose(self->peer, &report.choice, self->state == READY);
    }
    return CUSHARE_OK;
}

/* Gives the segment that the report is about, or NULL. */
static const cs_ring_segment *note_failed_import(session *self, const cs_import_report *report) {
    const cs_ring_segment *segment = answered_segment(self, report->choice.segment);
    if (segment && report->has_kind_failed) {
        cs_note_import(self->producer->context, cs_region_kind(segment->data), false);
    }
    return segment;
}

static void send_mirror(session *self, const cs_ring_segment *segment) {
    cs_mirror_offer offer = {segment->shape.id, *cs_region_handle(segment->mirror),
                             segment->why_unpinned};
    cs_ring_segments_note_reads_mirror(segment, self->member);
    cs_producer_backfill(self->producer);
    cs_send_packed(self->link, &cs_mirror_message, &offer);
    if (cs_ring_is_elastic(&self->producer->plan)) {
        cs_region_close_handle(segment->mirror);
    }
}

static cushare_status on_need_mirror(session *self, cs_message *message) {
    cs_producer *producer = self->producer;
    cs_import_report report;
    CS_TRY(cs_message_unpack(message, &cs_need_mirror_message, &report));
    const cs_ring_segment *segment = note_failed_import(self, &report);
    CS_TRY(cs_message_check_that(message, !segment || !cs_region_kind(segment->data)->is_on_host,
                                 "type"));
    if (segment && !segment->mirror) {
        CS_TRY(cs_producer_make_mirror(producer, report.choice.segment));
        segment = answered_segment(self, report.choice.segment);
    }
    if (segment) {
        send_mirror(self, segment);
    } else if (self->state == READY && !cs_ring_segments_current(producer->segments)) {
        /* The reader gets "retire" for a retired segment, but nothing for one freed on closing. */
        return cs_fail(CUSHARE_PEER_LOST,
                       "the writer closed before its last frame could be staged");
    }
    return CUSHARE_OK;
}

static cushare_status on_error(session *self, cs_message *message) {
    cs_log(self->producer->context, CUSHARE_LOG_WARNING, self->producer->plan.name,
           "process %" PRId64 " cannot read: %s", cs_peer_pid(self->peer),
           cs_message_text(message, "text"));
    cs_producer_note_refusal(self->producer, cs_message_raise(message));
    cs_member_depart(self->member, false);
    return CUSHARE_OK;
}

static cushare_status on_refused(session *self, cs_message *message) {
    cs_import_report report;
    CS_TRY(cs_message_unpack(message, &cs_refused_message, &report));
    note_failed_import(self, &report);
    return on_error(self, message);
}

static cushare_status on_retired(session *self, cs_message *message) {
    cs_segment_notice notice;
    CS_TRY(cs_message_unpack(message, &cs_retired_message, &notice));
    cs_ring_segments_note_unmapped(self->producer->segments, self->member, notice.segment);
    return CUSHARE_OK;
}

static cushare_status on_ping(session *self, cs_message *message) {
    (void)message;
    cs_producer_fail(self->producer, cs_device_check_health(&self->producer->context->device));
    cs_link_say(self->link, "pong");
    return CUSHARE_OK;
}

static cushare_status on_pong(session *self, cs_message *message) {
    (void)message;
    cs_peer_note_pong(self->peer);
    cs_ring_segments_offer_deferred(self->producer->segments, self->member);
    return CUSHARE_OK;
}

/* Any other message is ignored. */
static const struct {
    const char *type;
    unsigned states;
    cushare_status (*handle)(session *self, cs_message *message);
} transitions[] = {
    {"attach", ATTACHING, on_attach},
    {"imported", IMPORTING | READY, on_imported},
    {"need_mirror", IMPORTING | READY, on_need_mirror},
    {"refused", IMPORTING | READY, on_refused},
    {"error", IMPORTING | READY, on_error},
    {"retired", IMPORTING | READY, on_retired},
    {"ping", IMPORTING | READY, on_ping},
    {"pong", IMPORTING | READY, on_pong},
};

static cushare_status become_ready_if_answered(session *self) {
    const cs_segment_table *segments = self->producer->segments;
    /* A closed owner may have freed the memory whose offer was still open. */
    if (!cs_ring_segments_current(segments)) {
        return cs_producer_check_open(self->producer);
    }
    if (cs_member_get_state(self->member) == CS_MEMBER_JOINING &&
        !cs_ring_segments_are_awaiting(segments, self->member)) {
        cs_ready ready = {cs_member_finish_joining(self->member)};
        cs_send_packed(self->link, &cs_ready_message, &ready);
        self->state = READY;
    }
    return CUSHARE_OK;
}

static cushare_status step(session *self, cs_message *message) {
    for (size_t i = 0; i < CS_COUNT(transitions); i++) {
        if ((transitions[i].states & self->state) && cs_message_is(message, transitions[i].type)) {
            CS_TRY(transitions[i].handle(self, message));
            break;
        }
    }
    return self->state == IMPORTING ? become_ready_if_answered(self) : CUSHARE_OK;
}

static void turn_away(session *self, cushare_status status) {
    cs_log(self->producer->context, CUSHARE_LOG_WARNING, self->producer->plan.name,
           "turning process %" PRId64 " away: %s", cs_peer_pid(self->peer), cushare_last_error());
    cs_link_send_error(self->link, status);
    if (self->state != READY || status == CUSHARE_PROTOCOL) {
        cs_link_close(self->link, status);
        self->state = TURNED_AWAY;
    }
    if (self->member) {
        cs_member_depart(self->member, false);
    }
}

static void on_message(void *owner, cs_link *link, cs_message *message) {
    session *self = owner;
    cs_monitor *monitor = self->producer->monitor;
    (void)link;
    cs_monitor_lock(monitor);
    cushare_status status = step(self, message);
    if (status != CUSHARE_OK) {
        turn_away(self, status);
    }
    cs_monitor_wake(monitor);
    cs_monitor_unlock(monitor);
}

static void leave_ring(session *self, cushare_status why) {
    bool died = cs_member_is_reading(self->member) && why != CUSHARE_CLOSED;
    if (died) {
        cs_log(self->producer->context, CUSHARE_LOG_WARNING, self->producer->plan.name,
               "lost %s: %s", cs_member_title(self->member).text, cushare_last_error());
    }
    cs_member_depart(self->member, died);
    cs_producer_remove(self->producer, self->member, why != CUSHARE_PEER_LOST);
}

static void on_end(void *owner, cushare_status why) {
    session *self = owner;
    cs_producer *producer = self->producer;
    if (self->member) {
        cs_monitor_lock(producer->monitor);
        leave_ring(self, why);
        cs_monitor_unlock(producer->monitor);
    }
    cs_peer_destroy(self->peer);
    free(self);
    cs_producer_unref(producer);
}

cushare_status cs_handshake_serve(cs_producer *producer, cs_link *link, cs_message *attach) {
    static const cs_link_handler handler = {on_message, on_end, true};
    session *self = calloc(1, sizeof *self);
    if (!self ||
        cs_peer_create(producer->context, link, producer->plan.name, &self->peer) != CUSHARE_OK) {
        free(self);
        return cs_fail_memory();
    }
    cs_producer_ref(producer);
    self->producer = producer;
    self->link = link;
    self->state = ATTACHING;
    cs_link_hand_over(link, &handler, self, attach);
    return CUSHARE_OK;
}
