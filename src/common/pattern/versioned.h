/* Versions: one handle's access to a buffer, which is a ring of one slot. Call these with no lock
 * held, and those that acquire with the CUDA context current. */
#ifndef CS_VERSIONED_H
#define CS_VERSIONED_H

#include "ring/consumer.h"
#include "ring/producer.h"
#include "runtime/waitable.h"

typedef struct cs_access cs_access;

/* Version 0 is the ring's first frame. */
static inline uint64_t cs_version_of(uint64_t sequence) {
    return sequence ? sequence - 1 : 0;
}

/* For the handle that made the buffer, `writer` is set and `reader` NULL; for any other, the other
 * way round. It binds the waitable, and all three must outlive it. */
cushare_status cs_access_create(cs_producer *writer, cs_consumer *reader,
                                cushare_waitable *waitable, cs_access **access);
/* Ends the waits that are under way. */
void cs_access_close(cs_access *access);
/* Once no call is under way. A read ends when the whole CUDA context has caught up. Takes NULL. */
void cs_access_destroy(cs_access *access);

/* `reader` is the same at every call. */
cushare_status cs_access_read(cs_access *access, cs_consumer *reader, uint64_t min_version,
                              int64_t timeout_ms);
cushare_status cs_access_write(cs_access *access, int64_t timeout_ms);
cushare_status cs_access_release(cs_access *access, void *stream);
cushare_status cs_access_discard(cs_access *access, void *stream);

/* These two take NULL. The sequence number is 0 unless it is reading. */
bool cs_access_is_acquired(const cs_access *access);
uint64_t cs_access_sequence(const cs_access *access);

#endif
