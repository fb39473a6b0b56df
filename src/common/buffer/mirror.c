#include "buffer/mirror.h"

bool cs_mirror_applies(const cs_range *range) {
    return !cs_range_has(range, CS_RANGE_IN_PLACE | CUSHARE_BUFFER_COHERENT) &&
           !range->segment->memory.kind->is_on_host;
}

static cs_mirror_need greatest_need(const cs_pages *pages) {
    uint32_t need = cs_load32(&pages->writer->keeps_mirrors) ? CS_MIRROR_FOR_GOOD : CS_NO_MIRROR;
    for (uint32_t i = 0, count = cs_pages_count(pages); i < count; i++) {
        const cs_member_page *member = cs_member_that_counts(pages, i);
        need = (uint32_t)cs_max(need, member ? cs_load32(&member->mirror_need) : 0);
    }
    return (cs_mirror_need)cs_min(need, CS_MIRROR_FOR_GOOD);
}

bool cs_mirror_is_wanted(const cs_versions *versions) {
    return cs_mirror_applies(versions->range) && greatest_need(&versions->pages) != CS_NO_MIRROR;
}

static cushare_status fail_no_mirror(const char *why) {
    return cs_fail(CUSHARE_NO_TRANSPORT,
                   "this process cannot map the GPU's memory, and there is no host copy: %s", why);
}

cushare_status cs_mirror_ask(cs_versions *versions, uint64_t placed, cs_mirror_request *request) {
    const cs_pages *pages = &versions->pages;
    uint32_t failures = cs_load32(&pages->writer->mirror_failures);
    if (!cs_versions_has_writer(versions)) {
        return fail_no_mirror("its creator or writer has gone; read it on that GPU, or have it "
                              "shared with CUSHARE_TICKET_HOST_COPY");
    }
    if (request->asked_for != placed + 1) {
        *request = (cs_mirror_request){placed + 1, failures};
        uint32_t writer = CS_PAGE_OF_MEMBER(cs_load32(&pages->home->writer));
        cs_versions_ring(versions, CS_RING_ONE(CS_BELL_UPKEEP, writer));
    } else if (request->failures != failures) {
        request->asked_for = 0;
        return fail_no_mirror("its writer could not make one, and its log says why; read it on "
                              "that GPU, or put the buffer on the host");
    }
    return CUSHARE_OK;
}

cushare_status cs_mirror_make(cs_versions *versions, uint32_t copy, const cs_import **import) {
    cs_range *range = versions->range;
    uint32_t number = CS_PART_OF_COPY(copy, true);
    if (!cs_range_part(range, number)) {
        cs_segment *part = NULL;
        CS_TRY(
            cs_segment_allocate_part(range->segment, &cs_host_memory, range->info.bytes, 0, &part));
        CS_TRY(cs_range_add_part(range, number, part));
    }
    return cs_import_for_staging(cs_range_part(range, number), CS_WRITABLE, import);
}

static cushare_status download(const cs_versions *versions, char *to, const char *from) {
    uint64_t bytes = versions->range->info.bytes;
    cs_sharing_unlock(versions->sharing);
    cushare_status status =
        bytes ? cs_device_copy_now(&versions->sharing->context->device, to, from, bytes)
              : CUSHARE_OK;
    cs_sharing_lock(versions->sharing);
    return status;
}

static cushare_status fill(cs_versions *versions, uint64_t placed, const cs_import *mirror) {
    uint32_t number = CS_PART_OF_COPY(CS_COPY_OF(placed), false);
    cs_policy any = {CS_ALL_TRANSPORTS, 0};
    cs_import_options options =
        cs_range_import_options(versions->range, number, &any, CS_WRITABLE, 0);
    const cs_import *copy = NULL;
    cs_reasons reasons;
    CS_TRY(cs_import_zero_copy(cs_range_part(versions->range, number), &options, &reasons, &copy));
    CS_TRY(copy ? download(versions, mirror->data, copy->data) : cs_reasons_fail(&reasons));
    cs_write_mirrored(&versions->pages, placed);
    return CUSHARE_OK;
}

static bool fill_if_due(cs_versions *versions, uint64_t placed) {
    const cs_pages *pages = &versions->pages;
    const cs_import *mirror = NULL;
    cushare_status status = cs_mirror_make(versions, CS_COPY_OF(placed), &mirror);
    cs_version_state state = cs_version_look(pages, placed);
    bool is_due = status == CUSHARE_OK && !cs_version_is_in(pages, placed, true);
    /* A copy that another writer has added may still be on its way here. */
    bool has_copy = cs_range_part(versions->range, CS_PART_OF_COPY(CS_COPY_OF(placed), false));
    if (is_due && has_copy && state == CS_VERSION_WHOLE && cs_versions_claim(versions, placed)) {
        status = fill(versions, placed, mirror);
        cs_versions_unclaim(versions, CS_COPY_OF(placed));
        is_due = false;
    }
    if (status != CUSHARE_OK) {
        cs_log(versions->sharing->context, CUSHARE_LOG_WARNING, versions->name, "no host copy: %s",
               cushare_last_error());
        cs_store32(&pages->writer->mirror_failures, pages->writer->mirror_failures + 1);
    }
    cs_versions_ring(versions, CS_RING_ALL(CS_BELL_VERSION));
    /* A write that has begun ends in a version that is mirrored or asked for in its turn. */
    return !is_due || state > CS_VERSION_WANTED;
}

/* While the newest version lands, readers take the one before it, which then needs a mirror too. */
static bool previous_is_due(const cs_pages *pages, uint64_t newest, uint64_t *previous) {
    return cs_version_find_previous(pages, newest, previous) &&
           !cs_version_is_in(pages, *previous, true) &&
           cs_version_look(pages, newest) == CS_VERSION_LANDING;
}

bool cs_mirror_is_behind(const cs_versions *versions) {
    uint64_t newest = cs_version_newest(&versions->pages);
    uint64_t previous = 0;
    return !cs_version_is_in(&versions->pages, newest, true) ||
           previous_is_due(&versions->pages, newest, &previous);
}

bool cs_mirror_fill(cs_versions *versions) {
    const cs_pages *pages = &versions->pages;
    if (!versions->is_writer || !cs_mirror_is_wanted(versions)) {
        return true;
    }
    cs_store32(&pages->writer->keeps_mirrors, greatest_need(pages) == CS_MIRROR_FOR_GOOD);
    uint64_t previous = 0;
    if (previous_is_due(pages, cs_version_newest(pages), &previous)) {
        (void)fill_if_due(versions, previous);
    }
    return fill_if_due(versions, cs_version_newest(pages));
}

typedef struct awaiting {
    cs_versions *versions;
    cs_mirror_need need;
    cs_mirror_request request;
} awaiting;

static cs_progress check_mirrored(cs_waiter *waiter) {
    awaiting *wait = waiter->subject;
    cs_versions *versions = wait->versions;
    const cs_pages *pages = &versions->pages;
    cs_versions_arm(versions, waiter, CS_BELL_VERSION);
    cushare_status status = cs_versions_check(versions);
    /* The writer makes the mirror before it goes, so this is taken first. */
    bool has_writer = cs_versions_has_writer(versions);
    uint64_t placed = cs_version_newest(pages);
    uint64_t arrived = 0;
    cs_progress arrival = cs_version_arrival(pages, placed, true, 0, &arrived);
    cs_version_state state = cs_version_look(pages, placed);
    bool has_part = cs_range_part(versions->range, CS_PART_OF_COPY(CS_COPY_OF(placed), true));
    bool is_kept =
        wait->need != CS_MIRROR_FOR_GOOD || !has_writer || cs_load32(&pages->writer->keeps_mirrors);
    bool need_not_be_filled =
        wait->need == CS_MIRROR_FOR_GOOD ? state > CS_VERSION_WANTED : state != CS_VERSION_WHOLE;
    if (status != CUSHARE_OK) {
        return cs_waiter_end(waiter, status);
    }
    if (has_part && is_kept && (arrival != CS_IDLE || need_not_be_filled)) {
        return wait->need == CS_MIRROR_FOR_GOOD && !need_not_be_filled ? arrival : CS_READY;
    }
    bool is_on_its_way = is_kept && arrival != CS_IDLE && !pages->is_home_gone;
    status = is_on_its_way ? CUSHARE_OK : cs_mirror_ask(versions, placed, &wait->request);
    if (status != CUSHARE_OK && has_writer && !cs_versions_has_writer(versions)) {
        return CS_BUSY;
    }
    return status == CUSHARE_OK ? CS_IDLE : cs_waiter_end(waiter, status);
}

cushare_status cs_mirror_await(cs_versions *versions, cs_mirror_need need, uint64_t deadline) {
    cs_member_page *own = versions->pages.own;
    awaiting wait = {versions, need};
    cs_store32(&own->mirror_need, (uint32_t)cs_max(own->mirror_need, need));
    /* The writer must download it all, and no bus is slower than a byte in a nanosecond. */
    deadline = cs_max(deadline, cs_exchange_deadline(0) + versions->range->info.bytes);
    cushare_status status = cs_sharing_wait(versions->sharing, check_mirrored, &wait, deadline);
    return status == CUSHARE_TIMEOUT
               ? cs_fail(status, "the buffer's newest version, or its host copy, was not complete "
                                 "in time; check that its writer is not stopped, or wait longer")
               : status;
}

cushare_status cs_mirror_take_snapshot(cs_versions *versions, const char *data) {
    cs_range *range = versions->range;
    uint64_t placed = cs_version_newest(&versions->pages);
    if (!data || cs_version_look(&versions->pages, placed) != CS_VERSION_WHOLE) {
        return cs_fail(CUSHARE_NO_TRANSPORT,
                       "the creator has gone without leaving a host copy of the last version, and "
                       "this holder cannot make one; share from a holder that maps the buffer");
    }
    cs_segment *part = NULL;
    CS_TRY(cs_segment_allocate_part(range->segment, &cs_host_memory, range->info.bytes, 0, &part));
    cushare_status status = download(versions, cs_region_host(part->region), data);
    if (status != CUSHARE_OK) {
        cs_segment_unref(part);
        return status;
    }
    return cs_range_add_part(range, CS_PART_SNAPSHOT, part);
}
