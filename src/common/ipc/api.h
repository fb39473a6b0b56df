/* What the preloaded library needs beside cushare/ipc.h. */
#ifndef CS_IPC_API_H
#define CS_IPC_API_H

#include "ipc/context.h"

/* The CUDA error code for a status, straight after the call that gave it. */
int cs_ipc_error(cushare_status status);
/* Frees and closes all of a context's, and forgets it. `is_alive` is false if its CUDA context has
 * been destroyed already. Takes NULL. */
void cs_ipc_end(cs_ipc_context *context, bool is_alive);
/* Ends the threads, and lets go of a primary CUDA context, if nothing is shared in it. */
void cs_ipc_stop_unused_sharing(cs_ipc_context *context);

#endif
