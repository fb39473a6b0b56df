#include "commands.h"
#include "listing.h"
#include "model_layout.h"
#include "resident.h"
#include "shared/progress.h"
#include "transfer.h"
#include "upload.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define STAMP_KEY "cushare.stamp"
/* The keeper may not yet have seen the last writer go. */
enum { TAKE_OVER_MS = 2000 };

typedef struct loader {
    const char *name;
    model_files model;
    tool_endpoint endpoint;
    cushare_buffer *buffer;
    bool is_replacing;
    bool drops_metadata;
} loader;

/* The metadata is the file's own, a JSON object of strings, with any stamp added. */
static cushare_status add_stamp(loader *self) {
    tensor_list *list = &self->model.tensors;
    if (!given.stamp) {
        return CUSHARE_OK;
    }
    if (self->model.is_lone_array) {
        return fail_format("a .npy file has no room for a stamp; drop --stamp");
    }
    list->metadata = list->metadata ? list->metadata : cJSON_CreateObject();
    tool_json_set_text(list->metadata, STAMP_KEY, given.stamp);
    return list->metadata ? CUSHARE_OK : tool_fail_memory();
}

static cushare_status create_described(loader *self, cushare_tensor *tensors, const char **names,
                                       const char *metadata) {
    tensor_list *list = &self->model.tensors;
    uint64_t bytes = model_lay_out(list);
    for (size_t i = 0; i < list->count; i++) {
        names[i] = list->items[i].name;
        tensors[i] = list->items[i].tensor;
        tensors[i].offset = list->items[i].place;
    }
    const cushare_description description = {.struct_size = sizeof description,
                                             .tensors = tensors,
                                             .tensor_count = list->count,
                                             .metadata = metadata,
                                             .metadata_bytes = metadata ? strlen(metadata) : 0,
                                             .names = self->model.is_lone_array ? NULL : names};
    const cushare_buffer_options options = {.struct_size = sizeof options,
                                            .flags = CUSHARE_BUFFER_DURABLE,
                                            .description = &description,
                                            .keeper = given.keeper,
                                            .max_copies = CUSHARE_MAX_COPIES};
    return cushare_buffer_create(self->endpoint.context, cs_max(bytes, 1), &options, &self->buffer);
}

static cushare_status create(loader *self) {
    const tensor_list *list = &self->model.tensors;
    cushare_tensor *tensors = calloc(list->count, sizeof *tensors);
    const char **names = calloc(list->count, sizeof *names);
    char *metadata = list->metadata ? cJSON_PrintUnformatted(list->metadata) : NULL;
    cushare_status status = tensors && names && (metadata || !list->metadata)
                                ? create_described(self, tensors, names, metadata)
                                : tool_fail_memory();
    free(tensors);
    free((void *)names);
    cJSON_free(metadata);
    return status;
}

/* A description is fixed, so the new checkpoint must have the stamp and the tensors of the old. */
static cushare_status fit(loader *self, const cushare_description *description) {
    const cJSON *ours = self->model.tensors.metadata;
    cJSON *resident = cJSON_ParseWithLength(description->metadata, description->metadata_bytes);
    const char *stamp = tool_json_text(resident, STAMP_KEY);
    self->drops_metadata = ours && !cJSON_Compare(ours, resident, true);
    cushare_status status = strcmp(stamp, tool_json_text(ours, STAMP_KEY)) == 0
                                ? model_fit(&self->model.tensors, description)
                                : fail_format("the stamp is \"%.200s\" here, and \"%.200s\" there",
                                              tool_json_text(ours, STAMP_KEY), stamp);
    cJSON_Delete(resident);
    return status == CUSHARE_OK
               ? status
               : tool_fail(status,
                           "the checkpoint cannot be the next version of \"%s\": %s. Load it under "
                           "another name, or free this one with `cushare rm` first",
                           self->name, cushare_last_error());
}

static cushare_status take_over(loader *self) {
    cushare_description description = {.struct_size = sizeof description};
    cushare_status status = resident_open(&self->endpoint, given.device, self->name,
                                          CUSHARE_BUFFER_TAKE_OVER, TAKE_OVER_MS, &self->buffer);
    if (status != CUSHARE_OK) {
        return tool_fail(status, "cannot replace \"%s\": %s", self->name, cushare_last_error());
    }
    TOOL_TRY(cushare_buffer_get_description(self->buffer, &description));
    return fit(self, &description);
}

/* Taking the name would say so too, but only after the whole load. */
static cushare_status check_name(loader *self) {
    cJSON *listing;
    TOOL_TRY(tool_endpoint_open(&self->endpoint, TOOL_DEVICE_HOST));
    TOOL_TRY(listing_fetch(self->endpoint.context, 0, &listing));
    tool_endpoint_close(&self->endpoint);
    const cJSON *entry = tool_json_find(tool_json_get(listing, "entries"), "name", self->name);
    bool is_durable = tool_json_flag(entry, "durable");
    self->is_replacing = entry != NULL;
    cJSON_Delete(listing);
    if (!self->is_replacing || (given.replaces && is_durable)) {
        return CUSHARE_OK;
    }
    return tool_fail(CUSHARE_NAME_IN_USE, "the name \"%s\" is in use%s, or choose another",
                     self->name,
                     is_durable ? "; give --replace, free it with `cushare rm`"
                                : " by a running program; end that");
}

/* The version and the name come last, so a failure or a kill changes nothing. */
static cushare_status load(loader *self) {
    tool_os_raise_file_limit();
    TOOL_TRY(model_files_open(&self->model, given.path, given.variant));
    if (self->model.tensors.count == 0) {
        return fail_format("\"%s\" holds no tensors; name a file that does", given.path);
    }
    TOOL_TRY(add_stamp(self));
    TOOL_TRY(check_name(self));
    if (self->is_replacing) {
        TOOL_TRY(take_over(self));
    } else {
        TOOL_TRY(tool_endpoint_open(&self->endpoint, given.device));
        tool_os_catch_interrupts(self->endpoint.context);
        TOOL_TRY(create(self));
    }
    TOOL_TRY(
        cushare_buffer_acquire(self->buffer, CUSHARE_ACCESS_OVERWRITE, 0, NULL, CUSHARE_FOREVER));
    TOOL_TRY(upload_model(&self->endpoint, &self->model, cushare_buffer_data(self->buffer)));
    TOOL_TRY(cushare_buffer_release(self->buffer, NULL));
    return self->is_replacing ? CUSHARE_OK : cushare_buffer_share(self->buffer, self->name);
}

/* The host is no fallback on a machine without a driver, so that needs no explaining. */
static bool has_no_driver(const tool_endpoint *endpoint) {
    return strstr(endpoint->info.reason, "install the NVIDIA driver") != NULL;
}

static void print_summary(const loader *self, uint64_t started_ns) {
    cushare_connection connection = {.struct_size = sizeof connection};
    cushare_buffer_info info = {.struct_size = sizeof info};
    char place[160];
    char version[40] = "";
    char files[2 * CS_PATH_BYTES];
    char printable[sizeof files];
    size_t count = self->model.tensors.count;
    tool_endpoint_describe(&self->endpoint, place, sizeof place);
    (void)cushare_buffer_get_connection(self->buffer, &connection);
    if (self->is_replacing && cushare_buffer_get_info(self->buffer, &info) == CUSHARE_OK) {
        cs_format(version, sizeof version, " as version %" PRIu64, info.version);
    }
    model_files_describe(&self->model, files, sizeof files);
    cs_text_printable(printable, sizeof printable, files);
    tool_print(TOOL_STDERR, "Loaded %zu tensor%s, %s, for %s%s in %.2f s\n  %s\n", count,
               tool_plural(count), tool_size_text(cushare_buffer_bytes(self->buffer)).text, place,
               version, (double)(cushare_now_ns() - started_ns) / 1e9, printable);
    bool is_on_host = self->endpoint.info.location == CUSHARE_LOCATION_HOST;
    if (connection.transport != CUSHARE_TRANSPORT_VMM && given.device != TOOL_DEVICE_HOST &&
        !(is_on_host && (self->is_replacing || has_no_driver(&self->endpoint)))) {
        tool_print_wrapped(TOOL_STDERR, "  ", 2, connection.summary);
    }
    if (self->drops_metadata) {
        tool_error("warning: the name keeps the __metadata__ of its first version");
    }
}

int load_main(void) {
    loader self = {.name = given.name};
    uint64_t started_ns = cushare_now_ns();
    int exit_code = transfer_exit_code(load(&self));
    if (exit_code == TOOL_SUCCESS) {
        print_summary(&self, started_ns);
    }
    cushare_buffer_close(self.buffer);
    tool_endpoint_close(&self.endpoint);
    model_files_close(&self.model);
    return transfer_exit(exit_code);
}
