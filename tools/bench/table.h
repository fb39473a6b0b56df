/* The report as text for people, printed a line at a time while the run goes on. */
#ifndef BENCH_TABLE_H
#define BENCH_TABLE_H

#include <cjson/cJSON.h>

void bench_print_heading(const cJSON *machine);
void bench_print_result(const cJSON *result);
/* `verdict` is "skipped" or "failed". */
void bench_print_gap(const cJSON *gap, const char *verdict);
void bench_print_summary(const cJSON *report);

#endif
