/* A pattern as its writer sees it: who gets each frame, and when the frame is finished. */
#ifndef CS_SENDER_H
#define CS_SENDER_H

#include "ring/producer.h"

typedef struct cs_sender {
    cs_producer *producer;
    const char *name;
    void *state; /* the pattern's own */
} cs_sender;

typedef struct cs_sender_ops {
    cs_pattern pattern;
    bool joins_reader; /* it goes to the one reader that owns the name */
    /* These two are copied into the cs_ring_plan. */
    bool keeps_unread;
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

    /* Only a pattern that waits for its next reader has these. The first has the search go on, and
     * fails if the last owner of the name refused this writer. A close waits for the second, since
     * only an open writer can give the next reader what the last one leaves. */
    cushare_status (*seek_reader)(cs_sender *sender);
    bool (*are_all_taken)(cs_sender *sender, cs_waiter *waiter);

    /* Only replies have these. A frame that is held back is set aside in place of being published,
     * with no lock held and the CUDA context current. Its slot is then discarded. */
    bool (*holds_back)(cs_sender *sender, const cushare_frame *frame);
    cushare_status (*set_aside)(const cushare_frame *frame, const void *data, void *stream);

    /* Only a pattern that keeps frames until a reader asks has these. */
    uint32_t (*count_untaken)(const cs_sender *sender);
    bool (*has_demand)(const cs_sender *sender);
    bool (*take_lost)(cs_sender *sender, cushare_frame_info *info);
} cs_sender_ops;

extern const cs_sender_ops cs_broadcast_sender, cs_queue_sender, cs_inbox_sender;
extern const cs_sender_ops cs_following_sender, cs_request_sender;

/* The operations of the patterns in which every reader sees every entry. */
cs_progress cs_broadcast_find_slot(cs_sender *sender, cs_waiter *waiter, uint32_t *slot);
cs_progress cs_broadcast_drained(cs_sender *sender);
uint64_t cs_broadcast_take_first_loss(cs_sender *sender);
/* For an elastic ring: with no slot free, it grows if it has fewer than `most`. */
cs_progress cs_elastic_find_slot(cs_sender *sender, uint32_t most, uint32_t *slot);

#endif
