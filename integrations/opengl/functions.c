#include "functions.h"

#include "graphics/failure.h"

#include <string.h>

static cushare_status check_version(const cs_gl *gl) {
    const GLubyte *version = gl->GetString ? gl->GetString(GL_VERSION) : NULL;
    GLint major = 0;
    GLint minor = 0;
    if (!version || !gl->GetIntegerv) {
        return cs_gfx_fail(CUSHARE_INVALID_STATE,
                           "no OpenGL context is current on this thread; make one current first");
    }
    gl->GetIntegerv(GL_MAJOR_VERSION, &major);
    gl->GetIntegerv(GL_MINOR_VERSION, &minor);
    return major * 10 + minor >= 45
               ? CUSHARE_OK
               : cs_gfx_fail(CUSHARE_NO_DEVICE, "this context has OpenGL %s; ask for 4.5 or later",
                             (const char *)version);
}

/* Some loaders give an address for any name, so only the list tells. */
static bool has_extension(const cs_gl *gl, const char *name) {
    GLint count = 0;
    gl->GetIntegerv(GL_NUM_EXTENSIONS, &count);
    for (GLint i = 0; i < count; i++) {
        const GLubyte *found = gl->GetStringi(GL_EXTENSIONS, (GLuint)i);
        if (found && strcmp((const char *)found, name) == 0) {
            return true;
        }
    }
    return false;
}

static bool load(const cushare_opengl_device *device, const char *name, void *field) {
    /* windows.h has a macro called MemoryBarrier, so that field has a shorter name. */
    cushare_opengl_function found =
        device->get_proc_address(strcmp(name, "glBarrier") == 0 ? "glMemoryBarrier" : name);
    memcpy(field, &found, sizeof found);
    return found != NULL;
}

#define LOAD(type, name) missing = load(device, "gl" #name, &gl->name) ? missing : "gl" #name;

cushare_status cs_gl_load(const cushare_opengl_device *device, cs_gl *gl) {
    cushare_opengl_device known;
    CS_GFX_TRY(cs_gfx_copy_options(&known, sizeof known, device));
    CS_GFX_NEED(device->get_proc_address);
    const char *missing = NULL;
    CS_GL_FUNCTIONS(LOAD)
    CS_GFX_TRY(check_version(gl));
    if (missing) {
        return cs_gfx_fail(CUSHARE_INVALID_ARGUMENT, "get_proc_address does not find %s", missing);
    }
    gl->imports_handles = has_extension(gl, CS_GL_HANDLE_EXTENSION) &&
                          load(device, "glCreateMemoryObjectsEXT", &gl->CreateMemoryObjects) &&
                          load(device, "glDeleteMemoryObjectsEXT", &gl->DeleteMemoryObjects) &&
                          load(device, CS_GL_HANDLE_FUNCTION, &gl->ImportMemory) &&
                          load(device, "glNamedBufferStorageMemEXT", &gl->NamedBufferStorageMem) &&
                          load(device, "glGetUnsignedBytei_vEXT", &gl->GetUnsignedBytei_v);
    return CUSHARE_OK;
}

void cs_gl_clear_errors(const cs_gl *gl) {
    /* There is a flag for each kind of error, and a lost context's never clears. */
    for (int i = 0; i < 8 && gl->GetError() != GL_NO_ERROR; i++) {
    }
}

cushare_status cs_gl_check(const cs_gl *gl, const char *call) {
    GLenum error = gl->GetError();
    if (error == GL_NO_ERROR) {
        return CUSHARE_OK;
    }
    return error == GL_OUT_OF_MEMORY
               ? cs_gfx_fail(CUSHARE_OUT_OF_MEMORY, "%s ran out of memory", call)
               : cs_gfx_fail(error == GL_CONTEXT_LOST ? CUSHARE_NO_DEVICE : CUSHARE_SYSTEM,
                             "%s failed with OpenGL error 0x%04x", call, error);
}
