/* The event loop: the thread pool waits for kernel objects, and queues their watches. libuv's loop
 * changes the whole process when it starts. Its pipes force byte mode, need a C runtime
 * descriptor, and can be written only from the loop's thread. */
#include "loop.h"

struct cs_os_loop {
    SRWLOCK lock;
    CONDITION_VARIABLE changed;
    cs_list queued;
    bool is_woken;

    /* The rest belongs to the loop's thread. */
    const cs_watch *running;
    void *to_free; /* the owner of `running`, if that has been closed */
};

void cs_watch_queue(cs_watch *watch) {
    cs_os_loop *loop = watch->loop;
    AcquireSRWLockExclusive(&loop->lock);
    if (cs_list_is_empty(&watch->queued)) {
        cs_list_append(&loop->queued, &watch->queued);
    }
    ReleaseSRWLockExclusive(&loop->lock);
    WakeConditionVariable(&loop->changed);
}

static void on_signal(void *watch) {
    cs_watch_queue(watch);
}

static void close_waits(cs_watch *watch, size_t count) {
    for (size_t i = 0; i < count; i++) {
        cs_win_wait_close(watch->waits[i]);
    }
}

cushare_status cs_watch_open(cs_watch *watch, cs_os_loop *loop, void (*ready)(cs_watch *watch)) {
    for (size_t i = 0; i < CS_COUNT(watch->waits); i++) {
        cushare_status status = cs_win_wait_open(on_signal, watch, &watch->waits[i]);
        if (status != CUSHARE_OK) {
            close_waits(watch, i);
            return status;
        }
    }
    watch->loop = loop;
    watch->ready = ready;
    cs_list_init(&watch->queued);
    return CUSHARE_OK;
}

void cs_watch_arm(cs_watch *watch, size_t index, HANDLE object, DWORD timeout_ms) {
    cs_win_wait_arm(watch->waits[index], object, timeout_ms);
}

void cs_watch_stop(cs_watch *watch) {
    if (watch->loop) {
        close_waits(watch, CS_COUNT(watch->waits));
        AcquireSRWLockExclusive(&watch->loop->lock);
        cs_list_remove(&watch->queued);
        ReleaseSRWLockExclusive(&watch->loop->lock);
    }
}

void cs_watch_close(cs_watch *watch, void *owner) {
    if (watch->loop && watch->loop->running == watch) {
        watch->loop->to_free = owner;
    } else {
        free(owner);
    }
}

cushare_status cs_os_loop_open(cs_os_loop **loop) {
    cs_os_loop *made = calloc(1, sizeof *made);
    *loop = made;
    if (!made) {
        return cs_fail_memory();
    }
    InitializeSRWLock(&made->lock);
    InitializeConditionVariable(&made->changed);
    cs_list_init(&made->queued);
    return CUSHARE_OK;
}

void cs_os_loop_close(cs_os_loop *loop) {
    free(loop);
}

void cs_os_loop_wake(cs_os_loop *loop) {
    AcquireSRWLockExclusive(&loop->lock);
    loop->is_woken = true;
    ReleaseSRWLockExclusive(&loop->lock);
    WakeConditionVariable(&loop->changed);
}

void cs_os_loop_turn(cs_os_loop *loop, uint64_t deadline) {
    DWORD timeout_ms = cs_win_milliseconds(deadline);
    AcquireSRWLockExclusive(&loop->lock);
    if (timeout_ms > 0 && !loop->is_woken && cs_list_is_empty(&loop->queued)) {
        SleepConditionVariableSRW(&loop->changed, &loop->lock, timeout_ms, 0);
    }
    loop->is_woken = false;
    /* What is queued after this mark waits for the next turn, so that jobs get theirs. */
    cs_list mark;
    cs_list_append(&loop->queued, &mark);
    for (cs_list *node; (node = cs_list_pop(&loop->queued)) != &mark;) {
        cs_watch *watch = CS_CONTAINER(node, cs_watch, queued);
        ReleaseSRWLockExclusive(&loop->lock);
        loop->running = watch;
        watch->ready(watch);
        loop->running = NULL;
        free(loop->to_free);
        loop->to_free = NULL;
        AcquireSRWLockExclusive(&loop->lock);
    }
    ReleaseSRWLockExclusive(&loop->lock);
}
