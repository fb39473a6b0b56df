#include "search.h"
#include "table.h"

#include <stdio.h>
#include <string.h>

enum { QUEUES = 1 + MODEL_STREAMS, KILLED = QUEUES + 1, LONGEST_QUEUE = 63 };

typedef struct memory {
    uint16_t words[MODEL_WORDS];
} memory;

/* Stores and kernels that have been issued, oldest first. */
typedef struct queue {
    uint32_t count;
    struct {
        uint8_t operation;
        uint8_t word;
        uint16_t value;
    } items[LONGEST_QUEUE];
} queue;

/* Memories and queues repeat a great deal, so a state has only their numbers. */
typedef struct state {
    uint32_t memory;
    uint32_t killed; /* a bit for each actor */
    struct {
        uint32_t position;
        uint32_t queues[QUEUES];
    } actors[MODEL_ACTORS];
} state;

/* How a state was first reached. */
typedef struct arrival {
    uint32_t from;
    uint8_t actor;
    uint8_t queue; /* or QUEUES if the actor itself moved, or KILLED */
    uint16_t can_finish;
} arrival;

typedef struct edge {
    uint32_t from;
    uint32_t to;
} edge;

static table memories = {sizeof(memory)};
static table queues = {sizeof(queue)};
static table states = {sizeof(state), sizeof(arrival)};
static table edges = {sizeof(edge)};
static unsigned actors;
static unsigned mortals;
static const uint32_t *positions_after_kill;
static const char *violation;

static uint16_t read_word(const state *now, unsigned word) {
    return ((const memory *)table_key(&memories, now->memory))->words[word];
}

static void write_word(state *now, unsigned word, uint16_t value) {
    memory changed = *(const memory *)table_key(&memories, now->memory);
    changed.words[word] = value;
    now->memory = table_add(&memories, &changed);
}

static const queue *queue_of(const state *now, unsigned actor, unsigned index) {
    return table_key(&queues, now->actors[actor].queues[index]);
}

static uint16_t load(const state *now, unsigned actor, unsigned word) {
    const queue *buffer = queue_of(now, actor, 0);
    for (uint32_t i = buffer->count; i-- > 0;) {
        if (buffer->items[i].word == word) {
            return buffer->items[i].value;
        }
    }
    return read_word(now, word);
}

static void enqueue(state *now, unsigned actor, action work) {
    /* Each word has one writer at a time, so storing its value again changes nothing. */
    if (work.queue == 0 && load(now, actor, work.word) == work.value) {
        return;
    }
    queue longer = *queue_of(now, actor, work.queue);
    if (longer.count == LONGEST_QUEUE) {
        violation = "a queue of the model is too short";
        return;
    }
    longer.items[longer.count].operation = (uint8_t)work.operation;
    longer.items[longer.count].word = (uint8_t)work.word;
    longer.items[longer.count++].value = work.value;
    now->actors[actor].queues[work.queue] = table_add(&queues, &longer);
}

/* Nobody else can tell when an actor queues something, loads what only it stores, or passes a fence
 * with nothing to wait for. Doing those at once loses no outcome. */
static void run_until_visible(state *now, unsigned actor) {
    uint32_t *position = &now->actors[actor].position;
    for (uint16_t value = 0;; *position = program_next(*position, value)) {
        action next = program_action(*position);
        value = 0;
        if (next.operation == STORE || next.operation == EXPECT) {
            enqueue(now, actor, next);
        } else if (next.operation == LOAD && program_is_only_writer(next.word, actor)) {
            value = load(now, actor, next.word);
        } else if (next.operation != FENCE || queue_of(now, actor, 0)->count > 0) {
            violation = next.operation == VIOLATE ? next.where : violation;
            return;
        }
    }
}

static void arrive(const state *next, arrival how) {
    uint32_t known = states.count;
    edge step = {how.from, table_add(&states, next)};
    if (step.to == known) {
        *(arrival *)table_note(&states, step.to) = how;
    }
    /* A kill is no way out of a hang. */
    if (how.queue != KILLED) {
        table_add(&edges, &step);
    }
}

static void land_oldest(state next, arrival how) {
    queue rest = *queue_of(&next, how.actor, how.queue);
    if (rest.count == 0) {
        return;
    }
    if (rest.items[0].operation == STORE) {
        write_word(&next, rest.items[0].word, rest.items[0].value);
    } else if (read_word(&next, rest.items[0].word) != rest.items[0].value) {
        violation = WRONG_DATA;
    }
    memmove(rest.items, rest.items + 1, --rest.count * sizeof rest.items[0]);
    memset(&rest.items[rest.count], 0, sizeof rest.items[0]);
    next.actors[how.actor].queues[how.queue] = table_add(&queues, &rest);
    run_until_visible(&next, how.actor);
    arrive(&next, how);
}

static void answer(state next, arrival how, uint16_t value) {
    next.actors[how.actor].position = program_next(next.actors[how.actor].position, value);
    run_until_visible(&next, how.actor);
    arrive(&next, how);
}

static void act(state next, arrival how) {
    action wanted = program_action(next.actors[how.actor].position);
    /* A system call drains the store buffer, as a fence does. */
    bool is_drained = queue_of(&next, how.actor, 0)->count == 0;
    if (wanted.operation == LOAD) {
        answer(next, how, load(&next, how.actor, wanted.word));
    } else if (wanted.operation == CHOOSE) {
        answer(next, how, 0);
        answer(next, how, 1);
    } else if (is_drained && wanted.operation == REPLACE) {
        bool is_expected = read_word(&next, wanted.word) == wanted.expected;
        if (is_expected) {
            write_word(&next, wanted.word, wanted.value);
        }
        answer(next, how, is_expected);
    } else if (is_drained && (wanted.operation == RING ||
                              (wanted.operation == SLEEP && read_word(&next, wanted.word)))) {
        write_word(&next, wanted.word, wanted.value);
        answer(next, how, 0);
    }
}

/* Stores that are still in the buffer stand for those that the actor had not come to. */
static void kill_actor(state next, arrival how) {
    next.killed |= 1U << how.actor;
    memset(&next.actors[how.actor], 0, sizeof next.actors[how.actor]);
    next.actors[how.actor].position = positions_after_kill[how.actor];
    run_until_visible(&next, how.actor);
    arrive(&next, how);
}

static arrival *arrival_at(uint32_t number) {
    return table_note(&states, number);
}

static void expand(uint32_t number) {
    state now = *(const state *)table_key(&states, number);
    uint32_t edges_before = edges.count;
    bool has_finished = true;
    for (uint8_t actor = 0; actor < actors && !violation; actor++) {
        act(now, (arrival){number, actor, QUEUES});
        for (uint8_t index = 0; index < QUEUES && !violation; index++) {
            land_oldest(now, (arrival){number, actor, index});
        }
        has_finished &= program_action(now.actors[actor].position).operation == FINISH;
    }
    arrival_at(number)->can_finish = has_finished && edges.count == edges_before;
    for (uint8_t actor = 0; actor < mortals && !violation; actor++) {
        if (!(now.killed >> actor & 1)) {
            kill_actor(now, (arrival){number, actor, KILLED});
        }
    }
}

/* A state from which no way leads to the end, be it by sleeping or by polling; or the count. */
static uint32_t find_hang(void) {
    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        for (uint32_t i = edges.count; i-- > 0;) {
            const edge *step = table_key(&edges, i);
            if (arrival_at(step->to)->can_finish && !arrival_at(step->from)->can_finish) {
                arrival_at(step->from)->can_finish = true;
                has_grown = true;
            }
        }
    }
    uint32_t number = 0;
    while (number < states.count && arrival_at(number)->can_finish) {
        number++;
    }
    return number;
}

static void explain(uint32_t number) {
    if (number == 0) {
        return;
    }
    arrival how = *arrival_at(number);
    explain(how.from);
    const state *before = table_key(&states, how.from);
    action done = program_action(before->actors[how.actor].position);
    printf("    actor %d: ", how.actor);
    if (how.queue == KILLED) {
        printf("is killed\n");
    } else if (how.queue < QUEUES) {
        const queue *waiting = queue_of(before, how.actor, how.queue);
        printf("word %d = %d %s\n", waiting->items[0].word, waiting->items[0].value,
               how.queue ? "on a stream" : "leaves the store buffer");
    } else if (done.operation == LOAD) {
        printf("%s loads %d from word %u\n", done.where, load(before, how.actor, done.word),
               done.word);
    } else {
        printf("%s returns\n", done.where);
    }
}

verdict search(const uint32_t *starts, unsigned actor_count, bool explains) {
    return search_with_kills(starts, actor_count, NULL, 0, explains);
}

verdict search_with_kills(const uint32_t *starts, unsigned actor_count, const uint32_t *after_kill,
                          unsigned mortal_count, bool explains) {
    static const queue empty = {0};
    memory preset;
    for (unsigned word = 0; word < MODEL_WORDS; word++) {
        preset.words[word] = program_first_value(word);
    }
    table_add(&memories, &preset);
    table_add(&queues, &empty);
    actors = actor_count;
    mortals = mortal_count;
    positions_after_kill = after_kill;
    violation = NULL;
    state first = {0};
    for (unsigned actor = 0; actor < actors; actor++) {
        first.actors[actor].position = starts[actor];
        run_until_visible(&first, actor);
    }
    table_add(&states, &first);
    for (uint32_t number = 0; number < states.count && !violation; number++) {
        expand(number);
    }
    uint32_t culprit = violation ? states.count - 1 : find_hang();
    verdict result = {!violation && culprit < states.count ? HANG : violation, states.count};
    if (result.violation && explains) {
        explain(culprit);
    }
    table_free(&memories);
    table_free(&queues);
    table_free(&states);
    table_free(&edges);
    return result;
}
