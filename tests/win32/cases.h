#ifndef WIN32_CASES_H
#define WIN32_CASES_H

#include "rig.h"
#include "win32/address.h"
#include "win32/identity.h"
#include "win32/link.h"

extern const test_case handle_cases[], hosting_cases[], security_cases[], system_cases[],
    wait_cases[];

/* A connection to the case's listener that has said nothing yet. */
HANDLE open_raw_pipe(const cs_os_namespace *name_space, DWORD access);

#endif
