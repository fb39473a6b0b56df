/* The lists of contexts are under the process-wide lock. */
#include "ipc/context.h"
#include "base/text.h"
#include "memory/alias.h"
#include "runtime/streams.h"

#include <stdlib.h>

static cs_ipc_context *contexts;
/* Those whose CUDA context ended while something was shared. The program's events and the library's
 * threads may still point to them, so they last as long as the process. */
static cs_ipc_context *left_behind;
static uint32_t has_had_context;
static uint32_t fork_epoch;

bool cs_ipc_is_inherited(void) {
    return cs_load32(&has_had_context) && cs_load32(&fork_epoch) != cs_os_fork_epoch();
}

static cs_ipc_context *find_locked(const void *cuda_context, int ordinal) {
    cs_ipc_context *found = contexts;
    while (found && !(cuda_context ? found->device.cuda_context == cuda_context
                                   : found->is_primary && found->device.ordinal == ordinal)) {
        found = found->next;
    }
    return found;
}

cs_ipc_context *cs_ipc_context_find(const void *cuda_context, int ordinal) {
    if (cs_ipc_is_inherited()) {
        return NULL;
    }
    cs_os_global_lock();
    cs_ipc_context *found = find_locked(cuda_context, ordinal);
    cs_os_global_unlock();
    return found;
}

cs_ipc_context *cs_ipc_context_find_current(void) {
    void *current = NULL;
    cs_cu.cuCtxGetCurrent(&current);
    return current ? cs_ipc_context_find(current, 0) : NULL;
}

cushare_status cs_ipc_start_sharing(cs_ipc_context *context) {
    cushare_context_options options = {
        .struct_size = sizeof options,
        .location = CUSHARE_LOCATION_DEVICE,
        .device = context->is_primary ? context->device.ordinal : 0,
        .cuda_context = context->is_primary ? NULL : context->device.cuda_context};
    return context->sharing ? CUSHARE_OK : cushare_context_create(&options, &context->sharing);
}

cushare_status cs_ipc_hold_sharing(cs_ipc_context *context) {
    uv_mutex_lock(&context->lock);
    cushare_status status = cs_ipc_start_sharing(context);
    context->shared_count += status == CUSHARE_OK;
    uv_mutex_unlock(&context->lock);
    return status;
}

void cs_ipc_stop_sharing(cs_ipc_context *context) {
    CS_ASSERT(context->shared_count == 0 && !context->event_pages);
    cushare_pool_close(context->pool);
    cushare_context_close(context->sharing);
    context->pool = NULL;
    context->sharing = NULL;
}

void cs_ipc_close_idle_buffer(const cs_ipc_context *context, cushare_buffer *buffer) {
    if (buffer && !context->has_ended) {
        CS_KEEPING_ERROR(cushare_buffer_close_after(buffer, context->sharing->device.stream));
    }
}

cushare_status cs_ipc_await_device(const cs_ipc_context *context) {
    cs_device_guard guard;
    CS_TRY(cs_device_enter(&context->device, &guard));
    /* A free of nothing gives the error of a context that has failed. */
    cushare_status status =
        cs_await_all_streams(&context->device) ? CUSHARE_OK : CS_CU(cuMemFree, 0);
    cs_device_leave(&guard);
    return status;
}

static bool is_primary(const cs_device *device) {
    unsigned flags = 0;
    int is_active = 0;
    void *primary = NULL;
    if (cs_cu.cuDevicePrimaryCtxGetState(device->ordinal, &flags, &is_active) != CS_CUDA_SUCCESS ||
        !is_active ||
        cs_cu.cuDevicePrimaryCtxRetain(&primary, device->ordinal) != CS_CUDA_SUCCESS) {
        return false;
    }
    cs_cu.cuDevicePrimaryCtxRelease(device->ordinal);
    return primary == device->cuda_context;
}

/* A pool's first range goes through the same choice, and the same trial with bytes, as any coherent
 * buffer. */
static cushare_status try_transports(cs_ipc_context *context) {
    cushare_pool_options pool = {.struct_size = sizeof pool, .flags = CUSHARE_BUFFER_ALLOW_MAPPED};
    cushare_buffer_options range = {.struct_size = sizeof range,
                                    .flags = CUSHARE_BUFFER_UNINITIALIZED};
    cushare_buffer *buffer = NULL;
    context->trial.struct_size = sizeof context->trial;
    CS_TRY(cs_ipc_start_sharing(context));
    CS_TRY(cushare_pool_create(context->sharing, &pool, &context->pool));
    cushare_status status = cushare_pool_allocate(context->pool, 1, &range, 0, &buffer);
    if (status == CUSHARE_NO_TRANSPORT) {
        cs_text_copy(context->trial.summary, sizeof context->trial.summary, cushare_last_error());
        return CUSHARE_OK;
    }
    CS_TRY(status);
    status = cushare_buffer_get_connection(buffer, &context->trial);
    cs_log(context->sharing, CUSHARE_LOG_INFO, NULL, "cushare_ipc_malloc: %s",
           context->trial.summary);
    cs_ipc_close_idle_buffer(context, buffer);
    return status;
}

void cs_ipc_context_destroy(cs_ipc_context *context) {
    cs_os_global_lock();
    for (cs_ipc_context **link = &contexts; *link; link = &(*link)->next) {
        if (*link == context) {
            *link = context->next;
            break;
        }
    }
    if (context->sharing) {
        context->next = left_behind;
        left_behind = context;
    }
    cs_os_global_unlock();
    if (context->kept_byte && !context->has_ended) {
        cs_cu.cuMemFree(context->kept_byte);
    }
    if (!context->sharing) {
        uv_mutex_destroy(&context->lock);
        free(context);
    }
}

static cushare_status start(cs_ipc_context *context) {
    cs_device_guard guard;
    CS_TRY(CS_CU(cuCtxGetDevice, &context->device.ordinal));
    CS_TRY(cs_device_enter(&context->device, &guard));
    context->is_primary = is_primary(&context->device);
    cushare_status status = try_transports(context);
    CS_KEEPING_ERROR(cs_ipc_stop_sharing(context));
    bool is_left_alone = context->warn && context->trial.transport != CUSHARE_TRANSPORT_VMM;
    if (status == CUSHARE_OK && !is_left_alone) {
        status = CS_CU(cuMemAlloc, &context->kept_byte, 1);
        context->kept_byte_id = cs_alias_allocation_id(cs_device_pointer(context->kept_byte));
    }
    cs_device_leave(&guard);
    return status;
}

/* Gives the one that another thread has added meanwhile, if any. */
static cs_ipc_context *add(cs_ipc_context *made) {
    cs_os_global_lock();
    cs_ipc_context *found = find_locked(made->device.cuda_context, 0);
    if (!found) {
        made->next = contexts;
        contexts = made;
    }
    cs_os_global_unlock();
    cs_store32(&fork_epoch, cs_os_fork_epoch());
    cs_store32(&has_had_context, 1);
    return found ? found : made;
}

cushare_status cs_ipc_context_get(void (*warn)(const char *text), cs_ipc_context **context) {
    void *current = NULL;
    *context = NULL;
    CS_TRY(CS_CU(cuCtxGetCurrent, &current));
    *context = current ? cs_ipc_context_find(current, 0) : NULL;
    if (*context) {
        return CUSHARE_OK;
    }
    cs_ipc_context *made = calloc(1, sizeof *made);
    if (!made || cs_mutex_init(&made->lock) != CUSHARE_OK) {
        free(made);
        return cs_fail_memory();
    }
    made->device.cuda_context = current;
    made->warn = warn;
    cs_list_init(&made->memory);
    cs_list_init(&made->foreign_memory);
    cs_list_init(&made->events);
    cushare_status status = start(made);
    *context = status == CUSHARE_OK ? add(made) : NULL;
    if (*context != made) {
        cs_ipc_context_destroy(made);
    }
    return status;
}
