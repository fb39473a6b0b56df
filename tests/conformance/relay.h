/* A relay stands between a directory and those who come to it, and passes on what each side says,
 * with one value changed. It runs in this process, and all its addresses are in test_directory().
 */
#ifndef TEST_RELAY_H
#define TEST_RELAY_H

#include "harness.h"

/* A keeper's name, under which the relay is reached. */
#define RELAY_NAME "relay"

typedef struct relay_change {
    const char *type;
    uint32_t occurrence; /* among the messages of that type, from 0 */
    const char *key;
    /* Gives the new text, in `room` if it likes, for the old one or "". */
    const char *(*make)(const char *old, char *room, size_t size);
} relay_change;

/* A context in test_directory(), which the caller closes. */
cushare_context *relay_open_context(int device);
/* Stands in front of a context that has shared nothing yet, so that its tickets lead to the relay.
 * `change` may be NULL. */
void relay_start(cushare_context *context, const relay_change *change);
/* The same for the keeper named test_name(), which is then also reached as RELAY_NAME. */
void relay_start_for_keeper(const relay_change *change);
/* Ends its links too. */
void relay_stop(void);
/* How many messages of a type it has passed on since it started. */
uint32_t relay_count(const char *type);

#endif
