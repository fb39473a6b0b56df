/* What a channel costs to open, and at rest. */
#include "bench/trials.h"

#include "bench/result.h"
#include "bench/timing.h"

#define FRAME_PERIOD_NS (CS_SECOND / 60)
/* The reader has to wait through work whose end no doorbell announces. */
#define PACED_KERNEL_NS (2 * CS_MILLISECOND)
#define MEMORY_CHANNELS 8

/* The library frees memory on its own threads, which would disturb what comes next. */
static void let_cleanup_finish(const bench_trial *trial, unsigned milliseconds) {
    uv_sleep(trial->quick ? 1 : milliseconds);
    bench_meet(trial->pair);
}

void bench_trial_open(const bench_trial *trial) {
    bench_samples samples[2] = {{0}};
    for (unsigned left = trial->quick ? 2 : 15; left > 0; left--) {
        bench_path *paths[2];
        let_cleanup_finish(trial, 20);
        bench_open_rivals(trial, BENCH_SIGNAL_STREAM_WRITE, paths);
        for (size_t i = 0; i < 2; i++) {
            bench_check_path(paths[i]);
            bench_samples_add(&samples[i],
                              (double)bench_larger_value(trial->pair, paths[i]->open_ns));
        }
        if (left == 1) {
            bench_report(BENCH_OPEN, paths[0], samples, "import the slots, pin one page", 0);
        }
        bench_close_rivals(paths);
    }
    bench_samples_free(&samples[0]);
    bench_samples_free(&samples[1]);
}

static uint64_t nanoseconds_of(uv_timeval_t time) {
    return (uint64_t)time.tv_sec * CS_SECOND + (uint64_t)time.tv_usec * CS_MICROSECOND;
}

/* Of the whole process, so that the library's threads and the driver's count. */
static uint64_t cpu_ns(void) {
    uv_rusage_t usage;
    if (uv_getrusage(&usage) != 0) {
        bench_die("the process's CPU time cannot be read");
    }
    return nanoseconds_of(usage.ru_utime) + nanoseconds_of(usage.ru_stime);
}

static double percent_while_idle(const bench_trial *trial, bench_path *path) {
    uint32_t milliseconds = trial->quick ? 20 : 600;
    let_cleanup_finish(trial, 100);
    uint64_t before = cpu_ns();
    if (path == NULL || trial->pair->is_writer) {
        uv_sleep(milliseconds);
    } else {
        bench_library_idle(path, milliseconds);
    }
    uint64_t used = cpu_ns() - before;
    used += bench_exchange(trial->pair, used, 0).value;
    return 100 * (double)used / (double)(milliseconds * CS_MILLISECOND);
}

void bench_trial_idle(const bench_trial *trial) {
    double without = percent_while_idle(trial, NULL);
    bench_path *path = bench_library_open(trial->pair, &trial->options);
    bench_check_path(path);
    double with = percent_while_idle(trial, path);
    bench_report_values(BENCH_IDLE_CPU, path, with, without, "asleep with no channel");
    bench_path_close(path);
}

/* Gives the time at which the frame was complete. */
static uint64_t write_paced(bench_path *path, uint64_t due) {
    for (uint64_t now = cushare_now_ns(); now < due; now = cushare_now_ns()) {
        cs_os_doorbell_wait(NULL, 0, due - now, NULL);
    }
    path->calls->acquire(path);
    bench_delay(path->place, PACED_KERNEL_NS);
    uint64_t published = cushare_now_ns();
    path->calls->publish(path);
    bench_synchronize(path->place);
    return path->place->on_device ? cushare_now_ns() : published;
}

static uint64_t read_paced(bench_path *path) {
    path->calls->receive(path);
    uint64_t received = cushare_now_ns();
    path->calls->release(path);
    return received;
}

/* Stamps are compared afterwards, since an exchange would spin on the reader's account. */
static void pace_block(bench_path *path, bool quick, bench_samples *cpu, bench_samples *wake) {
    bench_pair *pair = path->pair;
    uint64_t stamps[20];
    size_t count = quick ? 2 : CS_COUNT(stamps);
    bench_check_path(path);
    uint64_t start = cushare_now_ns();
    uint64_t before = cpu_ns();
    for (size_t i = 0; i < count; i++) {
        stamps[i] = pair->is_writer ? write_paced(path, start + (i + 1) * FRAME_PERIOD_NS)
                                    : read_paced(path);
    }
    uint64_t used = cpu_ns() - before;
    if (pair->is_writer) {
        /* A spinning writer could keep the reader off its core. */
        uv_sleep(2);
    }
    used = bench_larger_value(pair, pair->is_writer ? 0 : used);
    bench_samples_add(cpu, 100 * (double)used / (double)(count * FRAME_PERIOD_NS));
    for (size_t i = 0; i < count; i++) {
        bench_samples_add(wake, (double)bench_span_between(pair, stamps[i]));
    }
}

void bench_trial_paced(const bench_trial *trial) {
    bench_path *paths[2];
    bench_samples cpu[2] = {{0}};
    bench_samples wake[2] = {{0}};
    bench_open_rivals(trial, BENCH_SIGNAL_DOORBELL, paths);
    for (size_t block = 0; block < (trial->quick ? 2U : 6U); block++) {
        pace_block(paths[block % 2], trial->quick, &cpu[block % 2], &wake[block % 2]);
    }
    bench_report(BENCH_PACED_CPU, paths[0], cpu, paths[1]->name, 0);
    bench_report(BENCH_PACED_WAKE, paths[0], wake, paths[1]->name, 0);
    for (size_t i = 0; i < 2; i++) {
        bench_samples_free(&cpu[i]);
        bench_samples_free(&wake[i]);
    }
    bench_close_rivals(paths);
}

typedef struct footprint {
    uint64_t resident;
    uint64_t device_free;
} footprint;

static footprint take_footprint(const bench_trial *trial) {
    size_t resident = 0;
    let_cleanup_finish(trial, 100);
    if (uv_resident_set_memory(&resident) != 0) {
        bench_die("the process's resident memory cannot be read");
    }
    footprint taken = {resident, trial->options.place->on_device ? bench_free_device_bytes() : 0};
    bench_meet(trial->pair);
    return taken;
}

static double growth_each(bench_pair *pair, uint64_t from, uint64_t to) {
    uint64_t growth = bench_larger_value(pair, to - cs_min(from, to));
    return (double)growth / (double)(MEMORY_CHANNELS * CS_MIB);
}

/* Several channels, since the driver hands out memory in large steps. */
void bench_trial_memory(const bench_trial *trial) {
    bench_path *paths[2][MEMORY_CHANNELS];
    bench_path_options options = trial->options;
    double host[2];
    double device[2];
    footprint before = take_footprint(trial);
    for (size_t i = 0; i < 2; i++) {
        for (size_t channel = 0; channel < MEMORY_CHANNELS; channel++) {
            bench_path *path =
                (i == 0 ? bench_library_open : bench_raw_open)(trial->pair, &options);
            for (uint32_t slot = 0; slot < path->slots; slot++) {
                bench_check_path(path);
            }
            paths[i][channel] = path;
        }
        options.slots = paths[0][0]->slots;
        footprint after = take_footprint(trial);
        host[i] = growth_each(trial->pair, before.resident, after.resident);
        device[i] = growth_each(trial->pair, after.device_free, before.device_free);
        before = after;
    }
    bench_report_values(BENCH_HOST_MEMORY, paths[0][0], host[0], host[1], "a raw ring");
    if (before.device_free > 0) {
        bench_report_values(BENCH_DEVICE_MEMORY, paths[0][0], device[0], device[1], "a raw ring");
    }
    for (size_t channel = 0; channel < MEMORY_CHANNELS; channel++) {
        bench_path_close(paths[0][channel]);
        bench_path_close(paths[1][channel]);
    }
}
