/* What the command line of `cushare` chose. command_line.c says which command takes what. */
#ifndef TOOL_COMMAND_LINE_H
#define TOOL_COMMAND_LINE_H

#include "arguments/table.h"

/* These index the table's commands. */
enum {
    COMMAND_DEMO,
    COMMAND_RUN,
    COMMAND_SEND,
    COMMAND_RECV,
    COMMAND_PUT,
    COMMAND_GET,
    COMMAND_LOAD,
    COMMAND_SAVE,
    COMMAND_RM,
    COMMAND_LS,
    COMMAND_TOP,
    COMMAND_METRICS,
    COMMAND_EVICT,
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
    const char *variant;
    const char *keeper;
    const char *directory;
    const char *allowed_users;
    const char *measures;
    const char *mend;
    const char *profile;
    char **program; /* with its arguments, ended by NULL */
    int device;
    int64_t timeout_ms;
    int64_t ttl_ms;
    int64_t interval_ms;
    int64_t evict_after_ms;
    uint64_t pid;
    uint64_t reader_id;
    uint64_t count; /* of frames, or of the updates of `top` */
    uint64_t frame_bytes;
    uint64_t slots;
    uint64_t readers;
    bool json;
    bool is_paced;
    bool is_latest;
    bool follows;
    bool detaches;
    bool replaces;
    bool lists_measures;
    bool is_quick;
    bool prints_environment;
    bool is_child; /* `demo`, `run` or `bench` started this process, to do a part of its work */
} command_arguments;

extern command_arguments given;

/* The values of `run --mend` and of CUSHARE_MEND. */
#define MEND_CHOICES "all ipc torch none"

#endif
