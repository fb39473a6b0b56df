/* Ranges for NVIDIA's profilers, in the NVTX domain "cushare". Without a profiler each costs one
 * test of a flag, and its arguments are not evaluated. */
#ifndef CS_TRACE_H
#define CS_TRACE_H

#include "base/compiler.h"

#include <stdint.h>

/* Not 0 from the first cs_trace_start() that finds a profiler, and so before any handle is made. */
extern uint32_t cs_is_tracing;

void cs_trace_start(void);
/* The label is such as "publish cam #12", and the number is its payload too. The name may be empty,
 * and a number of 0 is left out. */
void cs_trace_begin(const char *what, const char *name, uint64_t number);
void cs_trace_end(void);

#define CS_TRACE_BEGIN(what, name, number)                                                         \
    (cs_load32(&cs_is_tracing) ? cs_trace_begin(what, name, number) : (void)0)
#define CS_TRACE_END() (cs_load32(&cs_is_tracing) ? cs_trace_end() : (void)0)

#endif
