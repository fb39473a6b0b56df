/* Each conversation about a buffer is held again and again through a relay, which changes one value
 * of one message each time. Any call may then fail. None may crash or hang, and nothing may leak.
 */
#include "relay.h"
#include "suite.h"

#include "wire/buffer_messages.h"

#include <inttypes.h>
#include <stdlib.h>

enum { BYTES = 5000, MOST_BUFFERS = 4 };

typedef enum conversation { PLAIN, COPIES, RANGE, ALIAS, DURABLE, DURABLE_RANGE } conversation;

/* == The conversations == */

static struct {
    bool is_changed;
    cushare_context *owner;
    cushare_context *opener;
    cushare_context *keeper;
    cushare_pool *pool;
    cushare_buffer *made;
    cushare_buffer *opened;
    void *callers_memory;
} scene;

static bool goes(cushare_status status) {
    if (!scene.is_changed) {
        CHECK_OK(status);
    }
    CHECK(status == CUSHARE_OK || cushare_last_error()[0]);
    return status == CUSHARE_OK;
}

static int64_t timeout_ms(void) {
    return scene.is_changed ? BRIEF_MS : PATIENT_MS;
}

static bool make_buffer(conversation which) {
    cushare_description description =
        SIZED(cushare_description, .metadata = "metadata", .metadata_bytes = 8);
    cushare_buffer_options options = SIZED(cushare_buffer_options, .description = &description);
    if (which == RANGE || which == DURABLE_RANGE) {
        return goes(cushare_pool_create(scene.owner, NULL, &scene.pool)) &&
               goes(cushare_pool_allocate(scene.pool, BYTES, &options, 0, &scene.made));
    }
    if (which == ALIAS) {
        return goes(cushare_buffer_export(scene.owner, scene.callers_memory, BYTES,
                                          CUSHARE_EXPORT_ALIAS, &options, me.stream, &scene.made));
    }
    options.max_copies = which == PLAIN ? 0 : 3;
    options.flags = which == DURABLE ? CUSHARE_BUFFER_DURABLE : CUSHARE_BUFFER_ANY_WRITER;
    options.keeper = which == DURABLE ? RELAY_NAME : NULL;
    return goes(cushare_buffer_create(scene.owner, BYTES, &options, &scene.made));
}

/* Every byte that the handle says it has must be there. */
static void touch(cushare_buffer *buffer) {
    cushare_connection connection = EMPTY(cushare_connection);
    cushare_description description = EMPTY(cushare_description);
    uint64_t bytes = cushare_buffer_bytes(buffer);
    CHECK(bytes <= BYTES);
    CHECK_OK(cushare_buffer_get_connection(buffer, &connection));
    CHECK_OK(cushare_buffer_get_description(buffer, &description));
    test_copy(me.end, scene.callers_memory, cushare_buffer_data(buffer), bytes, me.stream);
    test_synchronize(me.end, me.stream);
}

static void use(cushare_buffer *buffer, cushare_access access, uint64_t min_version) {
    if (goes(cushare_buffer_acquire(buffer, access, min_version, me.stream, timeout_ms()))) {
        touch(buffer);
        goes(cushare_buffer_release(buffer, me.stream));
    }
}

static void converse(conversation which) {
    char ticket[CUSHARE_TICKET_BYTES];
    cushare_ticket_options options = EMPTY(cushare_ticket_options);
    if (scene.keeper) {
        options.flags = CUSHARE_TICKET_DURABLE | CUSHARE_TICKET_MULTIPLE_USE;
        options.keeper = RELAY_NAME;
    }
    if (!make_buffer(which) ||
        !goes(cushare_buffer_share_ticket(scene.made, &options, timeout_ms(), ticket)) ||
        !goes(
            cushare_buffer_open_ticket(scene.opener, ticket, NULL, timeout_ms(), &scene.opened))) {
        return;
    }
    if (which == RANGE || which == DURABLE_RANGE) {
        touch(scene.opened);
    } else {
        use(scene.made, CUSHARE_ACCESS_WRITE, 0);
        use(scene.opened, CUSHARE_ACCESS_READ, 1);
    }
    if (which == PLAIN || which == COPIES) {
        use(scene.opened, CUSHARE_ACCESS_WRITE, 0);
    }
    if (which == DURABLE) {
        goes(cushare_buffer_share(scene.made, test_name()));
        goes(cushare_ticket_revoke(scene.opener, ticket, timeout_ms()));
    }
}

static void hold_conversation(conversation which, const relay_change *change) {
    scene.is_changed = change != NULL;
    scene.owner = relay_open_context(OWNER);
    scene.opener = relay_open_context(GUEST);
    if (which >= DURABLE) {
        scene.keeper = relay_open_context(TEST_HOST);
        CHECK_OK(cushare_keeper_start(scene.keeper, test_name()));
        relay_start_for_keeper(change);
    } else {
        relay_start(scene.owner, change);
    }
    converse(which);
    cushare_buffer_close(scene.opened);
    cushare_buffer_close(scene.made);
    cushare_pool_close(scene.pool);
    cushare_context_close(scene.opener);
    cushare_context_close(scene.owner);
    cushare_context_close(scene.keeper);
    relay_stop();
    scene.opened = scene.made = NULL;
    scene.pool = NULL;
    scene.keeper = NULL;
}

/* == The changes == */

static const char *new_text;
static uint64_t flipped_bits;
static size_t changed_byte;

static const char *replace(const char *old, char *room, size_t size) {
    (void)old;
    cs_text_copy(room, size, new_text);
    return room;
}

static const char *flip_bits(const char *old, char *room, size_t size) {
    cs_format(room, size, "%" PRIu64, (uint64_t)strtoull(old, NULL, 10) ^ flipped_bits);
    return room;
}

/* Flips bits of the 64 that start at `changed_byte`, in bytes that travel as hex digits. */
static const char *flip_bits_of_bytes(const char *old, char *room, size_t size) {
    unsigned char bytes[CS_MAX_MESSAGE_BYTES / 2];
    size_t count = strlen(old) / 2;
    CHECK(2 * count < size && cs_hex_decode(bytes, count, old));
    for (size_t i = 0; i < sizeof flipped_bits && changed_byte + i < count; i++) {
        bytes[changed_byte + i] ^= (unsigned char)(flipped_bits >> 8 * i);
    }
    cs_hex_encode(room, bytes, count);
    return room;
}

static void try_change(relay_change change, const char *(*make)(const char *, char *, size_t)) {
    change.make = make;
    hold_conversation((conversation)test_argument(), &change);
}

static void try_bits(relay_change change, uint64_t bits) {
    for (flipped_bits = 1; flipped_bits != 0; flipped_bits <<= 1) {
        if (bits & flipped_bits) {
            try_change(change, flip_bits);
        }
    }
}

static void try_word(relay_change change, size_t offset, uint64_t bits) {
    changed_byte = offset;
    for (flipped_bits = 1; flipped_bits != 0; flipped_bits <<= 1) {
        if (bits & flipped_bits) {
            try_change(change, flip_bits_of_bytes);
        }
    }
}

static void try_range_info(relay_change change) {
    enum { SMALL_AND_LARGE = 1 | 1 << 24 };
    try_word(change, offsetof(cs_range_info, id), 1);
    try_word(change, offsetof(cs_range_info, home), 1);
    try_word(change, offsetof(cs_range_info, segment), 1);
    try_word(change, offsetof(cs_range_info, offset), SMALL_AND_LARGE);
    try_word(change, offsetof(cs_range_info, bytes), SMALL_AND_LARGE | 8);
    try_word(change, offsetof(cs_range_info, flags),
             CUSHARE_BUFFER_COHERENT | CUSHARE_BUFFER_DURABLE | CUSHARE_BUFFER_ANY_WRITER |
                 CS_RANGE_POOLED | CS_RANGE_IN_PLACE | CS_RANGE_EXPORTED);
    try_word(change, offsetof(cs_range_info, max_copies), SMALL_AND_LARGE | 2);
    try_word(change, offsetof(cs_range_info, description_bytes), 1 | 1 << 13);
}

static void try_key(relay_change change, const cs_field *field) {
    change.key = field->key;
    new_text = "";
    try_change(change, replace);
    if (strcmp(field->key, "range.info") == 0) {
        try_range_info(change);
    } else if (field->kind == CS_FIELD_BLOB) {
        /* The words of the first note, part or description. */
        for (size_t offset = 0; offset < sizeof(cs_note); offset += sizeof(uint32_t)) {
            try_word(change, offset, 3);
        }
    } else if (field->kind != CS_FIELD_NUMBER) {
        new_text = "\x1b";
        try_change(change, replace);
    } else {
        /* A small change, and the largest that can pass for valid. */
        uint64_t top = UINT64_C(1) << 63;
        while (top > field->largest) {
            top >>= 1;
        }
        try_bits(change, field->largest < 16 ? 2 * top - 1 : 1 | top);
    }
}

static void try_message(const cs_message_type *type, uint32_t occurrence) {
    static const cs_field memory_fields[] = {
        {"memory.kind", CS_FIELD_NUMBER, .largest = 7},
        {"memory.size", CS_FIELD_NUMBER, .largest = CS_MIB},
        {"memory.tail", CS_FIELD_NUMBER, .largest = CS_MIB},
        {"memory.offset", CS_FIELD_NUMBER, .largest = 1},
        {"memory.canary", CS_FIELD_BYTES},
    };
    static const cs_field notes = {"notes", CS_FIELD_BLOB};
    relay_change change = {type->name, occurrence};
    bool has_memory = type == &cs_segment_type || strcmp(type->name, "piece") == 0;
    for (size_t i = 0; i < type->field_count; i++) {
        try_key(change, &type->fields[i]);
    }
    for (size_t i = 0; has_memory && i < CS_COUNT(memory_fields); i++) {
        try_key(change, &memory_fields[i]);
    }
    if (strcmp(type->name, cs_envelope_type.name) == 0) {
        try_key(change, &notes);
    }
}

static void change_each_value(void) {
    enum { MOST_OCCURRENCES = 3 };
    static const cs_message_type piece = {"piece"};
    static const cs_message_type notes = {"notes"};
    static const cs_message_type *const types[] = {&cs_hold_type,
                                                   &cs_held_type,
                                                   &cs_fetch_type,
                                                   &cs_segment_type,
                                                   &cs_verify_type,
                                                   &cs_deposit_type,
                                                   &cs_deposit_name_type,
                                                   &cs_fetch_piece_type,
                                                   &cs_revoke_type,
                                                   &piece,
                                                   &notes};
    uint32_t counts[CS_COUNT(types)];
    become(OWNER);
    scene.callers_memory = test_argument() == ALIAS
                               ? (void *)(uintptr_t)map_device_memory(2 * CS_MIB, true)
                               : test_allocate(me.end, BYTES);
    hold_conversation((conversation)test_argument(), NULL);
    for (size_t i = 0; i < CS_COUNT(types); i++) {
        counts[i] = (uint32_t)cs_min(relay_count(types[i]->name), MOST_OCCURRENCES);
    }
    CHECK(relay_count("held") > 0 && relay_count("segment") > 0);
    test_resources before = test_count_resources();
    for (size_t i = 0; i < CS_COUNT(types); i++) {
        for (uint32_t occurrence = 0; occurrence < counts[i]; occurrence++) {
            try_message(types[i], occurrence);
        }
    }
    CHECK_FLAT(before);
}

const test_case nonsense_cases[] = {
    {"nonsense/plain", change_each_value, ON_HOST | ON_VMM, 0, PLAIN},
    {"nonsense/copies", change_each_value, ON_HOST | ON_VMM, 0, COPIES},
    {"nonsense/range", change_each_value, ON_HOST | ON_VMM, 0, RANGE},
    {"nonsense/alias", change_each_value, ON_VMM, 0, ALIAS},
    {"nonsense/durable", change_each_value, ON_HOST, 0, DURABLE},
    {"nonsense/durable-range", change_each_value, ON_HOST | ON_VMM, 0, DURABLE_RANGE},
    {NULL},
};
