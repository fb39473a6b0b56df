#include "commands.h"
#include "frame_output.h"
#include "shared/progress.h"
#include "shared/units.h"
#include "transfer.h"

#include <inttypes.h>
#include <string.h>

typedef struct receiver {
    transfer run;
    const char *path;
    uint64_t most_frames;
    bool is_latest;
    bool follows;
    tool_file output;
    frame_output frames;
    cushare_reader *reader;
    uint64_t missed;      /* frames published before this reader came */
    bool is_whole_stream; /* the writer meant its readers to have those too */
    bool frame_unwritten; /* one is still on loan */
} receiver;

/* A reader that follows has no connection between two writers, so the last one is kept. */
static void note_connection(receiver *self) {
    cushare_connection now = {.struct_size = sizeof now};
    if (cushare_reader_get_connection(self->reader, &now) == CUSHARE_OK &&
        (now.transport != CUSHARE_TRANSPORT_NONE ||
         self->run.connection.transport == CUSHARE_TRANSPORT_NONE)) {
        self->run.connection = now;
    }
}

static void note_first_frame(receiver *self, const cushare_frame *frame) {
    cushare_frame_info info = {.struct_size = sizeof info};
    cushare_description description = {.struct_size = sizeof description};
    if (cushare_frame_get_info(frame, &info) == CUSHARE_OK &&
        cushare_frame_get_description(frame, &description) == CUSHARE_OK) {
        self->missed = info.sequence - 1;
        self->is_whole_stream =
            !self->is_latest && description.metadata_bytes == strlen(TRANSFER_WHOLE_STREAM) &&
            memcmp(description.metadata, TRANSFER_WHOLE_STREAM, description.metadata_bytes) == 0;
    }
}

static cushare_status receive_frames(receiver *self) {
    transfer *run = &self->run;
    while (run->frames < self->most_frames) {
        if (tool_os_interrupted()) {
            return CUSHARE_INTERRUPTED;
        }
        cushare_frame *frame;
        TOOL_TRY(cushare_reader_receive(self->reader, NULL, run->timeout_ms, &frame));
        if (run->frames == 0) {
            note_first_frame(self, frame);
            note_connection(self);
        }
        cushare_status status = frame_output_write(&self->frames, frame);
        run->bytes = self->output.done;
        self->frame_unwritten = status != CUSHARE_OK;
        TOOL_TRY(status);
        TOOL_TRY(cushare_frame_release(frame, NULL));
        run->frames++;
    }
    return CUSHARE_END;
}

static cushare_status explain_end(receiver *self, cushare_status status) {
    if (status == CUSHARE_PEER_LOST) {
        return tool_fail(status, "the writer died or gave up; the output is incomplete");
    }
    if (status == CUSHARE_TIMEOUT) {
        return tool_fail(status, "timed out waiting for the writer's next frame; the output is "
                                 "incomplete, so see what holds the writer up, or raise --timeout");
    }
    if (status != CUSHARE_END) {
        return status;
    }
    if (self->missed && self->is_whole_stream) {
        return tool_fail(CUSHARE_INCOMPLETE,
                         "joined too late, and missed the first %" PRIu64 " frame%s; give `cushare "
                         "send` --readers N, so that it waits for all its readers",
                         self->missed, tool_plural(self->missed));
    }
    return frame_output_finish(&self->frames);
}

static cushare_status receive_output(receiver *self) {
    transfer *run = &self->run;
    TOOL_TRY(tool_endpoint_open(&run->endpoint, run->device));
    TOOL_TRY(frame_output_open(&self->frames, self->path));
    tool_os_catch_interrupts(run->endpoint.context);
    tool_progress("Waiting for a writer of \"%s\"", run->name);
    cushare_reader_options options = {.struct_size = sizeof options,
                                      .delivery = self->is_latest ? CUSHARE_DELIVERY_LATEST
                                                                  : CUSHARE_DELIVERY_ALL,
                                      .max_held = 1,
                                      .follow = self->follows};
    cushare_status status = cushare_reader_open(run->endpoint.context, run->name, &options,
                                                run->timeout_ms, &self->reader);
    if (status == CUSHARE_OK) {
        transfer_start(run);
        status = explain_end(self, receive_frames(self));
    }
    /* The same Ctrl-C may have ended the writer first, so the status can be any failure. */
    if (status != CUSHARE_OK && tool_os_interrupted() && !self->frame_unwritten) {
        tool_failure_keep(&run->failure, frame_output_interrupt(&self->frames));
    }
    return status;
}

static cushare_status choose_format(const char *video, const char *name, frame_format *format) {
    *format = !video ? FORMAT_BYTES : video[0] == 'r' ? FORMAT_RAW_VIDEO : FORMAT_Y4M;
    return transfer_choose_format(name, format);
}

int recv_main(void) {
    receiver self = {.run = transfer_from_arguments(),
                     .path = given.path,
                     .most_frames = given.count,
                     .is_latest = given.is_latest,
                     .follows = given.follows};
    self.run.is_receiver = true;
    self.frames = (frame_output){.file = &self.output, .endpoint = &self.run.endpoint};
    if (choose_format(given.video, given.format, &self.frames.format) != CUSHARE_OK) {
        return tool_usage_error("%s", cushare_last_error());
    }
    transfer_stop(&self.run, receive_output(&self));
    frame_output_close(&self.frames);
    if (self.reader) {
        note_connection(&self);
    }
    tool_file_close(&self.output);
    int exit_code = transfer_report(&self.run, "Received", "missed", self.missed);
    if (self.missed && exit_code == TOOL_SUCCESS && !self.run.json) {
        tool_print(TOOL_STDERR, "  joined after the first %" PRIu64 " frame%s\n", self.missed,
                   tool_plural(self.missed));
    }
    if (self.frame_unwritten) {
        /* Releasing the frame would tell the writer that it has arrived. */
        tool_os_abandon(exit_code);
    }
    cushare_reader_close(self.reader);
    tool_endpoint_close(&self.run.endpoint);
    return transfer_exit(exit_code);
}
