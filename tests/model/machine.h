/* The machine that the actors run on. A CPU's stores wait in its buffer, in order, while its loads
 * go ahead: the reordering that acquire and release allow. Work on a GPU stream happens in order,
 * at any later time, and with no order between streams. Words are known by their addresses, which
 * are never touched. `where` is the calling function. */
#ifndef MODEL_MACHINE_H
#define MODEL_MACHINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MODEL_STREAMS = 2, MODEL_ACTORS = 3 };

uint64_t model_load(const void *word, const char *where);
void model_store(void *word, uint64_t value, const char *where);
void model_store64(void *word, uint64_t value, const char *where);
void model_fence(const char *where);
/* Compare and swap, which is a fence too. */
bool model_replace(void *word, uint64_t expected, uint64_t value, const char *where);

void model_gpu_store(unsigned stream, void *word, uint64_t value);
/* A kernel's read, which must find `value`. */
void model_gpu_expect(unsigned stream, const void *word, uint64_t value);

void model_ring(void *doorbell);
/* Waits until the doorbell has rung, and clears it. */
void model_sleep(void *doorbell);
/* Both answers are explored. */
bool model_choose(void);
void model_require(bool holds, const char *violation);

#endif
