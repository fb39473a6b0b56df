/* The library's thread pool, which waits for kernel objects and timers. */
#ifndef CS_WIN32_POOL_H
#define CS_WIN32_POOL_H

#include "system.h"

/* Where waits and timers call back: one thread of the library's own, which an application that
 * fills the process's pool cannot hold up. It ends when idle. Callbacks must not block. */
PTP_CALLBACK_ENVIRON cs_win_pool(void);

typedef struct cs_win_wait cs_win_wait;

cushare_status cs_win_wait_open(void (*ready)(void *argument), void *argument, cs_win_wait **wait);
/* Calls `ready` once, when `object` is signalled or the time is up. */
void cs_win_wait_arm(cs_win_wait *wait, HANDLE object, DWORD timeout_ms);
/* `ready` may be called until this returns. After that the object may be closed. */
void cs_win_wait_close(cs_win_wait *wait);

#endif
