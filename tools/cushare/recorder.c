#include "recorder.h"
#include "formats/recording.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { TAIL_PIECE_BYTES = 1 << 16 };

/* The old file up to the end of a whole frame, or of a recording's first line. */
typedef struct prefix {
    uint64_t end;
    uint64_t latest_ns;
    bool has_frame;
    record last;
} prefix;

/* How far the old file's records lead. */
typedef struct survey {
    prefix whole;
    prefix shorter; /* without the last frame */
    bool has_end;
    bool has_cut_frame; /* a good record follows, whose frame does not fit in the file */
} survey;

static cushare_status fail_to_add(const tool_file *old, uint64_t at) {
    return tool_fail(CUSHARE_PROTOCOL,
                     "cannot add to the recording \"%s\": at byte %" PRIu64
                     " it is damaged, or of a later version; move it away, or name another file",
                     old->path, at);
}

static uint64_t end_of_records(const survey *found) {
    return found->whole.end + (found->has_end ? RECORD_BYTES : 0);
}

static cushare_status follow_records(tool_file *old, survey *found) {
    for (;;) {
        unsigned char bytes[RECORD_BYTES];
        record next;
        uint64_t at = end_of_records(found);
        TOOL_TRY(tool_file_read_at(old, at, bytes, sizeof bytes));
        if (memcmp(bytes, RECORDING_START, RECORDING_START_BYTES) == 0) {
            prefix start = {.end = at + RECORDING_START_BYTES};
            *found = (survey){start, start};
            continue;
        }
        if (found->has_end || old->size - at < sizeof bytes ||
            record_parse(bytes, &next) != CUSHARE_OK) {
            return CUSHARE_OK;
        }
        uint64_t end = at + sizeof bytes + next.description_bytes + next.data_bytes;
        if (next.is_end) {
            found->has_end = true;
        } else if (end > old->size) {
            found->has_cut_frame = true;
            return CUSHARE_OK;
        } else {
            found->shorter = found->whole;
            found->whole = (prefix){end, cs_max(found->whole.latest_ns, next.time_ns), true, next};
        }
    }
}

/* Reads from `at` to the file's end. Gives where the zeros at that end begin, and `at` at least. */
static cushare_status read_tail(tool_file *old, uint64_t at, start_search *search,
                                uint64_t *zeros_at) {
    char *piece = malloc(TAIL_PIECE_BYTES);
    cushare_status status = piece ? CUSHARE_OK : tool_fail_memory();
    for (*zeros_at = at; piece && status == CUSHARE_OK && at < old->size; at += TAIL_PIECE_BYTES) {
        size_t used = TAIL_PIECE_BYTES;
        status = tool_file_read_at(old, at, piece, used);
        start_search_add(search, piece, used);
        while (used > 0 && !piece[used - 1]) {
            used--;
        }
        *zeros_at = used ? at + used : *zeros_at;
    }
    free(piece);
    return status;
}

/* A kill leaves part of a frame after the whole ones, and a power cut may leave zeros. Anything
 * else there could be worth keeping, so it is a failure. */
static cushare_status check_tail(tool_file *old, survey *found) {
    uint64_t at = end_of_records(found);
    uint64_t zeros_at;
    start_search search = {0};
    char first[RECORDING_START_BYTES];
    TOOL_TRY(read_tail(old, at - 1, &search, &zeros_at));
    TOOL_TRY(tool_file_read_at(old, at, first, sizeof first));
    uint64_t used = zeros_at - cs_min(zeros_at, at);
    bool is_cut = found->has_end
                      ? used < sizeof first && memcmp(first, RECORDING_START, (size_t)used) == 0
                      : found->has_cut_frame || used < RECORD_BYTES;
    if (!is_cut || search.found_end) {
        return fail_to_add(old, at);
    }
    /* Zeros that reach back into the last frame may have taken the place of its data. */
    if (!found->has_end && zeros_at < at && at < old->size) {
        found->whole = found->shorter;
    }
    return CUSHARE_OK;
}

static cushare_status read_last_duration(recorder *self, const prefix *kept) {
    const record *last = &kept->last;
    uint64_t at = kept->end - last->data_bytes - last->description_bytes;
    char *packed = malloc((size_t)last->description_bytes + 1);
    if (!packed) {
        return tool_fail_memory();
    }
    cushare_description description = {.struct_size = sizeof description};
    char *storage = NULL;
    cushare_status status = tool_file_read_at(&self->old, at, packed, last->description_bytes);
    if (status == CUSHARE_OK &&
        cushare_description_unpack(packed, last->description_bytes, last->data_bytes, &description,
                                   &storage) != CUSHARE_OK) {
        status = fail_to_add(&self->old, at);
    }
    self->duration_ns = status == CUSHARE_OK ? recording_duration_of(description.image) : 0;
    cushare_free(storage);
    free(packed);
    return status;
}

/* The zeros of a power cut can begin in the last frame's description, and end with its data. */
static cushare_status drop_zeroed_frame(recorder *self, survey *found) {
    uint64_t data_at = found->whole.end - found->whole.last.data_bytes;
    uint64_t zeros_at;
    TOOL_TRY(read_tail(&self->old, data_at - 1, &(start_search){0}, &zeros_at));
    if (zeros_at >= data_at) {
        return fail_to_add(&self->old, data_at - found->whole.last.description_bytes);
    }
    found->whole = found->shorter;
    return found->whole.has_frame ? read_last_duration(self, &found->whole) : CUSHARE_OK;
}

static cushare_status keep_frames(recorder *self) {
    tool_file *old = &self->old;
    char start[RECORDING_START_BYTES];
    TOOL_TRY(tool_file_read_at(old, 0, start, sizeof start));
    if (!recording_is_start(start)) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT,
                         "\"%s\" is no recording, or its start is damaged, so it was left as it "
                         "is; remove it, or name another file",
                         old->path);
    }
    if (recording_check_start(start) != CUSHARE_OK) {
        return fail_to_add(old, 0);
    }
    survey found = {0};
    TOOL_TRY(follow_records(old, &found));
    TOOL_TRY(check_tail(old, &found));
    /* Standard output may allow nothing but appending, and a second recording needs no more. */
    if (!self->file->path && found.has_end && end_of_records(&found) == old->size) {
        return tool_os_seek(self->file->descriptor, old->size) ? fail_to_add(old, old->size)
                                                               : CUSHARE_OK;
    }
    cushare_status status =
        found.whole.has_frame ? read_last_duration(self, &found.whole) : CUSHARE_OK;
    TOOL_TRY(status == CUSHARE_PROTOCOL ? drop_zeroed_frame(self, &found) : status);
    self->file->kept = found.whole.end;
    self->file->is_shortened = true;
    self->has_start = true;
    self->has_old_frames = found.whole.has_frame;
    self->latest_ns = found.whole.latest_ns;
    return CUSHARE_OK;
}

cushare_status recorder_open(recorder *self, tool_file *file) {
    *self = (recorder){.file = file};
    if (!file->regular) {
        return CUSHARE_OK;
    }
    cushare_status status = tool_file_open_contents(&self->old, file);
    if (status != CUSHARE_OK) {
        /* Standard output then gets a recording of its own, and a player notices any cut. */
        return file->path ? status : CUSHARE_OK;
    }
    /* A claim through standard output would last for as long as the shell keeps that open. */
    if (!tool_os_claim(file->path ? file->descriptor : self->old.descriptor)) {
        /* The other recorder may have taken a file that this one made a moment ago. */
        file->created = false;
        return tool_fail(CUSHARE_SYSTEM,
                         "another process is recording to \"%s\"; stop it, or name another file",
                         self->old.path);
    }
    /* The other recorder may also have written more, and ended, just before the claim. */
    TOOL_TRY(tool_file_measure(&self->old));
    return self->old.size ? keep_frames(self) : CUSHARE_OK;
}

cushare_status recorder_protect(const tool_file *file) {
    if (!file->path || !file->regular || file->created) {
        return CUSHARE_OK;
    }
    tool_file old;
    char start[RECORDING_START_BYTES];
    bool is_recording = tool_file_open_contents(&old, file) == CUSHARE_OK &&
                        tool_file_read_at(&old, 0, start, sizeof start) == CUSHARE_OK &&
                        recording_is_start(start);
    tool_file_close(&old);
    return is_recording ? tool_fail(CUSHARE_INVALID_ARGUMENT,
                                    "\"%s\" holds a recording, which this would destroy; add to it "
                                    "with --format frames, remove it, or name another file",
                                    file->path)
                        : CUSHARE_OK;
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
    uint64_t duration_ns = recording_duration_of(image);
    uint64_t end_ns = self->latest_ns + (self->duration_ns ? self->duration_ns : duration_ns);
    bool follows_on = self->has_new_frames
                          ? info->epoch != self->epoch && time_ns + self->shift_ns < end_ns
                          : self->has_old_frames;
    if (follows_on) {
        self->shift_ns = end_ns - time_ns;
    }
    self->duration_ns = duration_ns;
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

void recorder_close(recorder *self) {
    tool_file_close(&self->old);
}
