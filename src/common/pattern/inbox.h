/* A reader that owns its name, and has a consumer of each writer's ring. A server is an inbox of
 * requests, and builds on these functions. */
#ifndef CS_INBOX_H
#define CS_INBOX_H

#include "pattern/poll_list.h"
#include "pattern/reader.h"
#include "session/server.h"

/* One writer. The list is under the endpoint's lock. */
typedef struct cs_source {
    cs_list node;
    cs_picker picker;
    cs_poll_entry poll;
    uint64_t admitted_at;
    cs_link *branch;         /* a client's, for its replies */
    cushare_writer *replies; /* once it has asked for them */
} cs_source;

typedef struct cs_inbox {
    cushare_reader reader;
    cs_server *server;
    cs_list sources;
    cs_poll_list *poll_list; /* NULL once it is closed */
    /* Optional. It runs on the loop, with the lock held, and a failure refuses the writer. */
    cushare_status (*on_admitted)(struct cs_inbox *inbox, cs_source *source, cs_link *link);
    uint64_t (*count_reply_bytes)(cushare_writer *replies); /* a server's */
    cs_load *load;           /* NULL unless it is a replica; it goes with the poll list */
    uint32_t writers_to_end; /* 0 if it never ends */
    uint64_t writers_gone;
    uint64_t frames;
    uint64_t bytes;
    const cs_source *last;        /* whose frame or loss was reported last */
    cushare_connection last_gone; /* stands in for `last` while that is NULL */
} cs_inbox;

#define CS_SOURCE_AT(list_node) CS_CONTAINER(list_node, cs_source, node)

static inline cs_inbox *cs_inbox_of(const cushare_reader *reader) {
    return CS_CONTAINER(reader, cs_inbox, reader);
}

cushare_status cs_inbox_create(cushare_context *context, const char *name,
                               const cs_attach_options *options, uint32_t writers_to_end,
                               cushare_reader **reader);

/* For a server: the same with its own operations, which may call the inbox's. It takes the name
 * itself, with cs_inbox_serve() as the handler. */
cushare_status cs_inbox_create_unnamed(cushare_context *context, const char *name,
                                       const cs_attach_options *options, const cs_reader_ops *ops,
                                       cushare_reader **reader);
cushare_status cs_inbox_serve(void *inbox, cs_link *link, cs_message *message);
cs_progress cs_inbox_pick(cushare_reader *reader, cs_waiter *waiter, cs_loan *loan);
void cs_inbox_ping(cushare_reader *reader, cs_progress progress);
cs_phrase cs_inbox_explain(const cushare_reader *reader, cs_progress progress);
void cs_inbox_describe(const cushare_reader *reader, cushare_connection *connection);
void cs_inbox_close(cushare_reader *reader);

#define CS_INBOX_OPS                                                                               \
    .ping = cs_inbox_ping, .explain = cs_inbox_explain, .describe = cs_inbox_describe

#endif
