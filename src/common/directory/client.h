/* Using directories, this context's own or another's. Call these with the lock held, which they let
 * go of meanwhile. Those that open or share need the CUDA context to be current. */
#ifndef CS_DIRECTORY_CLIENT_H
#define CS_DIRECTORY_CLIENT_H

#include "directory/directory.h"

/* == open.c. `options` need no offset or bytes == */

cushare_status cs_open_ticket(cs_directory *directory, const cs_ticket *ticket,
                              const cs_handle_options *options, cushare_buffer **buffer);
/* Waits for the name until the deadline. */
cushare_status cs_open_name(cs_directory *directory, const char *name,
                            const cs_handle_options *options, uint64_t deadline,
                            cushare_buffer **buffer);
cushare_status cs_revoke_ticket(cs_directory *directory, const cs_ticket *ticket,
                                uint64_t deadline);
cushare_status cs_revoke_group(cs_directory *directory, const char *keeper, uint64_t group,
                               uint64_t deadline);
cushare_status cs_remove_name(cs_directory *directory, const char *name, uint64_t deadline);

/* == issue.c. The directory is listening == */

cushare_status cs_issue_ticket(cushare_buffer *buffer, const cushare_ticket_options *options,
                               uint64_t deadline, cs_ticket *ticket);
cushare_status cs_issue_name(cushare_buffer *buffer, const char *name);

#endif
