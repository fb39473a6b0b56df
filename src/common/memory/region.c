/* A region owns its mapping, its pinning and its OS handle, and holds a reference on its context.
 * It has no lock: only its maker changes it, and once others can see it, only to close its handle.
 * A later import by another API is under foreign.c's lock. */
#include "memory/region.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Cell 0 is the canary's, and then each reader has one. */
enum { OWNERS_CELL = CUSHARE_MAX_READERS + 1 };

struct cs_region {
    cushare_context *context;
    uint32_t references;
    cs_job destroy_job;
    cs_memory memory;
    bool is_borrowed; /* someone else in this process frees it */
    bool is_pinned;
    bool is_read_only;
    cs_foreign *foreign;
    cs_failure *foreign_trial; /* how cs_region_get_foreign() fared, if it has tried */
};

static void destroy(cs_job *job) {
    cs_region *region = CS_CONTAINER(job, cs_region, destroy_job);
    cushare_context *context = region->context;
    cs_memory *memory = &region->memory;
    cs_foreign_retire(&region->foreign);
    free(region->foreign_trial);
    if (region->is_pinned) {
        cs_cu.cuMemHostUnregister(memory->host);
        cs_context_return_pinned(context, memory->handle.size);
    }
    if (!region->is_borrowed) {
        memory->handle.kind->destroy(memory);
    }
    cs_memory_handle_free(&memory->handle);
    free(region);
    cs_context_unref(context);
}

static cushare_status new_region(cushare_context *context, const cs_memory_kind *kind,
                                 cs_region **region) {
    cs_region *made = calloc(1, sizeof *made);
    *region = made;
    if (!made) {
        return cs_fail_memory();
    }
    cs_context_ref(context);
    made->context = context;
    made->references = 1;
    cs_job_init(&made->destroy_job, destroy);
    cs_memory_handle_init(&made->memory.handle);
    made->memory.handle.kind = kind;
    return CUSHARE_OK;
}

static cushare_status keep_if_made(cushare_status status, cs_region **region) {
    if (status != CUSHARE_OK) {
        cs_region_unref(region);
    }
    return status;
}

cs_region *cs_region_ref(cs_region *region) {
    cs_add32(&region->references, 1);
    return region;
}

void cs_region_unref(cs_region **region) {
    cs_region *dropped = *region;
    *region = NULL;
    if (dropped && cs_add32(&dropped->references, -1) == 0) {
        cs_worker_post(dropped->context->reaper, &dropped->destroy_job);
    }
}

void cs_region_drop_unshared(cs_region **region) {
    cs_region *dropped = *region;
    if (dropped->memory.device || dropped->is_pinned || dropped->foreign) {
        cs_region_unref(region);
    } else {
        *region = NULL;
        destroy(&dropped->destroy_job);
    }
}

const cs_memory_handle *cs_region_handle(const cs_region *region) {
    return &region->memory.handle;
}

void cs_region_close_handle(cs_region *region) {
    /* Another API imports from the handle, and only when it first needs to. */
    if (region && !cs_context_has_importer(region->context)) {
        cs_os_handle_close(&region->memory.handle.handle);
    }
}

char *cs_region_data(const cs_region *region) {
    const cs_memory *memory = &region->memory;
    char *base = memory->device ? memory->device : memory->host;
    return base ? base + memory->handle.offset : NULL;
}

char *cs_region_host(const cs_region *region) {
    return region->memory.host;
}

bool cs_region_is_pinned(const cs_region *region) {
    return region->is_pinned;
}

bool cs_region_is_read_only(const cs_region *region) {
    return region->is_read_only;
}

static uint64_t cell_offset(const cs_region *region, size_t cell) {
    const cs_memory_handle *handle = &region->memory.handle;
    CS_ASSERT(cell <= (cs_memory_handle_has_tail(handle) ? OWNERS_CELL : 0));
    return cs_memory_handle_has_tail(handle) ? handle->tail + cell * CS_CANARY_BYTES : 0;
}

/* Through the GPU where it can see the region, since that is in doubt. */
static char *cell_address(const cs_region *region, size_t cell) {
    const cs_memory *memory = &region->memory;
    return (memory->device ? memory->device : memory->host) + cell_offset(region, cell);
}

static cushare_status copy_cell(const cs_region *region, void *to, const void *from) {
    if (region->memory.device) {
        return cs_device_copy_now(&region->context->device, to, from, CS_CANARY_BYTES);
    }
    memcpy(to, from, CS_CANARY_BYTES);
    return CUSHARE_OK;
}

static cushare_status compare_cell(const unsigned char *found, const unsigned char *expected,
                                   const char *complaint) {
    static const unsigned char zeros[CS_CANARY_BYTES] = {0};
    if (memcmp(found, expected, CS_CANARY_BYTES) != 0) {
        return cs_fail(CUSHARE_NOT_SHAREABLE, "every call succeeded, but %s: it read as %s",
                       complaint,
                       memcmp(found, zeros, sizeof zeros) == 0 ? "zeros" : "other bytes");
    }
    return CUSHARE_OK;
}

static cushare_status check_cell(const cs_region *region, size_t cell,
                                 const unsigned char *expected, const char *complaint) {
    unsigned char found[CS_CANARY_BYTES] = {0};
    CS_TRY(copy_cell(region, found, cell_address(region, cell)));
    return compare_cell(found, expected, complaint);
}

static cushare_status verify(const cs_region *region) {
    const cs_memory_handle *handle = &region->memory.handle;
    if (!cs_memory_handle_has_tail(handle)) {
        return CUSHARE_OK;
    }
    return check_cell(region, 0, handle->canary, "the trial pattern did not arrive");
}

cushare_status cs_region_echo(const cs_region *region, uint32_t cell, const unsigned char *echo) {
    return cs_region_data(region)
               ? copy_cell(region, cell_address(region, 1 + (size_t)cell), echo)
               : cs_foreign_write(region->foreign, cell_offset(region, 1 + (size_t)cell), echo);
}

cushare_status cs_region_check_echo(const cs_region *region, uint32_t cell,
                                    const unsigned char *echo) {
    return check_cell(region, 1 + (size_t)cell, echo, "the trial pattern did not come back");
}

static char *canary_for_copying(const cs_memory *memory) {
    return (memory->host ? memory->host : memory->device) + memory->handle.tail;
}

cushare_status cs_region_pass_canary(cs_region *to, const cs_region *from) {
    CS_TRY(cs_device_copy_now(&to->context->device, canary_for_copying(&to->memory),
                              canary_for_copying(&from->memory), CS_CANARY_BYTES));
    memcpy(to->memory.handle.canary, from->memory.handle.canary, CS_CANARY_BYTES);
    return verify(to);
}

static cushare_status allocate(cs_region *region, uint64_t bytes, unsigned flags) {
    cs_memory_handle *handle = &region->memory.handle;
    /* Each failure frees device memory, which holds up the application's launches. */
    if (cs_context_finding(region->context, CS_FOUND_DESTRUCTIVE) & handle->kind->transport) {
        return cs_fail(CUSHARE_NOT_SHAREABLE, "every call succeeded, but the export destroyed the "
                                              "owner's copy when it was last tried");
    }
    handle->tail = cs_round_up(bytes, CS_ALIGNMENT);
    bool may_omit_tail = (flags & CS_REGION_OPTIONAL_TAIL) && handle->kind->allocator && bytes > 0;
    handle->size = handle->tail + (may_omit_tail ? 0 : CS_TAIL_BYTES);
    CS_TRY(handle->kind->allocate(&region->memory, &region->context->device, flags));
    if (handle->size - handle->tail < CS_TAIL_BYTES) {
        handle->tail = handle->size;
    }
    handle->owner_address = cs_device_address(cs_region_data(region));
    CS_TRY(cs_random(handle->canary, CS_CANARY_BYTES));
    CS_TRY(copy_cell(region, cell_address(region, 0), handle->canary));
    if (!handle->kind->export_handle) {
        return CUSHARE_OK;
    }
    CS_TRY(handle->kind->export_handle(&region->memory));
    cushare_status status =
        check_cell(region, 0, handle->canary, "the export destroyed the owner's copy");
    if (status == CUSHARE_NOT_SHAREABLE) {
        cs_context_add_finding(region->context, CS_FOUND_DESTRUCTIVE, handle->kind->transport);
    }
    return status;
}

static cushare_status create_once(cushare_context *context, const cs_memory_kind *kind,
                                  uint64_t bytes, unsigned flags, cs_region **region) {
    CS_TRY(new_region(context, kind, region));
    return keep_if_made(allocate(*region, bytes, flags), region);
}

cushare_status cs_region_create(cushare_context *context, const cs_memory_kind *kind,
                                uint64_t bytes, unsigned flags, cs_region **region) {
    cushare_status status = create_once(context, kind, bytes, flags, region);
    if (status == CUSHARE_OUT_OF_MEMORY) {
        /* Memory that the caller has closed may still be on its way back. */
        cs_worker_settle(context->reaper, cushare_now_ns() + 2 * CS_SECOND);
        status = create_once(context, kind, bytes, flags, region);
    }
    if (status == CUSHARE_OUT_OF_MEMORY) {
        cs_set_error("no room for %" PRIu64 " bytes of %s memory (%s); free some, or ask for less",
                     bytes, kind->is_on_host ? "host" : "device", cushare_last_error());
    }
    return status;
}

static cushare_status new_import(cushare_context *context, const cs_memory_handle *memory,
                                 cs_region **region) {
    CS_TRY(new_region(context, memory->kind, region));
    (*region)->memory.handle = *memory;
    (*region)->memory.handle.handle = CS_NO_HANDLE;
    (*region)->memory.is_imported = true;
    return CUSHARE_OK;
}

cushare_status cs_region_import(cushare_context *context, const cs_memory_handle *memory,
                                unsigned flags, cs_region **region) {
    CS_TRY(new_import(context, memory, region));
    (*region)->is_read_only = flags & CS_MEMORY_READ_ONLY;
    CS_TRY(keep_if_made(
        memory->kind->import(&(*region)->memory, &context->device, memory->handle, flags), region));
    return keep_if_made(verify(*region), region);
}

static cushare_status try_foreign(cs_region *region, const cs_memory_handle *memory,
                                  const cs_uuid *uuid) {
    unsigned char bytes[CS_CANARY_BYTES] = {0};
    CS_TRY(cs_foreign_import(region->context, memory, region->memory.host, uuid, &region->foreign));
    CS_TRY(cs_foreign_read(region->foreign, cell_offset(region, 0), bytes));
    CS_TRY(compare_cell(bytes, memory->canary, "the trial pattern did not arrive"));
    if (region->memory.is_imported) {
        return CUSHARE_OK;
    }
    /* An owner is going to write through it. */
    CS_TRY(cs_random(bytes, sizeof bytes));
    CS_TRY(cs_foreign_write(region->foreign, cell_offset(region, OWNERS_CELL), bytes));
    return check_cell(region, OWNERS_CELL, bytes, "the trial pattern did not come back");
}

cushare_status cs_region_import_foreign(cushare_context *context, const cs_memory_handle *memory,
                                        const cs_uuid *uuid, cs_region **region) {
    CS_TRY(new_import(context, memory, region));
    (*region)->is_borrowed = true;
    return keep_if_made(try_foreign(*region, memory, uuid), region);
}

static cushare_status try_foreign_once(cs_region *region) {
    if (region->foreign || region->foreign_trial) {
        return region->foreign ? CUSHARE_OK : cs_failure_raise(region->foreign_trial);
    }
    region->foreign_trial = calloc(1, sizeof *region->foreign_trial);
    if (!region->foreign_trial) {
        return cs_fail_memory();
    }
    cs_failure_keep(region->foreign_trial,
                    try_foreign(region, &region->memory.handle, &region->context->device.uuid));
    if (region->foreign_trial->status != CUSHARE_OK) {
        cs_foreign_retire(&region->foreign);
    }
    return cs_failure_raise(region->foreign_trial);
}

cushare_status cs_region_get_foreign(cs_region *region, void **object) {
    uv_mutex_t *lock = NULL;
    CS_TRY(cs_foreign_get_lock(region->context, &lock));
    uv_mutex_lock(lock);
    cushare_status status = try_foreign_once(region);
    *object = status == CUSHARE_OK ? cs_foreign_object(region->foreign) : NULL;
    uv_mutex_unlock(lock);
    return status;
}

cushare_status cs_region_import_piece(cushare_context *context, const cs_memory_handle *piece,
                                      uint64_t total_bytes, unsigned flags, cs_region **region) {
    if (!*region) {
        CS_TRY(new_import(context, piece, region));
        (*region)->is_read_only = flags & CS_MEMORY_READ_ONLY;
        (*region)->memory.handle.size = total_bytes;
        (*region)->memory.handle.tail = total_bytes;
    }
    return keep_if_made(piece->kind->import_piece(&(*region)->memory, &context->device,
                                                  piece->handle, piece->size, flags),
                        region);
}

cushare_status cs_region_borrow(cushare_context *context, const cs_memory_handle *memory,
                                cs_region **region) {
    CS_TRY(new_import(context, memory, region));
    cs_region *made = *region;
    made->is_borrowed = true;
    made->memory.device = cs_device_pointer(memory->owner_address - memory->offset);
    return keep_if_made(verify(made), region);
}

cushare_status cs_region_map_over(cs_region **window, const cs_region *source, cs_handle handle,
                                  unsigned flags) {
    const cs_memory_handle *shape = &source->memory.handle;
    if (!*window) {
        CS_TRY(new_import(source->context, shape, window));
    }
    cs_memory *memory = &(*window)->memory;
    if (memory->handle.size != shape->size || memory->handle.offset != shape->offset) {
        return cs_fail(CUSHARE_PROTOCOL, "the copies of the buffer differ in size");
    }
    return shape->kind->map_over(memory, &source->context->device, &source->memory, handle, flags);
}

cushare_status cs_region_pin(cs_region *region) {
    uint64_t size = region->memory.handle.size;
    CS_TRY(cs_context_reserve_pinned(region->context, size));
    unsigned flags = CS_CU_MEMHOSTREGISTER_PORTABLE | CS_CU_MEMHOSTREGISTER_DEVICEMAP;
    flags |= region->is_read_only ? CS_CU_MEMHOSTREGISTER_READ_ONLY : 0U;
    cushare_status status = CS_CU(cuMemHostRegister, region->memory.host, size, flags);
    region->is_pinned = status == CUSHARE_OK;
    if (!region->is_pinned) {
        cs_context_return_pinned(region->context, size);
    }
    return status;
}

cushare_status cs_region_map_on_device(cs_region *region) {
    CS_TRY(cs_region_pin(region));
    cs_cu_pointer address = 0;
    CS_TRY(CS_CU(cuMemHostGetDevicePointer, &address, region->memory.host, 0));
    region->memory.device = cs_device_pointer(address);
    region->memory.handle.owner_address = address;
    return verify(region);
}
