/* The tickets that one desk honours, each with what it keeps alive. Under the desk's lock. */
#ifndef CS_TICKET_BOOK_H
#define CS_TICKET_BOOK_H

#include "session/link.h"
#include "wire/ticket.h"

#define CS_BOOK_BUCKETS 1024

struct cs_holding;

/* A grant that a keeper was given: the handles in it keep the buffer alive. */
typedef struct cs_deposit {
    cs_list node;
    uint64_t buffer_id;
    uint32_t tickets;
    cs_message grant;
} cs_deposit;

typedef struct cs_stub {
    cs_list node; /* among the live, the reserved or the spent */
    struct cs_stub *next_in_bucket;
    cs_ticket ticket;
    cushare_status fate;        /* CUSHARE_OK until it is spent */
    struct cs_holding *holding; /* for an ordinary ticket */
    cs_deposit *deposit;        /* for a durable one */
    const cs_link *reserved_by; /* an open is under way, and may yet fail */
} cs_stub;

typedef struct cs_ticket_book {
    cs_stub *buckets[CS_BOOK_BUCKETS];
    cs_list live;
    cs_list reserved;
    cs_list spent; /* the most recent, to say what became of them */
    cs_list deposits;
    size_t live_count;
    size_t spent_count;
    uint64_t no_deposit_since;
} cs_ticket_book;

void cs_book_init(cs_ticket_book *book);
void cs_book_clear(cs_ticket_book *book);

/* Takes a reference on the holding. */
cushare_status cs_book_issue(cs_ticket_book *book, const cs_ticket *ticket,
                             struct cs_holding *holding);
/* May take the grant out of the message. */
cushare_status cs_book_deposit(cs_ticket_book *book, const cs_ticket *ticket, cs_message *grant);
/* Finds a ticket that is not spent, or says what became of it. */
cushare_status cs_book_find(cs_ticket_book *book, const cs_ticket *ticket, cs_stub **stub);
void cs_book_spend(cs_ticket_book *book, cs_stub *stub, cushare_status fate);

void cs_book_reserve(cs_ticket_book *book, cs_stub *stub, const cs_link *link);
/* Ends a link's reservations: they are used if `was_opened`, and else good again. */
void cs_book_settle(cs_ticket_book *book, const cs_link *link, bool was_opened);
/* Spends the tickets that have expired, and gives the next expiry, or 0. */
uint64_t cs_book_expire(cs_ticket_book *book);

#endif
