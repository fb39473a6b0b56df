#include "bench/pair.h"

#include "shared/os.h"
#include "shared/child.h"
#include "shared/json.h"

#include <stdlib.h>

/* Two notes, since a side can be one exchange ahead of its peer. */
typedef struct bench_mailbox {
    uint32_t exchanges;
    uint32_t padding;
    bench_note notes[2];
    char rest_of_line[BENCH_LINE_BYTES - 8 - 2 * sizeof(bench_note)];
} bench_mailbox;

static const cs_os_namespace own_namespace = {NULL, NULL};
static uint32_t spins_before_yield = 1;

void bench_say(const char *key, const char *text) {
    cJSON *message = cJSON_CreateObject();
    tool_json_set_text(message, key, text);
    tool_parent_send(message);
}

_Noreturn void bench_die(const char *format, ...) {
    char reason[TOOL_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    cs_format_list(reason, sizeof reason, format, arguments);
    va_end(arguments);
    bench_say("error", reason);
    _Exit(EXIT_FAILURE);
}

void bench_must(cushare_status status) {
    if (status != CUSHARE_OK) {
        bench_die("%s: %s", cushare_status_name(status), cushare_last_error());
    }
}

void *bench_allocate(size_t bytes) {
    void *memory = calloc(1, bytes);
    if (memory == NULL) {
        bench_must(tool_fail_memory());
    }
    return memory;
}

uint32_t bench_await(const uint32_t *counter, uint32_t target) {
    for (uint32_t spins = 1;; spins++) {
        uint32_t value = cs_load32(counter);
        if ((int32_t)(value - target) >= 0) {
            return value;
        }
        if ((spins & (spins_before_yield - 1)) == 0) {
            cs_os_thread_yield();
        } else {
            cs_pause();
        }
    }
}

bench_note bench_exchange(bench_pair *pair, uint64_t value, uint64_t extra) {
    bench_mailbox *mine = &pair->mailboxes[pair->is_writer];
    bench_mailbox *theirs = &pair->mailboxes[!pair->is_writer];
    uint32_t round = (uint32_t)++pair->exchanges;
    mine->notes[round % 2] = (bench_note){value, extra};
    cs_store32(&mine->exchanges, round);
    bench_await(&theirs->exchanges, round);
    return theirs->notes[round % 2];
}

void bench_meet(bench_pair *pair) {
    bench_exchange(pair, 0, 0);
}

uint64_t bench_writers_value(bench_pair *pair, uint64_t value) {
    uint64_t theirs = bench_exchange(pair, value, 0).value;
    return pair->is_writer ? value : theirs;
}

uint64_t bench_larger_value(bench_pair *pair, uint64_t value) {
    return cs_max(value, bench_exchange(pair, value, 0).value);
}

void bench_pass_handle(bench_pair *pair, cs_handle *handle) {
    if (pair->is_writer) {
        bench_must(cs_os_link_send(pair->link, "h", 1, handle, 1));
    } else {
        while (pair->arrived == CS_NO_HANDLE) {
            cs_os_loop_turn(pair->loop, CS_NEVER);
        }
        *handle = pair->arrived;
        pair->arrived = CS_NO_HANDLE;
    }
    /* On Windows the sender's loop has a part in the delivery. */
    cs_os_loop_turn(pair->loop, 0);
    if (pair->mailboxes != NULL) {
        bench_meet(pair);
    }
}

void *bench_share_memory(bench_pair *pair, uint64_t bytes) {
    cs_handle memory = CS_NO_HANDLE;
    void *address = NULL;
    if (pair->is_writer) {
        bench_must(cs_os_memory_create(bytes, 0, &memory));
    }
    bench_pass_handle(pair, &memory);
    bench_must(cs_os_memory_map(memory, bytes, CS_MEMORY_POPULATE, &address));
    cs_os_handle_close(&memory);
    return address;
}

static void on_message(void *argument, const char *bytes, size_t length, const cs_handle *handles,
                       size_t handle_count) {
    (void)bytes;
    (void)length;
    if (handle_count == 1) {
        ((bench_pair *)argument)->arrived = handles[0];
    }
}

static void on_ended(void *argument, cushare_status why) {
    (void)argument;
    bench_must(why);
}

static void on_accepted(void *argument, cs_os_link *link) {
    ((bench_pair *)argument)->link = link;
}

static void accept_reader(bench_pair *pair) {
    cs_os_listener *listener = NULL;
    bench_must(cs_os_listen(&own_namespace, pair->address, NULL, &listener));
    bench_must(cs_os_listener_start(listener, pair->loop, on_accepted, pair));
    while (pair->link == NULL) {
        cs_os_loop_turn(pair->loop, CS_NEVER);
    }
    cs_os_listener_close(listener);
}

static void connect_to_writer(bench_pair *pair) {
    cushare_status status;
    while ((status = cs_os_connect(&own_namespace, pair->address, &pair->link)) ==
               CUSHARE_NOT_FOUND ||
           status == CUSHARE_TIMEOUT) {
        uv_sleep(2);
    }
    bench_must(status);
}

void bench_pair_open(bench_pair *pair, bool is_writer, const char *address) {
    static const cs_os_link_events events = {on_message, on_ended};
    /* A yield would slow a baseline, so it comes early only where the two may share a core. */
    unsigned cores = tool_count_cores();
    spins_before_yield = cores >= 4 ? 1U << 17 : cores >= 2 ? 1U << 10 : 1;

    *pair = (bench_pair){.is_writer = is_writer, .address = address, .arrived = CS_NO_HANDLE};
    bench_must(cs_os_loop_open(&pair->loop));
    if (is_writer) {
        accept_reader(pair);
    } else {
        connect_to_writer(pair);
    }
    bench_must(cs_os_link_start(pair->link, pair->loop, &events, pair));
    pair->mailboxes = bench_share_memory(pair, 2 * sizeof(bench_mailbox));
    bench_meet(pair);
}

void bench_pair_close(bench_pair *pair) {
    bench_meet(pair);
    cs_os_memory_unmap(pair->mailboxes, 2 * sizeof(bench_mailbox));
    cs_os_link_close(pair->link);
    cs_os_loop_close(pair->loop);
}
