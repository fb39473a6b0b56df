/* Stream capture: its state, and what it forbids. Graphs hold nothing. */
#include "sim.h"

enum { MODE_GLOBAL, MODE_THREAD_LOCAL, MODE_RELAXED };

static CS_THREAD_LOCAL int thread_mode;
static unsigned graphs;

int sim_capture_check_wait(sim_stream *stream) {
    if (stream->capture == SIM_NOT_CAPTURING) {
        return SIM_OK;
    }
    stream->capture = SIM_CAPTURE_BROKEN;
    return SIM_STREAM_CAPTURE_UNSUPPORTED;
}

int sim_capture_check_unsafe(void) {
    SIM_EACH_STREAM(stream) {
        if (stream->capture == SIM_NOT_CAPTURING || thread_mode == MODE_RELAXED) {
            continue;
        }
        if (stream->capturer == sim_thread_number()
                ? stream->capture_mode != MODE_RELAXED
                : stream->capture_mode == MODE_GLOBAL && thread_mode == MODE_GLOBAL) {
            return sim_capture_check_wait(stream);
        }
    }
    return SIM_OK;
}

/* The blocking stream whose capture puts this, the legacy stream, out of use. */
static sim_stream *capture_in_the_way(const sim_stream *stream) {
    if (stream->role == SIM_LEGACY) {
        SIM_EACH_STREAM(other) {
            if (other->context == stream->context && other->blocking &&
                other->capture != SIM_NOT_CAPTURING) {
                return other;
            }
        }
    }
    return NULL;
}

int sim_capture_check_legacy(const sim_stream *stream) {
    sim_stream *capturing = capture_in_the_way(stream);
    if (capturing == NULL) {
        return SIM_OK;
    }
    capturing->capture = SIM_CAPTURE_BROKEN;
    return SIM_STREAM_CAPTURE_IMPLICIT;
}

int sim_cuStreamBeginCapture(void *stream, int mode) {
    SIM_REQUIRE(mode >= MODE_GLOBAL && mode <= MODE_RELAXED);
    sim_stream *found = NULL;
    SIM_TRY(sim_stream_find(&found, stream));
    if (found->role == SIM_LEGACY) {
        return SIM_STREAM_CAPTURE_UNSUPPORTED;
    }
    if (found->capture != SIM_NOT_CAPTURING) {
        return SIM_ILLEGAL_STATE;
    }
    found->capture = SIM_CAPTURING;
    found->capture_mode = mode;
    found->capturer = sim_thread_number();
    return SIM_OK;
}

int sim_cuStreamEndCapture(void *stream, void **graph) {
    SIM_REQUIRE(graph != NULL);
    sim_stream *found = NULL;
    SIM_TRY(sim_stream_find(&found, stream));
    int capture = found->capture;
    found->capture = SIM_NOT_CAPTURING;
    *graph = NULL;
    if (capture != SIM_CAPTURING) {
        return capture == SIM_NOT_CAPTURING ? SIM_ILLEGAL_STATE : SIM_STREAM_CAPTURE_INVALIDATED;
    }
    graphs++;
    *graph = &graphs;
    return SIM_OK;
}

int sim_cuGraphDestroy(void *graph) {
    SIM_REQUIRE(graph == &graphs && graphs > 0);
    graphs--;
    return SIM_OK;
}

int sim_cuStreamIsCapturing(void *stream, int *status) {
    SIM_REQUIRE(status != NULL);
    sim_stream *found = NULL;
    SIM_TRY(sim_stream_find(&found, stream));
    if (capture_in_the_way(found) != NULL) {
        return SIM_STREAM_CAPTURE_IMPLICIT;
    }
    *status = found->capture;
    return SIM_OK;
}

int sim_cuThreadExchangeStreamCaptureMode(int *mode) {
    SIM_REQUIRE(mode != NULL && *mode >= MODE_GLOBAL && *mode <= MODE_RELAXED);
    int previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return SIM_OK;
}
