/* A detour owns pinned memory, a little device memory, a helper stream and two events. Whatever
 * the helper does, the caller's stream waits for, so `last_use` covers both. */
#include "runtime/detour.h"

#include <stdlib.h>

/* Through the host, one chunk goes up while the next comes down. */
#define CHUNKS 4
#define CHUNK_BYTES CS_MIB
/* The budget for pinned memory is meant for channels, so a detour takes at most this part. */
#define PART_OF_BUDGET 16
#define WORD_BYTES sizeof(uint32_t)
/* The driver splits up a smaller batch of uploads, and gives it to the compute queue. */
#define LEAST_BATCHED_UPLOADS 9
/* A few pieces are not worth the move from the legacy stream to the helper, which can batch. */
#define FEW_PIECES 4
/* Measured on an H200: each further piece of a batch. */
#define PIECE_NS 600

struct cs_detour {
    cushare_context *context;
    bool has_batches;
    bool is_direct; /* it needs no way through the host */
    uint64_t reserved_bytes;
    char *pinned;          /* the chunks, and then a word each for callers and for measurements */
    cs_cu_pointer scratch; /* a trial's source and destination */
    void *helper;
    void *link;
    void *last_use;
    cs_batch downloads, uploads; /* one chunk's */
};

static size_t all_chunks_bytes(const cs_detour *self) {
    return self->is_direct ? 0 : CHUNKS * CHUNK_BYTES;
}

static cushare_status pin_chunks(cs_detour *self) {
    size_t bytes = all_chunks_bytes(self) + 2 * WORD_BYTES;
    uint64_t least_budget = (uint64_t)all_chunks_bytes(self) * PART_OF_BUDGET;
    if (self->context->settings.max_pinned_bytes < least_budget) {
        return cs_fail(CUSHARE_LIMIT, "a detour needs a max_pinned_bytes of at least %u MiB",
                       (unsigned)(least_budget / CS_MIB));
    }
    CS_TRY(cs_context_reserve_pinned(self->context, bytes));
    self->reserved_bytes = bytes;
    void *pinned = NULL;
    CS_TRY(CS_CU(cuMemAllocHost, &pinned, bytes));
    self->pinned = pinned;
    return CUSHARE_OK;
}

cushare_status cs_detour_open(cushare_context *context, cs_detour **detour) {
    cs_detour *self = calloc(1, sizeof *self);
    *detour = self;
    if (!self) {
        return cs_fail_memory();
    }
    self->context = context;
    self->has_batches = cs_driver_has_batch_call();
    self->is_direct = cs_driver_has_engine_copies();
    CS_TRY(pin_chunks(self));
    CS_TRY(CS_CU(cuMemAlloc, &self->scratch, 2 * CS_DETOUR_TRIAL_BYTES));
    CS_TRY(CS_CU(cuStreamCreate, &self->helper, CS_CU_STREAM_NON_BLOCKING));
    CS_TRY(CS_CU(cuEventCreate, &self->link, CS_CU_EVENT_DISABLE_TIMING));
    return CS_CU(cuEventCreate, &self->last_use, CS_CU_EVENT_DISABLE_TIMING);
}

void cs_detour_close(cs_detour *self) {
    if (!self) {
        return;
    }
    if (self->scratch) {
        cs_cu.cuMemFree(self->scratch);
    }
    if (self->pinned) {
        cs_cu.cuMemFreeHost(self->pinned);
    }
    if (self->last_use) {
        cs_cu.cuEventDestroy(self->last_use);
    }
    if (self->link) {
        cs_cu.cuEventDestroy(self->link);
    }
    if (self->helper) {
        cs_cu.cuStreamDestroy(self->helper);
    }
    cs_context_return_pinned(self->context, self->reserved_bytes);
    free(self);
}

uint64_t cs_detour_calls_ns(const cs_detour *self, size_t pieces) {
    uint64_t batched = CS_COPY_CALL_NS + pieces * PIECE_NS;
    uint64_t singly = pieces * CS_COPY_CALL_NS;
    if (self->is_direct) {
        return batched;
    }
    return (self->has_batches ? batched : singly) +
           (self->has_batches && pieces >= LEAST_BATCHED_UPLOADS ? batched : singly);
}

bool cs_detour_is_free(const cs_detour *self) {
    return cs_cu.cuEventQuery(self->last_use) == CS_CUDA_SUCCESS;
}

cushare_status cs_detour_mark(cs_detour *self, void *stream) {
    return cs_record_event(self->last_use, stream);
}

static cushare_status download_word(const cs_detour *self, size_t word, void *stream) {
    return CS_CU(cuMemcpyDtoHAsync, self->pinned + all_chunks_bytes(self) + word * WORD_BYTES,
                 self->scratch, WORD_BYTES, stream);
}

cushare_status cs_detour_divert(const cs_detour *self, void *stream) {
    return download_word(self, 0, stream);
}

cushare_status cs_detour_begin_trial(const cs_detour *self, void *stream) {
    return download_word(self, 1, stream);
}

static cushare_status queue_singly(const cs_batch *batch, bool are_uploads, void *stream) {
    for (size_t i = 0; i < batch->count; i++) {
        cushare_piece piece = {cs_device_pointer(batch->to[i]), cs_device_pointer(batch->from[i]),
                               batch->sizes[i]};
        CS_TRY(are_uploads ? cs_queue_upload(&piece, stream) : cs_queue_copy(&piece, stream));
    }
    return CUSHARE_OK;
}

static cushare_status queue_chunk(cs_detour *self, void *down, void *up) {
    bool can_batch = self->has_batches && !cs_stream_is_legacy(up);
    CS_TRY(can_batch && self->downloads.count > 1 ? cs_queue_batch(&self->downloads, down)
                                                  : queue_singly(&self->downloads, false, down));
    CS_TRY(down == up ? CUSHARE_OK : cs_stream_follow(up, down, self->link));
    return can_batch && self->uploads.count >= LEAST_BATCHED_UPLOADS
               ? cs_queue_batch(&self->uploads, up)
               : queue_singly(&self->uploads, true, up);
}

/* How far a batch has been split into chunks. */
typedef struct batch_cursor {
    size_t piece;
    size_t offset;
} batch_cursor;

static void fill_chunk(cs_detour *self, size_t chunk, const cs_batch *batch, batch_cursor *at) {
    cs_cu_pointer start = cs_device_address(self->pinned + chunk * CHUNK_BYTES);
    cs_batch_clear(&self->downloads);
    cs_batch_clear(&self->uploads);
    /* No piece is cut so as to leave a single byte, whose upload would take a turn. */
    while (at->piece < batch->count && self->uploads.bytes + 2 < CHUNK_BYTES) {
        cs_cu_pointer on_host = start + self->uploads.bytes;
        size_t left = batch->sizes[at->piece] - at->offset;
        size_t bytes = (size_t)cs_min(left, CHUNK_BYTES - self->uploads.bytes);
        bytes -= left - bytes == 1;
        cs_batch_add(&self->downloads, on_host, batch->from[at->piece] + at->offset, bytes);
        cs_batch_add(&self->uploads, batch->to[at->piece] + at->offset, on_host, bytes);
        at->offset += bytes;
        if (at->offset == batch->sizes[at->piece]) {
            *at = (batch_cursor){at->piece + 1, 0};
        }
    }
}

static cushare_status queue_through_host(cs_detour *self, const cs_batch *batch, void *stream) {
    void *down = batch->bytes > CHUNK_BYTES ? self->helper : stream;
    batch_cursor at = {0, 0};
    for (size_t chunk = 0; at.piece < batch->count; chunk = (chunk + 1) % CHUNKS) {
        /* The downloads follow the caller's work, and the uploads of what they overwrite. */
        if (chunk == 0 && down != stream) {
            CS_TRY(cs_stream_follow(down, stream, self->link));
        }
        fill_chunk(self, chunk, batch, &at);
        CS_TRY(queue_chunk(self, down, stream));
    }
    return CUSHARE_OK;
}

static cushare_status queue_on(cs_detour *self, cs_batch *batch, void *stream) {
    return self->is_direct ? cs_queue_batch(batch, stream)
                           : queue_through_host(self, batch, stream);
}

/* The driver refuses a batch on the legacy stream, so the helper takes it. */
static cushare_status queue_beside_legacy(cs_detour *self, cs_batch *batch, void *stream) {
    CS_TRY(cs_stream_follow(self->helper, stream, self->link));
    CS_TRY(queue_on(self, batch, self->helper));
    CS_TRY(cs_stream_follow(stream, self->helper, self->link));
    return cs_detour_divert(self, stream);
}

static cushare_status end_use(cs_detour *self, void *stream, cushare_status status) {
    if (status == CUSHARE_OK) {
        status = cs_detour_mark(self, stream);
    }
    if (status != CUSHARE_OK) {
        CS_KEEPING_ERROR((cs_stream_finish(self->helper), cs_stream_finish(stream)));
    }
    return status;
}

cushare_status cs_detour_queue(cs_detour *self, cs_batch *batch, void *stream) {
    bool is_batched = self->is_direct || (self->has_batches && batch->count > FEW_PIECES);
    return end_use(self, stream,
                   is_batched && cs_stream_is_legacy(stream)
                       ? queue_beside_legacy(self, batch, stream)
                       : queue_on(self, batch, stream));
}

static cushare_status queue_on_both(cs_detour *self, const cs_batch *batch, void *stream) {
    CS_TRY(cs_stream_follow(self->helper, stream, self->link));
    for (size_t i = 0; i < batch->count; i++) {
        CS_TRY(CS_CU(cuMemcpyAsync, batch->to[i], batch->from[i], batch->sizes[i],
                     i % 2 ? self->helper : stream));
    }
    return cs_stream_follow(stream, self->helper, self->link);
}

cushare_status cs_detour_queue_abreast(cs_detour *self, const cs_batch *batch, void *stream) {
    return end_use(self, stream, queue_on_both(self, batch, stream));
}

cushare_status cs_detour_try(cs_detour *self, void *stream) {
    cs_batch batch = {0};
    cs_batch_add(&batch, self->scratch + CS_DETOUR_TRIAL_BYTES, self->scratch,
                 CS_DETOUR_TRIAL_BYTES);
    return cs_detour_queue(self, &batch, stream);
}

cushare_status cs_detour_take_turn(const cs_detour *self, void *stream) {
    return CS_CU(cuMemcpyAsync, self->scratch + CS_DETOUR_TRIAL_BYTES, self->scratch, WORD_BYTES,
                 stream);
}
