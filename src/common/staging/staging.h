/* The `staged` transport. The owner downloads each frame into a mirror on the host, in chunks with
 * a fence after each. A reader uploads what has arrived while the rest is still coming, so both
 * directions of the bus work at once. All of this needs the CUDA context to be current. */
#ifndef CS_STAGING_H
#define CS_STAGING_H

#include "memory/mapping.h"
#include "memory/ring_segment.h"
#include "runtime/fences.h"
#include "runtime/wait.h"

#define CS_SLOW_BUS_BYTES_PER_NS 8

/* Until when a reader spins for the next chunk, with so many bytes come. Once data flows, chunks
 * follow each other closely, and a nap would idle the bus. */
static inline uint64_t cs_next_chunk_deadline(uint64_t arrived_bytes) {
    return cushare_now_ns() + CS_MILLISECOND + arrived_bytes / CS_SLOW_BUS_BYTES_PER_NS;
}

/* The size of the chunks in which to copy this many bytes. `has_backlog`: an earlier copy is still
 * under way. Needs no CUDA context. */
uint32_t cs_choose_chunk_bytes(uint64_t bytes, bool has_backlog);

/* == mirror.c: a segment's mirror, at both ends == */

/* Drop the mirror also after a failure. */
cushare_status cs_mirror_create(cushare_context *context, const cs_region *data, uint64_t bytes,
                                cs_region **mirror, char why_unpinned[CS_REASON_BYTES]);
/* Moves an offered mirror into a mapping that waits for one. */
cushare_status cs_mirror_accept(cs_mirror_offer *mirror, cs_mapping *mapping);

/* For a mapping that no zero-copy transport reaches. It fails with every reason unless it may
 * stage, and imports nothing if the owner must first be asked for a mirror. */
cushare_status cs_staging_import(cs_mapping *mapping, const cs_importer *importer,
                                 bool *needs_mirror);
/* On any transport: whether the owner's part of a frame is done, and how many bytes have come. */
cs_progress cs_staging_arrival(const cs_mapping *mapping, const cs_ring_reader *ring,
                               const cs_entry *entry, uint64_t *bytes);

/* == downloader.c: the owner's copies. With the monitor's lock held == */

typedef struct cs_downloader cs_downloader;

/* What a downloader needs of its producer. All of it outlives the downloader. */
typedef struct cs_download_site {
    cushare_context *context;
    cs_monitor *monitor;
    cs_ring *ring;
    cs_fences *fences;
    /* With the lock held and the message set. No download starts afterwards. */
    void (*fail)(void *owner, cushare_status status);
    void *owner;
} cs_download_site;

/* Chunks help only a reader that uploads them, and each costs a fence. */
typedef enum cs_mirror_use {
    CS_MIRROR_UNREAD,
    CS_MIRROR_READ_ON_HOST,
    CS_MIRROR_UPLOADED
} cs_mirror_use;

typedef struct cs_download {
    cs_mirror_use use;
    const cs_ring_segment *segment;
    uint32_t slot;
    uint64_t sequence;
    uint64_t bytes;
    const void *source; /* unless NULL, it is read in place of the slot, on the caller's stream */
} cs_download;

cushare_status cs_downloader_create(const cs_download_site *site, cs_downloader **downloader);
/* Tells the readers that the frame will be mirrored. Start it before the lock is let go. */
void cs_downloader_announce(cs_downloader *self, const cs_download *download);
/* Queues the copies behind the frame's own work on `stream`. With CUSHARE_STREAM_UNKNOWN, or where
 * that would block, the copier queues them once the slot is filled. */
void cs_downloader_start(cs_downloader *self, const cs_download *download, bool is_fenced,
                         void *stream);
bool cs_downloader_has_announced(const cs_downloader *self, uint32_t slot, uint64_t sequence);
/* These three take NULL. Stopping drops the downloads that the copier has yet to start. */
void cs_downloader_stop(cs_downloader *self);
bool cs_downloader_is_quiet(const cs_downloader *self);
void cs_downloader_destroy(cs_downloader *self);

/* == uploader.c: a reader's copies. With the monitor's lock held == */

typedef struct cs_uploader cs_uploader;

typedef enum cs_upload_state {
    CS_UPLOAD_NOT_BEGUN,
    CS_UPLOAD_PARTLY_QUEUED,
    CS_UPLOAD_QUEUED, /* all of it, and its fence */
    CS_UPLOAD_DONE
} cs_upload_state;

cushare_status cs_uploader_create(cs_fences *fences, cs_ring_reader *ring, cs_uploader **uploader);
void cs_uploader_destroy(cs_uploader *self);
/* `self` may be NULL, and has then begun nothing. */
cs_upload_state cs_uploader_state(const cs_uploader *self, const cs_entry *entry);
/* Queues what has arrived of a frame and is not queued yet. `waiter`, which may be NULL, is told to
 * spin while the frame flows, and to outlast its timeout for this side's own copies. */
cushare_status cs_uploader_advance(cs_uploader *self, const cs_mapping *mapping,
                                   const cs_entry *entry, cs_waiter *waiter);

#endif
