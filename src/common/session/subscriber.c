#include "session/subscriber.h"
#include "runtime/streams.h"

#include <inttypes.h>
#include <stdlib.h>

#define LAST_WRITE_TIMEOUT (10 * CS_SECOND)

void cs_subscriber_notify(cs_subscriber *subscriber) {
    cs_bell_prepare();
    cs_contact_ring(&subscriber->contact);
    cs_monitor_wake(subscriber->monitor);
}

static void stop_taking(cs_subscriber *subscriber) {
    if (subscriber->wishes.buffer_id) {
        cs_ring_advance(&subscriber->ring, 0);
    }
    cs_store32(&subscriber->ring.page->signals.ended, CS_ENDED_CLOSED);
    cs_subscriber_notify(subscriber);
}

void cs_subscriber_fail(cs_subscriber *subscriber, cushare_status status) {
    if (status != CUSHARE_OK) {
        cs_failure_keep(&subscriber->failure, status);
        stop_taking(subscriber);
    }
}

void cs_subscriber_check_health(cs_subscriber *subscriber) {
    cushare_status status = cs_own_health(subscriber->context);
    if (status != CUSHARE_OK) {
        /* It does not leave: the owner is to hear of this, and decide. */
        cs_failure_keep(&subscriber->failure, status);
        cs_store32(&subscriber->ring.page->signals.fault, 1);
        cs_subscriber_notify(subscriber);
    }
}

void cs_subscriber_ping(cs_subscriber *subscriber, cs_progress progress) {
    if (progress == CS_BUSY && cs_enquiry_is_due(&subscriber->pinged_at)) {
        cs_subscriber_check_health(subscriber);
        cs_contact_ping(&subscriber->contact);
    }
}

cushare_status cs_subscriber_owner_status(const cs_subscriber *subscriber) {
    const cs_signals *signals = subscriber->contact.signals;
    if (signals && cs_load32(&signals->fault)) {
        return CUSHARE_PEER_FAULT;
    }
    uint32_t ended = signals ? cs_load32(&signals->ended) : 0;
    if (ended) {
        return ended == CS_ENDED_CLOSED ? CUSHARE_END : CUSHARE_PEER_LOST;
    }
    return subscriber->is_gone ? CUSHARE_PEER_LOST : CUSHARE_OK;
}

bool cs_subscriber_is_frozen(const cs_subscriber *subscriber) {
    cushare_status owner = cs_subscriber_owner_status(subscriber);
    /* A creator that has just closed turns newcomers away, though its last write may yet land. */
    if (owner == CUSHARE_END && !subscriber->contact.link) {
        const cs_owner_page *page = subscriber->ring.owner;
        return cs_load32(&page->is_settled) ||
               cushare_now_ns() - subscriber->adopted_at > LAST_WRITE_TIMEOUT;
    }
    return subscriber->is_gone || owner == CUSHARE_PEER_FAULT;
}

cushare_status cs_subscriber_report(const cs_subscriber *subscriber, uint32_t held,
                                    cushare_connection *connection) {
    cushare_connection known = {.held = held, .dropped = subscriber->dropped};
    known.peer_status = subscriber->failure.status == CUSHARE_EVICTED
                            ? CUSHARE_EVICTED
                            : cs_subscriber_owner_status(subscriber);
    return cs_contact_report(&subscriber->contact, &known, connection);
}

cs_view *cs_subscriber_find_view(const cs_subscriber *subscriber, uint32_t generation) {
    for (cs_list *node = subscriber->views.previous; node != &subscriber->views;
         node = node->previous) {
        cs_view *view = CS_CONTAINER(node, cs_view, node);
        if (view->offer.generation == generation) {
            return view;
        }
    }
    return NULL;
}

static void destroy(cs_job *job) {
    cs_subscriber *subscriber = CS_CONTAINER(job, cs_subscriber, destroy_job);
    cushare_context *context = subscriber->context;
    cs_fences_close(&subscriber->fences);
    if (subscriber->ring.page) {
        cs_os_memory_unmap(subscriber->ring.page, sizeof *subscriber->ring.page);
    }
    if (subscriber->ring.owner) {
        cs_os_memory_unmap((void *)subscriber->ring.owner, sizeof *subscriber->ring.owner);
    }
    cs_os_handle_close(&subscriber->origin.page);
    cs_os_handle_close(&subscriber->contact.doorbell);
    cs_link_unref(subscriber->contact.link);
    cs_monitor_unref(subscriber->monitor);
    free(subscriber);
    cs_context_unref(context);
}

void cs_subscriber_unref(cs_subscriber *subscriber) {
    if (cs_add32(&subscriber->references, -1) == 0) {
        cs_worker_post(&subscriber->context->reaper, &subscriber->destroy_job);
    }
}

/* The link's end tells the owner that its memory is free of us, so it comes after the unmapping. */
static void hang_up(cs_job *job) {
    cs_subscriber *subscriber = CS_CONTAINER(job, cs_subscriber, finish_job);
    if (subscriber->contact.link) {
        cs_link_close(subscriber->contact.link, CUSHARE_CLOSED);
    }
    cs_subscriber_unref(subscriber);
}

static void finish(cs_job *job) {
    cs_subscriber *subscriber = CS_CONTAINER(job, cs_subscriber, finish_job);
    cushare_context *context = subscriber->context;
    cs_monitor_lock(subscriber->monitor);
    bool must_wait = subscriber->is_importing || !cs_fences_are_quiet(&subscriber->fences) ||
                     (cs_subscriber_count_draining(subscriber) > 0 &&
                      cs_device_check_health(&context->device) == CUSHARE_OK);
    cs_monitor_unlock(subscriber->monitor);
    if (must_wait) {
        cs_worker_post_at(&context->reaper, job, cs_poll_again_at(subscriber->waiting_since));
        return;
    }
    if (subscriber->has_unfenced_work) {
        cs_await_all_streams(context);
    }
    cs_monitor_lock(subscriber->monitor);
    CS_LIST_EACH(node, &subscriber->views) {
        cs_view_free(CS_CONTAINER(node, cs_view, node));
    }
    cs_list_init(&subscriber->views);
    cs_region_unref(&subscriber->snapshot);
    cs_monitor_unlock(subscriber->monitor);
    job->run = hang_up;
    cs_worker_post(&context->reaper, job);
}

void cs_subscriber_finish_if_unused(cs_subscriber *subscriber) {
    if (subscriber->is_closed && subscriber->loans == 0 && !subscriber->is_finishing) {
        subscriber->is_finishing = true;
        subscriber->waiting_since = cushare_now_ns();
        cs_worker_post(&subscriber->context->reaper, &subscriber->finish_job);
    }
}

void cs_subscriber_close(cs_subscriber *subscriber) {
    if (subscriber->claimed.view) {
        cs_loan claimed = subscriber->claimed;
        subscriber->claimed.view = NULL;
        cs_subscriber_abandon(subscriber, &claimed);
    }
    subscriber->is_closed = true;
    stop_taking(subscriber);
    if (subscriber->monitor->signals == &subscriber->ring.page->signals) {
        subscriber->monitor->signals = NULL;
    }
    cs_subscriber_finish_if_unused(subscriber);
}

static cushare_status create(cs_monitor *monitor, const cs_wishes *wishes, cs_handle *page,
                             cs_subscriber **subscriber) {
    cs_subscriber *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    cs_context_ref(monitor->context);
    made->context = monitor->context;
    made->monitor = cs_monitor_ref(monitor);
    made->references = 1;
    made->wishes = *wishes;
    made->wishes.name = NULL;
    made->origin.page = CS_NO_HANDLE;
    made->contact.doorbell = CS_NO_HANDLE;
    cs_list_init(&made->views);
    cs_job_init(&made->finish_job, finish);
    cs_job_init(&made->destroy_job, destroy);
    void *address = NULL;
    cushare_status status = cs_os_memory_create(sizeof(cs_reader_page), 0, page);
    if (status == CUSHARE_OK) {
        status = cs_os_memory_map(*page, sizeof(cs_reader_page), CS_MEMORY_POPULATE, &address);
    }
    if (status != CUSHARE_OK) {
        cs_os_handle_close(page);
        cs_subscriber_unref(made);
        return status;
    }
    made->ring.page = address;
    monitor->signals = &made->ring.page->signals;
    *subscriber = made;
    return CUSHARE_OK;
}

cushare_status cs_subscriber_attach(cs_monitor *monitor, cs_link *link, const cs_wishes *wishes,
                                    cs_subscriber **subscriber) {
    cs_handle page = CS_NO_HANDLE;
    cushare_status status = create(monitor, wishes, &page, subscriber);
    if (status != CUSHARE_OK) {
        cs_link_unref(link);
        return status;
    }
    cs_subscriber *made = *subscriber;
    made->contact.link = link;
    made->references++;
    cs_link_start(link, &cs_subscriber_handler, made);

    cs_message message;
    cs_message_begin(&message, "attach");
    if (wishes->name) {
        cs_message_put_text(&message, "name", wishes->name);
    } else {
        cs_message_put_number(&message, "id", wishes->buffer_id);
    }
    cs_message_put_number(&message, "lossless", wishes->is_lossless);
    cs_message_put_number(&message, "max_held", wishes->max_held);
    cs_message_put_number(&message, "bystander", wishes->is_hold_only || wishes->is_trial);
    cs_message_put_number(&message, "own", wishes->is_own);
    cs_message_put_handle(&message, "page", page);
    cs_message_put_handle(&message, "doorbell", monitor->doorbell);
    cs_link_send(link, &message);
    cs_os_handle_close(&page);
    return CUSHARE_OK;
}

static cs_progress check_ready(cs_waiter *waiter) {
    const cs_subscriber *subscriber = waiter->subject;
    if (subscriber->is_ready) {
        return CS_READY;
    }
    if (subscriber->failure.status != CUSHARE_OK) {
        return cs_waiter_end(waiter, cs_failure_raise(&subscriber->failure));
    }
    if (subscriber->is_gone) {
        return cs_waiter_end(waiter, cs_fail(CUSHARE_PEER_LOST, "the owner went during the trial"));
    }
    return CS_IDLE;
}

cushare_status cs_subscriber_await(cs_subscriber *subscriber, uint64_t deadline) {
    cs_waiter waiter = {.context = subscriber->context,
                        .monitor = subscriber->monitor,
                        .check = check_ready,
                        .subject = subscriber};
    cushare_status status = cs_wait(&waiter, deadline);
    if (status == CUSHARE_TIMEOUT) {
        return cs_fail(status,
                       "process %" PRId64 " did not %s in time; check that it is not stopped, or "
                       "allow longer",
                       cs_link_peer_pid(subscriber->contact.link),
                       subscriber->ring.owner ? "finish the trial" : "answer");
    }
    return status;
}

cushare_status cs_subscriber_adopt(cs_monitor *monitor, cs_message *grant, const cs_wishes *wishes,
                                   cs_subscriber **subscriber) {
    cs_handle page = CS_NO_HANDLE;
    CS_TRY(create(monitor, wishes, &page, subscriber));
    cs_os_handle_close(&page);
    cs_subscriber *made = *subscriber;
    made->is_gone = true;
    made->adopted_at = cushare_now_ns();
    CS_TRY(cs_subscriber_meet_owner(made, grant));
    if ((made->origin.policy.traits & CS_TRAIT_ALIAS) &&
        cs_subscriber_owner_status(made) == CUSHARE_END) {
        return cs_fail(CUSHARE_END, "the creator has closed this alias, and may have reused its "
                                    "memory; ask it to export again");
    }
    CS_TRY(cs_subscriber_take_offer(made, grant));
    made->is_ready = true;
    return CUSHARE_OK;
}
