/* A work queue: each frame goes to one reader, whichever asks. With the monitor's lock held, unless
 * a comment says otherwise. */
#ifndef CS_QUEUE_H
#define CS_QUEUE_H

#include "pattern/picker.h"
#include "ring/producer.h"

/* == queue.c: the writer's side == */

typedef struct cs_queue cs_queue;

/* These three without the lock. After the stop, nothing more is assigned. The last takes NULL. */
cushare_status cs_queue_create(cs_producer *producer, uint32_t redeliveries, cs_queue **queue);
void cs_queue_stop(cs_queue *queue);
void cs_queue_destroy(cs_queue *queue);

/* Frees the slots of finished frames, and assigns what it can. READY if none is left out or
 * waiting; otherwise how the nearest one will end. */
cs_progress cs_queue_advance(cs_queue *queue);
/* Frames that no reader has taken yet. */
uint32_t cs_queue_count_untaken(const cs_queue *queue);
/* Whether a reader has asked for a frame, and there is none to give it. */
bool cs_queue_has_demand(const cs_queue *queue);
/* The first frame that was lost since the last call, or 0. */
uint64_t cs_queue_take_first_loss(cs_queue *queue);
bool cs_queue_take_lost(cs_queue *queue, cushare_frame_info *info);

/* == queue_worker.c: a reader's side == */

cushare_status cs_queue_worker_create(cs_consumer *consumer, cs_picker **picker);

#endif
