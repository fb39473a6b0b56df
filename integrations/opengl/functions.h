/* The OpenGL functions that are used, loaded through the application's own loader. */
#ifndef CS_GL_FUNCTIONS_H
#define CS_GL_FUNCTIONS_H

#include <GL/glcorearb.h>
#include <cushare/opengl.h>
#include <stdbool.h>

/* glcorearb.h leaves the memory object extensions out. */
#ifdef _WIN32
#define CS_GL_HANDLE_EXTENSION "GL_EXT_memory_object_win32"
#define CS_GL_HANDLE_FUNCTION "glImportMemoryWin32HandleEXT"
#define CS_GL_HANDLE_TYPE 0x9587
typedef void *cs_gl_handle;
#else
#define CS_GL_HANDLE_EXTENSION "GL_EXT_memory_object_fd"
#define CS_GL_HANDLE_FUNCTION "glImportMemoryFdEXT"
#define CS_GL_HANDLE_TYPE 0x9586
typedef GLint cs_gl_handle;
#endif
#define CS_GL_DEVICE_UUID 0x9597

/* clang-format off */
#define CS_GL_FUNCTIONS(X)                                                                         \
    X(BINDBUFFER, BindBuffer) X(CLIENTWAITSYNC, ClientWaitSync)                                    \
    X(COPYNAMEDBUFFERSUBDATA, CopyNamedBufferSubData) X(CREATEBUFFERS, CreateBuffers)              \
    X(DELETEBUFFERS, DeleteBuffers) X(DELETESYNC, DeleteSync) X(FENCESYNC, FenceSync)              \
    X(FLUSH, Flush) X(GETERROR, GetError) X(GETGRAPHICSRESETSTATUS, GetGraphicsResetStatus)        \
    X(GETINTEGERV, GetIntegerv) X(GETSTRING, GetString) X(GETSTRINGI, GetStringi)                  \
    X(GETTEXTURELEVELPARAMETERIV, GetTextureLevelParameteriv)                                      \
    X(GETTEXTUREPARAMETERIV, GetTextureParameteriv)                                                \
    X(GETTEXTURESUBIMAGE, GetTextureSubImage) X(ISTEXTURE, IsTexture)                              \
    X(MAPNAMEDBUFFERRANGE, MapNamedBufferRange) X(MEMORYBARRIER, Barrier)                          \
    X(NAMEDBUFFERSTORAGE, NamedBufferStorage) X(PIXELSTOREI, PixelStorei)                          \
    X(TEXTURESUBIMAGE2D, TextureSubImage2D)
/* clang-format on */

#define CS_GL_DECLARE(type, name) PFNGL##type##PROC name;

typedef struct cs_gl {
    CS_GL_FUNCTIONS(CS_GL_DECLARE)
    bool imports_handles; /* else the functions below are not to be called */
    void(APIENTRY *CreateMemoryObjects)(GLsizei count, GLuint *memory);
    void(APIENTRY *DeleteMemoryObjects)(GLsizei count, const GLuint *memory);
    void(APIENTRY *ImportMemory)(GLuint memory, GLuint64 bytes, GLenum type, cs_gl_handle handle);
    void(APIENTRY *NamedBufferStorageMem)(GLuint buffer, GLsizeiptr bytes, GLuint memory,
                                          GLuint64 offset);
    void(APIENTRY *GetUnsignedBytei_v)(GLenum name, GLuint index, GLubyte *bytes);
} cs_gl;

/* Checks the application's struct, and its current context. */
cushare_status cs_gl_load(const cushare_opengl_device *device, cs_gl *gl);

/* Forgets earlier errors, so that cs_gl_check() tells of `call` alone. */
void cs_gl_clear_errors(const cs_gl *gl);
cushare_status cs_gl_check(const cs_gl *gl, const char *call);

#endif
