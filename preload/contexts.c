/* Which CUDA contexts are mended, and the calls that end one or join two. Virtual memory belongs to
 * no context, so the driver would neither free it nor give peers access to it. */
#include "base/text.h"
#include "hooks.h"
#include "ipc/memory.h"

#include <stdio.h>
#include <string.h>

enum { MOST_DEVICES = 64 };

/* The program's own, by ordinal; atomic. */
static uint32_t retain_counts[MOST_DEVICES];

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

int explained(const char *call, int result) {
    if (result != CS_CUDA_SUCCESS && result != CS_CUDA_ERROR_NOT_READY) {
        say(call, cushare_last_error());
    }
    return result;
}

static void say_why_not(const cushare_connection *trial) {
    char text[CS_MESSAGE_BYTES];
    cs_format(text, sizeof text,
              "mending them needs `vmm`, which does not work here (%s); cushare-probe says what "
              "does",
              trial->transport ? trial->passed_over[0].text : trial->summary);
    say("cudaMalloc and cudaIpc* are left as they are", text);
}

cs_ipc_context *mended_context(void) {
    void *current = NULL;
    cs_ipc_context *context = NULL;
    if (cs_ipc_is_inherited() || cs_cu.cuCtxGetCurrent(&current) != CS_CUDA_SUCCESS || !current) {
        return NULL;
    }
    bool is_known = cs_ipc_context_find(current, 0) != NULL;
    cushare_status status = cs_ipc_context_get(&context);
    if (status != CUSHARE_OK) {
        /* The driver reports its own troubles, when it gets the call. */
        if (status != CUSHARE_CUDA && status != CUSHARE_OUT_OF_MEMORY) {
            say("cudaMalloc and cudaIpc* are left as they are", cushare_last_error());
        }
        return NULL;
    }
    if (context->trial.transport != CUSHARE_TRANSPORT_VMM && !is_known) {
        say_why_not(&context->trial);
    }
    return context->trial.transport == CUSHARE_TRANSPORT_VMM ? context : NULL;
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

int hook_cuDevicePrimaryCtxRetain(void **context, int device) {
    int result = driver_cuDevicePrimaryCtxRetain(context, device);
    if (result == CS_CUDA_SUCCESS) {
        cs_add32(&retain_counts[(unsigned)device % MOST_DEVICES], 1);
    }
    return result;
}

/* Somebody may have retained the context unseen, so only the driver knows which release is the
 * last. The count just says when to stop keeping the context alive for nothing. */
static int release(int (*driver_release)(int), int device) {
    unsigned flags = 0;
    int is_active = 1;
    cs_ipc_context *context = cs_ipc_context_find(NULL, device);
    if (cs_add32(&retain_counts[(unsigned)device % MOST_DEVICES], -1) == 0) {
        cs_ipc_stop_unused_sharing(context);
    }
    int result = driver_release(device);
    if (context && cs_cu.cuDevicePrimaryCtxGetState(device, &flags, &is_active) == 0 &&
        !is_active) {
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
