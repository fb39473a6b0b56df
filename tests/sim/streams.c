/* When work runs, and what waits for it. */
#include "fixture.h"

#include <signal.h>

enum { BLOCKING = 0, NON_BLOCKING = CS_CU_STREAM_NON_BLOCKING, NOT_READY = 600 };

static uint32_t words[2];

static cs_cu_pointer register_words(void) {
    cs_cu_pointer address = 0;
    CHECK_CUDA(cu.cuMemHostRegister(words, sizeof words, CS_CU_MEMHOSTREGISTER_DEVICEMAP));
    CHECK_CUDA(cu.cuMemHostGetDevicePointer(&address, words, 0));
    return address;
}

/* Whether work on `later` waits behind a gate on `earlier`. */
static void check_order(cs_cu_pointer word, void *earlier, void *later, bool ordered) {
    cs_store32(&words[0], 0);
    test_gate_close(earlier);
    CHECK_CUDA(cu.cuStreamWriteValue32(later, word, 1, 0));
    if (ordered) {
        uv_sleep(BRIEF_MS);
        CHECK(cs_load32(&words[0]) == 0 && cu.cuStreamQuery(later) == NOT_READY);
        test_gate_open();
    }
    EVENTUALLY(cs_load32(&words[0]) == 1);
    test_gate_open();
    CHECK_CUDA(cu.cuCtxSynchronize());
}

FRESH(implicit_order) {
    use_device(0);
    cs_cu_pointer word = register_words();
    void *blocking = new_stream(BLOCKING);
    void *independent = new_stream(NON_BLOCKING);
    check_order(word, independent, independent, true);
    check_order(word, NULL, (void *)1, true);
    check_order(word, NULL, blocking, true);
    check_order(word, blocking, NULL, true);
    check_order(word, PER_THREAD_STREAM, NULL, true);
    check_order(word, NULL, PER_THREAD_STREAM, true);
    check_order(word, PER_THREAD_STREAM, blocking, false);
    check_order(word, NULL, independent, false);
    check_order(word, independent, NULL, false);
}

FRESH(events_and_words) {
    void *event = NULL;
    use_device(0);
    void *first = new_stream(NON_BLOCKING);
    void *second = new_stream(NON_BLOCKING);
    CHECK_EQUAL(cu.cuStreamWriteValue32(first, (uintptr_t)words, 1, 0), 1);
    cs_cu_pointer word = register_words();
    CHECK_EQUAL(cu.cuStreamWriteValue32(first, (uintptr_t)words, 1, 0), 1);
    CHECK_EQUAL(cu.cuMemHostRegister(&words[1], 4, 0), 712);

    CHECK_CUDA(cu.cuEventCreate(&event, CS_CU_EVENT_DISABLE_TIMING));
    CHECK_CUDA(cu.cuEventQuery(event));
    CHECK_CUDA(cu.cuStreamWaitValue32(first, word, 5, 0));
    CHECK_CUDA(cu.cuEventRecord(event, first));
    CHECK_CUDA(cu.cuStreamDestroy(first));
    CHECK_EQUAL(cu.cuStreamQuery(first), 400);
    CHECK_CUDA(cu.cuStreamWaitEvent(second, event, 0));
    CHECK_CUDA(cu.cuStreamWriteValue32(second, word + 4, 9, 0));
    uv_sleep(BRIEF_MS);
    CHECK(cu.cuEventQuery(event) == NOT_READY && cs_load32(&words[1]) == 0);
    cs_store32(&words[0], 6);
    CHECK_CUDA(cu.cuEventSynchronize(event));
    EVENTUALLY(cs_load32(&words[1]) == 9);
}

FRESH(destroyed_while_busy) {
    use_device(0);
    cs_cu_pointer device = new_memory(4);
    write_word(device, 0);
    test_resources before = test_count_resources();
    void *stream = new_stream(BLOCKING);
    test_gate_close(stream);
    CHECK_CUDA(cu.cuMemsetD32Async(device, 1, 1, stream));
    CHECK_CUDA(cu.cuStreamDestroy(stream));
    test_gate_open();
    CHECK_EQUAL(read_word(device), 1);
    EVENTUALLY(test_count_resources().threads == before.threads);
}

FRESH(pageable_and_pinned_copies) {
    uint32_t *pinned = NULL;
    uint32_t pageable[2] = {1};
    use_device(0);
    cs_cu_pointer device = new_memory(8);
    void *stream = new_stream(NON_BLOCKING);
    CHECK_CUDA(cu.cuMemAllocHost((void **)&pinned, 4));
    *pinned = 1;
    test_gate_close(stream);
    CHECK_CUDA(cu.cuMemcpyHtoDAsync(device, pageable, 4, stream));
    CHECK_CUDA(cu.cuMemcpyAsync(device + 4, (uintptr_t)pinned, 4, stream));
    pageable[0] = *pinned = 2;
    open_gate_soon();
    CHECK_CUDA(cu.cuMemcpyDtoHAsync(pageable, device, 8, stream));
    CHECK(pageable[0] == 1 && pageable[1] == 2);
    join_opener();
    CHECK_CUDA(cu.cuMemFreeHost(pinned));
}

FRESH(frees_wait_for_the_context) {
    use_device(0);
    void *stream = new_stream(NON_BLOCKING);
    cs_cu_pointer device = new_memory(4);
    test_gate_close(stream);
    register_words();
    open_gate_soon();
    CHECK_CUDA(cu.cuMemFree(device));
    join_opener();
    test_gate_close(stream);
    open_gate_soon();
    CHECK_CUDA(cu.cuMemHostUnregister(words));
    join_opener();
    CHECK_EQUAL(cu.cuMemHostUnregister(words), 713);
}

static void unmap_beside_work(void) {
    cs_cu_allocation allocation = 0;
    use_device(0);
    CHECK_CUDA(create_shareable(&allocation));
    cs_cu_pointer unused = map_allocation(allocation);
    cs_cu_pointer used = map_allocation(allocation);
    test_gate_close(NULL);
    CHECK_CUDA(cu.cuMemsetD8(used, 0, 1));
    CHECK_CUDA(cu.cuMemUnmap(unused, GRANULE));
    expect_signal(SIGABRT);
    cu.cuMemUnmap(used, GRANULE);
}

static void unmap_in_use_aborts(void) {
    CHECK_EQUAL(test_wait_exit(start_with(unmap_beside_work, 0, NULL, NULL)), CAUGHT);
}

FRESH(capture) {
    int status = 0;
    int relaxed = CS_CU_STREAM_CAPTURE_MODE_RELAXED;
    void *graph = NULL;
    cs_cu_pointer refused = 0;
    use_device(0);
    cs_cu_pointer device = new_memory(4);
    write_word(device, 1);
    void *stream = new_stream(BLOCKING);
    CHECK_CUDA(cu.cuStreamBeginCapture(stream, 0));
    CHECK(cu.cuStreamIsCapturing(stream, &status) == 0 && status == 1);
    CHECK_EQUAL(cu.cuStreamIsCapturing(NULL, &status), 906);
    CHECK_CUDA(cu.cuMemsetD32Async(device, 2, 1, stream));
    CHECK_CUDA(cu.cuThreadExchangeStreamCaptureMode(&relaxed));
    new_memory(4);
    CHECK_CUDA(cu.cuThreadExchangeStreamCaptureMode(&relaxed));
    CHECK_CUDA(cu.cuStreamEndCapture(stream, &graph));
    CHECK_CUDA(cu.cuGraphDestroy(graph));
    CHECK_EQUAL(read_word(device), 1);

    CHECK_CUDA(cu.cuStreamBeginCapture(stream, 0));
    CHECK_EQUAL(cu.cuMemAlloc(&refused, 4), 900);
    CHECK_EQUAL(cu.cuStreamEndCapture(stream, &graph), 901);
}

FRESH(sticky_error) {
    use_device(0);
    cs_cu_pointer word = register_words();
    test_gate_close(NULL);
    CHECK_CUDA(cu.cuStreamWriteValue32(NULL, word, 1, 0));
    cu.raise_sticky(700);
    test_gate_open();
    CHECK_EQUAL(cu.cuStreamSynchronize(NULL), 700);
    CHECK_EQUAL(cu.cuMemAlloc(&word, 4), 700);
    CHECK_CUDA(cu.cuDevicePrimaryCtxRelease(0));
    CHECK_EQUAL(cs_load32(&words[0]), 0);
}

static void write_slowly(void) {
    use_device(0);
    cs_cu_pointer device = new_memory(4);
    uint64_t start = uv_hrtime();
    write_word(device, 1);
    CHECK(uv_hrtime() - start >= 20 * CS_MILLISECOND);
}

static void delay(void) {
    run_with(write_slowly, 0, "CUSHARE_SIM_DELAY_US=40000", NULL);
}

FRESH(queues_fill) {
    use_device(0);
    void *stream = new_stream(CS_CU_STREAM_NON_BLOCKING);
    cs_cu_pointer device = new_memory(4);
    test_gate_close(stream);
    open_gate_soon();
    for (int i = 0; i < 2000; i++) {
        CHECK_CUDA(cu.cuMemsetD8Async(device, 1, 4, stream));
    }
    join_opener();
}

static void free_on_device_0(void *address) {
    use_device(0);
    CHECK_CUDA(cu.cuMemFree(*(cs_cu_pointer *)address));
}

FRESH(frees_hold_up_launches) {
    use_device(0);
    void *gated = new_stream(CS_CU_STREAM_NON_BLOCKING);
    void *other = new_stream(CS_CU_STREAM_NON_BLOCKING);
    cs_cu_pointer kept = new_memory(4);
    cs_cu_pointer freed = new_memory(4);
    uv_thread_t thread;
    test_gate_close(gated);
    CHECK_EQUAL(uv_thread_create(&thread, free_on_device_0, &freed), 0);
    EVENTUALLY(cu.calls("cuMemFree") == 1);
    uv_sleep(BRIEF_MS);
    open_gate_soon();
    CHECK_CUDA(cu.cuMemsetD8Async(kept, 1, 4, other));
    join_opener();
    CHECK_EQUAL(uv_thread_join(&thread), 0);
}

FRESH(a_context_wait_ends_a_capture) {
    void *graph = NULL;
    use_device(0);
    void *stream = new_stream(CS_CU_STREAM_NON_BLOCKING);
    CHECK_CUDA(cu.cuStreamBeginCapture(stream, CS_CU_STREAM_CAPTURE_MODE_RELAXED));
    CHECK(cu.cuCtxSynchronize() != 0);
    CHECK_EQUAL(cu.cuStreamEndCapture(stream, &graph), 901);
}

FRESH(a_relaxed_free_ends_no_capture) {
    int mode = CS_CU_STREAM_CAPTURE_MODE_RELAXED;
    void *graph = NULL;
    use_device(0);
    void *stream = new_stream(CS_CU_STREAM_NON_BLOCKING);
    cs_cu_pointer first = new_memory(4);
    cs_cu_pointer second = new_memory(4);
    CHECK_CUDA(cu.cuStreamBeginCapture(stream, 0));
    CHECK_CUDA(cu.cuThreadExchangeStreamCaptureMode(&mode));
    CHECK_CUDA(cu.cuMemFree(first));
    CHECK_CUDA(cu.cuThreadExchangeStreamCaptureMode(&mode));
    CHECK_CUDA(cu.cuStreamEndCapture(stream, &graph));
    CHECK_CUDA(cu.cuGraphDestroy(graph));

    CHECK_CUDA(cu.cuStreamBeginCapture(stream, 0));
    CHECK_EQUAL(cu.cuMemFree(second), 900);
    CHECK_EQUAL(cu.cuStreamEndCapture(stream, &graph), 901);
}

const test_case stream_cases[] = {
    {"streams/free-beside-capture", a_relaxed_free_ends_no_capture, ON_LINUX},
    {"streams/queues-fill", queues_fill, ON_LINUX},
    {"streams/frees-hold-up-launches", frees_hold_up_launches, ON_LINUX},
    {"streams/context-wait-ends-capture", a_context_wait_ends_a_capture, ON_LINUX},
    {"streams/implicit-order", implicit_order, ON_LINUX},
    {"streams/events-and-words", events_and_words, ON_LINUX},
    {"streams/destroyed-while-busy", destroyed_while_busy, ON_LINUX},
    {"streams/pageable-and-pinned-copies", pageable_and_pinned_copies, ON_LINUX},
    {"streams/frees-wait-for-the-context", frees_wait_for_the_context, ON_LINUX},
    {"streams/unmap-in-use-aborts", unmap_in_use_aborts, ON_LINUX},
    {"streams/capture", capture, ON_LINUX},
    {"streams/sticky-error", sticky_error, ON_LINUX},
    {"streams/delay", delay, ON_LINUX},
    {NULL},
};
