#include "actor.h"

#include "cuda/driver.h"

#include <inttypes.h>
#include <stdlib.h>

actor me;

void leave(int64_t unused) {
    for (size_t i = 0; i < MAX_HELD; i++) {
        if (me.held[i]) {
            (void)cushare_frame_release(me.held[i], me.stream);
        }
    }
    close_reader(unused);
    close_client(unused);
    close_buffer(unused);
    (void)cushare_writer_close(me.writer);
    cushare_context_close(me.context);
    if (me.end) {
        me.end->context = NULL;
    }
    actor blank = {0};
    memcpy(blank.ticket, me.ticket, sizeof blank.ticket);
    me = blank;
}

static void leave_at_end(void) {
    leave(0);
}

void become_with(int64_t device, const cushare_context_options *options) {
    CHECK(!me.end);
    me.end = test_end_open((int)device, options);
    me.context = me.end->context;
    me.stream = me.end->stream;
    test_at_end(leave_at_end);
}

void become(int64_t device) {
    become_with(device, NULL);
}

void become_in_directory(int64_t device) {
    become_with(device, &SIZED(cushare_context_options, .directory = test_directory()));
}

/* A command travels as its distance from obey(), as the harness's bodies do. */
void obey(void) {
    if (test_argument() != NOWHERE) {
        become(test_argument());
    }
    for (const char *line = HEAR(PARENT); *line; line = HEAR(PARENT)) {
        char *rest = NULL;
        intptr_t address = (intptr_t)obey + (intptr_t)strtoll(line, &rest, 10);
        int64_t argument = strtoll(rest, &rest, 10);
        cs_text_copy(me.ticket, sizeof me.ticket, rest + 1);
        ((command)address)(argument);
        test_tell(PARENT, me.ticket);
    }
}

test_peer *start(int device) {
    return test_start(obey, device);
}

test_peer *start_in_directory(int device) {
    test_peer *peer = start(NOWHERE);
    ASK(peer, become_in_directory, device);
    return peer;
}

void begin(test_peer *peer, command what, int64_t argument) {
    char line[64 + CUSHARE_TICKET_BYTES];
    cs_format(line, sizeof line, "%" PRId64 " %" PRId64 " %s",
              (int64_t)((intptr_t)what - (intptr_t)obey), argument, me.ticket);
    test_tell(peer, line);
}

void complete(const char *where, test_peer *peer) {
    cs_text_copy(me.ticket, sizeof me.ticket, test_hear(where, peer));
}

void allow(int64_t transports) {
    me.transports = (uint32_t)transports;
}

void gate(int64_t closed) {
    if (closed) {
        test_gate_close(me.stream);
    } else {
        test_gate_open();
    }
}

void check_cuda_not_loaded(int64_t unused) {
    (void)unused;
    CHECK(!cs_driver_is_present());
}

cushare_connection connection(void) {
    cushare_connection found = EMPTY(cushare_connection);
    if (me.reader) {
        CHECK_OK(cushare_reader_get_connection(me.reader, &found));
    } else {
        CHECK_OK(cushare_buffer_get_connection(me.buffer, &found));
    }
    return found;
}

void check_transport(int64_t transport) {
    cushare_connection found = connection();
    if (found.transport != transport) {
        test_fail(TEST_HERE, "expected %s: %s",
                  cushare_transport_name((cushare_transport)transport), found.summary);
    }
}

int64_t time_for(int64_t status) {
    return status == CUSHARE_TIMEOUT ? BRIEF_MS : PATIENT_MS;
}

bool is_ready(cushare_waitable *waitable, int64_t timeout_ms) {
    size_t index = SIZE_MAX;
    cushare_status status = cushare_wait_any(&waitable, 1, timeout_ms, &index);
    CHECK(status == CUSHARE_TIMEOUT || (status == CUSHARE_OK && index == 0));
    return status == CUSHARE_OK;
}
