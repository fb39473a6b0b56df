/* The baseline of the bridge's row: tls_stream BYTES WARM_UP COUNT SLOTS. Two processes pass
 * messages from one ring to another over loopback, with blocking OpenSSL calls and the bridge's
 * cipher and buffering. It prints the cipher and the GB/s. */
#include <cushare/cushare.h>

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { KEY_BYTES = 32, BUFFER_BYTES = 256 << 10 };

static void require(bool holds, const char *what) {
    if (!holds) {
        (void)fprintf(stderr, "tls_stream: cannot %s\n", what);
        _exit(1);
    }
}

static unsigned find_key(SSL *ssl, const char *identity, unsigned char *key, unsigned room) {
    (void)ssl;
    (void)identity;
    (void)room;
    memset(key, 1, KEY_BYTES);
    return KEY_BYTES;
}

static unsigned offer_key(SSL *ssl, const char *hint, char *identity, unsigned identity_room,
                          unsigned char *key, unsigned room) {
    (void)hint;
    (void)snprintf(identity, identity_room, "bench");
    return find_key(ssl, identity, key, room);
}

static SSL *shake_hands(int socket, bool is_server) {
    const int yes = 1;
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    require(context && SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") &&
                SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION),
            "start OpenSSL");
    SSL_CTX_set_psk_client_callback(context, offer_key);
    SSL_CTX_set_psk_server_callback(context, find_key);
    SSL *ssl = SSL_new(context);
    BIO *buffered = BIO_push(BIO_new(BIO_f_buffer()), BIO_new_socket(socket, BIO_NOCLOSE));
    require(ssl && BIO_set_buffer_size(buffered, BUFFER_BYTES) == 1 &&
                setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes) == 0,
            "set the socket up");
    SSL_set_bio(ssl, buffered, buffered);
    require((is_server ? SSL_accept : SSL_connect)(ssl) == 1, "shake hands");
    return ssl;
}

static void pass_messages(SSL *ssl, bool sends, char *ring, size_t slots, size_t bytes,
                          uint64_t count) {
    for (uint64_t i = 0; i < count; i++) {
        char *data = ring + i % slots * bytes;
        for (size_t done = 0, moved = 0; done < bytes; done += moved) {
            require((sends ? SSL_write_ex(ssl, data + done, bytes - done, &moved)
                           : SSL_read_ex(ssl, data + done, bytes - done, &moved)) == 1,
                    "pass a message");
        }
    }
}

int main(int argc, char **argv) {
    require(argc == 5, "run without BYTES WARM_UP COUNT SLOTS");
    size_t bytes = strtoull(argv[1], NULL, 10), slots = strtoull(argv[4], NULL, 10);
    uint64_t warm_up = strtoull(argv[2], NULL, 10), count = strtoull(argv[3], NULL, 10);
    union {
        struct sockaddr_in internet;
        struct sockaddr any;
    } address = {{AF_INET, 0, {htonl(INADDR_LOOPBACK)}}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), status = 0;
    require(bind(listener, &address.any, size) == 0 && listen(listener, 1) == 0 &&
                getsockname(listener, &address.any, &size) == 0,
            "listen");
    pid_t sender = fork();
    char *data = malloc(slots * bytes);
    require(sender >= 0 && data, "start the sender");
    memset(data, 1, slots * bytes);
    if (sender == 0) {
        SSL *ssl = shake_hands(accept(listener, NULL, NULL), true);
        pass_messages(ssl, true, data, slots, bytes, warm_up + count);
        _exit(BIO_flush(SSL_get_wbio(ssl)) != 1);
    }
    int receiver = socket(AF_INET, SOCK_STREAM, 0);
    require(connect(receiver, &address.any, size) == 0, "connect");
    SSL *ssl = shake_hands(receiver, false);
    pass_messages(ssl, false, data, slots, bytes, warm_up);
    uint64_t began = cushare_now_ns();
    pass_messages(ssl, false, data, slots, bytes, count);
    double rate = (double)(bytes * count) / (double)(cushare_now_ns() - began);
    free(data);
    require(waitpid(sender, &status, 0) == sender && status == 0, "finish sending");
    return printf("%s %f\n", SSL_get_cipher_name(ssl), rate) < 0;
}
