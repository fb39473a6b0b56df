/* Reaching a segment's memory: by the best transport that needs no copy, or else for staging. Each
 * way is imported and verified once in a context. Call these with the lock held, which they let go
 * of meanwhile, and with the CUDA context current. */
#ifndef CS_IMPORT_H
#define CS_IMPORT_H

#include "share/segment.h"

typedef struct cs_import_options {
    cs_policy policy;
    cs_protection protection;
    cs_remote *owner; /* the segment's owner, or NULL if that is not at hand */
    bool reports;     /* the owner is to check an echo, and to learn how its kind of memory fared */
    uint64_t deadline;
} cs_import_options;

/* Gives NULL if no transport works, with the reason against each in `reasons`. */
cushare_status cs_import_zero_copy(cs_segment *segment, const cs_import_options *options,
                                   cs_reasons *reasons, const cs_import **import);
/* Whether the policies allow staging. If not, it adds the reason. */
bool cs_import_may_stage(const cs_segment *segment, const cs_import_options *options,
                         cs_reasons *reasons);
/* Maps a segment on the host, and pins it if the context is on a GPU. */
cushare_status cs_import_for_staging(cs_segment *segment, cs_protection protection,
                                     const cs_import **import);
/* The same if that has been done; else NULL. It keeps the lock. */
const cs_import *cs_import_find_staged(const cs_segment *segment, cs_protection protection);

/* On the setup worker: the owner's answers to "verify" and "fetch_piece". */
cushare_status cs_import_serve_verify(cs_remote *remote, uint64_t number, cs_message *message);
cushare_status cs_import_serve_piece(cs_remote *remote, uint64_t number, cs_message *message);

#endif
