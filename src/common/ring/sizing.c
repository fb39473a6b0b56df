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

uint32_t cs_ring_cheap_slots(uint64_t stride) {
    return (uint32_t)cs_max(FEWEST_DEFAULT_SLOTS, cs_min(HOST_BUDGET / stride, CUSHARE_MAX_SLOTS));
}

cs_ring_segment_shape cs_ring_shape_after(const cs_ring_plan *plan,
                                          const cs_ring_segment_shape *current,
                                          const cs_ring_needs *needs, bool is_full) {
    cs_ring_needs grown = *needs;
    uint32_t slots = current->slots;
    bool is_costly = 2 * slots > cs_ring_cheap_slots(current->stride);
    /* Small frames that follow a large one must not each take a slot of its size. */
    if (!is_full || !is_costly || needs->stride > current->stride / 8) {
        grown.stride = cs_ring_grown(current->stride, needs->stride, plan->max_stride);
    }
    cs_ring_segment_shape next = cs_ring_shape(plan, false, &grown);
    uint32_t cheap = cs_ring_cheap_slots(next.stride);
    if (is_full && needs->stride <= current->stride) {
        slots += 2 * slots > cheap ? (slots + 1) / 2 : slots;
    } else if (next.stride > current->stride) {
        slots = (uint32_t)cs_min(slots, cheap);
    }
    next.slots = (uint32_t)cs_min(slots, plan->max_slots);
    return next;
}

void cs_ring_shape_place(cs_ring_segment_shape *next, const bool is_in_use[CUSHARE_MAX_SLOTS]) {
    uint32_t in_use = 0;
    for (uint32_t slot = 0; slot < CUSHARE_MAX_SLOTS; slot++) {
        in_use += is_in_use[slot];
    }
    /* A number that an older segment still uses leaves a new slot idle, which may cost too much. */
    if (in_use >= cs_ring_cheap_slots(next->stride)) {
        for (uint32_t slot = 0, run = 0; slot < CUSHARE_MAX_SLOTS; slot++) {
            run = is_in_use[slot] ? 0 : run + 1;
            if (run == next->slots) {
                next->first_slot = slot + 1 - run;
                return;
            }
        }
    }
    next->slots = (uint32_t)cs_max(next->slots, cs_min(in_use + 1, CUSHARE_MAX_SLOTS));
}
