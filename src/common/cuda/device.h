/* One GPU, with the CUDA context through which a cushare context uses it. */
#ifndef CS_DEVICE_H
#define CS_DEVICE_H

#include "cuda/driver.h"

typedef struct cs_device {
    void *cuda_context; /* NULL on the host */
    void *stream;       /* for the library's own small, synchronous copies */
    int ordinal;
    bool retained; /* the primary context, which we must release */
    bool integrated;
    cs_uuid uuid;
    char name[128];
} cs_device;

/* Uses `cuda_context`, or if that is NULL the primary context of `ordinal`. */
cushare_status cs_device_open(cs_device *device, void *cuda_context, int ordinal);
/* The thread's current context, else the first GPU that admits this process. */
cushare_status cs_device_open_best(cs_device *device);
void cs_device_close(cs_device *device);

/* Makes the context current, and exempts the thread from other threads' graph captures.
 * On the host both calls do nothing. So does leaving after an enter that failed. */
typedef struct cs_device_guard {
    bool entered;
    bool pushed;
    int capture_mode;
} cs_device_guard;

cushare_status cs_device_enter(const cs_device *device, cs_device_guard *guard);
void cs_device_leave(cs_device_guard *guard);

/* The rest need the context to be current. */

/* Refuses a capturing stream, since a replay would repeat a fence's value. */
cushare_status cs_device_check_stream(void *stream);
/* Fails if the context has a sticky error. */
cushare_status cs_device_check_health(const cs_device *device);

typedef enum cs_stream_state {
    CS_STREAM_BUSY,
    CS_STREAM_EMPTY, /* its own work is done, but its next may wait for the legacy stream */
    CS_STREAM_IDLE   /* work that is queued on it now waits for nothing */
} cs_stream_state;

cs_stream_state cs_stream_get_state(void *stream);

static inline bool cs_stream_is_idle(void *stream) {
    return cs_stream_get_state(stream) == CS_STREAM_IDLE;
}

static inline bool cs_stream_is_legacy(const void *stream) {
    return (uintptr_t)stream <= CS_LEGACY_STREAM;
}

/* cuEventRecord(), which a driver that batches is made to submit. */
cushare_status cs_record_event(void *event, void *stream);
/* Makes later work on `stream` wait for the work now queued on `earlier`. It records `event`. */
cushare_status cs_stream_follow(void *stream, void *earlier, void *event);
/* An event behind the stream's work, which the caller destroys; NULL if none is to be had. */
void *cs_stream_record_event(void *stream);
/* Waits for the stream. Even after a failure its work is over, so its memory may be freed. */
cushare_status cs_stream_finish(void *stream);
/* Copies, and waits for it. */
cushare_status cs_device_copy_now(const cs_device *device, void *to, const void *from,
                                  size_t bytes);
/* 0 if the driver does not know the attribute. */
int cs_device_attribute(int ordinal, int attribute);
/* This process's ordinal for a GPU, or -1. It needs no context, and initialises nothing. */
int cs_device_find(const cs_uuid *uuid);

static inline cs_cu_pointer cs_device_address(const void *pointer) {
    return (cs_cu_pointer)(uintptr_t)pointer;
}

static inline char *cs_device_pointer(cs_cu_pointer address) {
    return (char *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr): CUDA's own form */
}

#endif
