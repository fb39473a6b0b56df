/* Where a side's frames are: on a GPU, if UCX can take them from there. */
#ifndef BRIDGE_PLACE_H
#define BRIDGE_PLACE_H

#include "bridge.h"
#include "transfer.h"

/* Where UCX cannot use GPU memory this gives a host context, to and from which the library stages,
 * and says so if `device` names a GPU or `is_for_gpu`. */
cushare_status place_open(const transfer *ucx, int device, bool is_for_gpu,
                          cushare_context **context);

#endif
