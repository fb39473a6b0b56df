/* What is checked of the ring, and what is taken out of it. */
#include "actors.h"
#include "report.h"

enum {
    LOSSLESS_HOST,
    LOSSLESS_GPU,
    LATEST_HOST,
    LATEST_GPU,
    MIXED,
    MIRROR_LOSSLESS,
    MIRROR_LATEST,
    ENTRIES,
    WORK_QUEUE,
    SCENARIOS
};

/* Slots, frames, lossless readers, claiming readers, and whether they poll. */
static const scenario scenarios[SCENARIOS] = {
    [LOSSLESS_HOST] = {"lossless, on the host", CHANNEL, ON_HOST, 2, 3, 1, 0, false},
    [LOSSLESS_GPU] = {"lossless, on a GPU", CHANNEL, ON_GPU, 2, 4, 1, 0, true},
    [LATEST_HOST] = {"latest, on the host", CHANNEL, ON_HOST, 2, 3, 0, 1, false},
    [LATEST_GPU] = {"latest, on a GPU", CHANNEL, ON_GPU, 2, 3, 0, 1, true},
    [MIXED] = {"lossless and latest together", CHANNEL, ON_HOST, 2, 3, 1, 1, true},
    [MIRROR_LOSSLESS] = {"lossless, through the mirror", CHANNEL, THROUGH_MIRROR, 1, 2, 1, 0,
                         false},
    [MIRROR_LATEST] = {"latest, through the mirror", CHANNEL, THROUGH_MIRROR, 2, 3, 0, 1, true},
    [ENTRIES] = {"an entry's reuse", ENTRY_REUSE, ON_HOST, 1, 3, 0, 1, true},
    [WORK_QUEUE] = {"a queue with two workers", QUEUE, ON_HOST, 1, 2, 0, 2, true}};

static const struct {
    const char *name;
    int scenario;
    const char *violation;
    cut cut;
    slip slip;
} mutants[] = {
    {"no fence after arming", LOSSLESS_HOST, HANG, {CUT_FENCE, "cs_bell_arm"}},
    {"no fence before ringing", LOSSLESS_HOST, HANG, {CUT_FENCE, "cs_bell_prepare"}},
    {"no look after arming", LOSSLESS_HOST, HANG, .slip = SLEEPS_WITHOUT_A_LAST_LOOK},
    {"advancing before holding", LOSSLESS_HOST, WRONG_DATA, .slip = ADVANCES_BEFORE_HOLDING},
    {"no wait for the writer's GPU", LOSSLESS_GPU, WRONG_DATA, .slip = READS_BEFORE_FILLED},
    {"no wait for the reader's GPU", LOSSLESS_GPU, WRONG_DATA, .slip = RELEASES_WITHOUT_A_FENCE},
    {"no fence after a claim", LATEST_HOST, WRONG_DATA, {CUT_FENCE, "cs_ring_claim"}},
    {"no fence after wanting", LATEST_HOST, WRONG_DATA, {CUT_FENCE, "cs_ring_seize"}},
    {"no look after a claim", LATEST_HOST, WRONG_DATA, {CUT_SECOND_LOOK, "cs_ring_is_offered"}},
    {"no look after wanting", LATEST_HOST, WRONG_DATA, {CUT_SECOND_LOOK, "cs_ring_left_by"}},
    {"a chunk counted early", MIRROR_LOSSLESS, WRONG_DATA, .slip = COUNTS_A_CHUNK_BEFORE_COPYING},
    {"no wait for the last chunk", MIRROR_LOSSLESS, WRONG_DATA, .slip = TAKES_PART_FOR_WHOLE},
    {"no clearing of an entry", ENTRIES, TORN_ENTRY, {CUT_CLEARING, "write_entry"}},
    {"no second look at an entry", ENTRIES, TORN_ENTRY, {CUT_SECOND_LOOK, "cs_ring_read_entry"}},
    {"no fence in a recall", WORK_QUEUE, JOB_DOUBLED, {CUT_FENCE, "cs_ring_recall"}},
    {"no fence after taking a job", WORK_QUEUE, JOB_DOUBLED, {CUT_FENCE, "cs_ring_take_assigned"}},
    {"no look after taking a job", WORK_QUEUE, JOB_DOUBLED, .slip = IGNORES_THE_SECOND_LOOK},
    {"letting go before the verdict", WORK_QUEUE, JOB_LOST, .slip = LETS_GO_BEFORE_THE_VERDICT}};

static verdict explore(const scenario *chosen, cut omission, slip mistake, bool explains) {
    return (chosen->kind == QUEUE ? queue_actors_explore : actors_explore)(chosen, omission,
                                                                           mistake, explains);
}

void check_ring(void) {
    for (int i = 0; i < SCENARIOS; i++) {
        if (is_chosen(scenarios[i].name)) {
            report_scenario(scenarios[i].name,
                            explore(&scenarios[i], (cut){CUT_NOTHING}, NO_SLIP, true));
        }
    }
    for (size_t i = 0; i < sizeof mutants / sizeof mutants[0]; i++) {
        const scenario *chosen = &scenarios[mutants[i].scenario];
        if (is_chosen(mutants[i].name)) {
            report_mutant(chosen->name, mutants[i].name, mutants[i].violation,
                          explore(chosen, mutants[i].cut, mutants[i].slip, explains_mutants()));
        }
    }
}
