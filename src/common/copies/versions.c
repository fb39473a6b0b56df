/* A reader claims the newest copy, fences, and checks that it is still the newest. The writer takes
 * a copy that is not the newest, fences, and checks the claims. So no copy is written while it is
 * read.
 *
 * A release takes effect on the holder's worker, once the GPU has got there. Until all have landed
 * the claim stays, and the window does not change. What changes is under the monitor's lock. */
#include "copies/versions.h"
#include "base/text.h"
#include "session/link.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define NOTHING UINT64_MAX

typedef enum access_state { UNACQUIRED, CHANGING, READING, WRITING } access_state;

/* A release that waits for the GPU. */
typedef struct landing {
    cs_job job;
    cs_versions *versions;
    void *event; /* NULL: the whole CUDA context */
    bool publishes;
    uint64_t since;
} landing;

struct cs_versions {
    cs_holder *holder;
    cushare_waitable *waitable;
    uint32_t references; /* the handle, and each landing */
    access_state state;
    uint64_t shown;    /* as the page's `newest`: what the window holds, or NOTHING */
    uint64_t target;   /* likewise, what the write will be */
    uint64_t acquired; /* the last version read, plus one */
    /* For a writer's errors: the version in each copy, plus one, or 0 for an earlier writer's. */
    uint64_t in_copy[CUSHARE_MAX_COPIES];
    uint32_t landings;
    bool is_publishing;
    bool is_incomplete; /* a write over its only copy was discarded */
    bool is_reading;    /* from the claim until the release */
    landing *spare;     /* made at the acquire, so that a release cannot fail for want of it */
};

static uint32_t claim_in(const cs_holder *holder, size_t cell) {
    return cs_load32(&holder->page->cells[cell].claim);
}

static uint32_t count_readers(const cs_holder *holder) {
    uint32_t count = 0;
    for (size_t i = 1; i < CS_STORE_CELLS; i++) {
        count += claim_in(holder, i) != 0;
    }
    return count;
}

static cushare_status wait_for(cs_versions *self, cs_progress (*check)(cs_waiter *), void *subject,
                               uint64_t deadline) {
    cs_waiter waiter = {self->holder->context, self->holder->monitor, check, NULL, subject};
    return cs_wait(&waiter, deadline);
}

static cushare_status check_complete(const cs_versions *self) {
    return self->is_incomplete
               ? cs_fail(CUSHARE_INCOMPLETE, "a write was discarded while the buffer had no name, "
                                             "and so only one copy; write it again")
               : CUSHARE_OK;
}

/* == Reading == */

typedef struct reading {
    cs_versions *versions;
    uint64_t min_version;
    bool takes;
    uint64_t newest;
} reading;

static cs_progress check_readable(cs_waiter *waiter) {
    reading *wait = waiter->subject;
    cs_versions *self = wait->versions;
    cs_holder *holder = self->holder;
    cushare_status status = cs_holder_check(holder);
    /* Nobody mirrors a version for a holder that was evicted. */
    if (status == CUSHARE_OK) {
        status = cs_holder_check_seat(holder);
    }
    if (status != CUSHARE_OK || self->is_publishing) {
        return status == CUSHARE_OK ? CS_IDLE : cs_waiter_end(waiter, status);
    }
    for (;;) {
        status = cs_holder_writer_status(holder);
        uint64_t newest = cs_load64(&holder->page->newest);
        uint32_t copy = CS_NEWEST_COPY(newest);
        if (CS_NEWEST_VERSION(newest) < wait->min_version) {
            return status == CUSHARE_OK
                       ? CS_IDLE
                       : cs_waiter_end(waiter,
                                       cs_fail(status, "%s, so version %" PRIu64 " will not come",
                                               cushare_last_error(), wait->min_version));
        }
        if (self->landings > 0 && newest != self->shown) {
            return CS_IDLE;
        }
        cs_progress progress = cs_holder_reach(holder, newest, &status);
        if (progress == CS_READY && wait->takes) {
            status = cs_holder_claim(holder, &copy);
        }
        if (status != CUSHARE_OK) {
            return cs_waiter_end(waiter, status);
        }
        if (progress != CS_READY || !wait->takes || cs_load64(&holder->page->newest) == newest) {
            wait->newest = newest;
            return progress;
        }
        if (self->landings == 0) {
            (void)cs_holder_claim(holder, NULL);
        }
    }
}

static cushare_status begin_read(cs_versions *self, uint64_t min_version, uint64_t deadline) {
    cs_holder *holder = self->holder;
    CS_TRY(check_complete(self));
    reading wait = {self, min_version, true};
    cushare_status status = wait_for(self, check_readable, &wait, deadline);
    if (status == CUSHARE_TIMEOUT) {
        uint64_t version = CS_NEWEST_VERSION(cs_load64(&holder->page->newest));
        return cs_fail(status,
                       "no version from %" PRIu64
                       " on could be read in time: the newest is %" PRIu64 "%s",
                       min_version, version,
                       version < min_version ? ""
                       : self->landings      ? ", and this handle's own GPU work is not done"
                                             : ", and it has not reached this process yet");
    }
    CS_TRY(status);
    self->is_reading = true;
    if (wait.newest != self->shown) {
        self->shown = NOTHING;
        cs_monitor_unlock(holder->monitor);
        status = cs_copy_set_show(holder->copies, CS_NEWEST_COPY(wait.newest));
        cs_monitor_lock(holder->monitor);
        CS_TRY(status);
    }
    /* With bytes of its own, it holds nobody up. */
    CS_TRY(cs_copy_set_maps(holder->copies) ? CUSHARE_OK : cs_holder_claim(holder, NULL));
    self->shown = wait.newest;
    self->acquired = CS_NEWEST_VERSION(wait.newest) + 1;
    return CUSHARE_OK;
}

/* == Writing == */

typedef struct writing {
    cs_versions *versions;
    bool must_grow;
    uint32_t copy;
} writing;

static bool find_free_copy(const cs_holder *holder, uint32_t *copy) {
    *copy = CS_NEWEST_COPY(cs_load64(&holder->page->newest));
    /* Before it has a name, nobody can be reading. */
    if (!cs_holder_is_shared(holder)) {
        return true;
    }
    uint64_t in_use = UINT64_C(1) << *copy;
    cs_memory_barrier();
    for (size_t i = 1; i < CS_STORE_CELLS; i++) {
        uint32_t claimed = claim_in(holder, i) & CS_CLAIM_COPY_PLUS_ONE;
        in_use |= claimed ? UINT64_C(1) << (claimed - 1) % CUSHARE_MAX_COPIES : 0;
    }
    for (*copy = 0; *copy < cs_holder_count_known(holder); ++*copy) {
        if (!(in_use >> *copy & 1)) {
            return true;
        }
    }
    return false;
}

static cs_progress check_writable(cs_waiter *waiter) {
    writing *wait = waiter->subject;
    const cs_holder *holder = wait->versions->holder;
    cushare_status status = cs_holder_check(holder);
    if (status == CUSHARE_OK) {
        status = cs_holder_writer_status(holder);
    }
    if (status != CUSHARE_OK) {
        return cs_waiter_end(waiter, status);
    }
    wait->must_grow = false;
    if (wait->versions->landings > 0) {
        return CS_IDLE;
    }
    if (find_free_copy(holder, &wait->copy)) {
        return CS_READY;
    }
    uint32_t count = cs_holder_count_copies(holder);
    if (cs_holder_count_known(holder) < count) {
        return CS_IDLE;
    }
    wait->must_grow = count < holder->info.max_copies;
    /* Readers ring for nobody when they let go. */
    waiter->recheck_at = cushare_now_ns() + CS_MILLISECOND;
    return wait->must_grow ? CS_READY : CS_IDLE;
}

/* Names the readers that keep copies other than the newest from being written. */
static void list_holders(const cs_versions *self, char *text, size_t size) {
    enum { LONGEST_ENTRY = 128 };
    const cs_holder *holder = self->holder;
    uint64_t newest = cs_load64(&holder->page->newest);
    unsigned left_out = 0;
    cs_format(text, size, "version %" PRIu64 " is the newest", CS_NEWEST_VERSION(newest));
    for (size_t i = 1; i < CS_STORE_CELLS; i++) {
        uint32_t claim = claim_in(holder, i);
        uint32_t copy = ((claim & CS_CLAIM_COPY_PLUS_ONE) - 1) % CUSHARE_MAX_COPIES;
        if (!(claim & CS_CLAIM_COPY_PLUS_ONE) || copy == CS_NEWEST_COPY(newest)) {
            continue;
        }
        if (strlen(text) + LONGEST_ENTRY > size) {
            left_out++;
            continue;
        }
        cs_append(text, size, ", process %" PRId64 " (holder %u) has ",
                  (int64_t)cs_load64(&holder->page->cells[i].pid),
                  (unsigned)(claim >> CS_CLAIM_SHIFT));
        if (self->in_copy[copy]) {
            cs_append(text, size, "version %" PRIu64, self->in_copy[copy] - 1);
        } else {
            cs_append(text, size, "an earlier writer's version");
        }
    }
    if (left_out) {
        cs_append(text, size, ", and %u more have old ones", left_out);
    }
}

static cushare_status fail_all_in_use(const cs_versions *self, cushare_status status) {
    char holders[CS_MESSAGE_BYTES / 2];
    unsigned count = cs_holder_count_copies(self->holder);
    list_holders(self, holders, sizeof holders);
    return status == CUSHARE_TIMEOUT
               ? cs_fail(status,
                         "all %u copies are in use: %s; have the holders read again or close, "
                         "evict one, or raise max_copies",
                         count, holders)
               : cs_fail(status,
                         "all %u copies are in use, and another does not fit: %s; have the holders "
                         "read again or close, or evict one (%s)",
                         count, holders, cushare_last_error());
}

static cushare_status take_free_copy(cs_versions *self, uint64_t deadline, uint32_t *copy) {
    cs_holder *holder = self->holder;
    writing wait = {self};
    cushare_status status;
    while ((status = wait_for(self, check_writable, &wait, deadline)) == CUSHARE_OK &&
           wait.must_grow) {
        status = cs_holder_grow(holder);
        /* Idle readers keep their copies for good, so waiting for one would be no remedy. */
        if (status == CUSHARE_OUT_OF_MEMORY) {
            return find_free_copy(holder, copy) ? CUSHARE_OK : fail_all_in_use(self, status);
        }
        CS_TRY(status);
        deadline = cs_exchange_deadline(deadline);
    }
    *copy = wait.copy;
    if (status != CUSHARE_TIMEOUT) {
        return status;
    }
    if (self->landings > 0 || cs_holder_count_known(holder) < cs_holder_count_copies(holder)) {
        return cs_fail(status, self->landings ? "this handle's own GPU work was not done in time"
                                              : "the buffer's keeper did not answer in time");
    }
    return fail_all_in_use(self, status);
}

static cushare_status begin_write(cs_versions *self, bool keeps_contents, uint64_t deadline) {
    cs_holder *holder = self->holder;
    if (!holder->is_writer) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "only the handle that made a buffer may write it, or one "
                       "that was opened with CUSHARE_BUFFER_TAKE_OVER");
    }
    uint32_t copy;
    CS_TRY(take_free_copy(self, deadline, &copy));
    uint64_t newest = cs_load64(&holder->page->newest);
    self->in_copy[CS_NEWEST_COPY(newest)] = CS_NEWEST_VERSION(newest) + 1;
    uint32_t last = CS_NEWEST_COPY(newest);
    bool is_shown = self->shown == newest;
    self->shown = NOTHING;
    self->target = CS_NEWEST(CS_NEWEST_VERSION(newest) + 1, copy);
    cs_monitor_unlock(holder->monitor);
    cushare_status status =
        cs_copy_set_begin_write(holder->copies, copy, keeps_contents ? &last : NULL, is_shown);
    cs_monitor_lock(holder->monitor);
    return status;
}

static cushare_status publish(cs_versions *self) {
    cs_holder *holder = self->holder;
    cs_monitor_unlock(holder->monitor);
    cushare_status status = cs_copy_set_end_write(holder->copies, CS_NEWEST_COPY(self->target));
    cs_monitor_lock(holder->monitor);
    CS_TRY(status);
    /* One whose link has broken may have a successor. */
    CS_TRY(cs_holder_claim(holder, NULL));
    cs_holder_publish(holder, self->target);
    self->shown = self->target;
    return CUSHARE_OK;
}

/* == Releasing == */

static void drop_idle_claim(cs_versions *self) {
    if (self->landings == 0 && !self->is_reading) {
        (void)cs_holder_claim(self->holder, NULL);
    }
}

static void land(landing *release, cushare_status status) {
    cs_versions *self = release->versions;
    if (release->publishes) {
        status = status == CUSHARE_OK ? publish(self) : status;
        if (status != CUSHARE_OK) {
            cs_holder_fail(self->holder, status);
        }
        self->is_publishing = false;
    }
    self->landings--;
    drop_idle_claim(self);
    cs_holder_end_work(self->holder);
    free(release);
}

static void await_gpu(cs_job *job) {
    landing *release = CS_CONTAINER(job, landing, job);
    cs_versions *self = release->versions;
    cs_holder *holder = self->holder;
    cs_cu_result result = release->event ? cs_cu.cuEventQuery(release->event) : CS_CUDA_SUCCESS;
    if (result == CS_CUDA_ERROR_NOT_READY) {
        uint64_t now = cushare_now_ns();
        uint64_t nap =
            cs_min(20 * CS_MICROSECOND + (now - release->since) / 64, 2 * CS_MILLISECOND);
        cs_worker_post_at(holder->worker, job, now + nap);
        return;
    }
    cushare_status status = CUSHARE_OK;
    if (!release->event || result != CS_CUDA_SUCCESS) {
        cs_await_all_streams(holder->context);
        status = cs_device_check_health(&holder->context->device);
    }
    if (release->event) {
        cs_cu.cuEventDestroy(release->event);
    }
    cs_monitor_lock(holder->monitor);
    land(release, status);
    cs_monitor_unlock(holder->monitor);
    cs_versions_unref(self);
}

static void *record_event(const cs_release *release) {
    void *event = NULL;
    if (release->stream == CUSHARE_STREAM_UNKNOWN) {
        return NULL;
    }
    if (cs_cu.cuEventCreate(&event, CS_CU_EVENT_DISABLE_TIMING) != CS_CUDA_SUCCESS) {
        return NULL;
    }
    if (cs_record_event(event, release->stream) != CUSHARE_OK) {
        cs_cu.cuEventDestroy(event);
        return NULL;
    }
    return event;
}

static void end_access(cs_versions *self, const cs_release *release, bool publishes) {
    cs_holder *holder = self->holder;
    landing *next = self->spare;
    self->spare = NULL;
    *next = (landing){.versions = self, .publishes = publishes, .since = cushare_now_ns()};
    self->state = UNACQUIRED;
    self->is_reading = false;
    self->is_publishing = publishes;
    self->landings++;
    if (!cs_context_on_device(holder->context)) {
        land(next, CUSHARE_OK);
        return;
    }
    next->event = record_event(release);
    cs_add32(&self->references, 1);
    cs_job_init(&next->job, await_gpu);
    cs_worker_post(holder->worker, &next->job);
}

static cushare_status release_locked(cs_versions *self, const cs_release *release) {
    cs_holder *holder = self->holder;
    if (self->state == WRITING) {
        if (release->stream == CUSHARE_STREAM_UNKNOWN) {
            return release->status != CUSHARE_OK
                       ? release->status
                       : cs_fail(CUSHARE_INVALID_ARGUMENT,
                                 "a write is released on the stream that did it");
        }
        CS_TRY(cs_holder_writer_status(holder));
        self->is_incomplete = false;
        end_access(self, release, true);
        return CUSHARE_OK;
    }
    if (self->state != READING) {
        return cs_fail(CUSHARE_INVALID_STATE, "the handle is not acquired; acquire it first");
    }
    uint32_t copy = CS_NEWEST_COPY(self->shown);
    bool is_whole =
        !cs_copy_set_maps(holder->copies) || cs_holder_claim(holder, &copy) == CUSHARE_OK;
    end_access(self, release, false);
    return is_whole
               ? release->status
               : cs_fail(CUSHARE_INCOMPLETE, "this holder was evicted or cut off while it read, so "
                                             "a write may have overlapped; open the buffer again");
}

static cushare_status discard_locked(cs_versions *self, const cs_release *release) {
    if (self->state != WRITING) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "the handle is not being written; end a read with cushare_buffer_release");
    }
    self->is_incomplete = !cs_holder_is_shared(self->holder);
    end_access(self, release, false);
    return release->status;
}

static cushare_status end_on_stream(cs_versions *versions, void *stream,
                                    cushare_status (*end)(cs_versions *, const cs_release *)) {
    cs_holder *holder = versions->holder;
    cs_release release;
    CS_TRY(cs_release_begin(holder->context, stream, &release));
    cs_monitor_lock(holder->monitor);
    cushare_status status = end(versions, &release);
    cs_waitable_refresh(versions->waitable);
    cs_monitor_unlock(holder->monitor);
    cs_release_end(&release);
    return status;
}

cushare_status cs_versions_release(cs_versions *versions, void *stream) {
    return end_on_stream(versions, stream, release_locked);
}

cushare_status cs_versions_discard(cs_versions *versions, void *stream) {
    return end_on_stream(versions, stream, discard_locked);
}

/* == The rest == */

static cushare_status begin_change(cs_versions *self) {
    CS_TRY(cs_holder_check(self->holder));
    if (self->state != UNACQUIRED) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "the handle is acquired already; release it first, or open a second handle");
    }
    self->state = CHANGING;
    cs_holder_begin_work(self->holder);
    return CUSHARE_OK;
}

static void end_change(cs_versions *self) {
    self->state = UNACQUIRED;
    self->is_reading = false;
    drop_idle_claim(self);
    cs_holder_end_work(self->holder);
}

static cushare_status acquire_locked(cs_versions *self, cushare_access access, uint64_t min_version,
                                     uint64_t deadline) {
    cs_holder *holder = self->holder;
    if (!self->spare && !(self->spare = malloc(sizeof *self->spare))) {
        return cs_fail_memory();
    }
    CS_TRY(cs_context_on_device(holder->context) ? cs_worker_start(holder->worker) : CUSHARE_OK);
    CS_TRY(access == CUSHARE_ACCESS_READ
               ? begin_read(self, min_version, deadline)
               : begin_write(self, access == CUSHARE_ACCESS_WRITE, deadline));
    /* A close that came meanwhile found nothing to end. */
    return cs_holder_check(holder);
}

/* The work that it begins lasts until the release has landed. */
cushare_status cs_versions_acquire(cs_versions *versions, cushare_access access,
                                   uint64_t min_version, int64_t timeout_ms) {
    cs_monitor *monitor = versions->holder->monitor;
    cs_monitor_lock(monitor);
    cushare_status status = begin_change(versions);
    if (status == CUSHARE_OK) {
        status = acquire_locked(versions, access, min_version, cs_deadline(timeout_ms));
        if (status == CUSHARE_OK) {
            versions->state = access == CUSHARE_ACCESS_READ ? READING : WRITING;
        } else {
            end_change(versions);
        }
        cs_waitable_refresh(versions->waitable);
    }
    cs_monitor_unlock(monitor);
    return status;
}

static cs_progress check_published(cs_waiter *waiter) {
    const cs_versions *self = waiter->subject;
    return self->is_publishing ? CS_IDLE : cs_waiter_end(waiter, cs_holder_check(self->holder));
}

static cushare_status share_locked(cs_versions *self, const char *name) {
    if (cs_holder_is_shared(self->holder)) {
        return cs_fail(CUSHARE_NOT_SHAREABLE, "a buffer with several copies has one name, and this "
                                              "one has it already; open it by that");
    }
    CS_TRY(check_complete(self));
    CS_TRY(begin_change(self));
    cushare_status status = wait_for(self, check_published, self, CS_NEVER);
    if (status == CUSHARE_OK) {
        status = cs_holder_share(self->holder, name, cs_exchange_deadline(0));
    }
    end_change(self);
    return status;
}

cushare_status cs_versions_share(cs_versions *versions, const char *name) {
    cs_monitor_lock(versions->holder->monitor);
    cushare_status status = share_locked(versions, name);
    cs_monitor_unlock(versions->holder->monitor);
    return status;
}

static cushare_status check_is_writer(const cs_holder *holder) {
    return holder->is_writer
               ? CUSHARE_OK
               : cs_fail(CUSHARE_INVALID_STATE, "only its writer knows who holds a buffer");
}

static cs_progress check_unshared(cs_waiter *waiter) {
    const cs_holder *holder = waiter->subject;
    cushare_status status = cs_holder_check(holder);
    if (status == CUSHARE_OK && count_readers(holder) > 0) {
        status = cs_holder_writer_status(holder);
        waiter->recheck_at = cushare_now_ns() + 10 * CS_MILLISECOND;
        return status == CUSHARE_OK ? CS_IDLE : cs_waiter_end(waiter, status);
    }
    return cs_waiter_end(waiter, status);
}

cushare_status cs_versions_wait_unshared(cs_versions *versions, int64_t timeout_ms) {
    cs_holder *holder = versions->holder;
    CS_TRY(check_is_writer(holder));
    cs_monitor_lock(holder->monitor);
    cushare_status status = wait_for(versions, check_unshared, holder, cs_deadline(timeout_ms));
    cs_monitor_unlock(holder->monitor);
    return status == CUSHARE_TIMEOUT
               ? cs_fail(status,
                         "the buffer is still held by %u other handles; close them, or wait longer",
                         (unsigned)count_readers(holder))
               : status;
}

void cs_versions_get_info(cs_versions *versions, cushare_buffer_info *info) {
    const cs_holder *holder = versions->holder;
    cs_monitor_lock(holder->monitor);
    info->version = CS_NEWEST_VERSION(versions->state == READING ? versions->shown
                                      : versions->is_publishing  ? versions->target
                                                                : cs_load64(&holder->page->newest));
    info->copies = cs_holder_count_copies(holder);
    cs_monitor_unlock(holder->monitor);
    info->max_copies = holder->info.max_copies;
    info->holders = holder->is_writer ? count_readers(holder) : 0;
    info->flags = (holder->protection == CS_READ_ONLY_REQUIRED ? CUSHARE_BUFFER_READ_ONLY : 0U) |
                  (holder->info.is_durable ? CUSHARE_BUFFER_DURABLE : 0U);
}

void cs_versions_describe(cs_versions *versions, cushare_connection *connection) {
    cs_monitor_lock(versions->holder->monitor);
    connection->held = versions->state >= READING;
    cs_holder_describe(versions->holder, connection);
    cs_monitor_unlock(versions->holder->monitor);
}

cushare_status cs_versions_describe_holder(cs_versions *versions, uint32_t index,
                                           cushare_connection *connection) {
    const cs_holder *holder = versions->holder;
    CS_TRY(check_is_writer(holder));
    for (size_t i = 1, left = index; i < CS_STORE_CELLS; i++) {
        uint32_t claim = claim_in(holder, i);
        if (claim && left-- == 0) {
            uint32_t transport = cs_load32(&holder->page->cells[i].transport) & CS_ALL_TRANSPORTS;
            cs_choice choice = {0, (cushare_transport)(transport & (0U - transport)), false,
                                holder->info.reasons};
            connection->id = claim >> CS_CLAIM_SHIFT;
            connection->peer_pid = (int64_t)cs_load64(&holder->page->cells[i].pid);
            connection->held = (claim & CS_CLAIM_COPY_PLUS_ONE) != 0;
            cs_choice_describe(&choice, connection);
            return CUSHARE_OK;
        }
    }
    return cs_fail(CUSHARE_NOT_FOUND, "the buffer has no holder number %u", (unsigned)index);
}

cushare_status cs_versions_evict(cs_versions *versions, uint64_t holder_id) {
    const cs_holder *holder = versions->holder;
    CS_TRY(check_is_writer(holder));
    for (size_t i = 1; i < CS_STORE_CELLS; i++) {
        for (uint32_t claim;
             (claim = claim_in(holder, i)) != 0 && claim >> CS_CLAIM_SHIFT == holder_id;) {
            if (cs_replace32(&holder->page->cells[i].claim, claim, 0)) {
                return CUSHARE_OK;
            }
        }
    }
    return cs_fail(CUSHARE_NOT_FOUND, "the buffer has no holder with the id %" PRIu64, holder_id);
}

static cs_progress check_waitable(cs_waiter *waiter) {
    cs_versions *self = waiter->subject;
    /* One that is reading asks whether to let go, so a version counts before it is imported. */
    if (self->state == READING && cs_load64(&self->holder->page->newest) != self->shown) {
        return CS_READY;
    }
    reading read = {self, self->acquired};
    writing write = {self};
    cs_waiter inner = *waiter;
    inner.subject = self->holder->is_writer ? (void *)&write : &read;
    cs_progress progress = (self->holder->is_writer ? check_writable : check_readable)(&inner);
    waiter->recheck_at = inner.recheck_at;
    return progress;
}

cushare_status cs_versions_create(cs_holder *holder, cushare_waitable *waitable,
                                  cs_versions **versions) {
    *versions = malloc(sizeof **versions);
    if (!*versions) {
        cs_holder_close(holder);
        cs_holder_unref(holder);
        return cs_fail_memory();
    }
    **versions =
        (cs_versions){.holder = holder, .waitable = waitable, .references = 1, .shown = NOTHING};
    cs_waitable_bind(
        waitable, &(cs_waiter){holder->context, holder->monitor, check_waitable, NULL, *versions});
    return CUSHARE_OK;
}

void cs_versions_close(cs_versions *versions, void *stream) {
    cs_holder *holder = versions->holder;
    cs_release release;
    cs_holder_stop_calls(holder);
    cs_monitor_lock(holder->monitor);
    bool is_acquired = versions->state >= READING;
    cs_monitor_unlock(holder->monitor);
    if (is_acquired && cs_release_begin(holder->context, stream, &release) == CUSHARE_OK) {
        cs_monitor_lock(holder->monitor);
        if (versions->state >= READING) {
            end_access(versions, &release, false);
        }
        cs_monitor_unlock(holder->monitor);
        cs_release_end(&release);
    }
    cs_holder_close(holder);
}

void cs_versions_unref(cs_versions *versions) {
    if (versions && cs_add32(&versions->references, -1) == 0) {
        cs_holder_unref(versions->holder);
        free(versions->spare);
        free(versions);
    }
}
