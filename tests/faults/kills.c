/* Kills and stops at random moments, under load. */
#include "scenario.h"
#include "suite.h"

#include <inttypes.h>
#include <stdlib.h>

/* Changing the scenario means starting new processes. */
#define ROUNDS_A_SCENARIO 50

typedef struct delays {
    uint64_t *ns;
    size_t count;
} delays;

static int compare(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void report(const char *since, delays *all) {
    if (all->count > 0) {
        size_t half = all->count / 2;
        size_t nearly_all = all->count * 99 / 100;
        qsort(all->ns, all->count, sizeof *all->ns, compare);
        test_note("  %zu survivors knew, in ms after %s: median %.1f, 99%% %.1f, most %.1f",
                  all->count, since, (double)all->ns[half] / 1e6, (double)all->ns[nearly_all] / 1e6,
                  (double)all->ns[all->count - 1] / 1e6);
    }
    free(all->ns);
}

/* Library calls before the strike: ten frames, with the ring growing twice; three tickets; or two
 * long streams. */
static uint64_t count_moments(uint32_t which) {
    if (scenarios[which] == &keeper_scenario || test_on_real_gpu()) {
        return 20;
    }
    return scenarios[which] == &replicas_scenario ? 300 : 45;
}

/* Gives how many there are. */
static uint32_t choose_scenarios(uint32_t chosen[ENDLESS_SCENARIOS]) {
    uint32_t count = 0;
    for (uint32_t which = 0; which < ENDLESS_SCENARIOS; which++) {
        /* A keeper has no kernels in flight, so the real GPU's time goes to the other scenarios. */
        bool is_wasted = test_on_real_gpu() && scenarios[which] == &keeper_scenario;
        if (setting("SCENARIO", which) == which && !is_wasted &&
            !test_on(scenarios[which]->impossible_on)) {
            chosen[count++] = which;
        }
    }
    return count;
}

static void strike_at_random(fate planned, uint64_t rounds) {
    delays after_signal = {calloc(rounds * ROLES, sizeof(uint64_t)), 0};
    delays after_end = {calloc(rounds * ROLES, sizeof(uint64_t)), 0};
    CHECK(after_signal.ns && after_end.ns);
    uint64_t forks = 0;
    uint32_t chosen[ENDLESS_SCENARIOS];
    uint32_t in_use = choose_scenarios(chosen);
    if (in_use == 0) {
        test_skip("that scenario does not run here");
    }
    uint64_t batch = cs_min(ROUNDS_A_SCENARIO, cs_max(1, rounds / in_use));
    seed_random();
    for (uint64_t round = 0; round < rounds;) {
        worker_group workers;
        workers_open(&workers, chosen[round / batch % in_use]);
        for (uint64_t end = cs_min(rounds, round + batch); round < end; round++) {
            fault_plan next = {planned, (uint32_t)(round % ROLES), 0,
                               random_below(count_moments(workers.scenario))};
            CHECK(workers_run(&workers, next));
            forks += board->forks;
            for (uint32_t i = 0; planned == FATE_KILLED && i < ROLES; i++) {
                uint64_t knew_at = board->knew_at[i];
                if (knew_at > board->struck_at) {
                    after_signal.ns[after_signal.count++] = knew_at - board->struck_at;
                    after_end.ns[after_end.count++] = knew_at - cs_min(knew_at, workers.ended_at);
                }
            }
        }
        workers_close(&workers);
    }
    report("the signal", &after_signal);
    report("the process's end", &after_end);
    tally(planned == FATE_KILLED    ? "random kills"
          : planned == FATE_STOPPED ? "stops"
                                    : "forks",
          planned == FATE_FORKING ? forks : rounds);
}

static void random_kills(void) {
    strike_at_random(FATE_KILLED, setting("KILLS", 60));
}

static void random_stops(void) {
    strike_at_random(FATE_STOPPED, setting("STOPS", 30));
}

static void random_forks(void) {
    strike_at_random(FATE_FORKING, setting("STOPS", 30));
}

void tally(const char *what, uint64_t count) {
    test_note("  count: %" PRIu64 " %s", count, what);
}

const test_case kill_cases[] = {
    {"random/kills", random_kills, ON_SCENARIOS, LONG_LIMIT_S},
    {"random/stops", random_stops, ON_SCENARIOS, LONG_LIMIT_S},
    {"random/forks", random_forks, ON_HOST | ON_STAGED | ON_VMM, LONG_LIMIT_S},
    {NULL},
};
