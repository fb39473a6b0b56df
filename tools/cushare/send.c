#include "commands.h"
#include "frame_input.h"
#include "shared/progress.h"
#include "shared/units.h"
#include "transfer.h"

#include <inttypes.h>

/* More slots would only let a slow reader fall further behind. */
enum { VIDEO_SLOTS = 4, NAP_MS = 20 };

typedef struct sender {
    transfer run;
    const char *path;
    uint64_t frame_bytes;
    uint64_t wanted_readers;
    uint64_t slots;
    int64_t evict_after_ms;
    bool is_paced;
    tool_file input;
    frame_input frames;
    cushare_writer *writer;
    uint64_t first_readers[CUSHARE_MAX_READERS]; /* ids of those there before the first frame */
    uint32_t first_count;
    uint32_t lost;     /* of those */
    bool has_far_loss; /* one of those is a bridge, and a reader behind it has lost frames */
    uint32_t late;     /* connected now, and not of those */
    bool complete;     /* all the input was published */
} sender;

static const cushare_description whole_stream = {
    .struct_size = sizeof whole_stream,
    .metadata = TRANSFER_WHOLE_STREAM,
    .metadata_bytes = sizeof TRANSFER_WHOLE_STREAM - 1,
};

static bool is_first_reader(const sender *self, uint64_t id) {
    for (uint32_t i = 0; i < self->first_count; i++) {
        if (self->first_readers[i] == id) {
            return true;
        }
    }
    return false;
}

/* Counts the readers that have gone or come, and keeps the slowest transport for the summary. */
static void count_readers(sender *self) {
    cushare_connection connection = {.struct_size = sizeof connection};
    uint32_t present = 0;
    self->late = 0;
    for (uint32_t i = 0; cushare_writer_get_connection(self->writer, i, &connection) == CUSHARE_OK;
         i++) {
        if (self->run.frames == 0 && !is_first_reader(self, connection.id) &&
            self->first_count < CUSHARE_MAX_READERS) {
            self->first_readers[self->first_count++] = connection.id;
        }
        bool is_first = is_first_reader(self, connection.id);
        *(is_first ? &present : &self->late) += 1;
        self->has_far_loss |= is_first && connection.peer_status == CUSHARE_INCOMPLETE;
        if (connection.transport >= self->run.connection.transport) {
            self->run.connection = connection;
        }
    }
    self->lost = self->first_count - present;
}

static cushare_status fail_lost(const sender *self) {
    if (self->first_count <= 1 && !self->has_far_loss) {
        return tool_fail(CUSHARE_PEER_LOST,
                         "the reader died or left before the end of the data, or was evicted");
    }
    return tool_fail(CUSHARE_PEER_LOST,
                     "%s reader died or left before the end of the data, or was evicted",
                     self->lost == self->first_count ? "every" : "a");
}

/* Looks at the readers after the read, which may have waited long, and just before publishing:
 * one that leaves with nothing unread is no loss to the channel, but it is to this stream. */
static cushare_status check_readers(sender *self, bool has_data) {
    cushare_writer_info info = {.struct_size = sizeof info};
    TOOL_TRY(cushare_writer_get_info(self->writer, &info));
    if (has_data &&
        (self->run.frames == 0 || info.readers != self->first_count - self->lost + self->late)) {
        count_readers(self);
    }
    return self->wanted_readers && self->lost == self->first_count ? fail_lost(self) : CUSHARE_OK;
}

static cushare_status read_for_readers(void *argument, void *bytes, size_t size, size_t *length) {
    sender *self = argument;
    TOOL_TRY(tool_file_read_some(&self->input, bytes, size, length));
    return check_readers(self, *length > 0);
}

static cushare_status wait_for_readers(sender *self) {
    transfer *run = &self->run;
    tool_progress("Waiting for %" PRIu64 " reader%s of \"%s\"", self->wanted_readers,
                  tool_plural(self->wanted_readers), run->name);
    cushare_status status = self->wanted_readers
                                ? cushare_writer_wait_readers(
                                      self->writer, (uint32_t)self->wanted_readers, run->timeout_ms)
                                : CUSHARE_OK;
    if (status == CUSHARE_OK || status == CUSHARE_TIMEOUT) {
        count_readers(self);
    }
    if (status == CUSHARE_TIMEOUT) {
        return tool_fail(status,
                         "timed out with %u of %" PRIu64
                         " reader%s of \"%s\"; start `cushare recv` "
                         "with that name, or raise --timeout",
                         (unsigned)self->first_count, self->wanted_readers,
                         tool_plural(self->wanted_readers), run->name);
    }
    return status;
}

static cushare_status wait_until(uint64_t due_ns) {
    for (uint64_t now; (now = cushare_now_ns()) < due_ns;) {
        if (tool_os_interrupted()) {
            return tool_fail(CUSHARE_INTERRUPTED, "interrupted");
        }
        uv_sleep((unsigned)cs_min((due_ns - now) / CS_MILLISECOND + 1, NAP_MS));
    }
    return CUSHARE_OK;
}

static cushare_status acquire_described(sender *self, cushare_frame **frame) {
    for (bool is_first_try = true;; is_first_try = false) {
        TOOL_TRY(cushare_writer_acquire(self->writer, self->frames.bytes, NULL,
                                        self->run.timeout_ms, frame));
        cushare_status status = cushare_frame_describe(*frame, &self->frames.description);
        if (status == CUSHARE_OK) {
            return status;
        }
        /* The next frame has room for the description. */
        status = tool_release_after(status, *frame);
        TOOL_TRY(status == CUSHARE_TOO_LARGE && is_first_try ? CUSHARE_OK : status);
    }
}

static cushare_status fill_and_publish(sender *self, cushare_frame *frame) {
    frame_input *input = &self->frames;
    uint64_t filled;
    TOOL_TRY(tool_endpoint_fill(&self->run.endpoint, cushare_frame_data(frame), input->bytes,
                                frame_input_read, input, &filled));
    TOOL_TRY(frame_input_check_data(input));
    uint64_t due_ns = frame_input_stamp(input);
    TOOL_TRY(self->is_paced ? wait_until(due_ns) : CUSHARE_OK);
    TOOL_TRY(check_readers(self, true));
    TOOL_TRY(cushare_frame_describe(frame, &input->description));
    return cushare_frame_publish(frame, NULL);
}

/* Returns CUSHARE_END after the last frame. */
static cushare_status send_next_frame(sender *self) {
    cushare_frame *frame;
    TOOL_TRY(frame_input_next(&self->frames));
    if (self->is_paced && self->frames.format != FORMAT_RECORDING &&
        !self->frames.image.rate_numerator) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT, "--pace needs the video's rate; %s",
                         self->frames.format == FORMAT_Y4M
                             ? "give the y4m header one, such as F30:1"
                             : "add one to --video, such as @30");
    }
    TOOL_TRY(acquire_described(self, &frame));
    cushare_status status = fill_and_publish(self, frame);
    if (status != CUSHARE_OK) {
        return tool_release_after(status, frame);
    }
    self->run.frames = ++self->frames.count;
    self->run.bytes += self->frames.bytes;
    return CUSHARE_OK;
}

static cushare_status send_frames(sender *self) {
    cushare_status status;
    do {
        status = send_next_frame(self);
    } while (status == CUSHARE_OK);
    self->complete = status == CUSHARE_END;
    return self->complete ? CUSHARE_OK : status;
}

static cushare_status send_bytes(sender *self) {
    transfer *run = &self->run;
    while (!self->input.ended) {
        uint64_t filled;
        TOOL_TRY(tool_endpoint_send(&run->endpoint, self->writer, self->frame_bytes,
                                    run->timeout_ms, self->wanted_readers ? &whole_stream : NULL,
                                    read_for_readers, self, &filled));
        run->frames += filled > 0;
        run->bytes += filled;
    }
    self->complete = true;
    return CUSHARE_OK;
}

/* The time limit is for a stall, but the backlog of a slow reader can take many times as long to
 * drain. Each slot that comes free is progress, so it is taken back, and the time starts again. */
static cushare_status drain(sender *self) {
    cushare_frame *taken[CUSHARE_MAX_SLOTS];
    uint32_t count = 0;
    cushare_writer_info info = {.struct_size = sizeof info};
    TOOL_TRY(cushare_writer_get_info(self->writer, &info));
    int64_t timeout_ms = self->run.timeout_ms;
    cushare_waitable *const events[] = {cushare_writer_drain_waitable(self->writer),
                                        cushare_writer_waitable(self->writer)};
    cushare_status status = cushare_writer_drain(self->writer, 0);
    while (status == CUSHARE_TIMEOUT && timeout_ms != CUSHARE_FOREVER && count + 1 < info.slots) {
        size_t event = 0;
        if (cushare_wait_any(events, CS_COUNT(events), timeout_ms, &event) != CUSHARE_OK) {
            timeout_ms = 0;
            break;
        }
        if (event == 0 ||
            cushare_writer_acquire(self->writer, 1, NULL, 0, &taken[count]) != CUSHARE_OK) {
            break;
        }
        count++;
        /* The writer watches for a stall only once a call has found that it must wait. */
        status = cushare_writer_drain(self->writer, 0);
    }
    while (count > 0) {
        (void)cushare_frame_release(taken[--count], NULL);
    }
    return status == CUSHARE_TIMEOUT ? cushare_writer_drain(self->writer, timeout_ms) : status;
}

static cushare_status finish(sender *self) {
    uint32_t lost_while_sending = self->lost;
    cushare_status status = drain(self);
    if (status != CUSHARE_OK && status != CUSHARE_PEER_LOST) {
        return status;
    }
    count_readers(self);
    if (!self->wanted_readers) {
        return CUSHARE_OK;
    }
    if (self->late > 0 && self->frames.format == FORMAT_BYTES) {
        /* A reader that came after the last frame would take the end for an empty stream. */
        cushare_frame *frame;
        TOOL_TRY(cushare_writer_acquire(self->writer, 0, NULL, self->run.timeout_ms, &frame));
        TOOL_TRY(cushare_frame_describe(frame, &whole_stream));
        TOOL_TRY(cushare_frame_publish(frame, NULL));
    }
    /* A reader that has read everything may leave now, and one that came late is owed nothing. */
    bool has_loss =
        lost_while_sending || self->has_far_loss || (status == CUSHARE_PEER_LOST && self->lost);
    return has_loss ? fail_lost(self) : CUSHARE_OK;
}

static cushare_status send_input(sender *self) {
    transfer *run = &self->run;
    TOOL_TRY(tool_file_open_input(&self->input, self->path));
    TOOL_TRY(tool_endpoint_open(&run->endpoint, run->device));
    tool_os_catch_interrupts(run->endpoint.context);
    frame_format format = self->frames.format;
    bool is_video = format == FORMAT_RAW_VIDEO || format == FORMAT_Y4M;
    cushare_writer_options options = {
        .struct_size = sizeof options,
        .frame_bytes = format == FORMAT_RAW_VIDEO ? self->frames.bytes : self->frame_bytes,
        .max_frame_bytes = format == FORMAT_BYTES ? self->frame_bytes : 0,
        .evict_after_ms = (uint32_t)self->evict_after_ms,
        .slots = self->slots || !is_video ? (uint32_t)self->slots : VIDEO_SLOTS};
    TOOL_TRY(cushare_writer_create(run->endpoint.context, run->name, &options, &self->writer));
    TOOL_TRY(wait_for_readers(self));
    transfer_start(run);
    cushare_status status = format == FORMAT_BYTES ? send_bytes(self) : send_frames(self);
    if (status == CUSHARE_OK) {
        status = finish(self);
    }
    if (status == CUSHARE_TIMEOUT) {
        return tool_fail(status, "timed out because a reader has stopped taking frames: %s",
                         cushare_last_error());
    }
    return status;
}

static cushare_status choose_format(sender *self, const char *video, const char *format) {
    TOOL_TRY(video ? frame_input_set_video(&self->frames, video) : CUSHARE_OK);
    TOOL_TRY(transfer_choose_format(format, &self->frames.format));
    if (self->is_paced && self->frames.format == FORMAT_BYTES) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT, "--pace needs --video or --format frames");
    }
    return CUSHARE_OK;
}

int send_main(void) {
    sender self = {.run = transfer_from_arguments(),
                   .path = given.path,
                   .frame_bytes = given.frame_bytes,
                   .slots = given.slots,
                   .evict_after_ms = given.evict_after_ms,
                   .wanted_readers = given.readers,
                   .is_paced = given.is_paced};
    self.frames.file = &self.input;
    if (choose_format(&self, given.video, given.format) != CUSHARE_OK) {
        return tool_usage_error("%s", cushare_last_error());
    }
    transfer_stop(&self.run, send_input(&self));
    frame_input_close(&self.frames);
    tool_file_close(&self.input);
    int exit_code = transfer_report(&self.run, "Sent", "readers", self.first_count);
    (void)(self.complete ? cushare_writer_close(self.writer) : cushare_writer_abort(self.writer));
    tool_endpoint_close(&self.run.endpoint);
    return transfer_exit(exit_code);
}
