#include "key.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A random file of the smallest size may have a few bytes that do not count. */
enum { FEWEST_FILE_BYTES = 16, FEWEST_COUNTED_BYTES = 12, MOST_FILE_BYTES = 4096 };

/* Editors and terminals add and change these: white space, a byte order mark, and UTF-16's NULs. */
static const char ignored_bytes[] = " \t\r\n\xEF\xBB\xBF\xFE\xFF";

cushare_status key_generate(shared_key *key) {
    return RAND_priv_bytes(key->bytes, sizeof key->bytes) == 1
               ? CUSHARE_OK
               : tool_fail(CUSHARE_SYSTEM, "OpenSSL has no random bytes for a key");
}

cushare_status key_read_file(const char *path, shared_key *key) {
    unsigned char bytes[MOST_FILE_BYTES + 1];
    FILE *file = fopen(path, "rbe");
    size_t count = file ? fread(bytes, 1, sizeof bytes, file) : 0;
    int error = !file || ferror(file) ? errno : 0;
    (void)(file ? fclose(file) : 0);
    if (error) {
        return tool_fail(CUSHARE_SYSTEM, "cannot read the key \"%s\": %s", path, strerror(error));
    }
    size_t counted = 0;
    for (size_t i = 0; i < count; i++) {
        bytes[counted] = bytes[i];
        counted += !memchr(ignored_bytes, bytes[i], sizeof ignored_bytes);
    }
    if (count < FEWEST_FILE_BYTES || counted < FEWEST_COUNTED_BYTES || count > MOST_FILE_BYTES) {
        return tool_fail(
            CUSHARE_INVALID_ARGUMENT,
            "the key \"%s\" must have 16 to 4096 bytes, apart from white space; make one "
            "with `cushare-bridge key FILE`",
            path);
    }
    return EVP_Digest(bytes, counted, key->bytes, NULL, EVP_sha256(), NULL) == 1
               ? CUSHARE_OK
               : tool_fail(CUSHARE_SYSTEM, "OpenSSL has no SHA-256; check its configuration");
}

cushare_status key_create_file(const char *path) {
    shared_key key;
    char text[2 * sizeof key.bytes + 1];
    TOOL_TRY(key_generate(&key));
    for (size_t i = 0; i < sizeof key.bytes; i++) {
        (void)snprintf(text + 2 * i, 3, "%02x", key.bytes[i]);
    }
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0 && errno == EEXIST) {
        return tool_fail(
            CUSHARE_INVALID_ARGUMENT,
            "\"%s\" exists, and may be a key in use; remove it, or choose another name", path);
    }
    bool is_written = file >= 0 && dprintf(file, "%s\n", text) > 0 && fsync(file) == 0;
    int error = errno;
    if (file >= 0) {
        close(file);
        (void)(is_written ? 0 : unlink(path));
    }
    return is_written ? CUSHARE_OK
                      : tool_fail(CUSHARE_SYSTEM, "cannot write the key \"%s\": %s", path,
                                  strerror(error));
}
