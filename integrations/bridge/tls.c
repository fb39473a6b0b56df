#include "tls.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The key's identity in the handshake names the version of the messages that follow. */
#define KEY_IDENTITY "cushare-bridge 2"
/* A record has at most 16 KiB, and a system call for each would cost more than the cipher. */
enum { BUFFER_BYTES = 256 << 10 };
/* AES-GCM is safe for about 360 GB under one key, and OpenSSL does not change keys by itself. */
#define RENEW_AFTER_BYTES (UINT64_C(1) << 30)

struct tls {
    int socket;
    SSL *ssl;
    shared_key key;
    uint64_t bytes_under_key;
};

static unsigned copy_key(SSL *ssl, unsigned char *key, unsigned room) {
    const tls *self = SSL_get_app_data(ssl);
    if (room < sizeof self->key) {
        return 0;
    }
    memcpy(key, &self->key, sizeof self->key);
    return sizeof self->key;
}

static unsigned offer_key(SSL *ssl, const char *hint, char *identity, unsigned identity_room,
                          unsigned char *key, unsigned room) {
    (void)hint;
    (void)snprintf(identity, identity_room, KEY_IDENTITY);
    return copy_key(ssl, key, room);
}

static unsigned find_key(SSL *ssl, const char *identity, unsigned char *key, unsigned room) {
    return identity && strcmp(identity, KEY_IDENTITY) == 0 ? copy_key(ssl, key, room) : 0;
}

/* The server has no certificate, the puller trusts none, and no session is kept. So only the key
 * can complete a handshake. */
static SSL_CTX *create_context(void) {
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, TLS_CIPHER) || !SSL_CTX_set_num_tickets(context, 0)) {
        SSL_CTX_free(context);
        return NULL;
    }
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE);
    SSL_CTX_set_psk_client_callback(context, offer_key);
    SSL_CTX_set_psk_server_callback(context, find_key);
    return context;
}

static bool attach_socket(tls *self) {
    const int yes = 1;
    BIO *plain = BIO_new_socket(self->socket, BIO_NOCLOSE);
    BIO *buffered = plain ? BIO_push(BIO_new(BIO_f_buffer()), plain) : NULL;
    SSL_set_bio(self->ssl, buffered, buffered);
    (void)setsockopt(self->socket, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    return buffered != plain && BIO_set_buffer_size(buffered, BUFFER_BYTES) == 1 &&
           BIO_socket_nbio(self->socket, 1) == 1;
}

static const char *describe_error(unsigned long error) {
    const char *reason = ERR_reason_error_string(error);
    return reason ? reason : "OpenSSL gives no reason";
}

cushare_status tls_open(int socket, bool is_server, const shared_key *key, tls **self) {
    static SSL_CTX *context;
    context = context ? context : create_context();
    *self = OPENSSL_malloc(sizeof **self);
    if (!*self) {
        close(socket);
        return tool_fail_memory();
    }
    **self = (tls){socket, context ? SSL_new(context) : NULL, *key};
    if (!(*self)->ssl || !SSL_set_app_data((*self)->ssl, *self) || !attach_socket(*self)) {
        tls_close(*self);
        *self = NULL;
        return tool_fail(CUSHARE_SYSTEM, "cannot start TLS 1.3: %s",
                         describe_error(ERR_get_error()));
    }
    SSL_set_verify((*self)->ssl, is_server ? SSL_VERIFY_NONE : SSL_VERIFY_PEER, NULL);
    (is_server ? SSL_set_accept_state : SSL_set_connect_state)((*self)->ssl);
    return CUSHARE_OK;
}

void tls_close(tls *self) {
    if (self) {
        SSL_free(self->ssl);
        close(self->socket);
        OPENSSL_clear_free(self, sizeof *self);
    }
}

int tls_socket(const tls *self) {
    return self->socket;
}

static cushare_status fail_handshake(unsigned long error) {
    switch (ERR_GET_REASON(error)) {
    case SSL_R_BINDER_DOES_NOT_VERIFY:
    case SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER:
    case SSL_R_TLSV1_ALERT_DECRYPT_ERROR:
        return tool_fail(
            CUSHARE_DENIED,
            "the two sides have different keys; give both the same --key, without which "
            "only the same user is served, and not through a tunnel");
    case SSL_R_DECRYPTION_FAILED_OR_BAD_RECORD_MAC:
    case SSL_R_SSLV3_ALERT_BAD_RECORD_MAC:
        return tool_fail(CUSHARE_PEER_LOST, "the handshake was altered or replayed on its way");
    default:
        return tool_fail(
            CUSHARE_PROTOCOL,
            "the other side is no cushare-bridge, or is of another release (%s); check the "
            "address, and run the same release on both sides",
            describe_error(error));
    }
}

/* Turns the outcome of a call that did not succeed into a status. */
static cushare_status explain(tls *self, int result, bool is_handshake) {
    int cause = errno;
    int kind = SSL_get_error(self->ssl, result);
    if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE) {
        return CUSHARE_TIMEOUT;
    }
    unsigned long error = ERR_get_error();
    ERR_clear_error();
    if (kind != SSL_ERROR_SSL || ERR_GET_REASON(error) == SSL_R_UNEXPECTED_EOF_WHILE_READING) {
        return tool_fail(
            CUSHARE_PEER_LOST, "the link is cut%s: %s", is_handshake ? " during the handshake" : "",
            kind == SSL_ERROR_SYSCALL && cause ? strerror(cause) : "the other side has gone");
    }
    return is_handshake ? fail_handshake(error)
                        : tool_fail(CUSHARE_PEER_LOST,
                                    "the stream was altered or replayed on its way, so the link is "
                                    "given up (%s)",
                                    describe_error(error));
}

cushare_status tls_handshake(tls *self) {
    errno = 0;
    int result = SSL_do_handshake(self->ssl);
    return result == 1 ? CUSHARE_OK : explain(self, result, true);
}

cushare_status tls_read(tls *self, void *bytes, size_t count, size_t *done) {
    for (size_t got; *done < count; *done += got) {
        errno = 0;
        if (SSL_read_ex(self->ssl, (char *)bytes + *done, count - *done, &got) != 1) {
            return explain(self, 0, false);
        }
    }
    return CUSHARE_OK;
}

/* OpenSSL reads nothing until a key update has been sent, so one starts only when it can go at
 * once. Otherwise a slow reader's pings would go unheard. */
static cushare_status renew_key(tls *self) {
    if (tls_flush(self) || poll(&(struct pollfd){self->socket, POLLOUT}, 1, 0) <= 0) {
        return CUSHARE_TIMEOUT;
    }
    self->bytes_under_key = 0;
    return SSL_key_update(self->ssl, SSL_KEY_UPDATE_NOT_REQUESTED) == 1 ? CUSHARE_OK
                                                                        : explain(self, 0, false);
}

cushare_status tls_write(tls *self, const void *bytes, size_t count, size_t *done) {
    for (size_t put; *done < count; *done += put) {
        TOOL_TRY(self->bytes_under_key < RENEW_AFTER_BYTES ? CUSHARE_OK : renew_key(self));
        errno = 0;
        if (SSL_write_ex(self->ssl, (const char *)bytes + *done, count - *done, &put) != 1) {
            return explain(self, 0, false);
        }
        self->bytes_under_key += put;
    }
    return CUSHARE_OK;
}

bool tls_flush(tls *self) {
    BIO *buffered = SSL_get_wbio(self->ssl);
    return BIO_wpending(buffered) > 0 && BIO_flush(buffered) <= 0 && BIO_should_retry(buffered);
}
