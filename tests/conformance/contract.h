/* The buffer contract: each rule is written once, and is run over every kind of buffer. */
#ifndef TEST_CONTRACT_H
#define TEST_CONTRACT_H

#include "suite.h"

/* == The kinds, and the setups on which each can exist == */

enum { PLAIN, COHERENT, ALIAS, COHERENT_ALIAS, COPIES, RANGE, IN_PLACE, KINDS };

enum {
    ON_COHERENT = ON_ZERO_COPY | ON_HOST_TO_DEVICE,
    /* The caller's memory is from cuMemCreate on `vmm`, and from cuMemAlloc on `ipc`. */
    ON_CALLERS_MEMORY = ON_VMM | ON_IPC
};

/* These give rows of a table of cases, each of which finds its kind in KIND. */
#define KIND (test_argument())
#define ONE_KIND(rule, body, setups, kind, name)                                                   \
    { "contract/" rule "/" name, body, setups, 0, kind }
#define VERSIONED_KINDS(rule, body, setups)                                                        \
    ONE_KIND(rule, body, setups, PLAIN, "plain"), ONE_KIND(rule, body, setups, COPIES, "copies")
#define COHERENT_KINDS(rule, body, setups)                                                         \
    ONE_KIND(rule, body, setups, COHERENT, "coherent"), ONE_KIND(rule, body, setups, RANGE, "range")
#define CALLERS_KINDS(rule, body, setups)                                                          \
    ONE_KIND(rule, body, setups, ALIAS, "alias"),                                                  \
        ONE_KIND(rule, body, setups, COHERENT_ALIAS, "alias-coherent"),                            \
        ONE_KIND(rule, body, setups, IN_PLACE, "in-place")
#define LIBRARY_KINDS(rule, body, setups)                                                          \
    VERSIONED_KINDS(rule, body, setups), COHERENT_KINDS(rule, body, (setups)&ON_COHERENT)
#define EVERY_KIND(rule, body, setups)                                                             \
    LIBRARY_KINDS(rule, body, setups), CALLERS_KINDS(rule, body, (setups)&ON_CALLERS_MEMORY)

/* == Commands and helpers for any kind (contract_kinds.c) == */

/* Bits to add to a kind, for make(). */
enum {
    KIND_BITS = 7,
    WITH_LONG_DESCRIPTION = 8,
    WITH_IMAGE = 16,
    WITH_TWO_MIB = 32,
    AS_DURABLE = 64,
    FOR_ANY_WRITER = 128,
    IN_A_FULL_POOL = 256
};
#define IMAGE_TEXT "64x48:nv12"

/* Makes me.buffer with pattern 1, which is version 1 if the kind has versions. */
void make(int64_t kind_and_bits);
cushare_status try_to_make(int64_t kind_and_bits);
/* Makes the buffer in a new peer, and gives that peer. This process becomes a guest. */
test_peer *start_creator(int64_t kind_and_bits);
/* Keeps me.buffer open until the body ends, so that the actor can have another. */
void set_aside(int64_t unused);

bool is_callers_memory(int64_t kind);
bool is_coherent(void);
/* These write or check the pattern of this number, as a version if the buffer has versions. */
void store(int64_t number);
void load(int64_t number);
void open_load_close(int64_t number);
void check_long_description(const cushare_description *got);

void expect_shared(int64_t unused);
void expect_unshared(int64_t unused);
/* Of the pool that this process's ranges come from. */
uint64_t pool_used_bytes(void);
void expect_pool_full(int64_t wait_ms);
/* Writes over whatever a full pool gives out in that time. */
void scribble_in_pool(int64_t wait_ms);
void expect_pool_empty(int64_t unused);

/* A host process that keeps durable tickets and names under test_name(). */
test_peer *start_named_keeper(void);
enum { TICKET_GROUP = 7 };
cushare_status try_durable_ticket(uint32_t flags, uint64_t ttl_ms);
void share_durable_ticket(int64_t flags);
void revoke_own_ticket(int64_t unused);
/* Leaves `opener` stopped in the middle of opening me.ticket, which `issuer` answers for. */
void stop_in_mid_open(test_peer *opener, test_peer *issuer);

/* Opens me.ticket with READ_ONLY. Where the transport cannot protect the memory, it checks the
 * refusal and gives false. */
bool open_read_only(int64_t kind);

#endif
