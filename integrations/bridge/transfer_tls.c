/* Frames inside the TLS connection, one at a time. Host frames are encrypted straight from their
 * slots, and decrypted into them. GPU frames pass through two pinned pieces, so that one is copied
 * while the other is on the network. */
#include "shared/pinned.h"
#include "transfer.h"

#include <stdlib.h>

enum { PIECE_BYTES = 2 << 20 };
/* The socket keeps the network busy, so the server holds only the frame that it is sending and,
 * until it has that, the one before. */
enum { HELD_FRAMES = 2, FRAMES_AHEAD = 256 };

typedef struct tls_transfer {
    transfer shared;
    connection *link;
    bool is_puller;
    cushare_context *gpu; /* NULL if the frames are on the host */
    pinned_memory pieces;
    size_t turn; /* the offset of the piece to use next */
} tls_transfer;

static cushare_status connect_tls(transfer *shared, cushare_context *context) {
    tls_transfer *self = (tls_transfer *)shared;
    cushare_context_info info = {.struct_size = sizeof info};
    TOOL_TRY(cushare_context_get_info(context, &info));
    self->gpu = info.location == CUSHARE_LOCATION_DEVICE ? context : NULL;
    return self->gpu ? pinned_allocate(&self->pieces, context, 2 * (size_t)PIECE_BYTES)
                     : CUSHARE_OK;
}

static size_t piece_bytes(uint64_t bytes, uint64_t offset) {
    return bytes - offset < PIECE_BYTES ? bytes - offset : PIECE_BYTES;
}

static cushare_status finish_copy(const tls_transfer *self) {
    return cushare_stream_synchronize(self->gpu, NULL, CUSHARE_FOREVER);
}

static cushare_status send_from_gpu(tls_transfer *self, const char *data, uint64_t bytes) {
    for (uint64_t offset = 0, ready = 0; offset < bytes || ready > 0; offset += ready) {
        const char *downloaded = self->pieces.on_host + self->turn;
        size_t count = piece_bytes(bytes, offset);
        self->turn = PIECE_BYTES - self->turn;
        TOOL_TRY(count ? cushare_copy(self->gpu, self->pieces.on_device + self->turn, data + offset,
                                      count, NULL)
                       : CUSHARE_OK);
        TOOL_TRY(ready ? connection_send_data(self->link, downloaded, ready) : CUSHARE_OK);
        TOOL_TRY(count ? finish_copy(self) : CUSHARE_OK);
        ready = count;
    }
    return CUSHARE_OK;
}

/* The last copy is left running: the frame is published behind it, on the same stream. */
static cushare_status receive_to_gpu(tls_transfer *self, char *data, uint64_t bytes) {
    for (uint64_t offset = 0; offset < bytes; offset += PIECE_BYTES) {
        size_t count = piece_bytes(bytes, offset);
        self->turn = PIECE_BYTES - self->turn;
        TOOL_TRY(connection_receive_data(self->link, self->pieces.on_host + self->turn, count));
        TOOL_TRY(finish_copy(self));
        TOOL_TRY(cushare_copy(self->gpu, data + offset, self->pieces.on_device + self->turn, count,
                              NULL));
    }
    return CUSHARE_OK;
}

static cushare_status begin(transfer *shared, void *data, uint64_t bytes) {
    tls_transfer *self = (tls_transfer *)shared;
    if (self->gpu && bytes > 0) {
        TOOL_TRY(self->is_puller ? receive_to_gpu(self, data, bytes)
                                 : send_from_gpu(self, data, bytes));
    } else {
        TOOL_TRY(self->is_puller ? connection_receive_data(self->link, data, bytes)
                                 : connection_send_data(self->link, data, bytes));
    }
    shared->finished++;
    return CUSHARE_OK;
}

static cushare_status advance(transfer *shared) {
    (void)shared;
    return CUSHARE_OK;
}

static uint64_t prepare_to_sleep(transfer *shared, watch *own) {
    (void)shared;
    (void)own;
    return NAP_MS;
}

static void close_tls(transfer *shared) {
    tls_transfer *self = (tls_transfer *)shared;
    (void)(self->gpu ? finish_copy(self) : CUSHARE_OK);
    pinned_free(&self->pieces);
    free(self);
}

cushare_status transfer_open_tls(const bridge_options *options, connection *link, bool is_puller,
                                 transfer **self) {
    (void)options;
    tls_transfer *made = malloc(sizeof *made);
    *self = (transfer *)made;
    if (!made) {
        return tool_fail_memory();
    }
    *made = (tls_transfer){{connect_tls, begin, advance, prepare_to_sleep, close_tls,
                            .takes_gpu_memory = true, .held_frames = HELD_FRAMES,
                            .frames_ahead = FRAMES_AHEAD, .name = "TLS 1.3, " TLS_CIPHER},
                           link,
                           is_puller};
    return CUSHARE_OK;
}
