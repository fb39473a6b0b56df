/* send, recv and demo. */
#include "run.h"

static const run_options piped = {.input_pipe = true};

static void check_summary(const run *finished, uint64_t frames, uint64_t bytes) {
    const cJSON *summary = parse_line(finished->err);
    CHECK_SAME_TEXT(tool_json_text(summary, "status"), "CUSHARE_OK");
    CHECK_SAME_TEXT(tool_json_text(summary, "transport"), expected_transport());
    CHECK_EQUAL(tool_json_number(summary, "frames"), frames);
    CHECK_EQUAL(tool_json_number(summary, "bytes"), bytes);
    CHECK_EQUAL(cJSON_GetArraySize(tool_json_get(summary, "reasons")) == 0,
                test_current_setup()->transport == CUSHARE_TRANSPORT_VMM);
}

static void carry_file(size_t bytes, const char *frame_bytes, uint64_t frames) {
    const char *input = random_file("in", bytes);
    run *sender = START("cushare", "send", "c", input, owner_device(), "--frame-bytes", frame_bytes,
                        "--json", PATIENT);
    if (test_on(ON_EXCLUSIVE)) {
        await_listed("c", 0);
    }
    check_summary(RUN(0, "cushare", "recv", "c", "out", guest_device(), "--json", PATIENT), frames,
                  bytes);
    check_summary(ENDS(sender, 0), frames, bytes);
    CHECK(same_files(input, path_of("out")));
}

static void file(void) {
    carry_file(40 * 65536 + 1, "64K", 41);
}

static void sizes(void) {
    carry_file(9 * CS_MIB + 3, "5M", 2);
    carry_file(8192, "4096", 2);
    carry_file(100, "1", 100);
    carry_file(0, "1M", 0);
}

static void hundred_megabytes(void) {
    carry_file(100000000, "1MB", 100);
}

static void standard_streams(void) {
    const char *input = random_file("in", 3000000);
    size_t length;
    const char *bytes = read_file(input, &length);
    run *receiver = START("cushare", "recv", "c", owner_device(), PATIENT);
    run *sender = run_start(&piped, WORDS("cushare", "send", "c", "-", owner_device(), PATIENT));
    run_write(sender, bytes, length);
    run_close_pipe(sender);
    const char *over = text_of("over %s\n", expected_transport());
    CHECK_TEXT(ENDS(sender, 0)->err, over);
    CHECK_SAME_TEXT(sender->out, "");
    CHECK_TEXT(ENDS(receiver, 0)->err, over);
    CHECK_TEXT(receiver->err, "2.9 MiB");
    CHECK(same_files(input, receiver->out_path));
}

static void odd_names(void) {
    static const char name[] = "-r \"\xc3\xa9\xe6\x97\xa5\" \\ %s/..";
    static const char output[] = "-\xe6\x97\xa5\xe6\x9c\xac \xf0\x9f\x8e\xa5";
    const char *input = random_file("-\xc3\xa9 t", 1000);
    run *sender = START("cushare", "send", "--json", PATIENT, "--", name, "-\xc3\xa9 t");
    RUN(0, "cushare", "recv", PATIENT, "--", name, output);
    CHECK_SAME_TEXT(tool_json_text(parse_line(ENDS(sender, 0)->err), "name"), name);
    CHECK(same_files(input, path_of(output)));
}

/* Leaves a sender waiting for more input, after its first line has reached "out". */
static run *start_stream(run **receiver) {
    run *sender = run_start(&piped, WORDS("cushare", "send", "c", owner_device(), PATIENT));
    *receiver = START("cushare", "recv", "c", "out", guest_device(), "--json", PATIENT);
    run_write(sender, "one\r\n", 5);
    EVENTUALLY(file_size(path_of("out")) == 5);
    return sender;
}

static void slow_pipe(void) {
    run *receiver;
    run *sender = start_stream(&receiver);
    run_write(sender, "two\n\032", 5);
    EVENTUALLY(file_size(path_of("out")) == 10);
    run_close_pipe(sender);
    ENDS(sender, 0);
    check_summary(ENDS(receiver, 0), 2, 10);
    CHECK_SAME_TEXT(read_file(path_of("out"), NULL), "one\r\ntwo\n\032");
}

static void writer_dies(void) {
    run *receiver;
    run *sender = start_stream(&receiver);
    run_kill(sender);
    run_close_pipe(sender);
    const cJSON *summary = parse_line(ENDS(receiver, 1)->err);
    CHECK_SAME_TEXT(tool_json_text(summary, "status"), "CUSHARE_PEER_LOST");
    CHECK_TEXT(tool_json_text(summary, "error"), "incomplete");
    CHECK_EQUAL(file_size(path_of("out")), 5);
}

static void reader_dies(void) {
    run *receiver;
    run *sender = start_stream(&receiver);
    run_kill(receiver);
    run_write(sender, "two\n", 4);
    run_close_pipe(sender);
    CHECK_TEXT(ENDS(sender, 1)->err, "the reader died or left");
}

/* It leaves in good order, with nothing unread, so the channel itself has lost nothing. */
static void reader_gives_up(void) {
    run *sender = run_start(&piped, WORDS("cushare", "send", "c", PATIENT));
    await_listed("c", 0);
    write_file(path_of("out"), "old", 3);
    CHECK_TEXT(RUN(1, "cushare", "recv", "c", "out", "--timeout=0")->err, "next frame");
    CHECK_SAME_TEXT(read_file(path_of("out"), NULL), "old");
    await_listed("c", 0);
    run_write(sender, "late", 4);
    run_close_pipe(sender);
    CHECK_TEXT(ENDS(sender, 1)->err, "the reader died or left");
}

static void closed_output(void) {
    const run_options options = {.output_pipe = true};
    run *receiver = run_start(&options, WORDS("cushare", "recv", "c", PATIENT));
    run_close_pipe(receiver);
    const char *input = random_file("in", 200000);
    CHECK_TEXT(RUN(1, "cushare", "send", "c", input, "--frame-bytes=64K", PATIENT)->err, "reader");
    CHECK_TEXT(ENDS(receiver, 1)->err, "has closed it");
}

static void stalled_reader(void) {
    cushare_context *context = meeting_context();
    cushare_reader *reader;
    run *sender = run_start(
        &piped, WORDS("cushare", "send", "c", "--readers=0", "--timeout=0", "--device=host"));
    CHECK_OK(cushare_reader_open(context, "c", NULL, PATIENT_MS, &reader));
    await_listed("c", 1);
    run_write(sender, "x", 1);
    run_close_pipe(sender);
    CHECK_TEXT(ENDS(sender, 1)->err, "stopped taking frames");
    cushare_reader_close(reader);
    cushare_context_close(context);
}

static void several_readers(void) {
    run *sender = run_start(&piped, WORDS("cushare", "send", "c", "--readers", "3", PATIENT));
    run *first = START("cushare", "recv", "c", "a", PATIENT);
    run *second = START("cushare", "recv", "c", "b", "--device=host", PATIENT);
    run *third = START("cushare", "recv", "c", "c", PATIENT);
    run_write(sender, "one", 3);
    EVENTUALLY(file_size(path_of("c")) == 3);
    run_kill(third);
    run_write(sender, "two", 3);
    run_close_pipe(sender);
    ENDS(first, 0);
    ENDS(second, 0);
    CHECK_TEXT(ENDS(sender, 1)->err, "a reader died");
    CHECK_SAME_TEXT(read_file(path_of("a"), NULL), "onetwo");
    CHECK_SAME_TEXT(read_file(path_of("b"), NULL), "onetwo");
}

static void late_reader(void) {
    run *receiver;
    run *sender = start_stream(&receiver);
    run *late = START("cushare", "recv", "c", "late", guest_device(), PATIENT);
    await_listed("c", 2);
    run_close_pipe(sender);
    CHECK_TEXT(ENDS(late, 1)->err, "missed the first 1 frame;");
    CHECK_EQUAL(file_size(path_of("late")), -1);
    ENDS(sender, 0);
    ENDS(receiver, 0);
}

static void joining_a_live_stream(void) {
    cushare_context *context = meeting_context();
    cushare_writer *writer;
    CHECK_OK(cushare_writer_create(context, "c", NULL, &writer));
    CHECK_OK(cushare_writer_send(writer, "early", 5, NULL, NULL, PATIENT_MS));
    run *receiver = START("cushare", "recv", "c", PATIENT);
    CHECK_OK(cushare_writer_wait_readers(writer, 1, PATIENT_MS));
    CHECK_OK(cushare_writer_send(writer, "later", 5, NULL, NULL, PATIENT_MS));
    CHECK_TEXT(RUN(1, "cushare", "send", "c", PATIENT)->err, "\"c\"");
    CHECK_OK(cushare_writer_close(writer));
    CHECK_SAME_TEXT(ENDS(receiver, 0)->out, "later");
    CHECK_TEXT(receiver->err, "joined after the first 1 frame\n");
    cushare_context_close(context);
}

static void nobody_comes(void) {
    write_file(path_of("old"), "precious", 8);
    CHECK_TEXT(RUN(1, "cushare", "recv", "c", "old", "--timeout", "0.05")->err, "\"c\"");
    CHECK_SAME_TEXT(read_file(path_of("old"), NULL), "precious");
    const cJSON *summary =
        parse_line(RUN(1, "cushare", "recv", "c", "new", "--timeout=0", "--json")->err);
    CHECK_SAME_TEXT(tool_json_text(summary, "status"), "CUSHARE_NOT_FOUND");
    CHECK_EQUAL(file_size(path_of("new")), -1);
    CHECK_TEXT(RUN(1, "cushare", "send", "c", "old", "--timeout=50ms")->err, "0 of 1 reader of");
    CHECK_TEXT(RUN(0, "cushare", "send", "c", "old", "--readers=0")->err, "to no reader");
}

static void bad_files_and_devices(void) {
    CHECK_TEXT(RUN(1, "cushare", "send", "c", "absent")->err, "cannot open \"absent\": no such");
    CHECK_TEXT(RUN(1, "cushare", "send", "c", ".")->err, "it is a folder");
    CHECK_TEXT(RUN(1, "cushare", "recv", "c", "absent/out")->err, "cannot open \"absent/out\"");
    CHECK_TEXT(RUN(1, "cushare", "recv", "c", ".")->err, "\".\"");
    CHECK_TEXT(RUN(1, "cushare", "recv", "c", "--device", "7")->err, "7");
    CHECK_TEXT(RUN(1, "cushare", "send", "c", "--frame-bytes=1T")->err, "over the limit");
}

static void demo_text(void) {
    const run *demo = RUN(0, "cushare", "demo", "--frames", "3");
    CHECK_TEXT(demo->out, "transport: staged\nreason:    vmm");
    CHECK_TEXT(demo->out, "801");
    CHECK_TEXT(demo->out, "rate:      3 frames, 12 MiB in ");
    CHECK_TEXT(demo->out, "every byte was right");
    CHECK_TEXT(RUN(0, "cushare", "demo", "--frames=1", "--device=host")->out, "transport: host");
}

static void demo_on_a_busy_card(void) {
    CHECK_TEXT(RUN(1, "cushare", "demo", "--device=0")->err, "compute mode");
}

static void demo_notices_failure(void) {
    const char *const *variables = WORDS("CUSHARE_SIM_FAIL=cuMemcpyAsync:700:20");
    const run *demo = RUN_WITH(variables, 1, "cushare", "demo", "--frame-bytes=1K");
    CHECK_TEXT(demo->err, "700");
    CHECK_SAME_TEXT(demo->out, "");
}

const test_case stream_cases[] = {
    {"stream/file", file, ON_ALL, 0},
    {"stream/sizes", sizes, ON_HOST | ON_VMM | ON_STAGED, 0},
    {"stream/hundred-megabytes", hundred_megabytes, ON_ERROR_71, 0},
    {"stream/standard-streams", standard_streams, ON_HOST | ON_VMM, 0},
    {"stream/odd-names", odd_names, ON_LINUX, 0},
    {"stream/slow-pipe", slow_pipe, ON_HOST | ON_STAGED, 0},
    {"stream/writer-dies", writer_dies, ON_TRANSPORTS, 0},
    {"stream/reader-dies", reader_dies, ON_HOST | ON_VMM | ON_STAGED, 0},
    {"stream/reader-gives-up", reader_gives_up, ON_LINUX, 0},
    {"stream/closed-output", closed_output, ON_LINUX, 0},
    {"stream/stalled-reader", stalled_reader, ON_HOST, 0},
    {"stream/several-readers", several_readers, ON_LINUX, 0},
    {"stream/late-reader", late_reader, ON_HOST | ON_STAGED, 0},
    {"stream/joining-a-live-stream", joining_a_live_stream, ON_LINUX, 0},
    {"stream/nobody-comes", nobody_comes, ON_LINUX, 0},
    {"stream/bad-files-and-devices", bad_files_and_devices, ON_LINUX, 0},
    {"demo/text", demo_text, ON_ERROR_801, 0},
    {"demo/busy-card", demo_on_a_busy_card, ON_EXCLUSIVE, 0},
    {"demo/notices-failure", demo_notices_failure, ON_LINUX, 0},
    {NULL, NULL, 0, 0},
};
