#include "commands.h"
#include "listing.h"
#include "shared/progress.h"
#include "transfer.h"
#include "upload.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 256 };

typedef struct loader {
    const char *path;
    const char *name;
    const char *stamp;
    const char *keeper;
    int device;
    model_files model;
    cushare_tensor *places;
    const char **names;
    uint64_t bytes;
    char *metadata;
    tool_endpoint endpoint;
    cushare_buffer *buffer;
} loader;

static cushare_status place_tensors(loader *self) {
    const tensor_list *list = &self->model.tensors;
    if (list->count == 0) {
        return fail_format("\"%s\" holds no tensors; name a file that does", self->path);
    }
    self->places = calloc(list->count, sizeof *self->places);
    self->names = calloc(list->count, sizeof *self->names);
    if (!self->places || !self->names) {
        return tool_fail_memory();
    }
    for (size_t i = 0; i < list->count && self->bytes <= CUSHARE_MAX_BYTES; i++) {
        self->names[i] = list->items[i].name;
        self->places[i] = list->items[i].tensor;
        self->places[i].offset = cs_round_up(self->bytes, ALIGNMENT);
        self->bytes = self->places[i].offset + list->items[i].bytes;
    }
    return CUSHARE_OK;
}

/* The metadata is the file's own, a JSON object of strings, with any stamp added. */
static cushare_status write_metadata(loader *self) {
    tensor_list *list = &self->model.tensors;
    if (self->model.is_lone_array && self->stamp) {
        return fail_format("a .npy file has no room for a stamp; drop --stamp");
    }
    if (self->stamp) {
        list->metadata = list->metadata ? list->metadata : cJSON_CreateObject();
        tool_json_set_text(list->metadata, "cushare.stamp", self->stamp);
    }
    if (!list->metadata && !self->stamp) {
        return CUSHARE_OK;
    }
    self->metadata = cJSON_PrintUnformatted(list->metadata);
    return self->metadata ? CUSHARE_OK : tool_fail_memory();
}

/* Taking the name would say so too, but only after the whole load. */
static cushare_status check_name_is_free(const loader *self) {
    cJSON *listing;
    TOOL_TRY(listing_fetch(self->endpoint.context, 0, &listing));
    bool is_taken = tool_json_find(tool_json_get(listing, "entries"), "name", self->name) != NULL;
    cJSON_Delete(listing);
    return is_taken ? tool_fail(
                          CUSHARE_NAME_IN_USE,
                          "the name \"%s\" is in use; free it with `cushare rm`, or choose another",
                          self->name)
                    : CUSHARE_OK;
}

/* The name comes last, so a failure or a kill leaves nothing. */
static cushare_status load(loader *self) {
    tool_os_raise_file_limit();
    TOOL_TRY(model_files_open(&self->model, self->path));
    TOOL_TRY(place_tensors(self));
    TOOL_TRY(write_metadata(self));
    TOOL_TRY(tool_endpoint_open(&self->endpoint, self->device));
    tool_os_catch_interrupts(self->endpoint.context);
    TOOL_TRY(check_name_is_free(self));
    const cushare_description description = {
        .struct_size = sizeof description,
        .tensors = self->places,
        .tensor_count = self->model.tensors.count,
        .metadata = self->metadata,
        .metadata_bytes = self->metadata ? strlen(self->metadata) : 0,
        .names = self->model.is_lone_array ? NULL : self->names};
    const cushare_buffer_options options = {.struct_size = sizeof options,
                                            .flags = CUSHARE_BUFFER_DURABLE,
                                            .description = &description,
                                            .keeper = self->keeper,
                                            .max_copies = CUSHARE_MAX_COPIES};
    TOOL_TRY(cushare_buffer_create(self->endpoint.context, cs_max(self->bytes, 1), &options,
                                   &self->buffer));
    TOOL_TRY(
        cushare_buffer_acquire(self->buffer, CUSHARE_ACCESS_OVERWRITE, 0, NULL, CUSHARE_FOREVER));
    TOOL_TRY(upload_model(&self->endpoint, &self->model, self->places,
                          cushare_buffer_data(self->buffer)));
    TOOL_TRY(cushare_buffer_release(self->buffer, NULL));
    return cushare_buffer_share(self->buffer, self->name);
}

static void print_summary(const loader *self, uint64_t started_ns) {
    cushare_connection connection = {.struct_size = sizeof connection};
    char place[160];
    size_t count = self->model.tensors.count;
    tool_endpoint_describe(&self->endpoint, place, sizeof place);
    (void)cushare_buffer_get_connection(self->buffer, &connection);
    tool_print(TOOL_STDERR, "Loaded %zu tensor%s, %s, for %s in %.2f s\n", count,
               tool_plural(count), tool_size_text(self->bytes).text, place,
               (double)(cushare_now_ns() - started_ns) / 1e9);
    if (connection.transport != CUSHARE_TRANSPORT_VMM && self->device != TOOL_DEVICE_HOST) {
        tool_print_wrapped(TOOL_STDERR, "  ", 2, connection.summary);
    }
}

int load_main(void) {
    loader self = {.path = given.path,
                   .name = given.name,
                   .device = given.device,
                   .stamp = given.stamp,
                   .keeper = given.keeper};
    uint64_t started_ns = cushare_now_ns();
    int exit_code = transfer_exit_code(load(&self));
    if (exit_code == TOOL_SUCCESS) {
        print_summary(&self, started_ns);
    }
    cushare_buffer_close(self.buffer);
    tool_endpoint_close(&self.endpoint);
    model_files_close(&self.model);
    free(self.places);
    free((void *)self.names);
    cJSON_free(self.metadata);
    return transfer_exit(exit_code);
}
