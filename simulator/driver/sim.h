/* The simulated driver's insides. Every function is called with the lock held; those that say
 * they wait let it go meanwhile. */
#ifndef SIM_H
#define SIM_H

#include "calls.h"
#include "cuda_sim.h"
#include "os.h"

#define SIM_RESULT(name, code) SIM_##name = (code),
enum { SIM_OK = 0, SIM_RESULTS(SIM_RESULT) };

#define SIM_TRY(call)                                                                              \
    do {                                                                                           \
        int sim_result = (call);                                                                   \
        if (sim_result != SIM_OK) {                                                                \
            return sim_result;                                                                     \
        }                                                                                          \
    } while (0)

#define SIM_REQUIRE(condition)                                                                     \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            return SIM_INVALID_VALUE;                                                              \
        }                                                                                          \
    } while (0)

#define SIM_DECLARE(name, suffix, needs, parameters, arguments) int sim_##name parameters;
SIM_CALLS(SIM_DECLARE)

#define SIM_DEVICE_BYTES ((size_t)16 << 30)
#define SIM_GRANULE ((size_t)2 << 20)

/* profile.c */

typedef struct sim_fault {
    const char *call;
    int code;
} sim_fault;

typedef struct sim_profile {
    const char *name;
    sim_fault faults[5];
    size_t pin_limit;
    int version;
    bool no_vmm, no_vmm_export, tcc, integrated, crashes, hangs;
    bool needs_devices; /* it has one of those below, so it cannot stand in front of a driver */
    bool imports_zeros, export_zeroes, two_devices, peer_access, exclusive;
    /* Work waits in a batch until a query, which leaves a lone stream write if the second is set.
     */
    bool batches, holds_lone_writes;
    bool is_busy; /* another process has the compute queue */
} sim_profile;

const sim_profile *sim_profile_find(const char *name, bool in_front);
void sim_profile_adjust(const sim_profile *profile, int attribute, int *value);

/* exports.c */

typedef struct sim_state {
    const sim_profile *profile;
    uint64_t machine; /* 0 unless CUSHARE_SIM_MACHINE names one */
    uint64_t delay_us;
    int sticky;
    uint64_t turns;
    cuda_sim_counts counts;
} sim_state;

extern sim_state sim;

_Noreturn void sim_die(const char *format, ...) CS_PRINTF(1, 2);
/* Whether this thread came in by a _ptsz or _ptds symbol. */
bool sim_in_per_thread_call(void);

/* failures.c */

/* Whether `given`, with or without "_v2", names the call in any of its versions. */
bool sim_names_call(const char *given, const char *call);
bool sim_is_call(const char *given);
void sim_failure_add(const char *call, int code, uint64_t after, uint64_t times);
void sim_failures_parse(const char *text);
uint64_t sim_failures_clear(void);
bool sim_failure_covers(const char *call);
/* Counts the call against each rule, and gives the code it must fail with. */
int sim_failure_due(const char *call, bool *by_wildcard);

/* device.c */

bool sim_is_started(void);
bool sim_is_device(int device);
int sim_check_query(const void *answer, int device);
/* The card behind an ordinal, numbered alike in every process; and back, or -1 if hidden. */
int sim_card_of(int device);
int sim_device_of(int card);

/* context.c */

typedef struct sim_context {
    enum { SIM_CONTEXT_FREE, SIM_CONTEXT_LIVE, SIM_CONTEXT_ENDING } state;
    int device;
    unsigned retains;
    uint64_t peers;         /* a bit for each context that peer access is enabled to */
    unsigned frees_waiting; /* they hold up other threads' launches */
} sim_context;

sim_context *sim_current(void);
int sim_check_current(void);

/* block.c: physical memory */

typedef struct sim_block {
    unsigned char *data;
    size_t bytes;
    os_object object; /* kept only while it may be exported */
    uint64_t id;      /* the same in every process */
    int card;
    unsigned references;
    bool exported;
} sim_block;

/* Each gives a block with one reference. */
int sim_block_create(sim_block **block, size_t bytes, int card, bool shareable);
int sim_block_import(sim_block **block, os_object object);
void sim_block_release(sim_block *block);
void sim_fill_junk(unsigned char *data, size_t bytes);

/* region.c: the address space */

typedef enum sim_kind {
    SIM_PLAIN,
    SIM_POOLED,
    SIM_MANAGED,
    SIM_PINNED,
    SIM_REGISTERED,
    SIM_OPENED, /* by cuIpcOpenMemHandle */
    SIM_MAPPED  /* by cuMemMap */
} sim_kind;

enum { SIM_READ = 1, SIM_READ_WRITE = 3 };

typedef struct sim_region {
    struct sim_region *next;
    sim_kind kind;
    cs_cu_pointer address; /* what the device calls it */
    unsigned char *data;
    size_t bytes;
    sim_block *block;
    sim_context *context; /* NULL for SIM_MAPPED */
    int device;
    int access[CUDA_SIM_MAX_DEVICES]; /* by ordinal */
    unsigned users;                   /* pieces of queued work */
    unsigned opens;                   /* SIM_OPENED */
    void *heap;                       /* SIM_PINNED */
    bool syncs_copies;                /* CU_POINTER_ATTRIBUTE_SYNC_MEMOPS */
    bool freed;                       /* by a cuMemFreeAsync that is still queued */
    cs_cu_allocation allocation;      /* SIM_MAPPED */
    int handle_types;                 /* SIM_MAPPED */
    bool has_device_pointer;          /* SIM_PINNED and SIM_REGISTERED */
} sim_region;

extern sim_region *sim_regions;

/* A number that differs between processes, even two with one id. */
uint64_t sim_process_seed(void);
cs_cu_pointer sim_address_take(size_t bytes, size_t alignment);
bool sim_is_device_address(cs_cu_pointer address);
void *sim_host_pointer(cs_cu_pointer address);
/* Lists a copy of `region`, which takes over its block or data even if this fails. */
int sim_region_add(sim_region region);
/* By device address, or by the host address of registered memory. */
sim_region *sim_region_find(cs_cu_pointer address);
size_t sim_region_offset(const sim_region *region, cs_cu_pointer address);
/* Aborts if queued work uses it. */
void sim_region_remove(sim_region *region, const char *call);
void sim_regions_end(const sim_context *context);

/* vmm.c */

/* Leaves them as they are if *start is in no reservation. */
void sim_widen_to_reservation(cs_cu_pointer *start, size_t *bytes);

/* queue.c: streams' threads and their work */

typedef struct sim_stream sim_stream;
typedef struct sim_records sim_records;

/* A stream's work up to a sequence number. */
typedef struct sim_mark {
    sim_stream *stream;
    uint64_t sequence;
} sim_mark;

typedef struct sim_work {
    struct sim_work *next;
    enum { SIM_COPY, SIM_FILL, SIM_STORE, SIM_FREE, SIM_AFTER, SIM_POLL, SIM_CALL } kind;
    uint64_t sequence;
    sim_region *regions[2]; /* in use until it has run */
    sim_records *records;   /* likewise: an interprocess event's */
    unsigned char *to;
    const unsigned char *from;
    void *staged; /* freed once it has run */
    size_t bytes;
    uint32_t value;
    unsigned condition;
    sim_mark mark;
    void (*function)(void *);
    void *argument;
} sim_work;

enum { SIM_NOT_CAPTURING, SIM_CAPTURING, SIM_CAPTURE_BROKEN };

struct sim_stream {
    sim_context *context; /* NULL while the slot is free */
    enum { SIM_CREATED, SIM_LEGACY, SIM_PER_THREAD, SIM_DESTROYED } role;
    bool blocking;
    uint64_t owner; /* SIM_PER_THREAD */
    int capture, capture_mode;
    uint64_t capturer;
    sim_work *head, *tail; /* work stays at the head while it runs */
    size_t depth;
    uint64_t flushed;  /* with batches: the last sequence number that may run */
    uint64_t clock_ns; /* what its work so far would have taken */
    bool is_on_engine; /* its last copy or fill went to a copy engine */
    bool has_untimed_turn;
    bool running, has_thread, stopping, quitting;
    os_thread thread;
};

extern sim_stream sim_streams[OS_CONDITIONS - 1];
extern size_t sim_stream_slots;

#define SIM_EACH_STREAM(stream)                                                                    \
    for (sim_stream * (stream) = sim_streams; (stream) < sim_streams + sim_stream_slots; (stream)++)

/* Lets the lock go, then wakes the stream that this thread gave work to. */
void sim_unlock(void);
bool sim_in_host_function(void);
void sim_announce_progress(void);
void sim_wait_progress(void);
int sim_queue_push(sim_stream *stream, const sim_work *work);
void sim_queue_flush(sim_stream *stream);
/* Waits while the queue is full, or a free is waiting. */
int sim_queue_await_room(const sim_stream *stream);
sim_mark sim_mark_now(sim_stream *stream);
bool sim_mark_is_reached(sim_mark mark);
/* Whether a SIM_POLL's word has the value that it waits for. */
bool sim_poll_is_over(const sim_work *work);
void sim_flush_all(void);
/* These four wait; the first three end early with a sticky error. */
int sim_poll_wait(const sim_work *work);
int sim_mark_wait(sim_mark mark);
int sim_context_wait(const sim_context *context);
void sim_queue_stop(sim_stream *stream);

/* stream.c */

uint64_t sim_thread_number(void);
int sim_stream_find(sim_stream **stream, void *handle);
/* Finds it, and orders what comes next as the legacy stream's rules ask. */
int sim_stream_prepare(sim_stream **stream, void *handle);
int sim_stream_submit(void *handle, const sim_work *work);
void sim_streams_end(const sim_context *context);

/* engines.c: which work takes a turn on the compute queue */

/* The call that asks for a copy. */
typedef enum sim_copy_form {
    SIM_FLAT,      /* or a piece of a batch that the driver splits up */
    SIM_IN_ROWS,   /* or a piece of a large batch */
    SIM_FOR_ENGINE /* a piece of a batch that prefers to overlap with compute, from CUDA 13.1 */
} sim_copy_form;

void sim_note_turn(sim_stream *stream);
void sim_note_fence(sim_stream *stream);
/* A region is NULL for pageable memory. */
void sim_note_copy(sim_stream *stream, const sim_region *to, const sim_region *from, size_t bytes,
                   sim_copy_form form);
/* The time for an event that is recorded on the stream now. */
uint64_t sim_read_clock(sim_stream *stream);

/* capture.c */

/* Each fails, and breaks the captures concerned, if a capture forbids: */
int sim_capture_check_unsafe(void);                     /* an unsafe call on this thread */
int sim_capture_check_legacy(const sim_stream *stream); /* using this, the legacy stream */
int sim_capture_check_wait(sim_stream *stream);         /* waiting for this stream */

/* event.c */

void sim_events_end(const sim_context *context);

/* records.c: what the processes that share an event know of its records */

/* Each gives one reference. */
int sim_records_create(sim_records **records);
int sim_records_open(sim_records **records, cs_cu_ipc_handle handle);
int sim_records_export(const sim_records *records, cs_cu_ipc_handle *handle);
/* Ends the opening of its handle. Processes that have opened it keep it. */
void sim_records_withdraw(sim_records *records);
void sim_records_retain(sim_records *records);
void sim_records_release(sim_records *records);
/* Counts a new record, which completes when the stream gets there. */
int sim_records_add(sim_records *records, sim_stream *stream);
/* The work that waits for the record which is the latest now. */
sim_work sim_records_latest(sim_records *records);

#endif
