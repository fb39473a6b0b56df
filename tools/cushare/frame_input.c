#include "frame_input.h"
#include "formats/recording.h"
#include "shared/units.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { RANGE_FULL = 2 };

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
    image->flags = CUSHARE_IMAGE_UNKNOWN_FIELDS;
    image->color.range = cs_text_is_word(format, strlen("yuvj"), "yuvj") ? RANGE_FULL : 0;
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

/* Without its newline. CUSHARE_END if there is nothing at all, and CUSHARE_TOO_LARGE, with no
 * message, if only its start fits. */
static cushare_status read_line(frame_input *input, char line[Y4M_LINE_BYTES]) {
    for (size_t used = 0, length; used < Y4M_LINE_BYTES; used++) {
        char next;
        line[used] = '\0';
        TOOL_TRY(tool_file_read_fully(input->file, &next, 1, &length));
        if (length == 0) {
            return used == 0 ? CUSHARE_END : fail_truncated(input);
        }
        if (next == '\n') {
            return CUSHARE_OK;
        }
        line[used] = next;
    }
    line[Y4M_LINE_BYTES - 1] = '\0';
    return CUSHARE_TOO_LARGE;
}

static cushare_status fail_long_line(void) {
    return tool_fail(CUSHARE_TOO_LARGE, "a line of the y4m has over %d bytes; shorten its X tags",
                     Y4M_LINE_BYTES - 1);
}

static cushare_status read_y4m_header(frame_input *input) {
    cushare_status status = read_line(input, input->lines.header);
    TOOL_TRY(status == CUSHARE_END || status == CUSHARE_TOO_LARGE ? CUSHARE_OK : status);
    TOOL_TRY(y4m_parse(input->lines.header, &input->image, &input->bytes));
    return status == CUSHARE_TOO_LARGE ? fail_long_line() : CUSHARE_OK;
}

static cushare_status next_in_y4m(frame_input *input) {
    TOOL_TRY(input->count == 0 ? read_y4m_header(input) : CUSHARE_OK);
    cushare_status status = read_line(input, input->lines.frame);
    TOOL_TRY(status == CUSHARE_TOO_LARGE ? CUSHARE_OK : status);
    if (!y4m_parse_frame(input->lines.frame, &input->image)) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT,
                         "the y4m has no FRAME line after picture %" PRIu64
                         "; it is damaged, or its writer pads or cuts the rows of an odd size",
                         input->count);
    }
    input->description.metadata = input->metadata;
    input->description.metadata_bytes = y4m_pack(&input->lines, input->metadata);
    return status == CUSHARE_TOO_LARGE ? fail_long_line() : CUSHARE_OK;
}

/* The time that `count` pictures take. A sum of rounded durations would drift. */
static uint64_t time_of(const cushare_image *image, uint64_t count) {
    uint64_t ticks = count * image->rate_denominator;
    uint64_t rate = image->rate_numerator;
    return rate ? ticks / rate * CS_SECOND + ticks % rate * CS_SECOND / rate : 0;
}

static cushare_status next_picture(frame_input *input) {
    cushare_image *image = &input->image;
    input->description =
        (cushare_description){.struct_size = sizeof input->description, .image = image};
    TOOL_TRY(input->format == FORMAT_Y4M ? next_in_y4m(input) : CUSHARE_OK);
    image->duration_ns = time_of(image, 1);
    input->time_ns = time_of(image, input->count);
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

/* After an end record, `cat` or `>>` may have put another recording. CUSHARE_END if not. */
static cushare_status read_start(frame_input *input, bool is_first) {
    char start[RECORDING_START_BYTES] = {0};
    size_t length;
    TOOL_TRY(tool_file_read_fully(input->file, start, sizeof start, &length));
    if (!is_first && !recording_is_start(start)) {
        return CUSHARE_END;
    }
    return length == sizeof start ? recording_check_start(start) : fail_truncated(input);
}

/* Reads up to the next frame's record, and says whether that is the first of its recording. */
static cushare_status read_record(frame_input *input, record *next, bool *is_first) {
    *is_first = input->count == 0;
    TOOL_TRY(*is_first ? read_start(input, true) : CUSHARE_OK);
    for (;; *is_first = true) {
        unsigned char bytes[RECORD_BYTES];
        TOOL_TRY(read_exactly(input, bytes, sizeof bytes));
        TOOL_TRY(record_parse(bytes, next));
        if (!next->is_end) {
            return CUSHARE_OK;
        }
        TOOL_TRY(read_start(input, false));
    }
}

static cushare_status next_record(frame_input *input) {
    const tool_file *file = input->file;
    uint64_t last_duration_ns = input->description.image ? input->image.duration_ns : 0;
    record next;
    bool is_first;
    TOOL_TRY(read_record(input, &next, &is_first));
    TOOL_TRY(read_description(input, &next));
    if (is_first) {
        input->shift_ns = input->time_ns + last_duration_ns - next.time_ns;
    }
    /* Where sources were merged, a frame can be older than the one before. It is due at once. */
    uint64_t time_ns = next.time_ns + input->shift_ns;
    input->time_ns = time_ns <= INT64_MAX ? cs_max(time_ns, input->time_ns) : input->time_ns;
    input->bytes = next.data_bytes;
    return file->regular && next.data_bytes > file->size ? fail_truncated(input) : CUSHARE_OK;
}

cushare_status frame_input_next(frame_input *input) {
    input->done = 0;
    return input->format == FORMAT_RECORDING ? next_record(input) : next_picture(input);
}

/* Only the first picture is looked at, since a writer treats them all alike. */
static uint64_t end_of_short_rows(const frame_input *input) {
    bool is_first_in_y4m = input->format == FORMAT_Y4M && input->count == 0;
    return is_first_in_y4m ? y4m_bytes_with_short_rows(&input->image) : 0;
}

cushare_status frame_input_read(void *argument, void *bytes, size_t size, size_t *length) {
    frame_input *input = argument;
    TOOL_TRY(tool_file_read_fully(input->file, bytes, size, length));
    uint64_t end = end_of_short_rows(input);
    for (uint64_t at = end; end && at < end + strlen(Y4M_FRAME); at++) {
        if (at >= input->done && at - input->done < *length) {
            input->after_short_rows[at - end] = ((const char *)bytes)[at - input->done];
        }
    }
    input->done += *length;
    return CUSHARE_OK;
}

cushare_status frame_input_check_data(const frame_input *input) {
    const cushare_image *image = &input->image;
    uint64_t end = end_of_short_rows(input);
    if (end && (input->done == end || strcmp(input->after_short_rows, Y4M_FRAME) == 0)) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT,
                         "the y4m lacks the last byte of each chroma row, which FFmpeg loses at an "
                         "odd width with over 8 bits; give FFmpeg -f rawvideo, and this command "
                         "--video %" PRIu32 "x%" PRIu32 ":%s@%" PRIu32 "/%" PRIu32,
                         image->width, image->height, cushare_pixel_format_name(image->format),
                         image->rate_numerator, image->rate_denominator);
    }
    if (input->done == input->bytes) {
        return CUSHARE_OK;
    }
    if (input->format != FORMAT_RAW_VIDEO) {
        return fail_truncated(input);
    }
    return input->done == 0
               ? CUSHARE_END
               : tool_fail(CUSHARE_INCOMPLETE,
                           "the last picture is partial: it has %" PRIu64 " of %" PRIu64
                           " bytes; check the size and format in --video",
                           input->done, input->bytes);
}

uint64_t frame_input_stamp(frame_input *input) {
    cushare_image *image = &input->image;
    input->origin_ns = input->count == 0 ? cushare_now_ns() : input->origin_ns;
    uint64_t due_ns = input->origin_ns + input->time_ns;
    if (input->format != FORMAT_RECORDING) {
        image->capture_ns = image->rate_numerator ? due_ns : cushare_now_ns();
    } else if (image->capture_ns) {
        image->capture_ns += input->shift_ns + input->origin_ns;
    }
    return due_ns;
}

void frame_input_close(frame_input *input) {
    cushare_free(input->storage);
    input->storage = NULL;
}
