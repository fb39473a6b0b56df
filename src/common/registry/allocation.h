/* One buffer as one context holds it. All of the context's handles and ordinary tickets for the
 * buffer share it, and so share one mapping. Call these with no endpoint's lock held. */
#ifndef CS_ALLOCATION_H
#define CS_ALLOCATION_H

#include "registry/shareable.h"
#include "session/oversight.h"
#include "wire/description.h"

/* The part that never changes. */
typedef struct cs_allocation {
    cushare_context *context;
    /* In the creating context, the producer; elsewhere, the consumer. The monitor is that one's. */
    cs_producer *producer;
    cs_consumer *consumer;
    cs_monitor *monitor;
    const cs_owner_info *owner;
    const cs_owner_page *page;
    const cs_memory_kind *kind;
    cushare_transport transport; /* NONE if hold-only */
    char *data;
    cs_description description;
} cs_allocation;

static inline bool cs_allocation_has(const cs_allocation *allocation, cs_trait trait) {
    return (allocation->owner->policy.traits & trait) != 0;
}

static inline cs_protection cs_allocation_protection(const cs_allocation *allocation) {
    return allocation->consumer
               ? cs_protection_for(allocation->consumer->options.protection, allocation->owner)
               : CS_WRITABLE;
}

/* Takes over the producer and the description, also when it fails. */
cushare_status cs_allocation_create(cs_producer *producer, cs_description *description,
                                    cs_allocation **allocation);
/* Gives a new reference on one of this context that suits the options, or NULL. */
cs_allocation *cs_allocation_find(cushare_context *context, const cs_attach_options *options);
/* Joins the buffer's owner, or if that has gone opens what the export holds. */
cushare_status cs_allocation_open(cushare_context *context, cs_message *export,
                                  const cs_attach_options *options, uint64_t deadline,
                                  cs_allocation **allocation);
/* Gives the consumer through which this context reads. The creating context's registry must be
 * listening. */
cushare_status cs_allocation_reader(cs_allocation *allocation, uint64_t deadline,
                                    cs_consumer **reader);

cs_allocation *cs_allocation_ref(cs_allocation *allocation);
void cs_allocation_unref(cs_allocation *allocation);
cs_shareable *cs_allocation_shareable(cs_allocation *allocation);
/* Handles, tickets and mappings. The monitor is woken when this falls, and its lock may be held. */
uint32_t cs_allocation_count_references(const cs_allocation *allocation);

/* On the loop: hands a link whose first message is "attach" to the buffer that it names. */
cushare_status cs_allocation_serve_attach(cushare_context *context, cs_link *link,
                                          cs_message *attach);
/* Starts a message with all that another process needs, even if the owner has gone by then. It
 * borrows the allocation's handles. */
void cs_allocation_begin_export(cs_allocation *allocation, cs_message *message, const char *type);

/* A holder's whole host copy of an orphaned buffer, which exports then carry. Both of these need
 * the monitor's lock. */
bool cs_allocation_has_snapshot(const cs_allocation *allocation);
void cs_allocation_keep_snapshot(cs_allocation *allocation, cs_region *snapshot);

#endif
