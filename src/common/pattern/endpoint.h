/* What a writer, a reader and a client have in common. Each of their structs starts with an
 * endpoint, and is freed with it. An endpoint is a user of its context. */
#ifndef CS_ENDPOINT_H
#define CS_ENDPOINT_H

#include "ring/consumer.h"
#include "ring/producer.h"
#include "runtime/waitable.h"
#include "wire/description.h"

/* How long a close waits for readers to import the ring, and for the GPU. */
#define CS_CLOSING_IMPORTS_MS 1000
#define CS_CLOSING_FLUSH_MS 10000

/* What an endpoint can be waited on for. */
typedef enum cs_event {
    CS_EVENT_FRAME, /* a free slot, or a frame */
    CS_EVENT_PEER,  /* readers, or a writer */
    CS_EVENT_DRAINED,
    CS_EVENT_DEMAND,
    CS_EVENT_COUNT
} cs_event;

typedef struct cs_endpoint {
    cushare_context *context;
    cs_monitor *monitor;
    cushare_waitable *waitables[CS_EVENT_COUNT]; /* NULL where there is no such event */
    char name[CUSHARE_MAX_NAME_BYTES + 1];
    /* Optional. It frees what the rest of the struct owns, after the last reference. */
    void (*destroy)(struct cs_endpoint *endpoint);
    uint32_t references;

    /* The rest is under the monitor's lock. */
    cs_list spare_frames;
    uint32_t held; /* frames on loan */
    bool is_closed;
} cs_endpoint;

/* Runs with no lock held, once a frame has been published or released. */
typedef struct cs_frame_callback {
    void (*run)(void *owner, uint64_t request, bool was_published);
    void *owner;
} cs_frame_callback;

/* A frame is either spare, and then its endpoint's, or on loan. One on loan belongs to the thread
 * that uses it, and holds a reference on its endpoint. */
struct cushare_frame {
    cs_list node; /* a pattern may keep one that is not spare in a list, under the lock */
    cs_endpoint *endpoint;
    bool is_on_loan;
    char *data;
    uint64_t epoch;
    cs_loan loan;                   /* a writer's frame has only the entry */
    const cs_ring_segment *segment; /* these two are only in a writer's frame */
    cs_producer *producer;
    cs_description description;
    cs_frame_callback on_end;
};

/* Allocates a zeroed struct of `size` bytes that starts with an endpoint. With a NULL `monitor` it
 * makes its own. */
cushare_status cs_endpoint_create(size_t size, cushare_context *context, const char *name,
                                  cs_monitor *monitor, cs_endpoint **endpoint);
/* Adds a waitable with the waiter's check, ping and subject, before the endpoint is in use. */
cushare_status cs_endpoint_add_waitable(cs_endpoint *endpoint, cs_event event, cs_waiter waiter);
/* Without the lock. Ends the waits that are under way, and fails later ones. */
void cs_endpoint_close(cs_endpoint *endpoint);
/* The handle, each frame on loan and each call under way hold a reference. */
void cs_endpoint_ref(cs_endpoint *endpoint);
void cs_endpoint_unref(cs_endpoint *endpoint);

/* These four need the lock. Refresh after a call that may have taken what made a waitable ready. */
void cs_endpoint_refresh(cs_endpoint *endpoint);
cushare_status cs_endpoint_check_open(const cs_endpoint *endpoint);
/* Gets a frame ready, so that lending it cannot fail. Frames are reused, so a steady stream
 * allocates nothing. */
cushare_status cs_frame_prepare(cs_endpoint *endpoint, cushare_frame **frame);
void cs_frame_recycle(cushare_frame *frame);

static inline cs_waiter cs_endpoint_waiter(const cs_endpoint *endpoint,
                                           cs_progress (*check)(cs_waiter *),
                                           void (*ping)(cs_waiter *), void *subject) {
    return (cs_waiter){.context = endpoint->context,
                       .monitor = endpoint->monitor,
                       .check = check,
                       .ping = ping,
                       .subject = subject};
}

/* The endpoint of a cushare_writer, cushare_reader or cushare_client. */
static inline cs_endpoint *cs_endpoint_of(void *handle) {
    return handle;
}

/* The check of a handle at the start of a public call: not NULL, and not from before a fork. */
static inline cushare_status cs_handle_check(void *handle) {
    return cs_context_check(handle ? cs_endpoint_of(handle)->context : NULL);
}

static inline cushare_waitable *cs_handle_waitable(void *handle, cs_event event) {
    return handle ? cs_endpoint_of(handle)->waitables[event] : NULL;
}

#endif
