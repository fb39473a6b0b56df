#include "shared/support.h"
#include "shared/os.h"

static bool is_container(void) {
    return RegGetValueW(HKEY_LOCAL_MACHINE, L"SYSTEM\\CurrentControlSet\\Control", L"ContainerType",
                        RRF_RT_ANY, NULL, NULL, NULL) == ERROR_SUCCESS;
}

void tool_os_machine(tool_machine *machine) {
    *machine = (tool_machine){
        .os = "windows",
        .container = is_container(),
        .has_driver_models = true,
        .max_open_files = UINT64_MAX,
        .max_locked_bytes = UINT64_MAX,
    };
}

void tool_os_nvml_path(char *path, size_t size) {
    wchar_t folder[MAX_PATH];
    UINT length = GetSystemDirectoryW(folder, MAX_PATH);
    if (length == 0 || length >= MAX_PATH ||
        !WideCharToMultiByte(CP_UTF8, 0, folder, -1, path, (int)size, NULL, NULL)) {
        cs_text_copy(path, size, "C:\\Windows\\System32");
    }
    cs_append(path, size, "\\nvml.dll");
}

const tool_loader tool_os_loader = {
    .separator = ';', .search_path = "PATH", .not_in_paths = ";", .driver_file = "nvcuda.dll"};
