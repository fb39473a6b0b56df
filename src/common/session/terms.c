#include "session/terms.h"
#include "base/options.h"
#include "base/text.h"
#include "wire/description.h"

#include <inttypes.h>
#include <string.h>

#define ENQUIRY_INTERVAL (90 * CS_MILLISECOND)
#define SILENT_AFTER (500 * CS_MILLISECOND)
#define LARGEST_NOTES (CUSHARE_MAX_DESCRIPTION_BYTES + CS_DESCRIPTION_HEADER_BYTES + CS_ALIGNMENT)

static void put_reasons(cs_message *message, const cs_reasons *reasons) {
    for (unsigned i = 0; i < CS_TRANSPORT_COUNT; i++) {
        char key[32];
        cs_format(key, sizeof key, "why.%s", cushare_transport_name(cs_transport_at(i)));
        if (reasons->text[i][0]) {
            cs_message_put_text(message, key, reasons->text[i]);
        }
    }
}

static void take_reasons(cs_message *message, cs_reasons *reasons) {
    for (unsigned i = 0; i < CS_TRANSPORT_COUNT; i++) {
        char key[32];
        cs_format(key, sizeof key, "why.%s", cushare_transport_name(cs_transport_at(i)));
        cs_text_printable(reasons->text[i], CS_REASON_BYTES, cs_message_text(message, key));
    }
}

void cs_origin_put(cs_message *message, const cs_origin *origin) {
    cs_message_put_number(message, "id", origin->id);
    cs_message_put_number(message, "desk", origin->desk);
    cs_message_put_number(message, "process", origin->process_id);
    cs_message_put_number(message, "cuda_context", origin->cuda_context);
    cs_message_put_number(message, "bytes", origin->bytes);
    cs_message_put_number(message, "notes_bytes", origin->notes_bytes);
    cs_message_put_number(message, "transports", origin->policy.transports);
    cs_message_put_number(message, "traits", origin->policy.traits);
    cs_message_put_bytes(message, "uuid", &origin->uuid, sizeof origin->uuid);
    cs_message_put_handle(message, "page", origin->page);
}

void cs_origin_take(cs_message *message, cs_origin *origin) {
    origin->id = cs_message_number(message, "id", UINT64_MAX);
    origin->desk = cs_message_number(message, "desk", UINT64_MAX);
    origin->process_id = cs_message_number(message, "process", UINT64_MAX);
    origin->cuda_context = cs_message_number(message, "cuda_context", UINT64_MAX);
    origin->bytes = cs_message_number(message, "bytes", CUSHARE_MAX_BYTES);
    origin->notes_bytes = (uint32_t)cs_message_number(message, "notes_bytes", LARGEST_NOTES);
    origin->policy.transports = (uint32_t)cs_message_number(message, "transports", UINT32_MAX);
    origin->policy.traits = (uint32_t)cs_message_number(message, "traits", UINT32_MAX);
    cs_message_bytes(message, "uuid", &origin->uuid, sizeof origin->uuid);
    origin->page = cs_message_take_handle(message, "page");
    cs_message_require(message, origin->page != CS_NO_HANDLE, "page");
}

void cs_offer_init(cs_offer *offer) {
    memset(offer, 0, sizeof *offer);
    cs_memory_handle_init(&offer->data);
    cs_memory_handle_init(&offer->witness);
    cs_memory_handle_init(&offer->notes);
    cs_memory_handle_init(&offer->mirror);
}

void cs_offer_put(cs_message *message, const cs_offer *offer) {
    cs_message_put_number(message, "generation", offer->generation);
    cs_message_put_number(message, "slots", offer->slots);
    cs_message_put_number(message, "stride", offer->stride);
    cs_message_put_number(message, "notes_stride", offer->notes_stride);
    cs_message_put_number(message, "snapshot", offer->mirror_is_snapshot);
    cs_memory_handle_put(message, "data", &offer->data);
    cs_memory_handle_put(message, "witness", &offer->witness);
    cs_memory_handle_put(message, "notes", &offer->notes);
    cs_memory_handle_put(message, "mirror", &offer->mirror);
    put_reasons(message, &offer->reasons);
}

static bool is_absent_or_on_host(const cs_memory_handle *source, uint64_t bytes) {
    return source->kind == CS_REGION_NONE ||
           (source->kind == CS_REGION_HOST && cs_memory_handle_holds(source, bytes));
}

void cs_offer_take(cs_message *message, cs_offer *offer) {
    offer->generation = (uint32_t)cs_message_number(message, "generation", UINT32_MAX);
    offer->slots = (uint32_t)cs_message_number(message, "slots", CUSHARE_MAX_SLOTS);
    offer->stride = cs_message_number(message, "stride", CUSHARE_MAX_BYTES);
    offer->notes_stride = cs_message_number(message, "notes_stride", LARGEST_NOTES);
    offer->mirror_is_snapshot = cs_message_number(message, "snapshot", 1);
    cs_memory_handle_take(message, "data", &offer->data);
    cs_memory_handle_take(message, "witness", &offer->witness);
    cs_memory_handle_take(message, "notes", &offer->notes);
    cs_memory_handle_take(message, "mirror", &offer->mirror);
    take_reasons(message, &offer->reasons);

    uint64_t bytes = offer->slots * offer->stride;
    const cs_memory_handle *on_trial = offer->witness.kind ? &offer->witness : &offer->data;
    cs_message_require(message, offer->slots > 0 && cs_memory_handle_holds(&offer->data, bytes),
                       "data");
    cs_message_require(message,
                       on_trial->kind == offer->data.kind && cs_memory_handle_has_tail(on_trial),
                       "witness");
    cs_message_require(message, is_absent_or_on_host(&offer->mirror, bytes), "mirror");
    cs_message_require(message,
                       is_absent_or_on_host(&offer->notes, offer->slots * offer->notes_stride) &&
                           (offer->notes.kind || offer->notes_stride == 0),
                       "notes");
}

void cs_offer_free(cs_offer *offer) {
    cs_memory_handle_free(&offer->data);
    cs_memory_handle_free(&offer->witness);
    cs_memory_handle_free(&offer->notes);
    cs_memory_handle_free(&offer->mirror);
}

void cs_choice_put(cs_message *message, const cs_choice *choice) {
    cs_message_put_number(message, "generation", choice->generation);
    cs_message_put_number(message, "transport", (uint64_t)choice->transport);
    cs_message_put_number(message, "unpinned", choice->is_unpinned);
    put_reasons(message, &choice->reasons);
}

void cs_choice_take(cs_message *message, cs_choice *choice) {
    uint64_t transport = cs_message_number(message, "transport", CS_ALL_TRANSPORTS);
    cs_message_require(message, (transport & (transport - 1)) == 0, "transport");
    choice->generation = (uint32_t)cs_message_number(message, "generation", UINT32_MAX);
    choice->transport = (cushare_transport)transport;
    choice->is_unpinned = cs_message_number(message, "unpinned", 1);
    take_reasons(message, &choice->reasons);
}

cushare_status cs_contact_take_doorbell(cs_contact *contact, cs_message *message) {
    cs_handle doorbell = cs_message_take_handle(message, "doorbell");
    cs_message_require(message, doorbell != CS_NO_HANDLE, "doorbell");
    cushare_status status = cs_message_check(message);
    if (status == CUSHARE_OK) {
        status = cs_os_doorbell_check(doorbell);
    }
    if (status != CUSHARE_OK) {
        cs_os_handle_close(&doorbell);
    }
    contact->doorbell = doorbell;
    return status;
}

static void describe(const cs_contact *contact, cushare_connection *connection) {
    connection->id = contact->id;
    connection->peer_pid = contact->link ? cs_link_peer_pid(contact->link) : 0;
    connection->transport = contact->choice.transport;
    connection->downgrades = contact->downgrades;
    connection->unpinned = contact->choice.is_unpinned;
    cs_reasons_explain(&contact->choice.reasons, connection);
}

void cs_contact_choose(cs_contact *contact, cushare_context *context, const cs_choice *choice,
                       bool is_open) {
    if (choice->generation < contact->choice.generation) {
        return;
    }
    bool is_news = choice->transport != contact->choice.transport;
    bool is_downgrade = is_open && choice->transport > contact->choice.transport;
    contact->downgrades += is_downgrade;
    contact->choice = *choice;
    if (is_news) {
        cushare_connection connection = {0};
        describe(contact, &connection);
        bool is_fallback = is_downgrade || choice->transport == CUSHARE_TRANSPORT_STAGED;
        cs_log(context, is_fallback ? CUSHARE_LOG_WARNING : CUSHARE_LOG_INFO,
               "with process %" PRId64 ": %s", connection.peer_pid, connection.summary);
    }
}

void cs_contact_ping(cs_contact *contact) {
    if (contact->link && contact->pinged_at == 0) {
        contact->pinged_at = cushare_now_ns();
        cs_link_say(contact->link, "ping");
    }
}

bool cs_contact_is_silent(const cs_contact *contact) {
    return contact->pinged_at && cushare_now_ns() - contact->pinged_at > SILENT_AFTER;
}

cushare_status cs_contact_report(const cs_contact *contact, cushare_connection *known,
                                 cushare_connection *given) {
    if (known->peer_status == CUSHARE_OK && contact->signals &&
        cs_load32(&contact->signals->fault)) {
        known->peer_status = CUSHARE_PEER_FAULT;
    } else if (known->peer_status == CUSHARE_OK && cs_contact_is_silent(contact)) {
        known->peer_status = CUSHARE_TIMEOUT;
    }
    describe(contact, known);
    return cs_info_write(given, known, sizeof *known, "cushare_connection");
}

bool cs_enquiry_is_due(uint64_t *last) {
    uint64_t now = cushare_now_ns();
    bool is_due = now - *last >= ENQUIRY_INTERVAL;
    *last = is_due ? now : *last;
    return is_due;
}

cushare_status cs_own_health(const cushare_context *context) {
    cs_device_guard guard;
    bool entered = cs_device_enter(&context->device, &guard) == CUSHARE_OK;
    cushare_status status = cs_device_check_health(&context->device);
    if (entered) {
        cs_device_leave(&guard);
    }
    return status;
}
