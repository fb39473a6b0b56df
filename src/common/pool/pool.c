/* A pool owns a heap whose areas are its segments, under the lender's lock. It is counted by its
 * handle, its ranges, its calls under way and its queued job. `reserved_bytes` includes a segment
 * that is being allocated, so the cap holds. */
#include "pool/pool.h"
#include "pool/heap.h"
#include "pool/range_server.h"

#include <inttypes.h>
#include <stdlib.h>

/* PyTorch's, on which its kernels rely. */
#define ALIGNMENT 512
/* Each segment is as large as all before it, between these sizes, so that there are few. */
#define SMALLEST_SEGMENT (2 * CS_MIB)
#define LARGEST_SEGMENT CS_GIB
#define KEEP_EMPTY_FOR CS_SECOND

struct cushare_pool {
    cushare_context *context;
    cs_lender *lender;
    cs_monitor *monitor;
    cs_policy policy;
    uint64_t max_bytes;
    uint32_t references;
    cs_heap *heap;
    uint64_t reserved_bytes;
    uint64_t used_bytes;
    bool is_growing;
    bool is_closed;
    bool is_trim_due;
    cs_job trim_job;
};

cushare_context *cs_pool_context(const cushare_pool *pool) {
    return pool->context;
}

/* Frees the segments that have been empty since `before`. Returns whether an empty one is left. */
static bool trim(cushare_pool *pool, uint64_t before) {
    bool has_more = false;
    for (;;) {
        cs_lent_segment *segment = cs_heap_remove_free_area(pool->heap, before, &has_more);
        if (!segment) {
            return has_more;
        }
        pool->reserved_bytes -= segment->info.bytes;
        cs_lent_segment_unref(segment);
    }
}

static void unref(cushare_pool *pool) {
    if (--pool->references == 0) {
        trim(pool, CS_NEVER);
        CS_ASSERT(pool->reserved_bytes == 0 && pool->used_bytes == 0);
        cs_heap_destroy(pool->heap);
        cs_context_unref(pool->context);
        free(pool);
    }
}

static void trim_later(cushare_pool *pool) {
    if (pool->is_closed) {
        trim(pool, CS_NEVER);
    } else if (!pool->is_trim_due) {
        pool->is_trim_due = true;
        pool->references++;
        cs_worker_post_at(pool->context->setup, &pool->trim_job,
                          cushare_now_ns() + KEEP_EMPTY_FOR / 2);
    }
}

static void run_trim(cs_job *job) {
    cushare_pool *pool = CS_CONTAINER(job, cushare_pool, trim_job);
    cs_monitor *monitor = pool->monitor;
    cs_monitor_lock(monitor);
    pool->is_trim_due = false;
    if (trim(pool, cushare_now_ns() - KEEP_EMPTY_FOR / 2)) {
        trim_later(pool);
    }
    unref(pool);
    cs_monitor_unlock(monitor);
}

static void take_back(void *owner, void *block) {
    cushare_pool *pool = owner;
    pool->used_bytes -= ((cs_block *)block)->bytes;
    if (cs_heap_give_back(pool->heap, block)) {
        trim_later(pool);
    }
    unref(pool);
}

/* Lets go of the lock meanwhile. */
static cushare_status add_segment(cushare_pool *pool, uint64_t bytes) {
    cs_lent_segment draft = {.info = {.bytes = bytes, .policy = pool->policy},
                             .memory = {.shape = {.id = 1, .slots = 1, .stride = bytes}}};
    cs_lent_segment *segment = NULL;
    pool->reserved_bytes += bytes;
    pool->is_growing = true;
    cs_monitor_unlock(pool->monitor);
    cushare_status status = cs_segment_allocate(&draft.memory, pool->context, &pool->policy, NULL);
    cs_monitor_lock(pool->monitor);
    pool->is_growing = false;
    cs_monitor_wake(pool->monitor);
    if (status != CUSHARE_OK) {
        goto give_up;
    }
    draft.base = cs_region_data(draft.memory.data);
    status = cs_lender_add_segment(pool->lender, &draft, &segment);
    if (status != CUSHARE_OK) {
        goto give_up;
    }
    status = cs_heap_add_area(pool->heap, segment, bytes);
    if (status == CUSHARE_OK) {
        return CUSHARE_OK;
    }
    cs_lent_segment_unref(segment);
give_up:
    pool->reserved_bytes -= bytes;
    return status;
}

static cushare_status grow(cushare_pool *pool, uint64_t bytes) {
    /* With its tail, a segment fills whole granules. */
    uint64_t wanted = cs_max(bytes + CS_TAIL_BYTES, cs_min(pool->reserved_bytes, LARGEST_SEGMENT));
    uint64_t generous = cs_min(cs_round_up(wanted, SMALLEST_SEGMENT) - CS_TAIL_BYTES,
                               pool->max_bytes - pool->reserved_bytes);
    cushare_status status = add_segment(pool, generous);
    bool is_short = status == CUSHARE_OUT_OF_MEMORY || status == CUSHARE_NO_TRANSPORT;
    if (is_short && generous > bytes + SMALLEST_SEGMENT) {
        trim(pool, CS_NEVER);
        status = add_segment(pool, bytes);
    }
    return status;
}

typedef struct allocating {
    cushare_pool *pool;
    uint64_t bytes;
    cs_block *block; /* NULL if the pool is to grow */
} allocating;

static cs_progress check_room(cs_waiter *waiter) {
    allocating *wait = waiter->subject;
    cushare_pool *pool = wait->pool;
    if (pool->is_closed) {
        return cs_waiter_end(waiter, cs_fail(CUSHARE_CLOSED, "the pool has been closed"));
    }
    cushare_status status = cs_heap_take(pool->heap, wait->bytes, &wait->block);
    if (status != CUSHARE_OK || wait->block) {
        return cs_waiter_end(waiter, status);
    }
    if (pool->is_growing) {
        /* That is this process's own work, and is no reason to call the pool full. */
        waiter->grace_until = cushare_now_ns() + CS_SECOND;
        return CS_IDLE;
    }
    if (wait->bytes > pool->max_bytes - pool->reserved_bytes) {
        trim(pool, CS_NEVER);
    }
    return wait->bytes <= pool->max_bytes - pool->reserved_bytes ? CS_READY : CS_IDLE;
}

static cushare_status take_block(allocating *wait, uint64_t deadline) {
    cushare_pool *pool = wait->pool;
    cs_waiter waiter = {
        .context = pool->context, .monitor = pool->monitor, .check = check_room, .subject = wait};
    for (;;) {
        cushare_status status = cs_wait(&waiter, wait->bytes > pool->max_bytes ? 0 : deadline);
        if (status == CUSHARE_TIMEOUT) {
            return cs_fail(CUSHARE_OUT_OF_MEMORY,
                           "the pool is full: %" PRIu64 " of its %" PRIu64
                           " bytes are held, and it has no stretch of %" PRIu64
                           "; close some ranges, wait longer, or raise max_bytes",
                           pool->used_bytes, pool->max_bytes, wait->bytes);
        }
        if (status != CUSHARE_OK || wait->block) {
            return status;
        }
        CS_TRY(grow(pool, wait->bytes));
    }
}

cushare_status cs_pool_allocate(cushare_pool *pool, uint64_t bytes, cs_description *description,
                                uint64_t deadline, cs_range **range) {
    allocating wait = {pool, cs_round_up(cs_max(bytes, 1), ALIGNMENT), NULL};
    cs_monitor *monitor = pool->monitor;
    cs_monitor_lock(monitor);
    /* The call's reference becomes the range's. */
    pool->references++;
    cushare_status status = take_block(&wait, deadline);
    if (status == CUSHARE_OK) {
        cs_range_return back = {take_back, pool, wait.block};
        pool->used_bytes += wait.block->bytes;
        status = cs_lender_add_range(wait.block->area, wait.block->offset, bytes, description,
                                     &back, range);
        if (status != CUSHARE_OK) {
            take_back(pool, wait.block);
        }
    } else {
        unref(pool);
    }
    cs_monitor_unlock(monitor);
    return status;
}

void cs_pool_count(cushare_pool *pool, cushare_pool_info *info) {
    cs_monitor_lock(pool->monitor);
    info->reserved_bytes = pool->reserved_bytes;
    info->used_bytes = pool->used_bytes;
    cs_monitor_unlock(pool->monitor);
}

void cs_pool_close(cushare_pool *pool) {
    cs_monitor *monitor = pool->monitor;
    cs_monitor_lock(monitor);
    pool->is_closed = true;
    pool->references -= cs_worker_cancel(pool->context->setup, &pool->trim_job);
    trim(pool, CS_NEVER);
    cs_monitor_wake(monitor);
    unref(pool);
    cs_monitor_unlock(monitor);
}

cushare_status cs_pool_create(cushare_context *context, const cs_policy *policy, uint64_t max_bytes,
                              cushare_pool **pool) {
    cs_lender *lender = NULL;
    CS_TRY(cs_range_server_start(context, &lender));
    cushare_pool *made = calloc(1, sizeof *made);
    if (!made || cs_heap_create(&made->heap) != CUSHARE_OK) {
        free(made);
        return cs_fail_memory();
    }
    cs_context_ref(context);
    made->context = context;
    made->lender = lender;
    made->monitor = cs_lender_monitor(lender);
    made->policy = *policy;
    made->max_bytes = max_bytes / ALIGNMENT * ALIGNMENT;
    made->references = 1;
    cs_job_init(&made->trim_job, run_trim);
    *pool = made;
    return CUSHARE_OK;
}
