#include "formats/y4m.h"

#include <inttypes.h>
#include <string.h>

#define MAGIC "YUV4MPEG2"
enum { SITE_LEFT = 1, SITE_CENTRE = 2, SITE_TOP_LEFT = 3, RANGE_LIMITED = 1, RANGE_FULL = 2 };

static const struct {
    const char *name;
    cushare_pixel_format format;
    uint8_t chroma_site;
} spaces[] = {
    {"420jpeg", CUSHARE_PIXEL_I420, SITE_CENTRE},
    {"420mpeg2", CUSHARE_PIXEL_I420, SITE_LEFT},
    {"420paldv", CUSHARE_PIXEL_I420, SITE_TOP_LEFT},
    {"420", CUSHARE_PIXEL_I420},
    {"420p10", CUSHARE_PIXEL_I420_10},
    {"422", CUSHARE_PIXEL_I422},
    {"444", CUSHARE_PIXEL_I444},
    {"mono", CUSHARE_PIXEL_GRAY8},
    {"mono16", CUSHARE_PIXEL_GRAY16},
};

/* Gives what follows the number, or NULL if there is none. */
static const char *read_number(const char *text, uint32_t *number) {
    uint64_t value = 0;
    size_t digits = strspn(text, "0123456789");
    for (size_t i = 0; i < digits && value <= UINT32_MAX; i++) {
        value = value * 10 + (uint64_t)(text[i] - '0');
    }
    *number = (uint32_t)value;
    return digits > 0 && value <= UINT32_MAX ? text + digits : NULL;
}

static bool read_whole_number(const char *text, uint32_t *number) {
    const char *rest = read_number(text, number);
    return rest && !*rest;
}

/* Either number being 0 means unknown. */
static bool read_ratio(const char *text, uint32_t *numerator, uint32_t *denominator) {
    const char *rest = read_number(text, numerator);
    bool is_good = rest && *rest == ':' && read_whole_number(rest + 1, denominator);
    if (!*numerator || !*denominator) {
        *numerator = *denominator = 0;
    }
    return is_good;
}

static bool read_space(const char *name, cushare_image *image) {
    for (size_t i = 0; i < CS_COUNT(spaces); i++) {
        if (strcmp(name, spaces[i].name) == 0) {
            image->format = spaces[i].format;
            image->color.chroma_site = spaces[i].chroma_site;
            return true;
        }
    }
    return false;
}

static bool read_tag(const char *tag, cushare_image *image) {
    switch (tag[0]) {
    case 'W':
        return read_whole_number(tag + 1, &image->width);
    case 'H':
        return read_whole_number(tag + 1, &image->height);
    case 'F':
        return read_ratio(tag + 1, &image->rate_numerator, &image->rate_denominator);
    case 'A':
        return read_ratio(tag + 1, &image->aspect_numerator, &image->aspect_denominator);
    case 'C':
        return read_space(tag + 1, image);
    case 'I':
        image->flags = tag[1] == 't'   ? CUSHARE_IMAGE_TOP_FIELD_FIRST
                       : tag[1] == 'b' ? CUSHARE_IMAGE_BOTTOM_FIELD_FIRST
                                       : 0U;
        return true;
    default:
        image->color.range = strcmp(tag, "XCOLORRANGE=FULL") == 0      ? RANGE_FULL
                             : strcmp(tag, "XCOLORRANGE=LIMITED") == 0 ? RANGE_LIMITED
                                                                       : image->color.range;
        return true;
    }
}

cushare_status y4m_parse(const char *line, cushare_image *image, uint64_t *bytes) {
    *image = (cushare_image){CUSHARE_PIXEL_I420};
    if (strncmp(line, MAGIC " ", sizeof MAGIC) != 0) {
        return tool_fail(
            CUSHARE_INVALID_ARGUMENT,
            "the input is not y4m; give FFmpeg -f yuv4mpegpipe, or name its size and format");
    }
    for (const char *at = line + sizeof MAGIC; *at; at += strspn(at, " ")) {
        char tag[Y4M_LINE_BYTES];
        size_t length = strcspn(at, " ");
        cs_format(tag, sizeof tag, "%.*s", (int)length, at);
        if (!read_tag(tag, image)) {
            return tool_fail(CUSHARE_INVALID_ARGUMENT, "the y4m header has \"%.40s\", which %s",
                             tag,
                             tag[0] == 'C' ? "is no format known here; convert to yuv420p, "
                                             "yuv420p10le, yuv422p, yuv444p or gray"
                                           : "is malformed");
        }
        at += length;
    }
    return cushare_image_layout(image, 0, bytes);
}

static const char *space_of(const cushare_image *image) {
    cushare_pixel_format format = image->format;
    switch (format) {
    case CUSHARE_PIXEL_NV12:
    case CUSHARE_PIXEL_NV21:
    case CUSHARE_PIXEL_I420:
        return image->color.chroma_site == SITE_LEFT       ? "420mpeg2"
               : image->color.chroma_site == SITE_TOP_LEFT ? "420paldv"
                                                           : "420jpeg";
    case CUSHARE_PIXEL_P010:
        return "420p10";
    case CUSHARE_PIXEL_P016:
        return "420p16";
    case CUSHARE_PIXEL_YUY2:
    case CUSHARE_PIXEL_UYVY:
        return "422";
    default:
        for (size_t i = 0; i < CS_COUNT(spaces); i++) {
            if (spaces[i].format == format) {
                return spaces[i].name;
            }
        }
        return NULL;
    }
}

cushare_status y4m_begin(const cushare_image *image, char line[Y4M_LINE_BYTES]) {
    if (!space_of(image)) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT, "y4m cannot hold %s pictures; use --video raw",
                         cushare_pixel_format_name(image->format));
    }
    cs_format(line, Y4M_LINE_BYTES,
              MAGIC " W%" PRIu32 " H%" PRIu32 " F%" PRIu32 ":%" PRIu32 " I%c A%" PRIu32 ":%" PRIu32
                    " C%s%s\n",
              image->width, image->height, image->rate_numerator, image->rate_denominator,
              image->flags & CUSHARE_IMAGE_TOP_FIELD_FIRST      ? 't'
              : image->flags & CUSHARE_IMAGE_BOTTOM_FIELD_FIRST ? 'b'
                                                                : 'p',
              image->aspect_numerator, image->aspect_denominator, space_of(image),
              image->color.range == RANGE_FULL      ? " XCOLORRANGE=FULL"
              : image->color.range == RANGE_LIMITED ? " XCOLORRANGE=LIMITED"
                                                    : "");
    return CUSHARE_OK;
}
