/* The probe's options, its schema, and cushare_probe(). */
#include "run.h"
#include "base/tool_path.h"

static void require(void) {
    static const struct {
        const char *profile;
        const char *requirement;
        bool met;
    } checks[] = {
        {"linux", "zero-copy", true},      {"linux", "ipc", true},
        {"jetson", "zero-copy", true},     {"error-801", "gpu", true},
        {"error-801", "zero-copy", false}, {"error-801", "vmm", false},
        {"mismatch", "gpu", false},        {"mismatch", "zero-copy", false},
        {"mismatch", "host", true},
    };
    for (size_t i = 0; i < CS_COUNT(checks); i++) {
        const run *probe =
            RUN_WITH(WORDS(text_of("CUSHARE_SIM=%s", checks[i].profile)), checks[i].met ? 0 : 1,
                     "cushare-probe", "--json", PATIENT, "--require", checks[i].requirement);
        const cJSON *report = parse_json(probe->out);
        check_report(report);
        CHECK_EQUAL(tool_json_flag(tool_json_get(report, "requirement"), "met"), checks[i].met);
        CHECK_EQUAL(strstr(probe->err, "is not met") == NULL, checks[i].met);
    }
}

static void explain(void) {
    static const struct {
        const char *given;
        int code;
        const char *words;
    } questions[] = {
        {"3", 3, "spawn"},
        {"46", 46, "compute mode"},
        {"71", 71, "801"},
        {"201", 201, "container"},
        {"801", 801, "copies through the host"},
        {"CUDA_ERROR_NOT_SUPPORTED", 801, "WSL2"},
        {"cudaErrorInvalidResourceHandle", 400, "durable"},
        {"RuntimeError: cuda runtime error (71) : operation not supported at x.cpp:232", 71, "801"},
        {"CUDA error: invalid device context", 201, "container"},
    };
    for (size_t i = 0; i < CS_COUNT(questions); i++) {
        const char *text = RUN(0, "cushare-probe", "--explain", questions[i].given)->out;
        CHECK_TEXT(text, text_of("Error %d: ", questions[i].code));
        const char *json = RUN(0, "cushare-probe", "--json", "--explain", questions[i].given)->out;
        CHECK_EQUAL(tool_json_number(parse_json(json), "code"), questions[i].code);
        CHECK_TEXT(json, questions[i].words);
    }
    CHECK_TEXT(RUN(1, "cushare-probe", "--explain", "12345")->err, "error 12345 is not one");
    RUN(1, "cushare-probe", "--explain", "4294967299");
}

static const cJSON *explanation(const char *text) {
    /* A driver that does not start makes the search for a cure short. */
    return parse_json(
        RUN_WITH(WORDS("CUSHARE_SIM=mismatch"), 0, "cushare-probe", "--json", "--explain", text)
            ->out);
}

static void check_fits_this_system(const char *advice) {
    static const char *const linux_words[] = {"Linux",       "ulimit",     "LD_",       "/dev/",
                                              "--gpus",      "--ipc",      "namespace", "libcuda",
                                              "cuda/compat", "nvidia-uvm", "start MPS", NULL};
    static const char *const windows_words[] = {"Windows", "model", "Event Viewer", NULL};
    uv_utsname_t system;
    CHECK_EQUAL(uv_os_uname(&system), 0);
    const char *const *word = strcmp(system.sysname, "Linux") == 0 ? windows_words : linux_words;
    for (; *word; word++) {
        if (strstr(advice, *word)) {
            test_fail(TEST_HERE, "\"%s\" is for the other system, in: %s", *word, advice);
        }
    }
}

/* The messages are those of cudaGetErrorString() in CUDA 12.9 and 13.0. */
static void explain_every_message(void) {
    static const struct {
        int code;
        const char *message;
    } messages[] = {
        {1, "invalid argument"},
        {2, "out of memory"},
        {3, "initialization error"},
        {4, "driver shutting down"},
        {34, "CUDA driver is a stub library"},
        {35, "CUDA driver version is insufficient for CUDA runtime version"},
        {36, "API call is not supported in the installed CUDA driver"},
        {46, "CUDA-capable device(s) is/are busy or unavailable"},
        {100, "no CUDA-capable device is detected"},
        {101, "invalid device ordinal"},
        {201, "invalid device context"},
        {205, "mapping of buffer object failed"},
        {208, "resource already mapped"},
        {209, "no kernel image is available for execution on the device"},
        {214, "uncorrectable ECC error encountered"},
        {217, "peer access is not supported between these two devices"},
        {304, "OS call failed or operation not supported on this OS"},
        {400, "invalid resource handle"},
        {700, "an illegal memory access was encountered"},
        {710, "device-side assert triggered"},
        {712, "part or all of the requested memory range is already mapped"},
        {716, "misaligned address"},
        {719, "unspecified launch failure"},
        {800, "operation not permitted"},
        {801, "operation not supported"},
        {802, "system not yet initialized"},
        {803, "system has unsupported display driver / cuda driver combination"},
        {804, "forward compatibility was attempted on non supported HW"},
        {805, "MPS client failed to connect to the MPS control daemon or the MPS server"},
        {806, "the remote procedural call between the MPS server and the MPS client failed"},
        {807, "MPS server is not ready to accept new MPS client requests"},
        {808, "the hardware resources required to create MPS client have been exhausted"},
        {809, "the hardware resources required to support device connections have been exhausted"},
        {810, "the MPS client has been terminated by the server"},
        {900, "operation not permitted when stream is capturing"},
        {999, "unknown error"},
    };
    for (size_t i = 0; i < CS_COUNT(messages); i++) {
        const cJSON *found = explanation(text_of("CUDA error: %s", messages[i].message));
        CHECK_EQUAL(tool_json_number(found, "code"), messages[i].code);
        check_fits_this_system(tool_json_text(found, "remedy"));
        check_fits_this_system(tool_json_text(found, "cure"));
    }
    const char *remedy = tool_json_text(explanation("71"), "remedy");
    CHECK_TEXT(remedy, "replace cudaIpc*");
    check_fits_this_system(remedy);
    const char *const *no_driver = WORDS(text_of("CUSHARE_DRIVER=%s", path_of("absent")));
    const cJSON *report = parse_json(RUN_WITH(no_driver, 0, "cushare-probe", "--json")->out);
    CHECK_TEXT(tool_json_text(report, "remedy"), "install NVIDIA's driver");
    check_fits_this_system(tool_json_text(report, "remedy"));
}

static void explain_pasted_lines(void) {
    static const struct {
        int code;
        const char *line;
    } lines[] = {
        {3, "RuntimeError: Cannot re-initialize CUDA in forked subprocess. To use CUDA with"},
        {100, "RuntimeError: No CUDA GPUs are available"},
        {201, "cuIpcOpenMemHandle failed: 201"},
        {400, "cudaIpcOpenMemHandle failed with 400"},
        {1, "transport/p2p.cc:275 NCCL WARN Cuda failure 1 'invalid argument'"},
        {209, "no kernel image is available"},
        {710, "cudaErrorAssert"},
        {716, "misaligned address"},
        {801, "error 801"},
        {802, "Error 802: system not yet initialized"},
    };
    for (size_t i = 0; i < CS_COUNT(lines); i++) {
        CHECK_EQUAL(tool_json_number(explanation(lines[i].line), "code"), lines[i].code);
    }
}

static void explain_no_look_alike(void) {
    static const char *const others[] = {"make: *** [all] Error 1",
                                         "make: *** [cuda] Error 2",
                                         "HTTP error 400",
                                         "Error 400: Bad Request",
                                         "write: Invalid argument",
                                         "/usr/local/cuda/lib: Operation not permitted",
                                         "TypeError: invalid argument type for foo",
                                         "unmapping of buffer object failed",
                                         "OSError: [Errno 22] Invalid argument",
                                         "RuntimeError: pidfd_getfd: Operation not permitted"};
    for (size_t i = 0; i < CS_COUNT(others); i++) {
        CHECK_TEXT(RUN(2, "cushare-probe", "--explain", others[i])->err, "needs a CUDA error");
    }
    CHECK_TEXT(RUN(1, "cushare-probe", "--explain", "cudaErrorInvalidDeviceFunction")->err,
               "names no error");
    const char *kernel_fault = "operation not supported on global/shared address space";
    CHECK_TEXT(RUN(1, "cushare-probe", "--explain", kernel_fault)->err, "error 717 is not one");
    const char *old_number = "cuda runtime error (4) : unspecified launch failure";
    CHECK_EQUAL(tool_json_number(explanation(old_number), "code"), 719);
}

static void cure(void) {
    const cJSON *system =
        tool_json_get(parse_json(RUN(0, "cushare-probe", "--json", PATIENT)->out), "system");
    const char *with_vmm = tool_json_is(system, "os", "linux") ? "Run your program unchanged"
                                                               : "Run a PyTorch program";
    const char *const cures[][2] = {{"vmm-only", with_vmm},
                                    {"tcc", "Run a PyTorch program"},
                                    {"error-71", "Both share host memory"},
                                    {"no-pin", "through a channel"}};
    for (size_t i = 0; i < CS_COUNT(cures); i++) {
        const char *const *profile = WORDS(text_of("CUSHARE_SIM=%s", cures[i][0]));
        const char *reported = tool_json_text(
            parse_json(RUN_WITH(profile, 0, "cushare-probe", "--json", PATIENT)->out), "cure");
        CHECK_TEXT(reported, cures[i][1]);
        const run *explained =
            RUN_WITH(profile, 0, "cushare-probe", "--json", "--explain=801", PATIENT);
        CHECK_SAME_TEXT(tool_json_text(parse_json(explained->out), "cure"), reported);
    }
    CHECK_TEXT(RUN_WITH(WORDS("CUSHARE_SIM=mismatch"), 0, "cushare-probe", "--explain=71")->out,
               "\nCure:    No GPU works here");
    CHECK(!strstr(RUN(0, "cushare-probe", "--explain=700")->out, "Cure"));
}

static const cJSON *connection(const run *probe) {
    const cJSON *report = parse_json(probe->out);
    check_report(report);
    return tool_json_get(report, "connect");
}

/* The probe's visit must not pass for the reader that the sender is waiting for. */
static void connect_to_writer(void) {
    const char *input = random_file("in", 100000);
    run *sender = START("cushare", "send", "live", input, "--device=0", PATIENT);
    await_listed("live", 0);
    const cJSON *found = connection(RUN(0, "cushare-probe", "--connect=live", "--json", PATIENT));
    CHECK_SAME_TEXT(tool_json_text(found, "transport"), "vmm");
    found = connection(RUN_WITH(WORDS("CUSHARE_SIM=import-fails"), 1, "cushare-probe", "--json",
                                "--connect=live", "--require=zero-copy", PATIENT));
    CHECK_SAME_TEXT(tool_json_text(found, "transport"), "staged");
    CHECK_TEXT(tool_json_text(cJSON_GetArrayItem(tool_json_get(found, "reasons"), 0), "reason"),
               "error 400");
    CHECK_TEXT(RUN(0, "cushare-probe", "--connect=live", "--device=host", PATIENT)->out,
               "Transport: staged.");
    RUN(0, "cushare", "recv", "live", "out", PATIENT);
    ENDS(sender, 0);
    CHECK(same_files(input, path_of("out")));
}

static void connect_to_nobody(void) {
    CHECK_TEXT(RUN(1, "cushare-probe", "--connect", "absent", PATIENT)->out, "\"absent\"");
}

static void bench(void) {
    const cJSON *report =
        parse_json(RUN(0, "cushare-probe", "--bench", "--device=host", "--json", PATIENT)->out);
    check_report(report);
    const cJSON *results = tool_json_get(tool_json_get(report, "bench"), "results");
    CHECK(tool_json_number(tool_json_find(results, "unit", "us"), "value") > 0);
    CHECK(cJSON_GetArraySize(results) > 1);
}

static void bench_without_its_program(void) {
    const char *const *variables = WORDS(text_of("CUSHARE_TOOLS_DIR=%s", test_directory()));
    CHECK_TEXT(RUN_WITH(variables, 1, "cushare-probe", "--bench", PATIENT)->out, "no program");
}

static const char *problem_after(const cJSON *report, const char *key, cJSON *value) {
    cJSON *changed = cJSON_Duplicate(report, true);
    cJSON *device = cJSON_GetArrayItem(tool_json_get(changed, "devices"), 0);
    if (value) {
        tool_json_set(device, key, value);
    } else {
        cJSON_DeleteItemFromObject(device, key);
    }
    const char *problem = report_problem(changed);
    cJSON_Delete(changed);
    return problem;
}

/* A report of version 1.0.0 on the simulated driver. It is never regenerated. */
static void version_1_report(void) {
    const char *text = read_file(SOURCE_DIR "/tests/tools/report-1.json", NULL);
    CHECK(text);
    const cJSON *report = parse_json(text);
    check_report(report);
    CHECK_TEXT(problem_after(report, "uuid", NULL), "required");
    CHECK_TEXT(problem_after(report, "selected", cJSON_CreateString("fast")), "enum");
    CHECK_TEXT(problem_after(report, "index", cJSON_CreateNumber(0.5)), "type");
    CHECK_TEXT(problem_after(report, "new", cJSON_CreateTrue()), "not in the schema");
}

static void from_a_program(void) {
    char *json = NULL;
    CHECK_OK(cushare_probe(NULL, &json));
    check_report(parse_json(json));
    CHECK_SAME_TEXT(tool_json_text(parse_json(json), "selected"), expected_transport());
    cushare_free(json);
    cushare_probe_options options = {.struct_size = sizeof options, .tools_dir = test_directory()};
    CHECK_FAILS(cushare_probe(&options, &json), CUSHARE_NOT_FOUND, "cushare-probe");
    CHECK(!json);
    CHECK_FAILS(cushare_probe(NULL, NULL), CUSHARE_INVALID_ARGUMENT, "json");
    cushare_verdict verdict = {.struct_size = sizeof verdict};
    CHECK_FAILS(cushare_probe_verdict(&options, 0, &verdict), CUSHARE_NOT_FOUND, "cushare-probe");
    CHECK_FAILS(cushare_probe_verdict(NULL, 0, NULL), CUSHARE_INVALID_ARGUMENT, "cushare_verdict");
    verdict.struct_size = 0;
    CHECK_FAILS(cushare_probe_verdict(NULL, 0, &verdict), CUSHARE_INVALID_ARGUMENT, "struct_size");
    options.struct_size = 0;
    CHECK_FAILS(cushare_probe(&options, &json), CUSHARE_INVALID_ARGUMENT, "struct_size");
}

static void look_for_an_absent_tool(void) {
    char own[CS_PATH_BYTES];
    char path[CS_PATH_BYTES];
    cs_os_program_path(own, sizeof own);
    *strstr(own + strlen(own) - strlen("tool_tests.exe"), "tool_tests") = '\0';
    CHECK_FAILS(cs_tool_find("cushare-absent", NULL, path, sizeof path), CUSHARE_NOT_FOUND,
                text_of("near \"%s\", ", own));
    CHECK_TEXT(cushare_last_error(), "or on PATH; install");
}

static void absent_tool(void) {
    FINISH(test_start_fresh(look_for_an_absent_tool, 0, WORDS("CUSHARE_TOOLS_DIR=")));
}

const test_case probe_option_cases[] = {
    {"probe/require", require, ON_LINUX, 0},
    {"probe/cure", cure, ON_LINUX, 0},
    {"probe/explain", explain, ON_LINUX, 0},
    {"probe/explain-every-message", explain_every_message, ON_LINUX, 0},
    {"probe/explain-pasted-lines", explain_pasted_lines, ON_LINUX, 0},
    {"probe/explain-no-look-alike", explain_no_look_alike, ON_LINUX, 0},
    {"probe/connect", connect_to_writer, ON_LINUX, 0},
    {"probe/connect-to-nobody", connect_to_nobody, ON_LINUX, 0},
    {"probe/bench-without-its-program", bench_without_its_program, ON_LINUX, 0},
    {"probe/version-1-report", version_1_report, ON_LINUX, 0},
    {"probe/from-a-program", from_a_program, ON_ERROR_71, 0},
    {"probe/absent-tool", absent_tool, ON_LINUX, 0},
    {"slow/probe-bench", bench, ON_LINUX, 0},
    {NULL, NULL, 0, 0},
};
