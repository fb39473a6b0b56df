/* A hold has one reference on its range for its handle, and one for each of its tickets. Closed
 * holds wait for the GPU in the context's closer, whose lock covers only its lists. */
#include "pool/range.h"
#include "base/text.h"
#include "runtime/streams.h"

#include <stdlib.h>
#include <string.h>

/* The description's header and an image's planes come on top of what the caller gave. */
enum { LONGEST_PACKED = CS_RANGE_DESCRIPTION_BYTES + 512 };

/* A wait for all streams holds up launches. Nobody else needs a private range back, so such ranges
 * share one wait, until they have been closed for this long or add up to this much. */
#define PRIVATE_DELAY CS_SECOND
#define MOST_DELAYED_BYTES (64 * CS_MIB)

typedef struct closer {
    cs_service service;
    cushare_context *context;
    uv_mutex_t lock;
    cs_list fenced;   /* each behind its event */
    cs_list unfenced; /* they wait for the whole context */
    uint64_t unfenced_bytes;
    uint64_t unfenced_due;
    uint64_t last_close;
    cs_job job;
} closer;

struct cs_hold {
    cs_shareable shareable;
    cs_range *range;
    closer *closer;
    uint32_t references;
    uint32_t tickets;
    cs_list node;
    void *event;
};

void cs_range_put(cs_message *message, const cs_range *range) {
    cs_message_put_number(message, "range", range->id);
    uint32_t bytes = cs_description_packed_bytes(&range->description);
    if (bytes > 0) {
        unsigned char packed[LONGEST_PACKED];
        char text[2 * LONGEST_PACKED + 1];
        cs_description_pack(&range->description, packed);
        cs_hex_encode(text, packed, bytes);
        cs_message_put_text(message, "description", text);
    }
}

cushare_status cs_range_take(cs_message *message, cs_range *range) {
    unsigned char packed[LONGEST_PACKED];
    const char *text = cs_message_text(message, "description");
    size_t bytes = strlen(text) / 2;
    range->id = cs_message_number(message, "range", UINT64_MAX);
    cs_message_require(message,
                       bytes <= CS_RANGE_DESCRIPTION_BYTES + CS_DESCRIPTION_HEADER_BYTES &&
                           cs_hex_decode(packed, bytes, text),
                       "description");
    CS_TRY(cs_message_check(message));
    return bytes ? cs_description_unpack(&range->description, packed, bytes, range->bytes)
                 : CUSHARE_OK;
}

static void unref(cs_hold *hold) {
    cs_range *range = hold->range;
    if (cs_add32(&hold->references, -1) == 0) {
        free(hold);
    }
    range->kind->unref(range);
}

static cs_hold *hold_of(cs_shareable *shareable) {
    return CS_CONTAINER(shareable, cs_hold, shareable);
}

static void add_ticket(cs_shareable *shareable) {
    cs_hold *hold = hold_of(shareable);
    cs_add32(&hold->tickets, 1);
    cs_add32(&hold->references, 1);
    hold->range->kind->ref(hold->range);
}

static void remove_ticket(cs_shareable *shareable) {
    cs_add32(&hold_of(shareable)->tickets, -1);
    unref(hold_of(shareable));
}

static void begin_export(cs_shareable *shareable, cs_message *message) {
    cs_range *range = hold_of(shareable)->range;
    cs_message_begin(message, "grant");
    cs_owner_info_put(message, range->segment);
    cs_range_put(message, range);
    cs_message_put_number(message, "range.offset", range->offset);
    cs_message_put_number(message, "range.bytes", range->bytes);
    if (range->kind->put_fallback) {
        range->kind->put_fallback(range, message);
    }
}

static const cs_shareable_kind shareable_kind = {add_ticket, remove_ticket, begin_export,
                                                 CS_CAPABILITY_RANGES};

cs_range *cs_range_of_shareable(cs_shareable *shareable) {
    return shareable && shareable->kind == &shareable_kind ? hold_of(shareable)->range : NULL;
}

static void move_all(cs_list *to, cs_list *from) {
    for (cs_list *node = cs_list_pop(from); node; node = cs_list_pop(from)) {
        cs_list_append(to, node);
    }
}

/* A queued job holds a reference on the context. */
static void post_closer(closer *self, uint64_t due) {
    cs_context_ref(self->context);
    if (!cs_worker_post_at(self->context->reaper, &self->job, due)) {
        cs_context_unref(self->context);
    }
}

static bool has_landed(const closer *self, void *event) {
    cs_cu_result result = cs_cu.cuEventQuery(event);
    /* A failed context runs nothing more, which serves as well. */
    return result == CS_CUDA_SUCCESS ||
           (result != CS_CUDA_ERROR_NOT_READY &&
            cs_device_check_health(&self->context->device) != CUSHARE_OK);
}

static void finish_closes(cs_job *job) {
    closer *self = CS_CONTAINER(job, closer, job);
    cs_list holds;
    cs_list_init(&holds);
    uv_mutex_lock(&self->lock);
    bool must_synchronise = self->unfenced_due <= cushare_now_ns();
    move_all(&holds, &self->fenced);
    if (must_synchronise) {
        move_all(&holds, &self->unfenced);
        self->unfenced_bytes = 0;
        self->unfenced_due = CS_NEVER;
    }
    uv_mutex_unlock(&self->lock);
    if (must_synchronise) {
        cs_await_all_streams(self->context);
    }
    CS_LIST_EACH(node, &holds) {
        cs_hold *hold = CS_CONTAINER(node, cs_hold, node);
        if (must_synchronise || has_landed(self, hold->event)) {
            if (hold->event) {
                cs_cu.cuEventDestroy(hold->event);
            }
            cs_list_remove(node);
            unref(hold);
        }
    }
    uv_mutex_lock(&self->lock);
    if (!cs_list_is_empty(&holds)) {
        move_all(&self->fenced, &holds);
        post_closer(self, cs_poll_again_at(self->last_close));
    } else if (!cs_list_is_empty(&self->unfenced)) {
        post_closer(self, self->unfenced_due);
    }
    uv_mutex_unlock(&self->lock);
    cs_context_unref(self->context);
}

static void stop_delaying(cs_service *service) {
    closer *self = CS_CONTAINER(service, closer, service);
    uv_mutex_lock(&self->lock);
    if (!cs_list_is_empty(&self->unfenced)) {
        self->unfenced_due = 0;
        post_closer(self, 0);
    }
    uv_mutex_unlock(&self->lock);
}

static void destroy_closer(cs_service *service) {
    closer *self = CS_CONTAINER(service, closer, service);
    CS_ASSERT(cs_list_is_empty(&self->fenced) && cs_list_is_empty(&self->unfenced));
    uv_mutex_destroy(&self->lock);
    free(self);
}

static cushare_status create_closer(cushare_context *context, cs_service **service) {
    closer *self = calloc(1, sizeof *self);
    if (!self || cs_mutex_init(&self->lock) != CUSHARE_OK) {
        free(self);
        return cs_fail_memory();
    }
    self->service.stop = stop_delaying;
    self->service.destroy = destroy_closer;
    self->unfenced_due = CS_NEVER;
    self->context = context;
    cs_list_init(&self->fenced);
    cs_list_init(&self->unfenced);
    cs_job_init(&self->job, finish_closes);
    *service = &self->service;
    return CUSHARE_OK;
}

cushare_status cs_hold_create(cs_range *range, cs_hold **hold) {
    cs_service *service = NULL;
    cs_context_service(range->context, CS_SERVICE_CLOSER, create_closer, &service);
    *hold = service ? malloc(sizeof **hold) : NULL;
    if (!*hold) {
        range->kind->unref(range);
        return cs_fail_memory();
    }
    **hold = (cs_hold){.shareable = {&shareable_kind},
                       .range = range,
                       .closer = CS_CONTAINER(service, closer, service),
                       .references = 1};
    return CUSHARE_OK;
}

void cs_hold_close(cs_hold *hold, void *stream) {
    if (!hold->range->needs_fence ||
        (stream != CUSHARE_STREAM_UNKNOWN && cs_stream_is_idle(stream))) {
        unref(hold);
        return;
    }
    closer *self = hold->closer;
    hold->event = stream == CUSHARE_STREAM_UNKNOWN ? NULL : cs_stream_record_event(stream);
    uv_mutex_lock(&self->lock);
    cs_list_append(hold->event ? &self->fenced : &self->unfenced, &hold->node);
    self->last_close = cushare_now_ns();
    /* A short pause lets one wake-up serve a run of closes. */
    uint64_t due = cs_poll_again_at(self->last_close);
    if (!hold->event) {
        self->unfenced_bytes += hold->range->bytes;
        if (cs_range_is_private(hold->range) && self->unfenced_bytes < MOST_DELAYED_BYTES) {
            due += PRIVATE_DELAY;
        }
        self->unfenced_due = cs_min(self->unfenced_due, due);
    }
    post_closer(self, due);
    uv_mutex_unlock(&self->lock);
}

cs_range *cs_hold_range(const cs_hold *hold) {
    return hold->range;
}

cs_shareable *cs_hold_shareable(cs_hold *hold) {
    return &hold->shareable;
}

uint32_t cs_hold_count_tickets(const cs_hold *hold) {
    return cs_load32(&hold->tickets);
}
