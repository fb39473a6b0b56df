/* Finishes jobs in order, each once the GPU has reached its fence. A thread does that, or for a
 * backend that is bound to the application's thread, cs_gfx_finisher_wait(). */
#ifndef CS_GFX_FINISHER_H
#define CS_GFX_FINISHER_H

#include "graphics/backend.h"

typedef struct cs_gfx_finisher cs_gfx_finisher;

typedef struct cs_gfx_job {
    void *fence;
    /* `waited` is the fence's result. The first failure that this returns is kept. */
    cushare_status (*finish)(struct cs_gfx_job *job, cushare_status waited);
    uint64_t number; /* from 1; the finisher sets it */
    struct cs_gfx_job *next;
} cs_gfx_job;

cushare_status cs_gfx_finisher_create(cs_gfx_backend *backend, cs_gfx_finisher **finisher);
/* Jobs that are left never finish. NULL does nothing. */
void cs_gfx_finisher_destroy(cs_gfx_finisher *finisher);

void cs_gfx_finisher_add(cs_gfx_finisher *finisher, cs_gfx_job *job);
/* The numbers of the last job that was added, and of the last that has finished. */
uint64_t cs_gfx_finisher_added(const cs_gfx_finisher *finisher);
uint64_t cs_gfx_finisher_finished(cs_gfx_finisher *finisher);
/* False if job `number` has not finished by the deadline. */
bool cs_gfx_finisher_wait(cs_gfx_finisher *finisher, uint64_t number, uint64_t deadline);
/* The failure that was kept, if any. */
cushare_status cs_gfx_finisher_check(cs_gfx_finisher *finisher);

#endif
