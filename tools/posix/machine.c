#include "shared/support.h"
#include "shared/os.h"

#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

static bool exists(const char *path) {
    return access(path, F_OK) == 0;
}

static bool is_set(const char *variable) {
    char value[256];
    return cs_os_environment(variable, value, sizeof value);
}

static uint64_t soft_limit(int resource) {
    struct rlimit limit;
    bool limited = getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
    return limited ? (uint64_t)limit.rlim_cur : UINT64_MAX;
}

void tool_os_machine(tool_machine *machine) {
    struct utsname kernel;
    bool microsoft_kernel = uname(&kernel) == 0 && strstr(kernel.release, "microsoft-standard");
    *machine = (tool_machine){
        .os = "linux",
        .container = exists("/.dockerenv") || exists("/run/.containerenv") || is_set("container") ||
                     is_set("KUBERNETES_SERVICE_HOST") || is_set("APPTAINER_CONTAINER"),
        .wsl2 = microsoft_kernel || exists("/dev/dxg") || is_set("WSL_INTEROP"),
        .jetson = exists("/etc/nv_tegra_release"),
        .max_open_files = soft_limit(RLIMIT_NOFILE),
        .max_locked_bytes = soft_limit(RLIMIT_MEMLOCK),
    };
}

void tool_os_nvml_path(char *path, size_t size) {
    cs_text_copy(path, size, "libnvidia-ml.so.1");
}

const tool_loader tool_os_loader = {
    .separator = ':',
    .search_path = "LD_LIBRARY_PATH",
    .not_in_paths = ":;\n",
    .driver_file = "libcuda.so.1",
#ifdef TOOL_HAS_PRELOAD
    .preloads = true,
#endif
};
