/* Another process writes these pages, so their text is bounded and made printable. */
#include "buffer/report.h"
#include "base/text.h"
#include "wire/messages.h"

#include <string.h>

uint64_t cs_report_stalled_ms(const cs_pages *pages, uint32_t index) {
    const cs_member_page *member = cs_member_that_counts(pages, index);
    uint64_t since = cs_load64(&pages->writer->stalled_since_ns);
    for (uint32_t copy = 0; member && since && copy < CUSHARE_MAX_COPIES; copy++) {
        /* Of several copies the writer never wants the newest. A later claim is not the one that it
         * waited for. */
        bool is_wanted = copy != CS_COPY_OF(cs_load64(&pages->writer->newest)) ||
                         copy == CS_COPY_OF(cs_load64(&pages->writer->previous));
        if (is_wanted && cs_copy_left_by(member, copy) != CS_READY &&
            cs_load64(&member->report.claimed_at_ns[copy]) <= since) {
            return cs_ms_since(since);
        }
    }
    return 0;
}

void cs_report_program(const cs_pages *pages, uint32_t index, char program[CS_PROGRAM_BYTES]) {
    char raw[CS_PROGRAM_BYTES] = "";
    memcpy(raw, cs_member_page_at(pages, index)->report.program, sizeof raw - 1);
    cs_text_printable(program, CS_PROGRAM_BYTES, raw);
}

cs_phrase cs_report_title(const cs_pages *pages, uint32_t index) {
    char program[CS_PROGRAM_BYTES];
    cs_report_program(pages, index, program);
    return cs_reader_title(cs_member_id_at(pages, index), cs_member_pid_at(pages, index), program);
}

void cs_report_progress(const cs_pages *pages, uint32_t index, cushare_connection *connection) {
    const cs_member_page *member = cs_member_page_at(pages, index);
    uint64_t newest = CS_VERSION_OF(cs_load64(&pages->writer->newest));
    uint64_t claims = cs_load64(&member->claims);
    connection->delivery = CUSHARE_DELIVERY_LATEST;
    if (index != CS_PAGE_OF_MEMBER(cs_load32(&pages->writer->author))) {
        connection->lag = newest - cs_min(newest, cs_load64(&member->report.last_read));
    }
    connection->stalled_ms = cs_report_stalled_ms(pages, index);
    connection->memory_bytes = cs_min(cs_load64(&member->report.private_bytes), CUSHARE_MAX_BYTES);
    for (uint32_t copy = 0; copy < CUSHARE_MAX_COPIES; copy++) {
        uint64_t at = claims >> copy & 1 ? cs_load64(&member->report.claimed_at_ns[copy]) : 0;
        connection->held_ms = cs_max(connection->held_ms, cs_ms_since(at));
    }
    cs_summarise_stall(connection, "this reader", connection->stalled_ms);
}

void cs_report_member(const cs_pages *pages, uint32_t index, bool is_silent,
                      cushare_connection *connection) {
    const cs_member_page *member = cs_member_page_at(pages, index);
    uint32_t transports = cs_load32(&member->transport) & CS_ALL_TRANSPORTS;
    cs_choice choice = {.transport = (cushare_transport)(transports & (0U - transports)),
                        .is_unpinned = cs_load32(&member->is_unpinned) != 0};
    cs_reasons reasons = member->reasons;
    for (unsigned i = 0; i < CS_TRANSPORT_COUNT; i++) {
        reasons.text[i][CS_REASON_BYTES - 1] = '\0';
        cs_text_printable(choice.reasons.text[i], CS_REASON_BYTES, reasons.text[i]);
    }
    connection->id = cs_member_id_at(pages, index);
    connection->peer_pid = cs_member_pid_at(pages, index);
    for (uint64_t claims = cs_load64(&member->claims); claims; claims &= claims - 1) {
        connection->held++;
    }
    bool is_evicted =
        cs_load32(&pages->writer->evicted[index]) == cs_load32(&pages->home->members[index]);
    connection->peer_status = is_evicted                      ? CUSHARE_EVICTED
                              : cs_load32(&member->has_fault) ? CUSHARE_PEER_FAULT
                              : is_silent                     ? CUSHARE_TIMEOUT
                                                              : CUSHARE_OK;
    cs_report_program(pages, index, connection->peer_program);
    cs_choice_describe(&choice, connection);
    cs_report_progress(pages, index, connection);
}
