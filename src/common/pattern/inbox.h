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
    cushare_writer *replies; /* a client's, once it has asked for them */
} cs_source;

typedef struct cs_inbox {
    cushare_reader reader;
    cs_server *server;
    cs_list sources;
    cs_poll_list *poll_list; /* NULL once it is closed */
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
                               const cs_attach_options *options, cushare_reader **reader);

/* For a server: the same with its own operations and handler, which may call the inbox's. */
cushare_status cs_inbox_create_with(cushare_context *context, const char *name,
                                    const cs_attach_options *options, const cs_reader_ops *ops,
                                    cs_server_handler *handler, cushare_reader **reader);
cushare_status cs_inbox_serve(void *inbox, cs_link *link, cs_message *message);
cs_progress cs_inbox_pick(cushare_reader *reader, cs_waiter *waiter, cs_loan *loan);
void cs_inbox_ping(cushare_reader *reader, cs_progress progress);
const char *cs_inbox_explain(const cushare_reader *reader, cs_progress progress);
void cs_inbox_describe(const cushare_reader *reader, cushare_connection *connection);
void cs_inbox_close(cushare_reader *reader);

#define CS_INBOX_OPS                                                                               \
    .size = sizeof(cs_inbox), .pick = cs_inbox_pick, .ping = cs_inbox_ping,                        \
    .explain = cs_inbox_explain, .describe = cs_inbox_describe

#endif
