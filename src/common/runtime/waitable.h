/* What a writer, reader or buffer offers to cushare_wait_any() and to event loops. */
#ifndef CS_WAITABLE_H
#define CS_WAITABLE_H

#include "runtime/wait.h"

struct cushare_waitable {
    cs_waiter waiter; /* a pattern: its check must take nothing, and change nothing visible */
    uint32_t callers; /* threads in cushare_wait_any(), which a close waits for */
    /* Under the monitor's lock. */
    cs_handle pollable;
    bool is_signalled;
    bool is_closed;
    cs_list watched; /* under the watcher's lock */
};

void cs_waitable_init(cushare_waitable *waitable, const cs_waiter *pattern);
/* Without the lock. Afterwards the check is never called again. */
void cs_waitable_close(cushare_waitable *waitable);

void cs_waitable_lower_if_spent(cushare_waitable *waitable);

/* With the lock held, after taking what made it ready. */
static inline void cs_waitable_refresh(cushare_waitable *waitable) {
    if (waitable->is_signalled) {
        cs_waitable_lower_if_spent(waitable);
    }
}

#endif
