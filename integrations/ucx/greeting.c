#include "greeting.h"

#include <errno.h>
#include <poll.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#define MAGIC "cushare-bridge1\n"
enum { MAGIC_BYTES = 16, NONCE_BYTES = 32, FEWEST_KEY_BYTES = 16, MOST_KEY_BYTES = 4096 };

typedef struct hello {
    char magic[MAGIC_BYTES];
    unsigned char nonce[NONCE_BYTES];
} hello;

/* What is signed. The role keeps one side's proof from serving as the other's. */
typedef struct challenge {
    hello server;
    hello puller;
    char role;
} challenge;

cushare_status greeting_read_key(const char *path, unsigned char key[KEY_BYTES]) {
    unsigned char bytes[MOST_KEY_BYTES + 1];
    FILE *file = fopen(path, "rbe");
    if (!file) {
        return fail(CUSHARE_SYSTEM, "cannot read the key \"%s\": %s", path, strerror(errno));
    }
    size_t count = fread(bytes, 1, sizeof bytes, file);
    (void)fclose(file);
    crypto_generichash(key, KEY_BYTES, bytes, count, NULL, 0);
    sodium_memzero(bytes, sizeof bytes);
    if (count < FEWEST_KEY_BYTES || count > MOST_KEY_BYTES) {
        return fail(
            CUSHARE_INVALID_ARGUMENT,
            "the key \"%s\" must have 16 to 4096 bytes; make one with `head -c 32 /dev/urandom`",
            path);
    }
    return CUSHARE_OK;
}

static cushare_status put(int connection, const void *bytes, size_t count) {
    return send(connection, bytes, count, MSG_NOSIGNAL) == (ssize_t)count
               ? CUSHARE_OK
               : fail(CUSHARE_PEER_LOST, "the other side hung up during the greeting");
}

static cushare_status get(int connection, void *bytes, size_t count, uint64_t deadline) {
    for (size_t done = 0; done < count;) {
        uint64_t now = cushare_now_ns();
        struct pollfd readable = {connection, POLLIN, 0};
        bool is_ready =
            now < deadline && poll(&readable, 1, (int)((deadline - now) / MILLISECOND) + 1) > 0;
        ssize_t got =
            is_ready ? recv(connection, (char *)bytes + done, count - done, MSG_DONTWAIT) : 0;
        if (got <= 0) {
            return fail(CUSHARE_PEER_LOST, "the other side %s during the greeting",
                        is_ready ? "hung up" : "fell silent");
        }
        done += (size_t)got;
    }
    return CUSHARE_OK;
}

static cushare_status exchange_hellos(int connection, hello *ours, hello *theirs,
                                      uint64_t deadline) {
    memcpy(ours->magic, MAGIC, MAGIC_BYTES);
    randombytes_buf(ours->nonce, NONCE_BYTES);
    TRY(put(connection, ours, sizeof *ours));
    TRY(get(connection, theirs, sizeof *theirs, deadline));
    if (memcmp(theirs->magic, MAGIC, MAGIC_BYTES) != 0) {
        return fail(CUSHARE_PROTOCOL,
                    "the other side is no cushare-bridge, or is of another version");
    }
    return CUSHARE_OK;
}

static cushare_status prove(int connection, challenge signed_text, char role,
                            const unsigned char *key) {
    unsigned char proof[crypto_auth_BYTES];
    signed_text.role = role;
    crypto_auth(proof, (const unsigned char *)&signed_text, sizeof signed_text, key);
    return put(connection, proof, sizeof proof);
}

static cushare_status verify(int connection, challenge signed_text, char role,
                             const unsigned char *key, uint64_t deadline) {
    unsigned char proof[crypto_auth_BYTES];
    signed_text.role = role;
    TRY(get(connection, proof, sizeof proof, deadline));
    if (crypto_auth_verify(proof, (const unsigned char *)&signed_text, sizeof signed_text, key) !=
        0) {
        return fail(
            CUSHARE_DENIED,
            "the two sides have different keys, or only one has one; give both the same --key");
    }
    return CUSHARE_OK;
}

/* A stranger gets no proof to work on, only zeros. */
cushare_status greet_puller(int connection, const bridge_options *options) {
    static const unsigned char zeros[crypto_auth_BYTES] = {0};
    uint64_t deadline = cushare_now_ns() + options->silence_ns;
    challenge text = {0};
    TRY(exchange_hellos(connection, &text.server, &text.puller, deadline));
    cushare_status status = verify(connection, text, 'p', options->key, deadline);
    if (status == CUSHARE_DENIED) {
        (void)send(connection, zeros, sizeof zeros, MSG_NOSIGNAL);
    }
    return status == CUSHARE_OK ? prove(connection, text, 's', options->key) : status;
}

cushare_status greet_server(int connection, const bridge_options *options) {
    uint64_t deadline = cushare_now_ns() + options->silence_ns;
    challenge text = {0};
    TRY(exchange_hellos(connection, &text.puller, &text.server, deadline));
    TRY(prove(connection, text, 'p', options->key));
    return verify(connection, text, 's', options->key, deadline);
}
