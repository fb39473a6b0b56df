/* A membership owns its mapping of the pages and its fences. The range owns its newest membership
 * until it ends, so that a buffer which only a ticket keeps still has somebody to make mirrors. An
 * older one, such as one that was evicted, lasts as long as its references. */
#include "buffer/versions.h"
#include "base/text.h"

#include <stdlib.h>

typedef struct versions_state {
    cs_versions fixed;
    uint32_t references;
    cs_failure failure;
    cs_remote *old_link; /* the one that it joined over, once the range has moved to another */
    uint32_t holds_on_old_link;
    uint32_t readers[CUSHARE_MAX_COPIES];
    uint32_t answered[CS_MOST_MEMBERS][CS_BELL_COUNT];
    uint64_t pinged_at[CS_MOST_MEMBERS];
    uint32_t armed_at_ping[CS_MOST_MEMBERS];
    bool is_making_fences;
    cs_worker *upkeep_worker;
    cs_job destroy_job;
    cs_member_page private_page;
} versions_state;

static versions_state *state_of(const cs_versions *versions) {
    return CS_CONTAINER(versions, versions_state, fixed);
}

static cs_remote *remote_home(const cs_versions *versions) {
    return versions->pages.member ? versions->range->held.source : NULL;
}

/* == Its life == */

static void finish(cs_job *job) {
    versions_state *self = CS_CONTAINER(job, versions_state, destroy_job);
    cs_versions *versions = &self->fixed;
    cushare_context *context = versions->sharing->context;
    if (!cs_fences_are_quiet(versions->read_fences) ||
        !cs_fences_are_quiet(versions->write_fences)) {
        cs_worker_post_at(context->reaper, job, cushare_now_ns() + CS_MILLISECOND);
        return;
    }
    cs_fences_close(versions->read_fences);
    cs_fences_close(versions->write_fences);
    cs_pages_unmap(&versions->pages);
    free(self);
    cs_context_unref(context);
}

void cs_versions_leave(cs_range *range, uint32_t member) {
    if (member && range->home) {
        cs_home_remove(range, NULL, member, true);
    } else if (member && range->held.source) {
        cs_remote_tell(range->held.source, CS_NOTE_LEAVE, range->info.id, member);
    }
}

void cs_versions_destroy(cs_versions *versions) {
    CS_ASSERT(cs_list_is_empty(&versions->views));
    versions_state *self = state_of(versions);
    if (self->old_link) {
        cs_remote_tell(self->old_link, CS_NOTE_RELEASE, versions->range->info.id,
                       self->holds_on_old_link);
        cs_remote_unref(self->old_link);
    } else {
        cs_versions_leave(versions->range, versions->pages.member);
    }
    cs_worker_post(versions->sharing->context->reaper, &self->destroy_job);
}

void cs_versions_keep_old_link(cs_versions *versions) {
    versions_state *self = state_of(versions);
    cs_remote *home = remote_home(versions);
    if (home && cs_remote_status(home) != CUSHARE_OK && !self->old_link) {
        self->old_link = cs_remote_ref(home);
        self->holds_on_old_link = versions->range->held.source_holds;
        versions->range->held.source_holds = 0;
    }
}

cs_versions *cs_versions_ref(cs_versions *versions) {
    state_of(versions)->references++;
    cs_range_ref(versions->range);
    return versions;
}

void cs_versions_unref(cs_versions *versions) {
    cs_range *range = versions->range;
    if (--state_of(versions)->references == 0 && range->versions != versions) {
        cs_versions_destroy(versions);
    }
    cs_range_unref(range);
}

static cushare_status map_pages(versions_state *self, uint32_t member) {
    cs_versions *versions = &self->fixed;
    cs_pages *pages = &versions->pages;
    cushare_status status = cs_pages_map(versions->range, pages);
    pages->member = member;
    CS_TRY(status);
    pages->own = member ? (cs_member_page *)cs_member_page_at(pages, CS_PAGE_OF_MEMBER(member))
                        : &self->private_page;
    CS_TRY(member ? cs_pages_unprotect(pages, pages->own) : CUSHARE_OK);
    CS_TRY(versions->is_writer ? cs_pages_unprotect(pages, pages->writer) : CUSHARE_OK);
    cs_member_report *report = &pages->own->report;
    *report = (cs_member_report){0};
    cs_text_copy(report->program, sizeof report->program,
                 versions->sharing->context->settings.program);
    cs_member_join(pages);
    return CUSHARE_OK;
}

cushare_status cs_versions_create(cs_range *range, uint32_t member, bool is_writer,
                                  void (*upkeep)(cs_job *job)) {
    versions_state *self = calloc(1, sizeof *self);
    if (!self) {
        cs_versions_leave(range, member);
        return cs_fail_memory();
    }
    cs_versions *made = &self->fixed;
    made->range = range;
    made->sharing = cs_range_sharing(range);
    made->is_writer = is_writer;
    cs_list_init(&made->views);
    cs_list_init(&made->readers);
    self->upkeep_worker = made->sharing->context->setup;
    cs_job_init(&made->upkeep_job, upkeep);
    cs_job_init(&self->destroy_job, finish);
    cs_context_ref(made->sharing->context);
    cushare_status status = map_pages(self, member);
    if (status != CUSHARE_OK) {
        cs_versions_destroy(made);
        return status;
    }
    if (range->versions && state_of(range->versions)->references == 0) {
        cs_versions_destroy(range->versions);
    }
    range->versions = made;
    return CUSHARE_OK;
}

void cs_versions_set_name(cs_versions *versions, const char *name) {
    cs_text_copy(versions->name, sizeof versions->name, name);
}

void cs_versions_resign(cs_versions *versions) {
    cs_range *range = versions->range;
    if (cs_range_has(range, CUSHARE_BUFFER_DURABLE) && range->is_shared) {
        versions->is_writer = false;
        if (range->home) {
            cs_home_resign(range, NULL, versions->pages.member);
        } else if (remote_home(versions)) {
            cs_remote_tell(remote_home(versions), CS_NOTE_RESIGN, range->info.id,
                           versions->pages.member);
        }
    } else if (!cs_range_has(range, CUSHARE_BUFFER_ANY_WRITER)) {
        cs_store32(&versions->pages.writer->is_closed, 1);
        cs_versions_ring(versions, CS_RING_ALL(CS_BELL_VERSION));
    }
}

/* == Fences == */

static cs_progress check_nobody_makes_fences(cs_waiter *waiter) {
    return ((const versions_state *)waiter->subject)->is_making_fences ? CS_IDLE : CS_READY;
}

static cushare_status open_fences(cs_versions *versions, void *page, cs_fences **kept) {
    cs_fences *made = NULL;
    cs_sharing_unlock(versions->sharing);
    cushare_status status =
        cs_fences_open(versions->sharing->context, page, versions->pages.stride, &made);
    if (status == CUSHARE_OK && kept == &versions->write_fences) {
        status = cs_fences_make_side_stream(made);
    }
    if (status != CUSHARE_OK) {
        cs_fences_close(made);
    }
    cs_sharing_lock(versions->sharing);
    *kept = status == CUSHARE_OK ? made : NULL;
    return status;
}

cushare_status cs_versions_make_fences(cs_versions *versions, bool is_for_writing) {
    versions_state *self = state_of(versions);
    cs_fences **kept = is_for_writing ? &versions->write_fences : &versions->read_fences;
    if (*kept || !versions->pages.member || !cs_context_on_device(versions->sharing->context)) {
        return CUSHARE_OK;
    }
    CS_TRY(cs_sharing_wait(versions->sharing, check_nobody_makes_fences, self, CS_NEVER));
    if (*kept) {
        return CUSHARE_OK;
    }
    self->is_making_fences = true;
    cushare_status status = open_fences(
        versions, is_for_writing ? (void *)versions->pages.writer : versions->pages.own, kept);
    self->is_making_fences = false;
    cs_monitor_wake(versions->sharing->monitor);
    return status;
}

bool cs_versions_has_landed(const cs_versions *versions) {
    const cs_pages *pages = &versions->pages;
    bool has_landed = cs_load32(&pages->writer->author) != pages->member ||
                      cs_write_is_settled(pages) == CS_READY;
    for (uint32_t fence = 0; fence < CS_RELEASE_FENCES; fence++) {
        has_landed =
            has_landed && cs_load32(&pages->own->landed[fence]) == pages->own->submitted[fence];
    }
    return versions->queued == 0 && (has_landed || state_of(versions)->failure.status);
}

/* == Its state == */

cushare_status cs_versions_check(cs_versions *versions) {
    cs_pages *pages = &versions->pages;
    uint32_t index = CS_PAGE_OF_MEMBER(pages->member);
    cushare_status home = cs_range_home_status(versions->range);
    pages->is_home_gone = home != CUSHARE_OK;
    if (state_of(versions)->failure.status != CUSHARE_OK) {
        return cs_failure_raise(&state_of(versions)->failure);
    }
    if (!pages->member) {
        return CUSHARE_OK;
    }
    if (cs_load32(&pages->writer->evicted[index]) == pages->member) {
        return cs_fail_evicted();
    }
    if (state_of(versions)->old_link) {
        return cs_remote_check(state_of(versions)->old_link);
    }
    if (home != CUSHARE_OK && home != CUSHARE_END && home != CUSHARE_PEER_LOST) {
        return cs_remote_check(versions->range->held.source);
    }
    if (cs_load32(&pages->home->members[index]) != pages->member) {
        return cs_fail(CUSHARE_PEER_LOST, "the link to the buffer has broken; open it again");
    }
    return CUSHARE_OK;
}

cushare_status cs_versions_writer_status(const cs_versions *versions) {
    const cs_pages *pages = &versions->pages;
    bool is_durable = cs_range_has(versions->range, CUSHARE_BUFFER_DURABLE);
    uint32_t writer = cs_load32(&pages->home->writer);
    if (cs_load32(&pages->home->status) == CUSHARE_PEER_LOST) {
        return cs_fail(CUSHARE_PEER_LOST, "the link to a process that may be writing the buffer "
                                          "has broken; make the buffer anew");
    }
    if (cs_load32(&pages->writer->is_closed) || cs_load32(&pages->home->status)) {
        return cs_fail(CUSHARE_END, is_durable ? "the buffer's name has been removed"
                                               : "the creator has closed the buffer");
    }
    if (pages->is_home_gone) {
        return cs_fail(CUSHARE_PEER_LOST, "the buffer's %s has died, or the link to it has broken",
                       is_durable ? "keeper" : "creator");
    }
    if (writer && cs_load32(&cs_member_page_at(pages, CS_PAGE_OF_MEMBER(writer))->has_fault)) {
        return cs_fail(CUSHARE_PEER_FAULT,
                       "the writer lives, but its CUDA context has failed; restart it");
    }
    return CUSHARE_OK;
}

bool cs_versions_has_writer(const cs_versions *versions) {
    const cs_pages *pages = &versions->pages;
    return !cs_load32(&pages->home->status) &&
           cs_member_is_alive(pages, cs_load32(&pages->home->writer));
}

void cs_versions_fail(cs_versions *versions, cushare_status status) {
    if (status != CUSHARE_OK) {
        cs_failure_keep(&state_of(versions)->failure, status);
        cs_store32(&versions->pages.own->has_fault, 1);
        cs_versions_ring(versions, CS_RING_ALL(CS_BELL_VERSION));
        cs_versions_ring(versions, CS_RING_ALL(CS_BELL_ROOM));
    }
}

/* == Claims and bells == */

bool cs_versions_is_claimed(const cs_versions *versions, uint32_t copy) {
    return state_of(versions)->readers[copy] > 0;
}

bool cs_versions_claim(cs_versions *versions, uint64_t placed) {
    uint32_t copy = CS_COPY_OF(placed);
    cs_member_report *report = &versions->pages.own->report;
    if (!cs_versions_is_claimed(versions, copy)) {
        cs_store64(&report->claimed_at_ns[copy], cushare_now_ns());
        if (!cs_copy_claim(&versions->pages, placed)) {
            cs_versions_ring(versions, CS_RING_ALL(CS_BELL_ROOM));
            return false;
        }
    }
    cs_store64(&report->last_read, CS_VERSION_OF(placed));
    state_of(versions)->readers[copy]++;
    return true;
}

void cs_versions_unclaim(cs_versions *versions, uint32_t copy) {
    if (--state_of(versions)->readers[copy] == 0) {
        cs_copy_unclaim(&versions->pages, copy);
        cs_versions_ring(versions, CS_RING_ALL(CS_BELL_ROOM));
    }
}

static bool is_anyone_due(versions_state *self, uint32_t ring) {
    const cs_pages *pages = &self->fixed.pages;
    cs_bell bell = CS_BELL_OF(ring);
    bool is_due = false;
    cs_memory_barrier();
    for (uint32_t i = 0, count = cs_pages_count(pages); i < count; i++) {
        if (CS_RING_IS_FOR(ring, i) &&
            cs_member_is_due(cs_member_page_at(pages, i), bell, &self->answered[i][bell])) {
            is_due = is_due || i != CS_PAGE_OF_MEMBER(pages->member) || bell == CS_BELL_UPKEEP;
        }
    }
    return is_due;
}

void cs_versions_wake(cs_versions *versions, cs_bell bell) {
    if (bell == CS_BELL_UPKEEP) {
        cs_versions_post_upkeep(versions, 0);
    } else {
        cs_monitor_wake(versions->sharing->monitor);
    }
}

void cs_versions_ring(cs_versions *versions, uint32_t ring) {
    cs_range *range = versions->range;
    if (range->home && cs_home_ring(range, ring)) {
        cs_versions_wake(range->versions, CS_BELL_OF(ring));
    } else if (!range->home && remote_home(versions) && is_anyone_due(state_of(versions), ring)) {
        cs_remote_tell(remote_home(versions), CS_NOTE_RING, range->info.id, ring);
    }
    cs_monitor_wake(versions->sharing->monitor);
}

void cs_versions_arm(const cs_versions *versions, const cs_waiter *waiter, cs_bell bell) {
    if (waiter->will_sleep) {
        cs_member_arm(&versions->pages, bell);
    }
}

static bool has_answered_ping(const versions_state *self, uint32_t page) {
    const cs_member_page *member = cs_member_page_at(&self->fixed.pages, page);
    return self->pinged_at[page] == 0 ||
           cs_load32(&member->armed[CS_BELL_UPKEEP]) != self->armed_at_ping[page];
}

void cs_versions_ping(cs_versions *versions, uint32_t page) {
    versions_state *self = state_of(versions);
    if (has_answered_ping(self, page) && cs_ping_is_due(&self->pinged_at[page])) {
        self->armed_at_ping[page] =
            cs_load32(&cs_member_page_at(&versions->pages, page)->armed[CS_BELL_UPKEEP]);
        cs_versions_ring(versions, CS_RING_ONE(CS_BELL_UPKEEP, page));
    }
}

bool cs_versions_is_silent(const cs_versions *versions, uint32_t page) {
    const versions_state *self = state_of(versions);
    return !has_answered_ping(self, page) &&
           cushare_now_ns() - self->pinged_at[page] > CS_SILENT_AFTER;
}

void cs_versions_post_upkeep(cs_versions *versions, uint64_t due) {
    if (cs_worker_post_at(state_of(versions)->upkeep_worker, &versions->upkeep_job, due)) {
        cs_versions_ref(versions);
    }
}

bool cs_versions_move_upkeep(cs_versions *versions, cs_worker *worker) {
    versions_state *self = state_of(versions);
    if (self->upkeep_worker == worker || cs_worker_start(worker) != CUSHARE_OK) {
        return false;
    }
    if (cs_worker_cancel(self->upkeep_worker, &versions->upkeep_job)) {
        cs_versions_unref(versions);
    }
    self->upkeep_worker = worker;
    cs_versions_post_upkeep(versions, 0);
    return true;
}
