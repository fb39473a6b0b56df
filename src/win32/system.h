/* What the files of src/win32 share: errors, wide text and overlapped I/O. */
#ifndef CS_WIN32_SYSTEM_H
#define CS_WIN32_SYSTEM_H

#include "base/text.h"
#include "platform.h"

#include <windows.h>

#include <stdlib.h>
#include <string.h>
#include <wchar.h>

/* Sets the thread's message from a Windows error code, and returns the status that fits it. */
cushare_status cs_win_fail(const char *call, DWORD error);
void cs_win_describe(DWORD error, char *text, size_t size);

/* Each returns false, with empty output, if the text is malformed or does not fit. */
bool cs_win_widen(const char *text, wchar_t *wide, size_t count);
bool cs_win_narrow(const wchar_t *wide, char *text, size_t size);
/* Absolute, and with backslashes. `wide` has room for CS_PATH_BYTES characters. */
bool cs_win_full_path(const char *path, wchar_t *wide);
/* Empty if unknown. A NULL module is the program. */
void cs_win_module_path(HMODULE module, char *path, size_t size);

/* Closes *handle, unless it is NULL or INVALID_HANDLE_VALUE, and sets it to NULL. */
void cs_win_close(HANDLE *handle);
bool cs_win_is_signalled(HANDLE handle);
/* Rounds up, for a wait that must not end before the deadline. */
DWORD cs_win_milliseconds(uint64_t deadline);
/* A relative time, as the thread pool takes it. */
FILETIME cs_win_from_now(DWORD milliseconds);

/* Keeps this code loaded until the result is freed, for work that may outlast every handle. */
HMODULE cs_win_hold_module(void);

/* One overlapped operation on a pipe. */
typedef struct cs_win_io {
    OVERLAPPED overlapped;
    bool pending;
    DWORD error; /* once it is done */
    DWORD length;
} cs_win_io;

/* Gives the OVERLAPPED to start the operation with; its result then goes to cs_win_io_started. */
OVERLAPPED *cs_win_io_prepare(cs_win_io *io, HANDLE event);
void cs_win_io_started(cs_win_io *io, BOOL result);
bool cs_win_io_done(cs_win_io *io, HANDLE pipe);
/* It is done on return: with ERROR_OPERATION_ABORTED, or with the result that came first. */
void cs_win_io_cancel(cs_win_io *io, HANDLE pipe);

#endif
