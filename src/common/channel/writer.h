/* The writing end of a channel. */
#ifndef CS_WRITER_H
#define CS_WRITER_H

#include "channel/frame.h"
#include "session/publisher.h"
#include "session/server.h"

struct cushare_writer {
    cs_end end;
    cs_publisher *publisher;
    cs_server *server;
    uint64_t max_description_bytes;
    cushare_image last_image; /* for listings; its width is 0 if the last frame had none */
};

static inline cushare_writer *cs_writer_of(const cushare_frame *frame) {
    return CS_CONTAINER(frame->end, cushare_writer, end);
}

/* A wait of a writer's: the subject of its cs_waiter. */
typedef struct cs_writer_wait {
    cushare_writer *writer;
    uint64_t wanted; /* bytes, or readers */
    uint32_t slot;
    bool must_grow;
} cs_writer_wait;

cs_waiter cs_writer_waiter(cs_writer_wait *wait, cs_progress (*check)(cs_waiter *waiter));
/* With the lock held: whether it is open, and has not failed. */
cushare_status cs_writer_check_usable(const cushare_writer *writer);

#endif
