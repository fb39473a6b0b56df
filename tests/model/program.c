#include "program.h"
#include "table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_STEP = 256 };

#define NO_POSITION UINT32_MAX

typedef struct position_key {
    uint32_t before; /* NO_POSITION at the start of a step */
    uint32_t answer; /* or at the start, the number of the variables */
} position_key;

typedef struct position_note {
    actor_step step;
    action action;
    uint32_t same_as; /* itself, unless the step ends here */
} position_note;

typedef struct word_note {
    uint32_t first_value;
    uint32_t only_writer; /* an actor plus one, or 0 */
} word_note;

static table variable_sets;
static table positions = {sizeof(position_key), sizeof(position_note)};
/* The key of these two is an address. */
static table words = {sizeof(uint64_t), sizeof(word_note)};
static table constants = {sizeof(uint64_t), sizeof(uint64_t)};
static cut active_cut;

/* The run under way. Past the last answer it goes on with zeros, and all it does is ignored. */
static struct {
    uint16_t answers[LONGEST_STEP];
    action actions[LONGEST_STEP + 1];
    size_t answer_count;
    size_t action_count;
} run;

static void insist(bool holds, const char *limit) {
    if (!holds) {
        fprintf(stderr, "the model has no room for %s\n", limit);
        abort();
    }
}

static unsigned number_of(const void *word) {
    uint64_t address = (uintptr_t)word;
    uint32_t number = table_add(&words, &address);
    insist(number < MODEL_WORDS, "so many words");
    return number;
}

static word_note *word_at(unsigned number) {
    return table_note(&words, number);
}

void program_preset(const void *word, uint16_t value) {
    word_at(number_of(word))->first_value = value;
}

uint16_t program_first_value(unsigned word) {
    return word < words.count ? (uint16_t)word_at(word)->first_value : 0;
}

void program_set_only_writer(const void *word, unsigned actor) {
    word_at(number_of(word))->only_writer = actor + 1;
}

bool program_is_only_writer(unsigned word, unsigned actor) {
    return word_at(word)->only_writer == actor + 1;
}

/* The value plus one, or 0 if the word is no constant. */
static uint64_t *constant_at(const void *word) {
    uint64_t address = (uintptr_t)word;
    uint32_t number = table_add(&constants, &address);
    return table_note(&constants, number);
}

void program_make_constant(const void *word, uint16_t value) {
    *constant_at(word) = value + 1U;
}

/* Words have 16 bits, and all ones stands for all ones. */
static uint64_t widen(uint16_t value) {
    return value == UINT16_MAX ? UINT64_MAX : value;
}

static uint64_t perform(operation what, unsigned queue, const void *word, uint64_t value,
                        const char *where) {
    if (run.action_count > run.answer_count) {
        return 0;
    }
    insist(value == widen((uint16_t)value), "so large a value");
    size_t at = run.action_count++;
    run.actions[at] = (action){what, queue, number_of(word), (uint16_t)value, where};
    return at < run.answer_count ? widen(run.answers[at]) : 0;
}

static bool is_cut(int kind, const char *where) {
    return (int)active_cut.kind == kind && strcmp(active_cut.function, where) == 0;
}

uint64_t model_load(const void *word, const char *where) {
    if (*constant_at(word)) {
        return *constant_at(word) - 1;
    }
    bool is_blind = is_cut(CUT_SECOND_LOOK, where) && run.action_count <= run.answer_count;
    for (size_t at = 0; is_blind && at < run.action_count; at++) {
        if (run.actions[at].operation == LOAD && run.actions[at].word == number_of(word)) {
            return widen(run.answers[at]);
        }
    }
    return perform(LOAD, 0, word, 0, where);
}

void model_store(void *word, uint64_t value, const char *where) {
    if (*constant_at(word)) {
        model_require(value == *constant_at(word) - 1, "a constant of the model was changed");
    } else if (!is_cut(CUT_STORES, where)) {
        perform(STORE, 0, word, value, where);
    }
}

void model_store64(void *word, uint64_t value, const char *where) {
    if (value != 0 || !is_cut(CUT_CLEARING, where)) {
        model_store(word, value, where);
    }
}

void model_fence(const char *where) {
    if (!is_cut(CUT_FENCE, where)) {
        perform(FENCE, 0, NULL, 0, where);
    }
}

bool model_replace(void *word, uint64_t expected, uint64_t value, const char *where) {
    if (is_cut(CUT_COMPARISON, where)) {
        model_store(word, value, where);
        model_fence(where);
        return true;
    }
    size_t at = run.action_count;
    bool is_replaced = perform(REPLACE, 0, word, value, where);
    if (run.action_count > at) {
        run.actions[at].expected = (uint16_t)expected;
    }
    return is_replaced;
}

void model_gpu_store(unsigned stream, void *word, uint64_t value) {
    perform(STORE, 1 + stream, word, value, __func__);
}

void model_gpu_expect(unsigned stream, const void *word, uint64_t value) {
    perform(EXPECT, 1 + stream, word, value, __func__);
}

void model_ring(void *doorbell) {
    perform(RING, 0, doorbell, 1, __func__);
}

void model_sleep(void *doorbell) {
    perform(SLEEP, 0, doorbell, 0, __func__);
}

bool model_choose(void) {
    return perform(CHOOSE, 0, NULL, 0, __func__);
}

void model_require(bool holds, const char *violation) {
    if (!holds) {
        perform(VIOLATE, 0, NULL, 0, violation);
    }
}

static position_note *note_of(uint32_t position) {
    return table_note(&positions, position);
}

/* Loads the answers that lead to a position, and gives the variables that its step began with. */
static const void *recall(uint32_t position) {
    const position_key *key = table_key(&positions, position);
    if (key->before == NO_POSITION) {
        run.answer_count = 0;
        return table_key(&variable_sets, key->answer);
    }
    const void *variables = recall(key->before);
    insist(run.answer_count < LONGEST_STEP, "so long a step");
    run.answers[run.answer_count++] = (uint16_t)key->answer;
    return variables;
}

static uint32_t reach(actor_step step, position_key key) {
    uint32_t position = table_add(&positions, &key);
    if (note_of(position)->step) {
        return note_of(position)->same_as;
    }
    void *variables = malloc(variable_sets.key_bytes);
    insist(variables != NULL, "an actor");
    memcpy(variables, recall(position), variable_sets.key_bytes);
    run.action_count = 0;
    bool goes_on = step(variables);
    bool has_ended = run.action_count <= run.answer_count;
    action next = has_ended ? (action){FINISH} : run.actions[run.answer_count];
    *note_of(position) = (position_note){step, next, position};
    if (has_ended && goes_on) {
        uint32_t start = program_start(step, variables);
        note_of(position)->same_as = start;
    }
    free(variables);
    return note_of(position)->same_as;
}

uint32_t program_start(actor_step step, const void *variables) {
    return reach(step, (position_key){NO_POSITION, table_add(&variable_sets, variables)});
}

uint32_t program_next(uint32_t position, uint16_t answer) {
    return reach(note_of(position)->step, (position_key){position, answer});
}

action program_action(uint32_t position) {
    return note_of(position)->action;
}

void program_begin(size_t variable_bytes, cut omission) {
    variable_sets.key_bytes = variable_bytes;
    active_cut = omission;
}

void program_end(void) {
    table_free(&variable_sets);
    table_free(&positions);
    table_free(&words);
    table_free(&constants);
}
