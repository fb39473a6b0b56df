/* Pools, and ranges of the caller's own memory. */
#include "suite.h"

#include "cuda/device.h"
#include "platform.h"

#include <stdlib.h>

static cushare_pool *pool;

static void close_pool(int64_t unused) {
    (void)unused;
    cushare_pool_close(pool);
    pool = NULL;
}

static void create_pool(int64_t max_bytes) {
    CHECK_OK(cushare_pool_create(me.context,
                                 &SIZED(cushare_pool_options, .max_bytes = (uint64_t)max_bytes,
                                        .flags = CUSHARE_BUFFER_ALLOW_MAPPED),
                                 &pool));
}

static uint64_t used_bytes(void) {
    cushare_pool_info info = EMPTY(cushare_pool_info);
    CHECK_OK(cushare_pool_get_info(pool, &info));
    return info.used_bytes;
}

static uint64_t reserved_bytes(void) {
    cushare_pool_info info = EMPTY(cushare_pool_info);
    CHECK_OK(cushare_pool_get_info(pool, &info));
    return info.reserved_bytes;
}

/* Makes a range with a pattern, and a ticket for it. */
static void allocate(int64_t pattern) {
    CHECK_OK(cushare_pool_allocate(
        pool, BUFFER_BYTES, &SIZED(cushare_buffer_options, .description = sample_description()),
        PATIENT_MS, &me.buffer));
    CHECK_PATTERN(me.end, cushare_buffer_data(me.buffer), BUFFER_BYTES, TEST_ZEROS);
    poke(pattern);
    share_ticket(0);
}

static void check_description(int64_t unused) {
    (void)unused;
    cushare_description description = EMPTY(cushare_description);
    CHECK_OK(cushare_buffer_get_description(me.buffer, &description));
    check_sample_description(&description);
}

static test_peer *lend_to_peer(int64_t max_bytes) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    create_pool(max_bytes);
    allocate(1);
    ASK(holder, open_ticket, 0);
    return holder;
}

static void both_sides_see_the_bytes(void) {
    test_peer *holder = lend_to_peer(0);
    for (int64_t round = 1; round < 4; round++) {
        ASK(holder, check_transport, test_current_setup()->transport);
        ASK(holder, check_description, 0);
        ASK(holder, peek, round);
        ASK(holder, poke, 7);
        peek(7);
        CHECK_EQUAL(buffer_info().holders, 1);
        ASK(holder, expect_open_ticket, CUSHARE_TICKET_USED);
        CHECK_FAILS(cushare_buffer_wait_unshared(me.buffer, BRIEF_MS), CUSHARE_TIMEOUT, "1 other");
        ASK(holder, close_buffer, 0);
        CHECK_OK(cushare_buffer_wait_unshared(me.buffer, PATIENT_MS));
        close_buffer(0);
        allocate(round + 1);
        CHECK_EQUAL(buffer_info().tickets, 1);
        ASK(holder, open_ticket, 0);
    }
    DISMISS(holder);
    close_buffer(0);
    EVENTUALLY(reserved_bytes() == 0);
    close_pool(0);
}

static void a_full_pool_waits_for_a_killed_holder(void) {
    test_peer *holder = lend_to_peer(BUFFER_BYTES + 1024);
    close_buffer(0);
    cushare_buffer *none = NULL;
    CHECK_FAILS(cushare_pool_allocate(pool, BUFFER_BYTES, NULL, BRIEF_MS, &none),
                CUSHARE_OUT_OF_MEMORY, "pool is full");
    ASK(holder, peek, 1);
    test_kill(holder);
    char stale[CUSHARE_TICKET_BYTES];
    memcpy(stale, me.ticket, sizeof stale);
    allocate(2);
    CHECK_FAILS(cushare_buffer_open_ticket(me.context, stale, NULL, 0, &none), CUSHARE_TICKET_USED,
                "used");
    close_pool(0);
}

static void *late_copy;

static void read_late_and_close(int64_t is_stream_known) {
    late_copy = test_allocate(me.end, BUFFER_BYTES);
    gate(1);
    test_copy(me.end, late_copy, cushare_buffer_data(me.buffer), BUFFER_BYTES, me.stream);
    CHECK_OK(cushare_buffer_close_after(me.buffer,
                                        is_stream_known ? me.stream : CUSHARE_STREAM_UNKNOWN));
    me.buffer = NULL;
}

static void check_late_copy(int64_t pattern) {
    gate(0);
    CHECK_PATTERN(me.end, late_copy, BUFFER_BYTES, pattern);
}

static void reuse_waits_for_the_holders_kernels(void) {
    test_peer *holder = lend_to_peer(BUFFER_BYTES + 1024);
    for (int64_t is_stream_known = 0; is_stream_known < 2; is_stream_known++) {
        cushare_buffer *none = NULL;
        close_buffer(0);
        ASK(holder, read_late_and_close, is_stream_known);
        CHECK_FAILS(cushare_pool_allocate(pool, BUFFER_BYTES, NULL, BRIEF_MS, &none),
                    CUSHARE_OUT_OF_MEMORY, "pool is full");
        ASK(holder, check_late_copy, 1);
        allocate(1);
        ASK(holder, open_ticket, 0);
    }
    DISMISS(holder);
    close_pool(0);
}

static void a_holder_passes_it_on(void) {
    test_peer *manager = start(TEST_HOST);
    test_peer *holder = lend_to_peer(0);
    close_buffer(0);
    ASK(holder, share_ticket, 0);
    ASK(holder, close_buffer, 0);
    ASK(manager, open_ticket, CUSHARE_BUFFER_HOLD_ONLY);
    ASK(manager, share_ticket, CUSHARE_TICKET_MULTIPLE_USE);
    ASK(manager, close_buffer, 0);
    ASK(holder, open_ticket, 0);
    open_ticket(0);
    test_kill(manager);
    peek(1);
    close_buffer(0);
    ASK(holder, peek, 1);
    CHECK(used_bytes() > 0);
    DISMISS(holder);
    EVENTUALLY(used_bytes() == 0);
    close_pool(0);
}

static void it_outlives_its_owner(void) {
    test_peer *owner = start(OWNER);
    test_peer *late = start(GUEST);
    become(GUEST);
    ASK(owner, create_pool, 0);
    ASK(owner, allocate, 3);
    open_ticket(0);
    ASK(owner, share_ticket, 0);
    test_kill(owner);
    ASK(late, expect_open_ticket, CUSHARE_PEER_LOST);
    EVENTUALLY(connection().peer_status == CUSHARE_PEER_LOST);
    peek(3);
    share_ticket(0);
    if (test_on(ON_IPC)) {
        ASK(late, expect_open_ticket, CUSHARE_PEER_LOST);
    } else {
        ASK(late, open_ticket, 0);
        ASK(late, poke, 4);
        peek(4);
    }
    DISMISS(late);
}

static void it_outlives_its_context(void) {
    test_peer *holder = lend_to_peer(0);
    close_pool(0);
    leave(0);
    ASK(holder, peek, 1);
    DISMISS(holder);
}

/* Giving back must not fill the socket, whose end would give back every hold. */
static void a_stopped_owner_keeps_the_holds(void) {
    enum { COUNT = 3000 };
    static cushare_buffer *buffers[COUNT];
    test_peer *owner = start(OWNER);
    become(GUEST);
    ASK(owner, create_pool, BUFFER_BYTES + 1024);
    ASK(owner, allocate, 3);
    open_ticket(0);
    ASK(owner, share_ticket, CUSHARE_TICKET_MULTIPLE_USE);
    for (int i = 0; i < COUNT; i++) {
        CHECK_OK(cushare_buffer_open_ticket(me.context, me.ticket, NULL, PATIENT_MS, &buffers[i]));
    }
    test_stop(owner);
    for (int i = 0; i < COUNT; i++) {
        cushare_buffer_close(buffers[i]);
        uv_sleep(i % 4 == 0);
    }
    test_resume(owner);
    ASK(owner, close_pool, 0);
    CHECK_EQUAL(connection().peer_status, CUSHARE_OK);
    DISMISS(owner);
}

static void export_range(void *data, int64_t pattern) {
    CHECK_OK(cushare_buffer_export_range(me.context, data, BUFFER_BYTES, NULL, &me.buffer));
    CHECK(cushare_buffer_data(me.buffer) == data);
    poke(pattern);
    share_ticket(0);
}

static void check_in_place(test_peer *holder, char *data, cushare_transport transport) {
    for (int64_t round = 1; round < 4; round++) {
        export_range(data + round * 256, round);
        ASK(holder, open_ticket, 0);
        ASK(holder, check_transport, transport);
        ASK(holder, peek, round);
        ASK(holder, poke, 9);
        peek(9);
        close_buffer(0);
        if (round < 3) {
            ASK(holder, close_buffer, 0);
        }
    }
    ASK(holder, leave, 0);
}

static void cuda_malloc_in_place(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    check_in_place(holder, test_allocate(me.end, 4 * CS_MIB), CUSHARE_TRANSPORT_IPC);
    DISMISS(holder);
}

enum { PIECES = 4, PIECE_BYTES = 2 << 20, PIECES_BYTES = PIECES * PIECE_BYTES };

static void map_piece(cs_cu_pointer address) {
    cs_cu_allocation_properties properties = {CS_CU_MEM_ALLOCATION_TYPE_PINNED,
                                              cs_os_gpu_handle_type(),
                                              {CS_CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    cs_cu_access access = {properties.location, CS_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    cs_cu_allocation allocation = 0;
    CHECK_OK(cs_os_gpu_handle_metadata(&properties.win32_metadata));
    CHECK_CUDA(cs_cu.cuMemCreate(&allocation, PIECE_BYTES, &properties, 0));
    CHECK_CUDA(cs_cu.cuMemMap(address, PIECE_BYTES, 0, allocation, 0));
    CHECK_CUDA(cs_cu.cuMemRelease(allocation));
    CHECK_CUDA(cs_cu.cuMemSetAccess(address, PIECE_BYTES, &access, 1));
}

static cs_cu_pointer map_pieces(void) {
    cs_cu_pointer base = 0;
    CHECK_CUDA(cs_cu.cuMemAddressReserve(&base, PIECES_BYTES, 0, 0, 0));
    for (size_t i = 0; i < PIECES; i++) {
        map_piece(base + i * PIECE_BYTES);
    }
    return base;
}

static void replace_piece(cs_cu_pointer base, size_t index) {
    CHECK_CUDA(cs_cu.cuMemUnmap(base + index * PIECE_BYTES, PIECE_BYTES));
    map_piece(base + index * PIECE_BYTES);
}

static void unmap_pieces(cs_cu_pointer base) {
    CHECK_CUDA(cs_cu.cuMemUnmap(base, PIECES_BYTES));
    CHECK_CUDA(cs_cu.cuMemAddressFree(base, PIECES_BYTES));
}

static void export_pieces(cs_cu_pointer base, size_t first, size_t count, int64_t pattern) {
    CHECK_OK(cushare_buffer_export_range(me.context,
                                         cs_device_pointer(base + first * PIECE_BYTES + 256),
                                         count * PIECE_BYTES - 512, NULL, &me.buffer));
    poke(pattern);
    share_ticket(CUSHARE_TICKET_MULTIPLE_USE);
}

static void mappings_end_to_end_in_place(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    cs_cu_pointer base = map_pieces();
    check_in_place(holder, cs_device_pointer(base + PIECES_BYTES / 2 - 8192),
                   CUSHARE_TRANSPORT_VMM);
    DISMISS(holder);
    unmap_pieces(base);
}

/* The holder keeps each earlier range open, so that its import is still there to be misused. */
static void open_beside_the_last(int64_t index) {
    static cushare_buffer *earlier[PIECES + 1];
    earlier[index] = me.buffer;
    me.buffer = NULL;
    open_ticket(0);
    for (int64_t i = 0; index == PIECES && i <= PIECES; i++) {
        cushare_buffer_close(earlier[i]);
    }
}

static void a_replaced_piece_is_new_memory(void) {
    test_peer *holder = start(GUEST);
    test_peer *newcomer = start(GUEST);
    become(OWNER);
    cs_cu_pointer base = map_pieces();
    for (int64_t round = 0; round <= PIECES; round++) {
        if (round > 0) {
            replace_piece(base, (size_t)round - 1);
            ASK(newcomer, expect_open_ticket, CUSHARE_NOT_FOUND);
            close_buffer(0);
        }
        export_pieces(base, 0, PIECES, round + 1);
        ASK(holder, open_beside_the_last, round);
        ASK(holder, peek, round + 1);
    }
    ASK(holder, close_buffer, 0);
    replace_piece(base, 1);
    ASK(holder, expect_open_ticket, CUSHARE_NOT_FOUND);
    DISMISS(holder);
    DISMISS(newcomer);
    unmap_pieces(base);
}

static void a_range_outlives_its_neighbours(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    cs_cu_pointer base = map_pieces();
    export_pieces(base, 0, PIECES, 1);
    close_buffer(0);
    export_pieces(base, 1, 2, 2);
    replace_piece(base, 0);
    replace_piece(base, PIECES - 1);
    ASK(holder, open_ticket, 0);
    ASK(holder, peek, 2);
    DISMISS(holder);
    unmap_pieces(base);
}

static void a_freed_allocation_is_named(void) {
    test_peer *knows_it = start(GUEST);
    test_peer *newcomer = start(GUEST);
    become(OWNER);
    cs_cu_pointer data = 0;
    CHECK_CUDA(cs_cu.cuMemAlloc(&data, 4 * CS_MIB));
    export_range(cs_device_pointer(data), 1);
    ASK(knows_it, open_ticket, 0);
    ASK(knows_it, close_buffer, 0);
    share_ticket(CUSHARE_TICKET_MULTIPLE_USE);
    CHECK_CUDA(cs_cu.cuMemFree(data));
    test_allocate(me.end, 4 * CS_MIB); /* a real driver gives the same address again */
    ASK(knows_it, expect_open_ticket, CUSHARE_NOT_FOUND);
    ASK(newcomer, expect_open_ticket, CUSHARE_NOT_FOUND);
    DISMISS(knows_it);
    DISMISS(newcomer);
}

static void a_broken_driver_is_named(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    void *data = test_allocate(me.end, 4 * CS_MIB);
    if (test_on(ON_ERROR_71 | ON_EXPORT_ZEROES)) {
        test_fill(me.end, data, BUFFER_BYTES, 5, me.stream);
        test_synchronize(me.end, me.stream);
        CHECK_FAILS(cushare_buffer_export_range(me.context, data, 1, NULL, &me.buffer),
                    CUSHARE_NO_TRANSPORT, "in place");
        CHECK_PATTERN(me.end, data, BUFFER_BYTES, 5);
        create_pool(0);
        allocate(1);
        ASK(holder, open_ticket, 0);
        ASK(holder, check_transport, CUSHARE_TRANSPORT_MAPPED);
        ASK(holder, peek, 1);
        close_pool(0);
    } else {
        export_range(data, 1);
        ASK(holder, expect_open_ticket, CUSHARE_NO_TRANSPORT);
    }
    DISMISS(holder);
}

/* Sanitizers pad each block and hold freed ones back, so a range's size means nothing there. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { MANY = 10000, MEASURES_BYTES = false };
#else
enum { MANY = TEST_MANY_RANGES, MEASURES_BYTES = true };
#endif
enum { BATCH = 1000 };

static cushare_buffer **many;

static void check_cheap(test_resources before) {
    test_resources after = test_count_resources();
    int64_t bytes = (after.resident_bytes - before.resident_bytes) / MANY;
    test_note("%d more handles, and %d bytes a range", (int)(after.handles - before.handles),
              (int)bytes);
    CHECK(after.handles - before.handles < 64);
    CHECK(!MEASURES_BYTES || bytes < 1024);
}

static void close_many(void) {
    for (int i = 0; i < MANY; i++) {
        cushare_buffer_close(many[i]);
    }
    free(many);
}

static void hold_many(void) {
    become(GUEST);
    test_resources before = test_count_resources();
    many = calloc(MANY, sizeof(cushare_buffer *));
    for (int i = 0; i < MANY; i++) {
        CHECK_OK(cushare_buffer_open_ticket(me.context, HEAR(PARENT), NULL, PATIENT_MS, &many[i]));
        if (i == 0) {
            /* The first import's cost is not the ranges'. */
            before.resident_bytes = test_count_resources().resident_bytes;
        }
        if (i % BATCH == 0) {
            STEP(PARENT);
        }
    }
    check_cheap(before);
    YIELD(PARENT);
    close_many();
}

static void many_ranges_are_cheap(void) {
    test_peer *holder = test_start_fresh(hold_many, 0, NULL);
    become(OWNER);
    create_pool(0);
    test_resources before = test_count_resources();
    many = calloc(MANY, sizeof(cushare_buffer *));
    cushare_buffer_options options =
        SIZED(cushare_buffer_options, .flags = CUSHARE_BUFFER_UNINITIALIZED);
    for (int i = 0; i < MANY; i++) {
        CHECK_OK(cushare_pool_allocate(pool, 512, &options, 0, &many[i]));
        CHECK_OK(cushare_buffer_share_ticket(many[i], NULL, 0, me.ticket));
        test_tell(holder, me.ticket);
        if (i % BATCH == 0) {
            AWAIT(holder);
        }
        if (i == 0) {
            before.resident_bytes = test_count_resources().resident_bytes;
        }
    }
    AWAIT(holder);
    check_cheap(before);
    close_many();
    CHECK_EQUAL(used_bytes(), MANY * 512);
    STEP(holder);
    FINISH(holder);
    EVENTUALLY(used_bytes() == 0);
    close_pool(0);
}

static void bad_requests(void) {
    become(OWNER);
    create_pool(0);
    allocate(1);
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 0, NULL, 0),
                CUSHARE_INVALID_STATE, "coherent");
    static char text[CUSHARE_MAX_BUFFER_DESCRIPTION_BYTES + 1];
    cushare_buffer *none = NULL;
    cushare_description long_one =
        SIZED(cushare_description, .metadata = text, .metadata_bytes = sizeof text);
    CHECK_FAILS(cushare_pool_allocate(
                    pool, 1, &SIZED(cushare_buffer_options, .description = &long_one), 0, &none),
                CUSHARE_TOO_LARGE, "description");
    CHECK_FAILS(cushare_buffer_export_range(me.context, text, 1, NULL, &none),
                CUSHARE_NOT_SHAREABLE, "host memory");
    close_pool(0);
}

static void groups_are_revoked_together(void) {
    char kept[CUSHARE_TICKET_BYTES];
    become(OWNER);
    create_buffer(0);
    CHECK_OK(cushare_keeper_start(me.context, test_name()));
    cushare_ticket_options options = SIZED(cushare_ticket_options, .flags = CUSHARE_TICKET_DURABLE,
                                           .keeper = test_name(), .group = 1);
    CHECK_OK(cushare_buffer_share_ticket(me.buffer, &options, PATIENT_MS, me.ticket));
    options.group = 2;
    CHECK_OK(cushare_buffer_share_ticket(me.buffer, &options, PATIENT_MS, kept));
    CHECK_OK(cushare_keeper_revoke_group(me.context, test_name(), 1, PATIENT_MS));
    expect_open_ticket(CUSHARE_TICKET_REVOKED);
    CHECK_OK(cushare_ticket_revoke(me.context, kept, PATIENT_MS));
}

const test_case pool_cases[] = {
    {"pool/both-sides", both_sides_see_the_bytes, ON_ZERO_COPY | ON_PEER_GPUS},
    {"pool/full", a_full_pool_waits_for_a_killed_holder, ON_ZERO_COPY},
    {"pool/reuse-waits", reuse_waits_for_the_holders_kernels, ON_VMM | ON_IPC | ON_MAPPED},
    {"pool/passed-on", a_holder_passes_it_on, ON_ZERO_COPY},
    {"pool/outlives-owner", it_outlives_its_owner, ON_ZERO_COPY},
    {"pool/outlives-context", it_outlives_its_context, ON_ZERO_COPY},
    {"pool/stopped-owner", a_stopped_owner_keeps_the_holds, ON_HOST},
    {"pool/in-place-malloc", cuda_malloc_in_place, ON_LINUX | ON_TCC},
    {"pool/in-place-mappings", mappings_end_to_end_in_place, ON_VMM},
    {"pool/replaced-piece", a_replaced_piece_is_new_memory, ON_VMM},
    {"pool/replaced-neighbours", a_range_outlives_its_neighbours, ON_VMM},
    {"pool/freed-allocation", a_freed_allocation_is_named, ON_IPC},
    {"pool/broken-driver", a_broken_driver_is_named,
     ON_ERROR_71 | ON_EXPORT_ZEROES | ON_IMPORT_FAILS | ON_SILENT_ZEROS},
    {"pool/bad-requests", bad_requests, ON_HOST | ON_VMM},
    {"pool/groups", groups_are_revoked_together, ON_HOST},
    {"memory/many-ranges", many_ranges_are_cheap, ON_VMM},
    {NULL},
};
