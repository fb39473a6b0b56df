/* One endpoint's fences. They own the registration of its words, a side stream and an event, and
 * are under the endpoint's lock. On a device, exactly one of `device_words` and `completer` is set.
 */
#include "runtime/fences.h"
#include "runtime/completer.h"
#include "runtime/turns.h"

#include <stdlib.h>

#define FLUSH_TIMEOUT (250 * CS_MILLISECOND)
/* An answer that is older than this may hide an idle stream, whose fence would wait for a turn. */
#define BUSY_IS_BELIEVED_FOR CS_MILLISECOND

enum { SKIPPED_AFTER_BUSY = 15, SPARE_WORD_OFFSET = 60 };
/* The bits of CS_FOUND_STREAM_WRITES. */
enum { WRITES_WORK = 1, WRITES_FAIL = 2 };

struct cs_fences {
    cushare_context *context;
    char *words;
    bool is_registered;
    cs_cu_pointer device_words;
    cs_completer *completer;
    uint32_t with_completer; /* fences that it has yet to set; atomic */
    uint32_t skip_idle_checks;
    uint64_t found_busy_at;
    void *side_stream;
    void *event;
};

static cs_cu_pointer address_of(const cs_fences *fences, const uint32_t *word) {
    return fences->device_words + (size_t)((const char *)word - fences->words);
}

static cushare_status write_from_stream(const cs_fences *fences, void *stream, const uint32_t *word,
                                        uint32_t value) {
    CS_TRY(CS_CU(cuStreamWriteValue32, stream, address_of(fences, word), value, 0));
    if (cs_driver_batches()) {
        cs_cu.cuStreamQuery(stream);
    }
    return CUSHARE_OK;
}

/* Real fences get one query and no more, so on a driver that batches, that must be enough. */
static bool arrives_unaided(const uint32_t *word, uint32_t value) {
    uint64_t began = cushare_now_ns();
    while (cs_load32(word) != value && cushare_now_ns() - began < FLUSH_TIMEOUT) {
        cs_os_doorbell_wait(NULL, 0, 50 * CS_MICROSECOND, NULL);
    }
    return cs_load32(word) == value;
}

static cushare_status try_stream_write(const cs_fences *fences) {
    const uint32_t pattern = 0x5AC3A53C;
    void *stream = fences->context->device.stream;
    uint32_t *spare = (uint32_t *)(void *)(fences->words + SPARE_WORD_OFFSET);
    cs_store32(spare, 0);
    CS_TRY(write_from_stream(fences, stream, spare, pattern));
    bool is_flushed = arrives_unaided(spare, pattern);
    if (!is_flushed && !cs_driver_batches()) {
        cs_driver_note_batches();
        cs_cu.cuStreamQuery(stream);
        is_flushed = arrives_unaided(spare, pattern);
    }
    CS_TRY(cs_stream_finish(stream));
    if (!is_flushed) {
        return cs_fail(CUSHARE_CUDA, "the driver holds a stream write back, even after a query");
    }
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
    uint32_t verdict = cs_context_finding(context, CS_FOUND_STREAM_WRITES);
    if (verdict & WRITES_FAIL) {
        return cs_fail(CUSHARE_CUDA, "stream writes failed their test");
    }
    CS_TRY(CS_CU(cuMemHostRegister, fences->words, bytes, CS_CU_MEMHOSTREGISTER_DEVICEMAP));
    fences->is_registered = true;
    CS_TRY(CS_CU(cuMemHostGetDevicePointer, &fences->device_words, fences->words, 0));
    if (verdict & WRITES_WORK) {
        return CUSHARE_OK;
    }
    cushare_status status = try_stream_write(fences);
    cs_context_add_finding(context, CS_FOUND_STREAM_WRITES,
                           status == CUSHARE_OK ? WRITES_WORK : WRITES_FAIL);
    return status;
}

cushare_status cs_fences_open(cushare_context *context, void *words, size_t bytes,
                              cs_fences **fences) {
    cs_fences *made = calloc(1, sizeof *made);
    *fences = made;
    if (!made) {
        return cs_fail_memory();
    }
    made->context = context;
    made->words = words;
    if (!cs_context_on_device(context) || use_stream_writes(made, bytes) == CUSHARE_OK) {
        return CUSHARE_OK;
    }
    made->device_words = 0;
    cs_log(context, CUSHARE_LOG_INFO, NULL, "fences use events and a thread: %s",
           cushare_last_error());
    return cs_completer_get(context, &made->completer);
}

bool cs_fences_are_quiet(const cs_fences *fences) {
    if (!fences) {
        return true;
    }
    return !cs_load32(&fences->with_completer) &&
           (!fences->side_stream ||
            cs_cu.cuStreamQuery(fences->side_stream) != CS_CUDA_ERROR_NOT_READY);
}

void cs_fences_close(cs_fences *fences) {
    if (!fences) {
        return;
    }
    CS_ASSERT(cs_load32(&fences->with_completer) == 0);
    if (fences->event) {
        cs_cu.cuEventDestroy(fences->event);
    }
    if (fences->side_stream) {
        cs_cu.cuStreamDestroy(fences->side_stream);
    }
    if (fences->is_registered) {
        cs_cu.cuMemHostUnregister(fences->words);
    }
    free(fences);
}

bool cs_fences_can_skip(cs_fences *fences, void *stream, bool always) {
    if (!cs_context_on_device(fences->context)) {
        return true;
    }
    if (fences->skip_idle_checks > 0 && !always &&
        cushare_now_ns() - fences->found_busy_at < BUSY_IS_BELIEVED_FOR) {
        fences->skip_idle_checks--;
        return false;
    }
    cs_stream_state state = cs_turns_prepare_fence(fences->context, stream);
    fences->skip_idle_checks = 0;
    if (state == CS_STREAM_BUSY) {
        fences->skip_idle_checks = SKIPPED_AFTER_BUSY;
        fences->found_busy_at = cushare_now_ns();
    }
    return state == CS_STREAM_IDLE;
}

cushare_status cs_fences_submit(cs_fences *fences, void *stream, uint32_t *word, uint32_t value) {
    CS_ASSERT(!fences->device_words != !fences->completer);
    if (fences->device_words) {
        return write_from_stream(fences, stream, word, value);
    }
    return cs_completer_submit(fences->completer, stream, word, value, &fences->with_completer);
}

bool cs_fences_enqueue_wait(const cs_fences *fences, void *stream, const uint32_t *word,
                            uint32_t value) {
    /* Windows, whose driver batches, may reset a GPU that seems to be stuck for two seconds. */
    return fences->device_words && cs_cu.cuStreamWaitValue32 && !cs_driver_batches() &&
           cs_cu.cuStreamWaitValue32(stream, address_of(fences, word), value,
                                     CS_CU_STREAM_WAIT_VALUE_GEQ) == CS_CUDA_SUCCESS;
}

void *cs_fences_side_stream(const cs_fences *fences) {
    return fences->side_stream;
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
    return cs_stream_follow(fences->side_stream, stream, fences->event);
}
