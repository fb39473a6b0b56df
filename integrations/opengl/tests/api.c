#include "graphics/tests/api.h"

#include "opengl/headless.h"
#include "pretend.h"

#include <GL/glcorearb.h>

#define GL(type, name) ((PFNGL##type##PROC)loader("gl" #name))

/* An application's own settings, which the library must neither use nor change. */
enum { STRAY_ROWS = 5 };

typedef struct texture {
    GLuint name;
    uint32_t format;
    uint32_t width;
    uint32_t height;
} texture;

static opengl_loader loader;
static cushare_opengl_device device = {sizeof device};
static cushare_opengl_reader *reader;
static cushare_opengl_writer *writer;
static cushare_opengl_frame *lent;
static cushare_pixel_format pixel_format;
static texture textures[CUSHARE_MAX_PLANES];

static void skip_rows(GLint rows) {
    GL(PIXELSTOREI, PixelStorei)(GL_PACK_SKIP_ROWS, rows);
    GL(PIXELSTOREI, PixelStorei)(GL_UNPACK_SKIP_ROWS, rows);
}

static GLint state(GLenum name) {
    GLint value = 0;
    GL(GETINTEGERV, GetIntegerv)(name, &value);
    return value;
}

static void check_state(void) {
    REQUIRE(GL(GETERROR, GetError)() == GL_NO_ERROR);
    REQUIRE(state(GL_PACK_SKIP_ROWS) == STRAY_ROWS && state(GL_UNPACK_SKIP_ROWS) == STRAY_ROWS);
    REQUIRE(!state(GL_PIXEL_PACK_BUFFER_BINDING) && !state(GL_PIXEL_UNPACK_BUFFER_BINDING));
}

void api_start(const cushare_context_options *options, const char *channel) {
    const char *name = NULL;
    (void)channel;
    REQUIRE(cs_gl_open_headless(&device, &name) == CUSHARE_OK);
    printf("device %s\n", name);
    loader = device.get_proc_address;
    device.get_proc_address = pretend_in_front_of(loader);
    device.context = options;
    GL(PIXELSTOREI, PixelStorei)(GL_PACK_ALIGNMENT, 1);
    GL(PIXELSTOREI, PixelStorei)(GL_UNPACK_ALIGNMENT, 1);
    skip_rows(STRAY_ROWS);
}

void api_stop(void) {
    check_state();
    for (GLuint name = 1; name < 10000; name++) {
        REQUIRE(!GL(ISBUFFER, IsBuffer)(name));
    }
}

void api_finish(void) {
    GL(FINISH, Finish)();
}

cushare_status api_open_reader(const char *name, const cushare_reader_options *options) {
    return cushare_opengl_reader_open(&device, name, options, 60000, &reader);
}

cushare_status api_create_writer(const char *name, const cushare_writer_options *options) {
    return cushare_opengl_writer_create(&device, name, options, &writer);
}

cushare_status api_close(void) {
    return reader ? cushare_opengl_reader_close(reader) : cushare_opengl_writer_close(writer);
}

cushare_status api_get_connection(cushare_connection *connection) {
    return cushare_opengl_reader_get_connection(reader, connection);
}

cushare_writer *api_writer(void) {
    return cushare_opengl_writer_core(writer);
}

static cushare_status describe(cushare_status status, api_frame *frame) {
    cushare_opengl_frame_info info = {sizeof info};
    status = status ? status : cushare_opengl_frame_get_info(lent, &info);
    *frame = (api_frame){info.image, info.core, info.why_copied};
    pixel_format = info.image ? info.image->format : pixel_format;
    return status;
}

cushare_status api_receive(int64_t timeout_ms, api_frame *frame) {
    return describe(cushare_opengl_reader_receive(reader, timeout_ms, &lent), frame);
}

cushare_status api_acquire(const cushare_image *image, api_frame *frame) {
    return describe(cushare_opengl_writer_acquire(writer, image, 60000, &lent), frame);
}

cushare_status api_publish(void) {
    return cushare_opengl_frame_publish(lent);
}

cushare_status api_release(void) {
    return cushare_opengl_frame_release(lent);
}

cushare_status api_flush(int64_t timeout_ms) {
    return cushare_opengl_writer_flush(writer, timeout_ms);
}

static cushare_status fit(uint32_t plane, uint32_t shrink) {
    texture *self = &textures[plane];
    texture wanted = {0};
    cushare_status status =
        cushare_opengl_frame_get_plane(lent, plane, &wanted.format, &wanted.width, &wanted.height);
    wanted.width -= shrink;
    if (!status && (wanted.format != self->format || wanted.width != self->width ||
                    wanted.height != self->height)) {
        GL(DELETETEXTURES, DeleteTextures)(1, &self->name);
        GL(CREATETEXTURES, CreateTextures)(GL_TEXTURE_2D, 1, &wanted.name);
        GL(TEXTURESTORAGE2D, TextureStorage2D)
        (wanted.name, 1, wanted.format, (GLsizei)wanted.width, (GLsizei)wanted.height);
        *self = wanted;
    }
    return status;
}

cushare_status api_to_texture(uint32_t plane, uint32_t shrink) {
    cushare_status status = fit(plane, shrink);
    return status ? status
                  : cushare_opengl_frame_copy_to_texture(lent, plane, textures[plane].name);
}

cushare_status api_from_texture(uint32_t plane) {
    return cushare_opengl_frame_copy_from_texture(lent, plane, textures[plane].name);
}

static GLenum layout_of(const texture *self) {
    switch (self->format) {
    case GL_R8:
    case GL_R16:
        return GL_RED;
    case GL_RG8:
    case GL_RG16:
        return GL_RG;
    case GL_RGB8:
        return pixel_format == CUSHARE_PIXEL_BGR ? GL_BGR : GL_RGB;
    default:
        return pixel_format == CUSHARE_PIXEL_BGRA || pixel_format == CUSHARE_PIXEL_BGRX ? GL_BGRA
                                                                                        : GL_RGBA;
    }
}

static GLenum type_of(const texture *self) {
    return self->format == GL_R16 || self->format == GL_RG16 ? GL_UNSIGNED_SHORT : GL_UNSIGNED_BYTE;
}

void api_fill_texture(uint32_t plane, const uint8_t *pixels, size_t bytes) {
    const texture *self = &textures[plane];
    (void)bytes;
    REQUIRE(fit(plane, 0) == CUSHARE_OK);
    check_state();
    skip_rows(0);
    GL(TEXTURESUBIMAGE2D, TextureSubImage2D)
    (self->name, 0, 0, 0, (GLsizei)self->width, (GLsizei)self->height, layout_of(self),
     type_of(self), pixels);
    skip_rows(STRAY_ROWS);
}

void api_read_texture(uint32_t plane, uint8_t *pixels, size_t bytes) {
    const texture *self = &textures[plane];
    check_state();
    skip_rows(0);
    GL(GETTEXTUREIMAGE, GetTextureImage)
    (self->name, 0, layout_of(self), type_of(self), (GLsizei)bytes, pixels);
    skip_rows(STRAY_ROWS);
}
