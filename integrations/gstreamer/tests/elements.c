/* The two elements under gst-check. With an argument, the cases for CUDA memory. */
#include <cushare/cushare.h>
#include <gst/check/gstcheck.h>
#include <gst/check/gstharness.h>
#include <gst/video/video.h>

#ifdef WITH_CUDA
#include "cuda_sim.h"

#include <dlfcn.h>
#include <gst/cuda/gstcuda.h>
#endif

#define PATIENCE (60 * GST_SECOND)
#define SMALL "video/x-raw,format=NV12,width=64,height=48,framerate=25/1"

static char name[64];

static void choose_name(void) {
    g_snprintf(name, sizeof name, "gst-%" G_GUINT64_FORMAT, cushare_now_ns());
}

static GstHarness *harness(const char *element, const char *options) {
    gchar *line = g_strdup_printf("%s channel=%s %s", element, name, options);
    GstElement *made = gst_parse_launch(line, NULL);
    gboolean is_sink = g_str_has_suffix(element, "sink");
    g_free(line);
    fail_unless(made != NULL);
    GstHarness *self =
        gst_harness_new_with_element(made, is_sink ? "sink" : NULL, is_sink ? NULL : "src");
    gst_object_unref(made);
    gst_harness_use_systemclock(self);
    gst_element_set_base_time(self->element, gst_clock_get_time(GST_ELEMENT_CLOCK(self->element)));
    return self;
}

static GstHarness *start_sink(const char *options, const char *caps) {
    GstHarness *sink = harness("cusharesink", options);
    g_object_set(sink->element, "sync", FALSE, NULL);
    gst_harness_set_src_caps_str(sink, caps);
    return sink;
}

static GstHarness *start_source(const char *options) {
    GstHarness *source = harness("cusharesrc", options);
    gst_harness_play(source);
    return source;
}

static guint count_copied(const GstHarness *of) {
    guint copied = 0;
    g_object_get(of->element, "copied", &copied, NULL);
    return copied;
}

static GstVideoInfo info_at(GstPad *pad) {
    GstVideoInfo info;
    GstCaps *caps = gst_pad_get_current_caps(pad);
    fail_unless(caps && gst_video_info_from_caps(&info, caps));
    gst_caps_unref(caps);
    return info;
}

static guint8 pattern(int number, int plane, int y, int x) {
    return (guint8)(number * 31 + plane * 77 + y * 5 + x);
}

/* Writes, or checks, a pattern that depends on the number and on each byte's place. */
static void visit(GstBuffer *buffer, GstVideoInfo info, int number, GstMapFlags access) {
    GstVideoFrame frame;
    fail_unless(gst_video_frame_map(&frame, &info, buffer, access));
    for (int plane = 0; plane < (int)GST_VIDEO_INFO_N_PLANES(&info); plane++) {
        int row_bytes =
            GST_VIDEO_INFO_COMP_WIDTH(&info, plane) * GST_VIDEO_INFO_COMP_PSTRIDE(&info, plane);
        for (int y = 0; y < GST_VIDEO_INFO_COMP_HEIGHT(&info, plane); y++) {
            guint8 *row = (guint8 *)GST_VIDEO_FRAME_PLANE_DATA(&frame, plane) +
                          (ptrdiff_t)y * GST_VIDEO_FRAME_PLANE_STRIDE(&frame, plane);
            gboolean is_right = TRUE;
            for (int x = 0; x < row_bytes; x++) {
                guint8 expected = pattern(number, plane, y, x);
                is_right = is_right &&
                           (access == GST_MAP_WRITE ? (row[x] = expected) : row[x]) == expected;
            }
            fail_unless(is_right, "picture %d is wrong in row %d of plane %d", number, y, plane);
        }
    }
    gst_video_frame_unmap(&frame);
}

static GstBuffer *draw(GstHarness *sink, int number, GstBufferPool *pool) {
    GstVideoInfo info = info_at(sink->srcpad);
    GstBuffer *buffer = pool ? NULL : gst_buffer_new_allocate(NULL, info.size, NULL);
    fail_unless(buffer || gst_buffer_pool_acquire_buffer(pool, &buffer, NULL) == GST_FLOW_OK);
    visit(buffer, info, number, GST_MAP_WRITE);
    GST_BUFFER_PTS(buffer) = (GstClockTime)number * 40 * GST_MSECOND;
    GST_BUFFER_DURATION(buffer) = 40 * GST_MSECOND;
    return buffer;
}

static void push(GstHarness *sink, int number, GstBufferPool *pool) {
    fail_unless_equals_int(gst_harness_push(sink, draw(sink, number, pool)), GST_FLOW_OK);
}

static GstBuffer *pull(GstHarness *source, int number) {
    GstBuffer *buffer = gst_harness_pull(source);
    fail_unless(buffer != NULL);
    visit(buffer, info_at(source->sinkpad), number, GST_MAP_READ);
    return buffer;
}

static void await_eos(GstHarness *source) {
    for (GstEventType type = GST_EVENT_UNKNOWN; type != GST_EVENT_EOS;) {
        GstEvent *event = gst_harness_pull_event(source);
        fail_unless(event != NULL);
        type = GST_EVENT_TYPE(event);
        gst_event_unref(event);
    }
}

static GstBufferPool *take_pool(GstHarness *sink) {
    GstCaps *caps = gst_pad_get_current_caps(sink->srcpad);
    GstQuery *query = gst_query_new_allocation(caps, TRUE);
    GstBufferPool *pool = NULL;
    fail_unless(gst_pad_peer_query(sink->srcpad, query) &&
                gst_query_get_n_allocation_pools(query) == 1);
    gst_query_parse_nth_allocation_pool(query, 0, &pool, NULL, NULL, NULL);
    gst_query_unref(query);
    gst_caps_unref(caps);
    /* These are the options that videotestsrc sets. */
    GstStructure *config = gst_buffer_pool_get_config(pool);
    gst_buffer_pool_config_add_option(config, GST_BUFFER_POOL_OPTION_VIDEO_META);
    gst_buffer_pool_config_add_option(config, GST_BUFFER_POOL_OPTION_VIDEO_ALIGNMENT);
    fail_unless(gst_buffer_pool_set_config(pool, config) && gst_buffer_pool_set_active(pool, TRUE));
    return pool;
}

static void drop_pool(GstBufferPool *pool) {
    gst_buffer_pool_set_active(pool, FALSE);
    gst_object_unref(pool);
}

GST_START_TEST(caps_times_and_the_end_arrive) {
    static const char *const second =
        "video/x-raw,format=I420,width=33,height=17,framerate=30000/1001,"
        "pixel-aspect-ratio=4/3,colorimetry=bt2100-pq,chroma-site=mpeg2,"
        "interlace-mode=interleaved,field-order=top-field-first";
    GstHarness *source = start_source("");
    GstHarness *sink = start_sink("", SMALL);
    GstClockTime origin = 0;
    gst_harness_add_propose_allocation_meta(source, GST_VIDEO_META_API_TYPE, NULL);
    for (int i = 0; i < 6; i++) {
        if (i == 3) {
            gst_harness_set_src_caps_str(sink, second);
        }
        push(sink, i, NULL);
        GstBuffer *buffer = pull(source, i);
        origin = i ? origin : GST_BUFFER_PTS(buffer);
        fail_unless_equals_uint64(GST_BUFFER_PTS(buffer) - origin,
                                  (GstClockTime)i * 40 * GST_MSECOND);
        fail_unless_equals_uint64(GST_BUFFER_DURATION(buffer), 40 * GST_MSECOND);
        gst_buffer_unref(buffer);
        GstVideoInfo sent = info_at(sink->srcpad);
        GstVideoInfo got = info_at(source->sinkpad);
        fail_unless(gst_video_colorimetry_is_equal(&sent.colorimetry, &got.colorimetry) &&
                    got.width == sent.width && got.fps_d == sent.fps_d && got.par_n == sent.par_n &&
                    got.interlace_mode == sent.interlace_mode);
    }
    fail_unless_equals_uint64(gst_harness_query_latency(source),
                              gst_util_uint64_scale(GST_SECOND, 1001, 30000));
    fail_unless_equals_int(count_copied(source), 0);
    fail_unless(gst_harness_push_event(sink, gst_event_new_eos()));
    await_eos(source);
    gst_harness_teardown(sink);
    gst_harness_teardown(source);
}
GST_END_TEST

static const char *const rich_caps[] = {
    SMALL,
    SMALL ",colorimetry=bt2100-pq,content-light-level=(string)1000:400,mastering-display-info=("
          "string)35400:14600:8500:39850:6550:2300:15635:16450:10000000:1",
    SMALL ",chroma-site=dv,colorimetry=bt601,mine=(string)\"a\\ b\\,\\;\"",
    SMALL ",multiview-mode=side-by-side,multiview-flags=(GstVideoMultiviewFlagsSet)1:ffffffff",
    SMALL ",interlace-mode=interleaved",
    "video/x-raw,format=NV12,width=64,height=48,framerate=0/1,max-framerate=60/1",
    SMALL ",interlace-mode=mixed",
};

GST_START_TEST(all_caps_and_the_flags_of_each_picture_arrive) {
    static const guint flags[] = {
        GST_VIDEO_BUFFER_FLAG_INTERLACED | GST_VIDEO_BUFFER_FLAG_TFF | GST_VIDEO_BUFFER_FLAG_RFF,
        GST_VIDEO_BUFFER_FLAG_FIRST_IN_BUNDLE, GST_VIDEO_BUFFER_FLAG_INTERLACED, 0};
    GstHarness *source = start_source("");
    GstHarness *sink = start_sink("", SMALL);
    for (size_t i = 0; i < G_N_ELEMENTS(rich_caps); i++) {
        gst_harness_set_src_caps_str(sink, rich_caps[i]);
        push(sink, 0, NULL);
        gst_buffer_unref(pull(source, 0));
        GstCaps *sent = gst_pad_get_current_caps(sink->srcpad);
        GstCaps *got = gst_pad_get_current_caps(source->sinkpad);
        fail_unless(gst_caps_is_equal(sent, got), "these changed: %s", rich_caps[i]);
        gst_caps_unref(sent);
        gst_caps_unref(got);
    }
    guint events = gst_harness_events_received(source);
    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++) {
        GstBuffer *buffer = draw(sink, 1, NULL);
        GST_BUFFER_FLAG_SET(buffer, flags[i]);
        fail_unless_equals_int(gst_harness_push(sink, buffer), GST_FLOW_OK);
        buffer = pull(source, 1);
        fail_unless_equals_int(GST_BUFFER_FLAGS(buffer) & ~(GST_BUFFER_FLAG_LAST - 1U), flags[i]);
        gst_buffer_unref(buffer);
    }
    fail_unless_equals_int(gst_harness_events_received(source), events);
    gst_harness_teardown(source);
    gst_harness_teardown(sink);
}
GST_END_TEST

static void check_copies(GstHarness *sink, GstHarness *source) {
    enum { MANY = 20 };
    GstBufferPool *pool = take_pool(sink);
    for (int i = 0; i < MANY; i++) {
        push(sink, i, pool);
        gst_buffer_unref(pull(source, i));
    }
    fail_unless_equals_int(count_copied(sink) + count_copied(source), 0);

    /* As a decoder keeps its reference pictures, and a queue its backlog. */
    GstBuffer *kept[MANY][2];
    for (int i = 0; i < MANY; i++) {
        kept[i][0] = draw(sink, i, pool);
        fail_unless_equals_int(gst_harness_push(sink, gst_buffer_ref(kept[i][0])), GST_FLOW_OK);
        kept[i][1] = pull(source, i);
        if (i < MANY / 2) {
            gst_clear_buffer(&kept[i][1]);
        }
    }
    for (int i = 0; i < MANY * 2; i++) {
        if (kept[i / 2][i % 2]) {
            visit(kept[i / 2][i % 2], info_at(sink->srcpad), i / 2, GST_MAP_READ);
            gst_buffer_unref(kept[i / 2][i % 2]);
        }
    }
    fail_unless_equals_int(count_copied(sink), MANY);
    drop_pool(pool);
    gst_harness_teardown(source);
    gst_harness_teardown(sink);
}

GST_START_TEST(nothing_is_copied_unless_it_is_kept) {
    check_copies(start_sink("", SMALL), start_source(""));
}
GST_END_TEST

GST_START_TEST(a_kept_buffer_can_be_changed_and_holds_up_no_queue) {
    cushare_context_options on_host = {sizeof on_host, CUSHARE_LOCATION_HOST};
    cushare_writer_options options = {.struct_size = sizeof options, .queue = 1};
    cushare_image image = {.format = CUSHARE_PIXEL_GRAY8, .width = 4, .height = 1};
    cushare_description description = {.struct_size = sizeof description, .image = &image};
    cushare_context *context = NULL;
    cushare_writer *writer = NULL;
    uint64_t bytes = 0;
    fail_if(cushare_image_layout(&image, 0, &bytes) || cushare_context_create(&on_host, &context) ||
            cushare_writer_create(context, name, &options, &writer) ||
            cushare_writer_send(writer, "abcd", bytes, &description, NULL, 0));
    GstHarness *source = start_source("");
    GstBuffer *kept = gst_harness_pull(source);
    fail_unless_equals_int(count_copied(source), 0);
    fail_unless_equals_int(cushare_writer_drain(writer, PATIENCE / GST_MSECOND), CUSHARE_OK);
    fail_unless_equals_int(gst_buffer_memset(kept, 0, 'x', 1), 1);
    fail_unless_equals_int(gst_buffer_memcmp(kept, 0, "xbcd", bytes), 0);
    gst_buffer_unref(kept);
    gst_harness_teardown(source);
    fail_unless_equals_int(cushare_writer_close(writer), CUSHARE_OK);
    cushare_context_close(context);
}
GST_END_TEST

/* A writer that is a program, and so can choose any layout. */
typedef struct program {
    cushare_context *context;
    cushare_writer *writer;
} program;

static program start_program(cushare_location location) {
    cushare_context_options options = {sizeof options, location};
    cushare_writer_options ring = {.struct_size = sizeof ring, .slots = 6};
    program self = {0};
    fail_if(cushare_context_create(&options, &self.context) ||
            cushare_writer_create(self.context, name, &ring, &self.writer) ||
            cushare_writer_wait_readers(self.writer, 1, PATIENCE / GST_MSECOND));
    return self;
}

static void end_program(program self) {
    fail_if(cushare_writer_close(self.writer));
    cushare_context_close(self.context);
}

/* Some pictures have bytes behind them, which a reader must ignore. */
static void send_picture(program from, cushare_image image, uint32_t alignment, int number) {
    cushare_description description = {.struct_size = sizeof description, .image = &image};
    uint64_t bytes = 0;
    fail_if(cushare_image_layout(&image, alignment, &bytes));
    bytes += (uint64_t)number;
    guint8 *data = g_malloc0(bytes);
    for (uint32_t i = 0; i < image.plane_count; i++) {
        const cushare_plane *plane = &image.planes[i];
        for (uint32_t y = 0; y < plane->rows; y++) {
            uint32_t row = image.flags & CUSHARE_IMAGE_BOTTOM_UP ? plane->rows - 1 - y : y;
            for (uint32_t x = 0; x < plane->row_bytes; x++) {
                data[plane->offset + row * plane->pitch + x] =
                    pattern(number, (int)i, (int)y, (int)x);
            }
        }
    }
    fail_if(cushare_writer_send(from.writer, data, bytes, &description, NULL, CUSHARE_FOREVER) ||
            cushare_stream_synchronize(from.context, NULL, CUSHARE_FOREVER));
    g_free(data);
}

GST_START_TEST(copies_on_the_host_reuse_their_buffers) {
    enum { PICTURES = 40 };
    GQuark is_seen = g_quark_from_static_string("seen");
    GstHarness *source = start_source("");
    program writer = start_program(CUSHARE_LOCATION_HOST);
    int fresh = 0;
    for (int i = 0; i < PICTURES; i++) {
        send_picture(writer, (cushare_image){CUSHARE_PIXEL_NV12, 33, 17}, 64, i);
        GstBuffer *buffer = pull(source, i);
        GstMiniObject *memory = GST_MINI_OBJECT(gst_buffer_peek_memory(buffer, 0));
        fail_unless_equals_int(gst_buffer_memcmp(buffer, 33, "\0\0\0", 3), 0);
        fresh += !gst_mini_object_get_qdata(memory, is_seen);
        gst_mini_object_set_qdata(memory, is_seen, memory, NULL);
        gst_buffer_unref(buffer);
    }
    fail_unless_equals_int(count_copied(source), PICTURES);
    fail_unless_equals_int(fresh, 1);
    gst_harness_teardown(source);
    end_program(writer);
}
GST_END_TEST

/* The stream is an hour ahead of the clock. A viewer must not wait for any of its pictures, nor a
 * reader that joins now for its first. */
GST_START_TEST(times_far_from_the_clock_hold_no_reader_up) {
    const GstClockTime hour = 3600 * GST_SECOND;
    gboolean is_latest = __i__;
    GstHarness *source = start_source(is_latest ? "latest=true" : "");
    program writer = start_program(CUSHARE_LOCATION_HOST);
    uint64_t origin = cushare_now_ns();
    GstClockTime times[2];
    for (guint i = 0; i < 2; i++) {
        send_picture(
            writer,
            (cushare_image){CUSHARE_PIXEL_GRAY8, 4, 4, .capture_ns = origin + (i + 1) * hour}, 0,
            0);
        GstBuffer *buffer = pull(source, 0);
        times[i] = GST_BUFFER_PTS(buffer);
        gst_buffer_unref(buffer);
    }
    fail_unless(times[0] < hour / 4);
    fail_unless_equals_uint64((times[1] + hour / 2) / hour, is_latest ? 0 : 1);
    gst_harness_teardown(source);
    end_program(writer);
}
GST_END_TEST

GST_START_TEST(a_source_follows_or_reports_a_writer_that_gives_up) {
    GstHarness *follower = start_source("follow=true");
    GstHarness *plain = start_source("");
    GstBus *bus = gst_bus_new();
    gst_element_set_bus(plain->element, bus);
    GstClockTime last = 0;
    for (int round = 0; round < 2; round++) {
        GstHarness *sink = start_sink(round ? "" : "readers=2", SMALL);
        push(sink, round, NULL);
        GstBuffer *buffer = pull(follower, round);
        fail_unless(GST_BUFFER_IS_DISCONT(buffer) && GST_BUFFER_PTS(buffer) >= last);
        last = GST_BUFFER_PTS(buffer);
        gst_buffer_unref(buffer);
        gst_harness_teardown(sink);
    }
    GstMessage *error = gst_bus_timed_pop_filtered(bus, PATIENCE, GST_MESSAGE_ERROR);
    fail_unless(error != NULL);
    gst_message_unref(error);
    gst_harness_teardown(follower);
    gst_harness_teardown(plain);
    gst_bus_set_flushing(bus, TRUE);
    gst_object_unref(bus);
}
GST_END_TEST

static gpointer push_until_refused(gpointer sink) {
    GstFlowReturn flow;
    do {
        flow = gst_harness_push(sink, draw(sink, 0, NULL));
    } while (flow == GST_FLOW_OK);
    return flow == GST_FLOW_FLUSHING ? sink : NULL;
}

GST_START_TEST(only_an_all_reader_holds_the_sink_up_and_a_flush_frees_it) {
    cushare_context *context;
    cushare_reader *readers[2];
    cushare_frame *frame;
    cushare_reader_options latest = {sizeof latest, CUSHARE_DELIVERY_LATEST};
    GstHarness *sink = start_sink("", SMALL);
    fail_if(cushare_context_create(
        &(cushare_context_options){sizeof(cushare_context_options), CUSHARE_LOCATION_HOST},
        &context));
    fail_if(cushare_reader_open(context, name, &latest, 60000, &readers[0]));
    push(sink, 0, NULL);
    fail_if(cushare_reader_receive(readers[0], NULL, 60000, &frame));
    for (int i = 0; i < 100; i++) {
        push(sink, i, NULL);
    }
    fail_if(cushare_frame_release(frame, NULL));

    fail_if(cushare_reader_open(context, name, NULL, 60000, &readers[1]));
    GThread *pusher = g_thread_new("pusher", push_until_refused, sink);
    g_usleep(100000);
    gst_harness_push_event(sink, gst_event_new_flush_start());
    fail_unless(g_thread_join(pusher) != NULL);
    cushare_reader_close(readers[1]);
    GstSegment segment;
    gst_segment_init(&segment, GST_FORMAT_TIME);
    gst_harness_push_event(sink, gst_event_new_flush_stop(TRUE));
    gst_harness_push_event(sink, gst_event_new_segment(&segment));
    push(sink, 1, NULL);
    cushare_reader_close(readers[0]);
    cushare_context_close(context);
    gst_harness_teardown(sink);
}
GST_END_TEST

#ifdef WITH_CUDA
#define IN_CUDA "video/x-raw(memory:CUDAMemory)"

static GstHarness *start_cuda_source(void) {
    GstHarness *source = harness("cusharesrc", "");
    gst_harness_set_sink_caps_str(source, IN_CUDA);
    gst_harness_play(source);
    return source;
}

GST_START_TEST(cuda_memory_is_not_copied_unless_it_is_kept) {
    check_copies(start_sink("", IN_CUDA ",format=NV12,width=64,height=48,framerate=25/1"),
                 start_cuda_source());
}
GST_END_TEST

GST_START_TEST(either_kind_of_memory_reaches_the_other) {
    for (int is_from_cuda = 0; is_from_cuda < 2; is_from_cuda++) {
        GstHarness *sink = start_sink(
            "", is_from_cuda ? IN_CUDA ",format=RGBA,width=33,height=17,framerate=25/1"
                             : "video/x-raw,format=I420,width=34,height=18,framerate=25/1");
        GstHarness *source = is_from_cuda ? start_source("") : start_cuda_source();
        GstBufferPool *pool = take_pool(sink);
        push(sink, 7, pool);
        GstBuffer *buffer = pull(source, 7);
        fail_unless(gst_is_cuda_memory(gst_buffer_peek_memory(buffer, 0)) != is_from_cuda);
        gst_buffer_unref(buffer);
        drop_pool(pool);
        gst_harness_teardown(source);
        gst_harness_teardown(sink);
    }
}
GST_END_TEST

/* NULL on a real driver, which counts nothing. */
static cuda_sim_calls_fn count_calls;

static uint64_t count_allocations(void) {
    return count_calls ? count_calls("cuMemAlloc") + count_calls("cuMemAllocPitch") +
                             count_calls("cuMemAllocHost") + count_calls("cuMemCreate")
                       : 0;
}

static cushare_transport find_transport(void) {
    cushare_context_options options = {sizeof options, CUSHARE_LOCATION_DEVICE};
    cushare_reader_options latest = {sizeof latest, CUSHARE_DELIVERY_LATEST};
    cushare_connection connection = {.struct_size = sizeof connection};
    cushare_context *context = NULL;
    cushare_reader *reader = NULL;
    fail_if(cushare_context_create(&options, &context) ||
            cushare_reader_open(context, name, &latest, PATIENCE / GST_MSECOND, &reader) ||
            cushare_reader_get_connection(reader, &connection));
    cushare_reader_close(reader);
    cushare_context_close(context);
    return connection.transport;
}

/* The bound leaves each slot a few allocations, and is far below one for each picture. */
enum { PICTURES = 120, FEW_ALLOCATIONS = 50 };

static const struct {
    const char *before; /* the sink */
    const char *options;
    const char *format;
    gboolean uses_pool;
    gboolean is_copied;
} uploads[] = {
    {"cudaupload !", "", "NV12,width=64,height=48", TRUE, TRUE},
    {"cudaupload ! identity ! queue !", "", "RGB,width=171,height=5", TRUE, TRUE},
    {"cudaupload !", "", "I420,width=33,height=17", FALSE, TRUE},
    {"cudaupload ! " IN_CUDA " !", "", "NV12,width=33,height=17", FALSE, FALSE},
    {"cudaupload ! " IN_CUDA " ! tee !", "", "NV12,width=33,height=17", FALSE, TRUE},
    {"", "device=0", "GRAY8,width=33,height=17", TRUE, TRUE},
    {"", "device=0", "NV12,width=33,height=17", FALSE, TRUE},
};

/* Pictures go in pairs, so that one is drawn while the other is uploaded. */
GST_START_TEST(uploaded_pictures_stay_on_the_gpu) {
    gchar *line = g_strdup_printf("%s cusharesink name=sink channel=%s sync=false %s",
                                  uploads[__i__].before, name, uploads[__i__].options);
    gchar *caps = g_strconcat("video/x-raw,framerate=25/1,format=", uploads[__i__].format, NULL);
    GstHarness *source = start_cuda_source();
    GstHarness *upload = gst_harness_new_parse(line);
    GstElement *sink = gst_bin_get_by_name(GST_BIN(upload->element), "sink");
    gst_harness_set_src_caps_str(upload, caps);
    GstBufferPool *pool = uploads[__i__].uses_pool ? take_pool(upload) : NULL;
    uint64_t before = 0;
    for (int i = 0; i < PICTURES; i += 2) {
        push(upload, i, pool);
        push(upload, i + 1, pool);
        gst_buffer_unref(pull(source, i));
        gst_buffer_unref(pull(source, i + 1));
        before = i ? before : count_allocations();
    }
    fail_unless(count_allocations() - before < FEW_ALLOCATIONS);
    guint copied = 0;
    g_object_get(sink, "copied", &copied, NULL);
    fail_unless_equals_int(copied, uploads[__i__].is_copied ? PICTURES : 0);
    fail_unless_equals_int(count_copied(source), 0);
    gboolean exports = g_strcmp0(g_getenv("CUSHARE_SIM"), "error-71") != 0;
    fail_unless_equals_int(find_transport(),
                           exports ? CUSHARE_TRANSPORT_VMM : CUSHARE_TRANSPORT_STAGED);
    g_clear_pointer(&pool, drop_pool);
    gst_object_unref(sink);
    gst_harness_teardown(source);
    gst_harness_teardown(upload);
    g_free(caps);
    g_free(line);
}
GST_END_TEST

static gboolean is_pinned(GstBuffer *buffer) {
    CUresult (*get_attribute)(void *, CUpointer_attribute, CUdeviceptr) = NULL;
    *(void **)&get_attribute = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuPointerGetAttribute");
    GstMapInfo map;
    unsigned type = 0;
    fail_unless(gst_buffer_map(buffer, &map, GST_MAP_READ));
    CUresult result = get_attribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)map.data);
    gst_buffer_unmap(buffer, &map);
    return result == CUDA_SUCCESS && type == CU_MEMORYTYPE_HOST;
}

/* The sink gets a second buffer for the same memory, as it does behind videorate. */
GST_START_TEST(upstream_draws_in_pinned_memory_that_is_reused) {
    GstHarness *source = start_cuda_source();
    GstHarness *sink = start_sink("device=0", SMALL);
    GstBufferPool *pool = take_pool(sink);
    uint64_t before = count_allocations();
    for (int i = 0; i < PICTURES; i++) {
        GstBuffer *drawn = draw(sink, i, pool);
        fail_unless(is_pinned(drawn));
        fail_unless_equals_int(gst_harness_push(sink, gst_buffer_copy(drawn)), GST_FLOW_OK);
        gst_buffer_unref(drawn);
        gst_buffer_unref(pull(source, i));
    }
    fail_unless(count_allocations() - before < FEW_ALLOCATIONS);
    drop_pool(pool);
    gst_harness_teardown(source);
    gst_harness_teardown(sink);
}
GST_END_TEST

static const struct {
    cushare_image image;
    uint32_t alignment;
    gboolean is_copied;
} layouts[] = {
    {{CUSHARE_PIXEL_NV12, 96, 48}, 1, FALSE},
    {{CUSHARE_PIXEL_NV12, 33, 17}, 512, FALSE},
    {{CUSHARE_PIXEL_RGBA, 33, 17}, 32, FALSE},
    {{CUSHARE_PIXEL_GRAY8, 33, 17}, 1024, FALSE},
    {{CUSHARE_PIXEL_NV12, 96, 50}, 1, TRUE},
    {{CUSHARE_PIXEL_NV21, 33, 17}, 1, TRUE},
    {{CUSHARE_PIXEL_I420, 96, 48}, 1, TRUE},
    {{CUSHARE_PIXEL_GRAY8, 33, 17}, 1, TRUE},
    {{CUSHARE_PIXEL_I411, 33, 17}, 1, TRUE},
    {{CUSHARE_PIXEL_I422_10, 33, 17}, 1, TRUE},
    {{CUSHARE_PIXEL_A444, 33, 17}, 1, TRUE},
    {{CUSHARE_PIXEL_RGB, 33, 17, CUSHARE_IMAGE_BOTTOM_UP}, 512, TRUE},
};

/* Each picture is read on the host, as behind cudadownload, and so is a copy of it. */
GST_START_TEST(a_source_allocates_for_no_picture_at_any_pitch) {
    GstHarness *source = start_cuda_source();
    program writer = start_program(CUSHARE_LOCATION_DEVICE);
    uint64_t before = 0;
    for (int i = 0; i < PICTURES; i++) {
        send_picture(writer, layouts[__i__].image, layouts[__i__].alignment, i);
        GstBuffer *buffer = pull(source, i);
        GstBuffer *copy = gst_buffer_copy_deep(buffer);
        fail_unless(gst_is_cuda_memory(gst_buffer_peek_memory(buffer, 0)));
        gst_buffer_unref(buffer);
        visit(copy, info_at(source->sinkpad), i, GST_MAP_READ);
        visit(copy, info_at(source->sinkpad), i + 1, GST_MAP_WRITE);
        gst_buffer_unref(copy);
        before = i ? before : count_allocations();
    }
    fail_unless(count_allocations() - before < FEW_ALLOCATIONS);
    fail_unless_equals_int(count_copied(source), layouts[__i__].is_copied ? PICTURES : 0);
    gst_harness_teardown(source);
    end_program(writer);
}
GST_END_TEST

GST_START_TEST(a_backlog_reuses_its_copies_and_outlives_the_source) {
    enum { BACKLOG = 6 };
    GstHarness *source = start_cuda_source();
    program writer = start_program(CUSHARE_LOCATION_DEVICE);
    GstBuffer *kept[BACKLOG] = {0};
    uint64_t before = 0;
    for (int i = 0; i < 4 * PICTURES; i++) {
        gst_clear_buffer(&kept[i % BACKLOG]);
        send_picture(writer, layouts[0].image, 1, i);
        kept[i % BACKLOG] = pull(source, i);
        before = i ? before : count_allocations();
    }
    fail_unless(count_allocations() - before < FEW_ALLOCATIONS);
    fail_unless_equals_int(count_copied(source), 4 * PICTURES / 2);
    GstVideoInfo info = info_at(source->sinkpad);
    gst_harness_teardown(source);
    for (int i = 4 * PICTURES - BACKLOG; i < 4 * PICTURES; i++) {
        GstBuffer *copy = gst_buffer_copy_deep(kept[i % BACKLOG]);
        gst_buffer_unref(kept[i % BACKLOG]);
        visit(copy, info, i, GST_MAP_READ);
        gst_buffer_unref(copy);
    }
    end_program(writer);
}
GST_END_TEST

GST_START_TEST(cuda_memory_for_a_host_channel_is_a_warning) {
    GstHarness *source = start_source("");
    GstHarness *sink = start_sink("", SMALL);
    GstBus *bus = gst_bus_new();
    gst_element_set_bus(sink->element, bus);
    gst_harness_set_src_caps_str(sink, IN_CUDA ",format=NV12,width=64,height=48,framerate=25/1");
    GstMessage *warning = gst_bus_pop_filtered(bus, GST_MESSAGE_WARNING);
    fail_unless(warning != NULL);
    gst_message_unref(warning);
    push(sink, 1, NULL);
    gst_buffer_unref(pull(source, 1));
    gst_harness_teardown(source);
    gst_harness_teardown(sink);
    gst_bus_set_flushing(bus, TRUE);
    gst_object_unref(bus);
}
GST_END_TEST
#endif

int main(int argc, char **argv) {
    enum { SKIPPED = 77 };
    /* CUDA does not survive a fork. */
    g_setenv("CK_FORK", argc == 1 ? "yes" : "no", TRUE);
    gst_check_init(&argc, &argv);
    Suite *suite = suite_create("cushare");
    TCase *cases = tcase_create("elements");
    suite_add_tcase(suite, cases);
    tcase_set_timeout(cases, 90);
    tcase_add_checked_fixture(cases, choose_name, NULL);
    if (argc == 1) {
        tcase_add_test(cases, caps_times_and_the_end_arrive);
        tcase_add_test(cases, all_caps_and_the_flags_of_each_picture_arrive);
        tcase_add_loop_test(cases, times_far_from_the_clock_hold_no_reader_up, 0, 2);
        tcase_add_test(cases, nothing_is_copied_unless_it_is_kept);
        tcase_add_test(cases, a_kept_buffer_can_be_changed_and_holds_up_no_queue);
        tcase_add_test(cases, copies_on_the_host_reuse_their_buffers);
        tcase_add_test(cases, a_source_follows_or_reports_a_writer_that_gives_up);
        tcase_add_test(cases, only_an_all_reader_holds_the_sink_up_and_a_flush_frees_it);
        return gst_check_run_suite(suite, "cushare", __FILE__);
    }
#ifdef WITH_CUDA
    if (gst_cuda_load_library() && CuInit(0) == CUDA_SUCCESS) {
        *(void **)&count_calls = dlsym(dlopen(NULL, RTLD_LAZY), "cuda_sim_calls");
        g_assert_true(count_calls || !g_getenv("CUSHARE_SIM"));
        tcase_add_test(cases, cuda_memory_is_not_copied_unless_it_is_kept);
        tcase_add_test(cases, either_kind_of_memory_reaches_the_other);
        if (count_calls ||
            gst_registry_check_feature_version(gst_registry_get(), "cudaupload", 1, 24, 0)) {
            tcase_add_loop_test(cases, uploaded_pictures_stay_on_the_gpu, 0, G_N_ELEMENTS(uploads));
        } else {
            g_printerr(
                "skipped: the cases with cudaupload, which needs the driver's video libraries\n");
        }
        tcase_add_test(cases, upstream_draws_in_pinned_memory_that_is_reused);
        tcase_add_loop_test(cases, a_source_allocates_for_no_picture_at_any_pitch, 0,
                            G_N_ELEMENTS(layouts));
        tcase_add_test(cases, a_backlog_reuses_its_copies_and_outlives_the_source);
        tcase_add_test(cases, cuda_memory_for_a_host_channel_is_a_warning);
        return gst_check_run_suite(suite, "cushare", __FILE__);
    }
#endif
    g_printerr("skipped: GStreamer finds no CUDA driver\n");
    return SKIPPED;
}
