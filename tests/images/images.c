/* Image descriptions: their geometry, what is refused, their stored form, and their way to a peer.
 */
#include "actor.h"
#include "wire/description.h"

#define ROOM 4096

/* The sizes are those of FFmpeg's rawvideo for 5x3. */
static const struct {
    const char *name;
    const char *ffmpeg_name;
    const char *fourcc;
    uint32_t planes;
    uint64_t bytes;
} formats[] = {
    {"nv12", "nv12", "NV12", 2, 27},           {"nv21", "nv21", "NV21", 2, 27},
    {"p010", "p010le", "P010", 2, 54},         {"p016", "p016le", "P016", 2, 54},
    {"i420", "yuv420p", "YU12", 3, 27},        {"i420_10", "yuv420p10le", "S010", 3, 54},
    {"i422", "yuv422p", "YU16", 3, 33},        {"i444", "yuv444p", "YU24", 3, 45},
    {"yuy2", "yuyv422", "YUYV", 1, 36},        {"uyvy", "uyvy422", "UYVY", 1, 36},
    {"gray8", "GRAY", "R8  ", 1, 15},          {"gray16", "gray16le", "R16 ", 1, 30},
    {"rgb", "rgb24", "BG24", 1, 45},           {"bgr", "bgr24", "RG24", 1, 45},
    {"rgba", "RGBA", "AB24", 1, 60},           {"bgra", "bgra", "AR24", 1, 60},
    {"rgbx", "rgb0", "XB24", 1, 60},           {"bgrx", "bgr0", "XR24", 1, 60},
    {"i420_9", "yuv420p9le", "S009", 3, 54},   {"i420_12", "yuv420p12le", "S012", 3, 54},
    {"i420_14", "yuv420p14le", "S014", 3, 54}, {"i420_16", "yuv420p16le", "S016", 3, 54},
    {"i422_9", "yuv422p9le", "S209", 3, 66},   {"i422_10", "yuv422p10le", "S210", 3, 66},
    {"i422_12", "yuv422p12le", "S212", 3, 66}, {"i422_14", "yuv422p14le", "S214", 3, 66},
    {"i422_16", "yuv422p16le", "S216", 3, 66}, {"i444_9", "yuv444p9le", "S409", 3, 90},
    {"i444_10", "yuv444p10le", "S410", 3, 90}, {"i444_12", "yuv444p12le", "S412", 3, 90},
    {"i444_14", "yuv444p14le", "S414", 3, 90}, {"i444_16", "yuv444p16le", "S416", 3, 90},
    {"i411", "yuv411p", "YU11", 3, 27},        {"i440", "yuv440p", "I440", 3, 35},
    {"a444", "yuva444p", "A444", 4, 60},       {"gray9", "gray9le", "R9  ", 1, 30},
    {"gray10", "gray10le", "R10 ", 1, 30},     {"gray12", "gray12le", "R12 ", 1, 30},
    {"i420", "yuvj420p", "YU12", 3, 27},       {"i440", "YUVJ440P", "I440", 3, 35},
    {"i422_10", "yuv422p10", "S210", 3, 66},
};

static cushare_status describe(const cushare_image *image, uint64_t bytes) {
    cs_description copy = {{0}, NULL, 0};
    cushare_status status =
        cs_description_set(&copy, &SIZED(cushare_description, .image = image), bytes, ROOM);
    cs_description_free(&copy);
    return status;
}

static void every_format(void) {
    for (size_t i = 0; i < CS_COUNT(formats); i++) {
        cushare_image image = {.width = 5, .height = 3};
        uint64_t bytes;
        CHECK_OK(cushare_pixel_format_parse(formats[i].ffmpeg_name, &image.format));
        CHECK(strcmp(cushare_pixel_format_name(image.format), formats[i].name) == 0);
        CHECK(memcmp(&image.format, formats[i].fourcc, 4) == 0);
        CHECK_OK(cushare_image_layout(&image, 0, &bytes));
        CHECK_EQUAL(bytes, formats[i].bytes);
        CHECK_EQUAL(image.plane_count, formats[i].planes);
        CHECK_OK(describe(&image, bytes));
        CHECK_FAILS(describe(&image, bytes - 1), CUSHARE_INVALID_ARGUMENT, formats[i].name);
    }
    cushare_pixel_format format;
    CHECK_FAILS(cushare_pixel_format_parse("nv1", &format), CUSHARE_INVALID_ARGUMENT, "gray12");
    CHECK_FAILS(cushare_pixel_format_parse("", &format), CUSHARE_INVALID_ARGUMENT, "nv12");
    CHECK_FAILS(cushare_pixel_format_parse("yuv420p10be", &format), CUSHARE_INVALID_ARGUMENT,
                "nv12");
    CHECK_TEXT(cushare_pixel_format_name((cushare_pixel_format)7), "unknown");
}

/* Takes 320 bytes. */
static cushare_image example(void) {
    cushare_image image = {CUSHARE_PIXEL_P010, 5, 3, CUSHARE_IMAGE_BOTTOM_UP, {9, 1, 16, 9, 3}};
    image.capture_ns = 0x1122;
    image.duration_ns = 0x33;
    image.rate_numerator = 30000;
    image.rate_denominator = 1001;
    uint64_t bytes;
    CHECK_OK(cushare_image_layout(&image, 64, &bytes));
    CHECK_EQUAL(bytes, 320);
    return image;
}

#define CHECK_REFUSED(change, words)                                                               \
    image = example();                                                                             \
    change;                                                                                        \
    CHECK_FAILS(describe(&image, 320), CUSHARE_INVALID_ARGUMENT, words)

static void refusals(void) {
    cushare_image image;
    CHECK_REFUSED(image.format = (cushare_pixel_format)0, "format");
    CHECK_REFUSED(image.width = 0, "width");
    CHECK_REFUSED(image.height = UINT32_MAX, "height");
    CHECK_REFUSED(image.height = 5, "overlaps");
    CHECK_REFUSED(image.planes[1].pitch = 10, "less than a row");
    CHECK_REFUSED(image.planes[1].offset = 193, "odd addresses");
    CHECK_REFUSED(image.planes[1].offset = 246, "needs 322 bytes");
    CHECK_REFUSED(image.planes[0].pitch = UINT64_C(1) << 63, "larger than any frame");
    CHECK_REFUSED(image.flags = 32, "does not know");
    CHECK_REFUSED(image.flags = 18, "calls them unknown");
    CHECK_REFUSED(image.flags = 6, "field orders");
    CHECK_REFUSED(image.rate_denominator = 0, "frame rate");
    uint64_t bytes;
    CHECK_FAILS(cushare_image_layout(&image, 48, &bytes), CUSHARE_INVALID_ARGUMENT, "power of two");
}

static void check_is_example(const cushare_description *description) {
    static const cushare_tensor planes[] = {
        {0, {CUSHARE_DTYPE_UINT, 16, 1}, 2, {3, 5}, {32, 1}},
        {192, {CUSHARE_DTYPE_UINT, 16, 1}, 3, {2, 3, 2}, {32, 2, 1}}};
    cushare_image image = example();
    CHECK(description->image && memcmp(description->image, &image, sizeof image) == 0);
    CHECK_EQUAL(description->tensor_count, 2);
    CHECK(memcmp(description->tensors, planes, sizeof planes) == 0);
}

enum { SECTION_AT = 120, STORED_BYTES = SECTION_AT + 176 };

static void stored_form(void) {
    unsigned char stored[STORED_BYTES];
    unsigned char again[STORED_BYTES];
    CHECK(cs_hex_decode(stored, sizeof stored,
                        "0200000000000000"                 /* 2 tensors, no metadata */
                        "00000000000000000110010002000000" /* Y */
                        "0300000000000000050000000000000020000000000000000100000000000000"
                        "c0000000000000000110010003000000" /* U and V */
                        "020000000000000003000000000000000200000000000000"
                        "200000000000000002000000000000000100000000000000"
                        "01000000a8000000"                 /* an image, of 168 bytes */
                        "50303130050000000300000001000000" /* format, size, flags */
                        "0901100903000000"                 /* colour */
                        "22110000000000003300000000000000" /* times */
                        "30750000e90300000000000000000000" /* rate, aspect */
                        "00000000000000000000000002000000" /* 2 planes */
                        "000000000000000040000000000000000a00000003000000"
                        "c00000000000000040000000000000000c00000002000000"
                        "000000000000000000000000000000000000000000000000"
                        "000000000000000000000000000000000000000000000000"));
    cs_description copy = {{0}, NULL, 0};
    CHECK_OK(cs_description_unpack(&copy, stored, sizeof stored, 320));
    check_is_example(&copy.description);
    CHECK_EQUAL(cs_description_packed_bytes(&copy), sizeof stored);
    cs_description_pack(&copy, again);
    CHECK(memcmp(again, stored, sizeof stored) == 0);

    CHECK_FAILS(cs_description_unpack(&copy, stored, sizeof stored - 1, 320), CUSHARE_PROTOCOL, "");
    again[SECTION_AT + 12] = 6; /* a width that the tensors do not have */
    CHECK_FAILS(cs_description_unpack(&copy, again, sizeof again, 320), CUSHARE_PROTOCOL, "");
    for (size_t later = SECTION_AT; later <= SECTION_AT + 8; later += 8) {
        memcpy(again, stored, sizeof stored);
        again[later] = 'x'; /* a later version's section, and then its pixel format */
        CHECK_OK(cs_description_unpack(&copy, again, sizeof again, 320));
        CHECK(!copy.description.image && copy.description.tensor_count == 2);
    }
    cs_description_free(&copy);
}

/* Whatever a reader will take a zero to mean is what has to fit. */
static void zeros_are_checked_as_read(void) {
    struct {
        uint32_t counts[2];
        uint64_t offset;
        cushare_dtype dtype;
        uint32_t rank;
        int64_t extent;
        int64_t stride;
    } stored = {{1, 0}, 0, {CUSHARE_DTYPE_UINT, 8, 1}, 1, 1 << 30, 0};
    cs_description copy = {{0}, NULL, 0};
    CHECK_FAILS(cs_description_unpack(&copy, &stored, sizeof stored, 4096), CUSHARE_PROTOCOL, "");
    stored.extent = 4096;
    stored.dtype.lanes = 0;
    CHECK_OK(cs_description_unpack(&copy, &stored, sizeof stored, 4096));
    CHECK_EQUAL(copy.description.tensors[0].strides[0], 1);
    CHECK_EQUAL(copy.description.tensors[0].dtype.lanes, 1);

    cushare_tensor vast = {0, {CUSHARE_DTYPE_UINT, 8, 1}, 3, {INT64_MAX, 4, 2}, {0, 0, 1}};
    cushare_description given = SIZED(cushare_description, .tensors = &vast, .tensor_count = 1);
    CHECK_FAILS(cs_description_set(&copy, &given, 4096, ROOM), CUSHARE_INVALID_ARGUMENT, "count");
    cs_description_free(&copy);
}

static void check_listed(bool has_image) {
    char *json;
    CHECK_OK(cushare_list(me.context, PATIENT_MS, &json));
    CHECK_TEXT(json, test_name());
    CHECK_EQUAL(strstr(json, "\"image\":\"5x3:p010\"") != NULL, has_image);
    cushare_free(json);
}

static void receive_example(int64_t unused) {
    (void)unused;
    cushare_description description = EMPTY(cushare_description);
    cushare_frame *frame = receive();
    CHECK_OK(cushare_frame_get_description(frame, &description));
    check_is_example(&description);
    CHECK_EQUAL((uintptr_t)description.metadata % 16, 0);
    CHECK_TEXT(description.metadata, "left");
    CHECK_OK(cushare_frame_release(frame, me.stream));
}

static void on_a_channel(void) {
    test_peer *reader = start(NOWHERE);
    become_in_directory(OWNER);
    create_writer(2);
    ASK(reader, become_in_directory, GUEST);
    ASK(reader, open_reader, READ_ALL);
    wait_readers(1);
    cushare_image image = example();
    cushare_description description =
        SIZED(cushare_description, .metadata = "left", .metadata_bytes = 5, .image = &image);
    cushare_frame *frame = fill_frame(320, 1, me.stream);
    CHECK_OK(cushare_frame_describe(frame, &description));
    CHECK_FAILS(cushare_frame_truncate(frame, 200), CUSHARE_INVALID_ARGUMENT, "5x3:p010");
    /* What was read can be set again, and gains no second set of planes. */
    CHECK_OK(cushare_frame_get_description(frame, &description));
    CHECK_OK(cushare_frame_describe(frame, &description));
    CHECK_OK(cushare_frame_publish(frame, me.stream));
    ASK(reader, receive_example, 0);
    check_listed(true);
    put(1);
    ASK(reader, get, 1);
    check_listed(false);
    DISMISS(reader);
}

static void open_example(int64_t unused) {
    cushare_description description = EMPTY(cushare_description);
    open_name(unused);
    CHECK_OK(cushare_buffer_get_description(me.buffer, &description));
    check_is_example(&description);
}

static void on_a_buffer(void) {
    test_peer *holder = start(NOWHERE);
    become_in_directory(OWNER);
    cushare_image image = example();
    cushare_description description = SIZED(cushare_description, .image = &image);
    cushare_buffer_options options = SIZED(cushare_buffer_options, .description = &description);
    CHECK_FAILS(cushare_buffer_create(me.context, 200, &options, &me.buffer),
                CUSHARE_INVALID_ARGUMENT, "5x3:p010");
    CHECK_OK(cushare_buffer_create(me.context, 320, &options, &me.buffer));
    share_name(0);
    check_listed(true);
    ASK(holder, become_in_directory, GUEST);
    ASK(holder, open_example, 0);
    DISMISS(holder);
}

int main(int argc, char **argv) {
    static const test_case cases[] = {
        {"image/every-format", every_format, ON_HOST},
        {"image/refusals", refusals, ON_HOST},
        {"image/stored-form", stored_form, ON_HOST},
        {"image/channel", on_a_channel, ON_HOST | ON_VMM | ON_STAGED},
        {"image/buffer", on_a_buffer, ON_HOST | ON_VMM},
        {"description/zeros", zeros_are_checked_as_read, ON_HOST},
        {NULL},
    };
    static const test_case *const groups[] = {cases, NULL};
    return test_main(argc, argv, groups);
}
