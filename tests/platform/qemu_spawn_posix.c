/* A program under qemu-user cannot start another of its kind, unless the kernel has been set up
 * for that. The aarch64 stage links this in with --wrap=posix_spawn, to start them through qemu. */
#include <elf.h>
#include <errno.h>
#include <spawn.h>
#include <stdio.h>

#define MAX_ARGUMENTS 64

typedef int spawn_function(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                           const posix_spawnattr_t *attributes, char *const *argv,
                           char *const *environment);
spawn_function __real_posix_spawn, __wrap_posix_spawn;

static int is_emulated(const char *path) {
    Elf64_Ehdr header = {0};
    FILE *file = fopen(path, "rbe");
    if (file) {
        header.e_machine = fread(&header, sizeof header, 1, file) == 1 ? header.e_machine : EM_NONE;
        fclose(file);
    }
    return header.e_machine == EM_AARCH64;
}

int __wrap_posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes, char *const *argv,
                       char *const *environment) {
    if (!is_emulated(path)) {
        return __real_posix_spawn(pid, path, actions, attributes, argv, environment);
    }
    char *command[MAX_ARGUMENTS] = {"/usr/bin/qemu-aarch64", (char *)path};
    for (size_t i = 1; argv[i]; i++) {
        if (i + 2 >= MAX_ARGUMENTS) {
            return E2BIG;
        }
        command[i + 1] = argv[i];
    }
    return __real_posix_spawn(pid, command[0], actions, attributes, command, environment);
}
