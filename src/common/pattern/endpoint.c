#include "pattern/endpoint.h"
#include "base/text.h"

#include <stdlib.h>

cushare_status cs_endpoint_create(size_t size, cushare_context *context, const char *name,
                                  cs_monitor *monitor, cs_endpoint **endpoint) {
    cs_endpoint *made = calloc(1, size);
    if (!made) {
        return cs_fail_memory();
    }
    made->monitor = monitor ? cs_monitor_ref(monitor) : NULL;
    cushare_status status = monitor ? CUSHARE_OK : cs_monitor_create(&made->monitor);
    if (status != CUSHARE_OK) {
        free(made);
        return status;
    }
    cs_context_add_user(context);
    made->context = context;
    cs_text_copy(made->name, sizeof made->name, name);
    made->references = 1;
    cs_list_init(&made->spare_frames);
    *endpoint = made;
    return CUSHARE_OK;
}

cushare_status cs_endpoint_add_waitable(cs_endpoint *endpoint, cs_event event, cs_waiter waiter) {
    waiter.context = endpoint->context;
    waiter.monitor = endpoint->monitor;
    return cs_waitable_create(&waiter, &endpoint->waitables[event]);
}

static void each_waitable(const cs_endpoint *endpoint, void (*act)(cushare_waitable *waitable)) {
    for (int event = 0; event < CS_EVENT_COUNT; event++) {
        if (endpoint->waitables[event]) {
            act(endpoint->waitables[event]);
        }
    }
}

void cs_endpoint_refresh(cs_endpoint *endpoint) {
    if (cs_load32(&cs_has_pollables)) {
        each_waitable(endpoint, cs_waitable_refresh);
    }
}

void cs_endpoint_ref(cs_endpoint *endpoint) {
    cs_add32(&endpoint->references, 1);
}

void cs_endpoint_unref(cs_endpoint *endpoint) {
    if (cs_add32(&endpoint->references, -1) != 0) {
        return;
    }
    CS_ASSERT(endpoint->held == 0);
    CS_LIST_EACH(node, &endpoint->spare_frames) {
        cushare_frame *frame = CS_CONTAINER(node, cushare_frame, node);
        cs_description_free(&frame->description);
        free(frame);
    }
    cushare_context *context = endpoint->context;
    each_waitable(endpoint, cs_waitable_destroy);
    if (endpoint->destroy) {
        endpoint->destroy(endpoint);
    }
    cs_monitor_unref(endpoint->monitor);
    free(endpoint);
    cs_context_remove_user(context);
}

void cs_endpoint_close(cs_endpoint *endpoint) {
    each_waitable(endpoint, cs_waitable_close);
    cs_monitor_lock(endpoint->monitor);
    endpoint->is_closed = true;
    cs_monitor_wake(endpoint->monitor);
    cs_monitor_unlock(endpoint->monitor);
}

cushare_status cs_endpoint_check_open(const cs_endpoint *endpoint) {
    if (endpoint->is_closed) {
        return cs_fail(CUSHARE_CLOSED, "this end of \"%s\" has been closed", endpoint->name);
    }
    return CUSHARE_OK;
}

cushare_status cs_frame_prepare(cs_endpoint *endpoint, cushare_frame **frame) {
    cs_list *node = cs_list_pop(&endpoint->spare_frames);
    *frame = node ? CS_CONTAINER(node, cushare_frame, node) : calloc(1, sizeof **frame);
    if (!*frame) {
        return cs_fail_memory();
    }
    cs_list_init(&(*frame)->node);
    (*frame)->endpoint = endpoint;
    cs_description_clear(&(*frame)->description);
    return CUSHARE_OK;
}

void cs_frame_recycle(cushare_frame *frame) {
    frame->endpoint->held -= frame->is_on_loan;
    frame->is_on_loan = false;
    cs_list_remove(&frame->node);
    cs_list_append(&frame->endpoint->spare_frames, &frame->node);
}
