/* A scenario is a program for three processes. The runner has them run it again and again, and in
 * each round something happens to one of them, the victim. The scenarios check every byte, and
 * know which errors the victim's fate excuses. */
#ifndef FAULTS_SCENARIO_H
#define FAULTS_SCENARIO_H

#include "harness.h"
#include "platform.h"

#define ROLES 3
#define MAX_CALLS 96

typedef enum fate {
    FATE_NONE,
    FATE_FAIL_ONCE,   /* call number `at` of one kind fails */
    FATE_FAIL_ONWARD, /* and so do all later ones */
    FATE_CRAMPED,     /* it has room for `at` more descriptors */
    FATE_STICKY,      /* at step `at`, its CUDA context fails for good */
    FATE_DIE,         /* it dies at step `at` */
    FATE_PAUSED,  /* it is stopped at step `at`, until those that need not wait for it are done */
    FATE_KILLED,  /* under load, the runner kills it some time after library call `at` */
    FATE_STOPPED, /* likewise, but it is stopped and resumed */
    FATE_FORKING  /* under load, another of its threads forks again and again */
} fate;

typedef struct fault_plan {
    fate fate;
    uint32_t victim;
    uint32_t call; /* an index for call_name() */
    uint64_t at;
} fault_plan;

#define MAX_JOBS 4096

typedef struct job_record {
    uint8_t times;
    uint8_t redeliveries;
    uint8_t failure; /* the status in which a request ended */
} job_record;

/* What the runner and the actors share, in a mapped file. It is cleared for each round. */
typedef struct scoreboard {
    fault_plan plan;
    int64_t victim_pid;
    uint64_t struck_at;  /* when the fate was met */
    uint32_t is_over;    /* the load may end */
    uint32_t is_stopped; /* the victim has been, and may have been resumed since */
    uint32_t is_served;  /* the name can be opened */
    uint32_t has_joined[ROLES];
    uint32_t is_done[ROLES];
    uint32_t has_failed[ROLES];
    uint64_t knew_at[ROLES];
    uint64_t last;     /* the last frame, version or ticket, once that is known */
    uint64_t complete; /* the newest that must outlive its maker */
    uint64_t consumed;
    uint64_t received;      /* frames, by all readers together */
    uint64_t turns;         /* that readers have ended */
    uint32_t knows_of_loss; /* a drain has told the writer of one */
    uint64_t forks;
    uint64_t sent[ROLES];      /* frames that each writer has flushed */
    uint64_t taken[ROLES];     /* each client's requests that the server has received */
    uint64_t not_taken[ROLES]; /* the one that ended in CUSHARE_NOT_TAKEN */
    job_record jobs[MAX_JOBS][ROLES];
    char ticket[CUSHARE_TICKET_BYTES];
    uint64_t steps; /* the victim's, like `calls` */
    uint64_t calls[MAX_CALLS];
} scoreboard;

typedef struct role {
    const char *name;
    bool (*run)(void);  /* false after an error */
    uint32_t relies_on; /* a bit for each role whose misfortune can be its own */
    bool is_keeper;
} role;

typedef struct scenario {
    const char *name;
    role roles[ROLES];
    bool meets_in_directory;
    void (*check_round)(void); /* optional: in the runner, when all are done */
    uint32_t impossible_on;    /* setups that cannot share its kind of memory */
    uint32_t thinning; /* optional: its calls repeat, so a stride above 1 is this much longer */
} scenario;

extern const scenario channel_scenario, buffer_scenario, keeper_scenario, export_scenario,
    progress_scenario, writers_scenario, queue_scenario, request_scenario, copies_scenario,
    handover_scenario, handover_copies_scenario, pool_scenario, replicas_scenario, follow_scenario;
/* The last, progress_scenario, is only for FATE_PAUSED. */
#define SCENARIOS 14
/* The first ones can go on for as long as a load is wanted. */
#define ENDLESS_SCENARIOS 12
extern const scenario *const scenarios[SCENARIOS];

/* == actor.c == */

/* What a role has open. It is all closed when the role returns. */
typedef struct role_handles {
    uint32_t role;
    cushare_stream stream;
    void *memory; /* PAYLOAD_BYTES of its own */
    cushare_context *context, *second_context;
    cushare_writer *writer;
    cushare_reader *reader;
    cushare_client *client;
    cushare_frame *frame;
    cushare_pool *pool;
    cushare_buffer *buffer, *second_buffer;
    bool has_lost_a_loan; /* that was its last error */
} role_handles;

extern role_handles my;
extern scoreboard *board;

/* A body. Its argument is scenario * ROLES + role. */
void act(void);
void board_open(void);

/* Only inside CALL does the actor's own thread meet faults. TRY leaves the role on an error. */
#define CALL(call) (begin_call(), end_call(call))
#define DO(call) (begin_call(), (call), (void)end_call(CUSHARE_OK))
#define WENT_WELL(status) went_well(TEST_HERE, #status, status)
#define TRY(call)                                                                                  \
    if (!WENT_WELL(CALL(call)))                                                                    \
    return false
#define NEED(condition)                                                                            \
    if (!(condition))                                                                              \
    return false
void begin_call(void);
cushare_status end_call(cushare_status status);
/* Fails the case on an error that nothing excuses. */
bool went_well(const char *where, const char *call, cushare_status status);
/* After an error of the first role, whether it can go on: a failing guest freed its `ipc` memory
 * under a frame, and the release said so. */
bool was_loan_withdrawn_by(uint64_t guest);

cushare_status open_context(cushare_context **context);
/* Waits for something on the board. A victim whose calls all fail soon gives up, with false. */
#define WAIT_UNTIL(condition)                                                                      \
    for (uint64_t deadline_ = cs_deadline(PATIENT_MS); !(condition);)                              \
    NEED(keep_waiting(TEST_HERE, #condition, deadline_))
bool keep_waiting(const char *where, const char *condition, uint64_t deadline);
bool is_done(uint32_t which);
bool has_joined_or_left(uint32_t which);
bool is_under_load(void);
bool is_victim_killed(void);
bool is_victim_failing(void);
/* Whether an open that does not search has its answer, or will never get one from that role. */
bool has_opened(cushare_status status, uint32_t owner);
/* Of my.frame, on my.stream. */
bool release_frame(void);
/* A listener with no descriptor to spare leaves its callers to time out. */
bool victim_may_not_accept(void);
/* Whether item `number`, from 1, is the last: `least`, or under load a few after the strike. */
bool is_last(uint64_t number, uint64_t least);

/* == payload_copies.c, or payload_kernels.c: `bytes` is a multiple of 8, up to PAYLOAD_BYTES == */

#define PAYLOAD_BYTES (264 * CS_KIB)
/* Staging takes the largest in two chunks. Elsewhere that size would only cost time. */
static inline uint64_t large_payload_bytes(void) {
    return test_current_setup()->transport == CUSHARE_TRANSPORT_STAGED ? PAYLOAD_BYTES
                                                                       : PAYLOAD_BYTES / 3;
}
void payload_prepare(void);
bool payload_fill(void *data, uint64_t bytes, uint64_t seed);
bool payload_check(cushare_context *context, const void *data, uint64_t bytes, uint64_t seed);
/* Waits for checks that are still running. */
void payload_finish(void);

/* == runner.c == */

typedef struct worker_group {
    uint32_t scenario;
    test_peer *actors[ROLES];
    uint64_t ended_at; /* when the last killed victim was gone */
} worker_group;

void workers_open(worker_group *workers, uint32_t scenario_index);
/* Whether the victim met its fate. */
bool workers_run(worker_group *workers, fault_plan planned);
void workers_close(worker_group *workers);

/* The number in CUSHARE_FAULTS_<name>. */
uint64_t setting(const char *name, uint64_t otherwise);
/* From CUSHARE_FAULTS_SEED and the setup. */
void seed_random(void);
uint64_t random_below(uint64_t bound);

/* == seams.c == */

/* Calls that can be made to fail: the heap's and the system's, then the driver's. NULL past them.
 */
const char *call_name(uint32_t call);
bool is_driver_call(uint32_t call);
void seams_prepare(void);
void seams_arm(void);
void seams_disarm(void);
bool seams_have_struck(void);
void seams_enter(void);
void seams_leave(void);
/* A wrapper asks this before each call. */
bool seam_fails(const char *name);
void *seam_count_block(void *block);
void seam_forget_block(const void *block);
/* The page that this process's newest reader writes. */
void *seam_last_reader_page(void);
void *seam_last_activity_page(void);
/* Fails unless all is soon given back: shared memory, or with `everything` also the rest. */
void seams_check_returned(bool everything);

/* == seams_posix.c, seams_win32.c; or seams_none.c == */

extern const char *const system_calls[]; /* ends with NULL */

/* == os_posix.c, os_win32.c == */

/* What the system may add to a process by itself. */
extern const test_resources os_spare_resources;
void *os_map_file(const char *path, size_t bytes);
/* Forks, and checks the child. */
void os_fork_and_check(bool keeps_mappings);
/* Leaves the process room for just this many more. Windows has no such limit. */
void os_limit_descriptors(uint64_t spare);
/* The calling thread takes no further step. The runner kills the process as well. */
void os_die(void);

#endif
