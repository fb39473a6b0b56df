/* Runs the programs in examples/ as a user would, and reads what they print. */
#include "harness.h"

#include "platform.h"

#include <stdlib.h>

#define MAX_WORDS 4

static cs_os_process *start_example(const char *name, const char *const words[MAX_WORDS]) {
    char path[CS_PATH_BYTES];
    char directory[CS_PATH_BYTES];
    test_find_program(name, path, sizeof path);
    cs_format(directory, sizeof directory, "CUSHARE_DIR=%s", test_directory());
    const char *const argv[] = {path, words[0], words[1], words[2], words[3], NULL};
    const char *const environment[] = {directory, NULL};
    return test_spawn(argv, environment);
}

#define START(name, ...) start_example("example-" name, (const char *[MAX_WORDS]){__VA_ARGS__})

/* Lasts until the next line is read. NULL after the last. */
static const char *next_line(cs_os_process *example) {
    static char line[2048];
    for (size_t used = 0; used < sizeof line;) {
        size_t length = 0;
        cushare_status status =
            cs_os_process_read(example, &line[used], 1, cs_deadline(PATIENT_MS), &length);
        if (status == CUSHARE_END) {
            return NULL;
        }
        CHECK_OK(status);
        if (line[used] == '\n') {
            line[used] = '\0';
            return line;
        }
        used += line[used] != '\r';
    }
    test_fail(TEST_HERE, "the line is too long");
}

static const char *expect_line(cs_os_process *example, const char *words) {
    const char *line = next_line(example);
    CHECK(line);
    CHECK_TEXT(line, words);
    return line;
}

static void expect_exit(cs_os_process *example, int expected) {
    int code = -1;
    CHECK_OK(cs_os_process_wait(example, cs_deadline(PATIENT_MS), &code));
    cs_os_process_close(example);
    CHECK_EQUAL(code, expected);
}

static void numbers(void) {
    cs_os_process *writer = START("numbers", "write");
    cs_os_process *reader = START("numbers", "read");
    expect_line(reader, "number 1");
    expect_line(reader, "number 2");
    expect_line(reader, "number 3");
    expect_exit(reader, 0);
    expect_exit(writer, 0);
}

static void weights(void) {
    cs_os_process *trainer = START("trainer", "3");
    cs_os_process *workers[3];
    for (size_t i = 0; i < CS_COUNT(workers); i++) {
        workers[i] = START("worker", expect_line(trainer, "cushare"));
    }
    for (size_t i = 0; i < CS_COUNT(workers); i++) {
        for (long version = 0; version < 50;) {
            const char *line = expect_line(workers[i], "version ");
            char whole[64];
            version = strtol(line + strlen("version "), NULL, 10);
            cs_format(whole, sizeof whole, "version %ld: %ld to %ld", version, version, version);
            CHECK_TEXT(line, whole);
        }
        expect_exit(workers[i], 0);
    }
    expect_exit(trainer, 0);
}

static void requests(void) {
    cs_os_process *clients[] = {START("client", "shout", "two", "again"),
                                START("client", "shout", "zero", "again"),
                                START("client", "shout", "one", "again")};
    static const char *const responses[] = {"TWO", "ZERO", "ONE"};
    cs_os_process *server = START("server", "shout");
    for (size_t i = 0; i < CS_COUNT(clients); i++) {
        CHECK(strcmp(expect_line(clients[i], ""), responses[i]) == 0);
        CHECK(strcmp(expect_line(clients[i], ""), "AGAIN") == 0);
        expect_exit(clients[i], 0);
    }
    cs_os_process_kill(server);
    cs_os_process_close(server);
}

static void ticket(void) {
    test_need_tools();
    char text[CUSHARE_TICKET_BYTES];
    cs_os_process *giver = START("ticket", "give", "left behind");
    cs_text_copy(text, sizeof text, expect_line(giver, "cushare"));
    CHECK(!next_line(giver)); /* the keeper does not hold the giver's output open */
    expect_exit(giver, 0);
    cs_os_process *taker = START("ticket", "take", text);
    expect_line(taker, "left behind");
    expect_exit(taker, 0);
}

static void writer_and_reader(void) {
    cs_os_process *pair[] = {START("writer", NULL), START("reader", NULL)};
    for (size_t i = 0; i < CS_COUNT(pair); i++) {
        const char *summary = expect_line(pair[i], test_on(ON_ERROR_801) ? "801" : "zero-copy");
        const char *transport = cushare_transport_name(test_current_setup()->transport);
        test_note("  %s", summary);
        CHECK(strncmp(summary, transport, strlen(transport)) == 0);
    }
    expect_line(pair[1], "sum 5295308800:"); /* 1024 * 1024 * (1 + ... + 100) */
    expect_exit(pair[0], 0);
    expect_exit(pair[1], 0);
}

static void alias(void) {
    cs_os_process *lender = START("alias", NULL);
    cs_os_process *borrower = START("alias", expect_line(lender, "cushare"));
    expect_line(borrower, "first byte 42");
    expect_exit(borrower, 0);
    expect_exit(lender, 0);
}

int main(int argc, char **argv) {
    enum { ON_MACHINES = ON_LINUX | ON_ERROR_801 | ON_MISMATCH };
    static const test_case cases[] = {
        {"c/numbers", numbers, ON_MACHINES},
        {"c/weights", weights, ON_MACHINES},
        {"c/requests", requests, ON_MACHINES},
        {"c/ticket", ticket, ON_MACHINES},
        {"cuda/writer-and-reader", writer_and_reader, ON_LINUX | ON_ERROR_801},
        {"cuda/alias", alias, ON_LINUX},
        {NULL},
    };
    static const test_case *const groups[] = {cases, NULL};
    return test_main(argc, argv, groups);
}
