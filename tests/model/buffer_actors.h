/* The writers and readers of a buffer with versions. They call the real buffer/claims.c in the
 * order that the library does; the comment on each step names the code that it stands for. */
#ifndef MODEL_BUFFER_ACTORS_H
#define MODEL_BUFFER_ACTORS_H

#include "actors.h"

#define NO_VERSION "a member found no whole version, although none had been lost"
#define TWO_WRITERS "two writers were writing at once"

/* What can happen in a scenario besides reading and writing. */
enum {
    WITH_BELLS = 1 << 0,    /* members sleep; otherwise they poll, which leaves far fewer states */
    WITH_DISCARDS = 1 << 1, /* each write but a writer's last may be discarded, or time out */
    WITH_EVICTION = 1 << 2, /* a writer evicts the readers that are in its way */
    WITH_A_SUCCESSOR = 1 << 3 /* the second writer comes only once the first has died */
};

typedef struct buffer_scenario {
    const char *name;
    medium medium;
    uint32_t copies;
    uint32_t writers;
    uint32_t writes; /* by each */
    uint32_t readers;
    uint32_t last_read;      /* a reader goes on until it has had this version, or a later one */
    uint32_t mortal_writers; /* the first so many can be killed at any moment */
    uint32_t flags;
} buffer_scenario;

/* A departure from the library's order, to show that the check would notice. */
typedef enum buffer_slip {
    NO_BUFFER_SLIP,
    SLEEPS_AT_ONCE,
    UNCLAIMS_WITHOUT_RINGING,
    UNLOCKS_WITHOUT_RINGING,
    HOME_DOES_NOT_RING,
    BELIEVES_ONE_LOOK,
    READS_WHILE_LANDING,
    UNCLAIMS_WITHOUT_A_FENCE,
    UNCLAIMS_BEFORE_COUNTING_THE_FENCE,
    TRUSTS_EVERY_READ,
    WRITES_BEFORE_SETTLED,
    WRITES_A_WANTED_COPY,
    TAKES_THE_NEWEST_COPY,
    OFFERS_A_DISCARDED_COPY,
    DISCARDS_WITHOUT_A_FENCE,
    FENCES_A_CHUNK_BEFORE_COPYING
} buffer_slip;

verdict buffer_actors_explore(const buffer_scenario *chosen, cut omission, buffer_slip mistake,
                              bool explains);

#endif
