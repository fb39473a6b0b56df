#include "link.h"

#include "address.h"
#include "loop.h"

#define FRAMES_PER_TURN 32

enum { WATCH_PIPE, WATCH_PROCESS };

typedef struct frame {
    cs_frame_header header;
    char bytes[CS_MAX_MESSAGE_BYTES];
} frame;

struct cs_os_link {
    HANDLE pipe;
    cs_ledger *ledger;

    SRWLOCK sending;
    frame outgoing;
    uint32_t last_kind; /* of the frame that ended the link */

    /* The rest belongs to the loop's thread. */
    cs_watch watch;
    cs_os_link_events events;
    void *argument;
    bool finished; /* no more events */
    bool reading;
    HANDLE readable;
    cs_win_io read;
    frame incoming;
};

static bool means_peer_gone(DWORD error) {
    return error == ERROR_BROKEN_PIPE || error == ERROR_NO_DATA ||
           error == ERROR_PIPE_NOT_CONNECTED;
}

/* A write that fits the pipe's buffer completes at once, and then survives its writer. One that
 * does not fit would be lost with the thread, so it is taken back. */
cushare_status cs_pipe_write(HANDLE pipe, const void *bytes, size_t length) {
    cs_win_io write;
    HANDLE event = CreateEventW(NULL, TRUE, FALSE, NULL);
    if (!event) {
        return cs_win_fail("CreateEvent", GetLastError());
    }
    OVERLAPPED *overlapped = cs_win_io_prepare(&write, event);
    cs_win_io_started(&write, WriteFile(pipe, bytes, (DWORD)length, NULL, overlapped));
    cs_win_io_cancel(&write, pipe);
    CloseHandle(event);
    if (write.error == ERROR_OPERATION_ABORTED) {
        return cs_peer_fail_stalled();
    }
    if (means_peer_gone(write.error)) {
        return cs_peer_fail_lost();
    }
    return write.error ? cs_win_fail("writing to a named pipe", write.error) : CUSHARE_OK;
}

cushare_status cs_pipe_signal(HANDLE pipe, cs_frame_kind kind) {
    cs_frame_header header = {(uint16_t)kind, 0};
    return cs_pipe_write(pipe, &header, sizeof header);
}

/* Closing, unlike DisconnectNamedPipe, leaves the peer what it has not read yet. */
static void close_pipe(HANDLE pipe, cs_ledger *ledger) {
    cs_failure caller = {0};
    cs_failure_keep(&caller, CUSHARE_SYSTEM);
    cs_ledger_close(ledger, cs_pipe_signal(pipe, CS_FRAME_GOODBYE) == CUSHARE_PEER_LOST);
    CloseHandle(pipe);
    cs_failure_raise(&caller);
}

cushare_status cs_link_create(HANDLE pipe, cs_ledger *ledger, cs_os_link **made) {
    cs_os_link *link = calloc(1, sizeof *link);
    if (!link) {
        close_pipe(pipe, ledger);
        return cs_fail_memory();
    }
    link->pipe = pipe;
    link->ledger = ledger;
    InitializeSRWLock(&link->sending);
    link->readable = CreateEventW(NULL, TRUE, FALSE, NULL);
    if (!link->readable) {
        DWORD error = GetLastError();
        cs_os_link_close(link);
        return cs_win_fail("CreateEvent", error);
    }
    *made = link;
    return CUSHARE_OK;
}

/* Why the peer has gone, given the last frame that it sent. */
static cushare_status fail_after(uint32_t kind) {
    switch (kind) {
    case CS_FRAME_WRONG_USER:
        return cs_address_fail("connecting", ERROR_ACCESS_DENIED);
    case CS_FRAME_UNREACHABLE:
        return cs_peer_fail_unreachable();
    default:
        return cs_peer_fail_lost();
    }
}

/* A refusal is the only frame that its server sends, and may not have been read yet. */
static cushare_status fail_send(cs_os_link *link) {
    cs_frame_header next = {0};
    DWORD length = 0;
    PeekNamedPipe(link->pipe, &next, sizeof next, &length, NULL, NULL);
    return fail_after(next.kind ? next.kind : cs_load32(&link->last_kind));
}

cushare_status cs_os_link_send(cs_os_link *link, const char *bytes, size_t length,
                               const cs_handle *handles, size_t handle_count) {
    if (length > CS_MAX_MESSAGE_BYTES || handle_count > CS_MAX_MESSAGE_HANDLES) {
        return cs_fail(CUSHARE_TOO_LARGE, "a message of %zu bytes and %zu handles is over the cap",
                       length, handle_count);
    }
    AcquireSRWLockExclusive(&link->sending);
    cushare_status status = cs_ledger_stage(link->ledger, handles, handle_count);
    if (status == CUSHARE_OK) {
        link->outgoing.header = (cs_frame_header){CS_FRAME_MESSAGE, (uint16_t)handle_count};
        if (length > 0) {
            memcpy(link->outgoing.bytes, bytes, length);
        }
        status = cs_pipe_write(link->pipe, &link->outgoing, sizeof(cs_frame_header) + length);
        cs_ledger_settle(link->ledger, status == CUSHARE_OK);
    }
    ReleaseSRWLockExclusive(&link->sending);
    return status == CUSHARE_PEER_LOST ? fail_send(link) : status;
}

/* Returns why the link has ended, if it has. */
static cushare_status deliver(cs_os_link *link) {
    const cs_frame_header *header = &link->incoming.header;
    DWORD error = link->read.error;
    if (means_peer_gone(error) || error == ERROR_OPERATION_ABORTED) {
        return cs_peer_fail_lost();
    }
    if (error && error != ERROR_MORE_DATA) {
        return cs_win_fail("reading from a named pipe", error);
    }
    bool whole = !error && link->read.length >= sizeof *header &&
                 header->handle_count <= CS_MAX_MESSAGE_HANDLES;
    cs_handle handles[CS_MAX_MESSAGE_HANDLES];
    switch (whole ? header->kind : 0) {
    case CS_FRAME_MESSAGE:
        CS_TRY(cs_ledger_receive(link->ledger, handles, header->handle_count));
        link->events.message(link->argument, link->incoming.bytes,
                             link->read.length - sizeof *header, handles, header->handle_count);
        return CUSHARE_OK;
    case CS_FRAME_GOODBYE:
    case CS_FRAME_WRONG_USER:
    case CS_FRAME_UNREACHABLE:
        cs_store32(&link->last_kind, header->kind);
        return fail_after(header->kind);
    default:
        return cs_fail(CUSHARE_PROTOCOL, "the peer sent a malformed message");
    }
}

/* Whether a read has ended, with a frame or an error. */
static bool read_frame(cs_os_link *link) {
    if (!link->reading) {
        OVERLAPPED *overlapped = cs_win_io_prepare(&link->read, link->readable);
        cs_win_io_started(&link->read, ReadFile(link->pipe, &link->incoming, sizeof link->incoming,
                                                NULL, overlapped));
    }
    HANDLE process = cs_ledger_peer(link->ledger)->process;
    /* Another process may hold the dead peer's end. All that the peer wrote has come by now. */
    if (!cs_win_io_done(&link->read, link->pipe) && process && cs_win_is_signalled(process)) {
        cs_win_io_cancel(&link->read, link->pipe);
    }
    link->reading = link->read.pending;
    return !link->reading;
}

static void on_wake(cs_watch *watch) {
    cs_os_link *link = CS_CONTAINER(watch, cs_os_link, watch);
    for (int turn = 0; !link->finished; turn++) {
        if (turn == FRAMES_PER_TURN) {
            cs_watch_queue(watch);
            return;
        }
        if (!read_frame(link)) {
            cs_watch_arm(&link->watch, WATCH_PIPE, link->readable, INFINITE);
            return;
        }
        cushare_status why = deliver(link);
        if (why != CUSHARE_OK) {
            link->finished = true;
            link->events.ended(link->argument, why);
        }
    }
}

cushare_status cs_os_link_start(cs_os_link *link, cs_os_loop *loop, const cs_os_link_events *events,
                                void *argument) {
    CS_TRY(cs_watch_open(&link->watch, loop, on_wake));
    link->events = *events;
    link->argument = argument;
    HANDLE process = cs_ledger_peer(link->ledger)->process;
    if (process) {
        cs_watch_arm(&link->watch, WATCH_PROCESS, process, INFINITE);
    }
    cs_watch_queue(&link->watch);
    return CUSHARE_OK;
}

void cs_os_link_close(cs_os_link *link) {
    if (!link) {
        return;
    }
    link->finished = true;
    cs_watch_stop(&link->watch);
    cs_win_io_cancel(&link->read, link->pipe);
    close_pipe(link->pipe, link->ledger);
    cs_win_close(&link->readable);
    cs_watch_close(&link->watch, link);
}

int64_t cs_os_link_peer_pid(const cs_os_link *link) {
    return cs_ledger_peer(link->ledger)->pid;
}
