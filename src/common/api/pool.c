/* Pools, and ranges of the caller's own memory. */
#include "api/buffer.h"
#include "base/options.h"
#include "pool/in_place.h"
#include "pool/pool.h"

#include <inttypes.h>
#include <string.h>

cushare_status cushare_pool_create(cushare_context *context, const cushare_pool_options *given,
                                   cushare_pool **pool) {
    if (!pool) {
        return cs_fail_null("pool");
    }
    *pool = NULL;
    cushare_pool_options options;
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_options_read(&options, sizeof options, given, "cushare_pool_options"));
    if (options.flags & ~(uint32_t)(CUSHARE_BUFFER_ALLOW_MAPPED | CUSHARE_BUFFER_PRIVATE)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "flags is %#x; a pool takes only ALLOW_MAPPED or PRIVATE",
                       (unsigned)options.flags);
    }
    cs_policy policy = {context->settings.transports, CS_TRAIT_BUFFER | CS_TRAIT_COHERENT};
    policy.traits |= options.flags & CUSHARE_BUFFER_ALLOW_MAPPED ? CS_TRAIT_ALLOW_MAPPED : 0U;
    policy.traits |= options.flags & CUSHARE_BUFFER_PRIVATE ? CS_TRAIT_PRIVATE : 0U;
    CS_TRY(cs_transports_narrow(&policy.transports, options.transports));
    CS_TRY(
        cs_pool_create(context, &policy, options.max_bytes ? options.max_bytes : UINT64_MAX, pool));
    cs_context_add_user(context);
    return CUSHARE_OK;
}

void cushare_pool_close(cushare_pool *pool) {
    if (pool && !cs_context_is_inherited(cs_pool_context(pool))) {
        cushare_context *context = cs_pool_context(pool);
        cs_pool_close(pool);
        cs_context_remove_user(context);
    }
}

cushare_status cushare_pool_get_info(cushare_pool *pool, cushare_pool_info *info) {
    CS_TRY(cs_context_check(pool ? cs_pool_context(pool) : NULL));
    cushare_pool_info whole = {0};
    cs_pool_count(pool, &whole);
    return cs_info_write(info, &whole, sizeof whole, "cushare_pool_info");
}

typedef struct range_args {
    cushare_context *context;
    cushare_pool *pool; /* NULL for the caller's own `data` */
    char *data;
    uint64_t bytes;
    uint64_t deadline;
} range_args;

static cushare_status fill_with_zeros(const cs_range *range) {
    const cs_device *device = &range->context->device;
    if (!cs_context_on_device(range->context)) {
        memset(range->data, 0, range->bytes);
    } else if (range->bytes > 0) {
        CS_TRY(CS_CU(cuMemsetD8Async, cs_device_address(range->data), 0, range->bytes,
                     device->stream));
        CS_TRY(cs_stream_finish(device->stream));
    }
    return CUSHARE_OK;
}

/* With the CUDA context current. */
static cushare_status make_range(const range_args *args, const cushare_buffer_options *options,
                                 cs_description *description, cs_range **range) {
    uint32_t transports = args->context->settings.transports;
    CS_TRY(cs_transports_narrow(&transports, options->transports));
    CS_TRY(cs_description_set(description, options->description, args->bytes,
                              CS_RANGE_DESCRIPTION_BYTES));
    if (!args->pool) {
        return cs_range_in_place(args->context, transports, args->data, args->bytes, description,
                                 range);
    }
    CS_TRY(cs_pool_allocate(args->pool, args->bytes, description, args->deadline, range));
    cushare_status status =
        options->flags & CUSHARE_BUFFER_UNINITIALIZED ? CUSHARE_OK : fill_with_zeros(*range);
    if (status != CUSHARE_OK) {
        (*range)->kind->unref(*range);
    }
    return status;
}

static cushare_status make_buffer(const range_args *args, const cushare_buffer_options *given,
                                  cushare_buffer **buffer) {
    cushare_buffer_options options;
    CS_TRY(cs_context_check(args->context));
    CS_TRY(cs_options_read(&options, sizeof options, given, "cushare_buffer_options"));
    if ((options.flags & ~(uint32_t)(CUSHARE_BUFFER_COHERENT | CUSHARE_BUFFER_UNINITIALIZED)) ||
        (args->pool && options.transports)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "a range takes no flag but UNINITIALIZED, and a "
                                                 "pool's no transports; give those to the pool");
    }
    if (options.max_copies > 1 || options.keeper || options.reserved) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "a range has one copy and no keeper; use cushare_buffer_create");
    }
    if (args->bytes > CUSHARE_MAX_BYTES) {
        return cs_fail(CUSHARE_TOO_LARGE, "a range of %" PRIu64 " bytes is over the limit of 1 TiB",
                       args->bytes);
    }
    cs_device_guard guard;
    CS_TRY(cs_device_enter(&args->context->device, &guard));
    cs_context_add_user(args->context);
    cs_description description = {{0}, NULL, 0};
    cs_range *range = NULL;
    cushare_status status = make_range(args, &options, &description, &range);
    cs_device_leave(&guard);
    cs_description_free(&description);
    if (status == CUSHARE_OK) {
        status = cs_buffer_create_on_range(range, range->offset, range->bytes, CS_BUFFER_CREATOR,
                                           buffer);
    }
    cs_context_remove_user(args->context);
    return status;
}

cushare_status cushare_pool_allocate(cushare_pool *pool, uint64_t bytes,
                                     const cushare_buffer_options *options, int64_t timeout_ms,
                                     cushare_buffer **buffer) {
    if (!buffer) {
        return cs_fail_null("buffer");
    }
    *buffer = NULL;
    if (!pool) {
        return cs_fail_null("pool");
    }
    range_args args = {cs_pool_context(pool), pool, NULL, bytes, cs_deadline(timeout_ms)};
    return make_buffer(&args, options, buffer);
}

cushare_status cushare_buffer_export_range(cushare_context *context, void *data, uint64_t bytes,
                                           const cushare_buffer_options *options,
                                           cushare_buffer **buffer) {
    if (!buffer) {
        return cs_fail_null("buffer");
    }
    *buffer = NULL;
    if (!data) {
        return cs_fail_null("data");
    }
    range_args args = {context, NULL, data, bytes, 0};
    return make_buffer(&args, options, buffer);
}
