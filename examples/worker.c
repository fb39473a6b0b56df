/* Follows the weights of trainer.c, and never sees half an update. */
#include "check.h"

#include <string.h>

int main(int argc, char **argv) {
    usage_unless(argc == 2, "example-worker TICKET");
    cushare_context *context;
    cushare_buffer *weights;
    check(cushare_context_create(NULL, &context));
    check(cushare_buffer_open_ticket(context, argv[1], NULL, 10000, &weights));

    uint64_t steps;
    cushare_description description = {.struct_size = sizeof description};
    check(cushare_buffer_get_description(weights, &description));
    usage_unless(description.metadata_bytes == sizeof steps, "example-worker TRAINER'S-TICKET");
    memcpy(&steps, description.metadata, sizeof steps);
    const float *first = cushare_buffer_data(weights);
    const float *last = first + cushare_buffer_bytes(weights) / sizeof *first - 1;

    cushare_buffer_info info = {.struct_size = sizeof info};
    while (info.version < steps) {
        float ends[2];
        check(cushare_buffer_acquire(weights, CUSHARE_ACCESS_READ, info.version + 1, NULL, 10000));
        check(cushare_buffer_get_info(weights, &info));
        copy_now(context, &ends[0], first, sizeof *first);
        copy_now(context, &ends[1], last, sizeof *last);
        check(cushare_buffer_release(weights, NULL));
        printf("version %u: %g to %g\n", (unsigned)info.version, ends[0], ends[1]);
    }
    cushare_buffer_close(weights);
    cushare_context_close(context);
    return 0;
}
