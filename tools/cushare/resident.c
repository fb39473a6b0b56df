#include "resident.h"

static cushare_status reopen(tool_endpoint *endpoint, int device) {
    tool_endpoint_close(endpoint);
    TOOL_TRY(tool_endpoint_open(endpoint, device));
    tool_os_catch_interrupts(endpoint->context);
    return CUSHARE_OK;
}

cushare_status resident_open(tool_endpoint *endpoint, int device, const char *name, uint32_t flags,
                             int64_t timeout_ms, cushare_buffer **buffer) {
    cushare_open_options options = {sizeof options, flags, CUSHARE_TRANSPORT_HOST};
    if (device == TOOL_DEVICE_AUTO) {
        TOOL_TRY(reopen(endpoint, TOOL_DEVICE_HOST));
        cushare_status status =
            cushare_buffer_open(endpoint->context, name, &options, timeout_ms, buffer);
        if (status == CUSHARE_OK || status == CUSHARE_NOT_FOUND || status == CUSHARE_NAME_IN_USE ||
            status == CUSHARE_INTERRUPTED) {
            return status;
        }
    }
    options.transports = 0;
    TOOL_TRY(reopen(endpoint, device));
    return cushare_buffer_open(endpoint->context, name, &options, timeout_ms, buffer);
}
