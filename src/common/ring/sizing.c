#include "ring/sizing.h"

/* A GPU takes about 140 us to switch between processes, and with more slots more frames share one
 * switch. On the host, more slots only cost cache misses. */
#define DEVICE_BUDGET (256 * CS_MIB)
#define HOST_BUDGET (32 * CS_MIB)

enum { FEWEST_DEFAULT_SLOTS = 2, MOST_DEFAULT_SLOTS = 32 };

uint64_t cs_ring_grown(uint64_t size, uint64_t wanted, uint64_t cap) {
    /* By half at least, so that slowly growing frames do not reallocate each time. */
    return wanted > size ? cs_min(cs_max(wanted, size + size / 2), cap) : size;
}

cs_ring_segment_shape cs_ring_shape(const cs_ring_plan *plan, bool is_on_device,
                                    const cs_ring_needs *needs) {
    uint64_t stride = cs_max(plan->stride, needs->stride);
    cs_ring_segment_shape next = {
        .stride = cs_round_up(stride, CS_ALIGNMENT),
        .description_stride =
            cs_max(plan->description_stride, cs_round_up(needs->description_stride, 64))};
    uint32_t reserved = needs->slots;
    uint64_t fitting = (is_on_device ? DEVICE_BUDGET : HOST_BUDGET) / cs_max(next.stride, 1);
    uint64_t slots = plan->slots;
    if (slots == 0) {
        slots = cs_max(FEWEST_DEFAULT_SLOTS, cs_min(fitting, MOST_DEFAULT_SLOTS));
    }
    if (reserved > slots) {
        /* Room for more readers, where that is cheap, since all of them import each segment. */
        slots = cs_max(reserved,
                       cs_min(reserved > MOST_DEFAULT_SLOTS ? 2 * (uint64_t)reserved : 0, fitting));
    }
    next.slots = (uint32_t)cs_min(slots, plan->max_slots);
    return next;
}
