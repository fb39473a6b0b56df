/* Makes and uses a buffer of any kind, so that the contract's rules need not know the kind. */
#include "contract.h"

#include "cuda/driver.h"

enum { MOST_BUFFERS = 32, MAPPING_BYTES = 2 << 20, INTERIOR = 4096, LONG_METADATA_BYTES = 70000 };

static cushare_pool *pool;
static cushare_buffer *aside[MOST_BUFFERS];
static size_t aside_count;
static uint64_t mappings[MOST_BUFFERS];
static size_t mapping_count;

static void close_everything(void) {
    while (aside_count > 0) {
        cushare_buffer_close(aside[--aside_count]);
    }
    cushare_pool_close(pool);
    pool = NULL;
    if (mapping_count > 0) {
        test_synchronize(me.end, me.stream);
    }
    leave(0);
    while (mapping_count > 0) {
        uint64_t address = mappings[--mapping_count];
        CHECK_CUDA(cs_cu.cuMemUnmap(address, MAPPING_BYTES));
        CHECK_CUDA(cs_cu.cuMemAddressFree(address, MAPPING_BYTES));
    }
}

void set_aside(int64_t unused) {
    (void)unused;
    CHECK(aside_count < MOST_BUFFERS);
    aside[aside_count++] = me.buffer;
    me.buffer = NULL;
    test_at_end(close_everything);
}

/* Starts in the middle of an allocation, unless it needs all of it. */
static void *allocate_callers_memory(uint64_t bytes) {
    size_t offset = bytes < MAPPING_BYTES ? INTERIOR : 0;
    if (!test_on(ON_VMM)) {
        return (char *)test_allocate(me.end, MAPPING_BYTES) + offset;
    }
    CHECK(mapping_count < MOST_BUFFERS);
    mappings[mapping_count] = map_device_memory(MAPPING_BYTES, true);
    return (char *)(uintptr_t)mappings[mapping_count++] + offset;
}

static const unsigned char *long_metadata(void) {
    static unsigned char metadata[LONG_METADATA_BYTES];
    for (size_t i = 0; i < sizeof metadata; i++) {
        metadata[i] = (unsigned char)(i % 251);
    }
    return metadata;
}

void check_long_description(const cushare_description *got) {
    CHECK_EQUAL(got->metadata_bytes, LONG_METADATA_BYTES);
    CHECK(memcmp(got->metadata, long_metadata(), LONG_METADATA_BYTES) == 0);
}

static cushare_description choose_description(int64_t bits) {
    static cushare_image image = {CUSHARE_PIXEL_NV12, 64, 48};
    if (bits & WITH_LONG_DESCRIPTION) {
        return SIZED(cushare_description, .metadata = long_metadata(),
                     .metadata_bytes = LONG_METADATA_BYTES);
    }
    if (bits & WITH_IMAGE) {
        uint64_t bytes = 0;
        CHECK_OK(cushare_image_layout(&image, 0, &bytes));
        return SIZED(cushare_description, .image = &image);
    }
    return *sample_description();
}

static cushare_status allocate_range(uint64_t bytes, const cushare_buffer_options *options,
                                     bool fills_the_pool) {
    cushare_pool_options pool_options =
        SIZED(cushare_pool_options, .max_bytes = fills_the_pool ? bytes + 1024 : 0,
              .flags = CUSHARE_BUFFER_ALLOW_MAPPED);
    if (!pool) {
        CHECK_OK(cushare_pool_create(me.context, &pool_options, &pool));
    }
    return cushare_pool_allocate(pool, bytes, options, PATIENT_MS, &me.buffer);
}

cushare_status try_to_make(int64_t kind_and_bits) {
    int64_t kind = kind_and_bits & KIND_BITS;
    uint64_t bytes = kind_and_bits & WITH_TWO_MIB ? 2 * CS_MIB : BUFFER_BYTES;
    cushare_description description = choose_description(kind_and_bits);
    cushare_buffer_options options = SIZED(cushare_buffer_options, .description = &description,
                                           .max_copies = kind == COPIES ? 4 : 0);
    if (kind_and_bits & AS_DURABLE) {
        options.flags |= CUSHARE_BUFFER_DURABLE;
        options.keeper = test_name();
    }
    if (kind_and_bits & FOR_ANY_WRITER) {
        options.flags |= CUSHARE_BUFFER_ANY_WRITER;
    }
    if (kind == COHERENT) {
        options.flags |= CUSHARE_BUFFER_COHERENT | CUSHARE_BUFFER_ALLOW_MAPPED;
    } else if (kind == COHERENT_ALIAS) {
        options.flags |= CUSHARE_BUFFER_COHERENT;
    }
    test_at_end(close_everything);
    switch (kind) {
    case ALIAS:
    case COHERENT_ALIAS:
        return cushare_buffer_export(me.context, allocate_callers_memory(bytes), bytes,
                                     CUSHARE_EXPORT_ALIAS, &options, me.stream, &me.buffer);
    case IN_PLACE:
        return cushare_buffer_export_range(me.context, allocate_callers_memory(bytes), bytes,
                                           &options, &me.buffer);
    case RANGE:
        return allocate_range(bytes, &options, (kind_and_bits & IN_A_FULL_POOL) != 0);
    default:
        return cushare_buffer_create(me.context, bytes, &options, &me.buffer);
    }
}

void make(int64_t kind_and_bits) {
    CHECK_OK(try_to_make(kind_and_bits));
    if ((kind_and_bits & KIND_BITS) == ALIAS) {
        poke(1); /* An export is at version 1 already. */
    } else {
        store(1);
    }
}

test_peer *start_creator(int64_t kind_and_bits) {
    test_peer *creator = start(OWNER);
    become(GUEST);
    ASK(creator, make, kind_and_bits);
    return creator;
}

bool is_callers_memory(int64_t kind) {
    return kind == ALIAS || kind == COHERENT_ALIAS || kind == IN_PLACE;
}

bool is_coherent(void) {
    return (buffer_info().flags & CUSHARE_BUFFER_COHERENT) != 0;
}

void store(int64_t number) {
    if (is_coherent()) {
        poke(number);
        return;
    }
    CHECK_OK(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, (uint64_t)number - 1,
                                    me.stream, PATIENT_MS));
    CHECK_EQUAL(buffer_info().version, number - 1);
    poke(number);
    end_access(0);
    /* Once the version is complete, a rule may kill or stop this process. */
    read_version(number);
}

void load(int64_t number) {
    if (is_coherent()) {
        peek(number);
    } else {
        read_version(number);
    }
}

void open_load_close(int64_t number) {
    open_ticket(0);
    load(number);
    close_buffer(0);
}

void expect_shared(int64_t unused) {
    (void)unused;
    CHECK_FAILS(cushare_buffer_wait_unshared(me.buffer, 0), CUSHARE_TIMEOUT, "");
}

void expect_unshared(int64_t unused) {
    (void)unused;
    CHECK_OK(cushare_buffer_wait_unshared(me.buffer, PATIENT_MS));
}

uint64_t pool_used_bytes(void) {
    cushare_pool_info info = EMPTY(cushare_pool_info);
    CHECK_OK(cushare_pool_get_info(pool, &info));
    return info.used_bytes;
}

void expect_pool_full(int64_t wait_ms) {
    cushare_buffer *none = NULL;
    CHECK_FAILS(cushare_pool_allocate(pool, BUFFER_BYTES, NULL, wait_ms, &none),
                CUSHARE_OUT_OF_MEMORY, "pool is full");
}

void scribble_in_pool(int64_t wait_ms) {
    cushare_status status = cushare_pool_allocate(pool, BUFFER_BYTES, NULL, wait_ms, &me.buffer);
    CHECK(status == CUSHARE_OK || status == CUSHARE_OUT_OF_MEMORY);
    if (status == CUSHARE_OK) {
        poke(99);
        close_buffer(0);
    }
}

void expect_pool_empty(int64_t unused) {
    (void)unused;
    EVENTUALLY(pool_used_bytes() == 0);
}

static void keep(int64_t unused) {
    (void)unused;
    CHECK_OK(cushare_keeper_start(me.context, test_name()));
}

test_peer *start_named_keeper(void) {
    test_peer *keeper = start(TEST_HOST);
    ASK(keeper, keep, 0);
    return keeper;
}

cushare_status try_durable_ticket(uint32_t flags, uint64_t ttl_ms) {
    cushare_ticket_options options =
        SIZED(cushare_ticket_options, .flags = CUSHARE_TICKET_DURABLE | flags, .ttl_ms = ttl_ms,
              .keeper = test_name(), .group = TICKET_GROUP);
    if (test_on(ON_NEEDS_HOST_COPY)) {
        options.flags |= CUSHARE_TICKET_HOST_COPY;
    }
    return cushare_buffer_share_ticket(me.buffer, &options, PATIENT_MS, me.ticket);
}

void share_durable_ticket(int64_t flags) {
    CHECK_OK(try_durable_ticket((uint32_t)flags, 0));
}

void revoke_own_ticket(int64_t unused) {
    (void)unused;
    CHECK_OK(cushare_ticket_revoke(me.context, me.ticket, PATIENT_MS));
}

static int tell_parent_once(void *has_told) {
    if (!*(bool *)has_told) {
        STEP(PARENT);
    }
    *(bool *)has_told = true;
    return 0;
}

/* The library asks the check only while it waits, so by then the request has been sent. */
static void open_and_tell_when_waiting(int64_t unused) {
    bool has_told = false;
    cushare_set_interrupt_check(tell_parent_once, &has_told);
    open_ticket(unused);
    cushare_set_interrupt_check(NULL, NULL);
}

void stop_in_mid_open(test_peer *opener, test_peer *issuer) {
    test_stop(issuer);
    begin(opener, open_and_tell_when_waiting, 0);
    AWAIT(opener);
    test_stop(opener);
    test_resume(issuer);
    /* This changes nothing, and gives the issuer time to see the request. */
    ASK(issuer, allow, 0);
}

bool open_read_only(int64_t kind) {
    bool is_mapped = test_on(ON_MAPPED) || (test_on(ON_HOST_TO_DEVICE) && kind != PLAIN);
    /* With several copies, a handle on these transports has bytes of its own. */
    if (kind == COPIES || !(is_mapped || test_on(ON_IPC))) {
        open_ticket(CUSHARE_BUFFER_READ_ONLY);
        return true;
    }
    cushare_open_options options = SIZED(cushare_open_options, .flags = CUSHARE_BUFFER_READ_ONLY);
    CHECK_FAILS(cushare_buffer_open_ticket(me.context, me.ticket, &options, PATIENT_MS, &me.buffer),
                CUSHARE_NO_TRANSPORT, "read-only|READ_ONLY");
    return false;
}
