/* The writer's end of a ring.
 *
 * Unless a comment says otherwise, call these with the monitor's lock held, and those that take a
 * stream with the CUDA context current. */
#ifndef CS_PRODUCER_H
#define CS_PRODUCER_H

#include "ring/segment_table.h"
#include "runtime/streams.h"

/* The part that never changes. What it points to is under the monitor's lock. */
typedef struct cs_producer {
    cushare_context *context;
    cs_monitor *monitor;
    cs_ring_plan plan;
    uint64_t epoch; /* random, so that readers can tell one writer of a name from the next */
    cs_handle page; /* an elastic ring closes it, under the lock, once it is sent */
    cs_ring *ring;
    cs_members *members;
    cs_segment_table *segments;
} cs_producer;

/* Both run with the lock held. */
typedef struct cs_producer_observer {
    /* Optional, for a pattern that decides by itself who gets a frame, and wakes that reader. */
    void (*published)(struct cs_producer_observer *observer, const cs_entry *entry);
    /* The member is about to be evicted or removed. This may come twice for one member. */
    void (*losing)(struct cs_producer_observer *observer, const cs_member *member);
} cs_producer_observer;

/* == Its life == */

/* Sets the observer, or with NULL removes it. */
void cs_producer_observe(cs_producer *producer, cs_producer_observer *observer);
/* The first keeps the thread's message, which says why a reader could not import the ring. The
 * second fails with that, once. */
void cs_producer_note_refusal(cs_producer *producer, cushare_status status);
cushare_status cs_producer_take_refusal(cs_producer *producer);

/* Without the lock, with the CUDA context current. */
cushare_status cs_producer_create(cushare_context *context, const cs_ring_plan *plan,
                                  cs_producer **producer);
/* Tells the readers that nothing more will be published. */
void cs_producer_end(cs_producer *producer, bool is_aborted);
/* The same with no lock, when no other thread is left. The process's end wakes the readers. */
void cs_producer_end_at_exit(cs_producer *producer, bool is_aborted);
/* Without the lock. Everything is freed in the background, once the GPU is done with it. */
void cs_producer_close(cs_producer *producer);
/* CUSHARE_NOT_FOUND once it is closed. */
cushare_status cs_producer_check_open(const cs_producer *producer);
/* With or without the lock. */
void cs_producer_ref(cs_producer *producer);
void cs_producer_unref(cs_producer *producer);

/* Wakes whoever waits on the page. */
void cs_producer_notify(cs_producer *producer);
/* Unless `status` is OK: from now on its calls fail with the thread's message, and readers get
 * CUSHARE_PEER_FAULT. */
void cs_producer_fail(cs_producer *producer, cushare_status status);
cushare_status cs_producer_check(const cs_producer *producer);
/* Without the lock. After a call failed in the driver, finds out whether the failure is sticky. */
cushare_status cs_producer_check_for_fault(cs_producer *producer, cushare_status status);
/* For a waiter's `ping`. It looks at this side's own CUDA context too. */
void cs_producer_ping(cs_producer *producer, cs_progress progress);

/* == Members == */

/* `may_still_read`: it was cut off, not lost, and may go on reading what it holds. */
void cs_producer_remove(cs_producer *producer, cs_member *member, bool may_still_read);
/* For a member that is in the ring. `why` goes to the log, and to the reader. */
void cs_producer_evict(cs_producer *producer, cs_member *member, const char *why);

/* What the application last found that it had to wait for. */
typedef enum cs_awaited { CS_AWAITS_NOTHING, CS_AWAITS_SLOT, CS_AWAITS_DRAIN } cs_awaited;

/* Until it awaits nothing, the loop watches which readers hold it up, also between its calls. Only
 * this evicts those that are overdue, since the application may have given up. It then gives true,
 * for the caller to look again. */
bool cs_producer_note_awaited(cs_producer *producer, cs_awaited awaited);
/* For a waitable, which must be ready then, so that the application calls. */
bool cs_producer_is_eviction_due(const cs_producer *producer, cs_awaited awaited);
/* Looks at that now, and gives the member that has been waited for longest, or NULL. */
const cs_member *cs_producer_find_culprit(cs_producer *producer);

/* == Frames == */

/* Takes a free slot of the current segment; with a NULL `slot` it only looks. */
cs_progress cs_producer_take(cs_producer *producer, uint32_t *slot);
/* Fills in the entry's sequence number, segment and fence, and its time if that is 0. */
cushare_status cs_producer_publish(cs_producer *producer, cs_entry *entry, void *stream);
/* Whether readers of the mirror would get a frame sooner by cs_producer_publish_from(). */
bool cs_producer_mirrors_first(cs_producer *producer, const cs_entry *entry, const void *source,
                               void *stream);
/* Only if that has just said so. Publishes a slot that is not filled yet, downloads `source` to
 * the mirror, and then fills the slot from it. A failure after the first step fails the producer.
 */
cushare_status cs_producer_publish_from(cs_producer *producer, cs_entry *entry, const void *source,
                                        void *stream);
/* Takes back a lent slot, now or later, whatever it returns. */
cushare_status cs_producer_discard(cs_producer *producer, uint32_t slot, const cs_release *release);
/* Whether all its own GPU work is done. */
cs_progress cs_producer_settled(const cs_producer *producer);

/* Keeps a timed trim from taking away what a frame has asked for. */
void cs_producer_note_needs(cs_producer *producer, uint64_t bytes, uint64_t description_bytes);
uint64_t cs_producer_count_published_bytes(const cs_producer *producer);
/* Without the lock, with the CUDA context current: cushare_writer_trim(). */
cushare_status cs_producer_trim(cs_producer *producer);
/* Gives a segment a mirror, unless it has one or is gone. It lets go of the lock meanwhile, and
 * needs the CUDA context to be current. */
cushare_status cs_producer_make_mirror(cs_producer *producer, uint32_t segment);
/* Mirrors the newest frame, for a reader that came after it; or every frame, if the plan says so.
 */
void cs_producer_backfill(cs_producer *producer);

#endif
