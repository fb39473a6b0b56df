/* The public handles are the shared code's, under OpenGL's names. */
#include "backend.h"
#include "graphics/endpoint.h"
#include "graphics/failure.h"

cushare_status cushare_opengl_reader_open(const cushare_opengl_device *device, const char *name,
                                          const cushare_reader_options *options, int64_t timeout_ms,
                                          cushare_opengl_reader **reader) {
    cs_gfx_backend *backend = NULL;
    cs_gfx_endpoint *made = NULL;
    CS_GFX_NEED(reader);
    *reader = NULL;
    CS_GFX_NEED_STRUCT(device);
    CS_GFX_TRY(cs_gl_backend_create(device, &backend));
    CS_GFX_TRY(cs_gfx_reader_open(backend, device->context, name, options, timeout_ms, &made));
    *reader = (cushare_opengl_reader *)made;
    return CUSHARE_OK;
}

cushare_status cushare_opengl_reader_close(cushare_opengl_reader *reader) {
    return cs_gfx_endpoint_close((cs_gfx_endpoint *)reader, true);
}

cushare_status cushare_opengl_reader_receive(cushare_opengl_reader *reader, int64_t timeout_ms,
                                             cushare_opengl_frame **frame) {
    cs_gfx_frame *lent = NULL;
    CS_GFX_NEED(frame);
    cushare_status status = cs_gfx_reader_receive((cs_gfx_endpoint *)reader, timeout_ms, &lent);
    *frame = (cushare_opengl_frame *)lent;
    return status;
}

cushare_status cushare_opengl_reader_get_connection(cushare_opengl_reader *reader,
                                                    cushare_connection *connection) {
    return cs_gfx_reader_get_connection((cs_gfx_endpoint *)reader, connection);
}

cushare_status cushare_opengl_writer_create(const cushare_opengl_device *device, const char *name,
                                            const cushare_writer_options *options,
                                            cushare_opengl_writer **writer) {
    cs_gfx_backend *backend = NULL;
    cs_gfx_endpoint *made = NULL;
    CS_GFX_NEED(writer);
    *writer = NULL;
    CS_GFX_NEED_STRUCT(device);
    CS_GFX_TRY(cs_gl_backend_create(device, &backend));
    CS_GFX_TRY(cs_gfx_writer_create(backend, device->context, name, options, &made));
    *writer = (cushare_opengl_writer *)made;
    return CUSHARE_OK;
}

cushare_status cushare_opengl_writer_close(cushare_opengl_writer *writer) {
    return cs_gfx_endpoint_close((cs_gfx_endpoint *)writer, true);
}

cushare_status cushare_opengl_writer_abort(cushare_opengl_writer *writer) {
    return cs_gfx_endpoint_close((cs_gfx_endpoint *)writer, false);
}

cushare_status cushare_opengl_writer_acquire(cushare_opengl_writer *writer,
                                             const cushare_image *image, int64_t timeout_ms,
                                             cushare_opengl_frame **frame) {
    cs_gfx_frame *lent = NULL;
    CS_GFX_NEED(frame);
    cushare_status status =
        cs_gfx_writer_acquire((cs_gfx_endpoint *)writer, image, timeout_ms, &lent);
    *frame = (cushare_opengl_frame *)lent;
    return status;
}

cushare_status cushare_opengl_writer_flush(cushare_opengl_writer *writer, int64_t timeout_ms) {
    return cs_gfx_writer_flush((cs_gfx_endpoint *)writer, timeout_ms);
}

cushare_writer *cushare_opengl_writer_core(cushare_opengl_writer *writer) {
    return cs_gfx_writer_core((cs_gfx_endpoint *)writer);
}

cushare_status cushare_opengl_frame_get_info(const cushare_opengl_frame *frame,
                                             cushare_opengl_frame_info *info) {
    const cs_gfx_view *view = NULL;
    CS_GFX_NEED_STRUCT(info);
    CS_GFX_TRY(cs_gfx_frame_get_view((const cs_gfx_frame *)frame, &view));
    *info = (cushare_opengl_frame_info){info->struct_size,
                                        cs_gl_buffer_name(view->span.buffer),
                                        0,
                                        view->span.offset,
                                        view->span.bytes,
                                        view->image,
                                        view->core,
                                        view->why_copied};
    return CUSHARE_OK;
}

cushare_status cushare_opengl_frame_publish(cushare_opengl_frame *frame) {
    return cs_gfx_frame_publish((cs_gfx_frame *)frame);
}

cushare_status cushare_opengl_frame_release(cushare_opengl_frame *frame) {
    return cs_gfx_frame_release((cs_gfx_frame *)frame);
}
