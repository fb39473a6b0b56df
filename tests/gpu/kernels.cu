#include "kernels.h"

#include <cstdio>
#include <cstdlib>
#include <map>

#define CHECK(call) check(#call, call)

namespace {

constexpr int blocks = 64;
constexpr int threads = 256;
constexpr uint64_t stride = blocks * threads;

std::map<void *, cudaGraphExec_t> graphs;

__device__ unsigned long long wrong_words;
__device__ uint64_t graph_seed;
__device__ volatile int stopped;

void check(const char *call, cudaError_t error) {
    if (error != cudaSuccess) {
        fprintf(stderr, "  %s: %s\n", call, cudaGetErrorString(error));
        abort();
    }
}

__device__ uint64_t now_ns() {
    uint64_t ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

__device__ void dawdle(int ms) {
    for (uint64_t end = now_ns() + ms * UINT64_C(1000000); now_ns() < end && !stopped;) {
    }
}

__device__ uint64_t word_at(uint64_t index, uint64_t seed) {
    return (index + 1) * UINT64_C(0x9e3779b97f4a7c15) + seed;
}

__device__ void write_words(uint64_t *words, uint64_t from, uint64_t to, uint64_t seed) {
    for (uint64_t i = from + blockIdx.x * threads + threadIdx.x; i < to; i += stride) {
        words[i] = word_at(i, seed);
    }
}

__global__ void fill(uint64_t *words, uint64_t count, uint64_t seed, int ms) {
    write_words(words, 0, count / 2, seed);
    dawdle(ms);
    write_words(words, count / 2, count, seed);
}

__global__ void fill_from_graph_seed(uint64_t *words, uint64_t count) {
    write_words(words, 0, count, graph_seed);
}

__global__ void count_wrong(const uint64_t *words, uint64_t count, uint64_t seed, int ms) {
    dawdle(ms);
    unsigned long long wrong = 0;
    for (uint64_t i = blockIdx.x * threads + threadIdx.x; i < count; i += stride) {
        wrong += words[i] != word_at(i, seed);
    }
    atomicAdd(&wrong_words, wrong);
}

__global__ void set_state(uint64_t seed, int stop) {
    graph_seed = seed;
    stopped = stop;
}

__global__ void idle(int ms, bool then_trap) {
    dawdle(ms);
    if (then_trap) {
        __trap();
    }
}

} // namespace

void kernels_load() {
    const unsigned long long zero = 0;
    set_state<<<1, 1>>>(0, 0);
    fill<<<1, 1>>>(nullptr, 0, 0, 0);
    fill_from_graph_seed<<<1, 1>>>(nullptr, 0);
    count_wrong<<<1, 1>>>(nullptr, 0, 0, 0);
    idle<<<1, 1>>>(0, false);
    CHECK(cudaGetLastError());
    CHECK(cudaMemcpyToSymbol(wrong_words, &zero, sizeof zero));
    CHECK(cudaDeviceSynchronize());
}

void kernel_fill(void *data, uint64_t bytes, uint64_t seed, int ms, cushare_stream stream) {
    fill<<<blocks, threads, 0, (cudaStream_t)stream>>>((uint64_t *)data, bytes / 8, seed, ms);
    CHECK(cudaGetLastError());
}

size_t kernel_fill_by_graph(void *data, uint64_t bytes, uint64_t seed, cushare_stream stream) {
    cudaStream_t on = (cudaStream_t)stream;
    cudaGraphExec_t &cached = graphs[data];
    if (!cached) {
        cudaGraph_t graph;
        CHECK(cudaStreamBeginCapture(on, cudaStreamCaptureModeGlobal));
        fill_from_graph_seed<<<blocks, threads, 0, on>>>((uint64_t *)data, bytes / 8);
        CHECK(cudaStreamEndCapture(on, &graph));
        CHECK(cudaGraphInstantiateWithFlags(&cached, graph, 0));
        CHECK(cudaGraphDestroy(graph));
    }
    set_state<<<1, 1, 0, on>>>(seed, 0);
    CHECK(cudaGraphLaunch(cached, on));
    return graphs.size();
}

void kernel_forget_graphs() {
    for (const auto &entry : graphs) {
        CHECK(cudaGraphExecDestroy(entry.second));
    }
    graphs.clear();
}

void kernel_check(const void *data, uint64_t bytes, uint64_t seed, int ms, cushare_stream stream) {
    count_wrong<<<blocks, threads, 0, (cudaStream_t)stream>>>((const uint64_t *)data, bytes / 8,
                                                              seed, ms);
    CHECK(cudaGetLastError());
}

uint64_t kernel_wrong_words(cushare_stream stream) {
    unsigned long long count = 1;
    CHECK(cudaMemcpyFromSymbolAsync(&count, wrong_words, sizeof count, 0, cudaMemcpyDeviceToHost,
                                    (cudaStream_t)stream));
    CHECK(cudaStreamSynchronize((cudaStream_t)stream));
    return count;
}

void kernel_spin(cushare_stream stream) {
    idle<<<1, 1, 0, (cudaStream_t)stream>>>(20000, false);
    CHECK(cudaGetLastError());
}

void kernel_stop(cushare_stream stream) {
    set_state<<<1, 1, 0, (cudaStream_t)stream>>>(0, 1);
    CHECK(cudaGetLastError());
}

int kernel_is_running(cushare_stream stream) {
    bool running = cudaStreamQuery((cudaStream_t)stream) == cudaErrorNotReady;
    (void)cudaGetLastError();
    return running;
}

void kernel_trap(int ms, cushare_stream stream) {
    idle<<<1, 1, 0, (cudaStream_t)stream>>>(ms, true);
    CHECK(cudaGetLastError());
}
