/* A server's writer for one client, and the answer to each of that client's requests: any number of
 * parts, and then a reply or a rejection. Call these with no lock held. */
#ifndef CS_REPLIES_H
#define CS_REPLIES_H

#include "pattern/writer.h"

/* The writer holds a reference on `server`. Without `takes_parts`, parts are thrown away. */
cushare_status cs_replies_create(cs_endpoint *server, uint32_t transports, bool takes_parts,
                                 cushare_writer **replies);
/* Waits for the backlog, for as long as the client keeps reading it. */
void cs_replies_await_backlog(cushare_writer *replies);
/* The memory of its ring, its client's copy of that, and its backlog. The server's lock may be
 * held. */
uint64_t cs_replies_count_bytes(cushare_writer *replies);

typedef struct cs_answer cs_answer;

/* With the server's lock held. It holds a reference on the writer. NULL without memory. */
cs_answer *cs_answer_create(cushare_writer *replies, uint64_t request);
void cs_answer_ref(cs_answer *answer);
void cs_answer_unref(cs_answer *answer);
cs_endpoint *cs_answer_server(const cs_answer *answer);

/* Lends a frame with these entry flags. Its callback's owner is the answer. */
cushare_status cs_answer_acquire(cs_answer *answer, uint32_t flags, uint64_t bytes,
                                 const cushare_description *description, void *stream,
                                 cushare_frame **frame);
cushare_status cs_answer_reject(cs_answer *answer, const char *text);
/* The same, but if even that fails it ends the ring, which is then the only way to tell the client.
 */
void cs_answer_reject_or_end(cs_answer *answer, const char *text);
/* Its later frames are thrown away, and with `is_unwanted` its backlog too. */
void cs_answer_close(cs_answer *answer, bool is_unwanted);

/* Where the next part would go. */
typedef enum cs_room {
    CS_ROOM_IN_RING,
    CS_ROOM_SOON, /* to the backlog, which is empty */
    CS_ROOM_IN_BACKLOG,
    CS_ROOM_NONE
} cs_room;

/* Moves the backlog along, and waits until the deadline for room in the ring. */
cushare_status cs_answer_await_room(cs_answer *answer, uint64_t deadline, cs_room *room);

/* Which thread is at work on it, by any number that tells threads apart; 0 once it is answered. */
void cs_answer_set_thread(cs_answer *answer, uint64_t thread);
uint64_t cs_answer_thread(const cs_answer *answer);
/* Adds to the time for which its client has held up others since it last caught up, and gives the
 * sum. */
uint64_t cs_answer_add_delay(cs_answer *answer, uint64_t ns);

#endif
