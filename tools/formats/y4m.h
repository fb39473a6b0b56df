/* The YUV4MPEG2 format: a line that describes the pictures, and then each behind a line of its own.
 */
#ifndef TOOL_Y4M_H
#define TOOL_Y4M_H

#include "shared/support.h"

#define Y4M_FRAME "FRAME"
enum { Y4M_LINE_BYTES = 4096, Y4M_METADATA_BYTES = 2 * Y4M_LINE_BYTES + 1 };

/* The stream's first line and one picture's own, without their newlines. */
typedef struct y4m_lines {
    char header[Y4M_LINE_BYTES];
    char frame[Y4M_LINE_BYTES];
} y4m_lines;

/* Reads the first line, which is not trusted. The image comes laid out. */
cushare_status y4m_parse(const char *line, cushare_image *image, uint64_t *bytes);
/* Adds what a picture's line says to the stream's image. False if it is no such line. */
bool y4m_parse_frame(const char *line, cushare_image *image);
/* At an odd width, FFmpeg leaves the last byte out of each halved row of 16-bit samples. This gives
 * the size of such a picture, or 0 for an image that has no such rows. */
uint64_t y4m_bytes_with_short_rows(const cushare_image *image);

/* An image cannot hold every tag, so the lines go with it as metadata. Gives their length. */
size_t y4m_pack(const y4m_lines *lines, char metadata[Y4M_METADATA_BYTES]);
/* Gives the lines for a picture once it is made planar: those that it came with, or new ones. */
cushare_status y4m_lines_of(const cushare_description *description, y4m_lines *lines);
/* Fits a picture's own line to the header of a stream. `first` is the stream's first image, with
 * the flags that the header gives. Names what that header would misstate, or gives NULL. */
const char *y4m_continue(const cushare_image *first, const cushare_image *image, y4m_lines *lines);
/* Whether the text starts as a stream's first line does. */
bool y4m_is_header(const char *text);

#endif
