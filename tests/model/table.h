/* Numbers distinct byte strings of one size from 0, and keeps a note beside each. */
#ifndef MODEL_TABLE_H
#define MODEL_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Set the two sizes, to multiples of 8, and the rest to zero. */
typedef struct table {
    size_t key_bytes;
    size_t note_bytes;
    uint32_t count;
    uint32_t capacity;
    uint32_t *buckets; /* twice the capacity; a number plus one, or 0 */
    char *rows;
} table;

/* A new key gets the next number, and a note of zeros. Earlier pointers into the table may move. */
uint32_t table_add(table *self, const void *key);
void table_free(table *self);

static inline void *table_key(const table *self, uint32_t number) {
    return self->rows + number * (self->key_bytes + self->note_bytes);
}

static inline void *table_note(const table *self, uint32_t number) {
    return (char *)table_key(self, number) + self->key_bytes;
}

#endif
