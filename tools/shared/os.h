/* What the programs need of an operating system, beyond support.h. tools/posix and
 * tools/win32 each implement it, file for file. Text is UTF-8, and errors are libuv's codes. */
#ifndef TOOL_OS_H
#define TOOL_OS_H

#include "shared/support.h"

enum { TOOL_STDIN = 0, TOOL_STDOUT = 1, TOOL_STDERR = 2 };

/* == entry.c == */

/* Each program defines this in place of main(). The standard streams are binary, and writing to
 * a closed pipe is an error, not a signal. */
int tool_main(int argc, char **argv);

/* For a process that may well crash: no core file and no dialog. */
void tool_os_crash_quietly(void);
/* For a process that holds many descriptors: lifts the soft limit to the hard one. */
void tool_os_raise_file_limit(void);
/* Hands the standard streams and interrupts to the program argv[0], which is looked for on PATH if
 * it has no folder, and ends as it does. Returns only an error. */
int tool_os_run_instead(char **argv);

/* == interrupt.c == */

/* From now on Ctrl-C, or a request to end, interrupts `context` and a blocked read or write, in
 * place of ending the process. A second one ends it. Pass NULL before closing the context. */
void tool_os_catch_interrupts(cushare_context *context);
bool tool_os_interrupted(void);
/* From now on an interrupt does not cancel a write, though that may return UV_EINTR with nothing
 * written. If the process is still there `seconds` after the interrupt, it is abandoned. 0 sets no
 * limit. */
void tool_os_spare_writes(unsigned seconds);
/* Ends the process at once, closing nothing, so that its peers see it die. After an interrupt it
 * ends in the way that shells take for one, else with `exit_code`. */
_Noreturn void tool_os_abandon(int exit_code);

/* == streams.c == */

/* One transfer, which may be short. UV_EINTR after an interrupt. A read of 0 bytes is the end. */
int tool_os_read(uv_file file, void *bytes, size_t size, size_t *length);
int tool_os_write(uv_file file, const void *bytes, size_t size, size_t *length);
/* Moves to an offset from the start of a regular file. */
int tool_os_seek(uv_file file, uint64_t offset);
/* Opens for reading the regular file that `file` writes. Gives a descriptor, or an error. */
uv_file tool_os_reopen(uv_file file);
/* Claims a regular file until it is closed, and hinders no reader. False if another process has
 * claimed it. A file system with no locks lets every claim pass. */
bool tool_os_claim(uv_file file);
/* Whether a pipe or terminal has more to read now, or within a millisecond or so. */
bool tool_os_has_input(uv_file file);
/* For an output that is a pipe: waits, for a while, until its reader has taken all that was
 * written. UV_EPIPE if it goes without. */
int tool_os_await_pipe_read(uv_file file, uint64_t deadline);
/* Whether it divides the parts of a path. */
bool tool_os_is_separator(char character);
/* Whether this terminal understands colour codes, turning them on if it must. */
bool tool_os_enable_colour(uv_file terminal);

/* == machine.c == */

typedef struct tool_machine {
    const char *os;            /* "linux" or "windows" */
    bool container;            /* Docker, Podman, Kubernetes and the like */
    bool wsl2;                 /* Linux under Windows */
    bool jetson;               /* an NVIDIA Tegra board */
    bool has_driver_models;    /* WDDM, TCC or MCDM */
    uint64_t max_open_files;   /* UINT64_MAX: no limit */
    uint64_t max_locked_bytes; /* UINT64_MAX: no limit */
} tool_machine;

void tool_os_machine(tool_machine *machine);
/* The cores that this process may use. Before libuv 1.44, the machine's. */
static inline unsigned tool_count_cores(void) {
#if UV_VERSION_HEX >= 0x012c00
    return uv_available_parallelism();
#else
    uv_cpu_info_t *cores = NULL;
    int count = 0;
    if (uv_cpu_info(&cores, &count) == 0) {
        uv_free_cpu_info(cores, count);
    }
    return count > 0 ? (unsigned)count : 1;
#endif
}

/* How another program is made to load a library. */
typedef struct tool_loader {
    char separator;           /* between the folders of a search path */
    const char *search_path;  /* the variable that lists folders of libraries */
    const char *not_in_paths; /* the characters that a folder on it cannot have */
    const char *driver_file;  /* the CUDA driver's file name */
    bool preloads;            /* whether this build has a library for LD_PRELOAD */
} tool_loader;

extern const tool_loader tool_os_loader;

/* Where to load NVIDIA's management library from. */
void tool_os_nvml_path(char *path, size_t size);

#endif
