/* The driver's calls that `cushare run` takes over:
 * X(symbol, name, version, is_per_thread, parameters, arguments)
 * cuGetProcAddress gives that symbol when it is asked for that name and CUDA version. */
#ifndef PRELOAD_CALLS_H
#define PRELOAD_CALLS_H

#include <cushare/ipc.h>

typedef unsigned long long device_pointer;
typedef void (*any_function)(void);

/* ISO C has no cast between the two. */
typedef union symbol_address {
    void *address;
    any_function function;
} symbol_address;

/* clang-format off */
#define HOOKED_CALLS(X) \
    X(cuGetProcAddress, "cuGetProcAddress", 11030, false, \
      (const char *name, void **function, int version, uint64_t flags), \
      (name, function, version, flags)) \
    X(cuGetProcAddress_v2, "cuGetProcAddress", 12000, false, \
      (const char *name, void **function, int version, uint64_t flags, int *found), \
      (name, function, version, flags, found)) \
    \
    X(cuMemAlloc_v2, "cuMemAlloc", 3020, false, (device_pointer *pointer, size_t bytes), \
      (pointer, bytes)) \
    X(cuMemAllocPitch_v2, "cuMemAllocPitch", 3020, false, \
      (device_pointer *pointer, size_t *pitch, size_t width, size_t height, unsigned element), \
      (pointer, pitch, width, height, element)) \
    X(cuMemFree_v2, "cuMemFree", 3020, false, (device_pointer pointer), (pointer)) \
    X(cuMemFreeAsync, "cuMemFreeAsync", 11020, false, (device_pointer pointer, void *stream), \
      (pointer, stream)) \
    X(cuMemFreeAsync_ptsz, "cuMemFreeAsync", 11020, true, (device_pointer pointer, void *stream), \
      (pointer, stream)) \
    X(cuMemGetInfo_v2, "cuMemGetInfo", 3020, false, (size_t *available, size_t *total), \
      (available, total)) \
    X(cuMemCreate, "cuMemCreate", 10020, false, \
      (unsigned long long *handle, size_t bytes, const void *properties, unsigned long long flags), \
      (handle, bytes, properties, flags)) \
    X(cuMemUnmap, "cuMemUnmap", 10020, false, (device_pointer pointer, size_t bytes), \
      (pointer, bytes)) \
    X(cuIpcGetMemHandle, "cuIpcGetMemHandle", 4010, false, \
      (cushare_ipc_mem_handle *handle, device_pointer pointer), (handle, pointer)) \
    X(cuIpcOpenMemHandle, "cuIpcOpenMemHandle", 4010, false, \
      (device_pointer *pointer, cushare_ipc_mem_handle handle, unsigned flags), \
      (pointer, handle, flags)) \
    X(cuIpcOpenMemHandle_v2, "cuIpcOpenMemHandle", 11000, false, \
      (device_pointer *pointer, cushare_ipc_mem_handle handle, unsigned flags), \
      (pointer, handle, flags)) \
    X(cuIpcCloseMemHandle, "cuIpcCloseMemHandle", 4010, false, (device_pointer pointer), (pointer)) \
    \
    X(cuMemGetAddressRange_v2, "cuMemGetAddressRange", 3020, false, \
      (device_pointer *base, size_t *bytes, device_pointer pointer), (base, bytes, pointer)) \
    X(cuPointerGetAttribute, "cuPointerGetAttribute", 4000, false, \
      (void *value, int attribute, device_pointer pointer), (value, attribute, pointer)) \
    X(cuPointerGetAttributes, "cuPointerGetAttributes", 7000, false, \
      (unsigned count, const int *attributes, void **values, device_pointer pointer), \
      (count, attributes, values, pointer)) \
    X(cuPointerSetAttribute, "cuPointerSetAttribute", 6000, false, \
      (const void *value, int attribute, device_pointer pointer), (value, attribute, pointer)) \
    X(cuMemRetainAllocationHandle, "cuMemRetainAllocationHandle", 11000, false, \
      (unsigned long long *handle, void *pointer), (handle, pointer)) \
    \
    X(cuEventCreate, "cuEventCreate", 2000, false, (void **event, unsigned flags), (event, flags)) \
    X(cuEventDestroy_v2, "cuEventDestroy", 4000, false, (void *event), (event)) \
    X(cuIpcGetEventHandle, "cuIpcGetEventHandle", 4010, false, \
      (cushare_ipc_event_handle *handle, void *event), (handle, event)) \
    X(cuIpcOpenEventHandle, "cuIpcOpenEventHandle", 4010, false, \
      (void **event, cushare_ipc_event_handle handle), (event, handle)) \
    X(cuEventRecord, "cuEventRecord", 7000, false, (void *event, void *stream), (event, stream)) \
    X(cuEventRecord_ptsz, "cuEventRecord", 7000, true, (void *event, void *stream), \
      (event, stream)) \
    X(cuEventRecordWithFlags, "cuEventRecordWithFlags", 11010, false, \
      (void *event, void *stream, unsigned flags), (event, stream, flags)) \
    X(cuEventRecordWithFlags_ptsz, "cuEventRecordWithFlags", 11010, true, \
      (void *event, void *stream, unsigned flags), (event, stream, flags)) \
    X(cuStreamWaitEvent, "cuStreamWaitEvent", 7000, false, \
      (void *stream, void *event, unsigned flags), (stream, event, flags)) \
    X(cuStreamWaitEvent_ptsz, "cuStreamWaitEvent", 7000, true, \
      (void *stream, void *event, unsigned flags), (stream, event, flags)) \
    X(cuEventQuery, "cuEventQuery", 2000, false, (void *event), (event)) \
    X(cuEventSynchronize, "cuEventSynchronize", 2000, false, (void *event), (event)) \
    X(cuCtxRecordEvent, "cuCtxRecordEvent", 12050, false, (void *context, void *event), \
      (context, event)) \
    X(cuCtxWaitEvent, "cuCtxWaitEvent", 12050, false, (void *context, void *event), \
      (context, event)) \
    X(cuGraphAddEventRecordNode, "cuGraphAddEventRecordNode", 11010, false, \
      (void **node, void *graph, void *const *after, size_t count, void *event), \
      (node, graph, after, count, event)) \
    X(cuGraphAddEventWaitNode, "cuGraphAddEventWaitNode", 11010, false, \
      (void **node, void *graph, void *const *after, size_t count, void *event), \
      (node, graph, after, count, event)) \
    \
    X(cuCtxEnablePeerAccess, "cuCtxEnablePeerAccess", 4000, false, (void *peer, unsigned flags), \
      (peer, flags)) \
    X(cuCtxDestroy_v2, "cuCtxDestroy", 4000, false, (void *context), (context)) \
    X(cuDevicePrimaryCtxRetain, "cuDevicePrimaryCtxRetain", 7000, false, \
      (void **context, int device), (context, device)) \
    X(cuDevicePrimaryCtxRelease, "cuDevicePrimaryCtxRelease", 7000, false, (int device), (device)) \
    X(cuDevicePrimaryCtxRelease_v2, "cuDevicePrimaryCtxRelease", 11000, false, (int device), \
      (device)) \
    X(cuDevicePrimaryCtxReset, "cuDevicePrimaryCtxReset", 7000, false, (int device), (device)) \
    X(cuDevicePrimaryCtxReset_v2, "cuDevicePrimaryCtxReset", 11000, false, (int device), (device))
/* clang-format on */

/* The one export of libcushare_hooks.so. `found` is what the program would get for the symbol
 * without cushare, or NULL. Gives what it gets instead, which is `found` for most. */
CUSHARE_API void *cushare_hook_for(const char *symbol, void *found);

#endif
