#include "pinned.h"
#include "shared/failure.h"

#include <stdlib.h>

static cushare_status pin(pinned_memory *self, cushare_context *context, size_t bytes) {
    const cushare_buffer_options options = {.struct_size = sizeof options,
                                            .flags = CUSHARE_BUFFER_COHERENT,
                                            .transports = CUSHARE_TRANSPORT_MAPPED};
    const cushare_context_options on_host = {.struct_size = sizeof on_host,
                                             .location = CUSHARE_LOCATION_HOST};
    char ticket[CUSHARE_TICKET_BYTES];
    TOOL_TRY(cushare_buffer_create(context, bytes, &options, &self->buffer));
    TOOL_TRY(cushare_buffer_share_ticket(self->buffer, NULL, 0, ticket));
    TOOL_TRY(cushare_context_create(&on_host, &self->host_context));
    return cushare_buffer_open_ticket(self->host_context, ticket, NULL, 0, &self->host_view);
}

cushare_status pinned_allocate(pinned_memory *self, cushare_context *context, size_t bytes) {
    *self = (pinned_memory){0};
    if (pin(self, context, bytes) == CUSHARE_OK) {
        self->on_host = cushare_buffer_data(self->host_view);
        self->on_device = cushare_buffer_data(self->buffer);
        return CUSHARE_OK;
    }
    pinned_free(self);
    self->on_host = self->on_device = malloc(bytes);
    return self->on_host ? CUSHARE_OK : tool_fail_memory();
}

void pinned_free(pinned_memory *self) {
    if (!self->host_view) {
        free(self->on_host);
    }
    cushare_buffer_close(self->host_view);
    cushare_context_close(self->host_context);
    cushare_buffer_close(self->buffer);
    *self = (pinned_memory){0};
}
