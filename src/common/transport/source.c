/* A region's source, as it travels in a message. */
#include "base/text.h"
#include "transport/region.h"

#include <string.h>

/* An alias can lie in an allocation that is larger than any of ours. */
#define LARGEST_SIZE (2 * CUSHARE_MAX_BYTES)

void cs_memory_handle_init(cs_memory_handle *source) {
    memset(source, 0, sizeof *source);
    source->handle = CS_NO_HANDLE;
}

void cs_memory_handle_free(cs_memory_handle *source) {
    cs_os_handle_close(&source->handle);
    cs_memory_handle_init(source);
}

void cs_memory_handle_move(cs_memory_handle *to, cs_memory_handle *from) {
    cs_memory_handle_free(to);
    *to = *from;
    cs_memory_handle_init(from);
}

bool cs_memory_handle_holds(const cs_memory_handle *source, uint64_t bytes) {
    return source->kind != CS_REGION_NONE && cs_range_fits(source->offset, bytes, source->tail);
}

typedef struct key {
    const char *prefix;
    char text[32];
} key;

static const char *named(key *name, const char *field) {
    cs_format(name->text, sizeof name->text, "%s.%s", name->prefix, field);
    return name->text;
}

void cs_memory_handle_put(cs_message *message, const char *prefix, const cs_memory_handle *source) {
    if (source->kind == CS_REGION_NONE) {
        return;
    }
    key name = {prefix, ""};
    cs_message_put_number(message, named(&name, "kind"), (uint64_t)source->kind);
    cs_message_put_number(message, named(&name, "size"), source->size);
    cs_message_put_number(message, named(&name, "offset"), source->offset);
    cs_message_put_number(message, named(&name, "tail"), source->tail);
    cs_message_put_number(message, named(&name, "address"), source->owner_address);
    cs_message_put_bytes(message, named(&name, "canary"), source->canary, CS_CANARY_BYTES);
    cs_message_put_handle(message, named(&name, "handle"), source->handle);
    if (source->kind == CS_REGION_IPC) {
        cs_message_put_bytes(message, named(&name, "ipc"), &source->ipc, sizeof source->ipc);
    }
}

void cs_memory_handle_take(cs_message *message, const char *prefix, cs_memory_handle *source) {
    key name = {prefix, ""};
    cs_memory_handle_init(source);
    source->kind =
        (cs_region_kind)cs_message_number(message, named(&name, "kind"), CS_REGION_PRIVATE);
    if (source->kind == CS_REGION_NONE) {
        return;
    }
    source->size = cs_message_number(message, named(&name, "size"), LARGEST_SIZE);
    source->tail = cs_message_number(message, named(&name, "tail"), source->size);
    source->offset = cs_message_number(message, named(&name, "offset"), source->tail);
    source->owner_address = cs_message_number(message, named(&name, "address"), UINT64_MAX);
    cs_message_bytes(message, named(&name, "canary"), source->canary, CS_CANARY_BYTES);
    cs_message_bytes(message, named(&name, "ipc"), &source->ipc, sizeof source->ipc);
    source->handle = cs_message_take_handle(message, named(&name, "handle"));
    bool needs_handle = source->kind == CS_REGION_VMM || source->kind == CS_REGION_HOST;
    bool may_lack_tail = source->kind == CS_REGION_VMM || source->kind == CS_REGION_IPC;
    cs_message_require(message, needs_handle == (source->handle != CS_NO_HANDLE), name.text);
    cs_message_require(message,
                       cs_memory_handle_has_tail(source)
                           ? source->size - source->tail >= CS_TAIL_BYTES
                           : may_lack_tail && source->size > 0,
                       named(&name, "tail"));
}
