/* Readies a buffer to outlive its creator. */
#ifndef CS_HOST_COPY_H
#define CS_HOST_COPY_H

#include "registry/allocation.h"

/* With no lock held. Makes sure that the newest version is complete, and if `needs_copy` that a
 * host copy of it exists and is kept up to date. */
cushare_status cs_allocation_secure(cs_allocation *allocation, bool needs_copy, uint64_t deadline);

#endif
