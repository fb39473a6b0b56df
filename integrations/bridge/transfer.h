/* How frames' bytes travel: inside the TLS connection, or beside it on UCX. */
#ifndef BRIDGE_TRANSFER_H
#define BRIDGE_TRANSFER_H

#include "bridge.h"
#include "connection.h"

/* The most frames that any transfer has under way at once. */
enum { WINDOW = 4 };
/* The connection and the transfer have a watch each. */
enum { MOST_WAITABLES = MOST_WATCHES - 2 };

typedef struct transfer transfer;
struct transfer {
    /* Gets ready for frames in the context's memory. Both sides call it. */
    cushare_status (*connect)(transfer *self, cushare_context *context);
    /* Sends, or for a puller receives, the next frame. It may finish that before it returns. */
    cushare_status (*begin)(transfer *self, void *data, uint64_t bytes);
    /* Moves things along, and raises `finished`. */
    cushare_status (*advance)(transfer *self);
    /* Says what to watch before a sleep, and gives the milliseconds that it may last. */
    uint64_t (*prepare_to_sleep)(transfer *self, watch *own);
    /* On return nothing touches a frame any more. */
    void (*close)(transfer *self);

    bool takes_gpu_memory;
    uint32_t held_frames;  /* how many the server must be able to hold */
    uint32_t frames_ahead; /* the most room that a puller gives */
    uint64_t finished;     /* frames, in order, whose memory is free again or filled */
    char name[256];        /* such as "UCX tcp/eth0", once it is connected */
};

/* After a failure `*self` is still to be closed, unless it is NULL. */
typedef cushare_status transfer_opener(const bridge_options *options, connection *link,
                                       bool is_puller, transfer **self);
transfer_opener transfer_open_tls;
transfer_opener transfer_open_ucx;
/* Fails if the program was built without UCX. */
cushare_status transfer_check_ucx(void);

/* Makes the context for this side's frames. Where the transfer cannot use GPU memory that is a host
 * context, to and from which the library stages; it says so if `device` names a GPU or
 * `is_for_gpu`.
 */
cushare_status transfer_create_context(const transfer *self, int device, bool is_for_gpu,
                                       cushare_context **context);
/* Sleeps until the transfer, the connection or a waitable that is not NULL may have news. */
cushare_status transfer_sleep(transfer *self, connection *link,
                              cushare_waitable *const waitables[MOST_WAITABLES]);

#endif
