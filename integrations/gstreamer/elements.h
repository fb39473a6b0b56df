/* What the two elements share. */
#ifndef CUSHARE_GST_ELEMENTS_H
#define CUSHARE_GST_ELEMENTS_H

#include <cushare/cushare.h>
#include <gst/video/video.h>

/* How long a wait can leave a flush or a change of state unnoticed. */
enum { SLICE_MS = 20, ON_HOST = -1 };

/* Past this many, a source gives downstream copies, so that a queue there can never stall it. A
 * sink's pools leave this many slots alone, and one more, so that the two sides never hold them
 * all. */
enum { MOST_LENT = 3 };

/* GStreamer's CUDA streams are blocking ones, so this one comes after the work of them all. */
#define LEGACY_STREAM NULL

#define READ_WRITE (G_PARAM_READWRITE | G_PARAM_STATIC_STRINGS | GST_PARAM_MUTABLE_READY)

GType cushare_gst_sink_get_type(void);
GType cushare_gst_source_get_type(void);

/* == plugin.c == */

void add_pad_template(GstElementClass *element_class, const char *name, GstPadDirection direction);
/* On the host, or that GPU; `cuda_context` comes first if it is not NULL. */
cushare_status create_context(int device, void *cuda_context, cushare_context **context);
/* Puts cushare_last_error() on the bus. */
GstFlowReturn post_failure(void *element, GstResourceError code, cushare_status status);

/* == picture.c: caps and images == */

GstCaps *picture_caps(void);
/* Fills in all of the image but its flags, planes and times. */
gboolean picture_from_caps(const GstCaps *caps, cushare_image *image, GstVideoInfo *info);
uint32_t picture_flags(const GstVideoInfo *info, guint buffer_flags);
/* An image cannot hold all caps, so their text goes with it as metadata. Both give text for
 * g_free(); the second gives the caps, or NULL for other metadata, and the picture's flags. */
gchar *picture_metadata(const char *caps_text, guint buffer_flags);
gchar *picture_read_metadata(const cushare_description *description, guint *buffer_flags);
/* Whether they differ in no more than their planes and times. */
gboolean picture_is_alike(const cushare_image *one, const cushare_image *other);
/* The caps that the picture came with, or else new ones. NULL if GStreamer cannot hold it. */
GstCaps *picture_to_caps(const cushare_image *image, const char *caps_text);
/* Gives the info the image's layout. False if that cannot say it. */
gboolean picture_take_layout(const cushare_image *image, uint64_t bytes, GstVideoInfo *info);

/* == clock.c: a pipeline's running time and cushare's clock == */

/* What to add to a running time. `last` is what it gave before, which it keeps unless the clocks
 * have really moved, so that time stamps keep their spacing. False without a clock. */
gboolean clock_offset(GstElement *element, int64_t *last);

/* == pool.c: buffers that are the writer's slots == */

/* A writer, shared by the sink and its pools. */
typedef struct slot_source slot_source;

slot_source *slot_source_new(cushare_writer *writer, guint slots);
void slot_source_unlock(slot_source *source, gboolean is_unlocked);
/* Takes the writer away, and drops the sink's reference. */
void slot_source_end(slot_source *source);
/* `cuda` is a GstCudaContext, or NULL for system memory. */
GstBufferPool *slot_pool_new(slot_source *source, GstObject *cuda);
/* If the buffer is a slot of this source that nobody else can see, gives its frame to the caller.
 */
cushare_frame *slot_take(const slot_source *source, GstBuffer *buffer);

/* == cuda.c, or cuda_none.c: memory:CUDAMemory == */

#define CUDA_FEATURE "memory:CUDAMemory"
/* Added to a map's flags, it gives the device pointer. */
#define MAP_ON_DEVICE (GST_MAP_FLAG_LAST << 1)

extern const gboolean has_cuda;
/* These three are GStreamer's way for a pipeline to share one CUDA context. */
gboolean cuda_find_context(GstElement *element, int device, GstObject **cuda);
void cuda_set_context(GstElement *element, GstContext *context, int device, GstObject **cuda);
gboolean cuda_answer_query(GstElement *element, GstQuery *query, GstObject *cuda);
void *cuda_context_handle(GstObject *cuda);

GType cuda_pool_type(void);
void cuda_pool_set_context(GstBufferPool *pool, GstObject *cuda);
/* Waits for the work on the buffer. False unless it is one CUDA memory of this context. */
gboolean cuda_await_buffer(GstBuffer *buffer, GstObject *cuda);
/* The layout that GStreamer's CUDA memory has: one pitch, and each plane at the start of a row. */
void cuda_lay_out(GstVideoInfo *info);

/* A GstCudaMemory gathers pinned staging memory, textures and an encoder's registration, which are
 * too slow to make for each picture. So a cache takes each memory back when its last user lets go,
 * and gives it out again for the same address and layout. */
typedef struct cuda_cache cuda_cache;

cuda_cache *cuda_cache_new(GstObject *cuda);
/* Memory that is still in use stays valid. */
void cuda_cache_end(cuda_cache *cache);
/* NULL if CUDA elements cannot use the info's layout. `notify` runs when the last user lets go. */
GstMemory *cuda_wrap(cuda_cache *cache, const GstVideoInfo *info, cushare_frame *frame, void *owner,
                     GDestroyNotify notify);
/* A buffer with a copy of the picture, complete on return. */
GstBuffer *cuda_copy_picture(cuda_cache *cache, cushare_context *context, const GstVideoInfo *info,
                             const cushare_image *image, cushare_frame *frame);

/* == cuda_upload.c, or cuda_none.c: from system memory to a slot on a GPU == */

typedef struct uploader uploader;

uploader *uploader_new(GstObject *cuda);
/* Waits for the last upload. */
void uploader_free(uploader *self);
/* Its buffers are pinned, so a GPU reads them directly, while upstream draws the next picture. */
GstBufferPool *uploader_new_pool(const uploader *self);
/* Copies into the image's layout, and gives the stream on which that may still be going on. */
cushare_status uploader_copy(uploader *self, char *to, const cushare_image *image,
                             const GstVideoFrame *from, cushare_stream *stream);

static inline gboolean is_cuda_feature(const GstCapsFeatures *features) {
    return features && !gst_caps_features_is_any(features) &&
           gst_caps_features_contains(features, CUDA_FEATURE);
}

static inline gboolean has_cuda_feature(const GstCaps *caps) {
    return gst_caps_get_size(caps) > 0 && is_cuda_feature(gst_caps_get_features(caps, 0));
}

static inline void add_video_meta(GstBuffer *buffer, GstVideoInfo *info) {
    gst_buffer_add_video_meta_full(buffer, GST_VIDEO_FRAME_FLAG_NONE, GST_VIDEO_INFO_FORMAT(info),
                                   (guint)info->width, (guint)info->height,
                                   GST_VIDEO_INFO_N_PLANES(info), info->offset, info->stride);
}

#endif
