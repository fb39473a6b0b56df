/* A control message from a peer. Whatever is accepted must be safe to map and index, must account
 * for each handle once, and must mean the same after it is passed on. */
#include "base/text.h"
#include "fuzz.h"
#include "session/terms.h"

/* The library closes only descriptors that it opened, so these numbers are inert. */
#define FIRST_HANDLE 900000

typedef struct terms {
    cs_origin origin;
    cs_offer offer;
    cs_choice choice;
    bool has_origin;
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
    cs_origin_take(message, &out->origin);
    out->has_origin = was_sound(message);
    cs_offer_take(message, &out->offer);
    out->has_offer = was_sound(message);
    cs_choice_take(message, &out->choice);
    out->has_choice = was_sound(message);
}

static void check_source(const cs_memory_handle *source, uint64_t slots, uint64_t stride) {
    uint64_t bytes;
    INVARIANT(cs_multiply(slots, stride, &bytes));
    INVARIANT(cs_range_fits(source->offset, bytes, source->tail) && source->tail <= source->size);
    INVARIANT(source->size > 0);
    if (source->tail < source->size || source->kind == CS_REGION_HOST) {
        INVARIANT(source->size - source->tail >= (CUSHARE_MAX_READERS + 1) * CS_CANARY_BYTES);
    }
    INVARIANT((source->handle != CS_NO_HANDLE) ==
              (source->kind == CS_REGION_VMM || source->kind == CS_REGION_HOST));
}

static void check_reasons(const cs_reasons *reasons) {
    for (unsigned i = 0; i < CS_TRANSPORT_COUNT; i++) {
        INVARIANT(memchr(reasons->text[i], 0, CS_REASON_BYTES));
        INVARIANT(is_printable(reasons->text[i]) && cs_text_is_utf8(reasons->text[i]));
    }
}

static void check_offer(const cs_offer *offer) {
    INVARIANT(offer->slots >= 1 && offer->slots <= CUSHARE_MAX_SLOTS);
    INVARIANT(offer->data.kind != CS_REGION_NONE);
    check_source(&offer->data, offer->slots, offer->stride);
    const cs_memory_handle *on_trial = offer->witness.kind ? &offer->witness : &offer->data;
    check_source(on_trial, 0, 0);
    INVARIANT(on_trial->tail < on_trial->size && on_trial->kind == offer->data.kind);
    if (offer->notes.kind || offer->notes_stride) {
        INVARIANT(offer->notes.kind == CS_REGION_HOST);
        check_source(&offer->notes, offer->slots, offer->notes_stride);
    }
    if (offer->mirror.kind) {
        INVARIANT(offer->mirror.kind == CS_REGION_HOST);
        check_source(&offer->mirror, offer->slots, offer->stride);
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
    const cs_handle moved[] = {taken->origin.page, taken->offer.data.handle,
                               taken->offer.witness.handle, taken->offer.notes.handle,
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
    cs_origin_put(grant, &taken->origin);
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
    INVARIANT(again.has_origin && again.has_offer);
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
        check_choice(&taken.choice);
    }
    if (taken.has_origin && taken.has_offer) {
        pass_on(&taken);
    }
    check_as_error(&message);
    cs_message_free(&message);
    return 0;
}
