/* A region is one counted allocation or import, of any kind. Behind the caller's bytes lies a tail
 * with a random canary, which every import must find before it is trusted: drivers have been seen
 * to succeed and deliver zeros. All of this needs the CUDA context to be current. */
#ifndef CS_REGION_H
#define CS_REGION_H

#include "memory/foreign.h"

typedef struct cs_region cs_region;

/* Beside the cs_memory_flag bits: leave the tail out where it would take another granule of device
 * memory. Importers must then verify a witness, and the region's first bytes are not zeros. */
#define CS_REGION_OPTIONAL_TAIL 256U

/* `flags` are cs_memory_flag bits. */
cushare_status cs_region_create(cushare_context *context, const cs_memory_kind *kind,
                                uint64_t bytes, unsigned flags, cs_region **region);
/* Maps and verifies a peer's memory. The caller keeps the handle. */
cushare_status cs_region_import(cushare_context *context, const cs_memory_handle *memory,
                                unsigned flags, cs_region **region);
/* As that, for device memory on the GPU `uuid` that only the context's importer is to reach. */
cushare_status cs_region_import_foreign(cushare_context *context, const cs_memory_handle *memory,
                                        const cs_uuid *uuid, cs_region **region);
/* On the application's thread: the importer's object for any region, verified on first use. */
cushare_status cs_region_get_foreign(cs_region *region, void **object);
/* Maps one of several allocations that lie end to end and make up `total_bytes`. *region is NULL
 * for the first, and after a failure. */
cushare_status cs_region_import_piece(cushare_context *context, const cs_memory_handle *piece,
                                      uint64_t total_bytes, unsigned flags, cs_region **region);
/* As cs_region_import(), for device memory of this process, which is used at its owner's address.
 */
cushare_status cs_region_borrow(cushare_context *context, const cs_memory_handle *memory,
                                cs_region **region);

/* Makes *window, which is NULL at first, show the memory of `source`, whose OS handle is `handle`.
 * Its address stays the same. After a failure it may show nothing, and the caller still frees it.
 */
cushare_status cs_region_map_over(cs_region **window, const cs_region *source, cs_handle handle,
                                  unsigned flags);

/* Pins a host region, within the context's budget. */
cushare_status cs_region_pin(cs_region *region);
/* Also gives it an address on the GPU. */
cushare_status cs_region_map_on_device(cs_region *region);

cs_region *cs_region_ref(cs_region *region);
/* Sets *region to NULL. The last one frees it on the reaper, in the order of the calls; no GPU work
 * may still use it. */
void cs_region_unref(cs_region **region);
/* The same for a region's only reference. Memory that no GPU knows is unmapped before this returns.
 */
void cs_region_drop_unshared(cs_region **region);

const cs_memory_handle *cs_region_handle(const cs_region *region);
/* For memory that no further peer will be offered. NULL is allowed. */
void cs_region_close_handle(cs_region *region);
/* The caller's bytes: on the GPU if the region has an address there. NULL if it is not mapped. */
char *cs_region_data(const cs_region *region);
/* The same as the CPU sees them, or NULL. */
char *cs_region_host(const cs_region *region);
bool cs_region_is_pinned(const cs_region *region);
bool cs_region_is_read_only(const cs_region *region);

static inline const cs_memory_kind *cs_region_kind(const cs_region *region) {
    return cs_region_handle(region)->kind;
}

/* An importer writes random bytes in its cell, and the owner checks that they arrived. */
cushare_status cs_region_echo(const cs_region *region, uint32_t cell, const unsigned char *echo);
cushare_status cs_region_check_echo(const cs_region *region, uint32_t cell,
                                    const unsigned char *echo);
/* Copies the canary with the GPU, as staging will copy frames, and checks that it arrived. */
cushare_status cs_region_pass_canary(cs_region *to, const cs_region *from);

#endif
