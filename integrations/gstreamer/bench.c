/* One end of bench/video.py: bench_video PIPELINE. It notes when each picture leaves the element
 * named "first", or without one, when it reaches the one named "last". Both ends have one clock.
 *
 * Each line of its input is "COUNT INTERVAL_US", and lets that many pictures out of "first". Once
 * they have reached "last", it prints a line of JSON about all pictures since the line before. It
 * also prints one at its start, and ends with its input. */
#include <cushare/cushare.h>
#include <gst/gst.h>
#include <stdio.h>
#include <stdlib.h>

enum { SKIPPED = 77 };

static struct {
    GMutex lock;
    GCond changed;
    guint64 allowed;     /* pictures that may still leave "first" */
    guint64 interval_us; /* before each of them */
    guint64 arrived;
    guint64 on_gpu;
    GString *times;
    gboolean has_first;
} shared;

static void note_time(void) {
    guint64 now = cushare_now_ns();
    g_string_append_printf(shared.times, "%s%" G_GUINT64_FORMAT, shared.times->len ? "," : "", now);
}

static GstPadProbeReturn hold_back(GstPad *pad G_GNUC_UNUSED, GstPadProbeInfo *info G_GNUC_UNUSED,
                                   gpointer unused G_GNUC_UNUSED) {
    g_mutex_lock(&shared.lock);
    while (shared.allowed == 0) {
        g_cond_wait(&shared.changed, &shared.lock);
    }
    shared.allowed--;
    if (shared.interval_us) {
        g_usleep((gulong)shared.interval_us);
    }
    note_time();
    g_mutex_unlock(&shared.lock);
    return GST_PAD_PROBE_OK;
}

static GstPadProbeReturn note(GstPad *pad G_GNUC_UNUSED, GstPadProbeInfo *info,
                              gpointer unused G_GNUC_UNUSED) {
    GstMemory *memory = gst_buffer_peek_memory(GST_PAD_PROBE_INFO_BUFFER(info), 0);
    g_mutex_lock(&shared.lock);
    if (!shared.has_first) {
        note_time();
    }
    shared.arrived++;
    shared.on_gpu += gst_memory_is_type(memory, "gst.cuda.memory") ? 1 : 0;
    if (shared.allowed == 0) {
        g_cond_broadcast(&shared.changed);
    }
    g_mutex_unlock(&shared.lock);
    return GST_PAD_PROBE_OK;
}

static gboolean watch(GstElement *pipeline, const char *name, const char *side,
                      GstPadProbeCallback callback) {
    GstElement *element = gst_bin_get_by_name(GST_BIN(pipeline), name);
    if (element) {
        GstPad *pad = gst_element_get_static_pad(element, side);
        gst_pad_add_probe(pad, GST_PAD_PROBE_TYPE_BUFFER, callback, NULL, NULL);
        gst_object_unref(pad);
        gst_object_unref(element);
    }
    return element != NULL;
}

static GstBusSyncReply exit_on_error(GstBus *bus G_GNUC_UNUSED, GstMessage *message,
                                     gpointer unused G_GNUC_UNUSED) {
    if (GST_MESSAGE_TYPE(message) == GST_MESSAGE_ERROR) {
        GError *error = NULL;
        gst_message_parse_error(message, &error, NULL);
        g_printerr("%s: %s\n", GST_MESSAGE_SRC_NAME(message), error->message);
        _Exit(EXIT_FAILURE);
    }
    gst_message_unref(message);
    return GST_BUS_DROP;
}

static guint count_copied(GstElement *pipeline) {
    guint all = 0;
    for (const GList *each = GST_BIN_CHILDREN(pipeline); each; each = each->next) {
        guint copied = 0;
        if (g_object_class_find_property(G_OBJECT_GET_CLASS(each->data), "copied")) {
            g_object_get(each->data, "copied", &copied, NULL);
        }
        all += copied;
    }
    return all;
}

static void pass_and_report(GstElement *pipeline, guint64 count, guint64 interval_us) {
    g_mutex_lock(&shared.lock);
    shared.allowed = count;
    shared.interval_us = interval_us;
    g_cond_broadcast(&shared.changed);
    while (shared.arrived < count) {
        g_cond_wait(&shared.changed, &shared.lock);
    }
    gchar *report =
        g_strdup_printf("{\"times_ns\": [%s], \"on_gpu\": %" G_GUINT64_FORMAT ", \"copied\": %u}",
                        shared.times->str, shared.on_gpu, count_copied(pipeline));
    g_string_truncate(shared.times, 0);
    shared.arrived = shared.on_gpu = 0;
    g_mutex_unlock(&shared.lock);
    puts(report);
    fflush(stdout);
    g_free(report);
}

int main(int argc, char **argv) {
    gst_init(&argc, &argv);
    if (argc != 2) {
        g_printerr("usage: bench_video PIPELINE\n");
        return EXIT_FAILURE;
    }
    GError *error = NULL;
    GstElement *pipeline = gst_parse_launch(argv[1], &error);
    if (error) {
        g_printerr("%s\n", error->message);
        return g_error_matches(error, GST_PARSE_ERROR, GST_PARSE_ERROR_NO_SUCH_ELEMENT)
                   ? SKIPPED
                   : EXIT_FAILURE;
    }
    shared.times = g_string_new("");
    shared.has_first = watch(pipeline, "first", "src", hold_back);
    watch(pipeline, "last", "sink", note);
    gst_bus_set_sync_handler(GST_ELEMENT_BUS(pipeline), exit_on_error, NULL, NULL);
    gst_element_set_state(pipeline, GST_STATE_PLAYING);
    char line[64] = "0 0";
    do {
        char *rest = NULL;
        guint64 count = g_ascii_strtoull(line, &rest, 10);
        pass_and_report(pipeline, count, g_ascii_strtoull(rest, NULL, 10));
    } while (fgets(line, sizeof line, stdin));
    /* A thread that is held in a probe would keep the pipeline from stopping. */
    g_mutex_lock(&shared.lock);
    shared.allowed = G_MAXUINT64;
    shared.interval_us = 0;
    g_cond_broadcast(&shared.changed);
    g_mutex_unlock(&shared.lock);
    /* shmsink can post an error as it stops, and must still get to remove its area. */
    gst_bus_set_sync_handler(GST_ELEMENT_BUS(pipeline), NULL, NULL, NULL);
    gst_element_set_state(pipeline, GST_STATE_NULL);
    gst_object_unref(pipeline);
    return EXIT_SUCCESS;
}
