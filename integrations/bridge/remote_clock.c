#include "remote_clock.h"

#include <cushare/cushare.h>

/* Two machines' clocks are taken to drift apart by less than one part in this many. */
enum { DRIFT = 10000 };

/* The message that waited least gives the best offset, so a backlog moves no time. */
void remote_clock_observe(remote_clock *self, uint64_t sent_ns) {
    uint64_t now = cushare_now_ns();
    uint64_t seen = now - sent_ns;
    uint64_t most = self->offset + (now - self->observed_at) / DRIFT;
    self->offset = self->observed_at && (int64_t)(seen - most) > 0 ? most : seen;
    self->observed_at = now;
}

uint64_t remote_clock_stamp(remote_clock *self, uint64_t remote_ns) {
    /* A frame can be older than this machine's clock. */
    uint64_t local_ns = (int64_t)(remote_ns + self->offset) > 0 ? remote_ns + self->offset : 1;
    if (remote_ns >= self->last_remote_ns && local_ns < self->last_local_ns) {
        local_ns = self->last_local_ns;
    }
    self->last_remote_ns = remote_ns;
    self->last_local_ns = local_ns;
    return local_ns;
}
