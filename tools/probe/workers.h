/* The parent's side of the workers. Whatever a driver does to one, an answer comes in time. */
#ifndef PROBE_WORKERS_H
#define PROBE_WORKERS_H

#include "shared/child.h"
#include "shared/json.h"

/* The owner writes, the guest reads, and the monitor asks NVML. */
typedef enum probe_role { PROBE_OWNER, PROBE_GUEST, PROBE_MONITOR, PROBE_ROLES } probe_role;

typedef struct probe_workers {
    int64_t timeout_ms; /* for each answer */
    uint64_t started_ns;
    int hangs; /* of the owner and the guest */
    struct {
        tool_child *child; /* started by the first order, and again after a crash or a hang */
        uint64_t deadline;
        tool_failure failure; /* why there is no child */
    } each[PROBE_ROLES];
} probe_workers;

/* Gives an order without waiting. `details` may be NULL, and stays the caller's. */
void probe_order(probe_workers *workers, probe_role role, const char *step, const cJSON *details);
/* Waits for the answer to the oldest order, which the caller deletes. If the worker is lost, the
 * answer is a failure whose "lost" is "crashed" or "hung". */
cJSON *probe_answer(probe_workers *workers, probe_role role);
cushare_status probe_status(const cJSON *answer);

/* From now on the end of stdin kills every worker, and then ends this process. */
cushare_status probe_workers_end_with_input(void);
/* Ends every worker. */
void probe_workers_dismiss(probe_workers *workers);

#endif
