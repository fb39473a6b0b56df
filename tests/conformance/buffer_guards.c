/* Guards of the buffers that only a broken link, a wrong message, a scribbled page or an unlucky
 * order reaches. To bring those about, these cases go behind the public API. */
#include "contract.h"
#include "relay.h"

#include "directory/directory.h"

/* == Links that have a fault == */

static cs_versions *my_versions(void) {
    return me.buffer->range->versions;
}

static cushare_status link_status(void) {
    cs_sharing_lock(me.buffer->sharing);
    cushare_status status = cs_remote_status(me.buffer->range->held.source);
    cs_sharing_unlock(me.buffer->sharing);
    return status;
}

/* The other side answers with an error, and both then count the link as faulty. */
static void talk_nonsense(void) {
    cs_message message;
    cs_message_begin(&message, "nonsense");
    cs_sharing_lock(me.buffer->sharing);
    CHECK(cs_remote_reply(me.buffer->range->held.source, 0, &message));
    cs_sharing_unlock(me.buffer->sharing);
    EVENTUALLY(link_status() == CUSHARE_PROTOCOL);
}

static void expect_write(int64_t status) {
    CHECK_FAILS(
        cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_WRITE, 0, me.stream, time_for(status)),
        (cushare_status)status, "");
}

static void expect_holders(int64_t count) {
    EVENTUALLY(buffer_info().holders == count);
}

static void a_faulty_link_keeps_its_read(void) {
    test_peer *creator = open_from_peer(0);
    ASK(creator, write_versions, 1);
    begin_read(1);
    talk_nonsense();
    ASK(creator, expect_write, CUSHARE_TIMEOUT);
    peek(1);
    end_access(0);
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 0, me.stream, PATIENT_MS),
                CUSHARE_PROTOCOL, "type");
    ASK(creator, write_versions, 1);
    DISMISS(creator);
}

/* The read that began over the old link stays protected until it ends. */
static void a_broken_buffer_opens_anew(void) {
    test_peer *creator = open_from_peer(0);
    cushare_buffer *broken = me.buffer;
    ASK(creator, write_versions, 1);
    begin_read(1);
    talk_nonsense();
    open_name(0);
    read_version(1);
    ASK(creator, expect_write, CUSHARE_TIMEOUT);
    CHECK_OK(cushare_buffer_release(broken, me.stream));
    cushare_buffer_close(broken);
    ASK(creator, expect_holders, 1);
    ASK(creator, write_versions, 1);
    read_version(2);
    DISMISS(creator);
}

static void drop_holder(cs_remote *holder, void *range) {
    cs_home_remove(range, holder, 0, false);
}

/* What the home does when a holder's link ends although the holder lives. */
static void drop_holders(int64_t unused) {
    (void)unused;
    cs_sharing_lock(me.buffer->sharing);
    cs_remotes_visit(me.buffer->sharing, drop_holder, me.buffer->range);
    cs_sharing_unlock(me.buffer->sharing);
}

static void a_dropped_holder_learns_of_the_write(void) {
    test_peer *creator = open_from_peer(0);
    ASK(creator, write_versions, 1);
    begin_read(1);
    ASK(creator, drop_holders, 0);
    ASK(creator, write_versions, 1);
    CHECK_FAILS(cushare_buffer_release(me.buffer, me.stream), CUSHARE_INCOMPLETE,
                "during the read");
    CHECK_FAILS(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 0, me.stream, PATIENT_MS),
                CUSHARE_PEER_LOST, "open it again");
    DISMISS(creator);
}

/* The dropped holder still writes to its page, which would undo a newcomer's claims there. */
static void a_dropped_holders_page_stays_taken(void) {
    test_peer *creator = open_from_peer(0);
    uint32_t dropped = my_versions()->pages.member;
    ASK(creator, drop_holders, 0);
    set_aside(0);
    open_name(0);
    CHECK(CS_PAGE_OF_MEMBER(my_versions()->pages.member) != CS_PAGE_OF_MEMBER(dropped));
    read_version(0);
    DISMISS(creator);
}

/* Nothing has been written yet, but nobody will wait for the kernels that are still to run. */
static void a_dropped_holders_kernels_are_distrusted(void) {
    test_peer *creator = open_from_peer(0);
    ASK(creator, write_versions, 1);
    begin_read(1);
    gate(1);
    ASK(creator, drop_holders, 0);
    CHECK_FAILS(cushare_buffer_release(me.buffer, me.stream), CUSHARE_INCOMPLETE, "cut off");
    gate(0);
    DISMISS(creator);
}

/* == Opens that are played by hand == */

static struct {
    cs_sharing *sharing;
    cs_remote *issuer;
    cs_message reply;
    uint64_t number;
} played;

static cushare_status keep_remote(cs_remote *remote, void *unused) {
    (void)unused;
    played.issuer = cs_remote_ref(remote);
    return CUSHARE_OK;
}

static void reach_issuer(cushare_context *context) {
    cs_directory *directory = NULL;
    cs_ticket ticket;
    bool is_gone = false;
    CHECK_OK(cs_ticket_parse(me.ticket, &ticket));
    CHECK_OK(cs_directory_get(context, &directory));
    played.sharing = &directory->sharing;
    cs_sharing_lock(played.sharing);
    CHECK_OK(cs_remote_exchange(played.sharing, ticket.directory_id, cs_deadline(PATIENT_MS),
                                keep_remote, NULL, &is_gone));
    cs_sharing_unlock(played.sharing);
}

static cushare_status call_issuer(cs_message *request) {
    cs_message_free(&played.reply);
    cs_sharing_lock(played.sharing);
    cushare_status status = cs_remote_call(played.issuer, request, cs_deadline(PATIENT_MS),
                                           &played.reply, &played.number);
    cs_sharing_unlock(played.sharing);
    return status;
}

static cushare_status ask_for_hold(const cs_hold_request *fields) {
    cs_message request;
    cs_message_pack(&request, &cs_hold_type, fields);
    return call_issuer(&request);
}

static void leave_issuer(void) {
    cs_message_free(&played.reply);
    cs_sharing_lock(played.sharing);
    cs_remote_unref(played.issuer);
    cs_sharing_unlock(played.sharing);
}

static void an_abandoned_open_frees_its_ticket(void) {
    test_peer *creator = start_creator(PLAIN);
    test_end *quitter = test_guest();
    ASK(creator, share_ticket, 0);
    reach_issuer(quitter->context);
    CHECK_OK(ask_for_hold(&(cs_hold_request){me.ticket}));
    CHECK_OK(ask_for_hold(&(cs_hold_request){me.ticket}));
    CHECK(cs_message_has(&played.reply, "is_busy"));
    leave_issuer();
    cushare_context_close(quitter->context);
    quitter->context = NULL;
    open_load_close(1);
    expect_open_ticket(CUSHARE_TICKET_USED);
    DISMISS(creator);
}

/* The keeper learnt of the buffer from the first ticket's deposit. */
static void a_hold_reveals_no_ticket(void) {
    char text[CS_MAX_MESSAGE_BYTES];
    test_peer *keeper = start_named_keeper();
    become(OWNER);
    make(PLAIN);
    share_durable_ticket(0);
    share_durable_ticket(0);
    reach_issuer(me.context);
    CHECK_OK(ask_for_hold(&(cs_hold_request){me.ticket}));
    CHECK_OK(cs_message_print(&played.reply, text, sizeof text));
    CHECK_TEXT(text, "range.info");
    CHECK(!strstr(text, "cushare1-") && !strstr(text, "ticket"));
    leave_issuer();
    DISMISS(keeper);
}

/* A holder's ticket leads to the creator, which alone knows whether the memory is still meant. */
static void a_closed_alias_is_not_opened(void) {
    test_peer *holder = start(GUEST);
    test_peer *creator = start_creator(KIND);
    ASK(creator, share_ticket, 0);
    ASK(holder, open_ticket, 0);
    ASK(holder, share_ticket, 0);
    ASK(creator, close_buffer, 0);
    CHECK_FAILS(cushare_buffer_open_ticket(me.context, me.ticket, NULL, PATIENT_MS, &me.buffer),
                CUSHARE_END, "closed this alias");
    DISMISS(holder);
    DISMISS(creator);
}

/* It has no memory, and the witness that would say of what kind it is has never been sent. */
static void a_part_must_have_memory(void) {
    test_peer *creator = start_creator(COPIES);
    cs_ticket ticket;
    cs_message request;
    ASK(creator, share_ticket, 0);
    CHECK_OK(cs_ticket_parse(me.ticket, &ticket));
    reach_issuer(me.context);
    cs_segment_message part = {{.id = 1, .witness = 2, .policy.traits = CS_TRAIT_ALIAS},
                               ticket.buffer_id,
                               CS_PART_OF_COPY(1, false)};
    cs_message_pack(&request, &cs_segment_type, &part);
    CHECK_FAILS(call_issuer(&request), CUSHARE_PROTOCOL, "does not fit");
    leave_issuer();
    open_load_close(1);
    DISMISS(creator);
}

/* Deposits me.buffer again with the keeper of me.ticket, over a link of its own. */
static void expect_deposit(cs_deposit deposit, const char *words) {
    cushare_context *context = test_guest()->context;
    cs_message request;
    reach_issuer(context);
    deposit.range.info = me.buffer->range->info;
    cs_message_pack(&request, &cs_deposit_type, &deposit);
    CHECK_FAILS(call_issuer(&request), CUSHARE_PROTOCOL, words);
    leave_issuer();
}

static void wrong_deposits_are_refused(void) {
    char ordinary[CUSHARE_TICKET_BYTES];
    test_peer *keeper = start_named_keeper();
    become(OWNER);
    make(PLAIN | AS_DURABLE);
    share_ticket(0);
    memcpy(ordinary, me.ticket, sizeof ordinary);
    share_durable_ticket(0);
    expect_deposit((cs_deposit){.member = CS_CREATOR}, "second home");
    expect_deposit((cs_deposit){.ticket = me.ticket}, "twice");
    expect_deposit((cs_deposit){.ticket = ordinary}, "ticket");
    store(2);
    set_aside(0);
    open_load_close(2);
    DISMISS(keeper);
}

static void tell_issuer(cs_note_kind kind, uint64_t id, uint32_t value) {
    cs_sharing_lock(played.sharing);
    cs_remote_tell(played.issuer, kind, id, value);
    cs_sharing_unlock(played.sharing);
}

/* Notes of every kind, about the buffer and its members, from a context that is none of them. */
static void notes_speak_only_for_their_sender(void) {
    test_peer *creator = open_from_peer(0);
    uint32_t values[] = {0, CS_CREATOR, my_versions()->pages.member, CUSHARE_END, UINT32_MAX};
    ASK(creator, write_versions, 1);
    ASK(creator, share_ticket, CUSHARE_TICKET_MULTIPLE_USE);
    begin_read(1);
    reach_issuer(test_guest()->context);
    for (uint32_t i = 0; i < (CS_NOTE_WAKE + 2) * CS_COUNT(values); i++) {
        CHECK_OK(ask_for_hold(&(cs_hold_request){me.ticket}));
        tell_issuer((cs_note_kind)(i / CS_COUNT(values)), buffer_info().id,
                    values[i % CS_COUNT(values)]);
    }
    CHECK_OK(ask_for_hold(&(cs_hold_request){me.ticket}));
    ASK(creator, expect_write, CUSHARE_TIMEOUT);
    end_access(0);
    ASK(creator, write_versions, 1);
    read_version(2);
    CHECK_EQUAL(connection().peer_status, CUSHARE_OK);
    leave_issuer();
    DISMISS(creator);
}

/* == Answers that are wrong == */

typedef struct wrong_answer {
    int64_t kind;
    const char *type;
    uint32_t occurrence;
    const char *key;
    size_t offset; /* within "range.info" */
    uint32_t value;
    const char *words;
} wrong_answer;

enum {
    OTHER_BUFFER,
    OTHER_BUFFER_AT_HOME,
    OTHER_SEGMENT,
    TOO_MANY_BYTES,
    TOO_MANY_COPIES,
    TOO_LITTLE_MEMORY,
    NO_MEMBER,
    LONGER_DESCRIPTION,
    ALIAS_AS_PLAIN
};

#define INFO(member) "range.info", offsetof(cs_range_info, member)

/* The first "held" is for the ticket, and the second for joining the versions. */
static const wrong_answer wrong_answers[] = {
    [OTHER_BUFFER] = {PLAIN, "held", 0, INFO(id), 1, "another buffer"},
    [OTHER_BUFFER_AT_HOME] = {PLAIN, "held", 1, INFO(id), 1, "range.info"},
    [OTHER_SEGMENT] = {PLAIN, "segment", 0, "info.id", 0, 1, "info.id"},
    [TOO_MANY_BYTES] = {PLAIN, "held", 0, INFO(bytes), BUFFER_BYTES + 1, "does not fit"},
    [TOO_MANY_COPIES] = {COPIES, "held", 0, INFO(max_copies), CUSHARE_MAX_COPIES + 1,
                         "does not fit"},
    [TOO_LITTLE_MEMORY] = {PLAIN, "segment", 0, "info.bytes", 0, 100000000, "memory"},
    [NO_MEMBER] = {PLAIN, "held", 1, "member", 0, 0, "member"},
    [LONGER_DESCRIPTION] = {PLAIN, "held", 0, INFO(description_bytes), 4096, "does not fit"},
    [ALIAS_AS_PLAIN] = {ALIAS, "held", 0, INFO(flags), 0, "does not fit"}};

static const char *wrong_value(const char *old, char *room, size_t size) {
    const wrong_answer *wrong = &wrong_answers[test_argument()];
    unsigned char info[sizeof(cs_range_info)];
    if (strcmp(wrong->key, "range.info") == 0) {
        CHECK(cs_hex_decode(info, sizeof info, old));
        memcpy(info + wrong->offset, &wrong->value, sizeof wrong->value);
        cs_hex_encode(room, info, sizeof info);
    } else {
        cs_format(room, size, "%u", (unsigned)wrong->value);
    }
    return room;
}

static void a_wrong_answer_is_refused(void) {
    const wrong_answer *wrong = &wrong_answers[test_argument()];
    cushare_buffer *buffer = NULL;
    become_in_directory(OWNER);
    relay_start(me.context,
                &(relay_change){wrong->type, wrong->occurrence, wrong->key, wrong_value});
    make(wrong->kind);
    share_ticket(0);
    cushare_context *opener = relay_open_context(GUEST);
    CHECK_FAILS(cushare_buffer_open_ticket(opener, me.ticket, NULL, PATIENT_MS, &buffer),
                CUSHARE_PROTOCOL, wrong->words);
    cushare_context_close(opener);
    relay_stop();
}

/* == Pages that are wrong == */

static uint32_t draw(void) {
    static uint64_t state = 1;
    state = state * UINT64_C(6364136223846793005) + 1;
    return (uint32_t)(state >> 33);
}

/* It names a version in any copy, whether or not that exists, and says anything about it. */
static void scribble_on_writers_page(cs_writer_page *page) {
    uint64_t version = draw() % 4;
    uint32_t copy = draw() % 5;
    cs_store64(&page->previous, CS_PLACED(draw() % 4, draw() % 5));
    cs_store64(&page->states[copy], CS_COPY_STATE(version, draw() % 2 ? 0 : draw() % 4));
    for (int is_mirror = 0; is_mirror < 2; is_mirror++) {
        cs_contents *contents = &page->contents[copy][is_mirror];
        cs_store64(&contents->versions, draw() % 4 ? version + 1 : 0);
        cs_store32(&contents->last_fence, cs_load32(&page->landed[is_mirror]) + (draw() % 4 == 0));
        cs_store32(&contents->chunk_bytes, draw() >> draw() % 32);
    }
    cs_store32(&page->author, draw());
    cs_store32(&page->lock, draw());
    cs_store64(&page->newest, CS_PLACED(version, copy));
}

static bool try_access(cushare_access access) {
    if (cushare_buffer_acquire(me.buffer, access, 0, me.stream, 1) != CUSHARE_OK) {
        return false;
    }
    CHECK(cushare_buffer_data(me.buffer) && cushare_buffer_bytes(me.buffer) == BUFFER_BYTES);
    (void)(access == CUSHARE_ACCESS_READ ? cushare_buffer_release
                                         : cushare_buffer_discard)(me.buffer, me.stream);
    test_synchronize(me.end, me.stream);
    return true;
}

/* A WRITE waits for seconds for a newest version that cannot be read. */
static void try_both(int64_t unused) {
    (void)unused;
    bool is_readable = try_access(CUSHARE_ACCESS_READ) && buffer_info().max_copies == 1;
    try_access(is_readable ? CUSHARE_ACCESS_WRITE : CUSHARE_ACCESS_OVERWRITE);
    connection();
}

/* Any call may fail meanwhile. */
static void a_scribbled_page_crashes_nobody(void) {
    test_peer *creator = start_creator(KIND | FOR_ANY_WRITER);
    ASK(creator, share_ticket, 0);
    open_ticket(0);
    cs_writer_page *page = my_versions()->pages.writer;
    for (int round = 0; round < 100; round++) {
        scribble_on_writers_page(page);
        try_both(0);
        scribble_on_writers_page(page);
        ASK(creator, try_both, 0);
    }
    DISMISS(creator);
}

/* == Waits == */

static void wait_for_version_after(void *buffer) {
    uint64_t version = buffer == me.buffer ? 5 : 6;
    CHECK_FAILS(cushare_buffer_acquire(buffer, CUSHARE_ACCESS_READ, version, NULL, 500),
                CUSHARE_TIMEOUT, "");
}

/* The handles share one `awaited` word, and must not keep waking each other to change it. That
 * would arm the bell thousands of times. A sleep may also end early, near its deadline. */
static void two_waits_arm_seldom(void) {
    test_peer *creator = open_from_peer(0);
    cushare_buffer *second = NULL;
    uv_thread_t thread;
    CHECK_OK(cushare_buffer_open(me.context, test_name(), NULL, PATIENT_MS, &second));
    CHECK_EQUAL(uv_thread_create(&thread, wait_for_version_after, second), 0);
    wait_for_version_after(me.buffer);
    CHECK_EQUAL(uv_thread_join(&thread), 0);
    uint32_t armings = cs_load32(&my_versions()->pages.own->armed[CS_BELL_VERSION]);
    CHECK(armings > 0 && armings < 500);
    cushare_buffer_close(second);
    DISMISS(creator);
}

#define WRONG_ANSWER(name, which, setups)                                                          \
    { "guard/" name, a_wrong_answer_is_refused, setups, 0, which }

const test_case buffer_guard_cases[] = {
    {"guard/faulty-link-keeps-its-read", a_faulty_link_keeps_its_read, ON_HOST | ON_VMM},
    {"guard/broken-buffer-opens-anew", a_broken_buffer_opens_anew, ON_HOST | ON_VMM},
    {"guard/dropped-holder-learns", a_dropped_holder_learns_of_the_write, ON_HOST | ON_VMM},
    {"guard/dropped-page-stays-taken", a_dropped_holders_page_stays_taken, ON_HOST},
    {"guard/dropped-kernels-are-distrusted", a_dropped_holders_kernels_are_distrusted, ON_VMM},
    {"guard/abandoned-open-frees-ticket", an_abandoned_open_frees_its_ticket, ON_HOST},
    {"guard/hold-reveals-no-ticket", a_hold_reveals_no_ticket, ON_HOST},
    {"guard/closed-alias-is-not-opened", a_closed_alias_is_not_opened, ON_CALLERS_MEMORY, 0, ALIAS},
    {"guard/closed-range-is-not-opened", a_closed_alias_is_not_opened, ON_CALLERS_MEMORY, 0,
     IN_PLACE},
    {"guard/wrong-deposits", wrong_deposits_are_refused, ON_HOST},
    {"guard/part-has-memory", a_part_must_have_memory, ON_HOST},
    {"guard/notes-speak-for-their-sender", notes_speak_only_for_their_sender, ON_HOST},
    WRONG_ANSWER("hold-is-for-the-buffer", OTHER_BUFFER, ON_HOST),
    WRONG_ANSWER("home-answers-for-the-buffer", OTHER_BUFFER_AT_HOME, ON_HOST),
    WRONG_ANSWER("segment-is-the-one-asked-for", OTHER_SEGMENT, ON_HOST),
    WRONG_ANSWER("segment-holds-the-buffer", TOO_MANY_BYTES, ON_HOST),
    WRONG_ANSWER("copies-are-within-the-limit", TOO_MANY_COPIES, ON_HOST),
    WRONG_ANSWER("memory-holds-the-segment", TOO_LITTLE_MEMORY, ON_HOST | ON_VMM),
    WRONG_ANSWER("home-gives-a-member", NO_MEMBER, ON_HOST),
    WRONG_ANSWER("description-has-its-length", LONGER_DESCRIPTION, ON_HOST),
    WRONG_ANSWER("alias-says-that-it-is-one", ALIAS_AS_PLAIN, ON_VMM),
    {"guard/scribbled-page", a_scribbled_page_crashes_nobody, ON_PAIRS, 0, PLAIN},
    {"guard/scribbled-page-of-copies", a_scribbled_page_crashes_nobody, ON_PAIRS, 0, COPIES},
    {"guard/two-waits-arm-seldom", two_waits_arm_seldom, ON_HOST},
    {NULL},
};
