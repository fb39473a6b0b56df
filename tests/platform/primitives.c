/* Memory, doorbells and threads. */
#include "rig.h"

static void memory_is_shared_and_zeroed(void) {
    const uint64_t bytes = 9 * CS_MIB + 1;
    cs_handle memory;
    cs_handle copy;
    void *first;
    void *second;
    CHECK_OK(cs_os_memory_create(bytes, 0, &memory));
    CHECK_OK(cs_os_handle_duplicate(memory, &copy));
    CHECK_OK(cs_os_memory_map(memory, bytes, CS_MEMORY_POPULATE, &first));
    cs_os_handle_close(&memory);
    CHECK_EQUAL(memory, CS_NO_HANDLE);
    cs_os_handle_close(&memory);
    CHECK_OK(cs_os_memory_map(copy, bytes, CS_MEMORY_READ_ONLY | CS_MEMORY_POPULATE, &second));
    cs_os_handle_close(&copy);

    const volatile char *last = (const char *)second + bytes - 1;
    CHECK_EQUAL(*last, 0);
    ((volatile char *)first)[bytes - 1] = 42;
    cs_os_memory_unmap(first, bytes);
    CHECK_EQUAL(*last, 42);
    cs_os_memory_unmap(second, bytes);
}

/* Every check for leaks rests on this count. */
static void a_handle_above_a_gap_is_counted(void) {
    cs_handle memory;
    cs_handle copies[600];
    CHECK_OK(cs_os_memory_create(1, 0, &memory));
    int64_t before = test_count_resources().handles;
    for (size_t i = 0; i < CS_COUNT(copies); i++) {
        CHECK_OK(cs_os_handle_duplicate(memory, &copies[i]));
    }
    for (size_t i = 0; i < CS_COUNT(copies); i++) {
        if (i == CS_COUNT(copies) - 1) {
            CHECK_EQUAL(test_count_resources().handles, before + 1);
        }
        cs_os_handle_close(&copies[i]);
    }
    CHECK_EQUAL(test_count_resources().handles, before);
    cs_os_handle_close(&memory);
}

static void memory_from_a_peer_is_checked(void) {
    cs_handle memory;
    cs_handle doorbell;
    void *address;
    CHECK_OK(cs_os_memory_create(CS_MIB, CS_MEMORY_SPARSE, &memory));
    CHECK_OK(cs_os_doorbell_create(&doorbell));
    CHECK_FAILS(cs_os_memory_map(memory, 2 * CS_MIB, 0, &address), CUSHARE_PROTOCOL, "");
    CHECK_FAILS(cs_os_memory_map(doorbell, 1, 0, &address), CUSHARE_PROTOCOL, "");
    CHECK_FAILS(cs_os_doorbell_check(memory), CUSHARE_PROTOCOL, "");
    CHECK_OK(cs_os_doorbell_check(doorbell));
    cs_os_handle_close(&memory);
    cs_os_handle_close(&doorbell);
}

static void memory_beyond_the_machine_is_refused(void) {
    cs_handle memory;
    if (uv_get_total_memory() > CUSHARE_MAX_BYTES / 4) {
        test_skip("this machine might have that much");
    }
    CHECK_FAILS(cs_os_memory_create(CUSHARE_MAX_BYTES, 0, &memory), CUSHARE_OUT_OF_MEMORY, "");
}

static bool is_rung(cs_handle doorbell) {
    bool rung;
    cs_os_doorbell_wait(&doorbell, 1, 0, &rung);
    return rung;
}

static void doorbell_stays_rung_until_cleared(void) {
    cs_handle doorbell;
    CHECK_OK(cs_os_doorbell_create(&doorbell));
    CHECK_OK(cs_os_doorbell_check(doorbell));
    cs_os_doorbell_clear(doorbell);
    CHECK(!is_rung(doorbell));
    cs_os_doorbell_ring(doorbell);
    cs_os_doorbell_ring(doorbell);
    CHECK(is_rung(doorbell) && is_rung(doorbell) && test_poll(doorbell, 0));
    cs_os_doorbell_clear(doorbell);
    CHECK(!is_rung(doorbell) && !test_poll(doorbell, 0));
    cs_os_handle_close(&doorbell);
}

static void ring_soon(void *doorbell) {
    cs_os_doorbell_wait(NULL, 0, 20 * CS_MILLISECOND, NULL);
    cs_os_doorbell_ring(*(cs_handle *)doorbell);
}

static void doorbell_wakes_a_wait_on_the_most(void) {
    enum { DISTINCT = 200, CHOSEN = 131 };
    static cs_handle doorbells[CS_MAX_DOORBELLS];
    static bool rung[CS_MAX_DOORBELLS];
    for (size_t i = DISTINCT; i-- > 0;) {
        CHECK_OK(cs_os_doorbell_create(&doorbells[i]));
    }
    for (size_t i = DISTINCT; i < CS_MAX_DOORBELLS; i++) {
        doorbells[i] = doorbells[i % DISTINCT];
    }
    uv_thread_t ringer;
    CHECK_OK(cs_os_thread_start(&ringer, ring_soon, &doorbells[CHOSEN]));
    do {
        cs_os_doorbell_wait(doorbells, CS_MAX_DOORBELLS, CS_NEVER, rung);
    } while (!rung[CHOSEN]);
    uv_thread_join(&ringer);
    cs_os_doorbell_wait(doorbells, CS_MAX_DOORBELLS, 0, rung);
    for (size_t i = 0; i < CS_MAX_DOORBELLS; i++) {
        CHECK_EQUAL(rung[i], i % DISTINCT == CHOSEN);
    }
    for (size_t i = 0; i < DISTINCT; i++) {
        cs_os_handle_close(&doorbells[i]);
    }
}

/* A wait may end early, but one that never slept would turn a back-off into a spin. */
static void doorbell_waits_sleep(void) {
    uint64_t start = cushare_now_ns();
    for (int i = 0; i < 100; i++) {
        cs_os_doorbell_wait(NULL, 0, 200 * CS_MICROSECOND, NULL);
    }
    CHECK(cushare_now_ns() - start >= 10 * CS_MILLISECOND);
}

static uint32_t counted;

static void count_under_the_lock(void *done) {
    for (int i = 0; i < 1000; i++) {
        cs_os_global_lock();
        counted++;
        cs_os_global_unlock();
    }
    cs_add32((uint32_t *)done, 1);
}

static void detached_threads_share_the_lock(void) {
    static uint32_t done;
    for (int i = 0; i < 4; i++) {
        uv_thread_t thread;
        CHECK_OK(cs_os_thread_start(&thread, count_under_the_lock, &done));
        cs_os_thread_detach(&thread);
        cs_os_thread_yield();
    }
    EVENTUALLY(cs_load32(&done) == 4);
    CHECK_EQUAL(counted, 4000);
}

static void loops_wake_and_leave_nothing(void) {
    rig_close(rig_open(false));
    test_resources before = test_count_resources();
    for (int i = 0; i < 20; i++) {
        rig *self = rig_open(false);
        for (int turn = 0; turn < 2; turn++) {
            cs_os_loop_wake(self->loop);
            cs_os_loop_turn(self->loop, CS_NEVER);
        }
        cs_os_loop_turn(self->loop, cs_deadline(1));
        rig_close(self);
    }
    CHECK_FLAT(before);
}

const test_case primitive_cases[] = {
    {"memory/shared-and-zeroed", memory_is_shared_and_zeroed, ON_HOST},
    {"memory/handles-are-counted", a_handle_above_a_gap_is_counted, ON_HOST},
    {"memory/from-a-peer", memory_from_a_peer_is_checked, ON_HOST},
    {"memory/too-much", memory_beyond_the_machine_is_refused, ON_HOST},
    {"doorbell/stays-rung", doorbell_stays_rung_until_cleared, ON_HOST},
    {"doorbell/the-most", doorbell_wakes_a_wait_on_the_most, ON_HOST},
    {"doorbell/sleeps", doorbell_waits_sleep, ON_HOST},
    {"thread/detached", detached_threads_share_the_lock, ON_HOST},
    {"thread/loops", loops_wake_and_leave_nothing, ON_HOST},
    {NULL}};
