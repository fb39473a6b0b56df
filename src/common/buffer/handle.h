/* A buffer handle: some bytes of a range, and for a buffer with versions its own access to them.
 *
 * Call these with the lock held. Those that take options, a stream or a timeout need the CUDA
 * context to be current, and may let go of the lock meanwhile. */
#ifndef CS_HANDLE_H
#define CS_HANDLE_H

#include "buffer/access.h"

/* The part that never changes. */
struct cushare_buffer {
    cushare_context *context;
    cs_sharing *sharing;
    cs_range *range;
    uint64_t offset; /* within the range */
    uint64_t bytes;
    char *data; /* NULL if it is hold-only */
    cushare_waitable *waitable;
};

typedef struct cs_handle_options {
    cs_policy policy;
    cs_protection protection;
    bool is_hold_only;
    bool is_creator;
    bool takes_over;
    uint64_t offset;
    uint64_t bytes;
    uint64_t deadline;
    const char *name; /* that it is opened by, or NULL */
} cs_handle_options;

/* Whether a handle with these options needs a new membership of the range's versions. */
bool cs_buffer_must_join(cs_range *range, const cs_handle_options *options);
/* Makes that from what the home has given, or with 0 without a home. The range owns it. */
cushare_status cs_buffer_join(cs_range *range, uint32_t member, const cs_handle_options *options);
/* Makes a handle, which is a user of the context. */
cushare_status cs_buffer_open(cs_range *range, const cs_handle_options *options,
                              cushare_buffer **buffer);
/* Makes a handle that only keeps the other's memory mapped. */
cushare_status cs_buffer_keep_mapped(const cushare_buffer *buffer, cushare_buffer **kept);

/* A call on a handle lies between a ref and an unref. */
void cs_buffer_ref(cushare_buffer *buffer);
/* If this returns true the handle has gone, with the caller's work on it taken to be on the
 * release's stream. The caller then removes a user from the context, without the lock. */
bool cs_buffer_unref(cushare_buffer *buffer, const cs_release *release);
/* Ends its waits. The caller has closed its waitable, and then drops a reference. */
void cs_buffer_close(cushare_buffer *buffer);
cushare_status cs_buffer_check_open(const cushare_buffer *buffer);
/* Changes the counts of its ordinary tickets, which may outlast it. */
void cs_buffer_count_tickets(cushare_buffer *buffer, int all, int being_opened);

cushare_status cs_buffer_acquire(cushare_buffer *buffer, cushare_access kind, uint64_t min_version,
                                 uint64_t deadline);
cushare_status cs_buffer_release(cushare_buffer *buffer, const cs_release *release);
cushare_status cs_buffer_discard(cushare_buffer *buffer, const cs_release *release);
bool cs_buffer_is_reading(const cushare_buffer *buffer);
/* If a call failed because the CUDA context has, the other members are told. Gives `status` back.
 */
cushare_status cs_buffer_note_failure(cushare_buffer *buffer, cushare_status status);

cushare_status cs_buffer_check_shareable(const cushare_buffer *buffer);
/* Whether it made a durable buffer or took one over, so that a keeper is to serve its names. */
bool cs_buffer_has_durable_names(const cushare_buffer *buffer);
/* Readies the buffer to be opened without its creator, as a ticket with these flags may be. */
cushare_status cs_buffer_secure(cushare_buffer *buffer, uint32_t ticket_flags, uint64_t deadline);
cushare_status cs_buffer_wait_unshared(cushare_buffer *buffer, uint64_t deadline);

void cs_buffer_get_info(const cushare_buffer *buffer, cushare_buffer_info *info);
void cs_buffer_describe(const cushare_buffer *buffer, cushare_connection *connection);
/* The membership of a handle in the writer's context. */
cushare_status cs_buffer_get_writers_versions(const cushare_buffer *buffer, cs_versions **versions);

#endif
