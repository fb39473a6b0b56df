/* The review is a job on the setup worker. It runs when a server is lost, and keeps running while
 * a server is being looked for, or a request that could go elsewhere may not have been taken. */
#include "pattern/calls_out.h"
#include "ring/calls.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define REVIEW_EVERY (20 * CS_MILLISECOND)
/* A replica that leaves a request untaken for this long loses it to one with no queue. */
#define LONGEST_QUEUED (40 * CS_MILLISECOND)

static void review_at(cs_calls *calls, uint64_t due) {
    if (!calls->client->is_closed &&
        cs_worker_post_at(calls->client->context->setup, &calls->job, due)) {
        cs_endpoint_ref(calls->client);
    }
    calls->is_job_ticking = true;
}

void cs_calls_review_soon(cs_calls *calls) {
    review_at(calls, 0);
}

cs_call *cs_calls_find(const cs_calls *calls, uint64_t number) {
    CS_LIST_EACH(node, &calls->out) {
        if (CS_CALL_AT(node)->number == number) {
            return CS_CALL_AT(node);
        }
    }
    return NULL;
}

static void set_state(cs_calls *calls, cs_call *call, cs_call_state state, cs_replica *replica) {
    calls->saved_count += (state == CS_CALL_SAVED) - (call->state == CS_CALL_SAVED);
    if (state != CS_CALL_SAVED) {
        free(call->saved);
        call->saved = NULL;
    }
    if (replica) {
        replica->users++;
    }
    if (call->replica && --call->replica->users == 0 &&
        call->replica->state != CS_REPLICA_SERVING) {
        cs_calls_review_soon(calls);
    }
    call->state = state;
    call->replica = replica;
    call->queued_since = 0;
}

cushare_status cs_calls_add(cs_calls *calls, cs_replica *replica, cs_call **call) {
    cs_list *node = cs_list_pop(&calls->spare);
    cs_call *added = node ? CS_CALL_AT(node) : malloc(sizeof *added);
    if (!added) {
        return cs_fail_memory();
    }
    /* The failure's message is long, and is not read unless its status is set. */
    memset(added, 0, offsetof(cs_call, failure.message));
    added->number = ++calls->last_number;
    added->is_filling = true;
    cs_list_init(&added->frames);
    cs_list_append(&calls->out, &added->node);
    calls->count++;
    set_state(calls, added, CS_CALL_DRAFT, replica);
    *call = added;
    return CUSHARE_OK;
}

void cs_calls_note_sent(cs_calls *calls, cs_call *call) {
    call->is_filling = false;
    /* Another thread may have collected its reply already. */
    if (call->state != CS_CALL_DRAFT) {
        cs_monitor_wake(calls->client->monitor);
        return;
    }
    call->state = CS_CALL_SENT;
    if (call->replica->state != CS_REPLICA_SERVING || cs_replicas_is_search_due(calls->replicas)) {
        cs_calls_review_soon(calls);
    } else if (!calls->is_job_ticking && cs_replicas_can_change(calls->replicas)) {
        review_at(calls, cushare_now_ns() + REVIEW_EVERY);
    }
}

/* The acknowledgement tells the server to throw away what it has yet to send of that request. */
static void throw_away(const cs_loan *loan) {
    cs_consumer_acknowledge(loan);
    cs_consumer_abandon(loan);
}

void cs_calls_remove(cs_calls *calls, cs_call *call) {
    CS_LIST_EACH(node, &call->frames) {
        cushare_frame *frame = CS_CONTAINER(node, cushare_frame, node);
        throw_away(&frame->loan);
        cs_frame_recycle(frame);
    }
    set_state(calls, call, CS_CALL_ENDED, NULL);
    cs_list_remove(&call->node);
    cs_list_append(&calls->spare, &call->node);
    calls->count--;
    cs_monitor_wake(calls->client->monitor);
}

static bool withdraw(const cs_call *call) {
    cs_producer *producer = cs_writer_producer(call->replica->requests);
    cs_monitor_lock(producer->monitor);
    bool may_be_taken = cs_producer_withdraw(producer, call->number);
    cs_monitor_unlock(producer->monitor);
    return may_be_taken;
}

bool cs_calls_cancel(cs_calls *calls, cs_call *call) {
    bool may_be_taken = call->state == CS_CALL_ENDED && call->failure.status != CUSHARE_NOT_TAKEN;
    if (call->state == CS_CALL_SENT) {
        may_be_taken = withdraw(call);
        calls->cancelled += may_be_taken;
    }
    cs_calls_remove(calls, call);
    return may_be_taken;
}

/* == Replies == */

static void file_frame(cs_calls *calls, const cs_replica *replica, cushare_frame *frame) {
    const cs_entry *entry = &frame->loan.entry;
    cs_call *call = cs_calls_find(calls, entry->request);
    if (!call || call->replica != replica) {
        throw_away(&frame->loan);
        cs_frame_recycle(frame);
        return;
    }
    cs_list_append(&call->frames, &frame->node);
    call->is_taken = true;
    call->is_announced = false;
    if (!(entry->flags & CS_ENTRY_PART)) {
        set_state(calls, call, CS_CALL_ENDED, NULL);
    }
    cs_monitor_wake(calls->client->monitor);
}

static bool may_reply(const cs_replica *replica) {
    return replica->state == CS_REPLICA_SERVING || replica->state == CS_REPLICA_CLOSING;
}

static cs_progress collect_from(cs_calls *calls, cs_replica *replica, cs_waiter *waiter) {
    cushare_frame *frame = NULL;
    cs_progress progress = CS_READY;
    cushare_status status = cs_frame_prepare(calls->client, &frame);
    if (status == CUSHARE_OK) {
        progress = cs_picker_pick(&replica->picker, waiter, &frame->loan);
        if (progress == CS_READY && waiter->outcome == CUSHARE_OK) {
            file_frame(calls, replica, frame);
            return CS_READY;
        }
        cs_frame_recycle(frame);
        status = cs_consumer_check(replica->picker.consumer);
    }
    if (status == CUSHARE_OK && waiter->outcome != CUSHARE_OK) {
        status = cs_fail(CUSHARE_PEER_LOST, "the server has %s",
                         waiter->outcome == CUSHARE_END ? "closed" : "died or failed");
    }
    waiter->outcome = CUSHARE_OK;
    if (status == CUSHARE_OK) {
        return progress;
    }
    cs_replicas_note_loss(calls->replicas, replica, CS_REPLICA_ENDED, status);
    cs_calls_review_soon(calls);
    return CS_READY;
}

cs_progress cs_calls_collect(cs_calls *calls, cs_waiter *waiter) {
    cs_progress nearest = CS_IDLE;
    CS_LIST_EACH(node, cs_replicas_list(calls->replicas)) {
        if (may_reply(CS_REPLICA_AT(node))) {
            nearest = cs_progress_either(nearest, collect_from(calls, CS_REPLICA_AT(node), waiter));
        }
    }
    calls->cancelled = nearest == CS_IDLE ? 0 : calls->cancelled;
    return nearest;
}

cs_progress cs_calls_look(const cs_calls *calls, cs_waiter *waiter) {
    cs_progress nearest = CS_IDLE;
    CS_LIST_EACH(node, cs_replicas_list(calls->replicas)) {
        if (may_reply(CS_REPLICA_AT(node))) {
            nearest = cs_progress_either(
                nearest, cs_picker_pick(&CS_REPLICA_AT(node)->picker, waiter, NULL));
        }
    }
    return nearest;
}

void cs_calls_ping(const cs_calls *calls, cs_progress progress) {
    CS_LIST_EACH(node, cs_replicas_list(calls->replicas)) {
        if (may_reply(CS_REPLICA_AT(node))) {
            cs_consumer_ping(CS_REPLICA_AT(node)->picker.consumer, progress);
        }
    }
}

/* == The review == */

/* The thread's message is the cause. */
static void fail(cs_calls *calls, cs_call *call, bool may_be_taken) {
    cs_failure_keep(
        &call->failure,
        may_be_taken ? cs_fail(CUSHARE_PEER_LOST,
                               "request %" PRIu64 " was taken, and may have had its effect, but %s",
                               call->number, cushare_last_error())
                     : cs_fail(CUSHARE_NOT_TAKEN,
                               "request %" PRIu64 " was not taken, as %s; it is safe to send "
                               "again, through a new client or one that has `follow`",
                               call->number, cushare_last_error()));
    call->is_announced = false;
    set_state(calls, call, CS_CALL_ENDED, NULL);
}

/* The slot is lent meanwhile, which keeps its segment. */
static cushare_status save(cs_producer *producer, const cs_entry *entry, cs_saved_frame **saved) {
    cushare_context *context = producer->context;
    const cs_ring_segment *segment = cs_ring_segments_of_slot(producer->segments, entry->slot);
    cs_monitor_unlock(producer->monitor);
    cushare_status status = cs_saved_frame_create(
        context, entry, cs_ring_segment_slot(segment, entry->slot), context->device.stream, saved);
    if (status == CUSHARE_OK) {
        memcpy((*saved)->contents, cs_ring_segment_description(segment, entry->slot),
               entry->description_bytes);
    }
    cs_monitor_lock(producer->monitor);
    cs_ring_set_lent(producer->ring, entry->slot, false);
    return status;
}

/* Takes a SENT request back if it can, and says whether that has to wait for the GPU. */
static bool recall(cs_calls *calls, cs_call *call) {
    cs_producer *producer = cs_writer_producer(call->replica->requests);
    cs_entry entry;
    cs_saved_frame *saved = NULL;
    cs_monitor_lock(producer->monitor);
    cs_recall outcome = cs_producer_recall(producer, call->number, &entry);
    cushare_status status =
        outcome == CS_RECALL_UNTAKEN ? save(producer, &entry, &saved) : CUSHARE_OK;
    /* A writer that has failed, as in a download, never completes the request. */
    bool may_complete = outcome == CS_RECALL_LATER && cs_producer_check(producer) == CUSHARE_OK;
    cs_monitor_unlock(producer->monitor);
    call->is_taken = outcome == CS_RECALL_TAKEN;
    if (saved) {
        set_state(calls, call, CS_CALL_SAVED, NULL);
        call->saved = saved;
    } else if (status != CUSHARE_OK) {
        fail(calls, call, false);
    }
    return may_complete && cs_context_check_health(producer->context) == CUSHARE_OK;
}

/* Gives whether the request is no longer SAVED. */
static bool send_again(cs_calls *calls, cs_call *call, cs_replica *replica) {
    cushare_status status = cs_saved_frame_send(call->saved, replica->requests);
    if (status == CUSHARE_OK) {
        set_state(calls, call, CS_CALL_SENT, replica);
        return true;
    }
    cs_replica_uncount(replica);
    if (status != CUSHARE_TIMEOUT && status != CUSHARE_PEER_LOST && status != CUSHARE_INTERRUPTED) {
        fail(calls, call, false);
    }
    return call->state != CS_CALL_SAVED;
}

static void move_if_queued_for_long(cs_calls *calls, cs_call *call, uint64_t now) {
    call->queued_since = call->queued_since ? call->queued_since : now;
    cs_replica *other = now - call->queued_since >= LONGEST_QUEUED
                            ? cs_replicas_choose(calls->replicas, call->replica)
                            : NULL;
    if (other) {
        recall(calls, call);
        if (call->state == CS_CALL_SAVED) {
            send_again(calls, call, other);
        } else {
            cs_replica_uncount(other);
        }
    }
}

/* Gives whether it must be looked at again. */
static bool review_sent(cs_calls *calls, cs_call *call, uint64_t now) {
    const cs_replica *replica = call->replica;
    bool can_move = cs_replicas_can_change(calls->replicas);
    if (can_move && !call->is_taken && replica->state == CS_REPLICA_SERVING) {
        move_if_queued_for_long(calls, call, now);
    } else if (can_move && !call->is_taken && recall(calls, call)) {
        return true;
    }
    if (call->state == CS_CALL_SENT && call->replica->state == CS_REPLICA_ENDED) {
        bool may_be_taken = withdraw(call) || call->is_taken;
        cs_failure_raise(&call->replica->end);
        fail(calls, call, may_be_taken);
    }
    return can_move && call->state == CS_CALL_SENT && !call->is_taken;
}

/* They keep their order, so one that has to wait holds back the rest. */
static void review_saved(cs_calls *calls) {
    CS_LIST_EACH(node, &calls->out) {
        cs_call *call = CS_CALL_AT(node);
        if (call->state != CS_CALL_SAVED) {
            continue;
        }
        cs_replica *replica = cs_replicas_choose(calls->replicas, NULL);
        if (!replica && (cs_replicas_check_refusal(calls->replicas) != CUSHARE_OK ||
                         cs_replicas_check(calls->replicas) != CUSHARE_OK)) {
            fail(calls, call, false);
        } else if (!replica || !send_again(calls, call, replica)) {
            return;
        }
    }
}

/* Gives when to run again, or CS_NEVER. */
static uint64_t review_all(cs_calls *calls) {
    cs_waiter look = cs_endpoint_waiter(calls->client, NULL, NULL, NULL);
    for (int frames = 0;
         frames < CUSHARE_MAX_SLOTS && cs_calls_collect(calls, &look) == CS_READY;) {
        frames++;
    }
    cs_replicas_refresh(calls->replicas);
    uint64_t now = cushare_now_ns();
    bool must_watch = false;
    CS_LIST_EACH(node, &calls->out) {
        if (CS_CALL_AT(node)->state == CS_CALL_SENT) {
            must_watch |= review_sent(calls, CS_CALL_AT(node), now);
        }
    }
    uint64_t again_at = cs_replicas_search(calls->replicas);
    must_watch |= calls->saved_count > 0;
    review_saved(calls);
    return must_watch ? cs_min(again_at, now + REVIEW_EVERY) : again_at;
}

static void review(cs_job *job) {
    cs_calls *calls = CS_CONTAINER(job, cs_calls, job);
    cs_endpoint *client = calls->client;
    cs_monitor_lock(client->monitor);
    calls->is_job_ticking = false;
    uint64_t again_at = client->is_closed ? CS_NEVER : review_all(calls);
    if (again_at != CS_NEVER) {
        review_at(calls, again_at);
    }
    cs_monitor_wake(client->monitor);
    cs_monitor_unlock(client->monitor);
    cs_endpoint_unref(client);
}

/* == Its life == */

cushare_status cs_calls_open(cs_calls *calls, cs_endpoint *client,
                             const cushare_client_options *options) {
    calls->client = client;
    cs_list_init(&calls->out);
    cs_list_init(&calls->spare);
    cs_job_init(&calls->job, review);
    return cs_replicas_create(client, options, &calls->replicas);
}

void cs_calls_close(cs_calls *calls) {
    if (cs_worker_cancel(calls->client->context->setup, &calls->job)) {
        cs_endpoint_unref(calls->client);
    }
    CS_LIST_EACH(node, &calls->out) {
        if (!CS_CALL_AT(node)->is_filling) {
            cs_calls_cancel(calls, CS_CALL_AT(node));
        }
    }
    if (calls->replicas) {
        cs_replicas_close(calls->replicas);
    }
}

void cs_calls_destroy(cs_calls *calls) {
    CS_ASSERT(calls->count == 0);
    CS_LIST_EACH(node, &calls->spare) {
        free(CS_CALL_AT(node));
    }
    cs_replicas_destroy(calls->replicas);
}
