/* What the command line chose, and the two commands that carry data. */
#ifndef BRIDGE_H
#define BRIDGE_H

#include "key.h"

enum { DEVICE_AUTO = -1, DEVICE_HOST = -2 };

typedef struct bridge_options {
    const char *address;
    char **names;
    int name_count;
    const char *local_name;
    int device;
    const shared_key *key; /* NULL without --key */
    bool trusts_network;
    bool is_latest;
    bool follows;
    int readers;        /* -1: by the delivery */
    uint64_t max_bytes; /* 0: by the kind */
    uint64_t silence_ns;
} bridge_options;

/* Returns only on failure. */
cushare_status serve(const bridge_options *options);
cushare_status pull(const bridge_options *options);

struct connection;
/* Sends what the puller asks for. It needs a process of its own, which must end without closing
 * anything, so that the writer sees the frames that did not arrive as lost. */
cushare_status serve_puller(const bridge_options *options, struct connection *link);

#endif
