/* One plane of a frame's image, as a texture. */
#ifndef CS_GFX_PLANE_H
#define CS_GFX_PLANE_H

#include "graphics/frame.h"

typedef enum cs_gfx_texel {
    CS_GFX_R8,
    CS_GFX_RG8,
    CS_GFX_R16,
    CS_GFX_RG16,
    CS_GFX_RGB8,
    CS_GFX_BGR8,
    CS_GFX_RGBA8,
    CS_GFX_BGRA8
} cs_gfx_texel;

typedef struct cs_gfx_plane {
    const cs_gfx_view *view;
    cs_gfx_texel texel;
    uint32_t texel_bytes;
    uint32_t width; /* in texels */
    uint32_t height;
    uint64_t offset; /* in the view's buffer */
    uint64_t pitch;
} cs_gfx_plane;

cushare_status cs_gfx_plane_find(const cs_gfx_frame *frame, uint32_t index, cs_gfx_plane *plane);
/* Whether it can be copied to or from a texture of this size. */
cushare_status cs_gfx_plane_check_copy(const cs_gfx_plane *plane, bool is_into_frame,
                                       uint32_t width, uint32_t height);

#endif
