/* Which transport a connection gets, and what it says about the others. */
#include "suite.h"

#include "cuda/driver.h"

/* What the best transport's reason must mention. */
static const char *expected_cause(void) {
    static const struct {
        uint32_t setups;
        const char *words;
    } causes[] = {
        {ON_IPC | ON_MAPPED | ON_STAGED, "allow"},
        {ON_ERROR_801 | ON_NO_PIN, "801"},
        {ON_ERROR_71, "71"},
        {ON_IMPORT_FAILS, "400"},
        {ON_TWO_GPUS, "101"},
        {ON_SILENT_ZEROS | ON_EXPORT_ZEROES, "bytes|zero"},
        {ON_HOST_TO_DEVICE | ON_DEVICE_TO_HOST | ON_EXCLUSIVE, "host"},
    };
    for (size_t i = 0; i < CS_COUNT(causes); i++) {
        if (test_on(causes[i].setups)) {
            return causes[i].words;
        }
    }
    return "";
}

static void check_reasons(cushare_connection got) {
    cushare_transport expected = test_current_setup()->transport;
    CHECK_TEXT(got.summary, cushare_transport_name(expected));
    CHECK_EQUAL(got.transport, expected);
    CHECK_EQUAL(got.downgrades, 0);
    CHECK_EQUAL(got.unpinned, test_on(ON_NO_PIN));
    CHECK(!strchr(got.summary, '\n'));
    if (expected == CUSHARE_TRANSPORT_HOST) {
        return;
    }
    char all_reasons[sizeof got.passed_over] = "-";
    for (uint32_t i = 0; i < got.passed_over_count; i++) {
        CHECK_EQUAL(got.passed_over[i].transport, 1 << i);
        CHECK(got.passed_over[i].text[0]);
        cs_append(all_reasons, sizeof all_reasons, "%s\n", got.passed_over[i].text);
    }
    CHECK_EQUAL(1 << got.passed_over_count, expected);
    CHECK_TEXT(all_reasons, expected_cause());
    CHECK_TEXT(got.summary, expected_cause());
}

static void check_own_reasons(int64_t unused) {
    (void)unused;
    check_reasons(connection());
}

static void reasons(void) {
    test_peer *reader = write_to_peer(32, READ_ALL); /* more than no-pin pins */
    put(1);
    ASK(reader, get, 1);
    ASK(reader, check_own_reasons, 0);
    check_reasons(writer_connection(0));
    DISMISS(reader);
}

static uint32_t warnings_logged;

static void count_warnings(void *user, cushare_log_level level, const char *line) {
    CHECK(user == &warnings_logged && !strchr(line, '\n'));
    if (level == CUSHARE_LOG_WARNING && strstr(line, "staged")) {
        cs_add32(&warnings_logged, 1);
    }
}

static void fallback_is_logged_and_can_be_forbidden(void) {
    test_peer *writer = start(OWNER);
    warnings_logged = 0;
    become_with(GUEST, &SIZED(cushare_context_options, .log = count_warnings,
                              .log_user = &warnings_logged));
    ASK(writer, create_writer, 2);
    cushare_reader_options no_copies =
        SIZED(cushare_reader_options, .transports = CUSHARE_TRANSPORT_VMM | CUSHARE_TRANSPORT_IPC);
    CHECK_FAILS(cushare_reader_open(me.context, test_name(), &no_copies, PATIENT_MS, &me.reader),
                CUSHARE_NO_TRANSPORT, expected_cause());
    CHECK_TEXT(cushare_last_error(), "staged");
    open_reader(READ_ALL);
    ASK(writer, put, 1);
    get(1);
    EVENTUALLY(cs_load32(&warnings_logged) > 0);
    DISMISS(writer);
}

static void writer_forbids_fallback(void) {
    uint32_t on_device = CUSHARE_TRANSPORT_VMM | CUSHARE_TRANSPORT_IPC;
    become_with(OWNER, &SIZED(cushare_context_options, .transports = on_device));
    CHECK_FAILS(cushare_writer_create(me.context, test_name(), NULL, &me.writer),
                CUSHARE_NO_TRANSPORT, expected_cause());
    allow(CUSHARE_TRANSPORTS_ZERO_COPY);
    cushare_writer_options wider = SIZED(cushare_writer_options, .transports = me.transports);
    CHECK_FAILS(cushare_writer_create(me.context, test_name(), &wider, &me.writer),
                CUSHARE_NO_TRANSPORT, "mapped");
}

static void each_reader_has_its_own(void) {
    test_peer *readers[] = {start(GUEST), start(TEST_HOST), write_to_peer(3, READ_ALL)};
    ASK(readers[0], allow, CUSHARE_TRANSPORT_STAGED);
    put(1);
    ASK(readers[2], hold, 0);
    ASK(readers[0], open_reader, READ_ALL);
    ASK(readers[1], open_reader, READ_ALL);
    wait_readers(3);
    for (int64_t number = 2; number < 12; number++) {
        put_bytes(number * FRAME_BYTES);
        for (size_t i = 0; i < CS_COUNT(readers); i++) {
            ASK(readers[i], get_number, number);
        }
    }
    ASK(readers[0], check_transport, CUSHARE_TRANSPORT_STAGED);
    ASK(readers[1], check_transport, CUSHARE_TRANSPORT_STAGED);
    ASK(readers[2], check_transport, test_current_setup()->transport);
    ASK(readers[2], let_go, 0);
    for (size_t i = 0; i < CS_COUNT(readers); i++) {
        DISMISS(readers[i]);
    }
}

static void check_downgraded(int64_t unused) {
    (void)unused;
    check_transport(CUSHARE_TRANSPORT_STAGED);
    CHECK_EQUAL(connection().downgrades, 1);
    CHECK_TEXT(connection().summary, "400");
}

static void later_import_fails(void) {
    test_peer *unlucky = start_breakable(GUEST);
    test_peer *lucky = write_to_peer(4, READ_ALL);
    ASK(unlucky, open_reader, READ_ALL);
    wait_readers(2);
    put(1);
    ASK(unlucky, hold, 0);
    ASK(unlucky, check_transport, test_current_setup()->transport);
    ASK(unlucky, break_imports, CUSHARE_TRANSPORT_VMM | CUSHARE_TRANSPORT_IPC);
    begin(unlucky, get, 9);
    begin(lucky, get, 10);
    put_bytes(3 * CS_MIB);
    put(8);
    COMPLETE(unlucky);
    COMPLETE(lucky);
    ASK(unlucky, let_go, 0);
    ASK(unlucky, check_downgraded, 0);
    ASK(lucky, check_transport, test_current_setup()->transport);
    CHECK_EQUAL(writer_connection(0).downgrades + writer_connection(1).downgrades, 1);
    DISMISS(unlucky);
    DISMISS(lucky);
}

static void next_allocation_tries_the_next_kind(void) {
    test_peer *holder = start_breakable(GUEST);
    ASK(holder, break_imports, CUSHARE_TRANSPORT_VMM);
    become(OWNER);
    for (int round = 0; round < 2; round++) {
        create_buffer(0);
        write_versions(1);
        share_ticket(0);
        ASK(holder, open_ticket, 0);
        ASK(holder, read_version, 1);
        ASK(holder, check_transport, round ? CUSHARE_TRANSPORT_IPC : CUSHARE_TRANSPORT_STAGED);
        ASK(holder, close_buffer, 0);
        close_buffer(0);
    }
    DISMISS(holder);
}

static void pinned_budget(void) {
    test_peer *writer = start(OWNER);
    become_with(GUEST, &SIZED(cushare_context_options, .max_pinned_bytes = CS_MIB));
    ASK(writer, create_writer, 2);
    open_reader(READ_ALL);
    ASK(writer, put, 1);
    get(1);
    CHECK_EQUAL(connection().unpinned, 0);
    ASK(writer, put_bytes, 3 * CS_MIB);
    get(1);
    CHECK_EQUAL(connection().unpinned, 1);
    CHECK_TEXT(connection().summary, "pinned|pageable");
    DISMISS(writer);
}

static void check_no_context_on(int64_t device) {
    typedef int (*get_state)(int, unsigned *, int *);
    unsigned flags = 0;
    int active = 1;
    CHECK_CUDA(((get_state)test_driver_function("cuDevicePrimaryCtxGetState"))((int)device, &flags,
                                                                               &active));
    CHECK(!active);
}

static void check_ticket_device(int64_t device) {
    cushare_ticket_details details = EMPTY(cushare_ticket_details);
    CHECK_OK(cushare_ticket_info(me.ticket, &details));
    CHECK_EQUAL(details.device, device);
}

static void gpus_are_matched_by_uuid(void) {
    const char *const swapped[] = {"CUDA_VISIBLE_DEVICES=1,0", NULL};
    become(0);
    create_writer(2);
    create_buffer(0);
    share_ticket(0);
    for (int device = 0; device < 2; device++) {
        test_peer *reader = test_start_fresh(obey, device, swapped);
        ASK(reader, open_reader, READ_ALL);
        ASK(reader, check_transport, device ? CUSHARE_TRANSPORT_VMM : CUSHARE_TRANSPORT_STAGED);
        put(1);
        ASK(reader, get_number, device + 1);
        ASK(reader, check_ticket_device, 1);
        ASK(reader, check_no_context_on, !device);
        DISMISS(reader);
    }
}

const test_case selection_cases[] = {
    {"selection/reasons", reasons, ON_ALL},
    {"selection/reader-forbids-fallback", fallback_is_logged_and_can_be_forbidden,
     ON_ERROR_801 | ON_IMPORT_FAILS | ON_SILENT_ZEROS | ON_TWO_GPUS},
    {"selection/writer-forbids-fallback", writer_forbids_fallback, ON_ERROR_801 | ON_ERROR_71},
    {"selection/each-reader-has-its-own", each_reader_has_its_own, ON_LINUX | ON_TCC},
    {"selection/later-import-fails", later_import_fails, ON_LINUX | ON_TCC},
    {"selection/next-kind", next_allocation_tries_the_next_kind, ON_LINUX},
    {"selection/pinned-budget", pinned_budget, ON_STAGED},
    {"selection/matched-by-uuid", gpus_are_matched_by_uuid, ON_TWO_GPUS},
    {NULL},
};
