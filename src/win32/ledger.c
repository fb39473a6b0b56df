#include "ledger.h"

#include "pool.h"

#define SLOTS (CS_MAX_UNREAD * CS_MAX_MESSAGE_HANDLES)
#define LINGER_STEP_MS 20
#define LINGER_STEPS 3000

/* A handle has 32 significant bits, in processes of either width. */
typedef union slot {
    HANDLE handle;
    LONG value;
    uint64_t room;
} slot;

/* One direction. */
typedef struct lane {
    uint32_t pushed;   /* by the sender: whose handles the values are */
    uint32_t received; /* by the receiver: a count of messages */
    uint32_t closed;   /* by the receiver, before it empties the slots for the last time */
    uint32_t unused;
    slot slots[SLOTS];
} lane;

typedef struct page {
    unsigned char cookie[16];
    uint64_t joined;
    lane lanes[2];
} page;

struct cs_ledger {
    cs_peer peer;
    page *page; /* NULL if the client left before its offer of the section was taken up */
    lane *in;
    lane *out;
    uint32_t sent;
    uint32_t received;
    LONG *offers;   /* our own record, so that the peer cannot name other handles of ours */
    slot section;   /* on the client: the handle that the key names */
    int lingering;  /* steps so far */
    HMODULE module; /* held while it lingers */
};

cushare_status cs_peer_fail_lost(void) {
    return cs_fail(CUSHARE_PEER_LOST, "the peer closed the connection, or died");
}

cushare_status cs_peer_fail_unreachable(void) {
    return cs_fail(CUSHARE_DENIED,
                   "Windows lets neither process pass handles to the other; run both as one user, "
                   "or one of them as a LocalSystem service");
}

cushare_status cs_peer_fail_stalled(void) {
    return cs_fail(CUSHARE_LIMIT, "the peer has left too many messages unread; resume or end it");
}

static HANDLE as_handle(LONG value) {
    return (HANDLE)(intptr_t)value;
}

static bool is_filled(const slot *place) {
    return *(const volatile LONG *)&place->value != 0;
}

static LONG empty_slot(slot *place) {
    return is_filled(place) ? InterlockedExchange(&place->value, 0) : 0;
}

static size_t first_slot(uint32_t message) {
    return (size_t)(message % CS_MAX_UNREAD) * CS_MAX_MESSAGE_HANDLES;
}

static bool peer_is_dead(const cs_peer *peer) {
    return peer->process && cs_win_is_signalled(peer->process);
}

/* Wine closes nothing unless the handle has somewhere to go. */
static void close_in_peer(const cs_peer *peer, LONG value) {
    HANDLE taken = NULL;
    DuplicateHandle(peer->process, as_handle(value), GetCurrentProcess(), &taken, 0, FALSE,
                    DUPLICATE_CLOSE_SOURCE | DUPLICATE_SAME_ACCESS);
    cs_win_close(&taken);
}

/* The kernel itself writes a pushed value to `place`, so a kill cannot come between the two. */
static cushare_status give(const cs_peer *peer, cs_handle handle, slot *place) {
    HANDLE self = GetCurrentProcess();
    if (handle <= 0) {
        return cs_win_fail("DuplicateHandle", ERROR_INVALID_HANDLE);
    }
    if (DuplicateHandle(self, (HANDLE)handle, peer->takes_pushes ? peer->process : self,
                        &place->handle, 0, FALSE, DUPLICATE_SAME_ACCESS)) {
        return CUSHARE_OK;
    }
    DWORD error = GetLastError();
    bool exiting = peer->takes_pushes && (error == ERROR_ACCESS_DENIED || peer_is_dead(peer));
    return exiting ? cs_peer_fail_lost() : cs_win_fail("DuplicateHandle", error);
}

static void withdraw(cs_ledger *ledger, size_t first, size_t count) {
    for (size_t i = first; i < first + count; i++) {
        LONG value = empty_slot(&ledger->out->slots[i]);
        if (value > 0 && ledger->peer.takes_pushes) {
            close_in_peer(&ledger->peer, value);
        } else if (value > 0 && value == ledger->offers[i]) {
            CloseHandle(as_handle(value));
            ledger->offers[i] = 0;
        }
    }
}

static cushare_status pull(const cs_peer *peer, LONG value, DWORD options, cs_handle *handle) {
    HANDLE copy = NULL;
    if (!peer->reachable && peer->process && !peer_is_dead(peer)) {
        return cs_peer_fail_unreachable();
    }
    if (!peer->reachable || value <= 0 ||
        !DuplicateHandle(peer->process, as_handle(value), GetCurrentProcess(), &copy, 0, FALSE,
                         DUPLICATE_SAME_ACCESS | options)) {
        return cs_fail(CUSHARE_PEER_LOST, "the peer left before its handles could be collected");
    }
    *handle = (cs_handle)copy;
    return CUSHARE_OK;
}

static cushare_status take(cs_ledger *ledger, size_t index, cs_handle *handle) {
    slot *place = &ledger->in->slots[index];
    if (!cs_load32(&ledger->in->pushed)) {
        /* An offer that cannot be pulled stays in its slot, for the sender to close. */
        LONG value = ledger->peer.reachable ? empty_slot(place) : 0;
        return pull(&ledger->peer, value, DUPLICATE_CLOSE_SOURCE, handle);
    }
    DWORD flags;
    LONG value = ledger->peer.may_push ? empty_slot(place) : 0;
    if (value <= 0 || !GetHandleInformation(as_handle(value), &flags)) {
        return cs_fail(CUSHARE_PROTOCOL, "the peer announced a handle that it did not send");
    }
    *handle = value;
    return CUSHARE_OK;
}

static void destroy(cs_ledger *ledger) {
    if (!ledger->peer.takes_pushes) {
        cs_win_close(&ledger->section.handle);
    }
    cs_os_memory_unmap(ledger->page, sizeof(page));
    cs_win_close(&ledger->peer.process);
    free(ledger->offers);
    free(ledger);
}

static cushare_status allocate(const cs_peer *peer, cs_ledger **made) {
    cs_ledger *ledger = calloc(1, sizeof *ledger);
    if (!ledger) {
        HANDLE process = peer->process;
        cs_win_close(&process);
        return cs_fail_memory();
    }
    ledger->peer = *peer;
    if (!peer->takes_pushes) {
        ledger->offers = calloc(SLOTS, sizeof *ledger->offers);
        if (!ledger->offers) {
            destroy(ledger);
            return cs_fail_memory();
        }
    }
    *made = ledger;
    return CUSHARE_OK;
}

static void attach(cs_ledger *ledger, bool is_server) {
    ledger->in = &ledger->page->lanes[is_server];
    ledger->out = &ledger->page->lanes[!is_server];
    cs_store32(&ledger->out->pushed, ledger->peer.takes_pushes);
}

cushare_status cs_ledger_create(const cs_peer *peer, cs_ledger_key *key, cs_ledger **made) {
    cs_ledger *ledger = NULL;
    CS_TRY(allocate(peer, &ledger));
    cs_handle section = CS_NO_HANDLE;
    void *address = NULL;
    cushare_status status = cs_random(key->cookie, sizeof key->cookie);
    if (status == CUSHARE_OK) {
        status = cs_os_memory_create(sizeof(page), 0, &section);
    }
    if (status == CUSHARE_OK) {
        status = cs_os_memory_map(section, sizeof(page), 0, &address);
        ledger->page = address;
    }
    if (status == CUSHARE_OK) {
        memcpy(ledger->page->cookie, key->cookie, sizeof key->cookie);
        attach(ledger, false);
        status = give(peer, section, &ledger->section);
    }
    cs_os_handle_close(&section);
    if (status != CUSHARE_OK) {
        destroy(ledger);
        return status;
    }
    /* A server that pulls the section has thereby shown that it controls this process. */
    ledger->peer.may_push |= !peer->takes_pushes;
    key->pushed = peer->takes_pushes;
    key->section = ledger->section.value;
    *made = ledger;
    return CUSHARE_OK;
}

/* The cookie proves that the handle is the client's section, and not some other of that value. */
static cushare_status map_page(cs_handle section, const cs_ledger_key *key, page **mapped) {
    void *address = NULL;
    CS_TRY(cs_os_memory_map(section, sizeof(page), 0, &address));
    if (memcmp(((page *)address)->cookie, key->cookie, sizeof key->cookie) != 0) {
        cs_os_memory_unmap(address, sizeof(page));
        return cs_fail(CUSHARE_PROTOCOL, "the peer's greeting names the wrong memory");
    }
    *mapped = address;
    return CUSHARE_OK;
}

static cushare_status find_page(cs_ledger *ledger, const cs_ledger_key *key) {
    cs_handle section = CS_NO_HANDLE;
    if (key->pushed) {
        if (!ledger->peer.may_push) {
            return cs_peer_fail_unreachable();
        }
        section = key->section;
        CS_TRY(map_page(section, key, &ledger->page));
        cs_os_handle_close(&section);
        return CUSHARE_OK;
    }
    cushare_status status = pull(&ledger->peer, key->section, 0, &section);
    if (status == CUSHARE_OK) {
        status = map_page(section, key, &ledger->page);
        cs_os_handle_close(&section);
    }
    /* The client has closed. Its messages without handles can still be read. */
    return status == CUSHARE_PEER_LOST || status == CUSHARE_PROTOCOL ? CUSHARE_OK : status;
}

cushare_status cs_ledger_join(const cs_peer *peer, const cs_ledger_key *key, cs_ledger **made) {
    cs_ledger *ledger = NULL;
    cs_peer client = *peer;
    client.takes_pushes |= client.reachable && !key->pushed;
    CS_TRY(allocate(&client, &ledger));
    cushare_status status = find_page(ledger, key);
    if (status != CUSHARE_OK) {
        destroy(ledger);
        return status;
    }
    if (ledger->page) {
        attach(ledger, true);
        cs_store64(&ledger->page->joined, 1);
    }
    *made = ledger;
    return CUSHARE_OK;
}

const cs_peer *cs_ledger_peer(const cs_ledger *ledger) {
    return &ledger->peer;
}

cushare_status cs_ledger_stage(cs_ledger *ledger, const cs_handle *handles, size_t count) {
    if (!ledger->page || cs_load32(&ledger->out->closed)) {
        return cs_peer_fail_lost();
    }
    if (ledger->sent - cs_load32(&ledger->out->received) >= CS_MAX_UNREAD) {
        return peer_is_dead(&ledger->peer) ? cs_peer_fail_lost() : cs_peer_fail_stalled();
    }
    size_t first = first_slot(ledger->sent);
    cushare_status status = CUSHARE_OK;
    for (size_t i = 0; status == CUSHARE_OK && i < count; i++) {
        slot *place = &ledger->out->slots[first + i];
        if (ledger->peer.takes_pushes) {
            status = give(&ledger->peer, handles[i], place);
        } else {
            slot copy = {0};
            status = give(&ledger->peer, handles[i], &copy);
            ledger->offers[first + i] = copy.value;
            InterlockedExchange(&place->value, copy.value);
        }
    }
    /* Either the peer's last sweep sees these slots, or this sees that it has closed. */
    cs_memory_barrier();
    if (status == CUSHARE_OK && cs_load32(&ledger->out->closed)) {
        status = cs_peer_fail_lost();
    }
    if (status != CUSHARE_OK) {
        cs_ledger_settle(ledger, false);
    }
    return status;
}

void cs_ledger_settle(cs_ledger *ledger, bool written) {
    if (written) {
        ledger->sent++;
    } else {
        withdraw(ledger, first_slot(ledger->sent), CS_MAX_MESSAGE_HANDLES);
    }
}

cushare_status cs_ledger_receive(cs_ledger *ledger, cs_handle *handles, size_t count) {
    if (!ledger->page) {
        return count == 0 ? CUSHARE_OK : cs_peer_fail_lost();
    }
    for (size_t i = 0; i < count; i++) {
        cushare_status status = take(ledger, first_slot(ledger->received) + i, &handles[i]);
        if (status != CUSHARE_OK) {
            while (i > 0) {
                cs_os_handle_close(&handles[--i]);
            }
            return status;
        }
    }
    cs_store32(&ledger->in->received, ++ledger->received);
    return CUSHARE_OK;
}

static bool peer_may_yet_pull(cs_ledger *ledger) {
    bool offering = false;
    for (size_t i = 0; !offering && i < SLOTS; i++) {
        offering = is_filled(&ledger->out->slots[i]);
    }
    return offering && !cs_load32(&ledger->out->closed) && !peer_is_dead(&ledger->peer);
}

static void CALLBACK linger(PTP_CALLBACK_INSTANCE instance, void *argument, PTP_TIMER timer) {
    cs_ledger *ledger = argument;
    if (++ledger->lingering < LINGER_STEPS && peer_may_yet_pull(ledger)) {
        FILETIME due = cs_win_from_now(LINGER_STEP_MS);
        SetThreadpoolTimer(timer, &due, 0, 0);
        return;
    }
    FreeLibraryWhenCallbackReturns(instance, ledger->module);
    CloseThreadpoolTimer(timer);
    withdraw(ledger, 0, SLOTS);
    destroy(ledger);
}

void cs_ledger_close(cs_ledger *ledger, bool peer_closed_pipe) {
    if (!ledger->page) {
        destroy(ledger);
        return;
    }
    cs_store32(&ledger->in->closed, 1);
    cs_memory_barrier();
    /* Offers that were not pulled are the sender's to close. */
    bool ours = ledger->peer.may_push && cs_load32(&ledger->in->pushed);
    for (size_t i = 0; ours && i < SLOTS; i++) {
        LONG value = empty_slot(&ledger->in->slots[i]);
        if (value > 0) {
            CloseHandle(as_handle(value));
        }
    }
    if (!ledger->peer.takes_pushes) {
        PTP_TIMER timer = !peer_closed_pipe && peer_may_yet_pull(ledger)
                              ? CreateThreadpoolTimer(linger, ledger, cs_win_pool())
                              : NULL;
        if (timer) {
            FILETIME due = cs_win_from_now(LINGER_STEP_MS);
            ledger->module = cs_win_hold_module();
            SetThreadpoolTimer(timer, &due, 0, 0);
            return;
        }
        withdraw(ledger, 0, SLOTS);
    } else if (peer_closed_pipe && !cs_load64(&ledger->page->joined)) {
        /* The server never learnt of what was pushed into it. */
        withdraw(ledger, 0, SLOTS);
        close_in_peer(&ledger->peer, ledger->section.value);
    }
    destroy(ledger);
}
