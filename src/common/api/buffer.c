/* A handle owns its access, names and waitable, holds its allocation, range or copies, and is a
 * user of its context. It has no lock of its own. It is counted: by itself, and by each call under
 * way.
 */
#include "api/buffer.h"
#include "base/options.h"
#include "pattern/versioned.h"
#include "pool/lender.h"

#include <stdlib.h>

typedef struct buffer_state {
    cushare_buffer fixed;
    cushare_waitable *waitable;
    cs_access *access; /* NULL if it is coherent or hold-only */
    uint32_t references;
    uint32_t is_closed;
} buffer_state;

static buffer_state *state_of(const cushare_buffer *buffer) {
    return CS_CONTAINER(buffer, buffer_state, fixed);
}

static cushare_status check_handle(const cushare_buffer *buffer) {
    return cs_context_check(buffer ? buffer->context : NULL);
}

cushare_status cs_buffer_begin_call(cushare_buffer *buffer) {
    CS_TRY(check_handle(buffer));
    cs_add32(&state_of(buffer)->references, 1);
    return CUSHARE_OK;
}

/* If it is the last, the caller's work on a range is on `stream`. */
static void unref(cushare_buffer *buffer, void *stream) {
    buffer_state *self = state_of(buffer);
    if (cs_add32(&self->references, -1) != 0) {
        return;
    }
    cushare_context *context = buffer->context;
    cs_access_destroy(self->access);
    cs_waitable_destroy(self->waitable);
    cs_names_destroy(buffer->names);
    if (buffer->hold) {
        cs_hold_close(buffer->hold, stream);
    } else if (buffer->holder) {
        cs_versions_unref(buffer->versions);
    } else {
        cs_allocation_unref(buffer->allocation);
    }
    free(self);
    cs_context_remove_user(context);
}

void cs_buffer_unref(cushare_buffer *buffer) {
    unref(buffer, CUSHARE_STREAM_UNKNOWN);
}

cushare_status cs_buffer_create_on_range(cs_range *range, uint64_t offset, uint64_t bytes,
                                         cs_buffer_role role, cushare_buffer **buffer) {
    cushare_context *context = range->context;
    cs_hold *hold = NULL;
    CS_TRY(cs_hold_create(range, &hold));
    buffer_state *made = calloc(1, sizeof *made);
    if (!made) {
        cs_hold_close(hold, CUSHARE_STREAM_UNKNOWN);
        return cs_fail_memory();
    }
    cs_context_add_user(context);
    made->fixed = (cushare_buffer){context, NULL, hold, range->segment, offset, bytes, role};
    made->references = 1;
    *buffer = &made->fixed;
    return CUSHARE_OK;
}

cushare_status cs_buffer_create_on_copies(cs_holder *holder, cushare_buffer **buffer) {
    buffer_state *made = calloc(1, sizeof *made);
    if (!made || cs_waitable_create(&made->waitable) != CUSHARE_OK) {
        free(made);
        cs_holder_close(holder);
        cs_holder_unref(holder);
        return cs_fail_memory();
    }
    cs_context_add_user(holder->context);
    made->fixed = (cushare_buffer){.context = holder->context,
                                   .owner = &holder->info.owner,
                                   .bytes = holder->info.owner.bytes,
                                   .role = holder->is_writer ? CS_BUFFER_CREATOR : CS_BUFFER_HOLDER,
                                   .holder = holder};
    made->references = 1;
    cushare_status status = cs_versions_create(holder, made->waitable, &made->fixed.versions);
    if (status != CUSHARE_OK) {
        cs_buffer_unref(&made->fixed);
        return status;
    }
    *buffer = &made->fixed;
    return CUSHARE_OK;
}

static cushare_status find_reader(cs_allocation *allocation, uint64_t deadline,
                                  cs_consumer **reader) {
    if (allocation->producer) {
        cs_registry *registry = NULL;
        CS_TRY(cs_registry_get(allocation->context, &registry));
        CS_TRY(cs_registry_listen(registry));
    }
    return cs_allocation_reader(allocation, deadline, reader);
}

static cs_progress check_creator_gone(cs_waiter *waiter) {
    const cushare_buffer *buffer = waiter->subject;
    const cs_allocation *allocation = buffer->allocation;
    bool is_gone = allocation->producer
                       ? cs_producer_has_ended(allocation->producer)
                       : cs_consumer_owner_state(allocation->consumer).status != CUSHARE_OK;
    /* A coherent buffer's creator never waits for a reader. */
    return is_gone || buffer->role == CS_BUFFER_CREATOR ? CS_READY : CS_IDLE;
}

static cushare_status set_up(buffer_state *self, uint64_t deadline) {
    cushare_buffer *buffer = &self->fixed;
    cs_allocation *allocation = buffer->allocation;
    CS_TRY(cs_waitable_create(&self->waitable));
    CS_TRY(cs_names_create(allocation, buffer->offset, buffer->bytes, &buffer->names));
    if (buffer->role == CS_BUFFER_HOLD_ONLY || cs_allocation_has(allocation, CS_TRAIT_COHERENT)) {
        cs_waitable_bind(self->waitable, &(cs_waiter){.context = buffer->context,
                                                      .monitor = allocation->monitor,
                                                      .check = check_creator_gone,
                                                      .subject = buffer});
        return CUSHARE_OK;
    }
    if (buffer->role == CS_BUFFER_CREATOR) {
        return cs_access_create(allocation->producer, NULL, self->waitable, &self->access);
    }
    cs_consumer *reader = NULL;
    CS_TRY(find_reader(allocation, deadline, &reader));
    return cs_access_create(NULL, reader, self->waitable, &self->access);
}

cushare_status cs_buffer_create(cs_allocation *allocation, uint64_t offset, uint64_t bytes,
                                cs_buffer_role role, uint64_t deadline, cushare_buffer **buffer) {
    buffer_state *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    cs_context_add_user(allocation->context);
    made->fixed = (cushare_buffer){allocation->context,
                                   cs_allocation_ref(allocation),
                                   NULL,
                                   allocation->owner,
                                   offset,
                                   bytes,
                                   role};
    made->references = 1;
    cushare_status status = set_up(made, deadline);
    if (status != CUSHARE_OK) {
        cs_buffer_unref(&made->fixed);
        return status;
    }
    *buffer = &made->fixed;
    return CUSHARE_OK;
}

/* The monitor of a context that knows who holds the buffer, or NULL. */
static cs_monitor *owners_monitor(const cushare_buffer *buffer) {
    if (buffer->hold) {
        const cs_lender *lender = cs_lender_of(cs_hold_range(buffer->hold));
        return lender ? cs_lender_monitor(lender) : NULL;
    }
    return buffer->allocation->producer ? buffer->allocation->monitor : NULL;
}

static void end_use(cushare_buffer *buffer, void *stream) {
    buffer_state *self = state_of(buffer);
    cs_allocation *allocation = buffer->allocation;
    cs_store32(&self->is_closed, 1);
    if (buffer->versions) {
        cs_waitable_close(self->waitable);
        cs_versions_close(buffer->versions, stream);
        return;
    }
    if (buffer->hold) {
        if (owners_monitor(buffer)) {
            cs_monitor_wake_unlocked(owners_monitor(buffer));
        }
        return;
    }
    if (self->access) {
        cs_access_close(self->access);
    }
    cs_names_close(buffer->names);
    cs_waitable_close(self->waitable);
    cs_monitor_lock(allocation->monitor);
    if (buffer->role == CS_BUFFER_CREATOR) {
        cs_producer_end(allocation->producer, false);
    }
    cs_monitor_wake(allocation->monitor);
    cs_monitor_unlock(allocation->monitor);
}

void cushare_buffer_close(cushare_buffer *buffer) {
    if (buffer && !cs_context_is_inherited(buffer->context)) {
        end_use(buffer, CUSHARE_STREAM_UNKNOWN);
        cs_buffer_unref(buffer);
    }
}

cushare_status cushare_buffer_close_after(cushare_buffer *buffer, cushare_stream stream) {
    if (!buffer) {
        return CUSHARE_OK;
    }
    CS_TRY(check_handle(buffer));
    cushare_context *context = buffer->context;
    cs_release release;
    CS_TRY(cs_release_begin(context, stream, &release));
    cushare_status status = release.status;
    if (cs_access_sequence(state_of(buffer)->access)) {
        status = cs_access_release(state_of(buffer)->access, release.stream);
    }
    /* The CUDA context must outlast the guard. */
    cs_context_ref(context);
    end_use(buffer, release.stream);
    unref(buffer, release.stream);
    cs_release_end(&release);
    cs_context_unref(context);
    return status;
}

void *cushare_buffer_data(const cushare_buffer *buffer) {
    if (!buffer || check_handle(buffer) != CUSHARE_OK || buffer->role == CS_BUFFER_HOLD_ONLY) {
        return NULL;
    }
    if (buffer->hold) {
        const cs_range *range = cs_hold_range(buffer->hold);
        return range->data + (buffer->offset - range->offset);
    }
    return buffer->holder ? cs_copy_set_window(buffer->holder->copies)
                          : buffer->allocation->data + buffer->offset;
}

uint64_t cushare_buffer_bytes(const cushare_buffer *buffer) {
    return buffer ? buffer->bytes : 0;
}

static cushare_status check_has_versions(const cushare_buffer *buffer) {
    if (buffer->role == CS_BUFFER_HOLD_ONLY) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "the handle is hold-only; open the buffer without that flag");
    }
    if (!state_of(buffer)->access && !buffer->versions) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "a coherent buffer has no acquire or release; use its memory directly");
    }
    return CUSHARE_OK;
}

/* Ends a call. If it failed because the CUDA context has, peers are told. */
static cushare_status end_call(cushare_buffer *buffer, cushare_status status) {
    cs_allocation *allocation = buffer->allocation;
    if (allocation && allocation->producer) {
        cs_producer_check_for_fault(allocation->producer, status);
    } else if (allocation && status == CUSHARE_CUDA) {
        cs_monitor_lock(allocation->monitor);
        cs_consumer_check_for_fault(allocation->consumer);
        cs_monitor_unlock(allocation->monitor);
    }
    cs_buffer_unref(buffer);
    return status;
}

static cushare_status acquire_to_read(cushare_buffer *buffer, uint64_t min_version,
                                      int64_t timeout_ms) {
    cs_consumer *reader = buffer->allocation->consumer;
    if (!reader) {
        CS_TRY(find_reader(buffer->allocation, cs_deadline(timeout_ms), &reader));
    }
    return cs_access_read(state_of(buffer)->access, reader, min_version, timeout_ms);
}

static cushare_status acquire(cushare_buffer *buffer, cushare_access access, uint64_t min_version,
                              void *stream, int64_t timeout_ms) {
    if (access != CUSHARE_ACCESS_READ && access != CUSHARE_ACCESS_WRITE &&
        access != CUSHARE_ACCESS_OVERWRITE) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "access is %d; use a CUSHARE_ACCESS_ constant",
                       (int)access);
    }
    CS_TRY(check_has_versions(buffer));
    cs_device_guard guard;
    CS_TRY(cs_context_enter(buffer->context, stream, &guard));
    cushare_status status =
        buffer->versions ? cs_versions_acquire(buffer->versions, access, min_version, timeout_ms)
        : access != CUSHARE_ACCESS_READ ? cs_access_write(state_of(buffer)->access, timeout_ms)
                                        : acquire_to_read(buffer, min_version, timeout_ms);
    cs_device_leave(&guard);
    return status;
}

cushare_status cushare_buffer_acquire(cushare_buffer *buffer, cushare_access access,
                                      uint64_t min_version, cushare_stream stream,
                                      int64_t timeout_ms) {
    CS_TRY(cs_buffer_begin_call(buffer));
    return end_call(buffer, acquire(buffer, access, min_version, stream, timeout_ms));
}

cushare_status cushare_buffer_release(cushare_buffer *buffer, cushare_stream stream) {
    CS_TRY(check_handle(buffer));
    CS_TRY(check_has_versions(buffer));
    CS_TRY(cs_buffer_begin_call(buffer));
    return end_call(buffer, buffer->versions ? cs_versions_release(buffer->versions, stream)
                                             : cs_access_release(state_of(buffer)->access, stream));
}

cushare_status cushare_buffer_discard(cushare_buffer *buffer, cushare_stream stream) {
    CS_TRY(check_handle(buffer));
    CS_TRY(check_has_versions(buffer));
    CS_TRY(cs_buffer_begin_call(buffer));
    return end_call(buffer, buffer->versions ? cs_versions_discard(buffer->versions, stream)
                                             : cs_access_discard(state_of(buffer)->access, stream));
}

/* These two need the owner's lock. */
static uint32_t count_holders(const cushare_buffer *buffer) {
    return buffer->hold ? cs_lender_count_holders(cs_hold_range(buffer->hold))
                        : cs_members_count_holders(buffer->allocation->producer->members);
}

static uint32_t count_other_references(const cushare_buffer *buffer) {
    return (buffer->hold ? cs_lender_count_references(cs_hold_range(buffer->hold))
                         : cs_allocation_count_references(buffer->allocation)) -
           1;
}

static cs_progress check_unshared(cs_waiter *waiter) {
    const buffer_state *self = waiter->subject;
    const cushare_buffer *buffer = &self->fixed;
    if (cs_load32(&self->is_closed)) {
        return cs_waiter_end(waiter,
                             cs_fail(CUSHARE_CLOSED, "the buffer's handle has been closed"));
    }
    if (count_other_references(buffer) > 0 || count_holders(buffer) > 0) {
        return CS_IDLE;
    }
    if (buffer->hold || cs_access_sequence(self->access)) {
        return CS_READY;
    }
    return cs_ring_unclaimed(buffer->allocation->producer->ring, 0);
}

static cushare_status wait_unshared(cushare_buffer *buffer, int64_t timeout_ms) {
    cs_waiter waiter = {.context = buffer->context,
                        .monitor = owners_monitor(buffer),
                        .check = check_unshared,
                        .subject = state_of(buffer)};
    if (!waiter.monitor) {
        return cs_fail(CUSHARE_INVALID_STATE, "only the creating context knows who holds a buffer");
    }
    cs_monitor_lock(waiter.monitor);
    cushare_status status = cs_wait_for(&waiter, timeout_ms);
    if (status == CUSHARE_TIMEOUT) {
        cs_set_error("the buffer is still held by %u other contexts, and by %u handles or tickets; "
                     "close or revoke them, or wait longer",
                     (unsigned)count_holders(buffer), (unsigned)count_other_references(buffer));
    }
    cs_monitor_unlock(waiter.monitor);
    return status;
}

/* The caller is about to free an alias's memory, so no name may lead to it any more. */
static cushare_status wait_until_unreachable(cushare_buffer *buffer, int64_t timeout_ms) {
    uint64_t start = cushare_now_ns();
    CS_TRY(wait_unshared(buffer, timeout_ms));
    if (buffer->hold || !cs_allocation_has(buffer->allocation, CS_TRAIT_ALIAS) || !buffer->names ||
        !cs_names_withdraw(buffer->names)) {
        return CUSHARE_OK;
    }
    int64_t spent_ms = (int64_t)((cushare_now_ns() - start) / CS_MILLISECOND);
    return wait_unshared(buffer, timeout_ms < 0          ? timeout_ms
                                 : timeout_ms > spent_ms ? timeout_ms - spent_ms
                                                         : 0);
}

cushare_status cushare_buffer_wait_unshared(cushare_buffer *buffer, int64_t timeout_ms) {
    CS_TRY(cs_buffer_begin_call(buffer));
    return end_call(buffer, buffer->versions
                                ? cs_versions_wait_unshared(buffer->versions, timeout_ms)
                                : wait_until_unreachable(buffer, timeout_ms));
}

cushare_status cushare_buffer_get_info(cushare_buffer *buffer, cushare_buffer_info *info) {
    CS_TRY(check_handle(buffer));
    const cs_allocation *allocation = buffer->allocation;
    cushare_buffer_info whole = {
        .id = buffer->owner->id, .offset = buffer->offset, .copies = 1, .max_copies = 1};
    if (buffer->versions) {
        cs_versions_get_info(buffer->versions, &whole);
        return cs_info_write(info, &whole, sizeof whole, "cushare_buffer_info");
    }
    if (buffer->hold) {
        /* Before the holders, so that a ticket that is being opened counts in one of the two. */
        whole.tickets = cs_hold_count_tickets(buffer->hold);
    } else {
        uint64_t acquired = cs_access_sequence(state_of(buffer)->access);
        whole.version = cs_version_of(acquired ? acquired : cs_load64(&allocation->page->head));
    }
    whole.flags =
        (buffer->owner->policy.traits & CS_TRAIT_COHERENT ? CUSHARE_BUFFER_COHERENT : 0U) |
        (buffer->role == CS_BUFFER_HOLD_ONLY ? CUSHARE_BUFFER_HOLD_ONLY : 0U) |
        (!buffer->hold && cs_allocation_protection(allocation) == CS_READ_ONLY_REQUIRED
             ? CUSHARE_BUFFER_READ_ONLY
             : 0U);
    cs_monitor *monitor = owners_monitor(buffer);
    if (monitor) {
        cs_monitor_lock(monitor);
        whole.holders = count_holders(buffer);
        cs_monitor_unlock(monitor);
    }
    return cs_info_write(info, &whole, sizeof whole, "cushare_buffer_info");
}

cushare_status cushare_buffer_get_description(cushare_buffer *buffer,
                                              cushare_description *description) {
    CS_TRY(check_handle(buffer));
    cushare_description none = {0};
    const cs_range *range = buffer->hold ? cs_hold_range(buffer->hold) : NULL;
    const cs_description *whole = range            ? &range->description
                                  : buffer->holder ? &buffer->holder->description
                                                   : &buffer->allocation->description;
    bool is_whole = buffer->bytes == (range ? range->bytes : buffer->owner->bytes);
    return cs_info_write(description, is_whole ? &whole->description : &none, sizeof none,
                         "cushare_description");
}

static void describe_allocation(const cs_allocation *allocation, cushare_connection *connection) {
    cs_monitor_lock(allocation->monitor);
    if (allocation->consumer) {
        cs_describe_owner(allocation->consumer, connection);
    } else {
        cs_choice choice;
        cs_segment_best_choice(cs_segments_current(allocation->producer->segments),
                               allocation->context, &choice);
        connection->peer_status =
            cs_producer_has_ended(allocation->producer) ? CUSHARE_END : CUSHARE_OK;
        cs_choice_describe(&choice, connection);
    }
    cs_monitor_unlock(allocation->monitor);
}

cushare_status cushare_buffer_get_connection(cushare_buffer *buffer,
                                             cushare_connection *connection) {
    CS_TRY(check_handle(buffer));
    cushare_connection whole = {.held = cs_access_is_acquired(state_of(buffer)->access)};
    if (buffer->hold) {
        cs_range *range = cs_hold_range(buffer->hold);
        range->kind->describe(range, &whole);
    } else if (buffer->versions) {
        cs_versions_describe(buffer->versions, &whole);
    } else {
        describe_allocation(buffer->allocation, &whole);
    }
    if (buffer->role == CS_BUFFER_HOLD_ONLY) {
        cs_choice_describe(&(cs_choice){0}, &whole);
    }
    return cs_info_write(connection, &whole, sizeof whole, "cushare_connection");
}

static cushare_status find_writer(const cushare_buffer *buffer, cs_producer **producer) {
    CS_TRY(check_has_versions(buffer));
    *producer = buffer->allocation->producer;
    return *producer ? CUSHARE_OK
                     : cs_fail(CUSHARE_INVALID_STATE,
                               "only the creating context knows who holds a buffer");
}

static cushare_status describe_holder(cushare_buffer *buffer, uint32_t index,
                                      cushare_connection *connection) {
    cs_producer *producer = NULL;
    CS_TRY(find_writer(buffer, &producer));
    cs_monitor_lock(producer->monitor);
    cushare_status status = cs_describe_reader(producer, index, connection);
    cs_monitor_unlock(producer->monitor);
    return status;
}

cushare_status cushare_buffer_get_holder(cushare_buffer *buffer, uint32_t index,
                                         cushare_connection *connection) {
    CS_TRY(check_handle(buffer));
    cushare_connection whole = {0};
    CS_TRY(buffer->versions ? cs_versions_describe_holder(buffer->versions, index, &whole)
                            : describe_holder(buffer, index, &whole));
    return cs_info_write(connection, &whole, sizeof whole, "cushare_connection");
}

cushare_status cushare_buffer_evict(cushare_buffer *buffer, uint64_t holder_id) {
    CS_TRY(check_handle(buffer));
    if (buffer->versions) {
        return cs_versions_evict(buffer->versions, holder_id);
    }
    cs_producer *producer = NULL;
    CS_TRY(find_writer(buffer, &producer));
    cs_monitor_lock(producer->monitor);
    cushare_status status = cs_evict_reader(producer, holder_id);
    cs_monitor_unlock(producer->monitor);
    return status;
}

cushare_waitable *cushare_buffer_waitable(cushare_buffer *buffer) {
    return buffer ? state_of(buffer)->waitable : NULL;
}
