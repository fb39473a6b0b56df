/* Lets a software driver stand in for an NVIDIA one beside the simulated CUDA driver, and fail. The
 * APIs' test code wraps the functions that the library loads, and does as this says. */
#ifndef TEST_PRETENCE_H
#define TEST_PRETENCE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct pretence {
    bool is_cuda_gpu; /* it has simulated GPU 0's UUID, and imports its memory */
    bool refuses;     /* ... or refuses to */
    bool gives_zeros; /* ... or imports other memory and reports success */
    bool reopens; /* OpenGL closes what it refuses, and the number goes to a file of that inode */
    bool imports_nothing; /* Vulkan's external buffer properties say so */
    bool imports_only_dedicated;
    uint64_t max_buffer_bytes; /* 0 for the driver's own limit */
    bool lacks_host_import;
    atomic_bool is_busy; /* no fence is signalled */
    atomic_bool is_lost;
    atomic_int imports; /* that are alive */
} pretence;

extern pretence pretend;
extern const uint8_t simulated_uuid[16];

/* Takes the descriptor, as an import does, and gives the memory that it stands for. */
void *pretence_import(uint64_t key, int descriptor, size_t bytes);
void pretence_rekey(uint64_t key, uint64_t new_key);
/* NULL for a key that is no import. */
void *pretence_find(uint64_t key);
void pretence_free(uint64_t key);

#endif
