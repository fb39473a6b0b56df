#include "bench/worker.h"

#include "bench/neighbour.h"
#include "bench/plan.h"
#include "shared/print.h"
#include "shared/child.h"
#include "shared/json.h"

#define QUICK_FRAME_BYTES CS_MIB
#define QUICK_SLOTS 4
/* Without kernels the CPU fills and checks each payload, and copies it. */
#define FRAME_BYTES_WITHOUT_KERNELS (64 * CS_MIB)
/* The room is for two contestants, with two slots on each of two sides, and half as much again to
 * spare. */
#define FRAMES_OF_ROOM 12
#define DEFAULT_RING_BYTES (256 * CS_MIB)

typedef struct worker {
    bench_pair pair;
    bench_place host;
    bench_place gpu;
    bool quick;
} worker;

/* The reader follows the writer's choice. A side that has no GPU says why. */
static void open_gpu(worker *self, int device) {
    bench_pair *pair = &self->pair;
    if (pair->is_writer && !bench_place_open_device(&self->gpu, device)) {
        if (device != TOOL_DEVICE_AUTO) {
            bench_die("%s", cushare_last_error());
        }
        bench_say("skip", cushare_last_error());
    }
    uint64_t chosen =
        bench_writers_value(pair, self->gpu.on_device ? (uint64_t)self->gpu.info.device + 1 : 0);
    if (!pair->is_writer && chosen > 0 && !bench_place_open_device(&self->gpu, (int)chosen - 1)) {
        bench_say("skip", cushare_last_error());
    }
    if (bench_larger_value(pair, !self->gpu.on_device)) {
        bench_place_close(&self->gpu);
    }
}

static void describe_gpu(const bench_place *gpu) {
    cJSON *message = cJSON_CreateObject();
    cJSON *machine = cJSON_AddObjectToObject(message, "machine");
    int version = 0;
    char text[32];
    bench_must(CS_CU(cuDriverGetVersion, &version));
    cs_format(text, sizeof text, "%d.%d", version / 1000, version % 1000 / 10);
    cJSON_AddNumberToObject(machine, "device", gpu->info.device);
    tool_json_set_text(machine, "gpu", gpu->info.device_name);
    cJSON_AddStringToObject(machine, "cuda", text);
    tool_parent_send(message);
}

static uint64_t free_host_bytes(void) {
    uint64_t limit = uv_get_constrained_memory();
    /* Free memory leaves out the file cache, which gives way. */
    uint64_t room = cs_max(uv_get_free_memory(), uv_get_total_memory() / 8);
    return limit > 0 ? cs_min(limit, room) : room;
}

static uint64_t largest_frame(const bench_step *step, const bench_path_options *options) {
    const bench_place *place = options->place;
    uint64_t room = place->on_device ? bench_free_device_bytes() : 0;
    if (room == 0) {
        room = free_host_bytes();
    } else if (options->transport != CUSHARE_TRANSPORT_VMM &&
               options->transport != CUSHARE_TRANSPORT_IPC) {
        room = cs_min(room, free_host_bytes());
    }
    if (place->on_device && step->slots == 0 && room < 6 * DEFAULT_RING_BYTES) {
        return 0;
    }
    uint64_t largest = room / FRAMES_OF_ROOM / (step->slots > 2 ? step->slots / 2 : 1);
    bool slow_payloads = place->on_device && place->module == NULL;
    return slow_payloads ? cs_min(largest, FRAME_BYTES_WITHOUT_KERNELS) : largest;
}

/* These give false, with the thread's message set on at least one side, to skip the step. */
static bool fit_size(const bench_step *step, bench_trial *trial) {
    bench_path_options *options = &trial->options;
    if (trial->quick) {
        options->bytes = cs_min(options->bytes, QUICK_FRAME_BYTES);
        options->slots = options->slots == 0 ? QUICK_SLOTS : options->slots;
        return true;
    }
    uint64_t largest = bench_writers_value(trial->pair, largest_frame(step, options));
    while (options->bytes > largest && options->bytes > step->least_bytes) {
        options->bytes /= 2;
    }
    bool for_kernels = largest == FRAME_BYTES_WITHOUT_KERNELS && options->place->module == NULL;
    tool_set_error("%s", for_kernels ? options->place->no_kernels : "too little memory is free");
    return options->bytes <= largest;
}

static bool find_transport(bench_trial *trial) {
    bench_path_options small = trial->options;
    small.bytes = 4 * CS_KIB;
    small.slots = 2;
    bench_path *path = bench_library_try(trial->pair, &small);
    if (path == NULL) {
        return false;
    }
    trial->options.transport = path->transport;
    bench_path_close(path);
    tool_set_error("no zero-copy transport works here; cushare-probe says why");
    return small.transport != BENCH_BEST || trial->options.transport != CUSHARE_TRANSPORT_STAGED;
}

static bool has_needs(const bench_step *step, const bench_trial *trial) {
    const bench_place *place = trial->options.place;
    unsigned cores = tool_count_cores();
    bool lacks = false;
    tool_set_error("%s", "");
    if ((step->flags & BENCH_KERNELS) && place->module == NULL) {
        tool_set_error("%s", place->no_kernels);
        lacks = true;
    } else if ((step->flags & BENCH_MANY_CORES) && !trial->quick && cores <= BENCH_MAX_READERS) {
        tool_set_error("a writer and %d readers need a core each, and there are %u",
                       BENCH_MAX_READERS, cores);
        lacks = true;
    }
    return !bench_larger_value(trial->pair, lacks);
}

static void run_step(worker *self, const bench_step *step) {
    bench_trial trial = {
        .pair = &self->pair,
        .host = &self->host,
        .options = {.place = step->transport == CUSHARE_TRANSPORT_HOST ? &self->host : &self->gpu,
                    .transport = step->transport,
                    .bytes = step->bytes,
                    .slots = step->slots},
        .measures = step->measures,
        .quick = self->quick};
    if (has_needs(step, &trial) && find_transport(&trial) && fit_size(step, &trial)) {
        step->run(&trial);
    } else {
        bench_say("skip", cushare_last_error());
    }
}

static void serve(worker *self) {
    for (;;) {
        bench_say("done", "");
        cJSON *order = tool_parent_receive();
        if (order == NULL) {
            return;
        }
        size_t step = (size_t)tool_json_number(order, "step");
        cJSON_Delete(order);
        if (step >= bench_plan_length) {
            bench_die("the plan has no such step");
        }
        run_step(self, &bench_plan[step]);
    }
}

int bench_worker_main(void) {
    cJSON *setup = tool_parent_receive();
    if (setup == NULL) {
        return TOOL_FAILURE;
    }
    tool_os_crash_quietly();
    worker self = {.quick = tool_json_flag(setup, "quick")};
    int device = (int)tool_json_number(setup, "device");
    if (tool_json_flag(setup, "neighbour")) {
        cJSON_Delete(setup);
        return bench_neighbour_main(device, self.quick);
    }
    bench_pair_open(&self.pair, tool_json_flag(setup, "writer"), tool_json_text(setup, "address"));
    bench_place_open_host(&self.host);
    if (device != TOOL_DEVICE_HOST) {
        open_gpu(&self, device);
    }
    if (self.pair.is_writer && self.gpu.on_device) {
        describe_gpu(&self.gpu);
    }
    serve(&self);
    bench_pair_close(&self.pair);
    bench_place_close(&self.gpu);
    bench_place_close(&self.host);
    cJSON_Delete(setup);
    return TOOL_SUCCESS;
}
