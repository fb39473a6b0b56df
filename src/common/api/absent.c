/* Temporary stand-ins for the buffer functions, until the new buffer core replaces this file. */
#include "base/status.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

cushare_status cushare_buffer_create(cushare_context *context, uint64_t bytes,
                                     const cushare_buffer_options *options,
                                     cushare_buffer **buffer) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_buffer_export(cushare_context *context, void *data, uint64_t bytes,
                                     cushare_export_mode mode,
                                     const cushare_buffer_options *options, cushare_stream stream,
                                     cushare_buffer **buffer) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_buffer_open(cushare_context *context, const char *name,
                                   const cushare_open_options *options, int64_t timeout_ms,
                                   cushare_buffer **buffer) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_buffer_open_ticket(cushare_context *context, const char *ticket,
                                          const cushare_open_options *options, int64_t timeout_ms,
                                          cushare_buffer **buffer) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

void cushare_buffer_close(cushare_buffer *buffer) {}

cushare_status cushare_buffer_close_after(cushare_buffer *buffer, cushare_stream stream) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

void *cushare_buffer_data(const cushare_buffer *buffer) {
    return 0;
}

uint64_t cushare_buffer_bytes(const cushare_buffer *buffer) {
    return 0;
}

cushare_status cushare_buffer_acquire(cushare_buffer *buffer, cushare_access access,
                                      uint64_t min_version, cushare_stream stream,
                                      int64_t timeout_ms) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_buffer_release(cushare_buffer *buffer, cushare_stream stream) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_buffer_discard(cushare_buffer *buffer, cushare_stream stream) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_buffer_wait_unshared(cushare_buffer *buffer, int64_t timeout_ms) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_buffer_get_info(cushare_buffer *buffer, cushare_buffer_info *info) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_buffer_get_description(cushare_buffer *buffer,
                                              cushare_description *description) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_buffer_get_connection(cushare_buffer *buffer,
                                             cushare_connection *connection) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_buffer_get_holder(cushare_buffer *buffer, uint32_t index,
                                         cushare_connection *connection) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_buffer_evict(cushare_buffer *buffer, uint64_t holder_id) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_pool_create(cushare_context *context, const cushare_pool_options *options,
                                   cushare_pool **pool) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

void cushare_pool_close(cushare_pool *pool) {}

cushare_status cushare_pool_allocate(cushare_pool *pool, uint64_t bytes,
                                     const cushare_buffer_options *options, int64_t timeout_ms,
                                     cushare_buffer **buffer) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_pool_get_info(cushare_pool *pool, cushare_pool_info *info) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_buffer_export_range(cushare_context *context, void *data, uint64_t bytes,
                                           const cushare_buffer_options *options,
                                           cushare_buffer **buffer) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_buffer_share(cushare_buffer *buffer, const char *name) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_buffer_remove(cushare_context *context, const char *name,
                                     int64_t timeout_ms) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_buffer_share_ticket(cushare_buffer *buffer,
                                           const cushare_ticket_options *options,
                                           int64_t timeout_ms, char ticket[CUSHARE_TICKET_BYTES]) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_ticket_info(const char *ticket, cushare_ticket_details *details) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_ticket_revoke(cushare_context *context, const char *ticket,
                                     int64_t timeout_ms) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_keeper_start(cushare_context *context, const char *name) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_keeper_revoke_group(cushare_context *context, const char *keeper,
                                           uint64_t group, int64_t timeout_ms) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_status cushare_keeper_wait_idle(cushare_context *context, uint64_t idle_ms,
                                        int64_t timeout_ms) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}

cushare_waitable *cushare_buffer_waitable(cushare_buffer *buffer) {
    return 0;
}

cushare_status cushare_buffer_keep_mapped(cushare_buffer *buffer, cushare_mapping **mapping) {
    return cs_fail(CUSHARE_INVALID_STATE, "this build has no buffers");
}
