#include "headless.h"

#define EGL_NO_X11
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GL/glcorearb.h>
#include <stdbool.h>
#include <string.h>
#include <uv.h>

#define CALL(type, name) ((PFN##type##PROC)device->get_proc_address(#name))

enum { MAX_DEVICES = 32 };

static bool make_current(const cushare_opengl_device *device, EGLDeviceEXT gpu) {
    static const EGLint version[] = {EGL_CONTEXT_MAJOR_VERSION, 4, EGL_CONTEXT_MINOR_VERSION, 5,
                                     EGL_NONE};
    EGLDisplay display = CALL(EGLGETPLATFORMDISPLAYEXT,
                              eglGetPlatformDisplayEXT)(EGL_PLATFORM_DEVICE_EXT, gpu, NULL);
    if (!CALL(EGLINITIALIZE, eglInitialize)(display, NULL, NULL) ||
        !CALL(EGLBINDAPI, eglBindAPI)(EGL_OPENGL_API)) {
        return false;
    }
    EGLContext context = CALL(EGLCREATECONTEXT, eglCreateContext)(display, EGL_NO_CONFIG_KHR,
                                                                  EGL_NO_CONTEXT, version);
    return context &&
           CALL(EGLMAKECURRENT, eglMakeCurrent)(display, EGL_NO_SURFACE, EGL_NO_SURFACE, context);
}

cushare_status cs_gl_open_headless(cushare_opengl_device *device, const char **name) {
    static uv_lib_t loader;
    void *found = NULL;
    if (uv_dlopen("libEGL.so.1", &loader) != 0 ||
        uv_dlsym(&loader, "eglGetProcAddress", &found) != 0) {
        cushare_set_last_error("there is no libEGL.so.1");
        return CUSHARE_NOT_FOUND;
    }
    memcpy(&device->get_proc_address, &found, sizeof found);
    EGLDeviceEXT gpus[MAX_DEVICES];
    EGLint count = 0;
    PFNEGLQUERYDEVICESEXTPROC query = CALL(EGLQUERYDEVICESEXT, eglQueryDevicesEXT);
    if (!query || !query(MAX_DEVICES, gpus, &count)) {
        count = 0;
    }
    for (EGLint i = 0; i < count; i++) {
        if (make_current(device, gpus[i])) {
            *name = (const char *)CALL(GLGETSTRING, glGetString)(GL_RENDERER);
            return CUSHARE_OK;
        }
    }
    cushare_set_last_error("EGL has no device with OpenGL 4.5; install your GPU's EGL driver");
    return CUSHARE_NO_DEVICE;
}
