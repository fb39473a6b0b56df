/* Control messages: one flat JSON object, and the handles that travel with it.
 * Numbers are decimal strings, since cJSON rounds large ones. Unknown keys are ignored.
 * Putting and getting never fail on the spot: they set `broken`, which is checked once. */
#ifndef CS_MESSAGE_H
#define CS_MESSAGE_H

#include "platform.h"

/* Both ends of a link must speak this very version. */
#define CS_PROTOCOL 2

typedef struct cs_message {
    struct cJSON *json;
    cs_handle handles[CS_MAX_MESSAGE_HANDLES];
    size_t handle_count;
    bool owns_handles; /* true of a received message; one being built borrows them */
    bool broken;
    char broken_key[32];
} cs_message;

/* Fails if the host's own cJSON has taken the place of ours, and numbers its types otherwise. */
cushare_status cs_message_check_json(void);

void cs_message_begin(cs_message *message, const char *type);
/* An "error" message that carries `status` and the thread's message. */
void cs_message_begin_error(cs_message *message, cushare_status status);
/* Takes over the handles, also when it fails. A message of another protocol version fails. */
cushare_status cs_message_parse(cs_message *message, const char *bytes, size_t length,
                                const cs_handle *handles, size_t handle_count);
/* Whether the thread's last failure was a peer of another protocol version. */
bool cs_error_is_version_mismatch(void);
cushare_status cs_message_print(const cs_message *message, char *out, size_t size);
/* Leaves `from` empty. */
void cs_message_move(cs_message *to, cs_message *from);
void cs_message_free(cs_message *message);

/* Each replaces an earlier value. */
void cs_message_put_text(cs_message *message, const char *key, const char *text);
void cs_message_put_number(cs_message *message, const char *key, uint64_t number);
void cs_message_put_bytes(cs_message *message, const char *key, const void *bytes, size_t count);
/* CS_NO_HANDLE is left out. */
void cs_message_put_handle(cs_message *message, const char *key, cs_handle handle);

bool cs_message_is(const cs_message *message, const char *type);
bool cs_message_has(const cs_message *message, const char *key);
/* An absent key reads as "", 0, zeros or CS_NO_HANDLE. */
const char *cs_message_text(cs_message *message, const char *key);
uint64_t cs_message_number(cs_message *message, const char *key, uint64_t largest);
void cs_message_bytes(cs_message *message, const char *key, void *bytes, size_t count);
cs_handle cs_message_take_handle(cs_message *message, const char *key);

/* Marks the message broken unless `holds`. */
void cs_message_require(cs_message *message, bool holds, const char *key);
/* CUSHARE_PROTOCOL if a value that was read was wrong. */
cushare_status cs_message_check(const cs_message *message);
/* Both at once. */
cushare_status cs_message_check_that(cs_message *message, bool holds, const char *key);
/* Makes an "error" message the thread's failure. */
cushare_status cs_message_raise(cs_message *message);

#endif
