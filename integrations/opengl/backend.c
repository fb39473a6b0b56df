#include "backend.h"

#include "graphics/deadline.h"
#include "graphics/handle.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAPPED (GL_MAP_READ_BIT | GL_MAP_WRITE_BIT | GL_MAP_PERSISTENT_BIT | GL_MAP_COHERENT_BIT)

typedef struct opengl_backend {
    cs_gfx_backend base;
    cs_gl gl;
    bool is_lost; /* OpenGL reports a reset only until it is over */
} opengl_backend;

typedef struct opengl_buffer {
    GLuint name;
    GLuint memory;
} opengl_buffer;

typedef struct opengl_fence {
    GLsync sync;
} opengl_fence;

const cs_gl *cs_gl_backend_functions(const cs_gfx_backend *backend) {
    return &((const opengl_backend *)backend)->gl;
}

GLuint cs_gl_buffer_name(const void *buffer) {
    return ((const opengl_buffer *)buffer)->name;
}

static cushare_status check_alive(cs_gfx_backend *backend) {
    opengl_backend *self = (opengl_backend *)backend;
    self->is_lost = self->is_lost || self->gl.GetGraphicsResetStatus() != GL_NO_ERROR;
    return self->is_lost
               ? cs_gfx_fail(CUSHARE_NO_DEVICE,
                             "the OpenGL context is lost; close this, and make a new context")
               : CUSHARE_OK;
}

static void destroy_buffer(cs_gfx_backend *backend, void *buffer) {
    const cs_gl *gl = cs_gl_backend_functions(backend);
    opengl_buffer *self = buffer;
    gl->DeleteBuffers(1, &self->name);
    if (self->memory) {
        gl->DeleteMemoryObjects(1, &self->memory);
    }
    free(self);
}

static cushare_status create_buffer(const cs_gl *gl, opengl_buffer **buffer) {
    *buffer = calloc(1, sizeof **buffer);
    if (!*buffer) {
        return cs_gfx_fail_memory();
    }
    cs_gl_clear_errors(gl);
    gl->CreateBuffers(1, &(*buffer)->name);
    return CUSHARE_OK;
}

static cushare_status keep_if_made(cs_gfx_backend *backend, cushare_status status,
                                   opengl_buffer *made, void **buffer) {
    if (status == CUSHARE_OK) {
        *buffer = made;
    } else {
        destroy_buffer(backend, made);
    }
    return status;
}

static cushare_status attach(const cs_gl *gl, opengl_buffer *self, const cushare_segment *segment) {
    cs_gl_handle handle;
#ifdef _WIN32
    handle = (cs_gl_handle)segment->handle;
#else
    /* After a failure, some drivers have closed it and some have not. Closing it twice could take
     * another thread's file, so it is closed only while it is still this one. */
    CS_GFX_TRY(cs_gfx_duplicate(segment->handle, &handle));
#endif
    gl->CreateMemoryObjects(1, &self->memory);
    gl->ImportMemory(self->memory, segment->bytes, CS_GL_HANDLE_TYPE, handle);
    cushare_status status = cs_gl_check(gl, CS_GL_HANDLE_FUNCTION);
#ifndef _WIN32
    if (status != CUSHARE_OK && cs_gfx_is_duplicate(handle, (int)segment->handle)) {
        close(handle);
    }
#endif
    CS_GFX_TRY(status);
    gl->NamedBufferStorageMem(self->name, (GLsizeiptr)segment->bytes, self->memory, 0);
    return cs_gl_check(gl, "glNamedBufferStorageMemEXT");
}

static cushare_status import(cs_gfx_backend *backend, const cushare_segment *segment,
                             void **buffer) {
    const cs_gl *gl = cs_gl_backend_functions(backend);
    if (segment->host) {
        return cs_gfx_fail(CUSHARE_NOT_SHAREABLE, "OpenGL cannot import host memory");
    }
    if (!gl->imports_handles) {
        return cs_gfx_fail(CUSHARE_NOT_SHAREABLE, "this OpenGL has no " CS_GL_HANDLE_EXTENSION);
    }
    opengl_buffer *made = NULL;
    CS_GFX_TRY(create_buffer(gl, &made));
    return keep_if_made(backend, attach(gl, made, segment), made, buffer);
}

static cushare_status map_new_storage(const cs_gl *gl, GLuint name, uint64_t bytes, void **host) {
    gl->NamedBufferStorage(name, (GLsizeiptr)bytes, NULL, MAPPED | GL_CLIENT_STORAGE_BIT);
    CS_GFX_TRY(cs_gl_check(gl, "glNamedBufferStorage"));
    *host = gl->MapNamedBufferRange(name, 0, (GLsizeiptr)bytes, MAPPED);
    CS_GFX_TRY(cs_gl_check(gl, "glMapNamedBufferRange"));
    return *host ? CUSHARE_OK
                 : cs_gfx_fail(CUSHARE_INVALID_STATE,
                               "no OpenGL context is current on this thread; make it current");
}

static cushare_status create_staging(cs_gfx_backend *backend, uint64_t bytes, void **buffer,
                                     void **host) {
    const cs_gl *gl = cs_gl_backend_functions(backend);
    opengl_buffer *made = NULL;
    CS_GFX_TRY(check_alive(backend));
    CS_GFX_TRY(create_buffer(gl, &made));
    return keep_if_made(backend, map_new_storage(gl, made->name, bytes, host), made, buffer);
}

static cushare_status create_fence(cs_gfx_backend *backend, void **fence) {
    (void)backend;
    *fence = calloc(1, sizeof(opengl_fence));
    return *fence ? CUSHARE_OK : cs_gfx_fail_memory();
}

static void clear_fence(const cs_gl *gl, opengl_fence *self) {
    if (self->sync) {
        gl->DeleteSync(self->sync);
    }
    self->sync = NULL;
}

static void destroy_fence(cs_gfx_backend *backend, void *fence) {
    clear_fence(cs_gl_backend_functions(backend), fence);
    free(fence);
}

static cushare_status begin(cs_gfx_backend *backend, void *fence, const cs_gfx_span *span) {
    (void)fence, (void)span;
    CS_GFX_TRY(check_alive(backend));
    cs_gl_backend_functions(backend)->Barrier(GL_ALL_BARRIER_BITS);
    return CUSHARE_OK;
}

static cushare_status end(cs_gfx_backend *backend, void *fence, const cs_gfx_span *span) {
    const cs_gl *gl = cs_gl_backend_functions(backend);
    opengl_fence *self = fence;
    (void)span;
    clear_fence(gl, self);
    gl->Barrier(GL_ALL_BARRIER_BITS);
    self->sync = gl->FenceSync(GL_SYNC_GPU_COMMANDS_COMPLETE, 0);
    gl->Flush();
    return check_alive(backend);
}

static cushare_status wait_for(cs_gfx_backend *backend, void *fence, uint64_t timeout_ns) {
    GLsync sync = ((const opengl_fence *)fence)->sync;
    GLenum result = sync ? cs_gl_backend_functions(backend)->ClientWaitSync(sync, 0, timeout_ns)
                         : GL_WAIT_FAILED;
    /* A lost context reports every fence as signalled. */
    CS_GFX_TRY(check_alive(backend));
    if (result == GL_ALREADY_SIGNALED || result == GL_CONDITION_SATISFIED) {
        return CUSHARE_OK;
    }
    return result == GL_TIMEOUT_EXPIRED
               ? cs_gfx_fail(CUSHARE_TIMEOUT, "OpenGL has not finished its work")
               : cs_gfx_fail(CUSHARE_INVALID_STATE,
                             "cannot wait for OpenGL; keep its context current in every call");
}

static cushare_status copy_and_wait(cs_gfx_backend *backend, const cs_gfx_span *to,
                                    const cs_gfx_span *from) {
    const cs_gl *gl = cs_gl_backend_functions(backend);
    opengl_fence fence = {0};
    gl->CopyNamedBufferSubData(cs_gl_buffer_name(from->buffer), cs_gl_buffer_name(to->buffer),
                               (GLintptr)from->offset, (GLintptr)to->offset, (GLsizeiptr)to->bytes);
    CS_GFX_TRY(cs_gl_check(gl, "glCopyNamedBufferSubData"));
    cushare_status status = end(backend, &fence, to);
    if (status == CUSHARE_OK) {
        status = wait_for(backend, &fence, CS_GFX_PATIENCE_MS * CS_GFX_NS_PER_MS);
    }
    clear_fence(gl, &fence);
    return status;
}

/* Moves `bytes` to or from the span, through memory that the host reaches. */
static cushare_status copy_trial(cs_gfx_backend *backend, const cs_gfx_span *span,
                                 const void *bytes, void *read_into) {
    cs_gfx_span own = {NULL, 0, span->bytes};
    void *host = NULL;
    CS_GFX_TRY(create_staging(backend, span->bytes, &own.buffer, &host));
    memcpy(host, bytes, span->bytes);
    cushare_status status =
        copy_and_wait(backend, read_into ? &own : span, read_into ? span : &own);
    if (status == CUSHARE_OK && read_into) {
        memcpy(read_into, host, span->bytes);
    }
    destroy_buffer(backend, own.buffer);
    return status;
}

static cushare_status read_trial(cs_gfx_backend *backend, const cs_gfx_span *span, void *bytes) {
    memset(bytes, 0, span->bytes);
    return copy_trial(backend, span, bytes, bytes);
}

static cushare_status write_trial(cs_gfx_backend *backend, const cs_gfx_span *span,
                                  const void *bytes) {
    return copy_trial(backend, span, bytes, NULL);
}

static void destroy(cs_gfx_backend *backend) {
    free(backend);
}

static const cs_gfx_operations operations = {.name = "OpenGL",
                                             .is_thread_bound = true,
                                             .import = import,
                                             .create_staging = create_staging,
                                             .destroy_buffer = destroy_buffer,
                                             .read = read_trial,
                                             .write = write_trial,
                                             .create_fence = create_fence,
                                             .destroy_fence = destroy_fence,
                                             .begin = begin,
                                             .end = end,
                                             .wait = wait_for,
                                             .destroy = destroy};

cushare_status cs_gl_backend_create(const cushare_opengl_device *device, cs_gfx_backend **backend) {
    cs_gl gl = {0};
    CS_GFX_TRY(cs_gl_load(device, &gl));
    opengl_backend *self = calloc(1, sizeof *self);
    if (!self) {
        return cs_gfx_fail_memory();
    }
    self->base.operations = &operations;
    self->gl = gl;
    snprintf(self->base.device_name, sizeof self->base.device_name, "%s",
             (const char *)gl.GetString(GL_RENDERER));
    if (gl.imports_handles) {
        gl.GetUnsignedBytei_v(CS_GL_DEVICE_UUID, 0, self->base.device_uuid);
    }
    *backend = &self->base;
    return CUSHARE_OK;
}
