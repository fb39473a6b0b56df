/* What the two ends of a connection tell each other, and its form in messages. */
#ifndef CS_TERMS_H
#define CS_TERMS_H

#include "ring/ring.h"
#include "session/link.h"
#include "transport/choice.h"

/* An owner, as it introduces itself. */
typedef struct cs_origin {
    uint64_t id;   /* a channel's epoch, or a buffer's id */
    uint64_t desk; /* where a buffer's owner takes new holders */
    uint64_t process_id;
    uint64_t cuda_context;
    uint64_t bytes;       /* a buffer's */
    uint32_t notes_bytes; /* likewise */
    cs_policy policy;
    cs_cu_uuid uuid;
    cs_handle page;
} cs_origin;

void cs_origin_put(cs_message *message, const cs_origin *origin);
void cs_origin_take(cs_message *message, cs_origin *origin);

/* One generation of a ring's memory. A received offer owns its sources' handles. */
typedef struct cs_offer {
    uint32_t generation;
    uint32_t slots;
    uint64_t stride;
    uint64_t notes_stride;
    cs_memory_handle data;
    cs_memory_handle witness; /* stands trial for an alias */
    cs_memory_handle notes;
    cs_memory_handle mirror;
    bool mirror_is_snapshot; /* a holder's whole copy of a frozen buffer, unknown to the page */
    cs_reasons reasons;
} cs_offer;

void cs_offer_init(cs_offer *offer);
void cs_offer_put(cs_message *message, const cs_offer *offer);
void cs_offer_take(cs_message *message, cs_offer *offer);
void cs_offer_free(cs_offer *offer);

/* The outcome of a trial. */
typedef struct cs_choice {
    uint32_t generation;
    cushare_transport transport;
    bool is_unpinned;
    cs_reasons reasons;
} cs_choice;

void cs_choice_put(cs_message *message, const cs_choice *choice);
void cs_choice_take(cs_message *message, cs_choice *choice);

/* What each end knows of the other. Under the endpoint's lock. */
typedef struct cs_contact {
    cs_link *link;             /* NULL for a frozen buffer */
    const cs_signals *signals; /* in its page */
    cs_handle doorbell;
    uint32_t answered_arming;
    uint64_t id;
    cs_choice choice; /* for the newest generation */
    uint32_t downgrades;
    uint64_t pinged_at; /* 0 once it has answered */
} cs_contact;

/* After cs_bell_prepare(). */
static inline void cs_contact_ring(cs_contact *contact) {
    if (contact->doorbell != CS_NO_HANDLE &&
        cs_bell_is_due(contact->signals, &contact->answered_arming)) {
        cs_os_doorbell_ring(contact->doorbell);
    }
}

cushare_status cs_contact_take_doorbell(cs_contact *contact, cs_message *message);
/* Records and logs a choice. `is_open` says that frames may have used an earlier one. */
void cs_contact_choose(cs_contact *contact, cushare_context *context, const cs_choice *choice,
                       bool is_open);
/* A ping makes the peer look at its CUDA context, and shows whether it is running. */
void cs_contact_ping(cs_contact *contact);
bool cs_contact_is_silent(const cs_contact *contact);
/* `known` has the fields that the contact does not: peer_status (if not OK), held and dropped. */
cushare_status cs_contact_report(const cs_contact *contact, cushare_connection *known,
                                 cushare_connection *given);

/* Limits enquiries to ten a second. */
bool cs_enquiry_is_due(uint64_t *last);
/* Checks this side's own CUDA context, from any thread. */
cushare_status cs_own_health(const cushare_context *context);

#endif
