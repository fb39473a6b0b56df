#include "wire/description.h"
#include "base/numbers.h"
#include "base/options.h"
#include "base/text.h"
#include "wire/image.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { TENSOR_HEAD_BYTES = offsetof(cushare_tensor, shape) };
enum { SECTION_IMAGE = 1, SECTION_NAMES = 2 };
/* Callers cast the metadata to their own structs, so it stays as aligned as malloc() has it. */
enum { IMAGE_ROOM_BYTES = (sizeof(cushare_image) + 15) / 16 * 16 };

typedef struct section_head {
    uint32_t kind;
    uint32_t bytes;
} section_head;

static const char *const plane_names[CUSHARE_MAX_PLANES] = {"plane0", "plane1", "plane2", "plane3"};

void cs_description_clear(cs_description *copy) {
    memset(&copy->description, 0, sizeof copy->description);
}

void cs_description_free(cs_description *copy) {
    free(copy->storage);
    memset(copy, 0, sizeof *copy);
}

/* The storage holds the tensors, room for an image, the metadata, and then any names: first the
 * pointers, then their text. */
static cushare_image *image_room(const cs_description *copy) {
    return (void *)((cushare_tensor *)copy->storage + copy->description.tensor_count);
}

static void *metadata_room(const cs_description *copy) {
    return (char *)image_room(copy) + IMAGE_ROOM_BYTES;
}

static cushare_status make_room(cs_description *copy, size_t tensor_count, size_t metadata_bytes) {
    size_t needed = tensor_count * sizeof(cushare_tensor) + IMAGE_ROOM_BYTES + metadata_bytes;
    cs_description_clear(copy);
    if (needed > copy->capacity) {
        cs_description_free(copy);
        copy->storage = malloc(needed);
        if (!copy->storage) {
            return cs_fail_memory();
        }
        copy->capacity = needed;
    }
    copy->description.tensors = tensor_count ? copy->storage : NULL;
    copy->description.tensor_count = tensor_count;
    copy->description.metadata = metadata_bytes ? metadata_room(copy) : NULL;
    copy->description.metadata_bytes = metadata_bytes;
    return CUSHARE_OK;
}

/* Grows the storage if it must, and keeps what is there. Returns the room for the pointers, which
 * `text_bytes` follow, or NULL when memory has run out. */
static const char **make_name_room(cs_description *copy, size_t text_bytes) {
    cushare_description *description = &copy->description;
    size_t start = description->tensor_count * sizeof(cushare_tensor) + IMAGE_ROOM_BYTES +
                   (size_t)cs_round_up(description->metadata_bytes, sizeof(char *));
    size_t needed = start + description->tensor_count * sizeof(char *) + text_bytes;
    if (needed > copy->capacity) {
        void *larger = realloc(copy->storage, needed);
        if (!larger) {
            return NULL;
        }
        copy->storage = larger;
        copy->capacity = needed;
        description->tensors = larger;
        description->metadata = description->metadata_bytes ? metadata_room(copy) : NULL;
        description->image = description->image ? image_room(copy) : NULL;
    }
    return (const char **)(void *)((char *)copy->storage + start);
}

static char *append(char *out, const void *bytes, size_t count) {
    return count ? (char *)memcpy(out, bytes, count) + count : out;
}

/* Returns what is wrong with a tensor that has its defaults filled in, or NULL. */
static const char *find_fault(const cushare_tensor *tensor, uint64_t data_bytes) {
    static const char outside[] = "reaches outside the data";
    uint64_t element_bits = (uint64_t)tensor->dtype.bits * tensor->dtype.lanes;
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
    uint64_t compact_bytes = (element_bits + 7) / 8;
    bool is_countable = true;
    uint64_t reach[2] = {1, 0}; /* in elements: forwards, backwards */
    for (uint32_t i = 0; !empty && i < tensor->rank; i++) {
        bool backwards = tensor->strides[i] < 0;
        uint64_t step = backwards ? 0 - (uint64_t)tensor->strides[i] : (uint64_t)tensor->strides[i];
        uint64_t span;
        if (!cs_multiply(step, (uint64_t)tensor->shape[i] - 1, &span) || span > data_bytes * 8) {
            return outside;
        }
        reach[backwards] += span;
        is_countable =
            is_countable && cs_multiply(compact_bytes, (uint64_t)tensor->shape[i], &compact_bytes);
    }
    /* Zero strides let a vast shape fit, and a reader's copy of it would overflow its size. */
    if (!is_countable || compact_bytes > INT64_MAX) {
        return "has too many elements to count";
    }
    bool fits = reach[0] <= (data_bytes - tensor->offset) * 8 / element_bits &&
                reach[1] <= tensor->offset * 8 / element_bits;
    return empty || fits ? NULL : outside;
}

cushare_status cs_description_check_fit(const cs_description *copy, uint64_t data_bytes) {
    if (copy->description.image) {
        CS_TRY(cs_image_check_fit(copy->description.image, data_bytes));
    }
    for (size_t i = 0; i < copy->description.tensor_count; i++) {
        const char *fault = find_fault(&copy->description.tensors[i], data_bytes);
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

static uint64_t name_bytes(const char *const *names, size_t count) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += strlen(names[i]) + 1;
    }
    return bytes;
}

static uint64_t body_bytes(const cushare_description *description) {
    uint64_t bytes = description->metadata_bytes;
    if (description->names) {
        bytes += sizeof(section_head) + name_bytes(description->names, description->tensor_count);
    }
    if (description->image) {
        bytes += sizeof(section_head) + sizeof(cushare_image);
    }
    for (size_t i = 0; i < description->tensor_count; i++) {
        bytes += TENSOR_HEAD_BYTES + 2 * sizeof(int64_t) * description->tensors[i].rank;
    }
    return bytes;
}

static cushare_status fail_too_large(const cushare_description *given, uint64_t room) {
    return cs_fail(CUSHARE_TOO_LARGE,
                   "the description (%zu tensors%s, %zu bytes of metadata) is over the cap of "
                   "%" PRIu64 " bytes; shorten it, or raise a writer's max_description_bytes",
                   given->tensor_count, given->names ? " with their names" : "",
                   given->metadata_bytes, room);
}

static cushare_status check_given(const cushare_description *given, uint64_t room) {
    if ((given->tensor_count && !given->tensors) || (given->metadata_bytes && !given->metadata)) {
        return cs_fail_null("the description's tensors or metadata");
    }
    if (given->tensor_count > room || given->metadata_bytes > room) {
        return fail_too_large(given, room);
    }
    for (size_t i = 0; i < given->tensor_count; i++) {
        if (given->tensors[i].rank > CUSHARE_MAX_RANK) {
            return cs_fail(CUSHARE_INVALID_ARGUMENT,
                           "tensor %zu has rank %u; reshape it to at most %d", i,
                           (unsigned)given->tensors[i].rank, CUSHARE_MAX_RANK);
        }
    }
    for (size_t i = 0; given->names && i < given->tensor_count; i++) {
        if (!given->names[i] || !cs_text_is_utf8(given->names[i])) {
            return cs_fail(
                CUSHARE_INVALID_ARGUMENT,
                "the name of tensor %zu is %s; give every tensor a name in UTF-8, or set "
                "`names` to NULL",
                i, given->names[i] ? "not UTF-8" : "NULL");
        }
    }
    return body_bytes(given) > room ? fail_too_large(given, room) : CUSHARE_OK;
}

static bool starts_with_planes(const cushare_description *description, const cushare_image *image) {
    if (description->tensor_count < image->plane_count) {
        return false;
    }
    for (uint32_t i = 0; i < image->plane_count; i++) {
        cushare_tensor plane;
        cushare_tensor tensor = description->tensors[i];
        cs_image_plane_tensor(image, i, &plane);
        fill_defaults(&tensor);
        if (memcmp(&tensor, &plane, sizeof plane) != 0) {
            return false;
        }
    }
    return true;
}

/* The copy has `planes` more tensors than were given, at its front. */
static cushare_status copy_names(cs_description *copy, const cushare_description *given,
                                 uint32_t planes) {
    size_t count = copy->description.tensor_count;
    const char **names =
        make_name_room(copy, (size_t)(name_bytes(plane_names, planes) +
                                      name_bytes(given->names, given->tensor_count)));
    if (!names) {
        return cs_fail_memory();
    }
    char *text = (char *)(names + count);
    for (size_t i = 0; i < count; i++) {
        const char *name = i < planes ? plane_names[i] : given->names[i - planes];
        names[i] = text;
        text = append(text, name, strlen(name) + 1);
    }
    copy->description.names = names;
    return CUSHARE_OK;
}

static cushare_status copy_given(cs_description *copy, const cushare_description *given) {
    cushare_image image;
    uint32_t planes = 0;
    if (given->image) {
        image = *given->image;
        CS_TRY(cs_image_complete(&image));
        planes = starts_with_planes(given, &image) ? 0 : image.plane_count;
    }
    CS_TRY(make_room(copy, planes + given->tensor_count, given->metadata_bytes));
    cushare_tensor *tensors = copy->storage;
    for (uint32_t i = 0; i < planes; i++) {
        cs_image_plane_tensor(&image, i, tensors++);
    }
    for (size_t i = 0; i < given->tensor_count; i++) {
        tensors[i] = given->tensors[i];
        fill_defaults(&tensors[i]);
    }
    if (given->image) {
        copy->description.image = memcpy(image_room(copy), &image, sizeof image);
    }
    if (given->metadata_bytes) {
        memcpy(metadata_room(copy), given->metadata, given->metadata_bytes);
    }
    return given->names ? copy_names(copy, given, planes) : CUSHARE_OK;
}

static cushare_status set_checked(cs_description *copy, const cushare_description *given,
                                  uint64_t data_bytes, uint64_t room) {
    CS_TRY(copy_given(copy, given));
    /* The planes may have been added since the first check. */
    if (given->image && body_bytes(&copy->description) > room) {
        return fail_too_large(&copy->description, room);
    }
    return cs_description_check_fit(copy, data_bytes);
}

cushare_status cs_description_set(cs_description *copy, const cushare_description *given,
                                  uint64_t data_bytes, uint64_t room) {
    cushare_description wanted;
    CS_TRY(cs_options_read(&wanted, sizeof wanted, given, "cushare_description"));
    if (!wanted.tensor_count) {
        wanted.names = NULL;
    }
    CS_TRY(check_given(&wanted, room));
    if (!wanted.tensor_count && !wanted.metadata_bytes && !wanted.image) {
        cs_description_clear(copy);
        return CUSHARE_OK;
    }
    /* The caller may be handing back what it read from this description. */
    cs_description old = {{0}, NULL, 0};
    if (copy->description.tensor_count || copy->description.metadata_bytes) {
        old = *copy;
        memset(copy, 0, sizeof *copy);
    }
    cushare_status status = set_checked(copy, &wanted, data_bytes, room);
    if (status != CUSHARE_OK) {
        cs_description_free(copy);
        *copy = old;
    } else if (old.storage) {
        cs_description_free(&old);
    }
    return status;
}

uint32_t cs_description_packed_bytes(const cs_description *copy) {
    uint64_t body = body_bytes(&copy->description);
    return body ? (uint32_t)body + CS_DESCRIPTION_HEADER_BYTES : 0;
}

void cs_description_pack(const cs_description *copy, void *out) {
    const cushare_description *description = &copy->description;
    uint32_t counts[2] = {(uint32_t)description->tensor_count,
                          (uint32_t)description->metadata_bytes};
    char *next = append(out, counts, sizeof counts);
    for (size_t i = 0; i < description->tensor_count; i++) {
        const cushare_tensor *tensor = &description->tensors[i];
        next = append(next, tensor, TENSOR_HEAD_BYTES);
        next = append(next, tensor->shape, sizeof(int64_t) * tensor->rank);
        next = append(next, tensor->strides, sizeof(int64_t) * tensor->rank);
    }
    next = append(next, description->metadata, description->metadata_bytes);
    if (description->image) {
        section_head head = {SECTION_IMAGE, sizeof *description->image};
        next = append(append(next, &head, sizeof head), description->image, head.bytes);
    }
    if (description->names) {
        section_head head = {SECTION_NAMES,
                             (uint32_t)name_bytes(description->names, description->tensor_count)};
        /* In a copy, each name's text follows the one before. */
        append(append(next, &head, sizeof head), description->names[0], head.bytes);
    }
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
    if (!take(in, tensor, TENSOR_HEAD_BYTES) || tensor->rank > CUSHARE_MAX_RANK ||
        !take(in, tensor->shape, sizeof(int64_t) * tensor->rank) ||
        !take(in, tensor->strides, sizeof(int64_t) * tensor->rank)) {
        return false;
    }
    /* Zero strides mean compact to whoever reads them, so that is what must fit. */
    fill_defaults(tensor);
    return !find_fault(tensor, data_bytes);
}

/* The planes have been checked as tensors, so an image that matches them fits too. */
static bool take_image(source *in, cs_description *copy) {
    cushare_image *image = image_room(copy);
    if (!take(in, image, sizeof *image)) {
        return false;
    }
    bool is_known = cs_image_drop_unknown(image);
    copy->description.image = is_known ? image : NULL;
    return !is_known || (cs_image_complete(image) == CUSHARE_OK &&
                         starts_with_planes(&copy->description, image));
}

static cushare_status fail_malformed(void) {
    return cs_fail(CUSHARE_PROTOCOL, "the peer wrote a description that makes no sense; check it "
                                     "for stray writes to shared memory");
}

/* The text is copied before it is checked, since the peer can still change its own. */
static cushare_status take_names(const source *in, cs_description *copy) {
    size_t count = copy->description.tensor_count;
    if (count == 0) {
        return fail_malformed();
    }
    const char **names = make_name_room(copy, in->left);
    if (!names) {
        return cs_fail_memory();
    }
    char *text = (char *)(names + count);
    const char *end = append(text, in->next, in->left);
    for (size_t i = 0; i < count; i++) {
        char *nul = memchr(text, 0, (size_t)(end - text));
        if (!nul || !cs_text_is_utf8(text)) {
            return fail_malformed();
        }
        names[i] = text;
        text = nul + 1;
    }
    copy->description.names = names;
    return text == end ? CUSHARE_OK : fail_malformed();
}

static cushare_status take_sections(source *in, cs_description *copy) {
    while (in->left) {
        section_head head;
        if (!take(in, &head, sizeof head) || head.bytes > in->left) {
            return fail_malformed();
        }
        source section = {in->next, head.bytes};
        if (head.kind == SECTION_IMAGE && !take_image(&section, copy)) {
            return fail_malformed();
        }
        if (head.kind == SECTION_NAMES) {
            CS_TRY(take_names(&section, copy));
        }
        in->next += head.bytes;
        in->left -= head.bytes;
    }
    return CUSHARE_OK;
}

cushare_status cs_description_unpack(cs_description *copy, const void *packed, size_t length,
                                     uint64_t data_bytes) {
    cs_description_clear(copy);
    if (length == 0) {
        return CUSHARE_OK;
    }
    source in = {packed, length};
    uint32_t counts[2] = {0, 0};
    bool valid = take(&in, counts, sizeof counts) && (counts[0] || counts[1]) &&
                 counts[0] <= in.left / TENSOR_HEAD_BYTES && counts[1] <= in.left;
    if (valid) {
        CS_TRY(make_room(copy, counts[0], counts[1]));
    }
    cushare_tensor *tensors = copy->storage;
    for (uint32_t i = 0; valid && i < counts[0]; i++) {
        valid = take_tensor(&in, &tensors[i], data_bytes);
    }
    valid = valid && take(&in, metadata_room(copy), counts[1]);
    if (valid && !in.left) {
        return CUSHARE_OK;
    }
    cushare_status status = valid ? take_sections(&in, copy) : fail_malformed();
    if (status != CUSHARE_OK) {
        cs_description_clear(copy);
    }
    return status;
}
