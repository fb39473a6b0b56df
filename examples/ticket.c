/* `give` puts text in a buffer, prints a durable ticket and exits. `take` prints the text. */
#include "check.h"

#include <string.h>

static void give(cushare_context *context, char *text) {
    cushare_buffer *buffer;
    char ticket[CUSHARE_TICKET_BYTES];
    cushare_ticket_options options = {
        .struct_size = sizeof options, .flags = CUSHARE_TICKET_DURABLE, .ttl_ms = 60000};
    check(cushare_buffer_export(context, text, strlen(text), CUSHARE_EXPORT_COPY, NULL, NULL,
                                &buffer));
    check(cushare_buffer_share_ticket(buffer, &options, 10000, ticket));
    cushare_buffer_close(buffer);
    puts(ticket);
}

static void take(cushare_context *context, const char *ticket) {
    char text[256] = "";
    cushare_buffer *buffer;
    check(cushare_buffer_open_ticket(context, ticket, NULL, 10000, &buffer));
    uint64_t bytes = cushare_buffer_bytes(buffer);
    bytes = bytes < sizeof text ? bytes : sizeof text - 1;
    check(cushare_buffer_acquire(buffer, CUSHARE_ACCESS_READ, 1, NULL, 10000));
    copy_now(context, text, cushare_buffer_data(buffer), bytes);
    check(cushare_buffer_release(buffer, NULL));
    cushare_buffer_close(buffer);
    puts(text);
}

int main(int argc, char **argv) {
    int giving = argc == 3 && strcmp(argv[1], "give") == 0;
    usage_unless(giving || (argc == 3 && strcmp(argv[1], "take") == 0),
                 "example-ticket give TEXT | take TICKET");
    cushare_context *context;
    check(cushare_context_create(NULL, &context));
    if (giving) {
        give(context, argv[2]);
    } else {
        take(context, argv[2]);
    }
    cushare_context_close(context);
    return 0;
}
