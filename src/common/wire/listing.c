#include "wire/listing.h"
#include "base/text.h"
#include "wire/image.h"

#include <inttypes.h>
#include <string.h>

static const cs_field request_fields[] = {CS_NUMBER(cs_listing_request, first_peer, UINT32_MAX)};

static const cs_field eviction_fields[] = {
    CS_TEXT(cs_eviction, name),
    CS_NUMBER(cs_eviction, pid, INT64_MAX),
    CS_NUMBER(cs_eviction, id, UINT64_MAX),
    CS_NUMBER(cs_eviction, own_pid, INT64_MAX),
    CS_NUMBER(cs_eviction, expires_unix_ms, UINT64_MAX),
};

static const cs_field listing_fields[] = {
    CS_TEXT(cs_listing, kind),
    CS_TEXT(cs_listing, name),
    CS_TEXT(cs_listing, image_label),
    CS_NUMBER(cs_listing, bytes, CS_LARGEST_COUNT),
    CS_NUMBER(cs_listing, readers, CS_LARGEST_COUNT),
    CS_NUMBER(cs_listing, dropped, CS_LARGEST_COUNT),
    CS_NUMBER(cs_listing, published, CS_LARGEST_COUNT),
    CS_NUMBER(cs_listing, published_bytes, CS_LARGEST_COUNT),
    CS_NUMBER(cs_listing, lag, CS_LARGEST_COUNT),
    CS_NUMBER(cs_listing, memory_bytes, CS_LARGEST_COUNT),
    CS_NUMBER(cs_listing, transports, CS_ALL_TRANSPORTS),
    CS_FLAG(cs_listing, is_durable),
    CS_FLAG(cs_listing, is_shared),
    CS_TEXT(cs_listing, program),
    CS_NUMBER(cs_listing, own_pid, INT64_MAX),
    CS_NUMBER(cs_listing, peer_count, CS_MOST_PEERS),
    CS_BLOB(cs_listing, peers, CS_MOST_LISTED_PEERS * sizeof(cs_listed_peer)),
    CS_NUMBER(cs_listing, buffers, CS_LARGEST_COUNT),
    CS_BLOB(cs_listing, held, CS_MOST_LISTED_BUFFERS * sizeof(cs_kept_buffer)),
};

const cs_message_type cs_listing_request_message = CS_MESSAGE_TYPE("describe", request_fields);
const cs_message_type cs_eviction_message = CS_MESSAGE_TYPE("evict", eviction_fields);
const cs_message_type cs_listing_message = CS_MESSAGE_TYPE("description", listing_fields);

cushare_status cs_eviction_unpack(cs_message *message, const char *name, int64_t sender,
                                  cs_eviction *eviction) {
    CS_TRY(cs_message_unpack(message, &cs_eviction_message, eviction));
    if (strcmp(eviction->name, name) != 0) {
        return cs_fail(CUSHARE_NOT_FOUND, "another name has the address of \"%s\"", eviction->name);
    }
    if (eviction->pid && eviction->own_pid != (uint64_t)sender) {
        return cs_fail(CUSHARE_INVALID_ARGUMENT,
                       "the owner of \"%s\" is in another PID namespace; give the reader's id, "
                       "which `cushare ls` shows",
                       name);
    }
    return cs_unix_ms() < eviction->expires_unix_ms
               ? CUSHARE_OK
               : cs_fail(CUSHARE_TIMEOUT, "the owner of \"%s\" did not answer in time; try again",
                         name);
}

cushare_status cs_eviction_conclude(const cs_eviction *eviction, uint32_t count,
                                    cs_message *reply) {
    if (count == 0) {
        return cs_fail(CUSHARE_NOT_FOUND,
                       "\"%s\" has no reader to evict %s %" PRIu64
                       "; `cushare ls` shows its readers",
                       eviction->name, eviction->pid ? "in process" : "with the id",
                       eviction->pid ? eviction->pid : eviction->id);
    }
    cs_message_begin(reply, "done");
    return CUSHARE_OK;
}

void cs_listing_prepare(cs_listing *listing, cs_message *request,
                        cs_listed_peer room[CS_MOST_LISTED_PEERS]) {
    cs_listing_request asked;
    cs_message_take_fields(request, &cs_listing_request_message, &asked);
    listing->own_pid = (uint64_t)uv_os_getpid();
    listing->first_peer = asked.first_peer;
    listing->peers = (cs_blob){room, 0};
}

void cs_listing_add_peer(cs_listing *listing, cs_role role, const cushare_connection *peer) {
    if (peer->peer_status != CUSHARE_EVICTED && peer->peer_status != CUSHARE_END) {
        listing->readers++;
        listing->transports |= peer->transport;
        listing->dropped += cs_min(peer->dropped, CS_LARGEST_COUNT);
        listing->lag = cs_max(listing->lag, peer->lag);
    }
    listing->memory_bytes += peer->memory_bytes;
    size_t count = listing->peers.count / sizeof(cs_listed_peer);
    if (listing->peer_count == CS_MOST_PEERS || listing->peer_count++ < listing->first_peer ||
        count == CS_MOST_LISTED_PEERS) {
        return;
    }
    cs_listed_peer *listed = (cs_listed_peer *)listing->peers.bytes + count;
    *listed = (cs_listed_peer){.id = peer->id,
                               .pid = (uint64_t)peer->peer_pid,
                               .lag = peer->lag,
                               .dropped = peer->dropped,
                               .held_ms = peer->held_ms,
                               .stalled_ms = peer->stalled_ms,
                               .memory_bytes = peer->memory_bytes,
                               .held = peer->held,
                               .transport = (uint8_t)peer->transport,
                               .delivery = (uint8_t)peer->delivery,
                               .status = (uint8_t)peer->peer_status,
                               .role = (uint8_t)role};
    cs_text_copy(listed->program, sizeof listed->program, peer->peer_program);
    listing->peers.count += sizeof *listed;
}

void cs_listing_begin(cs_message *message, const cs_listing *listing) {
    char label[CS_IMAGE_LABEL_BYTES];
    cs_listing sent = *listing;
    sent.bytes = cs_min(listing->bytes, CS_LARGEST_COUNT);
    sent.dropped = cs_min(listing->dropped, CS_LARGEST_COUNT);
    sent.lag = cs_min(listing->lag, CS_LARGEST_COUNT);
    sent.memory_bytes = cs_min(listing->memory_bytes, CS_LARGEST_COUNT);
    /* These two grow for ever, and are of use only in differences. */
    sent.published %= CS_LARGEST_COUNT;
    sent.published_bytes %= CS_LARGEST_COUNT;
    if (listing->image) {
        cs_image_label(listing->image, label);
        sent.image_label = label;
    }
    cs_message_pack(message, &cs_listing_message, &sent);
}
