/* What cushare/ipc.h keeps for one CUDA context. A program that only allocates needs no threads and
 * no descriptors, so the cushare context is made when something is first shared. */
#ifndef CS_IPC_CONTEXT_H
#define CS_IPC_CONTEXT_H

#include "runtime/context.h"
#include "wire/ticket.h"
#include <cushare/ipc.h>

typedef struct cs_ipc_context {
    struct cs_ipc_context *next;
    cs_device device; /* it has no stream, and retains nothing */
    bool is_primary;
    cushare_connection trial; /* its transport is NONE if none works, and its summary says why */
    /* Freeing a byte is how the library waits for the device. That is twenty times as fast while
     * the driver has this other one, and so keeps the block that both lie in. */
    cs_cu_pointer kept_byte;
    uint64_t kept_byte_id; /* it changes when the CUDA context ends, though its address may not */
    bool has_ended;        /* the CUDA context has, so its streams and memory must not be named */
    /* Only the preloaded library sets this. It also calls cs_ipc_end() before a CUDA context ends.
     */
    void (*warn)(const char *text);

    uv_mutex_t lock; /* for the rest; nothing waits for a peer under it */
    cushare_context *sharing;
    cushare_pool *pool; /* for the memory, unless the transport is `vmm` */
    struct cs_allocator *allocator;
    struct cs_event_pages *event_pages;
    cs_list memory;
    cs_list foreign_memory;
    cs_list events;
    uint32_t shared_count; /* memory and events that depend on `sharing` */
} cs_ipc_context;

/* That of the thread's current CUDA context, whose transports are tried on the first call. */
cushare_status cs_ipc_context_get(void (*warn)(const char *text), cs_ipc_context **context);
/* The one that is known for a CUDA context, or with NULL for the primary one of `ordinal`; or NULL.
 */
cs_ipc_context *cs_ipc_context_find(const void *cuda_context, int ordinal);
/* The same for the thread's current one. */
cs_ipc_context *cs_ipc_context_find_current(void);
/* Whether the contexts were made before a fork, so that this process must leave them alone. */
bool cs_ipc_is_inherited(void);

/* With the lock held: makes `sharing`, which keeps a primary CUDA context alive. */
cushare_status cs_ipc_start_sharing(cs_ipc_context *context);
/* The same without the lock, and adds 1 to `shared_count`. */
cushare_status cs_ipc_hold_sharing(cs_ipc_context *context);
/* Once nothing depends on `sharing`. */
void cs_ipc_stop_sharing(cs_ipc_context *context);
/* Forgets it, once it has no memory. It is freed unless it still has `sharing`. */
void cs_ipc_context_destroy(cs_ipc_context *context);

/* Waits for all work in the CUDA context, as cudaFree does. Fails if that context has. */
cushare_status cs_ipc_await_device(const cs_ipc_context *context);
/* Closes a buffer that no GPU work uses, without another wait for the whole device. Takes NULL. */
void cs_ipc_close_idle_buffer(const cs_ipc_context *context, cushare_buffer *buffer);

#endif
