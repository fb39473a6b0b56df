/* What cushare_list() says, for `ls`, `top` and `metrics`. */
#ifndef TOOL_LISTING_H
#define TOOL_LISTING_H

#include "shared/json.h"
#include "shared/units.h"

/* Sorted by name, so that two listings can be compared. The caller deletes it. */
cushare_status listing_fetch(cushare_context *context, int64_t timeout_ms, cJSON **listing);

typedef struct listing_cell {
    char text[4 * CUSHARE_MAX_NAME_BYTES + 1];
} listing_cell;

/* Made printable. The text lasts until the end of the calling statement. */
listing_cell listing_text(const cJSON *entry, const char *key);
tool_quantity listing_size(const cJSON *entry, const char *key);
/* On stderr. */
void listing_report_other_versions(const cJSON *listing);

#endif
