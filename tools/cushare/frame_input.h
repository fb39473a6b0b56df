/* What `cushare send` reads when its input has frames of its own: pictures, or a recording. */
#ifndef TOOL_FRAME_INPUT_H
#define TOOL_FRAME_INPUT_H

#include "file.h"

typedef enum frame_format {
    FORMAT_BYTES,
    FORMAT_RAW_VIDEO,
    FORMAT_Y4M,
    FORMAT_RECORDING
} frame_format;

typedef struct frame_input {
    frame_format format;
    tool_file *file;
    uint64_t count; /* of the frames that are done, which the caller keeps */
    /* The frame whose data comes next in the file. */
    uint64_t bytes;
    uint64_t time_ns; /* on the input's own clock */
    cushare_description description;
    cushare_image image;
    char *storage;
} frame_input;

/* Takes the value of --video. */
cushare_status frame_input_set_video(frame_input *input, const char *spec);
/* Reads up to the next frame's data. CUSHARE_END after the last. */
cushare_status frame_input_next(frame_input *input);
/* For data that ended after `filled` bytes. CUSHARE_END if that is the input's proper end. */
cushare_status frame_input_fail_short(const frame_input *input, uint64_t filled);
/* Just before publishing: puts the picture's capture time on this machine's clock. */
void frame_input_stamp(frame_input *input);
void frame_input_close(frame_input *input);

#endif
