/* Sets of transports, and the reasons for passing each one over. */
#ifndef CS_TRANSPORTS_H
#define CS_TRANSPORTS_H

#include "base/status.h"

#define CS_TRANSPORT_COUNT 5
#define CS_ALL_TRANSPORTS ((1U << CS_TRANSPORT_COUNT) - 1)
#define CS_REASON_BYTES sizeof(((cushare_reason *)NULL)->text)

/* Rank 0 is the best. It is independent of the public bit, so a new transport can rank anywhere. */
cushare_transport cs_transport_at(unsigned rank);
/* CS_TRANSPORT_COUNT for CUSHARE_TRANSPORT_NONE. */
unsigned cs_transport_rank(cushare_transport transport);
/* The set of those that rank above it. */
uint32_t cs_transports_better_than(cushare_transport transport);

/* Narrows *set by an option, in which 0 means no limit. */
cushare_status cs_transports_narrow(uint32_t *set, uint32_t option);

typedef struct cs_reasons {
    char text[CS_TRANSPORT_COUNT][CS_REASON_BYTES];
} cs_reasons;

/* Gives the reason to each transport of the set that has none yet. */
void cs_reasons_add(cs_reasons *reasons, uint32_t set, const char *format, ...) CS_PRINTF(3, 4);
static inline bool cs_reasons_have(const cs_reasons *reasons, cushare_transport transport) {
    return reasons->text[cs_transport_rank(transport)][0] != '\0';
}
/* Returns whether `transport` is in `allowed`, and adds the reason if it is not. */
bool cs_reasons_allow(cs_reasons *reasons, cushare_transport transport, uint32_t allowed,
                      const char *whose);
/* Fails with CUSHARE_NO_TRANSPORT and every reason. */
cushare_status cs_reasons_fail(const cs_reasons *reasons);
/* Fills passed_over and summary; the connection's other fields must be set. */
void cs_reasons_explain(const cs_reasons *reasons, cushare_connection *connection);

#endif
