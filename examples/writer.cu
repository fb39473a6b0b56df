// Fills 100 frames with a kernel, and hands each to reader.cu.
#include <cstdio>
#include <cstdlib>
#include <cushare/cushare.h>

static void check(cushare_status status) {
    if (status != CUSHARE_OK) {
        fprintf(stderr, "writer: %s\n", cushare_last_error());
        exit(1);
    }
}

__global__ void render(int *pixels, int value) {
    pixels[blockIdx.x * blockDim.x + threadIdx.x] = value;
}

int main(int argc, char **argv) {
    cushare_context_options on_gpu = {sizeof on_gpu, CUSHARE_LOCATION_DEVICE};
    cushare_context *context;
    cushare_writer *writer;
    check(cushare_context_create(&on_gpu, &context));
    check(cushare_writer_create(context, argc > 1 ? argv[1] : "camera", nullptr, &writer));
    check(cushare_writer_wait_readers(writer, 1, CUSHARE_FOREVER));
    cushare_connection connection = {sizeof connection};
    check(cushare_writer_get_connection(writer, 0, &connection));
    puts(connection.summary);

    for (int i = 1; i <= 100; i++) {
        cushare_frame *frame;
        check(cushare_writer_acquire(writer, 1024 * 1024 * sizeof(int), nullptr, 10000, &frame));
        render<<<1024, 1024>>>((int *)cushare_frame_data(frame), i);
        check(cushare_frame_publish(frame, nullptr)); // does not wait for the kernel
    }
    check(cushare_writer_close(writer));
    cushare_context_close(context);
}
