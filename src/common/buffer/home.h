/* A buffer's members, as its home knows them. The home admits them, notices when they go, and wakes
 * them for each other. It is the creating context, or for a durable buffer a keeper, and never
 * calls CUDA. A NULL remote is this context itself. Call these with the lock held. */
#ifndef CS_HOME_H
#define CS_HOME_H

#include "buffer/pages.h"
#include "wire/listing.h"

/* Which members a bell is for: those at all pages, or the one at a page. */
#define CS_RING_ALL(bell) ((uint32_t)(bell))
#define CS_RING_ONE(bell, page) ((uint32_t)(bell) | ((uint32_t)(page) + 1) << 8)
#define CS_BELL_OF(ring) ((cs_bell)((ring) % 256 % CS_BELL_COUNT))
#define CS_RING_IS_FOR(ring, page) ((ring) >> 8 == 0 || (ring) >> 8 == (page) + 1)

/* Makes this context the range's home, with the creator as its first member and its writer. */
cushare_status cs_home_create(cs_range *range, const cs_remote *creator);
/* Leaves the page as it is, for another home. */
void cs_home_destroy(cs_range *range);
/* Tells the members that no more versions will come. */
void cs_home_end(cs_range *range);

cushare_status cs_home_admit(cs_range *range, const cs_remote *remote, bool takes_over,
                             uint32_t *member);
void cs_home_resign(cs_range *range, const cs_remote *remote, uint32_t member);
/* A member of 0 is each of the remote's. One that has not let go may still write to its page. */
void cs_home_remove(cs_range *range, const cs_remote *remote, uint32_t member, bool has_let_go);
/* Wakes the members that have asked for it. Returns whether this context is one of them. */
bool cs_home_ring(cs_range *range, uint32_t ring);
/* Adds the other members and the counters, and pings those members. */
void cs_home_list(cs_range *range, cs_listing *listing);
/* Passes the request on to the writer, and adds the readers that it is for to *count. */
cushare_status cs_home_evict(cs_range *range, const cs_eviction *eviction, uint32_t *count);

#endif
