/* An address is three kernel objects, all of which vanish with their process:
 *
 *   \\.\pipe\cushare-SPACE-ADDRESS      the claim: one instance, which nobody may open
 *   Global\cushare-SPACE-ADDRESS        the advert: a semaphore whose count is N
 *   \\.\pipe\cushare-SPACE-ADDRESS-N    the pipe that peers connect to
 *
 * One pipe could not do it all, because its name lasts as long as any connection made to it, and
 * so beyond its listener. */
#ifndef CS_WIN32_ADDRESS_H
#define CS_WIN32_ADDRESS_H

#include "system.h"

/* All that a client needs. GENERIC_WRITE would also let it add instances, and so pose as us. */
#define CS_PIPE_CLIENT_RIGHTS (FILE_GENERIC_READ | FILE_WRITE_DATA | FILE_WRITE_ATTRIBUTES)
#define CS_OBJECT_NAME_BYTES 96

typedef struct cs_claim {
    HANDLE pipe;
    HANDLE advert;
} cs_claim;

/* Each gives the name of the pipe that peers connect to. */
cushare_status cs_address_claim(const cs_os_namespace *name_space, const char *address,
                                cs_claim *claim, char *pipe_name);
cushare_status cs_address_find(const cs_os_namespace *name_space, const char *address,
                               char *pipe_name);
void cs_address_release(cs_claim *claim);
/* Gives "cushare-SPACE-ADDRESS". */
cushare_status cs_address_stem(const cs_os_namespace *name_space, const char *address, char *stem);

/* For a failure to open the advert or the pipe. */
cushare_status cs_address_fail(const char *call, DWORD error);

#define CS_SEMAPHORE_QUERY 1

/* SEMAPHORE_BASIC_INFORMATION */
typedef struct cs_semaphore_facts {
    LONG count;
    LONG maximum;
} cs_semaphore_facts;

bool cs_semaphore_read(HANDLE semaphore, cs_semaphore_facts *facts);

#endif
