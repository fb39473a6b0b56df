/* A context owns its device, settings, workers and services. Nothing else is locked under its
 * lock, apart from what a service's `create` takes. The users hold one reference between them, and
 * the reaper is the last thread to end. */
#include "runtime/context.h"
#include "base/options.h"
#include "base/text.h"
#include "base/trace.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define CLOSE_TIMEOUT (2 * CS_SECOND)
/* When the wait is for other processes, only a close that is already under way is awaited. */
#define LINGERING_TIMEOUT (100 * CS_MILLISECOND)

typedef struct context_state {
    cushare_context fixed;

    /* Atomic. */
    uint32_t interrupted;
    uint32_t is_closed; /* its own handle; others may live on */
    uint32_t users;
    uint32_t references;
    uint32_t lingering;
    uint32_t findings[CS_FINDING_COUNT];

    cs_job last_job;

    uv_mutex_t lock; /* for the rest */
    uv_cond_t finished_changed;
    bool closer_waits;
    bool finished;
    cushare_log_callback log; /* NULL once the last user has gone */
    cs_service *services[CS_SERVICE_COUNT];
    uint64_t pinned_bytes;
} context_state;

static uint32_t closing_contexts;

uint32_t cs_context_count_closing(void) {
    return cs_load32(&closing_contexts);
}

static context_state *state_of(const cushare_context *context) {
    return CS_CONTAINER(context, context_state, fixed);
}

cushare_status cs_context_refuse_inherited(void) {
    if (cs_os_is_exiting()) {
        return cs_fail(CUSHARE_CLOSED, "the process is exiting, and the library's threads have "
                                       "been ended; only closing works now");
    }
    return cs_fail(CUSHARE_FORKED, "this handle was made before a fork, and belongs to the "
                                   "parent; make a new host context here, or use spawn");
}

cushare_status cs_context_check_open(const cushare_context *context) {
    if (cs_load32(&state_of(context)->is_closed)) {
        return cs_fail(CUSHARE_CLOSED, "the context has been closed");
    }
    return CUSHARE_OK;
}

cushare_status cs_check_interrupt(const cushare_context *context) {
    if (cs_load32(&state_of(context)->interrupted)) {
        return cs_fail(CUSHARE_INTERRUPTED, "interrupted; call cushare_resume() to wait again");
    }
    return CUSHARE_OK;
}

cushare_status cs_context_enter_device(const cushare_context *context, void *stream,
                                       cs_device_guard *guard) {
    CS_TRY(cs_device_enter(&context->device, guard));
    cushare_status status = cs_device_check_stream(stream);
    if (status != CUSHARE_OK) {
        cs_device_leave(guard);
    }
    return status;
}

cushare_status cs_context_check_health(const cushare_context *context) {
    cs_device_guard guard;
    cs_device_enter(&context->device, &guard);
    cushare_status status = cs_device_check_health(&context->device);
    cs_device_leave(&guard);
    return status;
}

static void free_context(context_state *self) {
    cs_worker_destroy(self->fixed.loop);
    cs_worker_destroy(self->fixed.setup);
    cs_worker_destroy(self->fixed.reaper);
    cs_worker_destroy(self->fixed.copier);
    uv_cond_destroy(&self->finished_changed);
    uv_mutex_destroy(&self->lock);
    free(self);
}

static void release_resources(context_state *self) {
    cushare_context *context = &self->fixed;
    cs_worker_stop(context->setup);
    cs_worker_stop(context->copier);
    cs_worker_stop(context->loop);
    for (int kind = 0; kind < CS_SERVICE_COUNT; kind++) {
        if (self->services[kind]) {
            self->services[kind]->destroy(self->services[kind]);
        }
    }
    CS_ASSERT(self->pinned_bytes == 0);
    cs_os_handle_close(&context->interrupt_bell);
    cs_device_close(&context->device);
    cs_settings_free(&context->settings);
}

static void finish_on_reaper(cs_job *job) {
    context_state *self = CS_CONTAINER(job, context_state, last_job);
    release_resources(self);
    cs_add32(&closing_contexts, -1);
    uv_mutex_lock(&self->lock);
    bool is_awaited = self->closer_waits;
    self->finished = true;
    uv_cond_signal(&self->finished_changed);
    uv_mutex_unlock(&self->lock);
    if (!is_awaited) {
        cs_worker_detach(self->fixed.reaper);
        free_context(self);
    }
}

static void stop_reaper(cs_job *job) {
    job->run = finish_on_reaper;
    cs_worker_stop_itself(CS_CONTAINER(job, context_state, last_job)->fixed.reaper, job);
}

void cs_context_ref(cushare_context *context) {
    cs_add32(&state_of(context)->references, 1);
}

void cs_context_unref(cushare_context *context) {
    context_state *self = state_of(context);
    if (cs_add32(&self->references, -1) == 0) {
        cs_worker_post(context->reaper, &self->last_job);
    }
}

void cs_context_add_user(cushare_context *context) {
    cs_add32(&state_of(context)->users, 1);
}

bool cs_context_has_users(const cushare_context *context) {
    return cs_load32(&state_of(context)->users) > 0;
}

void cs_context_count_lingering(cushare_context *context, int change) {
    cs_add32(&state_of(context)->lingering, change);
}

static void stop_services(cushare_context *context) {
    context_state *self = state_of(context);
    cs_add32(&closing_contexts, 1);
    uv_mutex_lock(&self->lock);
    self->log = NULL;
    uv_mutex_unlock(&self->lock);
    for (int kind = 0; kind < CS_SERVICE_COUNT; kind++) {
        cs_service *service = NULL;
        cs_context_service(context, (cs_service_kind)kind, NULL, &service);
        if (service && service->stop) {
            service->stop(service);
        }
    }
}

void cs_context_remove_user(cushare_context *context) {
    if (cs_add32(&state_of(context)->users, -1) == 0) {
        stop_services(context);
        cs_context_unref(context);
    }
}

cushare_status cs_context_service(cushare_context *context, cs_service_kind kind,
                                  cushare_status (*create)(cushare_context *, cs_service **),
                                  cs_service **service) {
    context_state *self = state_of(context);
    cushare_status status = CUSHARE_OK;
    uv_mutex_lock(&self->lock);
    if (!self->services[kind] && create) {
        status = create(context, &self->services[kind]);
    }
    *service = self->services[kind];
    uv_mutex_unlock(&self->lock);
    return status;
}

uint32_t cs_context_finding(const cushare_context *context, cs_finding finding) {
    return cs_load32(&state_of(context)->findings[finding]);
}

void cs_context_add_finding(cushare_context *context, cs_finding finding, uint32_t bits) {
    context_state *self = state_of(context);
    uv_mutex_lock(&self->lock);
    cs_store32(&self->findings[finding], cs_load32(&self->findings[finding]) | bits);
    uv_mutex_unlock(&self->lock);
}

cushare_status cs_context_reserve_pinned(cushare_context *context, uint64_t bytes) {
    context_state *self = state_of(context);
    uint64_t budget = context->settings.max_pinned_bytes;
    uv_mutex_lock(&self->lock);
    bool fits = cs_range_fits(self->pinned_bytes, bytes, budget);
    self->pinned_bytes += fits ? bytes : 0;
    uv_mutex_unlock(&self->lock);
    if (!fits) {
        return cs_fail(CUSHARE_LIMIT,
                       "pinning %" PRIu64 " more bytes would pass the budget of %" PRIu64
                       " (max_pinned_bytes)",
                       bytes, budget);
    }
    return CUSHARE_OK;
}

void cs_context_return_pinned(cushare_context *context, uint64_t bytes) {
    context_state *self = state_of(context);
    uv_mutex_lock(&self->lock);
    CS_ASSERT(self->pinned_bytes >= bytes);
    self->pinned_bytes -= bytes;
    uv_mutex_unlock(&self->lock);
}

void cs_log(cushare_context *context, cushare_log_level level, const char *name, const char *format,
            ...) {
    if (!cs_log_is_on(context, level)) {
        return;
    }
    char raw[2 * CS_MESSAGE_BYTES] = "";
    char line[sizeof raw];
    if (name && name[0]) {
        cs_format(raw, sizeof raw, "\"%s\": ", name);
    }
    size_t used = strlen(raw);
    va_list arguments;
    va_start(arguments, format);
    cs_format_list(raw + used, sizeof raw - used, format, arguments);
    va_end(arguments);
    cs_text_printable(line, sizeof line, raw);
    context_state *self = state_of(context);
    uv_mutex_lock(&self->lock);
    if (self->log) {
        self->log(context->settings.log_user, level, line);
    }
    uv_mutex_unlock(&self->lock);
}

static void log_location(cushare_context *context) {
    const char *reason = context->settings.host_reason;
    if (cs_context_on_device(context)) {
        cs_log(context, CUSHARE_LOG_INFO, NULL, "context on device %d, %s", context->device.ordinal,
               context->device.name);
    } else {
        cs_log(context, CUSHARE_LOG_INFO, NULL, "context on the host%s%s", reason[0] ? ": " : "",
               reason);
    }
}

static cushare_status start(cushare_context *context, const cushare_context_options *options) {
    CS_TRY(cs_settings_read(options, &context->settings, &context->device));
    state_of(context)->log = context->settings.log;
    log_location(context);
    CS_TRY(cs_os_doorbell_create(&context->interrupt_bell));
    CS_TRY(cs_worker_create(&context->device, &context->loop));
    CS_TRY(cs_worker_create(&context->device, &context->setup));
    CS_TRY(cs_worker_create(&context->device, &context->reaper));
    CS_TRY(cs_worker_create(&context->device, &context->copier));
    CS_TRY(cs_worker_start_loop(context->loop));
    CS_TRY(cs_worker_start(context->setup));
    return cs_worker_start(context->reaper);
}

cushare_status cushare_context_create(const cushare_context_options *options,
                                      cushare_context **context) {
    CS_CLEAR_RESULT(context);
    CS_TRY(cs_os_fork_watch());
    cs_trace_start();
    context_state *made = calloc(1, sizeof *made);
    if (!made || cs_cond_init(&made->finished_changed, &made->lock) != CUSHARE_OK) {
        free(made);
        return cs_fail_memory();
    }
    made->fixed.fork_epoch = cs_os_fork_epoch();
    made->fixed.interrupt_bell = CS_NO_HANDLE;
    made->users = 1;
    made->references = 1;
    cs_job_init(&made->last_job, stop_reaper);
    cushare_status status = start(&made->fixed, options);
    if (status != CUSHARE_OK) {
        release_resources(made);
        free_context(made);
        return status;
    }
    *context = &made->fixed;
    return CUSHARE_OK;
}

/* Returns whether the reaper finished. If not, it frees the context itself when it does. */
static bool await_reaper(context_state *self) {
    uint64_t began = cushare_now_ns();
    uv_mutex_lock(&self->lock);
    bool has_time = true;
    while (!self->finished && has_time) {
        uint64_t now = cushare_now_ns();
        has_time = now - began < (cs_load32(&self->lingering) ? LINGERING_TIMEOUT : CLOSE_TIMEOUT);
        cs_cond_wait_until(&self->finished_changed, &self->lock,
                           has_time ? now + LINGERING_TIMEOUT : 0);
    }
    bool finished = self->finished;
    self->closer_waits = false;
    uv_mutex_unlock(&self->lock);
    return finished;
}

void cushare_context_close(cushare_context *context) {
    if (!context || cs_context_is_inherited(context)) {
        return;
    }
    context_state *self = state_of(context);
    cs_store32(&self->is_closed, 1);
    if (cs_add32(&self->users, -1) != 0) {
        return;
    }
    stop_services(context);
    bool can_wait = !cs_os_thread_holds_up_threads();
    self->closer_waits = can_wait;
    cs_context_unref(context);
    if (can_wait && await_reaper(self)) {
        cs_worker_stop(context->reaper);
        free_context(self);
    }
}

cushare_status cushare_context_get_info(cushare_context *context, cushare_context_info *info) {
    CS_TRY(cs_context_check(context));
    bool on_device = cs_context_on_device(context);
    cushare_context_info whole = {0};
    whole.location = on_device ? CUSHARE_LOCATION_DEVICE : CUSHARE_LOCATION_HOST;
    whole.device = on_device ? context->device.ordinal : -1;
    whole.cuda_context = context->device.cuda_context;
    cs_uuid_print(&context->device.uuid, whole.device_uuid);
    cs_text_copy(whole.device_name, sizeof whole.device_name, context->device.name);
    cs_text_copy(whole.reason, sizeof whole.reason, context->settings.host_reason);
    return cs_info_write(info, &whole, sizeof whole, "cushare_context_info");
}

/* A resume can overtake the interrupt that it answers, so each call goes on until the doorbell
 * agrees with the flag. */
static void set_interrupted(cushare_context *context, uint32_t interrupted) {
    if (!context || cs_context_is_inherited(context)) {
        return;
    }
    uint32_t *flag = &state_of(context)->interrupted;
    cs_store32(flag, interrupted);
    for (;; interrupted = !interrupted) {
        (interrupted ? cs_os_doorbell_ring : cs_os_doorbell_clear)(context->interrupt_bell);
        if (cs_load32(flag) == interrupted) {
            return;
        }
    }
}

void cushare_interrupt(cushare_context *context) {
    set_interrupted(context, 1);
}

void cushare_resume(cushare_context *context) {
    set_interrupted(context, 0);
}
