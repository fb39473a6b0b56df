/* A session owns its peer, and belongs to its consumer. Its messages are handled on the setup
 * worker, with the monitor's lock held except while waiting for the driver.
 *
 *   AWAITING_WELCOME --welcome--> IMPORTING --ready--> READY
 *
 * Each offer becomes a mapping. One that is not usable waits for a mirror, or has failed the
 * consumer. A consumer that has failed or closed answers only pings. */
#include "session/handshake_client.h"
#include "memory/policy.h"

#include <inttypes.h>
#include <stdlib.h>

typedef enum session_state { AWAITING_WELCOME = 1, IMPORTING = 2, READY = 4 } session_state;

typedef struct session {
    cs_consumer *consumer;
    cs_peer *peer;
    cs_link *link; /* NULL for an orphaned buffer */
    session_state state;
    uint32_t cell;
    bool is_mirror_kept;
    cs_failure no_mirror; /* why not, if the owner has refused */
} session;

cs_peer *cs_peer_of_consumer(const cs_consumer *consumer) {
    return ((const session *)consumer->session)->peer;
}

uint32_t cs_handshake_index(const cs_consumer *consumer) {
    return ((const session *)consumer->session)->cell;
}

static bool is_buffer(const session *self) {
    return self->consumer->options.buffer_id != 0;
}

static cushare_status on_welcome(session *self, cs_message *message) {
    cs_welcome welcome;
    cs_welcome_take(message, &welcome);
    cs_peer_set_id(self->peer, welcome.reader_id);
    self->cell = welcome.cell;
    self->state = IMPORTING;
    cushare_status status = cs_consumer_meet_owner(self->consumer, message);
    if (status == CUSHARE_OK) {
        status = cs_consumer_adopt_doorbell(self->consumer, &welcome.doorbell);
    }
    cs_os_handle_close(&welcome.doorbell);
    return status;
}

static cs_owner_place owner_place(const session *self) {
    if (!self->link) {
        return CS_OWNER_GONE;
    }
    bool is_here =
        self->consumer->owner.process_id == self->consumer->context->settings.process_id &&
        cs_link_peer_pid(self->link) == uv_os_getpid();
    return is_here ? CS_OWNER_IN_PROCESS : CS_OWNER_ELSEWHERE;
}

static cs_importer importer_for(const session *self) {
    const cs_consumer *consumer = self->consumer;
    bool is_foreign = !is_buffer(self) && cs_context_has_importer(consumer->context) &&
                      !cs_context_on_device(consumer->context);
    return (cs_importer){consumer->context,
                         consumer->options.policy,
                         &consumer->owner,
                         owner_place(self),
                         cs_protection_for(consumer->options.protection, &consumer->owner),
                         is_foreign};
}

/* Without the lock. Tries each transport that has no reason against it yet. */
static cushare_status import(const session *self, cs_mapping *mapping, bool *needs_mirror) {
    const cs_consumer *consumer = self->consumer;
    const cs_offer *offer = &mapping->offer;
    cs_importer importer = importer_for(self);
    CS_TRY(cs_mapping_import_descriptions(mapping, consumer->context));
    if (consumer->options.is_hold_only) {
        /* A holder that maps nothing still wants something that outlives the owner. */
        *needs_mirror = !offer->data.kind->outlives_owner && !offer->mirror.kind && self->link &&
                        cs_policy_may_copy(&consumer->owner.policy);
        return CUSHARE_OK;
    }
    if (consumer->options.is_own) {
        return cs_region_borrow(consumer->context, &offer->data, &mapping->shared);
    }
    if (cs_mapping_try_zero_copy(mapping, &importer)) {
        return CUSHARE_OK;
    }
    CS_TRY(cs_staging_check_allowed(mapping, &importer));
    *needs_mirror = !cs_staging_can_import(mapping);
    return *needs_mirror ? CUSHARE_OK : cs_staging_import(mapping, &importer);
}

/* Keeps the thread's message. */
static cushare_status send_report(const session *self, const char *type, cushare_status status,
                                  const cs_import_report *report) {
    cs_failure cause = {CUSHARE_OK, ""};
    cs_failure_keep(&cause, status);
    if (self->link) {
        cs_message message;
        if (status == CUSHARE_OK) {
            cs_message_begin(&message, type);
        } else {
            cs_message_begin_error(&message, status);
            cs_message_put_text(&message, "type", "refused");
        }
        cs_import_report_put(&message, report);
        cs_link_send(self->link, &message);
    }
    return cs_failure_raise(&cause);
}

static cushare_status import_and_report(session *self, cs_mapping *mapping) {
    cs_consumer *consumer = self->consumer;
    cs_import_report report = {0};
    bool needs_mirror = false;
    cs_consumer_begin_import(consumer);
    cushare_status status = import(self, mapping, &needs_mirror);
    if (status == CUSHARE_OK && self->state == IMPORTING && self->link) {
        cs_importer importer = importer_for(self);
        status = cs_mapping_echo(mapping, &importer, self->cell, &report);
    }
    cs_consumer_end_import(consumer);
    if (status == CUSHARE_OK && !needs_mirror) {
        status = cs_consumer_enable_mapping(consumer, mapping);
    }
    if (cs_consumer_mapping_is_usable(mapping)) {
        cs_peer_choose(self->peer, &mapping->choice, self->state == READY);
        if (self->state == READY && !is_buffer(self)) {
            cs_mapping_drop_handles(mapping);
        }
    }
    report.choice = mapping->choice;
    report.has_kind_failed = mapping->has_kind_failed;
    return send_report(self, needs_mirror ? "need_mirror" : "imported", status, &report);
}

static cushare_status on_offer(session *self, cs_message *message) {
    cs_mapping *mapping = NULL;
    CS_TRY(cs_consumer_add_mapping(self->consumer, message, &mapping));
    return import_and_report(self, mapping);
}

static cs_mapping *mapping_named_in(const session *self, cs_message *message) {
    return cs_consumer_find_mapping(self->consumer, cs_segment_message_take(message));
}

static cushare_status on_mirror(session *self, cs_message *message) {
    cs_mapping *mapping = mapping_named_in(self, message);
    if (!mapping) {
        cs_message_require(message, false, "mirror");
        return cs_message_check(message);
    }
    bool is_awaited = !cs_consumer_mapping_is_usable(mapping);
    CS_TRY(cs_mirror_take(message, mapping, is_awaited));
    self->is_mirror_kept = self->is_mirror_kept || cs_message_number(message, "keep", 1);
    return is_awaited ? import_and_report(self, mapping) : CUSHARE_OK;
}

static cushare_status on_no_mirror(session *self, cs_message *message) {
    self->no_mirror.status = CUSHARE_OK;
    cs_failure_keep(&self->no_mirror, cs_message_raise(message));
    return CUSHARE_OK;
}

static cushare_status on_verify_failed(session *self, cs_message *message) {
    cs_mapping *mapping = mapping_named_in(self, message);
    cs_message_require(message, !self->consumer->options.is_own, "type");
    CS_TRY(cs_message_check(message));
    if (!mapping || !cs_consumer_mapping_is_usable(mapping)) {
        return CUSHARE_OK;
    }
    cs_consumer_disable_mapping(mapping);
    cs_mapping_reject(mapping, cs_message_text(message, "text"));
    return import_and_report(self, mapping);
}

static cushare_status on_ready(session *self, cs_message *message) {
    cs_consumer *consumer = self->consumer;
    uint64_t first = cs_ready_take(message);
    cs_mapping *mapping = cs_consumer_next_mapping(consumer, NULL);
    cs_message_require(
        message, mapping && (!is_buffer(self) || cs_consumer_mapping_is_usable(mapping)), "first");
    CS_TRY(cs_message_check(message));
    for (; mapping && !is_buffer(self); mapping = cs_consumer_next_mapping(consumer, mapping)) {
        if (cs_consumer_mapping_is_usable(mapping)) {
            cs_mapping_drop_handles(mapping);
        }
    }
    self->state = READY;
    cs_consumer_set_ready(consumer, first);
    return CUSHARE_OK;
}

typedef struct retire_ack {
    cs_job job;
    cs_link *link;
    uint32_t segment;
} retire_ack;

static void send_retire_ack(cs_job *job) {
    retire_ack *ack = CS_CONTAINER(job, retire_ack, job);
    cs_message message;
    cs_segment_message_begin(&message, "retired", ack->segment);
    cs_link_send(ack->link, &message);
    cs_link_unref(ack->link);
    free(ack);
}

static cushare_status on_retire(session *self, cs_message *message) {
    cs_mapping *mapping = mapping_named_in(self, message);
    cs_message_require(message,
                       !is_buffer(self) && !(mapping && cs_consumer_mapping_is_lent(mapping)),
                       "generation");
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
    /* Behind the unmapping, on the same worker. */
    cs_worker_post(self->consumer->context->reaper, &ack->job);
    return CUSHARE_OK;
}

static cushare_status on_error(session *self, cs_message *message) {
    (void)self;
    return cs_message_raise(message);
}

/* One of these in another state is nonsense. After the welcome, any other message is ignored, as a
 * later version's may be. */
static const struct {
    const char *type;
    unsigned states;
    cushare_status (*handle)(session *self, cs_message *message);
} transitions[] = {
    {"error", AWAITING_WELCOME | IMPORTING | READY, on_error},
    {"welcome", AWAITING_WELCOME, on_welcome},
    {"offer", IMPORTING | READY, on_offer},
    {"mirror", IMPORTING | READY, on_mirror},
    {"no_mirror", IMPORTING | READY, on_no_mirror},
    {"distrust", IMPORTING, on_verify_failed},
    {"ready", IMPORTING, on_ready},
    {"retire", IMPORTING | READY, on_retire},
};

static cushare_status step(session *self, cs_message *message) {
    for (size_t i = 0; i < CS_COUNT(transitions); i++) {
        if (cs_message_is(message, transitions[i].type)) {
            cs_message_require(message, transitions[i].states & self->state, "type");
            CS_TRY(cs_message_check(message));
            return transitions[i].handle(self, message);
        }
    }
    cs_message_require(message, self->state != AWAITING_WELCOME, "type");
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
    session *self = owner;
    if (self->link) {
        cs_link_close(self->link, CUSHARE_CLOSED);
    }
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
    self->state = link ? AWAITING_WELCOME : IMPORTING;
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
                        .buffer_id = options->buffer_id,
                        .client = options->client,
                        .max_held = options->max_held,
                        .capabilities = CS_OWN_CAPABILITIES,
                        .is_lossless = options->is_lossless,
                        .is_passive = options->is_hold_only || options->is_probe,
                        .is_own = options->is_own,
                        .doorbell = cs_monitor_doorbell(monitor)};
    cushare_status status = create(context, monitor, link, options, &attach.page, consumer);
    if (status == CUSHARE_OK) {
        cs_consumer_ref(*consumer);
        if (cs_link_is_started(link)) {
            cs_link_hand_over(link, &handler, (*consumer)->session, NULL);
        } else {
            cs_link_start(link, &handler, (*consumer)->session);
        }
        cs_message message;
        cs_message_begin(&message, "attach");
        cs_attach_put(&message, &attach);
        cs_link_send(link, &message);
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

cushare_status cs_handshake_adopt(cushare_context *context, cs_monitor *monitor, cs_message *export,
                                  const cs_attach_options *options, cs_consumer **consumer) {
    cs_handle page = CS_NO_HANDLE;
    CS_TRY(create(context, monitor, NULL, options, &page, consumer));
    cs_os_handle_close(&page);
    cs_consumer *made = *consumer;
    session *self = made->session;
    cs_consumer_set_link(made, CS_LINK_NONE);
    CS_TRY(cs_consumer_meet_owner(made, export));
    if ((made->owner.policy.traits & CS_TRAIT_ALIAS) &&
        cs_consumer_owner_state(made).status == CUSHARE_END) {
        return cs_fail(CUSHARE_END, "the creator has closed this alias, and may have reused its "
                                    "memory; ask it to export again");
    }
    CS_TRY(on_offer(self, export));
    self->state = READY;
    cs_consumer_set_ready(made, 1);
    return CUSHARE_OK;
}

void cs_handshake_ask_to_keep_mirror(cs_consumer *consumer) {
    session *self = consumer->session;
    if (cs_consumer_link(consumer) == CS_LINK_UP && !self->is_mirror_kept) {
        cs_import_report report = {.keeps_mirror = true};
        report.choice.segment = cs_consumer_next_mapping(consumer, NULL)->offer.shape.id;
        self->no_mirror.status = CUSHARE_OK;
        send_report(self, "need_mirror", CUSHARE_OK, &report);
    }
}

cushare_status cs_handshake_is_mirror_kept(const cs_consumer *consumer, bool *is_kept) {
    const session *self = consumer->session;
    *is_kept = self->is_mirror_kept;
    return *is_kept ? CUSHARE_OK : cs_failure_raise(&self->no_mirror);
}
