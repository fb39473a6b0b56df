/* A monitor owns a lock and a doorbell, and knows who sleeps on it. The pages in its list are
 * armed exactly while it has sleepers, and it is `ringing` only while it has some. */
#include "runtime/wait.h"
#include "base/interrupt_check.h"

#include <stdlib.h>

#define SHORTEST_SPIN (2 * CS_MICROSECOND)
#define YIELD_EVERY (20 * CS_MICROSECOND)
#define LONGEST_NAP (2 * CS_MILLISECOND)
#define PING_EVERY (100 * CS_MILLISECOND)

enum { CHECKS_PER_CLOCK = 16, MOST_SLOW_YIELDS = 8, FEW_WAITERS = 8, LOCK_ATTEMPTS = 100 };

/* What recent waits were like, which decides whether the next one spins. */
typedef struct cs_pace {
    uint64_t recent_ns[3]; /* by cs_progress */
    uint32_t crowded_waits;
    uint32_t slow_yields; /* in a row */
} cs_pace;

struct cs_monitor {
    uint32_t references;
    cs_handle doorbell;
    uv_mutex_t lock; /* for the rest */
    cs_list pages;
    uint32_t armings;
    uint32_t sleepers;
    bool ringing; /* it has rung, and the last sleeper to wake will clear it */
    cs_pace pace;
};

cushare_status cs_monitor_create_polled(cs_monitor **monitor) {
    cs_monitor *made = calloc(1, sizeof *made);
    if (!made || cs_mutex_init(&made->lock) != CUSHARE_OK) {
        free(made);
        return cs_fail_memory();
    }
    made->references = 1;
    made->doorbell = CS_NO_HANDLE;
    cs_list_init(&made->pages);
    *monitor = made;
    return CUSHARE_OK;
}

cushare_status cs_monitor_create(cs_monitor **monitor) {
    cs_monitor *made = NULL;
    CS_TRY(cs_monitor_create_polled(&made));
    cushare_status status = cs_os_doorbell_create(&made->doorbell);
    if (status != CUSHARE_OK) {
        cs_monitor_unref(made);
        return status;
    }
    *monitor = made;
    return CUSHARE_OK;
}

cs_monitor *cs_monitor_ref(cs_monitor *monitor) {
    cs_add32(&monitor->references, 1);
    return monitor;
}

void cs_monitor_unref(cs_monitor *monitor) {
    if (monitor && cs_add32(&monitor->references, -1) == 0) {
        CS_ASSERT(monitor->sleepers == 0 && !monitor->ringing);
        cs_os_handle_close(&monitor->doorbell);
        uv_mutex_destroy(&monitor->lock);
        free(monitor);
    }
}

cs_handle cs_monitor_doorbell(const cs_monitor *monitor) {
    return monitor->doorbell;
}

/* A spinning waiter meets the thread that brings its news here. Either holds the lock for far less
 * time than a sleep in the kernel would take. */
void cs_monitor_lock(cs_monitor *monitor) {
    for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
        if (uv_mutex_trylock(&monitor->lock) == 0) {
            return;
        }
        cs_pause();
    }
    uv_mutex_lock(&monitor->lock);
}

void cs_monitor_unlock(cs_monitor *monitor) {
    uv_mutex_unlock(&monitor->lock);
}

void cs_monitor_arm_in(cs_monitor *monitor, cs_armed_page *page, cs_signals *signals) {
    page->signals = signals;
    cs_list_append(&monitor->pages, &page->node);
    if (monitor->sleepers) {
        cs_bell_arm(signals, &monitor->armings);
    } else {
        cs_bell_disarm(signals);
    }
}

void cs_monitor_leave_armed(cs_monitor *monitor, cs_armed_page *page) {
    cs_list_remove(&page->node);
    cs_bell_arm(page->signals, &monitor->armings);
}

void cs_monitor_forget(cs_armed_page *page) {
    cs_list_remove(&page->node);
}

void cs_monitor_wake(cs_monitor *monitor) {
    if (monitor->sleepers && !monitor->ringing) {
        monitor->ringing = true;
        cs_os_doorbell_ring(monitor->doorbell);
    }
}

typedef struct waiting {
    cs_waiter *waiters;
    size_t count;
    size_t first;
    size_t ready; /* on success its lock is held, and else no lock is */
    cs_pace pace;
    bool may_spin;
    uint64_t deadline;
    uint64_t wake_by;
    cs_handle *doorbells; /* two for each waiter */
    bool *rung;
} waiting;

static void lock(const cs_waiter *waiter) {
    if (waiter->monitor) {
        cs_monitor_lock(waiter->monitor);
    }
}

static void unlock(const cs_waiter *waiter) {
    if (waiter->monitor) {
        cs_monitor_unlock(waiter->monitor);
    }
}

static bool has_doorbell(const cs_waiter *waiter) {
    return waiter->monitor && waiter->monitor->doorbell != CS_NO_HANDLE;
}

static cs_progress check_one(cs_waiter *waiter) {
    waiter->outcome = CUSHARE_OK;
    waiter->recheck_at = CS_NEVER;
    if (!waiter->ignores_interrupt && cs_check_interrupt(waiter->context) != CUSHARE_OK) {
        waiter->progress = cs_waiter_end(waiter, CUSHARE_INTERRUPTED);
    } else {
        waiter->progress = waiter->check(waiter);
    }
    if (waiter->progress == CS_IDLE && waiter->monitor && !has_doorbell(waiter)) {
        waiter->progress = CS_BUSY;
    }
    return waiter->progress;
}

static cs_progress check_all(waiting *wait) {
    cs_progress nearest = CS_IDLE;
    wait->wake_by = CS_NEVER;
    for (size_t i = 0, at = wait->first; i < wait->count; i++) {
        cs_waiter *waiter = &wait->waiters[at];
        lock(waiter);
        if (check_one(waiter) == CS_READY) {
            wait->ready = at;
            return CS_READY;
        }
        unlock(waiter);
        nearest = cs_progress_either(nearest, waiter->progress);
        wait->wake_by = cs_min(wait->wake_by, waiter->recheck_at);
        wait->deadline = cs_max(wait->deadline, waiter->grace_until);
        at = at + 1 < wait->count ? at + 1 : 0;
    }
    return nearest;
}

/* Several threads may sleep on one doorbell. It stays rung until all have woken, so none misses
 * it; until then nobody else may join them. */
static bool join_sleepers(cs_monitor *monitor) {
    if (monitor->ringing) {
        return false;
    }
    monitor->sleepers++;
    CS_LIST_EACH(node, &monitor->pages) {
        cs_bell_arm(CS_CONTAINER(node, cs_armed_page, node)->signals, &monitor->armings);
    }
    return true;
}

static void leave_sleepers(cs_monitor *monitor, bool rung) {
    monitor->ringing = monitor->ringing || rung;
    if (--monitor->sleepers > 0) {
        return;
    }
    CS_LIST_EACH(node, &monitor->pages) {
        cs_bell_disarm(CS_CONTAINER(node, cs_armed_page, node)->signals);
    }
    if (monitor->ringing) {
        cs_os_doorbell_clear(monitor->doorbell);
        monitor->ringing = false;
    }
}

/* Sleeps until a doorbell rings or `until`, unless a last look finds that things have moved.
 * A lone waiter's check may take what it finds, so its success there ends the wait: this then
 * returns true, with the lock held. */
static bool sleep_once(waiting *wait, uint64_t until) {
    size_t joined = 0;
    size_t count = 0;
    bool may_sleep = true;
    while (joined < wait->count && may_sleep) {
        cs_waiter *waiter = &wait->waiters[joined];
        if (has_doorbell(waiter)) {
            cs_progress before = waiter->progress;
            lock(waiter);
            if (!join_sleepers(waiter->monitor)) {
                unlock(waiter);
                may_sleep = false;
                cs_os_thread_yield();
                break;
            }
            waiter->will_sleep = true;
            may_sleep = check_one(waiter) >= before;
            waiter->will_sleep = false;
            if (wait->count == 1 && waiter->progress == CS_READY) {
                leave_sleepers(waiter->monitor, false);
                return true;
            }
            unlock(waiter);
            until = cs_min(until, waiter->recheck_at);
            wait->rung[count] = false;
            wait->doorbells[count++] = waiter->monitor->doorbell;
        }
        joined++;
    }
    if (may_sleep) {
        for (size_t i = 0; i < wait->count; i++) {
            const cs_waiter *waiter = &wait->waiters[i];
            cs_handle bell = waiter->context->interrupt_bell;
            if (!waiter->ignores_interrupt && (count == 0 || wait->doorbells[count - 1] != bell)) {
                wait->doorbells[count++] = bell;
            }
        }
        uint64_t timeout = until == CS_NEVER ? CS_NEVER : until - cs_min(until, cushare_now_ns());
        cs_os_doorbell_wait(wait->doorbells, count, timeout, wait->rung);
    }
    for (size_t i = 0, at = 0; i < joined; i++) {
        cs_waiter *waiter = &wait->waiters[i];
        if (has_doorbell(waiter)) {
            lock(waiter);
            leave_sleepers(waiter->monitor, wait->rung[at++]);
            unlock(waiter);
        }
    }
    return false;
}

bool cs_ping_is_due(uint64_t *last) {
    uint64_t now = cushare_now_ns();
    bool is_due = now - *last >= PING_EVERY - PING_EVERY / 10;
    *last = is_due ? now : *last;
    return is_due;
}

static void ping(waiting *wait) {
    for (size_t i = 0; i < wait->count; i++) {
        cs_waiter *waiter = &wait->waiters[i];
        if (waiter->ping) {
            lock(waiter);
            waiter->ping(waiter);
            unlock(waiter);
        }
    }
}

/* A yield that takes long gave the core to another thread, perhaps the very peer that this one
 * is waiting for. From the second in a row, waits sleep at once, for longer each time. */
static uint64_t yield(cs_pace *pace, uint64_t now) {
    cs_os_thread_yield();
    uint64_t after = cushare_now_ns();
    bool was_slow = after - now > YIELD_EVERY / 2;
    pace->slow_yields = was_slow ? (uint32_t)cs_min(pace->slow_yields + 1, MOST_SLOW_YIELDS) : 0;
    if (pace->slow_yields >= 2) {
        pace->crowded_waits = 1U << pace->slow_yields;
    }
    return after;
}

static uint64_t spin_end(const waiting *wait, cs_progress phase, uint64_t phase_began) {
    uint64_t limit = phase == CS_BUSY ? cs_os_waits.busy_spin_ns : cs_os_waits.idle_spin_ns;
    if (!wait->may_spin || wait->pace.crowded_waits) {
        return 0;
    }
    return cs_max(phase_began + (wait->pace.recent_ns[phase] <= limit ? limit : SHORTEST_SPIN),
                  wait->waiters->spin_until);
}

static void end_phase(cs_pace *pace, cs_progress phase, uint64_t duration) {
    /* Capped, so that one long pause is soon forgotten. */
    pace->recent_ns[phase] =
        (pace->recent_ns[phase] + cs_min(duration, 4 * cs_os_waits.busy_spin_ns)) / 2;
}

static cushare_status run(waiting *wait, cs_progress phase) {
    uint64_t now = cushare_now_ns();
    uint64_t phase_began = now;
    uint64_t yield_at = now + YIELD_EVERY;
    uint64_t ping_at = now + PING_EVERY;
    wait->pace.crowded_waits -= wait->pace.crowded_waits > 0;
    while (now < wait->deadline) {
        CS_TRY(cs_interrupt_check_ask(now));
        int checks = 1;
        if (now < spin_end(wait, phase, phase_began)) {
            checks = CHECKS_PER_CLOCK;
            if (now >= yield_at) {
                yield_at = yield(&wait->pace, now) + YIELD_EVERY;
            }
        } else {
            uint64_t until =
                cs_min(cs_min(wait->deadline, wait->wake_by), cs_interrupt_check_due(now));
            if (phase == CS_BUSY) {
                uint64_t nap = cs_max(cs_os_waits.shortest_nap_ns, (now - phase_began) / 256);
                until = cs_min(until, now + cs_min(nap, LONGEST_NAP));
            }
            if (sleep_once(wait, until)) {
                end_phase(&wait->pace, phase, now - phase_began);
                return CUSHARE_OK;
            }
            now = cushare_now_ns();
        }
        cs_progress progress = check_all(wait);
        while (--checks > 0 && progress == phase) {
            cs_pause();
            progress = check_all(wait);
        }
        if (progress != phase) {
            end_phase(&wait->pace, phase, now - phase_began);
            phase = progress;
            phase_began = now;
        }
        if (progress == CS_READY) {
            return CUSHARE_OK;
        }
        now = cushare_now_ns();
        if (phase == CS_BUSY && now >= ping_at) {
            ping(wait);
            ping_at = now + PING_EVERY;
        }
    }
    if (now > phase_began) {
        end_phase(&wait->pace, phase, now - phase_began);
    }
    ping(wait);
    return CUSHARE_TIMEOUT;
}

/* For waits that have no one monitor to remember them. */
static CS_THREAD_LOCAL cs_pace thread_pace;

cushare_status cs_wait(cs_waiter *waiter, uint64_t deadline) {
    if (check_one(waiter) == CS_READY) {
        return waiter->outcome;
    }
    cs_handle doorbells[2];
    bool rung[2];
    cs_pace *pace = waiter->monitor ? &waiter->monitor->pace : &thread_pace;
    waiting wait = {.waiters = waiter,
                    .count = 1,
                    .pace = *pace,
                    .may_spin = true,
                    .deadline = cs_max(deadline, waiter->grace_until),
                    .wake_by = waiter->recheck_at,
                    .doorbells = doorbells,
                    .rung = rung};
    unlock(waiter);
    cushare_status status = run(&wait, waiter->progress);
    if (status != CUSHARE_OK) {
        lock(waiter);
    }
    *pace = wait.pace;
    return status == CUSHARE_OK ? waiter->outcome : status;
}

cushare_status cs_wait_several(cs_waiter *waiters, size_t count, size_t first, bool may_spin,
                               uint64_t deadline, size_t *index) {
    cs_handle few_doorbells[2 * FEW_WAITERS];
    bool few_rung[2 * FEW_WAITERS];
    waiting wait = {.waiters = waiters,
                    .count = count,
                    .first = first,
                    .pace = thread_pace,
                    .may_spin = may_spin,
                    .deadline = deadline,
                    .doorbells = few_doorbells,
                    .rung = few_rung};
    cs_progress progress = check_all(&wait);
    if (progress != CS_READY) {
        cs_handle *many = NULL;
        if (count > FEW_WAITERS) {
            many = malloc(2 * count * (sizeof(cs_handle) + sizeof(bool)));
            if (!many) {
                return cs_fail_memory();
            }
            wait.doorbells = many;
            wait.rung = (bool *)(many + 2 * count);
        }
        cushare_status status = run(&wait, progress);
        thread_pace = wait.pace;
        free(many);
        CS_TRY(status);
    }
    unlock(&waiters[wait.ready]);
    *index = wait.ready;
    return CUSHARE_OK;
}

cushare_status cs_sleep_until(cushare_context *context, uint64_t deadline) {
    for (uint64_t now = cushare_now_ns(); now < deadline; now = cushare_now_ns()) {
        CS_TRY(cs_check_interrupt(context));
        CS_TRY(cs_interrupt_check_ask(now));
        bool rung;
        cs_os_doorbell_wait(&context->interrupt_bell, 1,
                            cs_min(deadline, cs_interrupt_check_due(now)) - now, &rung);
    }
    return cs_check_interrupt(context);
}
