/* Child processes. uv_spawn would let them inherit every inheritable handle of the application,
 * and would put the application in a job. */
#include "command.h"
#include "identity.h"

#define PIPE_BUFFER_BYTES 65536
#define KILLED ((UINT)-9)
#define REAP_MS 2000
#define LAUNCH_MS 30000

enum { INPUT_STREAM, OUTPUT_STREAM, ERROR_STREAM, STREAMS };

struct cs_os_process {
    HANDLE handle;
    DWORD pid;
    HANDLE input;
    HANDLE output;
};

typedef struct launch {
    const char *const *argv;
    const char *const *environment;
    HANDLE streams[STREAMS]; /* the child's ends, inheritable; NULL for none */
    DWORD flags;
    bool from_root;
} launch;

static cushare_status fail_start(const char *program, DWORD error) {
    char call[600];
    cs_format(call, sizeof call, "starting \"%s\"", program);
    cushare_status status = cs_win_fail(call, error);
    bool missing = error == ERROR_FILE_NOT_FOUND || error == ERROR_PATH_NOT_FOUND;
    return missing ? CUSHARE_NOT_FOUND : status;
}

static cushare_status create_process(launch *plan, wchar_t *line, wchar_t *variables,
                                     PROCESS_INFORMATION *child) {
    wchar_t program[CS_PATH_BYTES];
    wchar_t root[MAX_PATH];
    if (!cs_win_full_path(plan->argv[0], program)) {
        return fail_start(plan->argv[0], ERROR_INVALID_NAME);
    }
    bool from_root = plan->from_root && GetVolumePathNameW(program, root, MAX_PATH);

    SIZE_T size = 0;
    InitializeProcThreadAttributeList(NULL, 1, 0, &size);
    STARTUPINFOEXW startup = {.StartupInfo = {.cb = sizeof startup,
                                              .dwFlags = STARTF_USESTDHANDLES,
                                              .hStdInput = plan->streams[INPUT_STREAM],
                                              .hStdOutput = plan->streams[OUTPUT_STREAM],
                                              .hStdError = plan->streams[ERROR_STREAM]},
                              .lpAttributeList = malloc(size)};
    if (!startup.lpAttributeList) {
        return cs_fail_memory();
    }
    /* Without a console to share, the child would open a window for one. */
    DWORD flags = plan->flags | EXTENDED_STARTUPINFO_PRESENT | CREATE_UNICODE_ENVIRONMENT |
                  (GetConsoleCP() ? 0 : DETACHED_PROCESS);
    BOOL listed = InitializeProcThreadAttributeList(startup.lpAttributeList, 1, 0, &size);
    BOOL started =
        listed &&
        UpdateProcThreadAttribute(startup.lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST,
                                  plan->streams, sizeof plan->streams, NULL, NULL) &&
        CreateProcessW(program, line, NULL, NULL, TRUE, flags, variables, from_root ? root : NULL,
                       &startup.StartupInfo, child);
    DWORD error = GetLastError();
    if (listed) {
        DeleteProcThreadAttributeList(startup.lpAttributeList);
    }
    free(startup.lpAttributeList);
    return started ? CUSHARE_OK : fail_start(plan->argv[0], error);
}

static cushare_status open_inheritable(const char *name, DWORD access, HANDLE *handle) {
    SECURITY_ATTRIBUTES inherit = {.nLength = sizeof inherit, .bInheritHandle = TRUE};
    *handle = CreateFileA(name, access, FILE_SHARE_READ | FILE_SHARE_WRITE, &inherit, OPEN_EXISTING,
                          0, NULL);
    return *handle != INVALID_HANDLE_VALUE
               ? CUSHARE_OK
               : cs_win_fail("opening a child's stream", GetLastError());
}

static void close_streams(launch *plan) {
    for (size_t i = 0; i < STREAMS; i++) {
        cs_win_close(&plan->streams[i]);
    }
}

/* Closes the plan's streams. */
static cushare_status spawn(launch *plan, cs_os_process *process) {
    wchar_t *line = NULL;
    wchar_t *variables = NULL;
    PROCESS_INFORMATION child = {0};
    cushare_status status = cs_command_line(plan->argv, &line);
    for (size_t i = 0; status == CUSHARE_OK && i < STREAMS; i++) {
        if (!plan->streams[i]) {
            status = open_inheritable("NUL", GENERIC_READ | GENERIC_WRITE, &plan->streams[i]);
        }
    }
    if (status == CUSHARE_OK) {
        status = cs_command_environment(plan->environment, &variables);
    }
    if (status == CUSHARE_OK) {
        status = create_process(plan, line, variables, &child);
    }
    if (status == CUSHARE_OK) {
        CloseHandle(child.hThread);
        process->handle = child.hProcess;
        process->pid = child.dwProcessId;
    }
    close_streams(plan);
    free(line);
    free(variables);
    return status;
}

/* An anonymous pipe cannot be read with a time limit. */
static cushare_status open_stream(bool to_child, HANDLE *ours, HANDLE *theirs) {
    unsigned long long number;
    char name[64];
    SECURITY_ATTRIBUTES security;
    CS_TRY(cs_random(&number, sizeof number));
    CS_TRY(cs_security_create(FILE_ALL_ACCESS, NULL, 0, &security));
    cs_format(name, sizeof name, "\\\\.\\pipe\\cushare-child-%llx", number);
    DWORD mode = (to_child ? PIPE_ACCESS_OUTBOUND : PIPE_ACCESS_INBOUND) | FILE_FLAG_OVERLAPPED |
                 FILE_FLAG_FIRST_PIPE_INSTANCE;
    *ours = CreateNamedPipeA(name, mode, PIPE_REJECT_REMOTE_CLIENTS, 1, PIPE_BUFFER_BYTES,
                             PIPE_BUFFER_BYTES, 0, &security);
    DWORD error = GetLastError();
    LocalFree(security.lpSecurityDescriptor);
    if (*ours == INVALID_HANDLE_VALUE) {
        return cs_win_fail("CreateNamedPipe", error);
    }
    return open_inheritable(name, to_child ? GENERIC_READ : GENERIC_WRITE | FILE_READ_ATTRIBUTES,
                            theirs);
}

cushare_status cs_os_process_start(const char *const *argv, const char *const *environment,
                                   bool show_errors, cs_os_process **process) {
    *process = NULL;
    cs_os_process *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    launch plan = {.argv = argv, .environment = environment};
    HANDLE self = GetCurrentProcess();
    HANDLE errors = show_errors ? GetStdHandle(STD_ERROR_HANDLE) : NULL;
    if ((intptr_t)errors > 0) {
        DuplicateHandle(self, errors, self, &plan.streams[ERROR_STREAM], 0, TRUE,
                        DUPLICATE_SAME_ACCESS);
    }
    cushare_status status = open_stream(true, &made->input, &plan.streams[INPUT_STREAM]);
    if (status == CUSHARE_OK) {
        status = open_stream(false, &made->output, &plan.streams[OUTPUT_STREAM]);
    }
    if (status == CUSHARE_OK) {
        status = spawn(&plan, made);
    }
    if (status != CUSHARE_OK) {
        close_streams(&plan);
        cs_os_process_close(made);
        return status;
    }
    *process = made;
    return CUSHARE_OK;
}

int64_t cs_os_process_id(const cs_os_process *process) {
    return process->pid;
}

/* Gives up at the deadline, and when the child has exited, since its own children may hold the
 * other end. Returns the operation's error; ERROR_OPERATION_ABORTED means the deadline. */
static DWORD transfer(cs_os_process *process, const void *from, void *to, size_t size,
                      uint64_t deadline, size_t *length) {
    HANDLE objects[] = {CreateEventW(NULL, TRUE, FALSE, NULL), process->handle};
    if (!objects[0]) {
        return GetLastError();
    }
    cs_win_io io;
    OVERLAPPED *overlapped = cs_win_io_prepare(&io, objects[0]);
    HANDLE pipe = from ? process->input : process->output;
    DWORD count = (DWORD)cs_min(size, CS_GIB);
    cs_win_io_started(&io, from ? WriteFile(pipe, from, count, NULL, overlapped)
                                : ReadFile(pipe, to, count, NULL, overlapped));
    DWORD woken = WAIT_TIMEOUT;
    while (!cs_win_io_done(&io, pipe) && woken == WAIT_TIMEOUT && cushare_now_ns() < deadline) {
        woken = WaitForMultipleObjects(2, objects, FALSE, cs_win_milliseconds(deadline));
    }
    bool exited = io.pending && cs_win_is_signalled(process->handle);
    cs_win_io_cancel(&io, pipe);
    CloseHandle(objects[0]);
    *length = io.length;
    return io.error == ERROR_OPERATION_ABORTED && exited ? ERROR_BROKEN_PIPE : io.error;
}

cushare_status cs_os_process_write(cs_os_process *process, const void *bytes, size_t length) {
    if (!bytes) {
        cs_win_close(&process->input);
        return CUSHARE_OK;
    }
    for (size_t done = 0, written = 0; done < length; done += written) {
        DWORD error = process->input ? transfer(process, (const char *)bytes + done, NULL,
                                                length - done, CS_NEVER, &written)
                                     : ERROR_BROKEN_PIPE;
        if (error == ERROR_BROKEN_PIPE || error == ERROR_NO_DATA) {
            return cs_fail(CUSHARE_PEER_LOST, "the child process no longer reads its input");
        }
        if (error) {
            return cs_win_fail("writing to a child process", error);
        }
    }
    return CUSHARE_OK;
}

cushare_status cs_os_process_read(cs_os_process *process, void *bytes, size_t size,
                                  uint64_t deadline, size_t *length) {
    DWORD error = ERROR_SUCCESS;
    *length = 0;
    while (!error && *length == 0 && size > 0) {
        error = transfer(process, NULL, bytes, size, deadline, length);
    }
    switch (error) {
    case ERROR_SUCCESS:
        return CUSHARE_OK;
    case ERROR_OPERATION_ABORTED:
        return cs_fail(CUSHARE_TIMEOUT, "the child process wrote nothing in time");
    case ERROR_BROKEN_PIPE:
        return cs_fail(CUSHARE_END, "the child process's output has ended");
    default:
        return cs_win_fail("reading from a child process", error);
    }
}

cushare_status cs_os_process_wait(cs_os_process *process, uint64_t deadline, int *exit_code) {
    while (WaitForSingleObject(process->handle, cs_win_milliseconds(deadline)) == WAIT_TIMEOUT) {
        if (cushare_now_ns() >= deadline) {
            return cs_fail(CUSHARE_TIMEOUT, "the child process did not exit in time");
        }
    }
    /* An exception's code has its top bit set. */
    DWORD code = 0;
    if (!GetExitCodeProcess(process->handle, &code)) {
        return cs_win_fail("GetExitCodeProcess", GetLastError());
    }
    *exit_code = (int)code;
    return CUSHARE_OK;
}

void cs_os_process_kill(cs_os_process *process) {
    TerminateProcess(process->handle, KILLED);
}

void cs_os_process_close(cs_os_process *process) {
    if (!process) {
        return;
    }
    if (process->handle && !cs_win_is_signalled(process->handle)) {
        cs_os_process_kill(process);
        WaitForSingleObject(process->handle, REAP_MS);
    }
    cs_win_close(&process->handle);
    cs_win_close(&process->input);
    cs_win_close(&process->output);
    free(process);
}

cushare_status cs_os_process_launch(const char *const *launcher_argv) {
    cs_os_process *launcher = NULL;
    int code = 0;
    CS_TRY(cs_os_process_start(launcher_argv, NULL, false, &launcher));
    cushare_status status = cs_os_process_wait(launcher, cs_deadline(LAUNCH_MS), &code);
    cs_os_process_close(launcher);
    if (status == CUSHARE_OK && code != 0) {
        return cs_fail(CUSHARE_SYSTEM, "\"%s\" ended with code %d; run it by hand to see why",
                       launcher_argv[0], code);
    }
    return status;
}

cushare_status cs_os_process_detach(const char *const *argv) {
    cs_os_process child = {0};
    launch plan = {.argv = argv, .from_root = true};
    plan.flags = DETACHED_PROCESS | CREATE_NEW_PROCESS_GROUP | CREATE_BREAKAWAY_FROM_JOB;
    cushare_status status = spawn(&plan, &child);
    if (status != CUSHARE_OK) {
        /* The caller's job may forbid leaving it. */
        plan.flags &= ~(DWORD)CREATE_BREAKAWAY_FROM_JOB;
        status = spawn(&plan, &child);
    }
    cs_win_close(&child.handle);
    return status;
}
