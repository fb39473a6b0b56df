/* The home alone writes the home's page. A page whose member was cut off stays taken, since that
 * member's fences may still land in it. */
#include "buffer/home.h"

#include <stdlib.h>

typedef struct member_record {
    const cs_remote *remote;
    uint32_t number; /* 0 if the page has no member */
    bool is_taken;
    uint32_t answered[CS_BELL_COUNT];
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

void cs_home_list(const cs_range *range, cs_listing *listing) {
    const cs_home *home = range->home;
    uint32_t of_writer = listing->transports;
    listing->transports = 0;
    listing->readers = 0;
    for (uint32_t i = 0; i < home->page_count; i++) {
        const cs_member_page *page = cs_member_that_counts(&home->pages, i);
        uint32_t transport = page ? cs_load32(&page->transport) & CS_ALL_TRANSPORTS : 0;
        if (transport && home->members[i].number == home->writer) {
            of_writer = transport;
        } else if (transport) {
            listing->readers++;
            listing->transports |= transport;
        }
    }
    listing->transports = listing->transports ? listing->transports : of_writer;
    listing->published = CS_VERSION_OF(cs_load64(&home->pages.writer->newest));
    listing->published_bytes = listing->published * range->info.bytes;
}
