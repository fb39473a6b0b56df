#include "bench/plan.h"

#define ONE(name) BENCH_BIT(BENCH_##name)
#define HANDOFF (ONE(HANDOFF) | ONE(HANDOFF_TAIL))
#define CALLS (ONE(PUBLISH) | ONE(RELEASE))
#define PACED (ONE(PACED_CPU) | ONE(PACED_WAKE))
#define BUSY_SEND (ONE(BUSY_SEND) | ONE(BUSY_SEND_EVENT) | ONE(BUSY_NEIGHBOUR))
#define MEMORY (ONE(HOST_MEMORY) | ONE(DEVICE_MEMORY))

#define VMM CUSHARE_TRANSPORT_VMM
#define IPC CUSHARE_TRANSPORT_IPC
#define MAPPED CUSHARE_TRANSPORT_MAPPED
#define STAGED CUSHARE_TRANSPORT_STAGED
#define HOST CUSHARE_TRANSPORT_HOST

#define SMALL (4 * CS_KIB), (4 * CS_KIB)
#define MIB(most, least) ((most)*CS_MIB), ((least)*CS_MIB)

/* Memory is measured before large frames have been freed, and the largest frames come last. */
const bench_step bench_plan[] = {
    {bench_trial_handoff, HANDOFF | CALLS, HOST, SMALL, 4, 0},
    {bench_trial_handoff_flat, ONE(HANDOFF_FLAT), HOST, MIB(64, 1), 2, 0},
    {bench_trial_stream, ONE(STREAM), HOST, MIB(8, 1), 0, 0},
    {bench_trial_fanout, ONE(FANOUT), HOST, SMALL, 4, BENCH_MANY_CORES},
    {bench_trial_idle, ONE(IDLE_CPU), HOST, SMALL, 4, 0},
    {bench_trial_paced, PACED, HOST, SMALL, 4, 0},
    {bench_trial_memory, ONE(HOST_MEMORY), HOST, MIB(1, 1), 3, 0},

    {bench_trial_memory, MEMORY, BENCH_BEST, MIB(1, 1), 3, 0},
    {bench_trial_memory, MEMORY, STAGED, MIB(1, 1), 3, BENCH_LONG},
    {bench_trial_idle, ONE(IDLE_CPU), BENCH_BEST, SMALL, 4, 0},
    {bench_trial_idle, ONE(IDLE_CPU), STAGED, SMALL, 4, BENCH_LONG},
    {bench_trial_paced, PACED, BENCH_BEST, SMALL, 4, 0},
    {bench_trial_open, ONE(OPEN), BENCH_BEST, MIB(8, 1), 4, 0},
    {bench_trial_fanout, ONE(FANOUT), BENCH_BEST, SMALL, 4, BENCH_MANY_CORES},

    {bench_trial_handoff, HANDOFF, VMM, SMALL, 4, 0},
    {bench_trial_handoff, HANDOFF, VMM, MIB(8, 8), 4, BENCH_LONG},
    {bench_trial_handoff, HANDOFF, VMM, MIB(1024, 16), 2, BENCH_LONG},
    {bench_trial_handoff_flat, ONE(HANDOFF_FLAT), VMM, MIB(1024, 16), 2, 0},
    {bench_trial_handoff_copy, ONE(HANDOFF_COPY), VMM, SMALL, 4, 0},
    {bench_trial_handoff_kernel, ONE(HANDOFF_KERNEL) | CALLS, VMM, SMALL, 4, BENCH_KERNELS},
    {bench_trial_handoff_kernel, ONE(HANDOFF_KERNEL), VMM, MIB(8, 8), 4,
     BENCH_KERNELS | BENCH_LONG},
    {bench_trial_handoff, HANDOFF, IPC, SMALL, 4, 0},
    {bench_trial_handoff, HANDOFF, IPC, MIB(1024, 16), 2, BENCH_LONG},
    {bench_trial_handoff_flat, ONE(HANDOFF_FLAT), IPC, MIB(1024, 16), 2, BENCH_LONG},
    {bench_trial_handoff_copy, ONE(HANDOFF_COPY), IPC, SMALL, 4, BENCH_LONG},
    {bench_trial_handoff_kernel, ONE(HANDOFF_KERNEL) | CALLS, IPC, SMALL, 4, BENCH_KERNELS},
    {bench_trial_handoff, ONE(HANDOFF), MAPPED, SMALL, 4, 0},

    {bench_trial_stream, ONE(STREAM), BENCH_BEST, MIB(8, 8), 2, BENCH_KERNELS | BENCH_LONG},
    {bench_trial_stream, ONE(STREAM), BENCH_BEST, MIB(8, 8), 8, BENCH_KERNELS | BENCH_LONG},
    {bench_trial_stream, ONE(STREAM), BENCH_BEST, MIB(8, 8), 0, BENCH_KERNELS},
    {bench_trial_stream_default, ONE(STREAM_DEFAULT), BENCH_BEST, MIB(8, 8), 0, BENCH_KERNELS},

    {bench_trial_busy_upload, ONE(BUSY_UPLOAD), STAGED, SMALL, 4, 0},
    {bench_trial_busy_upload, ONE(BUSY_UPLOAD), STAGED, MIB(4, 4), 4, BENCH_LONG},
    {bench_trial_busy_download, ONE(BUSY_DOWNLOAD), STAGED, SMALL, 4, 0},
    {bench_trial_busy_download, ONE(BUSY_DOWNLOAD), STAGED, MIB(4, 4), 4, BENCH_LONG},
    {bench_trial_busy_send, BUSY_SEND, BENCH_BEST, SMALL, 4, 0},
    {bench_trial_busy_send, BUSY_SEND, BENCH_BEST, MIB(4, 4), 4, BENCH_LONG},

    {bench_trial_staged_sustained, ONE(STAGED_SUSTAINED), STAGED, MIB(64, 8), 0, 0},
    {bench_trial_fanout_staged, ONE(FANOUT_STAGED), STAGED, MIB(64, 8), 4, BENCH_MANY_CORES},
    {bench_trial_staged, ONE(STAGED), STAGED, MIB(1, 1), 2, 0},
    {bench_trial_staged, ONE(STAGED), STAGED, MIB(8, 8), 2, BENCH_LONG},
    {bench_trial_staged, ONE(STAGED), STAGED, MIB(64, 16), 2, BENCH_LONG},
    {bench_trial_staged, ONE(STAGED), STAGED, MIB(256, 128), 1, BENCH_LONG},
    {bench_trial_staged, ONE(STAGED), STAGED, MIB(1024, 512), 1, BENCH_LONG},
};

const size_t bench_plan_length = CS_COUNT(bench_plan);
