#include "runtime/streams.h"
#include "cuda/copies.h"
#include "runtime/turns.h"
#include "runtime/wait.h"

#include <stdlib.h>
#include <string.h>

/* The application may load the driver at any time, and then pass its pointers. */
static bool has_driver(void) {
    static uint32_t is_present;
    static uint32_t absent_in_epoch;
    if (cs_load32(&is_present)) {
        return true;
    }
    uint32_t epoch = cs_os_library_epoch();
    if (epoch != cs_load32(&absent_in_epoch) && cs_driver_is_present()) {
        cs_store32(&is_present, 1);
        return true;
    }
    cs_store32(&absent_in_epoch, epoch);
    return false;
}

/* A host context has no CUDA context, so it borrows the caller's, or else the pointer's. */
static cushare_status copy_through_driver(const void *device_pointer, void *to, const void *from,
                                          uint64_t bytes, void *stream) {
    cs_device borrowed = {.stream = stream};
    CS_TRY(CS_CU(cuCtxGetCurrent, &borrowed.cuda_context));
    if (!borrowed.cuda_context) {
        cs_cu.cuPointerGetAttribute(&borrowed.cuda_context, CS_CU_POINTER_ATTRIBUTE_CONTEXT,
                                    cs_device_address(device_pointer));
    }
    if (!borrowed.cuda_context) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "a host context was given a device pointer; make its CUDA context current "
                       "on this thread, or use a device context");
    }
    cs_device_guard guard;
    CS_TRY(cs_device_enter(&borrowed, &guard));
    cushare_status status = cs_device_check_stream(stream);
    if (status == CUSHARE_OK) {
        status = cs_device_copy_now(&borrowed, to, from, bytes);
    }
    cs_device_leave(&guard);
    return status;
}

static cushare_status copy_on_host(const cushare_piece *piece, void *stream) {
    void *to = piece->destination;
    const void *from = piece->source;
    if (has_driver()) {
        const void *on_device = cs_is_device_pointer(from) ? from
                                : cs_is_device_pointer(to) ? to
                                                           : NULL;
        if (on_device) {
            return copy_through_driver(on_device, to, from, piece->bytes, stream);
        }
    }
    memmove(to, from, piece->bytes);
    return CUSHARE_OK;
}

cushare_status cs_copy_pieces(cushare_context *context, const cushare_piece *pieces, size_t count,
                              void *stream) {
    for (size_t i = 0; i < count; i++) {
        if (pieces[i].bytes > 0 && (!pieces[i].destination || !pieces[i].source)) {
            return cs_name_piece(
                cs_fail_null(pieces[i].destination ? "the data to copy" : "the destination"), i,
                count);
        }
    }
    if (cs_context_on_device(context)) {
        return cs_turns_copy(context, pieces, count, stream);
    }
    for (size_t i = 0; i < count; i++) {
        CS_TRY(pieces[i].bytes > 0 ? cs_name_piece(copy_on_host(&pieces[i], stream), i, count)
                                   : CUSHARE_OK);
    }
    return CUSHARE_OK;
}

cushare_status cs_copy(cushare_context *context, void *to, const void *from, uint64_t bytes,
                       void *stream) {
    cushare_piece piece = {to, from, bytes};
    return bytes > 0 ? cs_copy_pieces(context, &piece, 1, stream) : CUSHARE_OK;
}

typedef struct stream_wait {
    void *stream;
    void *event; /* marks the work that was queued when the wait began */
} stream_wait;

static cs_progress check_stream(cs_waiter *waiter) {
    stream_wait *wait = waiter->subject;
    if (!cs_context_on_device(waiter->context)) {
        return CS_READY;
    }
    if (cs_context_check_open(waiter->context) != CUSHARE_OK) {
        return cs_waiter_end(waiter, CUSHARE_CLOSED);
    }
    cs_cu_result result =
        wait->event ? cs_cu.cuEventQuery(wait->event) : cs_cu.cuStreamQuery(wait->stream);
    /* Another thread may never let the stream go idle. */
    if (result == CS_CUDA_ERROR_NOT_READY && !wait->event) {
        wait->event = cs_stream_record_event(wait->stream);
    }
    return result == CS_CUDA_ERROR_NOT_READY
               ? CS_BUSY
               : cs_waiter_end(waiter, cs_cu_check("cuStreamQuery", result));
}

cushare_status cs_await_stream(cushare_context *context, void *stream, uint64_t deadline) {
    stream_wait wait = {stream, NULL};
    cs_waiter waiter = {.context = context, .check = check_stream, .subject = &wait};
    cushare_status status = cs_wait(&waiter, deadline);
    if (wait.event) {
        cs_cu.cuEventDestroy(wait.event);
    }
    return status == CUSHARE_TIMEOUT ? cs_fail(status, "the stream's work did not finish in time")
                                     : status;
}

cushare_status cs_release_begin(const cushare_context *context, void *stream, cs_release *release) {
    *release = (cs_release){.stream = cs_context_on_device(context) ? stream : NULL};
    if (release->stream == CUSHARE_STREAM_UNKNOWN) {
        return CUSHARE_OK;
    }
    release->status = cs_context_enter(context, stream, &release->guard);
    if (release->status != CUSHARE_OK) {
        release->stream = CUSHARE_STREAM_UNKNOWN;
        release->guard = (cs_device_guard){0};
    }
    return release->status == CUSHARE_CAPTURING ? CUSHARE_CAPTURING : CUSHARE_OK;
}

static bool free_a_byte(void) {
    cs_cu_pointer byte = 0;
    return cs_cu.cuMemAlloc(&byte, 1) == CS_CUDA_SUCCESS &&
           cs_cu.cuMemFree(byte) == CS_CUDA_SUCCESS;
}

/* This is slower than a free, but works on a GPU that is full. */
static bool unpin_a_byte(void) {
    char *byte = malloc(1);
    bool has_waited = byte && cs_cu.cuMemHostRegister(byte, 1, 0) == CS_CUDA_SUCCESS &&
                      cs_cu.cuMemHostUnregister(byte) == CS_CUDA_SUCCESS;
    free(byte);
    return has_waited;
}

bool cs_await_all_streams(const cs_device *device) {
    /* The driver waits for every stream before it frees or unpins memory. cuCtxSynchronize() and
     * cuCtxRecordEvent() would end every graph capture that is under way, and so the first is only
     * the last resort. A failed context runs nothing more, which serves as well. */
    while (device->cuda_context && !free_a_byte() && !unpin_a_byte() &&
           cs_cu.cuCtxSynchronize() != CS_CUDA_SUCCESS) {
        if (cs_device_check_health(device) != CUSHARE_OK) {
            return false;
        }
        uv_sleep(10);
    }
    return true;
}
