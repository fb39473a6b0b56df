/* A pattern as its writer sees it: who gets each frame, and when the frame is finished. */
#ifndef CS_SENDER_H
#define CS_SENDER_H

#include "ring/producer.h"

typedef struct cs_sender {
    cs_producer *producer;
    void *state; /* the pattern's own */
} cs_sender;

typedef struct cs_sender_ops {
    cs_pattern pattern;
    bool joins_reader; /* it goes to the one reader that owns the name */
    /* These two are copied into the cs_ring_plan. */
    bool skips_imports;
    bool mirrors_backlog;

    /* Optional, and called without the lock. After the stop, no frame is handed out. */
    cushare_status (*start)(cs_sender *sender, const cushare_writer_options *options);
    void (*stop)(cs_sender *sender);
    void (*destroy)(cs_sender *sender);

    /* The rest need the lock. This takes a free slot, or with NULL only looks. If there is none, it
     * may demand that the ring grow. */
    cs_progress (*find_slot)(cs_sender *sender, cs_waiter *waiter, uint32_t *slot);
    /* Whether the readers have finished every frame. */
    cs_progress (*drained)(cs_sender *sender);
    /* The first frame that was lost since the last call, or 0. */
    uint64_t (*take_first_loss)(cs_sender *sender);

    /* Only a pattern that keeps frames until a reader asks has these. */
    uint32_t (*count_untaken)(const cs_sender *sender);
    bool (*has_demand)(const cs_sender *sender);
    bool (*take_lost)(cs_sender *sender, cushare_frame_info *info);
} cs_sender_ops;

extern const cs_sender_ops cs_broadcast_sender, cs_queue_sender, cs_inbox_sender;
extern const cs_sender_ops cs_request_sender, cs_reply_sender;

#endif
