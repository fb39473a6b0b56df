#include "wire/messages.h"
#include "base/text.h"

void cs_reasons_put(cs_message *message, const char *prefix, const void *member) {
    const cs_reasons *reasons = member;
    for (unsigned i = 0; i < CS_TRANSPORT_COUNT; i++) {
        char key[32];
        cs_format(key, sizeof key, "%s.%s", prefix, cushare_transport_name(cs_transport_at(i)));
        if (reasons->text[i][0]) {
            cs_message_put_text(message, key, reasons->text[i]);
        }
    }
}

void cs_reasons_take(cs_message *message, const char *prefix, void *member) {
    cs_reasons *reasons = member;
    for (unsigned i = 0; i < CS_TRANSPORT_COUNT; i++) {
        char key[32];
        cs_format(key, sizeof key, "%s.%s", prefix, cushare_transport_name(cs_transport_at(i)));
        cs_text_printable(reasons->text[i], CS_REASON_BYTES, cs_message_text(message, key));
    }
}

static void put_transport(cs_message *message, const char *key, const void *transport) {
    cs_message_put_number(message, key, *(const cushare_transport *)transport);
}

static void take_transport(cs_message *message, const char *key, void *transport) {
    uint64_t bits = cs_message_number(message, key, CS_ALL_TRANSPORTS);
    cs_message_require(message, (bits & (bits - 1)) == 0, key);
    *(cushare_transport *)transport = (cushare_transport)bits;
}

static void put_activity(cs_message *message, const char *key, const void *member) {
    const cs_activity_offer *offer = member;
    cs_message_put_handle(message, key, offer->is_offered ? offer->page : CS_NO_HANDLE);
}

static void take_activity(cs_message *message, const char *key, void *member) {
    cs_activity_offer *offer = member;
    offer->page = cs_message_take_handle(message, key);
    offer->is_offered = offer->page != CS_NO_HANDLE;
}

static void put_optional_handle(cs_message *message, const char *key, const void *handle) {
    cs_message_put_handle(message, key, *(const cs_handle *)handle);
}

static void take_optional_handle(cs_message *message, const char *key, void *handle) {
    *(cs_handle *)handle = cs_message_take_handle(message, key);
}

static const cs_field join_fields[] = {
    CS_TEXT(cs_join, name),
    CS_NUMBER(cs_join, pattern, CS_PATTERN_COUNT - 1),
};

static const cs_field attach_fields[] = {
    CS_TEXT(cs_attach, name),
    CS_TEXT(cs_attach, program),
    CS_NUMBER(cs_attach, max_held, CUSHARE_MAX_SLOTS),
    CS_NUMBER(cs_attach, acknowledges, CS_ACKNOWLEDGES_ALL),
    CS_FLAG(cs_attach, is_lossless),
    CS_FLAG(cs_attach, is_probe),
    CS_FLAG(cs_attach, is_on_host),
    CS_FLAG(cs_attach, takes_parts),
    CS_HANDLE(cs_attach, page),
    CS_HANDLE(cs_attach, doorbell),
    CS_NUMBER(cs_attach, activity.index, CUSHARE_MAX_WRITERS - 1),
    CS_CUSTOM("activity.page", cs_attach, activity, put_activity, take_activity),
};

static const cs_field welcome_fields[] = {
    CS_NUMBER(cs_welcome, owner.process_id, UINT64_MAX),
    CS_NUMBER(cs_welcome, owner.cuda_context, UINT64_MAX),
    CS_NUMBER(cs_welcome, owner.policy.transports, CS_ALL_TRANSPORTS),
    CS_BYTES(cs_welcome, owner.uuid),
    CS_TEXT(cs_welcome, program),
    CS_NUMBER(cs_welcome, epoch, UINT64_MAX),
    CS_NUMBER(cs_welcome, pattern, CS_PATTERN_COUNT - 1),
    CS_NUMBER(cs_welcome, reader_id, UINT64_MAX),
    CS_NUMBER(cs_welcome, reader_index, CUSHARE_MAX_READERS - 1),
    CS_HANDLE(cs_welcome, page),
    CS_CUSTOM("doorbell", cs_welcome, doorbell, put_optional_handle, take_optional_handle),
};

static const cs_field report_fields[] = {
    CS_NUMBER(cs_import_report, choice.segment, UINT32_MAX),
    CS_CUSTOM("choice.transport", cs_import_report, choice.transport, put_transport,
              take_transport),
    CS_FLAG(cs_import_report, choice.is_unpinned),
    CS_CUSTOM("why", cs_import_report, choice.reasons, cs_reasons_put, cs_reasons_take),
    CS_FLAG(cs_import_report, has_kind_failed),
    CS_FLAG(cs_import_report, has_echo),
    CS_BYTES(cs_import_report, echo),
    CS_NUMBER(cs_import_report, status, UINT32_MAX),
    CS_TEXT(cs_import_report, text),
};

static const cs_field notice_fields[] = {
    CS_NUMBER(cs_segment_notice, segment, UINT32_MAX),
    CS_TEXT(cs_segment_notice, text),
};

/* A slot's state needs two bits beside the sequence number. */
static const cs_field ready_fields[] = {CS_NUMBER(cs_ready, first, UINT64_MAX >> 2)};

const cs_message_type cs_join_message = CS_MESSAGE_TYPE("join", join_fields);
const cs_message_type cs_attach_message = CS_MESSAGE_TYPE("attach", attach_fields);
const cs_message_type cs_welcome_message = CS_MESSAGE_TYPE("welcome", welcome_fields);
const cs_message_type cs_imported_message = CS_MESSAGE_TYPE("imported", report_fields);
const cs_message_type cs_need_mirror_message = CS_MESSAGE_TYPE("need_mirror", report_fields);
const cs_message_type cs_refused_message = CS_MESSAGE_TYPE("refused", report_fields);
const cs_message_type cs_retire_message = CS_MESSAGE_TYPE("retire", notice_fields);
const cs_message_type cs_retired_message = CS_MESSAGE_TYPE("retired", notice_fields);
const cs_message_type cs_echo_failed_message = CS_MESSAGE_TYPE("echo_failed", notice_fields);
const cs_message_type cs_ready_message = CS_MESSAGE_TYPE("ready", ready_fields);

void cs_choice_describe(const cs_choice *choice, cushare_connection *connection) {
    connection->transport = choice->transport;
    connection->unpinned = choice->is_unpinned;
    cs_reasons_explain(&choice->reasons, connection);
}
