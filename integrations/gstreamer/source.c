/* cusharesrc. It is live, and its caps are those of the last picture. The streaming thread owns its
 * reader; `latency` is under the object's lock. */
#include "elements.h"

#include <gst/base/gstpushsrc.h>
#include <string.h>

enum { PROPERTY_CHANNEL = 1, PROPERTY_DEVICE, PROPERTY_LATEST, PROPERTY_FOLLOW, PROPERTY_COPIED };
#define USUAL_LATENCY (GST_SECOND / 30)
#define FAR_AHEAD GST_SECOND

typedef struct {
    GstPushSrc parent;
    gchar *channel;
    gint device;
    gboolean is_latest;
    gboolean follows;
    GstObject *cuda;
    gboolean is_in_cuda;
    cushare_context *context;
    cushare_reader *reader;
    gint *lent;            /* shared with the buffers, which may outlive the element */
    cuda_cache *cache;     /* for these caps and this writer */
    GstBufferPool *copies; /* in system memory, for these caps */
    GstCaps *caps;         /* NULL until downstream has taken a picture's */
    GstVideoInfo info;
    cushare_image image; /* the caps were made from this and the text */
    gchar *caps_text;
    gboolean takes_meta;
    uint64_t epoch;
    int64_t clock_offset;
    int64_t shift; /* keeps time stamps from being negative, or going back */
    GstClockTime last_time;
    GstClockTime last_duration; /* 0 before the first picture */
    GstClockTime latency;
    gint is_unlocked;
    guint copied;
} CushareGstSource;

typedef struct {
    GstPushSrcClass parent;
} CushareGstSourceClass;

G_DEFINE_TYPE(CushareGstSource, cushare_gst_source, GST_TYPE_PUSH_SRC)
#define SOURCE(object) ((CushareGstSource *)(object))

static gboolean start(GstBaseSrc *base) {
    CushareGstSource *self = SOURCE(base);
    if (!self->channel) {
        cushare_set_last_error("no channel is named; set channel=NAME");
        post_failure(base, GST_RESOURCE_ERROR_SETTINGS, CUSHARE_INVALID_ARGUMENT);
    }
    self->epoch = 0;
    self->last_time = 0;
    self->last_duration = 0;
    return self->channel != NULL;
}

static void drop_spare_memory(CushareGstSource *self) {
    g_clear_pointer(&self->cache, cuda_cache_end);
    if (self->copies) {
        gst_buffer_pool_set_active(self->copies, FALSE);
        gst_clear_object(&self->copies);
    }
}

static gboolean stop(GstBaseSrc *base) {
    drop_spare_memory(SOURCE(base));
    gst_clear_caps(&SOURCE(base)->caps);
    g_clear_pointer(&SOURCE(base)->caps_text, g_free);
    g_clear_pointer(&SOURCE(base)->reader, cushare_reader_close);
    g_clear_pointer(&SOURCE(base)->context, cushare_context_close);
    g_clear_pointer(&SOURCE(base)->lent, g_atomic_rc_box_release);
    return TRUE;
}

/* Downstream's first choice decides where the pictures are. */
static cushare_status open_reader(CushareGstSource *self) {
    GstCaps *wanted = gst_pad_peer_query_caps(GST_BASE_SRC_PAD(self), NULL);
    self->is_in_cuda =
        has_cuda_feature(wanted) && cuda_find_context(GST_ELEMENT(self), self->device, &self->cuda);
    gst_caps_unref(wanted);
    cushare_reader_options options = {.struct_size = sizeof options,
                                      .delivery = self->is_latest ? CUSHARE_DELIVERY_LATEST
                                                                  : CUSHARE_DELIVERY_ALL,
                                      .max_held = MOST_LENT + 1,
                                      .follow = self->follows != FALSE,
                                      .background = 1};
    self->lent = g_atomic_rc_box_new0(gint);
    cushare_status status = create_context(
        ON_HOST, self->is_in_cuda ? cuda_context_handle(self->cuda) : NULL, &self->context);
    return status == CUSHARE_OK
               ? cushare_reader_open(self->context, self->channel, &options, 0, &self->reader)
               : status;
}

static gboolean negotiate(GstBaseSrc *base) {
    CushareGstSource *self = SOURCE(base);
    if (!self->caps) {
        return TRUE;
    }
    GstCaps *caps = gst_caps_copy(self->caps);
    if (self->is_in_cuda) {
        gst_caps_set_features_simple(caps, gst_caps_features_from_string(CUDA_FEATURE));
    }
    gboolean is_taken = gst_base_src_set_caps(base, caps);
    gst_caps_unref(caps);
    return is_taken;
}

static gboolean decide_allocation(GstBaseSrc *base, GstQuery *query) {
    SOURCE(base)->takes_meta = gst_query_find_allocation_meta(query, GST_VIDEO_META_API_TYPE, NULL);
    while (gst_query_get_n_allocation_pools(query) > 0) {
        gst_query_remove_nth_allocation_pool(query, 0);
    }
    return TRUE;
}

/* Takes over the caps. */
static GstFlowReturn change_caps(CushareGstSource *self, GstCaps *caps, const GstVideoInfo *info) {
    drop_spare_memory(self);
    gst_caps_take(&self->caps, caps);
    self->info = *info;
    if (!gst_base_src_negotiate(GST_BASE_SRC(self))) {
        gst_clear_caps(&self->caps);
        return GST_PAD_IS_FLUSHING(GST_BASE_SRC_PAD(self)) ? GST_FLOW_FLUSHING
                                                           : GST_FLOW_NOT_NEGOTIATED;
    }
    GST_OBJECT_LOCK(self);
    self->latency = info->fps_n ? gst_util_uint64_scale_int(GST_SECOND, info->fps_d, info->fps_n)
                                : USUAL_LATENCY;
    GST_OBJECT_UNLOCK(self);
    gst_element_post_message(GST_ELEMENT(self), gst_message_new_latency(GST_OBJECT(self)));
    return GST_FLOW_OK;
}

static GstFlowReturn follow_caps(CushareGstSource *self, const cushare_description *description,
                                 guint *buffer_flags) {
    const cushare_image *image = description->image;
    if (!image) {
        GST_ELEMENT_ERROR(
            self, STREAM, FORMAT,
            ("a frame of \"%s\" holds no picture; its writer must describe one", self->channel),
            (NULL));
        return GST_FLOW_ERROR;
    }
    gchar *text = picture_read_metadata(description, buffer_flags);
    gboolean is_as_before = self->caps && picture_is_alike(image, &self->image) &&
                            g_strcmp0(text, self->caps_text) == 0;
    g_free(self->caps_text);
    self->caps_text = text;
    self->image = *image;
    if (is_as_before) {
        return GST_FLOW_OK;
    }
    GstVideoInfo info;
    GstCaps *caps = picture_to_caps(image, text);
    if (!caps || !gst_video_info_from_caps(&info, caps)) {
        gst_clear_caps(&caps);
        gst_clear_caps(&self->caps);
        GST_ELEMENT_ERROR(self, STREAM, FORMAT,
                          ("this GStreamer cannot hold the %ux%u:%s pictures of \"%s\"; have the "
                           "writer convert them",
                           image->width, image->height, cushare_pixel_format_name(image->format),
                           self->channel),
                          (NULL));
        return GST_FLOW_ERROR;
    }
    if (!self->caps || !gst_caps_is_equal(caps, self->caps)) {
        return change_caps(self, caps, &info);
    }
    gst_caps_unref(caps);
    return GST_FLOW_OK;
}

typedef struct loan {
    cushare_frame *frame;
    gint *count;
} loan;

static void end_loan(gpointer data) {
    loan *self = data;
    (void)cushare_frame_release(self->frame, LEGACY_STREAM);
    g_atomic_int_add(self->count, -1);
    g_atomic_rc_box_release(self->count);
    g_free(self);
}

static gboolean has_usual_layout(const GstVideoInfo *info, const GstVideoInfo *usual) {
    return info->size == usual->size &&
           memcmp(info->offset, usual->offset, sizeof info->offset) == 0 &&
           memcmp(info->stride, usual->stride, sizeof info->stride) == 0;
}

/* Takes over the frame, unless it gives NULL. */
static GstBuffer *lend(CushareGstSource *self, cushare_frame *frame, const cushare_image *image) {
    GstVideoInfo info = self->info;
    if (g_atomic_int_get(self->lent) >= MOST_LENT ||
        !picture_take_layout(image, cushare_frame_bytes(frame), &info) ||
        !(self->is_in_cuda || self->takes_meta || has_usual_layout(&info, &self->info))) {
        return NULL;
    }
    loan *made = g_new(loan, 1);
    void *data = cushare_frame_data(frame);
    GstMemory *memory =
        self->is_in_cuda ? cuda_wrap(self->cache, &info, frame, made, end_loan)
                         : gst_memory_new_wrapped(0, data, info.size, 0, info.size, made, end_loan);
    if (!memory) {
        g_free(made);
        return NULL;
    }
    /* A sink keeps its last buffer to the end, which a queue's writer must not wait for. */
    (void)cushare_frame_acknowledge(frame);
    *made = (loan){frame, g_atomic_rc_box_acquire(self->lent)};
    g_atomic_int_inc(self->lent);
    GST_MINI_OBJECT_FLAG_SET(memory, GST_MEMORY_FLAG_READONLY);
    GstBuffer *buffer = gst_buffer_new();
    gst_buffer_append_memory(buffer, memory);
    add_video_meta(buffer, &info);
    return buffer;
}

/* A new buffer is zeroed, because downstream may write its padding to a file. */
static GstBuffer *take_host_buffer(CushareGstSource *self) {
    GQuark is_zeroed = g_quark_from_static_string("cushare-zeroed");
    GstBuffer *buffer = NULL;
    if (!self->copies && self->info.size <= G_MAXUINT) {
        self->copies = gst_buffer_pool_new();
        GstStructure *config = gst_buffer_pool_get_config(self->copies);
        gst_buffer_pool_config_set_params(config, NULL, (guint)self->info.size, 0, 0);
        gst_buffer_pool_set_config(self->copies, config);
        gst_buffer_pool_set_active(self->copies, TRUE);
    }
    if (self->copies &&
        gst_buffer_pool_acquire_buffer(self->copies, &buffer, NULL) == GST_FLOW_OK &&
        !gst_mini_object_get_qdata(GST_MINI_OBJECT(buffer), is_zeroed)) {
        gst_buffer_memset(buffer, 0, 0, self->info.size);
        gst_mini_object_set_qdata(GST_MINI_OBJECT(buffer), is_zeroed, buffer, NULL);
    }
    return buffer;
}

static GstBuffer *copy_on_host(CushareGstSource *self, const cushare_image *image,
                               const char *data) {
    const GstVideoInfo *info = &self->info;
    GstBuffer *buffer = take_host_buffer(self);
    GstMapInfo copy;
    if (!buffer || !gst_buffer_map(buffer, &copy, GST_MAP_WRITE)) {
        gst_clear_buffer(&buffer);
        return NULL;
    }
    for (uint32_t i = 0; i < image->plane_count; i++) {
        const cushare_plane *plane = &image->planes[i];
        for (gsize y = 0; y < plane->rows; y++) {
            gsize row = image->flags & CUSHARE_IMAGE_BOTTOM_UP ? plane->rows - 1 - y : y;
            memcpy(copy.data + info->offset[i] + y * (gsize)info->stride[i],
                   data + plane->offset + row * plane->pitch, plane->row_bytes);
        }
    }
    gst_buffer_unmap(buffer, &copy);
    return buffer;
}

/* A writer's times are its stream's, which can be far ahead of the clock or behind it. A viewer
 * must show the newest picture now, so its times stay near to when that was published. */
static uint64_t time_of(const CushareGstSource *self, const cushare_frame_info *info,
                        const cushare_image *image) {
    uint64_t time_ns = image->capture_ns ? image->capture_ns : info->time_ns;
    uint64_t earliest = info->time_ns - MIN(info->time_ns, self->latency);
    return self->is_latest ? CLAMP(time_ns, earliest, info->time_ns + self->latency) : time_ns;
}

static void stamp(CushareGstSource *self, GstBuffer *buffer, const cushare_frame_info *info,
                  const cushare_image *image) {
    if (info->epoch != self->epoch || info->dropped) {
        GST_BUFFER_FLAG_SET(buffer, GST_BUFFER_FLAG_DISCONT);
    }
    uint64_t time_ns = time_of(self, info, image);
    int64_t earliest = (int64_t)self->last_time;
    if (info->epoch != self->epoch) {
        /* A new writer starts when the last picture is over, but a viewer does not wait for that.
         */
        earliest += (int64_t)(self->is_latest ? MIN(self->last_duration, 1) : self->last_duration);
        /* A stream that has run far ahead of the clock starts now, for a reader that joins late. */
        self->shift = time_ns > info->time_ns + FAR_AHEAD ? (int64_t)(info->time_ns - time_ns) : 0;
    }
    self->epoch = info->epoch;
    GST_BUFFER_DURATION(buffer) = image->duration_ns ? image->duration_ns : GST_CLOCK_TIME_NONE;
    if (clock_offset(GST_ELEMENT(self), &self->clock_offset)) {
        int64_t running = (int64_t)(time_ns - (uint64_t)self->clock_offset);
        /* A stale picture, as a late `latest` reader gets first, must not delay all that follow. */
        if (self->is_latest) {
            running = MAX(running, earliest);
        }
        self->shift = MAX(self->shift, earliest - running);
        self->last_time = GST_BUFFER_PTS(buffer) = (GstClockTime)(running + self->shift);
        self->last_duration = image->duration_ns ? image->duration_ns : self->latency;
    }
}

static GstFlowReturn receive(CushareGstSource *self, cushare_frame **frame) {
    cushare_status status = self->reader ? CUSHARE_OK : open_reader(self);
    if (status != CUSHARE_OK) {
        return post_failure(self, GST_RESOURCE_ERROR_OPEN_READ, status);
    }
    do {
        if (g_atomic_int_get(&self->is_unlocked)) {
            return GST_FLOW_FLUSHING;
        }
        status = cushare_reader_receive(self->reader, NULL, SLICE_MS, frame);
    } while (status == CUSHARE_TIMEOUT);
    return status == CUSHARE_OK    ? GST_FLOW_OK
           : status == CUSHARE_END ? GST_FLOW_EOS
                                   : post_failure(self, GST_RESOURCE_ERROR_READ, status);
}

static GstFlowReturn create(GstPushSrc *base, GstBuffer **buffer) {
    CushareGstSource *self = SOURCE(base);
    cushare_frame *frame = NULL;
    cushare_frame_info info = {.struct_size = sizeof info};
    cushare_description description = {.struct_size = sizeof description};
    GstFlowReturn flow = receive(self, &frame);
    if (flow != GST_FLOW_OK) {
        return flow;
    }
    (void)cushare_frame_get_info(frame, &info);
    (void)cushare_frame_get_description(frame, &description);
    if (info.epoch != self->epoch) {
        drop_spare_memory(self);
    }
    guint buffer_flags = 0;
    flow = follow_caps(self, &description, &buffer_flags);
    if (flow != GST_FLOW_OK) {
        (void)cushare_frame_release(frame, NULL);
        return flow;
    }
    if (self->is_in_cuda && !self->cache) {
        self->cache = cuda_cache_new(self->cuda);
    }
    cushare_image image = *description.image;
    *buffer = lend(self, frame, &image);
    if (!*buffer) {
        *buffer = self->is_in_cuda
                      ? cuda_copy_picture(self->cache, self->context, &self->info, &image, frame)
                      : copy_on_host(self, &image, cushare_frame_data(frame));
        g_atomic_int_inc(&self->copied);
        cushare_status status = cushare_frame_release(frame, NULL);
        if (status == CUSHARE_OK && !*buffer) {
            cushare_set_last_error("there is no memory for a copy of the picture");
            status = CUSHARE_OUT_OF_MEMORY;
        }
        if (status != CUSHARE_OK) {
            gst_clear_buffer(buffer);
            return post_failure(self, GST_RESOURCE_ERROR_READ, status);
        }
    }
    GST_BUFFER_FLAG_SET(*buffer, buffer_flags);
    stamp(self, *buffer, &info, &image);
    return GST_FLOW_OK;
}

static gboolean unlock(GstBaseSrc *base) {
    g_atomic_int_set(&SOURCE(base)->is_unlocked, TRUE);
    return TRUE;
}

static gboolean unlock_stop(GstBaseSrc *base) {
    g_atomic_int_set(&SOURCE(base)->is_unlocked, FALSE);
    return TRUE;
}

static gboolean answer_query(GstBaseSrc *base, GstQuery *query) {
    if (GST_QUERY_TYPE(query) == GST_QUERY_LATENCY) {
        GST_OBJECT_LOCK(base);
        gst_query_set_latency(query, TRUE, SOURCE(base)->latency, GST_CLOCK_TIME_NONE);
        GST_OBJECT_UNLOCK(base);
        return TRUE;
    }
    return cuda_answer_query(GST_ELEMENT(base), query, SOURCE(base)->cuda) ||
           GST_BASE_SRC_CLASS(cushare_gst_source_parent_class)->query(base, query);
}

static void set_context(GstElement *element, GstContext *context) {
    cuda_set_context(element, context, SOURCE(element)->device, &SOURCE(element)->cuda);
    GST_ELEMENT_CLASS(cushare_gst_source_parent_class)->set_context(element, context);
}

static void set_property(GObject *object, guint id, const GValue *value, GParamSpec *spec) {
    CushareGstSource *self = SOURCE(object);
    (void)spec;
    if (id == PROPERTY_CHANNEL) {
        g_free(self->channel);
        self->channel = g_value_dup_string(value);
    } else if (id == PROPERTY_DEVICE) {
        self->device = g_value_get_int(value);
    } else {
        *(id == PROPERTY_LATEST ? &self->is_latest : &self->follows) = g_value_get_boolean(value);
    }
}

static void get_property(GObject *object, guint id, GValue *value, GParamSpec *spec) {
    CushareGstSource *self = SOURCE(object);
    (void)spec;
    if (id == PROPERTY_CHANNEL) {
        g_value_set_string(value, self->channel);
    } else if (id == PROPERTY_DEVICE) {
        g_value_set_int(value, self->device);
    } else if (id == PROPERTY_COPIED) {
        g_value_set_uint(value, (guint)g_atomic_int_get(&self->copied));
    } else {
        g_value_set_boolean(value, id == PROPERTY_LATEST ? self->is_latest : self->follows);
    }
}

static void finalize(GObject *object) {
    g_free(SOURCE(object)->channel);
    gst_clear_object(&SOURCE(object)->cuda);
    G_OBJECT_CLASS(cushare_gst_source_parent_class)->finalize(object);
}

static void cushare_gst_source_init(CushareGstSource *self) {
    self->device = -1;
    self->latency = USUAL_LATENCY;
    gst_base_src_set_live(GST_BASE_SRC(self), TRUE);
    gst_base_src_set_format(GST_BASE_SRC(self), GST_FORMAT_TIME);
}

static void cushare_gst_source_class_init(CushareGstSourceClass *klass) {
    GObjectClass *object = G_OBJECT_CLASS(klass);
    GstElementClass *element = GST_ELEMENT_CLASS(klass);
    GstBaseSrcClass *base = GST_BASE_SRC_CLASS(klass);
    object->set_property = set_property;
    object->get_property = get_property;
    object->finalize = finalize;
    element->set_context = set_context;
    base->start = start;
    base->stop = stop;
    base->negotiate = negotiate;
    base->decide_allocation = decide_allocation;
    base->unlock = unlock;
    base->unlock_stop = unlock_stop;
    base->query = answer_query;
    GST_PUSH_SRC_CLASS(klass)->create = create;
    g_object_class_install_property(
        object, PROPERTY_CHANNEL,
        g_param_spec_string("channel", "Channel", "The channel's name", NULL, READ_WRITE));
    g_object_class_install_property(
        object, PROPERTY_DEVICE,
        g_param_spec_int("device", "Device", "The GPU for CUDA memory; -1 is the pipeline's", -1,
                         G_MAXINT, -1, READ_WRITE));
    g_object_class_install_property(
        object, PROPERTY_LATEST,
        g_param_spec_boolean("latest", "Latest",
                             "Take only the newest picture, and never hold the writer up", FALSE,
                             READ_WRITE));
    g_object_class_install_property(
        object, PROPERTY_FOLLOW,
        g_param_spec_boolean("follow", "Follow", "When the writer goes, wait for the next one",
                             FALSE, READ_WRITE));
    g_object_class_install_property(
        object, PROPERTY_COPIED,
        g_param_spec_uint("copied", "Copied", "Pictures that had to be copied out of the channel",
                          0, G_MAXUINT, 0, G_PARAM_READABLE | G_PARAM_STATIC_STRINGS));
    add_pad_template(element, "src", GST_PAD_SRC);
    gst_element_class_set_static_metadata(
        element, "cushare source", "Source/Video",
        "Receives video from another process through a cushare channel", "cushare");
}
