/* Peers are copies of this program. A body is named to one by its distance from test_serve(),
 * which is the same wherever the program is loaded. */
#include "internal.h"

#include "runtime/context.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define LINE_BYTES 1024
#define MAX_PEERS 300
#define MAX_ARGUMENTS 32

static const char finished[] = "(finished)";
static const char *const emulator[] = {TEST_EMULATOR NULL};

struct test_peer {
    cs_os_process *process;
    bool reusable;
    bool idle;
    size_t unread_bytes;
    char unread[LINE_BYTES];
    char line[LINE_BYTES];
};

static test_peer peers[MAX_PEERS];
static uv_pid_t peers_parent;
static int64_t body_argument;

bool test_is_emulated(void) {
    return emulator[0] != NULL;
}

cs_os_process *test_spawn(const char *const *argv, const char *const *environment) {
    const char *command[MAX_ARGUMENTS] = {NULL};
    char found[CS_PATH_BYTES];
    size_t count = 0;
    for (; emulator[count]; count++) {
        command[count] = emulator[count];
    }
    if (count > 0 && cs_os_program_find(NULL, command[0], found, sizeof found)) {
        command[0] = found;
    }
    for (; *argv; argv++) {
        CHECK(count + 1 < MAX_ARGUMENTS);
        command[count++] = *argv;
    }
    cs_os_process *process = NULL;
    CHECK_OK(cs_os_process_start(command, environment, true, &process));
    return process;
}

test_peer *test_peer_create(const char *const *environment) {
    test_peer *peer = peers;
    while (peer->process) {
        peer++;
        CHECK(peer < peers + MAX_PEERS);
    }
    char program[CS_PATH_BYTES];
    char pid[24];
    peers_parent = uv_os_getpid();
    cs_os_program_path(program, sizeof program);
    cs_format(pid, sizeof pid, "%d", (int)peers_parent);
    const char *argv[] = {program, "--peer", pid, NULL};
    *peer = (test_peer){.process = test_spawn(argv, environment)};
    return peer;
}

static void free_peer(test_peer *peer) {
    cs_os_process_close(peer->process);
    peer->process = NULL;
}

void test_peer_run(test_peer *peer, test_body body, int64_t argument) {
    char line[LINE_BYTES];
    cs_format(line, sizeof line, "%" PRId64 " %" PRId64 " %s",
              (int64_t)((intptr_t)body - (intptr_t)test_serve), argument, test_name());
    peer->idle = false;
    test_tell(peer, line);
}

test_peer *test_start_fresh(test_body body, int64_t argument, const char *const *environment) {
    test_peer *peer = test_peer_create(environment);
    test_peer_run(peer, body, argument);
    return peer;
}

test_peer *test_start(test_body body, int64_t argument) {
    for (test_peer *peer = peers; peer < peers + MAX_PEERS; peer++) {
        if (peer->process && peer->idle) {
            test_peer_run(peer, body, argument);
            return peer;
        }
    }
    test_peer *peer = test_start_fresh(body, argument, NULL);
    /* An idle process would keep an exclusive GPU to itself. */
    peer->reusable = !test_on(ON_EXCLUSIVE);
    return peer;
}

int64_t test_argument(void) {
    return body_argument;
}

int64_t test_pid(const test_peer *peer) {
    return cs_os_process_id(peer->process);
}

void test_tell(test_peer *peer, const char *line) {
    char text[LINE_BYTES];
    cs_format(text, sizeof text, "%s\n", line);
    if (peer) {
        /* If the peer has died, the next wait for it says so. */
        (void)cs_os_process_write(peer->process, text, strlen(text));
    } else {
        CHECK(fputs(text, stdout) >= 0 && fflush(stdout) == 0);
    }
}

static const char *hear_parent(void) {
    static char line[LINE_BYTES];
    if (!fgets(line, sizeof line, stdin)) {
        return NULL;
    }
    line[strcspn(line, "\r\n")] = '\0';
    return line;
}

static cushare_status read_line(test_peer *peer, uint64_t deadline) {
    const char *end = NULL;
    while ((end = memchr(peer->unread, '\n', peer->unread_bytes)) == NULL) {
        size_t length = 0;
        CHECK(peer->unread_bytes < LINE_BYTES);
        CS_TRY(cs_os_process_read(peer->process, peer->unread + peer->unread_bytes,
                                  LINE_BYTES - peer->unread_bytes, deadline, &length));
        peer->unread_bytes += length;
    }
    size_t taken = (size_t)(end + 1 - peer->unread);
    memcpy(peer->line, peer->unread, taken);
    peer->line[strcspn(peer->line, "\r\n")] = '\0';
    peer->unread_bytes -= taken;
    memmove(peer->unread, end + 1, peer->unread_bytes);
    return CUSHARE_OK;
}

int test_wait_exit(test_peer *peer) {
    int code = 0;
    if (cs_os_process_wait(peer->process, cs_deadline(PATIENT_MS), &code) != CUSHARE_OK) {
        test_note("  process %" PRId64 " does not exit", test_pid(peer));
        code = 1;
    }
    free_peer(peer);
    return code;
}

/* Frees a peer that gave no line, and gives a code that is never 0. */
static int explain_silence(test_peer *peer, cushare_status why) {
    int64_t pid = test_pid(peer);
    if (why == CUSHARE_TIMEOUT) {
        test_note("  process %" PRId64 " ran out of time", pid);
        free_peer(peer);
        return 1;
    }
    int code = test_wait_exit(peer);
    if (code != 1 && code != TEST_EXIT_SKIP) {
        test_note("  process %" PRId64 " ended early, with code %d", pid, code);
    }
    return code == 0 ? 1 : code;
}

const char *test_hear(const char *where, test_peer *peer) {
    if (!peer) {
        const char *line = hear_parent();
        if (!line) {
            test_fail(where, "the parent has gone");
        }
        return line;
    }
    /* Longer than the peer's own waits, so that the one that hangs speaks first. */
    cushare_status status = read_line(peer, cs_deadline(INT64_C(2) * PATIENT_MS));
    if (status == CUSHARE_OK) {
        return peer->line;
    }
    if (explain_silence(peer, status) == TEST_EXIT_SKIP) {
        test_skip("by a peer");
    }
    test_fail(where, "the peer failed");
}

int test_peer_outcome(test_peer *peer, uint64_t deadline) {
    cushare_status status = read_line(peer, deadline);
    if (status != CUSHARE_OK) {
        return explain_silence(peer, status);
    }
    CHECK_TEXT(peer->line, finished);
    return 0;
}

int test_peer_dismiss(test_peer *peer) {
    (void)cs_os_process_write(peer->process, NULL, 0);
    return test_wait_exit(peer);
}

void test_finish(const char *where, test_peer *peer) {
    test_check_text(where, test_hear(where, peer), finished);
    peer->idle = true;
    if (!peer->reusable) {
        test_check_equal(where, "the peer's exit code", (uint64_t)test_peer_dismiss(peer), 0);
    }
}

void test_kill(test_peer *peer) {
    cs_os_process_kill(peer->process);
    CHECK(test_wait_exit(peer) < 0);
}

void test_kill_all(void) {
    for (test_peer *peer = peers; peer < peers + MAX_PEERS; peer++) {
        if (peer->process && peers_parent == uv_os_getpid()) {
            cs_os_process_kill(peer->process);
        }
    }
}

void test_stop(test_peer *peer) {
    test_os_freeze(test_pid(peer), true);
}

void test_resume(test_peer *peer) {
    test_os_freeze(test_pid(peer), false);
}

int test_serve(int64_t parent_pid) {
    test_os_die_with_parent(parent_pid);
    for (const char *line = hear_parent(); line; line = hear_parent()) {
        char *rest = NULL;
        intptr_t address = (intptr_t)test_serve + (intptr_t)strtoll(line, &rest, 10);
        body_argument = strtoll(rest, &rest, 10);
        if (strcmp(rest + 1, test_name()) != 0) {
            /* An earlier case's context may be about to free memory that peers held past its close.
             * That free would wait for this case's gate, and hold up its launches meanwhile. */
            EVENTUALLY(cs_context_count_closing() == 0);
        }
        test_set_name(rest + 1);
        ((test_body)address)();
        test_close_ends();
        for (const test_peer *peer = peers; peer < peers + MAX_PEERS; peer++) {
            CHECK(!peer->process || peer->idle);
        }
        test_tell(PARENT, finished);
    }
    for (test_peer *peer = peers; peer < peers + MAX_PEERS; peer++) {
        if (peer->process) {
            CHECK_EQUAL(test_peer_dismiss(peer), 0);
        }
    }
    return 0;
}
