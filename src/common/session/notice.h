/* Tells a peer that a shared page has changed, with at most one message on its way, so that a
 * stopped peer's link never fills. The caller serialises these calls. */
#ifndef CS_NOTICE_H
#define CS_NOTICE_H

#include "session/link.h"

typedef struct cs_notice {
    bool is_unanswered;
    bool is_owed;
} cs_notice;

static inline void cs_notice_send(cs_notice *notice, cs_link *link) {
    notice->is_owed = notice->is_unanswered;
    if (!notice->is_unanswered) {
        notice->is_unanswered = true;
        cs_link_say(link, "changed");
    }
}

/* Does its part for "seen" and "changed". True for the second. */
static inline bool cs_notice_receive(cs_notice *notice, cs_link *link, const cs_message *message) {
    if (cs_message_is(message, "seen")) {
        notice->is_unanswered = false;
        if (notice->is_owed) {
            cs_notice_send(notice, link);
        }
    } else if (cs_message_is(message, "changed")) {
        cs_link_say(link, "seen");
        return true;
    }
    return false;
}

#endif
