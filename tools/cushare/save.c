#include "commands.h"
#include "file.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "formats/weights_name.h"
#include "named_tensors.h"
#include "resident.h"
#include "transfer.h"

#include <stdlib.h>
#include <string.h>

enum { GATHERED_BYTES = 1 << 20 };

typedef struct saver {
    const char *name;
    const char *path;
    int device;
    int64_t timeout_ms;
    tool_endpoint endpoint;
    cushare_buffer *buffer;
    tensor_list tensors;
    tool_file output;
} saver;

/* Writes the elements in row-major order. `origin` is the one at index 0. */
static cushare_status gather(saver *self, const listed_tensor *item, const char *origin,
                             char *piece) {
    const cushare_tensor *tensor = &item->tensor;
    size_t width = dtype_bits(tensor->dtype) / 8;
    int64_t index[CUSHARE_MAX_RANK] = {0};
    int64_t at = 0;
    size_t used = 0;
    for (uint64_t done = width; done <= item->bytes; done += width) {
        memcpy(piece + used, origin + at * (int64_t)width, width);
        used += width;
        if (used == GATHERED_BYTES || done == item->bytes) {
            TOOL_TRY(tool_file_write(&self->output, piece, used));
            used = 0;
        }
        for (uint32_t axis = tensor->rank; axis-- > 0;) {
            at += tensor->strides[axis];
            if (++index[axis] < tensor->shape[axis]) {
                break;
            }
            at -= tensor->strides[axis] * tensor->shape[axis];
            index[axis] = 0;
        }
    }
    return CUSHARE_OK;
}

static cushare_status write_strided(saver *self, const listed_tensor *item, const char *origin) {
    if (dtype_bits(item->tensor.dtype) % 8 != 0) {
        return fail_format(
            "\"%.200s\" has gaps between elements of less than a byte; share it compact",
            item->name);
    }
    int64_t width = dtype_bits(item->tensor.dtype) / 8;
    int64_t lowest = 0;
    int64_t end = width;
    for (uint32_t i = 0; i < item->tensor.rank; i++) {
        int64_t span = item->tensor.strides[i] * (item->tensor.shape[i] - 1) * width;
        *(span < 0 ? &lowest : &end) += span;
    }
    char *piece = malloc(GATHERED_BYTES + (size_t)(end - lowest));
    if (!piece) {
        return tool_fail_memory();
    }
    char *copy = piece + GATHERED_BYTES;
    cushare_status status =
        tool_endpoint_copy(&self->endpoint, copy, origin + lowest, (size_t)(end - lowest));
    status = status == CUSHARE_OK ? gather(self, item, copy - lowest, piece) : status;
    free(piece);
    return status;
}

static cushare_status write_tensor(saver *self, const listed_tensor *item, bool is_fortran) {
    const char *origin = (const char *)cushare_buffer_data(self->buffer) + item->tensor.offset;
    if (item->bytes == 0 || tensor_is_compact(&item->tensor, is_fortran)) {
        return tool_endpoint_drain(&self->endpoint, origin, item->bytes, tool_file_write,
                                   &self->output);
    }
    return write_strided(self, item, origin);
}

static cushare_status write_npy(saver *self) {
    if (self->tensors.count != 1) {
        return fail_format(
            "a .npy file holds one array, and \"%s\" has %zu; save it as .safetensors", self->name,
            self->tensors.count);
    }
    const listed_tensor *item = self->tensors.items;
    bool is_fortran = item->bytes > 0 && tensor_is_compact(&item->tensor, true) &&
                      !tensor_is_compact(&item->tensor, false);
    char start[NPY_WRITTEN_START_BYTES];
    size_t bytes;
    TOOL_TRY(npy_begin(&item->tensor, is_fortran, start, &bytes));
    TOOL_TRY(tool_file_write(&self->output, start, bytes));
    return write_tensor(self, item, is_fortran);
}

static cushare_status write_safetensors(saver *self) {
    char *start;
    size_t bytes;
    TOOL_TRY(safetensors_begin(&self->tensors, &start, &bytes));
    cushare_status status = tool_file_write(&self->output, start, bytes);
    free(start);
    for (size_t i = 0; status == CUSHARE_OK && i < self->tensors.count; i++) {
        status = write_tensor(self, &self->tensors.items[i], false);
    }
    return status;
}

static cushare_status save(saver *self) {
    cushare_description description = {.struct_size = sizeof description};
    cushare_buffer_info info = {.struct_size = sizeof info};
    bool drops_metadata;
    TOOL_TRY(resident_open(&self->endpoint, self->device, self->name, CUSHARE_BUFFER_ALLOW_MAPPED,
                           0, &self->buffer));
    TOOL_TRY(cushare_buffer_get_description(self->buffer, &description));
    TOOL_TRY(cushare_buffer_get_info(self->buffer, &info));
    TOOL_TRY(named_tensors_list(&description, &self->tensors, &drops_metadata));
    TOOL_TRY(tool_file_open_replacement(&self->output, self->path));
    for (size_t i = 0; i < self->tensors.count; i++) {
        self->output.size += self->tensors.items[i].bytes;
    }
    bool has_versions = !(info.flags & CUSHARE_BUFFER_COHERENT);
    bool is_npy = weights_name_ends_with(self->path, ".npy");
    TOOL_TRY(has_versions ? cushare_buffer_acquire(self->buffer, CUSHARE_ACCESS_READ, 0, NULL,
                                                   self->timeout_ms)
                          : CUSHARE_OK);
    TOOL_TRY(is_npy ? write_npy(self) : write_safetensors(self));
    TOOL_TRY(has_versions ? cushare_buffer_release(self->buffer, NULL) : CUSHARE_OK);
    TOOL_TRY(tool_file_finish(&self->output));
    if (drops_metadata || (is_npy && self->tensors.metadata)) {
        tool_error("warning: the file has no room for the buffer's metadata");
    }
    return CUSHARE_OK;
}

int save_main(void) {
    saver self = {.name = given.name,
                  .path = given.path,
                  .device = given.device,
                  .timeout_ms = given.timeout_ms};
    if (!weights_name_ends_with(self.path, ".npy") &&
        !weights_name_ends_with(self.path, ".safetensors")) {
        return tool_usage_error("\"%s\" must end in .safetensors or .npy", self.path);
    }
    int exit_code = transfer_exit_code(save(&self));
    tool_file_close(&self.output);
    cushare_buffer_close(self.buffer);
    tool_endpoint_close(&self.endpoint);
    tensor_list_free(&self.tensors);
    return transfer_exit(exit_code);
}
