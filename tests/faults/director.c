/* Starts the actors, deals out their fates, and replaces those that do not survive. */
#include "play.h"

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

static void hire(company *cast) {
    /* Slow streams keep the simulated GPU's work in flight. Few queues make a real start quick. */
    static const char *const environment[] = {"CUSHARE_SIM_DELAY_US=50",
                                              "CUDA_DEVICE_MAX_CONNECTIONS=4", NULL};
    bool is_new[ROLES];
    for (uint32_t i = 0; i < ROLES; i++) {
        is_new[i] = !cast->actors[i];
        if (is_new[i]) {
            cast->actors[i] = test_start_fresh(act, cast->script * ROLES + i, environment);
        }
    }
    for (uint32_t i = 0; i < ROLES; i++) {
        if (is_new[i]) {
            AWAIT(cast->actors[i]);
        }
    }
}

void company_open(company *cast, uint32_t script_index) {
    *cast = (company){.script = script_index};
    board_open();
}

void company_close(company *cast) {
    for (uint32_t i = 0; i < ROLES; i++) {
        if (cast->actors[i]) {
            test_tell(cast->actors[i], "leave");
            FINISH(cast->actors[i]);
        }
    }
}

static void nap(uint64_t longest_us) {
    cs_os_doorbell_wait(NULL, 0, random_below(longest_us) * CS_MICROSECOND, NULL);
}

static void bury(company *cast, uint32_t victim) {
    cast->ended_at = cushare_now_ns();
    cast->actors[victim] = NULL;
    cs_store32(&board->is_done[victim], 1);
}

/* The victim has said that its moment has come. */
static void strike(company *cast) {
    uint32_t victim = board->plot.victim;
    test_peer *actor = cast->actors[victim];
    if (board->plot.fate == FATE_DIE) {
        CHECK(test_wait_exit(actor) != 0);
        bury(cast, victim);
        return;
    }
    nap(test_on_real_gpu() ? 5000 : 500);
    cs_store64(&board->struck_at, cushare_now_ns());
    if (board->plot.fate == FATE_KILLED) {
        test_kill(actor);
        bury(cast, victim);
    } else if (board->plot.fate == FATE_STOPPED) {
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
static void describe(const company *cast, plot planned, char *text, size_t size) {
    static const char *const fates[] = {"is left alone", "fails once",      "fails onward",
                                        "is cramped",    "has a GPU fault", "dies",
                                        "is killed",     "is stopped",      "keeps forking"};
    const script *play = scripts[cast->script];
    bool is_failure = planned.fate == FATE_FAIL_ONCE || planned.fate == FATE_FAIL_ONWARD;
    cs_format(text, size, "%s: the %s %s at %s %" PRIu64, play->name,
              play->roles[planned.victim].name, fates[planned.fate],
              is_failure ? call_name(planned.call) : "step", planned.at);
}

bool company_perform(company *cast, plot planned) {
    char round[256];
    describe(cast, planned, round, sizeof round);
    hire(cast);
    uint32_t victim = planned.victim;
    *board = (scoreboard){.plot = planned, .victim_pid = test_pid(cast->actors[victim])};
    uint64_t began = cushare_now_ns();
    for (uint32_t i = 0; i < ROLES; i++) {
        test_tell(cast->actors[i], "play");
    }
    if (strcmp(test_hear(round, cast->actors[victim]), "now") == 0) {
        strike(cast);
        if (cast->actors[victim]) {
            test_hear(round, cast->actors[victim]);
        }
    }
    bool needs_keeper = scripts[cast->script]->roles[victim].is_keeper && !is_done(0);
    cushare_context *standby = needs_keeper ? start_standby_keeper() : NULL;
    for (uint32_t i = 0; i < ROLES; i++) {
        if (i != victim) {
            test_hear(round, cast->actors[i]);
        }
    }
    cushare_context_close(standby);
    if (planned.fate == FATE_STICKY && board->struck_at) {
        test_kill(cast->actors[victim]);
        bury(cast, victim);
    }
    uint64_t taken_ms = (cushare_now_ns() - began) / CS_MILLISECOND;
    if (taken_ms >= setting("REPORT_MS", UINT64_MAX)) {
        test_note("  %s: %" PRIu64 " ms", round, taken_ms);
    }
    return board->struck_at != 0;
}
