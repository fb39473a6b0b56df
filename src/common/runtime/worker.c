/* A worker owns its thread and its queue. Its lock is the last in the order, and is never held
 * while a job runs. A job is in at most one queue. */
#include "runtime/worker.h"

#include <stdlib.h>

#define MESSAGE_EXPECTED_WITHIN (500 * CS_MICROSECOND)

struct cs_worker {
    const cs_device *device;
    cs_os_loop *os_loop; /* set if the thread also serves links */
    uint64_t poll_until;
    uint32_t loop_has_begun;
    uv_thread_t thread;

    uv_mutex_t lock; /* for the rest */
    uv_cond_t changed;
    cs_list jobs;
    cs_job *last_act;
    bool started;
    bool running_job;
    bool stopping;
    bool is_polling; /* the loop will look at its jobs again before it sleeps */
};

cushare_status cs_mutex_init(uv_mutex_t *lock) {
    return uv_mutex_init(lock) == 0 ? CUSHARE_OK : cs_fail_memory();
}

cushare_status cs_cond_init(uv_cond_t *condition, uv_mutex_t *lock) {
    CS_TRY(cs_mutex_init(lock));
    if (uv_cond_init(condition) != 0) {
        uv_mutex_destroy(lock);
        return cs_fail_memory();
    }
    return CUSHARE_OK;
}

bool cs_cond_wait_until(uv_cond_t *condition, uv_mutex_t *lock, uint64_t deadline) {
    uint64_t now = cushare_now_ns();
    if (deadline == CS_NEVER) {
        uv_cond_wait(condition, lock);
    } else if (now < deadline) {
        /* libuv's Windows wait takes 32 bits of milliseconds. */
        uv_cond_timedwait(condition, lock, cs_min(deadline - now, 3600 * CS_SECOND));
    }
    return now < deadline;
}

void cs_job_init(cs_job *job, void (*run)(cs_job *job)) {
    cs_list_init(&job->node);
    job->run = run;
    job->due = 0;
}

cushare_status cs_worker_create(const cs_device *device, cs_worker **worker) {
    cs_worker *made = calloc(1, sizeof *made);
    if (!made || cs_cond_init(&made->changed, &made->lock) != CUSHARE_OK) {
        free(made);
        return cs_fail_memory();
    }
    made->device = device;
    cs_list_init(&made->jobs);
    *worker = made;
    return CUSHARE_OK;
}

void cs_worker_destroy(cs_worker *worker) {
    if (worker) {
        cs_os_loop_close(worker->os_loop);
        uv_cond_destroy(&worker->changed);
        uv_mutex_destroy(&worker->lock);
        free(worker);
    }
}

cs_os_loop *cs_worker_os_loop(const cs_worker *worker) {
    return worker->os_loop;
}

/* With the lock held. Returns when the next delayed job is due. */
static uint64_t run_due_jobs(cs_worker *worker) {
    for (;;) {
        uint64_t now = cushare_now_ns();
        uint64_t next_due = CS_NEVER;
        cs_job *job = NULL;
        for (cs_list *node = worker->jobs.next; node != &worker->jobs && !job; node = node->next) {
            cs_job *candidate = CS_CONTAINER(node, cs_job, node);
            next_due = cs_min(next_due, candidate->due);
            job = candidate->due <= now ? candidate : NULL;
        }
        if (!job) {
            return next_due;
        }
        cs_list_remove(&job->node);
        worker->running_job = true;
        uv_mutex_unlock(&worker->lock);
        job->run(job);
        uv_mutex_lock(&worker->lock);
        worker->running_job = false;
        uv_cond_broadcast(&worker->changed);
    }
}

static void work(void *argument) {
    cs_worker *worker = argument;
    cs_device_guard guard = {0};
    bool entered = false;
    uv_mutex_lock(&worker->lock);
    for (;;) {
        /* If it fails, the jobs' own driver calls report that. */
        if (!entered && !cs_list_is_empty(&worker->jobs)) {
            entered = cs_device_enter(worker->device, &guard) == CUSHARE_OK;
        }
        uint64_t next_due = run_due_jobs(worker);
        if (worker->stopping) {
            break;
        }
        cs_cond_wait_until(&worker->changed, &worker->lock, next_due);
    }
    uv_mutex_unlock(&worker->lock);
    cs_device_leave(&guard);
    if (worker->last_act) {
        worker->last_act->run(worker->last_act);
    }
}

cushare_status cs_worker_start(cs_worker *worker) {
    cushare_status status = CUSHARE_OK;
    uv_mutex_lock(&worker->lock);
    if (!worker->started) {
        status = cs_os_thread_start(&worker->thread, work, worker);
        worker->started = status == CUSHARE_OK;
    }
    uv_mutex_unlock(&worker->lock);
    return status;
}

void cs_worker_expect_another(cs_worker *loop) {
    cs_store64(&loop->poll_until, cushare_now_ns() + MESSAGE_EXPECTED_WITHIN);
}

void cs_worker_expect_message(cs_worker *loop) {
    /* One that will go on polling for a good while needs no waking. */
    bool is_polling = cs_load64(&loop->poll_until) > cushare_now_ns() + MESSAGE_EXPECTED_WITHIN / 2;
    cs_worker_expect_another(loop);
    if (!is_polling) {
        cs_os_loop_wake(loop->os_loop);
    }
}

bool cs_worker_loop_has_begun(const cs_worker *worker) {
    return cs_load32(&worker->loop_has_begun) != 0;
}

static void run_loop(void *argument) {
    cs_worker *worker = argument;
    cs_store32(&worker->loop_has_begun, 1);
    for (;;) {
        uv_mutex_lock(&worker->lock);
        uint64_t next_due = run_due_jobs(worker);
        bool stopping = worker->stopping;
        worker->is_polling = cushare_now_ns() < cs_load64(&worker->poll_until);
        uv_mutex_unlock(&worker->lock);
        if (stopping) {
            return;
        }
        if (worker->is_polling) {
            cs_os_thread_yield();
            next_due = 0;
        }
        cs_os_loop_turn(worker->os_loop, next_due);
    }
}

cushare_status cs_worker_start_loop(cs_worker *worker) {
    CS_TRY(cs_os_loop_open(&worker->os_loop));
    CS_TRY(cs_os_thread_start(&worker->thread, run_loop, worker));
    worker->started = true;
    return CUSHARE_OK;
}

/* Under the lock, since the job may be the one that lets the worker be destroyed. */
static void wake_up(cs_worker *worker) {
    if (!worker->os_loop) {
        uv_cond_broadcast(&worker->changed);
    } else if (!worker->is_polling) {
        cs_os_loop_wake(worker->os_loop);
    }
}

void cs_worker_stop_itself(cs_worker *worker, cs_job *last_act) {
    uv_mutex_lock(&worker->lock);
    CS_ASSERT(worker->running_job);
    worker->last_act = last_act;
    worker->stopping = true;
    uv_mutex_unlock(&worker->lock);
}

void cs_worker_detach(cs_worker *worker) {
    cs_os_thread_detach(&worker->thread);
}

void cs_worker_stop(cs_worker *worker) {
    if (!worker || !worker->started) {
        return;
    }
    uv_mutex_lock(&worker->lock);
    worker->stopping = true;
    wake_up(worker);
    uv_mutex_unlock(&worker->lock);
    uv_thread_join(&worker->thread);
}

bool cs_worker_post_at(cs_worker *worker, cs_job *job, uint64_t due) {
    uv_mutex_lock(&worker->lock);
    bool is_new = cs_list_is_empty(&job->node);
    if (is_new) {
        cs_list_append(&worker->jobs, &job->node);
    }
    if (is_new || due < job->due) {
        job->due = due;
        wake_up(worker);
    }
    uv_mutex_unlock(&worker->lock);
    return is_new;
}

bool cs_worker_cancel(cs_worker *worker, cs_job *job) {
    uv_mutex_lock(&worker->lock);
    bool was_queued = !cs_list_is_empty(&job->node);
    cs_list_remove(&job->node);
    uv_mutex_unlock(&worker->lock);
    return was_queued;
}

typedef struct call {
    cs_job job;
    cs_worker *worker;
    void (*function)(void *argument);
    void *argument;
    bool done;
} call;

static void run_call(cs_job *job) {
    call *self = CS_CONTAINER(job, call, job);
    cs_worker *worker = self->worker;
    self->function(self->argument);
    uv_mutex_lock(&worker->lock);
    self->done = true;
    uv_mutex_unlock(&worker->lock);
}

void cs_worker_call(cs_worker *worker, void (*function)(void *argument), void *argument) {
    call self = {.worker = worker, .function = function, .argument = argument};
    cs_job_init(&self.job, run_call);
    cs_worker_post(worker, &self.job);
    uv_mutex_lock(&worker->lock);
    while (!self.done) {
        uv_cond_wait(&worker->changed, &worker->lock);
    }
    uv_mutex_unlock(&worker->lock);
}

void cs_worker_settle(cs_worker *worker, uint64_t deadline) {
    uv_mutex_lock(&worker->lock);
    while ((worker->running_job || !cs_list_is_empty(&worker->jobs)) &&
           cs_cond_wait_until(&worker->changed, &worker->lock, deadline)) {
    }
    uv_mutex_unlock(&worker->lock);
}
