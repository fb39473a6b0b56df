/* Each graphics API has a program of its own, built with its integration, so that the probe needs
 * neither and outlives a driver that crashes. */
#include "report.h"

static void try_api(cJSON *entry, const char *program, int64_t timeout_ms, bool *has_loader) {
    const char *const argv[] = {program, NULL};
    cJSON *verdict = NULL;
    if (tool_program_report(argv, cs_deadline(timeout_ms), &verdict) != CUSHARE_OK) {
        tool_json_set_text(entry, "reason", cushare_last_error());
        return;
    }
    const char *reason = tool_json_text(verdict, "reason");
    *has_loader = tool_json_flag(verdict, "has_loader");
    tool_json_set_text(entry, "device", tool_json_text(verdict, "device"));
    tool_json_set_flag(entry, "device_memory", tool_json_flag(verdict, "device_memory"));
    tool_json_set_text(entry, "reason", reason);
    cJSON_Delete(verdict);
}

static bool has_vmm(const cJSON *report) {
    return tool_json_flag(tool_json_find(tool_json_get(report, "transports"), "name", "vmm"),
                          "usable");
}

void probe_try_graphics(cJSON *report, int64_t timeout_ms) {
    static const char *const apis[] = {"vulkan", "opengl"};
    cJSON *entries = cJSON_AddArrayToObject(report, "graphics");
    for (size_t i = 0; i < CS_COUNT(apis); i++) {
        char name[32];
        char program[CS_PATH_BYTES];
        cs_format(name, sizeof name, "cushare-probe-%s", apis[i]);
        if (cJSON_GetArraySize(tool_json_get(report, "devices")) == 0 ||
            cs_tool_find(name, NULL, program, sizeof program) != CUSHARE_OK) {
            continue;
        }
        cJSON *entry = tool_json_append(entries);
        bool has_loader = true;
        tool_json_set_text(entry, "api", apis[i]);
        tool_json_set_text(entry, "device", "");
        tool_json_set_flag(entry, "device_memory", false);
        tool_json_set_text(entry, "reason", "it needs vmm");
        if (has_vmm(report)) {
            try_api(entry, program, timeout_ms, &has_loader);
        }
        if (!has_loader) {
            cJSON_Delete(cJSON_DetachItemViaPointer(entries, entry));
        }
    }
}
