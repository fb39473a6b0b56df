/* Opens ranges, and keeps their segments mapped for as long as more are likely to come. */
#ifndef CS_BORROWER_H
#define CS_BORROWER_H

#include "pool/range.h"
#include "ring/consumer.h"
#include "wire/ticket.h"

/* With no lock held. Gives a reference on the whole range that a ticket lies in. */
cushare_status cs_range_open(cushare_context *context, const cs_ticket *ticket,
                             const cs_attach_options *options, uint64_t deadline, cs_range **range);

#endif
