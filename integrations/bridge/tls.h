/* A TCP connection under TLS 1.3, which the shared key authenticates in both directions. No call
 * blocks: one that would returns CUSHARE_TIMEOUT. One thread at a time may use it. */
#ifndef BRIDGE_TLS_H
#define BRIDGE_TLS_H

#include "key.h"

/* The only one that either side offers. */
#define TLS_CIPHER "TLS_AES_128_GCM_SHA256"

typedef struct tls tls;

/* Takes over the socket, also when it fails. */
cushare_status tls_open(int socket, bool is_server, const shared_key *key, tls **self);
/* Sends nothing, so that a forked process can go on with the connection. Takes NULL. */
void tls_close(tls *self);
int tls_socket(const tls *self);

/* CUSHARE_OK once the other side has proved the key, and CUSHARE_DENIED if it has another. */
cushare_status tls_handshake(tls *self);
/* These add the bytes that they have moved to `*done`, and succeed once that is `count`. */
cushare_status tls_read(tls *self, void *bytes, size_t count, size_t *done);
cushare_status tls_write(tls *self, const void *bytes, size_t count, size_t *done);
/* Sends what writes have buffered. True if some is left, to send when the socket has room. A
 * broken connection is left for a read to report, since the reason may be waiting there. */
bool tls_flush(tls *self);

#endif
