#include "shared/os.h"

#include <string.h>

#ifndef ENABLE_VIRTUAL_TERMINAL_PROCESSING
#define ENABLE_VIRTUAL_TERMINAL_PROCESSING 4
#endif

enum { CONSOLE_CHARACTERS = 4096, END_OF_FILE_KEY = 0x1A, MAX_TRANSFER_BYTES = 16 << 20 };

/* What was typed and has not been read yet, as UTF-8. */
static struct {
    char bytes[3 * CONSOLE_CHARACTERS];
    size_t start;
    size_t end;
} typed;

static bool is_console(HANDLE handle) {
    DWORD mode;
    return GetFileType(handle) == FILE_TYPE_CHAR && GetConsoleMode(handle, &mode);
}

static int last_error(void) {
    DWORD error = GetLastError();
    if (error == ERROR_OPERATION_ABORTED) {
        return UV_EINTR;
    }
    if (error == ERROR_BROKEN_PIPE || error == ERROR_NO_DATA || error == ERROR_PIPE_NOT_CONNECTED) {
        return UV_EPIPE;
    }
    return uv_translate_sys_error((int)error);
}

static int read_console(HANDLE console, void *bytes, size_t size, size_t *length) {
    if (typed.start == typed.end) {
        wchar_t wide[CONSOLE_CHARACTERS];
        DWORD count = 0;
        /* Ctrl-C ends the read with success and no text, and shows only in the last error. */
        SetLastError(ERROR_SUCCESS);
        if (!ReadConsoleW(console, wide, CONSOLE_CHARACTERS, &count, NULL) ||
            GetLastError() == ERROR_OPERATION_ABORTED) {
            return last_error();
        }
        if (count == 0 || wide[0] == END_OF_FILE_KEY) {
            return 0;
        }
        typed.start = 0;
        typed.end = (size_t)WideCharToMultiByte(CP_UTF8, 0, wide, (int)count, typed.bytes,
                                                sizeof typed.bytes, NULL, NULL);
    }
    *length = (size_t)cs_min(size, typed.end - typed.start);
    memcpy(bytes, typed.bytes + typed.start, *length);
    typed.start += *length;
    return 0;
}

int tool_os_read(uv_file file, void *bytes, size_t size, size_t *length) {
    HANDLE handle = uv_get_osfhandle(file);
    *length = 0;
    if (is_console(handle)) {
        return tool_os_interrupted() ? UV_EINTR : read_console(handle, bytes, size, length);
    }
    while (!tool_os_interrupted()) {
        DWORD count = 0;
        if (!ReadFile(handle, bytes, (DWORD)cs_min(size, MAX_TRANSFER_BYTES), &count, NULL)) {
            int error = last_error();
            return error == UV_EPIPE ? 0 : error;
        }
        /* A pipe's writer can write 0 bytes, which is not its end. */
        if (count > 0 || GetFileType(handle) != FILE_TYPE_PIPE) {
            *length = count;
            return 0;
        }
    }
    return UV_EINTR;
}

static int write_console(HANDLE console, const char *text, size_t size, size_t *length) {
    wchar_t wide[CONSOLE_CHARACTERS];
    size_t taken = (size_t)cs_min(size, CONSOLE_CHARACTERS);
    for (int back = 0; back < 3 && taken < size && (text[taken] & 0xC0) == 0x80; back++) {
        taken--;
    }
    int count = MultiByteToWideChar(CP_UTF8, 0, text, (int)taken, wide, CONSOLE_CHARACTERS);
    DWORD written = 0;
    if (!WriteConsoleW(console, wide, (DWORD)count, &written, NULL)) {
        return last_error();
    }
    *length = taken;
    return 0;
}

int tool_os_write(uv_file file, const void *bytes, size_t size, size_t *length) {
    HANDLE handle = uv_get_osfhandle(file);
    *length = 0;
    if (is_console(handle)) {
        return write_console(handle, bytes, size, length);
    }
    DWORD count = 0;
    if (!WriteFile(handle, bytes, (DWORD)cs_min(size, MAX_TRANSFER_BYTES), &count, NULL)) {
        return last_error();
    }
    *length = count;
    return 0;
}

int tool_os_seek(uv_file file, uint64_t offset) {
    LARGE_INTEGER place = {.QuadPart = (LONGLONG)offset};
    return SetFilePointerEx(uv_get_osfhandle(file), place, NULL, FILE_BEGIN) ? 0 : last_error();
}

uv_file tool_os_reopen(uv_file file) {
    HANDLE handle = ReOpenFile(uv_get_osfhandle(file), GENERIC_READ,
                               FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, 0);
    if (handle == INVALID_HANDLE_VALUE) {
        return last_error();
    }
    uv_file reopened = uv_open_osfhandle(handle);
    if (reopened < 0) {
        CloseHandle(handle);
        return UV_EMFILE;
    }
    return reopened;
}

bool tool_os_claim(uv_file file) {
    /* A lock keeps readers from its bytes, so this one is on a byte that no file reaches. */
    OVERLAPPED place = {0};
    place.OffsetHigh = MAXLONG;
    return LockFileEx(uv_get_osfhandle(file), LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY,
                      0, 1, 0, &place) ||
           GetLastError() != ERROR_LOCK_VIOLATION;
}

bool tool_os_has_input(uv_file file) {
    HANDLE handle = uv_get_osfhandle(file);
    if (GetFileType(handle) != FILE_TYPE_PIPE) {
        return !is_console(handle);
    }
    /* Sleep(1) can last 15 ms, which would throttle a fast pipe. */
    uint64_t deadline = cs_deadline(1);
    DWORD available = 0;
    while (PeekNamedPipe(handle, NULL, 0, NULL, &available, NULL) && available == 0 &&
           cushare_now_ns() < deadline) {
        SwitchToThread();
    }
    return available > 0;
}

static DWORD WINAPI flush_pipe(void *pipe) {
    return FlushFileBuffers(pipe) ? 0 : GetLastError();
}

int tool_os_await_pipe_read(uv_file file, uint64_t deadline) {
    HANDLE pipe = uv_get_osfhandle(file);
    /* The flush has no timeout, so it gets a thread. */
    HANDLE thread = GetFileType(pipe) == FILE_TYPE_PIPE
                        ? CreateThread(NULL, 0, flush_pipe, pipe, 0, NULL)
                        : NULL;
    if (!thread) {
        return 0;
    }
    DWORD error = 0;
    uint64_t left = deadline - cs_min(deadline, cushare_now_ns());
    if (WaitForSingleObject(thread, (DWORD)(left / CS_MILLISECOND)) == WAIT_OBJECT_0) {
        GetExitCodeThread(thread, &error);
    } else {
        CancelSynchronousIo(thread);
    }
    CloseHandle(thread);
    return error == ERROR_BROKEN_PIPE || error == ERROR_NO_DATA ? UV_EPIPE : 0;
}

bool tool_os_enable_colour(uv_file terminal) {
    HANDLE handle = uv_get_osfhandle(terminal);
    DWORD mode;
    return GetConsoleMode(handle, &mode) &&
           SetConsoleMode(handle, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}

bool tool_os_is_separator(char character) {
    return character == '/' || character == '\\';
}
