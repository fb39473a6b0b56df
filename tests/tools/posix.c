/* Signals, full disks, limits and terminals. */
#include "run.h"
#include "base/tool_path.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* uv_spawn closes its pipe by a raw system call, which ThreadSanitizer does not see. When a pidfd
 * gets the same number, it takes the two for one descriptor. */
__attribute__((visibility("default"))) const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void) {
    return "race:uv_spawn\n";
}

void adopt_descendants(void) {
    CHECK_EQUAL(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
}

bool has_descendants(void) {
    return waitpid(-1, NULL, WNOHANG) >= 0;
}

/* In the script, $0 is the program. */
static run *shell(const char *program, const char *script) {
    return START("/bin/sh", "-c", script, tool_path(program));
}

static run *interrupt(run *started, int signal_number, int expected) {
    CHECK_EQUAL(uv_process_kill(&started->process, signal_number), 0);
    return ENDS(started, expected);
}

static void interrupted_sender(void) {
    run *sender = run_start(&(run_options){.input_pipe = true}, WORDS("cushare", "send", "c"));
    run *receiver = START("cushare", "recv", "c", "out", PATIENT);
    run_write(sender, "part", 4);
    EVENTUALLY(file_size(path_of("out")) == 4);
    CHECK_TEXT(interrupt(sender, SIGINT, -SIGINT)->err, "cushare send: interrupted\n");
    CHECK_TEXT(ENDS(receiver, 1)->err, "incomplete");
    run_close_pipe(sender);
}

static void interrupted_receiver(void) {
    run *sender = run_start(&(run_options){.input_pipe = true}, WORDS("cushare", "send", "c"));
    run *receiver = START("cushare", "recv", "c", "out", "--json");
    await_listed("c", 1);
    const cJSON *summary = parse_line(interrupt(receiver, SIGTERM, -SIGTERM)->err);
    CHECK_SAME_TEXT(tool_json_text(summary, "status"), "CUSHARE_INTERRUPTED");
    CHECK_EQUAL(file_size(path_of("out")), -1);
    run_kill(sender);
    run_close_pipe(sender);
}

static void interrupted_keeper(void) {
    run *keeper = START("cushare", "keeper", "--name=store");
    EVENTUALLY(file_size(keeper->err_path) > 0);
    interrupt(keeper, SIGINT, 0);
}

static void full_disk(void) {
    const char *input = random_file("in", 1000);
    run *sender = START("cushare", "send", "c", input, PATIENT);
    CHECK_TEXT(RUN(1, "cushare", "recv", "c", "/dev/full", PATIENT)->err, "no space left");
    CHECK_TEXT(ENDS(sender, 1)->err, "reader");

    const char *ticket = RUN(0, "cushare", "put", input, "--ttl=100")->out;
    const char *complaint = RUN(1, "cushare", "get", ticket, "/dev/full")->err;
    CHECK_TEXT(complaint, "kept under a new one:\n");
    RUN(0, "cushare", "get", strstr(complaint, "one:\n") + 5, "out");
    CHECK(same_files(input, path_of("out")));
}

static void unwritable_stdout(void) {
    write_file(path_of("in"), "data", 4);
    CHECK_TEXT(ENDS(shell("cushare", "\"$0\" ls --json >/dev/full"), 1)->err, "standard output");
    CHECK_TEXT(ENDS(shell("cushare-probe", "\"$0\" --explain 3 >&-"), 1)->err, "standard output");
    CHECK_TEXT(ENDS(shell("cushare", "\"$0\" put in --ttl=100 >&-"), 1)->err, "standard output");
    /* The ticket was revoked, so its keeper goes. */
    cushare_context *context = meeting_context();
    EVENTUALLY(cushare_keeper_start(context, NULL) == CUSHARE_OK);
    cushare_context_close(context);
}

static void unreadable_stdin(void) {
    run *receiver = START("cushare", "recv", "c", PATIENT);
    CHECK_TEXT(ENDS(shell("cushare", "\"$0\" send c <&-"), 1)->err, "cannot read standard input");
    ENDS(receiver, 1);
}

static void file_that_misstates_its_size(void) {
    const char *ticket = RUN(0, "cushare", "put", "/proc/version", "--ttl=100")->out;
    CHECK_TEXT(RUN(0, "cushare", "get", ticket)->out, "Linux version");
}

static void environment_findings(void) {
    const char *script = "ulimit -n 200; unset CUSHARE_DIR; container=test WSL_INTEROP=1 "
                         "\"$0\" --json " PATIENT;
    const cJSON *report = parse_json(ENDS(shell("cushare-probe", script), 0)->out);
    check_report(report);
    const cJSON *findings = tool_json_get(report, "findings");
    CHECK_TEXT(tool_json_text(tool_json_find(findings, "id", "descriptor-limit"), "text"), "200");
    CHECK(tool_json_find(findings, "id", "container") && tool_json_find(findings, "id", "wsl2"));
}

/* What the script shows on the terminal, whose name it finds in $T. */
static const char *on_terminal(const char *program, const char *script) {
    int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
    if (terminal < 0 || grantpt(terminal) != 0 || unlockpt(terminal) != 0) {
        test_skip("this machine has no pseudo-terminals");
    }
    ENDS(shell(program, text_of("T=%s; export TERM=xterm; %s", ptsname(terminal), script)), 0);
    char shown[4096] = "";
    size_t used = 0;
    for (ssize_t count = 0; count >= 0; used += count > 0 ? (size_t)count : 0) {
        count =
            used + 1 < sizeof shown ? read(terminal, shown + used, sizeof shown - 1 - used) : -1;
    }
    close(terminal);
    return text_of("%s", shown);
}

static void terminals(void) {
    CHECK_TEXT(on_terminal("cushare-probe", "NO_COLOR= \"$0\" " PATIENT " >$T"), "\033[1;32m");
    const char *plain = on_terminal("cushare-probe", "NO_COLOR=1 \"$0\" " PATIENT " >$T");
    CHECK(strstr(plain, "Selected") && !strchr(plain, '\033'));
    const char *input = random_file("in", 300000);
    run *receiver = START("cushare", "recv", "c", "out", PATIENT);
    const char *shown = on_terminal("cushare", "\"$0\" send c in --frame-bytes=100000 2>$T");
    CHECK_TEXT(shown, "Waiting for 1 reader of \"c\"\r");
    CHECK_TEXT(shown, " of 293.0 KiB (66%), ");
    CHECK_TEXT(shown, "  \rSent 3 frames");
    CHECK(!strchr(ENDS(receiver, 0)->err, '\r') && same_files(input, path_of("out")));
}

static void past_four_gigabytes(void) {
    run *receiver = START("cushare", "recv", "c", "/dev/null", "--device=host", "--json", PATIENT);
    ENDS(shell("cushare", "truncate -s 4300000000 in && \"$0\" send c in --device=host"), 0);
    CHECK_TEXT(ENDS(receiver, 0)->err, "\"bytes\":4300000000,");
}

static void probe_that_prints_no_report(void) {
    ENDS(
        shell("cushare", "printf '#!/bin/sh\\necho {\\nexit 3\\n' >cushare-probe; chmod +x *probe"),
        0);
    const cushare_probe_options options = {sizeof options, test_directory()};
    char *json;
    CHECK_FAILS(cushare_probe(&options, &json), CUSHARE_PROTOCOL, "code 3 and no report");
}

static void shipped_tools(void) {
    ENDS(shell("cushare", "mkdir shipped; cp \"$0\" shipped"), 0);
    const char *const *shipped = WORDS(text_of("CUSHARE_TOOLS_DIR=%s", path_of("shipped")));
    const cJSON *report = parse_json(RUN_WITH(shipped, 0, "cushare-probe", "--json", PATIENT)->out);
    CHECK_TEXT(tool_json_text(report, "cure"), "cushare.torch.install()");
    CHECK(!strstr(tool_json_text(report, "cure"), "cushare run"));
}

static void tool_that_cannot_run(void) {
    char path[CS_PATH_BYTES];
    const char *folder = text_of("%s/", test_directory());
    ENDS(shell("cushare", "touch tool; mkdir folder"), 0);
    CHECK_FAILS(cs_tool_find("tool", folder, path, sizeof path), CUSHARE_NOT_FOUND,
                text_of("\"%stool\" is there, but is not executable", folder));
    CHECK_FAILS(cs_tool_find("folder", folder, path, sizeof path), CUSHARE_NOT_FOUND, "no program");
    ENDS(shell("cushare", "chmod +x tool"), 0);
    CHECK_OK(cs_tool_find("tool", folder, path, sizeof path));
    CHECK_SAME_TEXT(path, text_of("%stool", folder));
}

static void change_folder_after_loading(void) {
    char found[CS_PATH_BYTES];
    ENDS(START("/bin/sh", "-c", "cp \"$0\" plugin.so", FAKE_NVML), 0);
    const char *expected = realpath(path_of("plugin.so"), (char[PATH_MAX]){0});
    CHECK_EQUAL(chdir(test_directory()), 0);
    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    CHECK(plugin);
    CHECK_EQUAL(chdir("/"), 0);
    cs_os_library_path(cs_os_library_symbol(plugin, "nvmlInit_v2"), found, sizeof found);
    CHECK_SAME_TEXT(found, expected);
}

static void plugin_with_a_relative_path(void) {
    FINISH(test_start_fresh(change_folder_after_loading, 0, NULL));
}

const test_case os_cases[] = {
    {"os/interrupted-sender", interrupted_sender, ON_LINUX, 0},
    {"os/interrupted-receiver", interrupted_receiver, ON_LINUX, 0},
    {"os/interrupted-keeper", interrupted_keeper, ON_LINUX, 0},
    {"os/full-disk", full_disk, ON_LINUX | ON_TCC | ON_ERROR_801, 0},
    {"os/unwritable-stdout", unwritable_stdout, ON_LINUX, 0},
    {"os/unreadable-stdin", unreadable_stdin, ON_LINUX, 0},
    {"os/file-that-misstates-its-size", file_that_misstates_its_size, ON_LINUX, 0},
    {"os/environment-findings", environment_findings, ON_LINUX, 0},
    {"os/terminals", terminals, ON_LINUX, 0},
    {"os/probe-that-prints-no-report", probe_that_prints_no_report, ON_LINUX, 0},
    {"os/shipped-tools", shipped_tools, ON_LINUX, 0},
    {"os/tool-that-cannot-run", tool_that_cannot_run, ON_LINUX, 0},
    {"os/plug-in-with-a-relative-path", plugin_with_a_relative_path, ON_LINUX, 0},
    {"slow/past-four-gigabytes", past_four_gigabytes, ON_HOST, 0},
    {NULL, NULL, 0, 0},
};
