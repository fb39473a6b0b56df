/* Frames' bytes, on UCX. Each frame is one tagged message, straight from or into its slot. */
#ifndef BRIDGE_TRANSFER_H
#define BRIDGE_TRANSFER_H

#include "control.h"

typedef struct transfer transfer;

/* Starts UCX on the interface that the control connection uses. Close it also after a failure. */
cushare_status transfer_open(control *link, transfer **self);
/* On return, UCX touches no frame any more. Takes NULL. */
void transfer_close(transfer *self);
bool transfer_takes_gpu_memory(const transfer *self);
/* The puller sends its address first. The context says where the frames are. */
cushare_status transfer_connect(transfer *self, bool is_puller, cushare_context *context);
/* Such as "tcp/eth0". */
const char *transfer_transports(const transfer *self);

/* Sends, or for a puller receives, the next frame. At most WINDOW may be unfinished. */
cushare_status transfer_begin(transfer *self, void *data, uint64_t bytes);
/* Moves things along, and gives how many frames, in order, are finished in all. */
cushare_status transfer_progress(transfer *self, uint64_t *finished);
/* Sleeps briefly, until UCX, the control connection or `waitable`, if not NULL, may have news. */
void transfer_wait(transfer *self, cushare_waitable *waitable);

#endif
