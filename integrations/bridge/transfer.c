#include "transfer.h"

cushare_status transfer_create_context(const transfer *self, int device, bool is_for_gpu,
                                       cushare_context **context) {
    cushare_context_options options = {sizeof options, CUSHARE_LOCATION_HOST};
    if (device != TOOL_DEVICE_HOST && self->takes_gpu_memory) {
        options.location =
            device == TOOL_DEVICE_AUTO ? CUSHARE_LOCATION_AUTO : CUSHARE_LOCATION_DEVICE;
        options.device = device == TOOL_DEVICE_AUTO ? 0 : device;
    } else if (device >= 0 || (device == TOOL_DEVICE_AUTO && is_for_gpu)) {
        say("UCX cannot use GPU memory here, so frames are staged through the host; a UCX with its "
            "CUDA module can");
    }
    return cushare_context_create(&options, context);
}

cushare_status transfer_sleep(transfer *self, connection *link,
                              cushare_waitable *const waitables[MOST_WAITABLES]) {
    watch watches[MOST_WATCHES] = {0};
    for (size_t i = 0; i < MOST_WAITABLES; i++) {
        intptr_t pollable = -1;
        TOOL_TRY(waitables[i] ? cushare_waitable_get_pollable(waitables[i], &pollable)
                              : CUSHARE_OK);
        watches[2 + i] = (watch){(int)pollable, waitables[i] ? UV_READABLE : 0};
    }
    connection_wait(link, watches, self->prepare_to_sleep(self, &watches[1]));
    return CUSHARE_OK;
}
