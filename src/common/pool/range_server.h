/* Answers peers' requests about this context's ranges. docs/protocol.md lists them. */
#ifndef CS_RANGE_SERVER_H
#define CS_RANGE_SERVER_H

#include "pool/lender.h"

/* With no lock held: gives the lender, and makes sure that its ranges are served. */
cushare_status cs_range_server_start(cushare_context *context, cs_lender **lender);

#endif
