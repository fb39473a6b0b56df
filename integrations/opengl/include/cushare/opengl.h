/* Channels for an OpenGL 4.5 program, in its own context. Link cushare::opengl.
 *
 * The rules at the top of cushare.h hold, with these differences:
 *  - A reader or writer belongs to the OpenGL context that was current when it was made. That
 *    context must be current in every call, the close included. Closing releases its frames.
 *  - Only that context can see that the GPU has finished. So a publish or release returns at once,
 *    and takes effect in a later call on the same reader or writer.
 *  - Bindings and pixel storage are left as they were. A call that meets new memory waits for the
 *    GPU to check it, whatever the timeout, and clears what glGetError() had.
 *  - After a lost context, calls return CUSHARE_NO_DEVICE.
 */
#ifndef CUSHARE_OPENGL_H
#define CUSHARE_OPENGL_H

#include <cushare/cushare.h>

#ifndef CUSHARE_GRAPHICS_API
#define CUSHARE_GRAPHICS_API CUSHARE_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* == The device == */

/** Any OpenGL function. */
typedef void (*cushare_opengl_function)(void);

/** How to reach the application's OpenGL. */
typedef struct cushare_opengl_device {
    size_t struct_size;
    /** Such as glfwGetProcAddress or eglGetProcAddress. It must find OpenGL 1.1's functions too. */
    cushare_opengl_function (*get_proc_address)(const char *name);
    const cushare_context_options *context; /**< For the cushare context that each reader and writer
                                                 makes for itself. Default: all defaults. */
} cushare_opengl_device;

/* == Channels == */

/** A reader whose frames are buffer objects. It does not load CUDA. */
typedef struct cushare_opengl_reader cushare_opengl_reader;
/** A writer whose frames are buffer objects. CUDA allocates them, if it has the same GPU. */
typedef struct cushare_opengl_writer cushare_opengl_writer;
/** A frame on loan. */
typedef struct cushare_opengl_frame cushare_opengl_frame;

/** As cushare_reader_open(). `max_held` is 3 by default. The caller closes the reader. */
CUSHARE_GRAPHICS_API cushare_status cushare_opengl_reader_open(
    const cushare_opengl_device *device, const char *name, const cushare_reader_options *options,
    int64_t timeout_ms, cushare_opengl_reader **reader);

/** Waits up to 10 s for the GPU's work on its frames, and closes the reader, whatever it
 * returns. */
CUSHARE_GRAPHICS_API cushare_status cushare_opengl_reader_close(cushare_opengl_reader *reader);

/** Waits for a frame and lends it. */
CUSHARE_GRAPHICS_API cushare_status cushare_opengl_reader_receive(cushare_opengl_reader *reader,
                                                                  int64_t timeout_ms,
                                                                  cushare_opengl_frame **frame);

/** As cushare_reader_get_connection(). */
CUSHARE_GRAPHICS_API cushare_status
cushare_opengl_reader_get_connection(cushare_opengl_reader *reader, cushare_connection *connection);

/** As cushare_writer_create(). The caller closes the writer. */
CUSHARE_GRAPHICS_API cushare_status
cushare_opengl_writer_create(const cushare_opengl_device *device, const char *name,
                             const cushare_writer_options *options, cushare_opengl_writer **writer);

/** Waits up to 10 s for the GPU's work on its frames, and then is cushare_writer_close(). If a
 * frame could not be published, it aborts. */
CUSHARE_GRAPHICS_API cushare_status cushare_opengl_writer_close(cushare_opengl_writer *writer);

/** Likewise, for cushare_writer_abort(). */
CUSHARE_GRAPHICS_API cushare_status cushare_opengl_writer_abort(cushare_opengl_writer *writer);

/** Waits for a free slot, and lends it as a frame that holds `image`. The planes are laid out here.
 */
CUSHARE_GRAPHICS_API cushare_status cushare_opengl_writer_acquire(cushare_opengl_writer *writer,
                                                                  const cushare_image *image,
                                                                  int64_t timeout_ms,
                                                                  cushare_opengl_frame **frame);

/** Waits until the GPU has finished every published frame, and readers can have it. Call it before
 * a pause, or the last frame waits for the next call. With a timeout of 0 it sends what is ready.
 */
CUSHARE_GRAPHICS_API cushare_status cushare_opengl_writer_flush(cushare_opengl_writer *writer,
                                                                int64_t timeout_ms);

/** The writer underneath, to wait for readers, drain, evict or read counters. Do not close it. */
CUSHARE_GRAPHICS_API cushare_writer *cushare_opengl_writer_core(cushare_opengl_writer *writer);

/* == Frames == */

/** Where a frame is. All of it lasts as long as the loan. */
typedef struct cushare_opengl_frame_info {
    size_t struct_size;
    uint32_t buffer;            /**< A buffer object, for any target. Do not map it. */
    uint32_t reserved;          /**< 0. */
    uint64_t offset;            /**< Where the frame starts in it. */
    uint64_t bytes;             /**< The frame's length. */
    const cushare_image *image; /**< The picture that it holds, or NULL. */
    const cushare_frame *core;  /**< The frame underneath, for its stamps and description. */
    const char *why_copied;     /**< NULL if `buffer` is the channel's own memory. */
} cushare_opengl_frame_info;

/** Says where the frame is. */
CUSHARE_GRAPHICS_API cushare_status cushare_opengl_frame_get_info(const cushare_opengl_frame *frame,
                                                                  cushare_opengl_frame_info *info);

/** Gives the internal format, such as GL_RGBA8, and the size of a texture for this plane. */
CUSHARE_GRAPHICS_API cushare_status
cushare_opengl_frame_get_plane(const cushare_opengl_frame *frame, uint32_t plane, uint32_t *format,
                               uint32_t *width, uint32_t *height);

/** Copies a plane into level 0 of a 2D texture that is at least as large. The first row in memory
 * becomes row 0. */
CUSHARE_GRAPHICS_API cushare_status cushare_opengl_frame_copy_to_texture(
    const cushare_opengl_frame *frame, uint32_t plane, uint32_t texture);

/** Copies such a texture into a plane of an acquired frame. */
CUSHARE_GRAPHICS_API cushare_status cushare_opengl_frame_copy_from_texture(
    cushare_opengl_frame *frame, uint32_t plane, uint32_t texture);

/** Ends the loan. Readers get the frame after the commands issued so far. */
CUSHARE_GRAPHICS_API cushare_status cushare_opengl_frame_publish(cushare_opengl_frame *frame);

/** Ends the loan. The slot is reused after the commands issued so far. */
CUSHARE_GRAPHICS_API cushare_status cushare_opengl_frame_release(cushare_opengl_frame *frame);

#ifdef __cplusplus
}
#endif

#endif
