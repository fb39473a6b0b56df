/* The trees are under the process-wide lock, and the rest of a record is under its context's. */
#include "ipc/memory.h"
#include "base/options.h"
#include "base/tree.h"
#include "buffer/handle.h"
#include "ipc/allocator.h"
#include "ipc/handles.h"
#include "memory/alias.h"
#include "share/in_place.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* PyTorch opens and closes a handle for each tensor that it receives, so a closed import is kept a
 * moment. One above this size goes at once, since its maker may free it to make room. */
#define LARGEST_KEPT_IMPORT (64 * CS_MIB)
/* The driver counts its buffer ids up from 1. */
#define FIRST_ID (UINT64_C(1) << 62)

/* FOREIGN is the caller's own memory, from the driver, that has a handle. Such records can overlap,
 * and are in no tree. */
typedef enum origin { ALLOCATED, OPENED, FOREIGN } origin;

typedef struct record {
    cs_tree_node by_address;
    cs_list node;
    origin origin;
    cs_ipc_context *context;
    char *data;
    uint64_t bytes;
    uint64_t id;
    cs_allocation allocation; /* if it is from the allocator */
    cushare_buffer *buffer;   /* NULL for the allocator's memory until it is shared */
    uint32_t open_count;
    bool has_handle;
    char handle[CS_TICKET_HANDLE_BYTES];
} record;

static cs_tree_node *trees[FOREIGN];
static uint32_t foreign_count; /* atomic */
static uint64_t next_id = FIRST_ID;

/* == Records == */

static record *find_locked(origin from, const void *pointer) {
    uint64_t address = cs_device_address(pointer);
    cs_tree_node *node = cs_tree_at_or_below(trees[from], address);
    record *found = node ? CS_CONTAINER(node, record, by_address) : NULL;
    return found && address - node->key < found->bytes ? found : NULL;
}

static record *find(origin from, const void *pointer) {
    cs_os_global_lock();
    record *found = find_locked(from, pointer);
    cs_os_global_unlock();
    return found;
}

static record *find_starting_at(origin from, const void *pointer) {
    record *found = find(from, pointer);
    return found && found->data == pointer ? found : NULL;
}

bool cs_ipc_memory_find(const void *pointer, cs_ipc_extent *extent) {
    if (cs_ipc_is_inherited()) {
        return false;
    }
    cs_os_global_lock();
    const record *allocated = find_locked(ALLOCATED, pointer);
    const record *opened = find_locked(OPENED, pointer);
    const record *found = allocated ? allocated : opened;
    if (found) {
        *extent = (cs_ipc_extent){found->context, found->data,       found->bytes,
                                  found->id,      allocated != NULL, opened != NULL};
    }
    cs_os_global_unlock();
    return found != NULL;
}

/* With the context's lock held. */
static void add(record *made, origin from, cs_ipc_context *context) {
    made->origin = from;
    made->context = context;
    context->shared_count += made->buffer != NULL;
    cs_list_append(from == FOREIGN ? &context->foreign_memory : &context->memory, &made->node);
    if (from == FOREIGN) {
        cs_add32(&foreign_count, 1);
        return;
    }
    cs_os_global_lock();
    made->id = next_id++;
    cs_tree_insert(&trees[from], &made->by_address, cs_device_address(made->data));
    cs_os_global_unlock();
}

/* With the context's lock held. No GPU work of this process uses the memory any longer. */
static void destroy(record *ended) {
    cs_ipc_context *context = ended->context;
    if (ended->origin == FOREIGN) {
        cs_add32(&foreign_count, -1);
    } else {
        cs_os_global_lock();
        cs_tree_remove(&trees[ended->origin], &ended->by_address);
        cs_os_global_unlock();
    }
    cs_list_remove(&ended->node);
    if (ended->has_handle && !context->has_ended) {
        cs_ipc_handle_revoke(context->sharing, ended->handle);
    }
    cs_ipc_close_idle_buffer(context, ended->buffer);
    context->shared_count -= ended->buffer != NULL;
    if (ended->allocation.mapping) {
        cs_allocator_give_back(context->allocator, &ended->allocation, ended->buffer != NULL);
    }
    free(ended);
}

/* Between these two the lock is held, and the CUDA context is current if it still exists. */
static void enter(cs_ipc_context *context, cs_device_guard *guard) {
    cs_device_enter(&context->device, guard);
    uv_mutex_lock(&context->lock);
}

static cushare_status leave(cs_ipc_context *context, cs_device_guard *guard,
                            cushare_status status) {
    uv_mutex_unlock(&context->lock);
    cs_device_leave(guard);
    return status;
}

cushare_status cs_ipc_memory_describe(const void *pointer, cushare_connection *connection) {
    const record *found = find(ALLOCATED, pointer);
    found = found ? found : find(OPENED, pointer);
    if (!found) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "the pointer is in no memory from "
                       "cushare_ipc_malloc or cushare_ipc_open_mem_handle");
    }
    return found->allocation.mapping ? cs_info_write(connection, &found->context->trial,
                                                     sizeof *connection, "cushare_connection")
                                     : cushare_buffer_get_connection(found->buffer, connection);
}

/* == Allocating == */

static cushare_status need_allocator(cs_ipc_context *context) {
    return context->allocator ? CUSHARE_OK
                              : cs_allocator_create(&context->device, &context->allocator);
}

static cushare_status allocate_from_pool(cs_ipc_context *context, record *made) {
    cushare_pool_options pool = {.struct_size = sizeof pool, .flags = CUSHARE_BUFFER_ALLOW_MAPPED};
    cushare_buffer_options range = {.struct_size = sizeof range,
                                    .flags = CUSHARE_BUFFER_UNINITIALIZED};
    CS_TRY(cs_ipc_start_sharing(context));
    CS_TRY(context->pool ? CUSHARE_OK
                         : cushare_pool_create(context->sharing, &pool, &context->pool));
    cushare_status status =
        cushare_pool_allocate(context->pool, made->bytes, &range, 0, &made->buffer);
    made->data = cushare_buffer_data(made->buffer);
    /* A transport that has worked is refused only for lack of room, such as pinned memory's. */
    bool is_full = status == CUSHARE_NO_TRANSPORT && context->trial.transport;
    return is_full ? CUSHARE_OUT_OF_MEMORY : status;
}

static cushare_status allocate(cs_ipc_context *context, record *made) {
    if (context->trial.transport != CUSHARE_TRANSPORT_VMM) {
        return allocate_from_pool(context, made);
    }
    CS_TRY(need_allocator(context));
    CS_TRY(cs_allocator_take(context->allocator, made->bytes, &made->allocation));
    made->data = made->allocation.data;
    return CUSHARE_OK;
}

cushare_status cs_ipc_memory_allocate(cs_ipc_context *context, uint64_t bytes, void **pointer) {
    if (bytes > CUSHARE_MAX_BYTES) {
        return cs_fail(CUSHARE_OUT_OF_MEMORY, "%" PRIu64 " bytes are over the limit of 1 TiB",
                       bytes);
    }
    record *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    made->bytes = bytes;
    uv_mutex_lock(&context->lock);
    cushare_status status = allocate(context, made);
    if (status == CUSHARE_OK) {
        add(made, ALLOCATED, context);
        *pointer = made->data;
    } else {
        free(made);
    }
    uv_mutex_unlock(&context->lock);
    return status;
}

cushare_status cs_ipc_memory_free(void *pointer) {
    /* The driver's answer for nothing is its answer for anything: a capture forbids both. */
    CS_TRY(CS_CU(cuMemFree, 0));
    record *found = find_starting_at(ALLOCATED, pointer);
    if (!found) {
        if (find(ALLOCATED, pointer) || find(OPENED, pointer)) {
            return cs_fail(CUSHARE_INVALID_ARGUMENT,
                           "the pointer is not one that an allocation gave; free the start of an "
                           "allocation, and close what was opened");
        }
        cs_ipc_memory_forget(pointer, 1);
        return CS_CU(cuMemFree, cs_device_address(pointer));
    }
    cs_device_guard guard;
    cs_ipc_context *context = found->context;
    CS_TRY(cs_ipc_await_device(context));
    enter(context, &guard);
    destroy(found);
    return leave(context, &guard, CUSHARE_OK);
}

void cs_ipc_memory_trim(cs_ipc_context *context) {
    cs_device_guard guard;
    enter(context, &guard);
    if (context->allocator) {
        cs_allocator_trim(context->allocator);
    }
    leave(context, &guard, CUSHARE_OK);
}

cushare_status cs_ipc_memory_add_peer(cs_ipc_context *context, int ordinal) {
    cs_device_guard guard;
    enter(context, &guard);
    cushare_status status = need_allocator(context);
    return leave(context, &guard,
                 status == CUSHARE_OK ? cs_allocator_add_peer(context->allocator, ordinal)
                                      : status);
}

/* == Sharing == */

/* With the context's lock held. */
static cushare_status give_handle(record *shared, char handle[CS_TICKET_HANDLE_BYTES]) {
    cs_ipc_context *context = shared->context;
    if (!shared->buffer) {
        CS_TRY(cs_ipc_start_sharing(context));
        CS_TRY(cushare_buffer_export_range(context->sharing, shared->data, shared->bytes, NULL,
                                           &shared->buffer));
        context->shared_count++;
    }
    if (!shared->has_handle) {
        CS_TRY(cs_ipc_handle_issue(shared->buffer, CS_TICKET_FOR_MEMORY, shared->handle));
        shared->has_handle = true;
    }
    memcpy(handle, shared->handle, sizeof shared->handle);
    return CUSHARE_OK;
}

static cs_cu_pointer reservation_of(cs_cu_pointer address) {
    cs_cu_pointer start = 0;
    cs_cu.cuPointerGetAttribute(&start, CS_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address);
    return start;
}

/* A handle says nothing of how much its opener will use, and one array can lie across several
 * mappings. So it covers all that follow in the same reservation, up to the first gap. */
static cushare_status measure_foreign(const cs_ipc_context *context, void *pointer, record *made) {
    const cs_memory_kind *kind = NULL;
    const cs_memory_kind *next_kind = NULL;
    cs_cu_pointer base = 0;
    cs_cu_pointer next = 0;
    size_t bytes = 0;
    CS_TRY(cs_alias_classify(context->sharing, pointer, &kind));
    CS_TRY(CS_CU(cuMemGetAddressRange, &base, &bytes, cs_device_address(pointer)));
    made->data = cs_device_pointer(base);
    made->bytes = bytes;
    while (kind->import_piece &&
           cs_cu.cuMemGetAddressRange(&next, &bytes, base + made->bytes) == CS_CUDA_SUCCESS &&
           next == base + made->bytes && reservation_of(next) == reservation_of(base) &&
           cs_alias_classify(context->sharing, cs_device_pointer(next), &next_kind) == CUSHARE_OK &&
           next_kind == kind) {
        made->bytes += bytes;
    }
    return CUSHARE_OK;
}

static bool is_same_memory(const cushare_buffer *a, const cushare_buffer *b) {
    return a->range->segment == b->range->segment && a->bytes == b->bytes;
}

/* With the context's lock held. */
static cushare_status share_foreign(cs_ipc_context *context, void *pointer,
                                    char handle[CS_TICKET_HANDLE_BYTES]) {
    record wanted = {0};
    CS_TRY(cs_ipc_start_sharing(context));
    CS_TRY(measure_foreign(context, pointer, &wanted));
    CS_TRY(cushare_buffer_export_range(context->sharing, wanted.data, wanted.bytes, NULL,
                                       &wanted.buffer));
    /* The caller may have mapped more since the last handle, which stays good while its memory
     * does. Or it may have put other memory at this address. */
    CS_LIST_EACH(node, &context->foreign_memory) {
        record *earlier = CS_CONTAINER(node, record, node);
        if (earlier->data != wanted.data) {
            continue;
        }
        if (is_same_memory(earlier->buffer, wanted.buffer)) {
            cs_ipc_close_idle_buffer(context, wanted.buffer);
            return give_handle(earlier, handle);
        }
        if (cs_in_place_check(earlier->buffer->range->segment) != CUSHARE_OK) {
            destroy(earlier);
        }
    }
    record *made = malloc(sizeof *made);
    if (!made) {
        cs_ipc_close_idle_buffer(context, wanted.buffer);
        return cs_fail_memory();
    }
    *made = wanted;
    add(made, FOREIGN, context);
    return give_handle(made, handle);
}

cushare_status cs_ipc_memory_get_handle(cs_ipc_context *context, void *pointer,
                                        char handle[CS_TICKET_HANDLE_BYTES]) {
    cs_device_guard guard;
    record *found = find(ALLOCATED, pointer);
    if (!found && find(OPENED, pointer)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "this memory was opened from a handle; pass that handle on instead");
    }
    context = found ? found->context : context;
    enter(context, &guard);
    cushare_status status =
        found ? give_handle(found, handle) : share_foreign(context, pointer, handle);
    if (!found && (status == CUSHARE_NOT_SHAREABLE || status == CUSHARE_NO_TRANSPORT)) {
        /* The remedy behind the last semicolon is for those who use buffers. */
        const char *message = cushare_last_error();
        const char *remedy = strrchr(message, ';');
        cs_set_error("%.*s; allocate it with %s",
                     (int)(remedy ? (size_t)(remedy - message) : strlen(message)), message,
                     context->warn ? "cudaMalloc" : "cushare_ipc_malloc");
    }
    return leave(context, &guard, status);
}

void cs_ipc_memory_forget(const void *pointer, uint64_t bytes) {
    uint64_t start = cs_device_address(pointer);
    cs_device_guard guard;
    cs_ipc_context *context = cs_load32(&foreign_count) ? cs_ipc_context_find_current() : NULL;
    if (!context) {
        return;
    }
    enter(context, &guard);
    CS_LIST_EACH(node, &context->foreign_memory) {
        record *shared = CS_CONTAINER(node, record, node);
        uint64_t address = cs_device_address(shared->data);
        if (address < start + bytes && start < address + shared->bytes) {
            destroy(shared);
        }
    }
    leave(context, &guard, CUSHARE_OK);
}

/* == Opening == */

/* With the context's lock held. It takes over the buffer, also when it fails. */
static cushare_status count_open(cs_ipc_context *context, cushare_buffer *buffer) {
    record *found = find_starting_at(OPENED, buffer->data);
    if (found) {
        cs_ipc_close_idle_buffer(context, buffer);
        found->open_count++;
        return CUSHARE_OK;
    }
    record *made = malloc(sizeof *made);
    if (!made) {
        cs_ipc_close_idle_buffer(context, buffer);
        return cs_fail_memory();
    }
    *made =
        (record){.data = buffer->data, .bytes = buffer->bytes, .buffer = buffer, .open_count = 1};
    add(made, OPENED, context);
    return CUSHARE_OK;
}

cushare_status cs_ipc_memory_open(cs_ipc_context *context,
                                  const char handle[CS_TICKET_HANDLE_BYTES], void **pointer) {
    cushare_buffer *buffer = NULL;
    CS_TRY(cs_ipc_hold_sharing(context));
    cushare_status status =
        cs_ipc_handle_open(context->sharing, handle, CS_TICKET_FOR_MEMORY, &buffer);
    void *data = cushare_buffer_data(buffer);
    uv_mutex_lock(&context->lock);
    context->shared_count--;
    status = status == CUSHARE_OK ? count_open(context, buffer) : status;
    uv_mutex_unlock(&context->lock);
    *pointer = status == CUSHARE_OK ? data : NULL;
    return status;
}

static void drop_import_when_unused(const cushare_buffer *buffer) {
    cs_sharing_lock(buffer->sharing);
    buffer->range->segment->is_never_kept = true;
    cs_sharing_unlock(buffer->sharing);
}

cushare_status cs_ipc_memory_close(void *pointer) {
    record *found = find_starting_at(OPENED, pointer);
    if (!found) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "the pointer is not open; close what an open gave, once for each open");
    }
    cs_device_guard guard;
    cs_ipc_context *context = found->context;
    uv_mutex_lock(&context->lock);
    bool is_last = found->open_count == 1;
    found->open_count -= !is_last;
    uv_mutex_unlock(&context->lock);
    if (!is_last) {
        return CUSHARE_OK;
    }
    cushare_status status = cs_ipc_await_device(context);
    enter(context, &guard);
    bool is_large = found->buffer->range->segment->info.bytes > LARGEST_KEPT_IMPORT;
    /* Another thread may have opened it again meanwhile. */
    if (--found->open_count == 0) {
        if (is_large) {
            drop_import_when_unused(found->buffer);
        }
        destroy(found);
        cs_worker_settle(context->sharing->reaper, is_large ? cushare_now_ns() + CS_SECOND : 0);
    }
    return leave(context, &guard, status);
}

void cs_ipc_memory_end(cs_ipc_context *context) {
    cs_device_guard guard;
    enter(context, &guard);
    CS_LIST_EACH(node, &context->foreign_memory) {
        destroy(CS_CONTAINER(node, record, node));
    }
    CS_LIST_EACH(node, &context->memory) {
        destroy(CS_CONTAINER(node, record, node));
    }
    cs_allocator_destroy(context->allocator);
    context->allocator = NULL;
    leave(context, &guard, CUSHARE_OK);
}
