/* A handle holds a reference on its range, and for a buffer with versions on its membership and its
 * view. It is counted by itself and by each call under way. Its memory is freed once it has also
 * let go of the range, which may wait for the GPU, and its tickets have ended. */
#include "buffer/handle.h"
#include "buffer/report.h"
#include "base/trace.h"
#include "buffer/upkeep.h"
#include "runtime/waitable.h"

#include <stdlib.h>

#define CLOSING_TIMEOUT (10 * CS_SECOND)

typedef struct buffer_state {
    cushare_buffer fixed;
    const cs_import *import; /* a coherent buffer's */
    cs_access access;        /* its `versions` is NULL if the buffer is coherent */
    uint32_t references;
    uint32_t tickets;
    uint32_t opening; /* of those */
    bool is_creator;
    bool is_read_only;
    cs_after_gpu let_go;
} buffer_state;

static buffer_state *state_of(const cushare_buffer *buffer) {
    return CS_CONTAINER(buffer, buffer_state, fixed);
}

/* == Its end == */

static void let_go(buffer_state *self) {
    cs_range *range = self->fixed.range;
    self->fixed.range = NULL;
    range->users--;
    cs_monitor_wake(cs_range_sharing(range)->monitor);
    cs_range_unref(range);
    cs_buffer_count_tickets(&self->fixed, 0, 0);
}

static void let_go_after_gpu(cs_after_gpu *work) {
    buffer_state *self = CS_CONTAINER(work, buffer_state, let_go);
    const cs_sharing *sharing = self->fixed.sharing;
    cs_sharing_lock(sharing);
    let_go(self);
    cs_sharing_unlock(sharing);
}

void cs_buffer_count_tickets(cushare_buffer *buffer, int all, int being_opened) {
    buffer_state *self = state_of(buffer);
    self->tickets += (uint32_t)all;
    self->opening += (uint32_t)being_opened;
    if (self->tickets == 0 && !buffer->range) {
        free(self);
    }
}

static cs_progress check_settled(cs_waiter *waiter) {
    const cs_pages *pages = &((const cs_versions *)waiter->subject)->pages;
    return cs_load32(&pages->writer->author) == pages->member ? cs_write_is_settled(pages)
                                                              : CS_READY;
}

static void ping_self(cs_waiter *waiter) {
    cs_versions_post_upkeep(waiter->subject, 0);
}

static void end_access(cs_access *access, const cs_release *release) {
    cs_versions *versions = access->versions;
    const cs_range *range = versions->range;
    if (access->state == CS_READING) {
        cs_read_end(access, release);
    } else if (access->state == CS_WRITING) {
        cs_write_give_up(access, release);
    } else if (access->may_write && range->is_shared &&
               (range->info.max_copies > 1 || cs_range_has(range, CUSHARE_BUFFER_ANY_WRITER))) {
        /* A writer may exit as soon as it has closed, and its last version must not go with it. */
        cs_waiter waiter = {versions->sharing->context,
                            versions->sharing->monitor,
                            check_settled,
                            ping_self,
                            versions,
                            true};
        cs_wait(&waiter, cushare_now_ns() + CLOSING_TIMEOUT);
    }
    if (access->is_writer) {
        cs_versions_resign(versions);
    }
    if (access->view) {
        cs_view_unref(access->view);
    }
    if (access->id) {
        cs_list_remove(&access->node);
    }
    free(access->spare);
    cs_upkeep_drain(versions);
    cs_versions_unref(versions);
}

/* Whether this context's kernels could otherwise outlast the memory. */
static bool needs_gpu_wait(const buffer_state *self) {
    const cs_range *range = self->fixed.range;
    return self->import && cs_context_on_device(self->fixed.context) &&
           !(cs_range_has(range, CS_RANGE_IN_PLACE) && self->import->is_own);
}

void cs_buffer_ref(cushare_buffer *buffer) {
    state_of(buffer)->references++;
}

bool cs_buffer_unref(cushare_buffer *buffer, const cs_release *release) {
    buffer_state *self = state_of(buffer);
    cs_sharing *sharing = buffer->sharing;
    if (--self->references > 0) {
        return false;
    }
    cs_waitable_destroy(buffer->waitable);
    if (self->access.versions) {
        end_access(&self->access, release);
    }
    bool is_done = !needs_gpu_wait(self);
    if (!is_done) {
        bool is_private = buffer->range->segment->info.policy.traits & CS_TRAIT_PRIVATE;
        self->let_go = (cs_after_gpu){let_go_after_gpu, is_private ? cs_max(buffer->bytes, 1) : 0};
        cs_sharing_unlock(sharing);
        is_done = release->stream != CUSHARE_STREAM_UNKNOWN && cs_stream_is_idle(release->stream);
        if (!is_done) {
            cs_gpu_queue_add(sharing->gpu_queue, &self->let_go, release->stream);
        }
        cs_sharing_lock(sharing);
    }
    if (is_done) {
        let_go(self);
    }
    return true;
}

void cs_buffer_close(cushare_buffer *buffer) {
    buffer_state *self = state_of(buffer);
    self->access.is_closed = true;
    if (self->is_creator && self->import && !cs_range_is_one_of_many(buffer->range)) {
        cs_range_set_home_status(buffer->range, CUSHARE_END);
    }
    cs_monitor_wake(buffer->sharing->monitor);
}

cushare_status cs_buffer_check_open(const cushare_buffer *buffer) {
    return state_of(buffer)->access.is_closed
               ? cs_fail(CUSHARE_CLOSED, "the buffer's handle has been closed")
               : CUSHARE_OK;
}

/* == Who else has it == */

static bool knows_holders(const buffer_state *self) {
    const cs_versions *versions = self->access.versions;
    return cs_range_is_home(self->fixed.range) || (versions && versions->is_writer);
}

static uint32_t count_holders(const buffer_state *self) {
    if (cs_range_is_home(self->fixed.range)) {
        return cs_range_count_holders(self->fixed.range);
    }
    const cs_pages *pages = &self->access.versions->pages;
    uint32_t count = 0;
    for (uint32_t i = 0; i < cs_pages_count(pages); i++) {
        uint32_t member = cs_load32(&pages->home->members[i]);
        count += member != 0 && member != pages->member;
    }
    return count;
}

static cs_progress look_unshared(buffer_state *self, cs_waiter *waiter) {
    cs_versions *versions = self->access.versions;
    cushare_status status = cs_buffer_check_open(&self->fixed);
    if (versions && status == CUSHARE_OK && !cs_range_is_home(self->fixed.range)) {
        cs_versions_arm(versions, waiter, CS_BELL_ROOM);
        status = cs_versions_check(versions);
        status = status == CUSHARE_OK && count_holders(self) > 0
                     ? cs_versions_writer_status(versions)
                     : status;
    }
    if (status != CUSHARE_OK) {
        return cs_waiter_end(waiter, status);
    }
    if (self->fixed.range->users > 1 || count_holders(self) > 0) {
        return CS_IDLE;
    }
    if (self->fixed.range->may_be_in_use) {
        return cs_waiter_end(
            waiter, cs_fail(CUSHARE_PEER_LOST,
                            "the link to a holder or a keeper was lost, so somebody may still be "
                            "using the memory; close the buffer, and do not reuse its memory"));
    }
    /* Reads that closed handles have released may still be running. */
    bool is_read =
        versions && self->access.state != CS_READING && versions->range->info.max_copies == 1;
    return is_read ? cs_copy_left_by(versions->pages.own, 0) : CS_READY;
}

static cs_progress check_unshared(cs_waiter *waiter) {
    return look_unshared(waiter->subject, waiter);
}

cushare_status cs_buffer_wait_unshared(cushare_buffer *buffer, uint64_t deadline) {
    buffer_state *self = state_of(buffer);
    if (!knows_holders(self)) {
        return cs_fail(CUSHARE_INVALID_STATE, "only the creating context knows who holds a buffer");
    }
    cushare_status status = cs_sharing_wait(buffer->sharing, check_unshared, self, deadline);
    if (status == CUSHARE_TIMEOUT) {
        cs_set_error("the buffer is still held by %u other contexts, and by %u handles or tickets; "
                     "close or revoke them, or wait longer",
                     (unsigned)count_holders(self), (unsigned)buffer->range->users - 1);
    }
    return status;
}

/* == Opening == */

static cs_progress check_waitable(cs_waiter *waiter) {
    buffer_state *self = waiter->subject;
    cs_access *access = &self->access;
    waiter->outcome = CUSHARE_OK;
    if (access->view) {
        return (access->is_writer ? cs_write_check_room : cs_read_check_news)(access, waiter);
    }
    if (access->versions) {
        cs_versions_arm(access->versions, waiter, CS_BELL_VERSION);
        return cs_access_check(access) || cs_versions_writer_status(access->versions) ? CS_READY
                                                                                      : CS_IDLE;
    }
    if (self->is_creator) {
        return look_unshared(self, waiter);
    }
    return cs_range_home_status(self->fixed.range) == CUSHARE_OK ? CS_IDLE : CS_READY;
}

static void ping_author(cs_waiter *waiter) {
    cs_versions *versions = ((const buffer_state *)waiter->subject)->access.versions;
    if (versions && waiter->progress == CS_BUSY) {
        cs_versions_ping(versions, CS_PAGE_OF_MEMBER(cs_load32(&versions->pages.writer->author)));
    }
}

bool cs_buffer_must_join(cs_range *range, const cs_handle_options *options) {
    return !cs_range_has(range, CUSHARE_BUFFER_COHERENT) &&
           (options->takes_over || !range->versions ||
            cs_versions_check(range->versions) != CUSHARE_OK);
}

cushare_status cs_buffer_join(cs_range *range, uint32_t member, const cs_handle_options *options) {
    /* Another thread may have joined meanwhile. */
    if (!cs_buffer_must_join(range, options)) {
        cs_versions_leave(range, member);
        return CUSHARE_OK;
    }
    return cs_versions_create(range, member, options->is_creator || options->takes_over,
                              cs_upkeep_run);
}

static cushare_status map_coherent(buffer_state *self, const cs_handle_options *options,
                                   cs_protection protection) {
    cs_range *range = self->fixed.range;
    cs_import_options import =
        cs_range_import_options(range, 0, &options->policy, protection, options->deadline);
    cs_reasons reasons;
    CS_TRY(cs_import_zero_copy(range->segment, &import, &reasons, &self->import));
    if (!self->import) {
        CS_TRY(cs_device_check_health(&self->fixed.context->device));
        cs_import_may_stage(range->segment, &import, &reasons);
        return cs_reasons_fail(&reasons);
    }
    self->fixed.data = self->import->data + range->info.offset + options->offset;
    return CUSHARE_OK;
}

static cushare_status open_view(buffer_state *self, const cs_handle_options *options,
                                cs_protection protection) {
    cs_access *access = &self->access;
    cs_versions *versions = access->versions;
    access->may_write =
        access->is_writer ||
        (cs_range_has(versions->range, CUSHARE_BUFFER_ANY_WRITER) && protection == CS_WRITABLE);
    if (access->may_write) {
        CS_TRY(cs_pages_unprotect(&versions->pages, versions->pages.writer));
    }
    CS_TRY(cs_versions_make_fences(versions, access->is_writer));
    CS_TRY(cs_view_open(versions, &options->policy, protection, options->deadline, &access->view));
    self->fixed.data = access->view->data + options->offset;
    if (versions->range->info.max_copies > 1 && !access->is_writer) {
        access->id = (uint64_t)++versions->readers_made << 32;
        cs_list_append(&versions->readers, &access->node);
    }
    if (options->takes_over) {
        cs_versions_post_upkeep(versions, 0);
    }
    return CUSHARE_OK;
}

static cushare_status map(buffer_state *self, const cs_handle_options *options) {
    cs_range *range = self->fixed.range;
    bool is_written_by_all =
        cs_range_has(range, CUSHARE_BUFFER_COHERENT | CUSHARE_BUFFER_ANY_WRITER);
    cs_protection protection = options->protection == CS_READ_ONLY_PREFERRED && is_written_by_all
                                   ? CS_WRITABLE
                                   : options->protection;
    if (cs_range_has(range, CUSHARE_BUFFER_COHERENT)) {
        return options->is_hold_only ? CUSHARE_OK : map_coherent(self, options, protection);
    }
    self->access.versions = cs_versions_ref(range->versions);
    if (options->name) {
        cs_versions_set_name(range->versions, options->name);
    }
    self->access.is_writer = options->is_creator || options->takes_over;
    if (!options->is_hold_only) {
        return open_view(self, options, protection);
    }
    /* A holder that maps nothing still wants something that outlives the creator. */
    bool needs_mirror = cs_mirror_applies(range) && !range->segment->memory.kind->outlives_owner &&
                        cs_versions_has_writer(range->versions);
    return needs_mirror ? cs_mirror_await(range->versions, CS_MIRROR_WHILE_HERE, options->deadline)
                        : CUSHARE_OK;
}

static cushare_status new_handle(cs_range *range, buffer_state **made) {
    buffer_state *self = *made = calloc(1, sizeof *self);
    if (!self) {
        return cs_fail_memory();
    }
    self->fixed.sharing = cs_range_sharing(range);
    self->fixed.context = self->fixed.sharing->context;
    self->fixed.range = cs_range_ref(range);
    self->references = 1;
    range->users++;
    return CUSHARE_OK;
}

cushare_status cs_buffer_open(cs_range *range, const cs_handle_options *options,
                              cushare_buffer **buffer) {
    buffer_state *self = NULL;
    CS_TRY(new_handle(range, &self));
    self->fixed.offset = options->offset;
    self->fixed.bytes = options->bytes;
    self->is_creator = options->is_creator;
    self->is_read_only = options->protection == CS_READ_ONLY_REQUIRED;
    cs_waiter waiter = {self->fixed.context, cs_range_sharing(range)->monitor, check_waitable,
                        ping_author, self};
    cushare_status status = cs_waitable_create(&waiter, &self->fixed.waitable);
    if (status == CUSHARE_OK) {
        status = map(self, options);
    }
    if (status != CUSHARE_OK) {
        CS_KEEPING_ERROR(cs_buffer_unref(&self->fixed, &(cs_release){CUSHARE_STREAM_UNKNOWN}));
        return status;
    }
    cs_context_add_user(self->fixed.context);
    *buffer = &self->fixed;
    return CUSHARE_OK;
}

cushare_status cs_buffer_keep_mapped(const cushare_buffer *buffer, cushare_buffer **kept) {
    const buffer_state *original = state_of(buffer);
    buffer_state *self = NULL;
    CS_TRY(new_handle(buffer->range, &self));
    self->fixed.bytes = buffer->bytes;
    self->import = original->import;
    if (original->access.view) {
        self->access.versions = cs_versions_ref(original->access.versions);
        self->access.view = cs_view_ref(original->access.view);
    }
    cs_context_add_user(buffer->context);
    *kept = &self->fixed;
    return CUSHARE_OK;
}

/* == Acquiring and releasing == */

static cushare_status check_has_versions(const buffer_state *self) {
    if (!self->import && !self->access.view) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "the handle is hold-only; open the buffer without that flag");
    }
    return self->import
               ? cs_fail(CUSHARE_INVALID_STATE,
                         "a coherent buffer has no acquire or release; use its memory directly")
               : CUSHARE_OK;
}

cushare_status cs_buffer_note_failure(cushare_buffer *buffer, cushare_status status) {
    cs_versions *versions = state_of(buffer)->access.versions;
    if (status == CUSHARE_CUDA && versions) {
        CS_KEEPING_ERROR(cs_upkeep_check_health(versions));
    }
    return status;
}

/* The waitable's check may set a message of its own, so that of a failure is kept from it. */
static cushare_status end_change(buffer_state *self, cs_access_state state, cushare_status status) {
    cs_failure cause;
    cause.status = CUSHARE_OK;
    cs_failure_keep(&cause, status);
    self->access.state = state;
    cs_waitable_refresh(self->fixed.waitable);
    return cs_failure_raise(&cause);
}

cushare_status cs_buffer_acquire(cushare_buffer *buffer, cushare_access kind, uint64_t min_version,
                                 uint64_t deadline) {
    buffer_state *self = state_of(buffer);
    cs_access *access = &self->access;
    CS_TRY(check_has_versions(self));
    if (access->state != CS_UNACQUIRED) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "the handle is acquired already; release it first, or open a second handle");
    }
    if (kind != CUSHARE_ACCESS_READ && !access->may_write) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       cs_range_has(buffer->range, CUSHARE_BUFFER_ANY_WRITER)
                           ? "the handle is read-only; open the buffer without that flag"
                           : "only the handle that created a buffer may write it, or one that was "
                             "opened with CUSHARE_BUFFER_TAKE_OVER; make it with "
                             "CUSHARE_BUFFER_ANY_WRITER, or coherent, if every holder is to write");
    }
    if (!access->spare && !(access->spare = malloc(sizeof *access->spare))) {
        return cs_fail_memory();
    }
    access->state = CS_CHANGING;
    CS_TRACE_BEGIN(
        kind == CUSHARE_ACCESS_READ ? "wait" : "acquire", access->versions->name,
        cs_max(min_version, CS_VERSION_OF(cs_load64(&access->versions->pages.writer->newest)) +
                                (kind != CUSHARE_ACCESS_READ)));
    cushare_status status =
        kind == CUSHARE_ACCESS_READ
            ? cs_read_begin(access, min_version, deadline)
            : cs_write_acquire(access, kind == CUSHARE_ACCESS_WRITE, min_version, deadline);
    CS_TRACE_END();
    cs_access_state acquired = kind == CUSHARE_ACCESS_READ ? CS_READING : CS_WRITING;
    return end_change(self, status == CUSHARE_OK ? acquired : CS_UNACQUIRED, status);
}

cushare_status cs_buffer_release(cushare_buffer *buffer, const cs_release *release) {
    buffer_state *self = state_of(buffer);
    cs_access *access = &self->access;
    CS_TRY(check_has_versions(self));
    if (access->state == CS_READING) {
        access->state = CS_CHANGING;
        CS_TRACE_BEGIN("release", access->versions->name, CS_VERSION_OF(access->placed));
        cushare_status status = cs_read_end(access, release);
        CS_TRACE_END();
        return end_change(self, CS_UNACQUIRED, status);
    }
    if (access->state != CS_WRITING) {
        return cs_fail(CUSHARE_INVALID_STATE, "the handle is not acquired; acquire it first");
    }
    if (release->stream == CUSHARE_STREAM_UNKNOWN) {
        return end_change(self, CS_WRITING,
                          release->status != CUSHARE_OK
                              ? release->status
                              : cs_fail(CUSHARE_INVALID_ARGUMENT,
                                        "a write is released on the stream that did it, not on "
                                        "CUSHARE_STREAM_UNKNOWN"));
    }
    access->state = CS_CHANGING;
    CS_TRACE_BEGIN("publish", access->versions->name, CS_VERSION_OF(access->placed));
    cushare_status status = cs_write_release(access, release->stream);
    CS_TRACE_END();
    return end_change(self, status == CUSHARE_OK ? CS_UNACQUIRED : CS_WRITING, status);
}

cushare_status cs_buffer_discard(cushare_buffer *buffer, const cs_release *release) {
    buffer_state *self = state_of(buffer);
    CS_TRY(check_has_versions(self));
    if (self->access.state != CS_WRITING) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "the handle is not being written; end a read with cushare_buffer_release");
    }
    self->access.state = CS_CHANGING;
    return end_change(self, CS_UNACQUIRED, cs_write_give_up(&self->access, release));
}

bool cs_buffer_is_reading(const cushare_buffer *buffer) {
    return state_of(buffer)->access.state == CS_READING;
}

/* == Sharing == */

cushare_status cs_buffer_check_shareable(const cushare_buffer *buffer) {
    const cs_range *range = buffer->range;
    const cs_versions *versions = state_of(buffer)->access.versions;
    CS_TRY(cs_buffer_check_open(buffer));
    if (range->segment->info.policy.traits & CS_TRAIT_PRIVATE) {
        return cs_fail(CUSHARE_NOT_SHAREABLE,
                       "the range is of a private pool; use a pool without that flag");
    }
    if (range->info.max_copies > 1 && !range->is_shared &&
        cs_version_look(&versions->pages, cs_version_newest(&versions->pages)) == CS_VERSION_LOST) {
        return cs_fail(CUSHARE_INCOMPLETE, "a write was discarded before the buffer was shared, "
                                           "while it had only one copy; write it again");
    }
    return CUSHARE_OK;
}

bool cs_buffer_has_durable_names(const cushare_buffer *buffer) {
    const buffer_state *self = state_of(buffer);
    return cs_range_has(buffer->range, CUSHARE_BUFFER_DURABLE) &&
           (self->is_creator || self->access.is_writer);
}

cushare_status cs_buffer_secure(cushare_buffer *buffer, uint32_t ticket_flags, uint64_t deadline) {
    const cs_access *access = &state_of(buffer)->access;
    return access->versions
               ? cs_upkeep_secure(access->versions, access->view, ticket_flags, deadline)
               : CUSHARE_OK;
}

/* == Reports == */

void cs_buffer_get_info(const cushare_buffer *buffer, cushare_buffer_info *info) {
    const buffer_state *self = state_of(buffer);
    const cs_range *range = buffer->range;
    cs_versions *versions = self->access.versions;
    info->id = cs_range_public_id(range);
    info->offset = cs_range_public_offset(range) + buffer->offset;
    if (versions) {
        versions->pages.is_home_gone = cs_range_home_status(range) != CUSHARE_OK;
        info->version =
            CS_VERSION_OF(self->access.state == CS_READING ? self->access.placed
                                                           : cs_version_newest(&versions->pages));
    } else {
        info->version = cs_range_has(range, CS_RANGE_EXPORTED);
    }
    info->flags = (range->info.flags &
                   (CUSHARE_BUFFER_COHERENT | CUSHARE_BUFFER_DURABLE | CUSHARE_BUFFER_ANY_WRITER)) |
                  (self->import || self->access.view ? 0U : CUSHARE_BUFFER_HOLD_ONLY) |
                  (self->is_read_only ? CUSHARE_BUFFER_READ_ONLY : 0U);
    info->holders = knows_holders(self) ? count_holders(self) : 0;
    /* A ticket that is being opened counts among the holders. */
    info->tickets = self->tickets - self->opening;
    info->copies = cs_range_count_copies(range);
    info->max_copies = range->info.max_copies;
}

static void describe_writer(cs_versions *versions, cushare_connection *connection) {
    const cs_pages *pages = &versions->pages;
    cushare_status own = cs_versions_check(versions);
    uint32_t writer = cs_load32(&pages->home->writer);
    connection->id = pages->member >> CS_MEMBER_PAGE_BITS;
    connection->peer_status = own == CUSHARE_EVICTED ? own : cs_versions_writer_status(versions);
    if (connection->peer_status == CUSHARE_OK && !writer) {
        connection->peer_status = CUSHARE_END;
    } else if (connection->peer_status == CUSHARE_OK &&
               cs_versions_is_silent(versions, CS_PAGE_OF_MEMBER(writer))) {
        connection->peer_status = CUSHARE_TIMEOUT;
    }
    if (writer && writer != pages->member) {
        cs_report_program(pages, CS_PAGE_OF_MEMBER(writer), connection->peer_program);
    }
    if (cs_range_has(versions->range, CUSHARE_BUFFER_DURABLE)) {
        connection->peer_pid = writer && writer != pages->member
                                   ? cs_member_pid_at(pages, CS_PAGE_OF_MEMBER(writer))
                                   : 0;
    }
}

void cs_buffer_describe(const cushare_buffer *buffer, cushare_connection *connection) {
    const buffer_state *self = state_of(buffer);
    const cs_range *range = buffer->range;
    cushare_status home = cs_range_home_status(range);
    connection->peer_pid = range->held.source ? cs_remote_pid(range->held.source) : 0;
    connection->peer_status = home == CUSHARE_OK || home == CUSHARE_END ? home : CUSHARE_PEER_LOST;
    connection->held = self->access.state >= CS_READING;
    if (self->access.versions) {
        describe_writer(self->access.versions, connection);
        connection->peer_status =
            self->access.is_evicted ? CUSHARE_EVICTED : connection->peer_status;
    }
    if (self->access.view) {
        cs_view_describe(self->access.view, connection);
    } else {
        cs_choice_describe(self->import ? &self->import->choice : &(cs_choice){0}, connection);
    }
    if (self->access.view && self->access.versions && self->access.versions->pages.member) {
        const cs_pages *pages = &self->access.versions->pages;
        cs_report_progress(pages, CS_PAGE_OF_MEMBER(pages->member), connection);
    }
}

cushare_status cs_buffer_get_writers_versions(const cushare_buffer *buffer,
                                              cs_versions **versions) {
    const buffer_state *self = state_of(buffer);
    CS_TRY(check_has_versions(self));
    *versions = self->access.versions;
    return (*versions)->is_writer ? CUSHARE_OK
                                  : cs_fail(CUSHARE_INVALID_STATE,
                                            "only the creating context knows who holds a buffer");
}
