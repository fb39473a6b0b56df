/* Streams' handles and lifetimes, and the ordering between the legacy and blocking streams. */
#include "sim.h"

/* The handles below it, 0 and 1, both mean the legacy stream. */
enum { PER_THREAD_HANDLE = 2 };

uint64_t sim_thread_number(void) {
    static uint64_t last;
    static CS_THREAD_LOCAL uint64_t number;
    if (number == 0) {
        number = ++last;
    }
    return number;
}

static int add_stream(sim_stream **added, sim_stream stream) {
    sim_stream *slot = sim_streams;
    while (slot < sim_streams + sim_stream_slots && slot->context != NULL) {
        slot++;
    }
    if (slot == sim_streams + CS_COUNT(sim_streams)) {
        return SIM_OUT_OF_MEMORY;
    }
    sim_stream_slots += slot == sim_streams + sim_stream_slots;
    *slot = stream;
    slot->context = sim_current();
    *added = slot;
    return SIM_OK;
}

int sim_stream_find(sim_stream **stream, void *handle) {
    bool is_default = (uintptr_t)handle <= PER_THREAD_HANDLE;
    sim_stream wanted = {.role = SIM_LEGACY, .blocking = true};
    if ((uintptr_t)handle == PER_THREAD_HANDLE || (handle == NULL && sim_in_per_thread_call())) {
        wanted.role = SIM_PER_THREAD;
        wanted.owner = sim_thread_number();
    }
    SIM_EACH_STREAM(each) {
        if (is_default ? each->context == sim_current() && each->role == wanted.role &&
                             each->owner == wanted.owner
                       : each == handle && each->context != NULL && each->role == SIM_CREATED) {
            *stream = each;
            return SIM_OK;
        }
    }
    return is_default ? add_stream(stream, wanted) : SIM_INVALID_HANDLE;
}

static bool must_follow(const sim_stream *stream, const sim_stream *other) {
    return other != stream && other->context == stream->context && other->head != NULL &&
           stream->blocking && other->blocking &&
           (stream->role == SIM_LEGACY || other->role == SIM_LEGACY);
}

int sim_stream_prepare(sim_stream **stream, void *handle) {
    SIM_TRY(sim_stream_find(stream, handle));
    if ((*stream)->capture != SIM_NOT_CAPTURING) {
        return (*stream)->capture == SIM_CAPTURING ? SIM_OK : SIM_STREAM_CAPTURE_INVALIDATED;
    }
    SIM_TRY(sim_capture_check_legacy(*stream));
    SIM_TRY(sim_queue_await_room(*stream));
    SIM_EACH_STREAM(other) {
        if (must_follow(*stream, other)) {
            sim_queue_flush(other);
            sim_work work = {.kind = SIM_AFTER, .mark = sim_mark_now(other)};
            SIM_TRY(sim_queue_push(*stream, &work));
        }
    }
    return SIM_OK;
}

/* Graphs cannot be launched here, so captured work is dropped. */
int sim_stream_submit(void *handle, const sim_work *work) {
    sim_stream *stream = NULL;
    SIM_TRY(sim_stream_prepare(&stream, handle));
    if (stream->capture == SIM_CAPTURING) {
        return SIM_OK;
    }
    if (work->kind == SIM_FILL) {
        sim_note_turn(stream);
    } else if (work->kind == SIM_STORE) {
        sim_note_fence(stream);
    }
    return sim_queue_push(stream, work);
}

void sim_streams_end(const sim_context *context) {
    SIM_EACH_STREAM(stream) {
        while (stream->context == context && stream->stopping) {
            sim_wait_progress();
        }
        if (stream->context == context) {
            sim.counts.streams -= stream->role == SIM_CREATED;
            stream->role = SIM_DESTROYED;
            sim_queue_stop(stream);
        }
    }
}

int sim_cuStreamCreate(void **stream, unsigned flags) {
    SIM_REQUIRE(stream != NULL && flags <= CS_CU_STREAM_NON_BLOCKING);
    sim_stream *added = NULL;
    SIM_TRY(add_stream(&added, (sim_stream){.role = SIM_CREATED, .blocking = flags == 0}));
    sim.counts.streams++;
    *stream = added;
    return SIM_OK;
}

int sim_cuStreamDestroy(void *stream) {
    if ((uintptr_t)stream <= PER_THREAD_HANDLE) {
        return SIM_INVALID_HANDLE;
    }
    sim_stream *found = NULL;
    SIM_TRY(sim_stream_find(&found, stream));
    found->role = SIM_DESTROYED;
    found->capture = SIM_NOT_CAPTURING;
    sim.counts.streams--;
    sim_queue_flush(found);
    if (found->head == NULL) { /* otherwise its thread frees it, after the last work */
        sim_queue_stop(found);
    }
    return SIM_OK;
}

int sim_cuStreamGetFlags(void *stream, unsigned *flags) {
    SIM_REQUIRE(flags != NULL);
    sim_stream *found = NULL;
    SIM_TRY(sim_stream_find(&found, stream));
    *flags = found->blocking ? 0 : CS_CU_STREAM_NON_BLOCKING;
    return SIM_OK;
}

static int find_to_wait_for(sim_stream **stream, void *handle) {
    SIM_TRY(sim_stream_find(stream, handle));
    SIM_TRY(sim_capture_check_wait(*stream));
    return sim_capture_check_legacy(*stream);
}

static bool has_lone_write(const sim_stream *stream) {
    return stream->depth == 1 && stream->head->kind == SIM_STORE;
}

int sim_cuStreamQuery(void *stream) {
    sim_stream *found = NULL;
    SIM_TRY(find_to_wait_for(&found, stream));
    if (!sim.profile->holds_lone_writes || !has_lone_write(found)) {
        sim_queue_flush(found);
    }
    SIM_EACH_STREAM(other) {
        if (found->role == SIM_LEGACY && must_follow(found, other)) {
            return SIM_NOT_READY;
        }
    }
    return found->head == NULL ? SIM_OK : SIM_NOT_READY;
}

int sim_cuStreamSynchronize(void *stream) {
    sim_stream *found = NULL;
    SIM_TRY(find_to_wait_for(&found, stream));
    if (found->role == SIM_LEGACY) {
        SIM_TRY(sim_stream_prepare(&found, stream));
    }
    return sim_mark_wait(sim_mark_now(found));
}

int sim_cuLaunchHostFunc(void *stream, void (*function)(void *), void *argument) {
    SIM_REQUIRE(function != NULL);
    sim_work work = {.kind = SIM_CALL, .function = function, .argument = argument};
    return sim_stream_submit(stream, &work);
}
