/* Events: each remembers how far a stream had been filled when it was last recorded. An
 * interprocess event has its records in shared memory instead. */
#include "sim.h"

#include <stdlib.h>

typedef struct sim_event {
    struct sim_event *next;
    const sim_context *context;
    sim_mark mark;
    bool captured;
    bool is_timed;
    uint64_t time_ns;
    sim_records *records; /* NULL unless it is an interprocess event */
} sim_event;

static sim_event *events;

static sim_event **link_to(const void *handle) {
    sim_event **link = &events;
    while (*link != NULL && *link != handle) {
        link = &(*link)->next;
    }
    return link;
}

static void drop_records(sim_records *records) {
    if (records != NULL) {
        sim_records_withdraw(records);
        sim_records_release(records);
    }
}

static void remove_event(sim_event **link) {
    sim_event *event = *link;
    *link = event->next;
    drop_records(event->records);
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

/* Takes over `records`, even if it fails. */
static int add_event(void **event, sim_records *records) {
    sim_event *added = malloc(sizeof *added);
    if (added == NULL) {
        drop_records(records);
        return SIM_OUT_OF_MEMORY;
    }
    *added = (sim_event){.next = events, .context = sim_current(), .records = records};
    events = added;
    sim.counts.events++;
    *event = added;
    return SIM_OK;
}

int sim_cuEventCreate(void **event, unsigned flags) {
    enum { INTERPROCESS = 4, ALL_FLAGS = 7 };
    bool is_shared = (flags & INTERPROCESS) != 0;
    SIM_REQUIRE(event != NULL && flags <= ALL_FLAGS);
    SIM_REQUIRE(!is_shared || (flags & CS_CU_EVENT_DISABLE_TIMING) != 0);
    sim_records *records = NULL;
    SIM_TRY(is_shared ? sim_records_create(&records) : SIM_OK);
    SIM_TRY(add_event(event, records));
    events->is_timed = (flags & CS_CU_EVENT_DISABLE_TIMING) == 0;
    return SIM_OK;
}

int sim_cuIpcGetEventHandle(cs_cu_ipc_handle *handle, void *event) {
    SIM_REQUIRE(handle != NULL);
    const sim_event *found = *link_to(event);
    return found != NULL ? sim_records_export(found->records, handle) : SIM_INVALID_HANDLE;
}

int sim_cuIpcOpenEventHandle(void **event, cs_cu_ipc_handle handle) {
    SIM_REQUIRE(event != NULL);
    sim_records *records = NULL;
    SIM_TRY(sim_records_open(&records, handle));
    return add_event(event, records);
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
    sim_stream *on = NULL;
    SIM_TRY(sim_stream_prepare(&on, stream));
    sim_event *found = *link_to(event);
    if (found == NULL || found->context != on->context) {
        return SIM_INVALID_HANDLE;
    }
    found->mark = sim_mark_now(on);
    found->time_ns = found->is_timed ? sim_read_clock(on) : 0;
    found->captured = on->capture == SIM_CAPTURING;
    return found->records != NULL && !found->captured ? sim_records_add(found->records, on)
                                                      : SIM_OK;
}

int sim_cuEventRecordWithFlags(void *event, void *stream, unsigned flags) {
    enum { EXTERNAL = 1 };
    SIM_REQUIRE(flags <= EXTERNAL);
    sim_stream *on = NULL;
    SIM_TRY(sim_stream_find(&on, stream));
    if (flags == EXTERNAL && on->capture == SIM_NOT_CAPTURING) {
        return SIM_ILLEGAL_STATE;
    }
    return sim_cuEventRecord(event, stream);
}

/* Gives the work that waits for the event's latest record. `if_captured` is the error for an event
 * that was last recorded into a graph. */
static int find_wait(sim_work *wait, const void *handle, int if_captured) {
    const sim_event *found = *link_to(handle);
    if (found == NULL) {
        return SIM_INVALID_HANDLE;
    }
    *wait = found->records != NULL ? sim_records_latest(found->records)
                                   : (sim_work){.kind = SIM_AFTER, .mark = found->mark};
    return found->captured ? if_captured : SIM_OK;
}

static bool is_over(const sim_work *wait) {
    return wait->records != NULL ? sim_poll_is_over(wait) : sim_mark_is_reached(wait->mark);
}

int sim_cuEventQuery(void *event) {
    sim_work wait;
    SIM_TRY(find_wait(&wait, event, SIM_CAPTURED_EVENT));
    sim_queue_flush((*link_to(event))->mark.stream);
    return is_over(&wait) ? SIM_OK : SIM_NOT_READY;
}

/* Each stream has a clock of its own, so the answer means something only within one stream. */
int sim_cuEventElapsedTime(float *ms, void *start, void *end) {
    const sim_event *first = *link_to(start);
    const sim_event *last = *link_to(end);
    SIM_REQUIRE(ms != NULL);
    if (first == NULL || last == NULL || !first->is_timed || !last->is_timed ||
        first->mark.stream == NULL || last->mark.stream == NULL) {
        return SIM_INVALID_HANDLE;
    }
    SIM_TRY(sim_cuEventQuery(start));
    SIM_TRY(sim_cuEventQuery(end));
    *ms = (float)((double)(int64_t)(last->time_ns - first->time_ns) / 1e6);
    return SIM_OK;
}

int sim_cuEventSynchronize(void *event) {
    sim_work wait;
    SIM_TRY(find_wait(&wait, event, SIM_CAPTURED_EVENT));
    if (wait.records == NULL) {
        return sim_mark_wait(wait.mark);
    }
    sim_flush_all();
    sim_records_retain(wait.records); /* another thread may destroy the event meanwhile */
    int result = sim_poll_wait(&wait);
    sim_records_release(wait.records);
    return result;
}

int sim_cuStreamWaitEvent(void *stream, void *event, unsigned flags) {
    SIM_REQUIRE(flags == 0);
    /* Preparing can wait, so it comes before the event is looked at. */
    sim_stream *on = NULL;
    SIM_TRY(sim_stream_prepare(&on, stream));
    sim_work wait;
    SIM_TRY(find_wait(&wait, event, SIM_STREAM_CAPTURE_ISOLATION));
    return is_over(&wait) || on->capture == SIM_CAPTURING ? SIM_OK : sim_queue_push(on, &wait);
}
