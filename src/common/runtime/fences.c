#include "runtime/fences.h"

#include <string.h>

enum { SKIPPED_AFTER_BUSY = 15, SPARE_WORD_OFFSET = 60 };

static cushare_status write_from_stream(const cs_fences *fences, void *stream, const uint32_t *word,
                                        uint32_t value) {
    cs_cu_pointer address = fences->device_words + (size_t)((const char *)word - fences->words);
    CS_TRY(CS_CU(cuStreamWriteValue32, stream, address, value, 0));
    if (cs_os_gpu_needs_flush()) {
        cs_cu.cuStreamQuery(stream);
    }
    return CUSHARE_OK;
}

static cushare_status try_stream_write(const cs_fences *fences) {
    const uint32_t pattern = 0x5AC3A53C;
    void *stream = fences->context->device.stream;
    uint32_t *spare = (uint32_t *)(void *)(fences->words + SPARE_WORD_OFFSET);
    CS_TRY(write_from_stream(fences, stream, spare, pattern));
    CS_TRY(cs_stream_finish(stream));
    if (cs_load32(spare) != pattern) {
        return cs_fail(CUSHARE_CUDA, "cuStreamWriteValue32 succeeded, but its word never arrived");
    }
    return CUSHARE_OK;
}

static cushare_status use_stream_writes(cs_fences *fences, size_t bytes) {
    cushare_context *context = fences->context;
    if (!cs_cu.cuStreamWriteValue32) {
        return cs_fail(CUSHARE_CUDA, "the driver has no stream writes");
    }
    if (cs_load32(&context->stream_writes) == CS_FAILS) {
        return cs_fail(CUSHARE_CUDA, "stream writes failed their trial");
    }
    CS_TRY(CS_CU(cuMemHostRegister, fences->words, bytes, CS_CU_MEMHOSTREGISTER_DEVICEMAP));
    fences->is_registered = true;
    CS_TRY(CS_CU(cuMemHostGetDevicePointer, &fences->device_words, fences->words, 0));
    if (cs_load32(&context->stream_writes) == CS_WORKS) {
        return CUSHARE_OK;
    }
    cushare_status status = try_stream_write(fences);
    cs_store32(&context->stream_writes, status == CUSHARE_OK ? CS_WORKS : CS_FAILS);
    return status;
}

cushare_status cs_fences_open(cs_fences *fences, cushare_context *context, void *words,
                              size_t bytes) {
    memset(fences, 0, sizeof *fences);
    fences->context = context;
    fences->words = words;
    if (!cs_context_on_device(context) || use_stream_writes(fences, bytes) == CUSHARE_OK) {
        return CUSHARE_OK;
    }
    fences->device_words = 0;
    cs_log(context, CUSHARE_LOG_INFO, "fences use events and a thread: %s", cushare_last_error());
    return cs_completer_get(context, &fences->completer);
}

bool cs_fences_are_quiet(const cs_fences *fences) {
    return !cs_load32(&fences->with_completer) &&
           (!fences->side_stream ||
            cs_cu.cuStreamQuery(fences->side_stream) != CS_CUDA_ERROR_NOT_READY);
}

void cs_fences_close(cs_fences *fences) {
    if (fences->event) {
        cs_cu.cuEventDestroy(fences->event);
    }
    if (fences->side_stream) {
        cs_cu.cuStreamDestroy(fences->side_stream);
    }
    if (fences->is_registered) {
        cs_cu.cuMemHostUnregister(fences->words);
    }
    memset(fences, 0, sizeof *fences);
}

bool cs_fences_can_skip(cs_fences *fences, void *stream) {
    if (!cs_context_on_device(fences->context)) {
        return true;
    }
    if (fences->skip_idle_checks > 0) {
        fences->skip_idle_checks--;
        return false;
    }
    bool is_idle = cs_cu.cuStreamQuery(stream) == CS_CUDA_SUCCESS;
    fences->skip_idle_checks = is_idle ? 0 : SKIPPED_AFTER_BUSY;
    return is_idle;
}

cushare_status cs_fences_submit(cs_fences *fences, void *stream, uint32_t *word, uint32_t value) {
    return fences->device_words ? write_from_stream(fences, stream, word, value)
                                : cs_completer_submit(fences, stream, word, value);
}

cushare_status cs_fences_make_side_stream(cs_fences *fences) {
    void *made = NULL;
    if (!fences->event) {
        CS_TRY(CS_CU(cuEventCreate, &made, CS_CU_EVENT_DISABLE_TIMING));
        fences->event = made;
    }
    if (!fences->side_stream) {
        CS_TRY(CS_CU(cuStreamCreate, &made, CS_CU_STREAM_NON_BLOCKING));
        fences->side_stream = made;
    }
    return CUSHARE_OK;
}

cushare_status cs_fences_follow(cs_fences *fences, void *stream) {
    CS_TRY(CS_CU(cuEventRecord, fences->event, stream));
    if (cs_os_gpu_needs_flush()) {
        cs_cu.cuStreamQuery(stream);
    }
    return CS_CU(cuStreamWaitEvent, fences->side_stream, fences->event, 0);
}
