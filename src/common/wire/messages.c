#include "wire/messages.h"
#include "base/text.h"
#include "wire/description.h"
#include "wire/image.h"

#include <string.h>

#define KNOWN_TRAITS                                                                               \
    ((uint32_t)(CS_TRAIT_BUFFER | CS_TRAIT_COHERENT | CS_TRAIT_ALLOW_MAPPED | CS_TRAIT_ALIAS))

/* By bit number. */
static const char *const capability_names[] = {"any_kind", "ranges", "queue", "requests", "copies"};

static void put_capabilities(cs_message *message, const char *key, uint32_t set) {
    char list[256] = "";
    for (unsigned bit = 0; bit < CS_COUNT(capability_names); bit++) {
        if (set & (1U << bit)) {
            cs_append(list, sizeof list, "%s%s", list[0] ? "," : "", capability_names[bit]);
        }
    }
    if (list[0]) {
        cs_message_put_text(message, key, list);
    }
}

static uint32_t capability_named(const char *word, size_t length) {
    for (unsigned bit = 0; bit < CS_COUNT(capability_names); bit++) {
        if (strlen(capability_names[bit]) == length &&
            memcmp(word, capability_names[bit], length) == 0) {
            return 1U << bit;
        }
    }
    return 0;
}

/* Sets *has_unknown, if it is not NULL, when a name is from a later version. */
static uint32_t take_capabilities(cs_message *message, const char *key, bool *has_unknown) {
    uint32_t set = 0;
    for (const char *word = cs_message_text(message, key); *word; word += strspn(word, ",")) {
        size_t length = strcspn(word, ",");
        uint32_t capability = capability_named(word, length);
        if (!capability && has_unknown) {
            *has_unknown = true;
        }
        set |= capability;
        word += length;
    }
    return set;
}

void cs_capabilities_put(cs_message *message) {
    put_capabilities(message, "capabilities", CS_OWN_CAPABILITIES);
}

uint32_t cs_capabilities_take(cs_message *message) {
    return take_capabilities(message, "capabilities", NULL);
}

cushare_status cs_capabilities_check(uint32_t needed, uint32_t of_peer) {
    for (unsigned bit = 0; bit < CS_COUNT(capability_names); bit++) {
        if (needed & ~of_peer & (1U << bit)) {
            return cs_fail(
                CUSHARE_PROTOCOL,
                "this needs the feature \"%s\" of cushare %s on both sides; upgrade the older one",
                capability_names[bit], cushare_version());
        }
    }
    return CUSHARE_OK;
}

static cs_handle take_required_handle(cs_message *message, const char *key) {
    cs_handle handle = cs_message_take_handle(message, key);
    cs_message_require(message, handle != CS_NO_HANDLE, key);
    return handle;
}

void cs_attach_put(cs_message *message, const cs_attach *attach) {
    if (attach->name) {
        cs_message_put_text(message, "name", attach->name);
    } else {
        cs_message_put_number(message, "id", attach->buffer_id);
    }
    if (attach->client) {
        cs_message_put_number(message, "client", attach->client);
    }
    cs_message_put_number(message, "lossless", attach->is_lossless);
    cs_message_put_number(message, "max_held", attach->max_held);
    cs_message_put_number(message, "bystander", attach->is_passive);
    cs_message_put_number(message, "own", attach->is_own);
    put_capabilities(message, "capabilities", attach->capabilities);
    cs_message_put_handle(message, "page", attach->page);
    cs_message_put_handle(message, "doorbell", attach->doorbell);
}

void cs_attach_take(cs_message *message, cs_attach *attach) {
    attach->name = cs_message_text(message, "name");
    attach->buffer_id = cs_message_number(message, "id", UINT64_MAX);
    attach->client = cs_message_number(message, "client", UINT64_MAX);
    attach->is_lossless = cs_message_number(message, "lossless", 1);
    attach->max_held = (uint32_t)cs_message_number(message, "max_held", CUSHARE_MAX_SLOTS);
    attach->is_passive = cs_message_number(message, "bystander", 1);
    attach->is_own = cs_message_number(message, "own", 1);
    attach->capabilities = take_capabilities(message, "capabilities", NULL);
    attach->page = take_required_handle(message, "page");
    attach->doorbell = take_required_handle(message, "doorbell");
}

void cs_owner_info_put(cs_message *message, const cs_owner_info *owner) {
    cs_message_put_number(message, "id", owner->id);
    cs_message_put_number(message, "desk", owner->registry);
    cs_message_put_number(message, "process", owner->process_id);
    cs_message_put_number(message, "cuda_context", owner->cuda_context);
    cs_message_put_number(message, "bytes", owner->bytes);
    cs_message_put_number(message, "notes_bytes", owner->description_bytes);
    cs_message_put_number(message, "transports", owner->policy.transports);
    cs_message_put_number(message, "traits", owner->policy.traits);
    put_capabilities(message, "capabilities", owner->capabilities);
    put_capabilities(message, "requires", owner->required);
    cs_message_put_bytes(message, "uuid", &owner->uuid, sizeof owner->uuid);
    cs_message_put_handle(message, "page", owner->page);
}

cushare_status cs_owner_info_take(cs_message *message, cs_owner_info *owner) {
    bool requires_unknown = false;
    owner->id = cs_message_number(message, "id", UINT64_MAX);
    owner->registry = cs_message_number(message, "desk", UINT64_MAX);
    owner->process_id = cs_message_number(message, "process", UINT64_MAX);
    owner->cuda_context = cs_message_number(message, "cuda_context", UINT64_MAX);
    owner->bytes = cs_message_number(message, "bytes", CUSHARE_MAX_BYTES);
    owner->description_bytes =
        (uint32_t)cs_message_number(message, "notes_bytes", CS_LARGEST_DESCRIPTION_STRIDE);
    owner->policy.transports = (uint32_t)cs_message_number(message, "transports", UINT32_MAX);
    owner->policy.traits =
        (uint32_t)cs_message_number(message, "traits", UINT32_MAX) & KNOWN_TRAITS;
    owner->capabilities = take_capabilities(message, "capabilities", NULL);
    owner->required = take_capabilities(message, "requires", &requires_unknown);
    cs_message_bytes(message, "uuid", &owner->uuid, sizeof owner->uuid);
    owner->page = owner->required & CS_CAPABILITY_RANGES ? CS_NO_HANDLE
                                                         : take_required_handle(message, "page");
    CS_TRY(cs_message_check(message));
    if (requires_unknown) {
        return cs_fail(CUSHARE_PROTOCOL,
                       "the owner needs the features \"%.100s\", which cushare %s does not all "
                       "have; upgrade this side",
                       cs_message_text(message, "requires"), cushare_version());
    }
    return CUSHARE_OK;
}

void cs_store_info_put(cs_message *message, const cs_store_info *info) {
    cs_owner_info_put(message, &info->owner);
    cs_message_put_number(message, "max_copies", info->max_copies);
    cs_message_put_number(message, "durable", info->is_durable);
    cs_reasons_put(message, &info->reasons);
}

cushare_status cs_store_info_take(cs_message *message, cs_store_info *info) {
    info->max_copies = (uint32_t)cs_message_number(message, "max_copies", CUSHARE_MAX_COPIES);
    info->is_durable = cs_message_number(message, "durable", 1);
    cs_reasons_take(message, &info->reasons);
    cs_message_require(message, info->max_copies >= 2, "max_copies");
    return cs_owner_info_take(message, &info->owner);
}

void cs_welcome_put(cs_message *message, const cs_welcome *welcome) {
    cs_message_put_number(message, "reader", welcome->reader_id);
    cs_message_put_number(message, "cell", welcome->cell);
    cs_message_put_handle(message, "doorbell", welcome->doorbell);
}

void cs_welcome_take(cs_message *message, cs_welcome *welcome) {
    welcome->reader_id = cs_message_number(message, "reader", UINT64_MAX);
    welcome->cell = (uint32_t)cs_message_number(message, "cell", CUSHARE_MAX_READERS - 1);
    welcome->doorbell = take_required_handle(message, "doorbell");
}

void cs_reasons_put(cs_message *message, const cs_reasons *reasons) {
    for (unsigned i = 0; i < CS_TRANSPORT_COUNT; i++) {
        char key[32];
        cs_format(key, sizeof key, "why.%s", cushare_transport_name(cs_transport_at(i)));
        if (reasons->text[i][0]) {
            cs_message_put_text(message, key, reasons->text[i]);
        }
    }
}

void cs_reasons_take(cs_message *message, cs_reasons *reasons) {
    for (unsigned i = 0; i < CS_TRANSPORT_COUNT; i++) {
        char key[32];
        cs_format(key, sizeof key, "why.%s", cushare_transport_name(cs_transport_at(i)));
        cs_text_printable(reasons->text[i], CS_REASON_BYTES, cs_message_text(message, key));
    }
}

void cs_choice_describe(const cs_choice *choice, cushare_connection *connection) {
    connection->transport = choice->transport;
    connection->unpinned = choice->is_unpinned;
    cs_reasons_explain(&choice->reasons, connection);
}

void cs_import_report_put(cs_message *message, const cs_import_report *report) {
    cs_message_put_number(message, "generation", report->choice.segment);
    cs_message_put_number(message, "transport", (uint64_t)report->choice.transport);
    cs_message_put_number(message, "unpinned", report->choice.is_unpinned);
    cs_reasons_put(message, &report->choice.reasons);
    cs_message_put_number(message, "import_failed", report->has_kind_failed);
    if (report->keeps_mirror) {
        cs_message_put_number(message, "keep", 1);
    }
    if (report->has_echo) {
        cs_message_put_bytes(message, "nonce", report->echo, sizeof report->echo);
    }
}

void cs_import_report_take(cs_message *message, cs_import_report *report) {
    uint64_t transport = cs_message_number(message, "transport", CS_ALL_TRANSPORTS);
    cs_message_require(message, (transport & (transport - 1)) == 0, "transport");
    report->choice.segment = cs_segment_message_take(message);
    report->choice.transport = (cushare_transport)transport;
    report->choice.is_unpinned = cs_message_number(message, "unpinned", 1);
    cs_reasons_take(message, &report->choice.reasons);
    report->has_kind_failed = cs_message_number(message, "import_failed", 1);
    report->keeps_mirror = cs_message_number(message, "keep", 1);
    report->has_echo = cs_message_has(message, "nonce");
    cs_message_bytes(message, "nonce", report->echo, sizeof report->echo);
}

void cs_segment_message_begin(cs_message *message, const char *type, uint32_t segment) {
    cs_message_begin(message, type);
    cs_message_put_number(message, "generation", segment);
}

uint32_t cs_segment_message_take(cs_message *message) {
    return (uint32_t)cs_message_number(message, "generation", UINT32_MAX);
}

void cs_ready_begin(cs_message *message, uint64_t first) {
    cs_message_begin(message, "ready");
    cs_message_put_number(message, "first", first);
}

uint64_t cs_ready_take(cs_message *message) {
    uint64_t first = cs_message_number(message, "first", UINT64_MAX >> 2);
    cs_message_require(message, first > 0, "first");
    return first;
}

void cs_listing_begin(cs_message *message, const cs_listing *listing) {
    char transports[64] = "";
    for (unsigned i = 0; i < CS_TRANSPORT_COUNT; i++) {
        if (listing->transports & cs_transport_at(i)) {
            cs_append(transports, sizeof transports, "%s%s", transports[0] ? "," : "",
                      cushare_transport_name(cs_transport_at(i)));
        }
    }
    cs_message_begin(message, "description");
    cs_message_put_text(message, "kind", listing->kind);
    cs_message_put_text(message, "name", listing->name);
    cs_message_put_text(message, "transport", transports[0] ? transports : "none");
    cs_message_put_number(message, "bytes", listing->bytes);
    cs_message_put_number(message, "readers", listing->readers);
    cs_message_put_number(message, "dropped", cs_min(listing->dropped, CS_LARGEST_COUNT));
    /* These two run on for ever, and are of use only in differences. */
    cs_message_put_number(message, "published", listing->published % CS_LARGEST_COUNT);
    cs_message_put_number(message, "published_bytes", listing->published_bytes % CS_LARGEST_COUNT);
    cs_message_put_number(message, "lag", cs_min(listing->lag, CS_LARGEST_COUNT));
    cs_message_put_number(message, "memory_bytes", listing->memory_bytes);
    if (listing->is_durable) {
        cs_message_put_number(message, "durable", 1);
    }
    if (listing->image) {
        char label[CS_IMAGE_LABEL_BYTES];
        cs_image_label(listing->image, label);
        cs_message_put_text(message, "image", label);
    }
}
