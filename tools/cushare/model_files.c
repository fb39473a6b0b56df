#include "model_files.h"
#include "formats/file_kind.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "formats/weights_name.h"
#include "shared/progress.h"

#include <stdlib.h>
#include <string.h>

static cushare_status blame(const char *path, cushare_status status) {
    return status == CUSHARE_INVALID_ARGUMENT
               ? tool_fail(status, "cannot load \"%s\": %s", path, cushare_last_error())
               : status;
}

/* A header's length can begin like another kind of file, so the kind is asked for last. */
static cushare_status parse_safetensors(model_files *model, const char *start, size_t start_bytes) {
    const model_file *file = &model->files[model->count - 1];
    uint64_t bytes;
    char *header = NULL;
    cushare_status status =
        safetensors_header_bytes((const unsigned char *)start, file->bytes, &bytes);
    const char *kind = file_kind_explain(start, start_bytes);
    if (kind && (bytes == 0 || bytes > SAFETENSORS_MOST_HEADER_BYTES)) {
        return fail_format("it is %s", kind);
    }
    TOOL_TRY(status);
    status = model_file_read_text(file, SAFETENSORS_LENGTH_BYTES, bytes, &header);
    if (status == CUSHARE_OK) {
        status = safetensors_parse(header, (size_t)bytes, file->bytes, model->count - 1,
                                   &model->tensors);
    }
    free(header);
    return status;
}

/* `files` has room for it. */
static cushare_status add_file(model_files *model, const char *path, bool is_alone) {
    model_file *file = &model->files[model->count++];
    TOOL_TRY(model_file_open(file, path));
    tool_progress("Reading the header of %s", path_base_name(path));
    size_t bytes = (size_t)cs_min(file->bytes, NPY_MOST_START_BYTES);
    char *start = NULL;
    cushare_status status = model_file_read_text(file, 0, bytes, &start);
    if (status == CUSHARE_OK) {
        model->is_lone_array = is_alone && npy_recognises(start, bytes);
        status = model->is_lone_array ? npy_parse(start, bytes, file->bytes, &model->tensors)
                                      : parse_safetensors(model, start, bytes);
    }
    free(start);
    return blame(path, status);
}

static int compare_texts(const void *one, const void *other) {
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

static cushare_status add_sorted(model_files *model, const char **names, size_t count) {
    size_t distinct = 0;
    qsort((void *)names, count, sizeof *names, compare_texts);
    for (size_t i = 0; i < count; i++) {
        if (distinct == 0 || strcmp(names[distinct - 1], names[i]) != 0) {
            names[distinct++] = names[i];
        }
    }
    model->files = calloc(distinct + 1, sizeof *model->files);
    if (!model->files) {
        return tool_fail_memory();
    }
    for (size_t i = 0; i < distinct; i++) {
        path_text path = path_beside(model->choice.path.text, names[i]);
        if (add_file(model, path.text, false) != CUSHARE_OK) {
            return tool_fail(CUSHARE_SYSTEM, "%s. It is one of the %zu shards that \"%s\" needs",
                             cushare_last_error(), distinct, model->choice.path.text);
        }
    }
    return CUSHARE_OK;
}

/* Adds each file that a string in `container` names, once, and in the order of their names. */
static cushare_status add_shards(model_files *model, const cJSON *container) {
    const char **names = calloc((size_t)cJSON_GetArraySize(container) + 1, sizeof *names);
    if (!names) {
        return tool_fail_memory();
    }
    size_t count = 0;
    const cJSON *item;
    cJSON_ArrayForEach(item, container) {
        names[count++] = item->valuestring;
    }
    cushare_status status = add_sorted(model, names, count);
    free((void *)names);
    return status;
}

static const char *shard_of(const model_files *model, const listed_tensor *tensor) {
    const char *index = model->choice.path.text;
    return model->files[tensor->file].path + (path_base_name(index) - index);
}

/* Of a tensor that several shards have, Transformers keeps the last and other loaders the index's.
 * So an earlier one is superseded only if the index agrees. */
static cushare_status check_against_index(model_files *model, const cJSON *weight_map) {
    tensor_list_drop_superseded(&model->tensors);
    const cJSON *entry;
    cJSON_ArrayForEach(entry, weight_map) {
        listed_tensor *found = tensor_list_find(&model->tensors, entry->string);
        if (!found) {
            return fail_format("\"%.200s\" is not in its shard, \"%.200s\"; fetch both again",
                               entry->string, entry->valuestring);
        }
        if (found->supersedes && strcmp(shard_of(model, found), entry->valuestring) != 0) {
            return fail_format("it puts \"%.200s\" in \"%.200s\", but Transformers would take "
                               "the one in \"%.200s\"; remove the one that is out of date",
                               entry->string, entry->valuestring, shard_of(model, found));
        }
    }
    return CUSHARE_OK;
}

static cushare_status add_index(model_files *model, const char *path) {
    char *text;
    size_t bytes;
    cJSON *weight_map = NULL;
    tool_progress("Reading %s", path_base_name(path));
    cushare_status status = model_file_read_all(path, &text, &bytes);
    if (status == CUSHARE_OK) {
        const char *kind = text[0] == 'v' ? file_kind_explain(text, bytes) : NULL;
        status = blame(path, kind ? fail_format("it is %s", kind)
                                  : safetensors_parse_index(text, bytes, &weight_map));
    }
    free(text);
    status = status == CUSHARE_OK ? add_shards(model, weight_map) : status;
    status = status == CUSHARE_OK ? blame(path, check_against_index(model, weight_map)) : status;
    cJSON_Delete(weight_map);
    return status;
}

static bool has_index(const model_files *model) {
    return weights_name_ends_with(model->choice.path.text, ".json");
}

cushare_status model_files_open(model_files *model, const char *path, const char *variant) {
    *model = (model_files){0};
    TOOL_TRY(model_choose(path, variant, &model->choice));
    path = model->choice.path.text;
    if (model->choice.shards) {
        TOOL_TRY(add_shards(model, model->choice.shards));
    } else if (has_index(model)) {
        TOOL_TRY(add_index(model, path));
    } else {
        model->files = calloc(1, sizeof *model->files);
        TOOL_TRY(model->files ? add_file(model, path, true) : tool_fail_memory());
    }
    return blame(path, tensor_list_sort_names(&model->tensors));
}

void model_files_describe(const model_files *model, char *text, size_t size) {
    const model_choice *choice = &model->choice;
    if (choice->shards) {
        cs_format(text, size, "From %u numbered shards, starting with %s", (unsigned)model->count,
                  model->files[0].path);
    } else if (has_index(model)) {
        cs_format(text, size, "From %u shard%s, by %s", (unsigned)model->count,
                  model->count == 1 ? "" : "s", choice->path.text);
    } else {
        cs_format(text, size, "From %s", choice->path.text);
    }
    if (choice->other.text[0]) {
        cs_append(text, size, "; %s was passed over", choice->other.text);
    }
}

void model_files_close(model_files *model) {
    for (uint32_t i = 0; i < model->count; i++) {
        model_file_close(&model->files[i]);
    }
    free(model->files);
    cJSON_Delete(model->choice.shards);
    tensor_list_free(&model->tensors);
    *model = (model_files){0};
}
