// Shares cudaMalloc memory in place, as cudaIpcGetMemHandle would. With no argument it prints a
// ticket and waits; given that ticket, it reads the memory.
#include "check.h"

static void lend(cushare_context *context) {
    const size_t bytes = 2 << 20;
    void *data;
    cudaMalloc(&data, bytes);
    cudaMemsetAsync(data, 42, bytes);

    cushare_buffer *buffer;
    char ticket[CUSHARE_TICKET_BYTES];
    check(cushare_buffer_export(context, data, bytes, CUSHARE_EXPORT_ALIAS, nullptr, nullptr,
                                &buffer));
    check(cushare_buffer_share_ticket(buffer, nullptr, 0, ticket));
    puts(ticket);
    fflush(stdout);

    check(cushare_buffer_wait_unshared(buffer, CUSHARE_FOREVER));
    cushare_buffer_close(buffer);
    cudaFree(data);
}

static void borrow(cushare_context *context, const char *ticket) {
    cushare_buffer *buffer;
    unsigned char first = 0;
    check(cushare_buffer_open_ticket(context, ticket, nullptr, 10000, &buffer));
    check(cushare_buffer_acquire(buffer, CUSHARE_ACCESS_READ, 1, nullptr, 10000));
    cudaMemcpy(&first, cushare_buffer_data(buffer), 1, cudaMemcpyDeviceToHost);
    check(cushare_buffer_release(buffer, nullptr));
    cushare_buffer_close(buffer);
    printf("first byte %d\n", first);
}

int main(int argc, char **argv) {
    cushare_context_options on_gpu = {sizeof on_gpu, CUSHARE_LOCATION_DEVICE};
    cushare_context *context;
    check(cushare_context_create(&on_gpu, &context));
    if (argc > 1) {
        borrow(context, argv[1]);
    } else {
        lend(context);
    }
    cushare_context_close(context);
}
