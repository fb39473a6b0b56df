#include "commands.h"

#define IDLE_MS 1000
#define CENTURY_MS (UINT64_C(36525) * 24 * 3600 * 1000)

/* The detached process starts in the root folder, where a relative path means another place. */
static void absolute_directory(const char *directory, char *path, size_t size) {
    uv_fs_t request;
    bool resolved = uv_fs_realpath(NULL, &request, directory, NULL) == 0;
    cs_text_copy(path, size, resolved ? request.ptr : directory);
    uv_fs_req_cleanup(&request);
}

static cushare_status detach(void) {
    char program[CS_PATH_BYTES];
    char from_environment[CS_PATH_BYTES];
    char directory[CS_PATH_BYTES];
    cs_os_program_path(program, sizeof program);
    const char *argv[9] = {program, "keeper"};
    const char **next = argv + 2;
    const char *place = given.directory;
    if (!place && cs_os_environment("CUSHARE_DIR", from_environment, sizeof from_environment)) {
        place = from_environment;
    }
    if (place) {
        absolute_directory(place, directory, sizeof directory);
        *next++ = "--directory";
        *next++ = directory;
    }
    if (given.allowed_users) {
        *next++ = "--allow-users";
        *next++ = given.allowed_users;
    }
    if (given.name) {
        *next++ = "--name";
        *next = given.name;
    }
    return cs_os_process_detach(argv);
}

static cushare_status keep_until_interrupted(cushare_context *context, const char *name) {
    TOOL_TRY(cushare_keeper_start(context, name));
    tool_os_catch_interrupts(context);
    char notice[2 * CUSHARE_MAX_NAME_BYTES];
    cs_format(notice, sizeof notice, "Keeping tickets as \"%s\" until interrupted.", name);
    tool_print_wrapped(TOOL_STDERR, "", 0, notice);
    cushare_status status = cushare_keeper_wait_idle(context, CENTURY_MS, CUSHARE_FOREVER);
    tool_os_catch_interrupts(NULL);
    return status == CUSHARE_INTERRUPTED ? CUSHARE_OK : status;
}

static cushare_status keep_until_idle(cushare_context *context) {
    cushare_status status = cushare_keeper_start(context, NULL);
    if (status == CUSHARE_NAME_IN_USE) {
        return CUSHARE_OK; /* several processes asked for one at once, and another won */
    }
    TOOL_TRY(status);
    return cushare_keeper_wait_idle(context, IDLE_MS, CUSHARE_FOREVER);
}

int keeper_main(void) {
    /* The context is made before detaching too, so that wrong options fail where they can be seen.
     */
    const cushare_context_options context_options = {.struct_size = sizeof context_options,
                                                     .location = CUSHARE_LOCATION_HOST,
                                                     .directory = given.directory,
                                                     .allowed_users = given.allowed_users};
    cushare_context *context;
    cushare_status status = cushare_context_create(&context_options, &context);
    if (status == CUSHARE_OK && given.detaches) {
        status = detach();
    } else if (status == CUSHARE_OK) {
        tool_os_raise_file_limit();
        status =
            given.name ? keep_until_interrupted(context, given.name) : keep_until_idle(context);
    }
    int exit_code = tool_exit_code(status);
    cushare_context_close(context);
    return exit_code;
}
