/* Real kernels for the cases in C. They work on 64-bit words, and abort on a CUDA error. */
#ifndef TEST_KERNELS_H
#define TEST_KERNELS_H

#include <cushare/cushare.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Loading a kernel at its first launch can wait for the whole device, so call this first. */
void kernels_load(void);

/* Dawdles for `ms` with half of the words written. */
void kernel_fill(void *data, uint64_t bytes, uint64_t seed, int ms, cushare_stream stream);
/* The same through a CUDA graph that is cached by `data`. Gives the number of graphs. */
size_t kernel_fill_by_graph(void *data, uint64_t bytes, uint64_t seed, cushare_stream stream);
void kernel_forget_graphs(void);

/* Dawdles for `ms`, then counts the words that kernel_fill() would not have written. */
void kernel_check(const void *data, uint64_t bytes, uint64_t seed, int ms, cushare_stream stream);
/* Waits for `stream`, and gives that count since kernels_load(). */
uint64_t kernel_wrong_words(cushare_stream stream);

/* Runs until kernel_stop() runs on another stream, or for 20 s. */
void kernel_spin(cushare_stream stream);
void kernel_stop(cushare_stream stream);
int kernel_is_running(cushare_stream stream);
/* Dawdles for `ms`, then ruins the CUDA context. */
void kernel_trap(int ms, cushare_stream stream);

#ifdef __cplusplus
}
#endif

#endif
