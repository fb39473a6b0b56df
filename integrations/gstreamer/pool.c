/* A pool whose buffers are acquired frames, so that upstream draws straight into the ring. Elements
 * drop a pool that is not of the type that they expect, so it extends the ordinary one of each kind
 * of memory. That also serves when upstream is keeping too many slots, as a decoder does. */
#include "elements.h"

struct slot_source {
    GRWLock lock; /* for `writer` */
    cushare_writer *writer;
    gint is_unlocked; /* the sink is flushing or pausing, so nobody is to wait */
    gint spare;       /* slots that pools may still lend */
};

typedef struct slot {
    slot_source *source;
    cushare_frame *frame; /* NULL once the sink has it */
    cushare_mapping *mapping;
} slot;

typedef struct pool_state {
    slot_source *source;
    cuda_cache *cuda; /* NULL for system memory */
    GstVideoInfo info;
    gboolean lends_slots;
} pool_state;

static GQuark state_key(void) {
    return g_quark_from_static_string("cushare-slot");
}

static void clear_source(gpointer source) {
    g_rw_lock_clear(&((slot_source *)source)->lock);
}

slot_source *slot_source_new(cushare_writer *writer, guint slots) {
    slot_source *source = g_atomic_rc_box_new0(slot_source);
    g_rw_lock_init(&source->lock);
    source->writer = writer;
    source->spare = (gint)slots - MOST_LENT - 1;
    return source;
}

void slot_source_unlock(slot_source *source, gboolean is_unlocked) {
    g_atomic_int_set(&source->is_unlocked, is_unlocked);
}

void slot_source_end(slot_source *source) {
    slot_source_unlock(source, TRUE);
    g_rw_lock_writer_lock(&source->lock);
    source->writer = NULL;
    g_rw_lock_writer_unlock(&source->lock);
    g_atomic_rc_box_release_full(source, clear_source);
}

static void free_slot(gpointer data) {
    slot *self = data;
    if (self->frame) {
        (void)cushare_frame_release(self->frame, LEGACY_STREAM);
        g_atomic_int_inc(&self->source->spare);
    }
    cushare_mapping_close(self->mapping);
    g_atomic_rc_box_release_full(self->source, clear_source);
    g_free(self);
}

cushare_frame *slot_take(const slot_source *source, GstBuffer *buffer) {
    GstMemory *memory = gst_buffer_n_memory(buffer) == 1 ? gst_buffer_peek_memory(buffer, 0) : NULL;
    slot *self = memory ? gst_mini_object_get_qdata(GST_MINI_OBJECT(memory), state_key()) : NULL;
    /* Whoever else has it may read it after the slot has been reused. */
    if (!self || self->source != source || memory->offset != 0 || !gst_buffer_is_writable(buffer) ||
        GST_MINI_OBJECT_REFCOUNT_VALUE(memory) > 1 || !self->frame) {
        return NULL;
    }
    g_atomic_int_inc(&self->source->spare);
    return g_steal_pointer(&self->frame);
}

static pool_state *state_of(GstBufferPool *pool) {
    return g_object_get_qdata(G_OBJECT(pool), state_key());
}

static GstBufferPoolClass *parent_of(GstBufferPool *pool) {
    return g_type_class_peek_parent(G_OBJECT_GET_CLASS(pool));
}

static gboolean set_config(GstBufferPool *pool, GstStructure *config) {
    pool_state *state = state_of(pool);
    GstCaps *caps = NULL;
    GstAllocationParams asked;
    guint bytes = 0;
    if (!gst_buffer_pool_config_get_params(config, &caps, &bytes, NULL, NULL) || !caps ||
        !gst_video_info_from_caps(&state->info, caps) ||
        !gst_buffer_pool_config_get_allocator(config, NULL, &asked)) {
        return FALSE;
    }
    gboolean has_meta =
        gst_buffer_pool_config_has_option(config, GST_BUFFER_POOL_OPTION_VIDEO_META);
    GstVideoAlignment alignment;
    gst_video_alignment_reset(&alignment);
    if (has_meta &&
        gst_buffer_pool_config_has_option(config, GST_BUFFER_POOL_OPTION_VIDEO_ALIGNMENT)) {
        /* GStreamer 1.28's videotestsrc sets the option and no figures, which means no padding. */
        (void)gst_buffer_pool_config_get_video_alignment(config, &alignment);
    }
    state->lends_slots = asked.align < 256 && !asked.prefix && !asked.padding;
    if (state->cuda) {
        cuda_lay_out(&state->info);
    } else {
        state->lends_slots = state->lends_slots && gst_video_info_align(&state->info, &alignment);
    }
    state->info.size = state->cuda ? state->info.size : MAX(state->info.size, bytes);
    return parent_of(pool)->set_config(pool, config);
}

/* NULL if there is none to be had. Any failure is the sink's to meet and report. */
static cushare_frame *acquire_frame(GstBufferPool *pool, const pool_state *state,
                                    gboolean may_wait) {
    slot_source *source = state->source;
    cushare_frame *frame = NULL;
    cushare_status status =
        g_atomic_int_add(&source->spare, -1) > 0 ? CUSHARE_TIMEOUT : CUSHARE_LIMIT;
    while (status == CUSHARE_TIMEOUT && !GST_BUFFER_POOL_IS_FLUSHING(pool)) {
        g_rw_lock_reader_lock(&source->lock);
        status = source->writer ? cushare_writer_acquire(source->writer, state->info.size, NULL,
                                                         may_wait ? SLICE_MS : 0, &frame)
                                : CUSHARE_CLOSED;
        g_rw_lock_reader_unlock(&source->lock);
        status = status == CUSHARE_TIMEOUT && (!may_wait || g_atomic_int_get(&source->is_unlocked))
                     ? CUSHARE_CLOSED
                     : status;
    }
    if (!frame) {
        g_atomic_int_inc(&source->spare);
    }
    return frame;
}

static GstBuffer *wrap_frame(pool_state *state, cushare_frame *frame) {
    slot *lent = g_new0(slot, 1);
    *lent = (slot){g_atomic_rc_box_acquire(state->source), frame};
    void *data = cushare_frame_data(frame);
    GstMemory *memory =
        cushare_frame_keep_mapped(frame, &lent->mapping) != CUSHARE_OK ? NULL
        : state->cuda ? cuda_wrap(state->cuda, &state->info, frame, lent, free_slot)
                      : gst_memory_new_wrapped(GST_MEMORY_FLAG_NO_SHARE, data, state->info.size, 0,
                                               state->info.size, lent, free_slot);
    if (!memory) {
        free_slot(lent);
        return NULL;
    }
    GstBuffer *buffer = gst_buffer_new();
    gst_mini_object_set_qdata(GST_MINI_OBJECT(memory), state_key(), lent, NULL);
    gst_mini_object_set_qdata(GST_MINI_OBJECT(buffer), state_key(), lent, NULL);
    gst_buffer_append_memory(buffer, memory);
    add_video_meta(buffer, &state->info);
    return buffer;
}

static GstFlowReturn acquire_buffer(GstBufferPool *pool, GstBuffer **buffer,
                                    GstBufferPoolAcquireParams *params) {
    pool_state *state = state_of(pool);
    gboolean may_wait = !params || !(params->flags & GST_BUFFER_POOL_ACQUIRE_FLAG_DONTWAIT);
    cushare_frame *frame = state->lends_slots ? acquire_frame(pool, state, may_wait) : NULL;
    *buffer = frame ? wrap_frame(state, frame) : NULL;
    return *buffer ? GST_FLOW_OK : parent_of(pool)->acquire_buffer(pool, buffer, params);
}

static void release_buffer(GstBufferPool *pool, GstBuffer *buffer) {
    if (gst_mini_object_get_qdata(GST_MINI_OBJECT(buffer), state_key())) {
        gst_buffer_unref(buffer);
    } else {
        parent_of(pool)->release_buffer(pool, buffer);
    }
}

static void init_class(gpointer made, gpointer unused) {
    GstBufferPoolClass *pool_class = made;
    (void)unused;
    pool_class->set_config = set_config;
    pool_class->acquire_buffer = acquire_buffer;
    pool_class->release_buffer = release_buffer;
}

static GType extend(GType parent) {
    static GMutex lock;
    GTypeQuery facts;
    g_type_query(parent, &facts);
    gchar *name = g_strconcat("Cushare", g_type_name(parent), NULL);
    g_mutex_lock(&lock);
    GType type = g_type_from_name(name);
    if (!type) {
        type = g_type_register_static_simple(parent, name, facts.class_size, init_class,
                                             facts.instance_size, NULL, 0);
    }
    g_mutex_unlock(&lock);
    g_free(name);
    return type;
}

static void free_state(gpointer data) {
    pool_state *state = data;
    g_clear_pointer(&state->cuda, cuda_cache_end);
    g_atomic_rc_box_release_full(state->source, clear_source);
    g_free(state);
}

GstBufferPool *slot_pool_new(slot_source *source, GstObject *cuda) {
    GstBufferPool *pool = gst_object_ref_sink(
        g_object_new(extend(cuda ? cuda_pool_type() : GST_TYPE_VIDEO_BUFFER_POOL), NULL));
    pool_state *state = g_new0(pool_state, 1);
    state->source = g_atomic_rc_box_acquire(source);
    state->cuda = cuda ? cuda_cache_new(cuda) : NULL;
    g_object_set_qdata_full(G_OBJECT(pool), state_key(), state, free_state);
    if (cuda) {
        cuda_pool_set_context(pool, cuda);
    }
    return pool;
}
