/* The table owns its entries and deposits, under the registry's lock. Each entry is in one bucket
 * and in the list for its state: live, reserved or spent. Until it is spent it holds either
 * something shareable or a share of a deposit. */
#include "registry/ticket_table.h"
#include "wire/keeper_listing.h"
#include "wire/messages.h"

#include <stdlib.h>
#include <string.h>

enum { BUCKETS = 1024, MOST_SPENT = 1024 };

/* An export that a keeper was given: the handles in it keep the buffer alive. */
typedef struct deposit {
    cs_list node;
    uint64_t buffer_id;
    uint32_t tickets;
    uint64_t bytes;
    uint64_t expires_unix_ms; /* of the last of its tickets; 0 for never */
    cs_message export;
} deposit;

typedef struct ticket_entry {
    cs_list node;
    struct ticket_entry *next_in_bucket;
    cs_ticket ticket;
    cushare_status state; /* CUSHARE_OK until it is spent */
    uint64_t group;
    cs_shareable *shareable;    /* for an ordinary ticket */
    deposit *deposit;           /* for a durable one */
    const cs_link *reserved_by; /* an open is under way, and may yet fail */
} ticket_entry;

struct cs_ticket_table {
    ticket_entry *buckets[BUCKETS];
    cs_list live;
    cs_list reserved;
    cs_list spent; /* the most recent, to say what became of them */
    cs_list deposits;
    size_t live_count; /* with the reserved */
    size_t spent_count;
    uint64_t no_deposit_since;
};

#define ENTRY_AT(list_node) CS_CONTAINER(list_node, ticket_entry, node)

cushare_status cs_tickets_create(cs_ticket_table **table) {
    cs_ticket_table *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    cs_list_init(&made->live);
    cs_list_init(&made->reserved);
    cs_list_init(&made->spent);
    cs_list_init(&made->deposits);
    *table = made;
    return CUSHARE_OK;
}

void cs_tickets_destroy(cs_ticket_table *table) {
    CS_ASSERT(!table ||
              (table->live_count + table->spent_count == 0 && cs_list_is_empty(&table->deposits)));
    free(table);
}

/* The pointer that leads, or would lead, to the ticket's entry. */
static ticket_entry **place_of(cs_ticket_table *table, const cs_ticket *ticket) {
    ticket_entry **place = &table->buckets[cs_hash(ticket->secret, CS_SECRET_BYTES) % BUCKETS];
    while (*place && memcmp((*place)->ticket.secret, ticket->secret, CS_SECRET_BYTES) != 0) {
        place = &(*place)->next_in_bucket;
    }
    return place;
}

static void move_to(cs_list *list, ticket_entry *entry) {
    cs_list_remove(&entry->node);
    cs_list_append(list, &entry->node);
}

static void forget_spent(cs_ticket_table *table, size_t kept) {
    while (table->spent_count > kept) {
        ticket_entry *entry = ENTRY_AT(cs_list_pop(&table->spent));
        *place_of(table, &entry->ticket) = entry->next_in_bucket;
        table->spent_count--;
        free(entry);
    }
}

static void spend(cs_ticket_table *table, ticket_entry *entry, cushare_status state) {
    CS_ASSERT(entry->state == CUSHARE_OK);
    if (entry->shareable) {
        entry->shareable->kind->remove_ticket(entry->shareable);
    }
    if (entry->deposit && --entry->deposit->tickets == 0) {
        cs_list_remove(&entry->deposit->node);
        cs_message_free(&entry->deposit->export);
        free(entry->deposit);
        table->no_deposit_since = cushare_now_ns();
    }
    entry->shareable = NULL;
    entry->deposit = NULL;
    entry->reserved_by = NULL;
    entry->state = state;
    move_to(&table->spent, entry);
    table->live_count--;
    table->spent_count++;
    forget_spent(table, MOST_SPENT);
}

void cs_tickets_clear(cs_ticket_table *table) {
    while (table->live_count > 0) {
        cs_list *list = cs_list_is_empty(&table->live) ? &table->reserved : &table->live;
        spend(table, ENTRY_AT(list->next), CUSHARE_TICKET_REVOKED);
    }
    forget_spent(table, 0);
}

static cushare_status add(cs_ticket_table *table, const cs_ticket *ticket, ticket_entry **entry) {
    if (table->live_count == CUSHARE_MAX_TICKETS) {
        return cs_fail(CUSHARE_LIMIT,
                       "%d tickets are outstanding, which is the limit; open or revoke some, or "
                       "give them a time to live",
                       CUSHARE_MAX_TICKETS);
    }
    ticket_entry **place = place_of(table, ticket);
    if (*place) {
        return cs_fail(CUSHARE_PROTOCOL, "the same ticket was deposited twice");
    }
    *entry = calloc(1, sizeof **entry);
    if (!*entry) {
        return cs_fail_memory();
    }
    (*entry)->ticket = *ticket;
    *place = *entry;
    cs_list_append(&table->live, &(*entry)->node);
    table->live_count++;
    return CUSHARE_OK;
}

cushare_status cs_tickets_issue(cs_ticket_table *table, const cs_ticket *ticket,
                                cs_shareable *shareable) {
    ticket_entry *entry = NULL;
    CS_TRY(add(table, ticket, &entry));
    entry->shareable = shareable;
    shareable->kind->add_ticket(shareable);
    return CUSHARE_OK;
}

/* All tickets for one buffer share one set of handles. */
static deposit *deposit_for(cs_ticket_table *table, uint64_t buffer_id) {
    CS_LIST_EACH(node, &table->deposits) {
        if (CS_CONTAINER(node, deposit, node)->buffer_id == buffer_id) {
            return CS_CONTAINER(node, deposit, node);
        }
    }
    deposit *made = calloc(1, sizeof *made);
    if (made) {
        made->buffer_id = buffer_id;
        cs_list_append(&table->deposits, &made->node);
    }
    return made;
}

cushare_status cs_tickets_deposit(cs_ticket_table *table, const cs_ticket *ticket,
                                  cs_message *export) {
    ticket_entry *entry = NULL;
    CS_TRY(add(table, ticket, &entry));
    entry->deposit = deposit_for(table, ticket->buffer_id);
    if (!entry->deposit) {
        spend(table, entry, CUSHARE_TICKET_REVOKED);
        return cs_fail_memory();
    }
    entry->group = cs_message_number(export, "group", UINT64_MAX);
    uint64_t *expiry = &entry->deposit->expires_unix_ms;
    bool expires = ticket->expires_unix_ms != 0 && (*expiry != 0 || entry->deposit->tickets == 0);
    *expiry = expires ? cs_max(*expiry, ticket->expires_unix_ms) : 0;
    entry->deposit->bytes = cs_message_number(export, "bytes", CUSHARE_MAX_BYTES);
    cs_message *kept = &entry->deposit->export;
    bool adds_a_copy =
        cs_message_has(export, "mirror.kind") &&
        (!cs_message_has(kept, "mirror.kind") || cs_message_number(export, "snapshot", 1));
    if (entry->deposit->tickets++ == 0 || adds_a_copy) {
        cs_message_free(kept);
        cs_message_move(kept, export);
        /* It is a secret, and the export goes to the holders of other tickets too. */
        cs_message_put_text(kept, "ticket", "");
    }
    return CUSHARE_OK;
}

/* Finds a ticket that is not spent, or says what became of it. */
static cushare_status find(cs_ticket_table *table, const cs_ticket *ticket, ticket_entry **entry) {
    CS_TRY(cs_ticket_check_expiry(ticket));
    *entry = *place_of(table, ticket);
    if (!*entry) {
        return cs_ticket_fail_forgotten(ticket);
    }
    if (memcmp(&(*entry)->ticket, ticket, sizeof *ticket) != 0) {
        return cs_fail(CUSHARE_TICKET_INVALID,
                       "the ticket has been altered: its issuer wrote another");
    }
    return (*entry)->state == CUSHARE_OK ? CUSHARE_OK : cs_ticket_fail((*entry)->state);
}

static cushare_status find_unreserved(cs_ticket_table *table, const cs_ticket *ticket,
                                      ticket_entry **entry) {
    CS_TRY(find(table, ticket, entry));
    CS_ASSERT(*entry && ((*entry)->shareable || (*entry)->deposit));
    return (*entry)->reserved_by ? cs_ticket_fail(CUSHARE_TICKET_USED) : CUSHARE_OK;
}

cushare_status cs_tickets_use(cs_ticket_table *table, const cs_ticket *ticket, cs_ticket_use use,
                              void *argument) {
    ticket_entry *entry = NULL;
    CS_TRY(find_unreserved(table, ticket, &entry));
    CS_TRY(use(entry->shareable, argument));
    if (!(ticket->flags & CUSHARE_TICKET_MULTIPLE_USE)) {
        spend(table, entry, CUSHARE_TICKET_USED);
    }
    return CUSHARE_OK;
}

cushare_status cs_tickets_redeem(cs_ticket_table *table, const cs_ticket *ticket, cs_link *link,
                                 cs_message *request) {
    ticket_entry *entry = NULL;
    CS_TRY(find_unreserved(table, ticket, &entry));
    if (entry->shareable) {
        CS_TRY(
            cs_capabilities_check(entry->shareable->kind->required, cs_capabilities_take(request)));
    }
    cs_message reply;
    if (cs_message_number(request, "has_buffer", 1)) {
        cs_message_begin(&reply, "grant");
    } else if (entry->deposit) {
        cs_message_begin_copy(&reply, "grant", &entry->deposit->export);
    } else {
        entry->shareable->kind->begin_export(entry->shareable, &reply);
    }
    if (cs_link_send(link, &reply) == CUSHARE_OK &&
        !(ticket->flags & CUSHARE_TICKET_MULTIPLE_USE)) {
        entry->reserved_by = link;
        move_to(&table->reserved, entry);
    }
    return CUSHARE_OK;
}

void cs_tickets_settle(cs_ticket_table *table, const cs_link *link, bool was_opened) {
    CS_LIST_EACH(node, &table->reserved) {
        ticket_entry *entry = ENTRY_AT(node);
        if (entry->reserved_by == link && was_opened) {
            spend(table, entry, CUSHARE_TICKET_USED);
        } else if (entry->reserved_by == link) {
            entry->reserved_by = NULL;
            move_to(&table->live, entry);
        }
    }
}

cushare_status cs_tickets_revoke(cs_ticket_table *table, const cs_ticket *ticket) {
    ticket_entry *entry = NULL;
    CS_TRY(find(table, ticket, &entry));
    spend(table, entry, CUSHARE_TICKET_REVOKED);
    return CUSHARE_OK;
}

void cs_tickets_revoke_group(cs_ticket_table *table, uint64_t group) {
    CS_LIST_EACH(node, &table->live) {
        if (ENTRY_AT(node)->group == group) {
            spend(table, ENTRY_AT(node), CUSHARE_TICKET_REVOKED);
        }
    }
}

void cs_tickets_describe_deposits(const cs_ticket_table *table, cs_message *message) {
    cs_keeper_listing listing = {0};
    CS_LIST_EACH(node, &table->deposits) {
        const deposit *held = CS_CONTAINER(node, deposit, node);
        if (listing.buffers < CS_MOST_LISTED_BUFFERS) {
            listing.held[listing.buffers] = (cs_kept_buffer){held->buffer_id, held->bytes,
                                                             held->tickets, held->expires_unix_ms};
        }
        listing.buffers++;
        listing.bytes += held->bytes;
    }
    cs_keeper_listing_put(message, &listing);
}

static uint64_t expire_among(cs_ticket_table *table, cs_list *list, uint64_t now) {
    uint64_t next = UINT64_MAX;
    CS_LIST_EACH(node, list) {
        uint64_t expiry = ENTRY_AT(node)->ticket.expires_unix_ms;
        if (expiry != 0 && expiry <= now) {
            spend(table, ENTRY_AT(node), CUSHARE_TICKET_EXPIRED);
        } else if (expiry != 0) {
            next = cs_min(next, expiry);
        }
    }
    return next;
}

uint64_t cs_tickets_expire(cs_ticket_table *table) {
    uint64_t now = cs_unix_ms();
    uint64_t next =
        cs_min(expire_among(table, &table->live, now), expire_among(table, &table->reserved, now));
    return next == UINT64_MAX ? 0 : next;
}

uint64_t cs_tickets_idle_since(const cs_ticket_table *table) {
    return cs_list_is_empty(&table->deposits) ? table->no_deposit_since : CS_NEVER;
}
