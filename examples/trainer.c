/* Pushes weights to several workers. It prints a ticket for each: pass it to worker.c. */
#include "check.h"

enum { ROWS = 256, COLUMNS = 512 };

int main(int argc, char **argv) {
    long workers = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    usage_unless(workers > 0, "example-trainer WORKERS");
    cushare_context *context;
    check(cushare_context_create(NULL, &context));

    static float values[ROWS * COLUMNS];
    const uint64_t steps = 50;
    cushare_tensor matrix = {
        .dtype = {CUSHARE_DTYPE_FLOAT, 32}, .rank = 2, .shape = {ROWS, COLUMNS}};
    cushare_description description = {.struct_size = sizeof description,
                                       .tensors = &matrix,
                                       .tensor_count = 1,
                                       .metadata = &steps,
                                       .metadata_bytes = sizeof steps};
    cushare_buffer_options options = {.struct_size = sizeof options, .description = &description};
    cushare_buffer *weights;
    check(cushare_buffer_create(context, sizeof values, &options, &weights));

    for (long i = 0; i < workers; i++) {
        char ticket[CUSHARE_TICKET_BYTES];
        check(cushare_buffer_share_ticket(weights, NULL, 0, ticket));
        puts(ticket);
    }
    fflush(stdout);

    for (uint64_t step = 1; step <= steps; step++) {
        for (size_t i = 0; i < sizeof values / sizeof *values; i++) {
            values[i] += 1; /* stands for the optimiser */
        }
        check(cushare_buffer_acquire(weights, CUSHARE_ACCESS_WRITE, 0, NULL, CUSHARE_FOREVER));
        check(cushare_copy(context, cushare_buffer_data(weights), values, sizeof values, NULL));
        check(cushare_buffer_release(weights, NULL));
    }

    /* Until every ticket has been opened, and every worker has closed the buffer or died. */
    check(cushare_buffer_wait_unshared(weights, CUSHARE_FOREVER));
    cushare_buffer_close(weights);
    cushare_context_close(context);
    return 0;
}
