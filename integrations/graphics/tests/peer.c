/* One end of a channel of pictures: peer read|write|time|misuse NAME [SETTING[=VALUE]...]
 * It checks every pixel, and prints what happened as lines of "key value". */
#include "api.h"
#include "pretence.h"

#include <string.h>
#include <unistd.h>

static char **settings;
static uint8_t *pixels;

static const char *setting(const char *name, const char *otherwise) {
    size_t length = strlen(name);
    for (char **each = settings; *each; each++) {
        if (strncmp(*each, name, length) == 0 && strchr("=", (*each)[length])) {
            return (*each)[length] ? *each + length + 1 : "1";
        }
    }
    return otherwise;
}

static uint32_t number(const char *name, const char *otherwise) {
    return (uint32_t)strtoul(setting(name, otherwise), NULL, 10);
}

static uint32_t transports(void) {
    uint32_t set = 0;
    const char *list = setting("transports", NULL);
    REQUIRE(!list || cushare_transports_parse(list, &set) == CUSHARE_OK);
    return set;
}

static uint8_t pixel(uint64_t sequence, uint32_t plane, size_t index) {
    return (uint8_t)(((index + 1) * 2654435761U + sequence * 40503 * 65537 + plane * 99991) >> 13);
}

static size_t make_room(const cushare_image *image, uint32_t plane) {
    size_t bytes = (size_t)image->planes[plane].row_bytes * image->planes[plane].rows;
    free(pixels);
    pixels = malloc(bytes);
    REQUIRE(pixels);
    return bytes;
}

#define TRY(call)                                                                                  \
    do {                                                                                           \
        cushare_status tried = (call);                                                             \
        if (tried != CUSHARE_OK) {                                                                 \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

static void print_first(const api_frame *frame) {
    printf("copied %s\n", frame->why_copied ? frame->why_copied : "no");
}

static cushare_status open_reader(const char *name) {
    cushare_reader_options options = {
        sizeof options, number("latest", "0") ? CUSHARE_DELIVERY_LATEST : CUSHARE_DELIVERY_ALL,
        number("max_held", "0"), transports(), number("follow", "0")};
    cushare_connection connection = {sizeof connection};
    TRY(api_open_reader(name, &options));
    TRY(api_get_connection(&connection));
    printf("transport %s\nsummary %s\n", cushare_transport_name(connection.transport),
           connection.summary);
    return CUSHARE_OK;
}

static cushare_status check_frame(const api_frame *frame, uint64_t *sequence) {
    cushare_frame_info info = {sizeof info};
    cushare_image image = *frame->image;
    TRY(cushare_frame_get_info(frame->core, &info));
    REQUIRE(number("latest", "0") || number("follow", "0") || !*sequence ||
            info.sequence == *sequence + 1);
    *sequence = info.sequence;
    for (uint32_t plane = 0; plane < image.plane_count; plane++) {
        TRY(api_to_texture(plane, 0));
    }
    /* Before the copies are known to be done, so a slot that came back early would be overwritten.
     */
    TRY(api_release());
    for (uint32_t plane = 0; plane < image.plane_count; plane++) {
        size_t bytes = make_room(&image, plane);
        api_read_texture(plane, pixels, bytes);
        for (size_t i = 0; i < bytes; i++) {
            REQUIRE(pixels[i] == pixel(info.sequence, plane, i));
        }
    }
    return CUSHARE_OK;
}

static cushare_status read_frames(const char *name, uint32_t *count) {
    uint64_t sequence = 0;
    int64_t timeout_ms = number("timeout", "60000");
    TRY(open_reader(name));
    while (*count < number("frames", "1000000000")) {
        api_frame frame;
        cushare_status status = api_receive(timeout_ms, &frame);
        if (status == CUSHARE_TIMEOUT && timeout_ms == 0) {
            usleep(1000);
            continue;
        }
        TRY(status);
        if (*count == 0) {
            print_first(&frame);
        }
        pretend.is_lost = *count + 1 == number("lose_at", "0");
        TRY(check_frame(&frame, &sequence));
        if (++*count == number("pause_at", "0")) {
            puts("paused yes");
            getchar();
        }
    }
    return CUSHARE_OK;
}

static cushare_status send_frame(uint64_t sequence) {
    uint32_t growth = number("grow", "0") * (uint32_t)(sequence / 8);
    cushare_image image = {0, number("width", "101") + growth, number("height", "67") + growth};
    api_frame frame;
    TRY(cushare_pixel_format_parse(setting("format", "rgba"), &image.format));
    TRY(api_acquire(&image, &frame));
    if (sequence == 1) {
        print_first(&frame);
    }
    for (uint32_t plane = 0; !number("blank", "0") && plane < frame.image->plane_count; plane++) {
        size_t bytes = make_room(frame.image, plane);
        for (size_t i = 0; i < bytes; i++) {
            pixels[i] = pixel(sequence, plane, i);
        }
        api_fill_texture(plane, pixels, bytes);
        TRY(api_from_texture(plane));
    }
    if (sequence == number("lose_at", "0")) {
        TRY(api_flush(60000));
        pretend.is_lost = true;
    }
    return api_publish();
}

static cushare_status write_frames(const char *name, uint32_t *count) {
    cushare_writer_options options = {
        .struct_size = sizeof options, .slots = 3, .transports = transports()};
    TRY(api_create_writer(name, &options));
    TRY(cushare_writer_wait_readers(api_writer(), number("readers", "1"), 60000));
    for (; *count < number("frames", "20"); ++*count) {
        pretend.is_busy = *count + 1 == number("pause_at", "0") && api_flush(60000) == CUSHARE_OK;
        TRY(send_frame(*count + 1));
        if (pretend.is_busy) {
            cushare_writer_info info = {sizeof info};
            REQUIRE(api_flush(50) == CUSHARE_TIMEOUT);
            TRY(cushare_writer_get_info(api_writer(), &info));
            REQUIRE(info.published == *count);
            pretend.is_busy = false;
        }
    }
    return api_flush(60000);
}

static int by_size(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* With `again`, one frame is held and copied over and over, with no other call of the library. That
 * is all that is left of a hand-written import once it has been made. */
static cushare_status time_frames(const char *name, uint32_t *count) {
    enum { FRAMES = 200 };
    uint64_t times[FRAMES];
    bool is_again = number("again", "0");
    api_frame frame;
    TRY(open_reader(name));
    TRY(api_receive(60000, &frame));
    print_first(&frame);
    TRY(is_again ? CUSHARE_OK : api_release());
    for (; *count < FRAMES; ++*count) {
        uint64_t start = cushare_now_ns();
        TRY(is_again ? CUSHARE_OK : api_receive(60000, &frame));
        TRY(api_to_texture(0, 0));
        TRY(is_again ? CUSHARE_OK : api_release());
        api_finish();
        times[*count] = cushare_now_ns() - start;
    }
    qsort(times, FRAMES, sizeof *times, by_size);
    printf("median_ns %llu\n", (unsigned long long)times[FRAMES / 2]);
    return CUSHARE_OK;
}

#define REFUSED(call, status, words)                                                               \
    REQUIRE((call) == (status) && strstr(cushare_last_error(), words))

static cushare_status misuse(const char *name) {
    api_frame frame;
    TRY(open_reader(name));
    REFUSED(api_receive(-2, &frame), CUSHARE_INVALID_ARGUMENT, "timeout");
    TRY(api_receive(60000, &frame));
    REFUSED(api_to_texture(1, 0), CUSHARE_INVALID_ARGUMENT, "rgba has no plane 1");
    REFUSED(api_to_texture(0, 1), CUSHARE_INVALID_ARGUMENT, "101x67, but the texture only 100x67");
    TRY(api_to_texture(0, 0));
    REFUSED(api_from_texture(0), CUSHARE_INVALID_STATE, "read-only");
    REFUSED(api_publish(), CUSHARE_INVALID_STATE, "released, not published");
    TRY(api_release());
    REFUSED(api_release(), CUSHARE_INVALID_STATE, "already");
    for (int i = 0; i < 3; i++) {
        TRY(api_receive(60000, &frame));
    }
    /* The close has these three to release. */
    REQUIRE(api_receive(60000, &frame) == CUSHARE_LIMIT);
    return CUSHARE_OK;
}

int main(int argc, char **argv) {
    REQUIRE(argc >= 3);
    setvbuf(stdout, NULL, _IOLBF, 0);
    settings = argv + 3;
    pretend.reopens = number("reopens", "0");
    pretend.refuses = number("refuses", "0") || pretend.reopens;
    pretend.imports_nothing = number("imports_nothing", "0");
    pretend.imports_only_dedicated = number("imports_only_dedicated", "0");
    pretend.max_buffer_bytes = (uint64_t)number("max_buffer_bytes", "0");
    pretend.gives_zeros = number("gives_zeros", "0");
    pretend.is_cuda_gpu = number("is_cuda_gpu", "0") || pretend.refuses || pretend.gives_zeros;
    pretend.lacks_host_import = number("lacks_host_import", "0");
    cushare_context_options context = {sizeof context, number("host", "0") ? CUSHARE_LOCATION_HOST
                                                                           : CUSHARE_LOCATION_AUTO};
    uint32_t count = 0;
    api_start(&context, number("find", "0") ? argv[2] : NULL);
    cushare_status status = strcmp(argv[1], "read") == 0    ? read_frames(argv[2], &count)
                            : strcmp(argv[1], "write") == 0 ? write_frames(argv[2], &count)
                            : strcmp(argv[1], "time") == 0  ? time_frames(argv[2], &count)
                                                            : misuse(argv[2]);
    printf("status %s\nerror %s\nframes %u\nimports %d\n", cushare_status_name(status),
           status ? cushare_last_error() : "", count, pretend.imports);
    printf("closed %s\n", cushare_status_name(api_close()));
    REQUIRE(pretend.imports == 0);
    api_stop();
    free(pixels);
    return 0;
}
