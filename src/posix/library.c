/* Loading the CUDA driver, and what it shares on Linux. */
#include "posix.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <link.h>
#include <stdio.h>

/* CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, and the device attribute that offers it. */
#define HANDLE_TYPE_DESCRIPTOR 1
#define ATTRIBUTE_DESCRIPTOR_SUPPORTED 103

#define DRIVER_NAME "libcuda.so.1"
/* WSL2 mounts the driver here, where a container's loader may not look. */
#define WSL_DRIVER "/usr/lib/wsl/lib/" DRIVER_NAME

/* ISO C has no cast between the two. */
typedef union symbol {
    void *address;
    cs_os_function function;
} symbol;

cushare_status cs_os_driver_open(const char *path, bool only_if_loaded, void **library) {
    int flags = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE | (only_if_loaded ? RTLD_NOLOAD : 0);
    *library = dlopen(path ? path : DRIVER_NAME, flags);
    if (!*library && !path && access(WSL_DRIVER, R_OK) == 0) {
        *library = dlopen(WSL_DRIVER, flags);
    }
    if (*library) {
        return CUSHARE_OK;
    }
    const char *cause = dlerror();
    if (only_if_loaded) {
        return cs_fail(CUSHARE_NO_DEVICE, "this process has not loaded the CUDA driver");
    }
    return cs_fail(CUSHARE_NO_DEVICE, "the CUDA driver cannot be loaded (dlopen: %s); %s",
                   cause ? cause : "no reason given",
                   path ? "correct or unset CUSHARE_DRIVER"
                        : "install the NVIDIA driver, or give the container access to a GPU");
}

static int read_load_count(struct dl_phdr_info *info, size_t size, void *count) {
    (void)size;
    *(uint32_t *)count = (uint32_t)info->dlpi_adds;
    return 1;
}

uint32_t cs_os_library_epoch(void) {
    uint32_t count = 0;
    /* A fork waits for this lock, and so cannot inherit the loader's. */
    cs_os_global_lock();
    dl_iterate_phdr(read_load_count, &count);
    cs_os_global_unlock();
    return count << 1 | 1;
}

cs_os_function cs_os_library_symbol(void *library, const char *name) {
    /* Under `cushare run`, dlsym() gives the calls that are built on this library. */
    symbol unhooked = {.address = dlsym(RTLD_DEFAULT, "cushare_unhooked_dlsym")};
    void *(*look_up)(void *, const char *) =
        unhooked.address ? (void *(*)(void *, const char *))unhooked.function : dlsym;
    return (symbol){.address = look_up(library, name)}.function;
}

/* Empty for the program itself, and NULL if unknown. */
static const char *module_of(cs_os_function function) {
    Dl_info info;
    struct link_map *module = NULL;
    dladdr1((symbol){.function = function}.address, &info, (void **)&module, RTLD_DL_LINKMAP);
    return module ? module->l_name : NULL;
}

/* The loader keeps a relative path as it was given, which misleads after a chdir(). The kernel
 * knows the whole one. */
static bool find_mapped_file(uintptr_t address, char *path, size_t size) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) {
        return false;
    }
    char *line = NULL;
    size_t room = 0;
    const char *file = NULL;
    while (!file && getline(&line, &room, maps) > 0) {
        char *dash;
        uintmax_t start = strtoumax(line, &dash, 16);
        if (start <= address && address < strtoumax(dash + 1, NULL, 16)) {
            file = strchr(line, '/');
        }
    }
    if (file) {
        cs_format(path, size, "%.*s", (int)strcspn(file, "\n"), file);
    }
    free(line);
    (void)fclose(maps);
    return file != NULL;
}

void cs_os_library_path(cs_os_function function, char *path, size_t size) {
    const char *module = module_of(function);
    char resolved[PATH_MAX];
    if (!module) {
        path[0] = '\0';
    } else if (!module[0]) {
        cs_os_program_path(path, size);
    } else if (module[0] == '/' || !find_mapped_file((uintptr_t)function, path, size)) {
        cs_text_copy(path, size, realpath(module, resolved) ? resolved : module);
    }
}

int cs_os_gpu_handle_type(void) {
    return HANDLE_TYPE_DESCRIPTOR;
}

int cs_os_gpu_handle_attribute(void) {
    return ATTRIBUTE_DESCRIPTOR_SUPPORTED;
}

cushare_status cs_os_gpu_handle_metadata(void **metadata) {
    *metadata = NULL;
    return CUSHARE_OK;
}

cushare_status cs_os_gpu_handle_export(cushare_status (*export_to)(void *argument, void *out),
                                       void *argument, cs_handle *handle) {
    int fd = -1;
    *handle = CS_NO_HANDLE;
    cs_fork_hold();
    cushare_status status = export_to(argument, &fd);
    if (status == CUSHARE_OK) {
        fd = cs_fd_keep(fd);
        if (fd < 0 || fcntl(fd, F_SETFD, FD_CLOEXEC) != 0) {
            status = cs_errno_fail("fcntl on the driver's descriptor", NULL);
            cs_fd_close(&fd);
        }
        *handle = fd;
    }
    cs_fork_release();
    return status;
}

/* WSL2 reaches the GPU through Windows's driver. */
bool cs_os_gpu_needs_flush(void) {
    return access("/dev/dxg", F_OK) == 0;
}
