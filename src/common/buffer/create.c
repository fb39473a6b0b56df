#include "buffer/create.h"
#include "base/text.h"
#include "share/in_place.h"

#include <string.h>

static cushare_status find_memory(cs_sharing *sharing, const cs_buffer_plan *plan,
                                  cs_range_info *info, cs_segment **segment) {
    if (plan->origin == CS_FROM_CALLER) {
        info->flags |= CS_RANGE_IN_PLACE;
        return cs_in_place_find(sharing, plan->transports, plan->data, plan->bytes, segment,
                                &info->offset);
    }
    cs_policy policy = {
        plan->transports,
        CS_TRAIT_BUFFER | (plan->flags & CUSHARE_BUFFER_COHERENT ? CS_TRAIT_COHERENT : 0U) |
            (plan->flags & CUSHARE_BUFFER_ALLOW_MAPPED ? CS_TRAIT_ALLOW_MAPPED : 0U)};
    cs_reasons reasons = {0};
    if ((plan->flags & CUSHARE_BUFFER_DURABLE) &&
        (plan->transports & ~(uint32_t)CUSHARE_TRANSPORT_IPC) &&
        cs_context_on_device(sharing->context)) {
        cs_reasons_add(&reasons, CUSHARE_TRANSPORT_IPC,
                       "its memory would go with the writer, and the buffer is durable");
        policy.transports &= ~(uint32_t)CUSHARE_TRANSPORT_IPC;
    }
    return cs_segment_allocate(sharing, &policy, &reasons, plan->bytes, false, segment);
}

static cushare_status make_range(cs_sharing *sharing, const cs_buffer_plan *plan,
                                 cs_range **range) {
    cs_range_info info = {.bytes = plan->bytes,
                          .flags = plan->flags & (CUSHARE_BUFFER_COHERENT | CUSHARE_BUFFER_DURABLE |
                                                  CUSHARE_BUFFER_ANY_WRITER | CS_RANGE_EXPORTED),
                          .max_copies = (uint32_t)cs_max(plan->max_copies, 1)};
    if (plan->origin == CS_FROM_POOL) {
        return cs_pool_allocate(plan->pool, &info, plan->description, plan->deadline, range);
    }
    cs_segment *segment = NULL;
    CS_TRY(find_memory(sharing, plan, &info, &segment));
    return cs_range_create(segment, &info, plan->description, range);
}

/* New memory on the host is zeros already. */
static cushare_status fill_with_zeros(const cs_range *range, const cs_buffer_plan *plan) {
    const cs_sharing *sharing = cs_range_sharing(range);
    const cs_device *device = &sharing->context->device;
    if (plan->bytes == 0 || plan->origin == CS_FROM_CALLER ||
        (plan->flags & (CUSHARE_BUFFER_UNINITIALIZED | CS_RANGE_EXPORTED)) ||
        (plan->origin == CS_FROM_NEW_MEMORY && range->segment->memory.kind->is_on_host)) {
        return CUSHARE_OK;
    }
    char *data = cs_segment_own_import(range->segment)->data + range->info.offset;
    cushare_status status = CUSHARE_OK;
    cs_sharing_unlock(sharing);
    if (cs_context_on_device(sharing->context)) {
        status = CS_CU(cuMemsetD8Async, cs_device_address(data), 0, plan->bytes, device->stream);
        status = status == CUSHARE_OK ? cs_stream_finish(device->stream) : status;
    } else {
        memset(data, 0, plan->bytes);
    }
    cs_sharing_lock(sharing);
    return status;
}

static cushare_status add_versions(cs_range *range, const cs_handle_options *options) {
    CS_TRY(cs_pages_create(range));
    /* A holder that cannot import the copies could not make one either, so all are made now. */
    while (cs_range_has(range, CUSHARE_BUFFER_ANY_WRITER) &&
           cs_range_count_copies(range) < range->info.max_copies) {
        CS_TRY(cs_write_add_copy(range));
    }
    CS_TRY(cs_home_create(range, NULL));
    return cs_buffer_join(range, CS_CREATOR, options);
}

static cushare_status open_range(cs_range *range, const cs_buffer_plan *plan,
                                 cushare_buffer **buffer) {
    const cs_policy *of_segment = &range->segment->info.policy;
    cs_handle_options options = {.policy = {CS_ALL_TRANSPORTS, of_segment->traits},
                                 .is_creator = true,
                                 .bytes = plan->bytes};
    if (plan->keeper && !(range->keeper = cs_text_duplicate(plan->keeper))) {
        return cs_fail_memory();
    }
    if (cs_range_has(range, CUSHARE_BUFFER_DURABLE)) {
        CS_TRY(cs_range_check_can_be_durable(range));
    }
    if (!cs_segment_own_import(range->segment)) {
        options.policy.transports = CUSHARE_TRANSPORT_STAGED;
    }
    CS_TRY(fill_with_zeros(range, plan));
    CS_TRY(cs_range_has(range, CUSHARE_BUFFER_COHERENT) ? CUSHARE_OK
                                                        : add_versions(range, &options));
    return cs_buffer_open(range, &options, buffer);
}

/* A coherent buffer has no acquire to order its readers, so its export waits for the stream. */
static cushare_status write_first_version(cushare_buffer *buffer, const cs_buffer_plan *plan) {
    const cs_sharing *sharing = cs_range_sharing(buffer->range);
    bool is_coherent = plan->flags & CUSHARE_BUFFER_COHERENT;
    CS_TRY(is_coherent ? CUSHARE_OK : cs_buffer_acquire(buffer, CUSHARE_ACCESS_OVERWRITE, 0, 0));
    cs_sharing_unlock(sharing);
    cushare_status status =
        plan->origin == CS_FROM_CALLER
            ? CUSHARE_OK
            : cs_copy(buffer->context, buffer->data, plan->data, plan->bytes, plan->stream);
    if (status == CUSHARE_OK && is_coherent) {
        status = cs_await_stream(buffer->context, plan->stream, CS_NEVER);
    }
    cs_sharing_lock(sharing);
    cs_release release = {cs_context_on_device(buffer->context) ? plan->stream : NULL};
    return status != CUSHARE_OK || is_coherent ? status : cs_buffer_release(buffer, &release);
}

/* Peers get the caller's memory only when they open it, which is too late to refuse it. */
static cushare_status check_exportable(const cs_range *range) {
    cs_memory_handle piece;
    cushare_status status = cs_in_place_export_piece(range->segment, 0, &piece);
    cs_memory_handle_free(&piece);
    return status;
}

cushare_status cs_buffer_create(cs_sharing *sharing, const cs_buffer_plan *plan,
                                cushare_buffer **buffer) {
    cs_range *range = NULL;
    CS_TRY(make_range(sharing, plan, &range));
    bool is_export = plan->flags & CS_RANGE_EXPORTED;
    cushare_status status =
        is_export && range->segment->pieces ? check_exportable(range) : CUSHARE_OK;
    if (status == CUSHARE_OK) {
        status = open_range(range, plan, buffer);
    }
    cs_range_unref(range);
    return status == CUSHARE_OK && is_export ? write_first_version(*buffer, plan) : status;
}
