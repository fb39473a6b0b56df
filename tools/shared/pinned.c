#include "shared/pinned.h"

#include <stdbool.h>
#include <stdlib.h>

static bool pin(pinned_memory *self, cushare_context *context, size_t bytes) {
    const cushare_buffer_options options = {.struct_size = sizeof options,
                                            .flags = CUSHARE_BUFFER_COHERENT,
                                            .transports = CUSHARE_TRANSPORT_MAPPED};
    const cushare_context_options on_host = {.struct_size = sizeof on_host,
                                             .location = CUSHARE_LOCATION_HOST};
    char ticket[CUSHARE_TICKET_BYTES];
    return cushare_buffer_create(context, bytes, &options, &self->buffer) == CUSHARE_OK &&
           cushare_buffer_share_ticket(self->buffer, NULL, 0, ticket) == CUSHARE_OK &&
           cushare_context_create(&on_host, &self->host_context) == CUSHARE_OK &&
           cushare_buffer_open_ticket(self->host_context, ticket, NULL, 0, &self->host_view) ==
               CUSHARE_OK;
}

cushare_status pinned_allocate(pinned_memory *self, cushare_context *context, size_t bytes) {
    *self = (pinned_memory){0};
    if (pin(self, context, bytes)) {
        self->on_host = cushare_buffer_data(self->host_view);
        self->on_device = cushare_buffer_data(self->buffer);
        return CUSHARE_OK;
    }
    pinned_free(self);
    self->on_host = self->on_device = malloc(bytes);
    if (!self->on_host) {
        cushare_set_last_error("out of host memory; free some, or raise the limit");
        return CUSHARE_OUT_OF_MEMORY;
    }
    return CUSHARE_OK;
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
