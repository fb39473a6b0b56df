/* What is checked of a buffer's claims, and what is taken out of them. */
#include "buffer_actors.h"
#include "report.h"

enum {
    ONE_COPY,
    TWO_READERS,
    ONE_COPY_GPU,
    MIRROR,
    COPIES,
    COPIES_GPU,
    DISCARDS,
    DISCARDS_GPU,
    DISCARDS_COPIES,
    EVICTION,
    WRITERS,
    WRITERS_GPU,
    KILL,
    KILL_WAKES_READER,
    KILL_WAKES_WRITER,
    KILL_GPU,
    KILL_COPIES,
    TWO_KILLS,
    SCENARIOS
};

/* Copies, writers, writes, readers, the last version read, and mortal writers. */
static const buffer_scenario scenarios[SCENARIOS] = {
    [ONE_COPY] = {"buffer: one copy", ON_HOST, 1, 1, 2, 1, 2, 0, WITH_BELLS},
    [TWO_READERS] = {"buffer: one copy, two readers", ON_HOST, 1, 1, 1, 2, 0},
    [ONE_COPY_GPU] = {"buffer: one copy on a GPU", ON_GPU, 1, 1, 2, 1, 2},
    [MIRROR] = {"buffer: one mirror", THROUGH_MIRROR, 1, 1, 2, 1, 2},
    [COPIES] = {"buffer: three copies", ON_HOST, 3, 1, 3, 1, 2, 0, WITH_BELLS},
    [COPIES_GPU] = {"buffer: two copies on a GPU", ON_GPU, 2, 1, 3, 1, 1},
    [DISCARDS] = {"buffer: discards", ON_HOST, 1, 1, 2, 1, 1, 0, WITH_DISCARDS | WITH_BELLS},
    [DISCARDS_GPU] = {"buffer: discards on a GPU", ON_GPU, 1, 1, 2, 1, 1, 0, WITH_DISCARDS},
    [DISCARDS_COPIES] = {"buffer: discards with two copies", ON_HOST, 2, 1, 3, 1, 1, 0,
                         WITH_DISCARDS},
    [EVICTION] = {"buffer: an eviction", ON_HOST, 1, 1, 2, 1, 1, 0, WITH_EVICTION},
    [WRITERS] = {"buffer: two writers and a reader", ON_HOST, 1, 2, 1, 1, 0},
    [WRITERS_GPU] = {"buffer: two writers on a GPU", ON_GPU, 1, 2, 2, 0},
    [KILL] = {"buffer: a killed writer", ON_HOST, 1, 2, 1, 1, 0, 1},
    [KILL_WAKES_READER] = {"buffer: a kill wakes a reader", ON_HOST, 1, 1, 1, 1, 0, 1, WITH_BELLS},
    [KILL_WAKES_WRITER] = {"buffer: a kill wakes a writer", ON_HOST, 1, 2, 2, 0, 0, 1, WITH_BELLS},
    [KILL_GPU] = {"buffer: a killed writer on a GPU", ON_GPU, 1, 2, 1, 1, 0, 1, WITH_A_SUCCESSOR},
    [KILL_COPIES] = {"buffer: a killed writer with two copies", ON_GPU, 2, 2, 1, 1, 0, 1,
                     WITH_A_SUCCESSOR},
    [TWO_KILLS] = {"buffer: a killed successor", ON_GPU, 2, 3, 1, 0, 0, 2}};

static const struct {
    const char *name;
    int scenario;
    const char *violation;
    cut cut;
    buffer_slip slip;
} mutants[] = {
    {"no fence after claiming a copy", ONE_COPY, WRONG_DATA, {CUT_FENCE, "cs_copy_claim"}},
    {"no fence after wanting a copy", ONE_COPY, WRONG_DATA, {CUT_FENCE, "cs_write_want"}},
    {"no fence after a member arms", ONE_COPY, HANG, {CUT_FENCE, "cs_member_arm"}},
    {"no fence before a member rings", ONE_COPY, HANG, {CUT_FENCE, "ring"}},
    {"no look after a member arms", ONE_COPY, HANG, .slip = SLEEPS_AT_ONCE},
    {"no bell after a read", ONE_COPY, HANG, .slip = UNCLAIMS_WITHOUT_RINGING},
    {"no bell after a write", ONE_COPY, HANG, .slip = UNLOCKS_WITHOUT_RINGING},
    {"no second look at a copy", TWO_READERS, NO_VERSION, {CUT_SECOND_LOOK, "cs_version_look"}},
    {"a read of a landing version", ONE_COPY_GPU, WRONG_DATA, .slip = READS_WHILE_LANDING},
    {"no fence behind a read", ONE_COPY_GPU, WRONG_DATA, .slip = UNCLAIMS_WITHOUT_A_FENCE},
    {"a fence counted after the claim", ONE_COPY_GPU, WRONG_DATA,
     .slip = UNCLAIMS_BEFORE_COUNTING_THE_FENCE},
    {"a chunk fenced early", MIRROR, WRONG_DATA, .slip = FENCES_A_CHUNK_BEFORE_COPYING},
    {"no fence after wanting an old copy", COPIES, WRONG_DATA, {CUT_FENCE, "cs_write_want"}},
    {"no fence behind an old read", COPIES_GPU, WRONG_DATA, .slip = UNCLAIMS_WITHOUT_A_FENCE},
    {"a discarded copy on offer", DISCARDS, WRONG_DATA, .slip = OFFERS_A_DISCARDED_COPY},
    {"no fence behind a discard", DISCARDS_GPU, WRONG_DATA, .slip = DISCARDS_WITHOUT_A_FENCE},
    {"a write over the newest copy", DISCARDS_COPIES, NO_VERSION, .slip = TAKES_THE_NEWEST_COPY},
    {"no look after an evicted read", EVICTION, WRONG_DATA, .slip = TRUSTS_EVERY_READ},
    {"a lock that is a plain store", WRITERS, TWO_WRITERS, {CUT_COMPARISON, "cs_write_lock"}},
    {"no wait for the last writer's GPU", WRITERS_GPU, NO_VERSION, .slip = WRITES_BEFORE_SETTLED},
    {"no mark on a copy being written", KILL, WRONG_DATA, .slip = WRITES_A_WANTED_COPY},
    {"no bell for readers after a death", KILL_WAKES_READER, HANG, .slip = HOME_DOES_NOT_RING},
    {"no bell for writers after a death", KILL_WAKES_WRITER, HANG, .slip = HOME_DOES_NOT_RING},
    {"no fence before a kernel writes", KILL_GPU, WRONG_DATA, {CUT_FENCE, "cs_write_begin"}},
    {"no second look at a lost version", KILL_COPIES, NO_VERSION, .slip = BELIEVES_ONE_LOOK},
    {"an unfinished version kept", TWO_KILLS, NO_VERSION, {CUT_STORES, "forget_unfinished"}}};

void check_buffers(void) {
    for (int i = 0; i < SCENARIOS; i++) {
        if (is_chosen(scenarios[i].name)) {
            report_scenario(
                scenarios[i].name,
                buffer_actors_explore(&scenarios[i], (cut){CUT_NOTHING}, NO_BUFFER_SLIP, true));
        }
    }
    for (size_t i = 0; i < sizeof mutants / sizeof mutants[0]; i++) {
        const buffer_scenario *chosen = &scenarios[mutants[i].scenario];
        if (is_chosen(mutants[i].name)) {
            report_mutant(
                chosen->name, mutants[i].name, mutants[i].violation,
                buffer_actors_explore(chosen, mutants[i].cut, mutants[i].slip, explains_mutants()));
        }
    }
}
