/* Until the reader attaches, the link's handler holds a reference on the producer. */
#include "session/join.h"
#include "session/client.h"
#include "session/handshake_server.h"

#include <inttypes.h>

/* The end of a link that has no member yet wakes nobody. */
#define RECHECK_EVERY (10 * CS_MILLISECOND)

static void on_message(void *owner, cs_link *link, cs_message *message) {
    cs_producer *producer = owner;
    cushare_status status;
    if (cs_message_is(message, "error")) {
        status = cs_message_raise(message);
    } else {
        cs_message_require(message, cs_message_is(message, "attach"), "type");
        status = cs_message_check(message);
    }
    if (status == CUSHARE_OK) {
        status = cs_handshake_serve(producer, link, message);
    }
    if (status != CUSHARE_OK) {
        cs_link_close(link, status);
    }
}

static void let_go(void *producer) {
    cs_producer_unref(producer);
}

static void on_end(void *owner, cs_link *link, cushare_status why) {
    cs_producer *producer = owner;
    (void)link;
    (void)why;
    cs_monitor_wake_unlocked(producer->monitor);
    let_go(producer);
}

typedef struct joining {
    cs_producer *producer;
    cs_link *link;
} joining;

static cs_progress check_joined(cs_waiter *waiter) {
    const joining *join = waiter->subject;
    if (cs_members_count_reading(join->producer->members) > 0) {
        return CS_READY;
    }
    cushare_status status = cs_producer_take_refusal(join->producer);
    if (status == CUSHARE_OK) {
        status = cs_link_check(join->link);
    }
    waiter->recheck_at = cushare_now_ns() + RECHECK_EVERY;
    return status == CUSHARE_OK ? CS_IDLE : cs_waiter_end(waiter, status);
}

static cushare_status join_once(cs_producer *producer, const char *name, uint64_t deadline) {
    static const cs_link_handler handler = {on_message, on_end, false, let_go};
    char address[CS_ADDRESS_BYTES];
    cs_address_of_name(name, address);
    joining join = {producer, NULL};
    CS_TRY(cs_link_connect(producer->context, address, deadline, &join.link));
    cs_producer_ref(producer);
    cs_link_start(join.link, &handler, producer);
    cs_send_packed(join.link, &cs_join_message, &(cs_join){name, producer->plan.pattern});

    cs_waiter waiter = {.context = producer->context,
                        .monitor = producer->monitor,
                        .check = check_joined,
                        .subject = &join};
    cs_monitor_lock(producer->monitor);
    cushare_status status = cs_wait(&waiter, deadline);
    cs_monitor_unlock(producer->monitor);
    if (status == CUSHARE_TIMEOUT) {
        cs_set_error("opening \"%s\": process %" PRId64
                     " did not answer in time; check that it is not stopped, or allow longer",
                     name, cs_link_peer_pid(join.link));
    }
    if (status != CUSHARE_OK) {
        cs_link_close(join.link, status);
    }
    cs_link_unref(join.link);
    return status;
}

cushare_status cs_join_reader(cs_producer *producer, const char *name, uint64_t deadline) {
    cushare_context *context = producer->context;
    for (uint64_t began = cushare_now_ns();;) {
        cushare_status status = join_once(producer, name, cs_exchange_deadline(deadline));
        if (status != CUSHARE_NOT_FOUND && status != CUSHARE_PEER_LOST) {
            return status;
        }
        CS_TRY(cs_context_check_open(context));
        if (cushare_now_ns() >= deadline) {
            bool is_client = producer->plan.pattern == CS_PATTERN_REQUESTS;
            return cs_fail_name_not_found(context, is_client ? "server" : "reader", name);
        }
        CS_TRY(cs_sleep_until(context, cs_min(deadline, cs_search_again_at(began))));
    }
}
