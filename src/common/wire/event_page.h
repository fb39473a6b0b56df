/* What the holders of an interprocess event share. All of them write it.
 *
 * Records on different streams finish in any order, so each unfinished one has a slot to itself.
 * When all are taken, a process uses its last one again, and orders the two writes.
 * A slot's numbers only grow, also when the page is used for another event, so a stream that comes
 * late to its wait or its write does no harm. */
#ifndef CS_EVENT_PAGE_H
#define CS_EVENT_PAGE_H

#include "base/compiler.h"

#define CS_EVENT_SLOTS 15

typedef struct cs_event_slot {
    uint64_t claimer;   /* the directory id of whoever is taking the slot, or 0 */
    uint64_t recorder;  /* the directory id of whoever made record `submitted` */
    uint32_t submitted; /* the slot is free while `finished` equals it */
    uint32_t finished;  /* the fence word, which the recorder's stream writes */
    uint32_t lost;      /* a survivor has finished the records up to this for a dead recorder */
    uint32_t spare;     /* for the trial of stream writes */
} cs_event_slot;

typedef struct cs_event_page {
    /* The latest record: its slot plus 1 in the high half, and its number in the low half. It is 0
     * if there is none, or if its stream was idle. */
    uint64_t latest;
    uint64_t unused[3];
    cs_event_slot slots[CS_EVENT_SLOTS];
} cs_event_page;

#endif
