/* What only Windows has: driver models, its version and the NUL device. */
#include "run.h"

static void driver_model(void) {
    const cJSON *report = parse_json(RUN(0, "cushare-probe", "--json", PATIENT)->out);
    const cJSON *device = cJSON_GetArrayItem(tool_json_get(report, "devices"), 0);
    CHECK_SAME_TEXT(tool_json_text(device, "driver_model"), test_on(ON_TCC) ? "TCC" : "WDDM");
    CHECK(tool_json_find(tool_json_get(report, "findings"), "id", "driver-model"));
    CHECK_SAME_TEXT(tool_json_text(tool_json_get(report, "system"), "os"), "windows");
    CHECK_TEXT(tool_json_text(tool_json_get(report, "system"), "os_version"), ".");
}

static void null_device(void) {
    run *sender = START("cushare", "send", "c", random_file("in", 1000), PATIENT);
    CHECK_TEXT(RUN(0, "cushare", "recv", "c", "NUL", PATIENT)->err, "1000 B");
    ENDS(sender, 0);
}

const test_case os_cases[] = {
    {"os/driver-model", driver_model, ON_LINUX | ON_TCC, 0},
    {"os/null-device", null_device, ON_LINUX, 0},
    {NULL, NULL, 0, 0},
};
