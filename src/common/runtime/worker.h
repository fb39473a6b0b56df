/* Threads that run jobs: plain workers, and the loop that also serves links. A job lives inside
 * its owner, so posting one cannot fail, and neither can cleaning up. */
#ifndef CS_WORKER_H
#define CS_WORKER_H

#include "base/list.h"
#include "cuda/device.h"
#include "platform.h"

typedef struct cs_job {
    cs_list node;
    void (*run)(struct cs_job *job); /* may free the job, or post it again */
    uint64_t due;
} cs_job;

typedef struct cs_worker cs_worker;

void cs_job_init(cs_job *job, void (*run)(cs_job *job));

/* `device` is current while its jobs run. */
cushare_status cs_worker_create(const cs_device *device, cs_worker **worker);
/* Does nothing if the thread runs already. */
cushare_status cs_worker_start(cs_worker *worker);
/* The same, for a thread that turns an OS loop between its jobs. */
cushare_status cs_worker_start_loop(cs_worker *worker);
/* Whether that thread has begun to run. */
bool cs_worker_loop_has_begun(const cs_worker *worker);
cs_os_loop *cs_worker_os_loop(const cs_worker *worker);

/* Waits for the jobs that are due, and for the thread. This and the next take NULL. */
void cs_worker_stop(cs_worker *worker);
void cs_worker_destroy(cs_worker *worker);
/* From one of its jobs: the thread ends after those that are due, and `last_act` is the last that
 * it does. Then someone must call cs_worker_stop(), or `last_act` cs_worker_detach(). */
void cs_worker_stop_itself(cs_worker *worker, cs_job *last_act);
void cs_worker_detach(cs_worker *worker);

/* Jobs that are due run in the order posted. Returns false if the job was queued already; it
 * then runs at the earlier of the two times. A loop keeps time only to a tick of the OS. */
bool cs_worker_post_at(cs_worker *worker, cs_job *job, uint64_t due);
/* Keeps a loop from sleeping for a moment, because a message is expected. Waking a thread can
 * take longer than all the rest of a request. */
void cs_worker_expect_message(cs_worker *loop);
/* The same on the loop's own thread, which is awake. */
void cs_worker_expect_another(cs_worker *loop);
/* Returns whether the job was still queued. From another thread, it may be running. */
bool cs_worker_cancel(cs_worker *worker, cs_job *job);
/* Runs a function on the worker, and waits for it. Hold no lock that the worker may need. */
void cs_worker_call(cs_worker *worker, void (*function)(void *argument), void *argument);
/* Waits until no job is queued or running, or until the deadline. */
void cs_worker_settle(cs_worker *worker, uint64_t deadline);

static inline bool cs_worker_post(cs_worker *worker, cs_job *job) {
    return cs_worker_post_at(worker, job, 0);
}

/* When to look again at GPU work that has been awaited since `since`. */
static inline uint64_t cs_poll_again_at(uint64_t since) {
    uint64_t now = cushare_now_ns();
    return now + cs_min(50 * CS_MICROSECOND + (now - since) / 8, 20 * CS_MILLISECOND);
}

/* Waits on a condition; false once the deadline has passed. */
bool cs_cond_wait_until(uv_cond_t *condition, uv_mutex_t *lock, uint64_t deadline);
cushare_status cs_mutex_init(uv_mutex_t *lock);
cushare_status cs_cond_init(uv_cond_t *condition, uv_mutex_t *lock);

#endif
