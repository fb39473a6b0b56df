#include "commands.h"
#include "transfer.h"

int evict_main(void) {
    if (!given.pid == !given.reader_id) {
        return tool_usage_error(
            "give either the reader's PID or its --id; `cushare ls` shows them");
    }
    tool_endpoint endpoint;
    cushare_status status = tool_endpoint_open(&endpoint, TOOL_DEVICE_HOST);
    if (status == CUSHARE_OK) {
        status = cushare_evict(endpoint.context, given.name, (int64_t)given.pid, given.reader_id,
                               given.timeout_ms);
    }
    int exit_code = tool_exit_code(status);
    tool_endpoint_close(&endpoint);
    return exit_code;
}
