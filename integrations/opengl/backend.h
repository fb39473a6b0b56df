/* OpenGL as a graphics backend: buffer objects and sync objects. */
#ifndef CS_GL_BACKEND_H
#define CS_GL_BACKEND_H

#include "functions.h"
#include "graphics/backend.h"

cushare_status cs_gl_backend_create(const cushare_opengl_device *device, cs_gfx_backend **backend);
const cs_gl *cs_gl_backend_functions(const cs_gfx_backend *backend);
GLuint cs_gl_buffer_name(const void *buffer);

#endif
