/* The formats that other processes and files depend on. A change to a message or a page needs a new
 * protocol version. Tickets and packed descriptions that a release wrote must always be read. */
#ifndef FORMATS_H
#define FORMATS_H

#include "harness.h"
#include "wire/message.h"

extern const test_case layout_cases[];
extern const test_case name_cases[];
extern const test_case ticket_cases[];
extern const test_case message_cases[];
extern const test_case buffer_message_cases[];
extern const test_case conversation_cases[];

/* Parses messages/NAME.json. The message borrows the handles. */
void load_message(const char *name, const cs_handle *handles, size_t handle_count,
                  cs_message *message);
/* Fails unless `message` has the example's type, and every key that it has. */
void check_is_like(const cs_message *message, const char *name);
/* The same, with the same values. */
void check_is_same(const cs_message *message, const char *name);

/* Two tensors in 4096 bytes, and metadata. */
#define PACKED_DESCRIPTION_BYTES 77
void write_packed_description(void *out);
void check_is_example_description(const cushare_description *description);

#endif
