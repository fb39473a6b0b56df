/* What the command line chose, and the two commands. */
#ifndef BRIDGE_H
#define BRIDGE_H

#include "failure.h"

enum { DEVICE_AUTO = -1, DEVICE_HOST = -2, KEY_BYTES = 32 };
/* Frames that may be on their way at once. */
enum { WINDOW = 4 };

typedef struct bridge_options {
    const char *address;
    char **names;
    int name_count;
    const char *local_name;
    int device;
    bool has_key;
    unsigned char key[KEY_BYTES]; /* zeros without one */
    bool is_latest;
    bool follows;
    int readers;        /* -1: by the delivery */
    uint64_t max_bytes; /* 0: by the kind */
    uint64_t silence_ns;
} bridge_options;

/* Returns only on failure. */
cushare_status serve(const bridge_options *options);
cushare_status pull(const bridge_options *options);

struct control;
/* In a process of its own, which must end without closing anything: sends what the puller asks for.
 */
cushare_status serve_puller(const bridge_options *options, struct control *link);

#endif
