#include "cuda/device.h"
#include "platform.h"

#include <string.h>

int cs_device_attribute(int ordinal, int attribute) {
    int value = 0;
    return cs_cu.cuDeviceGetAttribute(&value, attribute, ordinal) == CS_CUDA_SUCCESS ? value : 0;
}

static cushare_status retain_primary(cs_device *device, int ordinal) {
    int count = 0;
    CS_TRY(CS_CU(cuDeviceGetCount, &count));
    if (ordinal < 0 || ordinal >= count) {
        return cs_fail(CUSHARE_NO_DEVICE,
                       "there is no device %d: this process sees %d GPU%s, numbered from 0; check "
                       "CUDA_VISIBLE_DEVICES",
                       ordinal, count, count == 1 ? "" : "s");
    }
    CS_TRY(CS_CU(cuDeviceGet, &device->ordinal, ordinal));
    void *primary = NULL;
    cs_cu_result result = cs_cu.cuDevicePrimaryCtxRetain(&primary, device->ordinal);
    if (result == CS_CUDA_SUCCESS) {
        device->cuda_context = primary;
        device->retained = true;
        return CUSHARE_OK;
    }
    cushare_status status = cs_cu_fail("cuDevicePrimaryCtxRetain", result);
    /* Drivers differ in the code that they return here, so the mode decides. */
    int mode = cs_device_attribute(device->ordinal, CS_CU_DEVICE_ATTRIBUTE_COMPUTE_MODE);
    if (mode == CS_CU_COMPUTEMODE_EXCLUSIVE_PROCESS || mode == CS_CU_COMPUTEMODE_PROHIBITED) {
        return cs_fail(CUSHARE_DEVICE_BUSY,
                       "device %d is in %s: %s; use a host context in this process, or ask for the "
                       "default compute mode",
                       ordinal,
                       mode == CS_CU_COMPUTEMODE_PROHIBITED
                           ? "prohibited compute mode"
                           : "exclusive-process compute mode, and another process has it",
                       cushare_last_error());
    }
    return result == CS_CUDA_ERROR_DEVICE_UNAVAILABLE ? CUSHARE_DEVICE_BUSY : status;
}

static cushare_status identify(cs_device *device) {
    CS_TRY(CS_CU(cuCtxGetDevice, &device->ordinal));
    CS_TRY(CS_CU(cuDeviceGetUuid, &device->uuid, device->ordinal));
    CS_TRY(CS_CU(cuDeviceGetName, device->name, (int)sizeof device->name - 1, device->ordinal));
    device->integrated = cs_device_attribute(device->ordinal, CS_CU_DEVICE_ATTRIBUTE_INTEGRATED);
    return CS_CU(cuStreamCreate, &device->stream, CS_CU_STREAM_NON_BLOCKING);
}

cushare_status cs_device_open(cs_device *device, void *cuda_context, int ordinal) {
    memset(device, 0, sizeof *device);
    CS_TRY(cs_driver_start());
    device->cuda_context = cuda_context;
    if (!cuda_context) {
        CS_TRY(retain_primary(device, ordinal));
    }
    cs_device_guard guard;
    cushare_status status = cs_device_enter(device, &guard);
    if (status == CUSHARE_OK) {
        status = identify(device);
        cs_device_leave(&guard);
    }
    if (status != CUSHARE_OK) {
        device->stream = NULL;
        cs_device_close(device);
    }
    return status;
}

cushare_status cs_device_open_best(cs_device *device) {
    CS_TRY(cs_driver_start());
    void *current = NULL;
    CS_TRY(CS_CU(cuCtxGetCurrent, &current));
    if (current) {
        return cs_device_open(device, current, 0);
    }
    int count = 0;
    CS_TRY(CS_CU(cuDeviceGetCount, &count));
    cushare_status status = cs_device_open(device, NULL, 0);
    for (int ordinal = 1; status != CUSHARE_OK && ordinal < count; ordinal++) {
        status = cs_device_open(device, NULL, ordinal);
    }
    return status;
}

void cs_device_close(cs_device *device) {
    cs_device_guard guard;
    if (device->stream && cs_device_enter(device, &guard) == CUSHARE_OK) {
        cs_cu.cuStreamDestroy(device->stream);
        cs_device_leave(&guard);
    }
    if (device->retained) {
        cs_cu.cuDevicePrimaryCtxRelease(device->ordinal);
    }
    memset(device, 0, sizeof *device);
}

static cushare_status make_current(const cs_device *device, cs_device_guard *guard) {
    void *current = NULL;
    CS_TRY(CS_CU(cuCtxGetCurrent, &current));
    if (current != device->cuda_context) {
        CS_TRY(CS_CU(cuCtxPushCurrent, device->cuda_context));
        guard->pushed = true;
    }
    return CUSHARE_OK;
}

cushare_status cs_device_enter(const cs_device *device, cs_device_guard *guard) {
    *guard = (cs_device_guard){0};
    if (!device->cuda_context) {
        return CUSHARE_OK;
    }
    /* Twice, since cleanup that cannot get in has no later chance. */
    if (make_current(device, guard) != CUSHARE_OK) {
        CS_TRY(make_current(device, guard));
    }
    guard->capture_mode = CS_CU_STREAM_CAPTURE_MODE_RELAXED;
    guard->entered = cs_cu.cuThreadExchangeStreamCaptureMode(&guard->capture_mode) == 0;
    return CUSHARE_OK;
}

void cs_device_leave(cs_device_guard *guard) {
    if (guard->entered) {
        cs_cu.cuThreadExchangeStreamCaptureMode(&guard->capture_mode);
    }
    if (guard->pushed) {
        void *popped = NULL;
        cs_cu.cuCtxPopCurrent(&popped);
    }
}

cushare_status cs_device_check_stream(void *stream) {
    if (stream == CUSHARE_STREAM_UNKNOWN) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "CUSHARE_STREAM_UNKNOWN serves only to release; name the stream");
    }
    int capturing = 0;
    cs_cu_result result = cs_cu.cuStreamIsCapturing(stream, &capturing);
    if (capturing || result == CS_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
        return cs_fail(CUSHARE_CAPTURING,
                       "the stream is being captured into a graph; capture only the work on the "
                       "memory, and call cushare before and after the graph's launch");
    }
    return cs_cu_check("cuStreamIsCapturing", result);
}

cushare_status cs_device_check_health(const cs_device *device) {
    cs_cu_result result = CS_CUDA_SUCCESS;
    /* A sticky error repeats. */
    for (int attempt = 0; attempt < 2; attempt++) {
        result = device->cuda_context ? cs_cu.cuStreamQuery(device->stream) : CS_CUDA_SUCCESS;
        if (result == CS_CUDA_SUCCESS || result == CS_CUDA_ERROR_NOT_READY) {
            return CUSHARE_OK;
        }
    }
    return cs_fail(CUSHARE_CUDA,
                   "this process's CUDA context has failed with error %d (%s); fix the kernel at "
                   "fault, and restart the process",
                   result, cs_cu_result_name(result));
}

cs_stream_state cs_stream_get_state(void *stream) {
    if (cs_cu.cuStreamQuery(stream) != CS_CUDA_SUCCESS) {
        return CS_STREAM_BUSY;
    }
    /* The legacy stream's query covers the blocking streams. Theirs leave it out, though their next
     * work would wait for it, and asking it can end a capture. */
    unsigned flags = 0;
    bool is_idle =
        cs_stream_is_legacy(stream) || (cs_cu.cuStreamGetFlags(stream, &flags) == CS_CUDA_SUCCESS &&
                                        (flags & CS_CU_STREAM_NON_BLOCKING));
    return is_idle ? CS_STREAM_IDLE : CS_STREAM_EMPTY;
}

cushare_status cs_record_event(void *event, void *stream) {
    CS_TRY(CS_CU(cuEventRecord, event, stream));
    if (cs_driver_batches()) {
        cs_cu.cuStreamQuery(stream);
    }
    return CUSHARE_OK;
}

cushare_status cs_stream_follow(void *stream, void *earlier, void *event) {
    CS_TRY(cs_record_event(event, earlier));
    return CS_CU(cuStreamWaitEvent, stream, event, 0);
}

void *cs_stream_record_event(void *stream) {
    void *event = NULL;
    if (cs_cu.cuEventCreate(&event, CS_CU_EVENT_DISABLE_TIMING) != CS_CUDA_SUCCESS) {
        return NULL;
    }
    if (cs_cu.cuEventRecord(event, stream) != CS_CUDA_SUCCESS) {
        cs_cu.cuEventDestroy(event);
        return NULL;
    }
    return event;
}

cushare_status cs_stream_finish(void *stream) {
    cushare_status status = CS_CU(cuStreamSynchronize, stream);
    while (status != CUSHARE_OK && cs_cu.cuStreamQuery(stream) == CS_CUDA_ERROR_NOT_READY) {
        cs_os_thread_yield();
    }
    return status;
}

cushare_status cs_device_copy_now(const cs_device *device, void *to, const void *from,
                                  size_t bytes) {
    CS_TRY(CS_CU(cuMemcpyAsync, cs_device_address(to), cs_device_address(from), bytes,
                 device->stream));
    return cs_stream_finish(device->stream);
}

int cs_device_find(const cs_uuid *uuid) {
    int count = 0;
    if (!cs_driver_is_present() || cs_cu.cuDeviceGetCount(&count) != CS_CUDA_SUCCESS) {
        return -1;
    }
    for (int ordinal = 0; ordinal < count; ordinal++) {
        cs_uuid candidate;
        if (cs_cu.cuDeviceGetUuid(&candidate, ordinal) == CS_CUDA_SUCCESS &&
            cs_uuid_equals(&candidate, uuid)) {
            return ordinal;
        }
    }
    return -1;
}
