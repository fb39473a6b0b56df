/* The command line, the setups, and the loop over cases. */
#include "internal.h"

#include "cuda/driver.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_LIMIT_S 180
#define TRANSPORT(name) CUSHARE_TRANSPORT_##name
#define PROFILE(name, guest, transport, bit) name, name, "", 0, guest, TRANSPORT(transport), bit

static const test_setup setups[] = {
    {"vmm", "linux", "vmm", 0, 0, TRANSPORT(VMM), ON_VMM},
    {"ipc", "linux", "ipc", 0, 0, TRANSPORT(IPC), ON_IPC},
    {"mapped", "linux", "mapped", 0, 0, TRANSPORT(MAPPED), ON_MAPPED},
    {"staged", "linux", "staged", 0, 0, TRANSPORT(STAGED), ON_STAGED},
    {"host", "linux", "", TEST_HOST, TEST_HOST, TRANSPORT(HOST), ON_HOST},
    {"host-to-device", "linux", "", TEST_HOST, 0, TRANSPORT(STAGED), ON_HOST_TO_DEVICE},
    {"device-to-host", "linux", "", 0, TEST_HOST, TRANSPORT(STAGED), ON_DEVICE_TO_HOST},
    {PROFILE("linux", 0, VMM, ON_LINUX)},
    {PROFILE("no-stream-writes", 0, VMM, ON_NO_STREAM_WRITES)},
    {PROFILE("no-pin", 0, STAGED, ON_NO_PIN)},
    {PROFILE("import-fails", 0, STAGED, ON_IMPORT_FAILS)},
    {PROFILE("silent-zeros", 0, STAGED, ON_SILENT_ZEROS)},
    {PROFILE("export-zeroes", 0, STAGED, ON_EXPORT_ZEROES)},
    {PROFILE("jetson", 0, MAPPED, ON_JETSON)},
    {PROFILE("two-gpus", 1, STAGED, ON_TWO_GPUS)},
    {PROFILE("peer-gpus", 1, VMM, ON_PEER_GPUS)},
    {PROFILE("wddm", 0, VMM, ON_WDDM)},
    {PROFILE("wddm-lone-writes", 0, VMM, ON_WDDM_LONE_WRITES)},
    {PROFILE("exclusive", TEST_HOST, STAGED, ON_EXCLUSIVE)},
    {PROFILE("error-71", 0, STAGED, ON_ERROR_71)},
    {PROFILE("error-801", 0, STAGED, ON_ERROR_801)},
    {PROFILE("vmm-only", 0, VMM, ON_VMM_ONLY)},
    {PROFILE("tcc", 0, IPC, ON_TCC)},
    {PROFILE("old-driver", 0, IPC, ON_OLD_DRIVER)},
    {PROFILE("busy-12.0", 0, VMM, ON_BUSY_12)},
    {PROFILE("busy", 0, VMM, ON_BUSY_13_0)},
    {PROFILE("busy-13.1", 0, VMM, ON_BUSY_13_1)},
    {"mismatch", "mismatch", "", TEST_HOST, TEST_HOST, TRANSPORT(HOST), ON_MISMATCH},
};

typedef struct choice {
    uint32_t setups;
    bool list;
    char **prefixes;
} choice;

typedef struct tally {
    unsigned passed, failed, skipped;
} tally;

static const test_setup *current_setup;
static bool real_gpu;
static char current_name[64];

const test_setup *test_current_setup(void) {
    return current_setup;
}

bool test_on(uint32_t bits) {
    return (current_setup->bit & bits) != 0;
}

bool test_on_real_gpu(void) {
    return real_gpu;
}

void test_set_name(const char *name) {
    cs_text_copy(current_name, sizeof current_name, name);
}

const char *test_name(void) {
    return current_name;
}

static const char *directory_path(void) {
    static char path[CS_PATH_BYTES];
    size_t size = sizeof path;
    CHECK_EQUAL(uv_os_tmpdir(path, &size), 0);
    cs_append(path, sizeof path, "/%s", current_name);
    return path;
}

const char *test_directory(void) {
    uv_fs_t request;
    int result = uv_fs_mkdir(NULL, &request, directory_path(), 0700, NULL);
    uv_fs_req_cleanup(&request);
    CHECK(result == 0 || result == UV_EEXIST);
    return directory_path();
}

static void remove_tree(const char *path) {
    uv_fs_t request;
    int unlinked = uv_fs_unlink(NULL, &request, path, NULL);
    uv_fs_req_cleanup(&request);
    if (unlinked == 0 || unlinked == UV_ENOENT) {
        return;
    }
    if (uv_fs_scandir(NULL, &request, path, 0, NULL) > 0) {
        for (uv_dirent_t entry; uv_fs_scandir_next(&request, &entry) == 0;) {
            char inner[CS_PATH_BYTES];
            cs_format(inner, sizeof inner, "%s/%s", path, entry.name);
            remove_tree(inner);
        }
    }
    uv_fs_req_cleanup(&request);
    (void)uv_fs_rmdir(NULL, &request, path, NULL);
    uv_fs_req_cleanup(&request);
}

static const test_setup *find_setup(const char *name, size_t length) {
    for (size_t i = 0; i < CS_COUNT(setups); i++) {
        if (strlen(setups[i].name) == length && memcmp(setups[i].name, name, length) == 0) {
            return &setups[i];
        }
    }
    test_fail("--setup", "no setup is called %.*s; see --list", (int)length, name);
}

static void set_variable(const char *name, const char *value) {
    CHECK(*value ? uv_os_setenv(name, value) == 0 : uv_os_unsetenv(name) <= 0);
}

/* With its final separator. */
static void program_folder(char *path, size_t size) {
    cs_os_program_path(path, size);
    size_t length = strlen(path);
    while (length > 0 && !strchr("/\\", path[length - 1])) {
        path[--length] = '\0';
    }
}

void test_find_program(const char *name, char *path, size_t size) {
    char folder[CS_PATH_BYTES];
    program_folder(folder, sizeof folder);
    if (!cs_os_program_find(folder, name, path, size)) {
        test_skip("%s is not built", name);
    }
}

void test_need_tools(void) {
    char path[CS_PATH_BYTES];
    test_find_program("cushare", path, sizeof path);
}

/* Peers inherit all of this. */
static void enter_setup(const test_setup *setup) {
    char driver[CS_PATH_BYTES];
    program_folder(driver, sizeof driver);
    cs_append(driver, sizeof driver, "%s", test_os_simulated_driver);

    bool plain_driver = real_gpu && strcmp(setup->profile, "linux") == 0;
    current_setup = setup;
    set_variable("CUSHARE_TEST_SETUP", setup->name);
    set_variable("CUSHARE_TEST_GPU", real_gpu ? "1" : "");
    set_variable("CUSHARE_TEST_SIM", driver);
    set_variable("CUSHARE_DRIVER", plain_driver ? "" : driver);
    set_variable("CUSHARE_SIM_FRONT", real_gpu ? "1" : "");
    set_variable("CUSHARE_SIM", setup->profile);
    set_variable("CUSHARE_TRANSPORT", setup->allowed);
}

static bool is_chosen(const choice *chosen, const test_case *candidate) {
    for (char **prefix = chosen->prefixes; *prefix; prefix++) {
        if (strncmp(candidate->name, *prefix, strlen(*prefix)) == 0) {
            return true;
        }
    }
    return !chosen->prefixes[0];
}

static void report(tally *counts, const char *name, int code, uint64_t start) {
    const char *word = "FAIL";
    if (code == 0) {
        word = "ok  ";
        counts->passed++;
    } else if (code == TEST_EXIT_SKIP) {
        word = "skip";
        counts->skipped++;
    } else {
        counts->failed++;
    }
    test_note("%s --setup %s %s (%" PRIu64 " ms)", word, current_setup->name, name,
              (cushare_now_ns() - start) / CS_MILLISECOND);
}

static void dismiss(test_peer **process, tally *counts) {
    uint64_t start = cushare_now_ns();
    if (*process && test_peer_dismiss(*process) != 0) {
        report(counts, "(at exit)", 1, start);
    }
    *process = NULL;
}

static uint64_t limit_s(const test_case *one) {
    char text[24];
    if (cs_os_environment("CUSHARE_TEST_LIMIT_S", text, sizeof text)) {
        return strtoull(text, NULL, 10);
    }
    return one->limit_s ? one->limit_s : DEFAULT_LIMIT_S;
}

static bool cases_are_isolated;

void test_isolate_cases(void) {
    cases_are_isolated = true;
}

static void run_case(const test_case *one, test_peer **process, tally *counts) {
    uint64_t start = cushare_now_ns();
    cs_format(current_name, sizeof current_name, "cushare-test-%d-%" PRIx64, (int)uv_os_getpid(),
              start);
    if (!*process) {
        *process = test_peer_create(NULL);
    }
    test_peer_run(*process, one->body, one->argument);
    int code = test_peer_outcome(*process, start + limit_s(one) * CS_SECOND);
    report(counts, one->name, code, start);
    if (code != 0) {
        *process = NULL;
    }
    if (cases_are_isolated || test_on(ON_EXCLUSIVE)) {
        dismiss(process, counts);
    }
    remove_tree(directory_path());
}

static void run_setup(const choice *chosen, const test_case *const *groups, tally *counts) {
    test_peer *process = NULL;
    for (; *groups; groups++) {
        for (const test_case *one = *groups; one->name; one++) {
            if (!test_on(one->setups) || !is_chosen(chosen, one)) {
                continue;
            }
            if (chosen->list) {
                (void)printf("--setup %s %s\n", current_setup->name, one->name);
            } else {
                run_case(one, &process, counts);
            }
        }
    }
    dismiss(&process, counts);
}

static choice read_arguments(char **argv) {
    choice chosen = {.setups = ON_ALL};
    for (argv++; *argv && **argv == '-'; argv++) {
        if (strcmp(*argv, "--list") == 0) {
            chosen.list = true;
        } else if (strcmp(*argv, "--gpu") == 0) {
            real_gpu = true;
        } else if (strcmp(*argv, "--setup") == 0 && argv[1]) {
            chosen.setups = 0;
            for (const char *name = *++argv; *name; name += strspn(name, ",")) {
                size_t length = strcspn(name, ",");
                chosen.setups |= find_setup(name, length)->bit;
                name += length;
            }
        } else {
            test_fail("usage", "[--list] [--gpu] [--setup NAME,...] [CASE-PREFIX...]");
        }
    }
    chosen.prefixes = argv;
    return chosen;
}

int test_main(int argc, char **argv, const test_case *const *groups) {
    char value[64];
    if (argc == 3 && strcmp(argv[1], "--peer") == 0) {
        real_gpu = cs_os_environment("CUSHARE_TEST_GPU", value, sizeof value);
        CHECK(cs_os_environment("CUSHARE_TEST_SETUP", value, sizeof value));
        current_setup = find_setup(value, strlen(value));
        return test_serve(strtoll(argv[2], NULL, 10));
    }
    choice chosen = read_arguments(argv);
    set_variable("CUSHARE_DRIVER", "");
    if (real_gpu && !chosen.list && cs_driver_start() != CUSHARE_OK) {
        test_skip("this needs a GPU: %s", cushare_last_error());
    }
    cs_format(value, sizeof value, "test-%d-%" PRIx64, (int)uv_os_getpid(), cushare_now_ns());
    set_variable("CUSHARE_SIM_MACHINE", value);
    test_os_allow_many_handles();
    tally counts = {0};
    for (size_t i = 0; i < CS_COUNT(setups); i++) {
        if (setups[i].bit & chosen.setups) {
            enter_setup(&setups[i]);
            run_setup(&chosen, groups, &counts);
        }
    }
    if (chosen.list) {
        return 0;
    }
    test_note("%u passed, %u failed, %u skipped, on %s", counts.passed, counts.failed,
              counts.skipped, real_gpu ? "a real GPU" : "the simulated driver");
    if (counts.failed > 0 || counts.passed + counts.skipped == 0) {
        return 1;
    }
    return counts.passed > 0 ? 0 : TEST_EXIT_SKIP;
}
