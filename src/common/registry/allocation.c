/* An allocation owns its producer or consumer, and its description. Each context lists them in a
 * table, whose lock comes after the registry's and before any endpoint's. An allocation is listed
 * while it has references, and they reach 0 only under that lock. */
#include "registry/allocation.h"

#include <stdlib.h>

/* A connection that breaks does not prove that the owner has gone, but a free address does. */
enum { ATTACH_ATTEMPTS = 8 };

typedef struct allocation_table {
    cs_service service;
    uv_mutex_t lock;
    cs_list allocations;
    bool is_stopped;
} allocation_table;

typedef struct allocation_state {
    cs_allocation fixed;
    cs_shareable shareable;
    allocation_table *table;
    cs_list node;
    uint32_t references;
    cs_region *snapshot; /* under the monitor's lock */
    /* The creating context reads through a consumer of its own, so that it needs no second
     * protocol. It is made on first use, under `joining`. */
    uv_mutex_t joining;
    cs_consumer *own_reader;
    cs_job unheld_job;
} allocation_state;

#define ALLOCATION_AT(list_node) CS_CONTAINER(list_node, allocation_state, node)

static allocation_state *state_of(const cs_allocation *allocation) {
    return CS_CONTAINER(allocation, allocation_state, fixed);
}

static void close_consumer(cs_consumer *consumer) {
    if (consumer) {
        cs_monitor *monitor = cs_monitor_ref(consumer->monitor);
        cs_monitor_lock(monitor);
        cs_consumer_close(consumer);
        cs_monitor_unlock(monitor);
        cs_monitor_unref(monitor);
    }
}

static void destroy(allocation_state *self) {
    cs_region_unref(&self->snapshot);
    close_consumer(self->fixed.consumer);
    close_consumer(self->own_reader);
    if (self->fixed.producer) {
        cs_producer_close(self->fixed.producer);
    }
    cs_description_free(&self->fixed.description);
    uv_mutex_destroy(&self->joining);
    free(self);
}

/* Some memory stays allocated here while others hold it, and only this context can let a newcomer
 * import it. So the allocation stays too, and they can go on sharing it. */
static bool keep_for_others(allocation_state *self) {
    cs_allocation *allocation = &self->fixed;
    if (!allocation->producer || !allocation->kind->import || allocation->kind->outlives_owner ||
        cs_allocation_has(allocation, CS_TRAIT_ALIAS) || self->table->is_stopped) {
        return false;
    }
    cs_monitor_lock(allocation->monitor);
    bool is_held = cs_members_count_holders(allocation->producer->members) > 0;
    if (is_held) {
        cs_allocation_ref(allocation);
        cs_producer_when_unheld(allocation->producer, &self->unheld_job);
    }
    cs_monitor_unlock(allocation->monitor);
    return is_held;
}

static void unref_locked(allocation_state *self) {
    if (cs_add32(&self->references, -1) == 0 && !keep_for_others(self)) {
        cs_list_remove(&self->node);
        destroy(self);
    } else if (self->fixed.producer) {
        cs_monitor_wake_unlocked(self->fixed.monitor);
    }
}

cs_allocation *cs_allocation_ref(cs_allocation *allocation) {
    cs_add32(&state_of(allocation)->references, 1);
    return allocation;
}

void cs_allocation_unref(cs_allocation *allocation) {
    allocation_table *table = state_of(allocation)->table;
    uv_mutex_lock(&table->lock);
    unref_locked(state_of(allocation));
    uv_mutex_unlock(&table->lock);
}

uint32_t cs_allocation_count_references(const cs_allocation *allocation) {
    return cs_load32(&state_of(allocation)->references);
}

static cs_allocation *allocation_of(cs_shareable *shareable) {
    return &CS_CONTAINER(shareable, allocation_state, shareable)->fixed;
}

static void add_ticket(cs_shareable *shareable) {
    cs_allocation_ref(allocation_of(shareable));
}

static void remove_ticket(cs_shareable *shareable) {
    cs_allocation_unref(allocation_of(shareable));
}

static void begin_export(cs_shareable *shareable, cs_message *message) {
    cs_allocation_begin_export(allocation_of(shareable), message, "grant");
}

static const cs_shareable_kind shareable_kind = {add_ticket, remove_ticket, begin_export, 0};

cs_shareable *cs_allocation_shareable(cs_allocation *allocation) {
    return &state_of(allocation)->shareable;
}

static void unref_when_unheld(cs_job *job) {
    cs_allocation_unref(&CS_CONTAINER(job, allocation_state, unheld_job)->fixed);
}

/* Ends those that were kept only for others. */
static void stop_table(cs_service *service) {
    allocation_table *table = CS_CONTAINER(service, allocation_table, service);
    uv_mutex_lock(&table->lock);
    table->is_stopped = true;
    CS_LIST_EACH(node, &table->allocations) {
        cs_producer *producer = ALLOCATION_AT(node)->fixed.producer;
        if (!producer) {
            continue;
        }
        cs_monitor_lock(producer->monitor);
        bool is_kept = cs_producer_when_unheld(producer, NULL) != NULL;
        cs_monitor_unlock(producer->monitor);
        if (is_kept) {
            unref_locked(ALLOCATION_AT(node));
        }
    }
    uv_mutex_unlock(&table->lock);
}

static void destroy_table(cs_service *service) {
    allocation_table *table = CS_CONTAINER(service, allocation_table, service);
    CS_ASSERT(cs_list_is_empty(&table->allocations));
    uv_mutex_destroy(&table->lock);
    free(table);
}

static cushare_status create_table(cushare_context *context, cs_service **service) {
    (void)context;
    allocation_table *table = calloc(1, sizeof *table);
    if (!table || cs_mutex_init(&table->lock) != CUSHARE_OK) {
        free(table);
        return cs_fail_memory();
    }
    table->service = (cs_service){stop_table, destroy_table, NULL};
    cs_list_init(&table->allocations);
    *service = &table->service;
    return CUSHARE_OK;
}

/* NULL if the context has never had an allocation. */
static allocation_table *existing_table(cushare_context *context) {
    cs_service *service = NULL;
    cs_context_service(context, CS_SERVICE_ALLOCATIONS, NULL, &service);
    return service ? CS_CONTAINER(service, allocation_table, service) : NULL;
}

static cushare_status new_allocation(cushare_context *context, allocation_state **allocation) {
    cs_service *service = NULL;
    CS_TRY(cs_context_service(context, CS_SERVICE_ALLOCATIONS, create_table, &service));
    allocation_state *made = calloc(1, sizeof *made);
    if (!made || cs_mutex_init(&made->joining) != CUSHARE_OK) {
        free(made);
        return cs_fail_memory();
    }
    made->fixed.context = context;
    made->table = CS_CONTAINER(service, allocation_table, service);
    made->shareable.kind = &shareable_kind;
    made->references = 1;
    cs_job_init(&made->unheld_job, unref_when_unheld);
    *allocation = made;
    return CUSHARE_OK;
}

static bool suits(const cs_allocation *allocation, const cs_attach_options *options) {
    cs_protection asked = cs_protection_for(options->protection, allocation->owner);
    bool is_protected_as_asked = allocation->producer
                                     ? asked != CS_READ_ONLY_REQUIRED
                                     : asked == cs_allocation_protection(allocation);
    bool is_mapped_as_asked =
        (allocation->transport & options->policy.transports) && is_protected_as_asked;
    if (allocation->owner->id != options->buffer_id ||
        !(options->is_hold_only || is_mapped_as_asked)) {
        return false;
    }
    cs_monitor_lock(allocation->monitor);
    bool has_failed = allocation->consumer && cs_consumer_check(allocation->consumer) != CUSHARE_OK;
    cs_monitor_unlock(allocation->monitor);
    return !has_failed;
}

/* Finds a suitable one, or else lists `fresh` (if not NULL) and gives that. */
static cs_allocation *find_or_list(allocation_table *table, const cs_attach_options *options,
                                   allocation_state *fresh) {
    cs_allocation *found = NULL;
    uv_mutex_lock(&table->lock);
    for (cs_list *node = table->allocations.next; options && !found && node != &table->allocations;
         node = node->next) {
        if (suits(&ALLOCATION_AT(node)->fixed, options)) {
            found = cs_allocation_ref(&ALLOCATION_AT(node)->fixed);
        }
    }
    if (!found && fresh) {
        cs_list_append(&table->allocations, &fresh->node);
        found = &fresh->fixed;
    }
    uv_mutex_unlock(&table->lock);
    return found;
}

cs_allocation *cs_allocation_find(cushare_context *context, const cs_attach_options *options) {
    allocation_table *table = existing_table(context);
    return table ? find_or_list(table, options, NULL) : NULL;
}

cushare_status cs_allocation_create(cs_producer *producer, cs_description *description,
                                    cs_allocation **allocation) {
    allocation_state *made = NULL;
    cushare_status status = new_allocation(producer->context, &made);
    if (status != CUSHARE_OK) {
        cs_producer_close(producer);
        cs_description_free(description);
        return status;
    }
    const cs_segment *segment = cs_segments_current(producer->segments);
    cs_choice choice;
    cs_segment_best_choice(segment, producer->context, &choice);
    made->fixed = (cs_allocation){.context = producer->context,
                                  .producer = producer,
                                  .monitor = producer->monitor,
                                  .owner = &producer->info,
                                  .page = producer->ring->page,
                                  .kind = cs_region_kind(segment->data),
                                  .transport = choice.transport,
                                  .data = cs_segment_slot(segment, 0),
                                  .description = *description};
    *allocation = find_or_list(made->table, NULL, made);
    return CUSHARE_OK;
}

typedef struct joining {
    cushare_context *context;
    const cs_attach_options *options;
    uint64_t deadline;
    cs_monitor *monitor;
    cs_consumer *consumer;
} joining;

/* These three hold the monitor's lock. After a failure the consumer may still need closing. */
static void drop_consumer(joining *join) {
    if (join->consumer) {
        cs_consumer_close(join->consumer);
        join->consumer = NULL;
    }
}

static cushare_status attach(joining *join, const char *address, uint64_t pause) {
    cs_link *link = NULL;
    drop_consumer(join);
    cs_monitor_unlock(join->monitor);
    cushare_status status = cs_sleep_until(join->context, cushare_now_ns() + pause);
    if (status == CUSHARE_OK) {
        status = cs_link_connect(join->context, address, join->deadline, &link);
    }
    cs_monitor_lock(join->monitor);
    CS_TRY(status);
    CS_TRY(cs_handshake_attach(join->context, join->monitor, link, NULL, join->options,
                               &join->consumer));
    return cs_handshake_await(join->consumer, join->deadline);
}

static cushare_status adopt(joining *join, cs_message *export) {
    cs_device_guard guard;
    drop_consumer(join);
    CS_TRY(cs_device_enter(&join->context->device, &guard));
    cushare_status status =
        cs_handshake_adopt(join->context, join->monitor, export, join->options, &join->consumer);
    cs_device_leave(&guard);
    return status;
}

/* `export` may be NULL, if the owner is known to be there. */
static cushare_status join_owner(joining join, uint64_t registry, cs_message *export,
                                 cs_consumer **consumer) {
    char address[CS_ADDRESS_BYTES];
    cs_address_of_registry(registry, address);
    CS_TRY(cs_monitor_create(&join.monitor));
    cs_monitor_lock(join.monitor);
    cushare_status status = CUSHARE_PEER_LOST;
    for (uint64_t attempt = 0; attempt < ATTACH_ATTEMPTS && status == CUSHARE_PEER_LOST;
         attempt++) {
        status = attach(&join, address, attempt * attempt * CS_MILLISECOND);
    }
    if (export && (status == CUSHARE_NOT_FOUND || status == CUSHARE_PEER_FAULT)) {
        status = adopt(&join, export);
    }
    if (status != CUSHARE_OK) {
        drop_consumer(&join);
    }
    cs_monitor_unlock(join.monitor);
    cs_monitor_unref(join.monitor);
    *consumer = join.consumer;
    return status;
}

static cushare_status fill_from_consumer(cs_allocation *allocation) {
    cs_consumer *consumer = allocation->consumer;
    cs_monitor_lock(consumer->monitor);
    const cs_mapping *mapping = cs_consumer_next_mapping(consumer, NULL);
    allocation->monitor = consumer->monitor;
    allocation->owner = &consumer->owner;
    allocation->page = consumer->ring->owner;
    allocation->kind = mapping->offer.data.kind;
    allocation->transport = mapping->choice.transport;
    allocation->data = mapping->shared ? cs_mapping_slot(mapping, 0) : NULL;
    cushare_status status =
        cs_description_unpack(&allocation->description, cs_mapping_description(mapping, 0),
                              consumer->owner.description_bytes, consumer->owner.bytes);
    cs_monitor_unlock(consumer->monitor);
    return status;
}

cushare_status cs_allocation_open(cushare_context *context, cs_message *export,
                                  const cs_attach_options *options, uint64_t deadline,
                                  cs_allocation **allocation) {
    uint64_t registry = cs_message_number(export, "desk", UINT64_MAX);
    cs_message_require(export, options->buffer_id != 0, "id");
    CS_TRY(cs_message_check(export));
    allocation_state *made = NULL;
    CS_TRY(new_allocation(context, &made));
    cushare_status status =
        join_owner((joining){context, options, deadline}, registry, export, &made->fixed.consumer);
    if (status == CUSHARE_OK) {
        status = fill_from_consumer(&made->fixed);
    }
    /* Another thread may have opened it meanwhile, and there is to be one mapping. */
    *allocation = status == CUSHARE_OK ? find_or_list(made->table, options, made) : NULL;
    if (*allocation != &made->fixed) {
        destroy(made);
    }
    return status;
}

cushare_status cs_allocation_reader(cs_allocation *allocation, uint64_t deadline,
                                    cs_consumer **reader) {
    if (allocation->consumer) {
        *reader = allocation->consumer;
        return CUSHARE_OK;
    }
    allocation_state *self = state_of(allocation);
    cs_attach_options options = {.buffer_id = allocation->owner->id, .is_own = true};
    cushare_status status = CUSHARE_OK;
    uv_mutex_lock(&self->joining);
    if (!self->own_reader) {
        status =
            join_owner((joining){allocation->context, &options, cs_exchange_deadline(deadline)},
                       allocation->owner->registry, NULL, &self->own_reader);
    }
    *reader = self->own_reader;
    uv_mutex_unlock(&self->joining);
    return status;
}

cushare_status cs_allocation_serve_attach(cushare_context *context, cs_link *link,
                                          cs_message *attach) {
    uint64_t id = cs_message_number(attach, "id", UINT64_MAX);
    allocation_table *table = existing_table(context);
    cushare_status status = cs_fail(CUSHARE_NOT_FOUND, "the creator has closed the buffer");
    if (!table) {
        return status;
    }
    uv_mutex_lock(&table->lock);
    CS_LIST_EACH(node, &table->allocations) {
        cs_producer *producer = ALLOCATION_AT(node)->fixed.producer;
        if (producer && producer->info.id == id) {
            status = cs_handshake_serve(producer, link, attach);
            break;
        }
    }
    uv_mutex_unlock(&table->lock);
    return status;
}

void cs_allocation_begin_export(cs_allocation *allocation, cs_message *message, const char *type) {
    const cs_region *snapshot = NULL;
    cs_offer offer;
    cs_monitor_lock(allocation->monitor);
    if (allocation->producer) {
        const cs_segment *segment = cs_segments_current(allocation->producer->segments);
        const cs_mirror *mirror = cs_segments_mirror(segment);
        cs_segment_offer(segment, &offer);
        if (mirror) {
            offer.mirror = *cs_region_handle(mirror->region);
        }
    } else {
        offer = cs_consumer_next_mapping(allocation->consumer, NULL)->offer;
        snapshot = state_of(allocation)->snapshot;
    }
    cs_monitor_unlock(allocation->monitor);
    if (snapshot) {
        offer.mirror = *cs_region_handle(snapshot);
        offer.mirror_is_snapshot = true;
    }
    cs_message_begin(message, type);
    cs_owner_info_put(message, allocation->owner);
    cs_offer_put(message, &offer);
}

bool cs_allocation_has_snapshot(const cs_allocation *allocation) {
    return state_of(allocation)->snapshot != NULL;
}

void cs_allocation_keep_snapshot(cs_allocation *allocation, cs_region *snapshot) {
    if (!cs_allocation_has_snapshot(allocation)) {
        state_of(allocation)->snapshot = cs_region_ref(snapshot);
    }
}
