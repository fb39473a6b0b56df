#include "worker.h"
#include "shared/child.h"
#include "shared/pattern.h"

/* More frames than slots, so that a slot is reused; and large enough to meet a cap on pinning. */
enum { TRIAL_FRAMES = 3, TRIAL_SLOTS = 2, TRIAL_FRAME_BYTES = 1 << 20, CONNECT_WAIT_MS = 1000 };

typedef struct worker {
    const cJSON *order;
    cJSON *answer;
    tool_endpoint endpoint;
    cushare_writer *writer;
    cushare_reader *reader;
} worker;

static tool_pattern pattern_of(const worker *self) {
    return (tool_pattern){.name = tool_json_text(self->order, "name"),
                          .frames = TRIAL_FRAMES,
                          .frame_bytes = TRIAL_FRAME_BYTES,
                          .timeout_ms = (int64_t)tool_json_number(self->order, "timeout_ms")};
}

static cushare_status load(worker *self) {
    return probe_load_driver(self->answer);
}

static cushare_status list(worker *self) {
    return probe_list_devices(self->answer);
}

static cushare_status ask_nvml(worker *self) {
    return probe_ask_nvml(self->answer);
}

static void close_channel(worker *self) {
    cushare_reader_close(self->reader);
    (void)cushare_writer_close(self->writer);
    self->reader = NULL;
    self->writer = NULL;
}

static cushare_status leave(worker *self) {
    close_channel(self);
    tool_endpoint_close(&self->endpoint);
    return CUSHARE_OK;
}

/* Each trial gets a new context, since a context remembers which transports have failed. */
static cushare_status enter(worker *self) {
    int device = (int)tool_json_number(self->order, "device");
    leave(self);
    TOOL_TRY(tool_endpoint_open(&self->endpoint, device));
    tool_json_set_text(self->answer, "host_reason", self->endpoint.info.reason);
    return tool_json_flag(self->order, "keep") ? probe_keep_device(device) : CUSHARE_OK;
}

static cushare_status create_writer(worker *self) {
    const cushare_writer_options options = {
        .struct_size = sizeof options,
        .frame_bytes = TRIAL_FRAME_BYTES,
        .slots = TRIAL_SLOTS,
        .transports = (uint32_t)tool_json_number(self->order, "transports"),
    };
    return cushare_writer_create(self->endpoint.context, pattern_of(self).name, &options,
                                 &self->writer);
}

static cushare_status open_reader(worker *self) {
    const cushare_reader_options options = {.struct_size = sizeof options, .max_held = 1};
    tool_pattern pattern = pattern_of(self);
    return cushare_reader_open(self->endpoint.context, pattern.name, &options, pattern.timeout_ms,
                               &self->reader);
}

static cushare_status write_frames(worker *self) {
    tool_pattern pattern = pattern_of(self);
    TOOL_TRY(cushare_writer_wait_readers(self->writer, 1, pattern.timeout_ms));
    for (uint64_t index = 0; index < pattern.frames; index++) {
        TOOL_TRY(tool_pattern_send(&pattern, index, &self->endpoint, self->writer));
    }
    TOOL_TRY(cushare_writer_flush(self->writer, pattern.timeout_ms));
    cushare_connection connection = {.struct_size = sizeof connection};
    if (cushare_writer_get_connection(self->writer, 0, &connection) == CUSHARE_OK) {
        tool_json_set_connection(self->answer, &connection);
    }
    return CUSHARE_OK;
}

static cushare_status check_frames(worker *self) {
    tool_pattern pattern = pattern_of(self);
    cushare_connection connection = {.struct_size = sizeof connection};
    TOOL_TRY(tool_pattern_check(&pattern, &self->endpoint, self->reader));
    TOOL_TRY(cushare_reader_get_connection(self->reader, &connection));
    tool_json_set_connection(self->answer, &connection);
    return CUSHARE_OK;
}

/* A real reader would set off a writer that is waiting for one. */
static cushare_status try_writer(worker *self) {
    cushare_connection connection = {.struct_size = sizeof connection};
    TOOL_TRY(cushare_probe_channel(self->endpoint.context, pattern_of(self).name, CONNECT_WAIT_MS,
                                   &connection));
    tool_json_set_connection(self->answer, &connection);
    const char *stall = strstr(connection.summary, CS_STALL_LEAD);
    tool_json_set_text(self->answer, "stall", stall ? stall : "");
    return CUSHARE_OK;
}

static cushare_status obey(worker *self) {
    static const struct {
        const char *name;
        cushare_status (*run)(worker *self);
    } steps[] = {
        {"load", load},
        {"list", list},
        {"nvml", ask_nvml},
        {"enter", enter},
        {"create", create_writer},
        {"open", open_reader},
        {"write", write_frames},
        {"check", check_frames},
        {"connect", try_writer},
        {"leave", leave},
    };
    for (size_t i = 0; i < CS_COUNT(steps); i++) {
        if (tool_json_is(self->order, "do", steps[i].name)) {
            return steps[i].run(self);
        }
    }
    return tool_fail(CUSHARE_PROTOCOL, "cushare-probe was replaced while it ran; run it again");
}

int probe_worker_main(void) {
    worker self = {0};
    tool_os_crash_quietly();
    for (cJSON *order = tool_parent_receive(); order; order = tool_parent_receive()) {
        self.order = order;
        self.answer = cJSON_CreateObject();
        cushare_status status = obey(&self);
        tool_json_set_text(self.answer, "done", tool_json_text(order, "do"));
        tool_json_set_number(self.answer, "status", status);
        tool_json_set_text(self.answer, "error", status == CUSHARE_OK ? "" : cushare_last_error());
        tool_parent_send(self.answer);
        if (status != CUSHARE_OK) {
            close_channel(&self); /* so that the other worker stops waiting */
        }
        cJSON_Delete(order);
    }
    leave(&self);
    return TOOL_SUCCESS;
}
