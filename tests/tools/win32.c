/* What only Windows has: driver models, its version, the NUL device and console events. */
#include "run.h"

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

/* The event reaches every process of a console, so only the sender shares this new one. */
static void interrupt_on_own_console(void) {
    run *receiver = START("cushare", "recv", "c", "out", PATIENT);
    FreeConsole();
    if (!AllocConsole()) {
        run_kill(receiver);
        test_skip("this session cannot open a console");
    }
    /* Children inherit a setting that ignores Ctrl-C, which test runners often have. */
    SetConsoleCtrlHandler(NULL, FALSE);
    SetConsoleCtrlHandler(NULL, FALSE); /* a child would inherit the ignoring of Ctrl-C */
    SetConsoleCtrlHandler(ignore_event, TRUE);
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

const test_case os_cases[] = {
    {"os/interrupted-sender", interrupted_sender, ON_LINUX, 0},
    {"os/driver-model", driver_model, ON_LINUX | ON_TCC, 0},
    {"os/null-device", null_device, ON_LINUX, 0},
    {NULL, NULL, 0, 0},
};
