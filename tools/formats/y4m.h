/* The YUV4MPEG2 format: a line that describes the pictures, and then each behind a line of its own.
 */
#ifndef TOOL_Y4M_H
#define TOOL_Y4M_H

#include "shared/support.h"

#define Y4M_LINE_BYTES 512
#define Y4M_FRAME "FRAME"

/* Reads the first line, which has no newline and is not trusted. The image comes laid out. */
cushare_status y4m_parse(const char *line, cushare_image *image, uint64_t *bytes);
/* Writes the first line, with its newline, for these pictures once they are made planar. */
cushare_status y4m_begin(const cushare_image *image, char line[Y4M_LINE_BYTES]);

#endif
