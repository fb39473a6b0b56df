/* Runs the tools as a user would, with their output kept in the case's folder. */
#ifndef TEST_RUN_H
#define TEST_RUN_H

#include "harness.h"
#include "platform.h"
#include "shared/json.h"

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
/* For --timeout: a tool that a failed case leaves behind ends by itself. */
#define PATIENT "--timeout=60"

typedef struct run_options {
    const char *const *environment; /* "NAME=value" */
    const char *input_path;         /* default: nothing to read */
    const char *output_path;        /* default: kept in `out` */
    bool keeps_output;              /* `output_path` exists, and is not emptied */
    bool input_pipe;                /* the case writes to `pipe` */
    bool output_pipe;               /* the case reads from `pipe` */
} run_options;

/* Runs and their text last until the process ends. */
typedef struct run {
    uv_process_t process;
    uv_file pipe;
    bool ended;
    int exit_code; /* minus the signal's number, if one ended it */
    const char *out_path;
    const char *err_path;
    const char *out;
    const char *err;
} run;

/* words[0] is "cushare", "cushare-probe" or a path. Every tool meets in the case's own folder. */
run *run_start(const run_options *options, const char *const *words);
/* Waits for its end, and shows its output unless it exits with `expected`. */
run *run_finish(const char *where, run *started, int expected);
#define START(...) run_start(NULL, WORDS(__VA_ARGS__))
#define ENDS(started, expected) run_finish(TEST_HERE, started, expected)
#define RUN(expected, ...) ENDS(START(__VA_ARGS__), expected)
#define RUN_WITH(variables, expected, ...)                                                         \
    ENDS(run_start(&(run_options){.environment = variables}, WORDS(__VA_ARGS__)), expected)
#define ANY_EXIT INT32_MIN

void run_write(run *started, const void *bytes, size_t length);
void run_close_pipe(run *started);
void run_kill(run *started);
void run_show(const run *finished);

const char *tool_path(const char *name);
/* A host context that meets the tools. The caller closes it. */
cushare_context *meeting_context(void);
/* Waits until `cushare ls` shows the channel with this many readers. */
void await_listed(const char *name, int readers);

/* All of these last until the process ends. */
const char *text_of(const char *format, ...) CS_PRINTF(1, 2);
const char *path_of(const char *name);
/* NULL if the file is missing. */
const char *read_file(const char *path, size_t *length);
const cJSON *parse_json(const char *text);
/* The summary that --json prints, which must be the only line. */
const cJSON *parse_line(const char *text);

void write_file(const char *path, const void *bytes, size_t length);
/* Bytes of every value, with no short period. */
const char *random_file(const char *name, size_t length);
/* -1 if the file is missing. */
int64_t file_size(const char *path);
bool same_files(const char *a, const char *b);

/* "auto" as users leave it, unless the setup puts that end somewhere else. */
const char *owner_device(void);
const char *guest_device(void);
const char *expected_transport(void);

#define CHECK_SAME_TEXT(got, expected) check_same_text(TEST_HERE, got, expected)
void check_same_text(const char *where, const char *got, const char *expected);

/* posix.c and win32.c: after the first, the second also sees the orphans of this process's
 * children. */
void adopt_descendants(void);
bool has_descendants(void);

/* schema.c: also fails on a key that the schema does not describe. */
void check_report(const cJSON *report);
/* Why the report breaks the schema; empty if it does not. */
const char *report_problem(const cJSON *report);

extern const test_case probe_cases[], probe_option_cases[], stream_cases[], ticket_cases[],
    usage_cases[], os_cases[], run_cases[];

#endif
