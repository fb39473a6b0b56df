/* A context: a device or the host, settings, and the threads that its endpoints share.
 *
 * It is counted twice. `users` are the application's handles; when the last closes, the context's
 * services are told to stop. `references` are the library's own objects, which finish in the
 * background; when the last goes, the threads end. */
#ifndef CS_CONTEXT_H
#define CS_CONTEXT_H

#include "runtime/worker.h"

/* Something that a higher layer keeps one of for each context, made on first use. */
typedef struct cs_service {
    void (*stop)(struct cs_service *service); /* the last user has gone; must not block */
    void (*destroy)(struct cs_service *service);
    void (*wake)(struct cs_service *service); /* the context's own handle has closed */
} cs_service;

typedef enum cs_service_kind {
    CS_SERVICE_REGISTRY,
    CS_SERVICE_WATCHER,
    CS_SERVICE_COMPLETER,
    CS_SERVICE_COUNT
} cs_service_kind;

typedef enum cs_verdict { CS_UNTRIED, CS_WORKS, CS_FAILS } cs_verdict;

struct cushare_context {
    uint32_t fork_epoch;
    uint32_t interrupted;
    uint32_t is_closed; /* its own handle; others may live on */
    cs_handle interrupt_bell;
    cs_device device;
    uint32_t transports;
    uint64_t process_id; /* random, unlike a PID, which repeats between containers */
    cs_os_namespace name_space;
    char *tools_dir;
    char host_reason[512];

    cs_worker loop;   /* sockets and timers; never blocks, and never calls CUDA */
    cs_worker setup;  /* allocations, imports and trials */
    cs_worker reaper; /* frees, and whatever else waits for the whole device */
    cs_worker copier; /* downloads that cannot be queued at publishing; started on demand */

    uint32_t users;
    uint32_t references;
    uint32_t lingering;     /* closed owners whose memory waits for importers to let go */
    uint32_t stream_writes; /* a cs_verdict */
    cs_job last_job;

    uv_mutex_t lock; /* for the rest; nothing else is locked under it */
    uv_cond_t finished_changed;
    bool closer_waits;
    bool finished;
    cs_service *services[CS_SERVICE_COUNT];
    uint64_t pinned_bytes;
    uint64_t max_pinned_bytes;
    uint32_t proven;  /* transports that some peer has imported */
    uint32_t doubted; /* transports that a peer on this GPU failed to import */
    cushare_log_callback log;
    void *log_user;
    cushare_log_level log_level;
};

static inline bool cs_context_on_device(const cushare_context *context) {
    return context->device.cuda_context != NULL;
}

static inline bool cs_context_is_inherited(const cushare_context *context) {
    return context->fork_epoch != cs_os_fork_epoch();
}

/* The check at the start of every call: not NULL, and not from before a fork. */
cushare_status cs_context_check(const cushare_context *context);
/* The same, then cs_device_enter() and cs_device_check_stream(). */
cushare_status cs_context_enter(const cushare_context *context, void *stream,
                                cs_device_guard *guard);

/* For waits that were called on the context's own handle, which count as users while they last. */
cushare_status cs_context_check_open(const cushare_context *context);

void cs_context_add_user(cushare_context *context);
void cs_context_remove_user(cushare_context *context);
void cs_context_ref(cushare_context *context);
void cs_context_unref(cushare_context *context);

/* Gives the service, making it if `create` is not NULL. */
cushare_status cs_context_service(cushare_context *context, cs_service_kind kind,
                                  cushare_status (*create)(cushare_context *, cs_service **),
                                  cs_service **service);

void cs_log(cushare_context *context, cushare_log_level level, const char *format, ...)
    CS_PRINTF(3, 4);

/* settings.c: fills a new context from its options and the environment, and undoes that. */
cushare_status cs_settings_apply(cushare_context *context, const cushare_context_options *given);
void cs_settings_free(cushare_context *context);

#endif
