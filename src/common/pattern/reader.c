#include "pattern/reader.h"
#include "base/trace.h"

static cs_progress check_frame(cs_waiter *waiter) {
    const cs_reader_wait *wait = waiter->subject;
    if (cs_endpoint_check_open(&wait->reader->endpoint) != CUSHARE_OK) {
        return cs_waiter_end(waiter, CUSHARE_CLOSED);
    }
    return wait->reader->ops->pick(wait->reader, waiter, wait->loan);
}

static cs_progress check_connected(cs_waiter *waiter) {
    cushare_reader *reader = ((const cs_reader_wait *)waiter->subject)->reader;
    return reader->ops->check_connected ? reader->ops->check_connected(reader, waiter) : CS_READY;
}

static void ping(cs_waiter *waiter) {
    cushare_reader *reader = ((const cs_reader_wait *)waiter->subject)->reader;
    reader->ops->ping(reader, waiter->progress);
}

static cs_waiter waiter_for(cs_reader_wait *wait, cs_progress (*check)(cs_waiter *waiter)) {
    return cs_endpoint_waiter(&wait->reader->endpoint, check, ping, wait);
}

cushare_status cs_reader_create(cushare_context *context, const char *name,
                                const cs_attach_options *options, const cs_reader_ops *ops,
                                cushare_reader **reader) {
    cs_endpoint *endpoint = NULL;
    CS_TRY(cs_endpoint_create(ops->size, context, name, NULL, &endpoint));
    cushare_reader *made = CS_CONTAINER(endpoint, cushare_reader, endpoint);
    made->ops = ops;
    made->options = *options;
    made->watched.reader = made;
    cushare_status status =
        cs_endpoint_add_waitable(endpoint, CS_EVENT_FRAME, waiter_for(&made->watched, check_frame));
    if (status == CUSHARE_OK) {
        status = cs_endpoint_add_waitable(endpoint, CS_EVENT_PEER,
                                          waiter_for(&made->watched, check_connected));
    }
    if (status != CUSHARE_OK) {
        cs_endpoint_close(endpoint);
        cs_endpoint_unref(endpoint);
        return status;
    }
    *reader = made;
    return CUSHARE_OK;
}

void cs_reader_close(cushare_reader *reader) {
    cs_endpoint_close(&reader->endpoint);
    reader->ops->close(reader);
    cs_endpoint_unref(&reader->endpoint);
}

cushare_status cs_reader_keep_if_made(cushare_status status, cushare_reader **reader) {
    if (status != CUSHARE_OK) {
        cs_reader_close(*reader);
        *reader = NULL;
    }
    return status;
}

typedef struct receive_call {
    void *stream;
    uint64_t deadline;
    bool extends_batch; /* the caller has not seen the frames that it holds yet */
    bool is_skipped;    /* the pattern did not accept the frame */
} receive_call;

/* With the lock held, and the CUDA context current. */
static cushare_status lend_next(cushare_reader *reader, receive_call *call, cushare_frame **frame) {
    cs_loan loan;
    cs_reader_wait wait = {reader, &loan};
    cs_waiter waiter = waiter_for(&wait, check_frame);
    waiter.is_callers = !call->extends_batch;
    cushare_frame *lent = NULL;
    CS_TRY(cs_frame_prepare(&reader->endpoint, &lent));
    CS_TRACE_BEGIN("wait", reader->endpoint.name, reader->last_sequence + 1);
    cushare_status status = cs_wait(&waiter, call->deadline);
    CS_TRACE_END();
    if (status == CUSHARE_OK) {
        reader->last_sequence = loan.entry.sequence;
        status = cs_frame_lend_received(lent, &loan);
    } else if (status == CUSHARE_TIMEOUT) {
        cs_set_error("no frame of \"%s\" came in time: %s", reader->endpoint.name,
                     reader->ops->explain(reader, waiter.progress).text);
    }
    if (status != CUSHARE_OK) {
        cs_frame_recycle(lent);
        return status;
    }
    call->is_skipped = reader->ops->accept && !reader->ops->accept(reader, lent);
    *frame = lent;
    return CUSHARE_OK;
}

static cushare_status receive_next(cushare_reader *reader, receive_call *call,
                                   cushare_frame **frame) {
    cs_endpoint *endpoint = &reader->endpoint;
    /* The call's reference becomes the frame's. */
    cs_endpoint_ref(endpoint);
    cs_device_guard guard;
    cushare_status status = cs_context_enter(endpoint->context, call->stream, &guard);
    cs_monitor_lock(endpoint->monitor);
    if (status == CUSHARE_OK) {
        status = lend_next(reader, call, frame);
        cs_device_leave(&guard);
    } else if (status == CUSHARE_CUDA && reader->ops->check_for_fault) {
        reader->ops->check_for_fault(reader);
    }
    cs_endpoint_refresh(endpoint);
    cs_monitor_unlock(endpoint->monitor);
    if (status != CUSHARE_OK) {
        cs_endpoint_unref(endpoint);
    }
    return status;
}

static cushare_status receive(cushare_reader *reader, receive_call call, cushare_frame **frame) {
    *frame = NULL;
    cushare_status status = receive_next(reader, &call, frame);
    while (status == CUSHARE_OK && call.is_skipped) {
        /* This keeps the reader alive, even if another thread closes it meanwhile. */
        cs_endpoint_ref(&reader->endpoint);
        (void)cs_frame_release(*frame, call.stream);
        *frame = NULL;
        status = receive_next(reader, &call, frame);
        cs_endpoint_unref(&reader->endpoint);
    }
    return status;
}

cushare_status cs_reader_receive(cushare_reader *reader, void *stream, uint64_t deadline,
                                 cushare_frame **frame) {
    return receive(reader, (receive_call){stream, deadline}, frame);
}

static bool has_frame(cushare_reader *reader) {
    cs_waiter waiter = waiter_for(&reader->watched, check_frame);
    cs_monitor_lock(waiter.monitor);
    bool may_look = !reader->ops->may_look_ahead || reader->ops->may_look_ahead(reader);
    bool is_ready = may_look && check_frame(&waiter) == CS_READY && waiter.outcome == CUSHARE_OK;
    cs_monitor_unlock(waiter.monitor);
    return is_ready;
}

size_t cs_reader_extend_batch(cushare_reader *reader, void *stream, cushare_frame **frames,
                              size_t capacity) {
    size_t count = 0;
    /* It looks before it receives, so that an end or a loss is left for the next call to report. */
    while (count < capacity && has_frame(reader) &&
           receive(reader, (receive_call){stream, 0, true}, &frames[count]) == CUSHARE_OK) {
        count++;
    }
    return count;
}

void cs_reader_get_connection(cushare_reader *reader, cushare_connection *connection) {
    cs_monitor_lock(reader->endpoint.monitor);
    reader->ops->describe(reader, connection);
    connection->held = reader->endpoint.held;
    cs_monitor_unlock(reader->endpoint.monitor);
}
