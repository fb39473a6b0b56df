/* The owner's end of a ring, behind both a channel's writer and a buffer's creator.
 *
 * Unless a comment says otherwise, call these with the monitor's lock held, and those that take a
 * stream with the CUDA context current. */
#ifndef CS_PUBLISHER_H
#define CS_PUBLISHER_H

#include "runtime/wait.h"
#include "session/listing.h"
#include "session/terms.h"
#include "transport/staging.h"

/* How one peer stands with one generation. */
enum {
    CS_STANDING_OFFERED = 1,
    CS_STANDING_PENDING = 2,  /* it has not finished importing */
    CS_STANDING_MIRRORED = 4, /* it reads the mirror */
    CS_STANDING_DEPENDENT = 8 /* its mapping dies with ours, so ours must stay */
};

/* One allocation of the ring's slots. Growth makes a new one; a slot moves to it when next taken.
 */
typedef struct cs_generation {
    cs_list node;
    uint32_t id;
    uint32_t slots;
    uint64_t stride;
    cs_region *data;
    cs_region *witness;
    cs_region *notes;
    cs_region *mirror;
    cs_reasons reasons;
    char why_unpinned[CS_REASON_BYTES];
    uint32_t slots_in_use;
    uint32_t mirror_users;
    bool is_retired;
    unsigned char standing[CUSHARE_MAX_READERS];
} cs_generation;

typedef struct cs_peer {
    cs_list node;
    struct cs_publisher *publisher;
    cs_contact contact;
    cs_ring_peer ring;
    uint32_t index; /* into `standing` */
    uint32_t max_held;
    uint64_t arrived_at;
    bool is_listed;    /* it has an index, and is among the publisher's peers */
    bool is_ready;     /* its trial is over */
    bool is_in_ring;   /* its claims count */
    bool is_bystander; /* hold-only, or here for a trial: it never joins the ring */
    bool is_own;       /* the creating context's own way of reading its buffer */
    bool is_evicted;
    bool has_departed; /* it takes no more frames */
} cs_peer;

typedef struct cs_slot {
    cs_generation *generation;
    cs_download download;
    uint64_t bytes;
    uint64_t mirrored_sequence;
    bool is_download_due; /* the copier queues it once the slot is filled */
} cs_slot;

typedef struct cs_publisher_plan {
    cs_policy policy;
    uint32_t slots; /* 0: by the memory budget */
    uint64_t stride;
    uint64_t max_stride;
    uint64_t notes_stride;
    void *alias; /* the caller's memory, in place of an allocation */
} cs_publisher_plan;

typedef struct cs_publisher {
    cushare_context *context;
    cs_monitor *monitor;
    uint32_t references;
    cs_publisher_plan plan;
    cs_origin origin;
    uv_mutex_t allocating; /* taken before the monitor's lock, and held while allocating */

    cs_ring ring;
    cs_slot slots[CUSHARE_MAX_SLOTS];
    cs_fences fences;
    cs_list generations;
    cs_generation *current;
    uint32_t old_generations; /* not current, and not retired */
    bool must_move;           /* someone who is no longer counted may still read these slots */
    uint32_t fewest_slots;
    bool keeps_mirror;

    cs_list peers;
    bool is_index_taken[CUSHARE_MAX_READERS];
    uint64_t last_peer_id;
    uint32_t pending_imports; /* by lossless readers, which the writer waits for */
    uint64_t readers_lost;
    uint64_t first_unread; /* by a lossless reader that has gone; 0 if none since the last drain */
    uint64_t pinged_at;

    cs_failure failure;
    bool has_ended;
    bool is_aborted; /* set before it ends: readers are to know that they lack a part */
    bool is_closed;
    bool is_finished;
    bool is_lingering;
    bool has_unfenced_work;
    uint64_t waiting_since;
    uint64_t download_due_since;
    uint64_t vacating_since;
    cs_job *unheld_job; /* if set, it goes to the setup worker when the last holder has gone */
    cs_job vacate_job;
    cs_job download_job;
    cs_job finish_job;
    cs_job destroy_job;
} cs_publisher;

/* == publisher.c: its life == */

/* Without the lock, with the CUDA context current. */
cushare_status cs_publisher_create(cushare_context *context, const cs_publisher_plan *plan,
                                   cs_publisher **publisher);
/* Tells the readers that nothing more will be published. */
void cs_publisher_end(cs_publisher *publisher);
/* Without the lock. Everything is freed in the background, once the GPU is done with it. */
void cs_publisher_close(cs_publisher *publisher);
void cs_publisher_ref(cs_publisher *publisher);
void cs_publisher_unref(cs_publisher *publisher);
/* Wakes whoever waits on the page. */
void cs_publisher_notify(cs_publisher *publisher);
/* From now on its calls fail with the thread's message, and readers get CUSHARE_PEER_FAULT. */
void cs_publisher_fail(cs_publisher *publisher, cushare_status status);
/* Without the lock. After a call failed in the driver, finds out whether the failure is sticky. */
cushare_status cs_publisher_examine(cs_publisher *publisher, cushare_status status);
/* For a waiter's `ping`. */
void cs_publisher_ping(cs_publisher *publisher, cs_progress progress);
/* The best transport that the current generation offers. */
void cs_publisher_own_choice(const cs_publisher *publisher, cs_choice *choice);

/* == generations.c: its memory == */

/* Without the lock, with the CUDA context current. Makes sure that slots hold `bytes`, that they
 * are enough for the readers' reservations, and that `must_move` is obeyed. */
cushare_status cs_publisher_grow(cs_publisher *publisher, uint64_t bytes);
/* Likewise. Gives the generation a mirror, unless it has one or is gone. */
cushare_status cs_publisher_make_mirror(cs_publisher *publisher, uint32_t generation_id);
cs_generation *cs_publisher_find_generation(const cs_publisher *publisher, uint32_t id);
/* The offer borrows the generation's handles. */
void cs_publisher_describe_generation(const cs_publisher *publisher,
                                      const cs_generation *generation, cs_offer *offer);
void cs_publisher_offer(cs_publisher *publisher, cs_generation *generation, cs_peer *peer);
void cs_publisher_set_standing(cs_publisher *publisher, cs_generation *generation, cs_peer *peer,
                               unsigned standing);
/* Moves a seized slot to a generation, or with NULL out of its old one. */
void cs_publisher_move_slot(cs_publisher *publisher, uint32_t slot, cs_generation *generation);
/* Frees the generations that nothing needs. */
void cs_publisher_sweep(cs_publisher *publisher);
/* Slots that the readers' reservations need. */
uint32_t cs_publisher_reserved_slots(const cs_publisher *publisher);

/* == lending.c: frames == */

/* Takes a free slot of the current generation; with a NULL `slot` it only looks. */
cs_progress cs_publisher_take(cs_publisher *publisher, uint32_t *slot);
/* Marks a slot, which the ring has given up, as lent. */
void cs_publisher_lend(cs_publisher *publisher, uint32_t slot);
char *cs_publisher_slot_data(const cs_publisher *publisher, uint32_t slot);
char *cs_publisher_slot_notes(const cs_publisher *publisher, uint32_t slot);
/* `entry` has its slot, bytes and notes_bytes; the rest is filled in. */
cushare_status cs_publisher_publish(cs_publisher *publisher, cs_entry *entry, void *stream);
/* Takes back a lent slot. With CUSHARE_STREAM_UNKNOWN the caller vouches that no GPU work uses it.
 */
cushare_status cs_publisher_discard(cs_publisher *publisher, uint32_t slot, void *stream);
/* Whether all its own GPU work is done. */
cs_progress cs_publisher_settled(const cs_publisher *publisher);
/* Mirrors the newest frame, for a reader that came after it. */
void cs_publisher_backfill(cs_publisher *publisher);
void cs_publisher_run_downloads(cs_job *job);
void cs_publisher_run_vacating(cs_job *job);

/* == admission.c: the handshake == */

/* On the loop, without the lock: takes over a link whose first message is "attach". */
cushare_status cs_publisher_admit(cs_publisher *publisher, cs_link *link, cs_message *attach);

/* == peers.c: the readers that it has == */

#define CS_PEER_AT(list_node) CS_CONTAINER(list_node, cs_peer, node)

void cs_peer_join_ring(cs_peer *peer, uint64_t first);
void cs_peer_remove(cs_peer *peer, cushare_status why);
/* It will take no more frames, and finish no import. */
void cs_peer_depart(cs_peer *peer, bool died);
/* Whether it is a reader that is ready and still takes frames. */
bool cs_peer_is_reading(cs_peer *peer);
uint32_t cs_publisher_count_readers(cs_publisher *publisher);
/* Other contexts that hold its memory. */
uint32_t cs_publisher_count_holders(const cs_publisher *publisher);
cushare_status cs_publisher_evict(cs_publisher *publisher, uint64_t id);
/* Whether every lossless reader has taken and released everything. */
cs_progress cs_publisher_drained(cs_publisher *publisher);
/* Lossless readers share one reservation, as they mostly hold the same frames. If they fill the
 * ring with different ones, and all want more, this sets `must_move` for one more slot. */
void cs_publisher_break_deadlock(cs_publisher *publisher, cs_waiter *waiter);
/* Fails with CUSHARE_PEER_FAULT if a reader that holds things up has a failed CUDA context. */
cushare_status cs_publisher_check_peers(const cs_publisher *publisher);
/* Fails with CUSHARE_TIMEOUT, naming who held things up. */
cushare_status cs_publisher_fail_timeout(const cs_publisher *publisher, const char *what);
cushare_status cs_publisher_report_peer(cs_publisher *publisher, uint32_t index,
                                        cushare_connection *connection);
void cs_publisher_fill_listing(cs_publisher *publisher, cs_listing *listing);

#endif
