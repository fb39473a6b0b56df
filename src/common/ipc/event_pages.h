/* The pages of a context's interprocess events: ranges of shared host memory, which streams write
 * and wait on. No stream may be left waiting, so a watchdog finishes the records of those who have
 * died. The watchdog never calls the driver, which a stuck stream could block. */
#ifndef CS_EVENT_PAGES_H
#define CS_EVENT_PAGES_H

#include "runtime/fences.h"
#include "wire/event_page.h"
#include "wire/ticket.h"

typedef struct cs_event_pages cs_event_pages;

/* One event's page, as this process holds it. */
typedef struct cs_held_page {
    cs_event_page *page;
    cs_fences *fences;
    uint64_t own_id; /* what this process writes as `claimer` and `recorder` */
    struct cs_event_area *area;
    cushare_buffer *buffer;
    bool is_issuer; /* of the handle */
    char handle[CS_TICKET_HANDLE_BYTES];
} cs_held_page;

/* `warn`, which may be NULL, hears of each lost record. */
cushare_status cs_event_pages_create(cushare_context *on_device, void (*warn)(const char *text),
                                     cs_event_pages **pages);
/* Once all pages are closed, and no stream has work left. Takes NULL. */
void cs_event_pages_destroy(cs_event_pages *pages);

/* Opens a handle, or with NULL makes a page and its handle. The CUDA context must be current. */
cushare_status cs_event_page_hold(cs_event_pages *pages, const char *handle, cs_held_page *held);
/* Streams may still have work on the page. With `keeps_handle` its handle opens a while longer. */
void cs_event_page_close(cs_held_page *held, bool keeps_handle);
/* Has the watchdog look at the page until all its records are finished. */
void cs_event_page_watch(const cs_held_page *held);

#endif
