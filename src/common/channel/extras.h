/* Calls that the probe needs beyond the public API. */
#ifndef CS_EXTRAS_H
#define CS_EXTRAS_H

#include <cushare/cushare.h>

/* Runs the trial with a live writer and reports its outcome, without becoming one of its readers.
 */
cushare_status cs_reader_try(cushare_context *context, const char *name, int64_t timeout_ms,
                             cushare_connection *connection);

#endif
