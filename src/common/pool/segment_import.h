/* Imports a segment of ranges, and verifies it both ways. With no lock held. */
#ifndef CS_SEGMENT_IMPORT_H
#define CS_SEGMENT_IMPORT_H

#include "memory/mapping.h"

/* Fills a zeroed mapping, which the caller frees also after a failure. A pool's segment is its
 * `shared` region, and keeps its handle for passing on; for the caller's own memory, `witness` is
 * what was verified. If the owner has gone, `export` must have the segment. */
cushare_status cs_segment_import(cs_mapping *mapping, const cs_importer *importer,
                                 bool is_hold_only, cs_message *export, uint64_t deadline);

#endif
