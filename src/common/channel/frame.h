/* Frames, and what the two ends of a channel have in common. */
#ifndef CS_FRAME_H
#define CS_FRAME_H

#include "runtime/waitable.h"
#include "session/subscriber.h"
#include "wire/description.h"

typedef struct cs_end cs_end;

typedef struct cs_end_kind {
    /* With the lock held; as cs_subscriber_end_loan(). */
    cushare_status (*end_loan)(cushare_frame *frame, void *stream);
    /* Optional, with the lock held: the caller has let go, though the loan may not have ended. */
    cushare_status (*released)(cushare_frame *frame);
    /* Without the lock, after a driver call failed. */
    void (*examine)(cushare_frame *frame);
    /* Without the lock: the handle is closed, and no frame or call is left. */
    void (*destroy)(cs_end *end);
} cs_end_kind;

struct cs_end {
    const cs_end_kind *kind;
    cushare_context *context;
    cs_monitor *monitor;
    uint32_t references; /* the handle, frames on loan, and calls under way */
    char name[CUSHARE_MAX_NAME_BYTES + 1];
    cushare_waitable waitable;
    /* Under the lock. */
    cs_list spare_frames;
    bool is_closed;
};

struct cushare_frame {
    cs_list node;
    cs_job job;
    cs_end *end;
    bool is_on_loan;
    char *data;
    uint64_t epoch;
    cs_loan loan;              /* a writer's frame uses only the entry */
    cs_subscriber *subscriber; /* NULL in a writer's frame */
    cs_description notes;
};

/* Takes over the monitor's reference. `pattern` is for the waitable. */
void cs_end_init(cs_end *end, const cs_end_kind *kind, const char *name, const cs_waiter *pattern);
void cs_end_unref(cs_end *end);
cushare_status cs_end_check_open(const cs_end *end);

static inline void cs_end_ref(cs_end *end) {
    cs_add32(&end->references, 1);
}

/* Both with the lock held. Frames are reused, so that a steady stream allocates nothing. */
cushare_status cs_frame_get_spare(cs_end *end, cushare_frame **frame);
void cs_frame_put_spare(cushare_frame *frame);

cushare_status cs_frame_check(const cushare_frame *frame);

#endif
