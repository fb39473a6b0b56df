#include "wire/keeper_listing.h"
#include "base/text.h"
#include "wire/messages.h"

static size_t listed_bytes(const cs_keeper_listing *listing) {
    return cs_min(listing->buffers, CS_MOST_LISTED_BUFFERS) * sizeof(cs_kept_buffer);
}

void cs_keeper_listing_put(cs_message *message, const cs_keeper_listing *listing) {
    char text[2 * sizeof listing->held + 1];
    cs_hex_encode(text, listing->held, listed_bytes(listing));
    cs_message_put_number(message, "bytes", cs_min(listing->bytes, CS_LARGEST_COUNT));
    cs_message_put_number(message, "buffers", listing->buffers);
    cs_message_put_text(message, "held", text);
}

void cs_keeper_listing_take(cs_message *message, cs_keeper_listing *listing) {
    listing->bytes = cs_message_number(message, "bytes", CS_LARGEST_COUNT);
    listing->buffers = cs_message_number(message, "buffers", CS_LARGEST_COUNT);
    cs_message_require(
        message,
        cs_hex_decode(listing->held, listed_bytes(listing), cs_message_text(message, "held")),
        "held");
}
