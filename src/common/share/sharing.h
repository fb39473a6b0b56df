/* What one context shares with others: its segments and ranges, and the contexts that it talks to.
 * One lock covers all of that, and the buffers and the directory that are built on it. Nothing
 * waits for the driver with that lock held. */
#ifndef CS_SHARING_H
#define CS_SHARING_H

#include "runtime/after_gpu.h"
#include "runtime/wait.h"
#include "wire/buffer_messages.h"

typedef struct cs_held cs_held;
typedef struct cs_range cs_range;
typedef struct cs_remote cs_remote;
typedef struct cs_segment cs_segment;

/* How this layer reaches those above it. All run with the lock held. */
typedef struct cs_sharing_events {
    /* A failure is sent to the remote, with the thread's message. */
    cushare_status (*request)(cs_remote *remote, uint64_t number, cs_message *message);
    void (*note)(cs_remote *remote, const cs_note *note);
    /* `has_let_go` is false if the link was cut, and the remote may go on using what it held. */
    void (*remote_ended)(cs_remote *remote, bool has_let_go);
    void (*hold_ended)(cs_range *range, const cs_remote *remote, bool has_let_go);
    void (*range_ended)(cs_range *range);
} cs_sharing_events;

/* An unused import or link is kept for this long, since the next range is likely to need it. */
#define CS_KEEP_UNUSED_FOR (250 * CS_MILLISECOND)

typedef struct cs_sharing {
    cushare_context *context;
    cs_monitor *monitor;
    cs_gpu_queue *gpu_queue;
    const cs_sharing_events *events;
    uint64_t id; /* the address of the context's directory */
    bool is_stopped;
    bool cannot_linger; /* the CUDA context is about to end, whatever peers still hold */
    struct cs_id_table *ids;
    struct cs_remotes *remotes;
    struct cs_segments *segments;
} cs_sharing;

static inline void cs_sharing_lock(const cs_sharing *sharing) {
    cs_monitor_lock(sharing->monitor);
}

static inline void cs_sharing_unlock(const cs_sharing *sharing) {
    cs_monitor_unlock(sharing->monitor);
}

/* With the lock held, which it lets go of while it sleeps. */
static inline cushare_status cs_sharing_wait(const cs_sharing *sharing,
                                             cs_progress (*check)(cs_waiter *), void *subject,
                                             uint64_t deadline) {
    return cs_wait_until(sharing->context, sharing->monitor, check, subject, deadline);
}

static inline cushare_status cs_sharing_sleep(const cs_sharing *sharing, uint64_t until) {
    cs_sharing_unlock(sharing);
    cushare_status status = cs_sleep_until(sharing->context, until);
    cs_sharing_lock(sharing);
    return status;
}

#endif
