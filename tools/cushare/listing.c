#include "listing.h"
#include "shared/print.h"

#include <string.h>

static void sort_by_name(cJSON *listing, const char *key) {
    cJSON *entries = tool_json_get(listing, key);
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
    tool_json_set(listing, key, sorted);
}

cushare_status listing_fetch(cushare_context *context, int64_t timeout_ms, cJSON **listing) {
    char *text;
    TOOL_TRY(cushare_list(context, timeout_ms, &text));
    *listing = cJSON_Parse(text);
    cushare_free(text);
    if (!*listing) {
        return tool_fail_memory();
    }
    sort_by_name(*listing, "entries");
    sort_by_name(*listing, "keepers");
    sort_by_name(*listing, "unreachable");
    return CUSHARE_OK;
}

listing_cell listing_text(const cJSON *entry, const char *key) {
    listing_cell cell;
    cs_text_printable(cell.text, sizeof cell.text, tool_json_text(entry, key));
    return cell;
}

tool_quantity listing_size(const cJSON *entry, const char *key) {
    double bytes = tool_json_number(entry, key);
    return tool_size_text(bytes > 0 && bytes < 0x1p63 ? (uint64_t)bytes : 0);
}

void listing_report_other_versions(const cJSON *listing) {
    const cJSON *pid;
    cJSON_ArrayForEach(pid, tool_json_get(listing, "other_versions")) {
        tool_error("process %.0f runs another version of cushare; only that version's tools can "
                   "list its names, or what it holds if it is a keeper",
                   pid->valuedouble);
    }
}
