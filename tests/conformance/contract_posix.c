/* The buffer contract: the rules that take Linux's own calls to check. */
#include "contract.h"

#include "cuda_sim.h"
#include "platform.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MOST_MAPPINGS = 64, MOST_DESCRIPTORS = 1024 };

typedef struct mapping {
    uint64_t inode;
    uint64_t start; /* within the file */
    uint64_t end;
} mapping;

/* Gives what the process has mapped both shared and writable. */
static size_t find_writable(const test_peer *peer, mapping found[MOST_MAPPINGS]) {
    char line[1024];
    size_t count = 0;
    cs_format(line, sizeof line, "/proc/%" PRId64 "/maps", test_pid(peer));
    FILE *maps = fopen(line, "re");
    CHECK(maps);
    while (fgets(line, sizeof line, maps)) {
        /* A line has the addresses, the permissions, the offset, the device and the inode. */
        char *rest = NULL;
        uint64_t first = strtoull(line, &rest, 16);
        uint64_t bytes = strtoull(rest + 1, &rest, 16) - first;
        if (strncmp(rest, " rw-s ", 6) == 0) {
            uint64_t offset = strtoull(rest + 6, &rest, 16);
            CHECK(count < MOST_MAPPINGS);
            found[count++] =
                (mapping){strtoull(strchr(rest + 1, ' '), NULL, 10), offset, offset + bytes};
        }
    }
    (void)fclose(maps);
    return count;
}

/* A page that both could write would let a stray write in one of them reach the other. */
static void read_only_holders_share_no_writable_page(void) {
    mapping writable[2][MOST_MAPPINGS];
    size_t counts[2];
    test_peer *holders[] = {start(GUEST), start(GUEST)};
    become(OWNER);
    make(KIND);
    share_name(0);
    for (int i = 0; i < 2; i++) {
        ASK(holders[i], open_name, CUSHARE_BUFFER_READ_ONLY);
        ASK(holders[i], load, 1);
        counts[i] = find_writable(holders[i], writable[i]);
        CHECK(counts[i] > 0 || is_coherent());
    }
    for (size_t i = 0; i < counts[0]; i++) {
        for (size_t j = 0; j < counts[1]; j++) {
            const mapping *a = &writable[0][i];
            const mapping *b = &writable[1][j];
            CHECK(a->inode != b->inode || a->end <= b->start || b->end <= a->start);
        }
    }
    DISMISS(holders[0]);
    DISMISS(holders[1]);
}

/* Has the parent give up this process's connections to it, but for the harness's own. */
static void cut_links(int64_t is_framed) {
    const uint32_t nonsense[] = {is_framed ? sizeof(uint32_t) : 0, 0, 0};
    int cut = 0;
    for (int descriptor = STDERR_FILENO + 1; descriptor < MOST_DESCRIPTORS; descriptor++) {
        struct ucred other;
        socklen_t size = sizeof other;
        if (getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &other, &size) == 0 &&
            other.pid == getppid()) {
            cut += send(descriptor, nonsense, sizeof nonsense, 0) > 0;
        }
    }
    CHECK(cut > 0);
}

static test_peer *start_holder_and_cut_its_link(int64_t kind_and_bits) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    make(kind_and_bits);
    share_ticket(0);
    ASK(holder, open_ticket, 0);
    ASK(holder, is_coherent() ? peek : begin_read, 1);
    ASK(holder, cut_links, 1);
    return holder;
}

static void a_cut_holders_range_is_not_reused(void) {
    test_peer *holder = start_holder_and_cut_its_link(RANGE | IN_A_FULL_POOL);
    close_buffer(0);
    scribble_in_pool(5 * (int64_t)BRIEF_MS);
    ASK(holder, peek, 1);
    test_kill(holder);
    expect_pool_empty(0);
}

/* The caller frees its memory when this wait succeeds. */
static void a_cut_holder_still_holds(void) {
    test_peer *holder = start_holder_and_cut_its_link(KIND);
    CHECK_FAILS(cushare_buffer_wait_unshared(me.buffer, 5 * (int64_t)BRIEF_MS), CUSHARE_TIMEOUT,
                "");
    test_kill(holder);
    expect_unshared(0);
}

/* Behind a badly framed message, not even the holder's death can be heard. */
static void a_lost_holder_is_not_taken_to_have_let_go(void) {
    test_peer *holder = start_holder_and_cut_its_link(KIND);
    ASK(holder, cut_links, 0);
    CHECK_FAILS(cushare_buffer_wait_unshared(me.buffer, PATIENT_MS), CUSHARE_PEER_LOST,
                "may still be using");
    test_kill(holder);
}

static uint64_t count_allocations(void) {
    cuda_sim_counts counts = {0};
    CHECK(((cuda_sim_count_fn)test_driver_function("cuda_sim_count"))(&counts));
    return counts.allocations;
}

static void a_cut_holders_ipc_memory_is_not_freed(void) {
    if (test_on_real_gpu()) {
        test_skip("only the simulated driver counts allocations");
    }
    test_peer *holder = start_holder_and_cut_its_link(KIND);
    uint64_t held = count_allocations();
    close_buffer(0);
    uv_sleep(5 * BRIEF_MS);
    CHECK_EQUAL(count_allocations(), held);
    ASK(holder, peek, 1);
    test_kill(holder);
    EVENTUALLY(count_allocations() < held);
}

const test_case contract_os_cases[] = {
    LIBRARY_KINDS("read-only-pages", read_only_holders_share_no_writable_page, ON_HOST),
    {"contract/cut-link/range", a_cut_holders_range_is_not_reused, ON_ZERO_COPY},
    ONE_KIND("cut-link", a_cut_holders_ipc_memory_is_not_freed, ON_IPC, PLAIN, "plain"),
    ONE_KIND("cut-link", a_cut_holders_ipc_memory_is_not_freed, ON_IPC, COHERENT, "coherent"),
    CALLERS_KINDS("cut-link", a_cut_holder_still_holds, ON_IPC),
    CALLERS_KINDS("lost-link", a_lost_holder_is_not_taken_to_have_let_go, ON_IPC),
    {NULL},
};
