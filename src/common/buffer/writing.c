/* Acquiring a copy for writing, and making it the next version.
 *
 * With several copies the writer takes one that is not the newest, so it waits only if all are
 * being read. With one, or before anybody else can have the buffer, it writes over the newest. It
 * then holds off new readers while it waits, and gives those that it held off a turn before the
 * next write, so that neither side can starve the other. */
#include "buffer/access.h"
#include "buffer/upkeep.h"
#include "buffer/report.h"
#include "base/text.h"
#include "staging/staging.h"

#include <inttypes.h>
#include <string.h>

#define LONGEST_TURN (100 * CS_MILLISECOND)
/* Longer than a Python thread waits for the GIL between two slices of a wait. */
#define PLACE_IS_KEPT_FOR (20 * CS_MILLISECOND)

typedef struct writing {
    cs_access *access;
    uint64_t min_version;
    bool takes;
    bool has_lock;
    bool is_wanted; /* the only copy */
    bool must_grow;
    uint32_t copy;
} writing;

uint32_t cs_range_count_copies(const cs_range *range) {
    uint32_t count = 1;
    while (count < range->info.max_copies && cs_range_part(range, CS_PART_OF_COPY(count, false))) {
        count++;
    }
    return count;
}

cushare_status cs_write_add_copy(cs_range *range) {
    uint32_t number = CS_PART_OF_COPY(cs_range_count_copies(range), false);
    cs_segment *part = NULL;
    CS_TRY(cs_segment_allocate_part(range->segment, range->segment->memory.kind, range->info.bytes,
                                    CS_REGION_OPTIONAL_TAIL, &part));
    return cs_range_add_part(range, number, part);
}

static bool writes_in_place(const cs_range *range) {
    return range->info.max_copies == 1 || !range->is_shared;
}

/* == Who is in the way == */

static bool is_in_the_way(const cs_pages *pages, uint32_t index, uint32_t copy) {
    const cs_member_page *member = cs_member_that_counts(pages, index);
    return member && cs_copy_left_by(member, copy) != CS_READY;
}

static cushare_status check_no_reader_has_failed(const cs_pages *pages, uint32_t copy) {
    for (uint32_t i = 0; i < cs_pages_count(pages); i++) {
        if (cs_load32(&cs_member_page_at(pages, i)->has_fault) && is_in_the_way(pages, i, copy)) {
            return cs_fail(CUSHARE_PEER_FAULT,
                           "the CUDA context of %s has failed, so it will release nothing; end "
                           "that process, or evict "
                           "the reader",
                           cs_report_title(pages, i).text);
        }
    }
    return CUSHARE_OK;
}

static cushare_status check_writer_has_not_failed(const cs_pages *pages) {
    uint32_t member = cs_load32(&pages->writer->lock);
    uint32_t index = CS_PAGE_OF_MEMBER(member);
    if (member && cs_load32(&pages->home->members[index]) == member &&
        cs_load32(&cs_member_page_at(pages, index)->has_fault)) {
        return cs_fail(CUSHARE_PEER_FAULT,
                       "the CUDA context of process %" PRId64
                       " has failed in the middle of a write; end that process",
                       cs_member_pid_at(pages, index));
    }
    return CUSHARE_OK;
}

static void ping_those_in_the_way(cs_waiter *waiter) {
    cs_versions *versions = ((const writing *)waiter->subject)->access->versions;
    const cs_pages *pages = &versions->pages;
    uint32_t newest = CS_COPY_OF(cs_load64(&pages->writer->newest));
    for (uint32_t i = 0; i < cs_pages_count(pages); i++) {
        bool is_author = i == CS_PAGE_OF_MEMBER(cs_load32(&pages->writer->author));
        if ((is_author && cs_write_is_settled(pages) != CS_READY) ||
            (writes_in_place(versions->range) && is_in_the_way(pages, i, newest))) {
            cs_versions_ping(versions, i);
        }
    }
}

static cushare_status fail_held_up(const cs_versions *versions) {
    const cs_pages *pages = &versions->pages;
    uint64_t newest = cs_load64(&pages->writer->newest);
    for (uint32_t i = 0; i < cs_pages_count(pages); i++) {
        const cs_member_page *member = cs_member_that_counts(pages, i);
        bool is_reading = is_in_the_way(pages, i, CS_COPY_OF(newest));
        bool has_turn = member && cs_load64(&member->awaited) - 1 <= CS_VERSION_OF(newest);
        if (member != pages->own && (is_reading || has_turn)) {
            return cs_fail(CUSHARE_TIMEOUT,
                           "the buffer did not come free in time: %s holds %d and %s; wait longer, "
                           "or evict it",
                           cs_report_title(pages, i).text, is_reading,
                           cs_versions_is_silent(versions, i) ? "does not answer, as if stopped"
                                                              : "is not done");
        }
    }
    return cs_fail(CUSHARE_TIMEOUT,
                   "the buffer did not come free in time: this side's own GPU work "
                   "or reads hold it; release them, or wait longer");
}

/* Names the readers that keep copies other than the newest from being written. */
static void list_readers(const cs_versions *versions, char *text, size_t size) {
    enum { LONGEST_ENTRY = 128 };
    const cs_pages *pages = &versions->pages;
    uint64_t newest = cs_load64(&pages->writer->newest);
    unsigned left_out = 0;
    cs_format(text, size, "version %" PRIu64 " is the newest", CS_VERSION_OF(newest));
    for (uint32_t copy = 0; copy < versions->range->info.max_copies; copy++) {
        for (uint32_t i = 0; copy != CS_COPY_OF(newest) && i < cs_pages_count(pages); i++) {
            if (!is_in_the_way(pages, i, copy)) {
                continue;
            }
            if (strlen(text) + LONGEST_ENTRY > size) {
                left_out++;
                continue;
            }
            cs_append(text, size, ", process %" PRId64 " (holder %u) has version %" PRIu64,
                      cs_member_pid_at(pages, i), (unsigned)cs_member_id_at(pages, i),
                      cs_load64(&pages->writer->states[copy]) >> 2);
        }
    }
    if (left_out) {
        cs_append(text, size, ", and %u more have old ones", left_out);
    }
}

static cushare_status fail_all_in_use(const cs_versions *versions, cushare_status status) {
    char readers[CS_MESSAGE_BYTES / 2];
    unsigned count = cs_range_count_copies(versions->range);
    list_readers(versions, readers, sizeof readers);
    return status == CUSHARE_TIMEOUT
               ? cs_fail(status,
                         "all %u copies are in use: %s; have the holders read again or close, "
                         "evict one, or raise max_copies",
                         count, readers)
               : cs_fail(status,
                         "all %u copies are in use, and another does not fit: %s; have the holders "
                         "read again or close, or evict one (%s)",
                         count, readers, cushare_last_error());
}

/* == Acquiring == */

static cushare_status check_can_write(cs_waiter *waiter, const cs_access *access) {
    cs_versions_arm(access->versions, waiter, CS_BELL_ROOM);
    CS_TRY(cs_access_check(access));
    return cs_versions_writer_status(access->versions);
}

static cs_progress check_lock(cs_waiter *waiter) {
    writing *wait = waiter->subject;
    cs_versions *versions = wait->access->versions;
    const cs_pages *pages = &versions->pages;
    cushare_status status = check_can_write(waiter, wait->access);
    if (status != CUSHARE_OK) {
        return cs_waiter_end(waiter, status);
    }
    if (!wait->has_lock &&
        (CS_VERSION_OF(cs_version_newest(pages)) < wait->min_version || !cs_write_lock(pages))) {
        status = check_writer_has_not_failed(pages);
        return status == CUSHARE_OK ? CS_IDLE : cs_waiter_end(waiter, status);
    }
    if (!wait->has_lock) {
        /* The lock may have come from a writer that was cut off just now. */
        wait->has_lock = true;
        status = cs_versions_writer_status(versions);
    }
    if (status != CUSHARE_OK) {
        return cs_waiter_end(waiter, status);
    }
    cs_progress progress = cs_write_settle(pages);
    return versions->range->info.max_copies == 1
               ? progress
               : cs_progress_both(progress, cs_view_is_unused(wait->access->view));
}

static cs_progress check_reached(cs_waiter *waiter) {
    const writing *wait = waiter->subject;
    cs_versions *versions = wait->access->versions;
    cs_versions_arm(versions, waiter, CS_BELL_VERSION);
    cushare_status status = check_can_write(waiter, wait->access);
    cs_progress progress =
        status == CUSHARE_OK
            ? cs_view_reach(wait->access->view, cs_load64(&versions->pages.writer->newest), &status)
            : CS_READY;
    return status == CUSHARE_OK ? progress : cs_waiter_end(waiter, status);
}

static bool is_a_readers_turn(cs_versions *versions, cs_waiter *waiter) {
    if (!cs_turn_is_awaited(&versions->pages, &versions->turns)) {
        return false;
    }
    uint64_t published = cs_load64(&versions->pages.writer->published_ns);
    if (cushare_now_ns() - published < LONGEST_TURN) {
        waiter->recheck_at = published + LONGEST_TURN;
        return true;
    }
    cs_turns_end(&versions->pages, &versions->turns);
    return false;
}

static cs_progress find_room_in_place(cs_waiter *waiter, writing *wait) {
    cs_versions *versions = wait->access->versions;
    wait->copy = CS_COPY_OF(cs_load64(&versions->pages.writer->newest));
    if (!wait->is_wanted) {
        bool has_kept_place =
            wait->access->is_back_by && cushare_now_ns() < wait->access->is_back_by;
        if (!has_kept_place && is_a_readers_turn(versions, waiter)) {
            return CS_IDLE;
        }
        if (wait->takes) {
            wait->is_wanted = true;
            cs_write_want(&versions->pages, wait->copy);
        }
    }
    cs_progress progress = cs_copy_left_by_all(&versions->pages, wait->copy);
    cushare_status status = progress == CS_READY
                                ? CUSHARE_OK
                                : check_no_reader_has_failed(&versions->pages, wait->copy);
    return status == CUSHARE_OK ? progress : cs_waiter_end(waiter, status);
}

/* A copy that is found in use stays wanted, which keeps out only readers who are too late for it.
 */
static cs_progress find_free_copy(writing *wait) {
    const cs_versions *versions = wait->access->versions;
    const cs_pages *pages = &versions->pages;
    uint32_t count = cs_range_count_copies(versions->range);
    cs_progress nearest = CS_IDLE;
    for (wait->copy = 0; wait->copy < count; wait->copy++) {
        if (wait->copy == CS_COPY_OF(cs_load64(&pages->writer->newest))) {
            continue;
        }
        if (wait->takes) {
            cs_write_want(pages, wait->copy);
        }
        nearest = cs_progress_either(nearest, cs_copy_left_by_all(pages, wait->copy));
        if (nearest == CS_READY) {
            return CS_READY;
        }
    }
    wait->must_grow = count < versions->range->info.max_copies;
    return wait->must_grow ? CS_READY : nearest;
}

static cs_progress find_room(cs_waiter *waiter, writing *wait) {
    cushare_status status = check_can_write(waiter, wait->access);
    wait->must_grow = false;
    if (status != CUSHARE_OK) {
        return cs_waiter_end(waiter, status);
    }
    return writes_in_place(wait->access->versions->range) ? find_room_in_place(waiter, wait)
                                                          : find_free_copy(wait);
}

static cs_progress check_room(cs_waiter *waiter) {
    writing *wait = waiter->subject;
    cs_progress progress = find_room(waiter, wait);
    if (progress != CS_READY && waiter->will_sleep) {
        waiter->recheck_at =
            cs_min(waiter->recheck_at, cs_upkeep_note_stall(wait->access->versions));
    }
    return progress;
}

cs_progress cs_write_check_room(cs_access *access, cs_waiter *waiter) {
    const cs_pages *pages = &access->versions->pages;
    writing wait = {access};
    cs_progress progress = find_room(waiter, &wait);
    uint32_t lock = cs_load32(&pages->writer->lock);
    if (waiter->outcome == CUSHARE_OK && lock != pages->member && cs_member_is_alive(pages, lock)) {
        return CS_IDLE;
    }
    return waiter->outcome ? CS_READY : cs_progress_both(progress, cs_write_is_settled(pages));
}

static cushare_status wait_for(writing *wait, cs_progress (*check)(cs_waiter *),
                               uint64_t deadline) {
    const cs_sharing *sharing = wait->access->versions->sharing;
    cs_waiter waiter = {sharing->context, sharing->monitor, check, ping_those_in_the_way, wait};
    return cs_wait(&waiter, deadline);
}

static cushare_status take_lock(writing *wait, uint64_t deadline) {
    const cs_pages *pages = &wait->access->versions->pages;
    cushare_status status = wait_for(wait, check_lock, deadline);
    if (status != CUSHARE_TIMEOUT) {
        return status;
    }
    uint32_t other = cs_load32(wait->has_lock ? &pages->writer->author : &pages->writer->lock);
    if (!wait->has_lock && CS_VERSION_OF(cs_version_newest(pages)) < wait->min_version) {
        return cs_fail(status, "version %" PRIu64 " did not come in time: the newest is %" PRIu64,
                       wait->min_version, CS_VERSION_OF(cs_version_newest(pages)));
    }
    if (wait->has_lock && other == pages->member) {
        return cs_fail(status, "this side's own GPU work was not done in time; wait longer");
    }
    return cs_fail(status, "the write of process %" PRId64 " was not done in time; wait longer",
                   cs_member_pid_at(pages, CS_PAGE_OF_MEMBER(other)));
}

static cushare_status take_copy(writing *wait, uint64_t deadline) {
    cs_versions *versions = wait->access->versions;
    cushare_status status;
    while ((status = wait_for(wait, check_room, deadline)) == CUSHARE_OK && wait->must_grow) {
        status = cs_write_add_copy(versions->range);
        /* Idle readers keep their copies for good, so waiting for one would be no remedy. */
        if (status == CUSHARE_OUT_OF_MEMORY) {
            wait->must_grow = false;
            find_free_copy(wait);
            return wait->must_grow ? fail_all_in_use(versions, status) : CUSHARE_OK;
        }
        CS_TRY(status);
    }
    if (status != CUSHARE_TIMEOUT) {
        cs_upkeep_end_stall(versions);
        return status;
    }
    cs_upkeep_note_stall(versions);
    return writes_in_place(versions->range) ? fail_held_up(versions)
                                            : fail_all_in_use(versions, status);
}

/* Gives the version that the write starts from. A sole writer knows what it left of a lost one. */
static cushare_status fetch_newest(writing *wait, uint64_t deadline, uint64_t *fetched) {
    cs_access *access = wait->access;
    uint64_t newest = cs_load64(&access->versions->pages.writer->newest);
    if (!cs_version_is_intact(&access->versions->pages, newest)) {
        return cs_range_has(access->versions->range, CUSHARE_BUFFER_ANY_WRITER)
                   ? cs_fail(CUSHARE_INCOMPLETE,
                             "a writer gave up or died in a write over version %" PRIu64
                             ", so no write can start from that; overwrite the whole buffer, or "
                             "make it with max_copies",
                             CS_VERSION_OF(newest))
                   : CUSHARE_OK;
    }
    cs_waiter guard = cs_access_guard(access);
    cushare_status status = wait_for(wait, check_reached, cs_exchange_deadline(deadline));
    if (status == CUSHARE_OK) {
        status = cs_view_fetch(access->view, newest, &guard, cs_exchange_deadline(deadline));
    }
    *fetched = newest;
    return status == CUSHARE_TIMEOUT
               ? cs_fail(status, "the last version did not reach this process in time; check that "
                                 "the buffer's creator is not stopped")
               : status;
}

static cushare_status begin_write(writing *wait, bool keeps_contents, uint64_t deadline) {
    cs_access *access = wait->access;
    const cs_pages *pages = &access->versions->pages;
    uint64_t fetched = CS_NO_VERSION;
    CS_TRY(take_lock(wait, deadline));
    CS_TRY(keeps_contents ? fetch_newest(wait, deadline, &fetched) : CUSHARE_OK);
    CS_TRY(take_copy(wait, deadline));
    CS_TRY(cs_view_begin_write(access->view, wait->copy, fetched, cs_exchange_deadline(deadline),
                               &access->target));
    /* Readers no longer heed the want of a member that has failed meanwhile. */
    CS_TRY(cs_versions_check(access->versions));
    cs_write_begin(pages, wait->copy);
    access->view->shown = CS_NO_VERSION;
    access->placed = CS_PLACED(CS_VERSION_OF(cs_load64(&pages->writer->newest)) + 1, wait->copy);
    return CUSHARE_OK;
}

static void unlock(cs_versions *versions) {
    cs_write_unlock(&versions->pages);
    cs_versions_ring(versions, CS_RING_ALL(CS_BELL_VERSION));
    if (cs_range_has(versions->range, CUSHARE_BUFFER_ANY_WRITER | CUSHARE_BUFFER_DURABLE)) {
        cs_versions_ring(versions, CS_RING_ALL(CS_BELL_ROOM));
    }
}

cushare_status cs_write_acquire(cs_access *access, bool keeps_contents, uint64_t min_version,
                                uint64_t deadline) {
    cs_versions *versions = access->versions;
    cs_writer_page *page = versions->pages.writer;
    /* The trial of fences runs in the member's own page, where no other writer's can disturb it. */
    CS_TRY(versions->is_writer ? CUSHARE_OK : cs_versions_make_fences(versions, false));
    CS_TRY(cs_versions_make_fences(versions, true));
    bool takes_turns = cs_range_has(versions->range, CUSHARE_BUFFER_ANY_WRITER);
    writing wait = {access, takes_turns ? min_version : 0, true};
    cushare_status status = begin_write(&wait, keeps_contents, deadline);
    if (!wait.has_lock) {
        return status;
    }
    /* A wait in slices keeps its place, so new readers stay held off for a moment. */
    bool comes_back = status == CUSHARE_TIMEOUT && wait.is_wanted && deadline != 0;
    access->is_back_by = comes_back ? cushare_now_ns() + PLACE_IS_KEPT_FOR : 0;
    cs_store64(&page->hold_off_until_ns, access->is_back_by);
    if (status != CUSHARE_OK) {
        cs_write_unwant(&versions->pages, CS_COPY_OF(cs_load64(&page->newest)));
        unlock(versions);
    }
    return status;
}

/* == Releasing. The first three run without the lock, since the write is this handle's alone == */

static cushare_status submit_fence(const cs_versions *versions, void *stream, bool is_mirror) {
    cs_writer_page *page = versions->pages.writer;
    uint32_t next = page->submitted[is_mirror] + 1;
    CS_TRY(cs_fences_submit(versions->write_fences, stream, &page->landed[is_mirror], next));
    cs_store32(&page->submitted[is_mirror], next);
    return CUSHARE_OK;
}

static cushare_status queue_chunks(const cs_access *access, void *stream, const cs_import *target,
                                   bool is_mirror, uint32_t *chunk_bytes) {
    const cs_versions *versions = access->versions;
    uint64_t bytes = versions->range->info.bytes;
    bool is_to_host = cs_region_kind(target->region)->is_on_host;
    *chunk_bytes = is_to_host ? cs_choose_chunk_bytes(bytes, false) : 0;
    uint64_t at = 0;
    do {
        uint64_t length = *chunk_bytes ? cs_min(*chunk_bytes, bytes - at) : bytes;
        CS_TRY(cs_copy(versions->sharing->context, target->data + at, access->view->data + at,
                       length, stream));
        CS_TRY(submit_fence(versions, stream, is_mirror));
        at += length;
    } while (at < bytes);
    return CUSHARE_OK;
}

/* Copies the view's bytes, with a fence after each chunk. */
static cushare_status download(const cs_access *access, void *stream, const cs_import *target,
                               bool is_mirror, cs_contents *contents) {
    const cs_versions *versions = access->versions;
    uint32_t chunk_bytes = 0;
    cushare_status status = queue_chunks(access, stream, target, is_mirror, &chunk_bytes);
    if (status != CUSHARE_OK) {
        /* A later fence on another stream must not overtake those that were queued. */
        CS_KEEPING_ERROR(cs_stream_finish(stream));
        return status;
    }
    *contents = (cs_contents){CS_VERSION_OF(access->placed) + 1,
                              versions->pages.writer->submitted[is_mirror], chunk_bytes};
    return CUSHARE_OK;
}

static cushare_status submit(const cs_access *access, void *stream, const cs_import *mirror,
                             cs_contents contents[2]) {
    const cs_versions *versions = access->versions;
    bool is_mirror = access->view->uses_mirrors;
    bool is_on_device = cs_context_on_device(versions->sharing->context);
    bool is_idle = !is_on_device || cs_fences_can_skip(versions->write_fences, stream, true);
    if (access->target && is_on_device) {
        /* On the caller's stream, so that a program which waits for that may then exit. */
        CS_TRY(download(access, stream, access->target, is_mirror, &contents[is_mirror]));
    } else {
        if (access->target) {
            memcpy(access->target->data, access->view->data, versions->range->info.bytes);
        }
        CS_TRY(is_idle ? CUSHARE_OK : submit_fence(versions, stream, is_mirror));
        contents[is_mirror] = (cs_contents){CS_VERSION_OF(access->placed) + 1,
                                            versions->pages.writer->submitted[is_mirror]};
    }
    /* After a failure the mirror is filled in the background, or that reports it. */
    if (mirror && (is_idle || cs_fences_follow(versions->write_fences, stream) == CUSHARE_OK)) {
        (void)download(access, cs_fences_side_stream(versions->write_fences), mirror, true,
                       &contents[1]);
    }
    return CUSHARE_OK;
}

static void end_write_late(cs_after_gpu *work) {
    cs_late_release *release = CS_CONTAINER(work, cs_late_release, work);
    cs_versions *versions = release->view->versions;
    const cs_device *device = &versions->sharing->context->device;
    uint64_t bytes = versions->range->info.bytes;
    cushare_status status =
        release->target && bytes > 0
            ? cs_device_copy_now(device, release->target->data, release->view->data, bytes)
            : cs_device_check_health(device);
    cs_sharing_lock(versions->sharing);
    cs_versions_fail(versions, status);
    if (status == CUSHARE_OK) {
        cs_store32(release->fence, release->value);
    }
    cs_late_release_finish(release);
}

/* In place of a fence, the after-GPU queue sets the word. Gives the value that it will have. */
static uint32_t fence_late(cs_access *access, void *stream, const cs_import *target) {
    cs_writer_page *page = access->versions->pages.writer;
    bool is_mirror = access->view->uses_mirrors;
    cs_late_release late = {.work.run = end_write_late,
                            .target = target,
                            .fence = &page->landed[is_mirror],
                            .value = page->submitted[is_mirror] + 1};
    cs_store32(&page->submitted[is_mirror], late.value);
    cs_late_release_queue(access, &late, stream);
    return late.value;
}

/* A copy into pageable memory would block the caller until its kernels were done. */
static const cs_import *find_pinned_mirror(const cs_access *access) {
    const cs_segment *part =
        cs_range_part(access->versions->range, CS_PART_OF_COPY(CS_COPY_OF(access->placed), true));
    const cs_import *import = part ? cs_import_find_staged(part, CS_WRITABLE) : NULL;
    return import && !import->choice.is_unpinned ? import : NULL;
}

cushare_status cs_write_release(cs_access *access, void *stream) {
    cs_versions *versions = access->versions;
    const cs_pages *pages = &versions->pages;
    CS_TRY(cs_access_check(access));
    if (versions->is_writer) {
        /* One whose link has broken may have a successor. */
        CS_TRY(cs_versions_writer_status(versions));
    }
    bool needs_mirror = !access->view->uses_mirrors && cs_mirror_is_wanted(versions);
    cs_contents contents[2] = {{0}, {0}};
    if (access->target && access->target->choice.is_unpinned) {
        contents[access->view->uses_mirrors] = (cs_contents){
            CS_VERSION_OF(access->placed) + 1, fence_late(access, stream, access->target)};
    } else {
        const cs_import *mirror = needs_mirror ? find_pinned_mirror(access) : NULL;
        cs_sharing_unlock(versions->sharing);
        cushare_status status = submit(access, stream, mirror, contents);
        cs_sharing_lock(versions->sharing);
        CS_TRY(status);
    }
    cs_store64(&pages->writer->published_ns, cushare_now_ns());
    cs_write_publish(pages, access->placed, contents);
    access->view->shown = access->placed;
    access->seen = CS_VERSION_OF(access->placed) + 1;
    unlock(versions);
    if (needs_mirror && versions->is_writer && cs_mirror_is_behind(versions)) {
        cs_versions_post_upkeep(versions, 0);
    }
    return CUSHARE_OK;
}

cushare_status cs_write_give_up(cs_access *access, const cs_release *release) {
    cs_versions *versions = access->versions;
    cushare_status status = release->status;
    /* A member that was cut off may have lost the lock, and the copy is then another's. */
    if (cs_load32(&versions->pages.writer->lock) != versions->pages.member) {
        return status;
    }
    if (cs_context_on_device(versions->sharing->context)) {
        bool is_known = release->stream != CUSHARE_STREAM_UNKNOWN;
        cs_sharing_unlock(versions->sharing);
        if (is_known && !cs_stream_is_idle(release->stream)) {
            status = submit_fence(versions, release->stream, access->view->uses_mirrors);
        }
        cs_sharing_lock(versions->sharing);
        if (!is_known || status != CUSHARE_OK) {
            fence_late(access, CUSHARE_STREAM_UNKNOWN, NULL);
        }
    }
    cs_write_discard(&versions->pages, CS_COPY_OF(access->placed));
    unlock(versions);
    return status;
}
