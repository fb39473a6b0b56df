/* Finds and checks the files of a model: one .safetensors or .npy file, or an index and its shards.
 */
#ifndef TOOL_MODEL_FILES_H
#define TOOL_MODEL_FILES_H

#include "formats/tensor_list.h"

typedef struct model_file {
    char *path;
    uv_file descriptor;
    uint64_t bytes;
} model_file;

typedef struct model_files {
    model_file *files;
    uint32_t count;
    tensor_list tensors; /* in the order in which they lie */
    bool is_lone_array;
} model_files;

/* Close it also after a failure. */
cushare_status model_files_open(model_files *model, const char *path);
void model_files_close(model_files *model);
/* From any thread. */
cushare_status model_file_read(const model_file *file, uint64_t offset, void *bytes, size_t count);

#endif
