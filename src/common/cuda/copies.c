#include "cuda/copies.h"

#include <inttypes.h>

void cs_batch_clear(cs_batch *batch) {
    batch->count = 0;
    batch->bytes = 0;
}

void cs_batch_add(cs_batch *batch, cs_cu_pointer to, cs_cu_pointer from, size_t bytes) {
    CS_ASSERT(batch->count < CS_BATCH_PIECES);
    batch->to[batch->count] = to;
    batch->from[batch->count] = from;
    batch->sizes[batch->count++] = bytes;
    batch->bytes += bytes;
}

bool cs_is_device_pointer(const void *pointer) {
    unsigned type = 0;
    return cs_cu.cuPointerGetAttribute(&type, CS_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                       cs_device_address(pointer)) == CS_CUDA_SUCCESS &&
           type == CS_CU_MEMORYTYPE_DEVICE;
}

bool cs_is_device_range(const void *pointer, uint64_t bytes) {
    cs_cu_pointer address = cs_device_address(pointer);
    cs_cu_pointer start = 0;
    size_t size = 0;
    return cs_is_device_pointer(pointer) &&
           cs_is_device_pointer(cs_device_pointer(address + bytes - 1)) &&
           cs_cu.cuPointerGetAttribute(&start, CS_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address) ==
               CS_CUDA_SUCCESS &&
           cs_cu.cuPointerGetAttribute(&size, CS_CU_POINTER_ATTRIBUTE_RANGE_SIZE, address) ==
               CS_CUDA_SUCCESS &&
           cs_range_fits(address - start, bytes, size);
}

cushare_status cs_name_piece(cushare_status status, size_t index, size_t count) {
    return status == CUSHARE_OK || count == 1
               ? status
               : cs_fail(status, "%s; check the addresses and length of pieces[%" PRIu64 "]",
                         cushare_last_error(), (uint64_t)index);
}

cushare_status cs_queue_copy(const cushare_piece *piece, void *stream) {
    return piece->bytes == 0 ? CUSHARE_OK
                             : CS_CU(cuMemcpyAsync, cs_device_address(piece->destination),
                                     cs_device_address(piece->source), piece->bytes, stream);
}

/* The driver gives a copy of several rows to a copy engine, however small it is. */
static cushare_status queue_two_rows(const cushare_piece *piece, size_t at, size_t row_bytes,
                                     void *stream) {
    cs_cu_rows rows = {.memory_type = CS_CU_MEMORYTYPE_UNIFIED, .pitch = row_bytes};
    cs_cu_copy_2d copy = {rows, rows, row_bytes, 2};
    copy.from.device = cs_device_address(piece->source) + at;
    copy.to.device = cs_device_address(piece->destination) + at;
    return CS_CU(cuMemcpy2DAsync, &copy, stream);
}

cushare_status cs_queue_upload(const cushare_piece *piece, void *stream) {
    if (piece->bytes < 2 || piece->bytes > CS_SMALL_UPLOAD_BYTES) {
        return cs_queue_copy(piece, stream);
    }
    CS_TRY(queue_two_rows(piece, 0, piece->bytes / 2, stream));
    /* An odd last byte goes with the one before it, which is thus copied twice. */
    return piece->bytes % 2 ? queue_two_rows(piece, piece->bytes - 2, 1, stream) : CUSHARE_OK;
}

cushare_status cs_queue_batch(cs_batch *batch, void *stream) {
    cs_cu_copy_attributes attributes = {.source_order = CS_CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                                        .flags = CS_CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE};
    size_t first = 0;
    return CS_CU(cuMemcpyBatchAsync, batch->to, batch->from, batch->sizes, batch->count,
                 &attributes, &first, 1, stream);
}
