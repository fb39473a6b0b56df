#include "frame_input.h"
#include "formats/recording.h"
#include "formats/y4m.h"
#include "shared/units.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Ends `text` at the mark, and gives what followed it, or NULL. */
static char *cut(char *text, char mark) {
    char *found = text ? strchr(text, mark) : NULL;
    if (found) {
        *found++ = '\0';
    }
    return found;
}

static bool parse_positive(const char *text, uint32_t *number) {
    uint64_t value = 0;
    bool is_good = text && tool_parse_count(text, &value) && value > 0 && value <= UINT32_MAX;
    *number = (uint32_t)value;
    return is_good;
}

/* 30, 29.97 or 30000/1001 */
static bool parse_rate(char *text, cushare_image *image) {
    const char *denominator = cut(text, '/');
    char *point = strchr(text, '.');
    image->rate_denominator = 1;
    for (; point && !denominator && point[1] && image->rate_denominator < 1000000; point++) {
        *point = point[1];
        point[1] = point[2] ? '.' : '\0';
        image->rate_denominator *= 10;
    }
    return parse_positive(text, &image->rate_numerator) &&
           (!denominator || parse_positive(denominator, &image->rate_denominator));
}

cushare_status frame_input_set_video(frame_input *input, const char *spec) {
    if (strcmp(spec, "y4m") == 0) {
        input->format = FORMAT_Y4M;
        return CUSHARE_OK;
    }
    char width[128];
    cs_text_copy(width, sizeof width, spec);
    char *rate = cut(width, '@');
    const char *format = cut(width, ':');
    const char *height = cut(width, 'x');
    cushare_image *image = &input->image;
    if (!format || !parse_positive(width, &image->width) ||
        !parse_positive(height, &image->height) || (rate && !parse_rate(rate, image))) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT,
                         "--video takes y4m, or a size, format and perhaps rate such as "
                         "1920x1080:nv12@30; not \"%s\"",
                         spec);
    }
    input->format = FORMAT_RAW_VIDEO;
    TOOL_TRY(cushare_pixel_format_parse(format, &image->format));
    return cushare_image_layout(image, 0, &input->bytes);
}

static cushare_status fail_truncated(const frame_input *input) {
    return tool_fail(CUSHARE_INCOMPLETE, "the %s is truncated, after %" PRIu64 " whole frame%s",
                     input->format == FORMAT_RECORDING ? "recording" : "video", input->count,
                     tool_plural(input->count));
}

static cushare_status read_exactly(frame_input *input, void *bytes, size_t size) {
    size_t length;
    TOOL_TRY(tool_file_read_fully(input->file, bytes, size, &length));
    return length == size ? CUSHARE_OK : fail_truncated(input);
}

/* Without its newline. CUSHARE_END if there is nothing at all. */
static cushare_status read_line(frame_input *input, char line[Y4M_LINE_BYTES]) {
    for (size_t used = 0, length; used < Y4M_LINE_BYTES - 1; used++) {
        TOOL_TRY(tool_file_read_fully(input->file, &line[used], 1, &length));
        if (length == 0) {
            return used == 0 ? CUSHARE_END : fail_truncated(input);
        }
        if (line[used] == '\n') {
            line[used] = '\0';
            return CUSHARE_OK;
        }
    }
    line[0] = '\0';
    return CUSHARE_OK;
}

static cushare_status next_in_y4m(frame_input *input) {
    char line[Y4M_LINE_BYTES];
    if (input->count == 0) {
        cushare_status status = read_line(input, line);
        TOOL_TRY(status == CUSHARE_END ? y4m_parse("", &input->image, &input->bytes) : status);
        TOOL_TRY(y4m_parse(line, &input->image, &input->bytes));
    }
    TOOL_TRY(read_line(input, line));
    if (strcmp(line, Y4M_FRAME) != 0 && strncmp(line, Y4M_FRAME " ", sizeof Y4M_FRAME) != 0) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT,
                         "the y4m has no FRAME line after picture %" PRIu64
                         "; it is damaged, or its writer pads the rows of an odd size",
                         input->count);
    }
    return CUSHARE_OK;
}

static cushare_status next_picture(frame_input *input) {
    TOOL_TRY(input->format == FORMAT_Y4M ? next_in_y4m(input) : CUSHARE_OK);
    cushare_image *image = &input->image;
    if (image->rate_numerator) {
        image->duration_ns = CS_SECOND * image->rate_denominator / image->rate_numerator;
    }
    input->time_ns = input->count * image->duration_ns;
    input->description =
        (cushare_description){.struct_size = sizeof input->description, .image = image};
    return CUSHARE_OK;
}

static cushare_status read_description(frame_input *input, const record *next) {
    char *packed = malloc((size_t)next->description_bytes + 1);
    if (!packed) {
        return tool_fail_memory();
    }
    frame_input_close(input);
    input->description = (cushare_description){.struct_size = sizeof input->description};
    cushare_status status = read_exactly(input, packed, next->description_bytes);
    if (status == CUSHARE_OK) {
        status = cushare_description_unpack(packed, next->description_bytes, next->data_bytes,
                                            &input->description, &input->storage);
    }
    free(packed);
    if (status == CUSHARE_OK && input->description.image) {
        input->image = *input->description.image;
        input->description.image = &input->image;
    }
    return status;
}

static cushare_status next_record(frame_input *input) {
    const tool_file *file = input->file;
    if (input->count == 0) {
        char start[RECORDING_START_BYTES];
        TOOL_TRY(read_exactly(input, start, sizeof start));
        TOOL_TRY(recording_check_start(start));
    }
    unsigned char bytes[RECORD_BYTES];
    record next;
    TOOL_TRY(read_exactly(input, bytes, sizeof bytes));
    TOOL_TRY(record_parse(bytes, &next));
    if (next.is_end) {
        return CUSHARE_END;
    }
    TOOL_TRY(read_description(input, &next));
    input->bytes = next.data_bytes;
    input->time_ns = next.time_ns;
    return file->regular && next.data_bytes > file->size ? fail_truncated(input) : CUSHARE_OK;
}

cushare_status frame_input_next(frame_input *input) {
    return input->format == FORMAT_RECORDING ? next_record(input) : next_picture(input);
}

cushare_status frame_input_fail_short(const frame_input *input, uint64_t filled) {
    if (input->format != FORMAT_RAW_VIDEO) {
        return fail_truncated(input);
    }
    return filled == 0 ? CUSHARE_END
                       : tool_fail(CUSHARE_INCOMPLETE,
                                   "the last picture is partial: it has %" PRIu64 " of %" PRIu64
                                   " bytes; check the size and format in --video",
                                   filled, input->bytes);
}

void frame_input_stamp(frame_input *input) {
    uint64_t now = cushare_now_ns();
    if (input->format != FORMAT_RECORDING) {
        input->image.capture_ns = now;
    } else if (input->image.capture_ns) {
        input->image.capture_ns += now - input->time_ns;
    }
}

void frame_input_close(frame_input *input) {
    cushare_free(input->storage);
    input->storage = NULL;
}
