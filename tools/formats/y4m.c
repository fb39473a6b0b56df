#include "formats/y4m.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define MAGIC "YUV4MPEG2"
/* Older writers name the format only in this tag. */
#define OLD_SPACE_TAG "XYSCSS="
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
    {"420p9", CUSHARE_PIXEL_I420_9},
    {"420p12", CUSHARE_PIXEL_I420_12},
    {"420p14", CUSHARE_PIXEL_I420_14},
    {"420p16", CUSHARE_PIXEL_I420_16},
    {"422p9", CUSHARE_PIXEL_I422_9},
    {"422p10", CUSHARE_PIXEL_I422_10},
    {"422p12", CUSHARE_PIXEL_I422_12},
    {"422p14", CUSHARE_PIXEL_I422_14},
    {"422p16", CUSHARE_PIXEL_I422_16},
    {"444p9", CUSHARE_PIXEL_I444_9},
    {"444p10", CUSHARE_PIXEL_I444_10},
    {"444p12", CUSHARE_PIXEL_I444_12},
    {"444p14", CUSHARE_PIXEL_I444_14},
    {"444p16", CUSHARE_PIXEL_I444_16},
    {"411", CUSHARE_PIXEL_I411},
    {"444alpha", CUSHARE_PIXEL_A444},
    {"mono9", CUSHARE_PIXEL_GRAY9},
    {"mono10", CUSHARE_PIXEL_GRAY10},
    {"mono12", CUSHARE_PIXEL_GRAY12},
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
        if (cs_text_is_word(name, strlen(name), spaces[i].name)) {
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
        image->flags = tag[1] == 'p'   ? 0U
                       : tag[1] == 't' ? CUSHARE_IMAGE_TOP_FIELD_FIRST
                       : tag[1] == 'b' ? CUSHARE_IMAGE_BOTTOM_FIELD_FIRST
                       : tag[1] == 'm' ? CUSHARE_IMAGE_MIXED_FIELDS
                                       : CUSHARE_IMAGE_UNKNOWN_FIELDS;
        return true;
    default:
        if (!image->format && strncmp(tag, OLD_SPACE_TAG, strlen(OLD_SPACE_TAG)) == 0) {
            (void)read_space(tag + strlen(OLD_SPACE_TAG), image);
        }
        image->color.range = strcmp(tag, "XCOLORRANGE=FULL") == 0      ? RANGE_FULL
                             : strcmp(tag, "XCOLORRANGE=LIMITED") == 0 ? RANGE_LIMITED
                                                                       : image->color.range;
        return true;
    }
}

bool y4m_is_header(const char *text) {
    return strncmp(text, MAGIC " ", sizeof MAGIC) == 0;
}

cushare_status y4m_parse(const char *line, cushare_image *image, uint64_t *bytes) {
    *image = (cushare_image){.flags = CUSHARE_IMAGE_UNKNOWN_FIELDS};
    if (!y4m_is_header(line)) {
        return tool_fail(
            CUSHARE_INVALID_ARGUMENT,
            "the input is not y4m; give FFmpeg -f yuv4mpegpipe, or name its size and format");
    }
    for (const char *at = line + sizeof MAGIC; *at; at += strspn(at, " ")) {
        char tag[Y4M_LINE_BYTES];
        size_t length = strcspn(at, " ");
        cs_format(tag, sizeof tag, "%.*s", (int)length, at);
        if (!read_tag(tag, image)) {
            char shown[48];
            cs_text_printable(shown, sizeof shown, tag);
            return tool_fail(CUSHARE_INVALID_ARGUMENT, "the y4m header has \"%s\", which %s", shown,
                             tag[0] == 'C' ? "is no format known here; convert the video to one "
                                             "that FFmpeg writes, such as yuv420p"
                                           : "is malformed");
        }
        at += length;
    }
    image->format = image->format ? image->format : CUSHARE_PIXEL_I420;
    return cushare_image_layout(image, 0, bytes);
}

bool y4m_parse_frame(const char *line, cushare_image *image) {
    if (strcmp(line, Y4M_FRAME) != 0 && strncmp(line, Y4M_FRAME " ", sizeof Y4M_FRAME) != 0) {
        return false;
    }
    if (!(image->flags & CUSHARE_IMAGE_MIXED_FIELDS)) {
        return true;
    }
    /* The tag's first letter is the field that is shown first, and its second is 'i' if the two
     * fields were taken at different times. */
    const char *tag = strstr(line, " I");
    image->flags = CUSHARE_IMAGE_MIXED_FIELDS;
    if (tag && tag[2] && tag[3] == 'i') {
        image->flags |= strchr("tT", tag[2])   ? CUSHARE_IMAGE_TOP_FIELD_FIRST
                        : strchr("bB", tag[2]) ? CUSHARE_IMAGE_BOTTOM_FIELD_FIRST
                                               : 0U;
    }
    return true;
}

uint64_t y4m_bytes_with_short_rows(const cushare_image *image) {
    const cushare_plane *luma = &image->planes[0];
    const cushare_plane *chroma = &image->planes[1];
    bool is_affected = image->plane_count == 3 && luma->row_bytes == 2 * image->width &&
                       chroma->row_bytes == image->width + 1 && image->width % 2 == 1;
    return is_affected ? chroma->offset + UINT64_C(2) * chroma->rows * image->width : 0;
}

size_t y4m_pack(const y4m_lines *lines, char metadata[Y4M_METADATA_BYTES]) {
    return (size_t)snprintf(metadata, Y4M_METADATA_BYTES, "%s\n%s\n", lines->header, lines->frame);
}

/* Copies the text up to the next newline, and moves `text` past that. */
static bool take_line(const char **text, const char *end, char line[Y4M_LINE_BYTES]) {
    const char *newline = memchr(*text, '\n', (size_t)(end - *text));
    if (!newline || newline - *text >= Y4M_LINE_BYTES) {
        return false;
    }
    memcpy(line, *text, (size_t)(newline - *text));
    line[newline - *text] = '\0';
    *text = newline + 1;
    return true;
}

/* A program that changes a picture may pass its old metadata on, so the lines must still be true.
 */
static bool unpack(const cushare_description *description, y4m_lines *lines) {
    const cushare_image *image = description->image;
    const char *text = description->metadata;
    if (!text) {
        return false;
    }
    const char *end = text + description->metadata_bytes;
    cushare_image said;
    uint64_t bytes;
    return take_line(&text, end, lines->header) && take_line(&text, end, lines->frame) &&
           y4m_parse(lines->header, &said, &bytes) == CUSHARE_OK &&
           y4m_parse_frame(lines->frame, &said) && said.format == image->format &&
           said.width == image->width && said.height == image->height &&
           said.flags == (image->flags & ~(uint32_t)CUSHARE_IMAGE_BOTTOM_UP) &&
           said.color.range == image->color.range &&
           said.color.chroma_site == image->color.chroma_site &&
           said.rate_numerator == image->rate_numerator &&
           said.rate_denominator == image->rate_denominator &&
           said.aspect_numerator == image->aspect_numerator &&
           said.aspect_denominator == image->aspect_denominator;
}

static cushare_pixel_format planar_form_of(cushare_pixel_format format) {
    switch (format) {
    case CUSHARE_PIXEL_NV12:
    case CUSHARE_PIXEL_NV21:
        return CUSHARE_PIXEL_I420;
    case CUSHARE_PIXEL_P010:
        return CUSHARE_PIXEL_I420_10;
    case CUSHARE_PIXEL_P016:
        return CUSHARE_PIXEL_I420_16;
    case CUSHARE_PIXEL_YUY2:
    case CUSHARE_PIXEL_UYVY:
        return CUSHARE_PIXEL_I422;
    default:
        return format;
    }
}

/* Every name for I420 stands for a siting to FFmpeg. So an unknown one gives an empty name, and
 * the header leaves the format to its default, which is I420. */
static const char *space_of(const cushare_image *image) {
    cushare_pixel_format format = planar_form_of(image->format);
    for (size_t i = 0; i < CS_COUNT(spaces); i++) {
        if (spaces[i].format == format &&
            (format != CUSHARE_PIXEL_I420 ||
             (spaces[i].chroma_site && spaces[i].chroma_site == image->color.chroma_site))) {
            return spaces[i].name;
        }
    }
    return format == CUSHARE_PIXEL_I420 ? "" : NULL;
}

/* No tag means unknown. A mixed stream gets none either, because FFmpeg refuses to read "Im". */
static const char *interlacing_tag_of(uint32_t flags) {
    return flags & (CUSHARE_IMAGE_UNKNOWN_FIELDS | CUSHARE_IMAGE_MIXED_FIELDS) ? ""
           : flags & CUSHARE_IMAGE_TOP_FIELD_FIRST                             ? " It"
           : flags & CUSHARE_IMAGE_BOTTOM_FIELD_FIRST                          ? " Ib"
                                                                               : " Ip";
}

cushare_status y4m_lines_of(const cushare_description *description, y4m_lines *lines) {
    const cushare_image *image = description->image;
    if (unpack(description, lines)) {
        return CUSHARE_OK;
    }
    const char *space = space_of(image);
    if (!space) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT, "y4m cannot hold %s pictures; use --video raw",
                         cushare_pixel_format_name(image->format));
    }
    cs_format(lines->header, sizeof lines->header,
              MAGIC " W%" PRIu32 " H%" PRIu32 " F%" PRIu32 ":%" PRIu32 "%s A%" PRIu32 ":%" PRIu32
                    "%s%s%s",
              image->width, image->height, image->rate_numerator, image->rate_denominator,
              interlacing_tag_of(image->flags), image->aspect_numerator, image->aspect_denominator,
              space[0] ? " C" : "", space,
              image->color.range == RANGE_FULL      ? " XCOLORRANGE=FULL"
              : image->color.range == RANGE_LIMITED ? " XCOLORRANGE=LIMITED"
                                                    : "");
    cs_text_copy(lines->frame, sizeof lines->frame, Y4M_FRAME);
    return CUSHARE_OK;
}

/* A header that calls a ratio unknown stays true. */
static bool holds_ratio(uint64_t said_numerator, uint64_t said_denominator, uint32_t numerator,
                        uint32_t denominator) {
    return !said_numerator ||
           (numerator && said_numerator * denominator == said_denominator * numerator);
}

/* Only a mixed stream gives each picture's fields in that picture's line. */
static bool fit_fields(uint32_t said, uint32_t flags, y4m_lines *lines) {
    uint32_t order = flags & (CUSHARE_IMAGE_TOP_FIELD_FIRST | CUSHARE_IMAGE_BOTTOM_FIELD_FIRST |
                              CUSHARE_IMAGE_UNKNOWN_FIELDS);
    bool is_mixed = said == CUSHARE_IMAGE_MIXED_FIELDS;
    bool came_mixed = flags & CUSHARE_IMAGE_MIXED_FIELDS && strstr(lines->header, " Im");
    if (is_mixed != came_mixed) {
        cs_format(lines->frame, sizeof lines->frame, Y4M_FRAME "%s",
                  !is_mixed                                   ? ""
                  : order == CUSHARE_IMAGE_TOP_FIELD_FIRST    ? " Itii"
                  : order == CUSHARE_IMAGE_BOTTOM_FIELD_FIRST ? " Ibii"
                                                              : " I1pp");
    }
    return is_mixed ? order != CUSHARE_IMAGE_UNKNOWN_FIELDS
                    : said == CUSHARE_IMAGE_UNKNOWN_FIELDS || said == order;
}

const char *y4m_continue(const cushare_image *first, const cushare_image *image, y4m_lines *lines) {
    if (!holds_ratio(first->rate_numerator, first->rate_denominator, image->rate_numerator,
                     image->rate_denominator)) {
        return "rate";
    }
    if (!holds_ratio(first->aspect_numerator, first->aspect_denominator, image->aspect_numerator,
                     image->aspect_denominator)) {
        return "pixel aspect";
    }
    /* A player decodes a whole stream in one way, even where it has to guess the colour. */
    return first->color.range != image->color.range                         ? "range"
           : first->color.chroma_site != image->color.chroma_site           ? "chroma siting"
           : memcmp(&first->color, &image->color, sizeof image->color) != 0 ? "colour"
           : !fit_fields(first->flags, image->flags, lines)                 ? "field order"
                                                                            : NULL;
}
