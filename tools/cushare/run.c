/* `cushare run` sets the variables that load the helper files into a program, and then becomes it.
 * The variables may come from an outer `cushare run` already, even of another installation. */
#include "../../simulator/profiles.h"
#include "commands.h"
#include "environment.h"
#include "shared/child.h"
#include "shared/endpoint.h"

#include <stdio.h>

#define PRELOAD_FILE "libcushare_preload.so"

enum { CANNOT_RUN = 126, NOT_FOUND = 127, DRIVER_TRIAL_MS = 60000 };

typedef struct path {
    char text[CS_PATH_BYTES];
} path;

static path helper_folder;

/* The result's text lasts until the end of the calling statement. */
static path path_in(const char *folder, const char *name) {
    path joined;
    cs_format(joined.text, sizeof joined.text, "%s%c%s", folder,
              tool_os_is_separator('\\') ? '\\' : '/', name);
    return joined;
}

static bool resolve(const char *name, path *resolved) {
    uv_fs_t request;
    bool exists = uv_fs_realpath(NULL, &request, name, NULL) == 0;
    if (exists) {
        (void)snprintf(resolved->text, sizeof resolved->text, "%s", (const char *)request.ptr);
    }
    uv_fs_req_cleanup(&request);
    return exists;
}

static bool exists(const char *name) {
    return resolve(name, &(path){""});
}

static cushare_status find_helper_folder(void) {
    /* These are for an install, a build or a wheel, and vcpkg. */
    static const char *const places[] = {LIBDIR_FROM_BINDIR "/cushare", "../lib/cushare",
                                         "lib/cushare"};
    char own[CS_PATH_BYTES];
    tool_program_folder(own, sizeof own);
    for (size_t i = 0; own[0] && i < CS_COUNT(places); i++) {
        if (resolve(path_in(own, places[i]).text, &helper_folder) &&
            exists(path_in(helper_folder.text, "site").text)) {
            return CUSHARE_OK;
        }
    }
    return tool_fail(CUSHARE_NOT_FOUND,
                     "the helper folder \"%s%s\" is missing; run the cushare of a whole "
                     "installation, or link to it, and do not copy it alone",
                     own, places[0]);
}

static cushare_status find_helper(const char *name, path *found) {
    TOOL_TRY(find_helper_folder());
    const char *unfit = strpbrk(helper_folder.text, tool_os_loader.not_in_paths);
    if (unfit) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT,
                         "search paths cannot hold the folder \"%s\", because of its \"%c\"; "
                         "install cushare in a folder without one",
                         helper_folder.text, *unfit);
    }
    *found = path_in(helper_folder.text, name);
    return exists(found->text) ? CUSHARE_OK
                               : tool_fail(CUSHARE_NOT_FOUND,
                                           "\"%s\" is missing; install cushare again", found->text);
}

/* Whether the entry's last parts are `tail`, in which a slash stands for any separator. */
static bool ends_with(const char *entry, size_t length, const char *tail) {
    size_t count = strlen(tail);
    if (length < count || (length > count && !tool_os_is_separator(entry[length - count - 1]))) {
        return false;
    }
    for (const char *at = entry + length - count; *tail; at++, tail++) {
        if (*tail == '/' ? !tool_os_is_separator(*at) : *tail != *at) {
            return false;
        }
    }
    return true;
}

static bool is_preload(const char *entry, size_t length) {
    return ends_with(entry, length, PRELOAD_FILE);
}

static bool is_preload_folder(const char *entry, size_t length) {
    return length == strlen(helper_folder.text) && strncmp(entry, helper_folder.text, length) == 0;
}

static bool is_site(const char *entry, size_t length) {
    return ends_with(entry, length, "cushare/site");
}

static bool is_simulator(const char *entry, size_t length) {
    return ends_with(entry, length, "cushare/simulator") ||
           ends_with(entry, length, "cushare/simulator/libcuda.so.1");
}

/* The user's own libraries stay first, since some, such as a sanitizer's, work only there. */
static cushare_status add_preload(void) {
    if (environment_has("LD_PRELOAD", is_preload)) {
        return environment_keep("LD_PRELOAD");
    }
    path library;
    TOOL_TRY(find_helper(PRELOAD_FILE, &library));
    if (!strchr(library.text, ' ')) {
        return environment_append("LD_PRELOAD", library.text);
    }
    /* LD_PRELOAD splits at spaces, but the search path does not. */
    TOOL_TRY(environment_remove(tool_os_loader.search_path, is_preload_folder));
    TOOL_TRY(environment_append(tool_os_loader.search_path, helper_folder.text));
    return environment_append("LD_PRELOAD", PRELOAD_FILE);
}

static cushare_status add_site(void) {
    path site;
    TOOL_TRY(find_helper("site", &site));
    TOOL_TRY(environment_remove("PYTHONPATH", is_site));
    return environment_prepend("PYTHONPATH", site.text);
}

/* This runs in a child, since a driver may crash or hang. */
static int try_driver(void) {
    tool_os_crash_quietly();
    tool_endpoint endpoint;
    if (tool_endpoint_open(&endpoint, 0) == CUSHARE_OK) {
        tool_parent_send(cJSON_CreateObject());
    }
    tool_endpoint_close(&endpoint);
    return TOOL_SUCCESS;
}

static cushare_status check_real_driver(bool *works) {
    static const char *const arguments[] = {"run", "--try-driver", NULL};
    static const char *const plain[] = {
        "CUSHARE_DRIVER=",    "CUSHARE_SIM=", "CUSHARE_SIM_FAIL=", "CUSHARE_SIM_FRONT=",
        "CUSHARE_TRANSPORT=", "CUSHARE_LOG=", "CUSHARE_MEND=none", NULL};
    tool_child *child;
    cJSON *answer = NULL;
    TOOL_TRY(tool_child_start(arguments, plain, &child));
    *works = tool_child_receive(child, cs_deadline(DRIVER_TRIAL_MS), &answer) == CUSHARE_OK;
    cJSON_Delete(answer);
    tool_child_close(child, cs_deadline(*works ? DRIVER_TRIAL_MS : 0));
    return CUSHARE_OK;
}

static bool has_word(const char *list, const char *word) {
    char words[256];
    char wanted[64];
    cs_format(words, sizeof words, " %s ", list);
    cs_format(wanted, sizeof wanted, " %s ", word);
    return !strchr(word, ' ') && strstr(words, wanted);
}

static cushare_status put_in_front(const char *simulator) {
    if (!tool_os_loader.preloads) {
        tool_error(
            "in front of a real driver on this system, only cushare's own calls get the faults");
        return CUSHARE_OK;
    }
    if (strchr(simulator, ' ')) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT,
                         "LD_PRELOAD cannot hold \"%s\", because of its space; install cushare in "
                         "a folder without one",
                         simulator);
    }
    TOOL_TRY(add_preload());
    return environment_append("LD_PRELOAD", simulator);
}

static cushare_status add_simulator(void) {
    path folder;
    path simulator;
    TOOL_TRY(find_helper("simulator", &folder));
    TOOL_TRY(find_helper(path_in("simulator", tool_os_loader.driver_file).text, &simulator));
    TOOL_TRY(environment_remove("LD_PRELOAD", is_simulator));
    TOOL_TRY(environment_remove(tool_os_loader.search_path, is_simulator));
    bool in_front;
    TOOL_TRY(check_real_driver(&in_front));
    if (in_front && has_word(SIM_DEVICE_PROFILES(SIM_PROFILE_NAME), given.profile)) {
        tool_error(
            "%s needs simulated devices, so the real driver is not used, and kernels cannot run",
            given.profile);
        in_front = false;
    }
    TOOL_TRY(environment_set("CUSHARE_SIM", given.profile));
    TOOL_TRY(environment_set("CUSHARE_DRIVER", simulator.text));
    TOOL_TRY(environment_set("CUSHARE_SIM_FRONT", in_front ? "1" : ""));
    return in_front ? put_in_front(simulator.text)
                    : environment_prepend(tool_os_loader.search_path, folder.text);
}

static cushare_status prepare_environment(const char *mend) {
    TOOL_TRY(environment_set("CUSHARE_MEND", mend));
    if (tool_os_loader.preloads && has_word("all ipc", mend)) {
        TOOL_TRY(add_preload());
    } else if (strcmp(mend, "ipc") == 0) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT,
                         "--mend ipc needs Linux with glibc; use --mend torch for "
                         "PyTorch, or port the calls to cushare/ipc.h");
    }
    TOOL_TRY(has_word("all torch", mend) ? add_site() : CUSHARE_OK);
    return given.profile ? add_simulator() : CUSHARE_OK;
}

int run_main(void) {
    if (given.is_child) {
        return try_driver();
    }
    if (!given.program && !given.prints_environment) {
        return tool_usage_error("PROGRAM is missing; give what to run, or --print-env");
    }
    char inherited[CS_PATH_BYTES];
    const char *mend = given.mend;
    if (!mend) {
        mend = cs_os_environment("CUSHARE_MEND", inherited, sizeof inherited) ? inherited : "all";
    }
    if (!has_word(MEND_CHOICES, mend)) {
        return tool_usage_error("CUSHARE_MEND needs all, ipc, torch or none, not \"%s\"", mend);
    }
    cushare_status status = prepare_environment(mend);
    if (status != CUSHARE_OK || given.prints_environment) {
        return tool_exit_code(status == CUSHARE_OK ? environment_print() : status);
    }
    int error = tool_os_run_instead(given.program);
    tool_error("cannot run \"%s\": %s", given.program[0], uv_strerror(error));
    return error == UV_ENOENT ? NOT_FOUND : CANNOT_RUN;
}
