/* Copies between a frame's planes and the application's textures. */
#include "backend.h"
#include "graphics/failure.h"
#include "graphics/plane.h"

#include <limits.h>

static const struct {
    GLenum internal;
    GLenum layout;
    GLenum type;
} formats[] = {
    [CS_GFX_R8] = {GL_R8, GL_RED, GL_UNSIGNED_BYTE},
    [CS_GFX_RG8] = {GL_RG8, GL_RG, GL_UNSIGNED_BYTE},
    [CS_GFX_R16] = {GL_R16, GL_RED, GL_UNSIGNED_SHORT},
    [CS_GFX_RG16] = {GL_RG16, GL_RG, GL_UNSIGNED_SHORT},
    [CS_GFX_RGB8] = {GL_RGB8, GL_RGB, GL_UNSIGNED_BYTE},
    [CS_GFX_BGR8] = {GL_RGB8, GL_BGR, GL_UNSIGNED_BYTE},
    [CS_GFX_RGBA8] = {GL_RGBA8, GL_RGBA, GL_UNSIGNED_BYTE},
    [CS_GFX_BGRA8] = {GL_RGBA8, GL_BGRA, GL_UNSIGNED_BYTE},
};

/* The state that says how pixels lie in a buffer. The settings that come last are to be 0. */
enum { ROW_LENGTH, ALIGNMENT, SETTINGS = 6 };

typedef struct direction {
    GLenum target;
    GLenum binding;
    GLenum settings[SETTINGS];
} direction;

static const direction unpacking = {GL_PIXEL_UNPACK_BUFFER,
                                    GL_PIXEL_UNPACK_BUFFER_BINDING,
                                    {GL_UNPACK_ROW_LENGTH, GL_UNPACK_ALIGNMENT, GL_UNPACK_SKIP_ROWS,
                                     GL_UNPACK_SKIP_PIXELS, GL_UNPACK_SKIP_IMAGES,
                                     GL_UNPACK_SWAP_BYTES}};
static const direction packing = {GL_PIXEL_PACK_BUFFER,
                                  GL_PIXEL_PACK_BUFFER_BINDING,
                                  {GL_PACK_ROW_LENGTH, GL_PACK_ALIGNMENT, GL_PACK_SKIP_ROWS,
                                   GL_PACK_SKIP_PIXELS, GL_PACK_SKIP_IMAGES, GL_PACK_SWAP_BYTES}};

typedef struct pixel_state {
    GLint buffer;
    GLint settings[SETTINGS];
} pixel_state;

/* Returns what was there before. */
static pixel_state swap_state(const cs_gl *gl, const direction *way, const pixel_state *wanted) {
    pixel_state before = {0};
    gl->GetIntegerv(way->binding, &before.buffer);
    gl->BindBuffer(way->target, (GLuint)wanted->buffer);
    for (int i = 0; i < SETTINGS; i++) {
        gl->GetIntegerv(way->settings[i], &before.settings[i]);
        gl->PixelStorei(way->settings[i], wanted->settings[i]);
    }
    return before;
}

cushare_status cushare_opengl_frame_get_plane(const cushare_opengl_frame *frame, uint32_t plane,
                                              uint32_t *format, uint32_t *width, uint32_t *height) {
    cs_gfx_plane found;
    CS_GFX_NEED(format);
    CS_GFX_NEED(width);
    CS_GFX_NEED(height);
    CS_GFX_TRY(cs_gfx_plane_find((const cs_gfx_frame *)frame, plane, &found));
    *format = formats[found.texel].internal;
    *width = found.width;
    *height = found.height;
    return CUSHARE_OK;
}

static GLint ask(const cs_gl *gl, GLuint texture, GLenum parameter) {
    GLint value = 0;
    gl->GetTextureLevelParameteriv(texture, 0, parameter, &value);
    return value;
}

static cushare_status check_texture(const cs_gl *gl, const cs_gfx_plane *plane, GLuint texture,
                                    bool is_into_frame) {
    GLint target = 0;
    if (gl->IsTexture(texture)) {
        gl->GetTextureParameteriv(texture, GL_TEXTURE_TARGET, &target);
    }
    if (target != GL_TEXTURE_2D && target != GL_TEXTURE_RECTANGLE) {
        return cs_gfx_fail(CUSHARE_INVALID_ARGUMENT, "%u is no 2D texture of the current context",
                           texture);
    }
    CS_GFX_TRY(cs_gfx_plane_check_copy(plane, is_into_frame,
                                       (uint32_t)ask(gl, texture, GL_TEXTURE_WIDTH),
                                       (uint32_t)ask(gl, texture, GL_TEXTURE_HEIGHT)));
    GLint type = ask(gl, texture, GL_TEXTURE_RED_TYPE);
    if ((type != GL_UNSIGNED_NORMALIZED && type != GL_FLOAT) ||

        ask(gl, texture, GL_TEXTURE_COMPRESSED)) {
        return cs_gfx_fail(CUSHARE_INVALID_ARGUMENT,
                           "texture %u has integers, depth or compression; use one "
                           "of the format that cushare_opengl_frame_get_plane() gives",
                           texture);
    }
    return CUSHARE_OK;
}

static cushare_status copy(const cushare_opengl_frame *frame, uint32_t index, GLuint texture,
                           bool is_into_frame) {
    cs_gfx_plane plane;
    CS_GFX_TRY(cs_gfx_plane_find((const cs_gfx_frame *)frame, index, &plane));
    const cs_gl *gl = cs_gl_backend_functions(plane.view->backend);
    CS_GFX_TRY(check_texture(gl, &plane, texture, is_into_frame));
    /* A pitch is given in texels, so any other takes a copy for each row. */
    bool is_whole = plane.pitch % plane.texel_bytes == 0 && plane.pitch * plane.height <= INT_MAX;
    uint32_t rows = is_whole ? plane.height : 1;
    const direction *way = is_into_frame ? &packing : &unpacking;
    pixel_state ours = {
        (GLint)cs_gl_buffer_name(plane.view->span.buffer),
        {[ROW_LENGTH] = is_whole ? (GLint)(plane.pitch / plane.texel_bytes) : 0, [ALIGNMENT] = 1}};
    pixel_state theirs = swap_state(gl, way, &ours);
    GLenum layout = formats[plane.texel].layout;
    GLenum type = formats[plane.texel].type;
    for (uint32_t row = 0; row < plane.height; row += rows) {
        void *offset = (void *)(uintptr_t)(plane.offset + row * plane.pitch);
        if (is_into_frame) {
            gl->GetTextureSubImage(texture, 0, 0, (GLint)row, 0, (GLsizei)plane.width,
                                   (GLsizei)rows, 1, layout, type, INT_MAX, offset);
        } else {
            gl->TextureSubImage2D(texture, 0, 0, (GLint)row, (GLsizei)plane.width, (GLsizei)rows,
                                  layout, type, offset);
        }
    }
    swap_state(gl, way, &theirs);
    return CUSHARE_OK;
}

cushare_status cushare_opengl_frame_copy_to_texture(const cushare_opengl_frame *frame,
                                                    uint32_t plane, uint32_t texture) {
    return copy(frame, plane, texture, false);
}

cushare_status cushare_opengl_frame_copy_from_texture(cushare_opengl_frame *frame, uint32_t plane,
                                                      uint32_t texture) {
    return copy(frame, plane, texture, true);
}
