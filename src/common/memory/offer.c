#include "memory/offer.h"
#include "base/text.h"
#include "wire/description.h"

#include <string.h>

/* An alias can lie in an allocation that is larger than any of ours. */
#define LARGEST_SIZE (2 * CUSHARE_MAX_BYTES)

void cs_memory_handle_init(cs_memory_handle *memory) {
    memset(memory, 0, sizeof *memory);
    memory->handle = CS_NO_HANDLE;
}

void cs_memory_handle_free(cs_memory_handle *memory) {
    cs_os_handle_close(&memory->handle);
    cs_memory_handle_init(memory);
}

void cs_memory_handle_move(cs_memory_handle *to, cs_memory_handle *from) {
    cs_memory_handle_free(to);
    *to = *from;
    cs_memory_handle_init(from);
}

bool cs_memory_handle_holds(const cs_memory_handle *memory, uint64_t bytes) {
    return memory->kind && cs_range_fits(memory->offset, bytes, memory->tail);
}

typedef struct key {
    const char *prefix;
    char text[48];
} key;

static const char *named(key *name, const char *field) {
    cs_format(name->text, sizeof name->text, "%s.%s", name->prefix, field);
    return name->text;
}

void cs_memory_handle_put(cs_message *message, const char *prefix, const void *member) {
    const cs_memory_handle *memory = member;
    if (!memory->kind) {
        return;
    }
    key name = {prefix, ""};
    cs_message_put_number(message, named(&name, "kind"), memory->kind->number);
    cs_message_put_number(message, named(&name, "size"), memory->size);
    cs_message_put_number(message, named(&name, "offset"), memory->offset);
    cs_message_put_number(message, named(&name, "tail"), memory->tail);
    cs_message_put_number(message, named(&name, "address"), memory->owner_address);
    cs_message_put_bytes(message, named(&name, "canary"), memory->canary, CS_CANARY_BYTES);
    cs_message_put_handle(message, named(&name, "handle"), memory->handle);
    if (memory->kind->import && !memory->kind->outlives_owner) {
        cs_message_put_bytes(message, named(&name, "ipc"), &memory->ipc, sizeof memory->ipc);
    }
}

void cs_memory_handle_take(cs_message *message, const char *prefix, void *member) {
    cs_memory_handle *memory = member;
    key name = {prefix, ""};
    cs_memory_handle_init(memory);
    memory->kind = cs_kind_numbered(cs_message_number(message, named(&name, "kind"), UINT32_MAX));
    if (!memory->kind) {
        return;
    }
    memory->size = cs_message_number(message, named(&name, "size"), LARGEST_SIZE);
    memory->tail = cs_message_number(message, named(&name, "tail"), memory->size);
    memory->offset = cs_message_number(message, named(&name, "offset"), memory->tail);
    memory->owner_address = cs_message_number(message, named(&name, "address"), UINT64_MAX);
    cs_message_bytes(message, named(&name, "canary"), memory->canary, CS_CANARY_BYTES);
    cs_message_bytes(message, named(&name, "ipc"), &memory->ipc, sizeof memory->ipc);
    if (memory->kind->import) {
        memory->handle = cs_message_take_handle(message, named(&name, "handle"));
        cs_message_require(
            message, memory->kind->outlives_owner == (memory->handle != CS_NO_HANDLE), name.text);
    }
    bool is_whole = cs_memory_handle_has_tail(memory) ? memory->size - memory->tail >= CS_TAIL_BYTES
                                                      : memory->kind->allocator && memory->size > 0;
    cs_message_require(message, is_whole, named(&name, "tail"));
}

static const cs_field offer_fields[] = {
    CS_NUMBER(cs_offer, shape.id, UINT32_MAX),
    CS_NUMBER(cs_offer, shape.slots, CUSHARE_MAX_SLOTS),
    CS_NUMBER(cs_offer, shape.first_slot, CUSHARE_MAX_SLOTS - 1),
    CS_NUMBER(cs_offer, shape.stride, CUSHARE_MAX_BYTES),
    CS_NUMBER(cs_offer, shape.description_stride, CS_LARGEST_DESCRIPTION_STRIDE),
    CS_CUSTOM("data", cs_offer, data, cs_memory_handle_put, cs_memory_handle_take),
    CS_CUSTOM("descriptions", cs_offer, descriptions, cs_memory_handle_put, cs_memory_handle_take),
    CS_CUSTOM("mirror", cs_offer, mirror, cs_memory_handle_put, cs_memory_handle_take),
    CS_TEXT(cs_offer, why_unpinned),
    CS_CUSTOM("why", cs_offer, reasons, cs_reasons_put, cs_reasons_take),
};

static const cs_field mirror_fields[] = {
    CS_NUMBER(cs_mirror_offer, segment, UINT32_MAX),
    CS_CUSTOM("memory", cs_mirror_offer, memory, cs_memory_handle_put, cs_memory_handle_take),
    CS_TEXT(cs_mirror_offer, why_unpinned),
};

const cs_message_type cs_offer_message = CS_MESSAGE_TYPE("offer", offer_fields);
const cs_message_type cs_mirror_message = CS_MESSAGE_TYPE("mirror", mirror_fields);

cushare_status cs_offer_unpack(cs_message *message, cs_offer *offer) {
    const cs_ring_segment_shape *shape = &offer->shape;
    CS_TRY(cs_message_unpack(message, &cs_offer_message, offer));
    cs_message_require(message,
                       shape->slots > 0 &&
                           cs_memory_handle_holds(&offer->data, cs_shape_bytes(shape)) &&
                           cs_memory_handle_has_tail(&offer->data),
                       "data");
    cs_message_require(message,
                       !offer->mirror.kind ||
                           (cs_memory_handle_holds(&offer->mirror, cs_shape_bytes(shape)) &&
                            offer->mirror.kind->is_on_host),
                       "mirror");
    return cs_message_check_that(
        message,
        cs_memory_handle_holds(&offer->descriptions, shape->slots * shape->description_stride) &&
            offer->descriptions.kind->is_on_host,
        "descriptions");
}

void cs_offer_close_handles(cs_offer *offer) {
    cs_os_handle_close(&offer->data.handle);
    cs_os_handle_close(&offer->descriptions.handle);
    cs_os_handle_close(&offer->mirror.handle);
}
