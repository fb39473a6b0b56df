/* Calls that the probe and the Python binding need beyond the public API. */
#ifndef CS_EXTRAS_H
#define CS_EXTRAS_H

#include <cushare/cushare.h>

/* Runs the trial with a live writer and reports its outcome, without becoming one of its readers.
 */
cushare_status cs_reader_try(cushare_context *context, const char *name, int64_t timeout_ms,
                             cushare_connection *connection);

/* Keeps the memory of an acquired frame mapped, though not its slot reserved, so that an array
 * that outlives the loan is never a dangling pointer. Gives NULL for any other frame. */
void *cs_frame_keep_mapped(cushare_frame *frame);
void cs_frame_let_go(void *kept);

#endif
