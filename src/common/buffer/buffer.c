/* A buffer handle's life, and what it reports. */
#include "buffer/buffer.h"
#include "base/options.h"

#include <stdlib.h>

cushare_status cs_buffer_allocate(cushare_context *context, cushare_buffer **buffer) {
    cushare_buffer *made = calloc(1, sizeof *made);
    *buffer = made;
    if (!made) {
        return cs_fail_memory();
    }
    cs_context_add_user(context);
    made->context = context;
    made->references = 1;
    cs_list_init(&made->names);
    cs_job_init(&made->release_job, cs_buffer_end_unfenced_reads);
    return CUSHARE_OK;
}

void cs_buffer_discard(cushare_buffer *buffer) {
    if (buffer) {
        cushare_context *context = buffer->context;
        free(buffer);
        cs_context_remove_user(context);
    }
}

void cs_buffer_bind(cushare_buffer *buffer, cs_holding *holding) {
    buffer->holding = holding;
    cs_waiter pattern = cs_buffer_waitable_pattern(buffer);
    cs_waitable_init(&buffer->waitable, &pattern);
}

cushare_status cs_buffer_begin_call(cushare_buffer *buffer) {
    CS_TRY(cs_context_check(buffer ? buffer->context : NULL));
    cs_add32(&buffer->references, 1);
    return CUSHARE_OK;
}

void cs_buffer_unref(cushare_buffer *buffer) {
    if (cs_add32(&buffer->references, -1) != 0) {
        return;
    }
    if (buffer->state == CS_READING) {
        /* This takes a new reference, and comes back here when the GPU is done. */
        buffer->state = CS_UNACQUIRED;
        cs_buffer_end_read_later(buffer);
        return;
    }
    if (buffer->state == CS_WRITING) {
        cs_monitor_lock(buffer->holding->publisher->monitor);
        buffer->holding->publisher->has_unfenced_work = true;
        cs_monitor_unlock(buffer->holding->publisher->monitor);
    }
    cs_holding_unref(buffer->holding);
    cs_buffer_discard(buffer);
}

cushare_status cs_buffer_check_open(const cushare_buffer *buffer) {
    return cs_load32(&buffer->is_closed)
               ? cs_fail(CUSHARE_CLOSED, "the buffer's handle has been closed")
               : CUSHARE_OK;
}

void cushare_buffer_close(cushare_buffer *buffer) {
    if (!buffer || cs_context_is_inherited(buffer->context)) {
        return;
    }
    cs_holding *holding = buffer->holding;
    cs_store32(&buffer->is_closed, 1);
    cs_buffer_close_names(buffer);
    cs_waitable_close(&buffer->waitable);
    if (buffer->is_creator) {
        cs_monitor_lock(holding->publisher->monitor);
        cs_publisher_end(holding->publisher);
        cs_monitor_unlock(holding->publisher->monitor);
    }
    cs_monitor_wake_unlocked(cs_holding_monitor(holding));
    if (holding->publisher && cs_load32(&buffer->state) == CS_CHANGING) {
        uv_mutex_lock(&holding->joining);
        if (holding->own_reader) {
            cs_monitor_wake_unlocked(holding->own_reader->monitor);
        }
        uv_mutex_unlock(&holding->joining);
    }
    cs_buffer_unref(buffer);
}

void *cushare_buffer_data(const cushare_buffer *buffer) {
    if (!buffer || cs_context_check(buffer->context) != CUSHARE_OK || buffer->is_hold_only) {
        return NULL;
    }
    return buffer->holding->data + buffer->offset;
}

uint64_t cushare_buffer_bytes(const cushare_buffer *buffer) {
    return buffer ? buffer->bytes : 0;
}

cushare_status cushare_buffer_get_info(cushare_buffer *buffer, cushare_buffer_info *info) {
    CS_TRY(cs_context_check(buffer ? buffer->context : NULL));
    const cs_holding *holding = buffer->holding;
    cushare_buffer_info whole = {.id = holding->id, .offset = buffer->offset};
    whole.version = cs_version_of(cs_load32(&buffer->state) == CS_READING
                                      ? cs_load64(&buffer->acquired_sequence)
                                      : cs_load64(&cs_holding_page(holding)->head));
    whole.flags = (cs_holding_has(holding, CS_TRAIT_COHERENT) ? CUSHARE_BUFFER_COHERENT : 0U) |
                  (buffer->is_hold_only ? CUSHARE_BUFFER_HOLD_ONLY : 0U);
    if (holding->publisher) {
        cs_monitor_lock(holding->publisher->monitor);
        whole.holders = cs_publisher_count_holders(holding->publisher);
        cs_monitor_unlock(holding->publisher->monitor);
    }
    return cs_info_write(info, &whole, sizeof whole, "cushare_buffer_info");
}

cushare_status cushare_buffer_get_description(cushare_buffer *buffer,
                                              cushare_description *description) {
    CS_TRY(cs_context_check(buffer ? buffer->context : NULL));
    cushare_description none = {0};
    bool is_whole = buffer->bytes == buffer->holding->origin->bytes;
    return cs_info_write(description, is_whole ? &buffer->holding->notes.description : &none,
                         sizeof none, "cushare_description");
}

cushare_status cushare_buffer_get_connection(cushare_buffer *buffer,
                                             cushare_connection *connection) {
    CS_TRY(cs_context_check(buffer ? buffer->context : NULL));
    const cs_holding *holding = buffer->holding;
    cushare_connection known = {.held = cs_load32(&buffer->state) >= CS_READING};
    cs_contact contact = {.doorbell = CS_NO_HANDLE};
    cs_monitor_lock(cs_holding_monitor(holding));
    if (holding->subscriber) {
        contact = holding->subscriber->contact;
        known.peer_status = cs_subscriber_owner_status(holding->subscriber);
    } else {
        cs_publisher_own_choice(holding->publisher, &contact.choice);
        known.peer_status = holding->publisher->has_ended ? CUSHARE_END : CUSHARE_OK;
    }
    if (buffer->is_hold_only) {
        contact.choice.transport = CUSHARE_TRANSPORT_NONE;
    }
    cushare_status status = cs_contact_report(&contact, &known, connection);
    cs_monitor_unlock(cs_holding_monitor(holding));
    return status;
}

cushare_waitable *cushare_buffer_waitable(cushare_buffer *buffer) {
    return buffer ? &buffer->waitable : NULL;
}

static cs_progress check_unshared(cs_waiter *waiter) {
    const cushare_buffer *buffer = waiter->subject;
    const cs_holding *holding = buffer->holding;
    if (cs_buffer_check_open(buffer) != CUSHARE_OK) {
        return cs_waiter_end(waiter, CUSHARE_CLOSED);
    }
    if (cs_load32(&holding->references) > 1 || cs_publisher_count_holders(holding->publisher) > 0) {
        return CS_IDLE;
    }
    return cs_load32(&buffer->state) == CS_READING
               ? CS_READY
               : cs_ring_unclaimed(&holding->publisher->ring, 0);
}

cushare_status cushare_buffer_wait_unshared(cushare_buffer *buffer, int64_t timeout_ms) {
    CS_TRY(cs_buffer_begin_call(buffer));
    cs_publisher *publisher = buffer->holding->publisher;
    cushare_status status;
    if (publisher) {
        cs_waiter waiter = {.context = buffer->context,
                            .monitor = publisher->monitor,
                            .check = check_unshared,
                            .subject = buffer};
        cs_monitor_lock(waiter.monitor);
        status = cs_wait_for(&waiter, timeout_ms);
        if (status == CUSHARE_TIMEOUT) {
            cs_set_error(
                "the buffer is still held by %u other contexts, and by %u handles or tickets "
                "here; close or revoke them, or wait longer",
                (unsigned)cs_publisher_count_holders(publisher),
                (unsigned)cs_load32(&buffer->holding->references) - 1);
        }
        cs_monitor_unlock(waiter.monitor);
    } else {
        status =
            cs_fail(CUSHARE_INVALID_STATE, "only the creating context knows who holds a buffer");
    }
    cs_buffer_unref(buffer);
    return status;
}
