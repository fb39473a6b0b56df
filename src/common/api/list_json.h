/* The entries of cushare_list()'s JSON. Each gives false without memory. */
#ifndef CS_LIST_JSON_H
#define CS_LIST_JSON_H

#include "wire/listing.h"

#include <cjson/cJSON.h>

/* Fills an empty entry, of a name or a keeper, but for its peers. */
bool cs_json_describe(cJSON *entry, bool is_name, int64_t pid, const cs_listing *listing);
bool cs_json_add_peers(cJSON *entry, int64_t pid, const cs_listing *listing);
/* Fills an empty entry for an owner that has not described itself. */
bool cs_json_describe_unreachable(cJSON *entry, const cs_os_owner *owner, bool has_refused);

#endif
