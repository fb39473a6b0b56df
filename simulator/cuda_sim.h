/* The hooks that tests look up by name in the simulated CUDA driver. docs/simulator.md has its
 * settings, which it reads from the environment at the first call.
 *
 * Misuse that a real driver reports gets the real code. Misuse that a real driver leaves
 * undefined, such as unmapping memory that queued work uses, prints "cuda_sim: ..." and aborts. */
#ifndef CUDA_SIM_H
#define CUDA_SIM_H

#include <stdbool.h>
#include <stdint.h>

/* On Linux, device memory's name starts with this in /proc/PID/maps and /proc/PID/fd. */
#define CUDA_SIM_MEMORY_NAME "cuda-sim-device"
#define CUDA_SIM_MAX_DEVICES 2

/* What this process holds now. The end of a context frees all but its VMM objects. */
typedef struct cuda_sim_counts {
    uint64_t device_bytes;                   /* allocated here or imported */
    uint64_t allocations;                    /* cuMemAlloc and its kin, pinned ones too */
    uint64_t mappings;                       /* cuMemMap and cuIpcOpenMemHandle */
    uint64_t reservations;                   /* cuMemAddressReserve */
    uint64_t handles;                        /* VMM handles that await cuMemRelease */
    uint64_t streams;                        /* cuStreamCreate */
    uint64_t events;                         /* cuEventCreate */
    uint64_t registrations;                  /* cuMemHostRegister */
    uint64_t registered_bytes;               /* their total size */
    uint64_t contexts[CUDA_SIM_MAX_DEVICES]; /* by this process's ordinal */
    uint64_t primary_retains;                /* over all devices */
} cuda_sim_counts;

/* Each type is that of the export with its name, less "_fn". Any thread may call them.
 * A `call` is a driver function's name, with or without "_v2", or "*" for all of them. */

/* False in front of another driver, where nothing is counted. */
typedef bool (*cuda_sim_count_fn)(cuda_sim_counts *counts);

/* How many such calls this process has made. */
typedef uint64_t (*cuda_sim_calls_fn)(const char *call);

/* How many of this process's copies, fills and stream writes went to the compute queue, where they
 * would wait for other processes. One that an event then timed is a measurement, and is left out.
 */
typedef uint64_t (*cuda_sim_turns_fn)(void);

/* Lets `after` more such calls through, then fails `times` of them (0: all) with `code`.
 * A failed call does nothing, except that under "*" one that gives something back (free, unmap,
 * destroy, pop) takes effect before it fails, so that leak checks stay exact. */
typedef void (*cuda_sim_fail_fn)(const char *call, int code, uint64_t after, uint64_t times);

/* Drops every rule, and returns how many calls they failed. */
typedef uint64_t (*cuda_sim_stop_failing_fn)(void);

/* As a kernel fault (700) does: queued work never runs, and from now on every call fails with
 * `code`, but for device queries and those that switch or release contexts. */
typedef void (*cuda_sim_raise_sticky_fn)(int code);

#endif
