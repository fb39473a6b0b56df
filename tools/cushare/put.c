#include "commands.h"
#include "file.h"
#include "shared/progress.h"
#include "shared/units.h"
#include "transfer.h"

#include <stdlib.h>

/* Smaller files are read first and measured after, since those in /proc and /sys misstate their
 * size. */
#define TRUSTED_SIZE_BYTES CS_MIB

enum { WAIT_MS = 120000, SLOWEST_BYTES_A_MS = 20000 };

typedef struct putter {
    const char *path;
    int device;
    int64_t ttl_ms;
    const char *keeper;
    tool_file input;
    tool_endpoint endpoint;
    char *gathered;
    cushare_buffer *buffer;
} putter;

/* The input, the buffer and its host copy must all fit. */
static uint64_t gather_limit(void) {
    uint64_t constrained = uv_get_constrained_memory();
    return cs_min(uv_get_total_memory(), constrained ? constrained : UINT64_MAX) / 3;
}

static cushare_status load_unknown_size(putter *self) {
    uint64_t limit = gather_limit();
    size_t used = 0;
    while (!self->input.ended) {
        if (used >= limit) {
            return tool_fail(CUSHARE_TOO_LARGE,
                             "the input is over %s, a third of the memory; stream it with `cushare "
                             "send`, or name a regular file",
                             tool_size_text(limit).text);
        }
        size_t room = (size_t)cs_min(cs_max(used, CS_MIB), limit - used);
        char *larger = realloc(self->gathered, used + room);
        if (!larger) {
            return tool_fail_memory();
        }
        self->gathered = larger;
        size_t length;
        TOOL_TRY(tool_file_read_fully(&self->input, larger + used, room, &length));
        used += length;
    }
    TOOL_TRY(cushare_buffer_export(self->endpoint.context, self->gathered, used,
                                   CUSHARE_EXPORT_COPY, NULL, NULL, &self->buffer));
    return cushare_stream_synchronize(self->endpoint.context, NULL, WAIT_MS);
}

static cushare_status load_known_size(putter *self) {
    uint64_t size = self->input.size;
    uint64_t filled;
    char beyond;
    size_t beyond_length;
    TOOL_TRY(cushare_buffer_create(self->endpoint.context, size, NULL, &self->buffer));
    TOOL_TRY(cushare_buffer_acquire(self->buffer, CUSHARE_ACCESS_WRITE, 0, NULL, WAIT_MS));
    TOOL_TRY(tool_endpoint_fill(&self->endpoint, cushare_buffer_data(self->buffer), size,
                                tool_file_read_fully, &self->input, &filled));
    TOOL_TRY(tool_file_read_fully(&self->input, &beyond, 1, &beyond_length));
    if (filled != size || beyond_length != 0) {
        return tool_fail(CUSHARE_SYSTEM,
                         "\"%s\" changed its size while it was read; wait until it is complete",
                         self->path);
    }
    return cushare_buffer_release(self->buffer, NULL);
}

static cushare_status put_input(putter *self) {
    TOOL_TRY(tool_file_open_input(&self->input, self->path));
    TOOL_TRY(tool_endpoint_open(&self->endpoint, self->device));
    tool_os_catch_interrupts(self->endpoint.context);
    /* Standard input may stand anywhere in its file. */
    bool size_known = self->input.path && self->input.size >= TRUSTED_SIZE_BYTES;
    TOOL_TRY(size_known ? load_known_size(self) : load_unknown_size(self));
    tool_progress_clear();
    const cushare_ticket_options options = {
        .struct_size = sizeof options,
        .ttl_ms = (uint64_t)self->ttl_ms,
        .flags = CUSHARE_TICKET_DURABLE | CUSHARE_TICKET_HOST_COPY,
        .keeper = self->keeper,
    };
    char ticket[CUSHARE_TICKET_BYTES];
    /* A named keeper that is not running is waited for too, so the wait is short but for the time
     * that the host copy may take. */
    int64_t timeout_ms =
        (self->keeper ? 0 : WAIT_MS) + (int64_t)(self->input.done / SLOWEST_BYTES_A_MS);
    TOOL_TRY(cushare_buffer_share_ticket(self->buffer, &options, timeout_ms, ticket));
    tool_print(TOOL_STDOUT, "%s\n", ticket);
    if (tool_check_stdout() != CUSHARE_OK) {
        /* Nobody has the ticket, so nobody could ever free its memory. */
        cushare_resume(self->endpoint.context);
        (void)cushare_ticket_revoke(self->endpoint.context, ticket, WAIT_MS);
    }
    return tool_check_stdout();
}

int put_main(void) {
    putter self = {
        .path = given.path, .device = given.device, .ttl_ms = given.ttl_ms, .keeper = given.keeper};
    int exit_code = transfer_exit_code(put_input(&self));
    tool_file_close(&self.input);
    cushare_buffer_close(self.buffer);
    tool_endpoint_close(&self.endpoint);
    free(self.gathered);
    return transfer_exit(exit_code);
}
