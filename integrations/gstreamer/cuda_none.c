/* For a GStreamer without CUDA memory. No caps have the feature, and no context is found, so only
 * the first three are called. */
#include "elements.h"

const gboolean has_cuda = FALSE;

void cuda_set_context(GstElement *element G_GNUC_UNUSED, GstContext *context G_GNUC_UNUSED,
                      int device G_GNUC_UNUSED, GstObject **cuda G_GNUC_UNUSED) {}

gboolean cuda_answer_query(GstElement *element G_GNUC_UNUSED, GstQuery *query G_GNUC_UNUSED,
                           GstObject *cuda G_GNUC_UNUSED) {
    return FALSE;
}

gboolean cuda_find_context(GstElement *element G_GNUC_UNUSED, int device G_GNUC_UNUSED,
                           GstObject **cuda G_GNUC_UNUSED) {
    return FALSE;
}

void *cuda_context_handle(GstObject *cuda G_GNUC_UNUSED) {
    g_return_val_if_reached(NULL);
}

GType cuda_pool_type(void) {
    g_return_val_if_reached(G_TYPE_INVALID);
}

void cuda_pool_set_context(GstBufferPool *pool G_GNUC_UNUSED, GstObject *cuda G_GNUC_UNUSED) {
    g_return_if_reached();
}

gboolean cuda_await_buffer(GstBuffer *buffer G_GNUC_UNUSED, GstObject *cuda G_GNUC_UNUSED) {
    g_return_val_if_reached(FALSE);
}

void cuda_lay_out(GstVideoInfo *info G_GNUC_UNUSED) {
    g_return_if_reached();
}

cuda_cache *cuda_cache_new(GstObject *cuda G_GNUC_UNUSED) {
    g_return_val_if_reached(NULL);
}

void cuda_cache_end(cuda_cache *cache G_GNUC_UNUSED) {
    g_return_if_reached();
}

GstMemory *cuda_wrap(cuda_cache *cache G_GNUC_UNUSED, const GstVideoInfo *info G_GNUC_UNUSED,
                     cushare_frame *frame G_GNUC_UNUSED, void *owner G_GNUC_UNUSED,
                     GDestroyNotify notify G_GNUC_UNUSED) {
    g_return_val_if_reached(NULL);
}

GstBuffer *cuda_copy_picture(cuda_cache *cache G_GNUC_UNUSED,
                             cushare_context *context G_GNUC_UNUSED,
                             const GstVideoInfo *info G_GNUC_UNUSED,
                             const cushare_image *image G_GNUC_UNUSED,
                             cushare_frame *frame G_GNUC_UNUSED) {
    g_return_val_if_reached(NULL);
}

uploader *uploader_new(GstObject *cuda G_GNUC_UNUSED) {
    g_return_val_if_reached(NULL);
}

void uploader_free(uploader *self G_GNUC_UNUSED) {
    g_return_if_reached();
}

GstBufferPool *uploader_new_pool(const uploader *self G_GNUC_UNUSED) {
    g_return_val_if_reached(NULL);
}

cushare_status uploader_copy(uploader *self G_GNUC_UNUSED, char *to G_GNUC_UNUSED,
                             const cushare_image *image G_GNUC_UNUSED,
                             const GstVideoFrame *from G_GNUC_UNUSED,
                             cushare_stream *stream G_GNUC_UNUSED) {
    g_return_val_if_reached(CUSHARE_CUDA);
}
