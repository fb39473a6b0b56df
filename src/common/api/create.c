/* New buffers, pools and ranges. */
#include "buffer/create.h"
#include "api/buffer.h"
#include "base/name.h"
#include "base/options.h"

#include <inttypes.h>

#define MAKING_FLAGS                                                                               \
    ((uint32_t)(CUSHARE_BUFFER_COHERENT | CUSHARE_BUFFER_ALLOW_MAPPED | CUSHARE_BUFFER_DURABLE |   \
                CUSHARE_BUFFER_ANY_WRITER))
#define RANGE_FLAGS                                                                                \
    ((uint32_t)(CUSHARE_BUFFER_COHERENT | CUSHARE_BUFFER_UNINITIALIZED | CUSHARE_BUFFER_DURABLE))

static cushare_status check_flags(const cs_buffer_plan *plan,
                                  const cushare_buffer_options *options) {
    bool is_range = plan->flags & CUSHARE_BUFFER_COHERENT;
    if (is_range && ((options->flags & ~RANGE_FLAGS) || (plan->pool && options->transports))) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "a range takes no flag but UNINITIALIZED and DURABLE, and a pool's no "
                       "transports; give those to the pool");
    }
    if (!is_range && (options->flags & ~MAKING_FLAGS)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "flags is %#x; making a buffer takes only COHERENT, ALLOW_MAPPED, DURABLE "
                       "and ANY_WRITER",
                       (unsigned)options->flags);
    }
    if ((options->flags & CUSHARE_BUFFER_COHERENT) &&
        (options->flags & CUSHARE_BUFFER_ANY_WRITER)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "a coherent buffer has no acquire, and every holder writes it; drop "
                       "ANY_WRITER or COHERENT");
    }
    if (options->keeper && !(options->flags & CUSHARE_BUFFER_DURABLE)) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "a keeper is named; add CUSHARE_BUFFER_DURABLE to use it");
    }
    return options->keeper ? cs_name_check(options->keeper) : CUSHARE_OK;
}

static cushare_status check_sizes(const cs_buffer_plan *plan,
                                  const cushare_buffer_options *options) {
    if (plan->bytes > CUSHARE_MAX_BYTES) {
        return cs_fail(CUSHARE_TOO_LARGE,
                       "a buffer of %" PRIu64 " bytes is over the limit of 1 TiB", plan->bytes);
    }
    if (options->reserved) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "cushare_buffer_options.reserved is set; zero it, or upgrade the library");
    }
    if (options->max_copies > CUSHARE_MAX_COPIES) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "max_copies is %u; use at most %d",
                       (unsigned)options->max_copies, CUSHARE_MAX_COPIES);
    }
    if (options->max_copies > 1 &&
        (plan->origin != CS_FROM_NEW_MEMORY || (options->flags & CUSHARE_BUFFER_COHERENT))) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "a coherent buffer, a range or an alias has one copy; leave max_copies 0");
    }
    return CUSHARE_OK;
}

static cushare_status create(cushare_context *context, cs_buffer_plan plan,
                             const cushare_buffer_options *given, cushare_buffer **buffer) {
    cushare_buffer_options options;
    cs_directory_call call;
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_options_read(&options, sizeof options, given, "cushare_buffer_options"));
    CS_TRY(check_flags(&plan, &options));
    CS_TRY(check_sizes(&plan, &options));
    plan.flags |= options.flags;
    plan.max_copies = options.max_copies;
    plan.description = options.description;
    plan.keeper = options.keeper;
    plan.transports = context->settings.transports;
    CS_TRY(cs_transports_narrow(&plan.transports, options.transports));
    CS_TRY(cs_directory_call_begin(context, &call));
    cushare_status status =
        cs_directory_call_end(&call, cs_buffer_create(&call.directory->sharing, &plan, buffer));
    if (status != CUSHARE_OK) {
        cushare_buffer_close(*buffer);
        *buffer = NULL;
    }
    return status;
}

static cushare_status clear_result(cushare_buffer **buffer) {
    if (!buffer) {
        return cs_fail_null("buffer");
    }
    *buffer = NULL;
    return CUSHARE_OK;
}

cushare_status cushare_buffer_create(cushare_context *context, uint64_t bytes,
                                     const cushare_buffer_options *options,
                                     cushare_buffer **buffer) {
    CS_TRY(clear_result(buffer));
    return create(context, (cs_buffer_plan){CS_FROM_NEW_MEMORY, .bytes = bytes}, options, buffer);
}

cushare_status cushare_buffer_export(cushare_context *context, void *data, uint64_t bytes,
                                     cushare_export_mode mode,
                                     const cushare_buffer_options *options, cushare_stream stream,
                                     cushare_buffer **buffer) {
    CS_TRY(clear_result(buffer));
    if (mode != CUSHARE_EXPORT_COPY && mode != CUSHARE_EXPORT_ALIAS) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "mode is %d; use a CUSHARE_EXPORT_ constant",
                       (int)mode);
    }
    if (!data && (bytes > 0 || mode == CUSHARE_EXPORT_ALIAS)) {
        return cs_fail_null("data");
    }
    cs_device_guard guard;
    CS_TRY(cs_context_enter(context, stream, &guard));
    cs_device_leave(&guard);
    cs_buffer_plan plan = {mode == CUSHARE_EXPORT_ALIAS ? CS_FROM_CALLER : CS_FROM_NEW_MEMORY,
                           .data = data, .bytes = bytes, .flags = CS_RANGE_EXPORTED,
                           .stream = stream};
    return create(context, plan, options, buffer);
}

cushare_status cushare_buffer_export_range(cushare_context *context, void *data, uint64_t bytes,
                                           const cushare_buffer_options *options,
                                           cushare_buffer **buffer) {
    CS_TRY(clear_result(buffer));
    if (!data) {
        return cs_fail_null("data");
    }
    cs_buffer_plan plan = {CS_FROM_CALLER, .data = data, .bytes = bytes,
                           .flags = CUSHARE_BUFFER_COHERENT};
    return create(context, plan, options, buffer);
}

/* == Pools == */

static cushare_context *context_of(const cushare_pool *pool) {
    return pool ? cs_pool_sharing(pool)->context : NULL;
}

cushare_status cushare_pool_allocate(cushare_pool *pool, uint64_t bytes,
                                     const cushare_buffer_options *options, int64_t timeout_ms,
                                     cushare_buffer **buffer) {
    CS_TRY(clear_result(buffer));
    if (!pool) {
        return cs_fail_null("pool");
    }
    cs_buffer_plan plan = {CS_FROM_POOL, pool, .bytes = bytes, .flags = CUSHARE_BUFFER_COHERENT,
                           .deadline = cs_deadline(timeout_ms)};
    return create(context_of(pool), plan, options, buffer);
}

cushare_status cushare_pool_create(cushare_context *context, const cushare_pool_options *given,
                                   cushare_pool **pool) {
    if (!pool) {
        return cs_fail_null("pool");
    }
    *pool = NULL;
    cushare_pool_options options;
    cs_directory_call call;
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
    CS_TRY(cs_directory_call_begin(context, &call));
    cushare_status status =
        cs_pool_create(&call.directory->sharing, &policy,
                       options.max_bytes ? options.max_bytes : UINT64_MAX, pool);
    if (status == CUSHARE_OK) {
        cs_context_add_user(context);
    }
    return cs_directory_call_end(&call, status);
}

void cushare_pool_close(cushare_pool *pool) {
    if (pool && !cs_context_is_inherited(context_of(pool))) {
        cs_sharing *sharing = cs_pool_sharing(pool);
        cs_sharing_lock(sharing);
        cs_pool_close(pool);
        cs_sharing_unlock(sharing);
        cs_context_remove_user(sharing->context);
    }
}

cushare_status cushare_pool_get_info(cushare_pool *pool, cushare_pool_info *info) {
    cushare_pool_info whole = {0};
    CS_TRY(cs_context_check(context_of(pool)));
    cs_sharing_lock(cs_pool_sharing(pool));
    cs_pool_count(pool, &whole);
    cs_sharing_unlock(cs_pool_sharing(pool));
    return cs_info_write(info, &whole, sizeof whole, "cushare_pool_info");
}
