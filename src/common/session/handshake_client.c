/* A session owns its peer, and belongs to its consumer. Its messages are handled on the setup
 * worker, with the monitor's lock held except while waiting for the driver.
 *
 *   AWAITING_WELCOME --welcome--> IMPORTING --ready--> READY
 *
 * Each offer becomes a mapping. One that is not usable waits for a mirror, or has failed the
 * consumer. A consumer that has failed or closed answers only pings. */
#include "session/handshake_client.h"

#include <inttypes.h>
#include <stdlib.h>

typedef enum session_state { AWAITING_WELCOME = 1, IMPORTING = 2, READY = 4 } session_state;

typedef struct session {
    cs_consumer *consumer;
    cs_peer *peer;
    cs_link *link;
    session_state state;
} session;

cs_peer *cs_peer_of_consumer(const cs_consumer *consumer) {
    return ((const session *)consumer->session)->peer;
}

static cushare_status on_welcome(session *self, cs_message *message) {
    self->state = IMPORTING;
    CS_TRY(cs_consumer_meet_owner(self->consumer, message));
    cs_peer_set_id(self->peer, self->consumer->welcome.reader_id);
    return CUSHARE_OK;
}

static cs_importer importer_for(const session *self) {
    const cs_consumer *consumer = self->consumer;
    cushare_context *context = consumer->context;
    const cs_owner_info *owner = &consumer->welcome.owner;
    bool is_here = owner->process_id == context->settings.process_id &&
                   cs_link_peer_pid(self->link) == uv_os_getpid();
    return (cs_importer){.context = context,
                         .policy = consumer->options.policy,
                         .owner = owner,
                         .owner_place = is_here ? CS_OWNER_IN_PROCESS : CS_OWNER_ELSEWHERE,
                         .protection = consumer->options.protection,
                         .is_foreign =
                             cs_context_has_importer(context) && !cs_context_on_device(context)};
}

/* Without the lock. Tries each transport that has no reason against it yet. */
static cushare_status import(const cs_importer *importer, cs_mapping *mapping, bool *needs_mirror) {
    CS_TRY(cs_mapping_import_descriptions(mapping, importer->context));
    if (cs_mapping_try_zero_copy(mapping, importer)) {
        return CUSHARE_OK;
    }
    CS_TRY(cs_staging_check_allowed(mapping, importer));
    *needs_mirror = !cs_staging_can_import(mapping);
    return *needs_mirror ? CUSHARE_OK : cs_staging_import(mapping, importer);
}

static cushare_status import_and_report(session *self, cs_mapping *mapping) {
    cs_consumer *consumer = self->consumer;
    cs_import_report report = {0};
    bool needs_mirror = false;
    cs_importer importer = importer_for(self);
    cs_consumer_begin_import(consumer);
    cushare_status status = import(&importer, mapping, &needs_mirror);
    if (status == CUSHARE_OK && self->state == IMPORTING) {
        status = cs_mapping_echo(mapping, &importer, consumer->welcome.reader_index, &report);
    }
    cs_consumer_end_import(consumer);
    if (status == CUSHARE_OK && !needs_mirror) {
        status = cs_consumer_enable_mapping(consumer, mapping);
    }
    if (cs_consumer_mapping_is_usable(mapping)) {
        cs_peer_choose(self->peer, &mapping->choice, self->state == READY);
        if (self->state == READY) {
            cs_mapping_drop_handles(mapping);
        }
    }
    report.choice = mapping->choice;
    report.has_kind_failed = mapping->has_kind_failed;
    const cs_message_type *type = needs_mirror ? &cs_need_mirror_message : &cs_imported_message;
    /* A send that fails would replace the thread's message. */
    cs_failure cause = {CUSHARE_OK, ""};
    cs_failure_keep(&cause, status);
    if (status != CUSHARE_OK) {
        type = &cs_refused_message;
        report.status = status;
        report.text = cause.message;
    }
    cs_send_packed(self->link, type, &report);
    return cs_failure_raise(&cause);
}

static cushare_status on_offer(session *self, cs_message *message) {
    cs_mapping *mapping = NULL;
    CS_TRY(cs_consumer_add_mapping(self->consumer, message, &mapping));
    return import_and_report(self, mapping);
}

static cushare_status on_mirror(session *self, cs_message *message) {
    cs_mirror_offer mirror;
    cs_message_unpack(message, &cs_mirror_message, &mirror);
    cs_mapping *mapping = cs_consumer_find_mapping(self->consumer, mirror.segment);
    cs_message_require(message, mapping && !cs_consumer_mapping_is_usable(mapping), "segment");
    cushare_status status = cs_message_check(message);
    if (mapping && status == CUSHARE_OK) {
        status = cs_mirror_accept(&mirror, mapping);
    }
    cs_memory_handle_free(&mirror.memory);
    return mapping && status == CUSHARE_OK ? import_and_report(self, mapping) : status;
}

static cushare_status on_echo_failed(session *self, cs_message *message) {
    cs_segment_notice notice;
    CS_TRY(cs_message_unpack(message, &cs_echo_failed_message, &notice));
    cs_mapping *mapping = cs_consumer_find_mapping(self->consumer, notice.segment);
    if (!mapping || !cs_consumer_mapping_is_usable(mapping)) {
        return CUSHARE_OK;
    }
    cs_consumer_disable_mapping(mapping);
    cs_mapping_reject(mapping, notice.text);
    return import_and_report(self, mapping);
}

static cushare_status on_ready(session *self, cs_message *message) {
    cs_consumer *consumer = self->consumer;
    cs_ready ready;
    CS_TRY(cs_message_unpack(message, &cs_ready_message, &ready));
    cs_mapping *mapping = cs_consumer_next_mapping(consumer, NULL);
    cs_message_require(message, mapping && ready.first > 0, "first");
    CS_TRY(cs_message_check(message));
    for (; mapping; mapping = cs_consumer_next_mapping(consumer, mapping)) {
        if (cs_consumer_mapping_is_usable(mapping)) {
            cs_mapping_drop_handles(mapping);
        }
    }
    self->state = READY;
    cs_consumer_set_ready(consumer, ready.first);
    return CUSHARE_OK;
}

typedef struct retire_ack {
    cs_job job;
    cs_link *link;
    uint32_t segment;
} retire_ack;

static void send_retire_ack(cs_job *job) {
    retire_ack *ack = CS_CONTAINER(job, retire_ack, job);
    cs_send_packed(ack->link, &cs_retired_message, &(cs_segment_notice){ack->segment});
    cs_link_unref(ack->link);
    free(ack);
}

static cushare_status on_retire(session *self, cs_message *message) {
    cs_segment_notice notice;
    CS_TRY(cs_message_unpack(message, &cs_retire_message, &notice));
    cs_mapping *mapping = cs_consumer_find_mapping(self->consumer, notice.segment);
    cs_message_require(message, !mapping || !cs_consumer_mapping_is_lent(mapping), "segment");
    CS_TRY(cs_message_check(message));
    if (!mapping) {
        return CUSHARE_OK;
    }
    retire_ack *ack = malloc(sizeof *ack);
    if (!ack) {
        return cs_fail_memory();
    }
    cs_job_init(&ack->job, send_retire_ack);
    ack->link = cs_link_ref(self->link);
    ack->segment = mapping->offer.shape.id;
    cs_consumer_remove_mapping(mapping);
    /* The reaper runs its jobs in order, so the answer goes after the unmapping. */
    cs_worker_post(self->consumer->context->reaper, &ack->job);
    return CUSHARE_OK;
}

static cushare_status on_error(session *self, cs_message *message) {
    (void)self;
    return cs_message_raise(message);
}

/* Any other message, or one of these in another state, is a protocol error. */
static const struct {
    const char *type;
    unsigned states;
    cushare_status (*handle)(session *self, cs_message *message);
} transitions[] = {
    {"error", AWAITING_WELCOME | IMPORTING | READY, on_error},
    {"welcome", AWAITING_WELCOME, on_welcome},
    {"offer", IMPORTING | READY, on_offer},
    {"mirror", IMPORTING | READY, on_mirror},
    {"echo_failed", IMPORTING, on_echo_failed},
    {"ready", IMPORTING, on_ready},
    {"retire", IMPORTING | READY, on_retire},
};

static cushare_status step(session *self, cs_message *message) {
    for (size_t i = 0; i < CS_COUNT(transitions); i++) {
        if ((transitions[i].states & self->state) && cs_message_is(message, transitions[i].type)) {
            return transitions[i].handle(self, message);
        }
    }
    cs_message_require(message, false, "type");
    return cs_message_check(message);
}

static void on_message(void *owner, cs_link *link, cs_message *message) {
    session *self = owner;
    cs_consumer *consumer = self->consumer;
    cs_monitor_lock(consumer->monitor);
    if (cs_message_is(message, "ping")) {
        cs_consumer_check_for_fault(consumer);
        cs_link_say(link, "pong");
    } else if (cs_message_is(message, "pong")) {
        cs_peer_note_pong(self->peer);
    } else if (!cs_consumer_is_closed(consumer) && cs_consumer_check(consumer) == CUSHARE_OK) {
        cs_consumer_fail(consumer, step(self, message));
        cs_monitor_wake(consumer->monitor);
    }
    cs_monitor_unlock(consumer->monitor);
}

static void on_end(void *owner, cs_link *link, cushare_status why) {
    cs_consumer *consumer = ((session *)owner)->consumer;
    bool is_cut = why != CUSHARE_PEER_LOST && why != CUSHARE_CLOSED;
    (void)link;
    cs_monitor_lock(consumer->monitor);
    cs_consumer_fail(consumer, is_cut ? why : CUSHARE_OK);
    cs_consumer_set_link(consumer, is_cut ? CS_LINK_CUT : CS_LINK_DOWN);
    cs_monitor_unlock(consumer->monitor);
    cs_consumer_unref(consumer);
}

static void hang_up(void *owner) {
    cs_link_close(((session *)owner)->link, CUSHARE_CLOSED);
}

static void destroy(void *owner) {
    cs_peer_destroy(((session *)owner)->peer);
    free(owner);
}

static cushare_status create(cushare_context *context, cs_monitor *monitor, cs_link *link,
                             const cs_attach_options *options, cs_handle *page,
                             cs_consumer **consumer) {
    static const cs_consumer_events events = {hang_up, destroy};
    session *self = calloc(1, sizeof *self);
    if (!self) {
        return cs_fail_memory();
    }
    self->link = link;
    self->state = AWAITING_WELCOME;
    cushare_status status = cs_peer_create(context, link, &self->peer);
    if (status == CUSHARE_OK) {
        status =
            cs_consumer_create(context, monitor, options, &events, self, page, &self->consumer);
    }
    if (status != CUSHARE_OK) {
        destroy(self);
        return status;
    }
    *consumer = self->consumer;
    return CUSHARE_OK;
}

cushare_status cs_handshake_attach(cushare_context *context, cs_monitor *monitor, cs_link *link,
                                   const char *name, const cs_attach_options *options,
                                   cs_consumer **consumer) {
    static const cs_link_handler handler = {on_message, on_end, true};
    cs_attach attach = {.name = name,
                        .client = options->client,
                        .max_held = options->max_held,
                        .acknowledges = options->acknowledges,
                        .is_lossless = options->is_lossless,
                        .is_probe = options->is_probe,
                        .doorbell = cs_monitor_doorbell(monitor)};
    cushare_status status = create(context, monitor, link, options, &attach.page, consumer);
    if (status == CUSHARE_OK) {
        cs_consumer_ref(*consumer);
        if (cs_link_is_started(link)) {
            cs_link_hand_over(link, &handler, (*consumer)->session, NULL);
        } else {
            cs_link_start(link, &handler, (*consumer)->session);
        }
        cs_send_packed(link, &cs_attach_message, &attach);
        cs_os_handle_close(&attach.page);
    }
    cs_link_unref(link);
    return status;
}

static cs_progress check_ready(cs_waiter *waiter) {
    const cs_consumer *consumer = waiter->subject;
    if (cs_consumer_is_ready(consumer)) {
        return CS_READY;
    }
    cushare_status status = cs_consumer_check(consumer);
    if (status == CUSHARE_OK && cs_consumer_link(consumer) != CS_LINK_UP) {
        status = cs_fail(CUSHARE_PEER_LOST, "the owner went during the trial");
    }
    return status == CUSHARE_OK ? CS_IDLE : cs_waiter_end(waiter, status);
}

cushare_status cs_handshake_await(cs_consumer *consumer, uint64_t deadline) {
    const session *self = consumer->session;
    cs_waiter waiter = {.context = consumer->context,
                        .monitor = consumer->monitor,
                        .check = check_ready,
                        .subject = consumer};
    cushare_status status = cs_wait(&waiter, deadline);
    if (status == CUSHARE_TIMEOUT) {
        return cs_fail(status,
                       "process %" PRId64
                       " did not %s in time; check that it is not stopped, or allow longer",
                       cs_peer_pid(self->peer),
                       self->state == AWAITING_WELCOME ? "answer" : "finish the trial");
    }
    return status;
}
