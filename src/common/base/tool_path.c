#include "base/tool_path.h"
#include "base/text.h"
#include "platform.h"

#include <string.h>

typedef struct tool_search {
    const char *name;
    char *path;
    size_t size;
    char places[CS_MESSAGE_BYTES]; /* where it has looked */
    char unfit[CS_PATH_BYTES];     /* the first file of that name which cannot be run */
} tool_search;

static bool find_in(tool_search *search, const char *folder) {
    if (cs_os_program_find(folder, search->name, search->path, search->size)) {
        return true;
    }
    if (!search->unfit[0]) {
        size_t length = strlen(folder);
        bool has_separator = length > 0 && strchr("/\\", folder[length - 1]);
        /* The helpers' folder is called cushare too, and only a folder holds a ".". */
        cs_format(search->unfit, sizeof search->unfit, "%s%s%s/.", folder, has_separator ? "" : "/",
                  search->name);
        bool is_folder = cs_os_file_exists(search->unfit);
        search->unfit[strlen(search->unfit) - 2] = '\0';
        if (is_folder || !cs_os_file_exists(search->unfit)) {
            search->unfit[0] = '\0';
        }
    }
    return false;
}

static bool find_near(tool_search *search, char *file) {
    /* These are for cushare_ship_tools(), build trees, installs in lib/ or lib/<triplet>/, and
     * vcpkg. */
    static const char *const folders[] = {"cushare-tools", "",          "bin",
                                          "../bin",        "../../bin", "../tools/cushare"};
    size_t length = strlen(file);
    while (length > 0 && file[length - 1] != '/' && file[length - 1] != '\\') {
        length--;
    }
    char place[CS_MESSAGE_BYTES];
    cs_format(place, sizeof place, "near \"%.*s\", ", (int)length, file);
    if (length == 0 || strstr(search->places, place)) {
        return false;
    }
    cs_append(search->places, sizeof search->places, "%s", place);
    for (size_t i = 0; i < CS_COUNT(folders); i++) {
        cs_text_copy(file + length, CS_PATH_BYTES - length, folders[i]);
        if (find_in(search, file)) {
            return true;
        }
    }
    return false;
}

static bool find_anywhere(tool_search *search) {
    char file[CS_PATH_BYTES];
    cs_os_library_path((cs_os_function)cs_tool_find, file, sizeof file);
    if (find_near(search, file)) {
        return true;
    }
    cs_os_program_path(file, sizeof file);
    if (find_near(search, file)) {
        return true;
    }
#ifdef CUSHARE_INSTALL_BINDIR
    cs_append(search->places, sizeof search->places, "in \"%s\", ", CUSHARE_INSTALL_BINDIR);
    if (find_in(search, CUSHARE_INSTALL_BINDIR)) {
        return true;
    }
#endif
    return cs_os_program_find(NULL, search->name, search->path, search->size);
}

cushare_status cs_tool_find(const char *name, const char *tools_dir, char *path, size_t size) {
    char variable[CS_PATH_BYTES];
    if (!tools_dir && cs_os_environment("CUSHARE_TOOLS_DIR", variable, sizeof variable)) {
        tools_dir = variable;
    }
    tool_search search = {.name = name, .path = path, .size = size};
    if (tools_dir ? find_in(&search, tools_dir) : find_anywhere(&search)) {
        return CUSHARE_OK;
    }
    if (search.unfit[0]) {
        return cs_fail(CUSHARE_NOT_FOUND,
                       "\"%s\" is there, but is not executable; give it that permission, or "
                       "install cushare's tools again",
                       search.unfit);
    }
    if (tools_dir) {
        return cs_fail(CUSHARE_NOT_FOUND,
                       "there is no program %s in \"%s\"; correct tools_dir or CUSHARE_TOOLS_DIR",
                       name, tools_dir);
    }
    return cs_fail(CUSHARE_NOT_FOUND,
                   "cannot find the program %s %sor on PATH; install cushare's tools, or set "
                   "CUSHARE_TOOLS_DIR (or the option tools_dir) to their folder",
                   name, search.places);
}
