#include "recorder.h"
#include "formats/recording.h"

#include <inttypes.h>

static cushare_status fail_to_add(const tool_file *old, uint64_t at) {
    return tool_fail(CUSHARE_PROTOCOL,
                     "cannot add to the recording \"%s\": at byte %" PRIu64
                     " it is damaged, or of a later version; move it away, or name another file",
                     old->path, at);
}

/* Goes through the recording that starts at `at`, and keeps its whole frames. Leaves `at` after the
 * end record, or at the end of a file that was cut short. */
static cushare_status keep_frames(recorder *self, tool_file *old, uint64_t *at) {
    char start[RECORDING_START_BYTES];
    TOOL_TRY(tool_file_read_at(old, *at, start, sizeof start));
    if (recording_check_start(start) != CUSHARE_OK) {
        return fail_to_add(old, *at);
    }
    *self = (recorder){.file = self->file, .has_start = true};
    for (*at += sizeof start; *at <= old->size;) {
        unsigned char bytes[RECORD_BYTES];
        record next;
        self->file->kept = *at;
        if (old->size - *at < sizeof bytes) {
            break;
        }
        TOOL_TRY(tool_file_read_at(old, *at, bytes, sizeof bytes));
        if (record_parse(bytes, &next) != CUSHARE_OK) {
            return fail_to_add(old, *at);
        }
        *at += sizeof bytes;
        if (next.is_end) {
            return CUSHARE_OK;
        }
        *at += next.description_bytes + next.data_bytes;
        if (*at <= old->size) {
            self->has_old_frames = true;
            self->latest_ns = cs_max(self->latest_ns, next.time_ns);
        }
    }
    *at = old->size;
    return CUSHARE_OK;
}

/* A file of any other kind is replaced, as it is for every format. */
static cushare_status keep_recordings(recorder *self, tool_file *old) {
    char start[RECORDING_START_BYTES];
    TOOL_TRY(tool_file_read_at(old, 0, start, sizeof start));
    bool is_recording = old->size >= sizeof start && recording_is_start(start);
    for (uint64_t at = 0; is_recording && at < old->size;) {
        TOOL_TRY(keep_frames(self, old, &at));
    }
    return CUSHARE_OK;
}

cushare_status recorder_open(recorder *self, tool_file *file) {
    *self = (recorder){.file = file};
    if (!file->path || !file->regular) {
        return CUSHARE_OK;
    }
    if (!tool_os_claim(file->descriptor)) {
        /* The other recorder may have taken a file that this one made a moment ago. */
        file->created = false;
        return tool_fail(CUSHARE_SYSTEM,
                         "another process is recording to \"%s\"; stop it, or name another file",
                         file->path);
    }
    tool_file old;
    cushare_status status = tool_file_open_input(&old, file->path);
    status = status == CUSHARE_OK ? keep_recordings(self, &old) : status;
    tool_file_close(&old);
    return status;
}

static cushare_status write_record(recorder *self, const record *next) {
    unsigned char bytes[RECORD_BYTES];
    if (!self->has_start) {
        self->has_start = true;
        TOOL_TRY(tool_file_write(self->file, RECORDING_START, RECORDING_START_BYTES));
    }
    record_print(next, bytes);
    return tool_file_write(self->file, bytes, sizeof bytes);
}

/* Gives the frame's time in the file. A video keeps its own times, however fast it comes. */
static uint64_t place_in_time(recorder *self, const cushare_frame_info *info,
                              const cushare_image *image) {
    bool is_video = image && image->capture_ns && (image->rate_numerator || image->duration_ns);
    uint64_t time_ns = is_video ? image->capture_ns : info->time_ns;
    /* A new run follows the old frames at once, since the clock may have been reset in between.
     * A new writer must not start before the end of one that ran ahead of the clock. */
    bool follows_on = self->has_new_frames
                          ? info->epoch != self->epoch && time_ns + self->shift_ns < self->latest_ns
                          : self->has_old_frames;
    if (follows_on) {
        self->shift_ns = self->latest_ns + (image ? image->duration_ns : 0) - time_ns;
    }
    self->has_new_frames = true;
    self->epoch = info->epoch;
    self->latest_ns = cs_max(self->latest_ns, time_ns + self->shift_ns);
    return time_ns + self->shift_ns;
}

cushare_status recorder_begin_frame(recorder *self, const cushare_frame *frame,
                                    const cushare_description *description) {
    cushare_frame_info info = {.struct_size = sizeof info};
    TOOL_TRY(cushare_frame_get_info(frame, &info));
    uint64_t time_ns = place_in_time(self, &info, description->image);
    cushare_description stored = *description;
    cushare_image image;
    if (stored.image && stored.image->capture_ns) {
        image = *stored.image;
        image.capture_ns += self->shift_ns;
        stored.image = &image;
    }
    char *packed;
    size_t bytes;
    TOOL_TRY(cushare_description_pack(&stored, &packed, &bytes));
    cushare_status status =
        write_record(self, &(record){false, (uint32_t)bytes, cushare_frame_bytes(frame), time_ns});
    status = status == CUSHARE_OK ? tool_file_write(self->file, packed, bytes) : status;
    cushare_free(packed);
    return status;
}

cushare_status recorder_end(recorder *self) {
    return write_record(self, &(record){true});
}
