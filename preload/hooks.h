/* What the hooks have in common. Each gives a call to cushare/ipc.h's code where that helps, and
 * otherwise to the driver. */
#ifndef PRELOAD_HOOKS_H
#define PRELOAD_HOOKS_H

#include "calls.h"
#include "ipc/api.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): these are a declarator's parts */
#define DECLARE(symbol, name, version, is_per_thread, parameters, arguments)                       \
    int hook_##symbol parameters;                                                                  \
    int driver_##symbol parameters;
/* NOLINTEND(bugprone-macro-parentheses) */
HOOKED_CALLS(DECLARE)

/* Whether CUSHARE_MEND asks for these hooks. */
bool is_mending(void);
/* That of the current CUDA context, or NULL if its calls are to be left alone. */
cs_ipc_context *mended_context(void);
/* Readies the thread's context for opening one of cushare's handles, which the driver cannot open
 * whatever else is mended. With no context it gives the driver's error; cushare/ipc.h would make
 * one.
 */
static inline int prepare_to_open(void) {
    int ordinal = 0;
    mended_context();
    return cs_cu.cuCtxGetDevice(&ordinal);
}
/* Prints this thread's last error if `result` is a failure, since the program cannot ask for it.
 * Gives `result` back. */
int explained(const char *call, int result);

/* The stream that NULL means in a call's per-thread variant. */
static inline void *per_thread(void *stream) {
    return stream ? stream : cs_device_pointer(CS_PER_THREAD_STREAM);
}

/* Forgets the events of a context that is about to end. */
void forget_events(const cs_ipc_context *context);

#endif
