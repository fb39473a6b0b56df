/* What a writer reports about its readers, and what may be done to them. With the monitor's lock
 * held. */
#ifndef CS_OVERSIGHT_H
#define CS_OVERSIGHT_H

#include "ring/producer.h"
#include "wire/listing.h"

/* Fails with CUSHARE_PEER_FAULT if a reader that holds things up has a failed CUDA context. */
cushare_status cs_check_readers(const cs_producer *producer);
/* Fails with CUSHARE_TIMEOUT, naming who held things up. */
cushare_status cs_fail_held_up(cs_producer *producer, const char *what);

/* Fills a zeroed connection. */
cushare_status cs_describe_reader(cs_producer *producer, uint32_t index,
                                  cushare_connection *connection);
/* Adds the ring's counters and its readers, also those that have gone but still hold something. It
 * pings them, so that the next listing knows which are stopped. */
void cs_list_readers(cs_producer *producer, cs_listing *listing);
/* The memory of its slots and their mirrors. */
uint64_t cs_count_ring_bytes(const cs_producer *producer);
/* Gives how many it has found. */
uint32_t cs_evict_readers(cs_producer *producer, const cs_eviction *eviction, const char *why);

#endif
