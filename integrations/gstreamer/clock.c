#include "elements.h"

/* Reading two clocks takes a moment, which is no reason to move. */
#define JITTER_NS ((int64_t)(2 * GST_MSECOND))

gboolean clock_offset(GstElement *element, int64_t *last) {
    GstClock *clock = gst_element_get_clock(element);
    if (!clock) {
        return FALSE;
    }
    int64_t base = (int64_t)gst_element_get_base_time(element);
    int64_t before = (int64_t)cushare_now_ns();
    int64_t running = (int64_t)gst_clock_get_time(clock) - base;
    int64_t after = (int64_t)cushare_now_ns();
    gst_object_unref(clock);
    if (*last < before - running - JITTER_NS || *last > after - running + JITTER_NS) {
        *last = before - running;
    }
    return TRUE;
}
