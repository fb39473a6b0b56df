/* The pulling side: connects, and passes what arrives to the destination. A frame is published only
 * when it is whole, and any failure aborts the channel. */
#include "address.h"
#include "destination.h"
#include "local_key.h"
#include "rate.h"
#include "remote_clock.h"
#include "transfer.h"

#include <string.h>
#include <unistd.h>

enum { RETRY_MS = 500 };
/* Readers that have left no room for this long are slower than the link. For a while the server is
 * then kept close behind, or frames would grow old in the socket. */
#define STALL_NS (5 * MILLISECOND)
#define SLOW_READER_NS (1000 * MILLISECOND)

/* This state lasts from one connection to the next, for --follow. */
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
    announcement frames[WINDOW];
    uint64_t announced;
    uint64_t begun;
    uint64_t intact; /* those that may be published once they have arrived */
    uint64_t published;
    uint64_t version; /* of a buffer: the server's number for the last intact one */
    progress reported;
    uint64_t full_since; /* 0 while the readers leave room */
    uint64_t slow_until;
    remote_clock clock;
    bool has_ended;
    rate meter;
} puller;

static cushare_status connect_to_server(puller *self) {
    const bridge_options *options = self->options;
    shared_key local_key;
    int socket;
    tls *stream;
    TOOL_TRY(address_connect(options, &socket));
    cushare_status status =
        options->key ? CUSHARE_OK : local_key_fetch(socket, options->silence_ns, &local_key);
    if (status != CUSHARE_OK) {
        close(socket);
        return status;
    }
    TOOL_TRY(tls_open(socket, false, options->key ? options->key : &local_key, &stream));
    return connection_open(stream, options->silence_ns, &self->link);
}

static cushare_status await_offer(puller *self, message *offer) {
    uint64_t notice_at = cushare_now_ns() + NOTICE_AFTER_MS * MILLISECOND;
    cushare_status status;
    while ((status = connection_poll(self->link, offer)) == CUSHARE_TIMEOUT) {
        if (cushare_now_ns() > notice_at) {
            say("\"%s\": waiting for it to appear at %s", self->options->remote_name,
                self->options->address);
            notice_at = UINT64_MAX;
        }
        connection_wait(self->link, (watch[MOST_WATCHES]){0}, NAP_MS);
    }
    return status;
}

static cushare_status set_up(puller *self) {
    const bridge_options *options = self->options;
    local_side *local = self->local;
    message received, start = {MESSAGE_START};
    TOOL_TRY(connect_to_server(self));
    TOOL_TRY(connection_send(
        self->link, (message){MESSAGE_ASK, .ask = {options->is_latest, options->trusts_network},
                              options->remote_name, (uint32_t)strlen(options->remote_name)}));
    TOOL_TRY((options->trusts_network ? transfer_open_ucx : transfer_open_tls)(
        options, self->link, true, &self->transfer));
    if (!local->destination) {
        TOOL_TRY(transfer_create_context(self->transfer, options->device, false, &local->context));
        TOOL_TRY(destination_create(options, local->context, &local->destination));
    }
    TOOL_TRY(await_offer(self, &received));
    self->is_buffer = received.type == MESSAGE_BUFFER;
    TOOL_TRY(
        destination_begin_stream(local->destination, &received, self->link, &start.start.version));
    TOOL_TRY(connection_send(self->link, start));
    TOOL_TRY(connection_expect(self->link, MESSAGE_START, &received));
    remote_clock_observe(&self->clock, received.start.sent_ns);
    TOOL_TRY(self->transfer->connect(self->transfer, local->context));
    say("\"%s\": pulling from %s over %s", options->local_name, options->address,
        self->transfer->name);
    return CUSHARE_OK;
}

static cushare_status take_announcement(puller *self, const message *frame) {
    if (frame->type != MESSAGE_FRAME ||
        self->announced - self->published == (self->is_buffer ? 1 : WINDOW)) {
        return message_fail(frame);
    }
    TOOL_TRY(destination_check_size(self->local->destination, frame->frame.bytes));
    announcement *next = &self->frames[self->announced++ % WINDOW];
    cushare_free(next->storage);
    *next = (announcement){frame->frame.bytes, .description = {sizeof next->description}};
    if (self->is_buffer) {
        return CUSHARE_OK;
    }
    self->intact++;
    remote_clock_observe(&self->clock, frame->frame.sent_ns);
    next->origin = (cushare_frame_info){sizeof next->origin, frame->frame.sequence,
                                        remote_clock_stamp(&self->clock, frame->frame.time_ns),
                                        .redeliveries = (uint32_t)frame->frame.redeliveries};
    TOOL_TRY(cushare_description_unpack(frame->body, frame->body_bytes, next->bytes,
                                        &next->description, &next->storage));
    if (next->description.image && next->description.image->capture_ns) {
        next->image = *next->description.image;
        next->image.capture_ns += next->origin.time_ns - frame->frame.time_ns;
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
            self->version = received.intact_version;
        } else {
            TOOL_TRY(take_announcement(self, &received));
        }
    }
    return status == CUSHARE_TIMEOUT ? CUSHARE_OK : status;
}

/* Returns CUSHARE_TIMEOUT if the local readers leave no room. */
static cushare_status begin_receiving(puller *self) {
    for (; self->begun < self->announced; self->begun++) {
        const announcement *next = &self->frames[self->begun % WINDOW];
        void *data;
        TOOL_TRY(destination_acquire(self->local->destination, next, &data));
        rate_begin_frame(&self->meter);
        TOOL_TRY(self->transfer->begin(self->transfer, data, next->bytes));
    }
    return CUSHARE_OK;
}

static cushare_status publish_what_has_arrived(puller *self) {
    TOOL_TRY(self->transfer->advance(self->transfer));
    for (; self->published < self->transfer->finished && self->published < self->intact;
         self->published++) {
        TOOL_TRY(destination_publish(self->local->destination, self->version));
        rate_end_frame(&self->meter, self->frames[self->published % WINDOW].bytes);
    }
    return CUSHARE_OK;
}

static uint64_t most_room(puller *self, bool is_full) {
    uint64_t now = cushare_now_ns();
    if (self->full_since && now - self->full_since > STALL_NS) {
        self->slow_until = now + SLOW_READER_NS;
    }
    self->full_since = !is_full ? 0 : self->full_since ? self->full_since : now;
    return now < self->slow_until ? WINDOW : self->transfer->frames_ahead;
}

static cushare_status report_progress(puller *self, bool is_full) {
    message report = {MESSAGE_PROGRESS};
    cushare_status status = destination_get_progress(self->local->destination,
                                                     most_room(self, is_full), &report.progress);
    if (memcmp(&report.progress, &self->reported, sizeof self->reported) != 0) {
        self->reported = report.progress;
        TOOL_TRY(connection_send(self->link, report));
    }
    return status;
}

/* Returns CUSHARE_END if the readers have left before the writer. */
static cushare_status stream(puller *self) {
    destination *local = self->local->destination;
    for (;;) {
        TOOL_TRY(take_messages(self));
        if (self->has_ended) {
            return CUSHARE_OK;
        }
        cushare_status status = begin_receiving(self);
        bool is_full = status == CUSHARE_TIMEOUT;
        TOOL_TRY(is_full ? CUSHARE_OK : status);
        TOOL_TRY(publish_what_has_arrived(self));
        TOOL_TRY(report_progress(self, is_full));
        cushare_waitable *const awaited[MOST_WAITABLES] = {
            is_full ? destination_room_waitable(local) : NULL, destination_done_waitable(local),
            destination_demand_waitable(local)};
        TOOL_TRY(transfer_sleep(self->transfer, self->link, awaited));
    }
}

/* Returns `status` with its own message, which the cleanup would otherwise overwrite. */
static cushare_status tear_down(puller *self, cushare_status status) {
    char cause[ERROR_TEXT_BYTES] = "";
    strncpy(cause, cushare_last_error(), sizeof cause - 1);
    rate_print_totals(&self->meter);
    if (self->transfer) {
        self->transfer->close(self->transfer);
    }
    for (size_t i = 0; i < WINDOW; i++) {
        cushare_free(self->frames[i].storage);
    }
    destination *local = self->local->destination;
    cushare_status closing = local ? destination_end_stream(local, self->has_ended) : status;
    status = status == CUSHARE_OK ? closing : tool_fail(status, "%s", cause);
    /* The connection closes last, since that can take a while, and a reader must not join the
     * channel meanwhile. */
    connection_close(self->link, self->has_ended ? CUSHARE_OK : status);
    return status;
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
        if (status == CUSHARE_END) {
            say("\"%s\": its last reader has left", options->local_name);
            status = connection_send(self.link, (message){MESSAGE_END});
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
