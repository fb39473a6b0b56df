#include "directory/keeper_mark.h"
#include "base/text.h"

static bool find_path(const cushare_context *context, char path[CS_PATH_BYTES]) {
    size_t size = CS_PATH_BYTES;
    uv_passwd_t user;
    if (context->settings.name_space.directory) {
        cs_text_copy(path, size, context->settings.name_space.directory);
    } else if (uv_os_tmpdir(path, &size) != 0) {
        return false;
    }
    cs_append(path, CS_PATH_BYTES, "/cushare-keeper");
    /* Users may share the folder for temporary files. */
    if (!context->settings.name_space.directory && uv_os_get_passwd(&user) == 0) {
        cs_append(path, CS_PATH_BYTES, "-%lu", (unsigned long)user.uid);
        uv_os_free_passwd(&user);
    }
    return true;
}

void cs_keeper_mark_set(const cushare_context *context, bool is_running) {
    char path[CS_PATH_BYTES];
    if (find_path(context, path)) {
        cs_os_file_set_exists(path, is_running);
    }
}

bool cs_keeper_mark_exists(const cushare_context *context) {
    char path[CS_PATH_BYTES];
    return find_path(context, path) && cs_os_file_exists(path);
}
