/* The report is one JSON object, as cushare-probe.schema.json describes. Each step adds to it, in
 * this order, and the text for people is made from it. */
#ifndef PROBE_REPORT_H
#define PROBE_REPORT_H

#include "workers.h"

/* survey.c: "system", "driver" and the facts in "devices". */
void probe_survey(cJSON *report, probe_workers *workers);

/* selection.c: "selected", "transports", "pairs", and each device's results. */
void probe_try_transports(cJSON *report, probe_workers *workers);
/* "connect": what a reader on `device` gets from the live writer `name`. */
void probe_connect(cJSON *report, probe_workers *workers, const char *name, int device);

/* graphics.c: "graphics". */
void probe_try_graphics(cJSON *report, int64_t timeout_ms);

/* findings.c: "findings", "verdict", "remedy" and "cure". */
void probe_diagnose(cJSON *report);
/* The library's messages end in a remedy for programmers. This is how much comes before it. */
int probe_cause_length(const char *message);
/* For a "driver" whose status is not "ok": what is wrong, and what to do. */
const char *probe_driver_problem(const cJSON *driver);
const char *probe_driver_remedy(const cJSON *driver);

/* cure.c: the advice for the person's own program; and that for a machine which was not probed. */
const char *probe_cure(const cJSON *report);
const char *probe_cure_elsewhere(void);

/* requirement.c */
bool probe_is_zero_copy(const char *transport);
/* Sets "requirement", and returns whether it is met. */
bool probe_require(cJSON *report, const char *requirement);

/* text.c */
void probe_print(const cJSON *report);

#endif
