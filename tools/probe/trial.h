/* One trial: the owner streams frames to the guest through a real channel. */
#ifndef PROBE_TRIAL_H
#define PROBE_TRIAL_H

#include "workers.h"

typedef struct probe_place {
    int device;     /* an ordinal, TOOL_DEVICE_AUTO or TOOL_DEVICE_HOST */
    bool exclusive; /* it may admit only one process, so nobody stays longer than the trial */
} probe_place;

/* Both return an answer for the caller to delete. After success it has the keys of
 * tool_json_set_connection(). After failure, "shut_out" is "owner" or "guest" if that one could
 * not use its place. `transports` is the allowed set, or 0 for the default. */
cJSON *probe_trial(probe_workers *workers, probe_place owner, probe_place guest,
                   uint32_t transports);
cJSON *probe_trial_with_writer(probe_workers *workers, probe_place guest, const char *name);

#endif
