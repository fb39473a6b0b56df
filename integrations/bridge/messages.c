#include "messages.h"

#include <endian.h>
#include <string.h>

enum { MOST_ADDRESS_BYTES = 65536, DESCRIPTION_COUNTS_BYTES = 8 };

static uint32_t most_body_bytes(message_type type) {
    switch (type) {
    case MESSAGE_ERROR:
        return ERROR_TEXT_BYTES;
    case MESSAGE_ASK:
        return CUSHARE_MAX_NAME_BYTES;
    case MESSAGE_ADDRESS:
        return MOST_ADDRESS_BYTES;
    case MESSAGE_BUFFER:
        return CUSHARE_MAX_BUFFER_DESCRIPTION_BYTES + DESCRIPTION_COUNTS_BYTES;
    case MESSAGE_FRAME:
        return CUSHARE_MAX_DESCRIPTION_BYTES + DESCRIPTION_COUNTS_BYTES;
    default:
        return 0;
    }
}

cushare_status message_parse_head(const unsigned char head[MESSAGE_HEAD_BYTES], message *parsed) {
    uint64_t words[1 + MESSAGE_NUMBERS];
    memcpy(words, head, sizeof words);
    uint32_t type = (uint32_t)le64toh(words[0]);
    if (type < MESSAGE_PING || type > MESSAGE_END) {
        return tool_fail(CUSHARE_PROTOCOL, "the other side sent a message of the unknown type %u",
                         type);
    }
    *parsed = (message){(message_type)type, .body = "", (uint32_t)(le64toh(words[0]) >> 32)};
    for (size_t i = 0; i < MESSAGE_NUMBERS; i++) {
        parsed->numbers[i] = le64toh(words[1 + i]);
    }
    if (parsed->body_bytes > most_body_bytes(parsed->type)) {
        return tool_fail(CUSHARE_PROTOCOL, "the other side sent a message that is too long");
    }
    return CUSHARE_OK;
}

void message_print_head(const message *given, unsigned char head[MESSAGE_HEAD_BYTES]) {
    uint64_t words[1 + MESSAGE_NUMBERS] = {
        htole64((uint64_t)given->body_bytes << 32 | given->type)};
    for (size_t i = 0; i < MESSAGE_NUMBERS; i++) {
        words[1 + i] = htole64(given->numbers[i]);
    }
    memcpy(head, words, sizeof words);
}

cushare_status message_fail(const message *unexpected) {
    if (unexpected->type != MESSAGE_ERROR) {
        return tool_fail(CUSHARE_PROTOCOL, "the other side sent a message out of turn");
    }
    /* No peer can make a failure pass for success, a pause or the end. */
    bool is_failure =
        unexpected->status >= CUSHARE_PEER_LOST && unexpected->status <= CUSHARE_NOT_TAKEN;
    return tool_fail(is_failure ? unexpected->status : CUSHARE_PEER_LOST, "the other side says: %s",
                     unexpected->body);
}
