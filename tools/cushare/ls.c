#include "commands.h"
#include "peers.h"
#include "transfer.h"

#include <limits.h>

static tool_quantity expiry_text(const cJSON *held) {
    tool_quantity expiry = {"never"};
    double at_ms = tool_json_number(held, "expires_unix_ms");
    double seconds = (at_ms - (double)cs_unix_ms()) / 1000;
    if (at_ms > 0 && seconds < 120) {
        cs_format(expiry.text, sizeof expiry.text, "in %.0f s", seconds > 0 ? seconds : 0);
    } else if (at_ms > 0) {
        bool in_hours = seconds >= 7200;
        cs_format(expiry.text, sizeof expiry.text, "in %.0f %s", seconds / (in_hours ? 3600 : 60),
                  in_hours ? "h" : "min");
    }
    return expiry;
}

static void print_keeper(const cJSON *keeper) {
    const cJSON *buffers = tool_json_get(keeper, "held");
    double count = tool_json_number(keeper, "buffers");
    if (count == 0) {
        return;
    }
    bool is_named = tool_json_text(keeper, "name")[0] != '\0';
    tool_print(
        TOOL_STDOUT,
        "\nKeeper %s (process %.0f) holds %s:\nBUFFER                  SIZE  TICKETS  EXPIRES\n",
        is_named ? listing_text(keeper, "name").text : "on demand", tool_json_number(keeper, "pid"),
        listing_size(keeper, "bytes").text);
    const cJSON *held;
    cJSON_ArrayForEach(held, buffers) {
        tool_print(TOOL_STDOUT, "%-16s  %10s  %7.0f  %s\n", listing_text(held, "id").text,
                   listing_size(held, "bytes").text, tool_json_number(held, "tickets"),
                   expiry_text(held).text);
    }
    if (count > cJSON_GetArraySize(buffers)) {
        tool_print(TOOL_STDOUT, "and %.0f more\n", count - cJSON_GetArraySize(buffers));
    }
}

static void print_table(const cJSON *listing) {
    const cJSON *entries = tool_json_get(listing, "entries");
    const cJSON *entry;
    if (cJSON_GetArraySize(entries) + cJSON_GetArraySize(tool_json_get(listing, "unreachable")) ==
        0) {
        bool has_others = cJSON_GetArraySize(tool_json_get(listing, "other_versions")) > 0;
        tool_print(TOOL_STDERR, "No live channels or named buffers%s.\n",
                   has_others ? " of this version" : "");
    } else if (cJSON_GetArraySize(entries) > 0) {
        tool_print(TOOL_STDOUT,
                   "KIND       OWNER        SIZE  READERS  TRANSPORT   DROPPED  NAME\n");
    }
    cJSON_ArrayForEach(entry, entries) {
        tool_print(TOOL_STDOUT, "%-7s %8.0f  %10s  %7.0f  %-9s  %8.0f  %s%s%s\n",
                   listing_text(entry, "kind").text, tool_json_number(entry, "pid"),
                   listing_size(entry, "bytes").text, tool_json_number(entry, "readers"),
                   listing_text(entry, "transport").text, tool_json_number(entry, "dropped"),
                   listing_text(entry, "name").text, tool_json_get(entry, "image") ? "  " : "",
                   listing_text(entry, "image").text);
    }
    peers_print(listing, INT_MAX);
    cJSON_ArrayForEach(entry, tool_json_get(listing, "keepers")) {
        print_keeper(entry);
    }
    listing_report_other_versions(listing);
}

static cushare_status list(cushare_context *context, int64_t timeout_ms, bool json) {
    cJSON *listing;
    TOOL_TRY(listing_fetch(context, timeout_ms, &listing));
    if (json) {
        tool_print_json(TOOL_STDOUT, listing, false);
    } else {
        print_table(listing);
        cJSON_Delete(listing);
    }
    return CUSHARE_OK;
}

int ls_main(void) {
    tool_endpoint endpoint;
    cushare_status status = tool_endpoint_open(&endpoint, TOOL_DEVICE_HOST);
    int exit_code = tool_exit_code(
        status == CUSHARE_OK ? list(endpoint.context, given.timeout_ms, given.json) : status);
    tool_endpoint_close(&endpoint);
    return exit_code;
}
