/* Visits every state that the actors can reach, in order of distance. */
#ifndef MODEL_SEARCH_H
#define MODEL_SEARCH_H

#include "program.h"

#define HANG "the actors can never finish"
#define WRONG_DATA "a reader saw data that is not its frame's or version's"

typedef struct verdict {
    const char *violation; /* NULL if there is none */
    uint32_t states;
} verdict;

/* `starts` are positions. With `explains`, it prints a shortest way to a violation. */
verdict search(const uint32_t *starts, unsigned actor_count, bool explains);
/* The same, and each of the first `mortal_count` actors can be killed at any moment. What it has
 * queued is then dropped, and it goes on from `after_kill`, as whoever notices the death. */
verdict search_with_kills(const uint32_t *starts, unsigned actor_count, const uint32_t *after_kill,
                          unsigned mortal_count, bool explains);

#endif
