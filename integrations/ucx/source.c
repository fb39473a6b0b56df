/* The serving side of one connection: reads a local channel or buffer, and sends it. A frame is
 * released only when the puller has said that it arrived. */
#include "address.h"
#include "place.h"
#include "rate.h"

#include <string.h>

enum { SEARCH_MS = 100 };

typedef struct source {
    const bridge_options *options;
    control *link;
    const char *name;
    bool is_latest;
    transfer *ucx;
    cushare_context *context;
    cushare_reader *reader; /* or else */
    cushare_buffer *buffer;
    uint64_t next_version;
    cushare_frame *frames[WINDOW];
    uint64_t sent;
    uint64_t released;
    uint64_t arrived;
    uint64_t room;
    cushare_status end; /* of the writer, once it is known */
    char end_text[1024];
    rate meter;
} source;

static cushare_status take_request(source *self) {
    message ask;
    TRY(control_expect(self->link, MESSAGE_ASK, &ask));
    self->is_latest = ask.first == 1;
    for (int i = 0; i < self->options->name_count; i++) {
        const char *name = self->options->names[i];
        self->name =
            strlen(name) == ask.body_bytes && strcmp(name, ask.body) == 0 ? name : self->name;
    }
    return self->name
               ? CUSHARE_OK
               : fail(CUSHARE_DENIED, "\"%s\" is not among the names that are served", ask.body);
}

/* These two map the memory writable, since UCX registers it so with an RDMA card, even to send. */
static cushare_status open_buffer(source *self, uint32_t transports) {
    const cushare_open_options options = {sizeof options, CUSHARE_BUFFER_WRITABLE, transports};
    return cushare_buffer_open(self->context, self->name, &options, SEARCH_MS, &self->buffer);
}

static cushare_status open_reader(source *self, uint32_t transports) {
    const cushare_reader_options options = {
        sizeof options, self->is_latest ? CUSHARE_DELIVERY_LATEST : CUSHARE_DELIVERY_ALL,
        self->is_latest ? 1 : WINDOW, transports, .writable = 1};
    return cushare_reader_open(self->context, self->name, &options, SEARCH_MS, &self->reader);
}

static cushare_status keep_trying(source *self, cushare_status (*open)(source *, uint32_t),
                                  uint32_t transports) {
    cushare_status status;
    while ((status = open(self, transports)) == CUSHARE_NOT_FOUND) {
        TRY(control_check(self->link));
    }
    return status;
}

/* What is on the host already needs no trip to a GPU. A channel refuses to be opened as a buffer.
 */
static cushare_status open_where_it_is(source *self, cushare_status (*open)(source *, uint32_t)) {
    int device = self->options->device;
    cushare_status status = CUSHARE_NO_TRANSPORT;
    cushare_context_close(self->context);
    self->context = NULL;
    if (device == DEVICE_AUTO) {
        TRY(place_open(self->ucx, DEVICE_HOST, false, &self->context));
        status = keep_trying(self, open, CUSHARE_TRANSPORT_HOST);
    }
    if (status == CUSHARE_NO_TRANSPORT) {
        cushare_context_close(self->context);
        TRY(place_open(self->ucx, device, true, &self->context));
        status = keep_trying(self, open, 0);
    }
    return status;
}

static cushare_status send_described(source *self, message sent,
                                     const cushare_description *description) {
    char *packed;
    size_t bytes;
    TRY(cushare_description_pack(description, &packed, &bytes));
    sent.body = packed;
    sent.body_bytes = (uint32_t)bytes;
    cushare_status status = control_send(self->link, sent);
    cushare_free(packed);
    return status;
}

static cushare_status offer_buffer(source *self) {
    cushare_description description = {.struct_size = sizeof description};
    cushare_buffer_info info = {.struct_size = sizeof info};
    TRY(cushare_buffer_get_info(self->buffer, &info));
    TRY(cushare_buffer_get_description(self->buffer, &description));
    if (info.flags & CUSHARE_BUFFER_COHERENT) {
        return fail(CUSHARE_NOT_SHAREABLE,
                    "\"%s\" is a coherent buffer, and has no versions to send", self->name);
    }
    return send_described(
        self, (message){MESSAGE_BUFFER, .first = cushare_buffer_bytes(self->buffer)}, &description);
}

static cushare_status take_room(source *self, const message *room) {
    if (room->type != MESSAGE_ROOM || room->first < self->arrived || room->first > self->sent ||
        room->second > WINDOW) {
        return message_fail(room);
    }
    self->arrived = room->first;
    self->room = self->is_latest || self->buffer ? room->second > 0 : room->second;
    return CUSHARE_OK;
}

/* A channel is joined only once the puller has its own readers, so that no frame is dropped there.
 */
static cushare_status set_up(source *self) {
    message received;
    TRY(take_request(self));
    TRY(transfer_open(self->link, &self->ucx));
    cushare_status status = open_where_it_is(self, open_buffer);
    if (status == CUSHARE_INVALID_ARGUMENT) {
        TRY(control_send(self->link, (message){MESSAGE_CHANNEL}));
    } else {
        TRY(status);
        TRY(offer_buffer(self));
    }
    TRY(control_expect(self->link, MESSAGE_ROOM, &received));
    TRY(take_room(self, &received));
    TRY(self->buffer ? CUSHARE_OK : open_where_it_is(self, open_reader));
    TRY(control_send(self->link, (message){MESSAGE_ROOM}));
    return transfer_connect(self->ucx, false, self->context);
}

static cushare_status send_version(source *self) {
    cushare_buffer_info info = {.struct_size = sizeof info};
    TRY(cushare_buffer_acquire(self->buffer, CUSHARE_ACCESS_READ, self->next_version, NULL, 0));
    TRY(cushare_buffer_get_info(self->buffer, &info));
    self->next_version = info.version + 1;
    TRY(control_send(self->link,
                     (message){MESSAGE_FRAME, .first = cushare_buffer_bytes(self->buffer)}));
    return transfer_begin(self->ucx, cushare_buffer_data(self->buffer),
                          cushare_buffer_bytes(self->buffer));
}

static cushare_status send_frame(source *self) {
    cushare_frame **frame = &self->frames[self->sent % WINDOW];
    cushare_description description = {.struct_size = sizeof description};
    TRY(cushare_reader_receive(self->reader, NULL, 0, frame));
    TRY(cushare_frame_get_description(*frame, &description));
    TRY(send_described(self,
                       (message){MESSAGE_FRAME, 0, cushare_frame_bytes(*frame), cushare_now_ns()},
                       &description));
    return transfer_begin(self->ucx, cushare_frame_data(*frame), cushare_frame_bytes(*frame));
}

static bool may_send(const source *self) {
    return self->end == CUSHARE_OK && self->sent - self->released < self->room;
}

/* The frames that are under way still arrive, whatever has become of the writer. */
static void send_what_is_ready(source *self) {
    while (may_send(self)) {
        cushare_status status = self->buffer ? send_version(self) : send_frame(self);
        if (status != CUSHARE_OK) {
            self->end = status == CUSHARE_TIMEOUT ? CUSHARE_OK : status;
            strncpy(self->end_text, cushare_last_error(), sizeof self->end_text - 1);
            return;
        }
        rate_begin_frame(&self->meter);
        self->sent++;
    }
}

static cushare_status release_what_has_arrived(source *self) {
    message received;
    uint64_t finished;
    cushare_status status;
    while ((status = control_poll(self->link, &received)) == CUSHARE_OK) {
        TRY(take_room(self, &received));
    }
    TRY(status == CUSHARE_TIMEOUT ? CUSHARE_OK : status);
    TRY(transfer_progress(self->ucx, &finished));
    for (; self->released < finished && self->released < self->arrived; self->released++) {
        cushare_frame *frame = self->frames[self->released % WINDOW];
        rate_end_frame(&self->meter, self->buffer ? cushare_buffer_bytes(self->buffer)
                                                  : cushare_frame_bytes(frame));
        TRY(self->buffer ? cushare_buffer_release(self->buffer, NULL)
                         : cushare_frame_release(frame, NULL));
    }
    return CUSHARE_OK;
}

static cushare_status stream(source *self) {
    for (;;) {
        TRY(release_what_has_arrived(self));
        send_what_is_ready(self);
        if (self->end != CUSHARE_OK && self->released == self->sent) {
            break;
        }
        transfer_wait(self->ucx, !may_send(self) ? NULL
                                 : self->buffer  ? cushare_buffer_waitable(self->buffer)
                                                 : cushare_reader_waitable(self->reader));
    }
    return self->end == CUSHARE_END ? control_send(self->link, (message){MESSAGE_END})
                                    : fail(self->end, "%s", self->end_text);
}

cushare_status serve_puller(const bridge_options *options, control *link) {
    char peer[ADDRESS_TEXT_BYTES];
    source self = {options, link};
    TRY(set_up(&self));
    address_describe(control_socket(link), true, peer);
    say("\"%s\": sending to %s over %s", self.name, peer, transfer_transports(self.ucx));
    self.meter.name = self.name;
    cushare_status status = stream(&self);
    rate_print_totals(&self.meter);
    return status;
}
