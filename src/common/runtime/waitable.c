/* A waitable owns its pollable, and the watcher a thread. The watcher's lock comes before any
 * monitor's. A waitable is in the watcher's list exactly while it has a pollable. */
#include "runtime/waitable.h"

#include <stdlib.h>

enum { FEW_WAITABLES = 8 };

uint32_t cs_has_pollables;

struct cushare_waitable {
    cs_waiter waiter;
    uint64_t chosen_at; /* when cushare_wait_any() last gave it; atomic */
    uint32_t callers;   /* threads in cushare_wait_any(), which a close waits for */
    /* Under the monitor's lock. */
    cs_handle pollable;
    bool is_signalled;
    bool is_closed;
    struct watcher *watcher; /* NULL while it has no pollable */
    cs_list watched;         /* under the watcher's lock */
};

/* A GPU's store wakes nobody, so one thread a context waits on behalf of all its pollables. */
typedef struct watcher {
    cs_service service;
    cushare_context *context;
    uv_thread_t thread;
    uv_mutex_t lock;     /* the thread holds it while it waits */
    cs_monitor *control; /* for getting the thread to let go of that lock */
    uint32_t pausers;
    bool is_stopping;
    cs_list waitables;
    size_t count;
    cs_waiter waiters[CUSHARE_MAX_WAITABLES + 1];
} watcher;

static cs_progress peek(cs_waiter *waiter) {
    const cushare_waitable *waitable = waiter->subject;
    if (waitable->is_closed) {
        return cs_waiter_end(waiter,
                             cs_fail(CUSHARE_CLOSED, "a handle was closed during the wait"));
    }
    cs_waiter own = waitable->waiter;
    own.is_callers = waiter->is_callers;
    own.will_sleep = waiter->will_sleep;
    own.recheck_at = CS_NEVER;
    cs_progress progress = own.check(&own);
    waiter->recheck_at = own.recheck_at;
    return progress;
}

static void ping_waitable(cs_waiter *waiter) {
    cushare_waitable *waitable = waiter->subject;
    cs_waiter own = waitable->waiter;
    own.progress = waiter->progress;
    if (own.ping && !waitable->is_closed) {
        own.ping(&own);
    }
}

static cs_waiter waiter_for(cushare_waitable *waitable, cs_progress (*check)(cs_waiter *)) {
    return (cs_waiter){.context = waitable->waiter.context,
                       .monitor = waitable->waiter.monitor,
                       .check = check,
                       .ping = ping_waitable,
                       .subject = waitable};
}

static cs_progress signal_if_ready(cs_waiter *waiter) {
    cushare_waitable *waitable = waiter->subject;
    cs_progress progress = waitable->is_signalled ? CS_IDLE : peek(waiter);
    if (progress != CS_READY) {
        return progress;
    }
    waitable->is_signalled = true;
    cs_os_doorbell_ring(waitable->pollable);
    return CS_IDLE;
}

void cs_waitable_refresh(cushare_waitable *waitable) {
    if (!waitable->is_signalled || waitable->is_closed) {
        return;
    }
    cs_waiter look = {.subject = waitable};
    if (peek(&look) != CS_READY) {
        waitable->is_signalled = false;
        cs_os_doorbell_clear(waitable->pollable);
        cs_monitor_wake(waitable->waiter.monitor);
    }
}

static cs_progress check_paused(cs_waiter *waiter) {
    const watcher *self = waiter->subject;
    return self->pausers ? CS_READY : CS_IDLE;
}

static cs_progress check_resumed(cs_waiter *waiter) {
    return check_paused(waiter) == CS_READY ? CS_IDLE : CS_READY;
}

static void watch(void *argument) {
    watcher *self = argument;
    cs_waiter control = {.context = self->context,
                         .monitor = self->control,
                         .subject = self,
                         .ignores_interrupt = true};
    for (;;) {
        size_t ready = 0;
        control.check = check_resumed;
        cs_wait_several(&control, 1, 0, false, CS_NEVER, &ready);
        uv_mutex_lock(&self->lock);
        if (self->is_stopping) {
            uv_mutex_unlock(&self->lock);
            return;
        }
        control.check = check_paused;
        self->waiters[0] = control;
        size_t count = 1;
        CS_LIST_EACH(node, &self->waitables) {
            self->waiters[count] =
                waiter_for(CS_CONTAINER(node, cushare_waitable, watched), signal_if_ready);
            self->waiters[count++].ignores_interrupt = true;
        }
        if (cs_wait_several(self->waiters, count, 0, false, CS_NEVER, &ready) != CUSHARE_OK) {
            uv_sleep(10);
        }
        uv_mutex_unlock(&self->lock);
    }
}

static void count_pauser(watcher *self, int change) {
    cs_monitor_lock(self->control);
    self->pausers += (uint32_t)change;
    cs_monitor_wake(self->control);
    cs_monitor_unlock(self->control);
}

static void pause_watcher(watcher *self) {
    count_pauser(self, 1);
    uv_mutex_lock(&self->lock);
}

static void resume_watcher(watcher *self) {
    uv_mutex_unlock(&self->lock);
    count_pauser(self, -1);
}

static void free_watcher(watcher *self) {
    cs_monitor_unref(self->control);
    uv_mutex_destroy(&self->lock);
    free(self);
}

static void destroy_watcher(cs_service *service) {
    watcher *self = CS_CONTAINER(service, watcher, service);
    pause_watcher(self);
    self->is_stopping = true;
    resume_watcher(self);
    uv_thread_join(&self->thread);
    free_watcher(self);
}

static cushare_status create_watcher(cushare_context *context, cs_service **service) {
    watcher *self = calloc(1, sizeof *self);
    if (!self || cs_mutex_init(&self->lock) != CUSHARE_OK) {
        free(self);
        return cs_fail_memory();
    }
    self->service.destroy = destroy_watcher;
    self->context = context;
    cs_list_init(&self->waitables);
    cushare_status status = cs_monitor_create(&self->control);
    if (status == CUSHARE_OK) {
        status = cs_os_thread_start(&self->thread, watch, self);
    }
    if (status != CUSHARE_OK) {
        free_watcher(self);
        return status;
    }
    *service = &self->service;
    return CUSHARE_OK;
}

static cushare_status start_watching(watcher *self, cushare_waitable *waitable) {
    if (self->count == CUSHARE_MAX_WAITABLES) {
        return cs_fail(CUSHARE_LIMIT, "a context has at most %d pollables; use a second context",
                       CUSHARE_MAX_WAITABLES);
    }
    cs_handle pollable = CS_NO_HANDLE;
    CS_TRY(cs_os_doorbell_create(&pollable));
    cs_list_append(&self->waitables, &waitable->watched);
    self->count++;
    cs_waiter first_look = waiter_for(waitable, signal_if_ready);
    cs_monitor_lock(first_look.monitor);
    waitable->pollable = pollable;
    cs_store32(&cs_has_pollables, 1);
    waitable->watcher = self;
    signal_if_ready(&first_look);
    cs_monitor_unlock(first_look.monitor);
    return CUSHARE_OK;
}

cushare_status cushare_waitable_get_pollable(cushare_waitable *waitable, intptr_t *pollable) {
    if (!waitable || !pollable) {
        return cs_fail_null(waitable ? "pollable" : "waitable");
    }
    *pollable = CS_NO_HANDLE;
    CS_TRY(cs_context_check(waitable->waiter.context));
    cs_service *service = NULL;
    CS_TRY(
        cs_context_service(waitable->waiter.context, CS_SERVICE_WATCHER, create_watcher, &service));
    watcher *self = CS_CONTAINER(service, watcher, service);
    pause_watcher(self);
    cushare_status status =
        waitable->pollable == CS_NO_HANDLE ? start_watching(self, waitable) : CUSHARE_OK;
    *pollable = waitable->pollable;
    resume_watcher(self);
    return status;
}

cushare_status cs_waitable_create(const cs_waiter *waiter, cushare_waitable **waitable) {
    *waitable = calloc(1, sizeof **waitable);
    if (!*waitable) {
        return cs_fail_memory();
    }
    (*waitable)->waiter = *waiter;
    (*waitable)->pollable = CS_NO_HANDLE;
    cs_list_init(&(*waitable)->watched);
    return CUSHARE_OK;
}

void cs_waitable_destroy(cushare_waitable *waitable) {
    CS_ASSERT(!waitable || cs_list_is_empty(&waitable->watched));
    free(waitable);
}

void cs_waitable_close(cushare_waitable *waitable) {
    cs_monitor *monitor = waitable->waiter.monitor;
    cs_monitor_lock(monitor);
    waitable->is_closed = true;
    watcher *self = waitable->watcher;
    cs_monitor_wake(monitor);
    cs_monitor_unlock(monitor);
    if (self) {
        pause_watcher(self);
        cs_list_remove(&waitable->watched);
        self->count--;
        resume_watcher(self);
        cs_os_handle_close(&waitable->pollable);
    }
    while (cs_load32(&waitable->callers)) {
        cs_os_thread_yield();
    }
}

static cushare_status wait_for_one(cushare_waitable *const *waitables, cs_waiter *waiters,
                                   size_t count, uint64_t deadline, size_t *index) {
    /* The turn passes on from the last one chosen, whatever else was waited for since. */
    size_t last = count - 1;
    uint64_t last_chosen_at = 0;
    for (size_t i = 0; i < count; i++) {
        cs_add32(&waitables[i]->callers, 1);
        waiters[i] = waiter_for(waitables[i], peek);
        waiters[i].is_callers = true;
        uint64_t chosen_at = cs_load64(&waitables[i]->chosen_at);
        if (chosen_at > last_chosen_at) {
            last = i;
            last_chosen_at = chosen_at;
        }
    }
    cushare_status status =
        cs_wait_several(waiters, count, (last + 1) % count, true, deadline, index);
    if (status == CUSHARE_OK) {
        cs_store64(&waitables[*index]->chosen_at, cs_max(cushare_now_ns(), last_chosen_at + 1));
    }
    /* From here on, a close may free them. */
    for (size_t i = 0; i < count; i++) {
        cs_add32(&waitables[i]->callers, -1);
    }
    if (status == CUSHARE_TIMEOUT) {
        return cs_fail(status, "none of the %zu waitables became ready in time", count);
    }
    CS_TRY(status);
    return waiters[*index].outcome;
}

cushare_status cushare_wait_any(cushare_waitable *const *waitables, size_t count,
                                int64_t timeout_ms, size_t *index) {
    if (!waitables || !index) {
        return cs_fail_null(waitables ? "index" : "waitables");
    }
    if (count == 0 || count > CUSHARE_MAX_WAITABLES) {
        return cs_fail(count ? CUSHARE_LIMIT : CUSHARE_INVALID_ARGUMENT,
                       "count is %zu; wait on 1 to %d waitables", count, CUSHARE_MAX_WAITABLES);
    }
    for (size_t i = 0; i < count; i++) {
        CS_TRY(cs_context_check(waitables[i] ? waitables[i]->waiter.context : NULL));
    }
    cs_waiter few[FEW_WAITABLES];
    cs_waiter *waiters = count <= FEW_WAITABLES ? few : malloc(count * sizeof *waiters);
    if (!waiters) {
        return cs_fail_memory();
    }
    cushare_status status = wait_for_one(waitables, waiters, count, cs_deadline(timeout_ms), index);
    if (waiters != few) {
        free(waiters);
    }
    return status;
}
