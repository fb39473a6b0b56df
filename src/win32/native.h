/* Functions of ntdll.dll, which are looked up so that users need not link its import library. */
#ifndef CS_WIN32_NATIVE_H
#define CS_WIN32_NATIVE_H

#include "system.h"

typedef struct cs_win_natives {
    cs_os_function open_directory;
    cs_os_function query_directory;
    cs_os_function query_event;
    cs_os_function query_section;
    cs_os_function query_semaphore;
    cs_os_function is_shutting_down;
    bool is_wine;
} cs_win_natives;

/* The first call finds them all, and cs_os_fork_watch() makes it. A lookup can need the loader's
 * lock, so one on a library thread would deadlock with a DllMain that waits for that thread. */
const cs_win_natives *cs_win_native(void);

#endif
