/* Peers that break the protocol. Each is a mock, on an address that the case itself serves. */
#include "bystanders.h"
#include "scenario.h"
#include "suite.h"

#include "session/server.h"
#include "wire/pages.h"

#include <cjson/cJSON.h>

typedef struct mock {
    cs_os_link *link;
    bool has_ended;
    char heard[CS_MAX_MESSAGE_BYTES + 1]; /* the last message */
} mock;

static cs_os_loop *loop;

static void on_message(void *argument, const char *bytes, size_t length, const cs_handle *handles,
                       size_t handle_count) {
    mock *self = argument;
    memcpy(self->heard, bytes, length);
    self->heard[length] = '\0';
    for (size_t i = 0; i < handle_count; i++) {
        cs_os_handle_close(&(cs_handle){handles[i]});
    }
}

static void on_end(void *argument, cushare_status why) {
    (void)why;
    ((mock *)argument)->has_ended = true;
}

static cs_os_link *connect_to(const char *address) {
    static const cs_os_namespace name_space = {NULL, NULL};
    cs_os_link *link = NULL;
    cushare_status status;
    EVENTUALLY((status = cs_os_connect(&name_space, address, &link)) != CUSHARE_TIMEOUT);
    CHECK_OK(status);
    return link;
}

static void start_listening(mock *self, cs_os_link *link) {
    static const cs_os_link_events events = {on_message, on_end};
    *self = (mock){link};
    CHECK_OK(cs_os_link_start(link, loop, &events, self));
}

static void listen_once(void) {
    cs_os_loop_turn(loop, 0);
}

static void hang_up(mock *self) {
    cs_os_link_close(self->link);
    listen_once();
}

/* Gives what the owner said last. */
static const char *expect_cut(cs_os_link *link) {
    static mock self;
    start_listening(&self, link);
    EVENTUALLY((listen_once(), self.has_ended));
    hang_up(&self);
    return self.heard;
}

static cushare_status say(cs_os_link *link, const char *text) {
    return cs_os_link_send(link, text, strlen(text), NULL, 0);
}

static const char *channel_address(void) {
    static char address[CS_ADDRESS_BYTES];
    cs_address_of_name(test_name(), address);
    return address;
}

/* The first message of a reader, in order unless the page is too small or no doorbell at all. */
static cs_os_link *attach(uint64_t page_bytes, bool has_doorbell) {
    char text[256];
    cs_handle handles[2];
    CHECK_OK(cs_os_memory_create(page_bytes, 0, &handles[0]));
    CHECK_OK(has_doorbell ? cs_os_doorbell_create(&handles[1])
                          : cs_os_memory_create(1, 0, &handles[1]));
    cs_format(text, sizeof text,
              "{\"v\":\"2\",\"type\":\"attach\",\"name\":\"%s\",\"is_lossless\":\"1\","
              "\"max_held\":\"1\",\"page\":\"0\",\"doorbell\":\"1\"}",
              test_name());
    cs_os_link *link = connect_to(channel_address());
    CHECK_OK(cs_os_link_send(link, text, strlen(text), handles, CS_COUNT(handles)));
    cs_os_handle_close(&handles[0]);
    cs_os_handle_close(&handles[1]);
    return link;
}

static cs_os_link *attach_properly(void) {
    return attach(sizeof(cs_reader_page), true);
}

static void close_loop(void) {
    cs_os_loop_close(loop);
}

static bystanders set_scene(void) {
    bystanders pair = bystanders_open(NULL);
    CHECK_OK(cs_os_loop_open(&loop));
    test_at_end(close_loop);
    return pair;
}

static const char older_protocol[] = "{\"v\":\"1\",\"type\":\"attach\"}";
static const char newer_protocol[] = "{\"v\":\"3\",\"type\":\"attach\"}";

static const char *const nonsense[] = {
    "GET / HTTP/1.1\r\n\r\n",
    "\xff\xfe\x1b[2J",
    "{}",
    "[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[",
    "{\"v\":2,\"type\":\"attach\"}",
    "{\"v\":\"2\",\"type\":{\"nested\":\"1\"}}",
    "{\"v\":\"2\",\"type\":\"\xc3\"}",
    "{\"v\":\"99999999999999999999999\",\"type\":\"attach\"}",
    "{\"v\":\"2\",\"type\":\"ready\",\"first\":\"0\"}",
    "{\"v\":\"2\",\"type\":\"redeem\",\"ticket\":\"cushare1-\"}",
    older_protocol,
    newer_protocol,
};

/* What the error must say of a message of another version, or NULL for any other. */
static const char *version_words(const char *text) {
    return text == older_protocol   ? "protocols 1 and 2"
           : text == newer_protocol ? "protocols 2 and 3"
                                    : NULL;
}

static void nonsense_from_guests(void) {
    bystanders pair = set_scene();
    char name[96];
    char addresses[3][CS_ADDRESS_BYTES];
    cushare_buffer *buffer = NULL;
    cs_format(name, sizeof name, "%s-other", test_name());
    CHECK_OK(cushare_buffer_create(pair.owner->context, 64, NULL, &buffer));
    CHECK_OK(cushare_buffer_share(buffer, name));
    CHECK_OK(cushare_keeper_start(pair.owner->context, name));
    cs_address_of_name(test_name(), addresses[0]);
    cs_address_of_name(name, addresses[1]);
    cs_address_of_directory(cs_hash(name, strlen(name)), addresses[2]);
    test_resources before = test_count_resources();
    for (size_t i = 0; i < CS_COUNT(nonsense) * CS_COUNT(addresses); i++) {
        const char *text = nonsense[i / CS_COUNT(addresses)];
        cs_os_link *link = connect_to(addresses[i % CS_COUNT(addresses)]);
        CHECK_OK(say(link, text));
        CHECK_TEXT(expect_cut(link), version_words(text) ? version_words(text) : "error");
        bystanders_check(&pair);
    }
    CHECK_FLAT(before);
    cushare_buffer_close(buffer);
    bystanders_close(&pair);
}

static void nonsense_in_the_handshake(void) {
    static const char *const replies[] = {
        "{\"v\":\"2\",\"type\":\"imported\",\"choice.segment\":\"1\",\"choice.transport\":\"3\"}",
        "{\"v\":\"2\",\"type\":\"imported\",\"choice.segment\":\"1\",\"echo\":\"zz\"}",
        "{\"v\":\"2\",\"type\":\"need_mirror\",\"has_kind_failed\":\"2\"}",
        "{\"v\":\"2\",\"type\":\"retired\",\"segment\":\"-1\"}",
        older_protocol,
        newer_protocol,
    };
    bystanders pair = set_scene();
    test_resources before = test_count_resources();
    CHECK_TEXT(expect_cut(attach(1, true)), "error");
    CHECK_TEXT(expect_cut(attach(sizeof(cs_reader_page), false)), "doorbell");
    for (size_t i = 0; i < CS_COUNT(replies); i++) {
        cs_os_link *link = attach_properly();
        CHECK_OK(say(link, replies[i]));
        expect_cut(link);
        bystanders_check(&pair);
    }
    CHECK_FLAT(before);
    bystanders_close(&pair);
}

/* It asks again and again, and reads no answer. */
static void flood_with(bystanders *pair, cs_os_link *link, const char *text) {
    cushare_status status = CUSHARE_OK;
    for (uint64_t deadline = cs_deadline(PATIENT_MS); status != CUSHARE_PEER_LOST;) {
        CHECK(cushare_now_ns() < deadline);
        for (int i = 0; i < 500 && (status = say(link, text)) == CUSHARE_OK; i++) {
        }
        bystanders_check(pair);
    }
    expect_cut(link);
}

static void floods(void) {
    bystanders pair = set_scene();
    test_resources before = test_count_resources();
    flood_with(&pair, connect_to(channel_address()), "{\"v\":\"2\",\"type\":\"describe\"}");
    flood_with(&pair, attach_properly(), "{\"v\":\"2\",\"type\":\"ping\"}");
    CHECK_FLAT(before);
    bystanders_close(&pair);
}

static void check_newcomer_is_served(bystanders *pair) {
    cushare_reader_close(pair->reader);
    CHECK_OK(
        cushare_reader_open(pair->guest->context, test_name(), NULL, PATIENT_MS, &pair->reader));
    bystanders_check(pair);
}

static void silence(void) {
    static cs_os_link *links[2 * CUSHARE_MAX_READERS + 1];
    os_limit_descriptors(4 * CS_COUNT(links));
    bystanders pair = set_scene();
    test_resources before = test_count_resources();
    cs_os_link *half_joined = attach_properly();
    for (size_t i = 0; i < CS_COUNT(links); i++) {
        links[i] = connect_to(channel_address());
    }
    expect_cut(links[0]);
    check_newcomer_is_served(&pair);
    for (size_t i = 1; i < CS_COUNT(links) - 1; i++) {
        cs_os_link_close(links[i]);
    }
    /* This one goes for its silence alone, after ten seconds. */
    expect_cut(links[CS_COUNT(links) - 1]);
    cs_os_link_close(half_joined);
    EVENTUALLY(test_count_resources().handles <= before.handles);
    bystanders_close(&pair);
}

static void scribble(void *page, size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof(uint32_t); i++) {
        uint64_t bound = random_below(2) ? 4 : UINT32_MAX;
        cs_store32((uint32_t *)page + i, (uint32_t)random_below(bound));
    }
}

/* Its claims look like those of a slow reader, so the writer may have to evict it. */
static void reader_scribbles_once(bystanders *pair, cushare_delivery delivery) {
    cushare_reader_options options = {sizeof options, delivery};
    cushare_connection connection = {sizeof connection};
    cushare_reader *reader = NULL;
    cushare_frame *frame = NULL;
    CHECK_OK(cushare_reader_open(pair->guest->context, test_name(), &options, PATIENT_MS, &reader));
    CHECK_OK(cushare_reader_get_connection(reader, &connection));
    CHECK_OK(send_pattern(pair->owner, pair->writer, ++pair->sent, PATIENT_MS));
    receive_pattern(pair->guest, pair->reader, pair->sent);
    CHECK_OK(cushare_reader_receive(reader, pair->guest->stream, PATIENT_MS, &frame));

    cs_reader_page *page = seam_last_reader_page();
    cs_reader_page intact = *page;
    scribble(page, sizeof *page);
    cushare_status status = CUSHARE_OK;
    for (int i = 0; i < 20 && status == CUSHARE_OK; i++) {
        status = send_pattern(pair->owner, pair->writer, pair->sent + 1, BRIEF_MS);
        if (status == CUSHARE_OK) {
            receive_pattern(pair->guest, pair->reader, ++pair->sent);
        }
    }
    CHECK(status == CUSHARE_OK || status == CUSHARE_TIMEOUT || status == CUSHARE_PEER_FAULT);
    CHECK_OK(cushare_writer_evict(pair->writer, connection.id));
    bystanders_check(pair);
    *page = intact;
    CHECK_OK(cushare_frame_release(frame, pair->guest->stream));
    cushare_reader_close(reader);
}

static void reader_scribbles(void) {
    bystanders pair = bystanders_open(NULL);
    seed_random();
    for (int round = 0; round < 12; round++) {
        reader_scribbles_once(&pair, round % 2 ? CUSHARE_DELIVERY_LATEST : CUSHARE_DELIVERY_ALL);
    }
    bystanders_close(&pair);
}

static cushare_status answer_badly(void *text, cs_link *link, cs_message *message) {
    (void)message;
    (void)cs_link_send(link, &(cs_message){.json = cJSON_CreateRaw(text)});
    return CUSHARE_OK;
}

static void nonsense_from_owners(void) {
    /* In a directory, so that the list asks nobody else. */
    cushare_context_options options = {.directory = test_directory()};
    bystanders pair = bystanders_open(&options);
    cushare_context *guest = pair.guest->context;
    /* A context's first buffer call makes a handle that it keeps. */
    CHECK_FAILS(cushare_buffer_open(guest, "mock", NULL, 0, &(cushare_buffer *){NULL}),
                CUSHARE_NOT_FOUND, "");
    test_resources before = test_count_resources();
    for (size_t i = 0; i < CS_COUNT(nonsense); i++) {
        const char *words = version_words(nonsense[i]) ? version_words(nonsense[i]) : "";
        cs_server *server = NULL;
        cushare_reader *reader = NULL;
        cushare_buffer *buffer = NULL;
        char *list = NULL;
        CHECK_OK(cs_server_open_name(pair.owner->context, "mock", answer_badly, (void *)nonsense[i],
                                     &server));
        CHECK_FAILS(cushare_reader_open(guest, "mock", NULL, PATIENT_MS, &reader), CUSHARE_PROTOCOL,
                    words);
        CHECK_FAILS(cushare_buffer_open(guest, "mock", NULL, PATIENT_MS, &buffer), CUSHARE_PROTOCOL,
                    words);
        CHECK_OK(cushare_list(guest, PATIENT_MS, &list));
        CHECK_TEXT(list, words[0] ? "\"unanswered\":0" : "\"unanswered\":1");
        CHECK(!words[0] != !strstr(list, "\"other_versions\":[]"));
        CHECK_TEXT(list, test_name());
        cushare_free(list);
        cs_server_close(&server);
        bystanders_check(&pair);
    }
    CHECK_FLAT(before);
    bystanders_close(&pair);
}

const test_case hostile_cases[] = {
    {"hostile/nonsense-from-guests", nonsense_from_guests, ON_HOST},
    {"hostile/nonsense-in-the-handshake", nonsense_in_the_handshake, ON_HOST | ON_VMM},
    {"hostile/nonsense-from-owners", nonsense_from_owners, ON_HOST},
    {"hostile/floods", floods, ON_HOST},
    {"hostile/silence", silence, ON_HOST},
    {"hostile/reader-scribbles", reader_scribbles, ON_HOST | ON_STAGED},
    {NULL},
};
