#include "wire/description.h"
#include "base/numbers.h"
#include "base/options.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { TENSOR_HEAD_BYTES = offsetof(cushare_tensor, shape) };

void cs_description_clear(cs_description *notes) {
    memset(&notes->description, 0, sizeof notes->description);
}

void cs_description_free(cs_description *notes) {
    free(notes->storage);
    memset(notes, 0, sizeof *notes);
}

/* The storage holds the tensors, then the metadata. */
static cushare_status make_room(cs_description *notes, size_t tensor_count, size_t metadata_bytes) {
    size_t needed = tensor_count * sizeof(cushare_tensor) + metadata_bytes;
    cs_description_clear(notes);
    if (needed > notes->capacity) {
        cs_description_free(notes);
        notes->storage = malloc(needed);
        if (!notes->storage) {
            return cs_fail_memory();
        }
        notes->capacity = needed;
    }
    cushare_tensor *tensors = notes->storage;
    notes->description.tensors = tensor_count ? tensors : NULL;
    notes->description.tensor_count = tensor_count;
    notes->description.metadata = metadata_bytes ? tensors + tensor_count : NULL;
    notes->description.metadata_bytes = metadata_bytes;
    return CUSHARE_OK;
}

/* Returns what is wrong with a tensor of valid rank, or NULL. */
static const char *find_fault(const cushare_tensor *tensor, uint64_t data_bytes) {
    static const char outside[] = "reaches outside the data";
    uint64_t element_bits = (uint64_t)tensor->dtype.bits * cs_max(tensor->dtype.lanes, 1);
    if (element_bits == 0) {
        return "has a dtype of 0 bits";
    }
    bool empty = false;
    for (uint32_t i = 0; i < tensor->rank; i++) {
        if (tensor->shape[i] < 0) {
            return "has a negative extent";
        }
        empty = empty || tensor->shape[i] == 0;
    }
    if (tensor->offset > data_bytes) {
        return outside;
    }
    uint64_t reach[2] = {1, 0}; /* in elements: forwards, backwards */
    for (uint32_t i = 0; !empty && i < tensor->rank; i++) {
        bool backwards = tensor->strides[i] < 0;
        uint64_t step = backwards ? 0 - (uint64_t)tensor->strides[i] : (uint64_t)tensor->strides[i];
        uint64_t span;
        if (!cs_multiply(step, (uint64_t)tensor->shape[i] - 1, &span) || span > data_bytes * 8) {
            return outside;
        }
        reach[backwards] += span;
    }
    bool fits = reach[0] <= (data_bytes - tensor->offset) * 8 / element_bits &&
                reach[1] <= tensor->offset * 8 / element_bits;
    return empty || fits ? NULL : outside;
}

cushare_status cs_description_check_fit(const cs_description *notes, uint64_t data_bytes) {
    for (size_t i = 0; i < notes->description.tensor_count; i++) {
        const char *fault = find_fault(&notes->description.tensors[i], data_bytes);
        if (fault) {
            return cs_fail(CUSHARE_INVALID_ARGUMENT,
                           "tensor %zu %s (%" PRIu64 " bytes); check its offset, dtype, shape and "
                           "strides",
                           i, fault, data_bytes);
        }
    }
    return CUSHARE_OK;
}

static void fill_defaults(cushare_tensor *tensor) {
    bool has_strides = false;
    for (uint32_t i = 0; i < CUSHARE_MAX_RANK; i++) {
        if (i >= tensor->rank) {
            tensor->shape[i] = 0;
            tensor->strides[i] = 0;
        }
        has_strides = has_strides || tensor->strides[i] != 0;
    }
    uint64_t stride = 1;
    for (uint32_t i = tensor->rank; !has_strides && i-- > 0;) {
        tensor->strides[i] = (int64_t)stride;
        if (!cs_multiply(stride, cs_max((uint64_t)tensor->shape[i], 1), &stride) ||
            stride > INT64_MAX) {
            stride = INT64_MAX;
        }
    }
    tensor->dtype.lanes = (uint16_t)cs_max(tensor->dtype.lanes, 1);
}

static uint64_t body_bytes(const cushare_description *description) {
    uint64_t bytes = description->metadata_bytes;
    for (size_t i = 0; i < description->tensor_count; i++) {
        bytes += TENSOR_HEAD_BYTES + 2 * sizeof(int64_t) * description->tensors[i].rank;
    }
    return bytes;
}

static cushare_status check_given(const cushare_description *given, uint64_t room) {
    if ((given->tensor_count && !given->tensors) || (given->metadata_bytes && !given->metadata)) {
        return cs_fail_null("the description's tensors or metadata");
    }
    bool countable = given->tensor_count <= room && given->metadata_bytes <= room;
    for (size_t i = 0; countable && i < given->tensor_count; i++) {
        if (given->tensors[i].rank > CUSHARE_MAX_RANK) {
            return cs_fail(CUSHARE_INVALID_ARGUMENT,
                           "tensor %zu has rank %u; reshape it to at most %d", i,
                           (unsigned)given->tensors[i].rank, CUSHARE_MAX_RANK);
        }
    }
    if (!countable || body_bytes(given) > room) {
        return cs_fail(CUSHARE_TOO_LARGE,
                       "the description (%zu tensors, %zu bytes of metadata) is over the cap of "
                       "%" PRIu64 " bytes; shorten it, or raise a writer's max_description_bytes",
                       given->tensor_count, given->metadata_bytes, room);
    }
    return CUSHARE_OK;
}

cushare_status cs_description_set(cs_description *notes, const cushare_description *given, uint64_t data_bytes,
                            uint64_t room) {
    cushare_description wanted;
    CS_TRY(cs_options_read(&wanted, sizeof wanted, given, "cushare_description"));
    CS_TRY(check_given(&wanted, room));
    /* The caller may be handing back what it read from these notes. */
    cs_description old = {{0}, NULL, 0};
    if (notes->description.tensor_count || notes->description.metadata_bytes) {
        old = *notes;
        memset(notes, 0, sizeof *notes);
    }
    cushare_status status = make_room(notes, wanted.tensor_count, wanted.metadata_bytes);
    if (status == CUSHARE_OK) {
        cushare_tensor *tensors = notes->storage;
        for (size_t i = 0; i < wanted.tensor_count; i++) {
            tensors[i] = wanted.tensors[i];
            fill_defaults(&tensors[i]);
        }
        if (wanted.metadata_bytes) {
            memcpy(tensors + wanted.tensor_count, wanted.metadata, wanted.metadata_bytes);
        }
        status = cs_description_check_fit(notes, data_bytes);
    }
    if (status != CUSHARE_OK) {
        cs_description_free(notes);
        *notes = old;
    } else {
        cs_description_free(&old);
    }
    return status;
}

uint32_t cs_description_packed_bytes(const cs_description *notes) {
    uint64_t body = body_bytes(&notes->description);
    return body ? (uint32_t)body + CS_DESCRIPTION_HEADER_BYTES : 0;
}

static char *append(char *out, const void *bytes, size_t count) {
    return count ? (char *)memcpy(out, bytes, count) + count : out;
}

void cs_description_pack(const cs_description *notes, void *out) {
    const cushare_description *description = &notes->description;
    uint32_t counts[2] = {(uint32_t)description->tensor_count,
                          (uint32_t)description->metadata_bytes};
    char *next = append(out, counts, sizeof counts);
    for (size_t i = 0; i < description->tensor_count; i++) {
        const cushare_tensor *tensor = &description->tensors[i];
        next = append(next, tensor, TENSOR_HEAD_BYTES);
        next = append(next, tensor->shape, sizeof(int64_t) * tensor->rank);
        next = append(next, tensor->strides, sizeof(int64_t) * tensor->rank);
    }
    append(next, description->metadata, description->metadata_bytes);
}

typedef struct source {
    const char *next;
    size_t left;
} source;

static bool take(source *in, void *out, size_t count) {
    if (count > in->left) {
        return false;
    }
    append(out, in->next, count);
    in->next += count;
    in->left -= count;
    return true;
}

static bool take_tensor(source *in, cushare_tensor *tensor, uint64_t data_bytes) {
    memset(tensor, 0, sizeof *tensor);
    return take(in, tensor, TENSOR_HEAD_BYTES) && tensor->rank <= CUSHARE_MAX_RANK &&
           take(in, tensor->shape, sizeof(int64_t) * tensor->rank) &&
           take(in, tensor->strides, sizeof(int64_t) * tensor->rank) &&
           !find_fault(tensor, data_bytes);
}

cushare_status cs_description_unpack(cs_description *notes, const void *packed, size_t length,
                               uint64_t data_bytes) {
    cs_description_clear(notes);
    if (length == 0) {
        return CUSHARE_OK;
    }
    source in = {packed, length};
    uint32_t counts[2] = {0, 0};
    bool valid = take(&in, counts, sizeof counts) && (counts[0] || counts[1]) &&
                 counts[0] <= in.left / TENSOR_HEAD_BYTES && counts[1] <= in.left;
    if (valid) {
        CS_TRY(make_room(notes, counts[0], counts[1]));
    }
    cushare_tensor *tensors = notes->storage;
    for (uint32_t i = 0; valid && i < counts[0]; i++) {
        valid = take_tensor(&in, &tensors[i], data_bytes);
    }
    if (!valid || !take(&in, tensors + counts[0], counts[1])) {
        cs_description_clear(notes);
        return cs_fail(CUSHARE_PROTOCOL, "the peer wrote a description that makes no sense; check "
                                         "it for stray writes to shared memory");
    }
    return CUSHARE_OK;
}
