/* The probe's child processes, which do all that touches the driver. */
#ifndef PROBE_WORKER_H
#define PROBE_WORKER_H

#include "shared/json.h"

/* Serves the parent's orders, {"do": step, ...}, and answers each with {"done": step, "status",
 * "error", ...}. */
int probe_worker_main(void);

/* facts.c: these add what they learn to `answer`. */
cushare_status probe_load_driver(cJSON *answer);
cushare_status probe_list_devices(cJSON *answer);
/* Keeps the GPU's primary context until this process ends, so that later trials start quickly. */
cushare_status probe_keep_device(int ordinal);

/* nvml.c */
cushare_status probe_ask_nvml(cJSON *answer);

#endif
