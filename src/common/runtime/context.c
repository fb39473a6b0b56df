#include "runtime/context.h"
#include "base/options.h"
#include "base/text.h"

#include <stdlib.h>

#define CLOSE_TIMEOUT (2 * CS_SECOND)
/* When the wait is for other processes, only a close that is already under way is awaited. */
#define LINGERING_TIMEOUT (100 * CS_MILLISECOND)

cushare_status cs_context_check(const cushare_context *context) {
    if (!context) {
        return cs_fail_null("the handle");
    }
    if (cs_context_is_inherited(context)) {
        return cs_fail(CUSHARE_FORKED, "this handle was made before a fork, and belongs to the "
                                       "parent; make a new host context here, or use spawn");
    }
    return CUSHARE_OK;
}

cushare_status cs_context_check_open(const cushare_context *context) {
    return cs_load32(&context->is_closed) ? cs_fail(CUSHARE_CLOSED, "the context has been closed")
                                          : CUSHARE_OK;
}

cushare_status cs_context_enter(const cushare_context *context, void *stream,
                                cs_device_guard *guard) {
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_device_enter(&context->device, guard));
    cushare_status status =
        cs_context_on_device(context) ? cs_device_check_stream(stream) : CUSHARE_OK;
    if (status != CUSHARE_OK) {
        cs_device_leave(guard);
    }
    return status;
}

static void free_context(cushare_context *context) {
    cs_worker_destroy(&context->loop);
    cs_worker_destroy(&context->setup);
    cs_worker_destroy(&context->reaper);
    cs_worker_destroy(&context->copier);
    uv_cond_destroy(&context->finished_changed);
    uv_mutex_destroy(&context->lock);
    free(context);
}

static void release_resources(cushare_context *context) {
    cs_worker_stop(&context->setup);
    cs_worker_stop(&context->copier);
    cs_worker_stop(&context->loop);
    for (int kind = 0; kind < CS_SERVICE_COUNT; kind++) {
        if (context->services[kind]) {
            context->services[kind]->destroy(context->services[kind]);
        }
    }
    cs_os_handle_close(&context->interrupt_bell);
    cs_settings_free(context);
}

static void finish_on_reaper(cs_worker *reaper) {
    cushare_context *context = CS_CONTAINER(reaper, cushare_context, reaper);
    release_resources(context);
    uv_mutex_lock(&context->lock);
    bool is_awaited = context->closer_waits;
    context->finished = true;
    uv_cond_signal(&context->finished_changed);
    uv_mutex_unlock(&context->lock);
    if (!is_awaited) {
        cs_os_thread_detach(&reaper->thread);
        free_context(context);
    }
}

static void stop_reaper(cs_job *job) {
    cushare_context *context = CS_CONTAINER(job, cushare_context, last_job);
    context->reaper.after_stop = finish_on_reaper;
    context->reaper.stopping = true;
}

void cs_context_ref(cushare_context *context) {
    cs_add32(&context->references, 1);
}

void cs_context_unref(cushare_context *context) {
    if (cs_add32(&context->references, -1) == 0) {
        cs_worker_post(&context->reaper, &context->last_job);
    }
}

void cs_context_add_user(cushare_context *context) {
    cs_add32(&context->users, 1);
}

static void tell_services(cushare_context *context, bool to_stop) {
    for (int kind = 0; kind < CS_SERVICE_COUNT; kind++) {
        cs_service *service = NULL;
        cs_context_service(context, (cs_service_kind)kind, NULL, &service);
        void (*tell)(cs_service *) = !service ? NULL : to_stop ? service->stop : service->wake;
        if (tell) {
            tell(service);
        }
    }
}

static void stop_services(cushare_context *context) {
    uv_mutex_lock(&context->lock);
    context->log = NULL;
    uv_mutex_unlock(&context->lock);
    tell_services(context, true);
}

void cs_context_remove_user(cushare_context *context) {
    if (cs_add32(&context->users, -1) == 0) {
        stop_services(context);
        cs_context_unref(context);
    }
}

cushare_status cs_context_service(cushare_context *context, cs_service_kind kind,
                                  cushare_status (*create)(cushare_context *, cs_service **),
                                  cs_service **service) {
    cushare_status status = CUSHARE_OK;
    uv_mutex_lock(&context->lock);
    if (!context->services[kind] && create) {
        status = create(context, &context->services[kind]);
    }
    *service = context->services[kind];
    uv_mutex_unlock(&context->lock);
    return status;
}

void cs_log(cushare_context *context, cushare_log_level level, const char *format, ...) {
    if (level > context->log_level) {
        return;
    }
    char raw[2 * CS_MESSAGE_BYTES];
    char line[sizeof raw];
    va_list arguments;
    va_start(arguments, format);
    cs_format_list(raw, sizeof raw, format, arguments);
    va_end(arguments);
    cs_text_printable(line, sizeof line, raw);
    uv_mutex_lock(&context->lock);
    if (context->log) {
        context->log(context->log_user, level, line);
    }
    uv_mutex_unlock(&context->lock);
}

static cushare_status start(cushare_context *context, const cushare_context_options *options) {
    CS_TRY(cs_settings_apply(context, options));
    CS_TRY(cs_os_doorbell_create(&context->interrupt_bell));
    CS_TRY(cs_worker_init(&context->loop, &context->device));
    CS_TRY(cs_worker_init(&context->setup, &context->device));
    CS_TRY(cs_worker_init(&context->reaper, &context->device));
    CS_TRY(cs_worker_init(&context->copier, &context->device));
    CS_TRY(cs_worker_start_loop(&context->loop));
    CS_TRY(cs_worker_start(&context->setup));
    return cs_worker_start(&context->reaper);
}

cushare_status cushare_context_create(const cushare_context_options *options,
                                      cushare_context **context) {
    if (!context) {
        return cs_fail_null("context");
    }
    *context = NULL;
    CS_TRY(cs_os_fork_watch());
    cushare_context *made = calloc(1, sizeof *made);
    if (!made || cs_cond_init(&made->finished_changed, &made->lock) != CUSHARE_OK) {
        free(made);
        return cs_fail_memory();
    }
    made->fork_epoch = cs_os_fork_epoch();
    made->interrupt_bell = CS_NO_HANDLE;
    made->users = 1;
    made->references = 1;
    cs_job_init(&made->last_job, stop_reaper);
    cushare_status status = start(made, options);
    if (status != CUSHARE_OK) {
        release_resources(made);
        free_context(made);
        return status;
    }
    *context = made;
    return CUSHARE_OK;
}

void cushare_context_close(cushare_context *context) {
    if (!context || cs_context_is_inherited(context)) {
        return;
    }
    cs_store32(&context->is_closed, 1);
    tell_services(context, false);
    if (cs_add32(&context->users, -1) != 0) {
        return;
    }
    stop_services(context);
    context->closer_waits = true;
    cs_context_unref(context);
    uint64_t began = cushare_now_ns();
    uv_mutex_lock(&context->lock);
    bool patient = true;
    while (!context->finished && patient) {
        uint64_t now = cushare_now_ns();
        patient =
            now - began < (cs_load32(&context->lingering) ? LINGERING_TIMEOUT : CLOSE_TIMEOUT);
        cs_cond_wait_until(&context->finished_changed, &context->lock,
                           patient ? now + LINGERING_TIMEOUT : 0);
    }
    bool finished = context->finished;
    context->closer_waits = false;
    uv_mutex_unlock(&context->lock);
    if (finished) {
        uv_thread_join(&context->reaper.thread);
        free_context(context);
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
    cs_text_copy(whole.reason, sizeof whole.reason, context->host_reason);
    return cs_info_write(info, &whole, sizeof whole, "cushare_context_info");
}

/* A resume can overtake the interrupt that it answers, so each call goes on until the doorbell
 * agrees with the flag. */
static void set_interrupted(cushare_context *context, uint32_t interrupted) {
    if (!context || cs_context_is_inherited(context)) {
        return;
    }
    cs_store32(&context->interrupted, interrupted);
    for (;; interrupted = !interrupted) {
        (interrupted ? cs_os_doorbell_ring : cs_os_doorbell_clear)(context->interrupt_bell);
        if (cs_load32(&context->interrupted) == interrupted) {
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
