/* An OpenGL context with no window, for the probe and the tests. EGL is opened at run time. */
#ifndef CS_GL_HEADLESS_H
#define CS_GL_HEADLESS_H

#include <cushare/opengl.h>

/* Makes a context current, on EGL's first device that gives one, and sets the loader in `device`.
 * CUSHARE_NOT_FOUND if there is no EGL. */
cushare_status cs_gl_open_headless(cushare_opengl_device *device, const char **name);

#endif
