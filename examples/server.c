/* Answers many clients (client.c) from one thread. Each has a channel in each direction. */
#include "check.h"

#include <ctype.h>

enum { MAX_CLIENTS = 64, MAX_REQUEST_BYTES = 256 };

/* Stands for inference. */
static void answer(cushare_context *context, const cushare_frame *request, cushare_writer *writer) {
    unsigned char text[MAX_REQUEST_BYTES];
    uint64_t bytes = cushare_frame_bytes(request);
    bytes = bytes < sizeof text ? bytes : sizeof text;
    copy_now(context, text, cushare_frame_data(request), bytes);
    for (uint64_t i = 0; i < bytes; i++) {
        text[i] = (unsigned char)toupper(text[i]);
    }
    check(cushare_writer_send(writer, text, bytes, NULL, NULL, 10000));
}

int main(int argc, char **argv) {
    size_t count = argc == 3 ? strtoul(argv[2], NULL, 10) : 0;
    usage_unless(count > 0 && count <= MAX_CLIENTS, "example-server NAME CLIENTS");
    cushare_context *context;
    check(cushare_context_create(NULL, &context));

    cushare_writer *responses[MAX_CLIENTS];
    cushare_reader *requests[MAX_CLIENTS];
    cushare_waitable *waitables[MAX_CLIENTS];
    for (size_t i = 0; i < count; i++) {
        char name[CUSHARE_MAX_NAME_BYTES + 1];
        snprintf(name, sizeof name, "responses/%u/%s", (unsigned)i, argv[1]);
        check(cushare_writer_create(context, name, NULL, &responses[i]));
        snprintf(name, sizeof name, "requests/%u/%s", (unsigned)i, argv[1]);
        check(cushare_reader_open(context, name, NULL, CUSHARE_FOREVER, &requests[i]));
        waitables[i] = cushare_reader_waitable(requests[i]);
    }

    while (count > 0) {
        size_t i;
        cushare_frame *request;
        check(cushare_wait_any(waitables, count, CUSHARE_FOREVER, &i));
        cushare_status status = cushare_reader_receive(requests[i], NULL, 0, &request);
        if (status == CUSHARE_OK) {
            answer(context, request, responses[i]);
            check(cushare_frame_release(request, NULL));
        } else if (status != CUSHARE_TIMEOUT) { /* this client has finished, or died */
            puts(cushare_last_error());
            cushare_reader_close(requests[i]);
            check(cushare_writer_close(responses[i]));
            count--;
            requests[i] = requests[count];
            responses[i] = responses[count];
            waitables[i] = waitables[count];
        }
    }
    cushare_context_close(context);
    return 0;
}
