/* The pulling side: writes what arrives to a local channel or buffer. A frame is published only
 * when it is whole, and any failure aborts the channel. A buffer stays through a reconnection. */
#include "address.h"
#include "greeting.h"
#include "place.h"
#include "rate.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SLICE_MS = 100, RETRY_MS = 500, SLOTS = 2 * WINDOW };
#define MOST_FRAME_BYTES (UINT64_C(1) << 30)
#define MOST_BUFFER_BYTES (UINT64_C(64) << 30)
/* A frame that moves more slowly than 100 kB a second is taken to be stuck. */
#define SLOWEST_NS_A_BYTE 10000

/* A frame that has been announced. */
typedef struct incoming {
    uint64_t bytes;
    cushare_description description;
    cushare_image image;
    char *storage;
    cushare_frame *frame;
} incoming;

typedef struct puller {
    const bridge_options *options;
    const char *name;
    cushare_context *context;
    cushare_buffer *buffer;
    char *buffer_description; /* as it came */
    uint32_t buffer_description_bytes;
    bool is_writing;
    bool is_shared;

    /* One connection's. */
    control *link;
    transfer *ucx;
    cushare_writer *writer;
    incoming frames[WINDOW];
    uint64_t announced;
    uint64_t begun;
    uint64_t published;
    uint64_t moved_at;
    bool has_ended;
    rate meter;
} puller;

static uint64_t window_of(const puller *self) {
    return self->options->is_latest || !self->writer ? 1 : WINDOW;
}

static uint32_t wanted_readers(const puller *self) {
    return self->options->readers >= 0 ? (uint32_t)self->options->readers
                                       : !self->options->is_latest;
}

static cushare_status check_size(const puller *self, uint64_t bytes, uint64_t usual_limit) {
    uint64_t limit = self->options->max_bytes ? self->options->max_bytes : usual_limit;
    return bytes <= limit ? CUSHARE_OK
                          : fail(CUSHARE_TOO_LARGE,
                                 "%" PRIu64 " bytes at once are over the limit of %" PRIu64
                                 "; raise --max-bytes",
                                 bytes, limit);
}

static void close_buffer(puller *self) {
    cushare_buffer_close(self->buffer);
    free(self->buffer_description);
    self->buffer = NULL;
    self->buffer_description = NULL;
    self->is_writing = self->is_shared = false;
}

static cushare_status open_buffer(puller *self, const message *offer) {
    if (self->buffer && cushare_buffer_bytes(self->buffer) == offer->first &&
        self->buffer_description_bytes == offer->body_bytes &&
        memcmp(self->buffer_description, offer->body, offer->body_bytes) == 0) {
        return CUSHARE_OK;
    }
    close_buffer(self);
    cushare_description description = {.struct_size = sizeof description};
    const cushare_buffer_options options = {.struct_size = sizeof options,
                                            .description = &description,
                                            .max_copies = CUSHARE_MAX_COPIES};
    char *storage;
    TRY(check_size(self, offer->first, MOST_BUFFER_BYTES));
    self->buffer_description = malloc((size_t)offer->body_bytes + 1);
    if (!self->buffer_description) {
        return fail_memory();
    }
    memcpy(self->buffer_description, offer->body, offer->body_bytes);
    self->buffer_description_bytes = offer->body_bytes;
    TRY(cushare_description_unpack(offer->body, offer->body_bytes, offer->first, &description,
                                   &storage));
    cushare_status status =
        cushare_buffer_create(self->context, offer->first, &options, &self->buffer);
    cushare_free(storage);
    return status;
}

static cushare_status open_writer(puller *self) {
    const cushare_writer_options options = {.struct_size = sizeof options, .slots = SLOTS};
    close_buffer(self);
    TRY(cushare_writer_create(self->context, self->name, &options, &self->writer));
    cushare_status status = CUSHARE_OK;
    while (wanted_readers(self) &&
           (status = cushare_writer_wait_readers(self->writer, wanted_readers(self), SLICE_MS)) ==
               CUSHARE_TIMEOUT) {
        TRY(control_check(self->link));
    }
    return status;
}

static cushare_status set_up(puller *self, int connection) {
    const bridge_options *options = self->options;
    const char *remote = options->names[0];
    message offer;
    TRY(control_open(connection, options->silence_ns, &self->link));
    TRY(control_send(self->link, (message){MESSAGE_ASK, (uint32_t)strlen(remote),
                                           options->is_latest, 0, remote}));
    TRY(transfer_open(self->link, &self->ucx));
    TRY(self->context ? CUSHARE_OK : place_open(self->ucx, options->device, false, &self->context));
    TRY(control_expect(self->link, 0, &offer));
    TRY(offer.type == MESSAGE_BUFFER    ? open_buffer(self, &offer)
        : offer.type == MESSAGE_CHANNEL ? open_writer(self)
                                        : message_fail(&offer));
    TRY(control_send(self->link, (message){MESSAGE_ROOM, .second = window_of(self)}));
    TRY(control_expect(self->link, MESSAGE_ROOM, &offer));
    TRY(transfer_connect(self->ucx, true, self->context));
    say("\"%s\": pulling from %s over %s", self->name, options->address,
        transfer_transports(self->ucx));
    return CUSHARE_OK;
}

static cushare_status take_announcement(puller *self, const message *frame) {
    if (frame->type != MESSAGE_FRAME || self->announced - self->published == window_of(self) ||
        (self->buffer && frame->first != cushare_buffer_bytes(self->buffer))) {
        return message_fail(frame);
    }
    TRY(self->buffer ? CUSHARE_OK : check_size(self, frame->first, MOST_FRAME_BYTES));
    incoming *next = &self->frames[self->announced++ % WINDOW];
    cushare_free(next->storage);
    *next = (incoming){frame->first, {.struct_size = sizeof next->description}};
    TRY(cushare_description_unpack(frame->body, frame->body_bytes, next->bytes, &next->description,
                                   &next->storage));
    if (next->description.image) {
        /* The two machines have different clocks. */
        next->image = *next->description.image;
        next->image.capture_ns += next->image.capture_ns ? cushare_now_ns() - frame->second : 0;
        next->description.image = &next->image;
    }
    return CUSHARE_OK;
}

static cushare_status take_messages(puller *self) {
    message received;
    cushare_status status = CUSHARE_OK;
    while (!self->has_ended && (status = control_poll(self->link, &received)) == CUSHARE_OK) {
        self->has_ended = received.type == MESSAGE_END && self->published == self->announced;
        TRY(self->has_ended ? CUSHARE_OK : take_announcement(self, &received));
    }
    return status == CUSHARE_TIMEOUT ? CUSHARE_OK : status;
}

static cushare_status acquire_frame(puller *self, incoming *next) {
    cushare_status status = CUSHARE_TOO_LARGE;
    /* After a description that was too large, the next frame has room. */
    for (int attempt = 0; attempt < 2 && status == CUSHARE_TOO_LARGE; attempt++) {
        (void)(next->frame ? cushare_frame_release(next->frame, NULL) : CUSHARE_OK);
        TRY(cushare_writer_acquire(self->writer, next->bytes, NULL, 0, &next->frame));
        status = cushare_frame_describe(next->frame, &next->description);
    }
    return status;
}

/* CUSHARE_TIMEOUT if the local readers leave no room. */
static cushare_status begin_receiving(puller *self) {
    for (; self->begun < self->announced; self->begun++) {
        incoming *next = &self->frames[self->begun % WINDOW];
        if (!self->is_writing) {
            TRY(self->writer
                    ? acquire_frame(self, next)
                    : cushare_buffer_acquire(self->buffer, CUSHARE_ACCESS_OVERWRITE, 0, NULL, 0));
            self->is_writing = !self->writer;
        }
        self->moved_at = self->begun == self->published ? cushare_now_ns() : self->moved_at;
        rate_begin_frame(&self->meter);
        TRY(transfer_begin(self->ucx,
                           self->writer ? cushare_frame_data(next->frame)
                                        : cushare_buffer_data(self->buffer),
                           next->bytes));
    }
    return CUSHARE_OK;
}

/* With its readers gone, it must not go on telling the writer that its frames arrive. */
static cushare_status check_readers(const puller *self) {
    cushare_writer_info info = {.struct_size = sizeof info};
    TRY(cushare_writer_get_info(self->writer, &info));
    return info.readers > 0 || wanted_readers(self) == 0
               ? CUSHARE_OK
               : fail(CUSHARE_PEER_LOST,
                      "every local reader has gone; with --readers 0 the bridge goes on without");
}

static cushare_status publish(puller *self, incoming *next) {
    if (self->writer) {
        TRY(check_readers(self));
        TRY(cushare_frame_publish(next->frame, NULL));
        next->frame = NULL;
        return CUSHARE_OK;
    }
    TRY(cushare_buffer_release(self->buffer, NULL));
    self->is_writing = false;
    TRY(self->is_shared ? CUSHARE_OK : cushare_buffer_share(self->buffer, self->name));
    self->is_shared = true;
    return CUSHARE_OK;
}

static cushare_status publish_what_has_arrived(puller *self) {
    uint64_t finished;
    TRY(transfer_progress(self->ucx, &finished));
    while (self->published < finished) {
        incoming *next = &self->frames[self->published % WINDOW];
        TRY(publish(self, next));
        rate_end_frame(&self->meter, next->bytes);
        self->moved_at = cushare_now_ns();
        TRY(control_send(self->link,
                         (message){MESSAGE_ROOM, 0, ++self->published, window_of(self)}));
    }
    uint64_t allowed = self->options->silence_ns +
                       self->frames[self->published % WINDOW].bytes * SLOWEST_NS_A_BYTE;
    if (self->published < self->begun && cushare_now_ns() - self->moved_at > allowed) {
        return fail(
            CUSHARE_PEER_LOST,
            "the other side answers, but no frame comes; a firewall may be closed to UCX's ports");
    }
    return CUSHARE_OK;
}

static cushare_status stream(puller *self) {
    for (;;) {
        TRY(take_messages(self));
        if (self->has_ended) {
            return CUSHARE_OK;
        }
        cushare_status status = begin_receiving(self);
        TRY(status == CUSHARE_TIMEOUT ? CUSHARE_OK : status);
        TRY(publish_what_has_arrived(self));
        transfer_wait(self->ucx, status == CUSHARE_OK ? NULL
                                 : self->writer       ? cushare_writer_waitable(self->writer)
                                                      : cushare_buffer_waitable(self->buffer));
    }
}

/* Keeps the message of the failure that it is given. */
static cushare_status tear_down(puller *self, cushare_status status) {
    char cause[1024] = "";
    strncpy(cause, cushare_last_error(), sizeof cause - 1);
    if (status != CUSHARE_OK && self->link) {
        control_send_failure(self->link, status);
    }
    transfer_close(self->ucx);
    for (size_t i = 0; i < WINDOW; i++) {
        (void)(self->frames[i].frame ? cushare_frame_release(self->frames[i].frame, NULL)
                                     : CUSHARE_OK);
        cushare_free(self->frames[i].storage);
    }
    rate_print_totals(&self->meter);
    if (status != CUSHARE_OK) {
        (void)cushare_writer_abort(self->writer);
    }
    control_close(self->link);
    cushare_status closing = status == CUSHARE_OK ? cushare_writer_close(self->writer) : CUSHARE_OK;
    memset(&self->link, 0, sizeof *self - offsetof(puller, link));
    return status == CUSHARE_OK ? closing : fail(status, "%s", cause);
}

static cushare_status pull_once(puller *self) {
    int connection;
    TRY(address_connect(self->options, &connection));
    cushare_status status = greet_server(connection, self->options);
    if (status != CUSHARE_OK) {
        close(connection);
        return status;
    }
    self->meter.name = self->name;
    status = set_up(self, connection);
    return tear_down(self, status == CUSHARE_OK ? stream(self) : status);
}

cushare_status pull(const bridge_options *options) {
    puller self = {options, options->local_name ? options->local_name : options->names[0]};
    char last_cause[1024] = "";
    for (;;) {
        cushare_status status = pull_once(&self);
        bool may_pass = status == CUSHARE_OK || status == CUSHARE_PEER_LOST ||
                        status == CUSHARE_PEER_FAULT || status == CUSHARE_EVICTED ||
                        status == CUSHARE_INCOMPLETE;
        if (!options->follows || !may_pass) {
            close_buffer(&self);
            cushare_context_close(self.context);
            return status;
        }
        if (status != CUSHARE_OK && strcmp(last_cause, cushare_last_error()) != 0) {
            strncpy(last_cause, cushare_last_error(), sizeof last_cause - 1);
            say("%s: %s; trying again", cushare_status_name(status), last_cause);
        }
        usleep(RETRY_MS * 1000);
    }
}
