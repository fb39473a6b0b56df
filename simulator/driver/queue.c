/* Running streams' work. Each stream that was given any has a thread, which sleeps when idle. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

/* A stream's thread sleeps on the condition with its slot's number; other waits share this. */
enum { PROGRESS = OS_CONDITIONS - 1 };

enum { QUEUE_DEPTH = 1024, BATCH_SIZE = 64 };

sim_stream sim_streams[OS_CONDITIONS - 1];
size_t sim_stream_slots;

static uint64_t last_sequence;
/* Woken under the lock, a thread would only block on it. */
static CS_THREAD_LOCAL sim_stream *to_wake;
static CS_THREAD_LOCAL bool in_host_function;

static size_t slot_of(const sim_stream *stream) {
    return (size_t)(stream - sim_streams);
}

static sim_stream *take_wake(void) {
    sim_stream *stream = to_wake;
    to_wake = NULL;
    return stream != NULL && stream->head != NULL ? stream : NULL;
}

static void wake(const sim_stream *stream) {
    if (stream != NULL) {
        os_wake(slot_of(stream));
    }
}

static void wake_later(sim_stream *stream) {
    if (to_wake != stream) {
        wake(take_wake());
        to_wake = stream;
    }
}

void sim_unlock(void) {
    const sim_stream *stream = take_wake();
    os_unlock();
    wake(stream);
}

bool sim_in_host_function(void) {
    return in_host_function;
}

void sim_announce_progress(void) {
    os_wake(PROGRESS);
}

void sim_wait_progress(void) {
    wake(take_wake());
    os_wait(PROGRESS);
}

sim_mark sim_mark_now(sim_stream *stream) {
    return (sim_mark){stream, last_sequence};
}

/* Sequence numbers are shared by all streams, so a mark stays true when its slot is reused. */
static bool has_passed(const sim_stream *stream, uint64_t sequence) {
    return stream == NULL || stream->head == NULL || stream->head->sequence > sequence;
}

bool sim_mark_is_reached(sim_mark mark) {
    return has_passed(mark.stream, mark.sequence);
}

static uint32_t *word_of(const sim_work *work) {
    return (uint32_t *)(void *)work->to;
}

bool sim_poll_is_over(const sim_work *work) {
    enum { AT_LEAST, EQUAL, AND };
    uint32_t word = cs_load32(word_of(work));
    switch (work->condition) {
    case AT_LEAST:
        return word - work->value <= INT32_MAX;
    case EQUAL:
        return word == work->value;
    case AND:
        return (word & work->value) != 0;
    default:
        return (word | work->value) != UINT32_MAX;
    }
}

static void fill(const sim_work *work) {
    if (work->value == (work->value & 0xff) * 0x01010101U) {
        memset(work->to, (int)(work->value & 0xff), work->bytes);
        return;
    }
    memcpy(work->to, &work->value, sizeof work->value);
    for (size_t done = sizeof work->value; done < work->bytes; done *= 2) {
        memcpy(work->to + done, work->to, work->bytes - done < done ? work->bytes - done : done);
    }
}

static void pause_unlocked(uint64_t microseconds) {
    os_unlock();
    os_sleep_us(microseconds);
    os_lock();
}

int sim_poll_wait(const sim_work *work) {
    wake(take_wake());
    for (uint64_t pause = 10; !sim_poll_is_over(work) && sim.sticky == SIM_OK;) {
        pause_unlocked(pause);
        pause = pause < 2000 ? pause * 2 : pause;
    }
    return sim.sticky;
}

static void perform(const sim_work *work) {
    switch (work->kind) {
    case SIM_COPY:
    case SIM_FILL:
    case SIM_CALL:
        os_unlock();
        if (work->kind == SIM_COPY) {
            memmove(work->to, work->from, work->bytes);
        } else if (work->kind == SIM_FILL) {
            fill(work);
        } else {
            in_host_function = true;
            work->function(work->argument);
            in_host_function = false;
        }
        os_lock();
        break;
    case SIM_STORE: /* under the lock, so that whoever sees the word finds the work retired */
        cs_store32(word_of(work), work->value);
        break;
    case SIM_POLL:
        (void)sim_poll_wait(work);
        break;
    case SIM_FREE:
    case SIM_AFTER:
        break;
    }
}

static bool is_flushed(const sim_stream *stream) {
    return !sim.profile->batches || stream->head->sequence <= stream->flushed ||
           sim.sticky != SIM_OK;
}

void sim_queue_flush(sim_stream *stream) {
    if (sim.profile->batches && stream != NULL && stream->head != NULL &&
        stream->flushed < stream->tail->sequence) {
        stream->flushed = last_sequence;
        sim_announce_progress();
    }
}

void sim_flush_all(void) {
    SIM_EACH_STREAM(stream) {
        sim_queue_flush(stream);
    }
}

int sim_queue_await_room(const sim_stream *stream) {
    const sim_context *context = stream->context;
    while ((stream->depth >= QUEUE_DEPTH || context->frees_waiting > 0) && sim.sticky == SIM_OK) {
        sim_wait_progress();
    }
    return sim.sticky;
}

static bool can_run(const sim_stream *stream) {
    return stream->head != NULL && !stream->running && is_flushed(stream) &&
           (sim_mark_is_reached(stream->head->mark) || sim.sticky != SIM_OK);
}

static void run_head(sim_stream *stream) {
    sim_work *work = stream->head;
    stream->running = true;
    if (sim.delay_us > 0 && work->kind != SIM_AFTER) {
        pause_unlocked(sim.delay_us);
    }
    if (sim.sticky == SIM_OK) {
        perform(work);
    }
    for (size_t i = 0; i < CS_COUNT(work->regions); i++) {
        if (work->regions[i] != NULL) {
            work->regions[i]->users--;
        }
    }
    if (work->records != NULL) {
        sim_records_release(work->records);
    }
    if (work->kind == SIM_FREE && sim.sticky == SIM_OK) {
        sim_region_remove(work->regions[0], "cuMemFreeAsync");
    }
    stream->head = work->next;
    stream->depth--;
    stream->running = false;
    free(work->staged);
    free(work);
    sim_announce_progress();
}

static void serve(void *argument) {
    sim_stream *stream = argument;
    os_lock();
    while (!stream->quitting) {
        if (can_run(stream)) {
            run_head(stream);
        } else if (stream->head == NULL && stream->role == SIM_DESTROYED && !stream->stopping) {
            os_thread_detach(&stream->thread);
            *stream = (sim_stream){0};
            break;
        } else {
            os_wait(stream->head == NULL ? slot_of(stream) : (size_t)PROGRESS);
        }
    }
    os_unlock();
}

int sim_queue_push(sim_stream *stream, const sim_work *work) {
    if (!stream->has_thread) {
        stream->thread = (os_thread){.run = serve, .argument = stream};
        stream->has_thread = os_thread_start(&stream->thread);
    }
    sim_work *queued = stream->has_thread ? malloc(sizeof *queued) : NULL;
    if (queued == NULL) {
        return SIM_OUT_OF_MEMORY;
    }
    *queued = *work;
    queued->sequence = ++last_sequence;
    for (size_t i = 0; i < CS_COUNT(work->regions); i++) {
        if (work->regions[i] != NULL) {
            work->regions[i]->users++;
        }
    }
    if (work->records != NULL) {
        sim_records_retain(work->records);
    }
    *(stream->head == NULL ? &stream->head : &stream->tail->next) = queued;
    stream->tail = queued;
    if (++stream->depth % BATCH_SIZE == 0) {
        sim_queue_flush(stream);
    }
    wake_later(stream);
    return SIM_OK;
}

/* A copy that has begun may be writing to the waiter's own memory. */
static bool is_copying(const sim_stream *stream) {
    return stream->running && stream->head->kind == SIM_COPY;
}

/* A waiter does the plain work itself, which saves two context switches. */
int sim_mark_wait(sim_mark mark) {
    sim_flush_all(); /* it may depend on any other stream's batch */
    while (!sim_mark_is_reached(mark) &&
           (sim.sticky == SIM_OK || (mark.stream != NULL && is_copying(mark.stream)))) {
        if (mark.stream != NULL && can_run(mark.stream) && mark.stream->head->kind < SIM_POLL) {
            wake_later(mark.stream);
            run_head(mark.stream);
        } else {
            sim_wait_progress();
        }
    }
    return sim.sticky;
}

int sim_context_wait(const sim_context *context) {
    uint64_t sequence = last_sequence;
    SIM_EACH_STREAM(stream) {
        if (stream->context == context) {
            SIM_TRY(sim_mark_wait((sim_mark){stream, sequence}));
        }
    }
    return SIM_OK;
}

void sim_queue_stop(sim_stream *stream) {
    stream->stopping = true;
    sim_queue_flush(stream);
    while (stream->head != NULL) {
        sim_wait_progress();
    }
    if (stream->has_thread) {
        stream->quitting = true;
        wake(stream);
        os_unlock();
        os_thread_join(&stream->thread);
        os_lock();
    }
    *stream = (sim_stream){0};
    sim_announce_progress();
}
