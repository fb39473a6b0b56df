/* A session has no state but its consumer. Its messages are handled on the setup worker, with the
 * monitor's lock held except while waiting for the driver.
 *
 *   AWAITING_WELCOME --welcome--> IMPORTING --ready--> READY
 *
 * Each offer becomes a mapping. One that is not usable waits for a mirror, or has failed the
 * consumer. A consumer that has failed or closed answers only pings. */
#include "session/handshake_client.h"

#include <inttypes.h>
#include <stdlib.h>

typedef enum session_state { AWAITING_WELCOME = 1, IMPORTING = 2, READY = 4 } session_state;

static session_state state_of(const cs_consumer *consumer) {
    return cs_consumer_is_ready(consumer) ? READY
           : consumer->welcome.epoch      ? IMPORTING
                                          : AWAITING_WELCOME;
}

static cs_importer importer_for(const cs_consumer *consumer) {
    cushare_context *context = consumer->context;
    const cs_owner_info *owner = &consumer->welcome.owner;
    bool is_here = owner->process_id == context->settings.process_id &&
                   cs_peer_pid(consumer->owner) == uv_os_getpid();
    return (cs_importer){.context = context,
                         .policy = consumer->options.policy,
                         .owner = owner,
                         .owner_location = is_here ? CS_OWNER_IN_PROCESS : CS_OWNER_ELSEWHERE,
                         .protection = consumer->options.protection,
                         .is_foreign =
                             cs_context_has_importer(context) && !cs_context_on_device(context)};
}

/* Without the lock. Tries each transport that has no reason against it yet. */
static cushare_status import(const cs_importer *importer, cs_mapping *mapping, bool *needs_mirror) {
    if (!mapping->descriptions) {
        CS_TRY(cs_region_import(importer->context, &mapping->offer.descriptions,
                                CS_MEMORY_READ_ONLY, &mapping->descriptions));
    }
    return cs_mapping_try_zero_copy(mapping, importer)
               ? CUSHARE_OK
               : cs_staging_import(mapping, importer, needs_mirror);
}

static cushare_status import_and_report(cs_consumer *consumer, cs_mapping *mapping) {
    cs_import_report report = {0};
    bool needs_mirror = false;
    bool is_ready = state_of(consumer) == READY;
    cs_importer importer = importer_for(consumer);
    cs_consumer_begin_import(consumer);
    cushare_status status = import(&importer, mapping, &needs_mirror);
    if (status == CUSHARE_OK && !is_ready) {
        status = cs_mapping_echo(mapping, &importer, consumer->welcome.reader_index, &report);
    }
    cs_consumer_end_import(consumer);
    mapping->offer.why_unpinned = NULL;
    if (status == CUSHARE_OK && !needs_mirror) {
        status = cs_consumer_enable_mapping(consumer, mapping);
    }
    if (mapping->is_usable) {
        cs_peer_choose(consumer->owner, &mapping->choice, is_ready);
        if (is_ready) {
            cs_offer_close_handles(&mapping->offer);
        }
    }
    report.choice = mapping->choice;
    report.has_kind_failed = mapping->has_kind_failed;
    const cs_message_type *type = needs_mirror ? &cs_need_mirror_message : &cs_imported_message;
    if (status != CUSHARE_OK) {
        type = &cs_refused_message;
        report.status = status;
        report.text = cushare_last_error();
    }
    CS_KEEPING_ERROR(cs_send_packed(cs_peer_link(consumer->owner), type, &report));
    return status;
}

static cushare_status on_offer(cs_consumer *consumer, cs_message *message) {
    cs_mapping *mapping = NULL;
    CS_TRY(cs_consumer_add_mapping(consumer, message, &mapping));
    return import_and_report(consumer, mapping);
}

static cushare_status on_mirror(cs_consumer *consumer, cs_message *message) {
    cs_mirror_offer mirror;
    cs_message_unpack(message, &cs_mirror_message, &mirror);
    cs_mapping *mapping = cs_consumer_find_mapping(consumer, mirror.segment);
    cushare_status status =
        cs_message_check_that(message, mapping && !mapping->is_usable, "segment");
    if (mapping && status == CUSHARE_OK) {
        status = cs_mirror_accept(&mirror, mapping);
    }
    cs_memory_handle_free(&mirror.memory);
    return mapping && status == CUSHARE_OK ? import_and_report(consumer, mapping) : status;
}

static cushare_status on_echo_failed(cs_consumer *consumer, cs_message *message) {
    cs_segment_notice notice;
    CS_TRY(cs_message_unpack(message, &cs_echo_failed_message, &notice));
    cs_mapping *mapping = cs_consumer_find_mapping(consumer, notice.segment);
    if (!mapping || !mapping->is_usable) {
        return CUSHARE_OK;
    }
    CS_ASSERT(mapping->loans == 0);
    mapping->is_usable = false;
    cs_mapping_reject(mapping, notice.text);
    return import_and_report(consumer, mapping);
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

static cushare_status on_retire(cs_consumer *consumer, cs_message *message) {
    cs_segment_notice notice;
    CS_TRY(cs_message_unpack(message, &cs_retire_message, &notice));
    cs_mapping *mapping = cs_consumer_find_mapping(consumer, notice.segment);
    CS_TRY(cs_message_check_that(message, !mapping || mapping->loans == 0, "segment"));
    if (!mapping) {
        return CUSHARE_OK;
    }
    retire_ack *ack = malloc(sizeof *ack);
    if (!ack) {
        return cs_fail_memory();
    }
    cs_job_init(&ack->job, send_retire_ack);
    ack->link = cs_link_ref(cs_peer_link(consumer->owner));
    ack->segment = mapping->offer.shape.id;
    cs_consumer_remove_mapping(consumer, mapping);
    /* The reaper runs its jobs in order, so the answer goes after the unmapping. */
    cs_worker_post(consumer->context->reaper, &ack->job);
    return CUSHARE_OK;
}

static cushare_status on_error(cs_consumer *consumer, cs_message *message) {
    (void)consumer;
    return cs_message_raise(message);
}

/* Any other message, or one of these in another state, is a protocol error. */
static const struct {
    const char *type;
    unsigned states;
    cushare_status (*handle)(cs_consumer *consumer, cs_message *message);
} transitions[] = {
    {"error", AWAITING_WELCOME | IMPORTING | READY, on_error},
    {"welcome", AWAITING_WELCOME, cs_consumer_meet_owner},
    {"offer", IMPORTING | READY, on_offer},
    {"mirror", IMPORTING | READY, on_mirror},
    {"echo_failed", IMPORTING, on_echo_failed},
    {"ready", IMPORTING, cs_consumer_become_ready},
    {"retire", IMPORTING | READY, on_retire},
};

static cushare_status step(cs_consumer *consumer, cs_message *message) {
    for (size_t i = 0; i < CS_COUNT(transitions); i++) {
        if ((transitions[i].states & state_of(consumer)) &&
            cs_message_is(message, transitions[i].type)) {
            return transitions[i].handle(consumer, message);
        }
    }
    return cs_message_check_that(message, false, "type");
}

/* A writer that joins an inbox or a server would wait for the end of a trial that has failed. */
static void report_failed_trial(const cs_consumer *consumer, cushare_status status) {
    if (status != CUSHARE_OK && consumer->options.activity.page && state_of(consumer) != READY) {
        cs_link_send_error(cs_peer_link(consumer->owner), status);
    }
}

static void on_message(void *owner, cs_link *link, cs_message *message) {
    cs_consumer *consumer = owner;
    cs_monitor_lock(consumer->monitor);
    if (cs_message_is(message, "ping")) {
        cs_consumer_check_for_fault(consumer);
        cs_link_say(link, "pong");
    } else if (cs_message_is(message, "pong")) {
        cs_peer_note_pong(consumer->owner);
    } else if (!cs_consumer_is_closed(consumer) && cs_consumer_check(consumer) == CUSHARE_OK) {
        cushare_status status = step(consumer, message);
        report_failed_trial(consumer, status);
        cs_consumer_fail(consumer, status);
        cs_monitor_wake(consumer->monitor);
    }
    cs_monitor_unlock(consumer->monitor);
}

/* The owner is about to reuse this reader's slots, or to give its unread frames to the next. */
static void on_cutting(void *owner, cushare_status why) {
    cs_consumer *consumer = owner;
    cs_monitor_lock(consumer->monitor);
    cs_consumer_fail(consumer, why);
    cs_consumer_set_link(consumer, CS_LINK_CUT);
    cs_monitor_unlock(consumer->monitor);
}

static void on_end(void *owner, cushare_status why) {
    cs_consumer *consumer = owner;
    bool is_cut = why != CUSHARE_PEER_LOST && why != CUSHARE_CLOSED;
    cs_monitor_lock(consumer->monitor);
    cs_consumer_fail(consumer, is_cut ? why : CUSHARE_OK);
    is_cut = is_cut || cs_consumer_link(consumer) == CS_LINK_CUT;
    cs_consumer_set_link(consumer, is_cut ? CS_LINK_CUT : CS_LINK_DOWN);
    cs_monitor_unlock(consumer->monitor);
    cs_consumer_unref(consumer);
}

cushare_status cs_handshake_attach(cushare_context *context, cs_monitor *monitor, cs_link *link,
                                   const char *name, const cs_attach_options *options,
                                   cs_consumer **consumer) {
    static const cs_link_handler handler = {on_message, on_end, true, .cutting = on_cutting};
    cs_attach attach = {.name = name,
                        .program = context->settings.program,
                        .takes_parts = options->takes_parts,
                        .max_held = options->max_held,
                        .acknowledges = options->acknowledges,
                        .is_lossless = options->is_lossless,
                        .is_probe = options->is_probe,
                        .is_on_host = !cs_context_on_device(context),
                        .page = CS_NO_HANDLE,
                        .doorbell = cs_monitor_doorbell(monitor),
                        .activity = {.is_offered = options->activity.page != NULL,
                                     .index = options->activity.index,
                                     .page = options->activity.handle}};
    cushare_status status =
        cs_consumer_create(context, monitor, options, link, name, &attach.page, consumer);
    if (status == CUSHARE_OK) {
        cs_consumer_ref(*consumer);
        cs_link_start(link, &handler, *consumer);
        cs_send_packed(link, &cs_attach_message, &attach);
    }
    cs_os_handle_close(&attach.page);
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
    cushare_status status =
        cs_wait_until(consumer->context, consumer->monitor, check_ready, consumer, deadline);
    if (status == CUSHARE_TIMEOUT) {
        return cs_fail(status,
                       "process %" PRId64
                       " did not %s in time; check that it is not stopped, or allow longer",
                       cs_peer_pid(consumer->owner),
                       state_of(consumer) == AWAITING_WELCOME ? "answer" : "finish the trial");
    }
    return status;
}
