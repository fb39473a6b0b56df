/* The secret that both sides have, and the files that hold it. */
#ifndef BRIDGE_KEY_H
#define BRIDGE_KEY_H

#include "failure.h"

typedef struct shared_key {
    unsigned char bytes[32];
} shared_key;

cushare_status key_generate(shared_key *key);
cushare_status key_read_file(const char *path, shared_key *key);
/* Writes a new key that only this user can read. It never replaces a file. */
cushare_status key_create_file(const char *path);

#endif
