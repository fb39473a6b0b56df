/* Making buffers. Call these with the lock held and the CUDA context current. */
#ifndef CS_CREATE_H
#define CS_CREATE_H

#include "buffer/handle.h"
#include "share/pool.h"

typedef enum cs_origin { CS_FROM_NEW_MEMORY, CS_FROM_POOL, CS_FROM_CALLER } cs_origin;

typedef struct cs_buffer_plan {
    cs_origin origin;
    cushare_pool *pool;
    char *data; /* the caller's memory, or for an export what is to be copied */
    uint64_t bytes;
    uint32_t flags; /* the application's, and CS_RANGE_EXPORTED */
    uint32_t max_copies;
    uint32_t transports;
    const cushare_description *description;
    const char *keeper;
    void *stream; /* for an export */
    uint64_t deadline;
} cs_buffer_plan;

/* *buffer may be set also after a failure, and must then be closed. */
cushare_status cs_buffer_create(cs_sharing *sharing, const cs_buffer_plan *plan,
                                cushare_buffer **buffer);

#endif
