/* The pulling side: connects, and passes what arrives to the destination. A frame is published only
 * when it is whole, and any failure aborts the channel. */
#include "address.h"
#include "destination.h"
#include "local_key.h"
#include "rate.h"
#include "transfer.h"

#include <string.h>
#include <unistd.h>

enum { RETRY_MS = 500 };
/* Two machines' clocks are taken to drift apart by less than one part in this many. */
enum { CLOCK_DRIFT = 10000 };

/* A frame that has been announced. */
typedef struct incoming {
    uint64_t bytes;
    cushare_description description;
    cushare_image image;
    char *storage;
} incoming;

/* What lasts from one connection to the next. */
typedef struct local_side {
    cushare_context *context; /* the destination's */
    destination *destination;
} local_side;

typedef struct puller {
    const bridge_options *options;
    local_side *local;
    connection *link;
    transfer *transfer;
    bool is_buffer;
    incoming frames[WINDOW];
    uint64_t announced;
    uint64_t begun;
    uint64_t intact; /* those that may be published once they have arrived */
    uint64_t published;
    uint64_t version; /* of a buffer: the server's number for the last intact one */
    progress reported;
    int64_t clock_offset; /* from the server's clock to this machine's */
    uint64_t offset_measured_at;
    bool has_ended;
    rate meter;
} puller;

static cushare_status connect_to_server(puller *self) {
    const bridge_options *options = self->options;
    shared_key local_key;
    int socket;
    tls *stream;
    TRY(address_connect(options, &socket));
    cushare_status status =
        options->key ? CUSHARE_OK : local_key_fetch(socket, options->silence_ns, &local_key);
    if (status != CUSHARE_OK) {
        close(socket);
        return status;
    }
    TRY(tls_open(socket, false, options->key ? options->key : &local_key, &stream));
    return connection_open(stream, options->silence_ns, &self->link);
}

static cushare_status set_up(puller *self) {
    const bridge_options *options = self->options;
    local_side *local = self->local;
    message received, start = {MESSAGE_START};
    TRY(connect_to_server(self));
    TRY(connection_send(self->link,
                        (message){MESSAGE_ASK, .ask = {options->is_latest, options->trusts_network},
                                  options->names[0], (uint32_t)strlen(options->names[0])}));
    TRY((options->trusts_network ? transfer_open_ucx : transfer_open_tls)(options, self->link, true,
                                                                          &self->transfer));
    if (!local->destination) {
        TRY(transfer_create_context(self->transfer, options->device, false, &local->context));
        TRY(destination_create(options, local->context, &local->destination));
    }
    TRY(connection_expect(self->link, 0, &received));
    self->is_buffer = received.type == MESSAGE_BUFFER;
    TRY(destination_begin_stream(local->destination, &received, self->link, &start.version));
    TRY(connection_send(self->link, start));
    TRY(connection_expect(self->link, MESSAGE_START, &received));
    TRY(self->transfer->connect(self->transfer, local->context));
    say("\"%s\": pulling from %s over %s", options->local_name, options->address,
        self->transfer->name);
    return CUSHARE_OK;
}

/* The message that waited least gives the best offset, so a backlog moves no capture time. */
static void measure_clock_offset(puller *self, uint64_t sent_ns) {
    uint64_t now = cushare_now_ns();
    int64_t seen = (int64_t)(now - sent_ns);
    uint64_t drift = (now - self->offset_measured_at) / CLOCK_DRIFT;
    int64_t most = (int64_t)((uint64_t)self->clock_offset + drift);
    self->clock_offset = self->offset_measured_at && most < seen ? most : seen;
    self->offset_measured_at = now;
}

static cushare_status take_announcement(puller *self, const message *frame) {
    if (frame->type != MESSAGE_FRAME ||
        self->announced - self->published == (self->is_buffer ? 1 : WINDOW)) {
        return message_fail(frame);
    }
    TRY(destination_check_size(self->local->destination, frame->frame.bytes));
    incoming *next = &self->frames[self->announced++ % WINDOW];
    self->intact += !self->is_buffer;
    cushare_free(next->storage);
    *next = (incoming){frame->frame.bytes, {.struct_size = sizeof next->description}};
    TRY(cushare_description_unpack(frame->body, frame->body_bytes, next->bytes, &next->description,
                                   &next->storage));
    if (next->description.image) {
        measure_clock_offset(self, frame->frame.sent_ns);
        next->image = *next->description.image;
        next->image.capture_ns += next->image.capture_ns ? (uint64_t)self->clock_offset : 0;
        next->description.image = &next->image;
    }
    return CUSHARE_OK;
}

/* Stops at a frame's bytes, which stay in the connection until there is room for them. */
static cushare_status take_messages(puller *self) {
    message received;
    cushare_status status;
    while ((status = connection_poll(self->link, &received)) == CUSHARE_OK) {
        self->has_ended = received.type == MESSAGE_END && self->published == self->announced;
        if (self->has_ended || (received.type == MESSAGE_DATA && self->begun < self->announced)) {
            return CUSHARE_OK;
        }
        if (received.type == MESSAGE_INTACT && self->intact < self->announced) {
            self->intact++;
            self->version = received.version;
        } else {
            TRY(take_announcement(self, &received));
        }
    }
    return status == CUSHARE_TIMEOUT ? CUSHARE_OK : status;
}

/* CUSHARE_TIMEOUT if the local readers leave no room. */
static cushare_status begin_receiving(puller *self) {
    for (; self->begun < self->announced; self->begun++) {
        const incoming *next = &self->frames[self->begun % WINDOW];
        void *data;
        TRY(destination_acquire(self->local->destination, next->bytes, &next->description, &data));
        rate_begin_frame(&self->meter);
        TRY(self->transfer->begin(self->transfer, data, next->bytes));
    }
    return CUSHARE_OK;
}

static cushare_status publish_what_has_arrived(puller *self) {
    TRY(self->transfer->advance(self->transfer));
    for (; self->published < self->transfer->finished && self->published < self->intact;
         self->published++) {
        TRY(destination_publish(self->local->destination, self->version));
        rate_end_frame(&self->meter, self->frames[self->published % WINDOW].bytes);
    }
    return CUSHARE_OK;
}

static cushare_status report_progress(puller *self) {
    message report = {MESSAGE_PROGRESS};
    TRY(destination_get_progress(self->local->destination, &report.progress));
    if (memcmp(&report.progress, &self->reported, sizeof self->reported) == 0) {
        return CUSHARE_OK;
    }
    self->reported = report.progress;
    return connection_send(self->link, report);
}

static cushare_status stream(puller *self) {
    destination *local = self->local->destination;
    for (;;) {
        TRY(take_messages(self));
        if (self->has_ended) {
            return CUSHARE_OK;
        }
        cushare_status status = begin_receiving(self);
        TRY(status == CUSHARE_TIMEOUT ? CUSHARE_OK : status);
        TRY(publish_what_has_arrived(self));
        TRY(report_progress(self));
        TRY(transfer_sleep(self->transfer, self->link,
                           status == CUSHARE_TIMEOUT ? destination_room_waitable(local) : NULL,
                           destination_done_waitable(local)));
    }
}

/* Keeps the message of the failure that it is given. */
static cushare_status tear_down(puller *self, cushare_status status) {
    char cause[ERROR_TEXT_BYTES] = "";
    strncpy(cause, cushare_last_error(), sizeof cause - 1);
    rate_print_totals(&self->meter);
    connection_close(self->link, status);
    if (self->transfer) {
        self->transfer->close(self->transfer);
    }
    for (size_t i = 0; i < WINDOW; i++) {
        cushare_free(self->frames[i].storage);
    }
    destination *local = self->local->destination;
    cushare_status closing = local ? destination_end_stream(local, status == CUSHARE_OK) : status;
    return status == CUSHARE_OK ? closing : fail(status, "%s", cause);
}

cushare_status pull(const bridge_options *options) {
    local_side local = {0};
    char last_cause[ERROR_TEXT_BYTES] = "";
    for (;;) {
        puller self = {options, &local, .meter = {options->local_name}};
        cushare_status status = set_up(&self);
        if (status == CUSHARE_OK) {
            last_cause[0] = '\0';
            status = stream(&self);
        }
        status = tear_down(&self, status);
        bool may_pass = status == CUSHARE_OK || status == CUSHARE_PEER_LOST ||
                        status == CUSHARE_PEER_FAULT || status == CUSHARE_EVICTED ||
                        status == CUSHARE_INCOMPLETE;
        if (!options->follows || !may_pass) {
            destination_destroy(local.destination);
            return status;
        }
        if (status != CUSHARE_OK && strcmp(last_cause, cushare_last_error()) != 0) {
            strncpy(last_cause, cushare_last_error(), sizeof last_cause - 1);
            say("%s: %s; trying again", cushare_status_name(status), last_cause);
        }
        usleep(RETRY_MS * 1000);
    }
}
