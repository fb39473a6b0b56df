#include "wire/buffer_messages.h"
#include "wire/description.h"

#define ID(type, member) CS_NUMBER(type, member, UINT64_MAX)
/* The caller's own memory can lie in an allocation that is larger than any of ours. */
#define SIZE(type, member) CS_NUMBER(type, member, 2 * CUSHARE_MAX_BYTES)

#define RANGE_FIELDS(type)                                                                         \
    CS_BYTES(type, range.info), CS_BLOB(type, range.parts, CS_PART_COUNT * sizeof(cs_part)),       \
        CS_BLOB(type, range.description, CS_LONGEST_INLINE_DESCRIPTION),                           \
        CS_NUMBER(type, range.home_status, CUSHARE_PEER_LOST)

static const cs_field envelope_fields[] = {
    ID(cs_envelope, request),
    ID(cs_envelope, reply),
    CS_BLOB(cs_envelope, notes, CS_MOST_NOTES * sizeof(cs_note)),
};

static const cs_field hold_fields[] = {
    CS_TEXT(cs_hold_request, ticket),     ID(cs_hold_request, range),
    CS_FLAG(cs_hold_request, is_at_once), CS_FLAG(cs_hold_request, joins),
    CS_FLAG(cs_hold_request, takes_over), CS_TEXT(cs_hold_request, program),
};

static const cs_field held_fields[] = {
    RANGE_FIELDS(cs_hold_reply),
    CS_NUMBER(cs_hold_reply, member, UINT32_MAX),
    CS_NUMBER(cs_hold_reply, echo_cell, CUSHARE_MAX_READERS - 1),
    CS_FLAG(cs_hold_reply, is_busy),
};

static const cs_field segment_fields[] = {
    ID(cs_segment_message, info.id),
    ID(cs_segment_message, info.owner),
    ID(cs_segment_message, info.witness),
    SIZE(cs_segment_message, info.bytes),
    ID(cs_segment_message, info.process_id),
    ID(cs_segment_message, info.cuda_context),
    CS_NUMBER(cs_segment_message, info.policy.transports, CS_ALL_TRANSPORTS),
    CS_NUMBER(cs_segment_message, info.policy.traits, CS_TRAIT_PRIVATE - 1),
    CS_BYTES(cs_segment_message, info.uuid),
    CS_FLAG(cs_segment_message, info.is_cached),
    ID(cs_segment_message, range),
    CS_NUMBER(cs_segment_message, part, CS_PART_COUNT - 1),
};

static const cs_field segment_request_fields[] = {
    ID(cs_segment_request, segment),
    SIZE(cs_segment_request, offset),
    CS_NUMBER(cs_segment_request, echo_cell, CUSHARE_MAX_READERS - 1),
    CS_FLAG(cs_segment_request, has_echo),
    CS_FLAG(cs_segment_request, has_kind_failed),
    CS_BYTES(cs_segment_request, echo),
};

static const cs_field deposit_fields[] = {
    RANGE_FIELDS(cs_deposit),
    CS_TEXT(cs_deposit, ticket),
    CS_TEXT(cs_deposit, name),
    ID(cs_deposit, group),
    CS_NUMBER(cs_deposit, member, UINT32_MAX),
};

static const cs_field ticket_fields[] = {
    CS_TEXT(cs_ticket_message, ticket),
    ID(cs_ticket_message, group),
};

const cs_message_type cs_envelope_type = CS_MESSAGE_TYPE("notes", envelope_fields);
const cs_message_type cs_hold_type = CS_MESSAGE_TYPE("hold", hold_fields);
const cs_message_type cs_held_type = CS_MESSAGE_TYPE("held", held_fields);
const cs_message_type cs_segment_type = CS_MESSAGE_TYPE("segment", segment_fields);
const cs_message_type cs_fetch_type = CS_MESSAGE_TYPE("fetch", segment_request_fields);
const cs_message_type cs_fetch_piece_type = CS_MESSAGE_TYPE("fetch_piece", segment_request_fields);
const cs_message_type cs_verify_type = CS_MESSAGE_TYPE("verify", segment_request_fields);
const cs_message_type cs_deposit_type = CS_MESSAGE_TYPE("deposit", deposit_fields);
const cs_message_type cs_deposit_name_type = CS_MESSAGE_TYPE("deposit_name", deposit_fields);
const cs_message_type cs_revoke_type = CS_MESSAGE_TYPE("revoke", ticket_fields);
const cs_message_type cs_found_type = CS_MESSAGE_TYPE("found", ticket_fields);
