#include "codes.h"
#include "shared/usage.h"
#include "shared/json.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define NO_SHARING_REMEDY                                                                          \
    "cushare takes the next transport, or copies through the host. For zero-copy, update the "     \
    "driver or its Windows driver model."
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
     "Take the toolkit's stubs folder off LD_LIBRARY_PATH."},
    {35, "", "InsufficientDriver", "CUDA driver version is insufficient",
     "The program's CUDA runtime is newer than the driver, or there is no driver.",
     "Update the driver, or use a build for an older CUDA."},
    {36, "CALL_REQUIRES_NEWER_DRIVER", "CallRequiresNewerDriver", "",
     "The installed driver is too old for this call.", "Update the driver."},
    {46, "DEVICE_UNAVAILABLE", "DevicesUnavailable", "busy or unavailable",
     "The GPU's compute mode keeps this process out: it is exclusive-process and another process "
     "has it, or it is prohibited.",
     "Run `nvidia-smi -c DEFAULT` as an administrator, start MPS, or keep one process on the "
     "host.",
     true},
    {801, "NOT_SUPPORTED", "NotSupported", "operation not supported",
     "This driver or platform cannot share GPU memory in this way. It is reported on Windows, "
     "WSL2, "
     "Jetson and virtual GPUs, even where the capability is advertised. On WSL2 and Jetson Orin, "
     "users report that vmm works where legacy IPC does not.",
     NO_SHARING_REMEDY, true},
    {71, "NOT_SUPPORTED", "NotSupported", "operation not supported",
     "This is error 801 as CUDA 10.0 and older numbered it: the driver cannot share GPU memory "
     "between processes here. Old PyTorch builds print it on Windows for any shared CUDA tensor.",
     "Error 71 is the old number of 801, not supported. " NO_SHARING_REMEDY, true},
    {100, "NO_DEVICE", "NoDevice", "no CUDA-capable device",
     "The driver sees no GPU: there is none, CUDA_VISIBLE_DEVICES hides them all, or the container "
     "was given none.",
     "Check nvidia-smi and CUDA_VISIBLE_DEVICES; start a container with --gpus all."},
    {101, "INVALID_DEVICE", "InvalidDevice", "invalid device ordinal",
     "There is no such GPU in this process, or the memory is on a GPU that this one cannot reach. "
     "Each process numbers its GPUs by its own CUDA_VISIBLE_DEVICES.",
     "Put both processes on one GPU, or accept staged copies between the two."},
    {201, "INVALID_CONTEXT", "DeviceUninitialized", "invalid device context",
     "The thread has no current context. Opening a legacy IPC handle also gives it in the process "
     "that made the handle, and in another container where the process id is the same.",
     "Use vmm, which works in one process and across containers, or share the PID namespace.",
     true},
    {205, "MAP_FAILED", "MapBufferObjectFailed", "mapping of buffer object failed",
     "A legacy IPC handle could not be mapped, usually across containers or users.",
     "Use vmm, or run both processes as one user with --ipc=host and --pid=host.", true},
    {208, "ALREADY_MAPPED", "AlreadyMapped", "resource already mapped",
     "The handle is open already. On Windows it can also mean that pinned memory has run out.",
     "Open each handle once, and pin less memory."},
    {214, "ECC_UNCORRECTABLE", "ECCUncorrectable", "uncorrectable ECC error",
     "The GPU's memory has a hardware fault." STICKY, "Check `nvidia-smi -q -d ECC`."},
    {217, "PEER_ACCESS_UNSUPPORTED", "PeerAccessUnsupported", "peer access is not supported",
     "The two GPUs cannot address each other's memory.",
     "Pick a linked pair from `nvidia-smi topo -m`, or accept staged copies."},
    {304, "OPERATING_SYSTEM", "OperatingSystem", "OS call failed",
     "A system call inside the driver failed: no descriptors are left, or a sandbox refused it.",
     "Raise `ulimit -n`, and check the sandbox's rules."},
    {400, "INVALID_HANDLE", "InvalidResourceHandle", "invalid resource handle",
     "The handle is not valid here. A legacy IPC handle dies with the process that made it, and "
     "WSL2 is reported to refuse such handles.",
     "If legacy imports fail, use vmm, or else staged copies. If the sender had exited, use a "
     "durable ticket.",
     true},
    {700, "ILLEGAL_ADDRESS", "IllegalAddress", "illegal memory access",
     "A kernel touched memory that is not mapped, such as a frame after its release." STICKY,
     STICKY_REMEDY},
    {712, "HOST_MEMORY_ALREADY_REGISTERED", "HostMemoryAlreadyRegistered", "",
     "Part of this host memory is pinned already.", "Register each range once."},
    {719, "LAUNCH_FAILED", "LaunchFailure", "unspecified launch failure",
     "A kernel raised an exception." STICKY, STICKY_REMEDY},
    {800, "NOT_PERMITTED", "NotPermitted", "operation not permitted",
     "The call is not allowed here: inside a host callback, or without access to a device file.",
     "Make no CUDA calls in callbacks, and check the permissions of /dev/nvidia*."},
    {802, "SYSTEM_NOT_READY", "SystemNotReady", "system not yet initialized",
     "A service that the GPUs need is not running: on NVSwitch machines, the fabric manager.",
     "Start nvidia-fabricmanager, of the same version as the driver."},
    {803, "SYSTEM_DRIVER_MISMATCH", "SystemDriverMismatch", "unsupported display driver",
     "The loaded CUDA library and the kernel's driver are different versions.",
     "Reboot after a driver upgrade, or take the other libcuda (such as one in cuda/compat) off "
     "the library path."},
    {804, "COMPAT_NOT_SUPPORTED_ON_DEVICE", "CompatNotSupportedOnDevice",
     "forward compatibility was attempted",
     "A forward-compatibility libcuda is loaded, and this GPU does not allow one.",
     "Take cuda/compat off the library path, or update the driver."},
    {805, "MPS_CONNECTION_FAILED", "MpsConnectionFailed", "",
     "The process could not reach the MPS daemon or server.",
     "Check CUDA_MPS_PIPE_DIRECTORY, and run as the MPS server's user."},
    {806, "MPS_RPC_FAILURE", "MpsRpcFailure", "", "A call to the MPS server failed.", MPS_REMEDY},
    {807, "MPS_SERVER_NOT_READY", "MpsServerNotReady", "",
     "The MPS server is recovering from a client's fault.", MPS_REMEDY},
    {808, "MPS_MAX_CLIENTS_REACHED", "MpsMaxClientsReached", "",
     "The MPS server has all the clients that it can take.", "Run fewer processes on the GPU."},
    {809, "MPS_MAX_CONNECTIONS_REACHED", "MpsMaxConnectionsReached", "",
     "The MPS server has run out of device connections.", "Lower CUDA_DEVICE_MAX_CONNECTIONS."},
    {810, "MPS_CLIENT_TERMINATED", "MpsClientTerminated", "", "The MPS server ended this client.",
     "Restart the process."},
    {900, "STREAM_CAPTURE_UNSUPPORTED", "StreamCaptureUnsupported",
     "not permitted when stream is capturing",
     "The call is not allowed while a stream is being captured into a graph.",
     "Acquire, publish and release outside the capture."},
    {999, "UNKNOWN", "Unknown", "unknown error",
     "The driver failed inside. Common causes are a resume from suspend, a missing nvidia-uvm "
     "module and the prohibited compute mode.",
     "Look for NVRM lines in the system log; reload nvidia-uvm, or reboot."},
};

const probe_code *probe_code_find(int code) {
    for (size_t i = 0; i < CS_COUNT(codes); i++) {
        if (codes[i].code == code) {
            return &codes[i];
        }
    }
    return NULL;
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

static bool mentions(const char *lower_text, const char *prefix, const char *name) {
    char wanted[128];
    cs_format(wanted, sizeof wanted, "%s%s", prefix, name);
    lower(wanted);
    return name[0] && strstr(lower_text, wanted);
}

/* People paste whole lines, so a number counts only alone or straight after a telling word. */
static const char *find_number(const char *text) {
    static const char *const words[] = {"error", "code", "returned"};
    if (text[strspn(text, " 0123456789")] == '\0') {
        return strpbrk(text, "0123456789");
    }
    for (size_t i = 0; i < CS_COUNT(words); i++) {
        for (const char *at = strstr(text, words[i]); at; at = strstr(at + 1, words[i])) {
            const char *next = at + strlen(words[i]);
            next += strspn(next, " (:=");
            if (isdigit((unsigned char)*next)) {
                return next;
            }
        }
    }
    return NULL;
}

static const probe_code *find_words(const char *text) {
    for (size_t i = 0; i < CS_COUNT(codes); i++) {
        if (mentions(text, "CUDA_ERROR_", codes[i].driver_name) ||
            mentions(text, "cudaError", codes[i].runtime_name) ||
            mentions(text, "", codes[i].message)) {
            return &codes[i];
        }
    }
    return NULL;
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
        tool_print_wrapped(TOOL_STDOUT, "Remedy:  ", 9, code->remedy);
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
    tool_json_set_text(explanation, "remedy", code->remedy);
    tool_json_set_text(explanation, "cure", cure);
    tool_print_json(TOOL_STDOUT, explanation, true);
}

int probe_explain(const char *text, bool json, const char *(*find_cure)(void)) {
    char lower_text[TOOL_MESSAGE_BYTES];
    cs_text_copy(lower_text, sizeof lower_text, text);
    lower(lower_text);
    const char *number = find_number(lower_text);
    const probe_code *code = number ? code_at(number) : find_words(lower_text);
    if (code) {
        print_code(code, code->is_curable ? find_cure() : "", json);
        return tool_exit_code(CUSHARE_OK);
    }
    if (!number) {
        return tool_usage_error("--explain needs a CUDA error's number, name or message, such as "
                                "801 or cudaErrorNotSupported, not \"%s\"",
                                text);
    }
    return tool_error("error %.*s is not one that sharing memory is known to cause; look it up "
                      "under CUresult in the CUDA driver API's manual",
                      (int)strspn(number, "0123456789"), number);
}
