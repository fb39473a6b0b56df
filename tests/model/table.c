#include "table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint32_t *bucket_of(const table *self, const void *key) {
    uint64_t hash = 0;
    for (size_t at = 0; at < self->key_bytes; at += sizeof hash) {
        uint64_t word;
        memcpy(&word, (const char *)key + at, sizeof word);
        hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
        hash ^= hash >> 32;
    }
    for (;; hash++) {
        uint32_t *bucket = &self->buckets[hash & (2 * self->capacity - 1)];
        if (!*bucket || memcmp(table_key(self, *bucket - 1), key, self->key_bytes) == 0) {
            return bucket;
        }
    }
}

static void grow(table *self) {
    self->capacity = self->capacity ? 2 * self->capacity : 64;
    free(self->buckets);
    self->buckets = calloc(2 * (size_t)self->capacity, sizeof *self->buckets);
    char *rows = realloc(self->rows, self->capacity * (self->key_bytes + self->note_bytes));
    if (!self->buckets || !rows) {
        fprintf(stderr, "the model ran out of memory\n");
        abort();
    }
    self->rows = rows;
    for (uint32_t number = 0; number < self->count; number++) {
        *bucket_of(self, table_key(self, number)) = number + 1;
    }
}

uint32_t table_add(table *self, const void *key) {
    if (self->count == self->capacity) {
        grow(self);
    }
    uint32_t *bucket = bucket_of(self, key);
    if (!*bucket) {
        memcpy(table_key(self, self->count), key, self->key_bytes);
        memset(table_note(self, self->count), 0, self->note_bytes);
        *bucket = ++self->count;
    }
    return *bucket - 1;
}

void table_free(table *self) {
    free(self->buckets);
    free(self->rows);
    *self = (table){self->key_bytes, self->note_bytes};
}
