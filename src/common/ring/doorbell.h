/* The doorbell of the process at a ring's other end. */
#ifndef CS_DOORBELL_H
#define CS_DOORBELL_H

#include "platform.h"
#include "ring/ring.h"

typedef struct cs_peer_doorbell {
    cs_handle handle;
    uint32_t answered_arming;
    cs_activity_page *activity; /* NULL unless the peer reads many writers */
    uint32_t activity_index;
} cs_peer_doorbell;

/* Takes over a handle from a message, if it is a doorbell. A peer that polls sends none. */
static inline cushare_status cs_peer_doorbell_adopt(cs_peer_doorbell *doorbell, cs_handle *handle) {
    CS_TRY(*handle == CS_NO_HANDLE ? CUSHARE_OK : cs_os_doorbell_check(*handle));
    doorbell->handle = *handle;
    *handle = CS_NO_HANDLE;
    return CUSHARE_OK;
}

/* After cs_bell_prepare(). `signals` are the peer's. */
static inline void cs_peer_doorbell_ring(cs_peer_doorbell *doorbell, const cs_signals *signals) {
    if (doorbell->handle != CS_NO_HANDLE && cs_bell_is_due(signals, &doorbell->answered_arming)) {
        if (doorbell->activity) {
            cs_activity_set(doorbell->activity, doorbell->activity_index);
        }
        cs_os_doorbell_ring(doorbell->handle);
    }
}

#endif
