/* Each entry is in one bucket, and in the list of those that are live or of those that are spent.
 * Until it is spent it holds a reference on its range. */
#include "directory/tickets.h"

#include <stdlib.h>
#include <string.h>

enum { BUCKETS = 1024, MOST_SPENT = 1024 };

/* Each look goes through every ticket, and the wall clock can be set while it sleeps. */
#define SHORTEST_EXPIRY_SLEEP_MS 20
#define LONGEST_EXPIRY_SLEEP_MS 60000

typedef struct ticket_entry {
    cs_list node;
    struct ticket_entry *next_in_bucket;
    cs_ticket ticket;
    cs_ticket_target target;
    cushare_status state; /* CUSHARE_OK until it is spent */
    cs_opening *opening;  /* only for a single-use ticket */
} ticket_entry;

struct cs_opening {
    cs_list node;
    cs_tickets *tickets;
    ticket_entry *entry; /* NULL unless the open is to use it up */
    cs_range *range;
    const cs_remote *remote;
    uint64_t number;
    bool cannot_fail;
};

struct cs_tickets {
    cs_sharing *sharing;
    ticket_entry *buckets[BUCKETS];
    cs_list live;
    cs_list spent; /* the most recent, to say what became of them */
    cs_list openings;
    size_t live_count; /* without names */
    size_t spent_count;
    size_t durable_count;
    uint64_t durable_changed_at;
    uint32_t listings;
    cs_job expiry_job;
};

#define ENTRY_AT(list_node) CS_CONTAINER(list_node, ticket_entry, node)
#define OPENING_AT(list_node) CS_CONTAINER(list_node, cs_opening, node)

/* The pointer that leads, or would lead, to the ticket's entry. */
static ticket_entry **link_to(cs_tickets *tickets, const cs_ticket *ticket) {
    ticket_entry **link = &tickets->buckets[cs_hash(ticket->secret, CS_SECRET_BYTES) % BUCKETS];
    while (*link && memcmp((*link)->ticket.secret, ticket->secret, CS_SECRET_BYTES) != 0) {
        link = &(*link)->next_in_bucket;
    }
    return link;
}

static void forget_spent(cs_tickets *tickets, size_t kept) {
    while (tickets->spent_count > kept) {
        ticket_entry *entry = ENTRY_AT(cs_list_pop(&tickets->spent));
        *link_to(tickets, &entry->ticket) = entry->next_in_bucket;
        tickets->spent_count--;
        free(entry);
    }
}

static void count(cs_tickets *tickets, const ticket_entry *entry, int change) {
    tickets->live_count += entry->target.is_name ? 0 : (size_t)change;
    if (entry->ticket.flags & CUSHARE_TICKET_DURABLE) {
        tickets->durable_count += (size_t)change;
        tickets->durable_changed_at = cushare_now_ns();
        /* It counts for a pool's range, as it would if another context were the keeper. */
        entry->target.range->users +=
            cs_range_has(entry->target.range, CS_RANGE_POOLED) ? (uint32_t)change : 0;
    }
    if (entry->target.issuer) {
        entry->target.range->users += (uint32_t)change;
        cs_buffer_count_tickets(entry->target.issuer, change, 0);
    }
}

static void set_opening(ticket_entry *entry, cs_opening *opening) {
    if (entry->target.issuer) {
        cs_buffer_count_tickets(entry->target.issuer, 0, !!opening - !!entry->opening);
    }
    if (entry->opening) {
        entry->opening->entry = NULL;
    }
    entry->opening = opening;
}

static void spend(cs_tickets *tickets, ticket_entry *entry, cushare_status state) {
    set_opening(entry, NULL);
    count(tickets, entry, -1);
    cs_range_unref(entry->target.range);
    entry->state = state;
    cs_list_remove(&entry->node);
    cs_list_append(&tickets->spent, &entry->node);
    tickets->spent_count++;
    forget_spent(tickets, MOST_SPENT);
    cs_monitor_wake(tickets->sharing->monitor);
}

static void expire_at(cs_tickets *tickets, uint64_t unix_ms) {
    if (unix_ms != 0 && !tickets->sharing->is_stopped) {
        uint64_t left = unix_ms - cs_min(unix_ms, cs_unix_ms());
        left = cs_max(SHORTEST_EXPIRY_SLEEP_MS, cs_min(left, LONGEST_EXPIRY_SLEEP_MS));
        cs_worker_post_at(tickets->sharing->context->setup, &tickets->expiry_job,
                          cs_deadline((int64_t)left));
    }
}

static void expire(cs_job *job) {
    cs_tickets *tickets = CS_CONTAINER(job, cs_tickets, expiry_job);
    uint64_t now = cs_unix_ms();
    uint64_t next = 0;
    cs_sharing_lock(tickets->sharing);
    CS_LIST_EACH(node, &tickets->live) {
        uint64_t expiry = ENTRY_AT(node)->ticket.expires_unix_ms;
        if (expiry != 0 && expiry <= now) {
            spend(tickets, ENTRY_AT(node), CUSHARE_TICKET_EXPIRED);
        } else if (expiry != 0) {
            next = next ? cs_min(next, expiry) : expiry;
        }
    }
    expire_at(tickets, next);
    cs_sharing_unlock(tickets->sharing);
}

cushare_status cs_tickets_add(cs_tickets *tickets, const cs_ticket *ticket,
                              const cs_ticket_target *target) {
    if (tickets->live_count == CUSHARE_MAX_TICKETS && !target->is_name) {
        return cs_fail(CUSHARE_LIMIT,
                       "%d tickets are outstanding, which is the limit; open or revoke some, or "
                       "give them a time to live",
                       CUSHARE_MAX_TICKETS);
    }
    ticket_entry **link = link_to(tickets, ticket);
    if (*link) {
        return cs_fail(CUSHARE_PROTOCOL, "the same ticket was deposited twice");
    }
    ticket_entry *entry = *link = malloc(sizeof *entry);
    if (!entry) {
        return cs_fail_memory();
    }
    *entry = (ticket_entry){.ticket = *ticket, .target = *target};
    cs_range_ref(target->range)->is_shared = true;
    cs_list_append(&tickets->live, &entry->node);
    count(tickets, entry, 1);
    expire_at(tickets, ticket->expires_unix_ms);
    return CUSHARE_OK;
}

/* Finds a ticket that is not spent, or says what became of it. */
static cushare_status find(cs_tickets *tickets, const cs_ticket *ticket, ticket_entry **entry) {
    CS_TRY(cs_ticket_check_expiry(ticket));
    *entry = *link_to(tickets, ticket);
    if (!*entry) {
        return cs_ticket_fail_forgotten(ticket);
    }
    if (memcmp(&(*entry)->ticket, ticket, sizeof *ticket) != 0) {
        return cs_fail(CUSHARE_TICKET_INVALID,
                       "the ticket has been altered: its issuer wrote another");
    }
    return (*entry)->state == CUSHARE_OK ? CUSHARE_OK : cs_ticket_fail((*entry)->state);
}

cushare_status cs_tickets_revoke(cs_tickets *tickets, const cs_ticket *ticket) {
    ticket_entry *entry = NULL;
    CS_TRY(find(tickets, ticket, &entry));
    bool is_used = entry->opening && entry->opening->cannot_fail;
    spend(tickets, entry, is_used ? CUSHARE_TICKET_USED : CUSHARE_TICKET_REVOKED);
    return is_used ? cs_ticket_fail(CUSHARE_TICKET_USED) : CUSHARE_OK;
}

void cs_tickets_revoke_group(cs_tickets *tickets, uint64_t group) {
    CS_LIST_EACH(node, &tickets->live) {
        if (ENTRY_AT(node)->target.group == group) {
            spend(tickets, ENTRY_AT(node), CUSHARE_TICKET_REVOKED);
        }
    }
}

/* == Opens == */

cushare_status cs_opening_begin(cs_tickets *tickets, const cs_ticket *ticket, cs_remote *remote,
                                uint64_t number, cs_opening **opening) {
    ticket_entry *entry = NULL;
    *opening = NULL;
    CS_TRY(find(tickets, ticket, &entry));
    if (entry->opening) {
        return CUSHARE_OK;
    }
    cs_opening *made = *opening = malloc(sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    *made = (cs_opening){.tickets = tickets,
                         .range = cs_range_ref(entry->target.range),
                         .remote = remote,
                         .number = number};
    cs_list_append(&tickets->openings, &made->node);
    if (!(ticket->flags & CUSHARE_TICKET_MULTIPLE_USE)) {
        set_opening(entry, made);
        made->entry = entry;
    }
    return CUSHARE_OK;
}

cs_range *cs_opening_range(const cs_opening *opening) {
    return opening->range;
}

void cs_opening_cannot_fail(cs_opening *opening) {
    opening->cannot_fail = true;
}

cs_opening *cs_opening_find(const cs_tickets *tickets, const cs_remote *remote, uint64_t number) {
    CS_LIST_EACH(node, &tickets->openings) {
        if (OPENING_AT(node)->remote == remote && OPENING_AT(node)->number == number) {
            return OPENING_AT(node);
        }
    }
    return NULL;
}

void cs_opening_end(cs_opening *opening, bool was_opened) {
    if (opening->entry && was_opened) {
        spend(opening->tickets, opening->entry, CUSHARE_TICKET_USED);
    } else if (opening->entry) {
        set_opening(opening->entry, NULL);
    }
    cs_list_remove(&opening->node);
    cs_range_unref(opening->range);
    free(opening);
}

void cs_openings_end(cs_tickets *tickets, const cs_remote *remote) {
    CS_LIST_EACH(node, &tickets->openings) {
        if (OPENING_AT(node)->remote == remote) {
            cs_opening_end(OPENING_AT(node), OPENING_AT(node)->cannot_fail);
        }
    }
}

/* == Reports == */

size_t cs_tickets_count_durable(const cs_tickets *tickets, uint64_t *changed_at) {
    *changed_at = tickets->durable_changed_at;
    return tickets->durable_count;
}

static void list_ticket(cs_listing *listing, cs_kept_buffer *held, const ticket_entry *entry,
                        bool is_first) {
    const cs_range *range = entry->target.range;
    if (is_first) {
        listing->bytes += range->info.bytes;
        if (listing->buffers++ < CS_MOST_LISTED_BUFFERS) {
            held[listing->buffers - 1] = (cs_kept_buffer){range->info.id, range->info.bytes, 1,
                                                          entry->ticket.expires_unix_ms};
            listing->held = (cs_blob){held, listing->buffers * sizeof *held};
        }
        return;
    }
    for (size_t i = 0; i < cs_min(listing->buffers, CS_MOST_LISTED_BUFFERS); i++) {
        cs_kept_buffer *kept = &held[i];
        if (kept->id == range->info.id) {
            bool expires = kept->expires_unix_ms != 0 && entry->ticket.expires_unix_ms != 0;
            kept->expires_unix_ms =
                expires ? cs_max(kept->expires_unix_ms, entry->ticket.expires_unix_ms) : 0;
            kept->tickets++;
        }
    }
}

void cs_tickets_list_durable(cs_tickets *tickets, cs_listing *listing, cs_kept_buffer *held) {
    tickets->listings++;
    CS_LIST_EACH(node, &tickets->live) {
        const ticket_entry *entry = ENTRY_AT(node);
        if ((entry->ticket.flags & CUSHARE_TICKET_DURABLE) && !entry->target.is_name) {
            list_ticket(listing, held, entry, entry->target.range->listed_in != tickets->listings);
            entry->target.range->listed_in = tickets->listings;
        }
    }
}

/* == The table == */

cushare_status cs_tickets_create(cs_sharing *sharing, cs_tickets **tickets) {
    cs_tickets *made = *tickets = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    made->sharing = sharing;
    cs_list_init(&made->live);
    cs_list_init(&made->spent);
    cs_list_init(&made->openings);
    cs_job_init(&made->expiry_job, expire);
    return CUSHARE_OK;
}

void cs_tickets_clear(cs_tickets *tickets) {
    cs_worker_cancel(tickets->sharing->context->setup, &tickets->expiry_job);
    CS_LIST_EACH(node, &tickets->openings) {
        cs_opening_end(OPENING_AT(node), false);
    }
    CS_LIST_EACH(node, &tickets->live) {
        spend(tickets, ENTRY_AT(node), CUSHARE_TICKET_REVOKED);
    }
    forget_spent(tickets, 0);
}

void cs_tickets_destroy(cs_tickets *tickets) {
    CS_ASSERT(!tickets || (cs_list_is_empty(&tickets->live) && tickets->spent_count == 0));
    free(tickets);
}
