/* The groups of cases. These variables, each after CUSHARE_FAULTS_, set how much they do:
 *   SEED       chooses the moments, and which calls a stride leaves out
 *   STRIDE     a sweep tries every nth call, or fewer with `thinning`; 1 tries them all
 *   SCENARIO   a sweep takes only this one of the scenarios, from 0
 *   CALL       and only this one of the calls, as call_name() numbers them
 *   KILLS      random kills on each setup
 *   STOPS      rounds with a stop, and rounds with forks
 *   CHURN      tasks for each racing thread
 *   REPORT_MS  prints each round that takes this long
 *   LEAK_MS    how long a process gets to give everything back */
#ifndef FAULTS_SUITE_H
#define FAULTS_SUITE_H

#include "harness.h"

#define ON_SCENARIOS (ON_PAIRS | ON_LINUX | ON_NO_STREAM_WRITES | ON_NO_PIN | ON_IMPORT_FAILS)
#define LONG_LIMIT_S 14400

extern const test_case kill_cases[], sweep_cases[], hostile_cases[], limit_cases[], thread_cases[],
    place_cases[], corner_cases[], idle_peer_cases[];

/* Prints a line that the stages add up. */
void tally(const char *what, uint64_t count);

#endif
