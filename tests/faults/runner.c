/* Starts the actors, deals out their fates, and replaces those that do not survive. */
#include "scenario.h"

#include <inttypes.h>
#include <stdlib.h>

static uint64_t random_state;

uint64_t setting(const char *name, uint64_t otherwise) {
    char variable[64];
    char value[32];
    cs_format(variable, sizeof variable, "CUSHARE_FAULTS_%s", name);
    return cs_os_environment(variable, value, sizeof value) ? strtoull(value, NULL, 10) : otherwise;
}

void seed_random(void) {
    uint64_t sources[] = {setting("SEED", 1), test_current_setup()->bit};
    random_state = cs_hash(sources, sizeof sources);
}

uint64_t random_below(uint64_t bound) {
    random_state = random_state * UINT64_C(6364136223846793005) + 1;
    return (random_state >> 24) % bound;
}

static void start_missing(worker_group *workers) {
    /* Slow streams keep the simulated GPU's work in flight. Few queues make a real start quick. */
    static const char *const environment[] = {"CUSHARE_SIM_DELAY_US=50",
                                              "CUDA_DEVICE_MAX_CONNECTIONS=4", NULL};
    bool is_new[ROLES];
    for (uint32_t i = 0; i < ROLES; i++) {
        is_new[i] = !workers->actors[i];
        if (is_new[i]) {
            workers->actors[i] = test_start_fresh(act, workers->scenario * ROLES + i, environment);
        }
    }
    for (uint32_t i = 0; i < ROLES; i++) {
        if (is_new[i]) {
            AWAIT(workers->actors[i]);
        }
    }
}

void workers_open(worker_group *workers, uint32_t scenario_index) {
    *workers = (worker_group){.scenario = scenario_index};
    board_open();
}

void workers_close(worker_group *workers) {
    for (uint32_t i = 0; i < ROLES; i++) {
        if (workers->actors[i]) {
            test_tell(workers->actors[i], "leave");
            FINISH(workers->actors[i]);
        }
    }
}

static void nap(uint64_t longest_us) {
    cs_os_doorbell_wait(NULL, 0, random_below(longest_us) * CS_MICROSECOND, NULL);
}

static void mark_dead(worker_group *workers, uint32_t victim) {
    workers->ended_at = cushare_now_ns();
    workers->actors[victim] = NULL;
    cs_store32(&board->is_done[victim], 1);
}

static void pause_victim(const worker_group *workers, const char *round) {
    uint32_t victim = board->plan.victim;
    test_stop(workers->actors[victim]);
    cs_store32(&board->is_stopped, 1);
    nap(20000);
    for (uint32_t i = 0; i < ROLES; i++) {
        bool may_wait =
            i == victim || (scenarios[workers->scenario]->roles[i].relies_on & 1U << victim);
        for (uint64_t deadline = cs_deadline(PATIENT_MS); !may_wait && !is_done(i);) {
            test_nap(round, scenarios[workers->scenario]->roles[i].name, deadline);
        }
    }
    test_resume(workers->actors[victim]);
}

/* The victim has said that its moment has come. */
static void strike(worker_group *workers, const char *round) {
    uint32_t victim = board->plan.victim;
    test_peer *actor = workers->actors[victim];
    if (board->plan.fate == FATE_DIE) {
        test_kill(actor);
        mark_dead(workers, victim);
        return;
    }
    if (board->plan.fate == FATE_PAUSED) {
        pause_victim(workers, round);
        return;
    }
    nap(test_on_real_gpu() ? 5000 : 500);
    cs_store64(&board->struck_at, cushare_now_ns());
    if (board->plan.fate == FATE_KILLED) {
        test_kill(actor);
        mark_dead(workers, victim);
    } else if (board->plan.fate == FATE_STOPPED) {
        test_stop(actor);
        nap(20000);
        test_resume(actor);
    }
    cs_store32(&board->is_over, 1);
}

/* Someone restarts a keeper, or senders would wait out their five seconds for it. */
static cushare_context *start_standby_keeper(void) {
    cushare_context_options options = {.struct_size = sizeof options,
                                       .location = CUSHARE_LOCATION_HOST,
                                       .directory = test_directory()};
    cushare_context *context = NULL;
    CHECK_OK(cushare_context_create(&options, &context));
    CHECK_OK(cushare_keeper_start(context, test_name()));
    return context;
}

/* As the place of a failure, it says how to get there again. */
static void describe(const worker_group *workers, fault_plan planned, char *text, size_t size) {
    static const char *const fates[] = {
        "is left alone", "fails once", "fails onward", "is cramped", "has a GPU fault",
        "dies",          "is paused",  "is killed",    "is stopped", "keeps forking"};
    const scenario *chosen = scenarios[workers->scenario];
    bool is_failure = planned.fate == FATE_FAIL_ONCE || planned.fate == FATE_FAIL_ONWARD;
    cs_format(text, size, "%s: the %s %s at %s %" PRIu64, chosen->name,
              chosen->roles[planned.victim].name, fates[planned.fate],
              is_failure ? call_name(planned.call) : "step", planned.at);
}

bool workers_run(worker_group *workers, fault_plan planned) {
    char round[256];
    describe(workers, planned, round, sizeof round);
    start_missing(workers);
    uint32_t victim = planned.victim;
    *board = (scoreboard){.plan = planned, .victim_pid = test_pid(workers->actors[victim])};
    uint64_t began = cushare_now_ns();
    for (uint32_t i = 0; i < ROLES; i++) {
        test_tell(workers->actors[i], "run");
    }
    if (strcmp(test_hear(round, workers->actors[victim]), "now") == 0) {
        strike(workers, round);
        if (workers->actors[victim]) {
            test_hear(round, workers->actors[victim]);
        }
    }
    bool needs_keeper = scenarios[workers->scenario]->roles[victim].is_keeper && !is_done(0);
    cushare_context *standby = needs_keeper ? start_standby_keeper() : NULL;
    for (uint32_t i = 0; i < ROLES; i++) {
        if (i != victim) {
            test_hear(round, workers->actors[i]);
        }
    }
    cushare_context_close(standby);
    if (scenarios[workers->scenario]->check_round) {
        scenarios[workers->scenario]->check_round();
    }
    if (planned.fate == FATE_STICKY && board->struck_at) {
        test_kill(workers->actors[victim]);
        mark_dead(workers, victim);
    }
    uint64_t taken_ms = (cushare_now_ns() - began) / CS_MILLISECOND;
    if (taken_ms >= setting("REPORT_MS", UINT64_MAX)) {
        test_note("  %s: %" PRIu64 " ms", round, taken_ms);
    }
    return board->struck_at != 0;
}
