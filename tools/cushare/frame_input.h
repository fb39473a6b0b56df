/* What `cushare send` reads when its input has frames of its own: pictures, or a recording. */
#ifndef TOOL_FRAME_INPUT_H
#define TOOL_FRAME_INPUT_H

#include "file.h"
#include "formats/recording.h"
#include "formats/y4m.h"

typedef enum frame_format {
    FORMAT_BYTES,
    FORMAT_RAW_VIDEO,
    FORMAT_Y4M,
    FORMAT_RECORDING
} frame_format;

typedef struct frame_input {
    frame_format format;
    tool_file *file;
    uint64_t count;     /* of the frames that are done, which the caller keeps */
    uint64_t origin_ns; /* when the first frame had been read */
    uint64_t shift_ns;  /* takes a recording's times to the time since its first frame */
    /* The frame whose data comes next in the file. */
    uint64_t bytes;
    uint64_t done;    /* of those, the bytes that have been read */
    uint64_t time_ns; /* since the first frame, on the input's own clock; it never goes back */
    cushare_description description;
    cushare_image image;
    char *storage;
    y4m_lines lines;
    char metadata[Y4M_METADATA_BYTES];
    char after_short_rows[sizeof Y4M_FRAME]; /* see y4m_bytes_with_short_rows() */
    /* For a recording. */
    uint64_t record_at;  /* where the last record that was read starts */
    start_search search; /* in that record's description and data */
    unsigned char ahead[RECORD_BYTES];
    size_t ahead_bytes; /* read from the file, and not used yet */
} frame_input;

/* Takes the value of --video. */
cushare_status frame_input_set_video(frame_input *input, const char *spec);
/* Reads up to the next frame's data. CUSHARE_END after the last. */
cushare_status frame_input_next(frame_input *input);
/* A source for that data, whose argument is the frame_input. */
cushare_status frame_input_read(void *argument, void *bytes, size_t size, size_t *length);
/* Fails unless the data was whole. CUSHARE_END if the input came to its proper end before it. */
cushare_status frame_input_check_data(frame_input *input);
/* Then puts the picture's capture time on this machine's clock, and gives when the frame is due. */
uint64_t frame_input_stamp(frame_input *input);
void frame_input_close(frame_input *input);

#endif
