#include "wire/message.h"
#include "base/text.h"

#include <cjson/cJSON.h>
#include <inttypes.h>
#include <string.h>

enum { LONGEST_BYTES_VALUE = 64 };

#define VERSION_MISMATCH "the two processes run different versions of cushare"

cushare_status cs_message_check_json(void) {
    cJSON *object = cJSON_CreateObject();
    if (!object) {
        return cs_fail_memory();
    }
    bool is_ours = object->type == cJSON_Object;
    cJSON_Delete(object);
    if (!is_ours) {
        return cs_fail(
            CUSHARE_SYSTEM,
            "this process exports an old cJSON, which takes the place of the shared one "
            "that cushare links; build cushare with a static cJSON, or hide the old one");
    }
    return CUSHARE_OK;
}

void cs_message_begin(cs_message *message, const char *type) {
    memset(message, 0, sizeof *message);
    message->json = cJSON_CreateObject();
    cs_message_put_number(message, "v", CS_PROTOCOL);
    cs_message_put_text(message, "type", type);
}

void cs_message_begin_error(cs_message *message, cushare_status status) {
    cs_message_begin(message, "error");
    cs_message_put_number(message, "status", (uint64_t)status);
    cs_message_put_text(message, "text", cushare_last_error());
    if (cs_error_is_version_mismatch()) {
        /* Protocol 1 shows a peer's text only if "v" is 1, and this text has the remedy. */
        cs_message_put_number(message, "v", 1);
        cs_message_put_number(message, "speaks", CS_PROTOCOL);
    }
}

static bool is_flat(const cJSON *json) {
    const cJSON *item = cJSON_IsObject(json) ? json->child : NULL;
    while (item && cJSON_IsString(item)) {
        item = item->next;
    }
    return cJSON_IsObject(json) && !item;
}

bool cs_error_is_version_mismatch(void) {
    return strncmp(cushare_last_error(), VERSION_MISMATCH, strlen(VERSION_MISMATCH)) == 0;
}

/* The text goes to both processes, so it says neither "this side" nor "the peer". */
static cushare_status fail_version_mismatch(uint64_t version) {
    return cs_fail(CUSHARE_PROTOCOL,
                   VERSION_MISMATCH
                   ", with protocols %" PRIu64 " and %" PRIu64
                   "; restart the older process with the newer cushare. If it is a keeper, first "
                   "save what it holds with the older tools, and then stop it",
                   cs_min(version, CS_PROTOCOL), cs_max(version, CS_PROTOCOL));
}

static cushare_status check_envelope(cs_message *message) {
    if (!message->json) {
        return cs_fail(CUSHARE_PROTOCOL, "a control message is not JSON, or memory ran out while "
                                         "reading it; check that the peer is a cushare program");
    }
    const char *key = cs_message_has(message, "speaks") ? "speaks" : "v";
    uint64_t version = cs_message_number(message, key, UINT32_MAX);
    if (version != 0 && version != CS_PROTOCOL) {
        return fail_version_mismatch(version);
    }
    cs_message_require(message, version > 0 && is_flat(message->json), "v");
    return cs_message_check_that(message, cs_message_text(message, "type")[0] != '\0', "type");
}

cushare_status cs_message_parse(cs_message *message, const char *bytes, size_t length,
                                const cs_handle *handles, size_t handle_count) {
    memset(message, 0, sizeof *message);
    message->owns_handles = true;
    while (message->handle_count < handle_count) {
        message->handles[message->handle_count] = handles[message->handle_count];
        message->handle_count++;
    }
    message->json = cJSON_ParseWithLength(bytes, length);
    cushare_status status = check_envelope(message);
    if (status != CUSHARE_OK) {
        cs_message_free(message);
    }
    return status;
}

cushare_status cs_message_print(const cs_message *message, char *out, size_t size) {
    if (message->broken) {
        return cs_fail_memory();
    }
    if (!cJSON_PrintPreallocated(message->json, out, (int)size, false)) {
        return cs_fail(CUSHARE_LIMIT, "a control message is over %zu bytes", size);
    }
    return CUSHARE_OK;
}

void cs_message_move(cs_message *to, cs_message *from) {
    *to = *from;
    memset(from, 0, sizeof *from);
}

void cs_message_free(cs_message *message) {
    cJSON_Delete(message->json);
    for (size_t i = 0; message->owns_handles && i < message->handle_count; i++) {
        cs_os_handle_close(&message->handles[i]);
    }
    memset(message, 0, sizeof *message);
}

void cs_message_require(cs_message *message, bool holds, const char *key) {
    if (!holds && !message->broken) {
        message->broken = true;
        cs_text_copy(message->broken_key, sizeof message->broken_key, key);
    }
}

void cs_message_put_text(cs_message *message, const char *key, const char *text) {
    cJSON_DeleteItemFromObjectCaseSensitive(message->json, key);
    cs_message_require(message, cJSON_AddStringToObject(message->json, key, text) != NULL, key);
}

void cs_message_put_number(cs_message *message, const char *key, uint64_t number) {
    /* printf would cost more than the rest of a short message. */
    char text[24] = "";
    char *first = &text[sizeof text - 1];
    do {
        *--first = (char)('0' + number % 10);
        number /= 10;
    } while (number > 0);
    cs_message_put_text(message, key, first);
}

void cs_message_put_bytes(cs_message *message, const char *key, const void *bytes, size_t count) {
    char text[2 * LONGEST_BYTES_VALUE + 1];
    cs_hex_encode(text, bytes, cs_min(count, LONGEST_BYTES_VALUE));
    cs_message_put_text(message, key, text);
}

void cs_message_put_handle(cs_message *message, const char *key, cs_handle handle) {
    if (handle == CS_NO_HANDLE) {
        return;
    }
    cs_message_require(message, message->handle_count < CS_MAX_MESSAGE_HANDLES, key);
    if (!message->broken) {
        cs_message_put_number(message, key, message->handle_count);
        message->handles[message->handle_count++] = handle;
    }
}

static const char *find_text(const cs_message *message, const char *key) {
    return cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(message->json, key));
}

bool cs_message_is(const cs_message *message, const char *type) {
    const char *text = find_text(message, "type");
    return text && strcmp(text, type) == 0;
}

bool cs_message_has(const cs_message *message, const char *key) {
    return find_text(message, key) != NULL;
}

const char *cs_message_text(cs_message *message, const char *key) {
    const char *text = find_text(message, key);
    bool valid = !text || cs_text_is_utf8(text);
    cs_message_require(message, valid, key);
    return text && valid ? text : "";
}

uint64_t cs_message_number(cs_message *message, const char *key, uint64_t largest) {
    uint64_t number = 0;
    for (const char *next = find_text(message, key); next && *next; next++) {
        uint64_t digit = (uint64_t)(*next - '0');
        if (digit > 9 || digit > largest || number > (largest - digit) / 10) {
            cs_message_require(message, false, key);
            return 0;
        }
        number = number * 10 + digit;
    }
    return number;
}

void cs_message_bytes(cs_message *message, const char *key, void *bytes, size_t count) {
    const char *text = cs_message_text(message, key);
    memset(bytes, 0, count);
    cs_message_require(message, !text[0] || cs_hex_decode(bytes, count, text), key);
}

cs_handle cs_message_take_handle(cs_message *message, const char *key) {
    if (!cs_message_has(message, key)) {
        return CS_NO_HANDLE;
    }
    size_t index = (size_t)cs_message_number(message, key, CS_MAX_MESSAGE_HANDLES - 1);
    bool present = index < message->handle_count && message->handles[index] != CS_NO_HANDLE;
    cs_message_require(message, present, key);
    if (!present) {
        return CS_NO_HANDLE;
    }
    cs_handle handle = message->handles[index];
    message->handles[index] = CS_NO_HANDLE;
    return handle;
}

cushare_status cs_message_check(const cs_message *message) {
    if (message->broken) {
        return cs_fail(
            CUSHARE_PROTOCOL,
            "a control message has a bad \"%s\"; check that the peer is a cushare program",
            message->broken_key);
    }
    return CUSHARE_OK;
}

cushare_status cs_message_check_that(cs_message *message, bool holds, const char *key) {
    cs_message_require(message, holds, key);
    return cs_message_check(message);
}

cushare_status cs_message_raise(cs_message *message) {
    uint64_t status = cs_message_number(message, "status", UINT32_MAX);
    cs_set_error("%s", cs_message_text(message, "text"));
    /* These would be taken for the outcome of this process's own wait. */
    bool local = status <= CUSHARE_END || status == CUSHARE_CLOSED || status == CUSHARE_FORKED;
    return local || status > CUSHARE_SYSTEM ? CUSHARE_PROTOCOL : (cushare_status)status;
}
