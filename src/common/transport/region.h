/* A region is one allocation as this process maps it. Behind the caller's bytes lies a tail with
 * a random canary, which every import must find before the mapping is trusted: drivers have been
 * seen to succeed and deliver zeros. All of this needs the CUDA context to be current. */
#ifndef CS_REGION_H
#define CS_REGION_H

#include "base/transports.h"
#include "runtime/context.h"
#include "wire/message.h"

#define CS_CANARY_BYTES 16
#define CS_ALIGNMENT 256
/* The canary, then a cell for each peer to answer in. */
#define CS_TAIL_BYTES 8192

/* The numbers are part of the protocol. */
typedef enum cs_region_kind {
    CS_REGION_NONE = 0,
    CS_REGION_VMM = 1,
    CS_REGION_IPC = 2,
    CS_REGION_HOST = 3,
    CS_REGION_PRIVATE = 4 /* device memory that cannot be exported */
} cs_region_kind;

/* What another process needs to map a region. It owns its handle. */
typedef struct cs_memory_handle {
    cs_region_kind kind;
    uint64_t size;   /* of the whole allocation */
    uint64_t offset; /* of the caller's bytes; not 0 only in an alias */
    uint64_t tail;   /* where the tail starts; an alias has none, and this equals `size` */
    cs_handle handle;
    cs_cu_ipc_handle ipc;
    uint64_t owner_address; /* of the caller's bytes, for an importer in the same process */
    unsigned char canary[CS_CANARY_BYTES];
} cs_memory_handle;

typedef struct cs_region {
    cushare_context *context;
    uint32_t references;
    cs_job job;
    cs_memory_handle source;
    char *host;   /* the base as the CPU sees it, or NULL */
    char *device; /* the base as the GPU sees it, or NULL */
    bool is_imported;
    bool is_borrowed; /* someone else in this process frees it */
    bool is_pinned;
    bool is_mapped; /* vmm */
} cs_region;

void cs_memory_handle_init(cs_memory_handle *source);
void cs_memory_handle_free(cs_memory_handle *source);
void cs_memory_handle_move(cs_memory_handle *to, cs_memory_handle *from);
/* Keys start with `prefix`. An absent source reads as CS_REGION_NONE. */
void cs_memory_handle_put(cs_message *message, const char *prefix, const cs_memory_handle *source);
void cs_memory_handle_take(cs_message *message, const char *prefix, cs_memory_handle *source);
/* Whether it has room for the bytes. */
bool cs_memory_handle_holds(const cs_memory_handle *source, uint64_t bytes);

static inline bool cs_memory_handle_has_tail(const cs_memory_handle *source) {
    return source->tail != source->size;
}

/* `memory_flags` are cs_memory_flag bits, for host regions. */
cushare_status cs_region_create(cushare_context *context, cs_region_kind kind, uint64_t bytes,
                                unsigned memory_flags, cs_region **region);
/* Maps a source, which keeps its handle. With `borrow`, it uses the owner's own address. */
cushare_status cs_region_import(cushare_context *context, const cs_memory_handle *source,
                                bool borrow, unsigned memory_flags, cs_region **region);
/* Pins a host region, within the context's budget. */
cushare_status cs_region_pin(cs_region *region);
/* Also gives a pinned host region an address on the GPU. */
cushare_status cs_region_map_on_device(cs_region *region);

cs_region *cs_region_ref(cs_region *region);
/* Sets *region to NULL. The last release frees it on the reaper, in the order of release; no GPU
 * work may still use it. */
void cs_region_unref(cs_region **region);

/* The caller's bytes: on the GPU if the region has an address there. */
static inline char *cs_region_data(const cs_region *region) {
    return (region->device ? region->device : region->host) + region->source.offset;
}

/* Fails unless the tail starts with the canary. */
cushare_status cs_region_verify(const cs_region *region);
/* An importer writes a nonce in its cell, and the owner checks that it arrived. */
cushare_status cs_region_answer(const cs_region *region, uint32_t cell, const unsigned char *nonce);
cushare_status cs_region_check_answer(const cs_region *region, uint32_t cell,
                                      const unsigned char *nonce);
/* Copies the canary with the GPU, as staging will copy frames, and checks that it arrived. */
cushare_status cs_region_pass_canary(cs_region *to, const cs_region *from);

/* For the files that implement the kinds. Each fills a region that cs_region_new() made, and may
 * leave it half made: its destroy function copes. */
cushare_status cs_region_new(cushare_context *context, cs_region_kind kind, cs_region **region);
cushare_status cs_vmm_check_support(const cs_device *device);
cushare_status cs_vmm_create(cs_region *region);
cushare_status cs_vmm_export_existing(cs_region *region);
cushare_status cs_vmm_import(cs_region *region, cs_handle handle);
void cs_vmm_destroy(cs_region *region);
/* Writes a new canary, runs `export_region` if it is not NULL, and checks that the canary survived.
 */
cushare_status cs_region_seal(cs_region *region,
                              cushare_status (*export_region)(cs_region *, void *), void *argument);

#endif
