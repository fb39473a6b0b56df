/* docs/operating.md has the keys. Within schema 1 they are only added. */
#include "api/list_json.h"
#include "base/text.h"

#include <inttypes.h>
#include <string.h>

static bool add_count(cJSON *entry, const char *key, uint64_t count) {
    return cJSON_AddNumberToObject(entry, key, (double)cs_min(count, CS_LARGEST_COUNT));
}

static bool add_text(cJSON *entry, const char *key, const char *text) {
    return cJSON_AddStringToObject(entry, key, text);
}

static bool add_name(cJSON *entry, const cs_listing *listing) {
    char transports[64] = "";
    for (unsigned i = 0; i < CS_TRANSPORT_COUNT; i++) {
        if (listing->transports & cs_transport_at(i)) {
            cs_append(transports, sizeof transports, "%s%s", transports[0] ? "," : "",
                      cushare_transport_name(cs_transport_at(i)));
        }
    }
    return add_text(entry, "kind", listing->kind) &&
           add_text(entry, "transport", transports[0] ? transports : "none") &&
           (!listing->image_label[0] || add_text(entry, "image", listing->image_label)) &&
           (!listing->is_durable || cJSON_AddTrueToObject(entry, "durable")) &&
           add_count(entry, "bytes", listing->bytes) &&
           add_count(entry, "readers", listing->readers) &&
           add_count(entry, "dropped", listing->dropped) &&
           add_count(entry, "published", listing->published) &&
           add_count(entry, "published_bytes", listing->published_bytes) &&
           add_count(entry, "lag", listing->lag) &&
           add_count(entry, "memory_bytes", listing->memory_bytes) &&
           cJSON_AddArrayToObject(entry, "peers");
}

static bool add_kept_buffer(cJSON *array, const cs_kept_buffer *buffer) {
    char id[24];
    cs_format(id, sizeof id, "%016" PRIx64, buffer->id);
    cJSON *entry = cJSON_CreateObject();
    return cJSON_AddItemToArray(array, entry) && cJSON_AddStringToObject(entry, "id", id) &&
           add_count(entry, "bytes", buffer->bytes) &&
           add_count(entry, "tickets", buffer->tickets) &&
           add_count(entry, "expires_unix_ms", buffer->expires_unix_ms);
}

static bool add_keeper(cJSON *entry, const cs_listing *listing) {
    cJSON *held = cJSON_AddArrayToObject(entry, "held");
    bool is_whole = held && add_count(entry, "bytes", listing->bytes) &&
                    add_count(entry, "buffers", listing->buffers);
    for (size_t at = 0; is_whole && at < listing->held.count; at += sizeof(cs_kept_buffer)) {
        cs_kept_buffer buffer;
        memcpy(&buffer, (const char *)listing->held.bytes + at, sizeof buffer);
        is_whole = add_kept_buffer(held, &buffer);
    }
    return is_whole;
}

static bool add_program(cJSON *entry, const char *program) {
    char printable[CS_PROGRAM_BYTES];
    cs_text_printable(printable, sizeof printable, program);
    return add_text(entry, "program", printable);
}

bool cs_json_describe(cJSON *entry, bool is_name, int64_t pid, const cs_listing *listing) {
    return add_text(entry, "name", listing->name) && add_count(entry, "pid", (uint64_t)pid) &&
           add_program(entry, listing->program) &&
           (is_name ? add_name : add_keeper)(entry, listing);
}

static const char *state_name(cushare_status status) {
    return status == CUSHARE_OK        ? "ok"
           : status == CUSHARE_TIMEOUT ? "unresponsive"
           : status == CUSHARE_EVICTED ? "evicted"
           : status == CUSHARE_END     ? "closed"
                                       : "failed";
}

static bool add_peer(cJSON *peers, const cs_listed_peer *peer) {
    static const char *const roles[CS_ROLE_COUNT] = {"reader", "writer", "client", "holder"};
    cJSON *entry = cJSON_CreateObject();
    bool is_latest = peer->delivery == CUSHARE_DELIVERY_LATEST;
    return cJSON_AddItemToArray(peers, entry) && add_count(entry, "id", peer->id) &&
           add_count(entry, "pid", peer->pid) && add_program(entry, peer->program) &&
           add_text(entry, "role", roles[peer->role % CS_ROLE_COUNT]) &&
           add_text(entry, "state", state_name((cushare_status)peer->status)) &&
           add_text(entry, "delivery", is_latest ? "latest" : "all") &&
           add_text(entry, "transport",
                    cushare_transport_name((cushare_transport)peer->transport)) &&
           add_count(entry, "lag", peer->lag) && add_count(entry, "dropped", peer->dropped) &&
           add_count(entry, "held", peer->held) && add_count(entry, "held_ms", peer->held_ms) &&
           add_count(entry, "stalled_ms", peer->stalled_ms) &&
           add_count(entry, "memory_bytes", peer->memory_bytes);
}

bool cs_json_add_peers(cJSON *entry, int64_t pid, const cs_listing *listing) {
    cJSON *peers = cJSON_GetObjectItemCaseSensitive(entry, "peers");
    bool is_whole = true;
    for (size_t i = 0; peers && is_whole && i < listing->peers.count / sizeof(cs_listed_peer);
         i++) {
        cs_listed_peer peer;
        memcpy(&peer, (const char *)listing->peers.bytes + i * sizeof peer, sizeof peer);
        peer.program[sizeof peer.program - 1] = '\0';
        /* A number from another PID namespace would name some other process here. */
        peer.pid = listing->own_pid == (uint64_t)pid ? peer.pid : 0;
        is_whole = add_peer(peers, &peer);
    }
    return is_whole;
}

bool cs_json_describe_unreachable(cJSON *entry, const cs_os_owner *owner, bool has_refused) {
    return add_text(entry, "name", owner->label) && add_count(entry, "pid", (uint64_t)owner->pid) &&
           add_program(entry, owner->program) && add_text(entry, "user", owner->user) &&
           add_text(entry, "state", has_refused ? "refused" : "unresponsive");
}
