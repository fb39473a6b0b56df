/* What a buffer's pages say of its members, for its writer and for its home alike. */
#ifndef CS_BUFFER_REPORT_H
#define CS_BUFFER_REPORT_H

#include "buffer/claims.h"

/* For how long the writer has been waiting for the member at a page, in ms, or 0. */
uint64_t cs_report_stalled_ms(const cs_pages *pages, uint32_t index);
cs_phrase cs_report_title(const cs_pages *pages, uint32_t index);
/* Adds to a connection how the member at a page is keeping up. */
void cs_report_progress(const cs_pages *pages, uint32_t index, cushare_connection *connection);
void cs_report_program(const cs_pages *pages, uint32_t index, char program[CS_PROGRAM_BYTES]);
/* Fills a zeroed connection. `is_silent` says that the member has left a ping unanswered. */
void cs_report_member(const cs_pages *pages, uint32_t index, bool is_silent,
                      cushare_connection *connection);

#endif
