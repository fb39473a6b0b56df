/* Child processes, the environment, and finding programs and libraries. */
#include "rig.h"

#include <stdio.h>
#include <stdlib.h>

#define CHILD_EXIT_CODE 7

int child_main(char **arguments) {
    char value[64] = "";
    if (strcmp(arguments[0], "echo") == 0) {
        (void)cs_os_environment("PLATFORM_TEST", value, sizeof value);
        printf("%s", value);
        for (arguments++; *arguments; arguments++) {
            printf("[%s]", *arguments);
        }
        for (int byte; (byte = getchar()) != EOF;) {
            putchar(byte);
        }
        return CHILD_EXIT_CODE;
    }
    if (strcmp(arguments[0], "launch") == 0) {
        const char *argv[] = {own_program(), "--child", "call", arguments[1], NULL};
        return cs_os_process_detach(argv) != CUSHARE_OK;
    }
    cs_os_link *link;
    if (strcmp(arguments[0], "call") != 0 ||
        cs_os_connect(&(cs_os_namespace){0}, arguments[1], &link) != CUSHARE_OK) {
        return CHILD_EXIT_CODE;
    }
    rig_send_numbers(link, 1);
    cs_os_link_close(link);
    return 0;
}

static void arguments_and_streams_pass_unchanged(void) {
    const char *argv[] = {own_program(), "--child", "echo", "", "a \"b\" $c\\", "%PATH%", NULL};
    const char *environment[] = {"PLATFORM_TEST=new", NULL};
    CHECK_EQUAL(uv_os_setenv("PLATFORM_TEST", "old"), 0);
    cs_os_process *child = test_spawn(argv, environment);
    CHECK_OK(cs_os_process_write(child, "input", 5));
    CHECK_OK(cs_os_process_write(child, NULL, 0));

    char output[256] = "";
    size_t length = 0;
    size_t used = 0;
    cushare_status status;
    while ((status = cs_os_process_read(child, output + used, 7, cs_deadline(PATIENT_MS),
                                        &length)) == CUSHARE_OK) {
        used += length;
        CHECK(used < sizeof output / 2);
    }
    CHECK_EQUAL(status, CUSHARE_END);
    CHECK(strcmp(output, "new[][a \"b\" $c\\][%PATH%]input") == 0);
    int code = 0;
    CHECK_OK(cs_os_process_wait(child, CS_NEVER, &code));
    CHECK_EQUAL(code, CHILD_EXIT_CODE);
    cs_os_process_close(child);
}

static void a_stuck_child_times_out_and_is_killed(void) {
    const char *argv[] = {own_program(), "--child", "echo", NULL};
    CHECK_EQUAL(uv_os_unsetenv("PLATFORM_TEST"), 0);
    cs_os_process *child = test_spawn(argv, NULL);
    char byte;
    size_t length;
    int code = 0;
    CHECK_EQUAL(cs_os_process_read(child, &byte, 1, cs_deadline(BRIEF_MS), &length),
                CUSHARE_TIMEOUT);
    CHECK_EQUAL(cs_os_process_wait(child, 0, &code), CUSHARE_TIMEOUT);
    cs_os_process_kill(child);
    CHECK_OK(cs_os_process_wait(child, cs_deadline(PATIENT_MS), &code));
    CHECK(code < 0);
    CHECK(cs_os_process_write(child, "x", 1) != CUSHARE_OK);
    cs_os_process_kill(child);
    cs_os_process_close(child);

    test_resources before = test_count_resources();
    for (int i = 0; i < 5; i++) {
        cs_os_process_close(test_spawn(argv, NULL));
    }
    CHECK_FLAT(before);
}

static void a_launched_program_runs_on(void) {
    rig *self = rig_open(false);
    rig_listen(self);
    const char *launcher[] = {own_program(), "--child", "launch", rig_address(), NULL};
    CHECK_OK(cs_os_process_launch(launcher));
    TURN_UNTIL(self, self->accepted[0].ended);
    CHECK_EQUAL(self->accepted[0].messages, 1);
    launcher[2] = "fail";
    CHECK(cs_os_process_launch(launcher) != CUSHARE_OK);
    rig_close(self);
}

static void programs_and_libraries_are_found(void) {
    char folder[CS_PATH_BYTES];
    char path[CS_PATH_BYTES];
    cs_text_copy(folder, sizeof folder, own_program());
    char *name = strstr(folder, "platform_tests");
    CHECK(name);
    name[-1] = '\0';
    CHECK(cs_os_program_find(folder, "platform_tests", path, sizeof path));
    CHECK(!cs_os_program_find(folder, "no-such-program", path, sizeof path));
    CHECK(!cs_os_program_find(folder, "platform_tests", path, strlen(folder) + 8));
    CHECK(!cs_os_program_find(NULL, "no-such-program", path, sizeof path));
    cs_os_library_path((cs_os_function)own_program, path, sizeof path);
    CHECK(strcmp(path, own_program()) == 0);

    void *library;
    cs_os_process *child;
    cs_append(folder, sizeof folder, "/missing");
    CHECK_FAILS(cs_os_process_start((const char *[]){folder, NULL}, NULL, false, &child),
                CUSHARE_NOT_FOUND, "");
    CHECK_FAILS(cs_os_driver_open(folder, false, &library), CUSHARE_NO_DEVICE, "");

    CHECK(cs_os_environment("CUSHARE_DRIVER", path, sizeof path));
    CHECK(!cs_os_environment("CUSHARE_DRIVER", folder, strlen(path)));
    CHECK_FAILS(cs_os_driver_open(path, true, &library), CUSHARE_NO_DEVICE, "");
    CHECK_OK(cs_os_driver_open(path, false, &library));
    CHECK_OK(cs_os_driver_open(path, true, &library));
    CHECK(!cs_os_library_symbol(library, "cuNoSuchCall"));
    cs_os_library_path(cs_os_library_symbol(library, "cuInit"), path, sizeof path);
    CHECK_TEXT(path, "cuda_sim");
}

const test_case process_cases[] = {
    {"process/arguments-and-streams", arguments_and_streams_pass_unchanged, ON_HOST},
    {"process/stuck", a_stuck_child_times_out_and_is_killed, ON_HOST},
    {"process/launch", a_launched_program_runs_on, ON_HOST},
    {"process/find", programs_and_libraries_are_found, ON_HOST},
    {NULL}};
