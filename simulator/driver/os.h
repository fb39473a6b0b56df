/* What the simulated driver needs from the system: see posix/ and win32/. */
#ifndef SIM_OS_H
#define SIM_OS_H

#include "base/compiler.h"

/* A descriptor or a HANDLE. */
typedef intptr_t os_object;
#define OS_NO_OBJECT ((os_object)-1)

enum { OS_CONDITIONS = 1024 };

extern const int os_handle_type;      /* the one CUmemAllocationHandleType that can be shared */
extern const int os_handle_attribute; /* and the device attribute that says so */

/* Called once, with the lock held. */
void os_start(void);
/* Changes in a forked child, which keeps none of the objects and views made here. */
uint32_t os_fork_count(void);
uint32_t os_process_id(void);
uint64_t os_clock(void);
/* `otherwise` if it is unset. The text lasts until the next call. */
const char *os_environment_or(const char *name, const char *otherwise);
void os_sleep_us(uint64_t microseconds);
void os_crash(void);

/* One lock guards the whole driver. Conditions are numbered, and never destroyed. */
void os_lock(void);
void os_unlock(void);
void os_wait(size_t condition);
void os_wake(size_t condition);

typedef struct os_thread {
    void (*run)(void *);
    void *argument;
    uintptr_t id;
} os_thread;

bool os_thread_start(os_thread *thread);
void os_thread_join(const os_thread *thread);
void os_thread_detach(const os_thread *thread);

/* A NULL path means the system's CUDA driver. */
void *os_library_open(const char *path);
void *os_library_symbol(void *library, const char *name);

/* Zeroed memory with no name in any file system. */
os_object os_memory_create(size_t bytes, uint64_t machine);
/* How much of that machine's memory any process still holds or maps. */
uint64_t os_machine_bytes(uint64_t machine);
/* Another process's memory, by its number there. */
os_object os_memory_take(uint32_t process, os_object theirs);
/* Writes a duplicate, which the caller owns, as an int or a HANDLE. */
bool os_memory_export(os_object memory, void *shared);
/* NULL unless the object is memory of at least that size. */
void *os_map(os_object memory, size_t bytes);
void os_unmap(void *view, size_t bytes);
bool os_is_writable(void *host);
/* Whether win32HandleMetaData is what a shareable allocation needs. */
bool os_metadata_is_valid(const void *metadata);

/* Holds a machine-wide name until it is closed or the process ends. Fails if it is held. */
os_object os_claim(const char *name);
void os_close(os_object object);

#endif
