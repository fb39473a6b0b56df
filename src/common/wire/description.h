/* A cushare_description as it lies in shared memory. Two 32-bit counts, of tensors and of metadata
 * bytes, come first. Each tensor is its offset, dtype and rank (16 bytes), then its shape and
 * strides; the metadata follows the last. Then come sections, each a 32-bit kind and length and its
 * bytes, which a reader skips unless it knows the kind. Kind 1 is a cushare_image, and kind 2 is
 * each tensor's name and a NUL. An empty description takes no bytes. */
#ifndef CS_DESCRIPTION_H
#define CS_DESCRIPTION_H

#include "base/status.h"

#define CS_DESCRIPTION_HEADER_BYTES 8
/* The most that a slot may set aside for one, with its padding. */
#define CS_LARGEST_DESCRIPTION_STRIDE                                                              \
    (CUSHARE_MAX_DESCRIPTION_BYTES + CS_DESCRIPTION_HEADER_BYTES + 256)

/* A private, checked copy. Its storage is reused, so that a steady stream allocates nothing. */
typedef struct cs_description {
    cushare_description description;
    void *storage;
    size_t capacity;
} cs_description;

/* Checks the caller's description (or NULL) of `data_bytes` bytes, and copies it. */
cushare_status cs_description_set(cs_description *copy, const cushare_description *given,
                                  uint64_t data_bytes, uint64_t room);
/* Whether the image and the tensors lie within `data_bytes`. */
cushare_status cs_description_check_fit(const cs_description *copy, uint64_t data_bytes);
uint32_t cs_description_packed_bytes(const cs_description *copy);
void cs_description_pack(const cs_description *copy, void *out);
/* `packed` is a peer's, and may change while it is read. */
cushare_status cs_description_unpack(cs_description *copy, const void *packed, size_t length,
                                     uint64_t data_bytes);
void cs_description_clear(cs_description *copy);
void cs_description_free(cs_description *copy);

#endif
