/* A context: a device or the host, settings, and the threads that its endpoints share.
 *
 * It is counted twice. Users are the application's handles; when the last closes, the context's
 * services are told to stop. References are the library's own objects, which finish in the
 * background; when the last goes, the threads end. */
#ifndef CS_CONTEXT_H
#define CS_CONTEXT_H

#include "runtime/settings.h"
#include "runtime/worker.h"

/* The part that never changes, apart from one atomic count. */
struct cushare_context {
    uint32_t fork_epoch;
    uint32_t queued_handles; /* in messages that wait for the setup worker */
    cs_handle interrupt_bell;
    cs_device device;
    cs_settings settings;
    cs_worker *loop;   /* sockets and timers; never blocks, and never calls CUDA */
    cs_worker *setup;  /* allocations, imports and their verification */
    cs_worker *reaper; /* frees, and whatever else waits for the whole device */
    cs_worker *copier; /* downloads that cannot be queued at publishing; started on demand */
};

static inline bool cs_context_on_device(const cushare_context *context) {
    return context->device.cuda_context != NULL;
}

static inline bool cs_context_is_inherited(const cushare_context *context) {
    return context->fork_epoch != cs_os_fork_epoch();
}

cushare_status cs_context_refuse_inherited(void);

/* The check at the start of every call: not NULL, and not from before a fork. */
static inline cushare_status cs_context_check(const cushare_context *context) {
    if (!context) {
        return cs_fail_null("the handle");
    }
    return cs_context_is_inherited(context) ? cs_context_refuse_inherited() : CUSHARE_OK;
}

cushare_status cs_context_enter_device(const cushare_context *context, void *stream,
                                       cs_device_guard *guard);

/* The same check, then cs_device_enter() and cs_device_check_stream(). */
static inline cushare_status cs_context_enter(const cushare_context *context, void *stream,
                                              cs_device_guard *guard) {
    *guard = (cs_device_guard){0};
    CS_TRY(cs_context_check(context));
    return cs_context_on_device(context) ? cs_context_enter_device(context, stream, guard)
                                         : CUSHARE_OK;
}

/* For waits that were called on the context's own handle, which count as users while they last. */
cushare_status cs_context_check_open(const cushare_context *context);
cushare_status cs_check_interrupt(const cushare_context *context);
/* Fails if the CUDA context has a sticky error. It need not be current. */
cushare_status cs_context_check_health(const cushare_context *context);

void cs_context_add_user(cushare_context *context);
void cs_context_remove_user(cushare_context *context);
bool cs_context_has_users(const cushare_context *context);
void cs_context_ref(cushare_context *context);
void cs_context_unref(cushare_context *context);
/* Counts closed owners whose memory waits for importers to let go. A close does not wait for them.
 */
void cs_context_count_lingering(cushare_context *context, int change);
/* This process's contexts that have lost their last user, but have yet to free their memory. */
uint32_t cs_context_count_closing(void);

/* Something that a higher layer keeps one of for each context, made on first use. */
typedef struct cs_service {
    void (*stop)(struct cs_service *service); /* the last user has gone; must not block */
    void (*destroy)(struct cs_service *service);
} cs_service;

/* They stop in this order. */
typedef enum cs_service_kind {
    CS_SERVICE_DIRECTORY,
    CS_SERVICE_WATCHER,
    CS_SERVICE_COMPLETER,
    CS_SERVICE_FOREIGN,
    CS_SERVICE_TURNS,
    CS_SERVICE_COUNT
} cs_service_kind;

/* Gives the service, making it if `create` is not NULL. `create` may not call this function. */
cushare_status cs_context_service(cushare_context *context, cs_service_kind kind,
                                  cushare_status (*create)(cushare_context *, cs_service **),
                                  cs_service **service);

/* What the context has found out about its driver. Each is a set of bits that only grows. */
typedef enum cs_finding {
    CS_FOUND_STREAM_WRITES, /* fences.c's verdict */
    CS_FOUND_IMPORTED,      /* transports that some peer has imported */
    CS_FOUND_NOT_IMPORTED,  /* transports that a peer on this GPU failed to import */
    CS_FOUND_DESTRUCTIVE,   /* transports whose export destroyed the owner's bytes */
    CS_FOUND_SELF_IMPORTED, /* transports whose exports this process could import itself */
    CS_FINDING_COUNT
} cs_finding;

uint32_t cs_context_finding(const cushare_context *context, cs_finding finding);
void cs_context_add_finding(cushare_context *context, cs_finding finding, uint32_t bits);

/* Takes bytes from the budget for pinned memory, or fails with CUSHARE_LIMIT; and returns them. */
cushare_status cs_context_reserve_pinned(cushare_context *context, uint64_t bytes);
void cs_context_return_pinned(cushare_context *context, uint64_t bytes);

static inline bool cs_log_is_on(const cushare_context *context, cushare_log_level level) {
    return level <= context->settings.log_level;
}

/* `name` is that of the channel or buffer that the line is about. It may be NULL or empty. */
void cs_log(cushare_context *context, cushare_log_level level, const char *name, const char *format,
            ...) CS_PRINTF(4, 5);

#endif
