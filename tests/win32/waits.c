/* A closed wait of the thread pool touches nothing more. */
#include "cases.h"

#include "win32/pool.h"

enum { THREADS = 4, ROUNDS = 1000 };

static void count_call(void *calls) {
    cs_add32((uint32_t *)calls, 1);
}

/* The new event is likely to get the old one's value, and any wait on it takes its signal. */
static void close_and_reuse(void *unused) {
    (void)unused;
    uint32_t calls = 0;
    for (int round = 0; round < ROUNDS; round++) {
        cs_win_wait *wait = NULL;
        HANDLE old = CreateEventW(NULL, TRUE, round % 2, NULL);
        CHECK(old);
        CHECK_OK(cs_win_wait_open(count_call, &calls, &wait));
        cs_win_wait_arm(wait, old, INFINITE);
        cs_win_wait_close(wait);
        uint32_t calls_at_close = cs_load32(&calls);
        CHECK(CloseHandle(old));

        HANDLE successor = CreateEventW(NULL, FALSE, TRUE, NULL);
        cs_os_thread_yield();
        CHECK(cs_win_is_signalled(successor));
        CHECK(CloseHandle(successor));
        CHECK_EQUAL(cs_load32(&calls), calls_at_close);
    }
}

static void closed_waits_take_no_signal(void) {
    uv_thread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        CHECK_OK(cs_os_thread_start(&threads[i], close_and_reuse, NULL));
    }
    for (size_t i = 0; i < THREADS; i++) {
        uv_thread_join(&threads[i]);
    }
}

const test_case wait_cases[] = {{"waits/closed", closed_waits_take_no_signal, ON_HOST}, {NULL}};
