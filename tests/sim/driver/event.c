/* Events: each remembers how far a stream had been filled when it was last recorded. */
#include "sim.h"

#include <stdlib.h>

typedef struct sim_event {
    struct sim_event *next;
    const sim_context *context;
    sim_mark mark;
    bool captured;
} sim_event;

static sim_event *events;

static sim_event **link_to(const void *handle) {
    sim_event **link = &events;
    while (*link != NULL && *link != handle) {
        link = &(*link)->next;
    }
    return link;
}

static void remove_event(sim_event **link) {
    sim_event *event = *link;
    *link = event->next;
    free(event);
    sim.counts.events--;
}

void sim_events_end(const sim_context *context) {
    for (sim_event **link = &events; *link != NULL;) {
        if ((*link)->context == context) {
            remove_event(link);
        } else {
            link = &(*link)->next;
        }
    }
}

int sim_cuEventCreate(void **event, unsigned flags) {
    enum { ALL_FLAGS = 7 };
    SIM_REQUIRE(event != NULL && flags <= ALL_FLAGS);
    sim_event *added = malloc(sizeof *added);
    if (added == NULL) {
        return SIM_OUT_OF_MEMORY;
    }
    *added = (sim_event){.next = events, .context = sim_current()};
    events = added;
    sim.counts.events++;
    *event = added;
    return SIM_OK;
}

int sim_cuEventDestroy(void *event) {
    sim_event **link = link_to(event);
    if (*link == NULL) {
        return SIM_INVALID_HANDLE;
    }
    remove_event(link);
    return SIM_OK;
}

int sim_cuEventRecord(void *event, void *stream) {
    sim_event *found = *link_to(event);
    sim_stream *on = NULL;
    SIM_TRY(sim_stream_prepare(&on, stream));
    if (found == NULL || found->context != on->context) {
        return SIM_INVALID_HANDLE;
    }
    found->mark = sim_mark_now(on);
    found->captured = on->capture == SIM_CAPTURING;
    return SIM_OK;
}

/* `if_captured` is the error for an event that was last recorded into a graph. */
static int find_mark(sim_mark *mark, const void *handle, int if_captured) {
    const sim_event *found = *link_to(handle);
    if (found == NULL) {
        return SIM_INVALID_HANDLE;
    }
    *mark = found->mark;
    return found->captured ? if_captured : SIM_OK;
}

int sim_cuEventQuery(void *event) {
    sim_mark mark;
    SIM_TRY(find_mark(&mark, event, SIM_CAPTURED_EVENT));
    sim_queue_flush(mark.stream);
    return sim_mark_is_reached(mark) ? SIM_OK : SIM_NOT_READY;
}

int sim_cuEventSynchronize(void *event) {
    sim_mark mark;
    SIM_TRY(find_mark(&mark, event, SIM_CAPTURED_EVENT));
    return sim_mark_wait(mark);
}

int sim_cuStreamWaitEvent(void *stream, void *event, unsigned flags) {
    SIM_REQUIRE(flags == 0);
    sim_work work = {.kind = SIM_AFTER};
    SIM_TRY(find_mark(&work.mark, event, SIM_STREAM_CAPTURE_ISOLATION));
    if (sim_mark_is_reached(work.mark)) {
        sim_stream *found = NULL;
        return sim_stream_prepare(&found, stream);
    }
    return sim_stream_submit(stream, &work);
}
