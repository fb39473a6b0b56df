#include "model_files.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "shared/os.h"

#include <stdlib.h>
#include <string.h>

#define INDEX_SUFFIX ".safetensors.index.json"

typedef struct path_text {
    char text[CS_PATH_BYTES];
} path_text;

static cushare_status fail_system(const char *path, int error) {
    return tool_fail(CUSHARE_SYSTEM, "cannot read \"%s\": %s", path, uv_strerror(error));
}

static cushare_status blame(const char *path, cushare_status status) {
    return status == CUSHARE_INVALID_ARGUMENT
               ? tool_fail(status, "cannot load \"%s\": %s", path, cushare_last_error())
               : status;
}

static bool ends_with(const char *text, const char *suffix) {
    return strlen(text) >= strlen(suffix) &&
           strcmp(text + strlen(text) - strlen(suffix), suffix) == 0;
}

static cushare_status inspect(const char *path, uv_stat_t *facts) {
    uv_fs_t request;
    int error = uv_fs_stat(NULL, &request, path, NULL);
    *facts = request.statbuf;
    uv_fs_req_cleanup(&request);
    return error ? fail_system(path, error) : CUSHARE_OK;
}

static cushare_status add_file(model_files *model, const char *path) {
    uv_stat_t facts;
    TOOL_TRY(inspect(path, &facts));
    /* Opening a pipe could wait for ever. */
    if ((facts.st_mode & S_IFMT) != S_IFREG) {
        return fail_format("cannot load \"%s\": it is not a regular file", path);
    }
    model_file *larger = realloc(model->files, (model->count + 1) * sizeof *larger);
    if (!larger) {
        return tool_fail_memory();
    }
    model->files = larger;
    uv_fs_t request;
    model_file *file = &model->files[model->count++];
    *file = (model_file){cs_text_duplicate(path),
                         uv_fs_open(NULL, &request, path, UV_FS_O_RDONLY, 0, NULL), facts.st_size};
    uv_fs_req_cleanup(&request);
    return file->descriptor < 0 ? fail_system(path, file->descriptor)
           : file->path         ? CUSHARE_OK
                                : tool_fail_memory();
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

/* Gives the bytes and a NUL, for free() whatever it returns. */
static cushare_status read_text(const model_file *file, uint64_t offset, uint64_t count,
                                char **text) {
    *text = calloc((size_t)count + SAFETENSORS_LENGTH_BYTES, 1);
    return *text ? model_file_read(file, offset, *text, (size_t)count) : tool_fail_memory();
}

static cushare_status parse_safetensors(model_files *model, const char *start) {
    const model_file *file = &model->files[model->count - 1];
    uint64_t bytes;
    char *header = NULL;
    TOOL_TRY(safetensors_header_bytes((const unsigned char *)start, file->bytes, &bytes));
    cushare_status status = read_text(file, SAFETENSORS_LENGTH_BYTES, bytes, &header);
    if (status == CUSHARE_OK) {
        status = safetensors_parse(header, (size_t)bytes, file->bytes, model->count - 1,
                                   &model->tensors);
    }
    free(header);
    return status;
}

static cushare_status add_tensors(model_files *model, const char *path) {
    TOOL_TRY(add_file(model, path));
    const model_file *file = &model->files[model->count - 1];
    size_t bytes = (size_t)cs_min(file->bytes, NPY_MOST_START_BYTES);
    char *start = NULL;
    cushare_status status = read_text(file, 0, bytes, &start);
    if (status == CUSHARE_OK) {
        model->is_lone_array = model->count == 1 && npy_recognises(start, bytes);
        status = model->is_lone_array ? npy_parse(start, bytes, file->bytes, &model->tensors)
                                      : parse_safetensors(model, start);
    }
    free(start);
    return blame(path, status);
}

/* With its last separator; empty for the current folder. */
static path_text folder_of(const char *path) {
    path_text folder;
    size_t length = strlen(path);
    while (length > 0 && !tool_os_is_separator(path[length - 1])) {
        length--;
    }
    cs_format(folder.text, sizeof folder.text, "%.*s", (int)length, path);
    return folder;
}

static cushare_status resolve(const char *path, path_text *real) {
    uv_fs_t request;
    int error = uv_fs_realpath(NULL, &request, path[0] ? path : ".", NULL);
    cs_text_copy(real->text, sizeof real->text, error ? "" : request.ptr);
    uv_fs_req_cleanup(&request);
    return error ? fail_system(path, error) : CUSHARE_OK;
}

static bool lies_in(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return length > 0 && strncmp(path, folder, length) == 0 &&
           (tool_os_is_separator(folder[length - 1]) || tool_os_is_separator(path[length]));
}

/* A model hub's cache links the index and its shards into one other folder, so that counts too. */
static cushare_status find_shard(const char *index, const char *name, path_text *real) {
    path_text path = folder_of(index);
    path_text folder;
    path_text real_index;
    TOOL_TRY(resolve(path.text, &folder));
    TOOL_TRY(resolve(index, &real_index));
    cs_append(path.text, sizeof path.text, "%s", name);
    TOOL_TRY(resolve(path.text, real));
    if (!lies_in(real->text, folder.text) &&
        strcmp(folder_of(real->text).text, folder_of(real_index.text).text) != 0) {
        return fail_format("cannot load \"%s\": it links outside the index's folder", path.text);
    }
    return CUSHARE_OK;
}

/* `seen` gets the number of each shard's file. */
static cushare_status add_shards(model_files *model, const char *index, cJSON *weight_map,
                                 cJSON *seen) {
    cJSON *entry;
    cJSON_ArrayForEach(entry, weight_map) {
        if (!tool_json_get(seen, entry->valuestring)) {
            path_text shard;
            TOOL_TRY(find_shard(index, entry->valuestring, &shard));
            if (!cJSON_AddNumberToObject(seen, entry->valuestring, model->count)) {
                return tool_fail_memory();
            }
            TOOL_TRY(add_tensors(model, shard.text));
        }
    }
    TOOL_TRY(blame(index, tensor_list_sort_names(&model->tensors)));
    cJSON_ArrayForEach(entry, weight_map) {
        const listed_tensor *found = tensor_list_find(&model->tensors, entry->string);
        if (!found || found->file != tool_json_number(seen, entry->valuestring)) {
            return fail_format("cannot load \"%s\": \"%.200s\" is not in its shard, \"%.200s\"",
                               index, entry->string, entry->valuestring);
        }
    }
    return CUSHARE_OK;
}

static cushare_status add_index(model_files *model, const char *path) {
    TOOL_TRY(add_file(model, path));
    uint64_t bytes = model->files[0].bytes;
    if (bytes > SAFETENSORS_MOST_HEADER_BYTES) {
        return blame(path, fail_format("it is over the limit of 100 MB for an index"));
    }
    char *text = NULL;
    cJSON *weight_map = NULL;
    cJSON *seen = cJSON_CreateObject();
    cushare_status status = read_text(&model->files[0], 0, bytes, &text);
    if (status == CUSHARE_OK) {
        status = blame(path, safetensors_parse_index(text, (size_t)bytes, &weight_map));
    }
    free(text);
    if (status == CUSHARE_OK) {
        status = add_shards(model, path, weight_map, seen);
    }
    cJSON_Delete(weight_map);
    cJSON_Delete(seen);
    return status;
}

/* Counts the folder's files that end so. "model" and the suffix stands for them all. */
static int find_in_folder(const char *folder, const char *suffix, path_text *found) {
    uv_fs_t request;
    uv_dirent_t entry;
    int count = 0;
    bool is_usual = false;
    int error = uv_fs_scandir(NULL, &request, folder, 0, NULL);
    while (error >= 0 && uv_fs_scandir_next(&request, &entry) == 0) {
        if (!is_usual && ends_with(entry.name, suffix)) {
            cs_format(found->text, sizeof found->text, "%s/%s", folder, entry.name);
            is_usual = strncmp(entry.name, "model", 5) == 0 && strcmp(entry.name + 5, suffix) == 0;
            count = is_usual ? 1 : count + 1;
        }
    }
    uv_fs_req_cleanup(&request);
    return count;
}

cushare_status model_files_open(model_files *model, const char *path) {
    uv_stat_t facts;
    path_text inside;
    *model = (model_files){0};
    TOOL_TRY(inspect(path, &facts));
    if ((facts.st_mode & S_IFMT) == S_IFDIR) {
        int count = find_in_folder(path, INDEX_SUFFIX, &inside);
        count = count ? count : find_in_folder(path, ".safetensors", &inside);
        if (count != 1) {
            return fail_format(
                "the folder \"%s\" has %s .safetensors file or index; name the file to load", path,
                count ? "more than one" : "no");
        }
        path = inside.text;
    }
    TOOL_TRY(ends_with(path, ".json") ? add_index(model, path) : add_tensors(model, path));
    TOOL_TRY(blame(path, tensor_list_sort_names(&model->tensors)));
    tensor_list_sort_places(&model->tensors);
    return CUSHARE_OK;
}

void model_files_close(model_files *model) {
    for (uint32_t i = 0; i < model->count; i++) {
        if (model->files[i].descriptor >= 0) {
            uv_fs_t request;
            uv_fs_close(NULL, &request, model->files[i].descriptor, NULL);
            uv_fs_req_cleanup(&request);
        }
        free(model->files[i].path);
    }
    free(model->files);
    tensor_list_free(&model->tensors);
    *model = (model_files){0};
}
