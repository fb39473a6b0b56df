/* Frames, and the endpoint that lends them: what a writer and a reader have in common. */
#ifndef CS_FRAME_H
#define CS_FRAME_H

#include "ring/consumer.h"
#include "ring/producer.h"
#include "runtime/waitable.h"

/* What an endpoint can be waited on for. */
typedef enum cs_event {
    CS_EVENT_FRAME, /* a free slot, or a frame */
    CS_EVENT_PEER,  /* readers, or a writer */
    CS_EVENT_DRAINED,
    CS_EVENT_DEMAND,
    CS_EVENT_COUNT
} cs_event;

/* The part that never changes. */
typedef struct cs_endpoint {
    cushare_context *context;
    cs_monitor *monitor;
    cushare_waitable *waitables[CS_EVENT_COUNT]; /* NULL where there is no such event */
    cs_producer *producer;                       /* NULL for a reader */
    char name[CUSHARE_MAX_NAME_BYTES + 1];
} cs_endpoint;

/* A writer's endpoint takes over its producer, also when this fails. `destroy` frees
 * `handle`, the caller's own struct, when the endpoint goes. */
cushare_status cs_endpoint_create(cushare_context *context, const char *name, cs_producer *producer,
                                  uint64_t max_description_bytes, void *handle,
                                  void (*destroy)(void *handle), cs_endpoint **endpoint);
/* Adds a waitable with the waiter's check, ping and subject, before the endpoint is in use. */
cushare_status cs_endpoint_add_waitable(cs_endpoint *endpoint, cs_event event, cs_waiter waiter);
/* Without the lock. */
void cs_endpoint_close_waitables(cs_endpoint *endpoint);
/* The handle, each frame on loan and each call under way hold a reference. */
void cs_endpoint_ref(cs_endpoint *endpoint);
void cs_endpoint_unref(cs_endpoint *endpoint);

/* The rest need the monitor's lock. */

/* Ends the waits that are under way. */
void cs_endpoint_close(cs_endpoint *endpoint);
/* After a call that may have taken what made a waitable ready. */
void cs_endpoint_refresh(cs_endpoint *endpoint);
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

/* What an acquired frame carries besides its bytes. A time of 0 means that of publishing. */
typedef struct cs_stamps {
    uint64_t tag;
    uint32_t mark;
    uint64_t time_ns;
} cs_stamps;

/* What has to happen when a loan ends. It runs with no lock held. */
typedef struct cs_frame_duty {
    void (*run)(void *owner, uint64_t tag, bool was_published);
    void *owner;
} cs_frame_duty;

/* These are for the thread that has the frame, and need no lock. */
cushare_status cs_frame_check_received(const cushare_frame *frame);
void cs_frame_stamp(cushare_frame *frame, const cs_stamps *stamps);
cushare_context *cs_frame_context(const cushare_frame *frame);
const cs_entry *cs_frame_entry(const cushare_frame *frame);
cs_frame_duty *cs_frame_get_duty(cushare_frame *frame);

/* Without the lock: cushare_frame_describe(), which also says whether another frame will do. */
cushare_status cs_frame_describe(cushare_frame *frame, const cushare_description *description,
                                 bool *next_has_room);
/* Without the lock: gives an acquired frame's memory, with a new reference, and its context. */
cushare_status cs_frame_ref_region(cushare_frame *frame, cushare_context **context,
                                   cs_region **region);

#endif
