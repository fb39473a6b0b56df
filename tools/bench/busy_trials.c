/* Frames beside a process that keeps the GPU busy. */
#include "bench/trials.h"

#include "bench/neighbour.h"
#include "bench/result.h"
#include "bench/timing.h"

#define SEND_EVERY CS_MILLISECOND
#define SENDS_A_BLOCK 200
#define BLOCKS 8

/* The writer's. It starts after the paths are open, since opening them would wait for it. */
static tool_child *start_neighbour(const bench_trial *trial) {
    tool_child *neighbour = NULL;
    if (trial->pair->is_writer) {
        neighbour = bench_neighbour_start(trial->options.place->info.device, trial->quick);
    }
    bench_meet(trial->pair);
    return neighbour;
}

static bench_path *open_library(const bench_trial *trial, const bench_path_options *options) {
    bench_path *path = bench_library_open(trial->pair, options);
    if (path->transport != options->transport) {
        bench_die("the transport is %s, not %s", cushare_transport_name(path->transport),
                  cushare_transport_name(options->transport));
    }
    return path;
}

/* Times each way beside the library, and reports the comparison with the fastest. */
static void compare_with_best(const bench_trial *trial, bench_measure_id id, bench_path *library,
                              bench_path *const *ways, size_t count) {
    bench_path *best = NULL;
    double fastest = 0;
    bench_times times;
    for (size_t i = 0; i < count; i++) {
        bench_path *paths[2] = {library, ways[i]};
        if (ways[i]) {
            bench_time_handoffs(paths, BENCH_SPAN_SIGNAL, true, &times);
            double median = bench_percentile(&times.handoff[1], 50);
            best = !best || median < fastest ? ways[i] : best;
            fastest = best == ways[i] ? median : fastest;
            bench_times_free(&times);
        }
    }
    if (!best) {
        bench_say("skip", "this driver cannot run the baseline");
        return;
    }
    bench_path *paths[2] = {library, best};
    bench_time_handoffs(paths, BENCH_SPAN_SIGNAL, trial->quick, &times);
    bench_report(id, library, times.handoff, best->name, 0);
    bench_times_free(&times);
}

static void close_paths(bench_path *const *paths, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (paths[i]) {
            bench_path_close(paths[i]);
        }
    }
}

/* One side is on the host: the writer for an upload, and the reader for a download. */
static void compare_across_the_bus(const bench_trial *trial, bench_measure_id id) {
    bench_path_options options = trial->options;
    bool is_upload = id == BENCH_BUSY_UPLOAD;
    options.place = trial->pair->is_writer == is_upload ? trial->host : options.place;
    options.sends = !is_upload;
    bench_path *paths[3] = {open_library(trial, &options)};
    paths[1] = bench_raw_send_try(trial->pair, &options, BENCH_WAY_PLAIN);
    if (is_upload) {
        paths[2] = bench_raw_send_try(trial->pair, &options, BENCH_WAY_ROWS);
    }
    tool_child *neighbour = start_neighbour(trial);
    compare_with_best(trial, id, paths[0], paths + 1, 2);
    bench_neighbour_stop(neighbour);
    close_paths(paths, CS_COUNT(paths));
}

void bench_trial_busy_upload(const bench_trial *trial) {
    compare_across_the_bus(trial, BENCH_BUSY_UPLOAD);
}

void bench_trial_busy_download(const bench_trial *trial) {
    compare_across_the_bus(trial, BENCH_BUSY_DOWNLOAD);
}

/* Gives the nanoseconds for each of the neighbour's kernels, on the writer's side. */
static double time_neighbour(bench_path *path, tool_child *neighbour, unsigned ticks, bool sends) {
    uint64_t kernels = neighbour ? bench_neighbour_count(neighbour) : 0;
    uint64_t start = cushare_now_ns();
    for (unsigned tick = 1; tick <= ticks; tick++) {
        if (sends) {
            (neighbour ? path->calls->acquire : path->calls->receive)(path);
            (neighbour ? path->calls->publish : path->calls->release)(path);
        }
        while (neighbour && cushare_now_ns() - start < tick * SEND_EVERY) {
            cs_pause();
        }
    }
    kernels = neighbour ? bench_neighbour_count(neighbour) - kernels : 0;
    uint64_t taken = cushare_now_ns() - start;
    bench_meet(path->pair);
    return (double)taken / (double)cs_max(kernels, 1);
}

static void compare_neighbour(const bench_trial *trial, bench_path *path, tool_child *neighbour) {
    bench_samples samples[2] = {{0}, {0}};
    for (unsigned block = 0; block < (trial->quick ? 2U : BLOCKS); block++) {
        size_t index = (block + 1) / 2 % 2;
        bench_check_path(path);
        bench_samples_add(
            &samples[index],
            time_neighbour(path, neighbour, trial->quick ? 10 : SENDS_A_BLOCK, !index));
    }
    bench_report(BENCH_BUSY_NEIGHBOUR, path, samples, "its rate with no sends", 0);
    bench_samples_free(&samples[0]);
    bench_samples_free(&samples[1]);
}

void bench_trial_busy_send(const bench_trial *trial) {
    bench_path_options options = trial->options;
    options.sends = true;
    bench_path *library = open_library(trial, &options);
    bench_path *event = bench_raw_send_try(trial->pair, &options, BENCH_WAY_EVENT);
    bench_path *ways[BENCH_WAY_COUNT] = {NULL};
    for (bench_way way = 0; way < BENCH_WAY_COUNT; way++) {
        if (way == BENCH_WAY_PLAIN || way >= BENCH_WAY_HOST ||
            (way == BENCH_WAY_ENGINE && cs_driver_has_engine_copies())) {
            ways[way] = bench_raw_send_try(trial->pair, &options, way);
        }
    }
    tool_child *neighbour = start_neighbour(trial);
    compare_with_best(trial, BENCH_BUSY_SEND, library, ways, BENCH_WAY_COUNT);
    compare_with_best(trial, BENCH_BUSY_SEND_EVENT, library, &event, 1);
    compare_neighbour(trial, library, neighbour);
    bench_neighbour_stop(neighbour);
    close_paths(ways, BENCH_WAY_COUNT);
    close_paths(&event, 1);
    bench_path_close(library);
}
