/* What the command line of `cushare` chose. command_line.c says which command takes what. */
#ifndef TOOL_COMMAND_LINE_H
#define TOOL_COMMAND_LINE_H

#include "arguments/table.h"

/* These index the table's commands. */
enum {
    COMMAND_DEMO,
    COMMAND_SEND,
    COMMAND_RECV,
    COMMAND_PUT,
    COMMAND_GET,
    COMMAND_LOAD,
    COMMAND_SAVE,
    COMMAND_RM,
    COMMAND_LS,
    COMMAND_TOP,
    COMMAND_KEEPER,
    COMMAND_BENCH,
    COMMAND_COUNT
};

typedef struct command_arguments {
    const char *name;
    const char *ticket_or_name;
    const char *path;
    const char *video;
    const char *format;
    const char *stamp;
    const char *keeper;
    const char *directory;
    const char *allowed_users;
    const char *measures;
    int device;
    int64_t timeout_ms;
    int64_t ttl_ms;
    int64_t interval_ms;
    uint64_t count; /* of frames, or of the updates of `top` */
    uint64_t frame_bytes;
    uint64_t slots;
    uint64_t readers;
    bool json;
    bool is_paced;
    bool is_latest;
    bool follows;
    bool detaches;
    bool lists_measures;
    bool is_quick;
    bool is_child; /* `demo` or `bench` started this process as its other side */
} command_arguments;

extern command_arguments given;

#endif
