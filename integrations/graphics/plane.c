#include "graphics/plane.h"

#include "graphics/failure.h"

static cushare_status find_texel(cushare_pixel_format format, uint32_t index, cs_gfx_texel *texel) {
    switch (format) {
    case CUSHARE_PIXEL_NV12:
    case CUSHARE_PIXEL_NV21:
        *texel = index == 0 ? CS_GFX_R8 : CS_GFX_RG8;
        return CUSHARE_OK;
    case CUSHARE_PIXEL_P010:
    case CUSHARE_PIXEL_P016:
        *texel = index == 0 ? CS_GFX_R16 : CS_GFX_RG16;
        return CUSHARE_OK;
    case CUSHARE_PIXEL_I420:
    case CUSHARE_PIXEL_I422:
    case CUSHARE_PIXEL_I444:
    case CUSHARE_PIXEL_I411:
    case CUSHARE_PIXEL_I440:
    case CUSHARE_PIXEL_A444:
    case CUSHARE_PIXEL_GRAY8:
        *texel = CS_GFX_R8;
        return CUSHARE_OK;
    case CUSHARE_PIXEL_I420_10:
    case CUSHARE_PIXEL_I420_9:
    case CUSHARE_PIXEL_I420_12:
    case CUSHARE_PIXEL_I420_14:
    case CUSHARE_PIXEL_I420_16:
    case CUSHARE_PIXEL_I422_9:
    case CUSHARE_PIXEL_I422_10:
    case CUSHARE_PIXEL_I422_12:
    case CUSHARE_PIXEL_I422_14:
    case CUSHARE_PIXEL_I422_16:
    case CUSHARE_PIXEL_I444_9:
    case CUSHARE_PIXEL_I444_10:
    case CUSHARE_PIXEL_I444_12:
    case CUSHARE_PIXEL_I444_14:
    case CUSHARE_PIXEL_I444_16:
    case CUSHARE_PIXEL_GRAY9:
    case CUSHARE_PIXEL_GRAY10:
    case CUSHARE_PIXEL_GRAY12:
    case CUSHARE_PIXEL_GRAY16:
        *texel = CS_GFX_R16;
        return CUSHARE_OK;
    case CUSHARE_PIXEL_RGB:
        *texel = CS_GFX_RGB8;
        return CUSHARE_OK;
    case CUSHARE_PIXEL_BGR:
        *texel = CS_GFX_BGR8;
        return CUSHARE_OK;
    case CUSHARE_PIXEL_YUY2:
    case CUSHARE_PIXEL_UYVY:
    case CUSHARE_PIXEL_RGBA:
    case CUSHARE_PIXEL_RGBX:
        *texel = CS_GFX_RGBA8;
        return CUSHARE_OK;
    case CUSHARE_PIXEL_BGRA:
    case CUSHARE_PIXEL_BGRX:
        *texel = CS_GFX_BGRA8;
        return CUSHARE_OK;
    }
    return cs_gfx_fail(CUSHARE_INVALID_ARGUMENT,
                       "the pixel format 0x%08x is newer than this cushare; upgrade it",
                       (unsigned)format);
}

cushare_status cs_gfx_plane_find(const cs_gfx_frame *frame, uint32_t index, cs_gfx_plane *plane) {
    static const uint32_t texel_bytes[] = {
        [CS_GFX_R8] = 1,   [CS_GFX_RG8] = 2,  [CS_GFX_R16] = 2,   [CS_GFX_RG16] = 4,
        [CS_GFX_RGB8] = 3, [CS_GFX_BGR8] = 3, [CS_GFX_RGBA8] = 4, [CS_GFX_BGRA8] = 4};
    CS_GFX_TRY(cs_gfx_frame_get_view(frame, &plane->view));
    const cushare_image *image = plane->view->image;
    if (!image) {
        return cs_gfx_fail(CUSHARE_INVALID_ARGUMENT,
                           "this frame holds no image; have its writer describe it as one, or use "
                           "the frame's buffer");
    }
    if (index >= image->plane_count) {
        return cs_gfx_fail(CUSHARE_INVALID_ARGUMENT, "%s has no plane %u; its last is %u",
                           cushare_pixel_format_name(image->format), index, image->plane_count - 1);
    }
    CS_GFX_TRY(find_texel(image->format, index, &plane->texel));
    plane->texel_bytes = texel_bytes[plane->texel];
    plane->width = image->planes[index].row_bytes / plane->texel_bytes;
    plane->height = image->planes[index].rows;
    plane->offset = plane->view->span.offset + image->planes[index].offset;
    plane->pitch = image->planes[index].pitch;
    return CUSHARE_OK;
}

cushare_status cs_gfx_plane_check_copy(const cs_gfx_plane *plane, bool is_into_frame,
                                       uint32_t width, uint32_t height) {
    if (is_into_frame && !plane->view->is_writable) {
        return cs_gfx_fail(CUSHARE_INVALID_STATE,
                           "a received frame is read-only; copy into one that was acquired");
    }
    if (width < plane->width || height < plane->height) {
        return cs_gfx_fail(CUSHARE_INVALID_ARGUMENT,
                           "the plane is %ux%u, but the texture only %ux%u; make a larger one",
                           plane->width, plane->height, width, height);
    }
    return CUSHARE_OK;
}
