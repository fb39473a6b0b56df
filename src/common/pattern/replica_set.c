/* Nothing tells a client that a replica has started, so it tries their addresses. A new one takes
 * the first that is free, so most searches stop a little past the last that is known. The list is
 * in the order of the last choice, which gives equally busy replicas their turns. */
#include "pattern/replica_set.h"
#include "session/client.h"
#include "session/handshake_client.h"
#include "session/join.h"

#include <inttypes.h>
#include <stdlib.h>

#define SEARCH_EVERY (100 * CS_MILLISECOND)
#define SEARCH_ALL_EVERY (2 * CS_SECOND)
#define AFTER_REFUSAL CS_SECOND

/* The server may still hold requests that it has answered. */
enum { SPARE_REQUEST_SLOTS = 2, ADDRESSES_AHEAD = 2 };

struct cs_replica_set {
    cs_endpoint *client;
    cushare_client_options options;
    cs_list list;
    bool has_served;
    bool is_shared;
    bool has_searched; /* everywhere, since the last loss */
    bool must_retry;   /* a join failed in a way that need not recur */
    uint64_t changed_at;
    uint64_t search_at;
    uint64_t search_all_at;
    cs_failure refusal;
    cs_failure last_end;
    cushare_connection last_connection; /* stands in while none is connected */
};

const cs_list *cs_replicas_list(const cs_replica_set *set) {
    return &set->list;
}

static cs_replica *find_in_state(const cs_replica_set *set, cs_replica_state state) {
    CS_LIST_EACH(node, &set->list) {
        if (CS_REPLICA_AT(node)->state == state) {
            return CS_REPLICA_AT(node);
        }
    }
    return NULL;
}

bool cs_replicas_can_change(const cs_replica_set *set) {
    return set->options.follow || set->is_shared;
}

bool cs_replicas_are_serving(const cs_replica_set *set) {
    return find_in_state(set, CS_REPLICA_SERVING) != NULL;
}

bool cs_replicas_are_joining(const cs_replica_set *set) {
    return !set->has_searched || set->must_retry || find_in_state(set, CS_REPLICA_JOINING);
}

static bool has_given_up(const cs_replica_set *set) {
    return set->has_served && !set->options.follow && !cs_replicas_are_serving(set) &&
           (!set->is_shared || !cs_replicas_are_joining(set));
}

cushare_status cs_replicas_check(const cs_replica_set *set) {
    if (!has_given_up(set)) {
        return CUSHARE_OK;
    }
    return set->last_end.status ? cs_failure_raise(&set->last_end)
                                : cs_fail(CUSHARE_PEER_LOST, "the server has closed or died");
}

cushare_status cs_replicas_check_refusal(const cs_replica_set *set) {
    return cs_replicas_are_serving(set) || cs_replicas_are_joining(set)
               ? CUSHARE_OK
               : cs_failure_raise(&set->refusal);
}

void cs_replicas_note_loss(cs_replica_set *set, cs_replica *replica, cs_replica_state state,
                           cushare_status why) {
    if (state == CS_REPLICA_ENDED) {
        cs_failure_keep(&replica->end, why);
        set->last_end = replica->end;
    }
    if (replica->state == CS_REPLICA_SERVING) {
        set->has_searched = false;
        set->changed_at = cushare_now_ns();
        set->search_at = set->search_all_at = 0;
    }
    replica->state = state > replica->state ? state : replica->state;
    cs_monitor_wake(set->client->monitor);
}

/* == Choosing == */

/* The page goes with the writer's member, so this takes that writer's lock. */
static cs_load read_load(const cs_replica *replica, int32_t added) {
    const cs_producer *producer = cs_writer_producer(replica->requests);
    cs_load copy = {0};
    cs_monitor_lock(producer->monitor);
    cs_load *load = cs_members_only_load(producer->members);
    if (load) {
        copy.is_shared = 1;
        copy.queued = cs_load32(&load->queued);
        copy.open = cs_load32(&load->open);
        if (added > 0 || (added < 0 && copy.queued > 0)) {
            cs_add32(&load->queued, added);
        }
    }
    cs_monitor_unlock(producer->monitor);
    /* Two decrements can race past 0. */
    copy.queued = copy.queued > INT32_MAX ? 0 : copy.queued;
    return copy;
}

cs_replica *cs_replicas_choose(cs_replica_set *set, const cs_replica *instead_of) {
    if (!set->is_shared) {
        return instead_of ? NULL : find_in_state(set, CS_REPLICA_SERVING);
    }
    cs_replica *best = NULL;
    uint64_t least = UINT64_MAX;
    CS_LIST_EACH(node, &set->list) {
        cs_replica *replica = CS_REPLICA_AT(node);
        if (replica->state != CS_REPLICA_SERVING || replica == instead_of) {
            continue;
        }
        cs_load load = read_load(replica, 0);
        uint64_t busy = cs_max((uint64_t)load.queued + load.open, replica->users);
        if (busy < least && !(instead_of && load.queued > 0)) {
            best = replica;
            least = busy;
        }
    }
    if (best) {
        read_load(best, 1);
        cs_list_remove(&best->node);
        cs_list_append(&set->list, &best->node);
    }
    return best;
}

void cs_replica_uncount(const cs_replica *replica) {
    read_load(replica, -1);
}

void cs_replicas_describe(const cs_replica_set *set, cushare_connection *connection) {
    *connection = set->last_connection;
    CS_LIST_EACH(node, &set->list) {
        const cs_replica *replica = CS_REPLICA_AT(node);
        if (replica->state != CS_REPLICA_JOINING && replica->picker.consumer) {
            *connection = (cushare_connection){0};
            cs_picker_describe(&replica->picker, connection);
        }
    }
    const cs_replica *joining = find_in_state(set, CS_REPLICA_JOINING);
    if (joining && !set->has_served) {
        connection->peer_pid = cs_link_peer_pid(joining->link);
    }
}

/* == Connecting == */

static void disconnect(cs_replica *replica) {
    if (replica->link) {
        cs_link_close(replica->link, CUSHARE_CLOSED);
    }
    cs_link_unref(replica->link);
    replica->link = NULL;
    replica->state = CS_REPLICA_ENDED;
    cs_picker_close(&replica->picker);
    if (replica->requests) {
        cs_endpoint_close(cs_endpoint_of(replica->requests));
        cs_writer_end(replica->requests, false);
    }
}

static void drop(cs_replica *replica) {
    disconnect(replica);
    if (replica->requests) {
        cs_endpoint_unref(cs_endpoint_of(replica->requests));
    }
    cs_list_remove(&replica->node);
    free(replica);
}

static void note_failed_join(cs_replica_set *set, cushare_status status) {
    if (status == CUSHARE_TIMEOUT || cs_join_is_worth_retrying(status)) {
        set->must_retry = true;
    } else {
        cs_failure_keep(&set->refusal, status);
        set->search_at = cushare_now_ns() + AFTER_REFUSAL;
    }
}

static cushare_status check_joined(const cs_replica *replica, bool *has_joined) {
    cs_producer *producer = cs_writer_producer(replica->requests);
    const cs_consumer *consumer = replica->picker.consumer;
    cs_monitor_lock(producer->monitor);
    cushare_status status = cs_join_check(producer, replica->link, has_joined);
    cs_monitor_unlock(producer->monitor);
    CS_TRY(status);
    CS_TRY(cs_consumer_check(consumer));
    *has_joined = *has_joined && cs_consumer_is_ready(consumer);
    return *has_joined || cs_consumer_link(consumer) == CS_LINK_UP
               ? CUSHARE_OK
               : cs_fail(CUSHARE_PEER_LOST, "the server went during the trial");
}

static void advance_join(cs_replica_set *set, cs_replica *replica) {
    bool has_joined = false;
    cushare_status status = check_joined(replica, &has_joined);
    if (status != CUSHARE_OK) {
        note_failed_join(set, status);
        drop(replica);
    } else if (has_joined) {
        cs_link_unref(replica->link);
        replica->link = NULL;
        replica->state = CS_REPLICA_SERVING;
        set->has_served = true;
        set->is_shared = read_load(replica, 0).is_shared;
        set->search_at = set->is_shared ? 0 : set->search_at;
    }
}

static bool takes_requests(const cs_replica *replica) {
    const cs_producer *producer = cs_writer_producer(replica->requests);
    cs_monitor_lock(producer->monitor);
    bool takes = cs_members_count_reading(producer->members) > 0;
    cs_monitor_unlock(producer->monitor);
    return takes;
}

void cs_replicas_refresh(cs_replica_set *set) {
    CS_LIST_EACH(node, &set->list) {
        cs_replica *replica = CS_REPLICA_AT(node);
        if (replica->state == CS_REPLICA_JOINING) {
            advance_join(set, replica);
        } else if (replica->state == CS_REPLICA_SERVING && !takes_requests(replica)) {
            cs_replicas_note_loss(set, replica, CS_REPLICA_CLOSING, CUSHARE_OK);
        }
    }
}

typedef struct introduction {
    cs_replica_set *set;
    cs_replica *replica;
    cs_failure failure;
} introduction;

/* On the loop, so that neither the link nor its branch can end before both have their handlers. */
static void introduce(void *argument) {
    introduction *self = argument;
    cs_endpoint *client = self->set->client;
    cs_replica *replica = self->replica;
    cs_attach_options options = {.pattern = CS_PATTERN_REPLIES,
                                 .policy = {self->set->options.transports},
                                 .max_held = 1,
                                 .is_lossless = true,
                                 .takes_parts = self->set->options.takes_parts != 0};
    cs_link *branch = NULL;
    cs_join_begin(cs_writer_producer(replica->requests), replica->link, client->name);
    cushare_status status = cs_link_branch(replica->link, &branch);
    if (status == CUSHARE_OK) {
        cs_monitor_lock(client->monitor);
        status = cs_handshake_attach(client->context, client->monitor, cs_link_ref(branch),
                                     client->name, &options, &replica->picker.consumer);
        cs_monitor_unlock(client->monitor);
    }
    cs_failure_keep(&self->failure, status);
    if (branch && status != CUSHARE_OK) {
        cs_link_close(branch, status);
    }
    cs_link_unref(branch);
}

/* Without the lock. Takes over the link. */
static cushare_status begin_join(cs_replica_set *set, cs_link *link, cs_replica **replica) {
    const cs_endpoint *client = set->client;
    uint32_t max_held = set->options.max_held;
    cushare_writer_options options = {.slots = max_held ? max_held + SPARE_REQUEST_SLOTS
                                                        : CS_ELASTIC_SLOTS,
                                      .transports = set->options.transports,
                                      .trim_after_ms = CS_ELASTIC_TRIM_MS};
    *replica = calloc(1, sizeof **replica);
    if (!*replica) {
        cs_link_unref(link);
        return cs_fail_memory();
    }
    cs_list_init(&(*replica)->node);
    (*replica)->link = link;
    CS_TRY(cs_writer_create(client->context, client->name, &options, &cs_request_sender,
                            &(*replica)->requests));
    introduction call = {set, *replica};
    cs_worker_call(client->context->loop, introduce, &call);
    return cs_failure_raise(&call.failure);
}

/* Lets go of the lock meanwhile. Gives whether somebody is there. */
static bool try_address(cs_replica_set *set, uint32_t index) {
    cs_endpoint *client = set->client;
    char address[CS_ADDRESS_BYTES];
    cs_link *link = NULL;
    cs_replica *replica = NULL;
    cs_address_of_replica(client->name, index, address);
    cs_monitor_unlock(client->monitor);
    cushare_status status = cs_link_connect(client->context, address, 0, &link);
    if (status == CUSHARE_OK) {
        status = begin_join(set, link, &replica);
    }
    cs_monitor_lock(client->monitor);
    if (status != CUSHARE_OK && status != CUSHARE_NOT_FOUND) {
        note_failed_join(set, status);
    }
    if (replica && (status != CUSHARE_OK || client->is_closed)) {
        drop(replica);
    } else if (replica) {
        replica->index = index;
        set->changed_at = cushare_now_ns();
        cs_list_append(&set->list, &replica->node);
    }
    return status != CUSHARE_NOT_FOUND;
}

static void try_addresses(cs_replica_set *set, uint64_t now) {
    bool is_known[CUSHARE_MAX_REPLICAS] = {0};
    bool tries_all = now >= set->search_all_at;
    uint32_t end = tries_all ? CUSHARE_MAX_REPLICAS : ADDRESSES_AHEAD;
    CS_LIST_EACH(node, &set->list) {
        const cs_replica *replica = CS_REPLICA_AT(node);
        is_known[replica->index] |= replica->state <= CS_REPLICA_SERVING;
        end = (uint32_t)cs_max(end, replica->index + 1 + ADDRESSES_AHEAD);
    }
    set->must_retry = false;
    set->refusal.status = CUSHARE_OK;
    set->search_at =
        cs_replicas_are_serving(set) ? now + SEARCH_EVERY : cs_search_again_at(set->changed_at);
    /* Most servers have no replicas. One that has says so, or else is too slow to wait for. */
    if (!is_known[0] && try_address(set, 0) && !set->is_shared) {
        set->search_at = cs_max(set->search_at, now + SEARCH_EVERY / 10);
        set->has_searched = true;
        return;
    }
    set->search_all_at = tries_all ? now + SEARCH_ALL_EVERY : set->search_all_at;
    for (uint32_t index = 1; index < cs_min(end, CUSHARE_MAX_REPLICAS) && !set->client->is_closed;
         index++) {
        if (!is_known[index] && try_address(set, index)) {
            end = (uint32_t)cs_max(end, index + 1 + ADDRESSES_AHEAD);
        }
    }
    /* A loss during the search calls for another. */
    set->has_searched = set->search_all_at != 0;
}

bool cs_replicas_is_search_due(const cs_replica_set *set) {
    return set->is_shared && cushare_now_ns() >= set->search_at;
}

uint64_t cs_replicas_search(cs_replica_set *set) {
    CS_LIST_EACH(node, &set->list) {
        cs_replica *replica = CS_REPLICA_AT(node);
        if (replica->state >= CS_REPLICA_CLOSING && replica->users == 0) {
            set->last_connection = (cushare_connection){0};
            cs_consumer_describe(replica->picker.consumer, &set->last_connection);
            cushare_status *status = &set->last_connection.peer_status;
            *status = *status == CUSHARE_OK ? CUSHARE_END : *status;
            drop(replica);
        }
    }
    if (has_given_up(set)) {
        return CS_NEVER;
    }
    uint64_t now = cushare_now_ns();
    if ((set->is_shared || !cs_replicas_are_serving(set)) && now >= set->search_at) {
        try_addresses(set, now);
    }
    if (find_in_state(set, CS_REPLICA_JOINING)) {
        return cs_poll_again_at(set->changed_at);
    }
    return cs_replicas_are_serving(set) ? CS_NEVER : set->search_at;
}

cushare_status cs_replicas_create(cs_endpoint *client, const cushare_client_options *options,
                                  cs_replica_set **set) {
    uint32_t transports = client->context->settings.transports;
    CS_TRY(cs_transports_narrow(&transports, options->transports));
    cs_replica_set *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    made->client = client;
    made->options = *options;
    made->options.transports = transports;
    made->changed_at = cushare_now_ns();
    cs_list_init(&made->list);
    cs_choice_describe(&(cs_choice){0}, &made->last_connection);
    *set = made;
    return CUSHARE_OK;
}

void cs_replicas_close(cs_replica_set *set) {
    CS_LIST_EACH(node, &set->list) {
        disconnect(CS_REPLICA_AT(node));
        if (CS_REPLICA_AT(node)->users == 0) {
            drop(CS_REPLICA_AT(node));
        }
    }
}

void cs_replicas_destroy(cs_replica_set *set) {
    if (set) {
        CS_LIST_EACH(node, &set->list) {
            drop(CS_REPLICA_AT(node));
        }
        free(set);
    }
}
