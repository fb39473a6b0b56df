/* What the commands that move data have in common: options, the summary and the way they end. */
#ifndef TOOL_TRANSFER_H
#define TOOL_TRANSFER_H

#include "frame_input.h"
#include "shared/endpoint.h"

/* The metadata of every frame of a `cushare send` that waited for its readers. It tells a
 * receiver that comes late that the start was meant for it too. */
#define TRANSFER_WHOLE_STREAM "cushare send: whole stream"

typedef struct transfer {
    const char *name;
    int device;
    int64_t timeout_ms;
    bool json;
    bool is_receiver;
    tool_endpoint endpoint;
    cushare_connection connection;
    uint64_t frames;
    uint64_t bytes;
    uint64_t started_ns; /* 0 until the two sides have met */
    uint64_t ended_ns;
    tool_failure failure;
} transfer;

transfer transfer_from_arguments(void);

/* Takes the value of --format, or NULL. `format` is what --video has chosen, if anything. */
cushare_status transfer_choose_format(const char *name, frame_format *format);

/* Starts the clock. From here on, a wait gets at least a second. */
void transfer_start(transfer *run);
/* Stops the clock and keeps the outcome, with the thread's message. */
void transfer_stop(transfer *run, cushare_status status);

/* Writes why the transport is not the best one, or nothing if it is. */
void transfer_reason(const transfer *run, char *text, size_t size);
/* The summary as JSON, for the caller to add to and delete. */
cJSON *transfer_json(const transfer *run);
/* Writes text such as "3 frames, 2.5 MiB in 0.01 s (262 MB/s)". */
void transfer_totals(const transfer *run, char *text, size_t size);
/* Prints the summary, and the failure if there was one, on stderr. `extra_key` counts something
 * more in the JSON. Returns the exit code. */
int transfer_report(const transfer *run, const char *verb, const char *extra_key, uint64_t extra);

/* As tool_exit_code(), for a command that shows progress and catches interrupts. */
int transfer_exit_code(cushare_status status);
/* Returns `exit_code`, unless Ctrl-C was pressed: then the process ends as shells expect. */
int transfer_exit(int exit_code);

#endif
