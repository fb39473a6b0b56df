/* Recognises the files that are given to `cushare load` in place of safetensors. */
#ifndef TOOL_FILE_KIND_H
#define TOOL_FILE_KIND_H

#include <stddef.h>

/* Says what a file that starts so is, and what to do; or gives NULL. */
const char *file_kind_explain(const char *start, size_t bytes);

#endif
