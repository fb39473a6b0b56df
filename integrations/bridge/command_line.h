/* What the command line of cushare-bridge chose. command_line.c says which command takes what. */
#ifndef BRIDGE_COMMAND_LINE_H
#define BRIDGE_COMMAND_LINE_H

#include "bridge.h"

/* These index the table's commands. */
enum { COMMAND_SERVE, COMMAND_PULL, COMMAND_KEY, COMMAND_COUNT };

typedef struct bridge_arguments {
    bridge_options options; /* main() fills in its key and its limit on silence, from the rest */
    const char *key_path;
    int64_t timeout_ms;
} bridge_arguments;

extern bridge_arguments given;

#endif
