#include "commands.h"
#include "shared/child.h"
#include "shared/json.h"
#include "shared/pattern.h"
#include "shared/progress.h"
#include "shared/units.h"
#include "transfer.h"

enum { EXIT_WAIT_MS = 5000 };

typedef struct demo {
    transfer run;
    tool_pattern pattern;
    char name[64];
    char reader_place[160];
    cushare_writer *writer;
    tool_child *reader;
} demo;

/* The reader answers twice: when it has connected, and when it has checked the frames. */
static void answer(cushare_status status, const tool_endpoint *endpoint) {
    cJSON *message = cJSON_CreateObject();
    tool_json_set_number(message, "status", status);
    tool_json_set_text(message, "error", status == CUSHARE_OK ? "" : cushare_last_error());
    char place[160];
    tool_endpoint_describe(endpoint, place, sizeof place);
    tool_json_set_text(message, "place", place);
    tool_json_set_text(message, "host_reason", endpoint->info.reason);
    tool_parent_send(message);
}

static int run_reader(void) {
    cJSON *order = tool_parent_receive();
    const tool_pattern pattern = {.name = tool_json_text(order, "name"),
                                  .frames = (uint64_t)tool_json_number(order, "frames"),
                                  .frame_bytes = (uint64_t)tool_json_number(order, "frame_bytes"),
                                  .timeout_ms = (int64_t)tool_json_number(order, "timeout_ms")};
    tool_endpoint endpoint = {0};
    cushare_reader *reader = NULL;
    cushare_status status =
        order ? tool_endpoint_open(&endpoint, (int)tool_json_number(order, "device")) : CUSHARE_END;
    if (status == CUSHARE_OK) {
        status =
            cushare_reader_open(endpoint.context, pattern.name, NULL, pattern.timeout_ms, &reader);
    }
    answer(status, &endpoint);
    if (status == CUSHARE_OK) {
        status = tool_pattern_check(&pattern, &endpoint, reader);
        answer(status, &endpoint);
    }
    if (status == CUSHARE_OK) {
        /* The writer still has to read the connection's final state. */
        cJSON_Delete(tool_parent_receive());
    }
    cushare_reader_close(reader);
    tool_endpoint_close(&endpoint);
    cJSON_Delete(order);
    return status == CUSHARE_OK ? TOOL_SUCCESS : TOOL_FAILURE;
}

static cushare_status await_reader(demo *self, int64_t timeout_ms) {
    cJSON *message;
    TOOL_TRY(tool_child_receive(self->reader, cs_deadline(timeout_ms), &message));
    cushare_status status = (cushare_status)tool_json_number(message, "status");
    cushare_context_info *info = &self->run.endpoint.info;
    cs_text_copy(self->reader_place, sizeof self->reader_place, tool_json_text(message, "place"));
    if (!info->reason[0] && !tool_json_is(message, "host_reason", "")) {
        cs_format(info->reason, sizeof info->reason, "the reader is on the host: %s",
                  tool_json_text(message, "host_reason"));
    }
    tool_set_error("the reader failed: %s", tool_json_text(message, "error"));
    cJSON_Delete(message);
    return status;
}

/* The reader starts second, so that on an exclusive card it is the one that takes the host. */
static cushare_status start_reader(demo *self) {
    const char *const arguments[] = {"demo", "--reader", NULL};
    TOOL_TRY(tool_child_start(arguments, NULL, &self->reader));
    cJSON *order = cJSON_CreateObject();
    tool_json_set_text(order, "name", self->name);
    tool_json_set_number(order, "device", self->run.device);
    tool_json_set_number(order, "frames", (double)self->pattern.frames);
    tool_json_set_number(order, "frame_bytes", (double)self->pattern.frame_bytes);
    tool_json_set_number(order, "timeout_ms", (double)self->pattern.timeout_ms);
    TOOL_TRY(tool_child_send(self->reader, order));
    TOOL_TRY(await_reader(self, self->pattern.timeout_ms));
    return cushare_writer_wait_readers(self->writer, 1, self->pattern.timeout_ms);
}

static cushare_status run_writer(demo *self) {
    transfer *run = &self->run;
    const tool_pattern *pattern = &self->pattern;
    TOOL_TRY(tool_endpoint_open(&run->endpoint, run->device));
    cushare_writer_options options = {
        .struct_size = sizeof options, .frame_bytes = pattern->frame_bytes, .slots = 4};
    TOOL_TRY(cushare_writer_create(run->endpoint.context, self->name, &options, &self->writer));
    TOOL_TRY(start_reader(self));
    transfer_start(run);
    while (run->frames < pattern->frames) {
        TOOL_TRY(tool_pattern_send(pattern, run->frames, &run->endpoint, self->writer));
        run->frames++;
        run->bytes += pattern->frame_bytes;
        tool_progress_bytes(run->bytes, pattern->frames * pattern->frame_bytes, run->started_ns);
    }
    TOOL_TRY(await_reader(self, pattern->timeout_ms));
    return cushare_writer_get_connection(self->writer, 0, &run->connection);
}

static void print_text(const demo *self) {
    const transfer *run = &self->run;
    char text[4096];
    tool_print(TOOL_STDOUT, "transport: %s\n", cushare_transport_name(run->connection.transport));
    transfer_reason(run, text, sizeof text);
    tool_print_wrapped(TOOL_STDOUT, "reason:    ", 11,
                       text[0] ? text : "the best transport passed its trial");
    tool_endpoint_describe(&run->endpoint, text, sizeof text);
    tool_print_wrapped(TOOL_STDOUT, "writer:    ", 11, text);
    tool_print_wrapped(TOOL_STDOUT, "reader:    ", 11, self->reader_place);
    transfer_totals(run, text, sizeof text);
    tool_print(TOOL_STDOUT,
               "rate:      %s\n"
               "result:    every byte was right\n\n"
               "The rate includes making and checking the bytes on the CPU. 'cushare bench'\n"
               "measures the transport alone.\n",
               text);
}

int demo_main(void) {
    demo self = {.run = transfer_from_arguments(),
                 .pattern = {.frames = given.count,
                             .frame_bytes = given.frame_bytes,
                             .timeout_ms = given.timeout_ms}};
    if (given.is_child) {
        return run_reader();
    }
    tool_unique_name(self.name, sizeof self.name, "cushare-demo");
    self.pattern.name = self.name;
    transfer_stop(&self.run, run_writer(&self));
    if (self.run.json) {
        tool_print_json(TOOL_STDOUT, transfer_json(&self.run), false);
    } else if (self.run.failure.status == CUSHARE_OK) {
        print_text(&self);
    }
    tool_child_dismiss(self.reader);
    (void)cushare_writer_close(self.writer);
    tool_endpoint_close(&self.run.endpoint);
    tool_child_close(self.reader, cs_deadline(EXIT_WAIT_MS));
    return tool_exit_code(tool_failure_raise(&self.run.failure));
}
