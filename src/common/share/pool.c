/* A pool owns a heap whose areas are its segments. It is counted by its handle, its ranges, its
 * calls under way and its queued job. `reserved_bytes` includes a segment that is being allocated,
 * so the cap holds. */
#include "share/pool.h"
#include "share/heap.h"

#include <inttypes.h>
#include <stdlib.h>

/* PyTorch's, on which its kernels rely. */
#define ALIGNMENT 512
/* Each segment is as large as all before it, between these sizes, so that there are few. */
#define SMALLEST_SEGMENT (2 * CS_MIB)
#define LARGEST_SEGMENT CS_GIB
#define KEEP_EMPTY_FOR CS_SECOND

struct cushare_pool {
    cs_sharing *sharing;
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

/* A block that somebody uncounted may still be using is never given out again. Its segment goes as
 * soon as the other ranges have, and the OS keeps the memory for whoever still maps it. */
typedef struct area {
    cushare_pool *pool;
    cs_segment *segment;
    size_t range_count;
    cs_block *lost_block; /* any one of them */
    uint64_t lost_bytes;
} area;

cs_sharing *cs_pool_sharing(const cushare_pool *pool) {
    return pool->sharing;
}

static void free_area(area *freed) {
    freed->pool->reserved_bytes -= freed->segment->info.bytes;
    freed->pool->used_bytes -= freed->lost_bytes;
    cs_segment_unref(freed->segment);
    free(freed);
}

/* Frees the segments that have been empty since `before`. Returns whether an empty one is left. */
static bool trim(cushare_pool *pool, uint64_t before) {
    bool has_more = false;
    for (;;) {
        area *empty = cs_heap_remove_free_area(pool->heap, before, &has_more);
        if (!empty) {
            return has_more;
        }
        free_area(empty);
    }
}

static void unref(cushare_pool *pool) {
    if (--pool->references == 0) {
        trim(pool, CS_NEVER);
        CS_ASSERT(pool->reserved_bytes == 0 && pool->used_bytes == 0);
        cs_heap_destroy(pool->heap);
        cs_context_unref(pool->sharing->context);
        free(pool);
    }
}

static void trim_later(cushare_pool *pool) {
    if (!pool->is_trim_due) {
        pool->is_trim_due = true;
        pool->references++;
        cs_worker_post_at(pool->sharing->context->setup, &pool->trim_job,
                          cushare_now_ns() + KEEP_EMPTY_FOR / 2);
    }
}

static void run_trim(cs_job *job) {
    cushare_pool *pool = CS_CONTAINER(job, cushare_pool, trim_job);
    cs_monitor *monitor = pool->sharing->monitor;
    cs_monitor_lock(monitor);
    pool->is_trim_due = false;
    if (trim(pool, cushare_now_ns() - KEEP_EMPTY_FOR / 2) && !pool->is_closed) {
        trim_later(pool);
    }
    unref(pool);
    cs_monitor_unlock(monitor);
}

static void take_back(void *taken, bool may_be_in_use) {
    cs_block *block = taken;
    area *home = block->area;
    cushare_pool *pool = home->pool;
    if (may_be_in_use) {
        home->lost_block = block;
        home->lost_bytes += block->bytes;
    } else {
        pool->used_bytes -= block->bytes;
        if (cs_heap_give_back(pool->heap, block) && !pool->is_closed) {
            trim_later(pool);
        }
    }
    if (--home->range_count == 0 && home->lost_block) {
        cs_heap_remove_area_of(home->lost_block);
        free_area(home);
    } else if (home->range_count == 0 && pool->is_closed) {
        trim(pool, CS_NEVER);
    }
    cs_monitor_wake(pool->sharing->monitor);
    unref(pool);
}

/* Lets go of the lock meanwhile. */
static cushare_status add_segment(cushare_pool *pool, uint64_t bytes) {
    area *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    made->pool = pool;
    pool->reserved_bytes += bytes;
    pool->is_growing = true;
    cushare_status status = cs_segment_allocate(pool->sharing, &pool->policy, &(cs_reasons){0},
                                                bytes, true, &made->segment);
    pool->is_growing = false;
    cs_monitor_wake(pool->sharing->monitor);
    if (status == CUSHARE_OK) {
        status = cs_heap_add_area(pool->heap, made, bytes);
    }
    if (status != CUSHARE_OK) {
        pool->reserved_bytes -= bytes;
        cs_segment_unref(made->segment);
        free(made);
    }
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
    for (;;) {
        cushare_status status = cs_sharing_wait(pool->sharing, check_room, wait,
                                                wait->bytes > pool->max_bytes ? 0 : deadline);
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

cushare_status cs_pool_allocate(cushare_pool *pool, const cs_range_info *info,
                                const cushare_description *description, uint64_t deadline,
                                cs_range **range) {
    allocating wait = {pool, cs_round_up(cs_max(info->bytes, 1), ALIGNMENT), NULL};
    /* The call's reference becomes the range's. */
    pool->references++;
    cushare_status status = take_block(&wait, deadline);
    if (status != CUSHARE_OK) {
        unref(pool);
        return status;
    }
    area *home = wait.block->area;
    cs_range_info placed = *info;
    placed.offset = wait.block->offset;
    placed.flags |= CS_RANGE_POOLED;
    home->range_count++;
    pool->used_bytes += wait.block->bytes;
    status = cs_range_create(cs_segment_find(pool->sharing, home->segment->info.id), &placed,
                             description, range);
    if (status != CUSHARE_OK) {
        take_back(wait.block, false);
        return status;
    }
    (*range)->give_back = take_back;
    (*range)->block = wait.block;
    return CUSHARE_OK;
}

void cs_pool_count(const cushare_pool *pool, cushare_pool_info *info) {
    info->reserved_bytes = pool->reserved_bytes;
    info->used_bytes = pool->used_bytes;
}

void cs_pool_close(cushare_pool *pool) {
    pool->is_closed = true;
    pool->references -= cs_worker_cancel(pool->sharing->context->setup, &pool->trim_job);
    trim(pool, CS_NEVER);
    cs_monitor_wake(pool->sharing->monitor);
    unref(pool);
}

cushare_status cs_pool_create(cs_sharing *sharing, const cs_policy *policy, uint64_t max_bytes,
                              cushare_pool **pool) {
    cushare_pool *made = calloc(1, sizeof *made);
    if (!made || cs_heap_create(&made->heap) != CUSHARE_OK) {
        free(made);
        return cs_fail_memory();
    }
    cs_context_ref(sharing->context);
    made->sharing = sharing;
    made->policy = *policy;
    made->max_bytes = max_bytes / ALIGNMENT * ALIGNMENT;
    made->references = 1;
    cs_job_init(&made->trim_job, run_trim);
    *pool = made;
    return CUSHARE_OK;
}
