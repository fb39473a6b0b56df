/* Until the reader attaches, the link's handler holds a reference on the producer. */
#include "session/join.h"
#include "session/client.h"
#include "session/handshake_server.h"

#include <inttypes.h>

/* The end of a link that has no member yet wakes nobody. */
#define RECHECK_EVERY (10 * CS_MILLISECOND)

static void on_message(void *owner, cs_link *link, cs_message *message) {
    cs_producer *producer = owner;
    cushare_status status =
        cs_message_is(message, "error")
            ? cs_message_raise(message)
            : cs_message_check_that(message, cs_message_is(message, "attach"), "type");
    if (status == CUSHARE_OK) {
        status = cs_handshake_serve(producer, link, message);
    }
    if (status != CUSHARE_OK) {
        cs_link_close(link, status);
    }
}

static void release_producer(void *owner) {
    cs_producer *producer = owner;
    cs_monitor_lock(producer->monitor);
    cs_monitor_wake(producer->monitor);
    cs_monitor_unlock(producer->monitor);
    cs_producer_unref(producer);
}

void cs_join_begin(cs_producer *producer, cs_link *link, const char *name) {
    static const cs_link_handler handler = {on_message, .release = release_producer};
    cs_producer_ref(producer);
    cs_link_start(link, &handler, producer);
    cs_send_packed(link, &cs_join_message, &(cs_join){name, producer->plan.pattern});
}

cushare_status cs_join_check(cs_producer *producer, cs_link *link, bool *has_joined) {
    *has_joined = cs_members_count_reading(producer->members) > 0;
    if (*has_joined) {
        return CUSHARE_OK;
    }
    CS_TRY(cs_producer_take_refusal(producer));
    return cs_link_check(link);
}

typedef struct joining {
    cs_producer *producer;
    cs_link *link;
} joining;

static cs_progress check_joined(cs_waiter *waiter) {
    const joining *join = waiter->subject;
    bool has_joined;
    cushare_status status = cs_join_check(join->producer, join->link, &has_joined);
    waiter->recheck_at = cushare_now_ns() + RECHECK_EVERY;
    return status == CUSHARE_OK && !has_joined ? CS_IDLE : cs_waiter_end(waiter, status);
}

static cushare_status join_once(cs_producer *producer, const char *name, uint64_t deadline) {
    char address[CS_ADDRESS_BYTES];
    cs_address_of_name(name, address);
    joining join = {producer, NULL};
    CS_TRY(cs_link_connect(producer->context, address, deadline, &join.link));
    cs_join_begin(producer, join.link, name);

    cs_monitor_lock(producer->monitor);
    cushare_status status =
        cs_wait_until(producer->context, producer->monitor, check_joined, &join, deadline);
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
        if (!cs_join_is_worth_retrying(status)) {
            return status;
        }
        CS_TRY(cs_context_check_open(context));
        if (cushare_now_ns() >= deadline) {
            return cs_fail_name_not_found(context, "reader", name);
        }
        CS_TRY(cs_sleep_until(context, cs_min(deadline, cs_search_again_at(began))));
    }
}
