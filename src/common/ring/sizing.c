#include "ring/sizing.h"

/* Slots let frames share one of the GPU's 140 us turns. On the host they only cost cache. */
#define DEVICE_BUDGET (256 * CS_MIB)
#define HOST_BUDGET (32 * CS_MIB)

enum { FEWEST_DEFAULT_SLOTS = 2, MOST_DEFAULT_SLOTS = 32 };

static uint64_t next_stride(const cs_ring_plan *plan, const cs_segment_shape *current,
                            uint64_t bytes) {
    uint64_t stride = current ? current->stride : bytes;
    if (bytes > stride) {
        /* By half at least, so that slowly growing frames do not reallocate each time. */
        stride = cs_min(cs_max(bytes, stride + stride / 2), plan->max_stride);
    }
    return plan->policy.traits & CS_TRAIT_BUFFER ? stride : cs_round_up(stride, CS_ALIGNMENT);
}

cs_segment_shape cs_ring_next_shape(const cs_ring_plan *plan, bool is_on_device,
                                    const cs_segment_shape *current, uint64_t bytes,
                                    uint32_t reserved) {
    cs_segment_shape next = {.id = current ? current->id + 1 : 1,
                             .stride = next_stride(plan, current, bytes),
                             .description_stride = plan->description_stride};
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
    next.slots = (uint32_t)cs_min(slots, CUSHARE_MAX_SLOTS);
    return next;
}
