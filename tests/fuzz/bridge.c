/* What a peer that has the key can send to cushare-bridge, read as its two sides read it. The
 * input takes the place of the decrypted stream, and comes a few bytes at a time. */
#include "../../integrations/bridge/connection.h"
#include "fuzz.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct tls {
    int socket; /* always readable */
    const uint8_t *data;
    size_t size;
};

cushare_status tls_read(tls *self, void *bytes, size_t count, size_t *done) {
    if (*done < count && self->size == 0) {
        return CUSHARE_PEER_LOST;
    }
    size_t piece = self->size % 61 + 1;
    piece = piece < self->size ? piece : self->size;
    piece = piece < count - *done ? piece : count - *done;
    memcpy((char *)bytes + *done, self->data, piece);
    self->data += piece;
    self->size -= piece;
    *done += piece;
    return *done == count ? CUSHARE_OK : CUSHARE_TIMEOUT;
}

cushare_status tls_write(tls *self, const void *bytes, size_t count, size_t *done) {
    (void)self;
    (void)bytes;
    *done = count;
    return CUSHARE_OK;
}

cushare_status tls_handshake(tls *self) {
    (void)self;
    return CUSHARE_OK;
}

bool tls_flush(tls *self) {
    (void)self;
    return false;
}

int tls_socket(const tls *self) {
    return self->socket;
}

void tls_close(tls *self) {
    close(self->socket);
}

static cushare_status read_message(connection *link, const message *received) {
    cushare_description description = {sizeof description};
    char *storage = NULL;
    char frame[100];
    INVARIANT(received->type > MESSAGE_PING && received->type <= MESSAGE_END &&
              received->body[received->body_bytes] == '\0');
    INVARIANT(message_fail(received) >= CUSHARE_PEER_LOST);
    (void)cushare_description_unpack(received->body, received->body_bytes, received->frame.bytes,
                                     &description, &storage);
    cushare_free(storage);
    return received->type == MESSAGE_DATA ? connection_receive_data(link, frame, sizeof frame)
                                          : CUSHARE_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    int ends[2];
    connection *link = NULL;
    message received;
    INVARIANT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && close(ends[1]) == 0);
    tls stream = {ends[0], data, size};
    INVARIANT(connection_open(&stream, 10000 * MILLISECOND, &link) == CUSHARE_OK);
    cushare_status status = CUSHARE_OK;
    while (status == CUSHARE_OK || status == CUSHARE_TIMEOUT) {
        status = connection_poll(link, &received);
        status = status == CUSHARE_OK ? read_message(link, &received) : status;
    }
    INVARIANT(status >= CUSHARE_PEER_LOST);
    connection_close(link, status);
    return 0;
}
