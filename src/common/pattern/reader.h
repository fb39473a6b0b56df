/* A reader of any pattern: one that opens a writer's name, an inbox, or a server. */
#ifndef CS_READER_H
#define CS_READER_H

#include "pattern/frame.h"

/* All but `close` run with the lock held. */
typedef struct cs_reader_ops {
    size_t size; /* of its struct, which starts with a cushare_reader */
    /* As cs_picker_pick(), from whichever writer has a frame. */
    cs_progress (*pick)(cushare_reader *reader, cs_waiter *waiter, cs_loan *loan);
    /* Optional. Sees each frame before the caller does, and returns false to have it skipped. */
    bool (*accept)(cushare_reader *reader, cushare_frame *frame);
    /* Optional. Whether a batch may look for a further frame. */
    bool (*may_look_ahead)(const cushare_reader *reader);
    /* Optional. READY once it has a writer. */
    cs_progress (*check_connected)(cushare_reader *reader, cs_waiter *waiter);
    /* Optional. A receive has failed in the driver, which the writer may have to hear of. */
    void (*check_for_fault)(cushare_reader *reader);
    void (*ping)(cushare_reader *reader, cs_progress progress);
    /* Why no frame came, for a timeout's message. */
    cs_phrase (*explain)(const cushare_reader *reader, cs_progress progress);
    void (*describe)(const cushare_reader *reader, cushare_connection *connection);
    void (*close)(cushare_reader *reader);
} cs_reader_ops;

/* The subject of a reader's waiters. */
typedef struct cs_reader_wait {
    cushare_reader *reader;
    cs_loan *loan; /* NULL only to look */
} cs_reader_wait;

struct cushare_reader {
    cs_endpoint endpoint;
    const cs_reader_ops *ops;
    cs_attach_options options;
    cs_reader_wait watched; /* the waitables' subject */
    uint64_t last_sequence; /* of the last frame received, for traces */
};

/* For the patterns: makes a reader whose own part is zeroed. */
cushare_status cs_reader_create(cushare_context *context, const char *name,
                                const cs_attach_options *options, const cs_reader_ops *ops,
                                cushare_reader **reader);
/* Closes the reader and sets it to NULL, unless `status` is OK. */
cushare_status cs_reader_keep_if_made(cushare_status status, cushare_reader **reader);

/* Opens a writer's name. With `follows`, it goes on to the next writer of that name. */
cushare_status cs_subscriber_open(cushare_context *context, const char *name,
                                  const cs_attach_options *options, bool follows,
                                  bool is_in_background, uint64_t deadline,
                                  cushare_reader **reader);

/* Each does the work of the public function with the same name. */
cushare_status cs_reader_receive(cushare_reader *reader, void *stream, uint64_t deadline,
                                 cushare_frame **frame);
void cs_reader_get_connection(cushare_reader *reader, cushare_connection *connection);
void cs_reader_close(cushare_reader *reader);
/* Receives frames that are there already, and gives their count. */
size_t cs_reader_extend_batch(cushare_reader *reader, void *stream, cushare_frame **frames,
                              size_t capacity);

#endif
