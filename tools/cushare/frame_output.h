/* How `cushare recv` writes frames: as their bytes, as pictures, or as a recording. */
#ifndef TOOL_FRAME_OUTPUT_H
#define TOOL_FRAME_OUTPUT_H

#include "frame_input.h"
#include "shared/endpoint.h"

typedef struct frame_output {
    frame_format format;
    tool_file *file;
    tool_endpoint *endpoint;
    bool has_begun;
    cushare_image first;
    char *scratch;
    size_t scratch_bytes;
} frame_output;

cushare_status frame_output_write(frame_output *output, const cushare_frame *frame);
/* After the last frame of a stream that is whole. */
cushare_status frame_output_finish(frame_output *output);
void frame_output_close(frame_output *output);

#endif
