/* Faults at each call of each role in turn. A round without faults counts the calls. */
#include "scenario.h"
#include "suite.h"

/* A poll is called any number of times, and the later calls are all alike. */
#define MOST_POLLS 48

/* No role needs more. */
#define MOST_DESCRIPTORS 48

typedef bool (*call_filter)(uint32_t call);

static bool is_one_of(uint32_t call, const char *const *words) {
    while (*words && !strstr(call_name(call), *words)) {
        words++;
    }
    return *words != NULL;
}

static bool is_allocation(uint32_t call) {
    return strcmp(call_name(call), "malloc") == 0;
}

static bool is_message_allocation(uint32_t call) {
    return strcmp(call_name(call), "cJSON") == 0;
}

static bool is_system_call(uint32_t call) {
    return !is_driver_call(call) && !is_allocation(call) && !is_message_allocation(call);
}

/* One that gives something back could only leak it by failing. */
static bool is_fallible_driver_call(uint32_t call) {
    static const char *const giving_back[] = {"Destroy", "Free",       "Release", "Unmap",
                                              "Close",   "Unregister", "Pop",     NULL};
    return is_driver_call(call) && !is_one_of(call, giving_back);
}

static bool is_due(const worker_group *workers) {
    uint64_t stride = setting("STRIDE", 40);
    uint64_t thinning = stride > 1 ? cs_max(scenarios[workers->scenario]->thinning, 1) : 1;
    return random_below(stride * thinning) == 0;
}

static uint64_t fail_calls(worker_group *workers, uint32_t victim, uint32_t call, uint64_t count) {
    static const char *const polls[] = {"ppoll", "Query", NULL};
    /* Nothing in a working CUDA context can be freed safely until these work again. */
    static const char *const vital[] = {"cuCtxGetCurrent", "cuCtxPushCurrent", "cuCtxSynchronize",
                                        "cuEventQuery", NULL};
    uint64_t struck = 0;
    count = is_one_of(call, polls) ? cs_min(count, MOST_POLLS) : count;
    for (uint64_t at = 0; at < count; at++) {
        struck +=
            is_due(workers) && workers_run(workers, (fault_plan){FATE_FAIL_ONCE, victim, call, at});
        struck += !is_one_of(call, vital) && is_due(workers) &&
                  workers_run(workers, (fault_plan){FATE_FAIL_ONWARD, victim, call, at});
    }
    return struck;
}

/* With a filter, fails the calls that pass it; without, `planned` happens at each step. */
static void sweep(const char *what, call_filter is_wanted, fate planned) {
    uint64_t struck = 0;
    seed_random();
    for (uint32_t which = 0; which < SCENARIOS; which++) {
        if (setting("SCENARIO", which) != which || test_on(scenarios[which]->impossible_on) ||
            (scenarios[which] == &progress_scenario) != (planned == FATE_PAUSED)) {
            continue;
        }
        worker_group workers;
        workers_open(&workers, which);
        for (uint32_t victim = 0; victim < ROLES; victim++) {
            workers_run(&workers, (fault_plan){FATE_NONE, victim});
            scoreboard counted = *board;
            for (uint32_t call = 0; is_wanted && call_name(call); call++) {
                struck += is_wanted(call) && setting("CALL", call) == call
                              ? fail_calls(&workers, victim, call, counted.calls[call])
                              : 0;
            }
            uint64_t steps = planned == FATE_CRAMPED ? MOST_DESCRIPTORS : counted.steps;
            for (uint64_t at = 0; !is_wanted && at < steps; at++) {
                struck +=
                    is_due(&workers) && workers_run(&workers, (fault_plan){planned, victim, 0, at});
            }
        }
        workers_close(&workers);
    }
    tally(what, struck);
}

static void allocations(void) {
    sweep("failed allocations", is_allocation, FATE_NONE);
}

static void messages(void) {
    sweep("failed allocations", is_message_allocation, FATE_NONE);
}

static void system_failures(void) {
    sweep("failed system calls", is_system_call, FATE_NONE);
}

static void driver_failures(void) {
    sweep("failed driver calls", is_fallible_driver_call, FATE_NONE);
}

static void sticky_errors(void) {
    sweep("sticky CUDA errors", NULL, FATE_STICKY);
}

static void descriptor_limits(void) {
    sweep("descriptor limits", NULL, FATE_CRAMPED);
}

static void deaths(void) {
    sweep("kills at a step", NULL, FATE_DIE);
}

static void stops(void) {
    sweep("stops at a step", NULL, FATE_PAUSED);
}

/* The setups between them take every path that depends on the transport. */
#define ON_DRIVER (ON_DEVICES | ON_NO_STREAM_WRITES | ON_IMPORT_FAILS)

const test_case sweep_cases[] = {
    {"sweep/allocations", allocations, ON_DRIVER | ON_HOST, LONG_LIMIT_S},
    {"sweep/messages", messages, ON_STAGED | ON_HOST, LONG_LIMIT_S},
    {"sweep/system", system_failures, ON_VMM | ON_STAGED | ON_HOST, LONG_LIMIT_S},
    {"sweep/limits", descriptor_limits, ON_VMM | ON_HOST, LONG_LIMIT_S},
    {"sweep/driver", driver_failures, ON_DRIVER, LONG_LIMIT_S},
    {"sweep/sticky", sticky_errors, ON_VMM | ON_STAGED | ON_NO_STREAM_WRITES, LONG_LIMIT_S},
    {"sweep/deaths", deaths, ON_TRANSPORTS, LONG_LIMIT_S},
    {"sweep/stops", stops, ON_TRANSPORTS, LONG_LIMIT_S},
    {NULL},
};
