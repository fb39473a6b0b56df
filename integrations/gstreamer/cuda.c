/* All that needs GStreamer's CUDA library, which has what this uses from 1.24 on. */
#include "elements.h"

#include <gst/cuda/gstcuda.h>

/* What textures and the video engines ask of a pitch. */
enum { PITCH_ALIGNMENT = 512 };

G_STATIC_ASSERT(MAP_ON_DEVICE == GST_MAP_CUDA);

const gboolean has_cuda = TRUE;

static gpointer start_cuda(gpointer unused) {
    (void)unused;
    gboolean works = gst_cuda_load_library() && CuInit(0) == CUDA_SUCCESS;
    if (works) {
        gst_cuda_memory_init_once();
    }
    return works ? (gpointer)&has_cuda : NULL;
}

gboolean cuda_find_context(GstElement *element, int device, GstObject **cuda) {
    static GOnce once = G_ONCE_INIT;
    if (!g_once(&once, start_cuda, NULL) ||
        !gst_cuda_ensure_element_context(element, device, (GstCudaContext **)cuda)) {
        return FALSE;
    }
    /* cushare frees in the background, and the CUDA context must outlive that. So this reference
     * stays, as a primary context would. */
    if (!GST_OBJECT_FLAG_IS_SET(*cuda, GST_OBJECT_FLAG_MAY_BE_LEAKED)) {
        GST_OBJECT_FLAG_SET(gst_object_ref(*cuda), GST_OBJECT_FLAG_MAY_BE_LEAKED);
    }
    return TRUE;
}

void cuda_set_context(GstElement *element, GstContext *context, int device, GstObject **cuda) {
    gst_cuda_handle_set_context(element, context, device, (GstCudaContext **)cuda);
}

gboolean cuda_answer_query(GstElement *element, GstQuery *query, GstObject *cuda) {
    return GST_QUERY_TYPE(query) == GST_QUERY_CONTEXT &&
           gst_cuda_handle_context_query(element, query, (GstCudaContext *)cuda);
}

void *cuda_context_handle(GstObject *cuda) {
    return gst_cuda_context_get_handle(GST_CUDA_CONTEXT(cuda));
}

GType cuda_pool_type(void) {
    return GST_TYPE_CUDA_BUFFER_POOL;
}

void cuda_pool_set_context(GstBufferPool *pool, GstObject *cuda) {
    GST_CUDA_BUFFER_POOL(pool)->context = gst_object_ref(GST_CUDA_CONTEXT(cuda));
}

gboolean cuda_await_buffer(GstBuffer *buffer, GstObject *cuda) {
    GstMemory *memory = gst_buffer_n_memory(buffer) == 1 ? gst_buffer_peek_memory(buffer, 0) : NULL;
    GstMapInfo map;
    /* The map uploads what was written on the host. */
    if (!memory || !gst_is_cuda_memory(memory) ||
        GST_CUDA_MEMORY_CAST(memory)->context != GST_CUDA_CONTEXT(cuda) ||
        !gst_memory_map(memory, &map, (GstMapFlags)(GST_MAP_READ | GST_MAP_CUDA))) {
        return FALSE;
    }
    gst_memory_unmap(memory, &map);
    gst_cuda_memory_sync(GST_CUDA_MEMORY_CAST(memory));
    return TRUE;
}

static gsize rows_of(const GstVideoInfo *info, guint plane) {
    gint components[GST_VIDEO_MAX_COMPONENTS];
    gst_video_format_info_component(info->finfo, plane, components);
    return (gsize)GST_VIDEO_INFO_COMP_HEIGHT(info, components[0]);
}

void cuda_lay_out(GstVideoInfo *info) {
    gint pitch = GST_ROUND_UP_N(info->stride[0], PITCH_ALIGNMENT);
    info->size = 0;
    for (guint i = 0; i < GST_VIDEO_INFO_N_PLANES(info); i++) {
        info->stride[i] = pitch;
        info->offset[i] = info->size;
        info->size += (gsize)pitch * rows_of(info, i);
    }
}

/* A download copies as much of every row as the first plane's have. */
static gboolean is_one_grid(const GstVideoInfo *info) {
    gboolean is_grid = info->offset[0] == 0 && info->stride[0] % PITCH_ALIGNMENT == 0 &&
                       (info->width % 2 == 0 || GST_VIDEO_INFO_IS_RGB(info));
    for (guint i = 0; i < GST_VIDEO_INFO_N_PLANES(info); i++) {
        is_grid = is_grid && info->stride[i] == info->stride[0] &&
                  info->offset[i] % (gsize)info->stride[0] == 0;
    }
    return is_grid;
}

GstMemory *cuda_wrap(GstObject *cuda, const GstVideoInfo *info, void *data, void *owner,
                     GDestroyNotify notify) {
    return is_one_grid(info)
               ? gst_cuda_allocator_alloc_wrapped(NULL, GST_CUDA_CONTEXT(cuda), NULL, info,
                                                  (CUdeviceptr)(uintptr_t)data, owner, notify)
               : NULL;
}

static gboolean copy_plane(GstVideoFrame *to, guint index, const cushare_image *image,
                           const char *data) {
    const cushare_plane *plane = &image->planes[index];
    gboolean flips = (image->flags & CUSHARE_IMAGE_BOTTOM_UP) != 0;
    CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                          .srcDevice = (CUdeviceptr)(uintptr_t)(data + plane->offset),
                          .srcPitch = plane->pitch,
                          .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                          .dstDevice =
                              (CUdeviceptr)(uintptr_t)GST_VIDEO_FRAME_PLANE_DATA(to, index),
                          .dstPitch = (size_t)GST_VIDEO_FRAME_PLANE_STRIDE(to, index),
                          .WidthInBytes = plane->row_bytes,
                          .Height = flips ? 1 : plane->rows};
    for (; copy.srcY < plane->rows; copy.srcY += copy.Height) {
        copy.dstY = plane->rows - copy.Height - copy.srcY;
        if (CuMemcpy2DAsync(&copy, NULL) != CUDA_SUCCESS) {
            return FALSE;
        }
    }
    return TRUE;
}

GstBuffer *cuda_copy_picture(GstObject *cuda, const GstVideoInfo *info, const cushare_image *image,
                             const char *data) {
    GstMemory *memory = gst_cuda_allocator_alloc(NULL, GST_CUDA_CONTEXT(cuda), NULL, info);
    if (!memory) {
        return NULL;
    }
    GstBuffer *buffer = gst_buffer_new();
    GstVideoFrame to;
    gst_buffer_append_memory(buffer, memory);
    add_video_meta(buffer, &GST_CUDA_MEMORY_CAST(memory)->info);
    gboolean is_mapped =
        gst_video_frame_map(&to, info, buffer, (GstMapFlags)(GST_MAP_WRITE | GST_MAP_CUDA));
    gboolean is_good = is_mapped && gst_cuda_context_push(GST_CUDA_CONTEXT(cuda));
    if (is_good) {
        for (guint i = 0; is_good && i < image->plane_count; i++) {
            is_good = copy_plane(&to, i, image, data);
        }
        is_good = CuStreamSynchronize(NULL) == CUDA_SUCCESS && is_good;
        gst_cuda_context_pop(NULL);
    }
    if (is_mapped) {
        gst_video_frame_unmap(&to);
    }
    if (!is_good) {
        gst_clear_buffer(&buffer);
    }
    return buffer;
}
