/* What comes over cushare-bridge's control connection, read as its two sides read it. */
#include "../../integrations/ucx/control.h"
#include "fuzz.h"

#include <sys/socket.h>
#include <unistd.h>

static void read_message(const message *received) {
    cushare_description description = {sizeof description};
    char *storage = NULL;
    INVARIANT(received->type > MESSAGE_PING && received->type <= MESSAGE_END &&
              received->body[received->body_bytes] == '\0');
    INVARIANT(message_fail(received) >= CUSHARE_PEER_LOST);
    (void)cushare_description_unpack(received->body, received->body_bytes, received->first,
                                     &description, &storage);
    cushare_free(storage);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    int ends[2];
    control *link = NULL;
    message received;
    INVARIANT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    INVARIANT(write(ends[1], data, size) == (ssize_t)size && close(ends[1]) == 0);
    INVARIANT(control_open(ends[0], 1000 * MILLISECOND, &link) == CUSHARE_OK);
    cushare_status status;
    while ((status = control_poll(link, &received)) == CUSHARE_OK) {
        read_message(&received);
    }
    INVARIANT(status == CUSHARE_PEER_LOST || status == CUSHARE_PROTOCOL);
    control_close(link);
    return 0;
}
