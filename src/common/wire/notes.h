/* Notes: a cushare_description as it lies in shared memory. Each tensor is its offset, dtype and
 * rank (16 bytes), then its shape and strides; the metadata follows the last. Two 32-bit counts,
 * of tensors and of metadata bytes, come first. An empty description takes no bytes. */
#ifndef CS_NOTES_H
#define CS_NOTES_H

#include "base/status.h"

#define CS_NOTES_HEADER_BYTES 8

/* A private, checked copy. Its storage is reused, so that a steady stream allocates nothing. */
typedef struct cs_notes {
    cushare_description description;
    void *storage;
    size_t capacity;
} cs_notes;

/* Checks the caller's description (or NULL) of `data_bytes` bytes, and copies it. */
cushare_status cs_notes_set(cs_notes *notes, const cushare_description *given, uint64_t data_bytes,
                            uint64_t room);
/* Whether the tensors lie within `data_bytes`. */
cushare_status cs_notes_check_fit(const cs_notes *notes, uint64_t data_bytes);
uint32_t cs_notes_packed_bytes(const cs_notes *notes);
void cs_notes_pack(const cs_notes *notes, void *out);
/* `packed` is a peer's, and may change while it is read. */
cushare_status cs_notes_unpack(cs_notes *notes, const void *packed, size_t length,
                               uint64_t data_bytes);
void cs_notes_clear(cs_notes *notes);
void cs_notes_free(cs_notes *notes);

#endif
