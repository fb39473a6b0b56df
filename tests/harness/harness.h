/* A harness for tests with real processes, on the simulated driver or a real one.
 *
 *     PROGRAM [--list] [--gpu] [--setup NAME,...] [CASE-PREFIX...]
 *
 * runs each chosen case on each chosen setup, in a child process and under a time limit. A failed
 * check ends that case alone. Standard input and output carry the steps between processes, so
 * print with test_note(). */
#ifndef TEST_HARNESS_H
#define TEST_HARNESS_H

#include "base/numbers.h"
#include "base/text.h"

#include <string.h>

#ifdef __cplusplus
#define TEST_NORETURN [[noreturn]]
#else
#define TEST_NORETURN _Noreturn
#endif

/* A timeout for what must happen, long enough for a loaded machine; and one for what must not. */
#define PATIENT_MS 60000
#define BRIEF_MS 30

/* == Setups: the machine, and where the two ends of a connection are == */

enum {
    ON_VMM = 1 << 0,
    ON_IPC = 1 << 1,
    ON_MAPPED = 1 << 2,
    ON_STAGED = 1 << 3,
    ON_HOST = 1 << 4,
    ON_HOST_TO_DEVICE = 1 << 5,
    ON_DEVICE_TO_HOST = 1 << 6,
    /* These are profiles of the simulated driver, with no transport forced. */
    ON_LINUX = 1 << 7,
    ON_NO_STREAM_WRITES = 1 << 8,
    ON_NO_PIN = 1 << 9,
    ON_IMPORT_FAILS = 1 << 10,
    ON_SILENT_ZEROS = 1 << 11,
    ON_EXPORT_ZEROES = 1 << 12,
    ON_JETSON = 1 << 13,
    ON_TWO_GPUS = 1 << 14,
    ON_EXCLUSIVE = 1 << 15,
    ON_ERROR_71 = 1 << 16,
    ON_ERROR_801 = 1 << 17,
    ON_TCC = 1 << 18,
    ON_OLD_DRIVER = 1 << 19,
    ON_MISMATCH = 1 << 20,

    ON_PEER_GPUS = 1 << 21,
    ON_WDDM = 1 << 22,
    ON_WDDM_LONE_WRITES = 1 << 23,
    ON_VMM_ONLY = 1 << 24,
    ON_ALL = (1 << 25) - 1,

    /* Beside a busy neighbour, by the version of CUDA. Only cases that name these run there. */
    ON_BUSY_12 = 1 << 25,
    ON_BUSY_13_0 = 1 << 26,
    ON_BUSY_13_1 = 1 << 27,
    ON_BUSY = ON_BUSY_12 | ON_BUSY_13_0 | ON_BUSY_13_1,

    ON_DEVICES = ON_VMM | ON_IPC | ON_MAPPED | ON_STAGED,
    ON_TRANSPORTS = ON_DEVICES | ON_HOST,
    ON_PAIRS = ON_TRANSPORTS | ON_HOST_TO_DEVICE | ON_DEVICE_TO_HOST
};

/* In place of a GPU's ordinal. */
#define TEST_HOST (-1)

typedef struct test_setup {
    const char *name;
    const char *profile; /* CUSHARE_SIM; with --gpu it stands in front of the real driver */
    const char *allowed; /* CUSHARE_TRANSPORT */
    int owner_device;    /* the writer, or the creator of a buffer */
    int guest_device;    /* the reader, or the opener */
    cushare_transport transport;
    uint32_t bit;
} test_setup;

const test_setup *test_current_setup(void);
/* Whether the current setup is one of these. */
bool test_on(uint32_t setups);
bool test_on_real_gpu(void);

/* == Cases == */

typedef void (*test_body)(void);

typedef struct test_case {
    const char *name;
    test_body body;
    uint32_t setups;
    uint32_t limit_s; /* 0: 180. CUSHARE_TEST_LIMIT_S overrides it */
    int64_t argument; /* what test_argument() gives the body */
} test_case;

/* `groups` ends with NULL, and each group with a case whose name is NULL. */
int test_main(int argc, char **argv, const test_case *const *groups);
/* Before test_main(): gives each case a new process. Otherwise cases share one until one fails. */
void test_isolate_cases(void);

/* A name, and an empty folder, that all processes of this run of the case share with no other. */
const char *test_name(void);
const char *test_directory(void);

/* == Checks == */

#define TEST_QUOTE_(text) #text
#define TEST_QUOTE(text) TEST_QUOTE_(text)
#define TEST_HERE __FILE__ ":" TEST_QUOTE(__LINE__)

void test_note(const char *format, ...) CS_PRINTF(1, 2);
TEST_NORETURN void test_fail(const char *where, const char *format, ...) CS_PRINTF(2, 3);
/* From any process of the case. */
TEST_NORETURN void test_skip(const char *format, ...) CS_PRINTF(1, 2);

void test_check_status(const char *where, const char *call, cushare_status got,
                       cushare_status expected, const char *words);
void test_check_equal(const char *where, const char *text, uint64_t got, uint64_t expected);
void test_check_text(const char *where, const char *text, const char *words);
void test_nap(const char *where, const char *condition, uint64_t deadline);

#define CHECK(condition) ((condition) ? (void)0 : test_fail(TEST_HERE, "false: %s", #condition))
#define CHECK_OK(call) test_check_status(TEST_HERE, #call, call, CUSHARE_OK, "")
/* The message must hold one of `words`, which are separated by '|'; "" takes any message. */
#define CHECK_FAILS(call, status, words) test_check_status(TEST_HERE, #call, call, status, words)
#define CHECK_EQUAL(got, expected)                                                                 \
    test_check_equal(TEST_HERE, #got, (uint64_t)(got), (uint64_t)(expected))
#define CHECK_TEXT(text, words) test_check_text(TEST_HERE, text, words)
/* For what another thread or process brings about in its own time. */
#define EVENTUALLY(condition)                                                                      \
    for (uint64_t deadline_ = cs_deadline(PATIENT_MS); !(condition);)                              \
    test_nap(TEST_HERE, #condition, deadline_)

/* == Peers: other processes of this program. Start them from the main thread. == */

typedef struct test_peer test_peer;
/* As a peer: the process that started this one. */
#define PARENT ((test_peer *)NULL)

/* Runs `body` in another process. That may be one whose last body has finished, since starting
 * CUDA is slow. */
test_peer *test_start(test_body body, int64_t argument);
/* In a new process, with "NAME=value" entries (NULL-ended, or NULL) added to its environment. */
test_peer *test_start_fresh(test_body body, int64_t argument, const char *const *environment);
int64_t test_argument(void);
int64_t test_pid(const test_peer *peer);

/* Lines of text, in either direction. What is heard lasts until the next line. */
void test_tell(test_peer *peer, const char *line);
const char *test_hear(const char *where, test_peer *peer);
#define HEAR(peer) test_hear(TEST_HERE, peer)
/* One side says that it has come this far, and the other waits for that. */
#define STEP(peer) test_tell(peer, "step")
#define AWAIT(peer) CHECK_TEXT(HEAR(peer), "step")
/* Lets the other side take its turn. */
#define YIELD(peer) (STEP(peer), AWAIT(peer))

/* Each of these three frees the peer. FINISH waits for its body to return. */
void test_finish(const char *where, test_peer *peer);
#define FINISH(peer) test_finish(TEST_HERE, peer)
/* As kill -9. The process is gone on return. */
void test_kill(test_peer *peer);
/* For a body that ends its own process. A crash gives a negative code. */
int test_wait_exit(test_peer *peer);

/* Freezes every thread of the peer, and lets them go on. */
void test_stop(test_peer *peer);
void test_resume(test_peer *peer);

/* Starts another program as cs_os_process_start() does, through the emulator if there is one. */
struct cs_os_process *test_spawn(const char *const *argv, const char *const *environment);
bool test_is_emulated(void);
/* Finds a program that was built beside this one, or skips the case. */
void test_find_program(const char *name, char *path, size_t size);
/* Skips the case unless the keeper and the probe have been built. */
void test_need_tools(void);

/* == Ends: a context with a stream. All is closed and freed when the body returns. == */

typedef struct test_end {
    cushare_context *context; /* set it to NULL if the body closes it */
    cushare_stream stream;
    int device;
} test_end;

/* On a GPU these leave its primary context current. `options` may be NULL. */
test_end *test_end_open(int device, const cushare_context_options *options);
test_end *test_owner(void);
test_end *test_guest(void);
/* Runs `cleanup` when the body returns, before its ends are closed. */
void test_at_end(test_body cleanup);
/* Does now what the end of the body would. */
void test_close_ends(void);

/* These work in the end's own kind of memory. On the host, streams are NULL and all is done on
 * return. */
cushare_stream test_stream(const test_end *end);
void *test_allocate(const test_end *end, uint64_t bytes);
void test_copy(const test_end *end, void *to, const void *from, uint64_t bytes,
               cushare_stream stream);
void test_synchronize(const test_end *end, cushare_stream stream);

/* Bytes `pattern` onward of an endless random sequence, so the part at an offset is the pattern
 * plus that offset. Filling is queued on `stream`; checking waits for the end's stream. */
void test_fill(const test_end *end, void *data, uint64_t bytes, uint64_t pattern,
               cushare_stream stream);
void test_check_pattern(const char *where, const test_end *end, const void *data, uint64_t bytes,
                        uint64_t pattern);
#define CHECK_PATTERN(end, data, bytes, pattern)                                                   \
    test_check_pattern(TEST_HERE, end, data, bytes, pattern)
#define TEST_ZEROS UINT64_MAX /* a pattern for checking only */

/* Holds back later work on `stream`, as a slow kernel would. A process has one gate. It is a
 * blocked host function, so other host functions and device-wide waits (cuMemFree, and copies
 * from pageable memory on that stream) wait for it too. */
void test_gate_close(cushare_stream stream);
void test_gate_open(void);

/* The driver's function of this exact name, to be cast. Skips the case if there is none. */
typedef void (*test_function)(void);
test_function test_driver_function(const char *symbol);
#define CHECK_CUDA(call) CHECK_EQUAL(call, 0)

/* == Resources == */

typedef struct test_resources {
    int64_t handles;
    int64_t threads;
    int64_t mappings;
    int64_t resident_bytes;
} test_resources;

test_resources test_count_resources(void);
/* In use on the current GPU, by all processes. */
int64_t test_gpu_bytes(void);
/* Waits for this process to be back at `before`, give or take what allocators cache. */
void test_check_flat(const char *where, test_resources before);
#define CHECK_FLAT(before) test_check_flat(TEST_HERE, before)
/* User and system time of this process. */
uint64_t test_cpu_ns(void);
/* Waits on what cushare_waitable_get_pollable() gave, as an application's own loop would. */
bool test_poll(intptr_t pollable, int timeout_ms);

#endif
