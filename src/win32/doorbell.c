/* A doorbell is a manual-reset event. */
#include "native.h"
#include "pool.h"

/* CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, which older headers lack. */
#define HIGH_RESOLUTION 2
/* One place in a wait is the timer's. */
#define DIRECT_DOORBELLS (MAXIMUM_WAIT_OBJECTS - 1)

/* EVENT_BASIC_INFORMATION */
typedef struct event_facts {
    int resets_itself;
    LONG state;
} event_facts;

typedef LONG(NTAPI *query_event)(HANDLE, int, event_facts *, ULONG, ULONG *);

cushare_status cs_os_doorbell_create(cs_handle *doorbell) {
    HANDLE event = CreateEventW(NULL, TRUE, FALSE, NULL);
    *doorbell = event ? (cs_handle)event : CS_NO_HANDLE;
    return event ? CUSHARE_OK : cs_win_fail("CreateEvent", GetLastError());
}

cushare_status cs_os_doorbell_check(cs_handle doorbell) {
    event_facts facts = {0};
    query_event query = (query_event)cs_win_native()->query_event;
    if (query((HANDLE)doorbell, 0, &facts, sizeof facts, NULL) < 0 || facts.resets_itself) {
        return cs_fail(CUSHARE_PROTOCOL, "the peer's doorbell is not a manual-reset event");
    }
    return CUSHARE_OK;
}

void cs_os_doorbell_ring(cs_handle doorbell) {
    SetEvent((HANDLE)doorbell);
}

void cs_os_doorbell_clear(cs_handle doorbell) {
    ResetEvent((HANDLE)doorbell);
}

/* A wait reports only its first signalled object, so the next one starts just after that. */
static bool find_rung(const cs_handle *doorbells, size_t first, size_t count, bool *rung) {
    bool any = false;
    while (first < count) {
        DWORD batch = (DWORD)cs_min(count - first, MAXIMUM_WAIT_OBJECTS);
        DWORD index = WaitForMultipleObjects(batch, (const HANDLE *)doorbells + first, FALSE, 0);
        if (index < batch) {
            rung[first + index] = any = true;
        }
        first += index < batch ? index + 1 : batch;
    }
    return any;
}

/* An ordinary timeout is rounded up to the scheduler's tick of 15.6 ms. NULL if there is no need
 * for better, or if this Windows has nothing better. */
static HANDLE start_timer(uint64_t timeout_ns) {
    if (timeout_ns == 0 || timeout_ns >= CS_SECOND) {
        return NULL;
    }
    HANDLE timer = CreateWaitableTimerExW(NULL, NULL, HIGH_RESOLUTION, TIMER_ALL_ACCESS);
    LARGE_INTEGER due = {.QuadPart = -(LONGLONG)((timeout_ns + 99) / 100)};
    if (timer && !SetWaitableTimer(timer, &due, 0, NULL, NULL, FALSE)) {
        cs_win_close(&timer);
    }
    return timer;
}

static void nap(uint64_t timeout_ns) {
    Sleep(timeout_ns == 0 ? 0 : 1);
}

/* Returns the index of the first doorbell that is rung, or `count`. */
static size_t wait_directly(const cs_handle *doorbells, size_t count, uint64_t timeout_ns) {
    HANDLE objects[MAXIMUM_WAIT_OBJECTS];
    DWORD total = 0;
    for (; total < count; total++) {
        objects[total] = (HANDLE)doorbells[total];
    }
    DWORD timeout_ms = INFINITE;
    HANDLE timer = start_timer(timeout_ns);
    if (timer) {
        objects[total++] = timer;
    } else if (timeout_ns < (INFINITE - 1) * CS_MILLISECOND) {
        timeout_ms = (DWORD)((timeout_ns + CS_MILLISECOND - 1) / CS_MILLISECOND);
    }
    DWORD index = WAIT_TIMEOUT;
    if (total == 0) {
        Sleep(timeout_ms);
    } else {
        index = WaitForMultipleObjects(total, objects, FALSE, timeout_ms);
    }
    if (index == WAIT_FAILED) {
        nap(timeout_ns);
    }
    cs_win_close(&timer);
    return index < count ? index : count;
}

static void relay(void *any) {
    SetEvent(any);
}

/* The thread pool watches the doorbells that do not fit in one wait, and rings one that does. */
static void wait_through_pool(const cs_handle *doorbells, size_t count, uint64_t timeout_ns) {
    cs_handle direct[DIRECT_DOORBELLS];
    size_t kept = DIRECT_DOORBELLS - 1;
    size_t made = 0;
    HANDLE any = CreateEventW(NULL, TRUE, FALSE, NULL);
    cs_win_wait **waits = (cs_win_wait **)calloc(count, sizeof(cs_win_wait *));
    for (; any && waits && kept + made < count; made++) {
        if (cs_win_wait_open(relay, any, &waits[made]) != CUSHARE_OK) {
            break;
        }
        cs_win_wait_arm(waits[made], (HANDLE)doorbells[kept + made], INFINITE);
    }
    if (kept + made == count) {
        memcpy(direct, doorbells, kept * sizeof *direct);
        direct[kept] = (cs_handle)any;
        wait_directly(direct, kept + 1, timeout_ns);
    } else {
        nap(timeout_ns);
    }
    for (size_t i = 0; i < made; i++) {
        cs_win_wait_close(waits[i]);
    }
    free(waits);
    cs_win_close(&any);
}

void cs_os_doorbell_wait(const cs_handle *doorbells, size_t count, uint64_t timeout_ns,
                         bool *rung) {
    for (size_t i = 0; i < count; i++) {
        rung[i] = false;
    }
    if (count <= DIRECT_DOORBELLS) {
        size_t first = wait_directly(doorbells, count, timeout_ns);
        if (first < count) {
            rung[first] = true;
            find_rung(doorbells, first + 1, count, rung);
        }
    } else if (!find_rung(doorbells, 0, count, rung) && timeout_ns > 0) {
        wait_through_pool(doorbells, count, timeout_ns);
        find_rung(doorbells, 0, count, rung);
    }
}

/* Even a high-resolution timer is rounded up to about half a millisecond, so a nap is worth it only
 * after several of those. */
const cs_os_wait_costs cs_os_waits = {500 * CS_MICROSECOND, 250 * CS_MICROSECOND,
                                      2 * CS_MILLISECOND};
