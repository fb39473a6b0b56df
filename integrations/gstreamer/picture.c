#include "elements.h"

enum { RANGE_LIMITED = 1, RANGE_FULL = 2, ISO_UNSPECIFIED = 2 };

static const struct {
    GstVideoFormat theirs;
    cushare_pixel_format ours;
} formats[] = {
    {GST_VIDEO_FORMAT_NV12, CUSHARE_PIXEL_NV12},
    {GST_VIDEO_FORMAT_I420, CUSHARE_PIXEL_I420},
    {GST_VIDEO_FORMAT_NV21, CUSHARE_PIXEL_NV21},
    {GST_VIDEO_FORMAT_P010_10LE, CUSHARE_PIXEL_P010},
    {GST_VIDEO_FORMAT_P016_LE, CUSHARE_PIXEL_P016},
    {GST_VIDEO_FORMAT_I420_10LE, CUSHARE_PIXEL_I420_10},
    {GST_VIDEO_FORMAT_Y42B, CUSHARE_PIXEL_I422},
    {GST_VIDEO_FORMAT_Y444, CUSHARE_PIXEL_I444},
    {GST_VIDEO_FORMAT_YUY2, CUSHARE_PIXEL_YUY2},
    {GST_VIDEO_FORMAT_UYVY, CUSHARE_PIXEL_UYVY},
    {GST_VIDEO_FORMAT_RGB, CUSHARE_PIXEL_RGB},
    {GST_VIDEO_FORMAT_BGR, CUSHARE_PIXEL_BGR},
    {GST_VIDEO_FORMAT_RGBA, CUSHARE_PIXEL_RGBA},
    {GST_VIDEO_FORMAT_BGRA, CUSHARE_PIXEL_BGRA},
    {GST_VIDEO_FORMAT_RGBx, CUSHARE_PIXEL_RGBX},
    {GST_VIDEO_FORMAT_BGRx, CUSHARE_PIXEL_BGRX},
    {GST_VIDEO_FORMAT_GRAY8, CUSHARE_PIXEL_GRAY8},
    {GST_VIDEO_FORMAT_GRAY16_LE, CUSHARE_PIXEL_GRAY16},
};

/* By cushare_color's chroma_site. */
static const GstVideoChromaSite sites[] = {GST_VIDEO_CHROMA_SITE_UNKNOWN,
                                           GST_VIDEO_CHROMA_SITE_MPEG2, GST_VIDEO_CHROMA_SITE_JPEG,
                                           GST_VIDEO_CHROMA_SITE_COSITED};

GstCaps *picture_caps(void) {
    GstVideoFormat all[G_N_ELEMENTS(formats)];
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        all[i] = formats[i].theirs;
    }
    return gst_video_make_raw_caps(all, G_N_ELEMENTS(all));
}

static uint8_t known(guint iso) {
    return iso == ISO_UNSPECIFIED ? 0 : (uint8_t)iso;
}

void picture_from_info(cushare_image *image, const GstVideoInfo *info) {
    const GstVideoColorimetry *color = &info->colorimetry;
    *image =
        (cushare_image){.width = (uint32_t)info->width,
                        .height = (uint32_t)info->height,
                        .color = {known(gst_video_color_matrix_to_iso(color->matrix)),
                                  color->range == GST_VIDEO_COLOR_RANGE_0_255    ? RANGE_FULL
                                  : color->range == GST_VIDEO_COLOR_RANGE_16_235 ? RANGE_LIMITED
                                                                                 : 0,
                                  known(gst_video_transfer_function_to_iso(color->transfer)),
                                  known(gst_video_color_primaries_to_iso(color->primaries))},
                        .rate_numerator = (uint32_t)info->fps_n,
                        .rate_denominator = info->fps_n ? (uint32_t)info->fps_d : 0,
                        .aspect_numerator = (uint32_t)info->par_n,
                        .aspect_denominator = (uint32_t)info->par_d};
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        image->format =
            formats[i].theirs == GST_VIDEO_INFO_FORMAT(info) ? formats[i].ours : image->format;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(sites); i++) {
        image->color.chroma_site =
            sites[i] == info->chroma_site ? (uint8_t)i : image->color.chroma_site;
    }
}

static void take_color(const cushare_color *given, GstVideoInfo *info) {
    GstVideoColorimetry *color = &info->colorimetry;
    if (given->matrix && GST_VIDEO_INFO_IS_YUV(info)) {
        color->matrix = gst_video_color_matrix_from_iso(given->matrix);
    }
    if (given->range) {
        color->range =
            given->range == RANGE_FULL ? GST_VIDEO_COLOR_RANGE_0_255 : GST_VIDEO_COLOR_RANGE_16_235;
    }
    if (given->transfer) {
        color->transfer = gst_video_transfer_function_from_iso(given->transfer);
    }
    if (given->primaries) {
        color->primaries = gst_video_color_primaries_from_iso(given->primaries);
    }
    if (given->chroma_site && given->chroma_site < G_N_ELEMENTS(sites)) {
        info->chroma_site = sites[given->chroma_site];
    }
}

gboolean picture_to_info(const cushare_image *image, GstVideoInfo *info) {
    size_t i = 0;
    while (i < G_N_ELEMENTS(formats) && formats[i].ours != image->format) {
        i++;
    }
    gboolean is_interlaced =
        (image->flags & (CUSHARE_IMAGE_TOP_FIELD_FIRST | CUSHARE_IMAGE_BOTTOM_FIELD_FIRST)) != 0;
    /* An interlaced picture's planes are padded differently. */
    if (i == G_N_ELEMENTS(formats) ||
        !gst_video_info_set_interlaced_format(info, formats[i].theirs,
                                              is_interlaced ? GST_VIDEO_INTERLACE_MODE_INTERLEAVED
                                                            : GST_VIDEO_INTERLACE_MODE_PROGRESSIVE,
                                              image->width, image->height)) {
        return FALSE;
    }
    take_color(&image->color, info);
    if (image->rate_numerator && (image->rate_numerator | image->rate_denominator) <= G_MAXINT) {
        info->fps_n = (gint)image->rate_numerator;
        info->fps_d = (gint)image->rate_denominator;
    }
    if (image->aspect_numerator &&
        (image->aspect_numerator | image->aspect_denominator) <= G_MAXINT) {
        info->par_n = (gint)image->aspect_numerator;
        info->par_d = (gint)image->aspect_denominator;
    }
    if (is_interlaced) {
        GST_VIDEO_INFO_FIELD_ORDER(info) = image->flags & CUSHARE_IMAGE_TOP_FIELD_FIRST
                                               ? GST_VIDEO_FIELD_ORDER_TOP_FIELD_FIRST
                                               : GST_VIDEO_FIELD_ORDER_BOTTOM_FIELD_FIRST;
    }
    return TRUE;
}

gboolean picture_take_layout(const cushare_image *image, uint64_t bytes, GstVideoInfo *info) {
    gboolean is_whole = !(image->flags & CUSHARE_IMAGE_BOTTOM_UP);
    for (uint32_t i = 0; i < image->plane_count; i++) {
        const cushare_plane *plane = &image->planes[i];
        /* Elements read the last row's padding too. */
        is_whole = is_whole && plane->pitch <= G_MAXINT &&
                   plane->offset + plane->pitch * plane->rows <= bytes;
        info->offset[i] = plane->offset;
        info->stride[i] = (gint)plane->pitch;
    }
    info->size = bytes;
    return is_whole;
}
