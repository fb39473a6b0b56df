/* Paths that neither the scenarios nor the conformance suite take. */
#include "bystanders.h"
#include "cuda_sim.h"
#include "scenario.h"
#include "suite.h"

#include <string.h>

/* A host context has no CUDA context, so it borrows the thread's, or else the pointer's. */
static void device_pointer_in_a_host_context(void) {
    typedef int (*set_context)(void *);
    test_end *gpu = test_end_open(0, NULL);
    test_end *host = test_end_open(TEST_HOST, NULL);
    cushare_context_info info = {sizeof info};
    CHECK_OK(cushare_context_get_info(gpu->context, &info));
    void *on_device = test_allocate(gpu, BYSTANDER_BYTES);
    void *on_host = test_allocate(host, BYSTANDER_BYTES);
    set_context set_current = (set_context)test_driver_function("cuCtxSetCurrent");

    test_fill(gpu, on_device, BYSTANDER_BYTES, 1, gpu->stream);
    CHECK_OK(cushare_copy(host->context, on_host, on_device, BYSTANDER_BYTES, gpu->stream));
    CHECK_PATTERN(host, on_host, BYSTANDER_BYTES, 1);

    test_fill(host, on_host, BYSTANDER_BYTES, 2, NULL);
    CHECK_CUDA(set_current(NULL));
    CHECK_OK(cushare_copy(host->context, on_device, on_host, BYSTANDER_BYTES, NULL));
    CHECK_CUDA(set_current(info.cuda_context));
    CHECK_PATTERN(gpu, on_device, BYSTANDER_BYTES, 2);
}

static cushare_status wait_on(cushare_buffer *buffer, int64_t timeout_ms) {
    cushare_waitable *waitable = cushare_buffer_waitable(buffer);
    return cushare_wait_any(&waitable, 1, timeout_ms, &(size_t){0});
}

static void waitables_of_creators_and_managers(void) {
    test_end *owner = test_owner();
    test_end *guest = test_guest();
    cushare_open_options hold_only = {sizeof hold_only, CUSHARE_BUFFER_HOLD_ONLY};
    cushare_buffer *made = NULL;
    cushare_buffer *held = NULL;
    cushare_buffer *opened = NULL;
    CHECK_OK(cushare_buffer_create(owner->context, 8, NULL, &made));
    CHECK_OK(cushare_buffer_share(made, test_name()));
    CHECK_OK(cushare_buffer_open(guest->context, test_name(), &hold_only, PATIENT_MS, &held));
    CHECK_OK(cushare_buffer_open(guest->context, test_name(), NULL, PATIENT_MS, &opened));

    CHECK_OK(cushare_buffer_acquire(opened, CUSHARE_ACCESS_READ, 0, guest->stream, PATIENT_MS));
    CHECK_FAILS(wait_on(made, BRIEF_MS), CUSHARE_TIMEOUT, "");
    CHECK_OK(cushare_buffer_release(opened, guest->stream));
    CHECK_OK(wait_on(made, PATIENT_MS));

    CHECK_FAILS(wait_on(held, BRIEF_MS), CUSHARE_TIMEOUT, "");
    cushare_buffer_close(made);
    CHECK_OK(wait_on(held, PATIENT_MS));
    cushare_buffer_close(held);
    cushare_buffer_close(opened);
}

static void hold_a_frame_until_told(void) {
    test_end *guest = test_guest();
    cushare_reader *reader = NULL;
    cushare_frame *frame = NULL;
    CHECK_OK(cushare_reader_open(guest->context, test_name(), NULL, PATIENT_MS, &reader));
    CHECK_OK(cushare_reader_receive(reader, guest->stream, PATIENT_MS, &frame));
    CHECK_PATTERN(guest, cushare_frame_data(frame), BYSTANDER_BYTES, 1);
    test_tell(PARENT, "held");
    CHECK_TEXT(HEAR(PARENT), "freed");
    CHECK_FAILS(cushare_frame_release(frame, guest->stream), CUSHARE_PEER_LOST, "distrust");
    cushare_reader_close(reader);
}

static uint64_t count_device_bytes(void) {
    cuda_sim_counts counts;
    CHECK(((cuda_sim_count_fn)test_driver_function("cuda_sim_count"))(&counts));
    return counts.device_bytes;
}

/* A message that cannot be made ends the link, and with it the reader's hold on `ipc` memory. */
static void memory_freed_under_a_dropped_reader(void) {
    seams_prepare();
    test_end *owner = test_owner();
    cushare_writer *writer = NULL;
    cushare_frame *frame = NULL;
    uint64_t before = count_device_bytes();
    CHECK_OK(cushare_writer_create(owner->context, test_name(), NULL, &writer));
    test_peer *reader = test_start(hold_a_frame_until_told, 0);
    CHECK_OK(cushare_writer_wait_readers(writer, 1, PATIENT_MS));
    CHECK_OK(send_pattern(owner, writer, 1, PATIENT_MS));
    CHECK_TEXT(HEAR(reader), "held");

    board_open();
    board->plan = (fault_plan){.fate = FATE_FAIL_ONWARD};
    while (strcmp(call_name(board->plan.call), "cJSON") != 0) {
        board->plan.call++;
    }
    seams_arm();
    seams_enter();
    CHECK_OK(cushare_writer_acquire(writer, 8 << 20, owner->stream, PATIENT_MS, &frame));
    seams_leave();
    seams_disarm();
    CHECK_OK(cushare_frame_publish(frame, owner->stream));
    CHECK_OK(cushare_writer_close(writer));
    EVENTUALLY(count_device_bytes() <= before);
    test_tell(reader, "freed");
    FINISH(reader);
}

const test_case corner_cases[] = {
    {"corner/memory-freed-under-a-dropped-reader", memory_freed_under_a_dropped_reader, ON_IPC},
    {"corner/device-pointer-in-a-host-context", device_pointer_in_a_host_context, ON_LINUX},
    {"corner/waitables", waitables_of_creators_and_managers, ON_HOST | ON_VMM},
    {NULL},
};
