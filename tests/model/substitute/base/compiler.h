/* Takes the place of the library's header, so that the real code runs on the model's memory. */
#ifndef CS_COMPILER_H
#define CS_COMPILER_H

#include "machine.h"

#define CS_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CS_PRINTF(format, first)

#define cs_memory_barrier() model_fence(__func__)
#define cs_load32(word) ((uint32_t)model_load(word, __func__))
#define cs_load64(word) model_load(word, __func__)
#define cs_store32(word, value) model_store(word, value, __func__)
#define cs_store64(word, value) model_store64(word, value, __func__)
#define cs_replace32(word, expected, value) model_replace(word, expected, value, __func__)

#endif
