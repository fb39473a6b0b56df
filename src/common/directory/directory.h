/* A context's directory: its tickets and names, and the addresses at which other contexts come for
 * them. A keeper is a directory that takes other processes' too. */
#ifndef CS_DIRECTORY_H
#define CS_DIRECTORY_H

#include "directory/names.h"

/* The part that other files use. All of it is under the lock of `sharing`. */
typedef struct cs_directory {
    cs_sharing sharing;
    cs_tickets *tickets;
    cs_names names;
    uint64_t keeping_since; /* 0 unless it takes deposits */
    uint64_t keeper_id;     /* its address as a keeper, if it has ever been one */
    char keeper_name[CUSHARE_MAX_NAME_BYTES + 1];
} cs_directory;

static inline cs_directory *cs_directory_of(const cs_sharing *sharing) {
    return CS_CONTAINER(sharing, cs_directory, sharing);
}

/* With the lock held: whether that address is this directory's. */
static inline bool cs_directory_is_at(const cs_directory *directory, uint64_t id) {
    return id == directory->sharing.id || (directory->keeping_since && id == directory->keeper_id);
}

/* The rest take the lock themselves. */

cushare_status cs_directory_get(cushare_context *context, cs_directory **directory);
/* Starts to listen at its own address, unless it does already. */
cushare_status cs_directory_listen(cs_directory *directory);
/* Takes other processes' deposits, at a keeper's address. */
cushare_status cs_directory_start_keeping(cs_directory *directory, const char *name);
/* Waits until it has kept nothing for that long, and then stops keeping. */
cushare_status cs_directory_await_idle(cs_directory *directory, uint64_t idle_ns,
                                       uint64_t deadline);

#endif
