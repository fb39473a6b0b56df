/* Several threads each read a piece and upload it, so that the disk and the bus both stay busy, in
 * a few pieces' worth of host memory. */
#include "upload.h"
#include "shared/pinned.h"
#include "shared/progress.h"

#include <string.h>

enum { THREADS = 8, PIECE_BYTES = 4 << 20 };

typedef struct uploading {
    const tool_endpoint *endpoint;
    const model_files *model;
    char *memory;
    uint64_t total;
    uint64_t started_ns;
    pinned_memory bounce; /* a piece for each thread, if the memory is on a device */
    uv_mutex_t lock;      /* for the rest */
    size_t threads;
    size_t tensor;   /* the first that no piece has finished */
    uint64_t offset; /* where the next piece starts */
    uint64_t done;
    tool_failure failure;
} uploading;

/* A stretch of the memory. It takes in small tensors together, since each copy costs a wait. */
typedef struct piece {
    size_t first_tensor;
    uint64_t offset;
    size_t bytes;
} piece;

static uint64_t end_of(const listed_tensor *tensor) {
    return tensor->place + tensor->bytes;
}

/* `status` is how this thread's last piece went. */
static bool take_piece(uploading *self, cushare_status status, piece *next) {
    const tensor_list *list = &self->model->tensors;
    uv_mutex_lock(&self->lock);
    if (status != CUSHARE_OK) {
        tool_failure_keep(&self->failure, status);
    }
    self->done += next->bytes;
    tool_progress_bytes(self->done, self->total, self->started_ns);
    while (self->tensor < list->count && end_of(&list->items[self->tensor]) <= self->offset) {
        self->tensor++;
    }
    bool has_more = self->offset < self->total && self->failure.status == CUSHARE_OK;
    if (has_more) {
        *next = (piece){self->tensor, self->offset,
                        (size_t)cs_min(self->total - self->offset, PIECE_BYTES)};
        self->offset += next->bytes;
    }
    uv_mutex_unlock(&self->lock);
    return has_more;
}

static void swap_numbers(char *bytes, size_t count, size_t width) {
    for (char *number = bytes; width > 1 && number < bytes + count; number += width) {
        for (size_t i = 0; i < width / 2; i++) {
            char low = number[i];
            number[i] = number[width - 1 - i];
            number[width - 1 - i] = low;
        }
    }
}

static cushare_status read_piece(const model_files *model, const piece *next, char *host) {
    const listed_tensor *tensor = model->tensors.items + next->first_tensor;
    uint64_t end = next->offset + next->bytes;
    uint64_t filled = next->offset;
    for (; tensor < model->tensors.items + model->tensors.count && tensor->place < end; tensor++) {
        uint64_t start = cs_max(tensor->place, next->offset);
        if (tensor->bytes > 0) {
            char *to = host + (start - next->offset);
            memset(host + (filled - next->offset), 0, (size_t)(start - filled));
            filled = cs_min(end_of(tensor), end);
            TOOL_TRY(model_file_read(&model->files[tensor->file],
                                     tensor->tensor.offset + (start - tensor->place), to,
                                     (size_t)(filled - start)));
            swap_numbers(to, (size_t)(filled - start), tensor->swap_bytes);
        }
    }
    memset(host + (filled - next->offset), 0, (size_t)(end - filled));
    return CUSHARE_OK;
}

static cushare_status move_piece(const uploading *self, const piece *next, size_t thread) {
    const pinned_memory *bounce = &self->bounce;
    char *to = self->memory + next->offset;
    if (tool_os_interrupted()) {
        return tool_fail(CUSHARE_INTERRUPTED, "interrupted");
    }
    if (!bounce->on_host) {
        return read_piece(self->model, next, to);
    }
    TOOL_TRY(read_piece(self->model, next, bounce->on_host + thread * PIECE_BYTES));
    return tool_endpoint_copy(self->endpoint, to, bounce->on_device + thread * PIECE_BYTES,
                              next->bytes);
}

static void move_pieces(void *argument) {
    uploading *self = argument;
    uv_mutex_lock(&self->lock);
    size_t thread = self->threads++;
    uv_mutex_unlock(&self->lock);
    cushare_status status = CUSHARE_OK;
    for (piece next = {0}; take_piece(self, status, &next);) {
        status = move_piece(self, &next, thread);
    }
}

static cushare_status run_threads(uploading *self) {
    if (uv_mutex_init(&self->lock) != 0) {
        return tool_fail_memory();
    }
    uv_thread_t helpers[THREADS - 1];
    size_t count = 0;
    while (count < CS_COUNT(helpers) &&
           cs_os_thread_start(&helpers[count], move_pieces, self) == CUSHARE_OK) {
        count++;
    }
    move_pieces(self);
    while (count > 0) {
        uv_thread_join(&helpers[--count]);
    }
    uv_mutex_destroy(&self->lock);
    return self->failure.status == CUSHARE_OK ? CUSHARE_OK : tool_failure_raise(&self->failure);
}

cushare_status upload_model(const tool_endpoint *endpoint, const model_files *model, char *memory) {
    uploading self = {endpoint, model, .started_ns = cushare_now_ns()};
    self.memory = memory;
    for (size_t i = 0; i < model->tensors.count; i++) {
        self.total = cs_max(self.total, end_of(&model->tensors.items[i]));
    }
    if (endpoint->info.location == CUSHARE_LOCATION_DEVICE) {
        TOOL_TRY(pinned_allocate(&self.bounce, endpoint->context, (size_t)THREADS * PIECE_BYTES));
    }
    cushare_status status = run_threads(&self);
    pinned_free(&self.bounce);
    return status;
}
