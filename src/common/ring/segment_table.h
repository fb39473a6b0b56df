/* A ring's segments, and how far each member has come with each. Growth makes a new segment. A slot
 * migrates to it when next taken, and an old segment retires when no slot is left in it.
 *
 * Call these with the monitor's lock held, unless a comment says otherwise. */
#ifndef CS_SEGMENT_TABLE_H
#define CS_SEGMENT_TABLE_H

#include "ring/members.h"
#include "staging/staging.h"

typedef struct cs_segment_table cs_segment_table;

/* The arguments outlive the table, which has no segment until it first grows. */
cushare_status cs_ring_segments_create(cushare_context *context, cs_monitor *monitor,
                                       const cs_ring_plan *plan, cs_ring *ring, cs_members *members,
                                       cs_segment_table **table);
/* From now on it does not grow. */
void cs_ring_segments_close(cs_segment_table *table);
/* The GPU is done with them all: each goes once no member's mapping depends on it. */
void cs_ring_segments_finish(cs_segment_table *table);
void cs_ring_segments_destroy(cs_segment_table *table);

/* == Growing == */

/* NULL once it has been freed, after the finish. */
const cs_ring_segment *cs_ring_segments_current(const cs_segment_table *table);
/* Whether the current segment is too small for `bytes` or the reservations, or must be left. */
bool cs_ring_segments_must_grow(const cs_segment_table *table, uint64_t bytes);
/* Without the lock, with the CUDA context current. Makes a new segment, if one is needed. */
cushare_status cs_ring_segments_grow(cs_segment_table *table, uint64_t bytes);
/* An evicted reader may still read the slots, so they must move to new memory, unless it goes
 * first. */
void cs_ring_segments_note_evicted(cs_segment_table *table, const cs_member *member);
void cs_ring_segments_demand_one_more_slot(cs_segment_table *table);
void cs_ring_segments_demand_description(cs_segment_table *table, uint64_t packed_bytes);
/* As cs_ring_segments_grow(), but moves to a segment that just meets `recent`, if that saves much.
 */
cushare_status cs_ring_segments_trim(cs_segment_table *table, const cs_ring_needs *recent);
uint64_t cs_ring_segments_count_bytes(const cs_segment_table *table);
uint64_t cs_ring_segments_count_mirror_bytes(const cs_segment_table *table);
/* Whether a member is done with every slot that holds a frame, apart from those that it holds if
 * `skips_held`. */
cs_progress cs_ring_segments_left_by(const cs_segment_table *table, const cs_member *member,
                                     bool skips_held);
/* What this side has let go of, and an evicted member still maps. */
uint64_t cs_ring_segments_count_bytes_kept_by(const cs_segment_table *table,
                                              const cs_member *member);

/* == Slots == */

/* NULL if the slot is empty. */
const cs_ring_segment *cs_ring_segments_of_slot(const cs_segment_table *table, uint32_t slot);
/* Moves a slot that the ring has given up to the current segment. */
void cs_ring_segments_move_slot(cs_segment_table *table, uint32_t slot);
/* Empties the free slots of old segments. Returns whether some old segment is still in use. */
bool cs_ring_segments_migrate(cs_segment_table *table);
bool cs_ring_segments_have_old(const cs_segment_table *table);

/* == Imports == */

void cs_ring_segments_offer_all(cs_segment_table *table, cs_member *member);
/* A member that the writer does not wait for is offered a new segment only once it has answered a
 * ping. An offer that lay unread with a stopped process would keep the memory alive. */
void cs_ring_segments_offer_deferred(cs_segment_table *table, cs_member *member);
/* The segment that a member's answer is about, or NULL if it has been retired meanwhile. */
const cs_ring_segment *cs_ring_segments_answered(cs_segment_table *table, const cs_member *member,
                                                 uint32_t id);
void cs_ring_segments_note_imported(cs_segment_table *table, const cs_member *member,
                                    const cs_choice *choice);
void cs_ring_segments_note_unmapped(cs_segment_table *table, const cs_member *member, uint32_t id);
/* Before the member is removed. If it may still read the slots, they must move to new memory. */
void cs_ring_segments_forget(cs_segment_table *table, const cs_member *member, bool may_still_read);
/* Whether it has an offer to answer: of any segment, or of the current one. */
bool cs_ring_segments_are_awaiting(const cs_segment_table *table, const cs_member *member);
bool cs_ring_segments_current_is_awaiting(const cs_segment_table *table, const cs_member *member);
bool cs_ring_segments_is_imported_by(const cs_ring_segment *segment, const cs_member *member);
/* Whether some lossless reader has an offer to answer, for which the writer waits. */
bool cs_ring_segments_await_lossless(const cs_segment_table *table);
/* Whether the member maps memory that would vanish under it if this side freed it. */
bool cs_ring_segments_are_pinned_by(const cs_segment_table *table, const cs_member *member);

/* == Mirrors == */

/* Without the lock, with the CUDA context current. Does nothing if it has one, or is gone. */
cushare_status cs_ring_segments_make_mirror(cs_segment_table *table, uint32_t id);
void cs_ring_segments_note_reads_mirror(const cs_ring_segment *segment, const cs_member *member);
/* Frames have to be copied to the segment's mirror unless this is CS_MIRROR_UNREAD. */
cs_mirror_use cs_ring_segments_mirror_use(const cs_segment_table *table,
                                          const cs_ring_segment *segment);

#endif
