/* Uploads for the sink. The pinned buffers are not tied to the ring's slots, so that upstream draws
 * in the same two, which can stay in the processor's cache. */
#include "elements.h"

#include <gst/cuda/gstcuda.h>

/* The driver aligns pinned memory at least so well. */
enum { PINNED_ALIGNMENT = 256 };

struct uploader {
    GstCudaContext *cuda;
    GstCudaStream *stream;
    GstBuffer *in_flight; /* the last upload may still be reading it */
};

/* A pool drops a buffer whose memory is still shared, as it is behind videorate. Pinning is slow,
 * so the block outlives that memory and waits for the pool's next buffer. */
typedef struct block {
    GstCudaContext *cuda;
    GAsyncQueue *spare; /* to which it returns; NULL while it is there */
    void *data;
    gsize bytes;
} block;

typedef struct {
    GstVideoBufferPool parent;
    GstCudaContext *cuda;
    GAsyncQueue *spare;
} CushareGstPinnedPool;

typedef struct {
    GstVideoBufferPoolClass parent;
} CushareGstPinnedPoolClass;

GType cushare_gst_pinned_pool_get_type(void);
G_DEFINE_TYPE(CushareGstPinnedPool, cushare_gst_pinned_pool, GST_TYPE_VIDEO_BUFFER_POOL)
#define POOL(object) ((CushareGstPinnedPool *)(object))

static GQuark pinned_key(void) {
    return g_quark_from_static_string("cushare-pinned");
}

static void free_block(gpointer data) {
    block *self = data;
    if (gst_cuda_context_push(self->cuda)) {
        CuMemFreeHost(self->data);
        gst_cuda_context_pop(NULL);
    }
    gst_object_unref(self->cuda);
    g_free(self);
}

static void return_block(gpointer data) {
    GAsyncQueue *spare = g_steal_pointer(&((block *)data)->spare);
    g_async_queue_push_front(spare, data);
    g_async_queue_unref(spare);
}

static block *pin_block(GstCudaContext *cuda, gsize bytes) {
    void *data = NULL;
    if (bytes > G_MAXUINT || !gst_cuda_context_push(cuda)) {
        return NULL;
    }
    CUresult result = CuMemAllocHost(&data, (guint)bytes);
    gst_cuda_context_pop(NULL);
    if (result != CUDA_SUCCESS) {
        return NULL;
    }
    block *self = g_new(block, 1);
    *self = (block){.cuda = gst_object_ref(cuda), .data = data, .bytes = bytes};
    return self;
}

static block *take_block(CushareGstPinnedPool *pool, gsize bytes) {
    block *taken = g_async_queue_try_pop(pool->spare);
    if (taken && taken->bytes < bytes) {
        g_clear_pointer(&taken, free_block);
    }
    taken = taken ? taken : pin_block(pool->cuda, bytes);
    if (taken) {
        taken->spare = g_async_queue_ref(pool->spare);
    }
    return taken;
}

/* The buffer keeps its ordinary memory if upstream asked for a special kind, or pinning fails. */
static GstFlowReturn alloc_buffer(GstBufferPool *pool, GstBuffer **buffer,
                                  GstBufferPoolAcquireParams *params) {
    GstFlowReturn flow = GST_BUFFER_POOL_CLASS(cushare_gst_pinned_pool_parent_class)
                             ->alloc_buffer(pool, buffer, params);
    GstMemory *usual = flow == GST_FLOW_OK ? gst_buffer_peek_memory(*buffer, 0) : NULL;
    gboolean is_plain = usual && gst_memory_is_type(usual, GST_ALLOCATOR_SYSMEM) &&
                        usual->align < PINNED_ALIGNMENT && !GST_MEMORY_IS_ZERO_PREFIXED(usual) &&
                        !GST_MEMORY_IS_ZERO_PADDED(usual);
    block *taken = is_plain ? take_block(POOL(pool), usual->maxsize) : NULL;
    if (taken) {
        GstMemory *memory = gst_memory_new_wrapped(0, taken->data, usual->maxsize, usual->offset,
                                                   usual->size, taken, return_block);
        gst_mini_object_set_qdata(GST_MINI_OBJECT(memory), pinned_key(), taken, NULL);
        gst_buffer_replace_all_memory(*buffer, memory);
    }
    return flow;
}

static void finalize(GObject *object) {
    g_async_queue_unref(POOL(object)->spare);
    gst_object_unref(POOL(object)->cuda);
    G_OBJECT_CLASS(cushare_gst_pinned_pool_parent_class)->finalize(object);
}

static void cushare_gst_pinned_pool_init(CushareGstPinnedPool *self) {
    self->spare = g_async_queue_new_full(free_block);
}

static void cushare_gst_pinned_pool_class_init(CushareGstPinnedPoolClass *klass) {
    G_OBJECT_CLASS(klass)->finalize = finalize;
    GST_BUFFER_POOL_CLASS(klass)->alloc_buffer = alloc_buffer;
}

GstBufferPool *uploader_new_pool(const uploader *self) {
    GstBufferPool *pool =
        gst_object_ref_sink(g_object_new(cushare_gst_pinned_pool_get_type(), NULL));
    POOL(pool)->cuda = gst_object_ref(self->cuda);
    return pool;
}

uploader *uploader_new(GstObject *cuda) {
    uploader *self = g_new0(uploader, 1);
    self->cuda = gst_object_ref(GST_CUDA_CONTEXT(cuda));
    self->stream = gst_cuda_stream_new(self->cuda);
    return self;
}

/* The CUDA context is current. */
static gboolean finish(uploader *self) {
    CUresult result = CuStreamSynchronize(gst_cuda_stream_get_handle(self->stream));
    gst_clear_buffer(&self->in_flight);
    return gst_cuda_result(result);
}

void uploader_free(uploader *self) {
    if (gst_cuda_context_push(self->cuda)) {
        (void)finish(self);
        gst_cuda_context_pop(NULL);
    }
    gst_clear_buffer(&self->in_flight);
    gst_clear_cuda_stream(&self->stream);
    gst_object_unref(self->cuda);
    g_free(self);
}

/* cushare_copy() cannot change a pitch. */
static gboolean queue_planes(char *to, const cushare_image *image, const GstVideoFrame *from,
                             CUstream stream) {
    gboolean is_good = TRUE;
    for (guint i = 0; is_good && i < image->plane_count; i++) {
        const cushare_plane *plane = &image->planes[i];
        CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                              .srcHost = GST_VIDEO_FRAME_PLANE_DATA(from, i),
                              .srcPitch = (size_t)GST_VIDEO_FRAME_PLANE_STRIDE(from, i),
                              .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                              .dstDevice = (CUdeviceptr)(uintptr_t)(to + plane->offset),
                              .dstPitch = plane->pitch,
                              .WidthInBytes = plane->row_bytes,
                              .Height = plane->rows};
        is_good = gst_cuda_result(CuMemcpy2DAsync(&copy, stream));
    }
    return is_good;
}

static gboolean is_pinned(GstBuffer *buffer) {
    return gst_buffer_n_memory(buffer) == 1 &&
           gst_mini_object_get_qdata(GST_MINI_OBJECT(gst_buffer_peek_memory(buffer, 0)),
                                     pinned_key());
}

cushare_status uploader_copy(uploader *self, char *to, const cushare_image *image,
                             const GstVideoFrame *from, cushare_stream *stream) {
    *stream = gst_cuda_stream_get_handle(self->stream);
    gboolean is_good = gst_cuda_context_push(self->cuda);
    if (is_good) {
        is_good = finish(self) && queue_planes(to, image, from, *stream);
        /* Any other buffer goes back at once, because its owner may have only a few. */
        if (is_good && is_pinned(from->buffer)) {
            self->in_flight = gst_buffer_ref(from->buffer);
        } else {
            is_good = finish(self) && is_good;
        }
        gst_cuda_context_pop(NULL);
    }
    if (!is_good) {
        cushare_set_last_error("a picture could not be uploaded; set GST_DEBUG=2 to see why");
    }
    return is_good ? CUSHARE_OK : CUSHARE_CUDA;
}
