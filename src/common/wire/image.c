#include "wire/image.h"
#include "base/numbers.h"
#include "base/text.h"

#include <inttypes.h>
#include <string.h>

enum {
    LONGEST_SIDE = 1 << 20,
    BOTH_FIELD_ORDERS = CUSHARE_IMAGE_TOP_FIELD_FIRST | CUSHARE_IMAGE_BOTTOM_FIELD_FIRST,
    KNOWN_FIELDS = BOTH_FIELD_ORDERS | CUSHARE_IMAGE_MIXED_FIELDS,
    KNOWN_FLAGS = CUSHARE_IMAGE_BOTTOM_UP | KNOWN_FIELDS | CUSHARE_IMAGE_UNKNOWN_FIELDS
};

/* A plane is a grid of blocks, each of which covers `across` by `down` pixels. */
typedef struct plane_shape {
    uint8_t across;
    uint8_t down;
    uint8_t columns; /* tensor columns in a block */
    uint8_t channels;
} plane_shape;

typedef struct pixel_format {
    cushare_pixel_format fourcc;
    const char *name;
    const char *ffmpeg_name;
    uint8_t sample_bytes;
    uint8_t plane_count;
    plane_shape first;
    plane_shape chroma; /* of each later plane */
} pixel_format;

static const pixel_format formats[] = {
    {CUSHARE_PIXEL_NV12, "nv12", "nv12", 1, 2, {1, 1, 1, 1}, {2, 2, 1, 2}},
    {CUSHARE_PIXEL_NV21, "nv21", "nv21", 1, 2, {1, 1, 1, 1}, {2, 2, 1, 2}},
    {CUSHARE_PIXEL_P010, "p010", "p010le", 2, 2, {1, 1, 1, 1}, {2, 2, 1, 2}},
    {CUSHARE_PIXEL_P016, "p016", "p016le", 2, 2, {1, 1, 1, 1}, {2, 2, 1, 2}},
    {CUSHARE_PIXEL_I420, "i420", "yuv420p", 1, 3, {1, 1, 1, 1}, {2, 2, 1, 1}},
    {CUSHARE_PIXEL_I420_10, "i420_10", "yuv420p10le", 2, 3, {1, 1, 1, 1}, {2, 2, 1, 1}},
    {CUSHARE_PIXEL_I422, "i422", "yuv422p", 1, 3, {1, 1, 1, 1}, {2, 1, 1, 1}},
    {CUSHARE_PIXEL_I444, "i444", "yuv444p", 1, 3, {1, 1, 1, 1}, {1, 1, 1, 1}},
    {CUSHARE_PIXEL_YUY2, "yuy2", "yuyv422", 1, 1, {2, 1, 2, 2}, {0}},
    {CUSHARE_PIXEL_UYVY, "uyvy", "uyvy422", 1, 1, {2, 1, 2, 2}, {0}},
    {CUSHARE_PIXEL_GRAY8, "gray8", "gray", 1, 1, {1, 1, 1, 1}, {0}},
    {CUSHARE_PIXEL_GRAY16, "gray16", "gray16le", 2, 1, {1, 1, 1, 1}, {0}},
    {CUSHARE_PIXEL_RGB, "rgb", "rgb24", 1, 1, {1, 1, 1, 3}, {0}},
    {CUSHARE_PIXEL_BGR, "bgr", "bgr24", 1, 1, {1, 1, 1, 3}, {0}},
    {CUSHARE_PIXEL_RGBA, "rgba", "rgba", 1, 1, {1, 1, 1, 4}, {0}},
    {CUSHARE_PIXEL_BGRA, "bgra", "bgra", 1, 1, {1, 1, 1, 4}, {0}},
    {CUSHARE_PIXEL_RGBX, "rgbx", "rgb0", 1, 1, {1, 1, 1, 4}, {0}},
    {CUSHARE_PIXEL_BGRX, "bgrx", "bgr0", 1, 1, {1, 1, 1, 4}, {0}},
    {CUSHARE_PIXEL_I420_9, "i420_9", "yuv420p9le", 2, 3, {1, 1, 1, 1}, {2, 2, 1, 1}},
    {CUSHARE_PIXEL_I420_12, "i420_12", "yuv420p12le", 2, 3, {1, 1, 1, 1}, {2, 2, 1, 1}},
    {CUSHARE_PIXEL_I420_14, "i420_14", "yuv420p14le", 2, 3, {1, 1, 1, 1}, {2, 2, 1, 1}},
    {CUSHARE_PIXEL_I420_16, "i420_16", "yuv420p16le", 2, 3, {1, 1, 1, 1}, {2, 2, 1, 1}},
    {CUSHARE_PIXEL_I422_9, "i422_9", "yuv422p9le", 2, 3, {1, 1, 1, 1}, {2, 1, 1, 1}},
    {CUSHARE_PIXEL_I422_10, "i422_10", "yuv422p10le", 2, 3, {1, 1, 1, 1}, {2, 1, 1, 1}},
    {CUSHARE_PIXEL_I422_12, "i422_12", "yuv422p12le", 2, 3, {1, 1, 1, 1}, {2, 1, 1, 1}},
    {CUSHARE_PIXEL_I422_14, "i422_14", "yuv422p14le", 2, 3, {1, 1, 1, 1}, {2, 1, 1, 1}},
    {CUSHARE_PIXEL_I422_16, "i422_16", "yuv422p16le", 2, 3, {1, 1, 1, 1}, {2, 1, 1, 1}},
    {CUSHARE_PIXEL_I444_9, "i444_9", "yuv444p9le", 2, 3, {1, 1, 1, 1}, {1, 1, 1, 1}},
    {CUSHARE_PIXEL_I444_10, "i444_10", "yuv444p10le", 2, 3, {1, 1, 1, 1}, {1, 1, 1, 1}},
    {CUSHARE_PIXEL_I444_12, "i444_12", "yuv444p12le", 2, 3, {1, 1, 1, 1}, {1, 1, 1, 1}},
    {CUSHARE_PIXEL_I444_14, "i444_14", "yuv444p14le", 2, 3, {1, 1, 1, 1}, {1, 1, 1, 1}},
    {CUSHARE_PIXEL_I444_16, "i444_16", "yuv444p16le", 2, 3, {1, 1, 1, 1}, {1, 1, 1, 1}},
    {CUSHARE_PIXEL_I411, "i411", "yuv411p", 1, 3, {1, 1, 1, 1}, {4, 1, 1, 1}},
    {CUSHARE_PIXEL_I440, "i440", "yuv440p", 1, 3, {1, 1, 1, 1}, {1, 2, 1, 1}},
    {CUSHARE_PIXEL_A444, "a444", "yuva444p", 1, 4, {1, 1, 1, 1}, {1, 1, 1, 1}},
    {CUSHARE_PIXEL_GRAY9, "gray9", "gray9le", 2, 1, {1, 1, 1, 1}, {0}},
    {CUSHARE_PIXEL_GRAY10, "gray10", "gray10le", 2, 1, {1, 1, 1, 1}, {0}},
    {CUSHARE_PIXEL_GRAY12, "gray12", "gray12le", 2, 1, {1, 1, 1, 1}, {0}},
};

static const pixel_format *find_format(cushare_pixel_format fourcc) {
    for (size_t i = 0; i < CS_COUNT(formats); i++) {
        if (formats[i].fourcc == fourcc) {
            return &formats[i];
        }
    }
    return NULL;
}

const char *cushare_pixel_format_name(cushare_pixel_format format) {
    const pixel_format *found = find_format(format);
    return found ? found->name : "unknown";
}

/* FFmpeg also takes a name without its "le", and has a "yuvj" twin of each 8-bit "yuv" format. */
static bool is_called(const pixel_format *format, const char *name) {
    const char *theirs = format->ffmpeg_name;
    char variant[32] = "";
    if (format->sample_bytes == 2) {
        cs_format(variant, sizeof variant, "%.*s", (int)strlen(theirs) - 2, theirs);
    } else if (format->plane_count == 3) {
        cs_format(variant, sizeof variant, "yuvj%s", theirs + strlen("yuv"));
    }
    size_t length = strlen(name);
    return cs_text_is_word(name, length, format->name) || cs_text_is_word(name, length, theirs) ||
           (variant[0] && cs_text_is_word(name, length, variant));
}

cushare_status cushare_pixel_format_parse(const char *name, cushare_pixel_format *format) {
    if (!name || !format) {
        return cs_fail_null("name and format");
    }
    char names[512] = "";
    for (size_t i = 0; i < CS_COUNT(formats); i++) {
        if (is_called(&formats[i], name)) {
            *format = formats[i].fourcc;
            return CUSHARE_OK;
        }
        cs_append(names, sizeof names, "%s%s", i ? ", " : "", formats[i].name);
    }
    return cs_fail(CUSHARE_INVALID_ARGUMENT, "'%.64s' is not a pixel format; use one of %s", name,
                   names);
}

void cs_image_label(const cushare_image *image, char label[CS_IMAGE_LABEL_BYTES]) {
    cs_format(label, CS_IMAGE_LABEL_BYTES, "%" PRIu32 "x%" PRIu32 ":%s", image->width,
              image->height, cushare_pixel_format_name(image->format));
}

static const plane_shape *shape_of(const pixel_format *format, uint32_t plane) {
    return plane == 0 ? &format->first : &format->chroma;
}

/* Fills in plane_count, and each plane's rows and row_bytes. */
static cushare_status measure(cushare_image *image) {
    const pixel_format *format = find_format(image->format);
    if (!format) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "the image's format is 0x%x; set it to a cushare_pixel_format",
                       (unsigned)image->format);
    }
    if (image->width < 1 || image->width > LONGEST_SIDE || image->height < 1 ||
        image->height > LONGEST_SIDE) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "the image is %" PRIu32 "x%" PRIu32 "; give a width and height from 1 to %d",
                       image->width, image->height, LONGEST_SIDE);
    }
    image->plane_count = format->plane_count;
    for (uint32_t i = 0; i < CUSHARE_MAX_PLANES; i++) {
        cushare_plane *plane = &image->planes[i];
        if (i >= format->plane_count) {
            memset(plane, 0, sizeof *plane);
            continue;
        }
        const plane_shape *shape = shape_of(format, i);
        uint32_t blocks = (image->width + shape->across - 1) / shape->across;
        plane->row_bytes = blocks * shape->columns * shape->channels * format->sample_bytes;
        plane->rows = (image->height + shape->down - 1) / shape->down;
    }
    return CUSHARE_OK;
}

cushare_status cushare_image_layout(cushare_image *image, uint32_t alignment, uint64_t *bytes) {
    if (!image || !bytes) {
        return cs_fail_null("image and bytes");
    }
    if (alignment & (alignment - 1)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "the alignment is %" PRIu32 "; give a power of two, or 0", alignment);
    }
    CS_TRY(measure(image));
    *bytes = 0;
    for (uint32_t i = 0; i < image->plane_count; i++) {
        cushare_plane *plane = &image->planes[i];
        plane->offset = *bytes;
        plane->pitch = cs_round_up(plane->row_bytes, cs_max(alignment, 1));
        *bytes += plane->pitch * plane->rows;
    }
    return CUSHARE_OK;
}

/* The last row needs no padding. */
static uint64_t end_of(const cushare_plane *plane) {
    return plane->offset + plane->pitch * (plane->rows - 1) + plane->row_bytes;
}

/* A plane may lie in another's padding, as U and V do when they are side by side. */
static bool starts_in_row_of(const cushare_plane *plane, const cushare_plane *other) {
    return plane->offset >= other->offset && plane->offset < end_of(other) &&
           (plane->offset - other->offset) % other->pitch < other->row_bytes;
}

static cushare_status fail_plane(const cushare_image *image, uint32_t index, const char *fault) {
    const cushare_plane *plane = &image->planes[index];
    char label[CS_IMAGE_LABEL_BYTES];
    cs_image_label(image, label);
    return cs_fail(CUSHARE_INVALID_ARGUMENT,
                   "plane %" PRIu32 " of the %s image (%" PRIu32 " rows of %" PRIu32
                   " bytes, offset %" PRIu64 ", pitch %" PRIu64 ") %s; correct it, or let "
                   "cushare_image_layout() place the planes and give the size",
                   index, label, plane->rows, plane->row_bytes, plane->offset, plane->pitch, fault);
}

static cushare_status check_planes(const cushare_image *image) {
    uint8_t sample_bytes = find_format(image->format)->sample_bytes;
    for (uint32_t i = 0; i < image->plane_count; i++) {
        const cushare_plane *plane = &image->planes[i];
        if (plane->offset > CUSHARE_MAX_BYTES || plane->pitch > CUSHARE_MAX_BYTES) {
            return fail_plane(image, i, "is larger than any frame");
        }
        if (plane->pitch < plane->row_bytes) {
            return fail_plane(image, i, "has a pitch that is less than a row");
        }
        if (plane->offset % sample_bytes || plane->pitch % sample_bytes) {
            return fail_plane(image, i, "has 16-bit samples at odd addresses");
        }
        for (const cushare_plane *other = image->planes; other < plane; other++) {
            if (starts_in_row_of(plane, other) || starts_in_row_of(other, plane)) {
                return fail_plane(image, i, "overlaps an earlier plane");
            }
        }
    }
    return CUSHARE_OK;
}

bool cs_image_drop_unknown(cushare_image *image) {
    image->flags &= KNOWN_FLAGS;
    memset(image->reserved, 0, sizeof image->reserved);
    memset(image->color.reserved, 0, sizeof image->color.reserved);
    return find_format(image->format) != NULL;
}

cushare_status cs_image_complete(cushare_image *image) {
    CS_TRY(measure(image));
    cushare_image known = *image;
    cs_image_drop_unknown(&known);
    if (memcmp(&known, image, sizeof known) != 0) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "the image sets a flag or reserved field that cushare %s does not know; "
                       "zero the struct first, or upgrade the library",
                       cushare_version());
    }
    if ((image->flags & BOTH_FIELD_ORDERS) == BOTH_FIELD_ORDERS) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "the image has both field orders; choose one");
    }
    if (image->flags & CUSHARE_IMAGE_UNKNOWN_FIELDS && image->flags & KNOWN_FIELDS) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "the image describes its fields, and also calls them unknown; choose one");
    }
    if ((image->rate_numerator && !image->rate_denominator) ||
        !image->aspect_numerator != !image->aspect_denominator) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "the image has half of its frame rate or pixel "
                                                 "aspect; set both numbers, or neither");
    }
    return check_planes(image);
}

cushare_status cs_image_check_fit(const cushare_image *image, uint64_t data_bytes) {
    for (uint32_t i = 0; i < image->plane_count; i++) {
        uint64_t end = end_of(&image->planes[i]);
        if (end > data_bytes) {
            char fault[96];
            cs_format(fault, sizeof fault, "needs %" PRIu64 " bytes, and the data has %" PRIu64,
                      end, data_bytes);
            return fail_plane(image, i, fault);
        }
    }
    return CUSHARE_OK;
}

void cs_image_plane_tensor(const cushare_image *image, uint32_t index, cushare_tensor *tensor) {
    const pixel_format *format = find_format(image->format);
    const cushare_plane *plane = &image->planes[index];
    int64_t channels = shape_of(format, index)->channels;
    *tensor =
        (cushare_tensor){.offset = plane->offset,
                         .dtype = {CUSHARE_DTYPE_UINT, (uint8_t)(format->sample_bytes * 8), 1},
                         .rank = 2,
                         .shape = {plane->rows, plane->row_bytes / format->sample_bytes / channels},
                         .strides = {(int64_t)(plane->pitch / format->sample_bytes), channels}};
    if (channels > 1) {
        tensor->rank = 3;
        tensor->shape[2] = channels;
        tensor->strides[2] = 1;
    }
}
