/* The section of a packed description that holds its tensors' names. */
#include "base/text.h"
#include "formats.h"
#include "wire/description.h"

#include <string.h>

enum { DATA_BYTES = 4096, NAMES_AT = PACKED_DESCRIPTION_BYTES + 8, NAMED_BYTES = NAMES_AT + 7 };

static const char *const example_names[] = {"w.\xc3\xa9\n", ""};

/* Files hold this layout, so it is fixed. */
static void write_named(unsigned char packed[NAMED_BYTES]) {
    write_packed_description(packed);
    CHECK(cs_hex_decode(packed + PACKED_DESCRIPTION_BYTES, NAMED_BYTES - PACKED_DESCRIPTION_BYTES,
                        "0200000007000000" /* kind 2, 7 bytes */
                        "772ec3a90a0000"));
}

static void check_is_named_example(const cushare_description *description) {
    check_is_example_description(description);
    CHECK(description->names);
    CHECK(strcmp(description->names[0], example_names[0]) == 0);
    CHECK(strcmp(description->names[1], example_names[1]) == 0);
}

static void layout(void) {
    unsigned char packed[NAMED_BYTES];
    unsigned char again[NAMED_BYTES];
    cs_description read = {{0}, NULL, 0};
    cs_description made = {{0}, NULL, 0};
    write_named(packed);
    CHECK_OK(cs_description_unpack(&read, packed, sizeof packed, DATA_BYTES));
    check_is_named_example(&read.description);

    cushare_description given = read.description;
    given.struct_size = sizeof given;
    given.names = example_names;
    CHECK_OK(cs_description_set(&made, &given, DATA_BYTES, NAMED_BYTES - 8));
    CHECK_EQUAL(cs_description_packed_bytes(&made), sizeof packed);
    cs_description_pack(&made, again);
    CHECK(memcmp(again, packed, sizeof packed) == 0);
    CHECK_FAILS(cs_description_set(&made, &given, DATA_BYTES, NAMED_BYTES - 9), CUSHARE_TOO_LARGE,
                "with their names");

    /* A program that was built before the field existed gives a shorter struct. */
    given.struct_size = offsetof(cushare_description, names);
    CHECK_OK(cs_description_set(&made, &given, DATA_BYTES, NAMED_BYTES));
    CHECK(!made.description.names);
    CHECK_EQUAL(cs_description_packed_bytes(&made), PACKED_DESCRIPTION_BYTES);
    cs_description_free(&made);
    cs_description_free(&read);
}

static void damage_is_refused(void) {
    static const struct {
        size_t at;
        unsigned char byte;
    } changes[] = {{NAMES_AT + 6, 'x'},  /* The last name has no end. */
                   {NAMES_AT + 1, 0},    /* There is a name too many. */
                   {NAMES_AT + 5, 'x'},  /* There is one too few. */
                   {NAMES_AT + 3, 0xff}, /* A name is not UTF-8. */
                   {NAMES_AT - 4, 8}};   /* The section reaches past the end. */
    cs_description read = {{0}, NULL, 0};
    for (size_t i = 0; i < sizeof changes / sizeof *changes; i++) {
        unsigned char packed[NAMED_BYTES];
        write_named(packed);
        packed[changes[i].at] = changes[i].byte;
        CHECK_FAILS(cs_description_unpack(&read, packed, sizeof packed, DATA_BYTES),
                    CUSHARE_PROTOCOL, "makes no sense");
        CHECK(!read.description.names && !read.description.tensor_count);
    }
    cs_description_free(&read);
}

static void bad_names_are_explained(void) {
    const cushare_tensor tensor = {0, {CUSHARE_DTYPE_UINT, 8, 1}};
    const char *name = NULL;
    const cushare_description given = {sizeof given, &tensor, 1, .names = &name};
    cs_description made = {{0}, NULL, 0};
    CHECK_FAILS(cs_description_set(&made, &given, 1, 100), CUSHARE_INVALID_ARGUMENT,
                "tensor 0 is NULL");
    name = "caf\xe9";
    CHECK_FAILS(cs_description_set(&made, &given, 1, 100), CUSHARE_INVALID_ARGUMENT, "not UTF-8");
}

static void planes_are_named_once(void) {
    cushare_image image = {CUSHARE_PIXEL_NV12, 8, 4};
    const cushare_tensor tensor = {64, {CUSHARE_DTYPE_UINT, 8, 1}};
    const char *name = "score";
    uint64_t bytes;
    CHECK_OK(cushare_image_layout(&image, 0, &bytes));
    cushare_description given = {sizeof given, &tensor, 1, "m", 1, &image, &name};
    cs_description made = {{0}, NULL, 0};
    cs_description read = {{0}, NULL, 0};
    for (int pass = 0; pass < 2; pass++) {
        unsigned char packed[512];
        CHECK_OK(cs_description_set(&made, &given, DATA_BYTES, sizeof packed - 8));
        cs_description_pack(&made, packed);
        CHECK_OK(
            cs_description_unpack(&read, packed, cs_description_packed_bytes(&made), DATA_BYTES));
        given = read.description;
        given.struct_size = sizeof given;
        CHECK(given.tensor_count == 3 && memcmp(given.image, &image, sizeof image) == 0);
        CHECK(memcmp(given.metadata, "m", 1) == 0);
        CHECK(strcmp(given.names[0], "plane0") == 0);
        CHECK(strcmp(given.names[1], "plane1") == 0);
        CHECK(strcmp(given.names[2], "score") == 0);
    }
    cs_description_free(&made);
    cs_description_free(&read);
}

/* A frame reuses its description so. Any allocation would change the storage or its capacity. */
static void a_steady_stream_keeps_its_storage(void) {
    unsigned char packed[NAMED_BYTES];
    cs_description read = {{0}, NULL, 0};
    cs_description made = {{0}, NULL, 0};
    cs_description first[2] = {{{0}, NULL, 0}};
    write_named(packed);
    for (int frame = 0; frame < 4; frame++) {
        bool has_names = frame % 2 == 0;
        size_t bytes = has_names ? NAMED_BYTES : PACKED_DESCRIPTION_BYTES;
        CHECK_OK(cs_description_unpack(&read, packed, bytes, DATA_BYTES));
        cushare_description given = read.description;
        given.struct_size = sizeof given;
        cs_description_clear(&made);
        CHECK_OK(cs_description_set(&made, &given, DATA_BYTES, NAMED_BYTES));
        CHECK_EQUAL(made.description.names != NULL, has_names);
        if (frame == 0) {
            first[0] = read;
            first[1] = made;
        }
        CHECK(read.storage == first[0].storage && read.capacity == first[0].capacity);
        CHECK(made.storage == first[1].storage && made.capacity == first[1].capacity);
    }
    cs_description_free(&made);
    cs_description_free(&read);
}

const test_case name_cases[] = {
    {"names/layout", layout, ON_HOST},
    {"names/damage-is-refused", damage_is_refused, ON_HOST},
    {"names/bad-names-are-explained", bad_names_are_explained, ON_HOST},
    {"names/planes-are-named-once", planes_are_named_once, ON_HOST},
    {"names/a-steady-stream-keeps-its-storage", a_steady_stream_keeps_its_storage, ON_HOST},
    {NULL},
};
