/* consumer write NAME | read NAME | tools | no-tools */
#include <cushare/cushare.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* clang-tidy borrows the library's settings for this file. */
#if (defined(WIN32_LEAN_AND_MEAN) || defined(_GNU_SOURCE)) && !defined(__clang_analyzer__)
#error "cushare's compiler settings must not reach its users"
#endif

enum { FRAMES = 100, FRAME_BYTES = 100000, TIMEOUT_MS = 60000 };

static void require(int condition, const char *what) {
    if (!condition) {
        fprintf(stderr, "failed: %s\nlast error: %s\n", what, cushare_last_error());
        exit(1);
    }
}
#define CALL(call) require((call) == CUSHARE_OK, #call)

static unsigned char *contents_of(int frame) {
    static unsigned char bytes[FRAME_BYTES];
    for (int i = 0; i < FRAME_BYTES; i++) {
        bytes[i] = (unsigned char)((i + frame) % 251);
    }
    return bytes;
}

static void write_frames(cushare_context *context, const char *name) {
    cushare_writer *writer;
    CALL(cushare_writer_create(context, name, NULL, &writer));
    CALL(cushare_writer_wait_readers(writer, 1, TIMEOUT_MS));
    for (int i = 0; i < FRAMES; i++) {
        CALL(cushare_writer_send(writer, contents_of(i), FRAME_BYTES, NULL, NULL, TIMEOUT_MS));
    }
    CALL(cushare_writer_close(writer));
}

static void read_frames(cushare_context *context, const char *name) {
    cushare_reader *reader;
    cushare_frame *frame;
    CALL(cushare_reader_open(context, name, NULL, TIMEOUT_MS, &reader));
    for (int i = 0; i < FRAMES; i++) {
        CALL(cushare_reader_receive(reader, NULL, TIMEOUT_MS, &frame));
        require(cushare_frame_bytes(frame) == FRAME_BYTES &&
                    memcmp(cushare_frame_data(frame), contents_of(i), FRAME_BYTES) == 0,
                "the frame arrives unchanged");
        CALL(cushare_frame_release(frame, NULL));
    }
    require(cushare_reader_receive(reader, NULL, TIMEOUT_MS, &frame) == CUSHARE_END, "the end");
    cushare_reader_close(reader);
}

/* cushare_probe() runs cushare-probe, and a durable ticket runs cushare. */
static void use_tools(cushare_context *context) {
    char *report;
    CALL(cushare_probe(NULL, &report));
    require(strstr(report, "\"selected\"") != NULL, "the probe selects a transport");
    cushare_free(report);

    cushare_buffer *buffer;
    cushare_ticket_options durable = {.struct_size = sizeof durable,
                                      .flags = CUSHARE_TICKET_DURABLE};
    char ticket[CUSHARE_TICKET_BYTES];
    CALL(cushare_buffer_create(context, FRAME_BYTES, NULL, &buffer));
    CALL(cushare_buffer_share_ticket(buffer, &durable, TIMEOUT_MS, ticket));
    CALL(cushare_ticket_revoke(context, ticket, TIMEOUT_MS));
    cushare_buffer_close(buffer);
}

static void miss_tools(void) {
    char *report;
    cushare_status status = cushare_probe(NULL, &report);
    /* The machine may have the tools on its PATH. */
    require(status == CUSHARE_OK ||
                (status == CUSHARE_NOT_FOUND && strstr(cushare_last_error(), "CUSHARE_TOOLS_DIR")),
            "the error says how to point at the tools");
    cushare_free(report);
}

int main(int argc, char **argv) {
    require(argc > 1, "a command is given");
    cushare_context_options options = {.struct_size = sizeof options,
                                       .location = CUSHARE_LOCATION_HOST};
    cushare_context *context;
    CALL(cushare_context_create(&options, &context));
    if (strcmp(argv[1], "write") == 0) {
        write_frames(context, argv[2]);
    } else if (strcmp(argv[1], "read") == 0) {
        read_frames(context, argv[2]);
    } else if (strcmp(argv[1], "tools") == 0) {
        use_tools(context);
    } else {
        miss_tools();
    }
    cushare_context_close(context);
    return 0;
}
