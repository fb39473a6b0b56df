/* A context whose segments a backend imports. The library asks on its own thread, but a queue or
 * an OpenGL context is the application's, so each request waits there as an errand. */
#ifndef CS_GFX_IMPORTER_H
#define CS_GFX_IMPORTER_H

#include "graphics/backend.h"

typedef struct cs_gfx_importer cs_gfx_importer;

/* `options` are the caller's own copy. */
cushare_status cs_gfx_importer_create(cs_gfx_backend *backend, cushare_context_options *options,
                                      cs_gfx_importer **importer);
/* After every handle of the context has closed. NULL does nothing. */
void cs_gfx_importer_destroy(cs_gfx_importer *importer);
cushare_context *cs_gfx_importer_context(const cs_gfx_importer *importer);

/* Runs the errands that wait. The next one interrupts the context, until this is called again. */
void cs_gfx_importer_serve(cs_gfx_importer *importer);
/* Calls `work` on another thread, uninterrupted, and runs errands until it returns. */
cushare_status cs_gfx_importer_serve_during(cs_gfx_importer *importer,
                                            cushare_status (*work)(void *argument), void *argument);
/* Fails every errand from now on, so that a close does not wait for one. */
void cs_gfx_importer_stop(cs_gfx_importer *importer);

/* Where the frame lies in the backend's terms. */
cushare_status cs_gfx_importer_get_span(cs_gfx_importer *importer, cushare_frame *frame,
                                        cs_gfx_span *span);

#endif
