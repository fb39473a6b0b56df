/* Sends each word to server.c, and prints the response. Clients are numbered from 0. */
#include "check.h"

#include <string.h>

int main(int argc, char **argv) {
    usage_unless(argc > 3, "example-client NAME NUMBER WORD...");
    char name[CUSHARE_MAX_NAME_BYTES + 1];
    cushare_context *context;
    cushare_reader *responses;
    cushare_writer *requests;
    check(cushare_context_create(NULL, &context));
    snprintf(name, sizeof name, "responses/%s/%s", argv[2], argv[1]);
    check(cushare_reader_open(context, name, NULL, CUSHARE_FOREVER, &responses));
    snprintf(name, sizeof name, "requests/%s/%s", argv[2], argv[1]);
    check(cushare_writer_create(context, name, NULL, &requests));
    check(cushare_writer_wait_readers(requests, 1, CUSHARE_FOREVER));

    for (int i = 3; i < argc; i++) {
        char text[256] = "";
        cushare_frame *response;
        check(cushare_writer_send(requests, argv[i], strlen(argv[i]), NULL, NULL, 10000));
        check(cushare_reader_receive(responses, NULL, CUSHARE_FOREVER, &response));
        uint64_t bytes = cushare_frame_bytes(response);
        bytes = bytes < sizeof text ? bytes : sizeof text - 1;
        copy_now(context, text, cushare_frame_data(response), bytes);
        check(cushare_frame_release(response, NULL));
        puts(text);
    }
    check(cushare_writer_close(requests));
    cushare_reader_close(responses);
    cushare_context_close(context);
    return 0;
}
