/* What to call a process in a listing. Its other arguments may be secrets, and are left out. */
#include "posix.h"

/* Gives false if there is nothing. `text` ends with two NULs. */
static bool read_start_of(pid_t pid, const char *file, char text[CS_PATH_BYTES]) {
    char path[48];
    cs_format(path, sizeof path, "/proc/%d/%s", (int)pid, file);
    memset(text, 0, CS_PATH_BYTES);
    int fd = CS_OPEN(open(path, O_RDONLY | O_CLOEXEC));
    bool has_text = fd >= 0 && read(fd, text, CS_PATH_BYTES - 2) > 0;
    cs_fd_close(&fd);
    return has_text;
}

static const char *without_folder(const char *path) {
    return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

static const char *next_argument(const char *argument) {
    return argument[0] ? argument + strlen(argument) + 1 : argument;
}

/* Gives Python's script or module, or an empty text if the program comes another way. */
static const char *find_script(const char *argument) {
    for (; argument[0] == '-'; argument = next_argument(argument)) {
        const char *option = argument[1] == '-' ? "" : argument + 1 + strcspn(argument + 1, "cmWX");
        if (!argument[1] || option[0] == 'c') {
            return "";
        }
        if (option[0] == 'm') {
            return option[1] ? option + 1 : next_argument(argument);
        }
        if (option[0] && !option[1]) {
            argument = next_argument(argument);
        }
    }
    return without_folder(argument);
}

void cs_process_program(pid_t pid, char *program, size_t size) {
    char link[32];
    char path[CS_PATH_BYTES] = "";
    cs_format(link, sizeof link, "/proc/%d/exe", (int)pid);
    /* Another user's process shows only the start of the name. */
    if (readlink(link, path, sizeof path - 1) <= 0 && read_start_of(pid, "comm", path)) {
        path[strcspn(path, "\n")] = '\0';
    }
    char *note = strstr(path, " (deleted)");
    if (note) {
        *note = '\0';
    }
    const char *name = without_folder(path);
    bool is_tool = strcmp(name, "cushare") == 0;
    char arguments[CS_PATH_BYTES];
    const char *detail = "";
    if ((is_tool || strncmp(name, "python", strlen("python")) == 0) &&
        read_start_of(pid, "cmdline", arguments)) {
        detail = is_tool ? next_argument(arguments) : find_script(next_argument(arguments));
    }
    char whole[CS_PATH_BYTES];
    cs_format(whole, sizeof whole, "%s%s%s", is_tool || !detail[0] ? name : "", is_tool ? " " : "",
              detail);
    cs_text_copy(program, size, cs_text_is_utf8(whole) ? whole : "");
}

void cs_os_program_name(char *name, size_t size) {
    cs_process_program(getpid(), name, size);
}
