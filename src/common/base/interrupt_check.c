#include "base/interrupt_check.h"
#include "base/numbers.h"

#define ASK_EVERY (50 * CS_MILLISECOND)

typedef struct interrupt_check {
    cushare_interrupt_check check;
    void *user;
    uint64_t due; /* 0 until the first wait */
    bool is_interrupted;
} interrupt_check;

static CS_THREAD_LOCAL interrupt_check current;

void cushare_set_interrupt_check(cushare_interrupt_check check, void *user) {
    current = (interrupt_check){check, user, 0, false};
}

uint64_t cs_interrupt_check_due(uint64_t now) {
    if (!current.check) {
        return CS_NEVER;
    }
    if (current.due == 0) {
        current.due = now + ASK_EVERY;
    }
    return current.due;
}

cushare_status cs_interrupt_check_ask(uint64_t now) {
    if (!current.is_interrupted && now >= cs_interrupt_check_due(now)) {
        /* The check may make calls of its own, and set another check for them. */
        interrupt_check asked = current;
        current.check = NULL;
        asked.is_interrupted = asked.check(asked.user) != 0;
        asked.due = cushare_now_ns() + ASK_EVERY;
        current = asked;
    }
    return current.is_interrupted ? cs_fail(CUSHARE_INTERRUPTED, "interrupted") : CUSHARE_OK;
}
