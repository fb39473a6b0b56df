/* A queue's owner and two workers. They call the real ring in the order that pattern/queue.c and
 * pattern/queue_reader.c do. The owner may recall a frame at any moment, once. */
#include "actors.h"
#include "ring/state.h"

#include <string.h>

enum { WORKERS = MODEL_ACTORS - 1 };

typedef enum job_state { UNPUBLISHED, WAITING, ASSIGNED, FINISHED } job_state;

typedef struct queue_actor {
    uint32_t index;
    uint64_t taken;          /* a worker's count of answers */
    uint64_t given[WORKERS]; /* the rest are the owner's */
    job_state state;
    uint32_t worker;
    bool has_recalled;
    cs_entry entry;
    cs_ring ring;
    cs_ring_reader reader;
} queue_actor;

static scenario plan;
static slip chosen_slip;

static cs_owner_page owner_page;
static cs_reader_page pages[WORKERS];
static cs_ring_peer peers[WORKERS];
static uint64_t data;
static uint64_t last_done[WORKERS];

/* The ring has one slot, so that a job that is finished too soon is overwritten by the next. */
static void publish(queue_actor *self) {
    self->entry = (cs_entry){0};
    cs_store64(&data, self->ring.head + 1);
    cs_ring_publish(&self->ring, &self->entry);
    self->state = WAITING;
}

/* assign_waiting() */
static void assign(queue_actor *self) {
    uint32_t worker = model_choose();
    if (cs_ring_has_asked(&peers[worker], self->given[worker] + 1)) {
        cs_ring_assign(&self->ring, &peers[worker], ++self->given[worker], &self->entry);
        self->worker = worker;
        self->state = ASSIGNED;
    }
}

/* recall() and advance() */
static void recall_or_finish(queue_actor *self) {
    uint32_t worker = self->worker;
    if (!self->has_recalled && model_choose()) {
        self->has_recalled = true;
        bool is_back = cs_ring_recall(&self->ring, &peers[worker], self->given[worker]);
        self->state = is_back ? WAITING : ASSIGNED;
    } else if (cs_ring_has_finished(&self->ring, &peers[worker], self->given[worker], 0) ==
               CS_READY) {
        model_require(cs_load64(&last_done[worker]) == self->entry.sequence, JOB_LOST);
        model_require(cs_load64(&last_done[1 - worker]) != self->entry.sequence, JOB_DOUBLED);
        self->state = self->ring.head < plan.frames ? UNPUBLISHED : FINISHED;
    }
}

static bool dispatch(void *variables) {
    queue_actor *self = variables;
    if (self->state == UNPUBLISHED) {
        publish(self);
    } else if (self->state == WAITING) {
        assign(self);
    } else if (self->state == ASSIGNED) {
        recall_or_finish(self);
    } else {
        cs_store32(&owner_page.signals.ended, 1);
        return false;
    }
    return true;
}

/* cs_pick_job(), the caller's work, and the release. */
static bool work(void *variables) {
    queue_actor *self = variables;
    cs_entry entry = {0};
    cs_mail mail = cs_ring_read_mail(&self->reader, self->taken + 1, &entry);
    uint64_t job = entry.sequence;
    if (mail == CS_MAIL_NONE) {
        cs_ring_ask(&self->reader, self->taken + 1);
        return !cs_load32(&owner_page.signals.ended);
    }
    if (mail == CS_MAIL_FRAME) {
        if (!cs_ring_take_assigned(&self->reader, 0, self->taken + 1) &&
            chosen_slip != IGNORES_THE_SECOND_LOOK) {
            if (chosen_slip == LETS_GO_BEFORE_THE_VERDICT) {
                cs_ring_let_go(&self->reader, 0);
            }
            return true;
        }
        model_require(cs_load64(&data) == job, JOB_DOUBLED);
        cs_store64(&last_done[self->index], job);
    }
    cs_ring_let_go(&self->reader, 0);
    self->taken++;
    return true;
}

verdict queue_actors_explore(const scenario *chosen, cut omission, slip mistake, bool explains) {
    static queue_actor actor;
    plan = *chosen;
    chosen_slip = mistake;
    program_begin(sizeof actor, omission);
    uint32_t starts[MODEL_ACTORS];
    for (uint32_t i = 0; i < WORKERS; i++) {
        memset(&actor, 0, sizeof actor);
        peers[i] = (cs_ring_peer){&pages[i], 1, false, i};
        actor.index = i;
        actor.reader.index = i;
        actor.reader.owner = &owner_page;
        actor.reader.page = &pages[i];
        starts[1 + i] = program_start(work, &actor);
    }
    memset(&actor, 0, sizeof actor);
    actor.ring.page = &owner_page;
    actor.ring.slot_count = 1;
    actor.ring.is_queue = true;
    starts[0] = program_start(dispatch, &actor);
    verdict result = search(starts, MODEL_ACTORS, explains);
    program_end();
    return result;
}
