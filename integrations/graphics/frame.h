/* A core frame as a graphics API reaches it: in place, or through a copy in the API's own memory.
 * One of these serves many loans, and so keeps its fence and that memory. */
#ifndef CS_GFX_FRAME_H
#define CS_GFX_FRAME_H

#include "graphics/finisher.h"
#include "graphics/importer.h"

typedef struct cs_gfx_frame cs_gfx_frame;

/* What one reader's or writer's frames have in common. */
typedef struct cs_gfx_lender {
    cs_gfx_backend *backend;
    cs_gfx_importer *importer;
    cs_gfx_finisher *finisher;
    bool is_writer;
    bool may_copy;
} cs_gfx_lender;

typedef struct cs_gfx_view {
    cs_gfx_backend *backend;
    cushare_frame *core;
    cs_gfx_span span;
    const cushare_image *image;
    const char *why_copied; /* NULL if `span` is the frame's own memory */
    bool is_writable;
} cs_gfx_view;

/* `lender` outlives the frame. */
cushare_status cs_gfx_frame_create(const cs_gfx_lender *lender, cs_gfx_frame **frame);
void cs_gfx_frame_destroy(cs_gfx_frame *frame);
bool cs_gfx_frame_is_lent(const cs_gfx_frame *frame);
/* Neither lent, nor still waiting for the GPU. */
bool cs_gfx_frame_is_idle(const cs_gfx_frame *frame);

/* Takes `core`, and releases it on failure. */
cushare_status cs_gfx_frame_lend(cs_gfx_frame *frame, cushare_frame *core);
/* These three check the application's argument. */
cushare_status cs_gfx_frame_get_view(const cs_gfx_frame *frame, const cs_gfx_view **view);
cushare_status cs_gfx_frame_publish(cs_gfx_frame *frame);
cushare_status cs_gfx_frame_release(cs_gfx_frame *frame);

#endif
