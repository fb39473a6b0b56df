/* Watching over the other end: pings, reports, and naming or evicting a reader that holds things
 * up. With the monitor's lock held. */
#ifndef CS_OVERSIGHT_H
#define CS_OVERSIGHT_H

#include "session/handshake_client.h"
#include "session/handshake_server.h"

/* For a waiter's `ping`. Both look at this side's own CUDA context too. */
void cs_ping_readers(cs_producer *producer, cs_progress progress);
void cs_ping_owner(cs_consumer *consumer, cs_progress progress);

/* Fails with CUSHARE_PEER_FAULT if a reader that holds things up has a failed CUDA context. */
cushare_status cs_check_readers(const cs_producer *producer);
/* Fails with CUSHARE_TIMEOUT, naming who held things up. */
cushare_status cs_fail_held_up(const cs_producer *producer, const char *what);
cushare_status cs_evict_reader(cs_producer *producer, uint64_t id);

/* Each fills a zeroed connection. */
cushare_status cs_describe_reader(cs_producer *producer, uint32_t index,
                                  cushare_connection *connection);
void cs_describe_owner(const cs_consumer *consumer, cushare_connection *connection);
/* Adds the ring's counters, and its readers with their transports, lag and drops. */
void cs_list_readers(cs_producer *producer, cs_listing *listing);

#endif
