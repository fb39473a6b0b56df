/* What a writer, reader or buffer offers to cushare_wait_any() and to event loops. */
#ifndef CS_WAITABLE_H
#define CS_WAITABLE_H

#include "runtime/wait.h"

/* The waiter's check must take nothing, and change nothing visible. */
cushare_status cs_waitable_create(const cs_waiter *waiter, cushare_waitable **waitable);
/* Atomic. Until a process has made a pollable, a refresh does nothing, and can be left out. */
extern uint32_t cs_has_pollables;
/* With the lock held, after taking what made it ready. */
void cs_waitable_refresh(cushare_waitable *waitable);
/* Without the lock. Afterwards the check is never called again. */
void cs_waitable_close(cushare_waitable *waitable);
/* It is closed, never handed out, or NULL. */
void cs_waitable_destroy(cushare_waitable *waitable);

#endif
