/* What the files of the conformance suite share. */
#ifndef TEST_SUITE_H
#define TEST_SUITE_H

#include "actor.h"

enum {
    /* Every way in which the end of GPU work reaches a peer. */
    ON_FENCES = ON_PAIRS | ON_NO_STREAM_WRITES | ON_PEER_GPUS | ON_WDDM | ON_WDDM_LONE_WRITES,
    /* Where that side has a stream to hold back. */
    ON_OWNER_STREAMS = ON_DEVICES | ON_DEVICE_TO_HOST | ON_NO_STREAM_WRITES | ON_NO_PIN,
    ON_GUEST_STREAMS = ON_DEVICES | ON_HOST_TO_DEVICE | ON_NO_STREAM_WRITES,
    /* Where both sides address the same bytes. */
    ON_ZERO_COPY = ON_VMM | ON_IPC | ON_MAPPED | ON_HOST,
    /* Where the owner shares device memory that the guest cannot import. */
    ON_NEEDS_HOST_COPY = ON_DEVICE_TO_HOST | ON_IMPORT_FAILS | ON_TWO_GPUS
};

extern const test_case argument_cases[], buffer_cases[], channel_cases[], context_cases[],
    endurance_cases[], export_cases[], guard_cases[], pool_cases[], progress_cases[],
    protection_cases[], sizing_cases[], stream_pair_cases[], event_cases[], keeper_cases[],
    ordering_cases[], os_cases[], peer_cases[], selection_cases[], ticket_cases[], waiting_cases[],
    many_writer_cases[], queue_cases[], request_cases[], copy_cases[], capture_cases[];
extern const test_case buffer_guard_cases[], nonsense_cases[], turn_cases[], stall_cases[],
    listing_cases[];
extern const test_case contract_handle_cases[], contract_ticket_cases[], contract_durable_cases[],
    contract_writer_cases[], contract_os_cases[];

/* samples.c: three tensors and some binary metadata, for at least FRAME_BYTES. */
const cushare_description *sample_description(void);
void check_sample_description(const cushare_description *got);

/* listings.c: the entry of test_name() under `list`, or NULL. It lasts until the next call. */
const struct cJSON *listed(const char *list);
/* That process among the peers of test_name(), or NULL; and one of its numbers, or its state. */
const struct cJSON *listed_peer(const test_peer *process);
uint64_t number_in(const struct cJSON *object, const char *key);
const char *text_in(const struct cJSON *object, const char *key);

/* protection.c: ends the process as if it had crashed, with FAULTED if the write is refused. */
enum { FAULTED = 78 };
void write_and_exit(void *data);

/* driver_calls.c */
/* A process that can obey the next two commands: even on a real GPU, its calls pass through the
 * simulated driver. */
test_peer *start_breakable(int device);
/* From now on this process cannot import memory for these transports. */
void break_imports(int64_t transports);
/* Gives this process's CUDA context a sticky error. */
void break_context(int64_t unused);
void begin_capture(cushare_stream stream);
/* Fails if anything invalidated the capture. */
void end_capture(cushare_stream stream);
/* From cuMemCreate. The caller unmaps it and frees its addresses. */
uint64_t map_device_memory(uint64_t bytes, bool exportable);

#endif
