/* Counts the victim's calls, makes the chosen one fail, and knows what a process has not given
 * back. The linker sends the library's calls through the wrappers (--wrap). */
#include "scenario.h"

#include "cuda/device.h"
#include "cuda_sim.h"
#include "runtime/detour.h"
#include "wire/pages.h"

#include <cjson/cJSON.h>
#include <inttypes.h>
#include <stdlib.h>

enum { DISARMED, ARMED, STRUCK };
enum { ERROR_OUT_OF_MEMORY = 2, ERROR_ILLEGAL_ADDRESS = 700, ERROR_UNKNOWN = 999 };

#define DRIVER_NAME(member, name, older, parameters) #member,
static const char *const driver_calls[] = {CS_CU_REQUIRED(DRIVER_NAME) CS_CU_VMM(DRIVER_NAME)
                                               CS_CU_IPC(DRIVER_NAME) CS_CU_OPTIONAL(DRIVER_NAME)};

static uint32_t state;
/* Volatile, since compilers take it that malloc reads no variable. */
static CS_THREAD_LOCAL volatile bool is_in_test;
static uint32_t steps;
static uint32_t calls[MAX_CALLS];
static uint64_t driver_calls_before[MAX_CALLS];
static uint32_t blocks;
static uint32_t mappings[2]; /* of links, and of the rest */
static bool is_ruined;

static struct {
    cuda_sim_count_fn count; /* NULL unless this process uses the simulated driver */
    cuda_sim_calls_fn calls;
    cuda_sim_fail_fn fail;
    cuda_sim_stop_failing_fn stop_failing;
    cuda_sim_raise_sticky_fn raise_sticky;
} sim;

typedef struct holdings {
    test_resources resources;
    uint32_t blocks;
    cuda_sim_counts gpu;
} holdings;

static holdings at_rest;

static uint32_t count_system_calls(void) {
    uint32_t count = 0;
    while (system_calls[count]) {
        count++;
    }
    return count;
}

bool is_driver_call(uint32_t call) {
    return call >= count_system_calls();
}

const char *call_name(uint32_t call) {
    if (!is_driver_call(call)) {
        return system_calls[call];
    }
    call -= count_system_calls();
    return call < CS_COUNT(driver_calls) ? driver_calls[call] : NULL;
}

static bool is_failure(void) {
    return board->plan.fate == FATE_FAIL_ONCE || board->plan.fate == FATE_FAIL_ONWARD;
}

static bool strike(void) {
    if (!cs_replace32(&state, ARMED, STRUCK)) {
        return false;
    }
    cs_store64(&board->struck_at, cushare_now_ns());
    return true;
}

static void await_stop(void) {
    while (board->plan.fate == FATE_PAUSED && !cs_load32(&board->is_stopped)) {
        uv_sleep(1);
    }
}

static void take_step(void) {
    if (cs_add32(&steps, 1) - 1 != board->plan.at) {
        return;
    }
    if (board->plan.fate == FATE_DIE && strike()) {
        test_tell(PARENT, "now");
        os_die();
    } else if (board->plan.fate == FATE_PAUSED && strike()) {
        test_tell(PARENT, "now");
        await_stop();
    } else if (board->plan.fate == FATE_STICKY && sim.count && strike()) {
        sim.raise_sticky(ERROR_ILLEGAL_ADDRESS);
    }
}

void seams_enter(void) {
    if (cs_load32(&state) == ARMED) {
        take_step();
    }
    is_in_test = false;
}

void seams_leave(void) {
    is_in_test = true;
}

bool seam_fails(const char *name) {
    if (cs_load32(&state) == DISARMED || is_in_test) {
        return false;
    }
    uint32_t call = 0;
    while (strcmp(system_calls[call], name) != 0) {
        call++;
    }
    /* No peer can tell one of a message's many allocations from the next. */
    if (strcmp(name, "cJSON") != 0) {
        is_in_test = true;
        take_step();
        is_in_test = false;
    }
    uint64_t number = cs_add32(&calls[call], 1) - 1;
    const fault_plan *planned = &board->plan;
    if (!is_failure() || call != planned->call || number < planned->at) {
        return false;
    }
    return strike() || planned->fate == FATE_FAIL_ONWARD;
}

static uint64_t count_calls(uint32_t call) {
    if (!is_driver_call(call)) {
        return cs_load32(&calls[call]);
    }
    return sim.calls ? sim.calls(call_name(call)) - driver_calls_before[call] : 0;
}

bool seams_have_struck(void) {
    const fault_plan *planned = &board->plan;
    if (is_failure() && count_calls(planned->call) > planned->at) {
        strike();
    }
    return cs_load32(&state) == STRUCK;
}

void seams_arm(void) {
    cs_store32(&steps, 0);
    for (uint32_t call = 0; call_name(call); call++) {
        CHECK(call < MAX_CALLS);
        cs_store32(&calls[call], 0);
        driver_calls_before[call] += count_calls(call);
    }
    const fault_plan *planned = &board->plan;
    if (is_failure() && is_driver_call(planned->call)) {
        const char *name = call_name(planned->call);
        /* The library treats running out of memory apart from other failures. */
        bool allocates = strstr(name, "Alloc") || strstr(name, "Create");
        sim.fail(name, allocates && planned->at % 2 ? ERROR_OUT_OF_MEMORY : ERROR_UNKNOWN,
                 planned->at, planned->fate == FATE_FAIL_ONCE);
    }
    cs_store32(&state, ARMED);
    if (planned->fate == FATE_CRAMPED && strike()) {
        os_limit_descriptors(planned->at);
    }
}

void seams_disarm(void) {
    if (cs_load32(&state) == DISARMED) {
        return;
    }
    seams_have_struck();
    if (!cs_replace32(&state, ARMED, DISARMED)) {
        while (board->plan.fate == FATE_DIE) {
            uv_sleep(1000);
        }
        await_stop();
        is_ruined = board->plan.fate == FATE_STICKY;
        cs_store32(&state, DISARMED);
    }
    if (board->plan.fate == FATE_CRAMPED) {
        os_limit_descriptors(256);
    }
    board->steps = cs_load32(&steps);
    for (uint32_t call = 0; call_name(call); call++) {
        board->calls[call] = count_calls(call);
    }
    if (sim.count) {
        sim.stop_failing();
    }
}

void *seam_count_block(void *block) {
    cs_add32(&blocks, block != NULL);
    return block;
}

void seam_forget_block(const void *block) {
    cs_add32(&blocks, -(block != NULL));
}

/* On Windows each link has one, and an open context keeps some links for later. */
static uint32_t *count_of_mappings(uint64_t bytes) {
    bool is_region = bytes % (64 * CS_KIB) == 0;
    return &mappings[is_region || bytes == sizeof(cs_reader_page) ||
                     bytes == sizeof(cs_owner_page) || bytes == sizeof(cs_activity_page)];
}

static uint64_t last_reader_page, last_activity_page;

void *seam_last_reader_page(void) {
    return cs_device_pointer(cs_load64(&last_reader_page));
}

void *seam_last_activity_page(void) {
    return cs_device_pointer(cs_load64(&last_activity_page));
}

cushare_status __real_cs_os_memory_map(cs_handle, uint64_t, unsigned, void **);
cushare_status __wrap_cs_os_memory_map(cs_handle memory, uint64_t bytes, unsigned flags,
                                       void **address);
cushare_status __wrap_cs_os_memory_map(cs_handle memory, uint64_t bytes, unsigned flags,
                                       void **address) {
    *address = NULL;
    if (seam_fails("cs_os_memory_map")) {
        return cs_fail_memory();
    }
    CS_TRY(__real_cs_os_memory_map(memory, bytes, flags, address));
    cs_add32(count_of_mappings(bytes), 1);
    if (bytes == sizeof(cs_reader_page) && !(flags & CS_MEMORY_READ_ONLY)) {
        cs_store64(&last_reader_page, cs_device_address(*address));
    } else if (bytes == sizeof(cs_activity_page)) {
        cs_store64(&last_activity_page, cs_device_address(*address));
    }
    return CUSHARE_OK;
}

void __real_cs_os_memory_unmap(void *, uint64_t);
void __wrap_cs_os_memory_unmap(void *address, uint64_t bytes);
void __wrap_cs_os_memory_unmap(void *address, uint64_t bytes) {
    __real_cs_os_memory_unmap(address, bytes);
    cs_add32(count_of_mappings(bytes), -(address != NULL));
}

static holdings count_holdings(bool everything) {
    holdings now = {.blocks = cs_load32(&blocks)};
    if (everything) {
        now.resources = test_count_resources();
    }
    if (sim.count) {
        sim.count(&now.gpu);
    }
    return now;
}

static void *allocate_json(size_t bytes) {
    if (seam_fails("cJSON")) {
        return NULL;
    }
    bool was_in_test = is_in_test;
    is_in_test = true;
    void *block = malloc(bytes);
    is_in_test = was_in_test;
    return block;
}

static void free_json(void *block) {
    free(block);
}

#define FIND_HOOK(name) (sim.name = (cuda_sim_##name##_fn)test_driver_function("cuda_sim_" #name))

void seams_prepare(void) {
    is_in_test = true;
    cJSON_InitHooks(&(cJSON_Hooks){allocate_json, free_json});
    if (my.stream && !test_on_real_gpu()) {
        FIND_HOOK(count);
        FIND_HOOK(calls);
        FIND_HOOK(fail);
        FIND_HOOK(stop_failing);
        FIND_HOOK(raise_sticky);
    }
    at_rest = count_holdings(true);
    at_rest.resources.handles += os_spare_resources.handles;
    at_rest.resources.threads += os_spare_resources.threads;
}

static void add_leak(char *text, size_t size, const char *what, int64_t now, int64_t before) {
    if (now > before) {
        cs_append(text, size, " %" PRId64 " %s", now - before, what);
    }
}

#define LEAK(what, field) add_leak(text, size, what, (int64_t)now.field, (int64_t)at_rest.field)

static void find_leaks(bool everything, char *text, size_t size) {
    holdings now = count_holdings(everything);
    /* An open context keeps its detour, if it has made one. */
    if (!everything &&
        now.gpu.device_bytes == at_rest.gpu.device_bytes + 2 * CS_DETOUR_TRIAL_BYTES) {
        now.gpu.device_bytes = at_rest.gpu.device_bytes;
    }
    add_leak(text, size, "mappings", cs_load32(&mappings[1]), 0);
    add_leak(text, size, "mappings of links", everything ? cs_load32(&mappings[0]) : 0, 0);
    /* A ruined CUDA context frees nothing, and a real driver keeps threads and handles. */
    if (!is_ruined) {
        LEAK("GPU bytes", gpu.device_bytes);
        LEAK("GPU mappings", gpu.mappings);
        LEAK("address ranges", gpu.reservations);
        LEAK("GPU handles", gpu.handles);
        LEAK("pinned ranges", gpu.registrations);
    }
    if (everything && !is_ruined) {
        LEAK("streams", gpu.streams);
        LEAK("events", gpu.events);
        LEAK("holds on the primary context", gpu.primary_retains);
    }
    if (everything && !test_on_real_gpu()) {
        LEAK("heap blocks", blocks);
    }
    if (everything && !is_ruined && !test_on_real_gpu()) {
        LEAK("handles", resources.handles);
        LEAK("threads", resources.threads);
    }
}

void seams_check_returned(bool everything) {
    for (uint64_t deadline = cs_deadline((int64_t)setting("LEAK_MS", PATIENT_MS));; uv_sleep(1)) {
        char leaks[512] = "";
        find_leaks(everything, leaks, sizeof leaks);
        if (!leaks[0]) {
            return;
        }
        if (cushare_now_ns() > deadline) {
            test_fail(TEST_HERE, "role %u keeps%s, with its context %s", (unsigned)my.role, leaks,
                      everything ? "closed" : "open");
        }
    }
}
