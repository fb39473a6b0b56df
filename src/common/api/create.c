/* New buffers: allocated, copied or aliased. */
#include "api/buffer.h"
#include "base/name.h"
#include "base/options.h"

#include <inttypes.h>

typedef struct create_args {
    uint64_t bytes;
    bool is_export;
    bool is_alias;
    void *data;
    void *stream;
} create_args;

static cushare_status check_options(const create_args *args,
                                    const cushare_buffer_options *options) {
    if (options->flags & ~(uint32_t)(CUSHARE_BUFFER_COHERENT | CUSHARE_BUFFER_ALLOW_MAPPED |
                                     CUSHARE_BUFFER_DURABLE)) {
        return cs_fail(
            CUSHARE_INVALID_ARGUMENT,
            "flags is %#x; making a buffer takes only COHERENT, ALLOW_MAPPED and DURABLE",
            (unsigned)options->flags);
    }
    if (args->bytes > CUSHARE_MAX_BYTES) {
        return cs_fail(CUSHARE_TOO_LARGE,
                       "a buffer of %" PRIu64 " bytes is over the limit of 1 TiB", args->bytes);
    }
    if (options->reserved) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "cushare_buffer_options.reserved is set; zero it, or upgrade the library");
    }
    if (options->max_copies > CUSHARE_MAX_COPIES) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "max_copies is %u; use at most %d",
                       (unsigned)options->max_copies, CUSHARE_MAX_COPIES);
    }
    bool is_durable = options->flags & CUSHARE_BUFFER_DURABLE;
    if ((is_durable && options->max_copies < 2) || (options->keeper && !is_durable)) {
        return cs_fail(
            CUSHARE_INVALID_ARGUMENT,
            "a keeper needs CUSHARE_BUFFER_DURABLE, and that needs a max_copies of 2 or more");
    }
    if (options->max_copies > 1 && (args->is_alias || (options->flags & CUSHARE_BUFFER_COHERENT))) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "a coherent buffer or an alias has one copy; leave max_copies 0");
    }
    return options->keeper ? cs_name_check(options->keeper) : CUSHARE_OK;
}

static cushare_status plan_buffer(const cushare_context *context, const create_args *args,
                                  const cushare_buffer_options *options, cs_ring_plan *plan,
                                  cs_description *description) {
    uint32_t traits = CS_TRAIT_BUFFER | (args->is_alias ? CS_TRAIT_ALIAS : 0U) |
                      (options->flags & CUSHARE_BUFFER_COHERENT ? CS_TRAIT_COHERENT : 0U) |
                      (options->flags & CUSHARE_BUFFER_ALLOW_MAPPED ? CS_TRAIT_ALLOW_MAPPED : 0U);
    *plan = (cs_ring_plan){.policy = {context->settings.transports, traits},
                           .slots = 1,
                           .max_slots = 1,
                           .stride = args->bytes,
                           .max_stride = args->bytes,
                           .alias = args->is_alias ? args->data : NULL};
    CS_TRY(cs_transports_narrow(&plan->policy.transports, options->transports));
    CS_TRY(cs_description_set(description, options->description, args->bytes,
                              CUSHARE_MAX_DESCRIPTION_BYTES));
    plan->description_stride = cs_description_packed_bytes(description);
    return CUSHARE_OK;
}

static cushare_status fill(cs_producer *producer, const create_args *args) {
    cushare_context *context = producer->context;
    const cs_region *region = cs_segments_current(producer->segments)->data;
    if (!args->is_export && !cs_region_host(region) && args->bytes > 0) {
        CS_TRY(CS_CU(cuMemsetD8Async, cs_device_address(cs_region_data(region)), 0, args->bytes,
                     context->device.stream));
        return cs_stream_finish(context->device.stream);
    }
    if (args->is_export && !args->is_alias) {
        CS_TRY(cs_copy(context, cs_region_data(region), args->data, args->bytes, args->stream));
    }
    if (args->is_export && (producer->plan.policy.traits & CS_TRAIT_COHERENT)) {
        return cs_await_stream(context, args->stream, CS_NEVER);
    }
    return CUSHARE_OK;
}

static cushare_status publish_first(cs_producer *producer, const create_args *args,
                                    const cs_description *description) {
    bool is_coherent = producer->plan.policy.traits & CS_TRAIT_COHERENT;
    cs_entry entry = {.bytes = args->bytes};
    CS_TRY(fill(producer, args));
    cs_monitor_lock(producer->monitor);
    cs_producer_lend(producer, 0);
    if (producer->info.description_bytes) {
        cs_description_pack(description,
                            cs_segment_description(cs_segments_current(producer->segments), 0));
    }
    if (is_coherent && !args->is_alias) {
        cs_producer_note_unfenced_work(producer);
    }
    /* An export starts at version 1. */
    producer->ring->head = args->is_export;
    cushare_status status = cs_producer_publish(
        producer, &entry, args->is_export && !is_coherent ? args->stream : CUSHARE_STREAM_UNKNOWN);
    cs_monitor_unlock(producer->monitor);
    return status;
}

/* With the CUDA context current. */
static cushare_status allocate(cushare_context *context, uint64_t registry, const create_args *args,
                               const cushare_buffer_options *options, cs_allocation **allocation) {
    cs_ring_plan plan;
    cs_description description = {{0}, NULL, 0};
    cs_producer *producer = NULL;
    cushare_status status = plan_buffer(context, args, options, &plan, &description);
    if (status != CUSHARE_OK) {
        goto free_description;
    }
    status = cs_producer_create(context, &plan, registry, &producer);
    if (status != CUSHARE_OK) {
        goto free_description;
    }
    status = publish_first(producer, args, &description);
    if (status != CUSHARE_OK) {
        goto close_producer;
    }
    return cs_allocation_create(producer, &description, allocation);

close_producer:
    cs_producer_note_unfenced_work(producer);
    cs_producer_close(producer);
free_description:
    cs_description_free(&description);
    return status;
}

static cushare_status create_one_copy(cushare_context *context, const create_args *args,
                                      const cushare_buffer_options *options,
                                      cushare_buffer **buffer) {
    cs_registry *registry = NULL;
    cs_allocation *allocation = NULL;
    CS_TRY(cs_registry_get(context, &registry));
    CS_TRY(allocate(context, cs_registry_id(registry), args, options, &allocation));
    cushare_status status =
        cs_buffer_create(allocation, 0, args->bytes, CS_BUFFER_CREATOR, 0, buffer);
    cs_allocation_unref(allocation);
    return status;
}

static cushare_status write_first_version(cushare_buffer *buffer, const create_args *args) {
    CS_TRY(cs_versions_acquire(buffer->versions, CUSHARE_ACCESS_OVERWRITE, 0, 0));
    CS_TRY(cs_copy(buffer->context, cushare_buffer_data(buffer), args->data, args->bytes,
                   args->stream));
    return cs_versions_release(buffer->versions, args->stream);
}

static cushare_status create_copies(cushare_context *context, const create_args *args,
                                    const cushare_buffer_options *options,
                                    cushare_buffer **buffer) {
    cs_holder_plan plan = {args->bytes,
                           options->max_copies,
                           options->flags & CUSHARE_BUFFER_DURABLE,
                           options->keeper,
                           {context->settings.transports, CS_TRAIT_BUFFER},
                           options->description};
    cs_holder *holder = NULL;
    CS_TRY(cs_transports_narrow(&plan.policy.transports, options->transports));
    CS_TRY(cs_holder_create(context, &plan, &holder));
    CS_TRY(cs_buffer_create_on_copies(holder, buffer));
    cushare_status status = args->is_export ? write_first_version(*buffer, args) : CUSHARE_OK;
    if (status != CUSHARE_OK) {
        cushare_buffer_close(*buffer);
        *buffer = NULL;
    }
    return status;
}

static cushare_status create(cushare_context *context, const create_args *args,
                             const cushare_buffer_options *given, cushare_buffer **buffer) {
    cushare_buffer_options options;
    cs_device_guard guard;
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_options_read(&options, sizeof options, given, "cushare_buffer_options"));
    CS_TRY(check_options(args, &options));
    CS_TRY(args->is_export ? cs_context_enter(context, args->stream, &guard)
                           : cs_device_enter(&context->device, &guard));
    cs_context_add_user(context);
    cushare_status status =
        (options.max_copies > 1 ? create_copies : create_one_copy)(context, args, &options, buffer);
    cs_device_leave(&guard);
    cs_context_remove_user(context);
    return status;
}

cushare_status cushare_buffer_create(cushare_context *context, uint64_t bytes,
                                     const cushare_buffer_options *options,
                                     cushare_buffer **buffer) {
    if (!buffer) {
        return cs_fail_null("buffer");
    }
    *buffer = NULL;
    create_args args = {.bytes = bytes};
    return create(context, &args, options, buffer);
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
    create_args args = {bytes, true, mode == CUSHARE_EXPORT_ALIAS, data, stream};
    return create(context, &args, options, buffer);
}
