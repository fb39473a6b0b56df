#include "transport/region.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A smaller cuMemAlloc may be carved from a block that would be shared with its neighbours. */
#define IPC_GRANULE (2 * CS_MIB)
/* A whole page on every supported system. */
#define HOST_GRANULE (64 * CS_KIB)

static void destroy(cs_job *job) {
    cs_region *region = CS_CONTAINER(job, cs_region, job);
    cushare_context *context = region->context;
    if (region->is_pinned) {
        cs_cu.cuMemHostUnregister(region->host);
        uv_mutex_lock(&context->lock);
        context->pinned_bytes -= region->source.size;
        uv_mutex_unlock(&context->lock);
    }
    if (region->is_borrowed) {
        /* It is its owner's to free. */
    } else if (region->host) {
        cs_os_memory_unmap(region->host, region->source.size);
    } else if (region->device && region->source.kind == CS_REGION_VMM) {
        cs_vmm_destroy(region);
    } else if (region->device && region->is_imported) {
        cs_cu.cuIpcCloseMemHandle(cs_device_address(region->device));
    } else if (region->device) {
        cs_cu.cuMemFree(cs_device_address(region->device));
    }
    cs_memory_handle_free(&region->source);
    free(region);
    cs_context_unref(context);
}

cushare_status cs_region_new(cushare_context *context, cs_region_kind kind, cs_region **region) {
    cs_region *made = calloc(1, sizeof *made);
    *region = made;
    if (!made) {
        return cs_fail_memory();
    }
    cs_context_ref(context);
    made->context = context;
    made->references = 1;
    cs_job_init(&made->job, destroy);
    cs_memory_handle_init(&made->source);
    made->source.kind = kind;
    return CUSHARE_OK;
}

cs_region *cs_region_ref(cs_region *region) {
    cs_add32(&region->references, 1);
    return region;
}

void cs_region_unref(cs_region **region) {
    cs_region *released = *region;
    *region = NULL;
    if (released && cs_add32(&released->references, -1) == 0) {
        cs_worker_post(&released->context->reaper, &released->job);
    }
}

/* Cell 0 is the canary's. Through the GPU where it can see the region, since that is on trial. */
static cushare_status write_cell(const cs_region *region, size_t cell, const unsigned char *bytes) {
    uint64_t at = region->source.tail + cell * CS_CANARY_BYTES;
    if (region->device || !region->host) {
        return cs_device_copy_now(&region->context->device, region->device + at, bytes,
                                  CS_CANARY_BYTES);
    }
    memcpy(region->host + at, bytes, CS_CANARY_BYTES);
    return CUSHARE_OK;
}

static cushare_status check_cell(const cs_region *region, size_t cell,
                                 const unsigned char *expected, const char *complaint) {
    static const unsigned char zeros[CS_CANARY_BYTES] = {0};
    uint64_t at = region->source.tail + cell * CS_CANARY_BYTES;
    unsigned char found[CS_CANARY_BYTES] = {0};
    if (region->device || !region->host) {
        CS_TRY(
            cs_device_copy_now(&region->context->device, found, region->device + at, sizeof found));
    } else {
        memcpy(found, region->host + at, sizeof found);
    }
    if (memcmp(found, expected, sizeof found) != 0) {
        return cs_fail(CUSHARE_NOT_SHAREABLE, "every call succeeded, but %s: it read as %s",
                       complaint,
                       memcmp(found, zeros, sizeof found) == 0 ? "zeros" : "other bytes");
    }
    return CUSHARE_OK;
}

cushare_status cs_region_verify(const cs_region *region) {
    return check_cell(region, 0, region->source.canary, "the trial pattern did not arrive");
}

cushare_status cs_region_answer(const cs_region *region, uint32_t cell,
                                const unsigned char *nonce) {
    return write_cell(region, 1 + (size_t)cell, nonce);
}

cushare_status cs_region_check_answer(const cs_region *region, uint32_t cell,
                                      const unsigned char *nonce) {
    return check_cell(region, 1 + (size_t)cell, nonce, "the trial pattern did not come back");
}

cushare_status cs_region_pass_canary(cs_region *to, const cs_region *from) {
    char *destination = (to->host ? to->host : to->device) + to->source.tail;
    const char *origin = (from->host ? from->host : from->device) + from->source.tail;
    CS_TRY(cs_device_copy_now(&to->context->device, destination, origin, CS_CANARY_BYTES));
    memcpy(to->source.canary, from->source.canary, CS_CANARY_BYTES);
    return cs_region_verify(to);
}

cushare_status cs_region_seal(cs_region *region,
                              cushare_status (*export_region)(cs_region *, void *),
                              void *argument) {
    CS_TRY(cs_random(region->source.canary, CS_CANARY_BYTES));
    CS_TRY(write_cell(region, 0, region->source.canary));
    if (!export_region) {
        return CUSHARE_OK;
    }
    CS_TRY(export_region(region, argument));
    return check_cell(region, 0, region->source.canary, "the export destroyed the owner's copy");
}

static cushare_status check_ipc_support(void) {
    return cs_cu.has_ipc ? CUSHARE_OK
                         : cs_fail(CUSHARE_NOT_SHAREABLE, "the driver has no cuIpc calls");
}

static cushare_status export_ipc(cs_region *region, void *unused) {
    (void)unused;
    CS_TRY(check_ipc_support());
    return CS_CU(cuIpcGetMemHandle, &region->source.ipc, cs_device_address(region->device));
}

static cushare_status create_on_device(cs_region *region) {
    bool is_exported = region->source.kind == CS_REGION_IPC;
    region->source.size = cs_round_up(region->source.size, is_exported ? IPC_GRANULE : 1);
    cs_cu_pointer address = 0;
    CS_TRY(CS_CU(cuMemAlloc, &address, region->source.size));
    region->device = cs_device_pointer(address);
    return cs_region_seal(region, is_exported ? export_ipc : NULL, NULL);
}

static cushare_status map_on_host(cs_region *region, cs_handle handle, unsigned flags) {
    void *address = NULL;
    CS_TRY(cs_os_memory_map(handle, region->source.size, flags, &address));
    region->host = address;
    return CUSHARE_OK;
}

static cushare_status create_on_host(cs_region *region, unsigned flags) {
    region->source.size = cs_round_up(region->source.size, HOST_GRANULE);
    CS_TRY(cs_os_memory_create(region->source.size, flags, &region->source.handle));
    CS_TRY(map_on_host(region, region->source.handle, flags));
    return cs_region_seal(region, NULL, NULL);
}

static cushare_status create_once(cushare_context *context, cs_region_kind kind, uint64_t bytes,
                                  unsigned memory_flags, cs_region **region) {
    CS_TRY(cs_region_new(context, kind, region));
    cs_region *made = *region;
    made->source.tail = cs_round_up(bytes, CS_ALIGNMENT);
    made->source.size = made->source.tail + CS_TAIL_BYTES;
    cushare_status status = kind == CS_REGION_VMM    ? cs_vmm_create(made)
                            : kind == CS_REGION_HOST ? create_on_host(made, memory_flags)
                                                     : create_on_device(made);
    if (status != CUSHARE_OK) {
        cs_region_unref(region);
        return status;
    }
    made->source.owner_address = cs_device_address(cs_region_data(made));
    return CUSHARE_OK;
}

cushare_status cs_region_create(cushare_context *context, cs_region_kind kind, uint64_t bytes,
                                unsigned memory_flags, cs_region **region) {
    cushare_status status = create_once(context, kind, bytes, memory_flags, region);
    if (status == CUSHARE_OUT_OF_MEMORY) {
        /* Memory that the caller has closed may still be on its way back. */
        cs_worker_settle(&context->reaper, cushare_now_ns() + 2 * CS_SECOND);
        status = create_once(context, kind, bytes, memory_flags, region);
    }
    if (status == CUSHARE_OUT_OF_MEMORY) {
        cs_set_error("no room for %" PRIu64 " bytes of %s memory (%s); free some, or ask for fewer "
                     "or smaller slots",
                     bytes, kind == CS_REGION_HOST ? "host" : "device", cushare_last_error());
    }
    return status;
}

static cushare_status open_ipc(cs_region *region) {
    CS_TRY(check_ipc_support());
    cs_cu_pointer address = 0;
    CS_TRY(CS_CU(cuIpcOpenMemHandle, &address, region->source.ipc,
                 CS_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    region->device = cs_device_pointer(address);
    return CUSHARE_OK;
}

cushare_status cs_region_import(cushare_context *context, const cs_memory_handle *source,
                                bool borrow, unsigned memory_flags, cs_region **region) {
    CS_TRY(cs_region_new(context, source->kind, region));
    cs_region *made = *region;
    made->source = *source;
    made->source.handle = CS_NO_HANDLE;
    made->is_imported = true;
    made->is_borrowed = borrow;
    cushare_status status = CUSHARE_OK;
    if (borrow) {
        char *base = cs_device_pointer(source->owner_address - source->offset);
        *(cs_context_on_device(context) ? &made->device : &made->host) = base;
    } else if (source->kind == CS_REGION_HOST) {
        status = map_on_host(made, source->handle, memory_flags);
    } else {
        status =
            source->kind == CS_REGION_VMM ? cs_vmm_import(made, source->handle) : open_ipc(made);
    }
    if (status == CUSHARE_OK && cs_memory_handle_has_tail(source)) {
        status = cs_region_verify(made);
    }
    if (status != CUSHARE_OK) {
        cs_region_unref(region);
    }
    return status;
}

cushare_status cs_region_pin(cs_region *region) {
    cushare_context *context = region->context;
    uint64_t size = region->source.size;
    uv_mutex_lock(&context->lock);
    bool fits = cs_range_fits(context->pinned_bytes, size, context->max_pinned_bytes);
    context->pinned_bytes += fits ? size : 0;
    uv_mutex_unlock(&context->lock);
    if (!fits) {
        return cs_fail(CUSHARE_LIMIT,
                       "pinning %" PRIu64 " more bytes would pass the budget of %" PRIu64
                       " (max_pinned_bytes)",
                       size, context->max_pinned_bytes);
    }
    cushare_status status = CS_CU(cuMemHostRegister, region->host, size,
                                  CS_CU_MEMHOSTREGISTER_PORTABLE | CS_CU_MEMHOSTREGISTER_DEVICEMAP);
    region->is_pinned = status == CUSHARE_OK;
    uv_mutex_lock(&context->lock);
    context->pinned_bytes -= region->is_pinned ? 0 : size;
    uv_mutex_unlock(&context->lock);
    return status;
}

cushare_status cs_region_map_on_device(cs_region *region) {
    CS_TRY(cs_region_pin(region));
    cs_cu_pointer address = 0;
    CS_TRY(CS_CU(cuMemHostGetDevicePointer, &address, region->host, 0));
    region->device = cs_device_pointer(address);
    region->source.owner_address = address;
    return cs_region_verify(region);
}
