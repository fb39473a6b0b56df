/* One of an inbox's writers that goes on to the next reader of the name. Its ring stays, and keeps
 * the frames that the last reader did not take.
 *
 * The search is a job on the setup worker, which holds a reference on the producer. The state is
 * under the producer's lock. Whichever of the writer and the job is the last to let go frees it. */
#include "pattern/sender.h"
#include "base/text.h"
#include "session/client.h"
#include "session/join.h"

#include <stdlib.h>

#define AFTER_REFUSAL CS_SECOND

typedef struct follower {
    cs_producer_observer observer;
    cs_producer *producer;
    char name[CUSHARE_MAX_NAME_BYTES + 1];
    cs_job job;
    cs_link *joining;
    uint64_t searching_since;
    cs_failure refusal;
    bool is_searching; /* the job is queued or running */
    bool is_stopped;
    bool is_orphaned; /* the writer has been freed */
} follower;

static void begin_search(follower *self) {
    if (!self->is_searching && !self->is_stopped) {
        self->is_searching = true;
        self->searching_since = cushare_now_ns();
        cs_producer_ref(self->producer);
        cs_worker_post(self->producer->context->setup, &self->job);
    }
}

static void drop_link(follower *self, cushare_status why) {
    if (self->joining && why != CUSHARE_OK) {
        cs_link_close(self->joining, why);
    }
    cs_link_unref(self->joining);
    self->joining = NULL;
}

/* A reader can join, take frames and close between two looks. Its link must then stay, for the
 * frames that it holds, and the search must not wait for that link to end. */
static void drop_link_if_joined(follower *self) {
    CS_EACH_MEMBER(member, self->producer->members) {
        if (cs_member_is_in_ring(member) && cs_peer_link(member->reader) == self->joining) {
            drop_link(self, CUSHARE_OK);
        }
    }
}

/* Gives when to go on, or CS_NEVER once there is a reader. */
static uint64_t advance(follower *self) {
    cs_producer *producer = self->producer;
    bool has_joined = cs_members_count_reading(producer->members) > 0;
    cushare_status status = CUSHARE_OK;
    drop_link_if_joined(self);
    if (self->joining) {
        status = cs_join_check(producer, self->joining, &has_joined);
    } else if (!has_joined) {
        char address[CS_ADDRESS_BYTES];
        cs_address_of_name(self->name, address);
        self->refusal.status = CUSHARE_OK;
        /* What the last reader refused says nothing of the next. */
        (void)cs_producer_take_refusal(producer);
        status = cs_link_connect(producer->context, address, 0, &self->joining);
        if (status == CUSHARE_OK) {
            cs_join_begin(producer, self->joining, self->name);
        }
    }
    if (has_joined || status != CUSHARE_OK) {
        CS_KEEPING_ERROR(drop_link(self, status));
    }
    if (status != CUSHARE_OK && status != CUSHARE_TIMEOUT && !cs_join_is_worth_retrying(status)) {
        cs_failure_keep(&self->refusal, status);
        cs_monitor_wake(producer->monitor);
        return cushare_now_ns() + AFTER_REFUSAL;
    }
    return has_joined ? CS_NEVER : cs_search_again_at(self->searching_since);
}

static void search(cs_job *job) {
    follower *self = CS_CONTAINER(job, follower, job);
    cs_producer *producer = self->producer;
    cs_monitor_lock(producer->monitor);
    uint64_t again_at = self->is_stopped ? CS_NEVER : advance(self);
    bool is_orphaned = self->is_orphaned;
    self->is_searching = again_at != CS_NEVER;
    if (self->is_searching) {
        cs_worker_post_at(producer->context->setup, job, again_at);
    }
    cs_monitor_unlock(producer->monitor);
    if (is_orphaned) {
        free(self);
    }
    if (again_at == CS_NEVER) {
        cs_producer_unref(producer);
    }
}

static void on_losing(cs_producer_observer *observer, const cs_member *member) {
    (void)member;
    begin_search(CS_CONTAINER(observer, follower, observer));
}

static cushare_status seek_reader(cs_sender *sender) {
    follower *self = sender->state;
    begin_search(self);
    return cs_failure_raise(&self->refusal);
}

/* A reader that has closed may keep its link for long, so this is where a wait notices. */
static uint32_t count_untaken(const cs_sender *sender) {
    uint32_t count = cs_members_count_kept(sender->producer->members);
    if (count > 0) {
        begin_search(sender->state);
    }
    return count;
}

static bool are_all_taken(cs_sender *sender, cs_waiter *waiter) {
    const cs_producer *producer = sender->producer;
    /* A reader that takes a frame rings no doorbell. */
    waiter->recheck_at = cushare_now_ns() + 10 * CS_MILLISECOND;
    CS_EACH_MEMBER(member, producer->members) {
        if (cs_member_is_reading(member)) {
            return cs_ring_cursor(member->peer) > cs_ring_head(producer->ring);
        }
    }
    return count_untaken(sender) == 0;
}

static cs_progress drained(cs_sender *sender) {
    cs_progress progress = cs_broadcast_drained(sender);
    return count_untaken(sender) > 0 ? CS_IDLE : progress;
}

static cushare_status start(cs_sender *sender, const cushare_writer_options *options) {
    (void)options;
    follower *self = calloc(1, sizeof *self);
    if (!self) {
        return cs_fail_memory();
    }
    self->observer.losing = on_losing;
    self->producer = sender->producer;
    cs_text_copy(self->name, sizeof self->name, sender->name);
    cs_job_init(&self->job, search);
    cs_producer_observe(sender->producer, &self->observer);
    sender->state = self;
    return CUSHARE_OK;
}

static void stop(cs_sender *sender) {
    follower *self = sender->state;
    cs_producer *producer = self->producer;
    cs_monitor_lock(producer->monitor);
    self->is_stopped = true;
    cs_producer_observe(producer, NULL);
    drop_link_if_joined(self);
    CS_KEEPING_ERROR(drop_link(self, CUSHARE_CLOSED));
    if (cs_worker_cancel(producer->context->setup, &self->job)) {
        self->is_searching = false;
        cs_producer_unref(producer);
    }
    cs_monitor_unlock(producer->monitor);
}

static void destroy(cs_sender *sender) {
    follower *self = sender->state;
    cs_monitor_lock(sender->producer->monitor);
    bool is_in_use = self->is_searching;
    self->is_orphaned = true;
    cs_monitor_unlock(sender->producer->monitor);
    if (!is_in_use) {
        free(self);
    }
}

const cs_sender_ops cs_following_sender = {CS_PATTERN_INBOX,
                                           .joins_reader = true,
                                           .keeps_unread = true,
                                           .mirrors_backlog = true,
                                           .start = start,
                                           .stop = stop,
                                           .destroy = destroy,
                                           .find_slot = cs_broadcast_find_slot,
                                           .drained = drained,
                                           .take_first_loss = cs_broadcast_take_first_loss,
                                           .seek_reader = seek_reader,
                                           .are_all_taken = are_all_taken,
                                           .count_untaken = count_untaken};
