/* The start of a link: each end learns who the other is, and they come to share a ledger. */
#include "address.h"
#include "identity.h"
#include "link.h"

static FILETIME start_time(HANDLE process) {
    FILETIME started = {0};
    FILETIME other;
    GetProcessTimes(process, &started, &other, &other, &other);
    return started;
}

/* With as many rights as it grants. */
static cs_peer open_peer(ULONG pid) {
    const DWORD to_watch = SYNCHRONIZE | PROCESS_QUERY_LIMITED_INFORMATION;
    cs_peer peer = {.pid = pid, .process = OpenProcess(to_watch | PROCESS_DUP_HANDLE, FALSE, pid)};
    peer.reachable = peer.process != NULL;
    if (!peer.process) {
        peer.process = OpenProcess(to_watch, FALSE, pid);
    }
    return peer;
}

static void judge_peer(cs_peer *peer, const cs_identity *self, const cs_identity *other) {
    peer->takes_pushes = peer->reachable && cs_identity_controls(self, other);
    peer->may_push = cs_identity_controls(other, self);
}

static cushare_status identify_server(const cs_os_namespace *name_space, HANDLE pipe,
                                      cs_peer *peer) {
    cs_identity self;
    cs_identity owner;
    cs_identity server;
    ULONG pid = 0;
    CS_TRY(cs_identity_of_self(&self));
    if (!cs_identity_of_server(pipe, &owner) || !GetNamedPipeServerProcessId(pipe, &pid)) {
        return cs_peer_fail_lost();
    }
    if (!cs_users_allow(name_space->allowed_users, &self, &owner)) {
        return cs_fail(CUSHARE_DENIED,
                       "this process does not allow the peer's user %s; to trust it, add that user "
                       "to this process's CUSHARE_ALLOW_USERS",
                       owner.user);
    }
    *peer = open_peer(pid);
    if (peer->process && cs_identity_of_process(peer->process, &server) &&
        strcmp(server.user, owner.user) == 0) {
        judge_peer(peer, &self, &server);
    } else {
        peer->reachable = false;
    }
    return CUSHARE_OK;
}

static cushare_status greet(const cs_os_namespace *name_space, HANDLE pipe, cs_ledger **ledger) {
    DWORD mode = PIPE_READMODE_MESSAGE;
    cs_peer peer = {0};
    cs_greeting greeting = {CS_GREETING_MAGIC, start_time(GetCurrentProcess()), {0}};
    CS_TRY(identify_server(name_space, pipe, &peer));
    CS_TRY(cs_ledger_create(&peer, &greeting.key, ledger));
    cushare_status status = SetNamedPipeHandleState(pipe, &mode, NULL, NULL)
                                ? cs_pipe_write(pipe, &greeting, sizeof greeting)
                                : cs_peer_fail_lost();
    if (status != CUSHARE_OK) {
        cs_ledger_close(*ledger, true);
    }
    return status;
}

cushare_status cs_os_connect(const cs_os_namespace *name_space, const char *address,
                             cs_os_link **link) {
    char name[CS_OBJECT_NAME_BYTES];
    *link = NULL;
    CS_TRY(cs_address_find(name_space, address, name));
    /* The server may learn who we are, but cannot act as us. */
    DWORD flags = FILE_FLAG_OVERLAPPED | SECURITY_SQOS_PRESENT | SECURITY_IDENTIFICATION;
    HANDLE pipe = CreateFileA(name, CS_PIPE_CLIENT_RIGHTS, 0, NULL, OPEN_EXISTING, flags, NULL);
    if (pipe == INVALID_HANDLE_VALUE) {
        return cs_address_fail("opening a named pipe", GetLastError());
    }
    cs_ledger *ledger = NULL;
    cushare_status status = greet(name_space, pipe, &ledger);
    if (status != CUSHARE_OK) {
        CloseHandle(pipe);
        return status == CUSHARE_PEER_LOST ? cs_address_fail("greeting", ERROR_FILE_NOT_FOUND)
                                           : status;
    }
    return cs_link_create(pipe, ledger, link);
}

/* The id may have passed to another process, whose handles must be left alone. */
static cs_peer open_client(HANDLE pipe, const cs_identity *client, const cs_greeting *greeting) {
    ULONG pid = 0;
    GetNamedPipeClientProcessId(pipe, &pid);
    cs_peer peer = open_peer(pid);
    if (!peer.process) {
        return peer;
    }
    cs_identity found;
    FILETIME started = start_time(peer.process);
    if (CompareFileTime(&started, &greeting->started) != 0) {
        cs_win_close(&peer.process);
    }
    peer.reachable = peer.reachable && peer.process &&
                     cs_identity_of_process(peer.process, &found) &&
                     cs_identity_controls(client, &found);
    return peer;
}

static cs_ledger *admit(const cs_os_namespace *name_space, HANDLE pipe,
                        const cs_greeting *greeting) {
    cs_identity self;
    cs_identity client;
    if (greeting->magic != CS_GREETING_MAGIC || cs_identity_of_self(&self) != CUSHARE_OK) {
        return NULL;
    }
    if (!cs_identity_of_client(pipe, &client) ||
        !cs_users_allow(name_space->allowed_users, &self, &client)) {
        cs_pipe_signal(pipe, CS_FRAME_WRONG_USER);
        return NULL;
    }
    cs_peer peer = open_client(pipe, &client, greeting);
    judge_peer(&peer, &self, &client);
    /* A client that cannot be opened at all, and has offered its section, is out of reach. */
    bool out_of_reach = !peer.process && !greeting->key.pushed && !peer.may_push &&
                        !cs_identity_controls(&self, &client);
    cs_ledger *ledger = NULL;
    if (out_of_reach || cs_ledger_join(&peer, &greeting->key, &ledger) == CUSHARE_DENIED) {
        cs_pipe_signal(pipe, CS_FRAME_UNREACHABLE);
    }
    return ledger;
}

cs_os_link *cs_link_accept(const cs_os_namespace *name_space, HANDLE pipe,
                           const cs_greeting *greeting) {
    cs_os_link *link = NULL;
    cs_ledger *ledger = admit(name_space, pipe, greeting);
    if (ledger) {
        cs_link_create(pipe, ledger, &link);
    } else {
        CloseHandle(pipe);
    }
    return link;
}
