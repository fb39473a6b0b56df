/* A simulated GPU's memory is host memory, which Mesa takes through GL_AMD_pinned_memory. */
#include "pretend.h"

#include "graphics/tests/api.h"
#include "graphics/tests/pretence.h"

#include <GL/glcorearb.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(type, name) ((PFNGL##type##PROC)real("gl" #name))

enum { PINNED_BUFFER = 0x9160 };

static opengl_loader real;

static const GLubyte *GetStringi(GLenum name, GLuint index) {
    return index == 0 ? (const GLubyte *)"GL_EXT_memory_object_fd"
                      : REAL(GETSTRINGI, GetStringi)(name, index);
}

static void GetUnsignedBytei_vEXT(GLenum name, GLuint index, GLubyte *bytes) {
    (void)name, (void)index;
    memcpy(bytes, simulated_uuid, sizeof simulated_uuid);
}

static void CreateMemoryObjectsEXT(GLsizei count, GLuint *memory) {
    static GLuint last;
    *memory = last += (GLuint)count;
}

/* The descriptor of the last import, if that was refused. */
static int refused = -1;
static struct stat refused_file;

static void refuse(int descriptor) {
    refused = descriptor;
    REQUIRE(fstat(descriptor, &refused_file) == 0);
    if (pretend.reopens) {
        char path[32];
        (void)snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
        int other = open(path, O_RDWR);
        REQUIRE(other >= 0 && dup2(other, descriptor) == descriptor && close(other) == 0);
    }
}

/* The library must have closed its own descriptor, and no other. */
static void check_refused(void) {
    struct stat now;
    bool is_open = fstat(refused, &now) == 0 && now.st_dev == refused_file.st_dev &&
                   now.st_ino == refused_file.st_ino;
    REQUIRE(is_open == pretend.reopens && (!is_open || close(refused) == 0));
    refused = -1;
}

static void DeleteMemoryObjectsEXT(GLsizei count, const GLuint *memory) {
    (void)count;
    if (refused >= 0) {
        check_refused();
    }
    pretence_free(*memory);
}

static void ImportMemoryFdEXT(GLuint memory, GLuint64 bytes, GLenum type, GLint descriptor) {
    if (pretend.refuses) {
        REAL(ENABLE, Enable)(type); /* for its GL_INVALID_ENUM */
        refuse(descriptor);
    } else {
        pretence_import(memory, descriptor, bytes);
    }
}

static void NamedBufferStorageMemEXT(GLuint buffer, GLsizeiptr bytes, GLuint memory,
                                     GLuint64 offset) {
    REAL(BINDBUFFER, BindBuffer)(PINNED_BUFFER, buffer);
    REAL(BUFFERDATA, BufferData)
    (PINNED_BUFFER, bytes, (char *)pretence_find(memory) + offset, GL_STREAM_COPY);
    REAL(BINDBUFFER, BindBuffer)(PINNED_BUFFER, 0);
}

static GLenum ClientWaitSync(GLsync sync, GLbitfield flags, GLuint64 timeout_ns) {
    if (pretend.is_busy) {
        usleep(1000);
        return GL_TIMEOUT_EXPIRED;
    }
    return REAL(CLIENTWAITSYNC, ClientWaitSync)(sync, flags, timeout_ns);
}

static GLenum GetGraphicsResetStatus(void) {
    return pretend.is_lost ? GL_UNKNOWN_CONTEXT_RESET : GL_NO_ERROR;
}

#define WRAP(function)                                                                             \
    if (strcmp(name, "gl" #function) == 0) {                                                       \
        return (cushare_opengl_function)function;                                                  \
    }

static cushare_opengl_function get_proc_address(const char *name) {
    WRAP(ClientWaitSync)
    WRAP(GetGraphicsResetStatus)
    if (pretend.is_cuda_gpu) {
        WRAP(GetStringi)
        WRAP(GetUnsignedBytei_vEXT)
        WRAP(CreateMemoryObjectsEXT)
        WRAP(DeleteMemoryObjectsEXT)
        WRAP(ImportMemoryFdEXT)
        WRAP(NamedBufferStorageMemEXT)
    }
    return real(name);
}

opengl_loader pretend_in_front_of(opengl_loader loader) {
    real = loader;
    return get_proc_address;
}
