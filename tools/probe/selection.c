/* Which trials to run, and what their outcomes say about each transport. */
#include "codes.h"
#include "report.h"
#include "shared/print.h"
#include "trial.h"

#include <string.h>

static const probe_place on_host = {.device = TOOL_DEVICE_HOST};
static const probe_place anywhere = {.device = TOOL_DEVICE_AUTO, .exclusive = true};
static const cushare_transport gpu_transports[] = {CUSHARE_TRANSPORT_VMM, CUSHARE_TRANSPORT_IPC,
                                                   CUSHARE_TRANSPORT_MAPPED,
                                                   CUSHARE_TRANSPORT_STAGED};

static probe_place place_of(const cJSON *device) {
    return (probe_place){.device = (int)tool_json_number(device, "index"),
                         .exclusive = !tool_json_is(device, "compute_mode", "default")};
}

static bool succeeded(const cJSON *outcome) {
    return probe_status(outcome) == CUSHARE_OK;
}

static const char *transport_of(const cJSON *outcome) {
    return succeeded(outcome) ? tool_json_text(outcome, "transport") : "none";
}

static cJSON *add_entry(cJSON *list, cushare_transport transport, bool usable, const char *reason,
                        const char *remedy) {
    cJSON *entry = tool_json_append(list);
    tool_json_set_text(entry, "name", cushare_transport_name(transport));
    tool_json_set_flag(entry, "usable", usable);
    tool_json_set_flag(entry, "unpinned", false);
    tool_json_set_text(entry, "reason", reason);
    tool_json_set_text(entry, "remedy", remedy);
    return entry;
}

static const char *remedy_for(const cJSON *outcome, const char *reason) {
    const probe_code *code = probe_code_in(reason);
    if (tool_json_get(outcome, "lost")) {
        return "Look for driver errors in the system log, and update the driver.";
    }
    if (probe_status(outcome) == CUSHARE_DEVICE_BUSY) {
        return probe_code_remedy(probe_code_find(46));
    }
    if (code) {
        return probe_code_remedy(code);
    }
    return probe_status(outcome) == CUSHARE_NO_TRANSPORT ||
                   probe_status(outcome) == CUSHARE_PROTOCOL
               ? "Update the driver, or accept the next transport."
               : "Put right what the reason names, and run the probe again.";
}

/* Reads a label such as "vmm, ipc: ". Returns the transports that it names, or 0 if it is none. */
static uint32_t read_label(const char *text, const char **after) {
    uint32_t named = 0;
    for (uint32_t bit = 1; bit <= CUSHARE_TRANSPORT_HOST; bit <<= 1) {
        const char *name = cushare_transport_name((cushare_transport)bit);
        size_t length = strlen(name);
        if (strncmp(text, name, length) == 0 && (text[length] == ',' || text[length] == ':') &&
            text[length + 1] == ' ') {
            named |= bit;
            text += length + 2;
            if (text[-2] == ':') {
                *after = text;
                return named;
            }
        }
    }
    return 0;
}

/* A forced trial's message lists every transport, as "... (vmm, ipc: why; staged: why); ...".
 * This is the part about the one that was tried, or else the whole message. */
static void reason_for(const cJSON *outcome, cushare_transport transport, char *reason,
                       size_t size) {
    const char *error = tool_json_text(outcome, "error");
    const char *start = NULL;
    const char *end = strrchr(error, ')');
    for (const char *at = strpbrk(error, "(;"); at; at = strpbrk(at + 1, "(;")) {
        const char *after = NULL;
        uint32_t named = read_label(at + 1 + (at[1] == ' '), &after);
        if (named && start) {
            end = at;
            break;
        }
        start = named & (uint32_t)transport ? after : start;
    }
    if (start && end && end > start) {
        cs_format(reason, size, "%.*s", (int)(end - start), start);
    } else if (probe_status(outcome) == CUSHARE_DEVICE_BUSY) {
        cs_format(reason, size, "%.*s", probe_cause_length(error), error);
    } else {
        cs_text_copy(reason, size, error);
    }
}

static void add_outcome(cJSON *list, cushare_transport transport, const cJSON *outcome) {
    if (!succeeded(outcome)) {
        char reason[TOOL_MESSAGE_BYTES];
        reason_for(outcome, transport, reason, sizeof reason);
        add_entry(list, transport, false, reason, remedy_for(outcome, reason));
    } else if (tool_json_flag(outcome, "unpinned")) {
        cJSON *entry =
            add_entry(list, transport, true,
                      "the bytes arrived, but through unpinned memory, which is slower",
                      "Use smaller frames or fewer slots, or pin less memory in other programs.");
        tool_json_set_flag(entry, "unpinned", true);
    } else {
        add_entry(list, transport, true, "a second process read the right bytes", "");
    }
}

/* Adds the entry if the user has ruled the transport out. */
static bool add_if_excluded(cJSON *list, cushare_transport transport) {
    char value[256];
    uint32_t allowed;
    bool excluded = cs_os_environment("CUSHARE_TRANSPORT", value, sizeof value) &&
                    cushare_transports_parse(value, &allowed) == CUSHARE_OK &&
                    !(allowed & (uint32_t)transport);
    if (excluded) {
        add_entry(list, transport, false, "CUSHARE_TRANSPORT rules it out",
                  "Unset CUSHARE_TRANSPORT, or add the transport to it.");
    }
    return excluded;
}

static void try_device(cJSON *device, probe_workers *workers, const cJSON *host_entry) {
    probe_place place = place_of(device);
    probe_place guest = place;
    cJSON *chosen = probe_trial(workers, place, guest, 0);
    cJSON *refusal = NULL;
    if (tool_json_is(chosen, "shut_out", "guest")) {
        /* A second process that asks for the best place would end up on the host, too. */
        refusal = chosen;
        guest = on_host;
        chosen = probe_trial(workers, place, guest, 0);
    }
    bool closed = tool_json_is(chosen, "shut_out", "owner");
    tool_json_set_text(device, "selected", transport_of(chosen));
    tool_json_set_text(device, "second_process", closed ? "none" : refusal ? "host" : "device");
    cJSON *list = cJSON_AddArrayToObject(device, "transports");
    for (size_t i = 0; i < CS_COUNT(gpu_transports); i++) {
        cushare_transport transport = gpu_transports[i];
        if (add_if_excluded(list, transport)) {
            continue;
        }
        if (closed || tool_json_is(device, "selected", cushare_transport_name(transport))) {
            add_outcome(list, transport, chosen);
        } else if (refusal && transport != CUSHARE_TRANSPORT_STAGED) {
            add_outcome(list, transport, refusal);
        } else {
            cJSON *forced = probe_trial(workers, place, guest, (uint32_t)transport);
            add_outcome(list, transport, forced);
            cJSON_Delete(forced);
        }
    }
    cJSON_AddItemToArray(list, cJSON_Duplicate(host_entry, true));
    cJSON_Delete(chosen);
    cJSON_Delete(refusal);
}

static void try_pair(cJSON *pair, probe_workers *workers, const cJSON *writer,
                     const cJSON *reader) {
    char reason[4096] = "";
    tool_json_set_number(pair, "writer", tool_json_number(writer, "index"));
    tool_json_set_number(pair, "reader", tool_json_number(reader, "index"));
    if (writer == reader) {
        tool_json_set_text(pair, "selected", tool_json_text(writer, "selected"));
    } else {
        cJSON *outcome = probe_trial(workers, place_of(writer), place_of(reader), 0);
        tool_json_set_text(pair, "selected", transport_of(outcome));
        cs_text_copy(reason, sizeof reason, tool_json_text(outcome, "error"));
        tool_json_append_reasons(outcome, reason, sizeof reason);
        cJSON_Delete(outcome);
    }
    tool_json_set_text(pair, "reason", reason);
}

static cJSON *transports_without_gpu(const cJSON *report, const cJSON *host_entry) {
    const cJSON *driver = tool_json_get(report, "driver");
    cJSON *list = cJSON_CreateArray();
    for (size_t i = 0; i < CS_COUNT(gpu_transports); i++) {
        add_entry(list, gpu_transports[i], false, probe_driver_problem(driver),
                  probe_driver_remedy(driver));
    }
    cJSON_AddItemToArray(list, cJSON_Duplicate(host_entry, true));
    return list;
}

void probe_try_transports(cJSON *report, probe_workers *workers) {
    cJSON *host_list = cJSON_CreateArray();
    if (!add_if_excluded(host_list, CUSHARE_TRANSPORT_HOST)) {
        cJSON *outcome = probe_trial(workers, on_host, on_host, 0);
        add_outcome(host_list, CUSHARE_TRANSPORT_HOST, outcome);
        cJSON_Delete(outcome);
    }
    const cJSON *host_entry = cJSON_GetArrayItem(host_list, 0);
    cJSON *devices = tool_json_get(report, "devices");
    cJSON *pairs = cJSON_AddArrayToObject(report, "pairs");
    cJSON *writer;
    const cJSON *reader;
    cJSON_ArrayForEach(writer, devices) {
        try_device(writer, workers, host_entry);
    }
    cJSON_ArrayForEach(writer, devices) {
        cJSON_ArrayForEach(reader, devices) {
            try_pair(tool_json_append(pairs), workers, writer, reader);
        }
    }
    const cJSON *first = cJSON_GetArrayItem(devices, 0);
    tool_json_set(report, "transports",
                  first ? cJSON_Duplicate(tool_json_get(first, "transports"), true)
                        : transports_without_gpu(report, host_entry));
    if (!first) {
        tool_json_set_text(report, "selected",
                           tool_json_flag(host_entry, "usable") ? "host" : "none");
    } else if (tool_json_is(first, "selected", "none")) {
        cJSON *outcome = probe_trial(workers, anywhere, anywhere, 0);
        bool only_host = tool_json_get(outcome, "lost") && tool_json_flag(host_entry, "usable");
        tool_json_set_text(report, "selected", only_host ? "host" : transport_of(outcome));
        cJSON_Delete(outcome);
    } else {
        tool_json_set_text(report, "selected", tool_json_text(first, "selected"));
    }
    cJSON_Delete(host_list);
}

void probe_connect(cJSON *report, probe_workers *workers, const char *name, int device) {
    const cJSON *driver = tool_json_get(report, "driver");
    /* The guest would not survive a second look at such a driver. */
    bool avoid_driver = device == TOOL_DEVICE_AUTO && (tool_json_is(driver, "status", "crashed") ||
                                                       tool_json_is(driver, "status", "hung"));
    probe_place place = {.device = device, .exclusive = true};
    cJSON *outcome = probe_trial_with_writer(workers, avoid_driver ? on_host : place, name);
    cJSON *reasons = cJSON_DetachItemFromObjectCaseSensitive(outcome, "reasons");
    cJSON *connect = cJSON_AddObjectToObject(report, "connect");
    tool_json_set_text(connect, "name", name);
    tool_json_set_text(connect, "transport", transport_of(outcome));
    tool_json_set_flag(connect, "unpinned", tool_json_flag(outcome, "unpinned"));
    tool_json_set(connect, "reasons", reasons ? reasons : cJSON_CreateArray());
    tool_json_set_text(connect, "host_reason",
                       avoid_driver ? probe_driver_problem(driver)
                                    : tool_json_text(outcome, "host_reason"));
    tool_json_set_text(connect, "stall", tool_json_text(outcome, "stall"));
    tool_json_set_text(connect, "error", tool_json_text(outcome, "error"));
    cJSON_Delete(outcome);
}
