#include "model_choice.h"
#include "formats/safetensors.h"
#include "formats/weights_name.h"
#include "shared/os.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_LISTED = 6 };

/* Transformers prefers a whole file to an index, and Diffusers an index to a whole file. */
static const struct {
    const char *stem;
    weights_kind preferred;
    const char *pickled_stem;
} conventions[] = {{"model", WEIGHTS_WHOLE, "pytorch_model"},
                   {"diffusion_pytorch_model", WEIGHTS_INDEX, "diffusion_pytorch_model"}};

typedef struct folder {
    path_text path; /* with its last separator, or empty for the current one */
    cJSON *names;   /* in order */
    const char *variant;
    model_choice *choice;
} folder;

/* Names for a message. */
typedef struct name_list {
    char text[TOOL_MESSAGE_BYTES / 2];
    size_t count;
} name_list;

static void list_name(name_list *list, const char *name) {
    if (list->count++ <= MOST_LISTED) {
        cs_append(list->text, sizeof list->text, "%s%s", list->count > 1 ? ", " : "",
                  list->count > MOST_LISTED ? "..." : name);
    }
}

static path_text inside(const folder *self, const char *name) {
    return path_beside(self->path.text, name);
}

static const char *shown(const folder *self) {
    return self->path.text[0] ? self->path.text : ".";
}

static cushare_status read_names(folder *self) {
    uv_fs_t request;
    uv_dirent_t entry;
    cJSON_Delete(self->names);
    self->names = cJSON_CreateArray();
    int error = uv_fs_scandir(NULL, &request, shown(self), 0, NULL);
    bool has_room = self->names != NULL;
    while (error >= 0 && uv_fs_scandir_next(&request, &entry) == 0) {
        has_room = has_room && cJSON_AddItemToArray(self->names, cJSON_CreateString(entry.name));
    }
    uv_fs_req_cleanup(&request);
    if (error < 0) {
        return tool_fail(CUSHARE_SYSTEM, "cannot read \"%s\": %s", shown(self), uv_strerror(error));
    }
    return has_room ? CUSHARE_OK : tool_fail_memory();
}

static cushare_status enter(folder *self, path_text path) {
    self->path = path;
    if (path_base_name(path.text)[0]) {
        cs_append(self->path.text, sizeof self->path.text, "/");
    }
    return read_names(self);
}

static bool has(const folder *self, const char *name) {
    const cJSON *item;
    cJSON_ArrayForEach(item, self->names) {
        if (strcmp(item->valuestring, name) == 0) {
            return true;
        }
    }
    return false;
}

/* The first file of this kind in the family, or NULL. */
static const char *find(const folder *self, const char *family, weights_kind kind) {
    const cJSON *item;
    cJSON_ArrayForEach(item, self->names) {
        weights_name name = weights_name_parse(item->valuestring);
        if (name.kind == kind && strcmp(name.family, family) == 0) {
            return item->valuestring;
        }
    }
    return NULL;
}

/* Takes the shards that `shard` is one of. Most sets count from 1, and some also have a 0. With
 * `is_only_set`, the family must have no others. */
static cushare_status take_shards(const folder *self, const char *shard, bool is_only_set) {
    weights_name first = weights_name_parse(shard);
    unsigned long next = 1;
    const cJSON *item;
    self->choice->path = inside(self, shard);
    self->choice->shards = cJSON_CreateArray();
    cJSON_ArrayForEach(item, self->names) {
        weights_name name = weights_name_parse(item->valuestring);
        if (name.kind != WEIGHTS_SHARD || strcmp(name.family, first.family) != 0) {
            continue;
        }
        if (name.total != first.total && is_only_set) {
            return fail_format("\"%s\" has two sets of shards and no index; name a shard of the "
                               "set to load: %s or %s",
                               shown(self), shard, item->valuestring);
        }
        if (name.total == first.total &&
            !cJSON_AddItemToArray(self->choice->shards, cJSON_CreateString(item->valuestring))) {
            return tool_fail_memory();
        }
    }
    /* Numbers without leading zeros are not in the order of their names, hence the passes. */
    for (unsigned long before = 0; before != next;) {
        before = next;
        cJSON_ArrayForEach(item, self->choice->shards) {
            next += weights_name_parse(item->valuestring).number == next;
        }
    }
    return next > first.total ? CUSHARE_OK
                              : fail_format("\"%s\" is part of a model, and shard %lu of %lu is "
                                            "missing; fetch it into that folder",
                                            self->choice->path.text, next, first.total);
}

/* CUSHARE_NOT_FOUND, with no message, if the family has no file. */
static cushare_status take_family(const folder *self, const char *family, weights_kind preferred) {
    const char *first = find(self, family, preferred);
    const char *second =
        find(self, family, preferred == WEIGHTS_WHOLE ? WEIGHTS_INDEX : WEIGHTS_WHOLE);
    const char *shard = find(self, family, WEIGHTS_SHARD);
    if (!first && !second) {
        return shard ? take_shards(self, shard, true) : CUSHARE_NOT_FOUND;
    }
    self->choice->path = inside(self, first ? first : second);
    cs_text_copy(self->choice->other.text, sizeof self->choice->other.text,
                 first && second ? second : "");
    return CUSHARE_OK;
}

static bool is_conventional(const char *family) {
    for (size_t i = 0; i < CS_COUNT(conventions); i++) {
        size_t length = strlen(conventions[i].stem);
        if (strncmp(family, conventions[i].stem, length) == 0 && strchr(".", family[length])) {
            return true;
        }
    }
    return false;
}

/* Lists one file of each family whose name ends in `suffix`, and gives the last such family. */
static name_list list_families(const folder *self, const char *suffix, weights_name *last) {
    name_list list = {"", 0};
    bool has_index = false;
    const cJSON *item;
    cJSON_ArrayForEach(item, self->names) {
        has_index = has_index || weights_name_parse(item->valuestring).kind == WEIGHTS_INDEX;
    }
    cJSON *seen = cJSON_CreateObject();
    cJSON_ArrayForEach(item, self->names) {
        weights_name name = weights_name_parse(item->valuestring);
        /* An index's shards may have any names. */
        bool may_be_indexed =
            has_index && name.kind != WEIGHTS_INDEX && !is_conventional(name.family);
        if (name.kind != WEIGHTS_NONE && !may_be_indexed && list.count <= MOST_LISTED &&
            weights_name_ends_with(name.family, suffix) && !tool_json_get(seen, name.family)) {
            tool_json_set_flag(seen, name.family, true);
            list_name(&list, item->valuestring);
            *last = name;
        }
    }
    cJSON_Delete(seen);
    return list;
}

static name_list list_subfolders(const folder *self) {
    name_list list = {"", 0};
    const cJSON *item;
    cJSON_ArrayForEach(item, self->names) {
        if (item->valuestring[0] != '.' && path_is_folder(inside(self, item->valuestring).text)) {
            list_name(&list, item->valuestring);
        }
    }
    return list;
}

static cushare_status refuse_without_weights(const folder *self) {
    static const char *const suffixes[] = {".bin", ".pt",   ".pth", ".ckpt",   ".gguf",
                                           ".h5",  ".onnx", ".npz", ".msgpack"};
    name_list others = {"", 0};
    const cJSON *item;
    cJSON_ArrayForEach(item, self->names) {
        for (size_t i = 0; i < CS_COUNT(suffixes); i++) {
            if (weights_name_ends_with(item->valuestring, suffixes[i])) {
                list_name(&others, item->valuestring);
            }
        }
    }
    if (others.count > 0) {
        return fail_format("\"%s\" has no .safetensors file, only %s; convert the weights, or load "
                           "the model with cushare.torch.from_pretrained()",
                           shown(self), others.text);
    }
    others = list_subfolders(self);
    return fail_format("\"%s\" has no .safetensors file or index; name %s%s", shown(self),
                       others.count ? "the folder in it that has the model: " : "the file to load",
                       others.text);
}

/* The name that Transformers or Diffusers would load in place of any safetensors here, or NULL. */
static const char *find_pickle(const folder *self, const char *suffix) {
    const cJSON *item;
    for (size_t i = 0; i < CS_COUNT(conventions); i++) {
        char whole[WEIGHTS_NAME_BYTES];
        char index[WEIGHTS_NAME_BYTES];
        cs_format(whole, sizeof whole, "%s%s.bin", conventions[i].pickled_stem, suffix);
        cs_format(index, sizeof index, "%s.bin.index%s.json", conventions[i].pickled_stem, suffix);
        cJSON_ArrayForEach(item, self->names) {
            if (strcmp(item->valuestring, whole) == 0 || strcmp(item->valuestring, index) == 0) {
                return item->valuestring;
            }
        }
    }
    return NULL;
}

/* For a folder without the usual names, in which there must be only one model to choose. */
static cushare_status take_only_family(const folder *self, const char *suffix) {
    weights_name only;
    name_list fitting = list_families(self, suffix, &only);
    const char *pickle = find_pickle(self, suffix);
    if (fitting.count == 1 && !pickle) {
        return take_family(self, only.family, WEIGHTS_WHOLE);
    }
    name_list all = list_families(self, "", &only);
    if (all.count == 0) {
        return refuse_without_weights(self);
    }
    if (pickle) {
        return fail_format("the model in \"%s\" is %s, which is not safetensors; load it with "
                           "cushare.torch.from_pretrained(), or name one of these: %s",
                           shown(self), pickle, all.text);
    }
    if (fitting.count == 0) {
        return fail_format("\"%s\" has no files of the variant \"%s\"; it has %s", shown(self),
                           self->variant, all.text);
    }
    return fail_format("\"%s\" has more than one model; give --variant, or name one: %s",
                       shown(self), fitting.text);
}

/* A config.json may name the file. CUSHARE_NOT_FOUND, with no message, if it does not. */
static cushare_status take_configured(const folder *self) {
    char *text = NULL;
    size_t bytes;
    bool is_read = has(self, "config.json") && model_file_read_all(inside(self, "config.json").text,
                                                                   &text, &bytes) == CUSHARE_OK;
    /* Python writes Infinity and NaN, which JSON lacks, so only this one value is parsed. */
    const char *key = is_read ? strstr(text, "\"transformers_weights\"") : NULL;
    const char *colon = key ? strchr(key, ':') : NULL;
    cJSON *name = colon ? cJSON_ParseWithOpts(colon + 1, NULL, false) : NULL;
    cushare_status status = CUSHARE_NOT_FOUND;
    if (name && cJSON_IsString(name)) {
        self->choice->path = inside(self, name->valuestring);
        status = safetensors_stays_inside(name->valuestring)
                     ? CUSHARE_OK
                     : fail_format("the config.json in \"%s\" names weights outside that folder; "
                                   "name the file to load",
                                   shown(self));
    }
    cJSON_Delete(name);
    free(text);
    return status;
}

/* A repository in the hub's cache has a snapshot for each revision, and refs/main names one. */
static cushare_status enter_snapshot(folder *self) {
    char *revision = NULL;
    size_t bytes;
    path_text main = inside(self, "refs/main");
    cushare_status status = enter(self, inside(self, "snapshots"));
    if (status == CUSHARE_OK && model_file_read_all(main.text, &revision, &bytes) == CUSHARE_OK) {
        revision[strcspn(revision, " \r\n")] = '\0';
    }
    name_list all = list_subfolders(self);
    const char *chosen = revision ? revision : all.text;
    if (status == CUSHARE_OK) {
        status = has(self, chosen)
                     ? enter(self, inside(self, chosen))
                     : fail_format("\"%s\" lacks the main revision; name one of its folders: %s",
                                   shown(self), all.text);
    }
    free(revision);
    return status;
}

static cushare_status choose_in_folder(folder *self) {
    if (has(self, "snapshots") && (has(self, "refs") || has(self, "blobs"))) {
        TOOL_TRY(enter_snapshot(self));
    }
    if (has(self, "model_index.json")) {
        return fail_format(
            "\"%s\" is a Diffusers pipeline of several models; load the folder of each "
            "part that has weights, under a name of its own: %s",
            shown(self), list_subfolders(self).text);
    }
    char suffix[WEIGHTS_NAME_BYTES] = "";
    if (self->variant) {
        cs_format(suffix, sizeof suffix, ".%s", self->variant);
    }
    cushare_status status = take_configured(self);
    for (size_t i = 0; status == CUSHARE_NOT_FOUND && i < CS_COUNT(conventions); i++) {
        char family[WEIGHTS_NAME_BYTES];
        cs_format(family, sizeof family, "%s%s", conventions[i].stem, suffix);
        status = take_family(self, family, conventions[i].preferred);
    }
    if (status == CUSHARE_OK && has(self, "adapter_config.json")) {
        return fail_format("\"%s\" has a model and an adapter for it, which Transformers would "
                           "combine; save the merged model, or name one file, such as %s",
                           shown(self), path_base_name(self->choice->path.text));
    }
    return status == CUSHARE_NOT_FOUND ? take_only_family(self, suffix) : status;
}

/* A shard stands for its whole model. An index that was saved with other shards is no use. */
static cushare_status choose_by_shard(const folder *self, const char *shard) {
    const char *index = find(self, weights_name_parse(shard).family, WEIGHTS_INDEX);
    char *text = NULL;
    size_t bytes;
    bool is_indexed = index &&
                      model_file_read_all(inside(self, index).text, &text, &bytes) == CUSHARE_OK &&
                      strstr(text, shard);
    free(text);
    if (!is_indexed) {
        return take_shards(self, shard, false);
    }
    self->choice->path = inside(self, index);
    return CUSHARE_OK;
}

static cushare_status choose(folder *self, const char *path) {
    const char *name = path_base_name(path);
    cs_text_copy(self->choice->path.text, sizeof self->choice->path.text, path);
    if (path_is_folder(path)) {
        TOOL_TRY(enter(self, self->choice->path));
        return choose_in_folder(self);
    }
    if (self->variant) {
        return fail_format("--variant chooses among a folder's files, and \"%s\" is no folder",
                           path);
    }
    if (weights_name_parse(name).kind != WEIGHTS_SHARD) {
        return CUSHARE_OK;
    }
    TOOL_TRY(enter(self, path_beside(path, "")));
    return has(self, name)
               ? choose_by_shard(self, name)
               : tool_fail(CUSHARE_SYSTEM, "cannot read \"%s\": %s", path, uv_strerror(UV_ENOENT));
}

cushare_status model_choose(const char *path, const char *variant, model_choice *choice) {
    *choice = (model_choice){{""}, NULL, {""}};
    folder self = {.variant = variant && variant[0] ? variant : NULL, .choice = choice};
    cushare_status status = choose(&self, path);
    cJSON_Delete(self.names);
    return status;
}
