/* A buffer handle: a range of a holding, with its own access and names. */
#ifndef CS_BUFFER_H
#define CS_BUFFER_H

#include "buffer/holding.h"
#include "runtime/waitable.h"

typedef enum cs_access_state { CS_UNACQUIRED, CS_CHANGING, CS_READING, CS_WRITING } cs_access_state;

struct cushare_buffer {
    cushare_context *context;
    cs_holding *holding;
    uint32_t references; /* the handle, calls under way, and releases that wait for the GPU */
    uint32_t is_closed;
    uint64_t offset;
    uint64_t bytes;
    bool is_creator;
    bool is_hold_only;
    cushare_waitable waitable;
    cs_list names; /* under the desk's lock */

    uint32_t state; /* a cs_access_state; whoever sets CS_CHANGING owns `reader` */
    cs_subscriber *reader;
    uint64_t acquired_sequence;
    /* Under the reader's lock. */
    cs_loan loan;
    uint64_t seen_sequence;
    uint32_t unfenced_releases;
    cs_job release_job;
};

/* The first half of making a handle, which can fail; the second half cannot. */
cushare_status cs_buffer_allocate(cushare_context *context, cushare_buffer **buffer);
/* Frees a handle, or NULL, that has no holding. */
void cs_buffer_discard(cushare_buffer *buffer);
/* Takes over the reference on the holding. Set the other fields first. */
void cs_buffer_bind(cushare_buffer *buffer, cs_holding *holding);

/* A public call on a handle lies between these two. */
cushare_status cs_buffer_begin_call(cushare_buffer *buffer);
void cs_buffer_unref(cushare_buffer *buffer);
cushare_status cs_buffer_check_open(const cushare_buffer *buffer);

/* access.c */
cs_waiter cs_buffer_waitable_pattern(cushare_buffer *buffer);
void cs_buffer_end_unfenced_reads(cs_job *job);
/* Ends the read once all work now queued in the CUDA context is done. */
void cs_buffer_end_read_later(cushare_buffer *buffer);

/* sharing.c */
void cs_buffer_close_names(cushare_buffer *buffer);

#endif
