/* The copies of the `staged` transport. The owner downloads a frame in chunks, with a fence after
 * each, and a reader uploads what has arrived while the rest is still coming: both directions of
 * the link work at once. */
#ifndef CS_STAGING_H
#define CS_STAGING_H

#include "runtime/fences.h"

typedef struct cs_download {
    char *to;
    const char *from;
    uint64_t bytes;
    uint32_t chunk_bytes;
    uint32_t *word;
    uint32_t base; /* chunk k, from 1, sets the word to base + k */
} cs_download;

uint32_t cs_staging_chunk_bytes(uint64_t frame_bytes, bool has_backlog);
/* Queues it on the side stream. Into pageable memory it blocks until done. */
cushare_status cs_staging_download(cs_fences *fences, const cs_download *download);

/* How far one slot's upload has come. */
typedef struct cs_upload {
    uint64_t sequence; /* the frame that the rest is about */
    uint64_t queued_bytes;
    uint32_t target; /* what `uploaded` will reach */
    bool is_queued;  /* all of it, and its fence */
} cs_upload;

/* Queues what has `arrived` of a frame and is not queued yet, and after the last byte a fence. */
cushare_status cs_staging_upload(cs_fences *fences, cs_upload *upload, char *to, const char *from,
                                 uint64_t arrived, bool is_whole, uint32_t *word);

#endif
