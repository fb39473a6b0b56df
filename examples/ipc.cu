// A CUDA IPC program, ported by renaming. `ipc give` prints its handles and waits for the end of
// its input; `ipc take` reads them, and checks the numbers that the giver's kernel writes.
#include <cuda_runtime.h>
#include <cushare/ipc.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

constexpr int COUNT = 1 << 20;

struct handles {
    cushare_ipc_mem_handle memory;
    cushare_ipc_event_handle filled;
};

static void check(cudaError_t error) {
    if (error != cudaSuccess) {
        fprintf(stderr, "error %d: %s\n", error, cushare_last_error());
        exit(1);
    }
}

__global__ void fill_slowly(int *numbers) {
    for (long long start = clock64(); blockIdx.x == 0 && clock64() - start < 3000000000LL;) {
    }
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    numbers[index] = index + 1;
}

static void give() {
    handles shared;
    int *numbers;
    cushare_ipc_event filled;
    check(cushare_ipc_malloc(&numbers, COUNT * sizeof *numbers));
    check(cushare_ipc_event_create_with_flags(&filled,
                                              cudaEventInterprocess | cudaEventDisableTiming));
    fill_slowly<<<COUNT / 256, 256>>>(numbers);
    check(cushare_ipc_event_record(filled));
    check(cushare_ipc_get_mem_handle(&shared.memory, numbers));
    check(cushare_ipc_get_event_handle(&shared.filled, filled));

    fwrite(&shared, sizeof shared, 1, stdout);
    fflush(stdout);
    getchar();
    check(cushare_ipc_event_destroy(filled));
    check(cushare_ipc_free(numbers));
}

static bool take() {
    handles shared;
    std::vector<int> copy(COUNT);
    if (fread(&shared, sizeof shared, 1, stdin) != 1) {
        return false;
    }
    void *numbers;
    cushare_ipc_event filled;
    check(cushare_ipc_open_mem_handle(&numbers, shared.memory, cudaIpcMemLazyEnablePeerAccess));
    check(cushare_ipc_open_event_handle(&filled, shared.filled));
    check(cushare_ipc_stream_wait_event(nullptr, filled));
    check(cudaMemcpy(copy.data(), numbers, COUNT * sizeof(int), cudaMemcpyDeviceToHost));
    check(cushare_ipc_event_destroy(filled));
    check(cushare_ipc_close_mem_handle(numbers));
    return copy.front() == 1 && copy.back() == COUNT;
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "give") == 0) {
        give();
    } else if (argc == 2 && strcmp(argv[1], "take") == 0) {
        puts(take() ? "right" : "WRONG");
    } else {
        fputs("usage: ipc give | ipc take\n", stderr);
        return 2;
    }
}
