#include "session/publisher.h"
#include "runtime/streams.h"

#include <stdlib.h>

void cs_publisher_notify(cs_publisher *publisher) {
    cs_bell_prepare();
    CS_LIST_EACH(node, &publisher->peers) {
        cs_contact_ring(&CS_PEER_AT(node)->contact);
    }
    cs_monitor_wake(publisher->monitor);
}

void cs_publisher_end(cs_publisher *publisher) {
    publisher->has_ended = true;
    cs_store32(&publisher->ring.page->signals.ended,
               publisher->is_aborted ? CS_ENDED_ABORTED : CS_ENDED_CLOSED);
    cs_publisher_notify(publisher);
}

void cs_publisher_fail(cs_publisher *publisher, cushare_status status) {
    if (status != CUSHARE_OK) {
        cs_failure_keep(&publisher->failure, status);
        cs_store32(&publisher->ring.page->signals.fault, 1);
        cs_publisher_notify(publisher);
    }
}

cushare_status cs_publisher_examine(cs_publisher *publisher, cushare_status status) {
    if (status == CUSHARE_CUDA && cs_own_health(publisher->context) != CUSHARE_OK) {
        cs_monitor_lock(publisher->monitor);
        cs_publisher_fail(publisher, status);
        cs_monitor_unlock(publisher->monitor);
    }
    return status;
}

void cs_publisher_ping(cs_publisher *publisher, cs_progress progress) {
    if (!cs_enquiry_is_due(&publisher->pinged_at)) {
        return;
    }
    if (progress == CS_BUSY) {
        cs_publisher_fail(publisher, cs_own_health(publisher->context));
    }
    CS_LIST_EACH(node, &publisher->peers) {
        if (CS_PEER_AT(node)->is_in_ring) {
            cs_contact_ping(&CS_PEER_AT(node)->contact);
        }
    }
}

void cs_publisher_own_choice(const cs_publisher *publisher, cs_choice *choice) {
    const cs_generation *generation = publisher->current;
    cs_region_kind kind = generation->data->source.kind;
    *choice = (cs_choice){generation->id, cs_transport_of(kind), false, generation->reasons};
    if (kind == CS_REGION_HOST && cs_context_on_device(publisher->context)) {
        choice->transport = CUSHARE_TRANSPORT_MAPPED;
    } else if (kind == CS_REGION_HOST) {
        choice->transport = CUSHARE_TRANSPORT_HOST;
        cs_reasons_add(&choice->reasons, CUSHARE_TRANSPORT_MAPPED | CUSHARE_TRANSPORT_STAGED,
                       "the owner is on the host");
    }
}

static void destroy(cs_job *job) {
    cs_publisher *publisher = CS_CONTAINER(job, cs_publisher, destroy_job);
    cushare_context *context = publisher->context;
    if (!cs_fences_are_quiet(&publisher->fences)) {
        cs_worker_post_at(&context->reaper, job, cs_poll_again_at(publisher->waiting_since));
        return;
    }
    cs_fences_close(&publisher->fences);
    if (publisher->ring.page) {
        cs_os_memory_unmap(publisher->ring.page, sizeof *publisher->ring.page);
    }
    cs_os_handle_close(&publisher->origin.page);
    cs_monitor_unref(publisher->monitor);
    uv_mutex_destroy(&publisher->allocating);
    cs_add32(&context->lingering, -(int)publisher->is_lingering);
    free(publisher);
    cs_context_unref(context);
}

void cs_publisher_ref(cs_publisher *publisher) {
    cs_add32(&publisher->references, 1);
}

void cs_publisher_unref(cs_publisher *publisher) {
    if (cs_add32(&publisher->references, -1) == 0) {
        cs_worker_post(&publisher->context->reaper, &publisher->destroy_job);
    }
}

static bool is_dependent(const cs_publisher *publisher, const cs_peer *peer) {
    CS_LIST_EACH(node, &publisher->generations) {
        if (CS_CONTAINER(node, cs_generation, node)->standing[peer->index] &
            CS_STANDING_DEPENDENT) {
            return true;
        }
    }
    return false;
}

/* The links stay open until the GPU is done, since readers take their end to mean that no more
 * fences will land. Peers whose mappings depend on ours keep their links, and so our memory. */
static void finish(cs_job *job) {
    cs_publisher *publisher = CS_CONTAINER(job, cs_publisher, finish_job);
    cushare_context *context = publisher->context;
    cs_monitor_lock(publisher->monitor);
    bool is_settled = cs_publisher_settled(publisher) == CS_READY;
    if (!is_settled) {
        cs_publisher_fail(publisher, cs_device_check_health(&context->device));
    }
    bool has_failed = publisher->failure.status != CUSHARE_OK;
    cs_monitor_unlock(publisher->monitor);
    if (!is_settled && !has_failed) {
        cs_worker_post_at(&context->reaper, job, cs_poll_again_at(publisher->waiting_since));
        return;
    }
    if (has_failed || publisher->has_unfenced_work) {
        cs_await_all_streams(context);
    }
    cs_monitor_lock(publisher->monitor);
    publisher->is_finished = true;
    cs_store32(&publisher->ring.page->is_settled, 1);
    CS_LIST_EACH(node, &publisher->peers) {
        cs_peer *peer = CS_PEER_AT(node);
        if (!is_dependent(publisher, peer)) {
            cs_link_close(peer->contact.link, CUSHARE_CLOSED);
        } else if (!publisher->is_lingering && !peer->is_own) {
            publisher->is_lingering = true;
            cs_add32(&context->lingering, 1);
        }
    }
    cs_publisher_sweep(publisher);
    cs_monitor_unlock(publisher->monitor);
    cs_publisher_unref(publisher);
}

void cs_publisher_close(cs_publisher *publisher) {
    cs_monitor_lock(publisher->monitor);
    publisher->is_closed = true;
    publisher->waiting_since = cushare_now_ns();
    cs_publisher_end(publisher);
    if (cs_worker_cancel(&publisher->context->setup, &publisher->vacate_job)) {
        cs_publisher_unref(publisher);
    }
    cs_monitor_unlock(publisher->monitor);
    cs_worker_post(&publisher->context->reaper, &publisher->finish_job);
}

static cushare_status set_up(cs_publisher *publisher) {
    cushare_context *context = publisher->context;
    cs_origin *origin = &publisher->origin;
    CS_TRY(cs_random(&origin->id, sizeof origin->id));
    origin->id |= 1;
    origin->process_id = context->process_id;
    origin->cuda_context = cs_device_address(context->device.cuda_context);
    origin->policy = publisher->plan.policy;
    origin->uuid = context->device.uuid;

    void *address = NULL;
    CS_TRY(cs_monitor_create(context, &publisher->monitor));
    CS_TRY(cs_os_memory_create(sizeof(cs_owner_page), 0, &origin->page));
    CS_TRY(cs_os_memory_map(origin->page, sizeof(cs_owner_page), CS_MEMORY_POPULATE, &address));
    cs_owner_page *page = address;
    publisher->ring.page = page;
    publisher->monitor->signals = &page->signals;
    if (!(origin->policy.traits & CS_TRAIT_COHERENT)) {
        CS_TRY(cs_fences_open(&publisher->fences, context, page->fences, sizeof page->fences));
    }
    return cs_publisher_grow(publisher, publisher->plan.stride);
}

cushare_status cs_publisher_create(cushare_context *context, const cs_publisher_plan *plan,
                                   cs_publisher **publisher) {
    cs_publisher *made = calloc(1, sizeof *made);
    if (!made || cs_mutex_init(&made->allocating) != CUSHARE_OK) {
        free(made);
        return cs_fail_memory();
    }
    cs_context_ref(context);
    made->context = context;
    made->references = 1;
    made->plan = *plan;
    made->origin.page = CS_NO_HANDLE;
    cs_list_init(&made->generations);
    cs_list_init(&made->peers);
    cs_job_init(&made->download_job, cs_publisher_run_downloads);
    cs_job_init(&made->vacate_job, cs_publisher_run_vacating);
    cs_job_init(&made->finish_job, finish);
    cs_job_init(&made->destroy_job, destroy);
    cushare_status status = set_up(made);
    if (status != CUSHARE_OK) {
        cs_publisher_unref(made);
        return status;
    }
    *publisher = made;
    return CUSHARE_OK;
}
