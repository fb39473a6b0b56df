#include "destination.h"
#include "transfer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* More slots would only let a slow reader fall further behind. */
enum { SLOTS = WINDOW };
/* A worker that asked for a job may since have timed out, and turned to something else. */
#define JOB_PICKUP_NS (1000 * MILLISECOND)
#define MOST_FRAME_BYTES (UINT64_C(1) << 30)
#define MOST_BUFFER_BYTES (UINT64_C(64) << 30)

typedef struct local_buffer {
    cushare_buffer *handle;
    char *description; /* as it came */
    uint32_t description_bytes;
    uint64_t server_id;
    uint64_t server_version;
    bool is_shared;
} local_buffer;

struct destination {
    const bridge_options *options;
    cushare_context *context;
    local_buffer buffer;
    cushare_writer *writer; /* NULL for a buffer */
    bool is_queue;
    cushare_frame *frames[WINDOW];
    uint64_t acquired;
    uint64_t published_at;
    progress progress;
};

static uint32_t wanted_readers(const destination *self) {
    return self->options->readers != READERS_BY_DELIVERY ? (uint32_t)self->options->readers
                                                         : !self->options->is_latest;
}

static cushare_status check_limit(const destination *self, uint64_t bytes, uint64_t usual_limit) {
    uint64_t limit = self->options->max_bytes ? self->options->max_bytes : usual_limit;
    return bytes <= limit ? CUSHARE_OK
                          : tool_fail(CUSHARE_TOO_LARGE,
                                      "%" PRIu64 " bytes at once are over the limit of %" PRIu64
                                      "; raise --max-bytes",
                                      bytes, limit);
}

/* == Streams == */

static void close_buffer(destination *self) {
    cushare_buffer_close(self->buffer.handle);
    free(self->buffer.description);
    self->buffer = (local_buffer){0};
}

static cushare_status create_buffer(destination *self, const message *offer) {
    cushare_description description = {.struct_size = sizeof description};
    const cushare_buffer_options options = {.struct_size = sizeof options,
                                            .description = &description,
                                            .max_copies = CUSHARE_MAX_COPIES};
    char *storage;
    TOOL_TRY(check_limit(self, offer->buffer.bytes, MOST_BUFFER_BYTES));
    self->buffer.description = malloc((size_t)offer->body_bytes + 1);
    if (!self->buffer.description) {
        return tool_fail_memory();
    }
    memcpy(self->buffer.description, offer->body, offer->body_bytes);
    self->buffer.description_bytes = offer->body_bytes;
    TOOL_TRY(cushare_description_unpack(offer->body, offer->body_bytes, offer->buffer.bytes,
                                        &description, &storage));
    cushare_status status =
        cushare_buffer_create(self->context, offer->buffer.bytes, &options, &self->buffer.handle);
    cushare_free(storage);
    return status;
}

static cushare_status open_buffer(destination *self, const message *offer) {
    local_buffer *buffer = &self->buffer;
    if (!buffer->handle || cushare_buffer_bytes(buffer->handle) != offer->buffer.bytes ||
        buffer->description_bytes != offer->body_bytes ||
        memcmp(buffer->description, offer->body, offer->body_bytes) != 0) {
        if (buffer->is_shared) {
            say("\"%s\" has another size or description now, so its readers must open it again",
                self->options->local_name);
        }
        close_buffer(self);
        TOOL_TRY(create_buffer(self, offer));
    }
    buffer->server_version = buffer->server_id == offer->buffer.id ? buffer->server_version : 0;
    buffer->server_id = offer->buffer.id;
    return CUSHARE_OK;
}

static cushare_status open_writer(destination *self, connection *link) {
    const cushare_writer_options options = {
        .struct_size = sizeof options, .slots = SLOTS, .queue = self->is_queue};
    close_buffer(self);
    cushare_status status =
        cushare_writer_create(self->context, self->options->local_name, &options, &self->writer);
    if (status == CUSHARE_NAME_IN_USE) {
        return tool_fail(status, "\"%s\" is in use on this machine; choose another name with --as",
                         self->options->local_name);
    }
    TOOL_TRY(status);
    for (int naps = 1; (status = cushare_writer_wait_readers(self->writer, wanted_readers(self),
                                                             NAP_MS)) == CUSHARE_TIMEOUT;
         naps++) {
        if (naps == NOTICE_AFTER_MS / NAP_MS) {
            say("\"%s\": waiting for readers on this machine", self->options->local_name);
        }
        TOOL_TRY(connection_check(link));
    }
    return status;
}

cushare_status destination_begin_stream(destination *self, const message *offer, connection *link,
                                        uint64_t *version) {
    self->is_queue = offer->type == MESSAGE_QUEUE;
    TOOL_TRY(offer->type == MESSAGE_BUFFER                      ? open_buffer(self, offer)
             : offer->type == MESSAGE_CHANNEL || self->is_queue ? open_writer(self, link)
                                                                : message_fail(offer));
    *version = self->buffer.server_version;
    return CUSHARE_OK;
}

static bool has_lost_frames(const destination *self) {
    return !self->is_queue && self->progress.losses > 0 && wanted_readers(self) > 0;
}

static cushare_status fail_lost_frames(void) {
    return tool_fail(CUSHARE_PEER_LOST,
                     "a reader of the pulled channel died, or left with frames unread");
}

cushare_status destination_end_stream(destination *self, bool is_whole) {
    for (uint64_t i = self->progress.published; i < self->acquired; i++) {
        (void)(self->writer ? cushare_frame_release(self->frames[i % WINDOW], NULL)
                            : cushare_buffer_discard(self->buffer.handle, NULL));
    }
    cushare_status status = (is_whole ? cushare_writer_close : cushare_writer_abort)(self->writer);
    status = status == CUSHARE_OK && has_lost_frames(self) ? fail_lost_frames() : status;
    *self = (destination){self->options, self->context, self->buffer};
    return status;
}

cushare_status destination_create(const bridge_options *options, cushare_context *context,
                                  destination **self) {
    *self = malloc(sizeof **self);
    if (!*self) {
        cushare_context_close(context);
        return tool_fail_memory();
    }
    **self = (destination){options, context};
    return CUSHARE_OK;
}

void destination_destroy(destination *self) {
    if (self) {
        close_buffer(self);
        cushare_context_close(self->context);
        free(self);
    }
}

/* == Frames == */

cushare_status destination_check_size(const destination *self, uint64_t bytes) {
    if (self->writer) {
        return check_limit(self, bytes, MOST_FRAME_BYTES);
    }
    return bytes == cushare_buffer_bytes(self->buffer.handle)
               ? CUSHARE_OK
               : tool_fail(CUSHARE_PROTOCOL, "the other side sent a version of the wrong size");
}

static cushare_status acquire_frame(destination *self, const announcement *next,
                                    cushare_frame **frame) {
    cushare_status status = CUSHARE_TOO_LARGE;
    /* After a description that was too large, the next frame has room. */
    for (int attempt = 0; attempt < 2 && status == CUSHARE_TOO_LARGE; attempt++) {
        TOOL_TRY(cushare_writer_acquire(self->writer, next->bytes, NULL, 0, frame));
        status = cushare_frame_describe(*frame, &next->description);
        status = status == CUSHARE_OK ? cushare_frame_set_origin(*frame, &next->origin) : status;
        (void)(status == CUSHARE_OK ? CUSHARE_OK : cushare_frame_release(*frame, NULL));
    }
    return status;
}

cushare_status destination_acquire(destination *self, const announcement *next, void **data) {
    cushare_frame **frame = &self->frames[self->acquired % WINDOW];
    TOOL_TRY(self->writer ? acquire_frame(self, next, frame)
                          : cushare_buffer_acquire(self->buffer.handle, CUSHARE_ACCESS_OVERWRITE, 0,
                                                   NULL, 0));
    self->acquired++;
    *data = self->writer ? cushare_frame_data(*frame) : cushare_buffer_data(self->buffer.handle);
    return CUSHARE_OK;
}

/* Fails once the readers that were wanted have all gone; with CUSHARE_END if they left in order.
 * A queue that is followed just waits for the next worker, since it takes no job meanwhile. */
static cushare_status check_readers(const destination *self) {
    cushare_writer_info info = {.struct_size = sizeof info};
    if (!self->writer || wanted_readers(self) == 0 || (self->is_queue && self->options->follows)) {
        return CUSHARE_OK;
    }
    TOOL_TRY(cushare_writer_get_info(self->writer, &info));
    return info.readers > 0 ? CUSHARE_OK : info.readers_lost > 0 ? fail_lost_frames() : CUSHARE_END;
}

cushare_status destination_publish(destination *self, uint64_t version) {
    local_buffer *buffer = &self->buffer;
    if (self->writer) {
        TOOL_TRY(check_readers(self));
        TOOL_TRY(cushare_frame_publish(self->frames[self->progress.published % WINDOW], NULL));
        self->progress.published++;
        self->published_at = cushare_now_ns();
        return CUSHARE_OK;
    }
    TOOL_TRY(cushare_buffer_release(buffer->handle, NULL));
    self->progress.published++;
    buffer->server_version = version;
    /* The name appears only now, so that nobody reads the zeros before the first version. */
    TOOL_TRY(buffer->is_shared ? CUSHARE_OK
                               : cushare_buffer_share(buffer->handle, self->options->local_name));
    buffer->is_shared = true;
    return CUSHARE_OK;
}

static bool awaits_readers(const destination *self) {
    return self->writer && !self->options->is_latest &&
           self->progress.done < self->progress.published;
}

static bool has_demand(const destination *self) {
    size_t index;
    cushare_waitable *demand = cushare_writer_demand_waitable(self->writer);
    return cushare_wait_any(&demand, 1, 0, &index) == CUSHARE_OK;
}

/* Nothing queues behind a frame where only the newest counts. A job is taken only for a worker that
 * is asking, since another could be doing it. */
static uint64_t room(const destination *self, uint64_t most) {
    return self->is_queue                              ? !awaits_readers(self) && has_demand(self)
           : !self->writer || self->options->is_latest ? 1
                                                       : most;
}

/* Takes the job as a reader, so that the queue itself decides between this and a late worker. */
static cushare_status withdraw_unwanted_job(destination *self, bool has_workers) {
    if (!self->is_queue || !awaits_readers(self) ||
        (has_workers && cushare_now_ns() - self->published_at < JOB_PICKUP_NS) ||
        cushare_writer_flush(self->writer, 0) != CUSHARE_TIMEOUT) {
        return CUSHARE_OK;
    }
    cushare_reader *reader;
    cushare_frame *job = NULL;
    TOOL_TRY(cushare_reader_open(self->context, self->options->local_name, NULL, NAP_MS, &reader));
    self->progress.unwanted += cushare_reader_receive(reader, NULL, NAP_MS, &job) == CUSHARE_OK;
    cushare_status status = cushare_frame_release(job, NULL);
    cushare_reader_close(reader);
    return status;
}

cushare_status destination_get_progress(destination *self, uint64_t most_room, progress *now) {
    /* Readers are checked before the drain, so that what the last one did is reported along with
     * its leaving. */
    cushare_status readers = check_readers(self);
    *now = self->progress;
    TOOL_TRY(withdraw_unwanted_job(self, readers == CUSHARE_OK));
    cushare_status drain =
        awaits_readers(self) ? cushare_writer_drain(self->writer, 0) : CUSHARE_TIMEOUT;
    if (drain == CUSHARE_OK || drain == CUSHARE_PEER_LOST) {
        self->progress.done = self->progress.published;
        self->progress.losses += drain == CUSHARE_PEER_LOST;
    }
    self->progress.room = readers == CUSHARE_OK ? room(self, most_room) : 0;
    *now = self->progress;
    if (drain != CUSHARE_OK && drain != CUSHARE_PEER_LOST && drain != CUSHARE_TIMEOUT) {
        return drain;
    }
    /* A reader that has closed may still hold a frame, or have GPU work on it. */
    if (readers == CUSHARE_END && awaits_readers(self)) {
        return CUSHARE_OK;
    }
    return readers == CUSHARE_PEER_LOST ? fail_lost_frames() : readers;
}

cushare_waitable *destination_room_waitable(destination *self) {
    return self->writer ? cushare_writer_waitable(self->writer)
                        : cushare_buffer_waitable(self->buffer.handle);
}

cushare_waitable *destination_done_waitable(destination *self) {
    return awaits_readers(self) ? cushare_writer_drain_waitable(self->writer) : NULL;
}

cushare_waitable *destination_demand_waitable(destination *self) {
    return self->progress.room || awaits_readers(self)
               ? NULL
               : cushare_writer_demand_waitable(self->writer);
}
