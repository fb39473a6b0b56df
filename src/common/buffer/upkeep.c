#include "buffer/upkeep.h"
#include "base/text.h"
#include "runtime/streams.h"

#include <inttypes.h>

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

static void describe(const cs_versions *versions, uint32_t index, const cs_member_page *member,
                     cushare_connection *connection) {
    const cs_home_page *home = versions->pages.home;
    uint32_t transports = cs_load32(&member->transport) & CS_ALL_TRANSPORTS;
    cs_choice choice = {.transport = (cushare_transport)(transports & (0U - transports)),
                        .is_unpinned = cs_load32(&member->is_unpinned) != 0};
    cs_reasons reasons = member->reasons;
    for (unsigned i = 0; i < CS_TRANSPORT_COUNT; i++) {
        reasons.text[i][CS_REASON_BYTES - 1] = '\0';
        cs_text_printable(choice.reasons.text[i], CS_REASON_BYTES, reasons.text[i]);
    }
    connection->id = cs_load32(&home->members[index]) >> CS_MEMBER_PAGE_BITS;
    connection->peer_pid = (int64_t)cs_load64(&home->pids[index]);
    connection->held = cs_load64(&member->claims) != 0;
    connection->peer_status = cs_load32(&member->has_fault)            ? CUSHARE_PEER_FAULT
                              : cs_versions_is_silent(versions, index) ? CUSHARE_TIMEOUT
                                                                       : CUSHARE_OK;
    cs_choice_describe(&choice, connection);
}

cushare_status cs_upkeep_describe_reader(const cs_versions *versions, uint32_t index,
                                         cushare_connection *connection) {
    uint32_t passed = 0;
    for (uint32_t i = 0; i < cs_pages_count(&versions->pages); i++) {
        const cs_member_page *member = reader_at(&versions->pages, i);
        if (member && passed++ == index) {
            describe(versions, i, member, connection);
            return CUSHARE_OK;
        }
    }
    CS_LIST_EACH(node, &versions->readers) {
        const cs_access *access = CS_CONTAINER(node, cs_access, node);
        if (!access->is_evicted && passed++ == index) {
            connection->id = access->id;
            connection->peer_pid = uv_os_getpid();
            connection->held = access->has_claim;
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
            cs_log(versions->sharing->context, CUSHARE_LOG_WARNING, "evicted holder %" PRIu64, id);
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
