#include "report.h"

#include <string.h>

/* The host transport makes no copy either, but a health check that a dead GPU passes is no use. */
bool probe_is_zero_copy(const char *transport) {
    return strcmp(transport, "vmm") == 0 || strcmp(transport, "ipc") == 0 ||
           strcmp(transport, "mapped") == 0;
}

static bool is_device_memory(const char *transport) {
    return strcmp(transport, "vmm") == 0 || strcmp(transport, "ipc") == 0;
}

static bool uses_gpu(const char *transport) {
    return probe_is_zero_copy(transport) || strcmp(transport, "staged") == 0;
}

/* `transports` is NULL for a connection, which has only the one that it uses. */
static bool meets(const char *requirement, const char *selected, const cJSON *transports) {
    if (strcmp(requirement, "gpu") == 0) {
        return uses_gpu(selected);
    }
    if (strcmp(requirement, "device") == 0) {
        return is_device_memory(selected);
    }
    if (strcmp(requirement, "zero-copy") == 0) {
        return probe_is_zero_copy(selected);
    }
    return transports ? tool_json_flag(tool_json_find(transports, "name", requirement), "usable")
                      : strcmp(requirement, selected) == 0;
}

static bool is_met_by(const cJSON *results, const char *requirement) {
    return meets(requirement, tool_json_text(results, "selected"),
                 tool_json_get(results, "transports"));
}

static bool is_met(const cJSON *report, const char *requirement) {
    const cJSON *connect = tool_json_get(report, "connect");
    if (connect) {
        return meets(requirement, tool_json_text(connect, "transport"), NULL);
    }
    const cJSON *device;
    cJSON_ArrayForEach(device, tool_json_get(report, "devices")) {
        if (!is_met_by(device, requirement)) {
            return false;
        }
    }
    return is_met_by(report, requirement);
}

bool probe_require(cJSON *report, const char *requirement) {
    bool met = is_met(report, requirement);
    cJSON *result = cJSON_AddObjectToObject(report, "requirement");
    tool_json_set_text(result, "name", requirement);
    tool_json_set_flag(result, "met", met);
    return met;
}
