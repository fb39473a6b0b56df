/* What a member does while the application is elsewhere, and for others. Call these with the lock
 * held. */
#ifndef CS_UPKEEP_H
#define CS_UPKEEP_H

#include "buffer/access.h"

/* The member's job, which takes the lock itself. */
void cs_upkeep_run(cs_job *job);
/* After a handle has closed: frees the unused views, and keeps the membership, until the GPU is
 * done with them. */
void cs_upkeep_drain(cs_versions *versions);
/* Fails the member if its CUDA context has failed. It lets go of the lock meanwhile. */
void cs_upkeep_check_health(cs_versions *versions);
/* Waits until the newest version, and its host copy if one is needed, would outlive the writer.
 * `view` may be NULL. It needs the CUDA context to be current. */
cushare_status cs_upkeep_secure(cs_versions *versions, const cs_view *view, uint32_t ticket_flags,
                                uint64_t deadline);

/* For a writer that has the lock on writing, and has found no copy free: marks the readers that are
 * in its way, and logs them once. Gives the time at which it should be called again. */
uint64_t cs_upkeep_note_stall(cs_versions *versions);
void cs_upkeep_end_stall(cs_versions *versions);

/* In the writer's context: describes or evicts another member that reads versions. */
cushare_status cs_upkeep_describe_reader(const cs_versions *versions, uint32_t index,
                                         cushare_connection *connection);
cushare_status cs_upkeep_evict(cs_versions *versions, uint64_t id);

#endif
