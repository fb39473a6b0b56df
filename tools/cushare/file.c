#include "file.h"
#include "shared/print.h"
#include "shared/progress.h"

#include <stdlib.h>
#include <string.h>

/* The longest that bytes from a trickling pipe wait for more to share their frame. */
enum { GATHER_MS = 20 };
/* A pipe's reader may be waiting for this process to exit first. */
enum { CONFIRM_MS = 2000 };

static cushare_status fail(const tool_file *file, const char *action, int error) {
    if (error == UV_EINTR) {
        return tool_fail(CUSHARE_INTERRUPTED, "interrupted");
    }
    const char *cause = error == UV_EPIPE    ? "the program that reads it has closed it"
                        : error == UV_EISDIR ? "it is a folder; name a file, or pipe in an archive"
                                             : uv_strerror(error);
    if (file->path) {
        return tool_fail(CUSHARE_SYSTEM, "cannot %s \"%s\": %s", action, file->path, cause);
    }
    return tool_fail(CUSHARE_SYSTEM, "cannot %s standard %s: %s", action,
                     file->descriptor == TOOL_STDIN ? "input" : "output", cause);
}

/* Ends a call of libuv's, and passes on its result. */
static int settle(int result, uv_fs_t *request) {
    uv_fs_req_cleanup(request);
    return result;
}

static int open_path(const char *path, int flags) {
    uv_fs_t request;
    return settle(uv_fs_open(NULL, &request, path, flags, 0666, NULL), &request);
}

static cushare_status inspect(tool_file *file, const char *action) {
    if (file->descriptor < 0) {
        const char *path = file->path;
        cushare_status status = fail(file, "open", file->descriptor);
        *file = (tool_file){.path = path, .descriptor = -1};
        return status;
    }
    if (tool_is_terminal(file->descriptor)) {
        tool_progress_disable();
    }
    uv_fs_t request;
    bool known = uv_fs_fstat(NULL, &request, file->descriptor, NULL) == 0;
    uv_stat_t facts = request.statbuf;
    uv_fs_req_cleanup(&request);
    if (known && (facts.st_mode & S_IFMT) == S_IFDIR) {
        return fail(file, action, UV_EISDIR);
    }
    file->regular = known && (facts.st_mode & S_IFMT) == S_IFREG &&
                    uv_guess_handle(file->descriptor) == UV_FILE;
    file->size = file->regular ? facts.st_size : 0;
    return CUSHARE_OK;
}

cushare_status tool_file_open_input(tool_file *file, const char *path) {
    *file = (tool_file){.descriptor = TOOL_STDIN};
    if (strcmp(path, "-") != 0) {
        file->path = path;
        file->descriptor = open_path(path, UV_FS_O_RDONLY);
    }
    return inspect(file, "read");
}

cushare_status tool_file_open_output(tool_file *file, const char *path) {
    *file = (tool_file){.descriptor = TOOL_STDOUT};
    if (strcmp(path, "-") != 0) {
        file->path = path;
        file->descriptor = open_path(path, UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_EXCL);
        file->created = file->descriptor >= 0;
        if (!file->created) {
            file->descriptor = open_path(path, UV_FS_O_WRONLY | UV_FS_O_CREAT);
        }
    }
    cushare_status status = inspect(file, "write");
    file->size = 0;
    return status;
}

cushare_status tool_file_open_contents(tool_file *file, const tool_file *output) {
    *file = (tool_file){.path = output->path ? output->path : "standard output",
                        .descriptor = output->path ? open_path(output->path, UV_FS_O_RDONLY)
                                                   : tool_os_reopen(output->descriptor)};
    return inspect(file, "read");
}

cushare_status tool_file_open_replacement(tool_file *file, const char *path) {
    uv_fs_t request;
    bool exists = uv_fs_stat(NULL, &request, path, NULL) == 0;
    uint64_t mode = request.statbuf.st_mode;
    uv_fs_req_cleanup(&request);
    *file = (tool_file){.path = path, .descriptor = -1};
    if (exists && (mode & S_IFMT) != S_IFREG) {
        return tool_fail(CUSHARE_SYSTEM, "cannot replace \"%s\": it is not a regular file", path);
    }
    char temporary[CS_PATH_BYTES];
    cs_format(temporary, sizeof temporary, "%s.%llx.part", path,
              (unsigned long long)cushare_now_ns());
    file->descriptor =
        settle(uv_fs_open(NULL, &request, temporary, UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_EXCL,
                          exists ? (int)(mode & 0777) : 0666, NULL),
               &request);
    TOOL_TRY(inspect(file, "write"));
    file->temporary = cs_text_duplicate(temporary);
    return file->temporary ? CUSHARE_OK : tool_fail_memory();
}

static void count(tool_file *file, size_t length) {
    if (file->done == 0) {
        file->opened_ns = cushare_now_ns();
    } else {
        tool_progress_bytes(file->done + length, file->size, file->opened_ns);
    }
    file->done += length;
}

static cushare_status read_input(tool_file *file, char *bytes, size_t size, bool fully,
                                 size_t *length) {
    uint64_t deadline = CS_NEVER;
    for (*length = 0; *length < size && !file->ended;) {
        if (*length > 0 && !fully &&
            (cushare_now_ns() > deadline || !tool_os_has_input(file->descriptor))) {
            break;
        }
        size_t got = 0;
        int error = tool_os_read(file->descriptor, bytes + *length, size - *length, &got);
        /* Ctrl-C ends the program that feeds a pipe too, and that is not the end of its data. */
        if (error || tool_os_interrupted()) {
            return fail(file, "read", error ? error : UV_EINTR);
        }
        deadline = cs_min(deadline, cs_deadline(GATHER_MS));
        file->ended = got == 0;
        *length += got;
    }
    count(file, *length);
    return CUSHARE_OK;
}

cushare_status tool_file_read_some(void *argument, void *bytes, size_t size, size_t *length) {
    return read_input(argument, bytes, size, ((tool_file *)argument)->regular, length);
}

cushare_status tool_file_read_fully(void *argument, void *bytes, size_t size, size_t *length) {
    return read_input(argument, bytes, size, true, length);
}

cushare_status tool_file_measure(tool_file *file) {
    return inspect(file, "read");
}

cushare_status tool_file_read_at(tool_file *file, uint64_t offset, void *bytes, size_t size) {
    memset(bytes, 0, size);
    int error = tool_os_seek(file->descriptor, offset);
    for (size_t done = 0, length = 1; !error && length > 0 && done < size; done += length) {
        error = tool_os_read(file->descriptor, (char *)bytes + done, size - done, &length);
    }
    return error ? fail(file, "read", error) : CUSHARE_OK;
}

static cushare_status start_output(tool_file *file) {
    if (!file->started && (file->path || file->is_shortened) && file->regular) {
        uv_fs_t request;
        int error = settle(
            uv_fs_ftruncate(NULL, &request, file->descriptor, (int64_t)file->kept, NULL), &request);
        error = error ? error : tool_os_seek(file->descriptor, file->kept);
        if (error) {
            return fail(file, file->kept ? "add to" : "empty", error);
        }
    }
    file->started = true;
    return CUSHARE_OK;
}

cushare_status tool_file_write(void *argument, const void *bytes, size_t size) {
    tool_file *file = argument;
    TOOL_TRY(start_output(file));
    for (size_t done = 0, length = 0; done < size; done += length) {
        int error =
            tool_os_interrupted() && !file->finishes_writes
                ? UV_EINTR
                : tool_os_write(file->descriptor, (const char *)bytes + done, size - done, &length);
        if (error && !(error == UV_EINTR && file->finishes_writes)) {
            file->ended = error == UV_EPIPE;
            return fail(file, "write", error);
        }
        count(file, length);
    }
    return CUSHARE_OK;
}

cushare_status tool_file_confirm_read(tool_file *file) {
    int error = tool_os_await_pipe_read(file->descriptor, cs_deadline(CONFIRM_MS));
    return error ? fail(file, "write", error) : CUSHARE_OK;
}

static int close_path(tool_file *file) {
    uv_file descriptor = file->descriptor;
    if (!file->path || descriptor < 0) {
        return 0;
    }
    uv_fs_t request;
    file->descriptor = -1;
    return settle(uv_fs_close(NULL, &request, descriptor, NULL), &request);
}

static cushare_status replace(tool_file *file) {
    uv_fs_t request;
    int error = settle(uv_fs_fsync(NULL, &request, file->descriptor, NULL), &request);
    error = error ? error : close_path(file);
    error = error
                ? error
                : settle(uv_fs_rename(NULL, &request, file->temporary, file->path, NULL), &request);
    return error ? fail(file, "write", error) : CUSHARE_OK;
}

cushare_status tool_file_finish(tool_file *file) {
    TOOL_TRY(start_output(file));
    if (file->temporary) {
        return replace(file);
    }
    /* A network file system reports a full disk only now. */
    int error = close_path(file);
    return error ? fail(file, "write", error) : CUSHARE_OK;
}

void tool_file_close(tool_file *file) {
    (void)close_path(file);
    if (file->temporary || (file->created && file->regular && !file->started)) {
        uv_fs_t request;
        (void)settle(
            uv_fs_unlink(NULL, &request, file->temporary ? file->temporary : file->path, NULL),
            &request);
    }
    free(file->temporary);
    file->temporary = NULL;
}
