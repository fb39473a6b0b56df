/* The two commands that carry data, and their options. */
#ifndef BRIDGE_H
#define BRIDGE_H

#include "arguments/table.h"
#include "key.h"

/* Without --readers, a pull waits for one reader, or with --latest for none. */
#define READERS_BY_DELIVERY UINT64_MAX

typedef struct bridge_options {
    const char *address;
    tool_names served_names;
    const char *remote_name; /* the one that a pull asks the server for */
    const char *local_name;
    int device;
    const shared_key *key; /* NULL without --key */
    bool trusts_network;
    bool is_latest;
    bool follows;
    uint64_t readers;
    uint64_t max_bytes; /* 0 leaves frames and buffers each their usual limit */
    uint64_t silence_ns;
} bridge_options;

/* serve() returns only on failure; pull() also returns when the stream ends. */
cushare_status serve(const bridge_options *options);
cushare_status pull(const bridge_options *options);

struct connection;
/* Sends what the puller asks for. It needs a process of its own, which must end without closing
 * anything, so that the writer sees the frames that did not arrive as lost. */
cushare_status serve_puller(const bridge_options *options, struct connection *link);

#endif
