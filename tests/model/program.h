/* Turns an actor's C code into a graph of positions, each with the next thing that it asks of the
 * machine. An actor runs in steps, and between them all that it knows is in its variables. Within
 * a step, a position is reached by running the step again with the answers given so far. */
#ifndef MODEL_PROGRAM_H
#define MODEL_PROGRAM_H

#include "machine.h"

enum { MODEL_WORDS = 64 };

/* Returns false when the actor has finished. */
typedef bool (*actor_step)(void *variables);

typedef enum operation {
    LOAD,
    STORE,
    EXPECT,
    FENCE,
    REPLACE,
    RING,
    SLEEP,
    CHOOSE,
    VIOLATE,
    FINISH
} operation;

typedef struct action {
    operation operation;
    unsigned queue; /* of a STORE or EXPECT: 0 is the store buffer, and the streams follow */
    unsigned word;
    uint16_t value;
    const char *where; /* or what was violated */
    uint16_t expected; /* by a REPLACE */
} action;

/* Takes something out of a function of the library, to show that the check would notice. */
typedef struct cut {
    enum { CUT_NOTHING, CUT_FENCE, CUT_SECOND_LOOK, CUT_CLEARING, CUT_COMPARISON, CUT_STORES } kind;
    const char *function;
} cut;

void program_begin(size_t variable_bytes, cut omission);
void program_end(void);
/* A word starts as 0, unless one of these is called before any actor starts. A constant is read
 * without a step of the machine, which leaves far fewer states. */
void program_preset(const void *word, uint16_t value);
void program_make_constant(const void *word, uint16_t value);
uint16_t program_first_value(unsigned word);
/* Likewise, an actor's loads of a word that nobody else stores to need no step. */
void program_set_only_writer(const void *word, unsigned actor);
bool program_is_only_writer(unsigned word, unsigned actor);
/* These two give a position. */
uint32_t program_start(actor_step step, const void *variables);
uint32_t program_next(uint32_t position, uint16_t answer);
action program_action(uint32_t position);

#endif
