/* Segments of the caller's own memory. Call these with the lock held. */
#ifndef CS_IN_PLACE_H
#define CS_IN_PLACE_H

#include "share/segment.h"

/* Gives a reference on a segment that holds the bytes, and where they start in it: a pool's, or one
 * of just the allocations that hold them. It needs the CUDA context to be current, and lets go of
 * the lock meanwhile. */
cushare_status cs_in_place_find(cs_sharing *sharing, uint32_t transports, char *data,
                                uint64_t bytes, cs_segment **segment, uint64_t *offset);
/* CUSHARE_NOT_FOUND if the caller has freed any of a segment's allocations. */
cushare_status cs_in_place_check(const cs_segment *segment);
/* Exports the allocation at an offset, with the CUDA context current, and lets go of the lock
 * meanwhile. That is done anew for each peer, since a handle that was kept would keep the memory
 * after the caller had freed it. */
cushare_status cs_in_place_export_piece(const cs_segment *segment, uint64_t offset,
                                        cs_memory_handle *piece);

#endif
