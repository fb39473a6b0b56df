/* An event's page is shared with other processes, and is changed atomically. */
#include "ipc/events.h"
#include "ipc/event_pages.h"
#include "runtime/streams.h"
#include "runtime/wait.h"

#include <stdlib.h>
#include <string.h>

/* One record. */
typedef struct record {
    cushare_ipc_event event;
    cs_event_slot *slot; /* NULL if there is nothing to wait for */
    uint32_t number;
} record;

struct cushare_ipc_event_state {
    cs_list node;
    cs_ipc_context *context;
    cs_held_page held;
    uint32_t has_given_handle; /* atomic */
    /* For each slot, the last record there that a stream was made to wait for, as `latest` names
     * it, until its outcome has been seen; atomic. */
    uint64_t awaited[CS_EVENT_SLOTS];

    uv_mutex_t recording; /* for the rest */
    uint32_t turn;        /* slots take turns, so one whose record was lost rests longest */
    record last;
    void *behind_last; /* an event of the driver's, or NULL */
};

static uint64_t name_of(const record *made) {
    return (uint64_t)(made->slot - made->event->held.page->slots + 1) << 32 | made->number;
}

static record record_named(cushare_ipc_event event, uint64_t name) {
    uint64_t index = (name >> 32) - 1;
    return (record){event, index < CS_EVENT_SLOTS ? &event->held.page->slots[index] : NULL,
                    (uint32_t)name};
}

/* == Making and ending == */

static cushare_status start(cushare_ipc_event event, const char *handle) {
    cs_ipc_context *context = event->context;
    cs_device_guard guard;
    uv_mutex_lock(&context->lock);
    cushare_status status =
        context->event_pages
            ? CUSHARE_OK
            : cs_event_pages_create(context->sharing, context->warn, &context->event_pages);
    uv_mutex_unlock(&context->lock);
    CS_TRY(status);
    CS_TRY(cs_device_enter(&context->device, &guard));
    status = cs_event_page_hold(context->event_pages, handle, &event->held);
    cs_device_leave(&guard);
    if (status == CUSHARE_OK && cs_mutex_init(&event->recording) != CUSHARE_OK) {
        cs_event_page_close(&event->held, false);
        return cs_fail_memory();
    }
    return status;
}

cushare_status cs_ipc_event_create(cs_ipc_context *context, const char *handle,
                                   cushare_ipc_event *event) {
    CS_TRY(cs_ipc_hold_sharing(context));
    cushare_ipc_event made = calloc(1, sizeof *made);
    if (made) {
        made->context = context;
    }
    cushare_status status = made ? start(made, handle) : cs_fail_memory();
    uv_mutex_lock(&context->lock);
    if (status == CUSHARE_OK) {
        cs_list_append(&context->events, &made->node);
        *event = made;
    } else {
        context->shared_count--;
        free(made);
    }
    uv_mutex_unlock(&context->lock);
    return status;
}

void cs_ipc_event_destroy(cushare_ipc_event event) {
    cs_ipc_context *context = event->context;
    if (event->behind_last && !context->has_ended) {
        cs_cu.cuEventDestroy(event->behind_last);
    }
    uv_mutex_destroy(&event->recording);
    cs_event_page_close(&event->held, cs_load32(&event->has_given_handle));
    uv_mutex_lock(&context->lock);
    cs_list_remove(&event->node);
    context->shared_count--;
    uv_mutex_unlock(&context->lock);
    free(event);
}

void cs_ipc_events_end(cs_ipc_context *context) {
    CS_LIST_EACH(node, &context->events) {
        cs_ipc_event_destroy(CS_CONTAINER(node, struct cushare_ipc_event_state, node));
    }
    cs_event_pages_destroy(context->event_pages);
    context->event_pages = NULL;
}

cs_ipc_context *cs_ipc_event_context(cushare_ipc_event event) {
    return event->context;
}

void cs_ipc_event_get_handle(cushare_ipc_event event, char handle[CS_TICKET_HANDLE_BYTES]) {
    cs_store32(&event->has_given_handle, 1);
    memcpy(handle, event->held.handle, sizeof event->held.handle);
}

/* == Recording == */

static bool is_free(const cs_event_slot *slot) {
    return cs_load32(&slot->finished) == cs_load32(&slot->submitted);
}

/* The slot of this process's last record also takes the next, though it is not free. */
static bool claim(cs_event_slot *slot, bool follows_last, record *made) {
    const cs_held_page *held = &made->event->held;
    if (!cs_replace64(&slot->claimer, 0, held->own_id)) {
        return false;
    }
    uint32_t number = cs_load32(&slot->submitted);
    if (follows_last ? number == made->event->last.number : is_free(slot)) {
        made->slot = slot;
        made->number = number + 1;
        /* Numbers wrap round, and an old loss must never come to lie ahead of them. */
        if (number - cs_load32(&slot->lost) > INT32_MAX / 2) {
            cs_store32(&slot->lost, number - INT32_MAX / 4);
        }
        cs_store64(&slot->recorder, held->own_id);
        cs_store32(&slot->submitted, made->number);
    }
    cs_store64(&slot->claimer, 0);
    return made->slot != NULL;
}

typedef struct claiming {
    record made;
    bool follows_last;
} claiming;

static cs_progress claim_any_slot(cs_waiter *waiter) {
    claiming *self = waiter->subject;
    cushare_ipc_event event = self->made.event;
    for (int tried = 0; tried < CS_EVENT_SLOTS && !self->made.slot; tried++) {
        cs_event_slot *slot = &event->held.page->slots[++event->turn % CS_EVENT_SLOTS];
        if (is_free(slot)) {
            claim(slot, false, &self->made);
        }
    }
    if (!self->made.slot && event->last.slot) {
        self->follows_last = claim(event->last.slot, true, &self->made);
    }
    cs_event_page_watch(&event->held);
    return self->made.slot ? CS_READY : CS_BUSY;
}

static cushare_status submit(const claiming *claimed, void *stream) {
    const record *made = &claimed->made;
    cushare_ipc_event event = made->event;
    /* A slot's numbers must be written in order, whichever streams write them. */
    if (claimed->follows_last) {
        CS_TRY(CS_CU(cuStreamWaitEvent, stream, event->behind_last, 0));
    }
    CS_TRY(cs_fences_submit(event->held.fences, stream, &made->slot->finished, made->number));
    event->last = cs_record_event(event->behind_last, stream) == CUSHARE_OK ? *made : (record){0};
    /* Others wait for this with no timeout, so it is pushed out even if no trial has found that
     * the driver holds work back. */
    cs_cu.cuStreamQuery(stream);
    return CUSHARE_OK;
}

static cushare_status record_behind_work(cushare_ipc_event event, void *stream) {
    claiming claimed = {{event}};
    if (!event->behind_last) {
        CS_TRY(CS_CU(cuEventCreate, &event->behind_last, CS_CU_EVENT_DISABLE_TIMING));
    }
    CS_TRY(cs_wait_until(event->context->sharing, NULL, claim_any_slot, &claimed, CS_NEVER));
    cushare_status status = submit(&claimed, stream);
    if (status != CUSHARE_OK) {
        cs_store32(&claimed.made.slot->submitted, claimed.made.number - 1);
        return status;
    }
    /* A wait is thus always submitted after the write that it waits for, so streams that share a
     * hardware queue cannot block each other. */
    cs_store64(&event->held.page->latest, name_of(&claimed.made));
    return CUSHARE_OK;
}

static cushare_status check_stream(void *stream) {
    cushare_status status = cs_device_check_stream(stream);
    return status == CUSHARE_CAPTURING
               ? cs_fail(status, "the stream is being captured, and an interprocess event cannot "
                                 "be part of a graph; use it before or after the graph's launch")
               : status;
}

static bool is_context_current(cushare_ipc_event event) {
    void *current = NULL;
    cs_cu.cuCtxGetCurrent(&current);
    return !current || current == event->context->device.cuda_context;
}

cushare_status cs_ipc_event_record(cushare_ipc_event event, void *stream) {
    cs_device_guard guard;
    if (!is_context_current(event) && (uintptr_t)stream <= CS_PER_THREAD_STREAM) {
        return cs_fail(CUSHARE_NOT_FOUND, "the event was made on another device than the current "
                                          "one; make its device current to record it");
    }
    CS_TRY(cs_device_enter(&event->context->device, &guard));
    cushare_status status = check_stream(stream);
    if (status == CUSHARE_OK && cs_stream_is_idle(stream)) {
        cs_store64(&event->held.page->latest, 0);
    } else if (status == CUSHARE_OK) {
        uv_mutex_lock(&event->recording);
        status = record_behind_work(event, stream);
        uv_mutex_unlock(&event->recording);
    }
    cs_device_leave(&guard);
    return status;
}

/* == Waiting == */

static record latest_record(cushare_ipc_event event) {
    return record_named(event, cs_load64(&event->held.page->latest));
}

static cushare_status look_at(const record *awaited, bool *is_finished) {
    const cs_event_slot *slot = awaited->slot;
    *is_finished = !slot || (int32_t)(cs_load32(&slot->finished) - awaited->number) >= 0;
    if (slot && *is_finished && (int32_t)(cs_load32(&slot->lost) - awaited->number) >= 0) {
        return cs_fail(CUSHARE_INCOMPLETE,
                       "the process that recorded the event died, or its CUDA context failed, "
                       "before the recorded work was done; do not use what that work wrote");
    }
    return CUSHARE_OK;
}

/* A stream cannot be told that it went on without the work, and the caller may have recorded the
 * event again since. So the event's next call reports that. */
static cushare_status check_earlier_waits(cushare_ipc_event event) {
    cushare_status outcome = CUSHARE_OK;
    for (size_t i = 0; i < CS_EVENT_SLOTS; i++) {
        uint64_t name = cs_load64(&event->awaited[i]);
        record awaited = record_named(event, name);
        bool is_finished = false;
        cushare_status status = look_at(&awaited, &is_finished);
        if (name && is_finished && cs_replace64(&event->awaited[i], name, 0) && status) {
            outcome = status;
        }
    }
    return outcome;
}

/* The earlier waits come last, since they have ended if a record behind them has. */
static cushare_status look_at_all(const record *awaited, bool *is_finished) {
    cushare_status status = look_at(awaited, is_finished);
    cushare_status earlier = check_earlier_waits(awaited->event);
    return status == CUSHARE_OK ? earlier : status;
}

static cs_progress check_finished(cs_waiter *waiter) {
    bool is_finished = false;
    cushare_status status = look_at_all(waiter->subject, &is_finished);
    return is_finished || status != CUSHARE_OK ? cs_waiter_end(waiter, status) : CS_BUSY;
}

/* An unfinished record is watched from here on. */
static cushare_status begin_wait(const record *awaited, bool *is_finished) {
    CS_TRY(look_at_all(awaited, is_finished));
    if (!*is_finished) {
        cs_event_page_watch(&awaited->event->held);
    }
    return CUSHARE_OK;
}

static cushare_status wait_on_host(record *awaited) {
    return cs_wait_until(awaited->event->context->sharing, NULL, check_finished, awaited, CS_NEVER);
}

cushare_status cs_ipc_event_query(cushare_ipc_event event, bool *is_finished) {
    record awaited = latest_record(event);
    return begin_wait(&awaited, is_finished);
}

cushare_status cs_ipc_event_synchronize(cushare_ipc_event event) {
    record awaited = latest_record(event);
    bool is_finished = false;
    CS_TRY(begin_wait(&awaited, &is_finished));
    return is_finished ? CUSHARE_OK : wait_on_host(&awaited);
}

cushare_status cs_ipc_event_enqueue_wait(cushare_ipc_event event, void *stream) {
    record awaited = latest_record(event);
    bool is_finished = false;
    CS_TRY(check_stream(stream));
    CS_TRY(begin_wait(&awaited, &is_finished));
    if (is_finished) {
        return CUSHARE_OK;
    }
    /* Another context's stream has no address for the word. */
    if (!is_context_current(event) ||
        !cs_fences_enqueue_wait(event->held.fences, stream, &awaited.slot->finished,
                                awaited.number)) {
        return wait_on_host(&awaited);
    }
    cs_store64(&event->awaited[awaited.slot - event->held.page->slots], name_of(&awaited));
    return CUSHARE_OK;
}
