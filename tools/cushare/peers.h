/* The table of each name's processes, which `ls` and `top` print under their own. */
#ifndef TOOL_PEERS_H
#define TOOL_PEERS_H

#include "listing.h"

/* Of a name's peers it shows those that are waited for, and others up to `most` in all. Then it
 * says in words which names are stalled, and by whom. */
void peers_print(const cJSON *listing, int most);

#endif
