/* One generation of an owner's ring, as a reader reaches it. Making one is the reader's half of
 * the trial. It needs the CUDA context to be current, and may take a while. */
#ifndef CS_VIEW_H
#define CS_VIEW_H

#include "session/terms.h"

typedef struct cs_view {
    cs_list node;
    cs_offer offer;
    cs_choice choice;
    cs_region *shared; /* the owner's memory, or its mirror */
    cs_region *copy;   /* on `staged`, this side's device memory */
    cs_region *witness;
    cs_region *notes;
    bool reads_mirror;
    bool needs_mirror;  /* nothing better worked, and the offer had none */
    bool import_failed; /* on the owner's own GPU, which counts against the kind */
    bool is_usable;
    uint32_t uses;
} cs_view;

/* Who is importing what. */
typedef struct cs_importer {
    cushare_context *context;
    const cs_origin *origin;
    cs_policy policy;
    bool is_own;        /* the owner's own context */
    bool is_in_process; /* the owner's process */
    bool is_frozen;     /* the owner has gone */
} cs_importer;

/* Takes the offer from a message. */
cushare_status cs_view_create(cs_message *message, cs_view **view);
void cs_view_free(cs_view *view);

/* Tries, best first, each transport that has no reason against it yet. It can succeed with
 * `needs_mirror` set; put the mirror in the offer, and call it again. */
cushare_status cs_view_import(cs_view *view, const cs_importer *importer);
/* Writes a nonce for the owner to find, if the memory is shared directly. */
cushare_status cs_view_answer(const cs_view *view, uint32_t cell, cs_message *imported);
/* Undoes the import, and holds `reason` against its transport. */
void cs_view_distrust(cs_view *view, const char *reason);
/* Closes the handles, which only a buffer needs for sharing onward. */
void cs_view_drop_handles(cs_view *view);

static inline char *cs_view_slot_data(const cs_view *view, uint32_t slot) {
    return cs_region_data(view->copy ? view->copy : view->shared) + slot * view->offer.stride;
}

#endif
