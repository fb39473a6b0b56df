#include "pattern/picker.h"

cs_progress cs_picker_finish(cs_waiter *waiter, cs_owner_state owner, bool is_whole) {
    if (owner.status == CUSHARE_PEER_FAULT) {
        return cs_waiter_end(waiter, cs_fail(CUSHARE_PEER_FAULT,
                                             "the writer lives, but its CUDA context has failed; "
                                             "close this reader, and restart the writer"));
    }
    if (owner.status == CUSHARE_END && is_whole) {
        return cs_waiter_end(waiter, cs_fail(CUSHARE_END, "the writer has closed the channel"));
    }
    return cs_waiter_end(waiter,
                         cs_fail(CUSHARE_PEER_LOST,
                                 "the writer died, aborted or exited without closing; close this "
                                 "reader, or open it with `follow` to wait for the next writer"));
}
