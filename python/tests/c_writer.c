/* Sends three frames for a Python reader: one tensor, two strided ones, and plain bytes. */
#include <cushare/cushare.h>

#include <stdio.h>

static cushare_status send_frames(cushare_writer *writer) {
    static const float values[6] = {0, 1, 2, 3, 4, 5};
    const cushare_dtype float32 = {CUSHARE_DTYPE_FLOAT, 32, 1};
    const cushare_tensor matrix = {0, float32, 2, {2, 3}};
    const cushare_tensor views[2] = {{0, float32, 2, {3, 2}, {1, 3}},
                                     {5 * sizeof(float), float32, 1, {3}, {-2}}};
    const cushare_description one = {sizeof one, &matrix, 1, "from C", 6};
    const cushare_description two = {sizeof two, views, 2, NULL, 0};
    const cushare_description *descriptions[3] = {&one, &two, NULL};

    cushare_status status = cushare_writer_wait_readers(writer, 1, 60000);
    for (int i = 0; i < 3 && status == CUSHARE_OK; i++) {
        status = cushare_writer_send(writer, values, sizeof values, descriptions[i], NULL, 60000);
    }
    return status;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: c_writer NAME\n", stderr);
        return 2;
    }
    cushare_context *context = NULL;
    cushare_writer *writer = NULL;
    int failed = cushare_context_create(NULL, &context) != CUSHARE_OK ||
                 cushare_writer_create(context, argv[1], NULL, &writer) != CUSHARE_OK ||
                 send_frames(writer) != CUSHARE_OK;
    if (failed) {
        fprintf(stderr, "%s\n", cushare_last_error());
    }
    failed |= cushare_writer_close(writer) != CUSHARE_OK;
    cushare_context_close(context);
    return failed;
}
