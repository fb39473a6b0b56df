/* What the host needs of the operating system. */
#ifndef PLUGIN_OS_H
#define PLUGIN_OS_H

#include "plugin.h"

#include <stdbool.h>

/* Ends the test with `what` unless `condition` holds. */
void require(bool condition, const char *what);

/* Its symbols are offered to whatever is loaded later, where the system can do that. */
void *os_load(const char *path);
const plugin_calls *os_calls(void *module);
void os_unload(void *module);
/* Whether any module whose file name has this text is in memory. It asks the loader for nothing. */
bool os_is_mapped(const char *file_name);

/* Has the next plug-in use the library while it loads. False where no thread can run then. */
bool os_work_while_loading(const char *channel);
/* Runs `work` on a new thread, and waits until that has ended. */
void os_on_thread(void (*work)(void));
/* Does what would reach a handler that an unloaded plug-in had left with the system. */
void os_call_handlers(void);
void os_pause(void);
unsigned long os_process_id(void);

#endif
