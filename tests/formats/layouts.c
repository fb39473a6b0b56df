/* Shared pages, packed description and addresses. */
#include "wire/address.h"
#include "formats.h"
#include "memory/offer.h"
#include "ring/state.h"
#include "wire/buffer_messages.h"
#include "wire/buffer_pages.h"
#include "wire/description.h"

#define CHECK_FIELD(type, field, offset, bytes)                                                    \
    (CHECK_EQUAL(offsetof(type, field), offset), CHECK_EQUAL(sizeof(((type *)NULL)->field), bytes))

static void owner_page(void) {
    CHECK_EQUAL(sizeof(cs_owner_page), 82048);
    CHECK_FIELD(cs_owner_page, fences, 0, 256 * 64);
    CHECK_FIELD(cs_owner_page, fences[1].filled, 64, 4);
    CHECK_FIELD(cs_owner_page, fences[1].mirrored, 68, 4);
    CHECK_FIELD(cs_owner_page, signals.armed, 16384, 4);
    CHECK_FIELD(cs_owner_page, signals.ended, 16388, 4);
    CHECK_EQUAL(CS_ENDED_CLOSED, 1);
    CHECK_EQUAL(CS_ENDED_ABORTED, 2);
    CHECK_FIELD(cs_owner_page, signals.fault, 16392, 4);
    CHECK_FIELD(cs_owner_page, head, 16448, 8);
    CHECK_FIELD(cs_owner_page, withdrawn_segments, 16456, 14 * 4);
    CHECK_FIELD(cs_owner_page, entries, 16512, 256 * 64);
    CHECK_FIELD(cs_owner_page, slots, 32896, 256 * 64);
    CHECK_FIELD(cs_owner_page, mailboxes, 49280, 256 * 128);
    CHECK_FIELD(cs_mailbox, state, 0, 8);
    CHECK_FIELD(cs_mailbox, stalled_since_ns, 8, 8);
    CHECK_FIELD(cs_mailbox, reader_id, 16, 8);
    CHECK_FIELD(cs_mailbox, reader_pid, 24, 8);
    CHECK_FIELD(cs_mailbox, owner_pid, 32, 8);
    CHECK_FIELD(cs_mailbox, entry, 64, 64);

    CHECK_EQUAL(sizeof(cs_entry), 64);
    CHECK_FIELD(cs_entry, sequence, 0, 8);
    CHECK_FIELD(cs_entry, bytes, 8, 8);
    CHECK_FIELD(cs_entry, time_ns, 16, 8);
    CHECK_FIELD(cs_entry, slot, 24, 4);
    CHECK_FIELD(cs_entry, segment, 28, 4);
    CHECK_FIELD(cs_entry, flags, 32, 4);
    CHECK(CS_ENTRY_FENCED == 1 && CS_ENTRY_REJECTION == 2);
    CHECK_FIELD(cs_entry, stamp, 36, 4);
    CHECK_FIELD(cs_entry, description_bytes, 40, 4);
    CHECK_FIELD(cs_entry, redeliveries, 44, 4);
    CHECK_FIELD(cs_entry, request, 48, 8);
    CHECK_FIELD(cs_entry, origin, 56, 8);

    CHECK_EQUAL(sizeof(cs_owner_slot), 64);
    CHECK_FIELD(cs_owner_slot, state, 0, 8);
    CHECK_FIELD(cs_owner_slot, mirror_sequence, 8, 8);
    CHECK_FIELD(cs_owner_slot, mirror_base, 16, 4);
    CHECK_FIELD(cs_owner_slot, mirror_chunk, 20, 4);
    CHECK_EQUAL(CS_STATE(5, CS_PHASE_READY), 20);
    CHECK_EQUAL(CS_STATE(5, CS_PHASE_WANTED), 21);
    CHECK_EQUAL(CS_STATE(5, CS_PHASE_WITHDRAWN), 22);
    CHECK_EQUAL(CS_STATE(5, CS_PHASE_WRITING), 23);
}

static void reader_page(void) {
    CHECK_EQUAL(sizeof(cs_reader_page), 19584);
    CHECK_FIELD(cs_reader_page, slots, 0, 256 * 64);
    CHECK_FIELD(cs_reader_page, slots[1].released, 64, 4);
    CHECK_FIELD(cs_reader_page, slots[1].uploaded, 68, 4);
    CHECK_FIELD(cs_reader_page, slots[1].acknowledged, 72, 8);
    CHECK_FIELD(cs_reader_page, slots[1].given_back, 80, 4);
    CHECK(CS_JOB_NOT_BEGUN == 1 && CS_JOB_FAILED == 2);
    CHECK_FIELD(cs_reader_page, signals, 16384, 64);
    CHECK_FIELD(cs_reader_page, cursor, 16448, 8);
    CHECK_FIELD(cs_reader_page, dropped, 16456, 8);
    CHECK_FIELD(cs_reader_page, asked, 16464, 8);
    CHECK_FIELD(cs_reader_page, taken, 16472, 8);
    CHECK_FIELD(cs_reader_page, awaited, 16480, 8);
    CHECK_FIELD(cs_reader_page, unacknowledged, 16488, 8);
    CHECK_FIELD(cs_reader_page, private_bytes, 16496, 8);
    CHECK_FIELD(cs_reader_page, claims, 16512, 256 * 4);
    CHECK_FIELD(cs_reader_page, lent_at_ns, 17536, 256 * 8);

    static cs_reader_page page;
    cs_ring_reader reader = {.page = &page, .releases = {0, 5}};
    cs_ring_hold(&reader, 1);
    CHECK_EQUAL(page.claims[1], 11);
    cs_ring_let_go(&reader, 1);
    CHECK_EQUAL(page.claims[1], 10);
}

static void activity_page(void) {
    CHECK_EQUAL(sizeof(cs_activity_page), 4288);
    CHECK_FIELD(cs_activity_page, groups, 0, 32 * 4);
    CHECK_FIELD(cs_activity_page, writers, 128, 1024 * 4);
    CHECK_FIELD(cs_activity_page, load.is_shared, 4224, 4);
    CHECK_FIELD(cs_activity_page, load.queued, 4228, 4);
    CHECK_FIELD(cs_activity_page, load.open, 4232, 4);

    static cs_activity_page page;
    cs_activity_set(&page, 65);
    CHECK(page.writers[65] == 1 && page.groups[2] == 1);
}

static void home_page(void) {
    CHECK_FIELD(cs_home_page, status, 0, 4);
    CHECK_FIELD(cs_home_page, writer, 4, 4);
    CHECK_FIELD(cs_home_page, page_count, 8, 4);
    CHECK_FIELD(cs_home_page, members, 12, 257 * 4);
    CHECK_FIELD(cs_home_page, pids, 1040, 257 * 8);
    CHECK_EQUAL(CS_CREATOR, 512);
    CHECK_EQUAL(CS_PAGE_OF_MEMBER(7 * 512 + 256), 256);
}

static void writer_page(void) {
    CHECK_FIELD(cs_writer_page, landed, 0, 2 * 4);
    CHECK_FIELD(cs_writer_page, newest, 64, 8);
    CHECK_FIELD(cs_writer_page, previous, 72, 8);
    CHECK_FIELD(cs_writer_page, published_ns, 80, 8);
    CHECK_FIELD(cs_writer_page, hold_off_until_ns, 88, 8);
    CHECK_FIELD(cs_writer_page, submitted, 96, 2 * 4);
    CHECK_FIELD(cs_writer_page, lock, 104, 4);
    CHECK_FIELD(cs_writer_page, author, 108, 4);
    CHECK_FIELD(cs_writer_page, is_closed, 112, 4);
    CHECK_FIELD(cs_writer_page, keeps_mirrors, 116, 4);
    CHECK_FIELD(cs_writer_page, mirror_failures, 120, 4);
    CHECK_FIELD(cs_writer_page, states, 128, 64 * 8);
    CHECK_FIELD(cs_writer_page, contents, 640, 64 * 2 * 16);
    CHECK_FIELD(cs_writer_page, evicted, 2688, 257 * 4);
    CHECK_FIELD(cs_writer_page, stalled_since_ns, 3720, 8);
    CHECK_FIELD(cs_contents, versions, 0, 8);
    CHECK_FIELD(cs_contents, last_fence, 8, 4);
    CHECK_FIELD(cs_contents, chunk_bytes, 12, 4);
    CHECK_EQUAL(CS_PLACED(5, 3), 5 * 256 + 3);
    CHECK_EQUAL(CS_COPY_STATE(5, CS_COPY_OFFERED), 20);
    CHECK_EQUAL(CS_COPY_STATE(5, CS_COPY_WANTED), 21);
    CHECK_EQUAL(CS_COPY_STATE(5, CS_COPY_WRITING), 22);
    CHECK_EQUAL(CS_COPY_STATE(5, CS_COPY_DISCARDED), 23);
}

static void member_page(void) {
    CHECK_FIELD(cs_member_page, landed, 0, 4 * 4);
    CHECK_FIELD(cs_member_page, claims, 64, 8);
    CHECK_FIELD(cs_member_page, awaited, 72, 8);
    CHECK_FIELD(cs_member_page, submitted, 80, 4 * 4);
    CHECK_FIELD(cs_member_page, fenced, 96, 4 * 4);
    CHECK_FIELD(cs_member_page, armed, 112, 3 * 4);
    CHECK_FIELD(cs_member_page, member, 124, 4);
    CHECK_FIELD(cs_member_page, has_fault, 128, 4);
    CHECK_FIELD(cs_member_page, mirror_need, 132, 4);
    CHECK_FIELD(cs_member_page, transport, 136, 4);
    CHECK_FIELD(cs_member_page, is_unpinned, 140, 4);
    CHECK_EQUAL(offsetof(cs_member_page, reasons), 144);
    CHECK(sizeof(cs_member_page) <= 4096);
    CHECK(CS_BELL_VERSION == 0 && CS_BELL_ROOM == 1 && CS_BELL_UPKEEP == 2);
    CHECK(CS_NO_MIRROR == 0 && CS_MIRROR_WHILE_HERE == 1 && CS_MIRROR_FOR_GOOD == 2);
}

static void buffer_numbers(void) {
    CHECK(CS_RANGE_POOLED == 1 << 16 && CS_RANGE_IN_PLACE == 1 << 17 &&
          CS_RANGE_EXPORTED == 1 << 18);
    CHECK(CS_PART_OF_COPY(3, false) == 6 && CS_PART_OF_COPY(3, true) == 7);
    CHECK(CS_PART_PAGES == 128 && CS_PART_DESCRIPTION == 129 && CS_PART_SNAPSHOT == 130);
    CHECK(CS_NOTE_RELEASE == 0 && CS_NOTE_PASSED_ON == 1 && CS_NOTE_OPENED == 2);
    CHECK(CS_NOTE_NOT_OPENED == 3 && CS_NOTE_STATUS == 4 && CS_NOTE_LEAVE == 5);
    CHECK(CS_NOTE_RESIGN == 6 && CS_NOTE_RING == 7 && CS_NOTE_WAKE == 8 && CS_NOTE_EVICT == 9);
}

static void numbers(void) {
    CHECK(cs_vmm_memory.number == 1 && cs_ipc_memory.number == 2 && cs_host_memory.number == 3);
    CHECK_EQUAL(cs_private_memory.number, 4);
    CHECK(CS_TRAIT_BUFFER == 1 && CS_TRAIT_COHERENT == 2 && CS_TRAIT_ALLOW_MAPPED == 4);
    CHECK_EQUAL(CS_TRAIT_ALIAS, 8);
    CHECK(CS_PATTERN_BROADCAST == 0 && CS_PATTERN_QUEUE == 1 && CS_PATTERN_INBOX == 2);
    CHECK(CS_PATTERN_REQUESTS == 3 && CS_PATTERN_REPLIES == 4);
    CHECK(CS_ACKNOWLEDGES_JOBS == 1 && CS_ACKNOWLEDGES_ALL == 2);
    CHECK_EQUAL(CS_TAIL_BYTES, 8192);
    CHECK_EQUAL(CS_CANARY_BYTES, 16);
}

void write_packed_description(void *out) {
    CHECK(cs_hex_decode(out, PACKED_DESCRIPTION_BYTES,
                        "0200000005000000"                 /* 2 tensors, 5 bytes of metadata */
                        "00010000000000000220010002000000" /* at 256, float32, rank 2 */
                        "03000000000000000400000000000000" /* shape */
                        "0400000000000000ffffffffffffffff" /* strides */
                        "f00f0000000000000108040000000000" /* at 4080, 4 lanes of uint8, rank 0 */
                        "6869007b7d"));
}

void check_is_example_description(const cushare_description *description) {
    static const cushare_tensor tensors[] = {
        {256, {CUSHARE_DTYPE_FLOAT, 32, 1}, 2, {3, 4}, {4, -1}},
        {4080, {CUSHARE_DTYPE_UINT, 8, 4}, 0}};
    CHECK_EQUAL(description->tensor_count, 2);
    CHECK(memcmp(description->tensors, tensors, sizeof tensors) == 0);
    CHECK_EQUAL(description->metadata_bytes, 5);
    CHECK(memcmp(description->metadata, "hi\0{}", 5) == 0);
}

static void description(void) {
    unsigned char packed[PACKED_DESCRIPTION_BYTES];
    unsigned char again[PACKED_DESCRIPTION_BYTES];
    write_packed_description(packed);
    cs_description unpacked = {{0}, NULL, 0};
    CHECK_OK(cs_description_unpack(&unpacked, packed, sizeof packed, 4096));
    check_is_example_description(&unpacked.description);
    CHECK_EQUAL(cs_description_packed_bytes(&unpacked), sizeof packed);
    cs_description_pack(&unpacked, again);
    CHECK(memcmp(again, packed, sizeof packed) == 0);
    cs_description_free(&unpacked);
}

static void check_address(const char *name, const char *expected) {
    char address[CS_ADDRESS_BYTES];
    cs_address_of_name(name, address);
    CHECK_TEXT(address, expected);
    CHECK_EQUAL(strlen(address), 17);
}

static void addresses(void) {
    check_address("a", "naf63dc4c8601ec8c");
    check_address("frames", "n23e5906728b4e66f");
    check_address("Frames", "n11a25b24cd33bb4f");
    check_address("../camera 0", "n3ed0f8c3bf0e8e5d");
    check_address("größe/帧", "n07f62b1277c0d74f");
    char longest[CUSHARE_MAX_NAME_BYTES + 1] = "";
    memset(longest, 'x', CUSHARE_MAX_NAME_BYTES);
    check_address(longest, "ndff658324c99c7bf");

    char address[CS_ADDRESS_BYTES];
    cs_address_of_directory(cs_keeper_id(""), address);
    CHECK_TEXT(address, "dcbf29ce484222325");
    cs_address_of_directory(cs_keeper_id("größe/帧"), address);
    CHECK_TEXT(address, "d07f62b1277c0d74f");
}

const test_case layout_cases[] = {
    {"layout/owner-page", owner_page, ON_HOST},
    {"layout/reader-page", reader_page, ON_HOST},
    {"layout/activity-page", activity_page, ON_HOST},
    {"layout/home-page", home_page, ON_HOST},
    {"layout/writer-page", writer_page, ON_HOST},
    {"layout/member-page", member_page, ON_HOST},
    {"layout/buffer-numbers", buffer_numbers, ON_HOST},
    {"layout/numbers", numbers, ON_HOST},
    {"layout/description", description, ON_HOST},
    {"layout/addresses", addresses, ON_HOST},
    {NULL},
};
