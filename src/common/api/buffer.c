/* Using a buffer's handle. */
#include "api/buffer.h"
#include "base/options.h"
#include "buffer/upkeep.h"
#include "runtime/waitable.h"

cushare_status cs_directory_call_begin(cushare_context *context, cs_directory_call *call) {
    CS_TRY(cs_directory_get(context, &call->directory));
    CS_TRY(cs_device_enter(&context->device, &call->guard));
    cs_context_add_user(context);
    cs_sharing_lock(&call->directory->sharing);
    return CUSHARE_OK;
}

cushare_status cs_directory_call_end(cs_directory_call *call, cushare_status status) {
    cs_sharing_unlock(&call->directory->sharing);
    cs_device_leave(&call->guard);
    cs_context_remove_user(call->directory->sharing.context);
    return status;
}

static cushare_status check_handle(const cushare_buffer *buffer) {
    return cs_context_check(buffer ? buffer->context : NULL);
}

static void lock_and_ref(cushare_buffer *buffer) {
    cs_sharing_lock(buffer->sharing);
    cs_buffer_ref(buffer);
}

/* The CUDA context must outlast the guard, so that is left before the context's user goes. */
static cushare_status unref_and_unlock(cushare_buffer *buffer, const cs_release *release,
                                       cs_device_guard *guard, cushare_status status) {
    cs_sharing *sharing = buffer->sharing;
    bool has_gone = cs_buffer_unref(buffer, release);
    cs_sharing_unlock(sharing);
    cs_device_leave(guard);
    if (has_gone) {
        cs_context_remove_user(sharing->context);
    }
    return status;
}

cushare_status cs_buffer_call_begin(cushare_buffer *buffer, cs_device_guard *guard) {
    CS_TRY(check_handle(buffer));
    CS_TRY(cs_device_enter(&buffer->context->device, guard));
    lock_and_ref(buffer);
    return CUSHARE_OK;
}

cushare_status cs_buffer_call_end(cushare_buffer *buffer, cs_device_guard *guard,
                                  cushare_status status) {
    return unref_and_unlock(buffer, &(cs_release){CUSHARE_STREAM_UNKNOWN}, guard, status);
}

cushare_status cushare_buffer_close_after(cushare_buffer *buffer, cushare_stream stream) {
    if (!buffer) {
        return CUSHARE_OK;
    }
    cs_release release;
    CS_TRY(check_handle(buffer));
    CS_TRY(cs_release_begin(buffer->context, stream, &release));
    cushare_status status = release.status;
    if (buffer->waitable) {
        cs_waitable_close(buffer->waitable);
    }
    cs_sharing_lock(buffer->sharing);
    if (cs_buffer_is_reading(buffer)) {
        status = cs_buffer_release(buffer, &release);
    }
    cs_buffer_close(buffer);
    cs_names_withdraw(&cs_directory_of(buffer->sharing)->names, buffer);
    return unref_and_unlock(buffer, &release, &release.guard, status);
}

void cushare_buffer_close(cushare_buffer *buffer) {
    if (buffer && !cs_context_is_inherited(buffer->context)) {
        /* A program that is cleaning up after a failure still has that failure's message. */
        cs_failure cause = {CUSHARE_OK, ""};
        cs_failure_keep(&cause, CUSHARE_CLOSED);
        cushare_buffer_close_after(buffer, CUSHARE_STREAM_UNKNOWN);
        cs_failure_raise(&cause);
    }
}

void *cushare_buffer_data(const cushare_buffer *buffer) {
    return buffer && check_handle(buffer) == CUSHARE_OK ? buffer->data : NULL;
}

uint64_t cushare_buffer_bytes(const cushare_buffer *buffer) {
    return buffer ? buffer->bytes : 0;
}

cushare_waitable *cushare_buffer_waitable(cushare_buffer *buffer) {
    return buffer ? buffer->waitable : NULL;
}

cushare_status cushare_buffer_acquire(cushare_buffer *buffer, cushare_access access,
                                      uint64_t min_version, cushare_stream stream,
                                      int64_t timeout_ms) {
    CS_TRY(check_handle(buffer));
    if (access != CUSHARE_ACCESS_READ && access != CUSHARE_ACCESS_WRITE &&
        access != CUSHARE_ACCESS_OVERWRITE) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT, "access is %d; use a CUSHARE_ACCESS_ constant",
                       (int)access);
    }
    cs_device_guard guard = {0};
    cushare_status status = cs_context_enter(buffer->context, stream, &guard);
    lock_and_ref(buffer);
    if (status == CUSHARE_OK) {
        status = cs_buffer_acquire(buffer, access, min_version, cs_deadline(timeout_ms));
    } else {
        guard = (cs_device_guard){0};
    }
    return cs_buffer_call_end(buffer, &guard, cs_buffer_note_failure(buffer, status));
}

static cushare_status end_access(cushare_buffer *buffer, void *stream,
                                 cushare_status (*end)(cushare_buffer *, const cs_release *)) {
    cs_release release;
    CS_TRY(check_handle(buffer));
    CS_TRY(cs_release_begin(buffer->context, stream, &release));
    lock_and_ref(buffer);
    return cs_buffer_call_end(buffer, &release.guard,
                              cs_buffer_note_failure(buffer, end(buffer, &release)));
}

cushare_status cushare_buffer_release(cushare_buffer *buffer, cushare_stream stream) {
    return end_access(buffer, stream, cs_buffer_release);
}

cushare_status cushare_buffer_discard(cushare_buffer *buffer, cushare_stream stream) {
    return end_access(buffer, stream, cs_buffer_discard);
}

cushare_status cushare_buffer_wait_unshared(cushare_buffer *buffer, int64_t timeout_ms) {
    uint64_t deadline = cs_deadline(timeout_ms);
    CS_TRY(check_handle(buffer));
    lock_and_ref(buffer);
    cushare_status status = cs_buffer_wait_unshared(buffer, deadline);
    /* The caller is about to free its memory, so no name may lead to it any more. */
    if (status == CUSHARE_OK && cs_range_has(buffer->range, CS_RANGE_IN_PLACE) &&
        cs_names_withdraw(&cs_directory_of(buffer->sharing)->names, buffer)) {
        status = cs_buffer_wait_unshared(buffer, deadline);
    }
    return cs_buffer_call_end(buffer, &(cs_device_guard){0}, status);
}

cushare_status cushare_buffer_get_info(cushare_buffer *buffer, cushare_buffer_info *info) {
    cushare_buffer_info whole = {0};
    CS_TRY(check_handle(buffer));
    cs_sharing_lock(buffer->sharing);
    cs_buffer_get_info(buffer, &whole);
    cs_sharing_unlock(buffer->sharing);
    return cs_info_write(info, &whole, sizeof whole, "cushare_buffer_info");
}

cushare_status cushare_buffer_get_description(cushare_buffer *buffer,
                                              cushare_description *description) {
    CS_TRY(check_handle(buffer));
    const cushare_description none = {0};
    bool is_whole = buffer->bytes == buffer->range->info.bytes;
    return cs_info_write(description, is_whole ? &buffer->range->description.description : &none,
                         sizeof none, "cushare_description");
}

cushare_status cushare_buffer_get_connection(cushare_buffer *buffer,
                                             cushare_connection *connection) {
    cushare_connection whole = {0};
    CS_TRY(check_handle(buffer));
    cs_sharing_lock(buffer->sharing);
    cs_buffer_describe(buffer, &whole);
    cs_sharing_unlock(buffer->sharing);
    return cs_info_write(connection, &whole, sizeof whole, "cushare_connection");
}

cushare_status cushare_buffer_get_holder(cushare_buffer *buffer, uint32_t index,
                                         cushare_connection *connection) {
    cushare_connection whole = {0};
    cs_versions *versions = NULL;
    CS_TRY(check_handle(buffer));
    cs_sharing_lock(buffer->sharing);
    cushare_status status = cs_buffer_get_writers_versions(buffer, &versions);
    if (status == CUSHARE_OK) {
        status = cs_upkeep_describe_reader(versions, index, &whole);
    }
    cs_sharing_unlock(buffer->sharing);
    CS_TRY(status);
    return cs_info_write(connection, &whole, sizeof whole, "cushare_connection");
}

cushare_status cushare_buffer_evict(cushare_buffer *buffer, uint64_t holder_id) {
    cs_versions *versions = NULL;
    CS_TRY(check_handle(buffer));
    cs_sharing_lock(buffer->sharing);
    cushare_status status = cs_buffer_get_writers_versions(buffer, &versions);
    if (status == CUSHARE_OK) {
        status = cs_upkeep_evict(versions, holder_id);
    }
    cs_sharing_unlock(buffer->sharing);
    return status;
}
