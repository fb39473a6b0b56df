#include "base/options.h"
#include "base/text.h"
#include "base/tool_path.h"
#include "base/transports.h"
#include "platform.h"
#include "base/capture.h"

#include <cjson/cJSON.h>
#include <stdlib.h>
#include <string.h>

/* The probe limits each of its own steps, so this is reached only if it is stopped. */
enum { PROBE_LIMIT_MS = 300000 };
/* The probe ends its workers within milliseconds, unless the kernel is slow to let one go. */
enum { PROBE_GRACE_MS = 5000 };

static cushare_status find_probe(const cushare_probe_options *options,
                                 char program[CS_PATH_BYTES]) {
    cushare_probe_options given;
    CS_TRY(cs_options_read(&given, sizeof given, options, "cushare_probe_options"));
    return cs_tool_find("cushare-probe", given.tools_dir, program, CS_PATH_BYTES);
}

cushare_status cushare_probe(const cushare_probe_options *options, char **json) {
    CS_CLEAR_RESULT(json);
    char program[CS_PATH_BYTES];
    CS_TRY(find_probe(options, program));
    const char *const argv[] = {program, "--json", NULL};
    return cs_capture_json(argv, cs_deadline(PROBE_LIMIT_MS), 0, json);
}

static const cJSON *item_at(const cJSON *object, const char *key) {
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

static const char *text_at(const cJSON *object, const char *key) {
    const cJSON *item = item_at(object, key);
    return cJSON_IsString(item) ? item->valuestring : "";
}

static const cJSON *trial_of(const cJSON *report, cushare_transport transport) {
    const cJSON *trial;
    cJSON_ArrayForEach(trial, item_at(report, "transports")) {
        if (strcmp(text_at(trial, "name"), cushare_transport_name(transport)) == 0) {
            return trial;
        }
    }
    return NULL;
}

static void pass_over(cushare_verdict *verdict, cushare_transport transport, const cJSON *trial) {
    cushare_reason *reason = &verdict->passed_over[verdict->passed_over_count++];
    reason->transport = transport;
    cs_text_copy(reason->text, sizeof reason->text,
                 verdict->transports & (uint32_t)transport
                     ? "it works, but a default channel does not choose it on this GPU"
                     : text_at(trial, "reason"));
}

static void read_verdict(const cJSON *report, cushare_verdict *verdict) {
    for (unsigned rank = 0; rank < CS_TRANSPORT_COUNT; rank++) {
        cushare_transport transport = cs_transport_at(rank);
        const cJSON *trial = trial_of(report, transport);
        if (cJSON_IsTrue(item_at(trial, "usable"))) {
            verdict->transports |= (uint32_t)transport;
        }
        if (strcmp(text_at(report, "selected"), cushare_transport_name(transport)) == 0) {
            verdict->transport = transport;
        } else if (verdict->transport == CUSHARE_TRANSPORT_NONE) {
            pass_over(verdict, transport, trial);
        }
    }
    verdict->device_count = (uint32_t)cJSON_GetArraySize(item_at(report, "devices"));
    cs_text_copy(verdict->summary, sizeof verdict->summary, text_at(report, "verdict"));
    cs_text_copy(verdict->remedy, sizeof verdict->remedy, text_at(report, "remedy"));
}

cushare_status cushare_probe_verdict(const cushare_probe_options *options, int64_t timeout_ms,
                                     cushare_verdict *verdict) {
    uint64_t deadline = cs_deadline(timeout_ms < 0 ? PROBE_LIMIT_MS : timeout_ms);
    cushare_verdict whole = {0};
    /* This refuses a bad struct before the wait, and leaves it empty after a failure. */
    CS_TRY(cs_info_write(verdict, &whole, sizeof whole, "cushare_verdict"));
    char program[CS_PATH_BYTES];
    CS_TRY(find_probe(options, program));
    const char *const argv[] = {program, "--json", "--for-verdict", NULL};
    char *json;
    CS_TRY(cs_capture_json(argv, deadline, PROBE_GRACE_MS, &json));
    cJSON *report = cJSON_Parse(json);
    free(json);
    read_verdict(report, &whole);
    cJSON_Delete(report);
    if (!whole.summary[0]) {
        return cs_fail(CUSHARE_PROTOCOL, "%s gave no verdict; install that of cushare %s", program,
                       cushare_version());
    }
    return cs_info_write(verdict, &whole, sizeof whole, "cushare_verdict");
}
