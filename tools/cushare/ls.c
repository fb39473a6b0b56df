#include "commands.h"
#include "shared/json.h"
#include "shared/units.h"
#include "transfer.h"

#include <string.h>

enum { DEFAULT_TIMEOUT_MS = 2000 };

/* By name, so that two listings can be compared. */
static void sort_entries(cJSON *listing) {
    cJSON *entries = tool_json_get(listing, "entries");
    cJSON *sorted = cJSON_CreateArray();
    while (sorted && entries && entries->child) {
        cJSON *least = entries->child;
        for (cJSON *entry = least; entry; entry = entry->next) {
            if (strcmp(tool_json_text(entry, "name"), tool_json_text(least, "name")) < 0) {
                least = entry;
            }
        }
        cJSON_AddItemToArray(sorted, cJSON_DetachItemViaPointer(entries, least));
    }
    tool_json_set(listing, "entries", sorted);
}

static void print_table(const cJSON *listing) {
    const cJSON *entries = tool_json_get(listing, "entries");
    const cJSON *entry;
    if (cJSON_GetArraySize(entries) == 0) {
        tool_print(TOOL_STDERR, "No live channels or named buffers.\n");
    } else {
        tool_print(TOOL_STDOUT,
                   "KIND       OWNER        SIZE  READERS  TRANSPORT   DROPPED  NAME\n");
    }
    cJSON_ArrayForEach(entry, entries) {
        char name[4 * CUSHARE_MAX_NAME_BYTES + 1];
        char kind[16];
        char transport[64];
        cs_text_printable(name, sizeof name, tool_json_text(entry, "name"));
        cs_text_printable(kind, sizeof kind, tool_json_text(entry, "kind"));
        cs_text_printable(transport, sizeof transport, tool_json_text(entry, "transport"));
        double bytes = tool_json_number(entry, "bytes");
        tool_print(TOOL_STDOUT, "%-7s %8.0f  %10s  %7.0f  %-9s  %8.0f  %s\n", kind,
                   tool_json_number(entry, "pid"),
                   tool_size_text(bytes > 0 && bytes < 0x1p63 ? (uint64_t)bytes : 0).text,
                   tool_json_number(entry, "readers"), transport,
                   tool_json_number(entry, "dropped"), name);
    }
    if (tool_json_number(listing, "unanswered") > 0) {
        tool_error("%.0f more did not answer in time; their owners may be stopped",
                   tool_json_number(listing, "unanswered"));
    }
}

static cushare_status list(cushare_context *context, int64_t timeout_ms, bool json) {
    char *text;
    TOOL_TRY(cushare_list(context, timeout_ms, &text));
    cJSON *listing = cJSON_Parse(text);
    cushare_free(text);
    if (!listing) {
        return tool_fail_memory();
    }
    sort_entries(listing);
    if (json) {
        tool_print_json(TOOL_STDOUT, listing, false);
    } else {
        print_table(listing);
        cJSON_Delete(listing);
    }
    return CUSHARE_OK;
}

int ls_main(int argc, char **argv) {
    int64_t timeout_ms = DEFAULT_TIMEOUT_MS;
    bool json = false;
    const tool_option options[] = {
        transfer_timeout_option(&timeout_ms, "the longest wait for the owners (default: 2)"),
        tool_flag_option("--json", &json, "print the list as one line of JSON"),
    };
    const tool_command command = {
        "cushare ls",
        "Lists this user's live channels and named buffers, with the "
        "owner's process id, size, readers, transport and dropped frames.",
        options, CS_COUNT(options)};
    int exit_code;
    if (!tool_parse(&command, argc, argv, &exit_code)) {
        return exit_code;
    }
    tool_endpoint endpoint;
    cushare_status status = tool_endpoint_open(&endpoint, TOOL_DEVICE_HOST);
    exit_code =
        tool_exit_code(status == CUSHARE_OK ? list(endpoint.context, timeout_ms, json) : status);
    tool_endpoint_close(&endpoint);
    return exit_code;
}
