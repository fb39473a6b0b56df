#include "place.h"

cushare_status place_open(const transfer *ucx, int device, bool is_for_gpu,
                          cushare_context **context) {
    cushare_context_options options = {sizeof options, CUSHARE_LOCATION_HOST};
    if (device != DEVICE_HOST && transfer_takes_gpu_memory(ucx)) {
        options.location = device == DEVICE_AUTO ? CUSHARE_LOCATION_AUTO : CUSHARE_LOCATION_DEVICE;
        options.device = device == DEVICE_AUTO ? 0 : device;
    } else if (device >= 0 || (device == DEVICE_AUTO && is_for_gpu)) {
        say("UCX cannot use GPU memory here, so frames are staged through the host; a UCX with its "
            "CUDA module can");
    }
    return cushare_context_create(&options, context);
}
