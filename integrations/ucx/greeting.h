/* The challenge by which each side proves that it has the key, before anything else is said. */
#ifndef BRIDGE_GREETING_H
#define BRIDGE_GREETING_H

#include "bridge.h"

cushare_status greeting_read_key(const char *path, unsigned char key[KEY_BYTES]);
/* CUSHARE_DENIED if the keys differ. */
cushare_status greet_puller(int connection, const bridge_options *options);
cushare_status greet_server(int connection, const bridge_options *options);

#endif
