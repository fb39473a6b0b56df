/* The CUDA driver, loaded at run time. These declarations stand in for the toolkit's cuda.h, and
 * a test holds them against it. Every entry point names its exact ABI version. */
#ifndef CS_DRIVER_H
#define CS_DRIVER_H

#include "base/status.h"
#include "base/uuid.h"

typedef int cs_cu_result;
typedef unsigned long long cs_cu_pointer;
typedef unsigned long long cs_cu_allocation;

typedef cs_uuid cs_cu_uuid;

typedef struct cs_cu_ipc_handle {
    unsigned char bytes[64];
} cs_cu_ipc_handle;

typedef struct cs_cu_location {
    int type;
    int id;
} cs_cu_location;

typedef struct cs_cu_allocation_properties {
    int type;
    int handle_types;
    cs_cu_location location;
    void *win32_metadata;
    unsigned char flags[8];
} cs_cu_allocation_properties;

typedef struct cs_cu_access {
    cs_cu_location location;
    int flags;
} cs_cu_access;

/* One side of a CUDA_MEMCPY2D. */
typedef struct cs_cu_rows {
    size_t x, y;
    int memory_type;
    void *host;
    cs_cu_pointer device;
    void *array;
    size_t pitch;
} cs_cu_rows;

typedef struct cs_cu_copy_2d {
    cs_cu_rows from, to;
    size_t width, height;
} cs_cu_copy_2d;

typedef struct cs_cu_copy_attributes {
    int source_order;
    cs_cu_location source_hint, destination_hint;
    unsigned flags;
} cs_cu_copy_attributes;

/* CU_STREAM_LEGACY. NULL means the same. */
#define CS_LEGACY_STREAM 1U
/* CU_STREAM_PER_THREAD. */
#define CS_PER_THREAD_STREAM 2U

/* Each is cuda.h's constant with CS_ before its name. */
enum {
    CS_CUDA_SUCCESS = 0,
    CS_CUDA_ERROR_INVALID_VALUE = 1,
    CS_CUDA_ERROR_OUT_OF_MEMORY = 2,
    CS_CUDA_ERROR_NOT_INITIALIZED = 3,
    CS_CUDA_ERROR_DEVICE_UNAVAILABLE = 46,
    CS_CUDA_ERROR_NO_DEVICE = 100,
    CS_CUDA_ERROR_OPERATING_SYSTEM = 304,
    CS_CUDA_ERROR_INVALID_HANDLE = 400,
    CS_CUDA_ERROR_NOT_FOUND = 500,
    CS_CUDA_ERROR_NOT_READY = 600,
    CS_CUDA_ERROR_LAUNCH_FAILED = 719,
    CS_CUDA_ERROR_NOT_PERMITTED = 800,
    CS_CUDA_ERROR_NOT_SUPPORTED = 801,
    CS_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900,
    CS_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906,
    CS_CUDA_ERROR_TIMEOUT = 909,

    CS_CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT = 14,
    CS_CU_DEVICE_ATTRIBUTE_INTEGRATED = 18,
    CS_CU_DEVICE_ATTRIBUTE_COMPUTE_MODE = 20,
    CS_CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED = 102,
    CS_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED = 110,
    CS_CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED = 113,
    CS_CU_COMPUTEMODE_PROHIBITED = 2,
    CS_CU_COMPUTEMODE_EXCLUSIVE_PROCESS = 3,

    CS_CU_POINTER_ATTRIBUTE_CONTEXT = 1,
    CS_CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    CS_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS = 6,
    CS_CU_POINTER_ATTRIBUTE_BUFFER_ID = 7,
    CS_CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
    CS_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    CS_CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE = 10,
    CS_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
    CS_CU_POINTER_ATTRIBUTE_RANGE_SIZE = 12,
    CS_CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES = 14,
    CS_CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE = 17,
    CS_CU_MEMORYTYPE_DEVICE = 2,
    CS_CU_MEMORYTYPE_UNIFIED = 4,
    CS_CU_MEMCPY_SRC_ACCESS_ORDER_STREAM = 1,
    CS_CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE = 1,

    CS_CU_MEM_ALLOCATION_TYPE_PINNED = 1,
    CS_CU_MEM_LOCATION_TYPE_DEVICE = 1,
    CS_CU_MEM_ACCESS_FLAGS_PROT_READ = 1,
    CS_CU_MEM_ACCESS_FLAGS_PROT_READWRITE = 3,
    CS_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1,
    CS_CU_MEMHOSTREGISTER_PORTABLE = 1,
    CS_CU_MEMHOSTREGISTER_DEVICEMAP = 2,
    CS_CU_MEMHOSTREGISTER_READ_ONLY = 8,
    CS_CU_STREAM_NON_BLOCKING = 1,
    CS_CU_STREAM_WAIT_VALUE_GEQ = 0,
    CS_CU_EVENT_DISABLE_TIMING = 2,
    CS_CU_EVENT_INTERPROCESS = 4,
    CS_CU_STREAM_CAPTURE_MODE_RELAXED = 2
};

/* X(member, symbol, the older symbol with the same signature or "", parameters) */
#define CS_CU_REQUIRED(X)                                                                          \
    X(cuInit, "cuInit", "", (unsigned))                                                            \
    X(cuDriverGetVersion, "cuDriverGetVersion", "", (int *))                                       \
    X(cuDeviceGetCount, "cuDeviceGetCount", "", (int *))                                           \
    X(cuDeviceGet, "cuDeviceGet", "", (int *, int))                                                \
    X(cuDeviceGetName, "cuDeviceGetName", "", (char *, int, int))                                  \
    X(cuDeviceGetUuid, "cuDeviceGetUuid_v2", "cuDeviceGetUuid", (cs_cu_uuid *, int))               \
    X(cuDeviceGetAttribute, "cuDeviceGetAttribute", "", (int *, int, int))                         \
    X(cuDeviceCanAccessPeer, "cuDeviceCanAccessPeer", "", (int *, int, int))                       \
    X(cuDevicePrimaryCtxRetain, "cuDevicePrimaryCtxRetain", "", (void **, int))                    \
    X(cuDevicePrimaryCtxRelease, "cuDevicePrimaryCtxRelease_v2", "cuDevicePrimaryCtxRelease",      \
      (int))                                                                                       \
    X(cuDevicePrimaryCtxGetState, "cuDevicePrimaryCtxGetState", "", (int, unsigned *, int *))      \
    X(cuCtxGetCurrent, "cuCtxGetCurrent", "", (void **))                                           \
    X(cuCtxPushCurrent, "cuCtxPushCurrent_v2", "", (void *))                                       \
    X(cuCtxPopCurrent, "cuCtxPopCurrent_v2", "", (void **))                                        \
    X(cuCtxGetDevice, "cuCtxGetDevice", "", (int *))                                               \
    X(cuCtxSynchronize, "cuCtxSynchronize", "", (void))                                            \
    X(cuMemAlloc, "cuMemAlloc_v2", "", (cs_cu_pointer *, size_t))                                  \
    X(cuMemFree, "cuMemFree_v2", "", (cs_cu_pointer))                                              \
    X(cuMemAllocHost, "cuMemAllocHost_v2", "", (void **, size_t))                                  \
    X(cuMemFreeHost, "cuMemFreeHost", "", (void *))                                                \
    X(cuMemGetAddressRange, "cuMemGetAddressRange_v2", "",                                         \
      (cs_cu_pointer *, size_t *, cs_cu_pointer))                                                  \
    X(cuPointerGetAttribute, "cuPointerGetAttribute", "", (void *, int, cs_cu_pointer))            \
    X(cuMemHostRegister, "cuMemHostRegister_v2", "", (void *, size_t, unsigned))                   \
    X(cuMemHostUnregister, "cuMemHostUnregister", "", (void *))                                    \
    X(cuMemHostGetDevicePointer, "cuMemHostGetDevicePointer_v2", "",                               \
      (cs_cu_pointer *, void *, unsigned))                                                         \
    X(cuMemcpyAsync, "cuMemcpyAsync", "", (cs_cu_pointer, cs_cu_pointer, size_t, void *))          \
    X(cuMemcpy2DAsync, "cuMemcpy2DAsync_v2", "", (const cs_cu_copy_2d *, void *))                  \
    X(cuMemcpyHtoDAsync, "cuMemcpyHtoDAsync_v2", "",                                               \
      (cs_cu_pointer, const void *, size_t, void *))                                               \
    X(cuMemcpyDtoHAsync, "cuMemcpyDtoHAsync_v2", "", (void *, cs_cu_pointer, size_t, void *))      \
    X(cuMemsetD8Async, "cuMemsetD8Async", "", (cs_cu_pointer, unsigned char, size_t, void *))      \
    X(cuStreamCreate, "cuStreamCreate", "", (void **, unsigned))                                   \
    X(cuStreamDestroy, "cuStreamDestroy_v2", "", (void *))                                         \
    X(cuStreamGetFlags, "cuStreamGetFlags", "", (void *, unsigned *))                              \
    X(cuStreamQuery, "cuStreamQuery", "", (void *))                                                \
    X(cuStreamSynchronize, "cuStreamSynchronize", "", (void *))                                    \
    X(cuStreamWaitEvent, "cuStreamWaitEvent", "", (void *, void *, unsigned))                      \
    X(cuStreamIsCapturing, "cuStreamIsCapturing", "", (void *, int *))                             \
    X(cuThreadExchangeStreamCaptureMode, "cuThreadExchangeStreamCaptureMode", "", (int *))         \
    X(cuEventCreate, "cuEventCreate", "", (void **, unsigned))                                     \
    X(cuEventDestroy, "cuEventDestroy_v2", "", (void *))                                           \
    X(cuEventRecord, "cuEventRecord", "", (void *, void *))                                        \
    X(cuEventElapsedTime, "cuEventElapsedTime_v2", "cuEventElapsedTime",                           \
      (float *, void *, void *))                                                                   \
    X(cuEventQuery, "cuEventQuery", "", (void *))

/* A missing one is NULL, and turns off only its own group. */
#define CS_CU_VMM(X)                                                                               \
    X(cuMemGetAllocationGranularity, "cuMemGetAllocationGranularity", "",                          \
      (size_t *, const cs_cu_allocation_properties *, int))                                        \
    X(cuMemCreate, "cuMemCreate", "",                                                              \
      (cs_cu_allocation *, size_t, const cs_cu_allocation_properties *, unsigned long long))       \
    X(cuMemRelease, "cuMemRelease", "", (cs_cu_allocation))                                        \
    X(cuMemAddressReserve, "cuMemAddressReserve", "",                                              \
      (cs_cu_pointer *, size_t, size_t, cs_cu_pointer, unsigned long long))                        \
    X(cuMemAddressFree, "cuMemAddressFree", "", (cs_cu_pointer, size_t))                           \
    X(cuMemMap, "cuMemMap", "",                                                                    \
      (cs_cu_pointer, size_t, size_t, cs_cu_allocation, unsigned long long))                       \
    X(cuMemUnmap, "cuMemUnmap", "", (cs_cu_pointer, size_t))                                       \
    X(cuMemSetAccess, "cuMemSetAccess", "", (cs_cu_pointer, size_t, const cs_cu_access *, size_t)) \
    X(cuMemExportToShareableHandle, "cuMemExportToShareableHandle", "",                            \
      (void *, cs_cu_allocation, int, unsigned long long))                                         \
    X(cuMemImportFromShareableHandle, "cuMemImportFromShareableHandle", "",                        \
      (cs_cu_allocation *, void *, int))

#define CS_CU_IPC(X)                                                                               \
    X(cuIpcGetMemHandle, "cuIpcGetMemHandle", "", (cs_cu_ipc_handle *, cs_cu_pointer))             \
    X(cuIpcOpenMemHandle, "cuIpcOpenMemHandle_v2", "cuIpcOpenMemHandle",                           \
      (cs_cu_pointer *, cs_cu_ipc_handle, unsigned))                                               \
    X(cuIpcCloseMemHandle, "cuIpcCloseMemHandle", "", (cs_cu_pointer))

#define CS_CU_OPTIONAL(X)                                                                          \
    X(cuMemRetainAllocationHandle, "cuMemRetainAllocationHandle", "",                              \
      (cs_cu_allocation *, void *))                                                                \
    X(cuStreamWriteValue32, "cuStreamWriteValue32_v2", "",                                         \
      (void *, cs_cu_pointer, uint32_t, unsigned))                                                 \
    X(cuStreamWaitValue32, "cuStreamWaitValue32_v2", "",                                           \
      (void *, cs_cu_pointer, uint32_t, unsigned))                                                 \
    X(cuMemcpyBatchAsync, "cuMemcpyBatchAsync_v2", "",                                             \
      (cs_cu_pointer *, cs_cu_pointer *, size_t *, size_t, cs_cu_copy_attributes *, size_t *,      \
       size_t, void *))                                                                            \
    X(cuDevicePrimaryCtxReset, "cuDevicePrimaryCtxReset_v2", "cuDevicePrimaryCtxReset", (int))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are a declarator's parts */
#define CS_CU_MEMBER(member, symbol, older, parameters) cs_cu_result(*member) parameters;

typedef struct cs_driver {
    CS_CU_REQUIRED(CS_CU_MEMBER)
    CS_CU_VMM(CS_CU_MEMBER)
    CS_CU_IPC(CS_CU_MEMBER)
    CS_CU_OPTIONAL(CS_CU_MEMBER)
    void *library; /* for cs_os_library_symbol() */
    bool has_vmm;
    bool has_ipc;
} cs_driver;

/* Valid once one of the three functions below has succeeded. */
extern cs_driver cs_cu;

/* Loads the driver (CUSHARE_DRIVER, else the system's) and binds it, without calling it. */
cushare_status cs_driver_load(void);
/* Loads and initialises it. */
cushare_status cs_driver_start(void);
/* Binds it only if the process has loaded it already. It may not be initialised. */
bool cs_driver_is_present(void);

/* Whether the driver holds submissions back until a stream is queried: known from the OS once it
 * is bound, or found out by a fence's trial. */
bool cs_driver_batches(void);
void cs_driver_note_batches(void);

/* Whether it takes many copies in one call, as it does from CUDA 13.0. */
bool cs_driver_has_batch_call(void);
/* Whether that call can put a copy within the GPU on a copy engine, as it can from CUDA 13.1. */
bool cs_driver_has_engine_copies(void);

/* CUDA_ERROR_..., from a table of our own, since the toolkit's stub names nothing. */
const char *cs_cu_result_name(cs_cu_result result);
/* Sets the thread's message from a failed call, and picks its status. */
cushare_status cs_cu_fail(const char *call, cs_cu_result result);
/* The result that this thread last gave to that. */
cs_cu_result cs_cu_last_failure(void);

static inline cushare_status cs_cu_check(const char *call, cs_cu_result result) {
    if (result == CS_CUDA_SUCCESS) {
        return CUSHARE_OK;
    }
    return cs_cu_fail(call, result) == CUSHARE_OUT_OF_MEMORY ? CUSHARE_OUT_OF_MEMORY : CUSHARE_CUDA;
}

/* CS_CU(cuMemAlloc, &pointer, bytes) calls the driver, and yields a status. */
#define CS_CU(member, ...) cs_cu_check(#member, cs_cu.member(__VA_ARGS__))

#endif
