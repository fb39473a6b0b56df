/* Finds the programs that the library starts. */
#ifndef CS_TOOL_PATH_H
#define CS_TOOL_PATH_H

#include "base/status.h"

/* Looks in `tools_dir` or CUSHARE_TOOLS_DIR if one is given, and else near the library, near the
 * program, in the install folder and on PATH. Fails with CUSHARE_NOT_FOUND. */
cushare_status cs_tool_find(const char *name, const char *tools_dir, char *path, size_t size);

#endif
