/* Acquiring a version for reading, and releasing it. */
#include "buffer/access.h"
#include "runtime/turns.h"

#include <inttypes.h>
#include <stdlib.h>

/* The writer's clock may be another time namespace's, so a longer wait is not believed. */
#define LONGEST_HOLD_OFF (20 * CS_MILLISECOND)

typedef struct reading {
    cs_access *access;
    uint64_t min_version;
    bool takes;
    uint64_t found;
    uint64_t complete; /* a version that was complete when the acquire began */
} reading;

static bool has_one_copy(const cs_versions *versions) {
    return versions->range->info.max_copies == 1;
}

/* A context's handles share the word, so it only falls, until a wait ends and clears it. That wakes
 * the other waits, which ask again. */
static void ask_for_turn(cs_versions *versions, uint64_t version) {
    uint64_t *awaited = &versions->pages.own->awaited;
    if (has_one_copy(versions) && (*awaited == 0 || version + 1 < *awaited)) {
        cs_store64(awaited, version + 1);
    }
}

static void end_turn(cs_versions *versions) {
    if (versions->pages.own->awaited != 0) {
        cs_store64(&versions->pages.own->awaited, 0);
        cs_versions_ring(versions, CS_RING_ALL(CS_BELL_ROOM));
    }
}

static bool is_held_off(const cs_versions *versions, cs_waiter *waiter) {
    uint64_t until = cs_load64(&versions->pages.writer->hold_off_until_ns);
    if (until == 0 || until - cushare_now_ns() > LONGEST_HOLD_OFF) {
        return false;
    }
    waiter->recheck_at = until;
    return true;
}

static cushare_status fail_lost(uint64_t placed, cushare_status writer) {
    if (writer == CUSHARE_PEER_FAULT) {
        return writer;
    }
    if (writer != CUSHARE_OK) {
        return cs_fail(CUSHARE_INCOMPLETE,
                       "the creator gave up a write or went in the middle of "
                       "one, so the buffer holds no whole version; make it anew");
    }
    return cs_fail(CUSHARE_INCOMPLETE,
                   "a writer gave up, discarded or died in a write over version %" PRIu64
                   "; wait for the next, or make the buffer with max_copies",
                   CS_VERSION_OF(placed));
}

/* While the newest version is on its way, the one before it will do, if that is in another copy. */
static bool can_read_previous(const reading *wait, uint64_t newest, uint64_t *previous) {
    const cs_pages *pages = &wait->access->versions->pages;
    const cs_view *view = wait->access->view;
    cushare_status status = CUSHARE_OK;
    return cs_version_find_previous(pages, newest, previous) &&
           CS_VERSION_OF(*previous) >= cs_max(wait->min_version, wait->complete) &&
           (!view->uses_mirrors || cs_version_is_in(pages, *previous, true)) &&
           cs_view_reach(wait->access->view, *previous, &status) == CS_READY;
}

/* A complete version is news while its memory or its mirror is still on the way to this process.
 * Otherwise a reader that only looks would use an older one after the writer had finished. */
static bool has_complete_news(const reading *wait, uint64_t newest) {
    const cs_pages *pages = &wait->access->versions->pages;
    uint64_t previous = 0;
    return cs_version_look(pages, newest) == CS_VERSION_WHOLE ||
           (cs_version_find_previous(pages, newest, &previous) &&
            CS_VERSION_OF(previous) >= wait->min_version);
}

/* For a version that is offered. One that is still landing is claimed too, since a writer would
 * otherwise take its copy again as soon as it had landed. */
static cs_progress take_version(cs_waiter *waiter, reading *wait, uint64_t newest) {
    cs_access *access = wait->access;
    cushare_status status = CUSHARE_OK;
    uint64_t previous = 0;
    cs_progress progress = cs_view_reach(access->view, newest, &status);
    wait->found = newest;
    if (status != CUSHARE_OK) {
        return cs_waiter_end(waiter, status);
    }
    if (progress != CS_READY && can_read_previous(wait, newest, &previous)) {
        wait->found = previous;
        progress = CS_READY;
    }
    if (!wait->takes) {
        return has_complete_news(wait, newest) ? CS_READY : progress;
    }
    if (progress == CS_IDLE) {
        ask_for_turn(access->versions, CS_VERSION_OF(newest));
        return CS_IDLE;
    }
    bool changes_window = !has_one_copy(access->versions) && access->view->shown != wait->found;
    progress = changes_window ? cs_view_is_unused(access->view) : CS_READY;
    if (progress != CS_READY) {
        return progress;
    }
    access->has_claim = cs_versions_claim(access->versions, wait->found);
    return access->has_claim ? CS_READY : CS_BUSY;
}

static cs_progress look_at(cs_waiter *waiter, reading *wait, uint64_t newest,
                           cs_version_state state, cushare_status writer) {
    cs_versions *versions = wait->access->versions;
    uint64_t version = CS_VERSION_OF(newest);
    bool is_new_enough = version >= wait->min_version;
    /* A context that is reading it already holds the writer up anyway. */
    bool is_offered = cs_versions_is_claimed(versions, CS_COPY_OF(newest))
                          ? state <= CS_VERSION_WANTED
                          : state <= CS_VERSION_LANDING && !is_held_off(versions, waiter);
    if (is_offered && is_new_enough) {
        return take_version(waiter, wait, newest);
    }
    if (state == CS_VERSION_LOST && (writer != CUSHARE_OK || (is_new_enough && wait->takes))) {
        return cs_waiter_end(waiter, fail_lost(newest, writer));
    }
    if (writer != CUSHARE_OK && !is_new_enough) {
        return cs_waiter_end(waiter, cs_fail(writer, "%s, so version %" PRIu64 " will not come",
                                             cushare_last_error(), wait->min_version));
    }
    if (!wait->takes) {
        /* Behind a writer that never pauses, only an acquire gets a turn. */
        return is_new_enough && state != CS_VERSION_LOST ? CS_READY : CS_IDLE;
    }
    ask_for_turn(versions, cs_max(wait->min_version, version + 1));
    return CS_IDLE;
}

static cs_progress find_version(cs_waiter *waiter, reading *wait) {
    cs_versions *versions = wait->access->versions;
    cs_versions_arm(versions, waiter, CS_BELL_VERSION);
    cushare_status status = cs_access_check(wait->access);
    if (status != CUSHARE_OK) {
        return cs_waiter_end(waiter, status);
    }
    for (;;) {
        cushare_status writer = cs_versions_writer_status(versions);
        uint64_t newest = cs_version_newest(&versions->pages);
        waiter->outcome = CUSHARE_OK;
        cs_version_state state = cs_version_look(&versions->pages, newest);
        cs_progress progress = look_at(waiter, wait, newest, state, writer);
        bool has_found = progress == CS_READY && waiter->outcome == CUSHARE_OK;
        if (has_found ||
            cs_version_is_still_newest(&versions->pages, newest, state == CS_VERSION_LOST)) {
            return progress;
        }
    }
}

static cs_progress check_version(cs_waiter *waiter) {
    return find_version(waiter, waiter->subject);
}

cs_progress cs_read_check_news(cs_access *access, cs_waiter *waiter) {
    reading wait = {access, access->seen};
    return find_version(waiter, &wait);
}

static cs_progress check_may_go_on(cs_waiter *waiter) {
    cs_access *access = waiter->subject;
    cs_versions_arm(access->versions, waiter, CS_BELL_VERSION);
    cushare_status status = cs_access_check(access);
    return status == CUSHARE_OK ? CS_IDLE : cs_waiter_end(waiter, status);
}

cs_waiter cs_access_guard(cs_access *access) {
    return (cs_waiter){.check = check_may_go_on, .subject = access};
}

static void drop_claim(cs_access *access) {
    if (access->has_claim) {
        access->has_claim = false;
        cs_versions_unclaim(access->versions, CS_COPY_OF(access->placed));
    }
}

void cs_read_evict(cs_access *access) {
    access->is_evicted = true;
    drop_claim(access);
    cs_monitor_wake(access->versions->sharing->monitor);
}

static cushare_status fail_timed_out(cs_access *access, uint64_t min_version) {
    const cs_pages *pages = &access->versions->pages;
    uint64_t newest = cs_version_newest(pages);
    const char *why = CS_VERSION_OF(newest) < min_version           ? ""
                      : cs_view_is_unused(access->view) != CS_READY ? ", and this handle's own GPU "
                                                                      "work is not done"
                      : cs_version_look(pages, newest) == CS_VERSION_LANDING
                          ? ", and its writer's GPU work is not done"
                          : ", and a write is under way or waiting, or it has not arrived yet";
    return cs_fail(CUSHARE_TIMEOUT,
                   "no version from %" PRIu64 " on could be read in time: the newest is %" PRIu64
                   "%s",
                   min_version, CS_VERSION_OF(newest), why);
}

cushare_status cs_read_begin(cs_access *access, uint64_t min_version, uint64_t deadline) {
    cs_versions *versions = access->versions;
    CS_TRY(cs_versions_make_fences(versions, false));
    reading wait = {access, cs_min(min_version, INT64_MAX), true};
    /* Its mirror may be behind, and a reader on the host must not get an older one for that. */
    uint64_t newest = cs_load64(&versions->pages.writer->newest);
    if (cs_version_look(&versions->pages, newest) == CS_VERSION_WHOLE) {
        wait.complete = CS_VERSION_OF(newest);
    }
    cushare_status status = cs_sharing_wait(versions->sharing, check_version, &wait, deadline);
    bool was_held_off = status == CUSHARE_TIMEOUT;
    end_turn(versions);
    if (status == CUSHARE_OK) {
        cs_waiter guard = cs_access_guard(access);
        access->placed = wait.found;
        status = cs_view_show(access->view, wait.found, &guard, deadline);
    }
    /* With several copies, a handle that has bytes of its own holds nobody up. */
    if (status != CUSHARE_OK || (access->view->mode == CS_VIEW_COPIED && !has_one_copy(versions))) {
        drop_claim(access);
    }
    if (status == CUSHARE_OK) {
        access->seen = CS_VERSION_OF(wait.found) + 1;
    }
    /* One that polls, and found a write in its way, keeps a place for its next try. */
    uint64_t version = CS_VERSION_OF(cs_load64(&versions->pages.writer->newest));
    if (was_held_off && deadline == 0 && version >= min_version) {
        ask_for_turn(versions, version + 1);
    }
    return status == CUSHARE_TIMEOUT ? fail_timed_out(access, min_version) : status;
}

/* == Releasing == */

void cs_late_release_queue(cs_access *access, const cs_late_release *release, void *stream) {
    cs_versions *versions = cs_versions_ref(access->versions);
    cs_late_release *queued = access->spare;
    access->spare = NULL;
    *queued = *release;
    queued->view = cs_view_ref(access->view);
    access->view->queued++;
    versions->queued++;
    cs_sharing_unlock(versions->sharing);
    cs_gpu_queue_add(versions->sharing->gpu_queue, &queued->work, stream);
    cs_sharing_lock(versions->sharing);
}

void cs_late_release_finish(cs_late_release *release) {
    cs_versions *versions = release->view->versions;
    const cs_sharing *sharing = versions->sharing;
    release->view->queued--;
    versions->queued--;
    cs_view_unref(release->view);
    cs_monitor_wake(sharing->monitor);
    cs_versions_unref(versions);
    cs_sharing_unlock(sharing);
    free(release);
}

static void end_read_late(cs_after_gpu *work) {
    cs_late_release *release = CS_CONTAINER(work, cs_late_release, work);
    cs_sharing_lock(release->view->versions->sharing);
    if (release->has_claim) {
        cs_versions_unclaim(release->view->versions, release->copy);
    }
    cs_late_release_finish(release);
}

static bool find_free_fence(const cs_versions *versions, uint32_t *fence) {
    const cs_member_page *own = versions->pages.own;
    for (*fence = 0; versions->read_fences && *fence < CS_RELEASE_FENCES; ++*fence) {
        if (!(versions->fences_being_submitted >> *fence & 1) &&
            cs_load32(&own->landed[*fence]) == own->submitted[*fence]) {
            return true;
        }
    }
    return false;
}

/* Sets *is_covered if the stream is idle, or a fence now stands behind its work. */
static cushare_status fence_read(cs_access *access, void *stream, bool *is_idle, bool *is_covered) {
    cs_versions *versions = access->versions;
    cs_member_page *own = versions->pages.own;
    uint32_t fence = 0;
    bool has_fence = find_free_fence(versions, &fence);
    uint32_t bit = has_fence ? 1U << fence : 0U;
    uint32_t value = has_fence ? own->submitted[fence] + 1 : 0;
    versions->fences_being_submitted |= bit;
    cs_sharing_unlock(versions->sharing);
    *is_idle = cs_turns_prepare_fence(versions->sharing->context, stream) == CS_STREAM_IDLE;
    cushare_status status = has_fence && !*is_idle ? cs_fences_submit(versions->read_fences, stream,
                                                                      &own->landed[fence], value)
                                                   : CUSHARE_OK;
    cs_sharing_lock(versions->sharing);
    versions->fences_being_submitted &= ~bit;
    *is_covered = *is_idle || (has_fence && status == CUSHARE_OK);
    if (*is_covered && !*is_idle) {
        cs_copy_claim_fence(&versions->pages, fence,
                            access->has_claim ? CS_COPY_OF(access->placed) + 1 : 0);
        access->view->fence_values[fence] = value;
        access->view->fences_used |= bit;
    }
    return status;
}

cushare_status cs_read_end(cs_access *access, const cs_release *release) {
    cs_versions *versions = access->versions;
    cushare_status status = release->status;
    bool is_idle = !cs_context_on_device(versions->sharing->context);
    bool is_covered = is_idle;
    if (!is_covered && release->stream != CUSHARE_STREAM_UNKNOWN) {
        status = fence_read(access, release->stream, &is_idle, &is_covered);
    }
    /* Work that is still running is protected only while the writer counts this member. */
    bool is_whole =
        (!access->has_claim && !access->is_evicted) ||
        (!access->is_evicted && cs_version_is_intact(&versions->pages, access->placed) &&
         (is_idle || !versions->pages.member ||
          cs_member_that_counts(&versions->pages, CS_PAGE_OF_MEMBER(versions->pages.member))));
    if (!is_covered) {
        cs_late_release late = {.work.run = end_read_late,
                                .copy = CS_COPY_OF(access->placed),
                                .has_claim = access->has_claim};
        access->has_claim = false;
        cs_late_release_queue(access, &late, status ? CUSHARE_STREAM_UNKNOWN : release->stream);
    }
    drop_claim(access);
    return is_whole || status != CUSHARE_OK
               ? status
               : cs_fail(CUSHARE_INCOMPLETE,
                         "this holder was evicted or cut off, so its writer perhaps wrote "
                         "during the read; open it again");
}
