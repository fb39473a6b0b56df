/* Turns a struct into a control message and back, by a table of its fields. A field's key is its
 * member's name. Zeros are left out, and an absent key reads as zero. */
#ifndef CS_FIELDS_H
#define CS_FIELDS_H

#include "wire/message.h"

typedef enum cs_field_kind {
    CS_FIELD_NUMBER, /* a bool, an enum or an unsigned integer */
    CS_FIELD_TEXT,   /* a const char *, which points into a received message and is never NULL */
    CS_FIELD_BYTES,  /* an array or struct of up to 64 bytes */
    CS_FIELD_BLOB,   /* a cs_blob */
    CS_FIELD_HANDLE, /* a cs_handle that must be there */
    CS_FIELD_CUSTOM  /* a struct that has a cs_field_codec */
} cs_field_kind;

/* Bytes of any length. Received ones lie in the message. */
typedef struct cs_blob {
    const void *bytes;
    size_t count;
} cs_blob;

/* Writes and reads a member that takes several keys. Those may start with `key`. */
typedef struct cs_field_codec {
    void (*put)(cs_message *message, const char *key, const void *member);
    void (*take)(cs_message *message, const char *key, void *member);
} cs_field_codec;

typedef struct cs_field {
    const char *key;
    cs_field_kind kind;
    size_t offset;
    size_t size;
    uint64_t largest; /* a number's value, or a blob's length */
    const cs_field_codec *codec;
} cs_field;

#define CS_FIELD(kind, type, member, largest)                                                      \
    { #member, kind, offsetof(type, member), sizeof(((type *)NULL)->member), largest }
#define CS_NUMBER(type, member, largest) CS_FIELD(CS_FIELD_NUMBER, type, member, largest)
#define CS_FLAG(type, member) CS_FIELD(CS_FIELD_NUMBER, type, member, 1)
#define CS_TEXT(type, member) CS_FIELD(CS_FIELD_TEXT, type, member, 0)
#define CS_BYTES(type, member) CS_FIELD(CS_FIELD_BYTES, type, member, 0)
#define CS_BLOB(type, member, longest) CS_FIELD(CS_FIELD_BLOB, type, member, longest)
#define CS_HANDLE(type, member) CS_FIELD(CS_FIELD_HANDLE, type, member, 0)
#define CS_CUSTOM(type, member, codec)                                                             \
    {                                                                                              \
#member, CS_FIELD_CUSTOM, offsetof(type, member), sizeof(((type *)NULL)->member), 0,       \
            &(codec)                                                                               \
    }

typedef struct cs_message_type {
    const char *name;
    const cs_field *fields;
    size_t field_count;
} cs_message_type;

#define CS_MESSAGE_TYPE(name, fields)                                                              \
    { name, fields, CS_COUNT(fields) }

/* Begins a message that holds the struct. The message borrows the struct's handles. */
void cs_message_pack(cs_message *message, const cs_message_type *type, const void *value);
/* The same for fields that several types of message have, in a message of any type. */
void cs_message_put_fields(cs_message *message, const cs_message_type *type, const void *value);
void cs_message_take_fields(cs_message *message, const cs_message_type *type, void *value);
/* Fills the struct's fields, and checks the message. The struct then owns its handles, also after
 * a failure. */
cushare_status cs_message_unpack(cs_message *message, const cs_message_type *type, void *value);

#endif
