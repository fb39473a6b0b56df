/* Counterparts of cudaMalloc, cudaFree, the cudaIpc* calls and the calls on interprocess events.
 * They take the same arguments and give the same error codes, so a port is a renaming.
 *
 * Rules that hold for every function:
 *  - It works in the thread's current CUDA context. With none, it makes the primary context of
 *    device 0 current, as the runtime does.
 *  - It returns 0 or a cudaError_t. After a failure, cushare_last_error() names the cause and the
 *    remedy. cudaGetLastError() does not see it.
 *  - Any thread may call it.
 *  - A handle is plain bytes, which only cushare can open. Processes in different network
 *    namespaces need the same CUSHARE_DIR.
 */
#ifndef CUSHARE_IPC_H
#define CUSHARE_IPC_H

#include "cushare.h"

#ifdef __cplusplus
extern "C" {
#endif

/* == Types == */

#ifdef __DRIVER_TYPES_H__
typedef cudaError_t cushare_ipc_error;
#else
/** cudaError_t if the runtime's header was included first, and else an int of the same value. */
typedef int cushare_ipc_error;
#endif

/** For cudaIpcMemHandle_t. */
typedef struct cushare_ipc_mem_handle {
    char reserved[64]; /**< Opaque. */
} cushare_ipc_mem_handle;

/** For cudaIpcEventHandle_t. */
typedef struct cushare_ipc_event_handle {
    char reserved[64]; /**< Opaque. */
} cushare_ipc_event_handle;

/** For the cudaEvent_t of an interprocess event. It is a type of its own, so that the compiler
 * finds a call that was not renamed. */
typedef struct cushare_ipc_event_state *cushare_ipc_event;

/* == Memory == */

/** For cudaMalloc. The memory is `vmm` where that passes a trial with real bytes, else `ipc`, else
 * `mapped`. */
CUSHARE_API cushare_ipc_error cushare_ipc_malloc(void **pointer, size_t bytes);

/** For cudaFree, and like it waits for the device. It ends the memory's handle. It also takes
 * memory from cudaMalloc. */
CUSHARE_API cushare_ipc_error cushare_ipc_free(void *pointer);

/** For cudaIpcGetMemHandle: the handle of the allocation that `pointer` lies in. It also takes
 * memory from cudaMalloc where `ipc` works, and exportable memory from cuMemCreate. That is shared
 * from the base that cuMemGetAddressRange gives, with the mappings that follow without a gap. */
CUSHARE_API cushare_ipc_error cushare_ipc_get_mem_handle(cushare_ipc_mem_handle *handle,
                                                         void *pointer);

/** For cudaIpcOpenMemHandle: gives the start of the allocation. It also works in the process that
 * made the handle. Opening again gives the same pointer, and each open needs a close. It waits up
 * to 30 s for a maker that is stopped. `flags` is cudaIpcMemLazyEnablePeerAccess, or 0. */
CUSHARE_API cushare_ipc_error cushare_ipc_open_mem_handle(void **pointer,
                                                          cushare_ipc_mem_handle handle,
                                                          unsigned flags);

/** For cudaIpcCloseMemHandle. The last close waits for the device. */
CUSHARE_API cushare_ipc_error cushare_ipc_close_mem_handle(void *pointer);

/** Says which transport the memory at `pointer` has, and why it has no better one. It takes what
 * was allocated or opened here. */
CUSHARE_API cushare_ipc_error cushare_ipc_describe(const void *pointer,
                                                   cushare_connection *connection);

/** For cudaDeviceReset, which must not be called directly once something has been shared. It also
 * frees and closes all that this header made on the device. Before a cuCtxDestroy, free and close
 * those yourself, or their threads and host memory stay until the process ends. */
CUSHARE_API cushare_ipc_error cushare_ipc_device_reset(void);

/* == Events == */

/** For cudaEventCreateWithFlags. The event is interprocess and has no timing, whichever of
 * cudaEventInterprocess, cudaEventDisableTiming and cudaEventBlockingSync are given. */
CUSHARE_API cushare_ipc_error cushare_ipc_event_create_with_flags(cushare_ipc_event *event,
                                                                  unsigned flags);

/** For cudaEventDestroy. It ends the event's handle. Records and waits that are queued still take
 * effect, and those who have opened the event can go on using it. */
CUSHARE_API cushare_ipc_error cushare_ipc_event_destroy(cushare_ipc_event event);

/** For cudaIpcGetEventHandle. It also takes an event that was opened. */
CUSHARE_API cushare_ipc_error cushare_ipc_get_event_handle(cushare_ipc_event_handle *handle,
                                                           cushare_ipc_event event);

/** For cudaIpcOpenEventHandle. It also works in the process that made the handle, and waits as
 * cushare_ipc_open_mem_handle() does. */
CUSHARE_API cushare_ipc_error cushare_ipc_open_event_handle(cushare_ipc_event *event,
                                                            cushare_ipc_event_handle handle);

/** For cudaEventRecord. Any process that has the event may record it. It waits only while others'
 * unfinished records take all the event's 15 places. A stream that is being captured is refused.
 * NULL is the legacy stream, also in a program built for per-thread streams, which passes
 * cudaStreamPerThread. */
CUSHARE_API cushare_ipc_error cushare_ipc_event_record(cushare_ipc_event event,
                                                       cushare_stream stream);

/** For cudaStreamWaitEvent: waits for the record that is the latest now. If its recorder dies
 * first, the stream goes on, and until the next record this call and the two below give
 * cudaErrorLaunchFailure. If there has been a record since, they give that once. Where streams
 * cannot wait for a word, and on Windows, the calling thread waits instead. `flags` is 0. */
CUSHARE_API cushare_ipc_error cushare_ipc_stream_wait_event(cushare_stream stream,
                                                            cushare_ipc_event event,
                                                            unsigned flags);

/** For cudaEventQuery: 0, or cudaErrorNotReady. */
CUSHARE_API cushare_ipc_error cushare_ipc_event_query(cushare_ipc_event event);

/** For cudaEventSynchronize. */
CUSHARE_API cushare_ipc_error cushare_ipc_event_synchronize(cushare_ipc_event event);

#ifdef __cplusplus
}

/* The runtime has these forms in C++ too. */
template <typename T> inline cushare_ipc_error cushare_ipc_malloc(T **pointer, size_t bytes) {
    return cushare_ipc_malloc(reinterpret_cast<void **>(pointer), bytes);
}

inline cushare_ipc_error cushare_ipc_event_record(cushare_ipc_event event) {
    return cushare_ipc_event_record(event, nullptr);
}

inline cushare_ipc_error cushare_ipc_stream_wait_event(cushare_stream stream,
                                                       cushare_ipc_event event) {
    return cushare_ipc_stream_wait_event(stream, event, 0);
}
#endif

#endif
