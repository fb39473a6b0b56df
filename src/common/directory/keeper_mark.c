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
    uv_fs_t request;
    if (!find_path(context, path)) {
        return;
    }
    uv_file file = is_running
                       ? uv_fs_open(NULL, &request, path,
                                    UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_EXCL, 0600, NULL)
                       : uv_fs_unlink(NULL, &request, path, NULL);
    uv_fs_req_cleanup(&request);
    if (is_running && file >= 0) {
        uv_fs_close(NULL, &request, file, NULL);
        uv_fs_req_cleanup(&request);
    }
}

bool cs_keeper_mark_exists(const cushare_context *context) {
    char path[CS_PATH_BYTES];
    uv_fs_t request;
    if (!find_path(context, path)) {
        return false;
    }
    bool exists = uv_fs_lstat(NULL, &request, path, NULL) == 0;
    uv_fs_req_cleanup(&request);
    return exists;
}
