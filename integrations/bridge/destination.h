/* The channel, queue or buffer that a puller makes appear on its own machine. */
#ifndef BRIDGE_DESTINATION_H
#define BRIDGE_DESTINATION_H

#include "bridge.h"
#include "connection.h"

/* A wait for the writer or for readers that lasts this long is mentioned. */
enum { NOTICE_AFTER_MS = 1000 };

/* What is known of a frame before its bytes come. */
typedef struct announcement {
    uint64_t bytes;
    cushare_frame_info origin;
    cushare_description description;
    cushare_image image; /* the description points into these two */
    char *storage;
} announcement;

typedef struct destination destination;

/* Takes over the context. */
cushare_status destination_create(const bridge_options *options, cushare_context *context,
                                  destination **self);
/* Takes NULL. */
void destination_destroy(destination *self);

/* Makes what the server offers. A channel waits for its readers. A buffer stays from one stream to
 * the next while its size and description do, and gives the server's version that it has. */
cushare_status destination_begin_stream(destination *self, const message *offer, connection *link,
                                        uint64_t *version);
/* Frames that were not published are dropped. Unless it is whole, readers get CUSHARE_PEER_LOST. */
cushare_status destination_end_stream(destination *self, bool is_whole);

cushare_status destination_check_size(const destination *self, uint64_t bytes);
/* Gives the memory for the next frame, or CUSHARE_TIMEOUT if the readers leave no room. */
cushare_status destination_acquire(destination *self, const announcement *next, void **data);
/* Publishes the oldest frame that was acquired. For a buffer, `version` is the server's. */
cushare_status destination_publish(destination *self, uint64_t version);
/* Says how far the readers have got, whatever it returns. Like a publish, it fails once those that
 * were wanted have all gone, and returns CUSHARE_END if they have lost nothing. */
cushare_status destination_get_progress(destination *self, uint64_t most_room, progress *now);

/* Ready when an acquire would find room. */
cushare_waitable *destination_room_waitable(destination *self);
/* Ready when the readers have finished every frame; NULL while that is not awaited. */
cushare_waitable *destination_done_waitable(destination *self);
/* Ready when a queue's worker asks for a job; NULL while that is not awaited. */
cushare_waitable *destination_demand_waitable(destination *self);

#endif
