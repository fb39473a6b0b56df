/* New buffers: allocated, copied or aliased. */
#include "base/options.h"
#include "buffer/buffer.h"
#include "runtime/streams.h"

#include <inttypes.h>

typedef struct recipe {
    uint64_t bytes;
    bool is_export;
    bool is_alias;
    void *data;
    void *stream;
} recipe;

static cushare_status plan_buffer(const cushare_context *context, const recipe *wanted,
                                  const cushare_buffer_options *given, cs_publisher_plan *plan,
                                  cs_description *notes) {
    cushare_buffer_options options;
    CS_TRY(cs_options_read(&options, sizeof options, given, "cushare_buffer_options"));
    if (options.flags & ~(uint32_t)(CUSHARE_BUFFER_COHERENT | CUSHARE_BUFFER_ALLOW_MAPPED)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "flags is %#x; making a buffer takes only COHERENT and ALLOW_MAPPED",
                       (unsigned)options.flags);
    }
    if (wanted->bytes > CUSHARE_MAX_BYTES) {
        return cs_fail(CUSHARE_TOO_LARGE,
                       "a buffer of %" PRIu64 " bytes is over the limit of 1 TiB", wanted->bytes);
    }
    uint32_t traits = CS_TRAIT_BUFFER | (wanted->is_alias ? CS_TRAIT_ALIAS : 0U) |
                      (options.flags & CUSHARE_BUFFER_COHERENT ? CS_TRAIT_COHERENT : 0U) |
                      (options.flags & CUSHARE_BUFFER_ALLOW_MAPPED ? CS_TRAIT_ALLOW_MAPPED : 0U);
    *plan = (cs_publisher_plan){.policy = {context->transports, traits},
                                .slots = 1,
                                .stride = wanted->bytes,
                                .max_stride = wanted->bytes,
                                .alias = wanted->is_alias ? wanted->data : NULL};
    CS_TRY(cs_transports_narrow(&plan->policy.transports, options.transports));
    CS_TRY(cs_description_set(notes, options.description, wanted->bytes, CUSHARE_MAX_DESCRIPTION_BYTES));
    plan->notes_stride = cs_description_packed_bytes(notes);
    return CUSHARE_OK;
}

static cushare_status fill(cs_publisher *publisher, const recipe *wanted) {
    cushare_context *context = publisher->context;
    const cs_region *region = publisher->current->data;
    if (!wanted->is_export && !region->host && wanted->bytes > 0) {
        CS_TRY(CS_CU(cuMemsetD8Async, cs_device_address(region->device), 0, wanted->bytes,
                     context->device.stream));
        return cs_stream_finish(context->device.stream);
    }
    if (wanted->is_export && !wanted->is_alias) {
        CS_TRY(
            cs_copy(context, cs_region_data(region), wanted->data, wanted->bytes, wanted->stream));
    }
    if (wanted->is_export && (publisher->plan.policy.traits & CS_TRAIT_COHERENT)) {
        return cushare_stream_synchronize(context, wanted->stream, CUSHARE_FOREVER);
    }
    return CUSHARE_OK;
}

static cushare_status publish_first(cs_publisher *publisher, const recipe *wanted,
                                    const cs_description *notes) {
    bool is_coherent = publisher->plan.policy.traits & CS_TRAIT_COHERENT;
    cs_entry entry = {.bytes = wanted->bytes};
    cs_monitor_lock(publisher->monitor);
    cs_publisher_lend(publisher, 0);
    publisher->origin.bytes = wanted->bytes;
    publisher->origin.notes_bytes = cs_description_packed_bytes(notes);
    if (publisher->origin.notes_bytes) {
        cs_description_pack(notes, cs_publisher_slot_notes(publisher, 0));
    }
    /* An export starts at version 1. */
    publisher->ring.head = wanted->is_export;
    cushare_status status = cs_publisher_publish(
        publisher, &entry,
        wanted->is_export && !is_coherent ? wanted->stream : CUSHARE_STREAM_UNKNOWN);
    cs_monitor_unlock(publisher->monitor);
    return status;
}

/* With the CUDA context current. */
static cushare_status make_holding(cs_desk *desk, const recipe *wanted,
                                   const cushare_buffer_options *options, cs_holding **holding) {
    cs_publisher_plan plan;
    cs_description notes = {{0}, NULL, 0};
    cs_publisher *publisher = NULL;
    cushare_status status = plan_buffer(desk->context, wanted, options, &plan, &notes);
    status = status == CUSHARE_OK ? cs_publisher_create(desk->context, &plan, &publisher) : status;
    status = status == CUSHARE_OK ? fill(publisher, wanted) : status;
    status = status == CUSHARE_OK ? publish_first(publisher, wanted, &notes) : status;
    if (publisher) {
        publisher->origin.desk = desk->id;
        publisher->has_unfenced_work =
            status != CUSHARE_OK || ((plan.policy.traits & CS_TRAIT_COHERENT) && !wanted->is_alias);
    }
    if (status == CUSHARE_OK) {
        return cs_holding_create(desk, publisher, &notes, holding);
    }
    if (publisher) {
        cs_publisher_close(publisher);
    }
    cs_description_free(&notes);
    return status;
}

static cushare_status make(cushare_context *context, const recipe *wanted,
                           const cushare_buffer_options *options, cushare_buffer **buffer) {
    cs_desk *desk = NULL;
    cs_device_guard guard;
    CS_TRY(cs_desk_get(context, &desk));
    CS_TRY(wanted->is_export ? cs_context_enter(context, wanted->stream, &guard)
                             : cs_device_enter(&context->device, &guard));
    cushare_buffer *made = NULL;
    cs_holding *holding = NULL;
    cushare_status status = cs_buffer_allocate(context, &made);
    status = status == CUSHARE_OK ? make_holding(desk, wanted, options, &holding) : status;
    cs_device_leave(&guard);
    if (status != CUSHARE_OK) {
        cs_buffer_discard(made);
        return status;
    }
    made->bytes = wanted->bytes;
    made->is_creator = true;
    cs_buffer_bind(made, holding);
    *buffer = made;
    return CUSHARE_OK;
}

cushare_status cushare_buffer_create(cushare_context *context, uint64_t bytes,
                                     const cushare_buffer_options *options,
                                     cushare_buffer **buffer) {
    if (!buffer) {
        return cs_fail_null("buffer");
    }
    *buffer = NULL;
    recipe wanted = {.bytes = bytes};
    return make(context, &wanted, options, buffer);
}

cushare_status cushare_buffer_export(cushare_context *context, void *data, uint64_t bytes,
                                     cushare_export_mode mode,
                                     const cushare_buffer_options *options, cushare_stream stream,
                                     cushare_buffer **buffer) {
    if (!buffer) {
        return cs_fail_null("buffer");
    }
    *buffer = NULL;
    if (mode != CUSHARE_EXPORT_COPY && mode != CUSHARE_EXPORT_ALIAS) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "mode is %d; use a CUSHARE_EXPORT_ constant",
                       (int)mode);
    }
    if (!data && (bytes > 0 || mode == CUSHARE_EXPORT_ALIAS)) {
        return cs_fail_null("data");
    }
    CS_TRY(cs_context_check(context));
    cs_streams_notice_driver();
    recipe wanted = {bytes, true, mode == CUSHARE_EXPORT_ALIAS, data, stream};
    return make(context, &wanted, options, buffer);
}
