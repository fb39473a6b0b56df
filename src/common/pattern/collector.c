/* A collector owns a consumer and a picker for each writer, under the monitor's lock. The one that
 * was served last goes to the back of the list, which gives each its turn. A writer's record goes
 * when a receive finds that nothing more will come from it. */
#include "pattern/collector.h"
#include "pattern/lossless.h"
#include "session/oversight.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct source_record {
    cs_source fixed;
    cs_list node;
    cs_picker *picker;
    uint64_t taken;
} source_record;

struct cs_collector {
    cushare_context *context;
    cs_monitor *monitor;
    const char *name;
    cs_attach_options options;
    void (*drop_replies)(void *replies);
    cs_list sources;
    uint32_t count;
    uint64_t frames;
    uint64_t bytes;
    const source_record *last;
    cushare_connection last_gone; /* stands in for `last` while that is NULL */
};

#define SOURCE_AT(list_node) CS_CONTAINER(list_node, source_record, node)

static void describe(const source_record *source, cushare_connection *connection) {
    cs_describe_owner(source->fixed.consumer, connection);
    connection->id = source->fixed.consumer->owner.id;
}

static void drop(cs_collector *collector, source_record *source) {
    if (collector->last == source) {
        collector->last_gone = (cushare_connection){0};
        describe(source, &collector->last_gone);
        collector->last = NULL;
    }
    if (source->picker) {
        source->picker->destroy(source->picker);
    }
    if (source->fixed.consumer) {
        cs_consumer_close(source->fixed.consumer);
    }
    if (source->fixed.replies) {
        collector->drop_replies(source->fixed.replies);
    }
    cs_list_remove(&source->node);
    collector->count--;
    free(source);
}

static bool has_failed_to_join(const source_record *source) {
    const cs_consumer *consumer = source->fixed.consumer;
    return !cs_consumer_is_ready(consumer) && cs_consumer_link(consumer) != CS_LINK_UP;
}

/* Whether it is over, with nothing for the application to hear of. */
static bool is_spent(const cs_collector *collector, const source_record *source) {
    const cs_consumer *consumer = source->fixed.consumer;
    if (!cs_consumer_is_ready(consumer)) {
        return has_failed_to_join(source);
    }
    cushare_status status = cs_consumer_owner_state(consumer).status;
    /* Nobody waits for the replies to a client that has gone. */
    if (collector->drop_replies) {
        return status != CUSHARE_OK;
    }
    return status == CUSHARE_END &&
           cs_consumer_first(consumer) + source->taken > cs_load64(&consumer->ring->owner->head);
}

cushare_status cs_collector_admit(cs_collector *collector, cs_link *link) {
    CS_LIST_EACH(node, &collector->sources) {
        if (is_spent(collector, SOURCE_AT(node))) {
            drop(collector, SOURCE_AT(node));
        }
    }
    if (collector->count == CUSHARE_MAX_WRITERS) {
        return cs_fail(CUSHARE_LIMIT, "\"%s\" has %d %s already, which is the limit; close one",
                       collector->name, CUSHARE_MAX_WRITERS,
                       collector->drop_replies ? "clients" : "writers");
    }
    source_record *source = calloc(1, sizeof *source);
    if (!source) {
        return cs_fail_memory();
    }
    cs_list_append(&collector->sources, &source->node);
    collector->count++;
    cushare_status status =
        cs_handshake_attach(collector->context, collector->monitor, cs_link_ref(link),
                            collector->name, &collector->options, &source->fixed.consumer);
    if (status == CUSHARE_OK) {
        status = cs_lossless_create(source->fixed.consumer, &source->picker);
    }
    if (status != CUSHARE_OK) {
        drop(collector, source);
    }
    return status;
}

static cs_progress report_loss(cs_collector *collector, source_record *source, cs_waiter *waiter) {
    const cs_consumer *consumer = source->fixed.consumer;
    cushare_status cause = cs_consumer_check(consumer);
    cs_set_error("the writer of epoch %" PRIu64 " (process %" PRId64 ") is lost after %" PRIu64
                 " frames: %s; the others go on",
                 consumer->owner.id, cs_peer_pid(cs_peer_of_consumer(consumer)), source->taken,
                 cause == CUSHARE_OK ? "it died, aborted or failed" : cushare_last_error());
    cs_failure loss = {CUSHARE_OK, ""};
    cs_failure_keep(&loss, CUSHARE_PEER_LOST);
    collector->last = source;
    drop(collector, source);
    collector->last_gone.peer_status = CUSHARE_PEER_LOST;
    return cs_waiter_end(waiter, cs_failure_raise(&loss));
}

static bool is_full(const cs_collector *collector, const source_record *source) {
    /* A client's own limit bounds its requests. */
    return !collector->drop_replies &&
           cs_consumer_count_held(source->fixed.consumer) >= collector->options.max_held;
}

/* READY with no outcome is a frame. */
static cs_progress pick_from(source_record *source, cs_waiter *waiter, cs_loan *loan) {
    const cs_consumer *consumer = source->fixed.consumer;
    cs_progress progress = cs_consumer_check(consumer) == CUSHARE_OK
                               ? source->picker->pick(source->picker, waiter, loan)
                               : CS_IDLE;
    if (progress == CS_READY) {
        return CS_READY;
    }
    cushare_status status = cs_consumer_check(consumer);
    return status == CUSHARE_OK ? progress : cs_waiter_end(waiter, status);
}

static cs_progress serve(cs_collector *collector, source_record *source, const cs_loan *loan,
                         const cs_source **chosen) {
    source->taken++;
    collector->frames++;
    collector->bytes += loan->entry.bytes;
    collector->last = source;
    cs_list_remove(&source->node);
    cs_list_append(&collector->sources, &source->node);
    *chosen = &source->fixed;
    return CS_READY;
}

cs_progress cs_collector_pick(cs_collector *collector, cs_waiter *waiter, cs_loan *loan,
                              const cs_source **chosen) {
    cs_progress nearest = CS_IDLE;
    uint32_t full = 0;
    bool is_held_back = false;
    CS_LIST_EACH(node, &collector->sources) {
        source_record *source = SOURCE_AT(node);
        if (is_spent(collector, source)) {
            drop(collector, source);
            continue;
        }
        if (!cs_consumer_is_ready(source->fixed.consumer)) {
            continue;
        }
        bool has_room = !is_full(collector, source);
        cs_progress progress = pick_from(source, waiter, has_room ? loan : NULL);
        cushare_status outcome = waiter->outcome;
        waiter->outcome = CUSHARE_OK;
        if (outcome == CUSHARE_END || (outcome != CUSHARE_OK && collector->drop_replies)) {
            drop(collector, source);
        } else if (outcome != CUSHARE_OK) {
            return loan ? report_loss(collector, source, waiter) : cs_waiter_end(waiter, outcome);
        } else if (!has_room) {
            full++;
            is_held_back = is_held_back || progress == CS_READY;
        } else if (progress == CS_READY) {
            return loan ? serve(collector, source, loan, chosen) : CS_READY;
        } else {
            nearest = cs_progress_either(nearest, progress);
        }
    }
    if (loan && nearest == CS_IDLE && (is_held_back || (full > 0 && full == collector->count))) {
        return cs_waiter_end(waiter,
                             cs_fail(CUSHARE_LIMIT,
                                     "the reader holds the %u frames that it reserved of a writer; "
                                     "release one, or make it with a larger max_held",
                                     (unsigned)collector->options.max_held));
    }
    return nearest;
}

cs_source *cs_collector_next(const cs_collector *collector, const cs_source *after) {
    cs_list *node =
        after ? CS_CONTAINER(after, source_record, fixed)->node.next : collector->sources.next;
    return node == &collector->sources ? NULL : &SOURCE_AT(node)->fixed;
}

void cs_collector_ping(cs_collector *collector, cs_progress progress) {
    CS_LIST_EACH(node, &collector->sources) {
        source_record *source = SOURCE_AT(node);
        cs_consumer *consumer = source->fixed.consumer;
        if (cs_consumer_is_ready(consumer) && cs_consumer_first(consumer) + source->taken <=
                                                  cs_load64(&consumer->ring->owner->head)) {
            cs_ping_owner(consumer, progress);
        }
    }
}

void cs_collector_describe_last(const cs_collector *collector, cushare_connection *connection) {
    if (collector->last) {
        describe(collector->last, connection);
    } else {
        *connection = collector->last_gone;
    }
}

void cs_collector_list(const cs_collector *collector, cs_listing *listing) {
    listing->published = collector->frames;
    listing->published_bytes = collector->bytes;
    CS_LIST_EACH(node, &collector->sources) {
        const source_record *source = SOURCE_AT(node);
        const cs_consumer *consumer = source->fixed.consumer;
        if (cs_consumer_is_ready(consumer) &&
            cs_consumer_owner_state(consumer).status == CUSHARE_OK) {
            uint64_t head = cs_load64(&consumer->ring->owner->head);
            listing->readers++;
            listing->transports |= cs_peer_transport(cs_peer_of_consumer(consumer));
            listing->lag += head - cs_min(head, source->taken);
        }
    }
}

cushare_status cs_collector_create(cushare_context *context, cs_monitor *monitor, const char *name,
                                   const cs_attach_options *options,
                                   void (*drop_replies)(void *replies), cs_collector **collector) {
    cs_collector *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    made->context = context;
    made->monitor = monitor;
    made->name = name;
    made->options = *options;
    made->drop_replies = drop_replies;
    cs_list_init(&made->sources);
    cs_choice_describe(&(cs_choice){0}, &made->last_gone);
    *collector = made;
    return CUSHARE_OK;
}

void cs_collector_destroy(cs_collector *collector) {
    if (collector) {
        CS_LIST_EACH(node, &collector->sources) {
            drop(collector, SOURCE_AT(node));
        }
        free(collector);
    }
}
