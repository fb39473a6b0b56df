/* Names, paths, command lines and inheritance. */
#include "cases.h"

#include "win32/command.h"

#include <shellapi.h>

static void directory_is_a_label_however_spelled(void) {
    char plain[CS_PATH_BYTES];
    char fancy[CS_PATH_BYTES];
    cs_format(plain, sizeof plain, "%s\\caf\xc3\xa9", test_directory());
    cs_format(fancy, sizeof fancy, "%s/other/../CAF\xc3\x89/", test_directory());
    cs_os_namespace namespaces[] = {{plain, NULL}, {fancy, NULL}, {test_directory(), NULL}};
    cs_os_listener *listeners[2];
    CHECK_OK(cs_os_namespace_check(&namespaces[0]));
    CHECK_OK(cs_os_listen(&namespaces[0], rig_address(), NULL, &listeners[0]));
    CHECK_FAILS(cs_os_listen(&namespaces[1], rig_address(), NULL, &listeners[1]),
                CUSHARE_NAME_IN_USE, "");
    CHECK_OK(cs_os_listen(&namespaces[2], rig_address(), NULL, &listeners[1]));
    CHECK_EQUAL(rig_count_files(plain), 0);
    cs_os_listener_close(listeners[0]);
    cs_os_listener_close(listeners[1]);
}

/* A peer that is stopped while it reads an advert keeps that alive beyond its listener. */
static void stale_advert_does_not_hold_the_name(void) {
    rig *self = rig_open(false);
    char names[2][CS_OBJECT_NAME_BYTES];
    cs_claim claim;
    CHECK_OK(cs_address_claim(&self->name_space, rig_address(), &claim, names[0]));
    cs_win_close(&claim.pipe);
    CHECK_FAILS(cs_os_connect(&self->name_space, rig_address(), &self->client.link),
                CUSHARE_NOT_FOUND, "");
    rig_listen(self);
    CHECK_OK(cs_address_find(&self->name_space, rig_address(), names[1]));
    CHECK(strcmp(names[0], names[1]) != 0);
    rig_connect(self);
    TURN_UNTIL(self, self->accepted[0].link);
    cs_address_release(&claim);
    rig_close(self);
}

static void silent_clients_do_not_block_the_door(void) {
    rig *self = rig_open(false);
    rig_listen(self);
    HANDLE silent = open_raw_pipe(&self->name_space, CS_PIPE_CLIENT_RIGHTS);
    rig_connect(self);
    TURN_UNTIL(self, self->accepted[0].link);
    while (PeekNamedPipe(silent, NULL, 0, NULL, NULL, NULL)) {
        cs_os_loop_turn(self->loop, CS_NEVER);
    }
    CHECK_EQUAL(self->accepted_count, 1);
    CloseHandle(silent);
    rig_close(self);
}

static void arguments_survive_quoting(void) {
    const char *const argv[] = {"C:\\Program Files\\a.exe",
                                "",
                                "two words",
                                "\"",
                                "ends\\",
                                "\\\\\"",
                                "a\\b\\\\c",
                                "%PATH% & ^",
                                "\xf0\x9f\x98\x80\t\n",
                                NULL};
    wchar_t *line = NULL;
    int count = 0;
    CHECK_OK(cs_command_line(argv, &line));
    wchar_t **parsed = CommandLineToArgvW(line, &count);
    CHECK_EQUAL(count, CS_COUNT(argv) - 1);
    for (int i = 0; i < count; i++) {
        char text[64];
        CHECK(cs_win_narrow(parsed[i], text, sizeof text) && strcmp(text, argv[i]) == 0);
    }
    LocalFree((void *)parsed);
    free(line);
    CHECK_FAILS(cs_command_line((const char *const[]){"a", "\xff", NULL}, &line),
                CUSHARE_INVALID_ARGUMENT, "UTF-8");
    free(line);
}

static void look_for_inheritance(void) {
    char value[16];
    CHECK(cs_os_environment("CUSHARE_TEST_CASED", value, sizeof value));
    CHECK_TEXT(value, "\xc3\xa9new");
    YIELD(PARENT);
}

static void children_get_variables_and_no_handles(void) {
    SECURITY_ATTRIBUTES inherit = {.nLength = sizeof inherit, .bInheritHandle = TRUE};
    HANDLE event = CreateEventA(&inherit, TRUE, FALSE, rig_address());
    CHECK(event && SetEnvironmentVariableA("cushare_test_cased", "old"));
    const char *const variables[] = {"CUSHARE_TEST_CASED=\xc3\xa9new", NULL};
    test_peer *child = test_start_fresh(look_for_inheritance, 0, variables);
    AWAIT(child);
    CloseHandle(event);
    CHECK(!OpenEventA(SYNCHRONIZE, FALSE, rig_address()));
    STEP(child);
    FINISH(child);
}

static void planted_driver_is_not_loaded(void) {
    char path[CS_PATH_BYTES];
    wchar_t simulated[CS_PATH_BYTES];
    wchar_t folder[CS_PATH_BYTES];
    CHECK(cs_os_environment("CUSHARE_TEST_SIM", path, sizeof path));
    CHECK(cs_win_full_path(path, simulated) && cs_win_full_path(test_directory(), folder));
    CHECK(SetCurrentDirectoryW(folder) && CopyFileW(simulated, L"nvcuda.dll", TRUE));
    HMODULE planted = LoadLibraryW(L".\\nvcuda.dll");
    CHECK(planted);
    for (int only_if_loaded = 0; only_if_loaded < 2; only_if_loaded++) {
        void *library = NULL;
        cushare_status status = cs_os_driver_open(NULL, only_if_loaded, &library);
        CHECK(library != (void *)planted);
        if (status != CUSHARE_OK) {
            CHECK_FAILS(status, CUSHARE_NO_DEVICE, only_if_loaded ? "has not loaded" : "System32");
        }
    }
}

static void driver_comes_from_system32(void) {
    FINISH(test_start_fresh(planted_driver_is_not_loaded, 0, NULL));
}

const test_case system_cases[] = {
    {"system/directory-label", directory_is_a_label_however_spelled, ON_HOST},
    {"system/stale-advert", stale_advert_does_not_hold_the_name, ON_HOST},
    {"system/silent-client", silent_clients_do_not_block_the_door, ON_HOST},
    {"system/quoting", arguments_survive_quoting, ON_HOST},
    {"system/inheritance", children_get_variables_and_no_handles, ON_HOST},
    {"system/driver", driver_comes_from_system32, ON_HOST},
    {NULL}};
