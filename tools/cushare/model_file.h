/* One file of a model, open for reading. */
#ifndef TOOL_MODEL_FILE_H
#define TOOL_MODEL_FILE_H

#include "shared/support.h"

typedef struct path_text {
    char text[CS_PATH_BYTES];
} path_text;

typedef struct model_file {
    char *path;
    uv_file descriptor;
    uint64_t bytes;
} model_file;

/* Where the last part of `path` begins. */
const char *path_base_name(const char *path);
/* The path of `name` in the folder that holds `path`. */
path_text path_beside(const char *path, const char *name);
bool path_is_folder(const char *path);

/* Follows links. Close it also after a failure. */
cushare_status model_file_open(model_file *file, const char *path);
void model_file_close(model_file *file);
/* From any thread. */
cushare_status model_file_read(const model_file *file, uint64_t offset, void *bytes, size_t count);
/* Gives the bytes and eight NULs, for free() whatever it returns. */
cushare_status model_file_read_text(const model_file *file, uint64_t offset, uint64_t count,
                                    char **text);
/* The same for a whole file, such as an index, which it opens and closes. */
cushare_status model_file_read_all(const char *path, char **text, size_t *bytes);

#endif
