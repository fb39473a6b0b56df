/* A stream of frames whose every byte the reader can check. No two frames or runs are alike, so
 * stale or zeroed memory never passes. */
#ifndef TOOL_PATTERN_H
#define TOOL_PATTERN_H

#include "shared/endpoint.h"

typedef struct tool_pattern {
    const char *name; /* the channel's, which seeds the bytes */
    uint64_t frames;
    uint64_t frame_bytes;
    int64_t timeout_ms; /* for each frame */
} tool_pattern;

/* Sends the frame with this index, from 0. */
cushare_status tool_pattern_send(const tool_pattern *pattern, uint64_t index,
                                 tool_endpoint *endpoint, cushare_writer *writer);
/* Receives and checks all the frames. A wrong byte is CUSHARE_PROTOCOL. */
cushare_status tool_pattern_check(const tool_pattern *pattern, tool_endpoint *endpoint,
                                  cushare_reader *reader);

#endif
