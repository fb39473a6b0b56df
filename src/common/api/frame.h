/* Frames, and the endpoint that lends them: what a writer and a reader have in common. */
#ifndef CS_FRAME_H
#define CS_FRAME_H

#include "ring/consumer.h"
#include "ring/producer.h"
#include "runtime/waitable.h"

/* The part that never changes. */
typedef struct cs_endpoint {
    cushare_context *context;
    cs_monitor *monitor;
    cushare_waitable *waitable;
    cs_producer *producer; /* NULL for a reader */
    char name[CUSHARE_MAX_NAME_BYTES + 1];
} cs_endpoint;

/* A writer's endpoint takes over its producer, also when this fails. `handle` is the caller's own
 * struct, from malloc, which goes with the endpoint. Bind the waitable next. */
cushare_status cs_endpoint_create(cushare_context *context, const char *name, cs_producer *producer,
                                  uint64_t max_description_bytes, void *handle,
                                  cs_endpoint **endpoint);
/* The handle, each frame on loan and each call under way hold a reference. */
void cs_endpoint_ref(cs_endpoint *endpoint);
void cs_endpoint_unref(cs_endpoint *endpoint);

/* The rest need the monitor's lock. */

/* Ends the waits that are under way. */
void cs_endpoint_close(cs_endpoint *endpoint);
cushare_status cs_endpoint_check_open(const cs_endpoint *endpoint);
uint32_t cs_endpoint_count_held(const cs_endpoint *endpoint);
/* Gives false if the last frame that was published held no picture. */
bool cs_endpoint_last_image(const cs_endpoint *endpoint, cushare_image *image);

/* Gets a frame ready, so that lending it cannot fail. Frames are reused, so a steady stream
 * allocates nothing. */
cushare_status cs_frame_prepare(cs_endpoint *endpoint, cushare_frame **frame);
void cs_frame_recycle(cushare_frame *frame);
/* A frame that is lent takes over a reference on its endpoint. */
void cs_frame_lend_slot(cushare_frame *frame, uint32_t slot, uint64_t bytes);
/* If its description is bad, this fails the consumer and ends the loan. */
cushare_status cs_frame_lend_received(cushare_frame *frame, cs_consumer *consumer,
                                      const cs_loan *loan);

/* Without the lock: gives an acquired frame's memory, with a new reference, and its context. */
cushare_status cs_frame_ref_region(cushare_frame *frame, cushare_context **context,
                                   cs_region **region);

#endif
