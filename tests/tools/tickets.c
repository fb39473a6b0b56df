/* put, get, rm, ls, top and keeper. */
#include "run.h"

/* A keeper that a failed case leaves behind ends by itself. */
#define SHORT_LIFE "--ttl=100"

static const char *ticket_of(const run *put) {
    size_t length = strcspn(put->out, "\n");
    CHECK(length > 0 && length < CUSHARE_TICKET_BYTES);
    CHECK_SAME_TEXT(put->out + length, "\n");
    CHECK_SAME_TEXT(put->err, "");
    return text_of("%.*s", (int)length, put->out);
}

static const char *put_file(const char *path) {
    return ticket_of(RUN(0, "cushare", "put", path, owner_device(), SHORT_LIFE));
}

static void round_trip_of(size_t bytes) {
    /* ipc memory ends with its owner, so the ticket opens the host copy. */
    const char *const *allowed = WORDS(test_on(ON_IPC) ? "CUSHARE_TRANSPORT=ipc,staged" : NULL);
    const char *input = random_file("in", bytes);
    const char *ticket =
        ticket_of(RUN_WITH(allowed, 0, "cushare", "put", input, owner_device(), SHORT_LIFE));
    RUN_WITH(allowed, 0, "cushare", "get", ticket, "out", guest_device());
    CHECK(same_files(input, path_of("out")));
    CHECK_TEXT(RUN(1, "cushare", "get", ticket, "out", "--device=host")->err, "used");
    CHECK(same_files(input, path_of("out")));
}

static void round_trip(void) {
    round_trip_of(5 * CS_MIB + 1);
}

static void small_files(void) {
    round_trip_of(1000);
    round_trip_of(0);
}

static void standard_streams(void) {
    size_t length;
    const char *input = random_file("in", 2500000);
    const char *bytes = read_file(input, &length);
    run *put =
        run_start(&(run_options){.input_pipe = true}, WORDS("cushare", "put", "-", SHORT_LIFE));
    run_write(put, bytes, length);
    run_close_pipe(put);
    CHECK(same_files(input, RUN(0, "cushare", "get", ticket_of(ENDS(put, 0)))->out_path));
}

static void bad_output_keeps_the_ticket(void) {
    const char *input = random_file("in", 1000);
    const char *ticket = put_file(input);
    CHECK_TEXT(RUN(1, "cushare", "get", ticket, "absent/out")->err, "cannot open");
    RUN(1, "cushare", "get", ticket, "out", "--device=7");
    CHECK_EQUAL(file_size(path_of("out")), -1);
    CHECK(same_files(input, RUN(0, "cushare", "get", ticket, "-")->out_path));
}

static void bad_tickets(void) {
    write_file(path_of("in"), "data", 4);
    const char *ticket = put_file("in");
    char altered[CUSHARE_TICKET_BYTES];
    cs_text_copy(altered, sizeof altered, ticket);
    altered[20] = altered[20] == 'A' ? 'B' : 'A';
    CHECK_TEXT(RUN(1, "cushare", "get", altered, "out")->err, "altered");
    CHECK_TEXT(RUN(1, "cushare", "get", text_of("%.30s", ticket), "out")->err, "truncated");
    CHECK_TEXT(RUN(1, "cushare", "get", "in", "out")->err, "ticket");
    CHECK_TEXT(RUN(1, "cushare", "get", "-", "out")->err, "ticket");
    CHECK_EQUAL(file_size(path_of("out")), -1);
    CHECK_SAME_TEXT(RUN(0, "cushare", "get", ticket)->out, "data");
    ticket = ticket_of(RUN(0, "cushare", "put", "in", "--ttl", "2"));
    uv_sleep(2050);
    CHECK_TEXT(RUN(1, "cushare", "get", ticket)->err, "expired");
    CHECK_TEXT(RUN(1, "cushare", "put", "absent")->err, "cannot open \"absent\"");
}

static void get_saved(const void *bytes, size_t length) {
    const run_options options = {.input_path = path_of("ticket")};
    write_file(options.input_path, bytes, length);
    CHECK_SAME_TEXT(ENDS(run_start(&options, WORDS("cushare", "get", "-")), 0)->out, "data");
}

static void saved_and_pasted(void) {
    write_file(path_of("in"), "data", 4);
    const char *text = text_of("\xef\xbb\xbf%s\r\n", put_file("in"));
    get_saved(text, strlen(text));
    unsigned char utf16[2 * CUSHARE_TICKET_BYTES + 8] = {0xFF, 0xFE};
    text = text_of("%s\r\n", put_file("in"));
    for (size_t i = 0; text[i]; i++) {
        utf16[2 + 2 * i] = (unsigned char)text[i];
    }
    get_saved(utf16, 2 + 2 * strlen(text));
    text = text_of(" \"%s\"\xc2\xa0\n", put_file("in"));
    CHECK_SAME_TEXT(RUN(0, "cushare", "get", text)->out, "data");
}

static void ticket_from_a_program(void) {
    cushare_context *context = meeting_context();
    char data[] = "0123456789";
    for (uint32_t flags = 0; flags <= CUSHARE_BUFFER_COHERENT; flags++) {
        const cushare_buffer_options options = {.struct_size = sizeof options, .flags = flags};
        const cushare_ticket_options range = {.struct_size = sizeof range, .offset = 2, .bytes = 3};
        cushare_buffer *buffer;
        char ticket[CUSHARE_TICKET_BYTES];
        CHECK_OK(
            cushare_buffer_export(context, data, 10, CUSHARE_EXPORT_COPY, &options, NULL, &buffer));
        CHECK_OK(cushare_buffer_share_ticket(buffer, &range, PATIENT_MS, ticket));
        CHECK_SAME_TEXT(RUN(0, "cushare", "get", ticket, PATIENT)->out, "234");
        cushare_buffer_close(buffer);
    }
    cushare_context_close(context);
}

static void named_keeper(void) {
    write_file(path_of("in"), "data", 4);
    CHECK_TEXT(RUN(1, "cushare", "put", "in", "--keeper=store")->err, "store");
    run *keeper = START("cushare", "keeper", "--name", "store");
    EVENTUALLY(file_size(keeper->err_path) > 0);
    CHECK_TEXT(RUN(1, "cushare", "keeper", "--name=store")->err, "store");
    const char *first = ticket_of(RUN(0, "cushare", "put", "in", "--keeper=store"));
    CHECK_SAME_TEXT(RUN(0, "cushare", "get", first)->out, "data");
    uv_sleep(1500); /* longer than the keeper that is started on demand stays idle */
    const char *second = ticket_of(RUN(0, "cushare", "put", "in", "--keeper=store"));
    run_kill(keeper);
    RUN(1, "cushare", "get", second);
}

static void keeper_on_demand(void) {
    RUN(0, "cushare", "keeper");
    cushare_context *context = meeting_context();
    CHECK_OK(cushare_keeper_start(context, NULL));
    CHECK_SAME_TEXT(RUN(0, "cushare", "keeper")->err, "");
    cushare_context_close(context);
    CHECK_TEXT(RUN(1, "cushare", "keeper", "--detach", "--allow-users", "who?")->err, "who?");
}

static void relative_directory(void) {
    const char *const *variables = WORDS("CUSHARE_DIR=place");
    write_file(path_of("in"), "data", 4);
    const char *ticket = ticket_of(RUN_WITH(variables, 0, "cushare", "put", "in", SHORT_LIFE));
    CHECK_SAME_TEXT(RUN_WITH(variables, 0, "cushare", "get", ticket)->out, "data");
}

static void listing(void) {
    const run *empty = RUN(0, "cushare", "ls");
    CHECK_SAME_TEXT(empty->out, "");
    CHECK_TEXT(empty->err, "No live");
    cushare_context *context = meeting_context();
    cushare_buffer *buffer;
    CHECK_OK(cushare_buffer_create(context, 3 * CS_MIB, NULL, &buffer));
    CHECK_OK(cushare_buffer_share(buffer, "weights\033[2J\n"));
    run *sender = run_start(&(run_options){.input_pipe = true}, WORDS("cushare", "send", "cam"));
    run *receiver = START("cushare", "recv", "cam", PATIENT);
    await_listed("cam", 1);
    const cJSON *entries =
        tool_json_get(parse_line(RUN(0, "cushare", "ls", "--json", PATIENT)->out), "entries");
    CHECK_EQUAL(cJSON_GetArraySize(entries), 2);
    const cJSON *channel = cJSON_GetArrayItem(entries, 0);
    CHECK_SAME_TEXT(tool_json_text(channel, "kind"), "channel");
    CHECK_SAME_TEXT(tool_json_text(channel, "transport"), "vmm");
    CHECK_EQUAL(tool_json_number(channel, "pid"), sender->process.pid);
    CHECK_SAME_TEXT(tool_json_text(channel->next, "name"), "weights\033[2J\n");
    const char *table = RUN(0, "cushare", "ls", PATIENT)->out;
    CHECK_TEXT(table, "READERS  TRANSPORT   DROPPED  NAME\n");
    CHECK_TEXT(table, "      1  vmm               0  cam\n");
    CHECK_TEXT(table, "3 MiB");
    CHECK_TEXT(table, "weights\\x1b[2J\\x0a\n");
    run_close_pipe(sender);
    ENDS(sender, 0);
    ENDS(receiver, 0);
    cushare_buffer_close(buffer);
    cushare_context_close(context);
}

static void kept_tickets_are_listed_and_removed(void) {
    const char *ticket = put_file(random_file("in", 2048));
    const char *table = RUN(0, "cushare", "ls", PATIENT)->out;
    CHECK_TEXT(table, "Keeper on demand");
    CHECK_TEXT(table, "2 KiB        1  in ");
    const char *json = RUN(0, "cushare", "ls", "--json", PATIENT)->out;
    const cJSON *keeper = cJSON_GetArrayItem(tool_json_get(parse_line(json), "keepers"), 0);
    const cJSON *held = cJSON_GetArrayItem(tool_json_get(keeper, "held"), 0);
    CHECK_EQUAL(tool_json_number(held, "bytes"), 2048);
    CHECK(tool_json_number(held, "expires_unix_ms") > (double)cs_unix_ms());
    CHECK(!strstr(json, "cushare1-"));
    RUN(0, "cushare", "rm", ticket);
    CHECK_TEXT(RUN(1, "cushare", "get", ticket)->err, "revoked");
    CHECK_TEXT(RUN(1, "cushare", "rm", ticket)->err, "revoked");
    CHECK_SAME_TEXT(RUN(0, "cushare", "ls", PATIENT)->out, "");
}

static void a_killed_keeper_is_not_a_used_ticket(void) {
    const char *ticket = put_file(random_file("in", 10));
    const cJSON *keepers =
        tool_json_get(parse_line(RUN(0, "cushare", "ls", "--json", PATIENT)->out), "keepers");
    CHECK_EQUAL(uv_kill((int)tool_json_number(cJSON_GetArrayItem(keepers, 0), "pid"), SIGKILL), 0);
    EVENTUALLY(!strstr(RUN(0, "cushare", "ls", PATIENT)->out, "Keeper"));
    CHECK_TEXT(RUN(1, "cushare", "get", ticket)->err, "the keeper that held the ticket has gone");
}

static void an_unread_pipe_loses_no_data(void) {
    const char *input = random_file("in", 10);
    run *get = run_start(&(run_options){.output_pipe = true},
                         WORDS("cushare", "get", put_file(input), PATIENT));
    run_close_pipe(get);
    const char *ticket = strstr(ENDS(get, 1)->err, "cushare1-");
    CHECK(ticket && same_files(input, RUN(0, "cushare", "get", ticket)->out_path));
}

static void named_buffers_are_read_and_watched(void) {
    static const char name[] = "w\x7f\xc2\x9b";
    cushare_context *context = meeting_context();
    cushare_buffer *buffer;
    char data[] = "data";
    CHECK_OK(cushare_buffer_export(context, data, 4, CUSHARE_EXPORT_COPY, NULL, NULL, &buffer));
    CHECK_OK(cushare_buffer_share(buffer, "weights"));
    CHECK_OK(cushare_buffer_share(buffer, name));
    static const char *const devices[] = {"cpu", "HOST", "cuda:0", "Auto"};
    for (size_t i = 0; i < CS_COUNT(devices); i++) {
        CHECK_SAME_TEXT(RUN(0, "cushare", "get", "weights", "--device", devices[i])->out, "data");
    }
    CHECK_TEXT(RUN(0, "cushare", "ls", "--json", PATIENT)->out, "\"w\\u007f\\u009b\"");
    cushare_buffer_close(buffer);

    cushare_writer *writer;
    cushare_reader *reader;
    CHECK_OK(cushare_writer_create(context, "cam", NULL, &writer));
    CHECK_OK(cushare_reader_open(context, "cam", NULL, PATIENT_MS, &reader));
    CHECK_OK(cushare_writer_send(writer, data, 4, NULL, NULL, PATIENT_MS));
    CHECK_TEXT(RUN(0, "cushare", "top", "--count=1", "--interval=1ms")->out,
               "     1        0       2 MiB        1  host       cam\n");
    cushare_reader_close(reader);
    run *top = START("cushare", "top", "--json", "--count=1", "--interval=0.3");
    EVENTUALLY(cushare_writer_send(writer, data, 4, NULL, NULL, PATIENT_MS) == CUSHARE_OK &&
               file_size(top->out_path) > 0);
    const cJSON *entry =
        cJSON_GetArrayItem(tool_json_get(parse_line(ENDS(top, 0)->out), "entries"), 0);
    CHECK(tool_json_number(entry, "frames_per_second") > 0);
    CHECK_EQUAL(tool_json_number(entry, "published_bytes"),
                4 * tool_json_number(entry, "published"));
    CHECK_OK(cushare_writer_close(writer));
    cushare_context_close(context);
}

const test_case ticket_cases[] = {
    {"ticket/listed-and-removed", kept_tickets_are_listed_and_removed, ON_LINUX, 0},
    {"ticket/killed-keeper", a_killed_keeper_is_not_a_used_ticket, ON_LINUX, 0},
    {"ticket/unread-pipe", an_unread_pipe_loses_no_data, ON_LINUX, 0},
    {"ls/get-and-top", named_buffers_are_read_and_watched, ON_LINUX, 0},
    {"ticket/round-trip", round_trip, ON_ALL, 0},
    {"ticket/small-files", small_files, ON_HOST | ON_VMM | ON_IPC | ON_STAGED, 0},
    {"ticket/standard-streams", standard_streams, ON_LINUX, 0},
    {"ticket/bad-output", bad_output_keeps_the_ticket, ON_LINUX, 0},
    {"ticket/bad-tickets", bad_tickets, ON_LINUX, 0},
    {"ticket/saved-and-pasted", saved_and_pasted, ON_LINUX, 0},
    {"ticket/from-a-program", ticket_from_a_program, ON_LINUX, 0},
    {"keeper/named", named_keeper, ON_LINUX, 0},
    {"keeper/on-demand", keeper_on_demand, ON_LINUX, 0},
    {"keeper/relative-directory", relative_directory, ON_LINUX, 0},
    {"ls/listing", listing, ON_LINUX, 0},
    {NULL, NULL, 0, 0},
};
