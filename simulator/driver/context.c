/* Contexts, and each thread's stack of them. */
#include "sim.h"

#include <stdio.h>

/* The first ones are the devices' primary contexts, whose handles never change. */
static sim_context contexts[64];
static os_object claim = OS_NO_OBJECT;
static CS_THREAD_LOCAL sim_context *stack[64];
static CS_THREAD_LOCAL size_t depth;

sim_context *sim_current(void) {
    return depth > 0 ? stack[depth - 1] : NULL;
}

int sim_check_current(void) {
    if (depth == 0) {
        return SIM_INVALID_CONTEXT;
    }
    return sim_current()->state == SIM_CONTEXT_LIVE ? SIM_OK : SIM_CONTEXT_IS_DESTROYED;
}

/* A primary context may be made current while it is inactive. */
static sim_context *find_context(const void *handle) {
    for (int i = 0; i < (int)CS_COUNT(contexts); i++) {
        if (handle == &contexts[i] && (contexts[i].state == SIM_CONTEXT_LIVE || sim_is_device(i))) {
            return &contexts[i];
        }
    }
    return NULL;
}

static int begin_context(sim_context *context, int device) {
    if (sim.profile->exclusive && claim == OS_NO_OBJECT) {
        char name[48];
        (void)snprintf(name, sizeof name, "cuda-sim-exclusive-%llx",
                       (unsigned long long)sim.machine);
        claim = os_claim(name);
        if (claim == OS_NO_OBJECT) {
            return SIM_DEVICE_UNAVAILABLE;
        }
    }
    *context =
        (sim_context){.state = SIM_CONTEXT_LIVE, .device = device, .retains = context->retains};
    sim.counts.contexts[device]++;
    return SIM_OK;
}

static uint64_t bit_of(const sim_context *context) {
    return 1ULL << (context - contexts);
}

static void end_context(sim_context *context) {
    if (context->state != SIM_CONTEXT_LIVE) { /* a primary one that was reset */
        return;
    }
    context->state = SIM_CONTEXT_ENDING;
    for (size_t i = 0; i < CS_COUNT(contexts); i++) {
        contexts[i].peers &= ~bit_of(context);
    }
    sim_streams_end(context);
    sim_events_end(context);
    sim_regions_end(context);
    if (--sim.counts.contexts[context->device] == 0 && claim != OS_NO_OBJECT) {
        os_close(claim);
        claim = OS_NO_OBJECT;
    }
    context->state = SIM_CONTEXT_FREE;
    sim_announce_progress();
}

int sim_cuDevicePrimaryCtxRetain(void **context, int device) {
    SIM_TRY(sim_check_query(context, device));
    sim_context *primary = &contexts[device];
    while (primary->state == SIM_CONTEXT_ENDING) {
        sim_wait_progress();
    }
    if (primary->state == SIM_CONTEXT_FREE) {
        SIM_TRY(begin_context(primary, device));
    }
    primary->retains++;
    sim.counts.primary_retains++;
    *context = primary;
    return SIM_OK;
}

int sim_cuDevicePrimaryCtxRelease(int device) {
    if (!sim_is_device(device)) {
        return SIM_INVALID_DEVICE;
    }
    if (contexts[device].retains == 0) {
        return SIM_INVALID_CONTEXT;
    }
    sim.counts.primary_retains--;
    if (--contexts[device].retains == 0) {
        end_context(&contexts[device]);
    }
    return SIM_OK;
}

/* Whoever retained it must still release it. The next retain makes it usable again. */
int sim_cuDevicePrimaryCtxReset(int device) {
    if (!sim_is_device(device)) {
        return SIM_INVALID_DEVICE;
    }
    end_context(&contexts[device]);
    return SIM_OK;
}

int sim_cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    SIM_TRY(sim_check_query(flags, device));
    SIM_REQUIRE(active != NULL);
    *flags = 0;
    *active = contexts[device].state == SIM_CONTEXT_LIVE;
    return SIM_OK;
}

int sim_cuCtxCreate(void **context, unsigned flags, int device) {
    SIM_TRY(sim_check_query(context, device));
    SIM_REQUIRE(flags <= 0xff);
    for (size_t i = CUDA_SIM_MAX_DEVICES; i < CS_COUNT(contexts); i++) {
        if (contexts[i].state == SIM_CONTEXT_FREE) {
            SIM_TRY(begin_context(&contexts[i], device));
            *context = &contexts[i];
            return sim_cuCtxPushCurrent(*context);
        }
    }
    return SIM_OUT_OF_MEMORY;
}

/* The options ask for parts of a GPU, which mean nothing here. */
int sim_cuCtxCreate_v4(void **context, void *options, unsigned flags, int device) {
    (void)options;
    return sim_cuCtxCreate(context, flags, device);
}

int sim_cuCtxDestroy(void *context) {
    sim_context *found = find_context(context);
    if (found == NULL || found < contexts + CUDA_SIM_MAX_DEVICES) {
        return SIM_INVALID_CONTEXT;
    }
    if (sim_current() == found) {
        depth--;
    }
    end_context(found);
    return SIM_OK;
}

int sim_cuCtxGetCurrent(void **context) {
    SIM_REQUIRE(context != NULL);
    *context = sim_current();
    return SIM_OK;
}

int sim_cuCtxSetCurrent(void *context) {
    if (context != NULL && find_context(context) == NULL) {
        return SIM_INVALID_CONTEXT;
    }
    if (depth > 0) {
        depth--;
    }
    return context != NULL ? sim_cuCtxPushCurrent(context) : SIM_OK;
}

int sim_cuCtxPushCurrent(void *context) {
    sim_context *found = find_context(context);
    if (found == NULL) {
        return SIM_INVALID_CONTEXT;
    }
    if (depth == CS_COUNT(stack)) {
        sim_die("%d contexts are pushed on one thread; a pop is missing", (int)depth);
    }
    stack[depth++] = found;
    return SIM_OK;
}

int sim_cuCtxPopCurrent(void **context) {
    if (depth == 0) {
        return SIM_INVALID_CONTEXT;
    }
    if (context != NULL) {
        *context = sim_current();
    }
    depth--;
    return SIM_OK;
}

/* NULL means the current one. */
static int find_live(sim_context **context, const void *handle) {
    *context = handle != NULL ? find_context(handle) : sim_current();
    if (*context == NULL) {
        return SIM_INVALID_CONTEXT;
    }
    return (*context)->state == SIM_CONTEXT_LIVE ? SIM_OK : SIM_CONTEXT_IS_DESTROYED;
}

int sim_cuCtxGetDevice(int *device) {
    return sim_cuCtxGetDevice_v2(device, NULL);
}

int sim_cuCtxGetDevice_v2(int *device, void *context) {
    SIM_REQUIRE(device != NULL);
    sim_context *found = NULL;
    SIM_TRY(find_live(&found, context));
    *device = found->device;
    return SIM_OK;
}

int sim_cuCtxSynchronize(void) {
    return sim_cuCtxSynchronize_v2(NULL);
}

int sim_cuCtxSynchronize_v2(void *context) {
    sim_context *found = NULL;
    SIM_TRY(find_live(&found, context));
    int result = sim_capture_check_unsafe();
    SIM_EACH_STREAM(stream) {
        if (stream->context == found && stream->capture != SIM_NOT_CAPTURING) {
            result = sim_capture_check_wait(stream);
        }
    }
    SIM_TRY(result);
    return sim_context_wait(found);
}

static int find_peer(sim_context **peer, const void *handle) {
    SIM_TRY(find_live(peer, handle));
    return *peer != sim_current() ? SIM_OK : SIM_INVALID_CONTEXT;
}

/* Only kernels would notice peer access, so this keeps nothing but the answers. */
int sim_cuCtxEnablePeerAccess(void *peer, unsigned flags) {
    SIM_REQUIRE(flags == 0);
    sim_context *found = NULL;
    SIM_TRY(find_peer(&found, peer));
    if (!sim.profile->peer_access || found->device == sim_current()->device) {
        return SIM_PEER_ACCESS_UNSUPPORTED;
    }
    bool was_enabled = (sim_current()->peers & bit_of(found)) != 0;
    sim_current()->peers |= bit_of(found);
    return was_enabled ? SIM_PEER_ACCESS_ALREADY_ENABLED : SIM_OK;
}

int sim_cuCtxDisablePeerAccess(void *peer) {
    sim_context *found = NULL;
    SIM_TRY(find_peer(&found, peer));
    bool was_enabled = (sim_current()->peers & bit_of(found)) != 0;
    sim_current()->peers &= ~bit_of(found);
    return was_enabled ? SIM_OK : SIM_PEER_ACCESS_NOT_ENABLED;
}
