/* The names under which one handle's range can be opened. Call these with no lock held. */
#ifndef CS_NAMES_H
#define CS_NAMES_H

#include "registry/allocation.h"

typedef struct cs_names cs_names;

/* The allocation outlives them. */
cushare_status cs_names_create(cs_allocation *allocation, uint64_t offset, uint64_t bytes,
                               cs_names **names);
cushare_status cs_names_add(cs_names *names, const char *name);
/* Frees each name. Returns whether there was one. */
bool cs_names_withdraw(cs_names *names);
/* Frees each name, and refuses more. The rest take NULL too. */
void cs_names_close(cs_names *names);
void cs_names_destroy(cs_names *names);

/* Asks whoever serves the name for its export and range. Free the export whatever the status. */
cushare_status cs_name_look_up(cushare_context *context, const char *name, uint64_t deadline,
                               cs_message *export, uint64_t *offset, uint64_t *bytes);

#endif
