/* A control message from a peer. Whatever is accepted must be safe to map and index, must account
 * for each handle once, and must mean the same when it is packed again. */
#include "base/text.h"
#include "fuzz.h"
#include "memory/offer.h"
#include "share/segment.h"
#include "wire/listing.h"

/* The library closes only descriptors that it opened, so these numbers are inert. */
#define FIRST_HANDLE 900000

typedef union any_message {
    cs_join join;
    cs_attach attach;
    cs_welcome welcome;
    cs_offer offer;
    cs_mirror_offer mirror;
    cs_import_report report;
    cs_segment_notice notice;
    cs_ready ready;
    cs_listing listing;
    cs_listing_request listing_request;
    cs_eviction eviction;
    cs_envelope envelope;
    cs_hold_request hold;
    cs_hold_reply held;
    cs_segment_message segment;
    cs_segment_request request;
    cs_deposit deposit;
    cs_ticket_message ticket;
} any_message;

static const cs_message_type *const types[] = {&cs_join_message,
                                               &cs_attach_message,
                                               &cs_welcome_message,
                                               &cs_offer_message,
                                               &cs_mirror_message,
                                               &cs_imported_message,
                                               &cs_need_mirror_message,
                                               &cs_refused_message,
                                               &cs_retire_message,
                                               &cs_retired_message,
                                               &cs_echo_failed_message,
                                               &cs_ready_message,
                                               &cs_listing_message,
                                               &cs_envelope_type,
                                               &cs_hold_type,
                                               &cs_held_type,
                                               &cs_segment_type,
                                               &cs_fetch_type,
                                               &cs_fetch_piece_type,
                                               &cs_verify_type,
                                               &cs_deposit_type,
                                               &cs_deposit_name_type,
                                               &cs_revoke_type,
                                               &cs_found_type,
                                               &cs_listing_request_message,
                                               &cs_eviction_message};

static bool unpack(cs_message *message, const cs_message_type *type, any_message *out) {
    memset(out, 0, sizeof *out);
    cushare_status status = type == &cs_offer_message ? cs_offer_unpack(message, &out->offer)
                                                      : cs_message_unpack(message, type, out);
    INVARIANT(status == CUSHARE_OK || is_refusal(status, CUSHARE_PROTOCOL));
    return status == CUSHARE_OK;
}

static void check_memory(const cs_memory_handle *memory, uint64_t slots, uint64_t stride) {
    uint64_t bytes;
    INVARIANT(cs_multiply(slots, stride, &bytes));
    INVARIANT(cs_range_fits(memory->offset, bytes, memory->tail) && memory->tail <= memory->size);
    INVARIANT(memory->size > 0);
    if (memory->tail < memory->size || memory->kind == &cs_host_memory) {
        INVARIANT(memory->size - memory->tail >= (CUSHARE_MAX_READERS + 1) * CS_CANARY_BYTES);
    }
    INVARIANT((memory->handle != CS_NO_HANDLE) ==
              (memory->kind == &cs_vmm_memory || memory->kind == &cs_host_memory));
}

static void check_reasons(const cs_reasons *reasons) {
    for (unsigned i = 0; i < CS_TRANSPORT_COUNT; i++) {
        INVARIANT(memchr(reasons->text[i], 0, CS_REASON_BYTES));
        INVARIANT(is_printable(reasons->text[i]) && cs_text_is_utf8(reasons->text[i]));
    }
}

static void check_offer(const cs_offer *offer) {
    INVARIANT(offer->shape.slots >= 1 && offer->shape.slots <= CUSHARE_MAX_SLOTS);
    INVARIANT(offer->data.kind != NULL);
    check_memory(&offer->data, offer->shape.slots, offer->shape.stride);
    INVARIANT(offer->data.tail < offer->data.size && !offer->mirror.kind);
    INVARIANT(offer->descriptions.kind == &cs_host_memory);
    check_memory(&offer->descriptions, offer->shape.slots, offer->shape.description_stride);
    check_reasons(&offer->reasons);
}

static void check_choice(const cs_choice *choice) {
    INVARIANT(choice->transport == CUSHARE_TRANSPORT_NONE ||
              strcmp(cushare_transport_name(choice->transport), "none") != 0);
    check_reasons(&choice->reasons);
    cushare_connection connection = {.transport = choice->transport,
                                     .unpinned = choice->is_unpinned};
    cs_reasons_explain(&choice->reasons, &connection);
    INVARIANT(connection.passed_over_count <= CS_COUNT(connection.passed_over));
    INVARIANT(is_printable(connection.summary) && cs_text_is_utf8(connection.summary));
}

/* A blob lies in its message, so AddressSanitizer sees one that is longer than its digits were. */
static void check_blob(const cs_blob *blob, size_t longest) {
    static unsigned char copy[CS_MAX_MESSAGE_BYTES];
    INVARIANT(blob->count <= longest && longest <= sizeof copy);
    memcpy(copy, blob->bytes, blob->count);
}

static void check_range(const cs_range_details *range) {
    check_blob(&range->parts, CS_PART_COUNT * sizeof(cs_part));
    check_blob(&range->description, CS_LONGEST_INLINE_DESCRIPTION);
    INVARIANT(range->home_status <= CUSHARE_PEER_LOST);
}

/* Of a "segment" or a "piece". */
static void check_segments_memory(cs_message *message) {
    cs_memory_handle memory;
    cs_reasons reasons;
    cs_reasons_take(message, "why", &reasons);
    check_reasons(&reasons);
    cushare_status status = cs_segment_take_memory(message, &memory);
    INVARIANT(status == CUSHARE_OK || is_refusal(status, CUSHARE_PROTOCOL) ||
              is_refusal(status, CUSHARE_LIMIT));
    if (status == CUSHARE_OK && memory.kind) {
        check_memory(&memory, 0, 0);
    }
}

static void check_each_handle_has_one_owner(const cs_message *message, const cs_message_type *type,
                                            const any_message *taken) {
    cs_handle moved[] = {CS_NO_HANDLE, CS_NO_HANDLE, CS_NO_HANDLE};
    if (type == &cs_attach_message) {
        moved[0] = taken->attach.page;
        moved[1] = taken->attach.doorbell;
        moved[2] = taken->attach.activity.page;
    } else if (type == &cs_welcome_message) {
        moved[0] = taken->welcome.page;
        moved[1] = taken->welcome.doorbell;
    } else if (type == &cs_offer_message) {
        moved[0] = taken->offer.data.handle;
        moved[1] = taken->offer.descriptions.handle;
    } else if (type == &cs_mirror_message) {
        moved[0] = taken->mirror.memory.handle;
    }
    size_t moved_count = 0;
    for (size_t at = 0; at < CS_COUNT(moved); at++) {
        moved_count += moved[at] != CS_NO_HANDLE;
    }
    for (size_t i = 0; i < message->handle_count; i++) {
        cs_handle handle = FIRST_HANDLE + (cs_handle)i;
        size_t owners = 0;
        for (size_t at = 0; at < CS_COUNT(moved); at++) {
            owners += moved[at] == handle;
        }
        moved_count -= owners;
        INVARIANT(owners + (message->handles[i] == handle) == 1);
    }
    INVARIANT(moved_count == 0);
}

/* Packing what was unpacked, twice over, must give the same text and handles. */
static void check_round_trip(const cs_message_type *type, const any_message *taken) {
    static char text[2][8 * CS_MAX_MESSAGE_BYTES];
    cs_message sent[2];
    cs_message received;
    any_message again;
    cs_message_pack(&sent[0], type, taken);
    INVARIANT(cs_message_print(&sent[0], text[0], sizeof text[0]) == CUSHARE_OK);
    INVARIANT(cs_message_parse(&received, text[0], strlen(text[0]), sent[0].handles,
                               sent[0].handle_count) == CUSHARE_OK);
    INVARIANT(unpack(&received, type, &again));
    cs_message_pack(&sent[1], type, &again);
    INVARIANT(cs_message_print(&sent[1], text[1], sizeof text[1]) == CUSHARE_OK);
    INVARIANT(strcmp(text[0], text[1]) == 0);
    INVARIANT(memcmp(sent[0].handles, sent[1].handles, sizeof sent[0].handles) == 0);
    cs_message_free(&sent[0]);
    cs_message_free(&sent[1]);
    cs_message_free(&received);
}

static void check_as(cs_message *message, const cs_message_type *type) {
    any_message taken;
    bool is_sound = unpack(message, type, &taken);
    check_each_handle_has_one_owner(message, type, &taken);
    if (!is_sound) {
        return;
    }
    if (type == &cs_offer_message) {
        check_offer(&taken.offer);
    } else if (type->fields == cs_imported_message.fields) {
        check_choice(&taken.report.choice);
    } else if (type == &cs_envelope_type) {
        check_blob(&taken.envelope.notes, CS_MOST_NOTES * sizeof(cs_note));
    } else if (type == &cs_held_type) {
        check_range(&taken.held.range);
        INVARIANT(taken.held.echo_cell < CUSHARE_MAX_READERS);
    } else if (type->fields == cs_deposit_type.fields) {
        check_range(&taken.deposit.range);
    } else if (type->fields == cs_verify_type.fields) {
        INVARIANT(taken.request.echo_cell < CUSHARE_MAX_READERS);
    } else if (type == &cs_segment_type) {
        INVARIANT(taken.segment.part < CS_PART_COUNT);
    }
    check_round_trip(type, &taken);
}

static void check_as_error(cs_message *message) {
    cushare_status status = cs_message_raise(message);
    INVARIANT(status > CUSHARE_END && status <= CUSHARE_SYSTEM && status != CUSHARE_CLOSED);
    INVARIANT(is_printable(cushare_last_error()) && cs_text_is_utf8(cushare_last_error()));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    cs_handle handles[CS_MAX_MESSAGE_HANDLES];
    for (size_t i = 0; i < CS_COUNT(handles); i++) {
        handles[i] = FIRST_HANDLE + (cs_handle)i;
    }
    /* A leading digit, which no message has, is the number of handles. */
    size_t skip = size > 0 && data[0] >= '0' && data[0] < '0' + CS_MAX_MESSAGE_HANDLES;
    size_t handle_count = skip ? (size_t)(data[0] - '0') : CS_MAX_MESSAGE_HANDLES;
    cs_message message;
    cushare_status status =
        cs_message_parse(&message, (const char *)data + skip, size - skip, handles, handle_count);
    if (status != CUSHARE_OK) {
        INVARIANT(is_refusal(status, CUSHARE_PROTOCOL));
        INVARIANT(!message.json && message.handle_count == 0);
        return 0;
    }
    for (size_t i = 0; i < CS_COUNT(types); i++) {
        if (cs_message_is(&message, types[i]->name)) {
            check_as(&message, types[i]);
        }
    }
    if (cs_message_is(&message, cs_segment_type.name) || cs_message_is(&message, "piece")) {
        check_segments_memory(&message);
    }
    check_as_error(&message);
    cs_message_free(&message);
    return 0;
}
