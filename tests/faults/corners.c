/* Paths that neither the scenarios nor the conformance suite take. */
#include "bystanders.h"
#include "suite.h"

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

const test_case corner_cases[] = {
    {"corner/device-pointer-in-a-host-context", device_pointer_in_a_host_context, ON_LINUX},
    {"corner/waitables", waitables_of_creators_and_managers, ON_HOST | ON_VMM},
    {NULL},
};
