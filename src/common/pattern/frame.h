/* What the thread that has a frame on loan can do with it, whoever lent it. */
#ifndef CS_FRAME_H
#define CS_FRAME_H

#include "pattern/endpoint.h"

/* == With the endpoint's lock held == */

/* The frame takes over a reference on its endpoint. */
void cs_frame_lend(cushare_frame *frame, const cs_loan *loan, char *data, uint64_t epoch);
/* The same for a frame that was received. If its description is bad, this fails the consumer and
 * ends the loan. */
cushare_status cs_frame_lend_received(cushare_frame *frame, const cs_loan *loan);

/* == Without the lock == */

/* The memory that the frame lies in. */
cs_region *cs_frame_region(const cushare_frame *frame);
cushare_status cs_frame_check_on_loan(const cushare_frame *frame);
cushare_status cs_frame_check_received(const cushare_frame *frame);

/* Each does the work of the public function with the same name. */
cushare_status cs_frame_get_import(cushare_frame *frame, void **imported, uint64_t *offset);
void cs_frame_get_info(const cushare_frame *frame, cushare_frame_info *info);
void cs_frame_acknowledge(cushare_frame *frame);
cushare_status cs_frame_requeue(cushare_frame *frame);
/* Gives false unless it is a queue's frame. */
bool cs_frame_fail_job(cushare_frame *frame);
cushare_status cs_frame_release(cushare_frame *frame, void *stream);

/* Releases a frame after a failure, and gives that failure again, with its message. */
cushare_status cs_frame_give_up(cushare_frame *frame, void *stream, cushare_status status);

#endif
