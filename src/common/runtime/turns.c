/* A context's one detour and turn clock, which are made for its first copy that takes a turn. They
 * are under a lock that nobody sleeps on, since its holder may be blocked in the driver.
 *
 * A detour starts only on a stream with no work. Work that is queued there has asked for a turn
 * already, and the copy shares it. A detour between two kernels would give that turn away, and the
 * second kernel would wait for another. */
#include "runtime/turns.h"
#include "runtime/turn_clock.h"

#include <stdlib.h>

/* A measurement costs the caller about 20 us, and the other process one change of turn. */
#define MEASURE_EVERY (100 * CS_MILLISECOND)
#define MEASURE_EVERY_USES 8
#define MEASURE_AT_LEAST_EVERY (2 * CS_SECOND)
/* From this many pieces, a batch can save more in calls than a detour costs. */
#define MANY_PIECES 8
/* From this size, the GPU takes longer over a piece than the caller does. */
#define LARGE_PIECE_BYTES (8 * CS_MIB)
/* The time that a fence takes to land after its copy. */
#define FENCE_NS (10 * CS_MICROSECOND)
#define LOCK_PATIENCE (100 * CS_MICROSECOND)

typedef struct turns {
    cs_service service;
    cushare_context *context;
    uv_mutex_t lock; /* for the rest */
    bool has_failed;
    cs_detour *detour;
    cs_turn_clock *clock;
    uint64_t measured_at;
    uint32_t uses;      /* since then */
    bool has_last;      /* the last copy that had the choice took a detour, */
    void *last_stream;  /* on this stream */
    uint64_t burst_ns;  /* what detours have taken since the stream was last found with no work */
    cs_batch on_device; /* the pieces being planned that stay within the GPU */
} turns;

static void destroy_turns(cs_service *service) {
    turns *self = CS_CONTAINER(service, turns, service);
    cs_device_guard guard;
    cs_device_enter(&self->context->device, &guard);
    cs_turn_clock_close(self->clock);
    cs_detour_close(self->detour);
    cs_device_leave(&guard);
    uv_mutex_destroy(&self->lock);
    free(self);
}

static cushare_status create_turns(cushare_context *context, cs_service **service) {
    turns *self = calloc(1, sizeof *self);
    if (!self || uv_mutex_init(&self->lock) != 0) {
        free(self);
        return cs_fail_memory();
    }
    self->service.destroy = destroy_turns;
    self->context = context;
    *service = &self->service;
    return CUSHARE_OK;
}

/* NULL if the lock is not to be had soon, and the caller must take its turn. */
static turns *lock_turns(cushare_context *context) {
    cs_service *service = NULL;
    if (cs_context_service(context, CS_SERVICE_TURNS, create_turns, &service) != CUSHARE_OK) {
        return NULL;
    }
    turns *self = CS_CONTAINER(service, turns, service);
    for (uint64_t deadline = 0; uv_mutex_trylock(&self->lock) != 0;) {
        uint64_t now = cushare_now_ns();
        deadline = deadline ? deadline : now + LOCK_PATIENCE;
        if (now > deadline) {
            return NULL;
        }
        cs_pause();
    }
    return self;
}

static bool is_measuring(const turns *self) {
    return self->clock && !self->has_failed;
}

static uint64_t turn_wait_ns(turns *self) {
    return is_measuring(self) ? cs_turn_clock_wait_ns(self->clock) : 0;
}

static bool is_measurement_due(turns *self) {
    uint64_t now = cushare_now_ns();
    self->uses++;
    uint64_t period = self->uses >= MEASURE_EVERY_USES ? MEASURE_EVERY : MEASURE_AT_LEAST_EVERY;
    return !self->has_failed && (!self->measured_at || now - self->measured_at >= period);
}

static cushare_status start_clock(turns *self) {
    if (!self->clock) {
        CS_TRY(cs_detour_open(self->context, &self->detour));
        CS_TRY(cs_turn_clock_open(self->detour, &self->clock));
    }
    return cs_turn_clock_start(self->clock);
}

static void measure(turns *self) {
    if (start_clock(self) != CUSHARE_OK) {
        self->has_failed = true;
        cs_log(self->context, CUSHARE_LOG_INFO, NULL,
               "copies will wait for their turns on the GPU: %s", cushare_last_error());
    }
    self->measured_at = cushare_now_ns();
    self->uses = 0;
}

/* Up to CS_BATCH_PIECES pieces for one stream. */
typedef struct copy_request {
    const cushare_piece *pieces;
    size_t count;
    void *stream;
    bool is_behind_download;
} copy_request;

typedef enum piece_kind { WITHIN_DEVICE, SMALL_UPLOAD, TAKES_NO_TURN } piece_kind;

static bool is_on_this_device(const turns *self, const void *pointer) {
    int ordinal = -1;
    cs_cu.cuPointerGetAttribute(&ordinal, CS_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                cs_device_address(pointer));
    return ordinal == self->context->device.ordinal;
}

static piece_kind kind_of(const turns *self, const cushare_piece *piece) {
    if (piece->bytes == 0 || !cs_is_device_pointer(piece->destination) ||
        !is_on_this_device(self, piece->destination)) {
        return TAKES_NO_TURN;
    }
    if (cs_is_device_pointer(piece->source)) {
        return is_on_this_device(self, piece->source) ? WITHIN_DEVICE : TAKES_NO_TURN;
    }
    return piece->bytes <= CS_SMALL_UPLOAD_BYTES ? SMALL_UPLOAD : TAKES_NO_TURN;
}

/* Whether the stream has no work, and the detour none either. An earlier detour may be all that
 * keeps them busy, which shows only once it is over. So this spins for it, up to `patience`. */
static bool await_empty(turns *self, void *stream, uint64_t patience) {
    bool may_be_ours = self->has_last && self->last_stream == stream;
    uint64_t began = cushare_now_ns();
    uint64_t deadline = began + patience - cs_min(patience, self->burst_ns);
    for (uint64_t now = began;; now = cushare_now_ns()) {
        bool is_free = cs_detour_is_free(self->detour);
        bool is_empty = cs_cu.cuStreamQuery(stream) == CS_CUDA_SUCCESS;
        if (is_free && is_empty) {
            self->burst_ns = now == began ? 0 : self->burst_ns + (now - began);
            return true;
        }
        deadline = is_free ? cs_min(deadline, now + FENCE_NS) : deadline;
        if (now >= deadline || (!is_empty && !may_be_ours)) {
            self->burst_ns += now - began;
            return false;
        }
    }
}

/* A detour may take half of the wait for a turn, since the copies that follow could have shared
 * that turn. Gives the time that it has to spare, or CS_NEVER if it is the slower way. */
static uint64_t time_to_spare(const turns *self, uint64_t wait_ns) {
    const cs_batch *batch = &self->on_device;
    if (batch->count == 0) {
        return wait_ns > 0 ? wait_ns / 2 : CS_NEVER;
    }
    uint64_t plain_ns = wait_ns / 2 + batch->count * CS_COPY_CALL_NS;
    uint64_t copies_ns = cs_turn_clock_detour_ns(self->clock, batch->bytes);
    uint64_t calls_ns = cs_detour_calls_ns(self->detour, batch->count);
    return copies_ns < plain_ns && copies_ns + calls_ns < plain_ns ? plain_ns - copies_ns - calls_ns
                                                                   : CS_NEVER;
}

static bool can_start_detour(turns *self, const copy_request *request, uint64_t spare_ns) {
    return spare_ns != CS_NEVER &&
           (request->is_behind_download ? cs_detour_is_free(self->detour)
                                        : await_empty(self, request->stream, spare_ns));
}

/* Fills in `kinds` and `on_device`. Gives the number of pieces that would take a turn. */
static size_t sort_pieces(turns *self, const copy_request *request, unsigned char *kinds) {
    size_t taking_turns = 0;
    cs_batch_clear(&self->on_device);
    for (size_t i = 0; i < request->count; i++) {
        const cushare_piece *piece = &request->pieces[i];
        kinds[i] = (unsigned char)kind_of(self, piece);
        taking_turns += kinds[i] != TAKES_NO_TURN;
        if (kinds[i] == WITHIN_DEVICE) {
            cs_batch_add(&self->on_device, cs_device_address(piece->destination),
                         cs_device_address(piece->source), (size_t)piece->bytes);
        }
    }
    return taking_turns;
}

static cushare_status queue_without_turn(turns *self, const copy_request *request,
                                         const unsigned char *kinds) {
    for (size_t i = 0; i < request->count; i++) {
        if (kinds[i] == SMALL_UPLOAD) {
            CS_TRY(cs_queue_upload(&request->pieces[i], request->stream));
        } else if (kinds[i] == TAKES_NO_TURN) {
            CS_TRY(cs_queue_copy(&request->pieces[i], request->stream));
        }
    }
    return self->on_device.count ? cs_detour_queue(self->detour, &self->on_device, request->stream)
                                 : cs_detour_mark(self->detour, request->stream);
}

/* False if plain copies would be faster, or after a failure. Copying a piece twice does no harm. */
static bool try_faster_way(turns *self, const copy_request *request) {
    unsigned char kinds[CS_BATCH_PIECES];
    uint64_t wait_ns = turn_wait_ns(self);
    if (!is_measuring(self) || (wait_ns == 0 && request->count < MANY_PIECES) ||
        sort_pieces(self, request, kinds) == 0) {
        return false;
    }
    self->has_last = can_start_detour(self, request, time_to_spare(self, wait_ns));
    self->last_stream = request->stream;
    if (self->has_last) {
        return queue_without_turn(self, request, kinds) == CUSHARE_OK;
    }
    cs_batch *batch = &self->on_device;
    return batch->count == request->count && batch->count >= MANY_PIECES &&
           batch->bytes / batch->count >= LARGE_PIECE_BYTES && cs_detour_is_free(self->detour) &&
           cs_detour_queue_abreast(self->detour, batch, request->stream) == CUSHARE_OK;
}

static bool any_takes_a_turn(const turns *self, const copy_request *request) {
    for (size_t i = 0; i < request->count; i++) {
        if (kind_of(self, &request->pieces[i]) != TAKES_NO_TURN) {
            return true;
        }
    }
    return false;
}

/* False if the caller is to queue plain copies. */
static bool offer(cushare_context *context, const copy_request *request) {
    turns *self = lock_turns(context);
    if (!self) {
        return false;
    }
    bool is_queued = try_faster_way(self, request);
    if (is_measurement_due(self) && any_takes_a_turn(self, request)) {
        measure(self);
    }
    uv_mutex_unlock(&self->lock);
    return is_queued;
}

cushare_status cs_turns_copy(cushare_context *context, const cushare_piece *pieces, size_t count,
                             void *stream) {
    for (size_t at = 0; at < count; at += CS_BATCH_PIECES) {
        copy_request request = {pieces + at, (size_t)cs_min(count - at, CS_BATCH_PIECES), stream};
        bool is_queued = offer(context, &request);
        for (size_t i = at; i < at + request.count && !is_queued; i++) {
            CS_TRY(cs_name_piece(cs_queue_copy(&pieces[i], stream), i, count));
        }
    }
    return CUSHARE_OK;
}

cushare_status cs_turns_copy_behind_download(cushare_context *context, const cushare_piece *piece,
                                             void *stream) {
    copy_request request = {piece, 1, stream, true};
    return offer(context, &request) ? CUSHARE_OK : cs_queue_copy(piece, stream);
}

uint64_t cs_turns_wait_ns(cushare_context *context) {
    turns *self = lock_turns(context);
    uint64_t wait_ns = self ? turn_wait_ns(self) : 0;
    if (self) {
        uv_mutex_unlock(&self->lock);
    }
    return wait_ns;
}

cs_stream_state cs_turns_prepare_fence(cushare_context *context, void *stream) {
    cs_stream_state state = cs_stream_get_state(stream);
    turns *self = state == CS_STREAM_EMPTY ? lock_turns(context) : NULL;
    if (self) {
        if (turn_wait_ns(self) > 0) {
            (void)cs_detour_divert(self->detour, stream);
        }
        if (is_measurement_due(self)) {
            measure(self);
        }
        uv_mutex_unlock(&self->lock);
    }
    return state;
}
