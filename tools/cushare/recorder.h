/* Writes a recording, or goes on with the one that its file holds. */
#ifndef TOOL_RECORDER_H
#define TOOL_RECORDER_H

#include "file.h"

typedef struct recorder {
    tool_file *file;
    tool_file old;       /* reads the same file, and holds the claim on it */
    bool has_start;      /* the file has its first line */
    bool has_old_frames; /* from an earlier run */
    bool has_new_frames;
    uint64_t epoch;       /* of the last frame's writer */
    uint64_t latest_ns;   /* the greatest time in the file */
    uint64_t duration_ns; /* of the last frame */
    uint64_t shift_ns;    /* takes this machine's clock to the file's */
} recorder;

/* Takes an output that is open. It fails for a file that it cannot add to without loss. */
cushare_status recorder_open(recorder *self, tool_file *file);
/* Writes all that comes before the frame's data. */
cushare_status recorder_begin_frame(recorder *self, const cushare_frame *frame,
                                    const cushare_description *description);
cushare_status recorder_end(recorder *self);
void recorder_close(recorder *self);

/* For an output of another format: fails if writing it would destroy a recording. */
cushare_status recorder_protect(const tool_file *file);

#endif
