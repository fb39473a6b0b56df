#include "wire/fields.h"
#include "base/text.h"

#include <string.h>

/* Every supported processor is little-endian, so a narrow number is the start of a wide one. */
static uint64_t read_number(const char *member, size_t size) {
    uint64_t number = 0;
    memcpy(&number, member, size);
    return number;
}

static bool is_all_zeros(const char *member, size_t size) {
    return member[0] == 0 && memcmp(member, member + 1, size - 1) == 0;
}

static void put_blob(cs_message *message, const char *key, const cs_blob *blob) {
    char text[CS_MAX_MESSAGE_BYTES];
    cs_message_require(message, blob->count < sizeof text / 2, key);
    if (blob->count > 0 && !message->broken) {
        cs_hex_encode(text, blob->bytes, blob->count);
        cs_message_put_text(message, key, text);
    }
}

static void put_field(cs_message *message, const cs_field *field, const void *member) {
    if (field->kind == CS_FIELD_HANDLE) {
        cs_message_put_handle(message, field->key, *(const cs_handle *)member);
    } else if (field->kind == CS_FIELD_CUSTOM) {
        field->codec->put(message, field->key, member);
    } else if (is_all_zeros(member, field->size)) {
        return;
    } else if (field->kind == CS_FIELD_NUMBER) {
        cs_message_put_number(message, field->key, read_number(member, field->size));
    } else if (field->kind == CS_FIELD_TEXT) {
        cs_message_put_text(message, field->key, *(const char *const *)member);
    } else if (field->kind == CS_FIELD_BYTES) {
        cs_message_put_bytes(message, field->key, member, field->size);
    } else {
        put_blob(message, field->key, member);
    }
}

void cs_message_pack(cs_message *message, const cs_message_type *type, const void *value) {
    cs_message_begin(message, type->name);
    cs_message_put_fields(message, type, value);
}

void cs_message_put_fields(cs_message *message, const cs_message_type *type, const void *value) {
    for (size_t i = 0; i < type->field_count; i++) {
        put_field(message, &type->fields[i], (const char *)value + type->fields[i].offset);
    }
}

/* The bytes replace their digits in the message, so a blob can be read only once. */
static void take_blob(cs_message *message, const cs_field *field, cs_blob *blob) {
    char *digits = (char *)cs_message_text(message, field->key);
    size_t count = strlen(digits) / 2;
    bool is_valid = count <= field->largest && cs_hex_decode(digits, count, digits);
    cs_message_require(message, is_valid, field->key);
    *blob = (cs_blob){digits, is_valid ? count : 0};
}

static void take_field(cs_message *message, const cs_field *field, void *member) {
    if (field->kind == CS_FIELD_NUMBER) {
        uint64_t number = cs_message_number(message, field->key, field->largest);
        memcpy(member, &number, field->size);
    } else if (field->kind == CS_FIELD_TEXT) {
        *(const char **)member = cs_message_text(message, field->key);
    } else if (field->kind == CS_FIELD_BYTES) {
        cs_message_bytes(message, field->key, member, field->size);
    } else if (field->kind == CS_FIELD_BLOB) {
        take_blob(message, field, member);
    } else if (field->kind == CS_FIELD_CUSTOM) {
        field->codec->take(message, field->key, member);
    } else {
        *(cs_handle *)member = cs_message_take_handle(message, field->key);
        cs_message_require(message, *(cs_handle *)member != CS_NO_HANDLE, field->key);
    }
}

void cs_message_take_fields(cs_message *message, const cs_message_type *type, void *value) {
    for (size_t i = 0; i < type->field_count; i++) {
        take_field(message, &type->fields[i], (char *)value + type->fields[i].offset);
    }
}

cushare_status cs_message_unpack(cs_message *message, const cs_message_type *type, void *value) {
    cs_message_require(message, cs_message_is(message, type->name), "type");
    cs_message_take_fields(message, type, value);
    return cs_message_check(message);
}
