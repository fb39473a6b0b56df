/* Direct calls to the driver under test. Each case runs in a process of its own. */
#ifndef SIM_FIXTURE_H
#define SIM_FIXTURE_H

#include "calls.h"
#include "cuda_sim.h"
#include "harness.h"
#include "platform.h"

#define MIB ((size_t)1 << 20)
#define GRANULE (2 * MIB)
#define PER_THREAD_STREAM ((void *)2)

#define CALL_MEMBER(name, suffix, needs, parameters, arguments) int(*name) parameters;
typedef struct driver_calls {
    SIM_CALLS(CALL_MEMBER)
    cuda_sim_count_fn count;
    cuda_sim_calls_fn calls;
    cuda_sim_fail_fn fail;
    cuda_sim_stop_failing_fn stop_failing;
    cuda_sim_raise_sticky_fn raise_sticky;
} driver_calls;

extern driver_calls cu;

/* Binds `cu`; then also starts it, and makes a device's primary context current. */
void load_driver(void);
void start_driver(void);
void *use_device(int device);

/* Starts `body` in a new process, with a setting or two ("NAME=value", or NULL). */
test_peer *start_with(test_body body, int64_t argument, const char *setting, const char *another);
void run_with(test_body body, int64_t argument, const char *setting, const char *another);

/* Defines a case whose body follows, and runs in a new process. */
#define FRESH(name)                                                                                \
    static void name##_body(void);                                                                 \
    static void name(void) {                                                                       \
        run_with(name##_body, 0, NULL, NULL);                                                      \
    }                                                                                              \
    static void name##_body(void)

/* A peer that has called this exits with CAUGHT when it gets that signal. */
enum { CAUGHT = 42 };
void expect_signal(int number);

cuda_sim_counts counts(void);
int attribute_of(int attribute);
void *new_stream(unsigned flags);
void *new_shared_event(void);
cs_cu_pointer new_memory(size_t bytes);
/* Both go by the legacy stream, and wait. */
void write_word(cs_cu_pointer address, uint32_t value);
uint32_t read_word(cs_cu_pointer address);
/* Opens the harness's gate a moment from now; join_opener() checks that it has. */
void open_gate_soon(void);
void join_opener(void);

/* These give the driver's result. Each allocation is one granule on device 0. */
int create_shareable(cs_cu_allocation *allocation);
int export_allocation(cs_cu_allocation allocation, cs_handle *shared);
int import_allocation(cs_cu_allocation *allocation, cs_handle shared);
cs_cu_pointer map_allocation(cs_cu_allocation allocation);

/* The setting that puts the driver in front of a second copy of itself. */
const char *in_front_of_a_copy(void);

void tell_ipc_handle(test_peer *peer, cs_cu_ipc_handle handle);
cs_cu_ipc_handle hear_ipc_handle(test_peer *peer);

extern const test_case memory_cases[], stream_cases[], sharing_cases[], profile_cases[], os_cases[],
    event_cases[], lookup_cases[];

#endif
