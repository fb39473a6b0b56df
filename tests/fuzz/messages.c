/* A control message from a peer. Whatever is accepted must be safe to map and index, must account
 * for each handle once, and must mean the same after it is passed on. */
#include "base/text.h"
#include "fuzz.h"
#include "memory/offer.h"

/* The library closes only descriptors that it opened, so these numbers are inert. */
#define FIRST_HANDLE 900000

typedef struct terms {
    cs_owner_info owner;
    cs_offer offer;
    cs_import_report report;
    bool has_owner;
    bool has_offer;
    bool has_choice;
} terms;

static bool was_sound(cs_message *message) {
    cushare_status status = cs_message_check(message);
    INVARIANT(status == CUSHARE_OK || is_refusal(status, CUSHARE_PROTOCOL));
    message->broken = false;
    return status == CUSHARE_OK;
}

static void take_terms(cs_message *message, terms *out) {
    memset(out, 0, sizeof *out);
    bool is_understood = cs_owner_info_take(message, &out->owner) == CUSHARE_OK;
    out->has_owner = was_sound(message) && is_understood;
    cs_offer_take(message, &out->offer);
    out->has_offer = was_sound(message);
    cs_import_report_take(message, &out->report);
    out->has_choice = was_sound(message);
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
    const cs_memory_handle *verified = offer->witness.kind ? &offer->witness : &offer->data;
    check_memory(verified, 0, 0);
    INVARIANT(verified->tail < verified->size && verified->kind == offer->data.kind);
    if (offer->descriptions.kind || offer->shape.description_stride) {
        INVARIANT(offer->descriptions.kind == &cs_host_memory);
        check_memory(&offer->descriptions, offer->shape.slots, offer->shape.description_stride);
    }
    if (offer->mirror.kind) {
        INVARIANT(offer->mirror.kind == &cs_host_memory);
        check_memory(&offer->mirror, offer->shape.slots, offer->shape.stride);
    }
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

static void check_each_handle_has_one_owner(const cs_message *message, const terms *taken) {
    const cs_handle moved[] = {taken->owner.page, taken->offer.data.handle,
                               taken->offer.witness.handle, taken->offer.descriptions.handle,
                               taken->offer.mirror.handle};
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

static void print_grant(const terms *taken, cs_message *grant, char *text) {
    cs_message_begin(grant, "grant");
    cs_owner_info_put(grant, &taken->owner);
    cs_offer_put(grant, &taken->offer);
    INVARIANT(cs_message_print(grant, text, CS_MAX_MESSAGE_BYTES) == CUSHARE_OK);
}

/* As a holder does when it shares a buffer onward. */
static void pass_on(const terms *taken) {
    static char text[2][CS_MAX_MESSAGE_BYTES];
    cs_message sent[2];
    cs_message received;
    terms again;
    print_grant(taken, &sent[0], text[0]);
    INVARIANT(cs_message_parse(&received, text[0], strlen(text[0]), sent[0].handles,
                               sent[0].handle_count) == CUSHARE_OK);
    take_terms(&received, &again);
    INVARIANT(again.has_owner && again.has_offer);
    print_grant(&again, &sent[1], text[1]);
    INVARIANT(strcmp(text[0], text[1]) == 0);
    INVARIANT(memcmp(sent[0].handles, sent[1].handles, sizeof sent[0].handles) == 0);
    cs_message_free(&sent[0]);
    cs_message_free(&sent[1]);
    cs_message_free(&received);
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
    terms taken;
    take_terms(&message, &taken);
    check_each_handle_has_one_owner(&message, &taken);
    if (taken.has_offer) {
        check_offer(&taken.offer);
    }
    if (taken.has_choice) {
        check_choice(&taken.report.choice);
    }
    if (taken.has_owner && taken.has_offer) {
        pass_on(&taken);
    }
    check_as_error(&message);
    cs_message_free(&message);
    return 0;
}
