/* Answers any number of clients (client.c), until it is stopped. */
#include "check.h"

#include <ctype.h>

int main(int argc, char **argv) {
    usage_unless(argc == 2, "example-server NAME");
    cushare_context *context;
    cushare_reader *server;
    cushare_reader_options options = {.struct_size = sizeof options, .serves_requests = 1};
    check(cushare_context_create(NULL, &context));
    check(cushare_reader_create(context, argv[1], &options, &server));

    for (;;) {
        unsigned char text[255];
        cushare_frame *request;
        check(cushare_reader_receive(server, NULL, CUSHARE_FOREVER, &request));
        uint64_t bytes = cushare_frame_bytes(request);
        if (bytes > sizeof text) {
            check(cushare_frame_reject(request, "the text is too long"));
        } else {
            copy_now(context, text, cushare_frame_data(request), bytes);
            for (uint64_t i = 0; i < bytes; i++) {
                text[i] = (unsigned char)toupper(text[i]); /* stands for inference */
            }
            check(cushare_frame_reply(request, text, bytes, NULL, NULL));
        }
        check(cushare_frame_release(request, NULL));
    }
}
