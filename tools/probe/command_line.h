/* What the command line of cushare-probe chose. */
#ifndef PROBE_COMMAND_LINE_H
#define PROBE_COMMAND_LINE_H

#include "arguments/table.h"

typedef struct probe_arguments {
    const char *requirement;
    const char *connect;
    const char *explain;
    int device;
    int64_t timeout_ms;
    bool json;
    bool bench;
    bool is_for_verdict; /* cushare_probe_verdict() started it, and closes stdin to end it */
    bool is_worker;      /* the probe started this process to do its driver work */
} probe_arguments;

extern probe_arguments given;

#endif
