#include "model_file.h"
#include "formats/tensor_list.h"
#include "shared/os.h"

#include <stdlib.h>
#include <string.h>

/* The index of a million tensors has about 120 MB. */
enum { MOST_TEXT_BYTES = 500000000, TEXT_PADDING_BYTES = 8 };

const char *path_base_name(const char *path) {
    const char *name = path + strlen(path);
    while (name > path && !tool_os_is_separator(name[-1])) {
        name--;
    }
    return name;
}

path_text path_beside(const char *path, const char *name) {
    path_text beside;
    cs_format(beside.text, sizeof beside.text, "%.*s%s", (int)(path_base_name(path) - path), path,
              name);
    return beside;
}

static int inspect(const char *path, uv_stat_t *facts) {
    uv_fs_t request;
    int error = uv_fs_stat(NULL, &request, path, NULL);
    *facts = request.statbuf;
    uv_fs_req_cleanup(&request);
    return error;
}

bool path_is_folder(const char *path) {
    uv_stat_t facts;
    return inspect(path, &facts) == 0 && (facts.st_mode & S_IFMT) == S_IFDIR;
}

static cushare_status fail_system(const char *path, int error) {
    uv_fs_t request;
    bool is_link = uv_fs_readlink(NULL, &request, path, NULL) == 0;
    uv_fs_req_cleanup(&request);
    return tool_fail(CUSHARE_SYSTEM, "cannot read \"%s\": %s", path,
                     is_link && error == UV_ENOENT
                         ? "it is a link to a file that is gone; download it again, or copy the "
                           "folder with what its links lead to"
                         : uv_strerror(error));
}

cushare_status model_file_open(model_file *file, const char *path) {
    uv_stat_t facts;
    *file = (model_file){cs_text_duplicate(path), -1, 0};
    int error = inspect(path, &facts);
    if (error || !file->path) {
        return error ? fail_system(path, error) : tool_fail_memory();
    }
    /* Opening a pipe could wait for ever. */
    if ((facts.st_mode & S_IFMT) != S_IFREG) {
        return fail_format("cannot load \"%s\": it is not a regular file", path);
    }
    uv_fs_t request;
    file->descriptor = uv_fs_open(NULL, &request, path, UV_FS_O_RDONLY, 0, NULL);
    file->bytes = facts.st_size;
    uv_fs_req_cleanup(&request);
    return file->descriptor < 0 ? fail_system(path, file->descriptor) : CUSHARE_OK;
}

void model_file_close(model_file *file) {
    if (file->descriptor >= 0) {
        uv_fs_t request;
        uv_fs_close(NULL, &request, file->descriptor, NULL);
        uv_fs_req_cleanup(&request);
    }
    free(file->path);
    *file = (model_file){NULL, -1, 0};
}

cushare_status model_file_read(const model_file *file, uint64_t offset, void *bytes, size_t count) {
    for (size_t done = 0; done < count;) {
        uv_fs_t request;
        uv_buf_t room = uv_buf_init((char *)bytes + done, (unsigned)(count - done));
        int got =
            uv_fs_read(NULL, &request, file->descriptor, &room, 1, (int64_t)(offset + done), NULL);
        uv_fs_req_cleanup(&request);
        if (got <= 0) {
            return got < 0 ? fail_system(file->path, got)
                           : tool_fail(CUSHARE_SYSTEM, "\"%s\" was truncated while it was read",
                                       file->path);
        }
        done += (size_t)got;
    }
    return CUSHARE_OK;
}

cushare_status model_file_read_text(const model_file *file, uint64_t offset, uint64_t count,
                                    char **text) {
    *text = calloc((size_t)count + TEXT_PADDING_BYTES, 1);
    return *text ? model_file_read(file, offset, *text, (size_t)count) : tool_fail_memory();
}

cushare_status model_file_read_all(const char *path, char **text, size_t *bytes) {
    model_file file;
    *text = NULL;
    cushare_status status = model_file_open(&file, path);
    *bytes = (size_t)file.bytes;
    if (status == CUSHARE_OK) {
        status = file.bytes <= MOST_TEXT_BYTES
                     ? model_file_read_text(&file, 0, file.bytes, text)
                     : fail_format("cannot load \"%s\": it is over the limit of 500 MB", path);
    }
    model_file_close(&file);
    return status;
}
