/* Streams three numbers from `example-numbers write` to `example-numbers read`. It runs on a GPU if
 * there is one, and needs no CUDA Toolkit. */
#include "check.h"

#include <string.h>

static void write_numbers(cushare_context *context) {
    cushare_writer *writer;
    check(cushare_writer_create(context, "numbers", NULL, &writer));
    check(cushare_writer_wait_readers(writer, 1, CUSHARE_FOREVER));
    for (int number = 1; number <= 3; number++) {
        cushare_frame *frame;
        check(cushare_writer_acquire(writer, sizeof number, NULL, 10000, &frame));
        copy_now(context, cushare_frame_data(frame), &number, sizeof number); /* or a kernel */
        check(cushare_frame_publish(frame, NULL));
    }
    check(cushare_writer_close(writer));
}

static void read_numbers(cushare_context *context) {
    cushare_reader *reader;
    cushare_frame *frame;
    cushare_status status;
    check(cushare_reader_open(context, "numbers", NULL, CUSHARE_FOREVER, &reader));
    while ((status = cushare_reader_receive(reader, NULL, 10000, &frame)) != CUSHARE_END) {
        int number;
        check(status);
        copy_now(context, &number, cushare_frame_data(frame), sizeof number); /* or a kernel */
        check(cushare_frame_release(frame, NULL));
        printf("number %d\n", number);
    }
    cushare_reader_close(reader);
}

int main(int argc, char **argv) {
    usage_unless(argc == 2 && (!strcmp(argv[1], "write") || !strcmp(argv[1], "read")),
                 "example-numbers write|read");
    cushare_context *context;
    check(cushare_context_create(NULL, &context));
    if (strcmp(argv[1], "write") == 0) {
        write_numbers(context);
    } else {
        read_numbers(context);
    }
    cushare_context_close(context);
    return 0;
}
