/* A trial sets the library against a baseline, and reports one or more measures. */
#ifndef BENCH_TRIALS_H
#define BENCH_TRIALS_H

#include "bench/path.h"

typedef struct bench_trial {
    bench_pair *pair;
    const bench_place *host;
    bench_path_options options; /* with a transport that works, and a size that fits */
    uint32_t measures;          /* the set to report */
    bool quick;
} bench_trial;

/* speed_trials.c */
void bench_trial_handoff(const bench_trial *trial);
void bench_trial_handoff_flat(const bench_trial *trial);
void bench_trial_handoff_copy(const bench_trial *trial);
void bench_trial_handoff_kernel(const bench_trial *trial);
void bench_trial_stream(const bench_trial *trial);
void bench_trial_stream_default(const bench_trial *trial);
void bench_trial_staged(const bench_trial *trial);
void bench_trial_staged_sustained(const bench_trial *trial);
void bench_trial_fanout(const bench_trial *trial);
void bench_trial_fanout_staged(const bench_trial *trial);

/* busy_trials.c */
void bench_trial_busy_upload(const bench_trial *trial);
void bench_trial_busy_download(const bench_trial *trial);
void bench_trial_busy_send(const bench_trial *trial);

/* cost_trials.c */
void bench_trial_open(const bench_trial *trial);
void bench_trial_idle(const bench_trial *trial);
void bench_trial_paced(const bench_trial *trial);
void bench_trial_memory(const bench_trial *trial);

/* Opens the library's channel, and a baseline with as many slots. */
void bench_open_rivals(const bench_trial *trial, bench_signal signal, bench_path *paths[2]);
void bench_close_rivals(bench_path *paths[2]);

#endif
