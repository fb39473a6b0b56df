/* Making and mapping the pages of a buffer with versions. */
#ifndef CS_PAGES_MAPPING_H
#define CS_PAGES_MAPPING_H

#include "buffer/claims.h"
#include "share/range.h"

/* With the lock held, which it lets go of meanwhile: gives a new range its pages. */
cushare_status cs_pages_create(cs_range *range);
/* Maps them all read-only. `own` is left NULL. */
cushare_status cs_pages_map(const cs_range *range, cs_pages *pages);
/* Makes one of them writable. */
cushare_status cs_pages_unprotect(const cs_pages *pages, const void *page);
/* Does nothing if they are not mapped. */
void cs_pages_unmap(const cs_pages *pages);

#endif
