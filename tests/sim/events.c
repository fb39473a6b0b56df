/* Events between processes. */
#include "fixture.h"

enum { NOT_READY = 600 };

static void *open_event(cs_cu_ipc_handle handle) {
    void *event = NULL;
    CHECK_CUDA(cu.cuIpcOpenEventHandle(&event, handle));
    return event;
}

static void *send_event(test_peer *peer) {
    cs_cu_ipc_handle handle;
    void *event = new_shared_event();
    CHECK_CUDA(cu.cuIpcGetEventHandle(&handle, event));
    tell_ipc_handle(peer, handle);
    return event;
}

static void record_behind_gate(void *event) {
    void *stream = new_stream(CS_CU_STREAM_NON_BLOCKING);
    test_gate_close(stream);
    CHECK_CUDA(cu.cuEventRecord(event, stream));
}

static void *stream_after(void *event) {
    void *stream = new_stream(CS_CU_STREAM_NON_BLOCKING);
    CHECK_CUDA(cu.cuStreamWaitEvent(stream, event, 0));
    return stream;
}

FRESH(rules) {
    cs_cu_ipc_handle handle;
    void *event = NULL;
    use_device(0);
    CHECK_EQUAL(cu.cuEventCreate(&event, 4), 1);
    CHECK_CUDA(cu.cuEventCreate(&event, CS_CU_EVENT_DISABLE_TIMING));
    CHECK_EQUAL(cu.cuIpcGetEventHandle(&handle, event), 400);
    CHECK_EQUAL(cu.cuEventRecordWithFlags(event, NULL, 1), 401);
    CHECK_CUDA(cu.cuEventRecordWithFlags(event, NULL, 0));
    CHECK_CUDA(cu.cuIpcGetEventHandle(&handle, new_shared_event()));
    CHECK_EQUAL(cu.cuIpcOpenEventHandle(&event, handle), 201);
    CHECK_EQUAL(cu.cuIpcOpenEventHandle(&event, (cs_cu_ipc_handle){{0}}), 400);
}

static void record_twice(void) {
    use_device(0);
    void *event = send_event(PARENT);
    AWAIT(PARENT);
    record_behind_gate(event);
    YIELD(PARENT);
    CHECK_CUDA(cu.cuEventRecord(event, new_stream(CS_CU_STREAM_NON_BLOCKING)));
    CHECK_CUDA(cu.cuEventSynchronize(event));
    YIELD(PARENT);
    test_gate_open();
    AWAIT(PARENT);
    CHECK_EQUAL(cu.cuEventQuery(event), NOT_READY);
    STEP(PARENT);
    CHECK_CUDA(cu.cuEventSynchronize(event));
    CHECK_CUDA(cu.cuEventDestroy(event));
    new_shared_event(); /* this takes the first one's descriptor */
    YIELD(PARENT);
}

FRESH(a_wait_covers_the_latest_record) {
    use_device(0);
    test_peer *owner = start_with(record_twice, 0, NULL, NULL);
    cs_cu_ipc_handle handle = hear_ipc_handle(owner);
    void *event = open_event(handle);
    CHECK_EQUAL(cu.cuIpcGetEventHandle(&(cs_cu_ipc_handle){{0}}, event), 400);
    CHECK_CUDA(cu.cuEventQuery(event));
    void *before_any = stream_after(event);
    YIELD(owner);
    CHECK_EQUAL(cu.cuEventQuery(event), NOT_READY);
    CHECK_CUDA(cu.cuStreamSynchronize(before_any));
    void *after_first = stream_after(event);
    YIELD(owner);
    CHECK_CUDA(cu.cuStreamSynchronize(stream_after(event)));
    uv_sleep(BRIEF_MS);
    CHECK_EQUAL(cu.cuStreamQuery(after_first), NOT_READY);
    STEP(owner);
    CHECK_CUDA(cu.cuStreamSynchronize(after_first));

    /* The importer may record too, and its record outlives its own handle. */
    record_behind_gate(event);
    CHECK_CUDA(cu.cuEventDestroy(event));
    YIELD(owner);
    test_gate_open();
    AWAIT(owner);
    CHECK_EQUAL(cu.cuIpcOpenEventHandle(&event, handle), 400);
    CHECK_EQUAL(counts().events, 0);
    STEP(owner);
    FINISH(owner);
}

static void record_for_ever(void) {
    use_device(0);
    record_behind_gate(send_event(PARENT));
    YIELD(PARENT);
}

FRESH(a_killed_recorder_leaves_waiters_stuck) {
    use_device(0);
    test_peer *owner = start_with(record_for_ever, 0, NULL, NULL);
    cs_cu_ipc_handle handle = hear_ipc_handle(owner);
    void *event = open_event(handle);
    AWAIT(owner);
    void *stream = stream_after(event);
    test_kill(owner);
    uv_sleep(BRIEF_MS);
    CHECK_EQUAL(cu.cuStreamQuery(stream), NOT_READY);
    CHECK_EQUAL(cu.cuIpcOpenEventHandle(&event, handle), 400);
}

const test_case event_cases[] = {
    {"events/rules", rules, ON_LINUX},
    {"events/latest-record", a_wait_covers_the_latest_record, ON_LINUX},
    {"events/killed-recorder", a_killed_recorder_leaves_waiters_stuck, ON_LINUX},
    {NULL},
};
