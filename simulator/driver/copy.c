/* Copies, fills and stream words: checking their addresses, and queueing them. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

/* What a call says that an address is. */
typedef enum side { ANY_SIDE, HOST_SIDE, DEVICE_SIDE } side;

/* The part of a range that lies in one region, or in pageable memory if that is NULL. */
typedef struct piece {
    sim_region *region;
    unsigned char *data;
    size_t bytes;
} piece;

static piece piece_at(cs_cu_pointer address, size_t bytes) {
    sim_region *region = sim_region_find(address);
    if (region == NULL) {
        return (piece){NULL, sim_host_pointer(address), bytes};
    }
    size_t offset = sim_region_offset(region, address);
    size_t left = region->bytes - offset;
    return (piece){region, region->data + offset, bytes < left ? bytes : left};
}

/* Only VMM mappings that lie end to end may be crossed. */
static int check_range(cs_cu_pointer address, size_t bytes, side kind, int access) {
    const sim_region *region = sim_region_find(address);
    bool on_device = sim_is_device_address(address);
    SIM_REQUIRE(address != 0 && (kind != HOST_SIDE || !on_device));
    if (region == NULL) {
        return on_device || kind == DEVICE_SIDE ? SIM_INVALID_VALUE : SIM_OK;
    }
    SIM_REQUIRE(kind != DEVICE_SIDE || on_device || region->kind != SIM_REGISTERED);
    for (size_t done = 0; done < bytes;) {
        piece part = piece_at(address + done, bytes - done);
        SIM_REQUIRE(part.region != NULL &&
                    (part.region->access[sim_current()->device] & access) == access &&
                    (done == 0 || part.region->kind == SIM_MAPPED));
        done += part.bytes;
    }
    return SIM_OK;
}

static bool is_host(const sim_region *region) {
    return region == NULL || region->block == NULL;
}

static int queue_copy(sim_stream *stream, cs_cu_pointer to, cs_cu_pointer from, size_t bytes,
                      bool stage) {
    for (size_t done = 0; done < bytes;) {
        piece target = piece_at(to + done, bytes - done);
        piece source = piece_at(from + done, target.bytes);
        sim_work work = {.kind = SIM_COPY,
                         .regions = {target.region, source.region},
                         .to = target.data,
                         .from = source.data,
                         .bytes = source.bytes};
        if (stage) {
            work.staged = malloc(work.bytes);
            if (work.staged == NULL) {
                return SIM_OUT_OF_MEMORY;
            }
            work.from = memcpy(work.staged, source.data, work.bytes);
        }
        int result = sim_queue_push(stream, &work);
        if (result != SIM_OK) {
            free(work.staged);
            return result;
        }
        done += work.bytes;
    }
    return SIM_OK;
}

typedef struct copy_request {
    cs_cu_pointer to, from;
    size_t bytes;
    side to_side, from_side;
    void *stream;
    bool synchronous;
    sim_copy_form form;
} copy_request;

/* The driver's rules: a pageable source is staged, and the call returns before it arrives; a
 * pageable target or a copy within the host blocks; one within the device never does. */
static int copy(copy_request request) {
    sim_stream *stream = NULL;
    SIM_TRY(sim_stream_prepare(&stream, request.stream));
    if (request.bytes == 0) {
        return SIM_OK;
    }
    SIM_TRY(check_range(request.to, request.bytes, request.to_side, SIM_READ_WRITE));
    SIM_TRY(check_range(request.from, request.bytes, request.from_side, SIM_READ));
    if (stream->capture == SIM_CAPTURING) {
        return SIM_OK;
    }
    const sim_region *target = sim_region_find(request.to);
    const sim_region *source = sim_region_find(request.from);
    bool within_host = is_host(target) && is_host(source) && !sim_is_device_address(request.to) &&
                       !sim_is_device_address(request.from);
    bool blocks = target == NULL || within_host ||
                  (request.synchronous && source != NULL && (is_host(target) || is_host(source)));
    bool stage = source == NULL && !blocks;
    sim_mark earlier = sim_mark_now(stream);
    sim_note_copy(stream, target, source, request.bytes, request.form);
    SIM_TRY(queue_copy(stream, request.to, request.from, request.bytes, stage));
    if (blocks) {
        return sim_mark_wait(sim_mark_now(stream));
    }
    return request.synchronous && stage ? sim_mark_wait(earlier) : SIM_OK;
}

int sim_cuMemcpy(cs_cu_pointer to, cs_cu_pointer from, size_t bytes) {
    return copy((copy_request){to, from, bytes, ANY_SIDE, ANY_SIDE, NULL, true});
}

int sim_cuMemcpyHtoD(cs_cu_pointer to, const void *from, size_t bytes) {
    return copy((copy_request){to, (uintptr_t)from, bytes, DEVICE_SIDE, HOST_SIDE, NULL, true});
}

int sim_cuMemcpyDtoH(void *to, cs_cu_pointer from, size_t bytes) {
    return copy((copy_request){(uintptr_t)to, from, bytes, HOST_SIDE, DEVICE_SIDE, NULL, true});
}

int sim_cuMemcpyDtoD(cs_cu_pointer to, cs_cu_pointer from, size_t bytes) {
    return copy((copy_request){to, from, bytes, DEVICE_SIDE, DEVICE_SIDE, NULL, true});
}

int sim_cuMemcpyAsync(cs_cu_pointer to, cs_cu_pointer from, size_t bytes, void *stream) {
    return copy((copy_request){to, from, bytes, ANY_SIDE, ANY_SIDE, stream, false});
}

int sim_cuMemcpyHtoDAsync(cs_cu_pointer to, const void *from, size_t bytes, void *stream) {
    return copy((copy_request){to, (uintptr_t)from, bytes, DEVICE_SIDE, HOST_SIDE, stream, false});
}

int sim_cuMemcpyDtoHAsync(void *to, cs_cu_pointer from, size_t bytes, void *stream) {
    return copy((copy_request){(uintptr_t)to, from, bytes, HOST_SIDE, DEVICE_SIDE, stream, false});
}

int sim_cuMemcpyDtoDAsync(cs_cu_pointer to, cs_cu_pointer from, size_t bytes, void *stream) {
    return copy((copy_request){to, from, bytes, DEVICE_SIDE, DEVICE_SIDE, stream, false});
}

static int locate_rows(const cs_cu_rows *rows, size_t width, cs_cu_pointer *start, side *kind) {
    enum { HOST = 1 };
    SIM_REQUIRE(rows->pitch >= rows->x + width);
    SIM_REQUIRE(rows->memory_type == HOST || rows->memory_type == CS_CU_MEMORYTYPE_DEVICE ||
                rows->memory_type == CS_CU_MEMORYTYPE_UNIFIED);
    *kind = rows->memory_type == HOST                      ? HOST_SIDE
            : rows->memory_type == CS_CU_MEMORYTYPE_DEVICE ? DEVICE_SIDE
                                                           : ANY_SIDE;
    *start = (*kind == HOST_SIDE ? (uintptr_t)rows->host : rows->device) + rows->y * rows->pitch +
             rows->x;
    return SIM_OK;
}

int sim_cuMemcpy2DAsync(const cs_cu_copy_2d *rows, void *stream) {
    SIM_REQUIRE(rows != NULL);
    copy_request row = {
        .bytes = rows->width, .stream = stream, .form = rows->height > 1 ? SIM_IN_ROWS : SIM_FLAT};
    SIM_TRY(locate_rows(&rows->to, rows->width, &row.to, &row.to_side));
    SIM_TRY(locate_rows(&rows->from, rows->width, &row.from, &row.from_side));
    for (size_t i = 0; i < rows->height; i++) {
        SIM_TRY(copy(row));
        row.to += rows->to.pitch;
        row.from += rows->from.pitch;
    }
    return SIM_OK;
}

/* NOLINTBEGIN(readability-non-const-parameter): the driver's signature */
int sim_cuMemcpyBatchAsync_v2(cs_cu_pointer *to, cs_cu_pointer *from, size_t *sizes, size_t count,
                              cs_cu_copy_attributes *attributes, size_t *firsts,
                              size_t attribute_count, void *stream) {
    /* NOLINTEND(readability-non-const-parameter) */
    enum { LARGE_BATCH = 9 };
    sim_stream *on = NULL;
    SIM_TRY(sim_stream_find(&on, stream));
    SIM_REQUIRE(on->role != SIM_LEGACY && to != NULL && from != NULL && sizes != NULL && count > 0);
    SIM_REQUIRE(attributes != NULL && attributes->source_order != 0 && firsts != NULL &&
                firsts[0] == 0 && attribute_count > 0);
    if (sim.profile->version != 0 && sim.profile->version < 13000) {
        return SIM_NOT_SUPPORTED;
    }
    bool overlaps = sim.profile->version >= 13010 &&
                    (attributes->flags & CS_CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE);
    /* A batch promises no order, so the last piece goes first. */
    for (size_t i = count; i-- > 0;) {
        bool is_upload = is_host(sim_region_find(from[i]));
        sim_copy_form form = overlaps && !is_upload ? SIM_FOR_ENGINE
                             : count >= LARGE_BATCH ? SIM_IN_ROWS
                                                    : SIM_FLAT;
        SIM_REQUIRE(sizes[i] > 0);
        SIM_TRY(copy((copy_request){to[i], from[i], sizes[i], .stream = stream, .form = form}));
    }
    return SIM_OK;
}

static int fill(cs_cu_pointer to, uint32_t pattern, size_t bytes, void *stream) {
    SIM_TRY(bytes > 0 ? check_range(to, bytes, DEVICE_SIDE, SIM_READ_WRITE) : SIM_OK);
    for (size_t done = 0; done < bytes;) {
        piece part = piece_at(to + done, bytes - done);
        sim_work work = {.kind = SIM_FILL,
                         .regions = {part.region},
                         .to = part.data,
                         .bytes = part.bytes,
                         .value = pattern};
        SIM_TRY(sim_stream_submit(stream, &work));
        done += part.bytes;
    }
    return SIM_OK;
}

int sim_cuMemsetD8(cs_cu_pointer to, unsigned char value, size_t count) {
    return sim_cuMemsetD8Async(to, value, count, NULL);
}

int sim_cuMemsetD8Async(cs_cu_pointer to, unsigned char value, size_t count, void *stream) {
    return fill(to, value * 0x01010101U, count, stream);
}

int sim_cuMemsetD32(cs_cu_pointer to, unsigned value, size_t count) {
    return sim_cuMemsetD32Async(to, value, count, NULL);
}

int sim_cuMemsetD32Async(cs_cu_pointer to, unsigned value, size_t count, void *stream) {
    SIM_REQUIRE(to % sizeof value == 0 && count <= SIZE_MAX / sizeof value);
    return fill(to, value, count * sizeof value, stream);
}

static int submit_word(void *stream, cs_cu_pointer word, int access, sim_work work) {
    SIM_REQUIRE(word % sizeof work.value == 0);
    SIM_TRY(check_range(word, sizeof work.value, DEVICE_SIDE, access));
    piece part = piece_at(word, sizeof work.value);
    SIM_REQUIRE(part.region != NULL && part.region->kind != SIM_MANAGED);
    work.regions[0] = part.region;
    work.to = part.data;
    return sim_stream_submit(stream, &work);
}

int sim_cuStreamWriteValue32(void *stream, cs_cu_pointer word, uint32_t value, unsigned flags) {
    SIM_REQUIRE(flags == 0);
    return submit_word(stream, word, SIM_READ_WRITE, (sim_work){.kind = SIM_STORE, .value = value});
}

int sim_cuStreamWaitValue32(void *stream, cs_cu_pointer word, uint32_t value, unsigned flags) {
    enum { LAST_CONDITION = 3 };
    SIM_REQUIRE(flags <= LAST_CONDITION);
    sim_work work = {.kind = SIM_POLL, .value = value, .condition = flags};
    return submit_word(stream, word, SIM_READ, work);
}
