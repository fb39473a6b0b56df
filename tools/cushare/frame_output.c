#include "frame_output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The longest that an interrupted command waits for a pipe to take the rest of its frame. */
enum { PIPE_GRACE_SECONDS = 5 };

static cushare_status write_data(frame_output *output, const cushare_frame *frame) {
    return tool_endpoint_drain(output->endpoint, cushare_frame_data(frame),
                               cushare_frame_bytes(frame), tool_file_write, output->file);
}

/* The samples of one output plane: in each row of a plane, `count` of them, `step` bytes apart. */
typedef struct samples {
    uint32_t plane;
    uint32_t first;
    uint32_t step;
    uint32_t count;
} samples;

/* y4m has only planar formats. Gives 0 for an image that is one already. */
static size_t split_planes(const cushare_image *image, samples parts[3]) {
    uint32_t half = (image->width + 1) / 2;
    uint32_t is_swapped =
        image->format == CUSHARE_PIXEL_NV21 || image->format == CUSHARE_PIXEL_UYVY;
    uint32_t width =
        image->format == CUSHARE_PIXEL_P010 || image->format == CUSHARE_PIXEL_P016 ? 2 : 1;
    if (image->format == CUSHARE_PIXEL_YUY2 || image->format == CUSHARE_PIXEL_UYVY) {
        parts[0] = (samples){0, is_swapped, 2, image->width};
        parts[1] = (samples){0, 1 - is_swapped, 4, half};
        parts[2] = (samples){0, 3 - is_swapped, 4, half};
        return 3;
    }
    parts[0] = (samples){0, 0, width, image->width};
    parts[1] = (samples){1, is_swapped * width, 2 * width, half};
    parts[2] = (samples){1, (1 - is_swapped) * width, 2 * width, half};
    return image->plane_count == 2 ? 3 : 0;
}

static char *copy_samples(char *to, const char *row, const samples *part,
                          cushare_pixel_format format) {
    const char *from = row + part->first;
    if (format == CUSHARE_PIXEL_P010 || format == CUSHARE_PIXEL_P016) {
        for (size_t i = 0; i < part->count; i++) {
            uint16_t sample;
            memcpy(&sample, from + i * part->step, sizeof sample);
            sample = format == CUSHARE_PIXEL_P010 ? sample >> 6 : sample;
            memcpy(to + i * sizeof sample, &sample, sizeof sample);
        }
        return to + part->count * sizeof(uint16_t);
    }
    if (part->step == 1) {
        return (char *)memcpy(to, from, part->count) + part->count;
    }
    for (size_t i = 0; i < part->count; i++) {
        to[i] = from[i * part->step];
    }
    return to + part->count;
}

/* Top row first, and without padding. Gives the end. */
static char *copy_picture(char *to, const char *data, const cushare_image *image, bool is_y4m) {
    samples parts[3];
    size_t split = is_y4m ? split_planes(image, parts) : 0;
    for (uint32_t i = 0; i < (split ? split : image->plane_count); i++) {
        const cushare_plane *plane = &image->planes[split ? parts[i].plane : i];
        for (uint32_t y = 0; y < plane->rows; y++) {
            const char *row =
                data + plane->offset +
                plane->pitch * (image->flags & CUSHARE_IMAGE_BOTTOM_UP ? plane->rows - 1 - y : y);
            to = split ? copy_samples(to, row, &parts[i], image->format)
                       : (char *)memcpy(to, row, plane->row_bytes) + plane->row_bytes;
        }
    }
    return to;
}

static cushare_status check_picture(frame_output *output, const cushare_image *image) {
    const cushare_image *first = &output->first;
    if (!image) {
        return tool_fail(
            CUSHARE_INVALID_ARGUMENT,
            "a frame holds no picture; drop --video here, or give it to `cushare send`");
    }
    if (output->has_begun && (image->format != first->format || image->width != first->width ||
                              image->height != first->height)) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT,
                         "the pictures changed to %" PRIu32 "x%" PRIu32
                         ":%s, which the output cannot follow; start again, or use --format frames",
                         image->width, image->height, cushare_pixel_format_name(image->format));
    }
    output->first = output->has_begun ? *first : *image;
    output->has_begun = true;
    return CUSHARE_OK;
}

static cushare_status write_y4m_lines(frame_output *output, const cushare_description *description,
                                      bool is_first) {
    y4m_lines lines;
    char text[Y4M_METADATA_BYTES];
    TOOL_TRY(y4m_lines_of(description, &lines));
    if (is_first) {
        uint64_t bytes;
        cushare_image said;
        TOOL_TRY(y4m_parse(lines.header, &said, &bytes));
        output->first.flags = said.flags;
    }
    const char *change = y4m_continue(&output->first, description->image, &lines);
    if (change) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT,
                         "the pictures changed their %s, which the output cannot follow; start "
                         "again, or use --format frames",
                         change);
    }
    size_t length = y4m_pack(&lines, text);
    size_t skipped = is_first ? 0 : strlen(lines.header) + 1;
    return tool_file_write(output->file, text + skipped, length - skipped);
}

static cushare_status write_picture(frame_output *output, const cushare_frame *frame,
                                    const cushare_description *description) {
    const cushare_image *image = description->image;
    bool is_first = !output->has_begun;
    TOOL_TRY(check_picture(output, image));
    cushare_image compact = *image;
    uint64_t picture_bytes;
    TOOL_TRY(cushare_image_layout(&compact, 0, &picture_bytes));
    bool is_y4m = output->format == FORMAT_Y4M;
    size_t download = output->endpoint->bounce ? (size_t)cushare_frame_bytes(frame) : 0;
    size_t needed = download + (size_t)picture_bytes;
    if (needed > output->scratch_bytes) {
        free(output->scratch);
        output->scratch = malloc(needed);
        output->scratch_bytes = output->scratch ? needed : 0;
        if (!output->scratch) {
            return tool_fail_memory();
        }
    }
    const char *data = download ? output->scratch : cushare_frame_data(frame);
    TOOL_TRY(
        tool_endpoint_copy(output->endpoint, output->scratch, cushare_frame_data(frame), download));
    char *start = output->scratch + download;
    const char *end = copy_picture(start, data, image, is_y4m);
    TOOL_TRY(is_y4m ? write_y4m_lines(output, description, is_first) : CUSHARE_OK);
    return tool_file_write(output->file, start, (size_t)(end - start));
}

cushare_status frame_output_open(frame_output *output, const char *path) {
    tool_file *file = output->file;
    TOOL_TRY(tool_file_open_output(file, path));
    if (output->format != FORMAT_BYTES) {
        /* Half a frame would make the whole file look damaged. */
        file->finishes_writes = true;
        output->endpoint->finishes_copies = true;
        tool_os_spare_writes(file->regular ? 0 : PIPE_GRACE_SECONDS);
    }
    return output->format == FORMAT_RECORDING ? recorder_open(&output->recorder, file)
                                              : recorder_protect(file);
}

cushare_status frame_output_write(frame_output *output, const cushare_frame *frame) {
    if (output->format == FORMAT_BYTES) {
        return write_data(output, frame);
    }
    cushare_description description = {.struct_size = sizeof description};
    TOOL_TRY(cushare_frame_get_description(frame, &description));
    if (output->format != FORMAT_RECORDING) {
        return write_picture(output, frame, &description);
    }
    TOOL_TRY(recorder_begin_frame(&output->recorder, frame, &description));
    return write_data(output, frame);
}

cushare_status frame_output_finish(frame_output *output) {
    TOOL_TRY(output->format == FORMAT_RECORDING ? recorder_end(&output->recorder) : CUSHARE_OK);
    return tool_file_finish(output->file);
}

cushare_status frame_output_interrupt(frame_output *output) {
    const tool_file *file = output->file;
    bool is_untouched =
        (file->path || output->recorder.old.size) && file->regular && !file->started;
    return output->format == FORMAT_RECORDING && !is_untouched ? frame_output_finish(output)
                                                               : CUSHARE_OK;
}

void frame_output_close(frame_output *output) {
    recorder_close(&output->recorder);
    free(output->scratch);
    output->scratch = NULL;
    output->scratch_bytes = 0;
}
