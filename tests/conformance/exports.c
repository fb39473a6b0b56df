/* Sharing memory that the caller allocated. */
#include "suite.h"

#include "cuda/driver.h"
#include "runtime/context.h"

#define INTERIOR 4099
#define WHOLE_BYTES (2 * CS_MIB)

static cushare_status export_as(cushare_export_mode mode, void *data, uint32_t flags) {
    return cushare_buffer_export(me.context, data, BUFFER_BYTES, mode,
                                 &SIZED(cushare_buffer_options, .flags = flags), me.stream,
                                 &me.buffer);
}

static void check_exported(int64_t pattern) {
    open_ticket(0);
    CHECK_OK(cushare_buffer_acquire(me.buffer, CUSHARE_ACCESS_READ, 1, me.stream, PATIENT_MS));
    CHECK_EQUAL(buffer_info().version, 1);
    CHECK_EQUAL(cushare_buffer_bytes(me.buffer), BUFFER_BYTES);
    CHECK_PATTERN(me.end, cushare_buffer_data(me.buffer), BUFFER_BYTES, pattern);
    end_access(0);
}

/* The copy is of what the stream has made by then, and is not touched by later changes. */
static void copy_and_check(test_peer *holder, const test_end *source, char *whole) {
    test_fill(source, whole, WHOLE_BYTES, 7, me.stream);
    CHECK_OK(export_as(CUSHARE_EXPORT_COPY, whole + INTERIOR, 0));
    gate(0);
    test_synchronize(me.end, me.stream);
    test_fill(source, whole, WHOLE_BYTES, 8, me.stream);
    share_ticket(0);
    close_buffer(0);
    ASK(holder, check_exported, 7 + INTERIOR);
    ASK(holder, close_buffer, 0);
}

static void copy(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    const test_end *host = test_end_open(TEST_HOST, NULL);
    char *own = test_allocate(me.end, WHOLE_BYTES);
    /* Only before anything has been closed: while the real driver frees memory it waits for the
     * gate, and holds up other threads' copies. Memory that fails its trial is freed too, so let
     * that happen first. On a Jetson each allocation tries, and frees, a kind that is refused. */
    cushare_buffer *first = NULL;
    if (test_on(ON_EXPORT_ZEROES)) {
        CHECK_OK(cushare_buffer_create(me.context, 1, NULL, &first));
        cs_worker_settle(me.context->reaper, cs_deadline(PATIENT_MS));
    }
    if (me.end->device != TEST_HOST && !test_on(ON_JETSON)) {
        gate(1);
    }
    copy_and_check(holder, me.end, own);
    copy_and_check(holder, host, test_allocate(host, WHOLE_BYTES));
    cushare_buffer_close(first);
    DISMISS(holder);
}

static void share_alias(int64_t unused) {
    CHECK_OK(export_as(CUSHARE_EXPORT_ALIAS, test_allocate(me.end, WHOLE_BYTES), 0));
    share_ticket(unused);
}

/* The log has each message just before the library acts on it. */
static void kill_at_piece(void *exporter, cushare_log_level level, const char *line) {
    (void)level;
    test_peer **victim = exporter;
    if (*victim && strstr(line, "\"piece\"")) {
        test_kill(*victim);
        *victim = NULL;
    }
}

static void exporter_dies_before_the_import(void) {
    static test_peer *exporter;
    exporter = start(OWNER);
    CHECK_EQUAL(uv_os_setenv("CUSHARE_LOG", "debug"), 0);
    become_with(GUEST,
                &SIZED(cushare_context_options, .log = kill_at_piece, .log_user = &exporter));
    CHECK_EQUAL(uv_os_unsetenv("CUSHARE_LOG"), 0);
    ASK(exporter, share_alias, 0);
    expect_open_ticket(CUSHARE_PEER_LOST);
    CHECK(!exporter);
}

static void check_aliased(int64_t pattern) {
    CHECK_PATTERN(me.end, cushare_buffer_data(me.buffer), BUFFER_BYTES, pattern);
}

static void alias(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    char *whole = test_allocate(me.end, WHOLE_BYTES);
    test_fill(me.end, whole, WHOLE_BYTES, 7, me.stream);
    CHECK_OK(export_as(CUSHARE_EXPORT_ALIAS, whole + INTERIOR, 0));
    CHECK(cushare_buffer_data(me.buffer) == whole + INTERIOR);
    CHECK_FAILS(cushare_buffer_share_ticket(
                    me.buffer, &SIZED(cushare_ticket_options, .flags = CUSHARE_TICKET_DURABLE),
                    PATIENT_MS, me.ticket),
                CUSHARE_NOT_SHAREABLE, "alias");
    share_ticket(0);
    CHECK_FAILS(cushare_buffer_wait_unshared(me.buffer, BRIEF_MS), CUSHARE_TIMEOUT, "");
    ASK(holder, check_exported, 7 + INTERIOR);
    ASK(holder, check_transport, CUSHARE_TRANSPORT_IPC);
    CHECK_FAILS(cushare_buffer_wait_unshared(me.buffer, BRIEF_MS), CUSHARE_TIMEOUT, "");
    CHECK_PATTERN(me.end, whole, WHOLE_BYTES, 7);

    test_fill(me.end, whole, WHOLE_BYTES, 8, me.stream);
    test_synchronize(me.end, me.stream);
    ASK(holder, check_aliased, 8 + INTERIOR);
    ASK(holder, close_buffer, 0);
    CHECK_OK(cushare_buffer_wait_unshared(me.buffer, PATIENT_MS));
    close_buffer(0);
    CHECK_FAILS(export_as(CUSHARE_EXPORT_ALIAS, whole + WHOLE_BYTES - 1, 0),
                CUSHARE_INVALID_ARGUMENT, "allocation");
    leave(0);
    DISMISS(holder);
}

static void coherent_alias(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    char *data = test_allocate(me.end, BUFFER_BYTES);
    test_fill(me.end, data, BUFFER_BYTES, 1, me.stream);
    CHECK_OK(export_as(CUSHARE_EXPORT_ALIAS, data, CUSHARE_BUFFER_COHERENT));
    share_name(0);
    ASK(holder, open_name, 0);
    ASK(holder, check_aliased, 1);
    ASK(holder, poke, 2);
    peek(2);
    DISMISS(holder);
    CHECK_OK(cushare_buffer_wait_unshared(me.buffer, PATIENT_MS));
}

/* Where sharing in place fails, on either side, it is refused and the caller's data is whole. */
static void alias_never_copies_or_harms(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    char *data = test_allocate(me.end, WHOLE_BYTES);
    test_fill(me.end, data, WHOLE_BYTES, 7, me.stream);
    if (test_on(ON_IMPORT_FAILS | ON_SILENT_ZEROS | ON_DEVICE_TO_HOST)) {
        CHECK_OK(export_as(CUSHARE_EXPORT_ALIAS, data, 0));
        share_ticket(0);
        ASK(holder, expect_open_ticket, CUSHARE_NO_TRANSPORT);
    } else {
        CHECK_FAILS(export_as(CUSHARE_EXPORT_ALIAS, data, 0),
                    test_on(ON_HOST) ? CUSHARE_NOT_SHAREABLE : CUSHARE_NO_TRANSPORT, "");
    }
    CHECK_PATTERN(me.end, data, WHOLE_BYTES, 7);
    DISMISS(holder);
}

static void copy_but_no_alias(test_peer *holder, cs_cu_pointer pointer, const char *kind) {
    char *data = (char *)(uintptr_t)pointer;
    CHECK_FAILS(export_as(CUSHARE_EXPORT_ALIAS, data + INTERIOR, 0), CUSHARE_NOT_SHAREABLE, kind);
    copy_and_check(holder, me.end, data);
    test_synchronize(me.end, me.stream);
    CHECK_CUDA(cs_cu.cuMemFree(pointer));
}

static void managed_and_pooled(void) {
    typedef int (*allocate_managed)(cs_cu_pointer *, size_t, unsigned);
    typedef int (*allocate_pooled)(cs_cu_pointer *, size_t, void *);
    test_peer *holder = start(GUEST);
    become(OWNER);
    cs_cu_pointer pointer = 0;
    CHECK_CUDA(((allocate_pooled)test_driver_function("cuMemAllocAsync"))(&pointer, WHOLE_BYTES,
                                                                          me.stream));
    copy_but_no_alias(holder, pointer, "pool");
    CHECK_CUDA(
        ((allocate_managed)test_driver_function("cuMemAllocManaged"))(&pointer, WHOLE_BYTES, 1));
    copy_but_no_alias(holder, pointer, "managed");
    CHECK_FAILS(export_as(CUSHARE_EXPORT_ALIAS, &me, 0), CUSHARE_NOT_SHAREABLE, "host");
    DISMISS(holder);
}

/* As PyTorch's expandable segments are: mapped by the caller, with or without a handle type. */
static void callers_own_mapping(void) {
    test_peer *holder = start(GUEST);
    become(OWNER);
    for (int exportable = 0; exportable < 2; exportable++) {
        cs_cu_pointer pointer = map_device_memory(WHOLE_BYTES, exportable);
        char *whole = (char *)(uintptr_t)pointer;
        test_fill(me.end, whole, WHOLE_BYTES, 7, me.stream);
        if (exportable) {
            CHECK_OK(export_as(CUSHARE_EXPORT_ALIAS, whole + INTERIOR, 0));
            share_ticket(0);
            ASK(holder, check_exported, 7 + INTERIOR);
            ASK(holder, check_transport, CUSHARE_TRANSPORT_VMM);
            ASK(holder, close_buffer, 0);
            CHECK_OK(cushare_buffer_wait_unshared(me.buffer, PATIENT_MS));
            close_buffer(0);
        } else {
            CHECK_FAILS(export_as(CUSHARE_EXPORT_ALIAS, whole, 0), CUSHARE_NOT_SHAREABLE,
                        "cuMemCreate|virtual");
            copy_and_check(holder, me.end, whole);
        }
        test_synchronize(me.end, me.stream);
        CHECK_CUDA(cs_cu.cuMemUnmap(pointer, WHOLE_BYTES));
        CHECK_CUDA(cs_cu.cuMemAddressFree(pointer, WHOLE_BYTES));
    }
    DISMISS(holder);
}

const test_case export_cases[] = {
    {"export/copy", copy, ON_PAIRS | ON_EXPORT_ZEROES | ON_JETSON},
    {"export/alias", alias, ON_IPC | ON_LINUX | ON_TCC},
    {"export/exporter-dies-before-the-import", exporter_dies_before_the_import, ON_IPC},
    {"export/coherent-alias", coherent_alias, ON_IPC},
    {"export/alias-never-copies-or-harms", alias_never_copies_or_harms,
     ON_STAGED | ON_HOST | ON_DEVICE_TO_HOST | ON_ERROR_801 | ON_EXPORT_ZEROES | ON_IMPORT_FAILS |
         ON_SILENT_ZEROS},
    {"export/managed-and-pooled", managed_and_pooled, ON_LINUX},
    {"export/callers-own-mapping", callers_own_mapping, ON_LINUX},
    {NULL},
};
