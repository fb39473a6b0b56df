#include "frame_output.h"
#include "formats/recording.h"
#include "formats/y4m.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static cushare_status write_data(frame_output *output, const cushare_frame *frame) {
    return tool_endpoint_drain(output->endpoint, cushare_frame_data(frame),
                               cushare_frame_bytes(frame), tool_file_write, output->file);
}

static cushare_status write_record(frame_output *output, const record *next) {
    unsigned char bytes[RECORD_BYTES];
    if (!output->has_begun) {
        output->has_begun = true;
        TOOL_TRY(tool_file_write(output->file, RECORDING_START, RECORDING_START_BYTES));
    }
    record_print(next, bytes);
    return tool_file_write(output->file, bytes, sizeof bytes);
}

static cushare_status record_frame(frame_output *output, const cushare_frame *frame,
                                   const cushare_description *description) {
    cushare_frame_info info = {.struct_size = sizeof info};
    char *packed;
    size_t bytes;
    TOOL_TRY(cushare_frame_get_info(frame, &info));
    TOOL_TRY(cushare_description_pack(description, &packed, &bytes));
    cushare_status status = write_record(
        output, &(record){false, (uint32_t)bytes, cushare_frame_bytes(frame), info.time_ns});
    status = status == CUSHARE_OK ? tool_file_write(output->file, packed, bytes) : status;
    cushare_free(packed);
    return status == CUSHARE_OK ? write_data(output, frame) : status;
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
    if (!output->has_begun && output->format == FORMAT_Y4M) {
        char line[Y4M_LINE_BYTES];
        TOOL_TRY(y4m_begin(image, line));
        TOOL_TRY(tool_file_write(output->file, line, strlen(line)));
    }
    output->has_begun = true;
    output->first = *image;
    return CUSHARE_OK;
}

static cushare_status write_picture(frame_output *output, const cushare_frame *frame,
                                    const cushare_image *image) {
    TOOL_TRY(check_picture(output, image));
    cushare_image compact = *image;
    uint64_t picture_bytes;
    TOOL_TRY(cushare_image_layout(&compact, 0, &picture_bytes));
    bool is_y4m = output->format == FORMAT_Y4M;
    size_t download = output->endpoint->bounce ? (size_t)cushare_frame_bytes(frame) : 0;
    size_t needed = download + sizeof Y4M_FRAME + (size_t)picture_bytes;
    if (needed > output->scratch_bytes) {
        frame_output_close(output);
        output->scratch = malloc(needed);
        if (!output->scratch) {
            return tool_fail_memory();
        }
        output->scratch_bytes = needed;
    }
    const char *data = download ? output->scratch : cushare_frame_data(frame);
    TOOL_TRY(
        tool_endpoint_copy(output->endpoint, output->scratch, cushare_frame_data(frame), download));
    char *start = output->scratch + download;
    memcpy(start, Y4M_FRAME "\n", sizeof Y4M_FRAME);
    const char *end = copy_picture(start + (is_y4m ? sizeof Y4M_FRAME : 0), data, image, is_y4m);
    return tool_file_write(output->file, start, (size_t)(end - start));
}

cushare_status frame_output_write(frame_output *output, const cushare_frame *frame) {
    if (output->format == FORMAT_BYTES) {
        return write_data(output, frame);
    }
    cushare_description description = {.struct_size = sizeof description};
    TOOL_TRY(cushare_frame_get_description(frame, &description));
    return output->format == FORMAT_RECORDING ? record_frame(output, frame, &description)
                                              : write_picture(output, frame, description.image);
}

cushare_status frame_output_finish(frame_output *output) {
    TOOL_TRY(output->format == FORMAT_RECORDING ? write_record(output, &(record){true})
                                                : CUSHARE_OK);
    return tool_file_finish(output->file);
}

void frame_output_close(frame_output *output) {
    free(output->scratch);
    output->scratch = NULL;
    output->scratch_bytes = 0;
}
