/* Which of an inbox's writers a receive looks at, and in what order. A writer that has gone quiet
 * is parked: it leaves the list, so that it costs nothing, and its next change puts it back. With
 * the endpoint's lock held. */
#ifndef CS_POLL_LIST_H
#define CS_POLL_LIST_H

#include "pattern/picker.h"

typedef struct cs_poll_list cs_poll_list;

typedef struct cs_poll_entry {
    cs_list node; /* in no list while it is parked */
    cs_picker *picker;
    uint32_t index; /* in the activity page */
    uint64_t active_at;
} cs_poll_entry;

/* Destroy the list also after a failure. */
cushare_status cs_poll_list_create(cs_poll_list **list);
void cs_poll_list_destroy(cs_poll_list *list);

/* The part of the activity page in which a replica shows its load. */
cs_load *cs_poll_list_load(const cs_poll_list *list);

/* There is room for CUSHARE_MAX_WRITERS. Gives what the picker's consumer must attach with. */
cs_activity_flag cs_poll_list_add(cs_poll_list *list, cs_poll_entry *entry, cs_picker *picker);
void cs_poll_list_remove(cs_poll_list *list, cs_poll_entry *entry);
/* Parked entries count too. */
uint32_t cs_poll_list_count(const cs_poll_list *list);

/* The entries that are not parked. The one that was served last is at the end. */
const cs_list *cs_poll_list_entries(const cs_poll_list *list);
/* Begins a waiter's check, by putting back the parked writers that have changed. */
void cs_poll_list_refresh(cs_poll_list *list, cs_waiter *waiter);
void cs_poll_list_note_served(cs_poll_list *list, cs_poll_entry *entry);
/* For a writer that the caller has just asked for a frame in vain. This may park it. */
void cs_poll_list_note_idle(cs_poll_list *list, cs_poll_entry *entry);

#endif
