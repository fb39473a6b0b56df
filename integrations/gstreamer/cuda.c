/* Contexts and memory of GStreamer's CUDA library, which has what this uses from 1.24 on. */
#include "elements.h"

#include <gst/cuda/gstcuda.h>

/* What a texture asks of its pitch, and of its first row's address. */
enum { PITCH_ALIGNMENT = 32, PLANE_ALIGNMENT = 512 };

/* A cache frees a memory that it has not given out for this many pictures. That is longer than any
 * ring takes to come round. */
enum { MOST_IDLE_PICTURES = 2 * CUSHARE_MAX_SLOTS };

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

/* The map queues the upload of what was written on the host. */
static gboolean flush(GstMemory *memory) {
    GstMapInfo map;
    if (!gst_memory_map(memory, &map, (GstMapFlags)(GST_MAP_READ | GST_MAP_CUDA))) {
        return FALSE;
    }
    gst_memory_unmap(memory, &map);
    return TRUE;
}

gboolean cuda_await_buffer(GstBuffer *buffer, GstObject *cuda) {
    GstMemory *memory = gst_buffer_n_memory(buffer) == 1 ? gst_buffer_peek_memory(buffer, 0) : NULL;
    if (!memory || !gst_is_cuda_memory(memory) ||
        GST_CUDA_MEMORY_CAST(memory)->context != GST_CUDA_CONTEXT(cuda) || !flush(memory)) {
        return FALSE;
    }
    gst_cuda_memory_sync(GST_CUDA_MEMORY_CAST(memory));
    return TRUE;
}

static gsize rows_of(const GstVideoInfo *info, guint plane) {
    gint components[GST_VIDEO_MAX_COMPONENTS];
    gst_video_format_info_component(info->finfo, plane, components);
    return (gsize)GST_VIDEO_INFO_COMP_HEIGHT(info, components[0]);
}

void cuda_lay_out(GstVideoInfo *info) {
    gint pitch = GST_ROUND_UP_N(info->stride[0], PLANE_ALIGNMENT);
    info->size = 0;
    for (guint i = 0; i < GST_VIDEO_INFO_N_PLANES(info); i++) {
        info->stride[i] = pitch;
        info->offset[i] = info->size;
        info->size += (gsize)pitch * rows_of(info, i);
    }
}

/* GStreamer takes CUDA memory for one grid of rows, and its filters read each plane as a texture.
 */
static gboolean is_one_grid(const GstVideoInfo *info) {
    gboolean is_grid = info->offset[0] == 0 && info->stride[0] % PITCH_ALIGNMENT == 0;
    for (guint i = 0; i < GST_VIDEO_INFO_N_PLANES(info); i++) {
        is_grid = is_grid && info->stride[i] == info->stride[0] &&
                  info->offset[i] % (gsize)info->stride[0] == 0 &&
                  info->offset[i] % PLANE_ALIGNMENT == 0;
    }
    return is_grid;
}

struct cuda_cache {
    GstCudaContext *cuda;
    GstCudaAllocator *allocator;
    GMutex lock; /* for the rest */
    GQueue idle; /* of entries, the last to come back first */
    guint64 given;
    gboolean is_ended;
};

/* It lives as long as its memory, whose user data it is. */
typedef struct entry {
    cuda_cache *cache;
    GstMemory *memory;
    char *data;
    cushare_mapping *mapping; /* NULL if `data` is the entry's own allocation */
    void *owner;
    GDestroyNotify notify;
    guint64 idle_since;
} entry;

static CUdeviceptr address_of(const char *data) {
    return (CUdeviceptr)(uintptr_t)data;
}

static void clear_cache(gpointer data) {
    cuda_cache *cache = data;
    gst_object_unref(cache->allocator);
    gst_object_unref(cache->cuda);
    g_mutex_clear(&cache->lock);
}

/* GStreamer calls this with the CUDA context current. */
static void free_entry(gpointer data) {
    entry *self = data;
    if (self->mapping) {
        cushare_mapping_close(self->mapping);
    } else {
        CuMemFree(address_of(self->data));
    }
    g_atomic_rc_box_release_full(self->cache, clear_cache);
    g_free(self);
}

static void discard(gpointer idle) {
    GstMemory *memory = ((entry *)idle)->memory;
    GST_MINI_OBJECT(memory)->dispose = NULL;
    gst_memory_unref(memory);
}

/* The owner is told last, so that the memory is at hand when its slot comes round again. */
static gboolean take_back(GstMiniObject *memory) {
    entry *self = gst_cuda_memory_get_user_data(GST_CUDA_MEMORY_CAST(memory));
    cuda_cache *cache = g_atomic_rc_box_acquire(self->cache);
    GDestroyNotify notify = self->notify;
    void *owner = self->owner;
    g_mutex_lock(&cache->lock);
    gboolean is_freed = cache->is_ended;
    if (!is_freed) {
        gst_mini_object_ref(memory);
        self->idle_since = cache->given;
        g_queue_push_head(&cache->idle, self);
    }
    g_mutex_unlock(&cache->lock);
    g_atomic_rc_box_release_full(cache, clear_cache);
    if (notify) {
        notify(owner);
    }
    return is_freed;
}

static gboolean fits(const entry *idle, const GstVideoInfo *info, const char *data) {
    const GstVideoInfo *own = &GST_CUDA_MEMORY_CAST(idle->memory)->info;
    return (data ? idle->data == data : !idle->mapping) && gst_video_info_is_equal(own, info);
}

static entry *take_idle(cuda_cache *cache, const GstVideoInfo *info, const char *data) {
    entry *found = NULL;
    g_mutex_lock(&cache->lock);
    for (GList *each = cache->idle.head; each && !found; each = each->next) {
        found = fits(each->data, info, data) ? each->data : NULL;
    }
    g_queue_remove(&cache->idle, found);
    cache->given++;
    entry *oldest = g_queue_peek_tail(&cache->idle);
    gboolean is_stale = oldest && cache->given - oldest->idle_since > MOST_IDLE_PICTURES;
    if (is_stale) {
        g_queue_pop_tail(&cache->idle);
    }
    g_mutex_unlock(&cache->lock);
    if (is_stale) {
        discard(oldest);
    }
    return found;
}

static char *allocate(GstCudaContext *cuda, gsize bytes) {
    CUdeviceptr address = 0;
    if (bytes > G_MAXUINT || !gst_cuda_context_push(cuda)) {
        return NULL;
    }
    CUresult result = CuMemAlloc(&address, (guint)bytes);
    gst_cuda_context_pop(NULL);
    return result == CUDA_SUCCESS ? (char *)(uintptr_t)address : NULL;
}

static entry *make_entry(cuda_cache *cache, const GstVideoInfo *info, cushare_frame *frame) {
    cushare_mapping *mapping = NULL;
    char *data = frame ? cushare_frame_data(frame) : allocate(cache->cuda, info->size);
    if (!data || (frame && cushare_frame_keep_mapped(frame, &mapping) != CUSHARE_OK)) {
        return NULL;
    }
    entry *self = g_new(entry, 1);
    *self = (entry){.cache = g_atomic_rc_box_acquire(cache), .data = data, .mapping = mapping};
    /* GStreamer transfers as much of every row as this width gives the first plane, and the chroma
     * of an odd width needs one pixel more. */
    GstVideoInfo even = *info;
    even.width = GST_VIDEO_INFO_IS_YUV(info) ? GST_ROUND_UP_2(info->width) : info->width;
    self->memory = gst_cuda_allocator_alloc_wrapped(cache->allocator, cache->cuda, NULL, &even,
                                                    address_of(data), self, free_entry);
    GST_CUDA_MEMORY_CAST(self->memory)->info = *info;
    GST_MINI_OBJECT(self->memory)->dispose = take_back;
    return self;
}

/* The frame's memory, or without one, memory of the cache's own. It ends with the last plane,
 * because a frame may have more behind that, and a different amount each time. */
static entry *take(cuda_cache *cache, const GstVideoInfo *info, cushare_frame *frame) {
    GstVideoInfo grid = *info;
    grid.size = 0;
    for (guint i = 0; i < GST_VIDEO_INFO_N_PLANES(info); i++) {
        grid.size = MAX(grid.size, info->offset[i] + (gsize)info->stride[i] * rows_of(info, i));
    }
    entry *self = take_idle(cache, &grid, frame ? cushare_frame_data(frame) : NULL);
    self = self ? self : make_entry(cache, &grid, frame);
    if (self) {
        self->notify = NULL;
        self->memory->offset = 0;
        self->memory->size = grid.size;
        /* The staging memory still holds an earlier picture. */
        GST_MINI_OBJECT_FLAG_UNSET(self->memory, GST_CUDA_MEMORY_TRANSFER_NEED_UPLOAD);
        GST_MINI_OBJECT_FLAG_SET(self->memory, GST_CUDA_MEMORY_TRANSFER_NEED_DOWNLOAD);
    }
    return self;
}

GstMemory *cuda_wrap(cuda_cache *cache, const GstVideoInfo *info, cushare_frame *frame, void *owner,
                     GDestroyNotify notify) {
    entry *self = is_one_grid(info) ? take(cache, info, frame) : NULL;
    if (!self) {
        return NULL;
    }
    self->owner = owner;
    self->notify = notify;
    return self->memory;
}

/* GStreamer's own copy would choose a new pitch, while the buffer went on saying the old one. */
static GstMemory *copy_memory(GstMemory *memory, gssize offset, gssize size) {
    GstCudaMemory *from = GST_CUDA_MEMORY_CAST(memory);
    const entry *original = gst_cuda_memory_get_user_data(from);
    if (!original || offset != 0 || (size != -1 && (gsize)size != memory->size)) {
        GstAllocator *usual = gst_allocator_find(GST_CUDA_MEMORY_TYPE_NAME);
        GstMemory *part = usual->mem_copy(memory, offset, size);
        gst_object_unref(usual);
        return part;
    }
    entry *copy = flush(memory) ? take(original->cache, &from->info, NULL) : NULL;
    gboolean is_good = copy && gst_cuda_context_push(from->context);
    if (is_good) {
        copy->memory->offset = memory->offset;
        copy->memory->size = memory->size;
        is_good = CuMemcpyDtoDAsync(address_of(copy->data), address_of(original->data),
                                    memory->maxsize, LEGACY_STREAM) == CUDA_SUCCESS &&
                  CuStreamSynchronize(LEGACY_STREAM) == CUDA_SUCCESS;
        gst_cuda_context_pop(NULL);
    }
    if (copy && !is_good) {
        gst_memory_unref(copy->memory);
    }
    return is_good ? copy->memory : NULL;
}

cuda_cache *cuda_cache_new(GstObject *cuda) {
    cuda_cache *cache = g_atomic_rc_box_new0(cuda_cache);
    g_mutex_init(&cache->lock);
    cache->cuda = gst_object_ref(GST_CUDA_CONTEXT(cuda));
    cache->allocator = gst_object_ref_sink(g_object_new(GST_TYPE_CUDA_ALLOCATOR, NULL));
    GST_ALLOCATOR(cache->allocator)->mem_copy = copy_memory;
    return cache;
}

void cuda_cache_end(cuda_cache *cache) {
    g_mutex_lock(&cache->lock);
    GList *idle = cache->idle.head;
    g_queue_init(&cache->idle);
    cache->is_ended = TRUE;
    g_mutex_unlock(&cache->lock);
    g_list_free_full(idle, discard);
    g_atomic_rc_box_release_full(cache, clear_cache);
}

/* cushare_copy() cannot change a pitch, or the order of the rows. */
static gboolean rearrange_plane(char *to, gsize pitch, const cushare_plane *plane, const char *from,
                                gboolean flips) {
    CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                          .srcDevice = address_of(from),
                          .srcPitch = plane->pitch,
                          .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                          .dstDevice = address_of(to),
                          .dstPitch = pitch,
                          .WidthInBytes = plane->row_bytes,
                          .Height = flips ? 1 : plane->rows};
    for (; copy.srcY < plane->rows; copy.srcY += copy.Height) {
        copy.dstY = plane->rows - copy.Height - copy.srcY;
        if (CuMemcpy2DAsync(&copy, LEGACY_STREAM) != CUDA_SUCCESS) {
            return FALSE;
        }
    }
    return TRUE;
}

static gboolean rearrange(const entry *to, const cushare_image *image, const char *data) {
    const GstVideoInfo *info = &GST_CUDA_MEMORY_CAST(to->memory)->info;
    if (!gst_cuda_context_push(to->cache->cuda)) {
        return FALSE;
    }
    gboolean is_good = TRUE;
    for (guint i = 0; is_good && i < image->plane_count; i++) {
        is_good = rearrange_plane(to->data + info->offset[i], (gsize)info->stride[i],
                                  &image->planes[i], data + image->planes[i].offset,
                                  (image->flags & CUSHARE_IMAGE_BOTTOM_UP) != 0);
    }
    gst_cuda_context_pop(NULL);
    return is_good;
}

GstBuffer *cuda_copy_picture(cuda_cache *cache, cushare_context *context, const GstVideoInfo *info,
                             const cushare_image *image, cushare_frame *frame) {
    const char *data = cushare_frame_data(frame);
    GstVideoInfo layout = *info;
    gboolean keeps_layout =
        picture_take_layout(image, cushare_frame_bytes(frame), &layout) && is_one_grid(&layout);
    if (!keeps_layout) {
        layout = *info;
        cuda_lay_out(&layout);
    }
    entry *copy = take(cache, &layout, NULL);
    if (!copy) {
        return NULL;
    }
    GstBuffer *buffer = gst_buffer_new();
    gst_buffer_append_memory(buffer, copy->memory);
    add_video_meta(buffer, &layout);
    gboolean is_good = keeps_layout ? cushare_copy(context, copy->data, data, copy->memory->size,
                                                   LEGACY_STREAM) == CUSHARE_OK
                                    : rearrange(copy, image, data);
    if (cushare_stream_synchronize(context, LEGACY_STREAM, CUSHARE_FOREVER) != CUSHARE_OK ||
        !is_good) {
        gst_clear_buffer(&buffer);
    }
    return buffer;
}
