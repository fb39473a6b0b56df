/* What the tests of cushare/ipc.h share. */
#ifndef TEST_IPC_SUITE_H
#define TEST_IPC_SUITE_H

#include "cuda/device.h"
#include "harness.h"
#include <cushare/ipc.h>

/* Every profile on which two processes can use a GPU. */
#define ON_GPUS                                                                                    \
    (ON_ALL &                                                                                      \
     ~(ON_STAGED | ON_HOST | ON_HOST_TO_DEVICE | ON_DEVICE_TO_HOST | ON_EXCLUSIVE | ON_MISMATCH))
/* Those with memory that both can reach. */
#define ON_SHARED_MEMORY (ON_GPUS & ~(ON_NO_PIN | ON_TWO_GPUS))

/* The message must hold `words`. */
#define CHECK_ERROR(call, code, words)                                                             \
    (CHECK_EQUAL(call, code), CHECK_TEXT(cushare_last_error(), words))

/* Passes a handle's 64 bytes. */
void tell_handle(test_peer *peer, const char *handle);
void hear_handle(test_peer *peer, char *handle);
/* In a new process, since the header's state is the process's. */
test_peer *start_peer(test_body body);

extern const test_case memory_cases[];
extern const test_case event_cases[];

#endif
