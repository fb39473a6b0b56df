/* Many writers: one reader's consumers of each one's ring. With the monitor's lock held. */
#ifndef CS_COLLECTOR_H
#define CS_COLLECTOR_H

#include "pattern/picker.h"
#include "session/link.h"
#include "wire/messages.h"

typedef struct cs_collector cs_collector;

/* The part of one writer's record that others use. */
typedef struct cs_source {
    cs_consumer *consumer;
    void *replies; /* a client's, once it has asked for them */
} cs_source;

/* `name` outlives it. For a server, `drop_replies` is set, and lets a source's `replies` go. */
cushare_status cs_collector_create(cushare_context *context, cs_monitor *monitor, const char *name,
                                   const cs_attach_options *options,
                                   void (*drop_replies)(void *replies), cs_collector **collector);
/* Takes NULL. */
void cs_collector_destroy(cs_collector *collector);

/* On the loop: takes over a link whose first message was "join". */
cushare_status cs_collector_admit(cs_collector *collector, cs_link *link);
/* `after` is NULL for the first, and so is the result past the last. */
cs_source *cs_collector_next(const cs_collector *collector, const cs_source *after);
/* As a picker's pick, which also says whose frame it took. */
cs_progress cs_collector_pick(cs_collector *collector, cs_waiter *waiter, cs_loan *loan,
                              const cs_source **chosen);
void cs_collector_ping(cs_collector *collector, cs_progress progress);
/* The writer that the last frame or loss was of. */
void cs_collector_describe_last(const cs_collector *collector, cushare_connection *connection);
void cs_collector_list(const cs_collector *collector, cs_listing *listing);

#endif
