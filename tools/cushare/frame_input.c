#include "frame_input.h"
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

static cushare_status fail_empty(void) {
    return tool_fail(CUSHARE_INCOMPLETE,
                     "the input is empty; check the file, or the program that should write it");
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
    if (status == CUSHARE_END) {
        return fail_empty();
    }
    TOOL_TRY(status == CUSHARE_TOO_LARGE ? CUSHARE_OK : status);
    if (recording_is_start(input->lines.header)) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT, "the input is a recording, not y4m; play it "
                                                   "with --format frames in place of --video");
    }
    TOOL_TRY(y4m_parse(input->lines.header, &input->image, &input->bytes));
    return status == CUSHARE_TOO_LARGE ? fail_long_line() : CUSHARE_OK;
}

static cushare_status next_in_y4m(frame_input *input) {
    TOOL_TRY(input->count == 0 ? read_y4m_header(input) : CUSHARE_OK);
    cushare_status status = read_line(input, input->lines.frame);
    TOOL_TRY(status == CUSHARE_TOO_LARGE ? CUSHARE_OK : status);
    if (y4m_is_header(input->lines.frame)) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT,
                         "a second y4m starts after picture %" PRIu64
                         "; send each with a command of its own, or join them with FFmpeg's concat",
                         input->count);
    }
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

static cushare_status fail_damaged(const frame_input *input, const char *how) {
    return tool_fail(
        CUSHARE_PROTOCOL,
        "the recording is damaged at byte %" PRIu64 ", after %" PRIu64 " whole frame%s%s%s",
        input->record_at, input->count, tool_plural(input->count), how[0] ? ": " : "", how);
}

static cushare_status fail_zeros(const frame_input *input) {
    return fail_damaged(input, "it turns to zeros, as a file that a power cut truncated does");
}

/* `search` began at the offset `from`, and has found a first line. */
static cushare_status fail_joined(const frame_input *input, const start_search *search,
                                  uint64_t from) {
    char how[160];
    cs_format(how, sizeof how,
              "a frame is cut short, and another recording follows; `tail -c +%" PRIu64
              "` gives that one",
              from + search->found_end - RECORDING_START_BYTES + 1);
    return fail_damaged(input, how);
}

static cushare_status fail_joined_in_frame(const frame_input *input) {
    return fail_joined(input, &input->search, input->record_at + RECORD_BYTES);
}

static cushare_status read_description(frame_input *input, const record *next) {
    char *packed = malloc((size_t)next->description_bytes + 1);
    if (!packed) {
        return tool_fail_memory();
    }
    frame_input_close(input);
    input->description = (cushare_description){.struct_size = sizeof input->description};
    input->search = (start_search){0};
    cushare_status status = read_exactly(input, packed, next->description_bytes);
    if (status == CUSHARE_OK) {
        start_search_add(&input->search, packed, next->description_bytes);
        status = cushare_description_unpack(packed, next->description_bytes, next->data_bytes,
                                            &input->description, &input->storage);
        if (status != CUSHARE_OK && status != CUSHARE_OUT_OF_MEMORY) {
            char how[512];
            cs_text_copy(how, sizeof how, cushare_last_error());
            status =
                input->search.found_end ? fail_joined_in_frame(input) : fail_damaged(input, how);
        }
    }
    free(packed);
    if (status == CUSHARE_OK && input->description.image) {
        input->image = *input->description.image;
        input->description.image = &input->image;
    }
    return status;
}

/* Has `size` bytes in `ahead`, or all that the input has left. */
static cushare_status look_ahead(frame_input *input, size_t size) {
    size_t length = 0;
    if (input->ahead_bytes < size) {
        TOOL_TRY(tool_file_read_fully(input->file, input->ahead + input->ahead_bytes,
                                      size - input->ahead_bytes, &length));
    }
    input->ahead_bytes += length;
    return CUSHARE_OK;
}

static void pass_over(frame_input *input, size_t size) {
    input->ahead_bytes -= size;
    memmove(input->ahead, input->ahead + size, input->ahead_bytes);
    memset(input->ahead + input->ahead_bytes, 0, RECORD_BYTES - input->ahead_bytes);
}

static bool has_zeros_ahead(const frame_input *input) {
    static const unsigned char zeros[RECORD_BYTES] = {0};
    return input->ahead_bytes > 0 && memcmp(input->ahead, zeros, sizeof zeros) == 0;
}

static bool has_start_ahead(const frame_input *input) {
    return recording_is_start((const char *)input->ahead);
}

static cushare_status read_start(frame_input *input) {
    TOOL_TRY(look_ahead(input, RECORDING_START_BYTES));
    if (input->ahead_bytes < RECORDING_START_BYTES) {
        return input->ahead_bytes ? fail_truncated(input) : fail_empty();
    }
    if (y4m_is_header((const char *)input->ahead)) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT, "the input is y4m, and no recording; send it "
                                                   "with --video y4m in place of --format");
    }
    TOOL_TRY(recording_check_start((const char *)input->ahead));
    pass_over(input, RECORDING_START_BYTES);
    return CUSHARE_OK;
}

static cushare_status parse_ahead(frame_input *input, record *next) {
    if (input->ahead_bytes < RECORD_BYTES) {
        return fail_truncated(input);
    }
    if (record_parse(input->ahead, next) != CUSHARE_OK) {
        start_search search = {0};
        start_search_add(&search, input->ahead, RECORD_BYTES);
        return search.found_end         ? fail_joined(input, &search, input->record_at)
               : has_zeros_ahead(input) ? fail_zeros(input)
                                        : fail_damaged(input, "");
    }
    pass_over(input, RECORD_BYTES);
    return CUSHARE_OK;
}

/* Reads up to the next frame's record, and says whether that is the first of its recording. `cat`
 * may have put another recording after an end record, or after a cut between two frames. */
static cushare_status read_record(frame_input *input, record *next, bool *is_first) {
    *is_first = input->count == 0;
    TOOL_TRY(*is_first ? read_start(input) : CUSHARE_OK);
    for (;; *is_first = true) {
        TOOL_TRY(look_ahead(input, RECORD_BYTES));
        input->record_at = input->file->done - input->ahead_bytes;
        if (!has_start_ahead(input)) {
            TOOL_TRY(parse_ahead(input, next));
            if (!next->is_end) {
                return CUSHARE_OK;
            }
            TOOL_TRY(look_ahead(input, RECORDING_START_BYTES));
        }
        TOOL_TRY(has_start_ahead(input) ? read_start(input) : CUSHARE_END);
    }
}

/* A frame that was cut short can be filled up by the next recording, or by a power cut's zeros.
 * Its data has no checksum, so what follows it decides. A live pipe has nothing there yet, and is
 * waited for only if the frame holds a recording's first line. */
static cushare_status check_frame_end(frame_input *input) {
    start_search *search = &input->search;
    char last = search->last[RECORDING_START_BYTES - 1];
    bool may_run_on = search->seen && (!last || strchr(RECORDING_START, last));
    if (search->found_end ||
        (may_run_on && (input->file->regular || tool_os_has_input(input->file->descriptor)))) {
        TOOL_TRY(look_ahead(input, RECORD_BYTES));
    }
    if (!last && has_zeros_ahead(input)) {
        return fail_zeros(input);
    }
    /* Data that is no picture may itself be a recording. Then a record or the end comes next. */
    record next;
    bool is_last_line = search->found_end == search->seen && input->bytes > RECORDING_START_BYTES;
    bool is_in_picture =
        input->description.image && search->found_end > search->seen - input->bytes;
    bool is_in_step = input->ahead_bytes == 0 || has_start_ahead(input) ||
                      record_parse(input->ahead, &next) == CUSHARE_OK;
    start_search_add(search, input->ahead,
                     (size_t)cs_min(input->ahead_bytes, RECORDING_START_BYTES - 1));
    return search->found_end && (is_in_picture || is_last_line || !is_in_step)
               ? fail_joined_in_frame(input)
               : CUSHARE_OK;
}

static cushare_status next_record(frame_input *input) {
    const tool_file *file = input->file;
    uint64_t last_duration_ns = recording_duration_of(input->description.image);
    record next = {0};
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
    if (input->format == FORMAT_RECORDING) {
        start_search_add(&input->search, bytes, *length);
    }
    input->done += *length;
    return CUSHARE_OK;
}

cushare_status frame_input_check_data(frame_input *input) {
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
        return input->format == FORMAT_RECORDING ? check_frame_end(input) : CUSHARE_OK;
    }
    if (input->search.found_end && input->description.image) {
        return fail_joined_in_frame(input);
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
