#include "commands.h"
#include "file.h"
#include "ticket_text.h"
#include "transfer.h"

enum { DEFAULT_TIMEOUT_MS = 60000 };

typedef struct getter {
    const char *source;
    bool has_ticket;
    const char *path;
    int device;
    int64_t timeout_ms;
    bool waits_for_name;
    ticket_text ticket;
    cushare_ticket_details details;
    tool_file output;
    tool_endpoint endpoint;
    cushare_buffer *buffer;
} getter;

static bool is_used_up(const getter *self) {
    return self->has_ticket && self->buffer && !(self->details.flags & CUSHARE_TICKET_MULTIPLE_USE);
}

static cushare_status open_source(getter *self) {
    cushare_context *context = self->endpoint.context;
    /* The bytes are read once, so the bus is no slower a way than a copy. */
    const cushare_open_options options = {.struct_size = sizeof options,
                                          .flags = CUSHARE_BUFFER_ALLOW_MAPPED};
    if (self->has_ticket) {
        return cushare_buffer_open_ticket(context, self->ticket.text, &options, self->timeout_ms,
                                          &self->buffer);
    }
    /* A mistyped ticket comes here too, so there is no waiting unless that was asked for. */
    cushare_status status =
        cushare_buffer_open(context, self->source, &options,
                            self->waits_for_name ? self->timeout_ms : 0, &self->buffer);
    if (status == CUSHARE_NOT_FOUND) {
        return tool_fail(status,
                         "\"%s\" is not a cushare ticket, and no buffer has that name; `cushare "
                         "ls` shows those that do",
                         self->source);
    }
    return status;
}

static cushare_status get_output(getter *self) {
    self->has_ticket = is_meant_as_ticket(self->source);
    if (self->has_ticket) {
        TOOL_TRY(ticket_text_read(&self->ticket, self->source));
        TOOL_TRY(cushare_ticket_info(self->ticket.text, &self->details));
    }
    TOOL_TRY(tool_endpoint_open(&self->endpoint, self->device));
    TOOL_TRY(tool_file_open_output(&self->output, self->path));
    tool_os_catch_interrupts(self->endpoint.context);
    TOOL_TRY(open_source(self));
    cushare_buffer_info info = {.struct_size = sizeof info};
    TOOL_TRY(cushare_buffer_get_info(self->buffer, &info));
    bool coherent = info.flags & CUSHARE_BUFFER_COHERENT;
    if (!coherent) {
        TOOL_TRY(
            cushare_buffer_acquire(self->buffer, CUSHARE_ACCESS_READ, 0, NULL, self->timeout_ms));
    }
    self->output.size = cushare_buffer_bytes(self->buffer);
    TOOL_TRY(tool_endpoint_drain(&self->endpoint, cushare_buffer_data(self->buffer),
                                 self->output.size, tool_file_write, &self->output));
    TOOL_TRY(is_used_up(self) ? tool_file_confirm_read(&self->output) : CUSHARE_OK);
    return tool_file_finish(&self->output);
}

/* The ticket was used up, and this process may now be the data's only holder. */
static void reissue_ticket(getter *self) {
    cushare_ticket_options options = {.struct_size = sizeof options,
                                      .flags = CUSHARE_TICKET_DURABLE | CUSHARE_TICKET_HOST_COPY};
    uv_timeval64_t now;
    if (self->details.expires_unix_ms && uv_gettimeofday(&now) == 0) {
        uint64_t now_ms = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_usec / 1000;
        options.ttl_ms = cs_max(self->details.expires_unix_ms, now_ms + 1) - now_ms;
    }
    char ticket[CUSHARE_TICKET_BYTES];
    cushare_resume(self->endpoint.context);
    if (cushare_buffer_share_ticket(self->buffer, &options, self->timeout_ms, ticket) ==
        CUSHARE_OK) {
        tool_error("the ticket is used up, but the data is kept under a new one:");
        tool_print(TOOL_STDERR, "%s\n", ticket);
    } else {
        tool_error("the ticket is used up, and no new one could be made: %s", cushare_last_error());
    }
}

int get_main(void) {
    getter self = {.source = given.ticket_or_name,
                   .path = given.path,
                   .device = given.device,
                   .timeout_ms = given.timeout_ms,
                   .details = {.struct_size = sizeof self.details}};
    self.waits_for_name = self.timeout_ms != CUSHARE_FOREVER;
    self.timeout_ms = self.waits_for_name ? self.timeout_ms : DEFAULT_TIMEOUT_MS;
    int exit_code = transfer_exit_code(get_output(&self));
    tool_file_close(&self.output);
    if (exit_code != TOOL_SUCCESS && is_used_up(&self)) {
        reissue_ticket(&self);
    }
    cushare_buffer_close(self.buffer);
    tool_endpoint_close(&self.endpoint);
    return transfer_exit(exit_code);
}
