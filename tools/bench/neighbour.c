#include "bench/neighbour.h"

#include "shared/json.h"
#include "shared/print.h"

/* Each kernel is a fill of this much memory, which takes a fast card about 0.1 ms. */
#define KERNEL_BYTES (256 * CS_MIB)
#define KERNELS_A_BATCH 4
#define BATCHES_QUEUED 8
#define PATIENCE_MS 20000

typedef struct neighbour {
    bench_place place;
    bool quick;
    uint32_t kernels; /* atomic */
    uint32_t is_stopping;
} neighbour;

static void await_batch(const neighbour *self, void *event) {
    cs_cu_result result;
    while ((result = cs_cu.cuEventQuery(event)) == CS_CUDA_ERROR_NOT_READY) {
        cs_os_thread_yield();
    }
    bench_must(cs_cu_check("cuEventQuery", result));
    uv_sleep(self->quick ? 1 : 0);
}

static void keep_busy(void *argument) {
    neighbour *self = argument;
    size_t bytes = self->quick ? 4 * CS_KIB : KERNEL_BYTES;
    cs_cu_pointer memory = 0;
    void *events[BATCHES_QUEUED];
    bench_must(CS_CU(cuCtxPushCurrent, self->place.info.cuda_context));
    bench_must(CS_CU(cuMemAlloc, &memory, bytes));
    for (size_t i = 0; i < BATCHES_QUEUED; i++) {
        bench_must(CS_CU(cuEventCreate, &events[i], CS_CU_EVENT_DISABLE_TIMING));
    }
    for (uint64_t batch = 0; !cs_load32(&self->is_stopping); batch++) {
        void *event = events[batch % BATCHES_QUEUED];
        if (batch >= BATCHES_QUEUED) {
            await_batch(self, event);
            cs_store32(&self->kernels, self->kernels + KERNELS_A_BATCH);
        }
        for (int i = 0; i < KERNELS_A_BATCH; i++) {
            bench_must(CS_CU(cuMemsetD8Async, memory, (unsigned char)i, bytes, self->place.stream));
        }
        bench_must(CS_CU(cuEventRecord, event, self->place.stream));
    }
    bench_synchronize(&self->place);
    for (size_t i = 0; i < BATCHES_QUEUED; i++) {
        bench_must(CS_CU(cuEventDestroy, events[i]));
    }
    bench_must(CS_CU(cuMemFree, memory));
}

int bench_neighbour_main(int device, bool quick) {
    neighbour self = {.quick = quick};
    uv_thread_t thread;
    if (!bench_place_open_device(&self.place, device)) {
        bench_die("%s", cushare_last_error());
    }
    bench_must(cs_os_thread_start(&thread, keep_busy, &self));
    while (cs_load32(&self.kernels) == 0) {
        uv_sleep(1);
    }
    for (cJSON *question; (question = tool_parent_receive()) != NULL; cJSON_Delete(question)) {
        cJSON *answer = cJSON_CreateObject();
        tool_json_set_number(answer, "kernels", cs_load32(&self.kernels));
        tool_parent_send(answer);
    }
    cs_store32(&self.is_stopping, 1);
    uv_thread_join(&thread);
    bench_place_close(&self.place);
    return TOOL_SUCCESS;
}

tool_child *bench_neighbour_start(int device, bool quick) {
    static const char *const arguments[] = {"--worker", NULL};
    tool_child *child = NULL;
    bench_must(tool_child_start(arguments, NULL, &child));
    cJSON *setup = cJSON_CreateObject();
    tool_json_set_flag(setup, "neighbour", true);
    tool_json_set_number(setup, "device", device);
    tool_json_set_flag(setup, "quick", quick);
    bench_must(tool_child_send(child, setup));
    bench_neighbour_count(child);
    return child;
}

uint64_t bench_neighbour_count(tool_child *child) {
    cJSON *answer = NULL;
    (void)tool_child_send(child, cJSON_CreateObject());
    bench_must(tool_child_receive(child, cs_deadline(PATIENCE_MS), &answer));
    if (tool_json_get(answer, "error") != NULL) {
        bench_die("the neighbour failed: %s", tool_json_text(answer, "error"));
    }
    uint64_t kernels = (uint64_t)tool_json_number(answer, "kernels");
    cJSON_Delete(answer);
    return kernels;
}

void bench_neighbour_stop(tool_child *child) {
    tool_child_close(child, cs_deadline(PATIENCE_MS));
}
