// Adds up the frames from writer.cu with a kernel.
#include <cstdio>
#include <cushare/cushare.h>

__device__ unsigned long long total;

__global__ void add_up(const int *pixels) {
    atomicAdd(&total, pixels[blockIdx.x * blockDim.x + threadIdx.x]);
}

int main(int argc, char **argv) {
    cushare_context_options on_gpu = {sizeof on_gpu, CUSHARE_LOCATION_DEVICE};
    cushare_context *context;
    cushare_reader *reader;
    cushare_connection connection = {sizeof connection};
    if (cushare_context_create(&on_gpu, &context) ||
        cushare_reader_open(context, argc > 1 ? argv[1] : "camera", nullptr, 60000, &reader) ||
        cushare_reader_get_connection(reader, &connection)) {
        fprintf(stderr, "reader: %s\n", cushare_last_error());
        return 1;
    }
    puts(connection.summary); // the transport, and why no better one

    cushare_frame *frame;
    cushare_status status;
    while ((status = cushare_reader_receive(reader, nullptr, 10000, &frame)) == CUSHARE_OK) {
        add_up<<<1024, 1024>>>((const int *)cushare_frame_data(frame));
        cushare_frame_release(frame, nullptr); // takes effect when the kernel is done
    }
    unsigned long long sum = 0;
    cudaMemcpyFromSymbol(&sum, total, sizeof sum);
    printf("sum %llu: %s\n", sum, cushare_last_error());
    cushare_reader_close(reader);
    cushare_context_close(context);
    return status != CUSHARE_END;
}
