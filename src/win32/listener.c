/* A listener keeps some instances of its pipe open. Each waits for a client, then for the client's
 * greeting, and is then handed over as a link and replaced. */
#include "address.h"
#include "identity.h"
#include "link.h"
#include "loop.h"
#include "owner.h"

#define BACKLOG 16
/* A quota for unread messages, and not an allocation. */
#define PIPE_BUFFER_BYTES (4 << 20)
#define GREETING_TIMEOUT_MS 10000
#define RETRY_MS 100

typedef enum door_state { DOOR_NEW, DOOR_CONNECTING, DOOR_READING } door_state;

typedef struct door {
    HANDLE pipe; /* NULL while none can be made */
    door_state state;
    cs_win_io io;
    cs_greeting greeting;
    uint64_t deadline;
} door;

struct cs_os_listener {
    const cs_os_namespace *name_space;
    cs_claim claim;
    cs_nameplate nameplate;
    char pipe_name[CS_OBJECT_NAME_BYTES];
    SECURITY_ATTRIBUTES security;
    HANDLE activity; /* the event of every door's operations */
    door doors[BACKLOG];

    cs_watch watch;
    bool closed;
    void (*accepted)(void *argument, cs_os_link *link);
    void *argument;
};

/* Clients can connect to a new instance before anything waits for them. */
static bool open_door(cs_os_listener *listener, door *entry, DWORD flags) {
    HANDLE pipe = CreateNamedPipeA(
        listener->pipe_name, PIPE_ACCESS_DUPLEX | FILE_FLAG_OVERLAPPED | flags,
        PIPE_TYPE_MESSAGE | PIPE_READMODE_MESSAGE | PIPE_REJECT_REMOTE_CLIENTS,
        PIPE_UNLIMITED_INSTANCES, PIPE_BUFFER_BYTES, PIPE_BUFFER_BYTES, 0, &listener->security);
    *entry = (door){.pipe = pipe == INVALID_HANDLE_VALUE ? NULL : pipe};
    return entry->pipe != NULL;
}

static cushare_status open_doors(cs_os_listener *listener) {
    CS_TRY(cs_security_create(FILE_ALL_ACCESS, listener->name_space->allowed_users,
                              CS_PIPE_CLIENT_RIGHTS, &listener->security));
    listener->activity = CreateEventW(NULL, TRUE, FALSE, NULL);
    if (!listener->activity) {
        return cs_win_fail("CreateEvent", GetLastError());
    }
    for (size_t i = 0; i < BACKLOG; i++) {
        if (!open_door(listener, &listener->doors[i], i == 0 ? FILE_FLAG_FIRST_PIPE_INSTANCE : 0)) {
            return cs_win_fail("CreateNamedPipe", GetLastError());
        }
    }
    return CUSHARE_OK;
}

cushare_status cs_os_listen(const cs_os_namespace *name_space, const char *address,
                            const char *label, cs_os_listener **listener) {
    *listener = NULL;
    cs_os_listener *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    made->name_space = name_space;
    cushare_status status = cs_address_claim(name_space, address, &made->claim, made->pipe_name);
    if (status == CUSHARE_OK) {
        cs_nameplate_put_up(name_space, address, label, &made->nameplate);
        status = open_doors(made);
    }
    if (status != CUSHARE_OK) {
        cs_os_listener_close(made);
        return status;
    }
    *listener = made;
    return CUSHARE_OK;
}

static void read_greeting(cs_os_listener *listener, door *entry) {
    OVERLAPPED *overlapped = cs_win_io_prepare(&entry->io, listener->activity);
    cs_win_io_started(&entry->io, ReadFile(entry->pipe, &entry->greeting, sizeof entry->greeting,
                                           NULL, overlapped));
    entry->state = DOOR_READING;
    entry->deadline = cs_deadline(GREETING_TIMEOUT_MS);
}

/* Ends the read and gives up the pipe. NULL unless a welcome client has greeted. */
static cs_os_link *take_link(cs_os_listener *listener, door *entry) {
    cs_os_link *link = NULL;
    cs_win_io_cancel(&entry->io, entry->pipe);
    if (!entry->io.error && entry->io.length == sizeof entry->greeting) {
        link = cs_link_accept(listener->name_space, entry->pipe, &entry->greeting);
    } else {
        CloseHandle(entry->pipe);
    }
    entry->pipe = NULL;
    return link;
}

/* Returns whether it got anywhere. */
static bool advance(cs_os_listener *listener, door *entry) {
    if (!entry->pipe) {
        return open_door(listener, entry, 0);
    }
    if (entry->state == DOOR_NEW) {
        OVERLAPPED *overlapped = cs_win_io_prepare(&entry->io, listener->activity);
        cs_win_io_started(&entry->io, ConnectNamedPipe(entry->pipe, overlapped));
        entry->state = DOOR_CONNECTING;
        return true;
    }
    bool done = cs_win_io_done(&entry->io, entry->pipe);
    if (entry->state == DOOR_CONNECTING) {
        /* Also after an error: a client that has come and gone may have left messages. */
        if (done) {
            read_greeting(listener, entry);
        }
        return done;
    }
    if (!done && cushare_now_ns() < entry->deadline) {
        return false;
    }
    cs_os_link *link = take_link(listener, entry);
    open_door(listener, entry, 0);
    if (link) {
        listener->accepted(listener->argument, link);
    }
    return true;
}

static void on_wake(cs_watch *watch) {
    cs_os_listener *listener = CS_CONTAINER(watch, cs_os_listener, watch);
    bool progress = false;
    bool needs_time = false;
    ResetEvent(listener->activity);
    for (door *entry = listener->doors; entry < listener->doors + BACKLOG; entry++) {
        progress |= advance(listener, entry);
        if (listener->closed) {
            return;
        }
        needs_time |= !entry->pipe || entry->state == DOOR_READING;
    }
    /* Starting an operation resets the event, so it is trusted only after a round without one. */
    if (progress) {
        cs_watch_queue(watch);
    } else {
        cs_watch_arm(&listener->watch, 0, listener->activity, needs_time ? RETRY_MS : INFINITE);
    }
}

cushare_status cs_os_listener_start(cs_os_listener *listener, cs_os_loop *loop,
                                    void (*accepted)(void *argument, cs_os_link *link),
                                    void *argument) {
    CS_TRY(cs_watch_open(&listener->watch, loop, on_wake));
    listener->accepted = accepted;
    listener->argument = argument;
    cs_watch_queue(&listener->watch);
    return CUSHARE_OK;
}

/* A client that was never accepted may have pushed handles here. Its link is made to close them. */
static void close_door(cs_os_listener *listener, door *entry) {
    if (entry->state != DOOR_READING) {
        cs_win_io_cancel(&entry->io, entry->pipe);
        read_greeting(listener, entry);
    }
    cs_os_link_close(take_link(listener, entry));
}

void cs_os_listener_close(cs_os_listener *listener) {
    if (!listener) {
        return;
    }
    listener->closed = true;
    cs_watch_stop(&listener->watch);
    cs_nameplate_take_down(&listener->nameplate);
    cs_address_release(&listener->claim);
    for (door *entry = listener->doors; entry < listener->doors + BACKLOG; entry++) {
        if (entry->pipe) {
            close_door(listener, entry);
        }
    }
    cs_win_close(&listener->activity);
    LocalFree(listener->security.lpSecurityDescriptor);
    cs_watch_close(&listener->watch, listener);
}
