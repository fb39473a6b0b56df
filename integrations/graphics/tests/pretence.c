#include "pretence.h"

#include "api.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

/* The simulated driver keeps a page of its own before an allocation's bytes. */
enum { SIMULATED_HEADER_BYTES = 4096, MAX_IMPORTS = 1024 };

pretence pretend;
const uint8_t simulated_uuid[16] = {0x51, 0x3d, 0xc0, 0xda, 0, 0, 0x40, 0,
                                    0x80, 0,    0,    0,    0, 0, 0,    1};

typedef struct import {
    uint64_t key;
    void *memory;
    size_t bytes;
} import;

static import imports[MAX_IMPORTS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Returns what was there. */
static import replace(uint64_t key, const import *with) {
import found = {0 };
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < MAX_IMPORTS; i++) {
        if (imports[i].key == key) {
            found = imports[i];
            imports[i] = with ? *with : found;
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

void *pretence_import(uint64_t key, int descriptor, size_t bytes) {
    int access = PROT_READ | PROT_WRITE;
import made = {key, pretend.gives_zeros ? mmap(NULL, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS, - 1, 0) :mmap(NULL, bytes, access, MAP_SHARED, descriptor, SIMULATED_HEADER_BYTES), bytes };
    REQUIRE(made.memory != MAP_FAILED && close(descriptor) == 0);
    REQUIRE(++pretend.imports < MAX_IMPORTS);
    replace(0, &made);
    return made.memory;
}

void pretence_rekey(uint64_t key, uint64_t new_key) {
import moved = replace(key, NULL);
    moved.key = new_key;
    replace(key, &moved);
}

void *pretence_find(uint64_t key) {
    return replace(key, NULL).memory;
}

void pretence_free(uint64_t key) {
import gone = replace(key, &(import){0 });
    if (gone.memory) {
        munmap(gone.memory, gone.bytes);
        pretend.imports--;
    }
}
