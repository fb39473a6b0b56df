/* The home alone writes the home's page. A page whose member was cut off stays taken, since that
 * member's fences may still land in it. */
#include "buffer/home.h"
#include "buffer/report.h"
#include "buffer/upkeep.h"

#include <stdlib.h>

typedef struct member_record {
    const cs_remote *remote;
    uint32_t number; /* 0 if the page has no member */
    bool is_taken;
    uint32_t answered[CS_BELL_COUNT];
    uint64_t pinged_at; /* when its upkeep was last rung for */
} member_record;

typedef struct cs_home {
    cs_pages pages;
    cs_home_page *page;
    uint32_t page_count;
    uint32_t last_serial;
    uint32_t writer;
    member_record members[CS_MOST_MEMBERS];
} cs_home;

static uint32_t add_member(cs_home *home, const cs_remote *remote, uint32_t index) {
    home->last_serial = home->last_serial % (UINT32_MAX >> CS_MEMBER_PAGE_BITS) + 1;
    uint32_t number = home->last_serial << CS_MEMBER_PAGE_BITS | index;
    home->members[index] = (member_record){remote, number, true};
    home->page_count = (uint32_t)cs_max(home->page_count, index + 1);
    cs_store64(&home->page->pids[index],
               (uint64_t)(remote ? cs_remote_pid(remote) : uv_os_getpid()));
    cs_store32(&home->page->members[index], number);
    cs_store32(&home->page->page_count, home->page_count);
    return number;
}

static void set_writer(cs_home *home, uint32_t member) {
    home->writer = member;
    cs_store32(&home->page->writer, member);
}

cushare_status cs_home_create(cs_range *range, const cs_remote *creator) {
    cs_home *home = range->home = calloc(1, sizeof *home);
    cushare_status status = home ? cs_pages_map(range, &home->pages) : cs_fail_memory();
    if (status == CUSHARE_OK) {
        status = cs_pages_unprotect(&home->pages, home->pages.home);
    }
    if (status != CUSHARE_OK) {
        cs_home_destroy(range);
        return status;
    }
    home->page = (cs_home_page *)home->pages.home;
    set_writer(home, add_member(home, creator, CS_PAGE_OF_MEMBER(CS_CREATOR)));
    return CUSHARE_OK;
}

void cs_home_destroy(cs_range *range) {
    if (range->home) {
        cs_pages_unmap(&range->home->pages);
        free(range->home);
        range->home = NULL;
    }
}

bool cs_home_ring(cs_range *range, uint32_t ring) {
    cs_home *home = range->home;
    cs_bell bell = CS_BELL_OF(ring);
    bool is_for_this_context = false;
    cs_memory_barrier();
    for (uint32_t i = 0; i < home->page_count; i++) {
        member_record *member = &home->members[i];
        if (!member->number || !CS_RING_IS_FOR(ring, i) ||
            !cs_member_is_due(cs_member_page_at(&home->pages, i), bell, &member->answered[bell])) {
            continue;
        }
        if (bell == CS_BELL_UPKEEP) {
            member->pinged_at = cushare_now_ns();
        }
        if (member->remote) {
            cs_remote_tell((cs_remote *)member->remote, CS_NOTE_WAKE, range->info.id, bell);
        }
        is_for_this_context = is_for_this_context || !member->remote;
    }
    return is_for_this_context;
}

static void wake_everyone(cs_range *range) {
    cs_home_ring(range, CS_RING_ALL(CS_BELL_VERSION));
    cs_home_ring(range, CS_RING_ALL(CS_BELL_ROOM));
    cs_monitor_wake(cs_range_sharing(range)->monitor);
}

void cs_home_end(cs_range *range) {
    cs_store32(&range->home->page->status, CUSHARE_END);
    wake_everyone(range);
}

cushare_status cs_home_admit(cs_range *range, const cs_remote *remote, bool takes_over,
                             uint32_t *member) {
    cs_home *home = range->home;
    if (takes_over && home->writer) {
        return cs_fail(CUSHARE_NAME_IN_USE,
                       "the buffer has a live writer; stop that, or wait longer");
    }
    /* Page 0 is the creator's, and then for a new writer. */
    uint32_t index = !takes_over;
    while (index < CS_MOST_MEMBERS && home->members[index].is_taken) {
        index++;
    }
    if (index == CS_MOST_MEMBERS) {
        return cs_fail(CUSHARE_LIMIT,
                       "the buffer has %d holders already, which is the limit; close one",
                       CUSHARE_MAX_READERS);
    }
    *member = add_member(home, remote, index);
    if (takes_over) {
        set_writer(home, *member);
    }
    return CUSHARE_OK;
}

void cs_home_resign(cs_range *range, const cs_remote *remote, uint32_t member) {
    cs_home *home = range->home;
    if (home->writer == member && home->members[CS_PAGE_OF_MEMBER(member)].remote == remote) {
        set_writer(home, 0);
        wake_everyone(range);
    }
}

void cs_home_remove(cs_range *range, const cs_remote *remote, uint32_t member, bool has_let_go) {
    cs_home *home = range->home;
    for (uint32_t i = 0; i < home->page_count; i++) {
        member_record *record = &home->members[i];
        if (record->number && record->remote == remote && (!member || record->number == member)) {
            bool was_writer = record->number == home->writer;
            bool had_lock = record->number == cs_load32(&home->pages.writer->lock) ||
                            record->number == cs_load32(&home->pages.writer->author);
            /* One that was cut off may be in the middle of a write, so nobody may write again. */
            if (!has_let_go && (was_writer || cs_range_has(range, CUSHARE_BUFFER_ANY_WRITER))) {
                cs_store32(&home->page->status, CUSHARE_PEER_LOST);
            }
            *record = (member_record){.is_taken = !has_let_go};
            cs_store32(&home->page->members[i], 0);
            set_writer(home, was_writer ? 0 : home->writer);
            if (was_writer || had_lock || !has_let_go) {
                cs_home_ring(range, CS_RING_ALL(CS_BELL_VERSION));
            }
            cs_home_ring(range, CS_RING_ALL(CS_BELL_ROOM));
            cs_monitor_wake(cs_range_sharing(range)->monitor);
        }
    }
}

static void list_member(cs_range *range, uint32_t index, cs_listing *listing) {
    const cs_home *home = range->home;
    const member_record *member = &home->members[index];
    const cs_member_page *page = cs_member_page_at(&home->pages, index);
    bool is_silent = member->pinged_at && cushare_now_ns() - member->pinged_at > CS_SILENT_AFTER &&
                     cs_load32(&page->armed[CS_BELL_UPKEEP]) == member->answered[CS_BELL_UPKEEP];
    cushare_connection connection = {0};
    cs_report_member(&home->pages, index, is_silent, &connection);
    cs_role role = member->number == home->writer ? CS_ROLE_WRITER
                   : connection.transport         ? CS_ROLE_READER
                                                  : CS_ROLE_HOLDER;
    uint64_t readers = listing->readers;
    uint64_t lag = listing->lag;
    uint32_t transports = listing->transports;
    if (member->remote) {
        cs_listing_add_peer(listing, role, &connection);
        cs_home_ring(range, CS_RING_ONE(CS_BELL_UPKEEP, index));
    } else {
        listing->memory_bytes += connection.memory_bytes;
    }
    if (role != CS_ROLE_READER) {
        listing->readers = readers;
        listing->lag = lag;
        listing->transports = transports;
    }
}

static bool has_joined(const cs_home *home, uint32_t index) {
    uint32_t number = home->members[index].number;
    return number && cs_load32(&cs_member_page_at(&home->pages, index)->member) == number;
}

void cs_home_list(cs_range *range, cs_listing *listing) {
    const cs_home *home = range->home;
    uint32_t of_writer = listing->transports;
    listing->transports = 0;
    for (uint32_t i = 0; i < home->page_count; i++) {
        uint32_t transport =
            cs_load32(&cs_member_page_at(&home->pages, i)->transport) & CS_ALL_TRANSPORTS;
        if (has_joined(home, i)) {
            of_writer =
                transport && home->members[i].number == home->writer ? transport : of_writer;
            list_member(range, i, listing);
        }
    }
    listing->transports = listing->transports ? listing->transports : of_writer;
    listing->published = CS_VERSION_OF(cs_load64(&home->pages.writer->newest));
    listing->published_bytes = listing->published * range->info.bytes;
}

cushare_status cs_home_evict(cs_range *range, const cs_eviction *eviction, uint32_t *count) {
    const cs_home *home = range->home;
    const cs_remote *writer = home->members[CS_PAGE_OF_MEMBER(home->writer)].remote;
    if (!home->writer) {
        return cs_fail(CUSHARE_INVALID_STATE,
                       "\"%s\" has no writer now, so its readers hold nobody up", eviction->name);
    }
    for (uint32_t i = 0; i < home->page_count; i++) {
        const cs_member_page *page = cs_member_that_counts(&home->pages, i);
        uint32_t id = home->members[i].number >> CS_MEMBER_PAGE_BITS;
        if (!page || !cs_load32(&page->transport) || home->members[i].number == home->writer ||
            !cs_eviction_is_for(eviction, (int64_t)home->page->pids[i], id)) {
            continue;
        }
        ++*count;
        if (writer) {
            cs_remote_tell((cs_remote *)writer, CS_NOTE_EVICT, range->info.id, id);
        } else {
            CS_TRY(cs_upkeep_evict(range->versions, id));
        }
    }
    return CUSHARE_OK;
}
