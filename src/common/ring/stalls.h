/* Which readers a writer is waiting for, and since when. With the monitor's lock held. */
#ifndef CS_STALLS_H
#define CS_STALLS_H

#include "ring/segment_table.h"

/* The parts of the producer that are looked at. */
typedef struct cs_stall_site {
    cushare_context *context;
    const cs_ring_plan *plan;
    cs_ring *ring;
    cs_members *members;
    const cs_segment_table *segments;
} cs_stall_site;

/* Whether the writer waits for this kind of reader at all. */
bool cs_member_can_hold_up(const cs_ring *ring, const cs_member *member);
/* Whether the writer's own GPU work has yet to fill its next frame, so that it is not to blame. */
bool cs_member_waits_for_writer(const cs_ring *ring, const cs_segment_table *segments,
                                const cs_member *member);
/* Brings each member's cs_stall up to date, and gives the one that has been waited for longest, or
 * NULL. */
const cs_member *cs_stalls_update(const cs_stall_site *site, bool is_held_up);
/* After that: asks those members how they are, and logs their stalls. Gives whether one is overdue.
 */
bool cs_stalls_handle(const cs_stall_site *site);
/* Takes time in which this process did not run off each stall. */
void cs_stalls_excuse(const cs_stall_site *site, uint64_t ns);
/* For a member that is about to go. */
void cs_stall_forget(const cs_stall_site *site, const cs_member *member);
/* Gives "holds 2 and is not done", or the like. */
cs_phrase cs_stall_cause(const cs_member *member);

#endif
