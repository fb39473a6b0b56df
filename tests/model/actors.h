/* The owner and the readers of a channel. They call the real ring in the order that
 * the library does; the comment on each names the code that it stands for. */
#ifndef MODEL_ACTORS_H
#define MODEL_ACTORS_H

#include "search.h"

#define TORN_ENTRY "a reader took parts of two entries for one"
#define JOB_LOST "a job counted as finished that its worker had not done"
#define JOB_DOUBLED "a job was done by a worker that it had been taken from"

/* A departure from the library's order, to show that the check would notice. */
typedef enum slip {
    NO_SLIP,
    ADVANCES_BEFORE_HOLDING,
    SLEEPS_WITHOUT_A_LAST_LOOK,
    READS_BEFORE_FILLED,
    RELEASES_WITHOUT_A_FENCE,
    COUNTS_A_CHUNK_BEFORE_COPYING,
    TAKES_PART_FOR_WHOLE,
    IGNORES_THE_SECOND_LOOK,
    LETS_GO_BEFORE_THE_VERDICT
} slip;

typedef enum kind { CHANNEL, ENTRY_REUSE, QUEUE } kind;
typedef enum medium { ON_HOST, ON_GPU, THROUGH_MIRROR } medium;

typedef struct scenario {
    const char *name;
    kind kind;
    medium medium;
    uint32_t slots;
    uint32_t frames;
    uint32_t lossless_readers;
    uint32_t claiming_readers;
    bool polls; /* nobody sleeps, which leaves far fewer states */
} scenario;

verdict actors_explore(const scenario *chosen, cut omission, slip mistake, bool explains);
verdict queue_actors_explore(const scenario *chosen, cut omission, slip mistake, bool explains);

#endif
