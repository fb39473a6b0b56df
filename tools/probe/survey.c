#include "report.h"
#include "shared/os.h"

static void set_limit(cJSON *system, const char *key, uint64_t limit) {
    /* Larger numbers do not survive JSON, and limit nothing. */
    tool_json_set(system, key,
                  limit < UINT64_C(1) << 49 ? cJSON_CreateNumber((double)limit)
                                            : cJSON_CreateNull());
}

/* An empty CUDA_VISIBLE_DEVICES hides every GPU, so it must not pass for an unset one. */
static void add_environment(cJSON *system) {
    static const char *const names[] = {"CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES",
                                        "CUSHARE_DRIVER", "CUSHARE_TRANSPORT", "CUSHARE_DIR"};
    cJSON *environment = cJSON_AddObjectToObject(system, "environment");
    for (size_t i = 0; i < CS_COUNT(names); i++) {
        char value[CS_PATH_BYTES];
        size_t size = sizeof value;
        if (uv_os_getenv(names[i], value, &size) == 0) {
            tool_json_set_text(environment, names[i], value);
        }
    }
}

static void add_system(cJSON *report, const tool_machine *machine) {
    cJSON *system = cJSON_AddObjectToObject(report, "system");
    uv_utsname_t names = {0};
    (void)uv_os_uname(&names);
    tool_json_set_text(system, "os", machine->os);
    tool_json_set_text(system, "os_version", names.release);
    tool_json_set_text(system, "architecture", names.machine);
    tool_json_set_flag(system, "container", machine->container);
    tool_json_set_flag(system, "wsl2", machine->wsl2);
    tool_json_set_flag(system, "jetson", machine->jetson);
    set_limit(system, "max_open_files", machine->max_open_files);
    set_limit(system, "max_locked_bytes", machine->max_locked_bytes);
    add_environment(system);
}

static const char *driver_status(const cJSON *loaded, const cJSON *listed) {
    const cJSON *failed = probe_status(loaded) != CUSHARE_OK ? loaded : listed;
    if (!tool_json_is(failed, "lost", "")) {
        return tool_json_text(failed, "lost");
    }
    if (probe_status(loaded) == CUSHARE_NO_DEVICE) {
        return "missing";
    }
    switch ((int)tool_json_number(listed, "error_code")) {
    case 34:
        return "stub";
    case 100:
        return "no-device";
    case 803:
    case 804:
        return "mismatch";
    default:
        break;
    }
    if (probe_status(failed) != CUSHARE_OK) {
        return "failed";
    }
    return cJSON_GetArraySize(tool_json_get(listed, "devices")) > 0 ? "ok" : "no-device";
}

static void add_driver(cJSON *report, const cJSON *loaded, const cJSON *listed, const cJSON *nvml) {
    cJSON *driver = cJSON_AddObjectToObject(report, "driver");
    tool_json_set_text(driver, "status", driver_status(loaded, listed));
    tool_json_set_text(
        driver, "error",
        tool_json_text(probe_status(loaded) != CUSHARE_OK ? loaded : listed, "error"));
    tool_json_set_number(driver, "error_code", tool_json_number(listed, "error_code"));
    tool_json_set_text(driver, "path", tool_json_text(loaded, "path"));
    tool_json_set_text(driver, "cuda_version", tool_json_text(loaded, "cuda_version"));
    tool_json_set_text(driver, "busy_copies", tool_json_text(loaded, "busy_copies"));
    tool_json_set_text(driver, "release", tool_json_text(nvml, "release"));
    tool_json_set(driver, "installed_gpus",
                  probe_status(nvml) == CUSHARE_OK
                      ? cJSON_CreateNumber(cJSON_GetArraySize(tool_json_get(nvml, "devices")))
                      : cJSON_CreateNull());
}

static void merge_nvml(cJSON *device, const cJSON *nvml, const tool_machine *machine) {
    cJSON *known =
        tool_json_find(tool_json_get(nvml, "devices"), "uuid", tool_json_text(device, "uuid"));
    cJSON *processes = cJSON_DetachItemFromObjectCaseSensitive(known, "processes");
    tool_json_set(device, "processes", processes ? processes : cJSON_CreateNull());
    if (tool_json_flag(known, "mig")) {
        tool_json_set_flag(device, "mig", true);
    }
    if (!machine->has_driver_models) {
        tool_json_set_text(device, "driver_model", "");
    } else if (!tool_json_is(known, "driver_model", "")) {
        tool_json_set_text(device, "driver_model", tool_json_text(known, "driver_model"));
    } else if (tool_json_is(device, "driver_model", "")) {
        tool_json_set_text(device, "driver_model", "WDDM");
    }
}

void probe_survey(cJSON *report, probe_workers *workers) {
    /* The guest starts CUDA now too, while it would only wait. No context is made before NVML has
     * answered, so the probe does not count itself among a card's holders. */
    probe_order(workers, PROBE_OWNER, "load", NULL);
    probe_order(workers, PROBE_OWNER, "list", NULL);
    probe_order(workers, PROBE_GUEST, "list", NULL);
    probe_order(workers, PROBE_MONITOR, "nvml", NULL);
    cJSON *loaded = probe_answer(workers, PROBE_OWNER);
    cJSON *listed = probe_answer(workers, PROBE_OWNER);
    cJSON_Delete(probe_answer(workers, PROBE_GUEST));
    cJSON *nvml = probe_answer(workers, PROBE_MONITOR);
    tool_child_dismiss(workers->each[PROBE_MONITOR].child);

    tool_machine machine;
    tool_os_machine(&machine);
    add_system(report, &machine);
    add_driver(report, loaded, listed, nvml);
    cJSON *devices = tool_json_is(tool_json_get(report, "driver"), "status", "ok")
                         ? cJSON_DetachItemFromObjectCaseSensitive(listed, "devices")
                         : cJSON_CreateArray();
    cJSON *device;
    cJSON_ArrayForEach(device, devices) {
        merge_nvml(device, nvml, &machine);
    }
    tool_json_set(report, "devices", devices);
    cJSON_Delete(loaded);
    cJSON_Delete(listed);
    cJSON_Delete(nvml);
}
