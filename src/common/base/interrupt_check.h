/* The calling thread's cushare_interrupt_check. Call these with no lock held. */
#ifndef CS_INTERRUPT_CHECK_H
#define CS_INTERRUPT_CHECK_H

#include "base/status.h"

/* When a wait that began at `now` must next wake to ask; CS_NEVER if the thread has no check. */
uint64_t cs_interrupt_check_due(uint64_t now);
/* Asks, if that is due. Fails with CUSHARE_INTERRUPTED. */
cushare_status cs_interrupt_check_ask(uint64_t now);

#endif
