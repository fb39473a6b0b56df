/* A frame is either spare, and then its endpoint's, or on loan. One on loan belongs to the thread
 * that uses it, and holds a reference on its endpoint. */
#ifndef CS_FRAME_H
#define CS_FRAME_H

#include "pattern/endpoint.h"
#include "ring/consumer.h"
#include "wire/description.h"

/* Runs with no lock held, once a frame has been published or released. */
typedef struct cs_frame_callback {
    void (*run)(void *owner, uint64_t request, bool was_published);
    void *owner;
} cs_frame_callback;

struct cushare_frame {
    cs_list node;
    cs_endpoint *endpoint;
    bool is_on_loan;
    char *data;
    uint64_t epoch;
    cs_loan loan;              /* a writer's frame has only the entry */
    const cs_segment *segment; /* only in a writer's frame */
    cs_description description;
    cs_frame_callback on_end;
};

/* == With the endpoint's lock held == */

/* Gets a frame ready, so that lending it cannot fail. Frames are reused, so a steady stream
 * allocates nothing. */
cushare_status cs_frame_prepare(cs_endpoint *endpoint, cushare_frame **frame);
void cs_frame_recycle(cushare_frame *frame);
/* The frame takes over a reference on its endpoint. */
void cs_frame_lend(cushare_frame *frame, const cs_loan *loan, char *data, uint64_t epoch);
/* The same for a frame that was received. If its description is bad, this fails the consumer and
 * ends the loan. */
cushare_status cs_frame_lend_received(cushare_frame *frame, const cs_loan *loan);

/* == Without the lock == */

/* Checks that the frame is on loan, and gives its memory, with a new reference, and its context. */
cushare_status cs_frame_ref_region(cushare_frame *frame, cushare_context **context,
                                   cs_region **region);
cushare_status cs_frame_check_on_loan(const cushare_frame *frame);
cushare_status cs_frame_check_received(const cushare_frame *frame);

/* Each does the work of the public function with the same name. */
cushare_status cs_frame_get_import(cushare_frame *frame, void **imported, uint64_t *offset);
void cs_frame_get_info(const cushare_frame *frame, cushare_frame_info *info);
void cs_frame_acknowledge(cushare_frame *frame);
cushare_status cs_frame_requeue(cushare_frame *frame);
cushare_status cs_frame_release(cushare_frame *frame, void *stream);

/* Releases a frame after a failure, and gives that failure again, with its message. */
cushare_status cs_frame_give_up(cushare_frame *frame, void *stream, cushare_status status);

#endif
