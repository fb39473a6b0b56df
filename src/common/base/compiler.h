/* Every difference between compilers: atomics, thread-local storage and attributes.
 * Shared pages are plain integers, since C11 atomics promise no layout and MSVC lacks them.
 * Loads acquire, stores release, and the rest is sequentially consistent. */
#ifndef CS_COMPILER_H
#define CS_COMPILER_H

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CS_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CS_CONTAINER(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* An invariant of this process's own state, never of what a peer or a caller supplied. */
#ifdef __clang_analyzer__
#define CS_ASSERT(condition) ((condition) ? (void)0 : __builtin_unreachable())
#elif defined(NDEBUG)
#define CS_ASSERT(condition) ((void)(0 && (condition)))
#else
#define CS_ASSERT(condition) assert(condition)
#endif

#ifdef _MSC_VER
#include <intrin.h>

#define CS_THREAD_LOCAL __declspec(thread)
#define CS_PRINTF(format_index, first_index)

#ifdef _M_ARM64
#define CS_ORDER() __dmb(0xB)
#define cs_memory_barrier() __dmb(0xB)
#define cs_pause() __yield()
#else
#define CS_ORDER() _ReadWriteBarrier()
#define cs_memory_barrier() _mm_mfence()
#define cs_pause() _mm_pause()
#endif

static inline uint32_t cs_load32(const uint32_t *word) {
    uint32_t value = *(const volatile uint32_t *)word;
    CS_ORDER();
    return value;
}
static inline uint64_t cs_load64(const uint64_t *word) {
    uint64_t value = *(const volatile uint64_t *)word;
    CS_ORDER();
    return value;
}
static inline void cs_store32(uint32_t *word, uint32_t value) {
    CS_ORDER();
    *(volatile uint32_t *)word = value;
}
static inline void cs_store64(uint64_t *word, uint64_t value) {
    CS_ORDER();
    *(volatile uint64_t *)word = value;
}
static inline uint32_t cs_add32(uint32_t *word, int32_t amount) {
    return (uint32_t)_InterlockedExchangeAdd((volatile long *)word, amount) + (uint32_t)amount;
}
static inline bool cs_replace32(uint32_t *word, uint32_t expected, uint32_t value) {
    return _InterlockedCompareExchange((volatile long *)word, (long)value, (long)expected) ==
           (long)expected;
}
static inline bool cs_replace64(uint64_t *word, uint64_t expected, uint64_t value) {
    return _InterlockedCompareExchange64((volatile long long *)word, (long long)value,
                                         (long long)expected) == (long long)expected;
}

#else

#define CS_THREAD_LOCAL _Thread_local
#ifdef __clang__
#define CS_PRINTF(format_index, first_index)                                                       \
    __attribute__((format(printf, format_index, first_index)))
#else
#define CS_PRINTF(format_index, first_index)                                                       \
    __attribute__((format(gnu_printf, format_index, first_index)))
#endif

#define cs_memory_barrier() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#if defined(__x86_64__) || defined(__i386__)
#define cs_pause() __builtin_ia32_pause()
#elif defined(__aarch64__)
#define cs_pause() __asm__ volatile("yield")
#else
#define cs_pause() ((void)0)
#endif

#define cs_load32(word) __atomic_load_n(word, __ATOMIC_ACQUIRE)
#define cs_load64(word) __atomic_load_n(word, __ATOMIC_ACQUIRE)
#define cs_store32(word, value) __atomic_store_n(word, value, __ATOMIC_RELEASE)
#define cs_store64(word, value) __atomic_store_n(word, value, __ATOMIC_RELEASE)
/* Returns the new value. */
#define cs_add32(word, amount) __atomic_add_fetch(word, (uint32_t)(amount), __ATOMIC_SEQ_CST)
#define cs_replace32(word, expected, value) __sync_bool_compare_and_swap(word, expected, value)
#define cs_replace64 cs_replace32

#endif

#endif
