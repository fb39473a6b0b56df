/* One timeout, spread over several waits. */
#ifndef CS_GFX_DEADLINE_H
#define CS_GFX_DEADLINE_H

#include <cushare/cushare.h>

#define CS_GFX_NEVER UINT64_MAX
#define CS_GFX_NS_PER_MS UINT64_C(1000000)

/* How long the GPU gets for work that a call without a timeout depends on. */
enum { CS_GFX_PATIENCE_MS = 10000 };

static inline uint64_t cs_gfx_deadline(int64_t timeout_ms) {
    return timeout_ms < 0 || timeout_ms > INT64_MAX / (int64_t)CS_GFX_NS_PER_MS
               ? CS_GFX_NEVER
               : cushare_now_ns() + (uint64_t)timeout_ms * CS_GFX_NS_PER_MS;
}

static inline int64_t cs_gfx_ms_left(uint64_t deadline) {
    uint64_t now = cushare_now_ns();
    return deadline == CS_GFX_NEVER ? CUSHARE_FOREVER
           : now >= deadline        ? 0
                                    : (int64_t)((deadline - now - 1) / CS_GFX_NS_PER_MS + 1);
}

/* The time left, but at most `limit_ms`. */
static inline uint64_t cs_gfx_slice_ns(uint64_t deadline, uint64_t limit_ms) {
    uint64_t now = cushare_now_ns();
    uint64_t left = now < deadline ? deadline - now : 0;
    return left < limit_ms * CS_GFX_NS_PER_MS ? left : limit_ms * CS_GFX_NS_PER_MS;
}

#endif
