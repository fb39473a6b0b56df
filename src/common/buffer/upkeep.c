#include "buffer/upkeep.h"
#include "buffer/report.h"
#include "base/text.h"
#include "runtime/streams.h"

#include <inttypes.h>

#define STALL_CHECK_EVERY (CS_STALL_AFTER / 4)

void cs_upkeep_check_health(cs_versions *versions) {
    cs_sharing_unlock(versions->sharing);
    cushare_status status = cs_context_check_health(versions->sharing->context);
    cs_sharing_lock(versions->sharing);
    cs_versions_fail(versions, status);
}

static void keep_up(cs_versions *versions) {
    cs_upkeep_check_health(versions);
    bool is_done = cs_versions_check(versions) != CUSHARE_OK || cs_mirror_fill(versions);
    cs_views_import_copies(versions);
    if (versions->is_draining && versions->pages.own->has_fault) {
        /* Its fences are no longer waited for, and a driver that only seems to have failed runs on.
         */
        cs_sharing_unlock(versions->sharing);
        cs_await_all_streams(&versions->sharing->context->device);
        cs_sharing_lock(versions->sharing);
    }
    if (cs_versions_has_landed(versions)) {
        versions->is_draining = false;
        cs_views_collect(versions);
    }
    if (is_done && !versions->is_draining) {
        versions->polling_since = 0;
    } else {
        versions->polling_since =
            versions->polling_since ? versions->polling_since : cushare_now_ns();
        cs_versions_post_upkeep(versions, cs_poll_again_at(versions->polling_since));
    }
}

void cs_upkeep_run(cs_job *job) {
    cs_versions *versions = CS_CONTAINER(job, cs_versions, upkeep_job);
    const cs_sharing *sharing = versions->sharing;
    cs_sharing_lock(sharing);
    cs_member_arm(&versions->pages, CS_BELL_UPKEEP);
    /* Filling a mirror can take long, and imports on the setup worker should not wait for it. */
    bool may_copy = versions->is_writer && cs_mirror_is_wanted(versions);
    if (!may_copy || !cs_versions_move_upkeep(versions, sharing->context->copier)) {
        keep_up(versions);
    }
    cs_versions_unref(versions);
    cs_sharing_unlock(sharing);
}

void cs_upkeep_drain(cs_versions *versions) {
    if (cs_versions_has_landed(versions) && !versions->pages.own->has_fault) {
        cs_views_collect(versions);
    } else {
        versions->is_draining = true;
        cs_versions_post_upkeep(versions, 0);
    }
}

static cs_progress check_landed(cs_waiter *waiter) {
    cs_versions *versions = waiter->subject;
    cushare_status status = cs_versions_check(versions);
    if (status != CUSHARE_OK) {
        return cs_waiter_end(waiter, status);
    }
    const cs_pages *pages = &versions->pages;
    return cs_version_look(pages, cs_version_newest(pages)) == CS_VERSION_LANDING ? CS_BUSY
                                                                                  : CS_READY;
}

static void ping_author(cs_waiter *waiter) {
    cs_versions *versions = waiter->subject;
    cs_versions_ping(versions, CS_PAGE_OF_MEMBER(cs_load32(&versions->pages.writer->author)));
}

cushare_status cs_upkeep_secure(cs_versions *versions, const cs_view *view, uint32_t ticket_flags,
                                uint64_t deadline) {
    cs_range *range = versions->range;
    CS_TRY(cs_versions_check(versions));
    bool is_durable = ticket_flags & CUSHARE_TICKET_DURABLE;
    bool needs_copy =
        cs_mirror_applies(range) && ((ticket_flags & CUSHARE_TICKET_HOST_COPY) ||
                                     (!range->segment->memory.kind->outlives_owner &&
                                      (is_durable || !cs_versions_has_writer(versions))));
    if (!is_durable && !needs_copy) {
        return CUSHARE_OK;
    }
    cs_waiter waiter = {versions->sharing->context, versions->sharing->monitor, check_landed,
                        ping_author, versions};
    cushare_status status = cs_wait(&waiter, deadline);
    if (status == CUSHARE_TIMEOUT) {
        return cs_fail(status, "the buffer's newest version was not complete in time; wait longer");
    }
    if (status != CUSHARE_OK || !needs_copy || cs_range_part(range, CS_PART_SNAPSHOT)) {
        return status;
    }
    status = cs_mirror_await(versions, CS_MIRROR_FOR_GOOD, deadline);
    bool is_final = range->info.max_copies == 1 && !cs_range_has(range, CUSHARE_BUFFER_DURABLE) &&
                    !cs_versions_has_writer(versions);
    return status == CUSHARE_NO_TRANSPORT && is_final
               ? cs_mirror_take_snapshot(versions, view && !view->uses_mirrors ? view->data : NULL)
               : status;
}

/* == Readers == */

static const cs_member_page *reader_at(const cs_pages *pages, uint32_t index) {
    const cs_member_page *member = cs_member_that_counts(pages, index);
    return member && member != pages->own && cs_load32(&member->transport) ? member : NULL;
}

void cs_upkeep_end_stall(cs_versions *versions) {
    if (cs_load64(&versions->pages.writer->stalled_since_ns)) {
        cs_store64(&versions->pages.writer->stalled_since_ns, 0);
    }
}

uint64_t cs_upkeep_note_stall(cs_versions *versions) {
    const cs_pages *pages = &versions->pages;
    bool goes_on = false;
    bool logs = !versions->has_logged_stall;
    for (uint32_t i = 0; i < cs_pages_count(pages); i++) {
        uint64_t waited = cs_report_stalled_ms(pages, i) * CS_MILLISECOND;
        goes_on = goes_on || waited;
        if (logs && waited >= CS_STALL_AFTER) {
            versions->has_logged_stall = true;
            cs_log(versions->sharing->context, CUSHARE_LOG_WARNING, versions->name,
                   "stalled by %s, which %s", cs_report_title(pages, i).text,
                   cs_versions_is_silent(versions, i) ? "does not answer, as if stopped"
                                                      : "is not done with a version");
        } else if (waited >= STALL_CHECK_EVERY / 2) {
            cs_versions_ping(versions, i);
        }
    }
    uint64_t now = cushare_now_ns();
    if (!goes_on) {
        versions->has_logged_stall = false;
        cs_store64(&pages->writer->stalled_since_ns, now);
    }
    return versions->has_logged_stall ? CS_NEVER : now + STALL_CHECK_EVERY;
}

cushare_status cs_upkeep_describe_reader(const cs_versions *versions, uint32_t index,
                                         cushare_connection *connection) {
    uint32_t passed = 0;
    for (uint32_t i = 0; i < cs_pages_count(&versions->pages); i++) {
        const cs_member_page *member = reader_at(&versions->pages, i);
        if (member && passed++ == index) {
            cs_report_member(&versions->pages, i, cs_versions_is_silent(versions, i), connection);
            return CUSHARE_OK;
        }
    }
    CS_LIST_EACH(node, &versions->readers) {
        const cs_access *access = CS_CONTAINER(node, cs_access, node);
        if (!access->is_evicted && passed++ == index) {
            connection->id = access->id;
            connection->peer_pid = uv_os_getpid();
            connection->held = access->has_claim;
            connection->delivery = CUSHARE_DELIVERY_LATEST;
            cs_text_copy(connection->peer_program, sizeof connection->peer_program,
                         versions->sharing->context->settings.program);
            cs_view_describe(access->view, connection);
            return CUSHARE_OK;
        }
    }
    return cs_fail(CUSHARE_NOT_FOUND, "the buffer has no holder number %u: %u read it",
                   (unsigned)index, (unsigned)passed);
}

cushare_status cs_upkeep_evict(cs_versions *versions, uint64_t id) {
    const cs_pages *pages = &versions->pages;
    for (uint32_t i = 0; i < cs_pages_count(pages); i++) {
        uint32_t member = cs_load32(&pages->home->members[i]);
        if (member >> CS_MEMBER_PAGE_BITS == id && reader_at(pages, i)) {
            cs_store32(&pages->writer->evicted[i], member);
            cs_log(versions->sharing->context, CUSHARE_LOG_WARNING, versions->name, "evicted %s",
                   cs_report_title(pages, i).text);
            cs_versions_ring(versions, CS_RING_ONE(CS_BELL_VERSION, i));
            cs_versions_ring(versions, CS_RING_ALL(CS_BELL_ROOM));
            return CUSHARE_OK;
        }
    }
    CS_LIST_EACH(node, &versions->readers) {
        cs_access *access = CS_CONTAINER(node, cs_access, node);
        if (access->id == id && !access->is_evicted) {
            cs_read_evict(access);
            return CUSHARE_OK;
        }
    }
    return cs_fail(CUSHARE_NOT_FOUND,
                   "the buffer has no holder with the id %" PRIu64
                   "; take it from cushare_buffer_get_holder",
                   id);
}
