/* A second process of this program. The two exchange JSON objects, one a line, over the child's
 * stdin and stdout. Its stderr is the parent's. */
#ifndef TOOL_CHILD_H
#define TOOL_CHILD_H

#include "shared/support.h"

#include <cjson/cJSON.h>

typedef struct tool_child tool_child;

/* `arguments` (NULL-ended, at most 30) follow the program's path. `environment` is as for
 * cs_os_process_start(). */
cushare_status tool_child_start(const char *const *arguments, const char *const *environment,
                                tool_child **child);
/* Sends the message and deletes it. CUSHARE_PEER_LOST if the child has ended. */
cushare_status tool_child_send(tool_child *child, cJSON *message);
/* Waits for a message, which the caller deletes. CUSHARE_TIMEOUT at the deadline, and
 * CUSHARE_PEER_LOST if the child ended first. Lines that are not JSON objects are skipped. */
cushare_status tool_child_receive(tool_child *child, uint64_t deadline, cJSON **message);
/* Tells the child that no more messages will come, without waiting. */
void tool_child_dismiss(tool_child *child);
/* Dismisses it, gives it until the deadline to exit, and then kills it. NULL does nothing. */
void tool_child_close(tool_child *child, uint64_t deadline);

/* This program's folder, with a separator at its end; empty if unknown. */
void tool_program_folder(char *folder, size_t size);
/* Runs another program to its end, and gives the JSON that it printed, whatever its exit code. */
cushare_status tool_program_report(const char *const *argv, uint64_t deadline, cJSON **report);

/* In the child: waits for the parent's next message, which the caller deletes; NULL after the
 * last. From the first call on, the process is ended a few seconds after its parent goes or
 * dismisses it, even if it is stuck in the driver. */
cJSON *tool_parent_receive(void);
/* In the child: sends the message and deletes it. */
void tool_parent_send(cJSON *message);

/* A channel name that no other run uses: `prefix`, a dash and random digits. */
void tool_unique_name(char *name, size_t size, const char *prefix);

#endif
