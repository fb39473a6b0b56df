/* What only Windows has: driver models, its version, the NUL device and console events. */
#include "run.h"

#include <stdlib.h>

static void driver_model(void) {
    const cJSON *report = parse_json(RUN(0, "cushare-probe", "--json", PATIENT)->out);
    const cJSON *device = cJSON_GetArrayItem(tool_json_get(report, "devices"), 0);
    CHECK_SAME_TEXT(tool_json_text(device, "driver_model"), test_on(ON_TCC) ? "TCC" : "WDDM");
    CHECK(tool_json_find(tool_json_get(report, "findings"), "id", "driver-model"));
    CHECK_SAME_TEXT(tool_json_text(tool_json_get(report, "system"), "os"), "windows");
    CHECK_TEXT(tool_json_text(tool_json_get(report, "system"), "os_version"), ".");
}

static void null_device(void) {
    run *sender = START("cushare", "send", "c", random_file("in", 1000), PATIENT);
    CHECK_TEXT(RUN(0, "cushare", "recv", "c", "NUL", PATIENT)->err, "1000 B");
    ENDS(sender, 0);
}

static BOOL WINAPI ignore_event(DWORD event) {
    (void)event;
    return TRUE;
}

/* Ctrl-C reaches every process of a console, so only later children share this new one. */
static bool open_own_console(void) {
    FreeConsole();
    if (!AllocConsole()) {
        return false;
    }
    /* Children inherit a setting that ignores Ctrl-C, which test runners often have. */
    SetConsoleCtrlHandler(NULL, FALSE);
    SetConsoleCtrlHandler(ignore_event, TRUE);
    return true;
}

static void interrupt_on_own_console(void) {
    run *receiver = START("cushare", "recv", "c", "out", PATIENT);
    if (!open_own_console()) {
        run_kill(receiver);
        test_skip("this session cannot open a console");
    }
    run *sender = run_start(&(run_options){.input_pipe = true}, WORDS("cushare", "send", "c"));
    run_write(sender, "part", 4);
    EVENTUALLY(file_size(path_of("out")) == 4);
    CHECK(GenerateConsoleCtrlEvent(CTRL_C_EVENT, 0));
    CHECK_TEXT(ENDS(sender, (int)CONTROL_C_EXIT)->err, "cushare send: interrupted\n");
    CHECK_TEXT(ENDS(receiver, 1)->err, "incomplete");
    run_close_pipe(sender);
}

static void interrupted_sender(void) {
    FINISH(test_start_fresh(interrupt_on_own_console, 0, NULL));
}

static void record_twice_on_own_console(void) {
    run *sender = run_start(&(run_options){.input_pipe = true}, WORDS("cushare", "send", "c"));
    if (!open_own_console()) {
        run_kill(sender);
        test_skip("this session cannot open a console");
    }
    run *recorder = START("cushare", "recv", "c", "day", "--format=frames", PATIENT);
    run_write(sender, "first", 5);
    EVENTUALLY(file_size(path_of("day")) > 0);
    CHECK_TEXT(RUN(1, "cushare", "recv", "d", "day", "--format=frames")->err, "another process");
    CHECK(GenerateConsoleCtrlEvent(CTRL_C_EVENT, 0));
    ENDS(recorder, (int)CONTROL_C_EXIT);
    run_kill(sender);
    run_close_pipe(sender);
    RUN(0, "cushare", "send", "d", "day", "--format=frames", "--readers=0");

    write_file(path_of("in"), " second", 7);
    sender = START("cushare", "send", "e", "in", PATIENT);
    RUN(0, "cushare", "recv", "e", "day", "--format=frames", PATIENT);
    ENDS(sender, 0);
    CHECK_TEXT(RUN(1, "cushare", "recv", "e", "day")->err, "holds a recording");

    /* Standard output is added to as a named file is, here after a cut in the second frame. */
    uv_fs_t request;
    uv_file file = uv_fs_open(NULL, &request, path_of("day"), UV_FS_O_WRONLY, 0, NULL);
    uv_fs_req_cleanup(&request);
    CHECK(uv_fs_ftruncate(NULL, &request, file, (int64_t)file_size(path_of("day")) - 34, NULL) ==
          0);
    CHECK(uv_fs_close(NULL, &request, file, NULL) == 0);
    for (int round = 0; round < 2; round++) {
        sender = START("cushare", "send", "e", "in", PATIENT);
        recorder = run_start(&(run_options){.output_path = path_of("day"), .keeps_output = true},
                             WORDS("cushare", "recv", "e", "--format=frames", PATIENT));
        ENDS(recorder, 0);
        ENDS(sender, 0);
    }
    sender = START("cushare", "send", "f", "day", "--format=frames", PATIENT);
    CHECK_SAME_TEXT(RUN(0, "cushare", "recv", "f", PATIENT)->out, "first second second");
    ENDS(sender, 0);
}

static void interrupted_recorder(void) {
    FINISH(test_start_fresh(record_twice_on_own_console, 0, NULL));
}

/* Gives the process whose id the program prints. */
static HANDLE start_subject(run **launcher, const char *task) {
    *launcher = START("cushare", "run", tool_path("run_subject"), task);
    EVENTUALLY(file_size((*launcher)->out_path) > 0);
    HANDLE process =
        OpenProcess(SYNCHRONIZE, FALSE, strtoul(read_file((*launcher)->out_path, NULL), NULL, 10));
    CHECK(process);
    return process;
}

static void interrupt_run(void) {
    if (!open_own_console()) {
        test_skip("this session cannot open a console");
    }
    run *launcher;
    CloseHandle(start_subject(&launcher, "sleep"));
    CHECK(GenerateConsoleCtrlEvent(CTRL_C_EVENT, 0));
    ENDS(launcher, 42);
}

static void interrupted_run(void) {
    FINISH(test_start_fresh(interrupt_run, 0, NULL));
}

static void killed_run(void) {
    run *launcher;
    HANDLE grandchild = start_subject(&launcher, "parent");
    run_kill(launcher);
    CHECK_EQUAL(WaitForSingleObject(grandchild, 20000), WAIT_OBJECT_0);
    CloseHandle(grandchild);
    CHECK_TEXT(RUN(1, "cushare", "run", "--mend=ipc", "a")->err, "needs Linux");
}

static HANDLE family;

void adopt_descendants(void) {
    family = CreateJobObjectW(NULL, NULL);
    CHECK(family && AssignProcessToJobObject(family, GetCurrentProcess()));
}

bool has_descendants(void) {
    JOBOBJECT_BASIC_ACCOUNTING_INFORMATION counts;
    CHECK(QueryInformationJobObject(family, JobObjectBasicAccountingInformation, &counts,
                                    sizeof counts, NULL));
    return counts.ActiveProcesses > 1;
}

const test_case os_cases[] = {
    {"os/interrupted-run", interrupted_run, ON_HOST, 0},
    {"os/killed-run", killed_run, ON_HOST, 0},
    {"os/interrupted-sender", interrupted_sender, ON_LINUX, 0},
    {"os/interrupted-recorder", interrupted_recorder, ON_LINUX, 0},
    {"os/driver-model", driver_model, ON_LINUX | ON_TCC, 0},
    {"os/null-device", null_device, ON_LINUX, 0},
    {NULL, NULL, 0, 0},
};
