/* How `cushare recv` writes frames: as their bytes, as pictures, or as a recording. */
#ifndef TOOL_FRAME_OUTPUT_H
#define TOOL_FRAME_OUTPUT_H

#include "frame_input.h"
#include "recorder.h"
#include "shared/endpoint.h"

typedef struct frame_output {
    frame_format format;
    tool_file *file;
    tool_endpoint *endpoint;
    recorder recorder;
    bool has_begun;      /* with pictures */
    cushare_image first; /* in a y4m, its flags are those that the header gives */
    char *scratch;
    size_t scratch_bytes;
} frame_output;

/* Opens `file`. Unless the format is plain bytes, an interrupt then lets a frame be finished. */
cushare_status frame_output_open(frame_output *output, const char *path);
cushare_status frame_output_write(frame_output *output, const cushare_frame *frame);
/* After the last frame of a stream that is whole. */
cushare_status frame_output_finish(frame_output *output);
/* After an interrupt between two frames, which is how a recording of a live channel ends. */
cushare_status frame_output_interrupt(frame_output *output);
void frame_output_close(frame_output *output);

#endif
