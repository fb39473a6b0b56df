/* Moves the server's times to this machine's clock. */
#ifndef BRIDGE_REMOTE_CLOCK_H
#define BRIDGE_REMOTE_CLOCK_H

#include <stdint.h>

typedef struct remote_clock {
    uint64_t offset; /* modulo 2 to the 64 */
    uint64_t observed_at;
    uint64_t last_remote_ns;
    uint64_t last_local_ns;
} remote_clock;

/* Takes the server's time in a message that has just been read. */
void remote_clock_observe(remote_clock *self, uint64_t sent_ns);
/* Gives the local time for the next frame's stamp. Stamps that rise there rise here. */
uint64_t remote_clock_stamp(remote_clock *self, uint64_t remote_ns);

#endif
