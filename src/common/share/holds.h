/* Ranges and segments are counted alike: by references within this context, and by the holds of
 * remotes. One that came from a remote has holds there in turn. Call these with the lock held. */
#ifndef CS_HOLDS_H
#define CS_HOLDS_H

#include "share/remote.h"

typedef struct cs_held_kind {
    void (*unreferenced)(cs_held *held);
    /* Optional. `is_in_use` says that the remote, or somebody behind it, may go on using it. */
    void (*hold_ended)(cs_held *held, const cs_remote *remote, bool is_in_use);
} cs_held_kind;

/* The start of a range or a segment. */
struct cs_held {
    const cs_held_kind *kind;
    cs_sharing *sharing;
    uint64_t id;
    uint32_t references;
    uint32_t source_holds;
    cs_remote *source; /* where this context holds it, or NULL */
    cs_list holds;
    cs_held *next_in_bucket;
};

typedef enum cs_hold_flag {
    CS_HOLD_KEEPS_ALIVE = 1,  /* it counts as a reference, until the context stops */
    CS_HOLD_KEEPS_MEMORY = 2, /* even then, because the remote's mapping would go with this one */
    CS_HOLD_OF_KEEPER = 4,
    CS_HOLD_PASSED_ON = 8 /* others depend on it, and are not known here */
} cs_hold_flag;

/* All of one remote's holds on one range or segment. */
typedef struct cs_hold {
    cs_list of_held;
    cs_list of_remote;
    cs_held *held;
    cs_remote *remote;
    uint32_t count;
    uint32_t flags;
} cs_hold;

#define CS_HOLD_AT(list_node) CS_CONTAINER(list_node, cs_hold, of_held)

cushare_status cs_ids_create(cs_sharing *sharing);
void cs_ids_destroy(cs_sharing *sharing);
/* Random bytes for ids and secrets, with one system call for many. */
cushare_status cs_sharing_random(cs_sharing *sharing, void *bytes, size_t count);

/* Lists it under its id, with one reference. */
void cs_held_add(cs_held *held, cs_sharing *sharing, const cs_held_kind *kind, uint64_t id);
/* NULL if nothing has the id, or what has it is of another kind. A NULL kind is any. */
cs_held *cs_held_find(const cs_sharing *sharing, const cs_held_kind *kind, uint64_t id);
/* Takes it off the list, and ends the holds that did not keep it alive. */
void cs_held_remove(cs_held *held);
void cs_held_unref(cs_held *held);

/* Counts one more hold at a remote. Those at any other remote are given back. */
void cs_held_take_hold_at(cs_held *held, cs_remote *source);
void cs_held_leave_source(cs_held *held);

cushare_status cs_hold_add(cs_held *held, cs_remote *remote, uint32_t flags);
cs_hold *cs_hold_find(const cs_held *held, const cs_remote *remote);
/* Gives back that many of the remote's holds on whatever has the id. */
void cs_hold_release(cs_remote *remote, uint64_t id, uint32_t count);
/* From now on, the holds that are on it do not keep it alive. The caller has a reference. */
void cs_holds_weaken(cs_held *held);
/* When the remote's link has ended, and when this context stops. */
void cs_holds_end(cs_remote *remote, bool has_let_go);
void cs_holds_stop(cs_remote *remote);
/* Holds that others have come here for, and that keep something alive. A keeper is busy while there
 * are any. */
size_t cs_holds_count_lent(const cs_sharing *sharing);

#endif
