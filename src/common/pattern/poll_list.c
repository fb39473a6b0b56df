/* The list owns the activity page, which every writer maps. A parked writer's page stays armed, so
 * its next change sets its flag there and rings the doorbell.
 *
 * A stray write by one writer could clear another's flag. So after any activity the list also looks
 * at every parked writer, though only once in SWEEP_EVERY. */
#include "pattern/poll_list.h"

#include <stdlib.h>

/* Looking at this many writers costs less than reading the clock to decide on parking. */
enum { FEW_WRITERS = 4 };

/* Coming back costs a writer about two system calls, which is little beside this. */
#define PARK_AFTER CS_MILLISECOND
#define SWEEP_EVERY CS_SECOND

struct cs_poll_list {
    cs_handle handle;
    cs_activity_page *page;
    cs_list polled;
    uint32_t count;
    uint32_t parked_count;
    uint64_t now; /* of the last refresh, or 0 if there were too few writers to park */
    uint64_t sweep_at;
    cs_poll_entry *entries[CUSHARE_MAX_WRITERS];
};

cushare_status cs_poll_list_create(cs_poll_list **list) {
    cs_poll_list *made = calloc(1, sizeof *made);
    *list = made;
    if (!made) {
        return cs_fail_memory();
    }
    cs_list_init(&made->polled);
    void *address = NULL;
    CS_TRY(cs_os_memory_create(sizeof *made->page, 0, &made->handle));
    CS_TRY(cs_os_memory_map(made->handle, sizeof *made->page, CS_MEMORY_POPULATE, &address));
    made->page = address;
    return CUSHARE_OK;
}

void cs_poll_list_destroy(cs_poll_list *list) {
    if (list) {
        CS_ASSERT(list->count == 0);
        cs_os_memory_unmap(list->page, sizeof *list->page);
        cs_os_handle_close(&list->handle);
        free(list);
    }
}

cs_load *cs_poll_list_load(const cs_poll_list *list) {
    return &list->page->load;
}

cs_activity_flag cs_poll_list_add(cs_poll_list *list, cs_poll_entry *entry, cs_picker *picker) {
    CS_ASSERT(list->count < CUSHARE_MAX_WRITERS);
    *entry = (cs_poll_entry){.picker = picker};
    while (list->entries[entry->index]) {
        entry->index++;
    }
    list->entries[entry->index] = entry;
    list->count++;
    cs_list_append(&list->polled, &entry->node);
    return (cs_activity_flag){list->page, list->handle, entry->index};
}

static bool is_parked(const cs_poll_entry *entry) {
    return entry && cs_list_is_empty(&entry->node);
}

void cs_poll_list_remove(cs_poll_list *list, cs_poll_entry *entry) {
    list->parked_count -= is_parked(entry);
    list->count--;
    list->entries[entry->index] = NULL;
    cs_list_remove(&entry->node);
}

uint32_t cs_poll_list_count(const cs_poll_list *list) {
    return list->count;
}

const cs_list *cs_poll_list_entries(const cs_poll_list *list) {
    return &list->polled;
}

static bool is_quiet(const cs_picker *picker) {
    return cs_picker_backlog(picker) == 0 && cs_consumer_check(picker->consumer) == CUSHARE_OK &&
           cs_consumer_owner_state(picker->consumer).status == CUSHARE_OK;
}

static void unpark(cs_poll_list *list, cs_poll_entry *entry) {
    list->parked_count--;
    entry->active_at = list->now;
    cs_list_append(&list->polled, &entry->node);
    cs_consumer_unpark(entry->picker->consumer);
}

static void unpark_flagged(cs_poll_list *list) {
    for (uint32_t group = 0; group < CS_ACTIVITY_GROUPS; group++) {
        if (!cs_activity_take(&list->page->groups[group])) {
            continue;
        }
        for (uint32_t member = 0; member < CS_ACTIVITY_GROUP_SIZE; member++) {
            uint32_t index = group * CS_ACTIVITY_GROUP_SIZE + member;
            if (cs_activity_take(&list->page->writers[index]) && is_parked(list->entries[index])) {
                unpark(list, list->entries[index]);
            }
        }
    }
}

static void sweep(cs_poll_list *list) {
    list->sweep_at = list->now + SWEEP_EVERY;
    for (uint32_t index = 0; index < CUSHARE_MAX_WRITERS; index++) {
        cs_poll_entry *entry = list->entries[index];
        if (is_parked(entry) && !is_quiet(entry->picker)) {
            unpark(list, entry);
        }
    }
}

void cs_poll_list_refresh(cs_poll_list *list, cs_waiter *waiter) {
    list->now = list->count > FEW_WRITERS || list->parked_count ? cushare_now_ns() : 0;
    if (list->parked_count == 0) {
        return;
    }
    unpark_flagged(list);
    /* A sweep waits for the last look before a sleep, if one comes, since that sleep then needs no
     * timer. So an idle reader wakes once more, and not every second. */
    if (list->now >= list->sweep_at + (waiter->will_sleep ? 0 : SWEEP_EVERY)) {
        sweep(list);
    } else if (waiter->will_sleep) {
        waiter->recheck_at = cs_min(waiter->recheck_at, list->sweep_at);
    }
}

void cs_poll_list_note_served(cs_poll_list *list, cs_poll_entry *entry) {
    entry->active_at = list->now;
    cs_list_remove(&entry->node);
    cs_list_append(&list->polled, &entry->node);
}

void cs_poll_list_note_idle(cs_poll_list *list, cs_poll_entry *entry) {
    if (list->now < entry->active_at + PARK_AFTER) {
        return;
    }
    list->parked_count++;
    cs_list_remove(&entry->node);
    cs_consumer_park(entry->picker->consumer);
    /* The writer may have changed its page just before it was armed. */
    if (!is_quiet(entry->picker)) {
        unpark(list, entry);
    }
}
