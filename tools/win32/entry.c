#include "shared/os.h"

#include <stdlib.h>

int wmain(int argc, wchar_t **wide_argv);

void tool_os_crash_quietly(void) {
    SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
}

/* Windows sets no such limit on HANDLEs. */
void tool_os_raise_file_limit(void) {}

static void exit_likewise(uv_process_t *process, int64_t exit_code, int signal_number) {
    (void)process;
    (void)signal_number;
    ExitProcess((UINT)exit_code);
}

/* The program gets the same event from the console, and decides whether that is the end. */
static BOOL WINAPI leave_to_program(DWORD event) {
    return event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT;
}

/* libuv's own job lets the program's children go. In this one they end with this process, which
 * holds its only handle, unless they ask to break away, as a keeper does. */
static void hold_descendants(HANDLE program) {
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits = {.BasicLimitInformation.LimitFlags =
                                                       JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE |
                                                       JOB_OBJECT_LIMIT_BREAKAWAY_OK};
    HANDLE job = CreateJobObjectW(NULL, NULL);
    if (job &&
        SetInformationJobObject(job, JobObjectExtendedLimitInformation, &limits, sizeof limits)) {
        AssignProcessToJobObject(job, program);
    }
}

/* Windows has no exec, so this process stays, and waits. */
int tool_os_run_instead(char **argv) {
    uv_stdio_container_t streams[3];
    for (int stream = TOOL_STDIN; stream <= TOOL_STDERR; stream++) {
        streams[stream] = (uv_stdio_container_t){.flags = UV_INHERIT_FD, .data.fd = stream};
    }
    const uv_process_options_t options = {.exit_cb = exit_likewise,
                                          .file = argv[0],
                                          .args = argv,
                                          .stdio_count = 3,
                                          .stdio = streams};
    static uv_process_t process;
    SetConsoleCtrlHandler(leave_to_program, TRUE);
    int error = uv_spawn(uv_default_loop(), &process, &options);
    if (error) {
        return error;
    }
    hold_descendants(process.process_handle);
    return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}

static char *to_utf8(const wchar_t *wide) {
    int size = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
    char *text = size > 0 ? malloc((size_t)size) : NULL;
    if (text) {
        WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, size, NULL, NULL);
    }
    return text;
}

/* The streams need no binary mode, since streams.c uses their HANDLEs. */
int wmain(int argc, wchar_t **wide_argv) {
    /* libuv's set-up changes the error mode, which the program of `cushare run` would inherit. */
    UINT error_mode = GetErrorMode();
    uv_hrtime();
    SetErrorMode(error_mode);

    char **argv = calloc((size_t)argc + 1, sizeof *argv);
    int converted = 0;
    while (argv && converted < argc) {
        argv[converted] = to_utf8(wide_argv[converted]);
        if (!argv[converted]) {
            break;
        }
        converted++;
    }
    int exit_code = argc > 0 && converted == argc ? tool_main(argc, argv) : 1;
    while (converted > 0) {
        free(argv[--converted]);
    }
    free(argv);
    return exit_code;
}
