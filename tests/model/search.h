/* Visits every state that the actors can reach, in order of distance. */
#ifndef MODEL_SEARCH_H
#define MODEL_SEARCH_H

#include "program.h"

#define HANG "the actors can never finish"
#define WRONG_DATA "a reader saw data that is not its frame's"

typedef struct verdict {
    const char *violation; /* NULL if there is none */
    uint32_t states;
} verdict;

/* `starts` are positions. With `explains`, it prints a shortest way to a violation. */
verdict search(const uint32_t *starts, unsigned actor_count, bool explains);

#endif
