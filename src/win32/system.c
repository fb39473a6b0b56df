#include "system.h"

void cs_win_describe(DWORD error, char *text, size_t size) {
    wchar_t wide[256];
    char words[3 * CS_COUNT(wide)];
    DWORD flags =
        FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
    DWORD length = FormatMessageW(flags, NULL, error, 0, wide, (DWORD)CS_COUNT(wide), NULL);
    while (length > 0 && wcschr(L" .\r\n", wide[length - 1])) {
        length--;
    }
    wide[length] = 0;
    cs_win_narrow(wide, words, sizeof words);
    cs_format(text, size, "%s (Windows error %lu)", words[0] ? words : "unknown error", error);
}

cushare_status cs_win_fail(const char *call, DWORD error) {
    char cause[CS_MESSAGE_BYTES];
    cs_win_describe(error, cause, sizeof cause);
    switch (error) {
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
    case ERROR_COMMITMENT_LIMIT:
    case ERROR_DISK_FULL:
        return cs_fail(CUSHARE_OUT_OF_MEMORY,
                       "%s failed: %s; free some memory, or enlarge the paging file", call, cause);
    case ERROR_TOO_MANY_OPEN_FILES:
    case ERROR_NO_SYSTEM_RESOURCES:
    case ERROR_NOT_ENOUGH_QUOTA:
        return cs_fail(CUSHARE_LIMIT, "%s failed: %s; close some handles", call, cause);
    default:
        return cs_fail(CUSHARE_SYSTEM, "%s failed: %s", call, cause);
    }
}

bool cs_win_widen(const char *text, wchar_t *wide, size_t count) {
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, wide, (int)count)) {
        wide[0] = 0;
        return false;
    }
    return true;
}

bool cs_win_narrow(const wchar_t *wide, char *text, size_t size) {
    if (size == 0) {
        return false;
    }
    if (!WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, wide, -1, text, (int)size, NULL,
                             NULL)) {
        text[0] = 0;
        return false;
    }
    return true;
}

bool cs_win_full_path(const char *path, wchar_t *wide) {
    wchar_t given[CS_PATH_BYTES];
    if (!cs_win_widen(path, given, CS_COUNT(given))) {
        return false;
    }
    DWORD length = GetFullPathNameW(given, CS_PATH_BYTES, wide, NULL);
    return length > 0 && length < CS_PATH_BYTES;
}

void cs_win_module_path(HMODULE module, char *path, size_t size) {
    wchar_t wide[CS_PATH_BYTES];
    DWORD length = GetModuleFileNameW(module, wide, CS_PATH_BYTES);
    cs_win_narrow(length > 0 && length < CS_PATH_BYTES ? wide : L"", path, size);
}

void cs_win_close(HANDLE *handle) {
    if (*handle && *handle != INVALID_HANDLE_VALUE) {
        CloseHandle(*handle);
    }
    *handle = NULL;
}

bool cs_win_is_signalled(HANDLE handle) {
    return WaitForSingleObject(handle, 0) == WAIT_OBJECT_0;
}

DWORD cs_win_milliseconds(uint64_t deadline) {
    if (deadline == CS_NEVER) {
        return INFINITE;
    }
    uint64_t now = cushare_now_ns();
    return now >= deadline ? 0 : (DWORD)cs_min((deadline - now) / CS_MILLISECOND + 1, INFINITE - 1);
}

FILETIME cs_win_from_now(DWORD milliseconds) {
    uint64_t ticks = (uint64_t)(-(int64_t)milliseconds * 10000);
    FILETIME time = {(DWORD)ticks, (DWORD)(ticks >> 32)};
    return time;
}

OVERLAPPED *cs_win_io_prepare(cs_win_io *io, HANDLE event) {
    memset(io, 0, sizeof *io);
    io->overlapped.hEvent = event;
    return &io->overlapped;
}

void cs_win_io_started(cs_win_io *io, BOOL result) {
    io->error = result ? ERROR_IO_PENDING : GetLastError();
    io->pending = io->error == ERROR_IO_PENDING;
}

bool cs_win_io_done(cs_win_io *io, HANDLE pipe) {
    if (io->pending) {
        BOOL succeeded = GetOverlappedResult(pipe, &io->overlapped, &io->length, FALSE);
        io->error = succeeded ? ERROR_SUCCESS : GetLastError();
        io->pending = io->error == ERROR_IO_INCOMPLETE;
    }
    return !io->pending;
}

void cs_win_io_cancel(cs_win_io *io, HANDLE pipe) {
    if (cs_win_io_done(io, pipe)) {
        return;
    }
    CancelIoEx(pipe, &io->overlapped);
    /* The event may be shared with other operations, so it proves nothing by itself. */
    while (!cs_win_io_done(io, pipe)) {
        if (WaitForSingleObject(io->overlapped.hEvent, 1) != WAIT_TIMEOUT) {
            SwitchToThread();
        }
    }
}
