#include "transfer.h"
#include "cushare/command_line.h"
#include "shared/json.h"
#include "shared/progress.h"
#include "shared/units.h"

#include <inttypes.h>
#include <string.h>

enum { LEAST_CONNECTED_TIMEOUT_MS = 1000 };

transfer transfer_from_arguments(void) {
    return (transfer){.name = given.name,
                      .device = given.device,
                      .timeout_ms = given.timeout_ms,
                      .json = given.json,
                      .connection = {.struct_size = sizeof(cushare_connection)}};
}

cushare_status transfer_choose_format(const char *name, frame_format *format) {
    if (!name) {
        return CUSHARE_OK;
    }
    if (*format != FORMAT_BYTES) {
        return tool_fail(CUSHARE_INVALID_ARGUMENT, "give --video or --format, not both");
    }
    *format = name[0] == 'f' ? FORMAT_RECORDING : FORMAT_BYTES;
    return CUSHARE_OK;
}

void transfer_start(transfer *run) {
    tool_progress_clear();
    run->started_ns = cushare_now_ns();
    if (run->timeout_ms != CUSHARE_FOREVER && run->timeout_ms < LEAST_CONNECTED_TIMEOUT_MS) {
        run->timeout_ms = LEAST_CONNECTED_TIMEOUT_MS;
    }
}

/* The library's message for an interrupt speaks to programmers. */
static cushare_status plain_interrupt(cushare_status status) {
    if (status != CUSHARE_OK && tool_os_interrupted()) {
        return tool_fail(CUSHARE_INTERRUPTED, "interrupted");
    }
    return status;
}

void transfer_stop(transfer *run, cushare_status status) {
    run->ended_ns = cushare_now_ns();
    if (status != CUSHARE_OK) {
        tool_failure_keep(&run->failure, plain_interrupt(status));
    }
    tool_progress_clear();
}

static uint64_t elapsed_ns(const transfer *run) {
    return run->started_ns ? run->ended_ns - run->started_ns : 0;
}

void transfer_reason(const transfer *run, char *text, size_t size) {
    const cushare_connection *connection = &run->connection;
    cs_text_copy(text, size, run->endpoint.info.reason);
    /* Where a process has no GPU, every better transport was passed over for that. */
    if (!text[0] && connection->transport == CUSHARE_TRANSPORT_HOST) {
        cs_text_copy(text, size, "neither process uses a GPU");
    } else if (!text[0]) {
        cJSON *json = cJSON_CreateObject();
        tool_json_set_connection(json, connection);
        tool_json_append_reasons(json, text, size);
        cJSON_Delete(json);
    }
    if (connection->unpinned) {
        cs_append(text, size, "%sthe copies go through unpinned memory, which is slower",
                  text[0] ? "; " : "");
    }
}

cJSON *transfer_json(const transfer *run) {
    cJSON *json = cJSON_CreateObject();
    char reason[4096];
    transfer_reason(run, reason, sizeof reason);
    tool_json_set_number(json, "schema", 1);
    tool_json_set_text(json, "status", cushare_status_name(run->failure.status));
    tool_json_set_text(json, "error", run->failure.message);
    tool_json_set_connection(json, &run->connection);
    tool_json_set_text(json, "reason", reason);
    tool_json_set(json, "device",
                  run->endpoint.info.location == CUSHARE_LOCATION_DEVICE
                      ? cJSON_CreateNumber(run->endpoint.info.device)
                      : cJSON_CreateNull());
    tool_json_set_number(json, "frames", (double)run->frames);
    tool_json_set_number(json, "bytes", (double)run->bytes);
    uint64_t microseconds = elapsed_ns(run) / CS_MICROSECOND;
    tool_json_set_number(json, "seconds", (double)microseconds / 1e6);
    return json;
}

void transfer_totals(const transfer *run, char *text, size_t size) {
    cs_format(text, size, "%" PRIu64 " frame%s, %s in %.2f s (%s)", run->frames,
              tool_plural(run->frames), tool_size_text(run->bytes).text,
              (double)elapsed_ns(run) / 1e9, tool_rate_text(run->bytes, elapsed_ns(run)).text);
}

static void print_summary(const transfer *run, const char *verb) {
    char text[4096];
    transfer_totals(run, text, sizeof text);
    if (run->connection.transport == CUSHARE_TRANSPORT_NONE) {
        tool_print(TOOL_STDERR, "%s %s %s\n", verb, text,
                   run->is_receiver ? "from no writer" : "to no reader");
        return;
    }
    tool_print(TOOL_STDERR, "%s %s over %s\n", verb, text,
               cushare_transport_name(run->connection.transport));
    transfer_reason(run, text, sizeof text);
    if (text[0]) {
        tool_print_wrapped(TOOL_STDERR, "  reason: ", 10, text);
    }
}

int transfer_report(const transfer *run, const char *verb, const char *extra_key, uint64_t extra) {
    bool failed = run->failure.status != CUSHARE_OK;
    if (run->json) {
        cJSON *json = transfer_json(run);
        tool_json_set_text(json, "name", run->name);
        tool_json_set_number(json, extra_key, (double)extra);
        tool_print_json(TOOL_STDERR, json, false);
        return failed ? TOOL_FAILURE : TOOL_SUCCESS;
    }
    if (run->started_ns) {
        print_summary(run, verb);
    }
    return failed ? tool_error("%s", run->failure.message) : TOOL_SUCCESS;
}

int transfer_exit_code(cushare_status status) {
    tool_progress_clear();
    return tool_exit_code(plain_interrupt(status));
}

int transfer_exit(int exit_code) {
    if (exit_code != TOOL_SUCCESS && tool_os_interrupted()) {
        tool_os_abandon(exit_code);
    }
    return exit_code;
}
