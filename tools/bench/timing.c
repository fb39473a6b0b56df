#include "bench/timing.h"

/* Long enough for the reader to be waiting inside its receive before the clock starts. */
#define SETTLE_NS (5 * CS_MICROSECOND)
#define WARM_UP_ROUNDS 16
#define WARM_UP_NS (2 * CS_MILLISECOND)
#define BLOCK_ROUNDS 2000
#define STREAM_BLOCK_NS (60 * CS_MILLISECOND)
/* Keeps a slow link from stretching the run. */
#define CONTEST_NS (3 * CS_SECOND)

#define SMALLEST_CHUNK (128 * CS_KIB)
#define LARGEST_CHUNK (64 * CS_MIB)
#define MOST_CHUNKS 512
#define CHUNK_CANDIDATES 10

typedef struct round_times {
    uint64_t handoff;
    uint64_t publish;
    uint64_t release;
} round_times;

/* Differs for every frame, so that a stale slot cannot pass. */
static uint32_t seed_of(const bench_path *path) {
    return (path->frames + 1) * UINT32_C(0x9e3779b1);
}

static uint64_t since(uint64_t start, uint64_t end) {
    return end > start ? end - start : 0;
}

uint64_t bench_span_between(bench_pair *pair, uint64_t stamp) {
    uint64_t theirs = bench_exchange(pair, stamp, 0).value;
    return pair->is_writer ? since(stamp, theirs) : since(theirs, stamp);
}

static void fill_or_check(const bench_path *path, void *data) {
    (path->pair->is_writer ? bench_fill : bench_check)(path->place, data, path->bytes,
                                                       seed_of(path));
}

/* False if the span has no work. */
static bool queue_work(const bench_path *path, bench_span span, void *data) {
    if (span == BENCH_SPAN_KERNEL) {
        fill_or_check(path, data);
    } else if (span == BENCH_SPAN_TOUCH) {
        bench_touch(path->place, data, path->pair->is_writer);
    }
    return span == BENCH_SPAN_KERNEL || span == BENCH_SPAN_TOUCH;
}

/* Each half gives its end of the span, and the time in its own call. */
static bench_note write_frame(bench_path *path, bench_span span) {
    void *data = path->calls->acquire(path);
    uint64_t settled = cushare_now_ns() + SETTLE_NS;
    uint64_t start;
    do {
        start = cushare_now_ns();
    } while (start < settled);
    uint64_t called = queue_work(path, span, data) ? cushare_now_ns() : start;
    path->calls->publish(path);
    return (bench_note){start, cushare_now_ns() - called};
}

static bench_note read_frame(bench_path *path, bench_span span) {
    void *data = path->calls->receive(path);
    if (span == BENCH_SPAN_STAGED && !path->awaits_upload) {
        bench_synchronize(path->place);
    }
    uint64_t end = cushare_now_ns();
    uint64_t called = queue_work(path, span, data) ? cushare_now_ns() : end;
    path->calls->release(path);
    bench_note note = {end, cushare_now_ns() - called};
    if (span != BENCH_SPAN_SIGNAL) {
        bench_synchronize(path->place);
    }
    return note;
}

static round_times hand_off(bench_path *path, bench_span span) {
    bool is_writer = path->pair->is_writer;
    bench_note mine = is_writer ? write_frame(path, span) : read_frame(path, span);
    bench_note theirs = bench_exchange(path->pair, mine.value, mine.extra);
    bench_note writer = is_writer ? mine : theirs;
    bench_note reader = is_writer ? theirs : mine;
    return (round_times){since(writer.value, reader.value), writer.extra, reader.extra};
}

void bench_check_path(bench_path *path) {
    hand_off(path, BENCH_SPAN_KERNEL);
    bench_verify(path->place);
    bench_meet(path->pair);
}

/* Its length depends only on times that both sides know, so they stop together. */
static void time_block(bench_path *path, bench_span span, bool quick, bench_times *times,
                       size_t index) {
    uint64_t spent = 0;
    for (unsigned round = 0; round < WARM_UP_ROUNDS && spent < WARM_UP_NS; round++) {
        spent += hand_off(path, span).handoff;
    }
    uint64_t budget = (quick ? 1 : 12) * CS_MILLISECOND;
    spent = 0;
    for (unsigned round = 0; round < 2 || (round < BLOCK_ROUNDS && spent < budget); round++) {
        round_times taken = hand_off(path, span);
        spent += taken.handoff + SETTLE_NS;
        bench_samples_add(&times->handoff[index], (double)taken.handoff);
        bench_samples_add(&times->publish[index], (double)taken.publish);
        bench_samples_add(&times->release[index], (double)taken.release);
    }
}

/* The order A B B A A B ... cancels a steady drift. */
static size_t whose_turn(unsigned block) {
    return (block + 1) / 2 % 2;
}

static bool goes_on(bench_pair *pair, unsigned block, bool quick, uint64_t start) {
    if (block < 4 || block % 2 == 1) {
        return true;
    }
    return !quick && block < 16 && bench_writers_value(pair, cushare_now_ns() - start) < CONTEST_NS;
}

void bench_time_handoffs(bench_path *paths[2], bench_span span, bool quick, bench_times *times) {
    uint64_t start = cushare_now_ns();
    *times = (bench_times){0};
    for (unsigned block = 0; goes_on(paths[0]->pair, block, quick, start); block++) {
        size_t index = whose_turn(block);
        bench_check_path(paths[index]);
        time_block(paths[index], span, quick, times, index);
    }
    bench_verify(paths[0]->place);
}

void bench_times_free(bench_times *times) {
    for (size_t i = 0; i < 2; i++) {
        bench_samples_free(&times->handoff[i]);
        bench_samples_free(&times->publish[i]);
        bench_samples_free(&times->release[i]);
    }
}

void bench_choose_chunk(bench_path *path, bool quick) {
    uint64_t largest = cs_min(path->bytes, LARGEST_CHUNK);
    uint64_t smallest = cs_min(largest, cs_max(SMALLEST_CHUNK, path->bytes / MOST_CHUNKS));
    bench_times times[CHUNK_CANDIDATES] = {0};
    uint64_t start = cushare_now_ns();
    unsigned passes = 0;
    do {
        for (size_t i = 0; largest >> i >= smallest; i++) {
            path->chunk_bytes = largest >> i;
            time_block(path, BENCH_SPAN_STAGED, quick, &times[i], 0);
        }
    } while (!quick && ++passes < 3 &&
             bench_writers_value(path->pair, cushare_now_ns() - start) < CS_SECOND / 2);

    double fastest = 0;
    for (size_t i = 0; largest >> i >= smallest; i++) {
        double median = bench_percentile(&times[i].handoff[0], 50);
        if (i == 0 || median < fastest) {
            fastest = median;
            path->chunk_bytes = largest >> i;
        }
        bench_times_free(&times[i]);
    }
}

/* Gives the time from the first acquire until both sides are done. */
static uint64_t stream_frames(bench_path *path, uint64_t count, bool payloads) {
    bench_pair *pair = path->pair;
    bench_meet(pair);
    uint64_t start = cushare_now_ns();
    for (uint64_t i = 0; i < count; i++) {
        void *data = pair->is_writer ? path->calls->acquire(path) : path->calls->receive(path);
        if (payloads) {
            fill_or_check(path, data);
        }
        (pair->is_writer ? path->calls->publish : path->calls->release)(path);
    }
    if (pair->is_writer) {
        path->calls->drain(path);
    } else {
        bench_synchronize(path->place);
    }
    uint64_t end = cushare_now_ns();
    bench_verify(path->place);
    start = bench_writers_value(pair, start);
    return since(start, bench_larger_value(pair, end));
}

void bench_time_streams(bench_path *paths[2], bool payloads, bool quick, bench_samples samples[2]) {
    uint64_t counts[2];
    for (size_t i = 0; i < 2; i++) {
        bench_path *path = paths[i];
        uint64_t laps = 2 * (uint64_t)path->slots;
        stream_frames(path, laps, path->delivers);
        uint64_t each = stream_frames(path, laps, payloads) / laps + 1;
        /* Enough laps that filling and draining the ring hardly count, if time allows. */
        uint64_t enough = cs_min(4 * laps, 4 * STREAM_BLOCK_NS / each);
        counts[i] = quick ? laps : cs_max(cs_max(laps, enough), STREAM_BLOCK_NS / each);
        samples[i] = (bench_samples){0};
    }
    uint64_t start = cushare_now_ns();
    for (unsigned block = 0; goes_on(paths[0]->pair, block, quick, start); block++) {
        size_t i = whose_turn(block);
        uint64_t taken = stream_frames(paths[i], counts[i], payloads);
        bench_samples_add(&samples[i], (double)taken / (double)counts[i]);
    }
}
