/* What a writer reports about its readers, and which of them holds things up. With the monitor's
 * lock held. */
#ifndef CS_OVERSIGHT_H
#define CS_OVERSIGHT_H

#include "ring/producer.h"

/* Fails with CUSHARE_PEER_FAULT if a reader that holds things up has a failed CUDA context. */
cushare_status cs_check_readers(const cs_producer *producer);
/* Fails with CUSHARE_TIMEOUT, naming who held things up. */
cushare_status cs_fail_held_up(const cs_producer *producer, const char *what);

/* Fills a zeroed connection. */
cushare_status cs_describe_reader(cs_producer *producer, uint32_t index,
                                  cushare_connection *connection);
/* Adds the ring's counters, and its readers with their transports, lag and drops. */
void cs_list_readers(cs_producer *producer, cs_listing *listing);

#endif
