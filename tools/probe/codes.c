#include "codes.h"
#include "shared/usage.h"
#include "shared/json.h"
#include "shared/os.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define NO_SHARING_REMEDY                                                                          \
    "In your program, replace cudaIpc* with cushare/ipc.h or a channel, which copies through the " \
    "host if it must. In PyTorch, call cushare.torch.install(). To share device memory, update "   \
    "the driver"
#define OLD_NUMBER "Error 71 is the old number of 801. "
#define OR_DRIVER_MODEL ", or change its model."
#define STICKY " The context is ruined, and every later call in that process fails."
#define STICKY_REMEDY "Restart the process, and find the kernel with compute-sanitizer."
#define MPS_REMEDY "Read the MPS logs, and restart nvidia-cuda-mps-control."

/* Where two entries share a name, the current one comes first. */
static const probe_code codes[] = {
    {1, "INVALID_VALUE", "InvalidValue", "invalid argument",
     "The driver refused an argument. In sharing, the pointer is usually of a kind that the call "
     "cannot export: managed, pooled (cudaMallocAsync), virtual (expandable segments) or imported.",
     "Share a copy, or allocate the memory through cushare.", true},
    {2, "OUT_OF_MEMORY", "MemoryAllocation", "out of memory",
     "GPU memory ran out, or the cap on pinned host memory was reached. Each process needs some "
     "hundred MiB for its context, and a reader keeps a dead writer's memory until it closes.",
     "Free GPU or pinned memory, or use smaller frames or fewer slots."},
    {3, "NOT_INITIALIZED", "InitializationError", "initialization error",
     "CUDA is not initialised. Almost always the process was forked after its parent used CUDA, "
     "and such a child can never use it.",
     "Start workers with spawn (or exec), or give them a host context."},
    {4, "DEINITIALIZED", "CudartUnloading", "driver shutting down",
     "CUDA was called while the process was exiting, as from a static destructor.",
     "Close handles before main returns."},
    {34, "STUB_LIBRARY", "StubLibrary", "CUDA driver is a stub library",
     "The loaded libcuda is the toolkit's stub, which exists only for linking.",
     "Take the toolkit's stubs folder off LD_LIBRARY_PATH.", false,
     "Install NVIDIA's driver, and unset CUSHARE_DRIVER."},
    {35, "", "InsufficientDriver", "CUDA driver version is insufficient",
     "The program's CUDA runtime is newer than the driver, or there is no driver.",
     "Update the driver, or use a build for an older CUDA."},
    {36, "CALL_REQUIRES_NEWER_DRIVER", "CallRequiresNewerDriver",
     "API call is not supported in the installed CUDA driver",
     "The installed driver is too old for this call.", "Update the driver."},
    {46, "DEVICE_UNAVAILABLE", "DevicesUnavailable", "busy or unavailable",
     "The GPU's compute mode keeps this process out: it is exclusive-process and another process "
     "has it, or it is prohibited.",
     "Run `nvidia-smi -c DEFAULT` as an administrator, start MPS, or keep one process on the "
     "host.",
     true, "Run `nvidia-smi -c DEFAULT` as an administrator, or keep one process on the host."},
    {801, "NOT_SUPPORTED", "NotSupported", "operation not supported",
     "This driver or platform cannot share GPU memory in this way. It is reported on Windows, "
     "WSL2, Jetson and virtual GPUs, even where the capability is advertised. On WSL2 and Jetson "
     "Orin, "
     "users report that vmm works where legacy IPC does not.",
     NO_SHARING_REMEDY ".", true, NO_SHARING_REMEDY OR_DRIVER_MODEL},
    {71, "NOT_SUPPORTED", "NotSupported", "operation not supported",
     "This is error 801 as CUDA 10.0 and older numbered it: the driver cannot share GPU memory "
     "between processes here. Old PyTorch builds print it on Windows for any shared CUDA tensor.",
     OLD_NUMBER NO_SHARING_REMEDY ".", true, OLD_NUMBER NO_SHARING_REMEDY OR_DRIVER_MODEL},
    {100, "NO_DEVICE", "NoDevice", "no CUDA-capable device",
     "The driver sees no GPU: there is none, CUDA_VISIBLE_DEVICES hides them all, or the container "
     "was given none.",
     "Check nvidia-smi and CUDA_VISIBLE_DEVICES; start a container with --gpus all.", false,
     "Check nvidia-smi and CUDA_VISIBLE_DEVICES."},
    {101, "INVALID_DEVICE", "InvalidDevice", "invalid device ordinal",
     "There is no such GPU in this process, or the memory is on a GPU that this one cannot reach. "
     "Each process numbers its GPUs by its own CUDA_VISIBLE_DEVICES.",
     "Put both processes on one GPU, or accept staged copies between the two."},
    {201, "INVALID_CONTEXT", "DeviceUninitialized", "invalid device context",
     "The thread has no current context. Opening a legacy IPC handle also gives it in the process "
     "that made the handle, and in another container where the process id is the same.",
     "Use vmm, which works in one process and across containers, or share the PID namespace.", true,
     "Make a context current on the thread, or use vmm, which works in one process too."},
    {205, "MAP_FAILED", "MapBufferObjectFailed", "mapping of buffer object failed",
     "A legacy IPC handle could not be mapped, usually across containers or users.",
     "Use vmm, or run both processes as one user with --ipc=host and --pid=host.", true,
     "Use vmm, or run both processes as one user."},
    {208, "ALREADY_MAPPED", "AlreadyMapped", "resource already mapped",
     "The handle is open already. On Windows it can also mean that pinned memory has run out.",
     "Open each handle once, and pin less memory."},
    {209, "NO_BINARY_FOR_GPU", "NoKernelImageForDevice", "no kernel image is available",
     "The program has no kernels for this GPU's architecture. Sharing memory does not cause it.",
     "Use a build for this GPU's compute capability."},
    {214, "ECC_UNCORRECTABLE", "ECCUncorrectable", "uncorrectable ECC error",
     "The GPU's memory has a hardware fault." STICKY, "Check `nvidia-smi -q -d ECC`."},
    {217, "PEER_ACCESS_UNSUPPORTED", "PeerAccessUnsupported", "peer access is not supported",
     "The two GPUs cannot address each other's memory.",
     "Pick a linked pair from `nvidia-smi topo -m`, or accept staged copies."},
    {304, "OPERATING_SYSTEM", "OperatingSystem", "OS call failed",
     "A system call inside the driver failed: no descriptors are left, or a sandbox refused it.",
     "Raise `ulimit -n`, and check the sandbox's rules.", false,
     "Close handles that are not needed, and check the sandbox's rules."},
    {400, "INVALID_HANDLE", "InvalidResourceHandle", "invalid resource handle",
     "The handle is not valid here. A legacy IPC handle dies with the process that made it, and "
     "WSL2 is reported to refuse such handles.",
     "If legacy imports fail, use vmm, or else staged copies. If the sender had exited, use a "
     "durable ticket.",
     true},
    {700, "ILLEGAL_ADDRESS", "IllegalAddress", "illegal memory access",
     "A kernel touched memory that is not mapped, such as a frame after its release." STICKY,
     STICKY_REMEDY},
    {710, "ASSERT", "Assert", "device-side assert triggered",
     "An assertion failed in a kernel, often for an index that is out of range." STICKY,
     STICKY_REMEDY},
    {712, "HOST_MEMORY_ALREADY_REGISTERED", "HostMemoryAlreadyRegistered",
     "requested memory range is already mapped", "Part of this host memory is pinned already.",
     "Register each range once."},
    {716, "MISALIGNED_ADDRESS", "MisalignedAddress", "misaligned address",
     "A kernel used an address that is not a multiple of its type's size, such as an odd offset "
     "into a frame." STICKY,
     STICKY_REMEDY},
    {719, "LAUNCH_FAILED", "LaunchFailure", "unspecified launch failure",
     "A kernel raised an exception." STICKY, STICKY_REMEDY},
    {800, "NOT_PERMITTED", "NotPermitted", "operation not permitted",
     "The call is not allowed here: inside a host callback, or without access to a device file.",
     "Make no CUDA calls in callbacks, and check the permissions of /dev/nvidia*.", false,
     "Make no CUDA calls in callbacks."},
    {802, "SYSTEM_NOT_READY", "SystemNotReady", "system not yet initialized",
     "A service that the GPUs need is not running: on NVSwitch machines, the fabric manager.",
     "Start nvidia-fabricmanager, of the same version as the driver.", false,
     "Start the fabric manager, of the same version as the driver."},
    {803, "SYSTEM_DRIVER_MISMATCH", "SystemDriverMismatch", "unsupported display driver",
     "The loaded CUDA library and the kernel's driver are different versions.",
     "Reboot after a driver upgrade, or take the other libcuda (such as one in cuda/compat) off "
     "the library path.",
     false, "Reboot after a driver upgrade, or reinstall the driver."},
    {804, "COMPAT_NOT_SUPPORTED_ON_DEVICE", "CompatNotSupportedOnDevice",
     "forward compatibility was attempted",
     "A forward-compatibility libcuda is loaded, and this GPU does not allow one.",
     "Take cuda/compat off the library path, or update the driver.", false, "Update the driver."},
    {805, "MPS_CONNECTION_FAILED", "MpsConnectionFailed", "MPS client failed to connect",
     "The process could not reach the MPS daemon or server.",
     "Check CUDA_MPS_PIPE_DIRECTORY, and run as the MPS server's user."},
    {806, "MPS_RPC_FAILURE", "MpsRpcFailure", "remote procedural call between the MPS server",
     "A call to the MPS server failed.", MPS_REMEDY},
    {807, "MPS_SERVER_NOT_READY", "MpsServerNotReady", "MPS server is not ready",
     "The MPS server is recovering from a client's fault.", MPS_REMEDY},
    {808, "MPS_MAX_CLIENTS_REACHED", "MpsMaxClientsReached", "required to create MPS client",
     "The MPS server has all the clients that it can take.", "Run fewer processes on the GPU."},
    {809, "MPS_MAX_CONNECTIONS_REACHED", "MpsMaxConnectionsReached",
     "required to support device connections", "The MPS server has run out of device connections.",
     "Lower CUDA_DEVICE_MAX_CONNECTIONS."},
    {810, "MPS_CLIENT_TERMINATED", "MpsClientTerminated", "MPS client has been terminated",
     "The MPS server ended this client.", "Restart the process."},
    {900, "STREAM_CAPTURE_UNSUPPORTED", "StreamCaptureUnsupported",
     "operation not permitted when stream is capturing",
     "The call is not allowed while a stream is being captured into a graph.",
     "Acquire, publish and release outside the capture."},
    {999, "UNKNOWN", "Unknown", "unknown error",
     "The driver failed inside. Common causes are a resume from suspend, a missing nvidia-uvm "
     "module and the prohibited compute mode.",
     "Look for NVRM lines in the system log; reload nvidia-uvm, or reboot.", false,
     "Look for nvlddmkm in the Event Viewer's System log, and reboot."},
};

const probe_code *probe_code_find(int code) {
    for (size_t i = 0; i < CS_COUNT(codes); i++) {
        if (codes[i].code == code) {
            return &codes[i];
        }
    }
    return NULL;
}

const char *probe_for_system(const char *remedy, const char *windows_remedy) {
    tool_machine machine;
    tool_os_machine(&machine);
    return windows_remedy && strcmp(machine.os, "windows") == 0 ? windows_remedy : remedy;
}

const char *probe_code_remedy(const probe_code *code) {
    return probe_for_system(code->remedy, code->windows_remedy);
}

static const probe_code *code_at(const char *digits) {
    return probe_code_find((int)cs_min(strtoull(digits, NULL, 10), INT32_MAX));
}

const probe_code *probe_code_in(const char *message) {
    static const char mark[] = "returned error ";
    const char *found = strstr(message, mark);
    return found ? code_at(found + strlen(mark)) : NULL;
}

static void lower(char *text) {
    for (; *text; text++) {
        *text = (char)tolower((unsigned char)*text);
    }
}

static bool is_in_word(char character) {
    return isalnum((unsigned char)character) || character == '_';
}

/* One error's words can lie within another's, so the first match wins, and of those the longest. */
typedef struct match {
    const char *at;
    size_t length;
    int code;
} match;

static void try_words(match *best, const char *text, int code, const char *prefix,
                      const char *words) {
    char wanted[128];
    cs_format(wanted, sizeof wanted, "%s%s", prefix, words);
    lower(wanted);
    size_t length = strlen(wanted);
    const char *at = words[0] ? strstr(text, wanted) : NULL;
    while (at && ((at > text && is_in_word(at[-1])) || is_in_word(at[length]))) {
        at = strstr(at + 1, wanted);
    }
    if (at && (!best->at || at < best->at || (at == best->at && length > best->length))) {
        *best = (match){at, length, code};
    }
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* Whether a word is CUDA's, NCCL's or a driver call's, such as cuInit. A path does not count, since
 * any program may fail in a folder called cuda. `text` is `given` in lower case. */
static bool speaks_of_cuda(const char *given, const char *text) {
    static const char *const starts[] = {"cuda", "cupy", "curesult", "nccl", "gpuassert"};
    for (size_t at = 0; text[at]; at++) {
        bool follows_word =
            at > 0 && (isalnum((unsigned char)text[at - 1]) || strchr("/\\", text[at - 1]));
        if (follows_word || strcspn(text + at, "/\\") < strcspn(text + at, " ")) {
            continue;
        }
        bool is_cudas = starts_with(given + at, "cu") && isupper((unsigned char)given[at + 2]);
        for (size_t i = 0; i < CS_COUNT(starts); i++) {
            is_cudas |= starts_with(text + at, starts[i]);
        }
        if (is_cudas) {
            return true;
        }
    }
    return false;
}

/* People paste whole lines, so a number counts only alone or straight after a telling word. In a
 * line that is not about CUDA, that word must come first. */
static const char *find_number(const char *text, bool is_cudas) {
    static const char *const words[] = {"error",       "code",    "returned", "failed",
                                        "failed with", "failure", "status",   "result"};
    if (text[strspn(text, " 0123456789")] == '\0') {
        return strpbrk(text, "0123456789");
    }
    for (size_t i = 0; i < CS_COUNT(words); i++) {
        for (const char *at = strstr(text, words[i]); at && (is_cudas || at == text);
             at = strstr(at + 1, words[i])) {
            const char *next = at + strlen(words[i]);
            next += strspn(next, " (:=");
            if (isdigit((unsigned char)*next) && !is_in_word(next[strspn(next, "0123456789")])) {
                return next;
            }
        }
    }
    return NULL;
}

/* Other software has these messages too. */
static bool is_common(const char *message) {
    static const char *const common[] = {"invalid argument",
                                         "out of memory",
                                         "initialization error",
                                         "busy or unavailable",
                                         "operation not supported",
                                         "misaligned address",
                                         "operation not permitted",
                                         "system not yet initialized",
                                         "unknown error"};
    for (size_t i = 0; i < CS_COUNT(common); i++) {
        if (strcmp(message, common[i]) == 0) {
            return true;
        }
    }
    return false;
}

/* Gives 0 if the text has no error's name or message. A common message counts only alone, or in a
 * line that is about CUDA. */
static int find_words(const char *text, bool is_cudas) {
    /* The first are PyTorch's own words. The rest have no entry, but begin as one that has. */
    static const struct {
        int code;
        const char *message;
    } others[] = {{3, "re-initialize CUDA in forked subprocess"},
                  {35, "found no NVIDIA driver"},
                  {35, "NVIDIA driver on your system is too old"},
                  {100, "no CUDA GPUs are available"},
                  {53, "unspecified launch failure in prior launch"},
                  {717, "operation not supported on global/shared address space"},
                  {907, "operation not permitted on an event"}};
    match best = {0};
    for (size_t i = 0; i < CS_COUNT(codes); i++) {
        const char *message = codes[i].message;
        try_words(&best, text, codes[i].code, "CUDA_ERROR_", codes[i].driver_name);
        try_words(&best, text, codes[i].code, "cudaError", codes[i].runtime_name);
        if (is_cudas || !is_common(message) || strcmp(text, message) == 0) {
            try_words(&best, text, codes[i].code, "", message);
        }
    }
    for (size_t i = 0; i < CS_COUNT(others); i++) {
        try_words(&best, text, others[i].code, "", others[i].message);
    }
    return best.code;
}

/* Words win over a number that disagrees, which is an exit code or CUDA 10.0's numbering. Gives -1
 * if there is neither. */
static int64_t find_error(const char *text, bool is_cudas) {
    const char *digits = find_number(text, is_cudas);
    int by_words = find_words(text, is_cudas);
    if (!digits) {
        return by_words ? by_words : -1;
    }
    const probe_code *numbered = code_at(digits);
    const probe_code *worded = probe_code_find(by_words);
    bool agree = numbered && worded && strcmp(numbered->message, worded->message) == 0;
    /* A line such as "Error 400: Bad Request" has another's words for its number. */
    if (!is_cudas && !by_words && strpbrk(digits, "abcdefghijklmnopqrstuvwxyz") &&
        !(numbered && strstr(text, numbered->message))) {
        return -1;
    }
    return by_words && !agree ? by_words : (int64_t)cs_min(strtoull(digits, NULL, 10), INT64_MAX);
}

static void print_code(const probe_code *code, const char *cure, bool json) {
    char driver_name[64] = "";
    char runtime_name[64];
    if (code->driver_name[0]) {
        cs_format(driver_name, sizeof driver_name, "CUDA_ERROR_%s", code->driver_name);
    }
    cs_format(runtime_name, sizeof runtime_name, "cudaError%s", code->runtime_name);
    if (!json) {
        char title[160];
        cs_format(title, sizeof title, "Error %d: %s%s%s", code->code, driver_name,
                  driver_name[0] ? ", " : "", runtime_name);
        tool_print_wrapped(TOOL_STDOUT, "", 0, title);
        tool_print_wrapped(TOOL_STDOUT, "\nMeaning: ", 9, code->meaning);
        tool_print_wrapped(TOOL_STDOUT, "Remedy:  ", 9, probe_code_remedy(code));
        if (cure[0]) {
            tool_print_wrapped(TOOL_STDOUT, "Cure:    ", 9, cure);
        }
        return;
    }
    cJSON *explanation = cJSON_CreateObject();
    tool_json_set_number(explanation, "schema", 1);
    tool_json_set_number(explanation, "code", code->code);
    tool_json_set_text(explanation, "driver_name", driver_name);
    tool_json_set_text(explanation, "runtime_name", runtime_name);
    tool_json_set_text(explanation, "meaning", code->meaning);
    tool_json_set_text(explanation, "remedy", probe_code_remedy(code));
    tool_json_set_text(explanation, "cure", cure);
    tool_print_json(TOOL_STDOUT, explanation, true);
}

int probe_explain(const char *text, bool json, const char *(*find_cure)(void)) {
    char lower_text[TOOL_MESSAGE_BYTES];
    cs_text_copy(lower_text, sizeof lower_text, text);
    lower(lower_text);
    /* The C library has some of CUDA's messages too, and make has numbers for targets of any name.
     */
    bool is_others = strstr(lower_text, "[errno ") || strstr(lower_text, "pidfd_getfd") ||
                     strstr(lower_text, "*** [");
    bool is_cudas = !is_others && speaks_of_cuda(text, lower_text);
    int64_t number = is_others ? -1 : find_error(lower_text, is_cudas);
    const probe_code *code = number <= INT32_MAX ? probe_code_find((int)number) : NULL;
    if (code) {
        print_code(code, code->is_curable ? find_cure() : "", json);
        return tool_exit_code(CUSHARE_OK);
    }
    if (number < 0 && is_cudas) {
        return tool_error("\"%s\" names no error that sharing memory is known to cause; give its "
                          "number, or look it up in CUDA's manual",
                          text);
    }
    if (number < 0) {
        return tool_usage_error("--explain needs a CUDA error's number, name or message, such as "
                                "801 or cudaErrorNotSupported, not \"%s\"",
                                text);
    }
    return tool_error("error %" PRId64
                      " is not one that sharing memory is known to cause; look it up "
                      "under CUresult in the CUDA driver API's manual",
                      number);
}
