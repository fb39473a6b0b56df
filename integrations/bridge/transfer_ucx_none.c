/* Takes the place of transfer_ucx.c in a build without UCX. */
#include "transfer.h"

cushare_status transfer_check_ucx(void) {
    return tool_fail(
        CUSHARE_NO_TRANSPORT,
        "this cushare-bridge was built without UCX; leave out --trusted-network, or build "
        "it where UCX 1.13 or later is installed");
}

cushare_status transfer_open_ucx(const bridge_options *options, connection *link, bool is_puller,
                                 transfer **self) {
    (void)options;
    (void)link;
    (void)is_puller;
    *self = NULL;
    return transfer_check_ucx();
}
