#include "identity.h"

#include <winternl.h>

#define CU_MEM_HANDLE_TYPE_WIN32 2
#define CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_WIN32_HANDLE_SUPPORTED 104

/* A full path, since a bare name would match any nvcuda.dll that is loaded already. */
static bool find_driver(const char *path, wchar_t *file) {
    static const wchar_t name[] = L"\\nvcuda.dll";
    if (path) {
        return cs_win_full_path(path, file);
    }
    UINT length = GetSystemDirectoryW(file, MAX_PATH);
    if (length == 0 || length >= MAX_PATH) {
        return false;
    }
    memcpy(file + length, name, sizeof name);
    return true;
}

cushare_status cs_os_driver_open(const char *path, bool only_if_loaded, void **library) {
    wchar_t file[CS_PATH_BYTES];
    HMODULE module = NULL;
    DWORD error = ERROR_INVALID_NAME;
    if (find_driver(path, file)) {
        /* A broken DLL must not bring up a dialog box. */
        DWORD mode = GetThreadErrorMode();
        SetThreadErrorMode(mode | SEM_FAILCRITICALERRORS, NULL);
        DWORD search = LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_SYSTEM32;
        if (!only_if_loaded) {
            module = LoadLibraryExW(file, NULL, search);
        } else if (!GetModuleHandleExW(0, file, &module)) {
            module = NULL;
        }
        error = GetLastError();
        SetThreadErrorMode(mode, NULL);
    }
    *library = module;
    if (module) {
        return CUSHARE_OK;
    }
    if (only_if_loaded) {
        return cs_fail(CUSHARE_NO_DEVICE, "this process has not loaded the CUDA driver");
    }
    char cause[256];
    cs_win_describe(error, cause, sizeof cause);
    if (!path) {
        return cs_fail(CUSHARE_NO_DEVICE,
                       "cannot load nvcuda.dll from System32: %s; install the NVIDIA driver",
                       cause);
    }
    return cs_fail(CUSHARE_NO_DEVICE, "cannot load the driver %s: %s; check CUSHARE_DRIVER", path,
                   cause);
}

/* Windows has no count of loads. Starting CUDA takes several of these 16 ms ticks. */
uint32_t cs_os_library_epoch(void) {
    return (uint32_t)GetTickCount64() << 1 | 1;
}

cs_os_function cs_os_library_symbol(void *library, const char *name) {
    return (cs_os_function)GetProcAddress(library, name);
}

void cs_os_library_path(cs_os_function function, char *path, size_t size) {
    HMODULE module = NULL;
    DWORD flags =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    if (function && GetModuleHandleExW(flags, (const wchar_t *)(uintptr_t)function, &module)) {
        cs_win_module_path(module, path, size);
    } else {
        cs_text_copy(path, size, "");
    }
}

int cs_os_gpu_handle_type(void) {
    return CU_MEM_HANDLE_TYPE_WIN32;
}

int cs_os_gpu_handle_attribute(void) {
    return CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_WIN32_HANDLE_SUPPORTED;
}

/* The driver wants an OBJECT_ATTRIBUTES here, although cuMemCreate's comment names another type. */
cushare_status cs_os_gpu_handle_metadata(void **metadata) {
    static SRWLOCK lock = SRWLOCK_INIT;
    static OBJECT_ATTRIBUTES attributes;
    cushare_status status = CUSHARE_OK;
    AcquireSRWLockExclusive(&lock);
    if (!attributes.SecurityDescriptor) {
        SECURITY_ATTRIBUTES security = {0};
        status = cs_security_create(GENERIC_ALL, NULL, 0, &security);
        attributes.Length = sizeof attributes;
        attributes.SecurityDescriptor = security.lpSecurityDescriptor;
    }
    ReleaseSRWLockExclusive(&lock);
    *metadata = status == CUSHARE_OK ? &attributes : NULL;
    return status;
}

cushare_status cs_os_gpu_handle_export(cushare_status (*export_to)(void *argument, void *out),
                                       void *argument, cs_handle *handle) {
    HANDLE exported = NULL;
    *handle = CS_NO_HANDLE;
    CS_TRY(export_to(argument, &exported));
    if (!SetHandleInformation(exported, HANDLE_FLAG_INHERIT, 0)) {
        return cs_fail(CUSHARE_CUDA, "the driver's export succeeded, but gave no NT handle");
    }
    *handle = (cs_handle)exported;
    return CUSHARE_OK;
}

bool cs_os_gpu_needs_flush(void) {
    return true;
}
