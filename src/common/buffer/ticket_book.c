#include "buffer/ticket_book.h"
#include "buffer/holding.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_SPENT = 1024 };

#define STUB_AT(list_node) CS_CONTAINER(list_node, cs_stub, node)

void cs_book_init(cs_ticket_book *book) {
    memset(book, 0, sizeof *book);
    cs_list_init(&book->live);
    cs_list_init(&book->reserved);
    cs_list_init(&book->spent);
    cs_list_init(&book->deposits);
}

/* The link that points, or would point, at the ticket's stub. */
static cs_stub **place_of(cs_ticket_book *book, const cs_ticket *ticket) {
    cs_stub **place = &book->buckets[cs_hash(ticket->secret, CS_SECRET_BYTES) % CS_BOOK_BUCKETS];
    while (*place && memcmp((*place)->ticket.secret, ticket->secret, CS_SECRET_BYTES) != 0) {
        place = &(*place)->next_in_bucket;
    }
    return place;
}

static void move_to(cs_list *list, cs_stub *stub) {
    cs_list_remove(&stub->node);
    cs_list_append(list, &stub->node);
}

static void forget_spent(cs_ticket_book *book, size_t kept) {
    while (book->spent_count > kept) {
        cs_stub *stub = STUB_AT(cs_list_pop(&book->spent));
        *place_of(book, &stub->ticket) = stub->next_in_bucket;
        book->spent_count--;
        free(stub);
    }
}

void cs_book_spend(cs_ticket_book *book, cs_stub *stub, cushare_status fate) {
    if (stub->holding) {
        cs_holding_release_locked(stub->holding);
    }
    if (stub->deposit && --stub->deposit->tickets == 0) {
        cs_list_remove(&stub->deposit->node);
        cs_message_free(&stub->deposit->grant);
        free(stub->deposit);
        book->no_deposit_since = cushare_now_ns();
    }
    stub->holding = NULL;
    stub->deposit = NULL;
    stub->reserved_by = NULL;
    stub->fate = fate;
    move_to(&book->spent, stub);
    book->live_count--;
    book->spent_count++;
    forget_spent(book, MOST_SPENT);
}

void cs_book_clear(cs_ticket_book *book) {
    while (book->live_count > 0) {
        cs_list *list = cs_list_is_empty(&book->live) ? &book->reserved : &book->live;
        cs_book_spend(book, STUB_AT(list->next), CUSHARE_TICKET_REVOKED);
    }
    forget_spent(book, 0);
}

static cushare_status add(cs_ticket_book *book, const cs_ticket *ticket, cs_stub **stub) {
    if (book->live_count == CUSHARE_MAX_TICKETS) {
        return cs_fail(
            CUSHARE_LIMIT,
            "%d tickets are outstanding, which is the limit; open or revoke some, or give "
            "them a time to live",
            CUSHARE_MAX_TICKETS);
    }
    cs_stub **place = place_of(book, ticket);
    if (*place) {
        return cs_fail(CUSHARE_PROTOCOL, "the same ticket was deposited twice");
    }
    *stub = calloc(1, sizeof **stub);
    if (!*stub) {
        return cs_fail_memory();
    }
    (*stub)->ticket = *ticket;
    *place = *stub;
    cs_list_append(&book->live, &(*stub)->node);
    book->live_count++;
    return CUSHARE_OK;
}

cushare_status cs_book_issue(cs_ticket_book *book, const cs_ticket *ticket, cs_holding *holding) {
    cs_stub *stub = NULL;
    CS_TRY(add(book, ticket, &stub));
    stub->holding = cs_holding_ref(holding);
    return CUSHARE_OK;
}

/* All tickets for one buffer share one set of handles. */
static cs_deposit *deposit_for(cs_ticket_book *book, uint64_t buffer_id) {
    CS_LIST_EACH(node, &book->deposits) {
        if (CS_CONTAINER(node, cs_deposit, node)->buffer_id == buffer_id) {
            return CS_CONTAINER(node, cs_deposit, node);
        }
    }
    cs_deposit *deposit = calloc(1, sizeof *deposit);
    if (deposit) {
        deposit->buffer_id = buffer_id;
        cs_list_append(&book->deposits, &deposit->node);
    }
    return deposit;
}

cushare_status cs_book_deposit(cs_ticket_book *book, const cs_ticket *ticket, cs_message *grant) {
    cs_stub *stub = NULL;
    CS_TRY(add(book, ticket, &stub));
    stub->deposit = deposit_for(book, ticket->buffer_id);
    if (!stub->deposit) {
        cs_book_spend(book, stub, CUSHARE_TICKET_REVOKED);
        return cs_fail_memory();
    }
    cs_message *kept = &stub->deposit->grant;
    bool adds_a_copy =
        cs_message_has(grant, "mirror.kind") &&
        (!cs_message_has(kept, "mirror.kind") || cs_message_number(grant, "snapshot", 1));
    if (stub->deposit->tickets++ == 0 || adds_a_copy) {
        cs_message_free(kept);
        cs_message_move(kept, grant);
        /* It is a secret, and the grant goes to the holders of other tickets too. */
        cs_message_put_text(kept, "ticket", "");
    }
    return CUSHARE_OK;
}

cushare_status cs_book_find(cs_ticket_book *book, const cs_ticket *ticket, cs_stub **stub) {
    CS_TRY(cs_ticket_check_expiry(ticket));
    *stub = *place_of(book, ticket);
    if (!*stub) {
        return cs_ticket_fail_forgotten(ticket);
    }
    if (memcmp(&(*stub)->ticket, ticket, sizeof *ticket) != 0) {
        return cs_fail(CUSHARE_TICKET_INVALID,
                       "the ticket has been altered: its issuer wrote another");
    }
    return (*stub)->fate == CUSHARE_OK ? CUSHARE_OK : cs_ticket_fail((*stub)->fate);
}

void cs_book_reserve(cs_ticket_book *book, cs_stub *stub, const cs_link *link) {
    stub->reserved_by = link;
    move_to(&book->reserved, stub);
}

void cs_book_settle(cs_ticket_book *book, const cs_link *link, bool was_opened) {
    CS_LIST_EACH(node, &book->reserved) {
        cs_stub *stub = STUB_AT(node);
        if (stub->reserved_by == link && was_opened) {
            cs_book_spend(book, stub, CUSHARE_TICKET_USED);
        } else if (stub->reserved_by == link) {
            stub->reserved_by = NULL;
            move_to(&book->live, stub);
        }
    }
}

static uint64_t expire_among(cs_ticket_book *book, cs_list *list, uint64_t now) {
    uint64_t next = UINT64_MAX;
    CS_LIST_EACH(node, list) {
        uint64_t expiry = STUB_AT(node)->ticket.expires_unix_ms;
        if (expiry != 0 && expiry <= now) {
            cs_book_spend(book, STUB_AT(node), CUSHARE_TICKET_EXPIRED);
        } else if (expiry != 0) {
            next = cs_min(next, expiry);
        }
    }
    return next;
}

uint64_t cs_book_expire(cs_ticket_book *book) {
    uint64_t now = cs_unix_ms();
    uint64_t next =
        cs_min(expire_among(book, &book->live, now), expire_among(book, &book->reserved, now));
    return next == UINT64_MAX ? 0 : next;
}
