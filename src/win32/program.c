/* The environment, and where programs are. */
#include "system.h"

/* The caller frees it. NULL if it is unset or empty. */
static wchar_t *read_variable(const wchar_t *name) {
    DWORD count = GetEnvironmentVariableW(name, NULL, 0);
    wchar_t *value = count > 1 ? malloc(count * sizeof *value) : NULL;
    DWORD length = value ? GetEnvironmentVariableW(name, value, count) : 0;
    if (length == 0 || length >= count) {
        free(value);
        return NULL;
    }
    return value;
}

bool cs_os_environment(const char *name, char *value, size_t size) {
    wchar_t wide_name[256];
    wchar_t *wide =
        cs_win_widen(name, wide_name, CS_COUNT(wide_name)) ? read_variable(wide_name) : NULL;
    bool found = cs_win_narrow(wide ? wide : L"", value, size) && wide;
    free(wide);
    return found;
}

void cs_os_program_path(char *path, size_t size) {
    cs_win_module_path(NULL, path, size);
}

static bool find_in_folder(const char *folder, const char *name, char *path, size_t size) {
    char joined[CS_PATH_BYTES];
    wchar_t full[CS_PATH_BYTES];
    cs_format(joined, sizeof joined, "%s\\%s.exe", folder, name);
    if (strlen(folder) + strlen(name) + sizeof "\\.exe" > sizeof joined ||
        !cs_win_full_path(joined, full)) {
        return false;
    }
    DWORD attributes = GetFileAttributesW(full);
    return attributes != INVALID_FILE_ATTRIBUTES && !(attributes & FILE_ATTRIBUTE_DIRECTORY) &&
           cs_win_narrow(full, path, size);
}

static bool is_absolute(const char *path) {
    bool has_drive = path[0] && path[1] == ':';
    return strspn(has_drive ? path + 2 : path, "\\/") > 0;
}

bool cs_os_program_find(const char *folder, const char *name, char *path, size_t size) {
    if (folder) {
        return find_in_folder(folder, name, path, size);
    }
    bool found = false;
    wchar_t *entries = read_variable(L"PATH");
    for (wchar_t *entry = entries; entry && !found;) {
        /* An entry with a semicolon in it is quoted. */
        bool quoted = *entry == L'"';
        entry += quoted;
        wchar_t *end = wcschr(entry, quoted ? L'"' : L';');
        if (end) {
            *end++ = 0;
        }
        char text[CS_PATH_BYTES];
        found = cs_win_narrow(entry, text, sizeof text) && is_absolute(text) &&
                find_in_folder(text, name, path, size);
        entry = end;
    }
    free(entries);
    return found;
}

void cs_os_program_name(char *name, size_t size) {
    char path[CS_PATH_BYTES];
    cs_os_program_path(path, sizeof path);
    cs_text_copy(name, size, strrchr(path, '\\') ? strrchr(path, '\\') + 1 : path);
}
