/* Doorbells. The slot state machine is in state.c. */
#include "ring/ring.h"

void cs_bell_arm(cs_signals *own, uint32_t *armings) {
    *armings = *armings == UINT32_MAX ? 1 : *armings + 1;
    cs_store32(&own->armed, *armings);
    cs_memory_barrier();
}

void cs_bell_disarm(cs_signals *own) {
    cs_store32(&own->armed, 0);
}

void cs_bell_prepare(void) {
    cs_memory_barrier();
}

bool cs_bell_is_due(const cs_signals *peer, uint32_t *answered) {
    uint32_t armed = cs_load32(&peer->armed);
    if (armed == 0 || armed == *answered) {
        return false;
    }
    *answered = armed;
    return true;
}

void cs_activity_set(cs_activity_page *page, uint32_t index) {
    cs_store32(&page->writers[index], 1);
    cs_store32(&page->groups[index / CS_ACTIVITY_GROUP_SIZE], 1);
}
