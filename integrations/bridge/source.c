/* The serving side of one connection: reads a local channel, queue or buffer, and sends it.
 *
 * To the writer this reader stands for the puller's readers. It lets go of a frame once that is
 * sent, but keeps the last one until they have finished it. So the writer's drain ends only when
 * theirs has, and fails if they or the link are lost first. */
#include "address.h"
#include "rate.h"
#include "transfer.h"

#include <cjson/cJSON.h>
#include <string.h>

typedef struct source {
    const bridge_options *options;
    connection *link;
    const char *name;
    bool is_latest;
    bool uses_ucx;
    bool is_queue;
    transfer *transfer;
    cushare_context *context;
    cushare_reader *reader; /* or else */
    cushare_buffer *buffer;
    uint64_t version; /* the last that the puller has, or is getting */
    cushare_frame *frames[WINDOW];
    uint64_t sent;
    uint64_t released;
    progress far;
    progress passed_on; /* what the writer has been told of that */
    cushare_status end; /* of the writer, once it is known */
    char end_text[ERROR_TEXT_BYTES];
    rate meter;
} source;

/* == Finding what is asked for == */

static cushare_status take_request(source *self) {
    message ask;
    TOOL_TRY(connection_expect(self->link, MESSAGE_ASK, &ask));
    self->is_latest = ask.ask.is_latest;
    self->uses_ucx = ask.ask.wants_ucx;
    if (self->uses_ucx && !self->options->trusts_network) {
        return tool_fail(CUSHARE_DENIED,
                         "only the puller has --trusted-network; leave it out, or give "
                         "it to the server too");
    }
    for (int i = 0; i < self->options->served_names.count; i++) {
        const char *name = self->options->served_names.items[i];
        self->name =
            strlen(name) == ask.body_bytes && strcmp(name, ask.body) == 0 ? name : self->name;
    }
    return self->name ? CUSHARE_OK
                      : tool_fail(CUSHARE_DENIED, "\"%s\" is not among the names that are served",
                                  ask.body);
}

static uint32_t most_held(const source *self) {
    return self->buffer || self->is_latest || self->is_queue ? 1 : self->transfer->held_frames;
}

/* With UCX, buffers and frames are mapped writable, as UCX registers them so with an RDMA card. */
static cushare_status open_buffer(source *self, uint32_t transports) {
    const cushare_open_options options = {sizeof options,
                                          self->uses_ucx ? CUSHARE_BUFFER_WRITABLE : 0, transports};
    return cushare_buffer_open(self->context, self->name, &options, NAP_MS, &self->buffer);
}

static cushare_status open_reader(source *self, uint32_t transports) {
    const cushare_reader_options options = {.struct_size = sizeof options,
                                            .delivery = self->is_latest ? CUSHARE_DELIVERY_LATEST
                                                                        : CUSHARE_DELIVERY_ALL,
                                            .max_held = most_held(self),
                                            .transports = transports,
                                            .acknowledges = 2,
                                            .writable = self->uses_ucx};
    return cushare_reader_open(self->context, self->name, &options, NAP_MS, &self->reader);
}

static cushare_status keep_trying(source *self, cushare_status (*open)(source *, uint32_t),
                                  int device, uint32_t transports) {
    cushare_status status;
    cushare_context_close(self->context);
    TOOL_TRY(transfer_create_context(self->transfer, device, true, &self->context));
    while ((status = open(self, transports)) == CUSHARE_NOT_FOUND) {
        TOOL_TRY(connection_check(self->link));
    }
    return status;
}

/* What is on the host already needs no trip to a GPU. */
static cushare_status open_where_it_is(source *self, cushare_status (*open)(source *, uint32_t)) {
    int device = self->options->device;
    cushare_status status = device == TOOL_DEVICE_AUTO
                                ? keep_trying(self, open, TOOL_DEVICE_HOST, CUSHARE_TRANSPORT_HOST)
                                : CUSHARE_NO_TRANSPORT;
    return status == CUSHARE_NO_TRANSPORT ? keep_trying(self, open, device, 0) : status;
}

static bool has_text(const cJSON *entry, const char *key, const char *text) {
    const char *found = cJSON_GetStringValue(cJSON_GetObjectItem(entry, key));
    return found && strcmp(found, text) == 0;
}

/* Opening a reader would show the kind too, but would start the writer before the puller is ready.
 */
static cushare_status find_kind(source *self) {
    bool is_read_here = false;
    char *json;
    const cJSON *entry;
    TOOL_TRY(cushare_list(self->context, 0, &json));
    cJSON *list = cJSON_Parse(json);
    const cJSON *entries = cJSON_GetObjectItem(list, "entries");
    cJSON_ArrayForEach(entry, entries) {
        if (has_text(entry, "name", self->name)) {
            self->is_queue = has_text(entry, "kind", "queue");
            is_read_here = has_text(entry, "kind", "inbox") || has_text(entry, "kind", "server");
        }
    }
    cJSON_Delete(list);
    cushare_free(json);
    return is_read_here
               ? tool_fail(CUSHARE_NOT_SHAREABLE,
                           "\"%s\" belongs to a reader or a server; only a writer's channel or "
                           "queue, or a buffer, can be pulled",
                           self->name)
               : CUSHARE_OK;
}

static cushare_status send_described(source *self, message sent,
                                     const cushare_description *description) {
    char *packed;
    size_t bytes;
    TOOL_TRY(cushare_description_pack(description, &packed, &bytes));
    sent.body = packed;
    sent.body_bytes = (uint32_t)bytes;
    cushare_status status = connection_send(self->link, sent);
    cushare_free(packed);
    return status;
}

static cushare_status offer_buffer(source *self) {
    cushare_description description = {.struct_size = sizeof description};
    cushare_buffer_info info = {.struct_size = sizeof info};
    TOOL_TRY(cushare_buffer_get_info(self->buffer, &info));
    TOOL_TRY(cushare_buffer_get_description(self->buffer, &description));
    if (info.flags & CUSHARE_BUFFER_COHERENT) {
        return tool_fail(CUSHARE_NOT_SHAREABLE,
                         "\"%s\" is a coherent buffer, and has no versions to send", self->name);
    }
    return send_described(
        self, (message){MESSAGE_BUFFER, .buffer = {cushare_buffer_bytes(self->buffer), info.id}},
        &description);
}

/* A channel refuses to be opened as a buffer. */
static cushare_status offer(source *self) {
    cushare_status status = open_where_it_is(self, open_buffer);
    if (status != CUSHARE_INVALID_ARGUMENT) {
        return status == CUSHARE_OK ? offer_buffer(self) : status;
    }
    TOOL_TRY(find_kind(self));
    return connection_send(self->link, (message){self->is_queue ? MESSAGE_QUEUE : MESSAGE_CHANNEL});
}

/* A channel is joined only once the puller has its own readers, so that it drops no frame. */
static cushare_status set_up(source *self) {
    message start;
    TOOL_TRY(take_request(self));
    TOOL_TRY((self->uses_ucx ? transfer_open_ucx : transfer_open_tls)(self->options, self->link,
                                                                      false, &self->transfer));
    TOOL_TRY(offer(self));
    TOOL_TRY(connection_expect(self->link, MESSAGE_START, &start));
    self->version = start.start.version;
    TOOL_TRY(self->buffer ? CUSHARE_OK : open_where_it_is(self, open_reader));
    TOOL_TRY(
        connection_send(self->link, (message){MESSAGE_START, .start.sent_ns = cushare_now_ns()}));
    return self->transfer->connect(self->transfer, self->context);
}

/* == Sending it == */

/* The writer has gone, or failed. The frames that are under way still arrive. */
static cushare_status note_end(source *self, cushare_status status) {
    if (status != CUSHARE_TIMEOUT) {
        self->end = status;
        strncpy(self->end_text, cushare_last_error(), sizeof self->end_text - 1);
    }
    return CUSHARE_TIMEOUT;
}

static cushare_status send_bytes(source *self, void *data, uint64_t bytes) {
    rate_begin_frame(&self->meter);
    TOOL_TRY(self->transfer->begin(self->transfer, data, bytes));
    rate_end_frame(&self->meter, bytes);
    return CUSHARE_OK;
}

static cushare_status release_version(source *self) {
    /* Only the release shows that no write came between, as one does after an eviction. */
    TOOL_TRY(cushare_buffer_release(self->buffer, NULL));
    return connection_send(self->link, (message){MESSAGE_INTACT, .intact_version = self->version});
}

/* A frame that is released with no acknowledgement tells the writer of a loss. */
static cushare_status release_frame(source *self) {
    cushare_frame *frame = self->frames[self->released % WINDOW];
    TOOL_TRY(self->far.unwanted != self->passed_on.unwanted ? cushare_frame_requeue(frame)
             : self->far.losses == self->passed_on.losses   ? cushare_frame_acknowledge(frame)
                                                            : CUSHARE_OK);
    self->passed_on = self->far;
    return cushare_frame_release(frame, NULL);
}

static cushare_status release_what_is_sent(source *self) {
    for (; self->released < self->transfer->finished; self->released++) {
        if (self->reader && !self->is_latest && self->released + 1 == self->sent &&
            self->far.done < self->sent) {
            break;
        }
        TOOL_TRY(self->buffer ? release_version(self) : release_frame(self));
    }
    return CUSHARE_OK;
}

/* Version 0 was never written, and one whose write was given up is passed over. */
static cushare_status send_version(source *self) {
    cushare_buffer_info info = {.struct_size = sizeof info};
    cushare_status status =
        cushare_buffer_acquire(self->buffer, CUSHARE_ACCESS_READ, self->version + 1, NULL, NAP_MS);
    if (status != CUSHARE_OK && status != CUSHARE_INCOMPLETE) {
        return note_end(self, status);
    }
    TOOL_TRY(cushare_buffer_get_info(self->buffer, &info));
    bool is_newer = info.version > self->version;
    self->version = info.version;
    if (status == CUSHARE_INCOMPLETE) {
        return note_end(self, is_newer ? CUSHARE_TIMEOUT : status);
    }
    uint64_t bytes = cushare_buffer_bytes(self->buffer);
    self->sent++;
    TOOL_TRY(connection_send(self->link, (message){MESSAGE_FRAME, .frame = {bytes}}));
    return send_bytes(self, cushare_buffer_data(self->buffer), bytes);
}

static cushare_status send_frame(source *self) {
    cushare_frame *frame;
    cushare_frame_info info = {.struct_size = sizeof info};
    cushare_description description = {.struct_size = sizeof description};
    cushare_status status = cushare_reader_receive(self->reader, NULL, 0, &frame);
    if (status != CUSHARE_OK) {
        return note_end(self, status);
    }
    self->frames[self->sent++ % WINDOW] = frame;
    TOOL_TRY(release_what_is_sent(self));
    TOOL_TRY(cushare_frame_get_info(frame, &info));
    if (info.is_queued != self->is_queue) {
        return tool_fail(CUSHARE_PEER_LOST, "\"%s\" got a writer of another kind; pull it again",
                         self->name);
    }
    uint64_t bytes = cushare_frame_bytes(frame);
    TOOL_TRY(cushare_frame_get_description(frame, &description));
    const message announcement = {MESSAGE_FRAME, .frame = {bytes, cushare_now_ns(), info.sequence,
                                                           info.time_ns, info.redeliveries}};
    TOOL_TRY(send_described(self, announcement, &description));
    return send_bytes(self, cushare_frame_data(frame), bytes);
}

static bool may_send(const source *self) {
    return self->end == CUSHARE_OK && self->sent - self->released < most_held(self) &&
           self->sent - self->far.published < self->far.room;
}

/* Returns CUSHARE_END if the puller is leaving, as its readers have. */
static cushare_status take_progress(source *self) {
    message received;
    cushare_status status;
    while ((status = connection_poll(self->link, &received)) == CUSHARE_OK) {
        const progress *far = &received.progress;
        if (received.type == MESSAGE_END) {
            return CUSHARE_END;
        }
        if (received.type != MESSAGE_PROGRESS || far->published > self->sent ||
            far->published < self->far.published || far->done > far->published) {
            return message_fail(&received);
        }
        self->far = *far;
    }
    return status == CUSHARE_TIMEOUT ? CUSHARE_OK : status;
}

static bool has_sent_everything(const source *self) {
    return self->end != CUSHARE_OK && self->far.published == self->sent;
}

static cushare_status stream(source *self) {
    while (!has_sent_everything(self)) {
        cushare_status status = take_progress(self);
        TOOL_TRY(status == CUSHARE_OK ? self->transfer->advance(self->transfer) : CUSHARE_OK);
        /* What the puller reported before it failed or left is no loss. */
        TOOL_TRY(release_what_is_sent(self));
        TOOL_TRY(status);
        status = !may_send(self) ? CUSHARE_TIMEOUT
                 : self->buffer  ? send_version(self)
                                 : send_frame(self);
        TOOL_TRY(status == CUSHARE_TIMEOUT ? CUSHARE_OK : status);
        /* A buffer's acquire has done the waiting already. */
        if (status == CUSHARE_TIMEOUT && !has_sent_everything(self) &&
            !(self->buffer && may_send(self))) {
            cushare_waitable *const awaited[MOST_WAITABLES] = {
                may_send(self) ? cushare_reader_waitable(self->reader) : NULL};
            TOOL_TRY(transfer_sleep(self->transfer, self->link, awaited));
        }
    }
    return self->end == CUSHARE_END ? connection_send(self->link, (message){MESSAGE_END})
                                    : tool_fail(self->end, "%s", self->end_text);
}

/* The writer sees a reader that has left, unless a channel's frames were on their way. */
static cushare_status leave(source *self) {
    if (self->is_queue && self->far.published < self->sent) {
        cushare_frame *job = self->frames[self->released++ % WINDOW];
        TOOL_TRY(cushare_frame_requeue(job));
        TOOL_TRY(cushare_frame_release(job, NULL));
    }
    cushare_reader_close(self->released == self->sent ? self->reader : NULL);
    return CUSHARE_OK;
}

cushare_status serve_puller(const bridge_options *options, connection *link) {
    char peer[ADDRESS_TEXT_BYTES];
    source self = {options, link};
    TOOL_TRY(set_up(&self));
    address_describe(connection_socket(link), true, peer);
    say("\"%s\": sending to %s over %s", self.name, peer, self.transfer->name);
    self.meter.name = self.name;
    cushare_status status = stream(&self);
    rate_print_totals(&self.meter);
    return status == CUSHARE_END ? leave(&self) : status;
}
