/* The other end: a program with no graphics API, on a GPU or the host. Its textures are arrays. */
#include "api.h"

#include <string.h>

static cushare_context *context;
static cushare_reader *reader;
static cushare_writer *writer;
static cushare_frame *lent;
static cushare_image picture;
static uint8_t *textures[CUSHARE_MAX_PLANES];

void api_start(const cushare_context_options *options, const char *channel) {
    (void)channel;
    REQUIRE(cushare_context_create(options, &context) == CUSHARE_OK);
}

void api_stop(void) {
    cushare_context_close(context);
    for (int i = 0; i < CUSHARE_MAX_PLANES; i++) {
        free(textures[i]);
    }
}

cushare_status api_open_reader(const char *name, const cushare_reader_options *options) {
    return cushare_reader_open(context, name, options, 60000, &reader);
}

cushare_status api_create_writer(const char *name, const cushare_writer_options *options) {
    return cushare_writer_create(context, name, options, &writer);
}

cushare_status api_close(void) {
    cushare_reader_close(reader);
    return cushare_writer_close(writer);
}

cushare_status api_get_connection(cushare_connection *connection) {
    return cushare_reader_get_connection(reader, connection);
}

cushare_writer *api_writer(void) {
    return writer;
}

cushare_status api_receive(int64_t timeout_ms, api_frame *frame) {
    cushare_description description = {sizeof description};
    cushare_status status = cushare_reader_receive(reader, NULL, timeout_ms, &lent);
    if (status == CUSHARE_OK) {
        REQUIRE(cushare_frame_get_description(lent, &description) == CUSHARE_OK &&
                description.image);
        picture = *description.image;
        *frame = (api_frame){&picture, lent};
    }
    return status;
}

/* Rows are padded, as a decoder's are. */
cushare_status api_acquire(const cushare_image *image, api_frame *frame) {
    cushare_description description = {.struct_size = sizeof description, .image = &picture};
    uint64_t bytes = 0;
    picture = *image;
    REQUIRE(cushare_image_layout(&picture, 64, &bytes) == CUSHARE_OK);
    cushare_status status = cushare_writer_acquire(writer, bytes, NULL, 60000, &lent);
    *frame = (api_frame){&picture, lent};
    return status ? status : cushare_frame_describe(lent, &description);
}

cushare_status api_publish(void) {
    return cushare_frame_publish(lent, NULL);
}

cushare_status api_release(void) {
    return cushare_frame_release(lent, NULL);
}

cushare_status api_flush(int64_t timeout_ms) {
    return cushare_writer_flush(writer, timeout_ms);
}

static size_t padded_bytes(uint32_t plane) {
    const cushare_plane *shape = &picture.planes[plane];
    return shape->pitch * (shape->rows - 1) + shape->row_bytes;
}

static void make_texture(uint32_t plane) {
    free(textures[plane]);
    textures[plane] = calloc(1, padded_bytes(plane));
    REQUIRE(textures[plane]);
}

static cushare_status copy(uint32_t plane, bool is_into_frame) {
    void *data = (char *)cushare_frame_data(lent) + picture.planes[plane].offset;
    cushare_status status =
        cushare_copy(context, is_into_frame ? data : textures[plane],
                     is_into_frame ? textures[plane] : data, padded_bytes(plane), NULL);
    return status ? status : cushare_stream_synchronize(context, NULL, 60000);
}

cushare_status api_to_texture(uint32_t plane, uint32_t shrink) {
    (void)shrink;
    make_texture(plane);
    return copy(plane, false);
}

cushare_status api_from_texture(uint32_t plane) {
    return copy(plane, true);
}

void api_fill_texture(uint32_t plane, const uint8_t *pixels, size_t bytes) {
    const cushare_plane *shape = &picture.planes[plane];
    make_texture(plane);
    for (size_t row = 0; row < bytes / shape->row_bytes; row++) {
        memcpy(textures[plane] + row * shape->pitch, pixels + row * shape->row_bytes,
               shape->row_bytes);
    }
}

void api_read_texture(uint32_t plane, uint8_t *pixels, size_t bytes) {
    const cushare_plane *shape = &picture.planes[plane];
    for (size_t row = 0; row < bytes / shape->row_bytes; row++) {
        memcpy(pixels + row * shape->row_bytes, textures[plane] + row * shape->pitch,
               shape->row_bytes);
    }
}

void api_finish(void) {}
