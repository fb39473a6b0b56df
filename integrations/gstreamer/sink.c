/* cusharesink. Its writer is made when the first caps say where the pictures are, and lasts until
 * the end of the stream. The streaming thread owns it; `slots` is also under the object's lock. */
#include "elements.h"

#include <gst/base/gstbasesink.h>
#include <string.h>

enum { DEFAULT_SLOTS = 6 };
enum {
    PROPERTY_CHANNEL = 1,
    PROPERTY_DEVICE,
    PROPERTY_SLOTS,
    PROPERTY_READERS,
    PROPERTY_EVICT_AFTER,
    PROPERTY_COPIED
};

typedef struct {
    GstBaseSink parent;
    gchar *channel;
    gint device;
    guint slot_count;
    guint readers;
    guint evict_after_ms;
    GstObject *cuda;
    gboolean is_in_cuda; /* the writer uses that context */
    cushare_context *context;
    cushare_writer *writer;
    slot_source *slots;
    uploader *uploader; /* while it is in that context */
    GstVideoInfo info;
    cushare_image image; /* what the caps say */
    gchar *caps_text;
    gchar *metadata; /* of the picture that is being sent */
    gboolean has_readers;
    guint64 readers_lost;
    int64_t clock_offset;
    gint is_unlocked;
    guint copied;
} CushareGstSink;

typedef struct {
    GstBaseSinkClass parent;
} CushareGstSinkClass;

G_DEFINE_TYPE(CushareGstSink, cushare_gst_sink, GST_TYPE_BASE_SINK)
#define SINK(object) ((CushareGstSink *)(object))

/* cudaupload uploads nothing to an element that takes system memory, so only its offer shows that
 * the pictures are meant for a GPU. */
static gboolean is_offered_cuda(CushareGstSink *self) {
    GstCaps *offer = gst_pad_peer_query_caps(GST_BASE_SINK_PAD(self), NULL);
    gboolean is_offered = FALSE;
    for (guint i = 0; i < gst_caps_get_size(offer); i++) {
        is_offered = is_offered || is_cuda_feature(gst_caps_get_features(offer, i));
    }
    gst_caps_unref(offer);
    return is_offered;
}

static gboolean open_writer(CushareGstSink *self, const GstCaps *caps) {
    if (self->writer) {
        return TRUE;
    }
    self->is_in_cuda =
        (self->device != ON_HOST || (caps && has_cuda_feature(caps)) || is_offered_cuda(self)) &&
        cuda_find_context(GST_ELEMENT(self), self->device, &self->cuda);
    cushare_writer_options options = {.struct_size = sizeof options,
                                      .slots = self->slot_count,
                                      .evict_after_ms = self->evict_after_ms};
    cushare_status status = create_context(
        self->device, self->is_in_cuda ? cuda_context_handle(self->cuda) : NULL, &self->context);
    if (status == CUSHARE_OK) {
        status = cushare_writer_create(self->context, self->channel, &options, &self->writer);
    }
    if (status != CUSHARE_OK) {
        post_failure(self, GST_RESOURCE_ERROR_OPEN_WRITE, status);
        g_clear_pointer(&self->context, cushare_context_close);
        return FALSE;
    }
    self->uploader = self->is_in_cuda ? uploader_new(self->cuda) : NULL;
    self->has_readers = self->readers == 0;
    self->readers_lost = 0;
    GST_OBJECT_LOCK(self);
    self->slots = slot_source_new(self->writer, self->slot_count);
    GST_OBJECT_UNLOCK(self);
    return TRUE;
}

static cushare_status close_writer(CushareGstSink *self, gboolean is_whole) {
    GST_OBJECT_LOCK(self);
    slot_source *slots = g_steal_pointer(&self->slots);
    GST_OBJECT_UNLOCK(self);
    if (!slots) {
        return CUSHARE_OK;
    }
    slot_source_end(slots);
    g_clear_pointer(&self->uploader, uploader_free);
    cushare_status status =
        (is_whole ? cushare_writer_close : cushare_writer_abort)(g_steal_pointer(&self->writer));
    if (status != CUSHARE_OK && is_whole) {
        post_failure(self, GST_RESOURCE_ERROR_CLOSE, status);
    }
    g_clear_pointer(&self->context, cushare_context_close);
    return status;
}

static gboolean start(GstBaseSink *base) {
    if (!SINK(base)->channel) {
        cushare_set_last_error("no channel is named; set channel=NAME");
        post_failure(base, GST_RESOURCE_ERROR_SETTINGS, CUSHARE_INVALID_ARGUMENT);
    }
    return SINK(base)->channel != NULL;
}

static gboolean stop(GstBaseSink *base) {
    (void)close_writer(SINK(base), FALSE);
    return TRUE;
}

static gboolean set_caps(GstBaseSink *base, GstCaps *caps) {
    CushareGstSink *self = SINK(base);
    if (!picture_from_caps(caps, &self->image, &self->info) || !open_writer(self, caps)) {
        return FALSE;
    }
    g_free(self->caps_text);
    self->caps_text = gst_structure_to_string(gst_caps_get_structure(caps, 0));
    if (has_cuda_feature(caps) && !self->is_in_cuda) {
        GST_ELEMENT_WARNING(self, RESOURCE, SETTINGS,
                            ("pictures in CUDA memory go through the host, because \"%s\" began in "
                             "system memory; set device=0",
                             self->channel),
                            (NULL));
    }
    return TRUE;
}

static GstBufferPool *new_pool(CushareGstSink *self, const GstCaps *caps) {
    if (has_cuda_feature(caps)) {
        return self->is_in_cuda ? slot_pool_new(self->slots, self->cuda) : NULL;
    }
    if (self->is_in_cuda) {
        return uploader_new_pool(self->uploader);
    }
    return self->device == ON_HOST ? slot_pool_new(self->slots, NULL) : NULL;
}

static gboolean propose_allocation(GstBaseSink *base, GstQuery *query) {
    CushareGstSink *self = SINK(base);
    GstCaps *caps = NULL;
    GstVideoInfo info;
    gboolean needs_pool = FALSE;
    gst_query_parse_allocation(query, &caps, &needs_pool);
    if (!caps || !gst_video_info_from_caps(&info, caps) || !open_writer(self, caps)) {
        return FALSE;
    }
    gst_query_add_allocation_meta(query, GST_VIDEO_META_API_TYPE, NULL);
    GstBufferPool *pool = needs_pool ? new_pool(self, caps) : NULL;
    if (pool) {
        GstStructure *config = gst_buffer_pool_get_config(pool);
        gst_buffer_pool_config_set_params(config, caps, (guint)info.size, 0, 0);
        if (gst_buffer_pool_set_config(pool, config)) {
            gst_query_add_allocation_pool(query, pool, (guint)info.size, 0, 0);
        }
        gst_object_unref(pool);
    }
    return TRUE;
}

static gboolean set_unlocked(GstBaseSink *base, gboolean is_unlocked) {
    g_atomic_int_set(&SINK(base)->is_unlocked, is_unlocked);
    GST_OBJECT_LOCK(base);
    if (SINK(base)->slots) {
        slot_source_unlock(SINK(base)->slots, is_unlocked);
    }
    GST_OBJECT_UNLOCK(base);
    return TRUE;
}

static gboolean unlock(GstBaseSink *base) {
    return set_unlocked(base, TRUE);
}

static gboolean unlock_stop(GstBaseSink *base) {
    return set_unlocked(base, FALSE);
}

/* After a slice of a wait: whether to go on. If not, *flow is the outcome. */
static gboolean keeps_waiting(CushareGstSink *self, cushare_status status, GstFlowReturn *flow) {
    *flow = status == CUSHARE_OK || status == CUSHARE_TIMEOUT
                ? GST_FLOW_OK
                : post_failure(self, GST_RESOURCE_ERROR_WRITE, status);
    if (status == CUSHARE_TIMEOUT && g_atomic_int_get(&self->is_unlocked)) {
        *flow = gst_base_sink_wait_preroll(GST_BASE_SINK(self));
    }
    return status == CUSHARE_TIMEOUT && *flow == GST_FLOW_OK;
}

static GstFlowReturn await_readers(CushareGstSink *self) {
    GstFlowReturn flow = GST_FLOW_OK;
    while (!self->has_readers &&
           keeps_waiting(self, cushare_writer_wait_readers(self->writer, self->readers, SLICE_MS),
                         &flow)) {
    }
    self->has_readers = self->has_readers || flow == GST_FLOW_OK;
    return flow;
}

static void describe(CushareGstSink *self, GstBuffer *buffer, cushare_image *image) {
    GstBaseSink *base = GST_BASE_SINK(self);
    *image = self->image;
    image->flags = picture_flags(&self->info, GST_BUFFER_FLAGS(buffer));
    g_free(self->metadata);
    self->metadata =
        picture_metadata(self->caps_text ? self->caps_text : "", GST_BUFFER_FLAGS(buffer));
    GstClockTime running =
        base->segment.format == GST_FORMAT_TIME
            ? gst_segment_to_running_time(&base->segment, GST_FORMAT_TIME, GST_BUFFER_PTS(buffer))
            : GST_CLOCK_TIME_NONE;
    if (GST_CLOCK_TIME_IS_VALID(running) && clock_offset(GST_ELEMENT(self), &self->clock_offset)) {
        image->capture_ns =
            running + gst_base_sink_get_latency(base) + (uint64_t)self->clock_offset;
    }
    image->duration_ns = GST_BUFFER_DURATION_IS_VALID(buffer) ? GST_BUFFER_DURATION(buffer) : 0;
}

static GstFlowReturn publish(CushareGstSink *self, cushare_frame *frame, const cushare_image *image,
                             cushare_stream stream, cushare_status status) {
    cushare_description description = {.struct_size = sizeof description,
                                       .metadata = self->metadata,
                                       .metadata_bytes = strlen(self->metadata),
                                       .image = image};
    status = status == CUSHARE_OK ? cushare_frame_describe(frame, &description) : status;
    status = status == CUSHARE_OK ? cushare_frame_publish(frame, stream) : status;
    if (status != CUSHARE_OK) {
        post_failure(self, GST_RESOURCE_ERROR_WRITE, status);
        (void)cushare_frame_release(frame, NULL);
    }
    return status == CUSHARE_OK ? GST_FLOW_OK : GST_FLOW_ERROR;
}

static GstFlowReturn publish_slot(CushareGstSink *self, GstBuffer *buffer, cushare_frame *frame,
                                  cushare_image *image) {
    const GstVideoMeta *meta = gst_buffer_get_video_meta(buffer);
    for (guint i = 0; i < GST_VIDEO_INFO_N_PLANES(&self->info); i++) {
        image->planes[i] =
            (cushare_plane){meta ? meta->offset[i] : self->info.offset[i],
                            (uint64_t)(meta ? meta->stride[i] : self->info.stride[i])};
    }
    return publish(self, frame, image, LEGACY_STREAM, CUSHARE_OK);
}

/* Planes that follow each other in one memory take a single copy. */
static cushare_status copy_planes(CushareGstSink *self, char *to, const GstVideoFrame *from,
                                  const cushare_image *image) {
    gboolean is_one_memory = gst_buffer_n_memory(from->buffer) == 1;
    cushare_status status = CUSHARE_OK;
    for (guint first = 0, i = 0; status == CUSHARE_OK && i < image->plane_count; i++) {
        const cushare_plane *plane = &image->planes[i];
        gboolean goes_on =
            is_one_memory && i + 1 < image->plane_count &&
            (uintptr_t)from->data[i + 1] - (uintptr_t)from->data[i] == plane->pitch * plane->rows;
        if (!goes_on) {
            uint64_t begin = image->planes[first].offset;
            uint64_t end = plane->offset + plane->pitch * (plane->rows - 1) + plane->row_bytes;
            status = cushare_copy(self->context, to + begin, from->data[first], end - begin, NULL);
            first = i + 1;
        }
    }
    /* Upstream may reuse its memory once the sink returns. */
    return status == CUSHARE_OK ? cushare_stream_synchronize(self->context, NULL, CUSHARE_FOREVER)
                                : status;
}

/* Each plane keeps its pitch, unless an upload can give it the one that CUDA elements need. */
static GstFlowReturn publish_copy(CushareGstSink *self, const GstVideoFrame *from,
                                  gboolean is_upload, cushare_image *image) {
    GstVideoInfo layout = is_upload ? self->info : from->info;
    if (is_upload) {
        cuda_lay_out(&layout);
    }
    uint64_t bytes;
    cushare_status status = cushare_image_layout(image, 0, &bytes);
    bytes = 0;
    for (guint i = 0; status == CUSHARE_OK && i < image->plane_count; i++) {
        if (GST_VIDEO_FRAME_PLANE_STRIDE(from, i) < 0) {
            cushare_set_last_error(
                "the picture has a negative stride; put videoconvert before the sink");
            status = CUSHARE_INVALID_ARGUMENT;
        }
        image->planes[i].offset = bytes;
        image->planes[i].pitch = (uint64_t)layout.stride[i];
        bytes += image->planes[i].pitch * image->planes[i].rows;
    }
    if (status != CUSHARE_OK) {
        return post_failure(self, GST_RESOURCE_ERROR_WRITE, status);
    }
    cushare_frame *frame = NULL;
    GstFlowReturn flow;
    while (keeps_waiting(self, cushare_writer_acquire(self->writer, bytes, NULL, SLICE_MS, &frame),
                         &flow)) {
    }
    if (flow != GST_FLOW_OK) {
        return flow;
    }
    char *to = cushare_frame_data(frame);
    cushare_stream stream = LEGACY_STREAM;
    status = is_upload ? uploader_copy(self->uploader, to, image, from, &stream)
                       : copy_planes(self, to, from, image);
    g_atomic_int_inc(&self->copied);
    return publish(self, frame, image, stream, status);
}

/* The stream goes on for the others, as it does when a viewer leaves. */
static void report_lost_readers(CushareGstSink *self) {
    cushare_writer_info info = {.struct_size = sizeof info};
    if (cushare_writer_get_info(self->writer, &info) == CUSHARE_OK &&
        info.readers_lost > self->readers_lost) {
        self->readers_lost = info.readers_lost;
        GST_ELEMENT_WARNING(self, RESOURCE, WRITE,
                            ("a reader of \"%s\" died, or left with frames unread", self->channel),
                            (NULL));
    }
}

/* After the end of a stream, a seek starts another. */
static gboolean reopen_writer(CushareGstSink *self) {
    GstCaps *caps = self->writer ? NULL : gst_pad_get_current_caps(GST_BASE_SINK_PAD(self));
    gboolean is_open = open_writer(self, caps);
    gst_clear_caps(&caps);
    return is_open;
}

static GstFlowReturn render(GstBaseSink *base, GstBuffer *buffer) {
    CushareGstSink *self = SINK(base);
    GstFlowReturn flow = reopen_writer(self) ? await_readers(self) : GST_FLOW_ERROR;
    if (flow != GST_FLOW_OK) {
        return flow;
    }
    report_lost_readers(self);
    cushare_image image;
    describe(self, buffer, &image);
    gboolean is_on_device = self->is_in_cuda && cuda_await_buffer(buffer, self->cuda);
    cushare_frame *frame = slot_take(self->slots, buffer);
    if (frame) {
        return publish_slot(self, buffer, frame, &image);
    }
    GstVideoFrame from;
    if (!gst_video_frame_map(&from, &self->info, buffer,
                             (GstMapFlags)(GST_MAP_READ | (is_on_device ? MAP_ON_DEVICE : 0)))) {
        GST_ELEMENT_ERROR(self, STREAM, FORMAT,
                          ("a buffer does not hold the picture that its caps describe"), (NULL));
        return GST_FLOW_ERROR;
    }
    flow = publish_copy(self, &from, self->is_in_cuda && !is_on_device, &image);
    gst_video_frame_unmap(&from);
    return flow;
}

/* The base class has waited for the last picture's time, and posts the end once this returns. */
static GstFlowReturn wait_event(GstBaseSink *base, GstEvent *event) {
    GstFlowReturn flow =
        GST_BASE_SINK_CLASS(cushare_gst_sink_parent_class)->wait_event(base, event);
    if (flow != GST_FLOW_OK || GST_EVENT_TYPE(event) != GST_EVENT_EOS) {
        return flow;
    }
    /* Readers learn of the end only once they are connected, so a stream with no pictures waits
     * for them too. */
    CushareGstSink *self = SINK(base);
    flow = reopen_writer(self) ? await_readers(self) : GST_FLOW_ERROR;
    return flow == GST_FLOW_OK && close_writer(self, TRUE) != CUSHARE_OK ? GST_FLOW_ERROR : flow;
}

static gboolean answer_query(GstBaseSink *base, GstQuery *query) {
    return cuda_answer_query(GST_ELEMENT(base), query, SINK(base)->cuda) ||
           GST_BASE_SINK_CLASS(cushare_gst_sink_parent_class)->query(base, query);
}

static void set_context(GstElement *element, GstContext *context) {
    cuda_set_context(element, context, SINK(element)->device, &SINK(element)->cuda);
    GST_ELEMENT_CLASS(cushare_gst_sink_parent_class)->set_context(element, context);
}

static void set_property(GObject *object, guint id, const GValue *value, GParamSpec *spec) {
    CushareGstSink *self = SINK(object);
    (void)spec;
    if (id == PROPERTY_CHANNEL) {
        g_free(self->channel);
        self->channel = g_value_dup_string(value);
    } else if (id == PROPERTY_DEVICE) {
        self->device = g_value_get_int(value);
    } else if (id == PROPERTY_EVICT_AFTER) {
        self->evict_after_ms = g_value_get_uint(value);
    } else {
        *(id == PROPERTY_SLOTS ? &self->slot_count : &self->readers) = g_value_get_uint(value);
    }
}

static void get_property(GObject *object, guint id, GValue *value, GParamSpec *spec) {
    CushareGstSink *self = SINK(object);
    (void)spec;
    if (id == PROPERTY_CHANNEL) {
        g_value_set_string(value, self->channel);
    } else if (id == PROPERTY_DEVICE) {
        g_value_set_int(value, self->device);
    } else {
        g_value_set_uint(value, id == PROPERTY_SLOTS     ? self->slot_count
                                : id == PROPERTY_READERS ? self->readers
                                : id == PROPERTY_EVICT_AFTER
                                    ? self->evict_after_ms
                                    : (guint)g_atomic_int_get(&self->copied));
    }
}

static void finalize(GObject *object) {
    g_free(SINK(object)->channel);
    g_free(SINK(object)->caps_text);
    g_free(SINK(object)->metadata);
    gst_clear_object(&SINK(object)->cuda);
    G_OBJECT_CLASS(cushare_gst_sink_parent_class)->finalize(object);
}

static void cushare_gst_sink_init(CushareGstSink *self) {
    self->device = ON_HOST;
    self->slot_count = DEFAULT_SLOTS;
    self->readers = 1;
    /* A kept sample would be a second user of its slot. */
    gst_base_sink_set_last_sample_enabled(GST_BASE_SINK(self), FALSE);
}

static void cushare_gst_sink_class_init(CushareGstSinkClass *klass) {
    GObjectClass *object = G_OBJECT_CLASS(klass);
    GstElementClass *element = GST_ELEMENT_CLASS(klass);
    GstBaseSinkClass *base = GST_BASE_SINK_CLASS(klass);
    object->set_property = set_property;
    object->get_property = get_property;
    object->finalize = finalize;
    element->set_context = set_context;
    base->start = start;
    base->stop = stop;
    base->set_caps = set_caps;
    base->propose_allocation = propose_allocation;
    base->unlock = unlock;
    base->unlock_stop = unlock_stop;
    base->render = render;
    base->wait_event = wait_event;
    base->query = answer_query;
    g_object_class_install_property(
        object, PROPERTY_CHANNEL,
        g_param_spec_string("channel", "Channel", "The channel's name", NULL, READ_WRITE));
    g_object_class_install_property(
        object, PROPERTY_DEVICE,
        g_param_spec_int("device", "Device",
                         "The GPU to put pictures on; -1 leaves it to the pipeline", ON_HOST,
                         G_MAXINT, ON_HOST, READ_WRITE));
    g_object_class_install_property(
        object, PROPERTY_SLOTS,
        g_param_spec_uint("slots", "Slots", "Pictures in flight; with fewer than 5, each is copied",
                          2, CUSHARE_MAX_SLOTS, DEFAULT_SLOTS, READ_WRITE));
    g_object_class_install_property(
        object, PROPERTY_READERS,
        g_param_spec_uint("readers", "Readers", "Readers to wait for before the first picture", 0,
                          CUSHARE_MAX_READERS, 1, READ_WRITE));
    g_object_class_install_property(
        object, PROPERTY_EVICT_AFTER,
        g_param_spec_uint(
            "evict-after-ms", "Evict after",
            "Evicts a reader that holds the sink up for this many milliseconds; 0 for never", 0,
            G_MAXUINT32, 0, READ_WRITE));
    g_object_class_install_property(
        object, PROPERTY_COPIED,
        g_param_spec_uint("copied", "Copied", "Pictures that had to be copied into the channel", 0,
                          G_MAXUINT, 0, G_PARAM_READABLE | G_PARAM_STATIC_STRINGS));
    add_pad_template(element, "sink", GST_PAD_SINK);
    gst_element_class_set_static_metadata(
        element, "cushare sink", "Sink/Video",
        "Sends video to other processes through a cushare channel", "cushare");
}
