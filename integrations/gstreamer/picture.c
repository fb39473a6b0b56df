#include "elements.h"

#include <string.h>

enum { RANGE_LIMITED = 1, RANGE_FULL = 2, SITE_TOP_LEFT = 3, ISO_UNSPECIFIED = 2 };
enum { FIELD_ORDERS = CUSHARE_IMAGE_TOP_FIELD_FIRST | CUSHARE_IMAGE_BOTTOM_FIELD_FIRST };

/* Recordings store the metadata, so it has a version. docs/protocol.md describes it. */
#define METADATA_START "gstreamer-caps1 "
/* The flags of a buffer that complete its caps, and that an image has no room for. */
enum {
    CARRIED_FLAGS = GST_VIDEO_BUFFER_FLAG_RFF | GST_VIDEO_BUFFER_FLAG_ONEFIELD |
                    GST_VIDEO_BUFFER_FLAG_MULTIPLE_VIEW | GST_VIDEO_BUFFER_FLAG_FIRST_IN_BUNDLE
};

/* The formats go by name, since some are newer than the oldest GStreamer that we run on. */
static const struct {
    const char *theirs;
    cushare_pixel_format ours;
} formats[] = {
    {"NV12", CUSHARE_PIXEL_NV12},
    {"I420", CUSHARE_PIXEL_I420},
    {"NV21", CUSHARE_PIXEL_NV21},
    {"P010_10LE", CUSHARE_PIXEL_P010},
    {"P016_LE", CUSHARE_PIXEL_P016},
    {"I420_10LE", CUSHARE_PIXEL_I420_10},
    {"Y42B", CUSHARE_PIXEL_I422},
    {"Y444", CUSHARE_PIXEL_I444},
    {"YUY2", CUSHARE_PIXEL_YUY2},
    {"UYVY", CUSHARE_PIXEL_UYVY},
    {"RGB", CUSHARE_PIXEL_RGB},
    {"BGR", CUSHARE_PIXEL_BGR},
    {"RGBA", CUSHARE_PIXEL_RGBA},
    {"BGRA", CUSHARE_PIXEL_BGRA},
    {"RGBx", CUSHARE_PIXEL_RGBX},
    {"BGRx", CUSHARE_PIXEL_BGRX},
    {"GRAY8", CUSHARE_PIXEL_GRAY8},
    {"GRAY16_LE", CUSHARE_PIXEL_GRAY16},
    {"I420_12LE", CUSHARE_PIXEL_I420_12},
    {"I422_10LE", CUSHARE_PIXEL_I422_10},
    {"I422_12LE", CUSHARE_PIXEL_I422_12},
    {"Y444_10LE", CUSHARE_PIXEL_I444_10},
    {"Y444_12LE", CUSHARE_PIXEL_I444_12},
    {"Y444_16LE", CUSHARE_PIXEL_I444_16},
    {"Y41B", CUSHARE_PIXEL_I411},
    {"A444", CUSHARE_PIXEL_A444},
    {"GRAY10_LE16", CUSHARE_PIXEL_GRAY10},
};

/* By cushare_color's chroma_site. */
static const GstVideoChromaSite sites[] = {
    GST_VIDEO_CHROMA_SITE_UNKNOWN, GST_VIDEO_CHROMA_SITE_MPEG2, GST_VIDEO_CHROMA_SITE_JPEG,
    GST_VIDEO_CHROMA_SITE_COSITED, GST_VIDEO_CHROMA_SITE_V_COSITED};

GstCaps *picture_caps(void) {
    GstVideoFormat all[G_N_ELEMENTS(formats)];
    guint count = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        all[count] = gst_video_format_from_string(formats[i].theirs);
        count += all[count] != GST_VIDEO_FORMAT_UNKNOWN;
    }
    return gst_video_make_raw_caps(all, count);
}

static uint8_t known(guint iso) {
    return iso == ISO_UNSPECIFIED ? 0 : (uint8_t)iso;
}

static cushare_color color_from(const GstVideoColorimetry *color) {
    return (cushare_color){known(gst_video_color_matrix_to_iso(color->matrix)),
                           color->range == GST_VIDEO_COLOR_RANGE_0_255    ? RANGE_FULL
                           : color->range == GST_VIDEO_COLOR_RANGE_16_235 ? RANGE_LIMITED
                                                                          : 0,
                           known(gst_video_transfer_function_to_iso(color->transfer)),
                           known(gst_video_color_primaries_to_iso(color->primaries))};
}

static uint8_t site_from(GstVideoChromaSite site) {
    for (size_t i = 0; i < G_N_ELEMENTS(sites); i++) {
        if (sites[i] == site) {
            return (uint8_t)i;
        }
    }
    /* FFmpeg and y4m take this for DV's siting too. */
    return site == GST_VIDEO_CHROMA_SITE_DV ? SITE_TOP_LEFT : 0;
}

gboolean picture_from_caps(const GstCaps *caps, cushare_image *image, GstVideoInfo *info) {
    if (!gst_video_info_from_caps(info, caps)) {
        return FALSE;
    }
    *image = (cushare_image){.width = (uint32_t)info->width,
                             .height = (uint32_t)info->height,
                             .rate_numerator = (uint32_t)info->fps_n,
                             .rate_denominator = info->fps_n ? (uint32_t)info->fps_d : 0};
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        if (strcmp(formats[i].theirs, GST_VIDEO_INFO_NAME(info)) == 0) {
            image->format = formats[i].ours;
        }
    }
    /* The info has guesses for what the caps leave out, and readers must not take those for facts.
     */
    const GstStructure *fields = gst_caps_get_structure(caps, 0);
    if (gst_structure_has_field(fields, "colorimetry")) {
        image->color = color_from(&info->colorimetry);
    }
    if (gst_structure_has_field(fields, "chroma-site")) {
        image->color.chroma_site = site_from(info->chroma_site);
    }
    if (gst_structure_has_field(fields, "pixel-aspect-ratio") && info->par_n) {
        image->aspect_numerator = (uint32_t)info->par_n;
        image->aspect_denominator = (uint32_t)info->par_d;
    }
    return TRUE;
}

uint32_t picture_flags(const GstVideoInfo *info, guint buffer_flags) {
    uint32_t flags =
        info->interlace_mode == GST_VIDEO_INTERLACE_MODE_MIXED ? CUSHARE_IMAGE_MIXED_FIELDS : 0U;
    if (info->interlace_mode != GST_VIDEO_INTERLACE_MODE_INTERLEAVED &&
        !(buffer_flags & GST_VIDEO_BUFFER_FLAG_INTERLACED)) {
        return flags;
    }
    gboolean is_top_first =
        GST_VIDEO_INFO_FIELD_ORDER(info) == GST_VIDEO_FIELD_ORDER_TOP_FIELD_FIRST ||
        buffer_flags & GST_VIDEO_BUFFER_FLAG_TFF;
    return flags |
           (is_top_first ? CUSHARE_IMAGE_TOP_FIELD_FIRST : CUSHARE_IMAGE_BOTTOM_FIELD_FIRST);
}

gchar *picture_metadata(const char *caps_text, guint buffer_flags) {
    return g_strdup_printf(METADATA_START "%x %s", buffer_flags & CARRIED_FLAGS, caps_text);
}

gchar *picture_read_metadata(const cushare_description *description, guint *buffer_flags) {
    uint32_t flags = description->image->flags;
    *buffer_flags = (flags & CUSHARE_IMAGE_TOP_FIELD_FIRST ? GST_VIDEO_BUFFER_FLAG_TFF : 0U) |
                    (flags & FIELD_ORDERS ? GST_VIDEO_BUFFER_FLAG_INTERLACED : 0U);
    size_t start = strlen(METADATA_START);
    if (description->metadata_bytes <= start ||
        memcmp(description->metadata, METADATA_START, start) != 0) {
        return NULL;
    }
    gchar *text =
        g_strndup((const char *)description->metadata + start, description->metadata_bytes - start);
    gchar *rest;
    *buffer_flags |= (guint)g_ascii_strtoull(text, &rest, 16) & CARRIED_FLAGS;
    memmove(text, rest, strlen(rest) + 1);
    return g_strchug(text);
}

static GstVideoInterlaceMode interlace_mode_of(const cushare_image *image) {
    return image->flags & CUSHARE_IMAGE_MIXED_FIELDS ? GST_VIDEO_INTERLACE_MODE_MIXED
           : image->flags & FIELD_ORDERS             ? GST_VIDEO_INTERLACE_MODE_INTERLEAVED
                                                     : GST_VIDEO_INTERLACE_MODE_PROGRESSIVE;
}

gboolean picture_is_alike(const cushare_image *one, const cushare_image *other) {
    return one->format == other->format && one->width == other->width &&
           one->height == other->height && one->flags == other->flags &&
           memcmp(&one->color, &other->color, sizeof one->color) == 0 &&
           one->rate_numerator == other->rate_numerator &&
           one->rate_denominator == other->rate_denominator &&
           one->aspect_numerator == other->aspect_numerator &&
           one->aspect_denominator == other->aspect_denominator;
}

/* GStreamer ignores a colorimetry without a matrix, and misreads one without a range, so those two
 * keep its defaults. */
static void take_color(const cushare_color *given, GstVideoInfo *info) {
    GstVideoColorimetry *color = &info->colorimetry;
    if (given->matrix && GST_VIDEO_INFO_IS_YUV(info)) {
        color->matrix = gst_video_color_matrix_from_iso(given->matrix);
    }
    if (given->range) {
        color->range =
            given->range == RANGE_FULL ? GST_VIDEO_COLOR_RANGE_0_255 : GST_VIDEO_COLOR_RANGE_16_235;
    }
    color->transfer = gst_video_transfer_function_from_iso(given->transfer);
    color->primaries = gst_video_color_primaries_from_iso(given->primaries);
    info->chroma_site = sites[given->chroma_site < G_N_ELEMENTS(sites) ? given->chroma_site : 0];
}

static GstCaps *make_caps(const cushare_image *image) {
    GstVideoFormat format = GST_VIDEO_FORMAT_UNKNOWN;
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        if (formats[i].ours == image->format) {
            format = gst_video_format_from_string(formats[i].theirs);
        }
    }
    GstVideoInfo info;
    if (format == GST_VIDEO_FORMAT_UNKNOWN ||
        !gst_video_info_set_interlaced_format(&info, format, interlace_mode_of(image), image->width,
                                              image->height)) {
        return NULL;
    }
    const cushare_color *color = &image->color;
    take_color(color, &info);
    if (image->rate_numerator && (image->rate_numerator | image->rate_denominator) <= G_MAXINT) {
        info.fps_n = (gint)image->rate_numerator;
        info.fps_d = (gint)image->rate_denominator;
    }
    if (image->aspect_numerator &&
        (image->aspect_numerator | image->aspect_denominator) <= G_MAXINT) {
        info.par_n = (gint)image->aspect_numerator;
        info.par_d = (gint)image->aspect_denominator;
    }
    if (info.interlace_mode == GST_VIDEO_INTERLACE_MODE_INTERLEAVED) {
        GST_VIDEO_INFO_FIELD_ORDER(&info) = image->flags & CUSHARE_IMAGE_TOP_FIELD_FIRST
                                                ? GST_VIDEO_FIELD_ORDER_TOP_FIELD_FIRST
                                                : GST_VIDEO_FIELD_ORDER_BOTTOM_FIELD_FIRST;
    }
    GstCaps *caps = gst_video_info_to_caps(&info);
    if (!color->matrix && !color->range && !color->transfer && !color->primaries) {
        gst_structure_remove_field(gst_caps_get_structure(caps, 0), "colorimetry");
    }
    return caps;
}

/* Scaling keeps the views where they are, up to rounding. A crop may have left only one. */
static gboolean keeps_views(const cushare_image *said, const cushare_image *image) {
    gint64 skew = (gint64)said->width * image->height - (gint64)said->height * image->width;
    return ABS(skew) < (gint64)said->width + said->height &&
           (guint64)said->rate_numerator * image->rate_denominator ==
               (guint64)said->rate_denominator * image->rate_numerator;
}

/* Adds to `fields` those of the old caps that the change from `said` to `image` leaves true. */
static void keep_other_fields(GstStructure *fields, const GstStructure *old,
                              const cushare_image *said, const cushare_image *image) {
    static const char *const in_image[] = {
        "format",      "width",       "height",         "framerate",          "max-framerate",
        "colorimetry", "chroma-site", "interlace-mode", "pixel-aspect-ratio", "field-order",
        NULL};
    static const char *const of_light[] = {"content-light-level", "mastering-display-info", NULL};
    static const char *const of_views[] = {"multiview-mode", "multiview-flags", "views", NULL};
    gboolean has_light = said->color.transfer == image->color.transfer &&
                         said->color.primaries == image->color.primaries;
    gboolean has_views = keeps_views(said, image) ||
                         g_strcmp0(gst_structure_get_string(old, "multiview-mode"), "mono") == 0;
    for (gint i = 0; i < gst_structure_n_fields(old); i++) {
        const char *name = gst_structure_nth_field_name(old, (guint)i);
        if (!g_strv_contains(in_image, name) && (has_light || !g_strv_contains(of_light, name)) &&
            (has_views || !g_strv_contains(of_views, name))) {
            gst_structure_set_value(fields, name, gst_structure_get_value(old, name));
        }
    }
}

/* A program that changes a picture may pass its old metadata on, so the image has the last word. */
GstCaps *picture_to_caps(const cushare_image *image, const char *caps_text) {
    GstStructure *fields = caps_text ? gst_structure_from_string(caps_text, NULL) : NULL;
    if (!fields) {
        return make_caps(image);
    }
    GstCaps *old = gst_caps_new_full(fields, NULL);
    cushare_image said;
    GstVideoInfo info;
    gboolean is_video = gst_caps_is_fixed(old) && picture_from_caps(old, &said, &info);
    if (is_video && info.interlace_mode == interlace_mode_of(image)) {
        said.flags = image->flags;
        if (picture_is_alike(&said, image)) {
            return old;
        }
    }
    GstCaps *caps = make_caps(image);
    if (caps && is_video) {
        keep_other_fields(gst_caps_get_structure(caps, 0), fields, &said, image);
    }
    gst_caps_unref(old);
    return caps;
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
