/* Every driver function that is exported. A test holds the signatures against cuda.h. */
#ifndef SIM_CALLS_H
#define SIM_CALLS_H

#include "cuda/driver.h"

/* The errors that it can name: cuda.h's, less CUDA_ERROR_. */
#define SIM_RESULTS(X)                                                                             \
    X(INVALID_VALUE, 1)                                                                            \
    X(OUT_OF_MEMORY, 2)                                                                            \
    X(NOT_INITIALIZED, 3)                                                                          \
    X(DEVICE_UNAVAILABLE, 46)                                                                      \
    X(NO_DEVICE, 100)                                                                              \
    X(INVALID_DEVICE, 101)                                                                         \
    X(INVALID_CONTEXT, 201)                                                                        \
    X(PEER_ACCESS_UNSUPPORTED, 217)                                                                \
    X(OPERATING_SYSTEM, 304)                                                                       \
    X(INVALID_HANDLE, 400)                                                                         \
    X(ILLEGAL_STATE, 401)                                                                          \
    X(NOT_FOUND, 500)                                                                              \
    X(NOT_READY, 600)                                                                              \
    X(ILLEGAL_ADDRESS, 700)                                                                        \
    X(PEER_ACCESS_ALREADY_ENABLED, 704)                                                            \
    X(PEER_ACCESS_NOT_ENABLED, 705)                                                                \
    X(CONTEXT_IS_DESTROYED, 709)                                                                   \
    X(HOST_MEMORY_ALREADY_REGISTERED, 712)                                                         \
    X(HOST_MEMORY_NOT_REGISTERED, 713)                                                             \
    X(NOT_PERMITTED, 800)                                                                          \
    X(NOT_SUPPORTED, 801)                                                                          \
    X(SYSTEM_DRIVER_MISMATCH, 803)                                                                 \
    X(STREAM_CAPTURE_UNSUPPORTED, 900)                                                             \
    X(STREAM_CAPTURE_INVALIDATED, 901)                                                             \
    X(STREAM_CAPTURE_ISOLATION, 905)                                                               \
    X(STREAM_CAPTURE_IMPLICIT, 906)                                                                \
    X(CAPTURED_EVENT, 907)                                                                         \
    X(UNKNOWN, 999)

/* What a call needs before it runs, and how it is treated. */
enum {
    SIM_ALWAYS = 0,
    SIM_STARTED = 1,               /* cuInit has succeeded */
    SIM_HEALTHY = 2 | SIM_STARTED, /* no sticky error */
    SIM_CURRENT = 4 | SIM_HEALTHY, /* a current context */
    SIM_UNSAFE = 8 | SIM_CURRENT,  /* no stream capture that forbids it */
    SIM_GIVES_BACK = 16,           /* see cuda_sim_fail() */
    SIM_VMM = 32 | SIM_HEALTHY     /* a machine with virtual memory management */
};

/* X(name, the symbol's suffix, needs, parameters, arguments). A version with other parameters is a
 * call of its own, whose name has the suffix. */
/* clang-format off */

/* A profile changes what these answer, even in front of another driver. */
#define SIM_ADJUSTED_CALLS(X) \
    X(cuInit, , SIM_ALWAYS, (unsigned flags), (flags)) \
    X(cuDriverGetVersion, , SIM_ALWAYS, (int *version), (version)) \
    X(cuGetProcAddress, , SIM_ALWAYS, \
      (const char *name, void **function, int version, uint64_t flags), \
      (name, function, version, flags)) \
    X(cuGetProcAddress_v2, , SIM_ALWAYS, \
      (const char *name, void **function, int version, uint64_t flags, int *found), \
      (name, function, version, flags, found)) \
    X(cuDeviceGetAttribute, , SIM_STARTED, (int *value, int attribute, int device), \
      (value, attribute, device)) \
    X(cuMemHostRegister, _v2, SIM_UNSAFE, (void *host, size_t bytes, unsigned flags), \
      (host, bytes, flags))

#define SIM_PLAIN_CALLS(X) \
    X(cuGetErrorName, , SIM_ALWAYS, (int code, const char **name), (code, name)) \
    X(cuGetErrorString, , SIM_ALWAYS, (int code, const char **text), (code, text)) \
    X(cuDeviceGetCount, , SIM_STARTED, (int *count), (count)) \
    X(cuDeviceGet, , SIM_STARTED, (int *device, int ordinal), (device, ordinal)) \
    X(cuDeviceGetName, , SIM_STARTED, (char *name, int size, int device), (name, size, device)) \
    X(cuDeviceGetUuid, _v2, SIM_STARTED, (cs_cu_uuid *uuid, int device), (uuid, device)) \
    X(cuDeviceTotalMem, _v2, SIM_STARTED, (size_t *bytes, int device), (bytes, device)) \
    X(cuDeviceCanAccessPeer, , SIM_STARTED, (int *can, int device, int peer), (can, device, peer)) \
    X(cuDevicePrimaryCtxRetain, , SIM_HEALTHY, (void **context, int device), (context, device)) \
    X(cuDevicePrimaryCtxRelease, _v2, SIM_STARTED | SIM_GIVES_BACK, (int device), (device)) \
    X(cuDevicePrimaryCtxReset, _v2, SIM_STARTED | SIM_GIVES_BACK, (int device), (device)) \
    X(cuDevicePrimaryCtxGetState, , SIM_STARTED, (int device, unsigned *flags, int *active), \
      (device, flags, active)) \
    X(cuCtxCreate, _v2, SIM_HEALTHY, (void **context, unsigned flags, int device), \
      (context, flags, device)) \
    X(cuCtxCreate_v4, , SIM_HEALTHY, (void **context, void *options, unsigned flags, int device), \
      (context, options, flags, device)) \
    X(cuCtxDestroy, _v2, SIM_STARTED | SIM_GIVES_BACK, (void *context), (context)) \
    X(cuCtxGetCurrent, , SIM_STARTED, (void **context), (context)) \
    X(cuCtxSetCurrent, , SIM_STARTED, (void *context), (context)) \
    X(cuCtxPushCurrent, _v2, SIM_STARTED, (void *context), (context)) \
    X(cuCtxPopCurrent, _v2, SIM_STARTED | SIM_GIVES_BACK, (void **context), (context)) \
    X(cuCtxGetDevice, , SIM_CURRENT, (int *device), (device)) \
    X(cuCtxGetDevice_v2, , SIM_HEALTHY, (int *device, void *context), (device, context)) \
    X(cuCtxSynchronize, , SIM_UNSAFE, (void), ()) \
    X(cuCtxSynchronize_v2, , SIM_HEALTHY, (void *context), (context)) \
    X(cuCtxEnablePeerAccess, , SIM_CURRENT, (void *peer, unsigned flags), (peer, flags)) \
    X(cuCtxDisablePeerAccess, , SIM_CURRENT, (void *peer), (peer)) \
    X(cuMemGetInfo, _v2, SIM_CURRENT, (size_t *available, size_t *total), (available, total)) \
    X(cuMemAlloc, _v2, SIM_UNSAFE, (cs_cu_pointer *address, size_t bytes), (address, bytes)) \
    X(cuMemAllocPitch, _v2, SIM_UNSAFE, \
      (cs_cu_pointer *address, size_t *pitch, size_t width, size_t height, unsigned element), \
      (address, pitch, width, height, element)) \
    X(cuMemAllocManaged, , SIM_UNSAFE, (cs_cu_pointer *address, size_t bytes, unsigned flags), \
      (address, bytes, flags)) \
    X(cuMemFree, _v2, SIM_UNSAFE | SIM_GIVES_BACK, (cs_cu_pointer address), (address)) \
    X(cuMemAllocHost, _v2, SIM_UNSAFE, (void **host, size_t bytes), (host, bytes)) \
    X(cuMemFreeHost, , SIM_UNSAFE | SIM_GIVES_BACK, (void *host), (host)) \
    X(cuMemHostUnregister, , SIM_UNSAFE | SIM_GIVES_BACK, (void *host), (host)) \
    X(cuMemHostGetDevicePointer, _v2, SIM_CURRENT, \
      (cs_cu_pointer *address, void *host, unsigned flags), (address, host, flags)) \
    X(cuMemGetAddressRange, _v2, SIM_CURRENT, \
      (cs_cu_pointer *base, size_t *bytes, cs_cu_pointer address), (base, bytes, address)) \
    X(cuPointerGetAttribute, , SIM_HEALTHY, (void *value, int attribute, cs_cu_pointer address), \
      (value, attribute, address)) \
    X(cuPointerGetAttributes, , SIM_HEALTHY, \
      (unsigned count, int *attributes, void **values, cs_cu_pointer address), \
      (count, attributes, values, address)) \
    X(cuPointerSetAttribute, , SIM_HEALTHY, \
      (const void *value, int attribute, cs_cu_pointer address), (value, attribute, address)) \
    X(cuStreamCreate, , SIM_CURRENT, (void **stream, unsigned flags), (stream, flags)) \
    X(cuStreamDestroy, _v2, SIM_CURRENT | SIM_GIVES_BACK, (void *stream), (stream)) \
    X(cuThreadExchangeStreamCaptureMode, , SIM_STARTED | SIM_GIVES_BACK, (int *mode), (mode)) \
    X(cuGraphDestroy, , SIM_HEALTHY | SIM_GIVES_BACK, (void *graph), (graph)) \
    X(cuEventCreate, , SIM_CURRENT, (void **event, unsigned flags), (event, flags)) \
    X(cuEventDestroy, _v2, SIM_CURRENT | SIM_GIVES_BACK, (void *event), (event)) \
    X(cuEventQuery, , SIM_UNSAFE, (void *event), (event)) \
    X(cuEventElapsedTime, _v2, SIM_UNSAFE, (float *ms, void *start, void *end), (ms, start, end)) \
    X(cuEventSynchronize, , SIM_UNSAFE, (void *event), (event)) \
    X(cuMemGetAllocationGranularity, , SIM_VMM, \
      (size_t *bytes, const cs_cu_allocation_properties *properties, int option), \
      (bytes, properties, option)) \
    X(cuMemCreate, , SIM_VMM, \
      (cs_cu_allocation *handle, size_t bytes, const cs_cu_allocation_properties *properties, \
       unsigned long long flags), (handle, bytes, properties, flags)) \
    X(cuMemRelease, , SIM_VMM | SIM_GIVES_BACK, (cs_cu_allocation handle), (handle)) \
    X(cuMemRetainAllocationHandle, , SIM_VMM, (cs_cu_allocation *handle, void *address), \
      (handle, address)) \
    X(cuMemGetAllocationPropertiesFromHandle, , SIM_VMM, \
      (cs_cu_allocation_properties *properties, cs_cu_allocation handle), (properties, handle)) \
    X(cuMemAddressReserve, , SIM_VMM, \
      (cs_cu_pointer *address, size_t bytes, size_t alignment, cs_cu_pointer hint, \
       unsigned long long flags), (address, bytes, alignment, hint, flags)) \
    X(cuMemAddressFree, , SIM_VMM | SIM_GIVES_BACK, (cs_cu_pointer address, size_t bytes), \
      (address, bytes)) \
    X(cuMemMap, , SIM_VMM, \
      (cs_cu_pointer address, size_t bytes, size_t offset, cs_cu_allocation handle, \
       unsigned long long flags), (address, bytes, offset, handle, flags)) \
    X(cuMemUnmap, , SIM_VMM | SIM_GIVES_BACK, (cs_cu_pointer address, size_t bytes), \
      (address, bytes)) \
    X(cuMemSetAccess, , SIM_VMM, \
      (cs_cu_pointer address, size_t bytes, const cs_cu_access *access, size_t count), \
      (address, bytes, access, count)) \
    X(cuMemExportToShareableHandle, , SIM_VMM, \
      (void *shared, cs_cu_allocation handle, int type, unsigned long long flags), \
      (shared, handle, type, flags)) \
    X(cuMemImportFromShareableHandle, , SIM_VMM, \
      (cs_cu_allocation *handle, void *shared, int type), (handle, shared, type)) \
    X(cuIpcGetEventHandle, , SIM_CURRENT, (cs_cu_ipc_handle *handle, void *event), (handle, event)) \
    X(cuIpcOpenEventHandle, , SIM_CURRENT, (void **event, cs_cu_ipc_handle handle), (event, handle)) \
    X(cuIpcGetMemHandle, , SIM_CURRENT, (cs_cu_ipc_handle *handle, cs_cu_pointer address), \
      (handle, address)) \
    X(cuIpcOpenMemHandle, _v2, SIM_UNSAFE, \
      (cs_cu_pointer *address, cs_cu_ipc_handle handle, unsigned flags), (address, handle, flags)) \
    X(cuIpcCloseMemHandle, , SIM_UNSAFE | SIM_GIVES_BACK, (cs_cu_pointer address), (address))

/* Each of these is also exported with _ptds, which uses the per-thread default stream. */
#define SIM_DEFAULT_STREAM_CALLS(X) \
    X(cuMemcpy, , SIM_CURRENT, (cs_cu_pointer to, cs_cu_pointer from, size_t bytes), \
      (to, from, bytes)) \
    X(cuMemcpyHtoD, _v2, SIM_CURRENT, (cs_cu_pointer to, const void *from, size_t bytes), \
      (to, from, bytes)) \
    X(cuMemcpyDtoH, _v2, SIM_CURRENT, (void *to, cs_cu_pointer from, size_t bytes), \
      (to, from, bytes)) \
    X(cuMemcpyDtoD, _v2, SIM_CURRENT, (cs_cu_pointer to, cs_cu_pointer from, size_t bytes), \
      (to, from, bytes)) \
    X(cuMemsetD8, _v2, SIM_CURRENT, (cs_cu_pointer to, unsigned char value, size_t count), \
      (to, value, count)) \
    X(cuMemsetD32, _v2, SIM_CURRENT, (cs_cu_pointer to, unsigned value, size_t count), \
      (to, value, count))

/* Each of these is also exported with _ptsz, for which stream 0 is the per-thread one. */
#define SIM_STREAM_CALLS(X) \
    X(cuMemAllocAsync, , SIM_CURRENT, (cs_cu_pointer *address, size_t bytes, void *stream), \
      (address, bytes, stream)) \
    X(cuMemFreeAsync, , SIM_CURRENT | SIM_GIVES_BACK, (cs_cu_pointer address, void *stream), \
      (address, stream)) \
    X(cuMemcpyAsync, , SIM_CURRENT, \
      (cs_cu_pointer to, cs_cu_pointer from, size_t bytes, void *stream), \
      (to, from, bytes, stream)) \
    X(cuMemcpyHtoDAsync, _v2, SIM_CURRENT, \
      (cs_cu_pointer to, const void *from, size_t bytes, void *stream), (to, from, bytes, stream)) \
    X(cuMemcpyDtoHAsync, _v2, SIM_CURRENT, \
      (void *to, cs_cu_pointer from, size_t bytes, void *stream), (to, from, bytes, stream)) \
    X(cuMemcpyDtoDAsync, _v2, SIM_CURRENT, \
      (cs_cu_pointer to, cs_cu_pointer from, size_t bytes, void *stream), \
      (to, from, bytes, stream)) \
    X(cuMemcpy2DAsync, _v2, SIM_CURRENT, (const cs_cu_copy_2d *copy, void *stream), (copy, stream)) \
    X(cuMemcpyBatchAsync_v2, , SIM_CURRENT, \
      (cs_cu_pointer *to, cs_cu_pointer *from, size_t *sizes, size_t count, \
       cs_cu_copy_attributes *attributes, size_t *firsts, size_t attribute_count, void *stream), \
      (to, from, sizes, count, attributes, firsts, attribute_count, stream)) \
    X(cuMemsetD8Async, , SIM_CURRENT, \
      (cs_cu_pointer to, unsigned char value, size_t count, void *stream), \
      (to, value, count, stream)) \
    X(cuMemsetD32Async, , SIM_CURRENT, \
      (cs_cu_pointer to, unsigned value, size_t count, void *stream), (to, value, count, stream)) \
    X(cuStreamWriteValue32, _v2, SIM_CURRENT, \
      (void *stream, cs_cu_pointer word, uint32_t value, unsigned flags), \
      (stream, word, value, flags)) \
    X(cuStreamWaitValue32, _v2, SIM_CURRENT, \
      (void *stream, cs_cu_pointer word, uint32_t value, unsigned flags), \
      (stream, word, value, flags)) \
    X(cuLaunchHostFunc, , SIM_CURRENT, (void *stream, void (*function)(void *), void *argument), \
      (stream, function, argument)) \
    X(cuStreamGetFlags, , SIM_CURRENT, (void *stream, unsigned *flags), (stream, flags)) \
    X(cuStreamQuery, , SIM_UNSAFE, (void *stream), (stream)) \
    X(cuStreamSynchronize, , SIM_UNSAFE, (void *stream), (stream)) \
    X(cuStreamWaitEvent, , SIM_CURRENT, (void *stream, void *event, unsigned flags), \
      (stream, event, flags)) \
    X(cuStreamBeginCapture, _v2, SIM_CURRENT, (void *stream, int mode), (stream, mode)) \
    X(cuStreamEndCapture, , SIM_CURRENT, (void *stream, void **graph), (stream, graph)) \
    X(cuStreamIsCapturing, , SIM_CURRENT, (void *stream, int *status), (stream, status)) \
    X(cuEventRecord, , SIM_CURRENT, (void *event, void *stream), (event, stream)) \
    X(cuEventRecordWithFlags, , SIM_CURRENT, (void *event, void *stream, unsigned flags), \
      (event, stream, flags))
/* clang-format on */

#define SIM_UNADJUSTED_CALLS(X) SIM_PLAIN_CALLS(X) SIM_DEFAULT_STREAM_CALLS(X) SIM_STREAM_CALLS(X)
#define SIM_CALLS(X) SIM_ADJUSTED_CALLS(X) SIM_UNADJUSTED_CALLS(X)

#endif
