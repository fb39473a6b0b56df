#include "commands.h"
#include "file.h"
#include "transfer.h"

#include <string.h>

enum { DEFAULT_TIMEOUT_MS = 60000, TICKET_FILE_BYTES = 4096 };

typedef struct getter {
    const char *given_ticket;
    const char *path;
    int device;
    int64_t timeout_ms;
    char ticket[TICKET_FILE_BYTES];
    cushare_ticket_details details;
    tool_file output;
    tool_endpoint endpoint;
    cushare_buffer *buffer;
} getter;

/* A ticket is ASCII. Saving or pasting it adds byte order marks, the zeros of UTF-16 (as
 * PowerShell's > writes), no-break spaces and quotes, none of which a ticket has. */
static void keep_ticket_characters(char *text, size_t length) {
    size_t kept = 0;
    for (size_t i = 0; i < length; i++) {
        if (text[i] != '\0' && (unsigned char)text[i] < 0x80 && !strchr("\"'`", text[i])) {
            text[kept++] = text[i];
        }
    }
    text[kept] = '\0';
}

static cushare_status read_ticket(getter *self) {
    size_t length = 0;
    if (strcmp(self->given_ticket, "-") == 0) {
        tool_file input;
        TOOL_TRY(tool_file_open_input(&input, "-"));
        TOOL_TRY(tool_file_read_fully(&input, self->ticket, sizeof self->ticket - 1, &length));
    } else {
        cs_text_copy(self->ticket, sizeof self->ticket, self->given_ticket);
        length = strlen(self->ticket);
    }
    keep_ticket_characters(self->ticket, length);
    return cushare_ticket_info(self->ticket, &self->details);
}

static cushare_status get_output(getter *self) {
    TOOL_TRY(read_ticket(self));
    TOOL_TRY(tool_endpoint_open(&self->endpoint, self->device));
    TOOL_TRY(tool_file_open_output(&self->output, self->path));
    tool_os_catch_interrupts(self->endpoint.context);
    /* The bytes are read once, so the bus is no slower a way than a copy. */
    const cushare_open_options options = {.struct_size = sizeof options,
                                          .flags = CUSHARE_BUFFER_ALLOW_MAPPED};
    TOOL_TRY(cushare_buffer_open_ticket(self->endpoint.context, self->ticket, &options,
                                        self->timeout_ms, &self->buffer));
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

int get_main(int argc, char **argv) {
    getter self = {.path = "-",
                   .device = TOOL_DEVICE_AUTO,
                   .timeout_ms = DEFAULT_TIMEOUT_MS,
                   .details = {.struct_size = sizeof self.details}};
    const tool_option options[] = {
        {.name = "TICKET",
         .kind = TOOL_TEXT,
         .target = &self.given_ticket,
         .help = "from `cushare put` or a program; - reads it from standard input"},
        {.name = "[FILE|-]",
         .kind = TOOL_TEXT,
         .target = &self.path,
         .help = "where to write (default: standard output)"},
        tool_device_option(&self.device),
        transfer_timeout_option(&self.timeout_ms,
                                "the longest wait for the ticket's holder (default: 60)"),
    };
    const tool_command command = {"cushare get",
                                  "Writes the bytes that a ticket stands for. If writing fails "
                                  "after the ticket is used up, it prints a new one on stderr.",
                                  options, CS_COUNT(options)};
    int exit_code;
    if (!tool_parse(&command, argc, argv, &exit_code)) {
        return exit_code;
    }
    exit_code = transfer_exit_code(get_output(&self));
    tool_file_close(&self.output);
    /* A pipe's reader that stops early, such as `head`, has had all that it wanted. */
    if (exit_code != TOOL_SUCCESS && self.buffer && !self.output.ended &&
        !(self.details.flags & CUSHARE_TICKET_MULTIPLE_USE)) {
        reissue_ticket(&self);
    }
    cushare_buffer_close(self.buffer);
    tool_endpoint_close(&self.endpoint);
    return transfer_exit(exit_code);
}
