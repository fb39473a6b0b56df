/* Opens and checks the files of a model: one .safetensors or .npy file, or all its shards. */
#ifndef TOOL_MODEL_FILES_H
#define TOOL_MODEL_FILES_H

#include "formats/tensor_list.h"
#include "model_choice.h"

typedef struct model_files {
    model_choice choice;
    model_file *files;
    uint32_t count;
    tensor_list tensors; /* by name */
    bool is_lone_array;
} model_files;

/* `variant` may be NULL. Close it also after a failure. */
cushare_status model_files_open(model_files *model, const char *path, const char *variant);
void model_files_close(model_files *model);
/* Says which files were taken, for people. */
void model_files_describe(const model_files *model, char *text, size_t size);

#endif
