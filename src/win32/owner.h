/* An owner says who it is in two kernel objects, which can be read while it is suspended:
 *
 *   Global\cushare-SPACE-ADDRESS-owner       a semaphore that any user may read; its count is the
 *                                            pid, and its maximum is higher by the session and one
 *   Local\cushare-SPACE-ADDRESS-label-PID    a section with the label, for those who are allowed
 *
 * The section is in the owner's session, because a global one needs a privilege. */
#ifndef CS_WIN32_OWNER_H
#define CS_WIN32_OWNER_H

#include "system.h"

typedef struct cs_nameplate {
    HANDLE process;
    HANDLE label;
} cs_nameplate;

/* With the address claimed. It leaves out what it cannot make. */
void cs_nameplate_put_up(const cs_os_namespace *name_space, const char *address, const char *label,
                         cs_nameplate *plate);
void cs_nameplate_take_down(cs_nameplate *plate);

#endif
