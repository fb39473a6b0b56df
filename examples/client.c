/* Sends each word to server.c, and prints the reply. It needs no GPU, even if the server has one.
 */
#include "check.h"

#include <string.h>

int main(int argc, char **argv) {
    usage_unless(argc > 2, "example-client NAME WORD...");
    cushare_context_options on_host = {sizeof on_host, CUSHARE_LOCATION_HOST};
    cushare_context *context;
    cushare_client *client;
    check(cushare_context_create(&on_host, &context));
    check(cushare_client_open(context, argv[1], NULL, 60000, &client));

    for (int i = 2; i < argc; i++) {
        uint64_t request;
        cushare_frame *reply;
        check(cushare_client_send(client, argv[i], strlen(argv[i]), NULL, NULL, 10000, &request));
        check(cushare_client_receive(client, &request, NULL, 10000, &reply));
        printf("%.*s\n", (int)cushare_frame_bytes(reply), (const char *)cushare_frame_data(reply));
        check(cushare_frame_release(reply, NULL));
    }
    cushare_client_close(client);
    cushare_context_close(context);
    return 0;
}
