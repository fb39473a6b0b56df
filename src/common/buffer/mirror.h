/* Mirrors: host copies of a buffer's device memory, for members that cannot import that. The writer
 * downloads each new version behind its own work. For a member that came late, it fills the mirror
 * in the background. Call these with the lock held. */
#ifndef CS_MIRROR_H
#define CS_MIRROR_H

#include "buffer/versions.h"

/* Whether the buffer's copies are in device memory that may be copied. */
bool cs_mirror_applies(const cs_range *range);
bool cs_mirror_is_wanted(const cs_versions *versions);
/* Whether a version that readers may take is neither in its mirror nor on its way there. */
bool cs_mirror_is_behind(const cs_versions *versions);

/* A member's wait for a mirror. Start with zeros. */
typedef struct cs_mirror_request {
    uint64_t asked_for; /* as CS_PLACED(), plus one */
    uint32_t failures;
} cs_mirror_request;

/* Asks for the mirror of a version, unless it has asked. Fails if that will not come. */
cushare_status cs_mirror_ask(cs_versions *versions, uint64_t placed, cs_mirror_request *request);

/* The rest need the CUDA context to be current, and may let go of the lock meanwhile. */

/* Makes a copy's mirror unless it is there, and maps it for writing. */
cushare_status cs_mirror_make(cs_versions *versions, uint32_t copy, const cs_import **import);
/* For the writer: fills the mirror of the newest version and, while that lands, of the one before.
 * False if it must try again soon. */
bool cs_mirror_fill(cs_versions *versions);
/* Says that this member needs mirrors, and waits until the newest version has one or cannot be read
 * now anyway. For CS_MIRROR_FOR_GOOD, its bytes must all be there. */
cushare_status cs_mirror_await(cs_versions *versions, cs_mirror_need need, uint64_t deadline);
/* With the creator gone the bytes never change again, so any member that maps them can copy them.
 * `data` is where, or NULL. */
cushare_status cs_mirror_take_snapshot(cs_versions *versions, const char *data);

#endif
