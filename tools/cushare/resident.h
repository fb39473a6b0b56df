/* Opens a named buffer from the device that suits it. */
#ifndef TOOL_RESIDENT_H
#define TOOL_RESIDENT_H

#include "shared/endpoint.h"

/* Opens `endpoint` too, and catches interrupts for it. With TOOL_DEVICE_AUTO, what is on the host
 * already makes no trip to a GPU. */
cushare_status resident_open(tool_endpoint *endpoint, int device, const char *name, uint32_t flags,
                             int64_t timeout_ms, cushare_buffer **buffer);

#endif
