/* Latency and throughput. */
#include "bench/trials.h"

#include "bench/result.h"
#include "bench/timing.h"

#define SMALLEST_FRAME (4 * CS_KIB)

void bench_open_rivals(const bench_trial *trial, bench_signal signal, bench_path *paths[2]) {
    bench_path_options options = trial->options;
    paths[0] = bench_library_open(trial->pair, &options);
    options.slots = paths[0]->slots;
    options.signal = signal;
    paths[1] = bench_raw_open(trial->pair, &options);
}

void bench_close_rivals(bench_path *paths[2]) {
    bench_path_close(paths[1]);
    bench_path_close(paths[0]);
}

static void compare_handoffs(const bench_trial *trial, bench_path *paths[2], bench_span span,
                             bench_measure_id id, const char *baseline_name) {
    bench_times times;
    bench_time_handoffs(paths, span, trial->quick, &times);
    bench_report(id, paths[0], id == BENCH_FANOUT ? times.publish : times.handoff, baseline_name,
                 span == BENCH_SPAN_STAGED ? paths[1]->chunk_bytes : 0);
    if (trial->measures & BENCH_BIT(BENCH_HANDOFF_TAIL)) {
        double median = bench_percentile(&times.handoff[0], 50);
        bench_report_values(BENCH_HANDOFF_TAIL, paths[0], bench_percentile(&times.handoff[0], 99),
                            median, "its own median");
    }
    const char *call = paths[1]->place->on_device ? "the driver call alone" : "a store alone";
    if (trial->measures & BENCH_BIT(BENCH_PUBLISH)) {
        bench_report(BENCH_PUBLISH, paths[0], times.publish, call, 0);
    }
    if (trial->measures & BENCH_BIT(BENCH_RELEASE)) {
        bench_report(BENCH_RELEASE, paths[0], times.release, call, 0);
    }
    bench_times_free(&times);
    bench_close_rivals(paths);
}

static void compare_streams(const bench_trial *trial, bench_path *paths[2], bool payloads,
                            bench_measure_id id, const char *baseline_name) {
    bench_samples samples[2];
    bench_time_streams(paths, payloads, trial->quick, samples);
    bench_report(id, paths[0], samples, baseline_name, 0);
    bench_samples_free(&samples[0]);
    bench_samples_free(&samples[1]);
    bench_close_rivals(paths);
}

void bench_trial_handoff(const bench_trial *trial) {
    bench_path *paths[2];
    bench_open_rivals(trial, BENCH_SIGNAL_STREAM_WRITE, paths);
    compare_handoffs(trial, paths, BENCH_SPAN_SIGNAL, BENCH_HANDOFF, paths[1]->name);
}

void bench_trial_handoff_flat(const bench_trial *trial) {
    bench_path_options smallest = trial->options;
    smallest.bytes = SMALLEST_FRAME;
    bench_path *paths[2];
    paths[0] = bench_library_open(trial->pair, &trial->options);
    paths[1] = bench_library_open(trial->pair, &smallest);
    compare_handoffs(trial, paths, BENCH_SPAN_SIGNAL, BENCH_HANDOFF_FLAT, "a 4 KiB frame");
}

void bench_trial_handoff_copy(const bench_trial *trial) {
    bench_path *paths[2];
    bench_open_rivals(trial, BENCH_SIGNAL_STREAM_WRITE, paths);
    compare_handoffs(trial, paths, BENCH_SPAN_TOUCH, BENCH_HANDOFF_COPY, paths[1]->name);
}

void bench_trial_handoff_kernel(const bench_trial *trial) {
    bench_path *paths[2];
    bench_open_rivals(trial, BENCH_SIGNAL_STREAM_WRITE, paths);
    compare_handoffs(trial, paths, BENCH_SPAN_KERNEL, BENCH_HANDOFF_KERNEL, paths[1]->name);
}

void bench_trial_stream(const bench_trial *trial) {
    bench_path *paths[2];
    bench_open_rivals(trial, BENCH_SIGNAL_STREAM_WRITE, paths);
    compare_streams(trial, paths, true, BENCH_STREAM, paths[1]->name);
}

/* Closes the slower of two baselines. */
static bench_path *keep_faster(const bench_trial *trial, bench_path *one, bench_path *other,
                               bool payloads) {
    bench_path *candidates[2] = {one, other};
    bench_samples samples[2];
    bench_time_streams(candidates, payloads, trial->quick, samples);
    size_t faster = bench_percentile(&samples[1], 50) < bench_percentile(&samples[0], 50);
    bench_samples_free(&samples[0]);
    bench_samples_free(&samples[1]);
    bench_path_close(candidates[!faster]);
    return candidates[faster];
}

/* Synchronising can do better with two slots than with many. */
void bench_trial_stream_default(const bench_trial *trial) {
    bench_path *paths[2];
    bench_open_rivals(trial, BENCH_SIGNAL_SYNCHRONIZE, paths);
    bench_path_options shallow = trial->options;
    shallow.slots = 2;
    shallow.signal = BENCH_SIGNAL_SYNCHRONIZE;
    paths[1] = keep_faster(trial, paths[1], bench_raw_open(trial->pair, &shallow), true);
    compare_streams(trial, paths, true, BENCH_STREAM_DEFAULT, paths[1]->name);
}

void bench_trial_staged(const bench_trial *trial) {
    bench_path *paths[2];
    bench_open_rivals(trial, BENCH_SIGNAL_STREAM_WRITE, paths);
    bench_choose_chunk(paths[1], trial->quick);
    compare_handoffs(trial, paths, BENCH_SPAN_STAGED, BENCH_STAGED, paths[1]->name);
}

/* A ring of chunks can beat independent copies of whole frames. */
void bench_trial_staged_sustained(const bench_trial *trial) {
    bench_path *paths[2];
    bench_open_rivals(trial, BENCH_SIGNAL_NONE, paths);
    bench_path_options chunked = trial->options;
    chunked.slots = paths[0]->slots;
    bench_path *ring = bench_raw_open(trial->pair, &chunked);
    bench_choose_chunk(ring, trial->quick);
    paths[1] = keep_faster(trial, paths[1], ring, false);
    compare_streams(trial, paths, false, BENCH_STAGED_SUSTAINED, paths[1]->name);
}

static void open_many_and_one(bench_pair *pair, bench_path_options options, bench_path *paths[2]) {
    paths[1] = bench_library_open(pair, &options);
    options.readers = BENCH_MAX_READERS;
    paths[0] = bench_library_open(pair, &options);
}

void bench_trial_fanout(const bench_trial *trial) {
    bench_path *paths[2];
    open_many_and_one(trial->pair, trial->options, paths);
    compare_handoffs(trial, paths, BENCH_SPAN_SIGNAL, BENCH_FANOUT, "one reader");
}

/* Host readers upload nothing, so the rate is that of the downloads. */
void bench_trial_fanout_staged(const bench_trial *trial) {
    bench_path_options options = trial->options;
    if (!trial->pair->is_writer) {
        options.place = trial->host;
    }
    bench_path *paths[2];
    open_many_and_one(trial->pair, options, paths);
    compare_streams(trial, paths, false, BENCH_FANOUT_STAGED, "one reader");
}
