/* Ranges of the caller's own memory. */
#ifndef CS_IN_PLACE_H
#define CS_IN_PLACE_H

#include "pool/range.h"

/* With no lock held, and the CUDA context current. On success it has taken over the description. */
cushare_status cs_range_in_place(cushare_context *context, uint32_t transports, char *data,
                                 uint64_t bytes, cs_description *description, cs_range **range);

#endif
