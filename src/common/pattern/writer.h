/* A writer of any pattern. Call these with no lock held. */
#ifndef CS_WRITER_H
#define CS_WRITER_H

#include "pattern/frame.h"
#include "pattern/sender.h"

/* An elastic ring starts with this many slots, and shrinks to the needs of this long a time. */
enum { CS_ELASTIC_SLOTS = 6, CS_ELASTIC_TRIM_MS = 2000 };

/* Makes a writer that has its ring, and no peer yet. The options are in range. Dropping its
 * endpoint's reference closes it without a flush. */
cushare_status cs_writer_create(cushare_context *context, const char *name,
                                const cushare_writer_options *options, const cs_sender_ops *ops,
                                cushare_writer **writer);
/* The same, and then serves the name, or joins the reader that does, as the pattern says. */
cushare_status cs_writer_open(cushare_context *context, const char *name,
                              const cushare_writer_options *options, const cs_sender_ops *ops,
                              uint64_t deadline, cushare_writer **writer);
cs_producer *cs_writer_producer(const cushare_writer *writer);
cs_sender *cs_writer_sender(cushare_writer *writer);
/* Waits as a close does, but only until these times. */
cushare_status cs_writer_settle(cushare_writer *writer, uint64_t imports_deadline,
                                uint64_t deadline);
/* Tells the readers that nothing more will come. */
void cs_writer_end(cushare_writer *writer, bool is_aborted);
cushare_status cs_writer_close(cushare_writer *writer, bool is_aborted);
/* For a process that is exiting, in which no other thread runs. */
void cs_writer_end_at_exit(cushare_writer *writer, bool is_aborted);

/* Gives a frame that has the description, unless that is NULL. */
cushare_status cs_writer_acquire(cushare_writer *writer, uint64_t bytes,
                                 const cushare_description *description, void *stream,
                                 uint64_t deadline, cushare_frame **frame);
/* After a failure, `next_has_room` says that the description will fit the next frame. */
cushare_status cs_writer_describe(cushare_frame *frame, const cushare_description *description,
                                  bool *next_has_room);
cushare_status cs_writer_publish(cushare_frame *frame, void *stream);
/* Copies `data` into an acquired frame and publishes it. After a failure it releases the frame. */
cushare_status cs_writer_fill_and_publish(cushare_frame *frame, const void *data, void *stream);

/* Each does the work of the public function with the same name. */
cushare_status cs_writer_relay(cushare_writer *writer, const cushare_frame *frame, void *stream,
                               uint64_t deadline);
cushare_status cs_writer_wait_readers(cushare_writer *writer, uint32_t count, uint64_t deadline);
cushare_status cs_writer_flush(cushare_writer *writer, uint64_t deadline);
cushare_status cs_writer_drain(cushare_writer *writer, uint64_t deadline);
cushare_status cs_writer_evict(cushare_writer *writer, uint64_t reader_id);
cushare_status cs_writer_take_lost(cushare_writer *writer, cushare_frame_info *info);
cushare_status cs_writer_trim(cushare_writer *writer);
void cs_writer_get_info(cushare_writer *writer, cushare_writer_info *info);
cushare_status cs_writer_get_connection(cushare_writer *writer, uint32_t index,
                                        cushare_connection *connection);

#endif
