/* Which CUDA contexts are mended, and the calls that end one or join two. Virtual memory belongs to
 * no context, so the driver would neither free it nor give peers access to it. */
#include "base/text.h"
#include "hooks.h"
#include "ipc/memory.h"
#include "memory/kind.h"

#include <stdio.h>
#include <string.h>

enum { MOST_DEVICES = 64 };

/* For each GPU's primary context; atomic. */
static struct retains {
    uint32_t count;      /* the program's own */
    uint32_t has_unseen; /* it was active before them, as through another copy of cushare */
} retains[MOST_DEVICES];

bool is_mending(void) {
    char what[16];
    return !cs_os_environment("CUSHARE_MEND", what, sizeof what) ||
           (strcmp(what, "none") != 0 && strcmp(what, "torch") != 0);
}

/* A program may try the same thing in a loop, so a line is not printed twice in a row. */
static void say(const char *subject, const char *text) {
    static uint64_t last_hash;
    char line[2 * CS_MESSAGE_BYTES];
    cs_text_printable(line, sizeof line, text);
    uint64_t hash = cs_hash(line, strlen(line));
    if (__atomic_exchange_n(&last_hash, hash, __ATOMIC_RELAXED) != hash) {
        (void)fprintf(stderr, "cushare run: %s: %s\n", subject, line);
    }
}

static void warn(const char *text) {
    say("warning", text);
}

int explained(const char *call, int result) {
    if (result != CS_CUDA_SUCCESS && result != CS_CUDA_ERROR_NOT_READY) {
        say(call, cushare_last_error());
    }
    return result;
}

#define LEFT_ALONE "cudaMalloc and cudaIpc* are left as they are"

/* A driver can claim peer access, and then refuse it. */
static bool can_all_reach_this_gpu(int count) {
    cs_device device = {0};
    cs_memory trial = {.handle.size = 1};
    cs_cu.cuCtxGetDevice(&device.ordinal);
    /* If `vmm` itself fails, the trial of the transports says so. */
    bool has_memory = cs_vmm_memory.allocate(&trial, &device, 0) == CUSHARE_OK;
    bool can_reach = true;
    for (int other = 0; other < count && has_memory && can_reach; other++) {
        cs_cu_access access = {{CS_CU_MEM_LOCATION_TYPE_DEVICE, other},
                               CS_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
        can_reach = cs_cu.cuMemSetAccess(cs_device_address(trial.device), trial.mapped_bytes,
                                         &access, 1) == CS_CUDA_SUCCESS;
    }
    cs_vmm_memory.destroy(&trial);
    return can_reach;
}

static bool try_peers(int count) {
    int can_reach = 1;
    for (int pair = 0; pair < count * count && can_reach; pair++) {
        if (pair / count != pair % count) {
            can_reach = 0;
            cs_cu.cuDeviceCanAccessPeer(&can_reach, pair / count, pair % count);
        }
    }
    return can_reach && can_all_reach_this_gpu(count);
}

/* The driver copies cuMemAlloc's memory between any two GPUs, but virtual memory only between
 * peers.
 */
static bool are_all_gpus_peers(void) {
    static uint32_t verdict; /* atomic; 0 until it is known */
    enum { YES = 1, NO };
    int count = 0;
    if (!cs_load32(&verdict) && cs_cu.cuDeviceGetCount(&count) == CS_CUDA_SUCCESS) {
        bool are_peers = count < 2 || try_peers(count);
        if (cs_replace32(&verdict, 0, are_peers ? YES : NO) && !are_peers) {
            say(LEFT_ALONE, "this process sees GPUs that are not peers, and copies between them "
                            "could fail; choose one with CUDA_VISIBLE_DEVICES");
        }
    }
    return cs_load32(&verdict) == YES;
}

static void greet(const cs_ipc_context *context) {
    const cushare_connection *trial = &context->trial;
    if (trial->transport != CUSHARE_TRANSPORT_VMM) {
        cs_set_error("mending them needs `vmm`, which does not work here (%s); cushare-probe says "
                     "what does",
                     trial->transport ? trial->passed_over[0].text : trial->summary);
        say(LEFT_ALONE, cushare_last_error());
        return;
    }
    /* The program may now copy between this GPU and those that it used before. */
    for (int other = 0; other < MOST_DEVICES; other++) {
        cs_ipc_context *earlier = cs_ipc_context_find(NULL, other);
        if (earlier && other != context->device.ordinal) {
            cs_ipc_memory_add_peer(earlier, context->device.ordinal);
        }
    }
}

cs_ipc_context *mended_context(void) {
    void *current = NULL;
    if (cs_ipc_is_inherited() || cs_cu.cuCtxGetCurrent(&current) != CS_CUDA_SUCCESS || !current ||
        !are_all_gpus_peers()) {
        return NULL;
    }
    cs_ipc_context *context = cs_ipc_context_find(current, 0);
    if (!context) {
        cushare_status status = cs_ipc_context_get(warn, &context);
        if (status == CUSHARE_OK) {
            greet(context);
        } else if (status != CUSHARE_CUDA && status != CUSHARE_OUT_OF_MEMORY) {
            /* The driver reports its own troubles, when it gets the call. */
            say("a call is left to the driver", cushare_last_error());
        }
    }
    return context && context->trial.transport == CUSHARE_TRANSPORT_VMM ? context : NULL;
}

int hook_cuCtxEnablePeerAccess(void *peer, unsigned flags) {
    int ordinal = 0;
    int result = driver_cuCtxEnablePeerAccess(peer, flags);
    if (result != CS_CUDA_SUCCESS || cs_cu.cuCtxGetDevice(&ordinal) != CS_CUDA_SUCCESS ||
        cs_cu.cuCtxPushCurrent(peer) != CS_CUDA_SUCCESS) {
        return result;
    }
    cs_ipc_context *owner = mended_context();
    cs_cu.cuCtxPopCurrent(&peer);
    return owner ? explained("cuCtxEnablePeerAccess",
                             cs_ipc_error(cs_ipc_memory_add_peer(owner, ordinal)))
                 : result;
}

static void end(cs_ipc_context *context, bool is_alive) {
    if (context) {
        forget_events(context);
        cs_ipc_end(context, is_alive);
    }
}

int hook_cuCtxDestroy_v2(void *context) {
    cs_ipc_context *found = context ? cs_ipc_context_find(context, 0) : NULL;
    /* The driver refuses to destroy a primary one. */
    end(found && !found->is_primary ? found : NULL, true);
    return driver_cuCtxDestroy_v2(context);
}

int hook_cuDevicePrimaryCtxReset(int device) {
    end(cs_ipc_context_find(NULL, device), true);
    return driver_cuDevicePrimaryCtxReset(device);
}

int hook_cuDevicePrimaryCtxReset_v2(int device) {
    end(cs_ipc_context_find(NULL, device), true);
    return driver_cuDevicePrimaryCtxReset_v2(device);
}

/* False also once the driver has shut down. */
static bool is_active(int device) {
    unsigned flags = 0;
    int active = 0;
    return cs_cu.cuDevicePrimaryCtxGetState(device, &flags, &active) == CS_CUDA_SUCCESS && active;
}

int hook_cuDevicePrimaryCtxRetain(void **context, int device) {
    struct retains *known = &retains[(unsigned)device % MOST_DEVICES];
    bool was_active = is_active(device);
    int result = driver_cuDevicePrimaryCtxRetain(context, device);
    if (result == CS_CUDA_SUCCESS && cs_add32(&known->count, 1) == 1) {
        cs_store32(&known->has_unseen, was_active);
    }
    return result;
}

/* The last release frees all in the context. Where others hold it unseen, only the driver knows
 * which release that is, and a context that is sharing stays alive. */
static int release(int (*driver_release)(int), int device) {
    struct retains *known = &retains[(unsigned)device % MOST_DEVICES];
    cs_ipc_context *context = is_active(device) ? cs_ipc_context_find(NULL, device) : NULL;
    bool is_last = cs_add32(&known->count, -1) == 0;
    if (is_last && !cs_load32(&known->has_unseen)) {
        end(context, true);
        return driver_release(device);
    }
    if (is_last && context) {
        cs_ipc_stop_unused_sharing(context);
    }
    int result = driver_release(device);
    if (context && !is_active(device)) {
        end(context, false);
    }
    return result;
}

int hook_cuDevicePrimaryCtxRelease(int device) {
    return release(driver_cuDevicePrimaryCtxRelease, device);
}

int hook_cuDevicePrimaryCtxRelease_v2(int device) {
    return release(driver_cuDevicePrimaryCtxRelease_v2, device);
}
