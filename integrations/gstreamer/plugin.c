#include "elements.h"

void add_pad_template(GstElementClass *element_class, const char *name, GstPadDirection direction) {
    GstCaps *caps = picture_caps();
    if (has_cuda) {
        GstCaps *on_device = picture_caps();
        gst_caps_set_features_simple(on_device, gst_caps_features_from_string(CUDA_FEATURE));
        caps = gst_caps_merge(on_device, caps);
    }
    gst_element_class_add_pad_template(element_class,
                                       gst_pad_template_new(name, direction, GST_PAD_ALWAYS, caps));
    gst_caps_unref(caps);
}

cushare_status create_context(int device, void *cuda_context, cushare_context **context) {
    cushare_context_options options = {.struct_size = sizeof options,
                                       .location = CUSHARE_LOCATION_HOST};
    if (cuda_context || device != ON_HOST) {
        options.location = CUSHARE_LOCATION_DEVICE;
        options.device = cuda_context ? 0 : device;
        options.cuda_context = cuda_context;
    }
    return cushare_context_create(&options, context);
}

GstFlowReturn post_failure(void *element, GstResourceError code, cushare_status status) {
    gst_element_message_full(element, GST_MESSAGE_ERROR, GST_RESOURCE_ERROR, (gint)code,
                             g_strdup(cushare_last_error()), g_strdup(cushare_status_name(status)),
                             __FILE__, GST_FUNCTION, __LINE__);
    return GST_FLOW_ERROR;
}

static gboolean register_elements(GstPlugin *plugin) {
    return gst_element_register(plugin, "cusharesink", GST_RANK_NONE,
                                cushare_gst_sink_get_type()) &&
           gst_element_register(plugin, "cusharesrc", GST_RANK_NONE, cushare_gst_source_get_type());
}

#define PACKAGE "cushare"
GST_PLUGIN_EXPORT const GstPluginDesc *gst_plugin_cushare_get_desc(void);
GST_PLUGIN_EXPORT void gst_plugin_cushare_register(void);
GST_PLUGIN_DEFINE(GST_VERSION_MAJOR, GST_VERSION_MINOR, cushare, "Passes video between processes",
                  register_elements, VERSION, "MIT/X11", PACKAGE, "Unknown package origin")
