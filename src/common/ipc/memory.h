/* The memory that cushare/ipc.h has allocated, shared or opened, by its address. */
#ifndef CS_IPC_MEMORY_H
#define CS_IPC_MEMORY_H

#include "ipc/context.h"

/* What a pointer lies in. */
typedef struct cs_ipc_extent {
    cs_ipc_context *context;
    char *data;
    uint64_t bytes;
    uint64_t id;       /* no other allocation of this process has it, the driver's included */
    bool is_allocated; /* here; it may also have been opened here */
    bool is_opened;
} cs_ipc_extent;

/* False if the pointer is in nothing that was allocated or opened here. */
bool cs_ipc_memory_find(const void *pointer, cs_ipc_extent *extent);
cushare_status cs_ipc_memory_describe(const void *pointer, cushare_connection *connection);

/* The context's CUDA context is current for these three. */
cushare_status cs_ipc_memory_allocate(cs_ipc_context *context, uint64_t bytes, void **pointer);
cushare_status cs_ipc_memory_get_handle(cs_ipc_context *context, void *pointer,
                                        char handle[CS_TICKET_HANDLE_BYTES]);
cushare_status cs_ipc_memory_open(cs_ipc_context *context,
                                  const char handle[CS_TICKET_HANDLE_BYTES], void **pointer);

/* What was not allocated here goes to the driver. */
cushare_status cs_ipc_memory_free(void *pointer);
cushare_status cs_ipc_memory_close(void *pointer);
/* Ends the handles of the caller's own memory that overlaps these bytes, which it is unmapping. */
void cs_ipc_memory_forget(const void *pointer, uint64_t bytes);
/* Frees and closes all of a context's, with no wait for the device. */
void cs_ipc_memory_end(cs_ipc_context *context);

/* Gives back what is kept for the next allocation. */
void cs_ipc_memory_trim(cs_ipc_context *context);
/* Lets another GPU reach the context's allocations. */
cushare_status cs_ipc_memory_add_peer(cs_ipc_context *context, int ordinal);

#endif
