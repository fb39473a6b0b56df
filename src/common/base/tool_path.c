#include "base/tool_path.h"
#include "base/text.h"
#include "platform.h"

#include <string.h>

static bool find_near(char *file, const char *name, char *path, size_t size) {
    /* These are for cushare_ship_tools(), build trees, installs in lib/ or lib/<triplet>/, and
     * vcpkg. */
    static const char *const folders[] = {"cushare-tools", "",          "bin",
                                          "../bin",        "../../bin", "../tools/cushare"};
    size_t length = strlen(file);
    while (length > 0 && file[length - 1] != '/' && file[length - 1] != '\\') {
        length--;
    }
    for (size_t i = 0; length > 0 && i < CS_COUNT(folders); i++) {
        cs_text_copy(file + length, CS_PATH_BYTES - length, folders[i]);
        if (cs_os_program_find(file, name, path, size)) {
            return true;
        }
    }
    return false;
}

cushare_status cs_tool_find(const char *name, const char *tools_dir, char *path, size_t size) {
    char searched[CS_PATH_BYTES];
    if (!tools_dir && cs_os_environment("CUSHARE_TOOLS_DIR", searched, sizeof searched)) {
        tools_dir = searched;
    }
    if (tools_dir) {
        if (cs_os_program_find(tools_dir, name, path, size)) {
            return CUSHARE_OK;
        }
        return cs_fail(CUSHARE_NOT_FOUND,
                       "there is no program %s in \"%s\"; correct tools_dir or CUSHARE_TOOLS_DIR",
                       name, tools_dir);
    }
    cs_os_library_path((cs_os_function)cs_tool_find, searched, sizeof searched);
    if (find_near(searched, name, path, size)) {
        return CUSHARE_OK;
    }
    cs_os_program_path(searched, sizeof searched);
    if (find_near(searched, name, path, size)) {
        return CUSHARE_OK;
    }
#ifdef CUSHARE_INSTALL_BINDIR
    if (cs_os_program_find(CUSHARE_INSTALL_BINDIR, name, path, size)) {
        return CUSHARE_OK;
    }
#endif
    if (cs_os_program_find(NULL, name, path, size)) {
        return CUSHARE_OK;
    }
    return cs_fail(CUSHARE_NOT_FOUND,
                   "cannot find the program %s; install cushare's tools, or set CUSHARE_TOOLS_DIR "
                   "(or the option tools_dir) to their folder",
                   name);
}
