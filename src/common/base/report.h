/* The pieces that log lines, listings and connections share. */
#ifndef CS_REPORT_H
#define CS_REPORT_H

#include "base/numbers.h"

#define CS_PROGRAM_BYTES sizeof(((cushare_connection *)NULL)->peer_program)

/* A peer that leaves a ping unanswered for this long seems to be stopped. */
#define CS_SILENT_AFTER (500 * CS_MILLISECOND)
/* A writer that has waited this long for one reader is stalled. */
#define CS_STALL_AFTER CS_SECOND

/* The text lasts until the end of the calling statement. */
typedef struct cs_phrase {
    char text[160];
} cs_phrase;

/* Gives "2026-03-01T09:30:00.250Z". */
cs_phrase cs_time_text(uint64_t unix_ms);
/* Gives "reader 2 (process 4711, ffmpeg)". The program may be empty. */
cs_phrase cs_reader_title(uint64_t id, int64_t pid, const char *program);

/* For a stamp in a peer's page: 0 if that is 0, and otherwise at least 1. */
uint64_t cs_ms_since(uint64_t stamp_ns);
/* The probe finds the stall in a summary by these words. */
#define CS_STALL_LEAD "the writer has waited "
/* Adds to a connection's summary for whom the writer has been waiting. */
void cs_summarise_stall(cushare_connection *connection, const char *title, uint64_t ms);

#endif
