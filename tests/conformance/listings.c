/* What cushare_list() and connections say of each peer. Other tests' stopped processes would hold a
 * listing up, so these meet in a directory. */
#include "suite.h"

#include "base/report.h"
#include "wire/listing.h"

#include <cjson/cJSON.h>

static cJSON *last_listing;

uint64_t number_in(const cJSON *object, const char *key) {
    CHECK(cJSON_IsNumber(cJSON_GetObjectItem(object, key)));
    return (uint64_t)cJSON_GetObjectItem(object, key)->valuedouble;
}

const char *text_in(const cJSON *object, const char *key) {
    CHECK(cJSON_IsString(cJSON_GetObjectItem(object, key)));
    return cJSON_GetObjectItem(object, key)->valuestring;
}

const cJSON *listed(const char *list) {
    char *text = NULL;
    cJSON_Delete(last_listing);
    CHECK_OK(cushare_list(me.context, strcmp(list, "unreachable") == 0 ? 0 : PATIENT_MS, &text));
    last_listing = cJSON_Parse(text);
    cushare_free(text);
    const cJSON *entry;
    cJSON_ArrayForEach(entry, cJSON_GetObjectItem(last_listing, list)) {
        if (strcmp(text_in(entry, "name"), test_name()) == 0) {
            return entry;
        }
    }
    return NULL;
}

static const cJSON *peers_listed(void) {
    return cJSON_GetObjectItem(listed("entries"), "peers");
}

const cJSON *listed_peer(const test_peer *process) {
    const cJSON *peers = peers_listed();
    const cJSON *peer;
    cJSON_ArrayForEach(peer, peers) {
        if (number_in(peer, "pid") == (uint64_t)test_pid(process)) {
            return peer;
        }
    }
    return NULL;
}

static void check_own_connection(int64_t lag) {
    cushare_connection own = connection();
    CHECK_TEXT(own.peer_program, "conformance|qemu");
    CHECK_EQUAL(own.lag, lag);
    CHECK(own.held == 1 && own.held_ms > 0 && own.stalled_ms == 0);
}

static void readers_are_described(void) {
    test_peer *all = start_in_directory(GUEST);
    test_peer *latest = start_in_directory(GUEST);
    become_in_directory(OWNER);
    create_writer(8);
    ASK(all, open_reader, READ_ALL);
    ASK(latest, open_reader, READ_LATEST);
    put(3);
    uint64_t began = cushare_now_ns();
    ASK(all, hold, 0);
    ASK(all, check_own_connection, 2);
    EVENTUALLY(writer_connection(0).held_ms >= BRIEF_MS);
    cushare_connection first = writer_connection(0);
    CHECK(first.held_ms <= (cushare_now_ns() - began) / CS_MILLISECOND);
    CHECK(first.lag == 2 && first.held == 1 && first.delivery == CUSHARE_DELIVERY_ALL);
    CHECK_EQUAL(writer_connection(1).delivery, CUSHARE_DELIVERY_LATEST);

    const cJSON *peer = listed_peer(all);
    CHECK_TEXT(text_in(peer, "program"), first.peer_program);
    CHECK_TEXT(text_in(peer, "transport"), cushare_transport_name(first.transport));
    CHECK(number_in(peer, "id") == first.id && number_in(peer, "lag") == 2);
    CHECK(number_in(peer, "held") == 1 && number_in(peer, "held_ms") >= BRIEF_MS);
    peer = listed_peer(latest);
    CHECK_TEXT(text_in(peer, "delivery"), "latest");
    CHECK(number_in(peer, "lag") == 3 && number_in(peer, "held_ms") == 0);

    /* The ring; and on `staged` its mirror, and each reader's own copy. */
    uint64_t ring = writer_info().memory_bytes;
    CHECK_EQUAL(first.memory_bytes, test_on(ON_STAGED) ? ring : 0);
    CHECK_EQUAL(number_in(listed("entries"), "memory_bytes") - 2 * first.memory_bytes,
                ring * (test_on(ON_STAGED | ON_DEVICE_TO_HOST) ? 2 : 1));
    ASK(all, let_go, 0);
    EVENTUALLY(writer_connection(0).held_ms == 0);
    DISMISS(all);
    DISMISS(latest);
}

static void many_readers_are_all_listed(void) {
    enum { COUNT = 2 * CS_MOST_LISTED_PEERS + 1 };
    cushare_reader *readers[COUNT];
    become_in_directory(OWNER);
    create_writer(0);
    for (size_t i = 0; i < COUNT; i++) {
        CHECK_OK(cushare_reader_open(me.context, test_name(), NULL, PATIENT_MS, &readers[i]));
    }
    const cJSON *peers = peers_listed();
    CHECK_EQUAL(cJSON_GetArraySize(peers), COUNT);
    for (int i = 0; i < COUNT; i++) {
        CHECK_EQUAL(number_in(cJSON_GetArrayItem(peers, i), "id"), i + 1);
        cushare_reader_close(readers[i]);
    }
}

static void send_request(int64_t bytes) {
    uint64_t request = 0;
    CHECK_OK(cushare_client_open(me.context, test_name(), NULL, PATIENT_MS, &me.client));
    CHECK_OK(cushare_client_send(me.client, test_allocate(me.end, bytes), bytes, NULL, me.stream,
                                 PATIENT_MS, &request));
}

static void a_servers_memory_counts_its_replies(void) {
    test_peer *client = start_in_directory(GUEST);
    become_in_directory(OWNER);
    CHECK_OK(cushare_reader_create(
        me.context, test_name(), &SIZED(cushare_reader_options, .serves_requests = 1), &me.reader));
    ASK(client, send_request, CS_MIB);
    CHECK_EQUAL(number_in(listed_peer(client), "lag"), 1);
    CHECK(number_in(listed_peer(client), "stalled_ms") > 0);
    CHECK_OK(cushare_reader_receive(me.reader, me.stream, PATIENT_MS, &me.held[0]));
    const cJSON *peer = listed_peer(client);
    uint64_t before = number_in(peer, "memory_bytes");
    CHECK(before >= CS_MIB && number_in(peer, "held") == 1);
    CHECK_TEXT(text_in(peer, "role"), "client");
    CHECK_OK(cushare_frame_reply(me.held[0], test_allocate(me.end, 8 * CS_MIB), 8 * CS_MIB, NULL,
                                 me.stream));
    CHECK(number_in(listed("entries"), "memory_bytes") >= 9 * CS_MIB);
    CHECK_FAILS(cushare_evict(me.context, test_name(), test_pid(client), 0, PATIENT_MS),
                CUSHARE_INVALID_STATE, "a server");
    DISMISS(client);
}

static void holders_are_described(void) {
    test_peer *holder = start_in_directory(GUEST);
    become_in_directory(OWNER);
    create_buffer(test_argument());
    share_name(0);
    ASK(holder, open_name, 0);
    if (test_argument() == CUSHARE_BUFFER_COHERENT) {
        CHECK_TEXT(text_in(listed_peer(holder), "role"), "holder");
        CHECK_FAILS(cushare_evict(me.context, test_name(), test_pid(holder), 0, PATIENT_MS),
                    CUSHARE_INVALID_STATE, "coherent");
    } else {
        write_versions(1);
        ASK(holder, read_version, 1);
        write_versions(2);
        CHECK_EQUAL(number_in(listed_peer(holder), "lag"), 2);
        ASK(holder, begin_read, 3);
        ASK(holder, check_own_connection, 0);
        CHECK(number_in(listed_peer(holder), "held_ms") > 0);
        CHECK_EQUAL(number_in(listed_peer(holder), "memory_bytes"),
                    test_on(ON_STAGED) ? BUFFER_BYTES : 0);
    }
    CHECK_TEXT(text_in(listed_peer(holder), "program"), "conformance|qemu");
    CHECK_EQUAL(number_in(listed("entries"), "readers"), 1);
    DISMISS(holder);
}

static void a_stopped_owner_is_listed(void) {
    test_peer *owner = start_in_directory(OWNER);
    become_in_directory(GUEST);
    ASK(owner, create_writer, 0);
    test_stop(owner);
    const cJSON *entry = listed("unreachable");
    CHECK_EQUAL(number_in(entry, "pid"), test_pid(owner));
    CHECK_TEXT(text_in(entry, "state"), "unresponsive");
    test_resume(owner);
    CHECK_EQUAL(number_in(listed("entries"), "pid"), test_pid(owner));
    DISMISS(owner);
}

static void times_are_in_utc(void) {
    CHECK_TEXT(cs_time_text(0).text, "1970-01-01T00:00:00.000Z");
    CHECK_TEXT(cs_time_text(UINT64_C(951868799999)).text, "2000-02-29T23:59:59.999Z");
    CHECK_TEXT(cs_time_text(UINT64_C(1798761599250)).text, "2026-12-31T23:59:59.250Z");
    CHECK_TEXT(cs_time_text(UINT64_C(4107542400000)).text, "2100-03-01T00:00:00.000Z");
}

const test_case listing_cases[] = {
    {"listing/readers", readers_are_described, ON_VMM | ON_STAGED | ON_HOST | ON_DEVICE_TO_HOST},
    {"listing/many-readers", many_readers_are_all_listed, ON_HOST},
    {"listing/server", a_servers_memory_counts_its_replies, ON_VMM | ON_HOST},
    {"listing/holders", holders_are_described, ON_VMM | ON_STAGED | ON_HOST},
    {"listing/coherent-holders", holders_are_described, ON_VMM | ON_HOST, 0,
     CUSHARE_BUFFER_COHERENT},
    {"listing/stopped-owner", a_stopped_owner_is_listed, ON_HOST},
    {"listing/log-times", times_are_in_utc, ON_HOST},
    {NULL},
};
