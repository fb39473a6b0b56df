/* What the public functions on buffers have in common. */
#ifndef CS_API_BUFFER_H
#define CS_API_BUFFER_H

#include "directory/client.h"

/* A call on a context's directory. Between these two, it is a user of the context, the CUDA context
 * is current, and the lock is held. */
typedef struct cs_directory_call {
    cs_directory *directory;
    cs_device_guard guard;
} cs_directory_call;

cushare_status cs_directory_call_begin(cushare_context *context, cs_directory_call *call);
/* Gives `status` back. */
cushare_status cs_directory_call_end(cs_directory_call *call, cushare_status status);

/* The same for a call on a handle, which keeps the handle meanwhile. */
cushare_status cs_buffer_call_begin(cushare_buffer *buffer, cs_device_guard *guard);
cushare_status cs_buffer_call_end(cushare_buffer *buffer, cs_device_guard *guard,
                                  cushare_status status);

#endif
