/* Cuts areas into blocks, and joins them again. It touches no memory but its own, and has no lock.
 */
#ifndef CS_HEAP_H
#define CS_HEAP_H

#include "base/status.h"

typedef struct cs_heap cs_heap;

/* The part of a block that its user sees. */
typedef struct cs_block {
    void *area;
    uint64_t offset;
    uint64_t bytes;
} cs_block;

cushare_status cs_heap_create(cs_heap **heap);
/* It has no areas, or is NULL. */
void cs_heap_destroy(cs_heap *heap);
cushare_status cs_heap_add_area(cs_heap *heap, void *area, uint64_t bytes);
/* Removes an area that has been wholly free since `before` or earlier, or gives NULL. *has_more
 * says whether any that are wholly free remain. */
void *cs_heap_remove_free_area(cs_heap *heap, uint64_t before, bool *has_more);

/* Removes the area that a taken block lies in, with all its blocks. */
void cs_heap_remove_area_of(cs_block *block);

/* `bytes` is above 0. Sets *block to NULL if no free one is large enough. */
cushare_status cs_heap_take(cs_heap *heap, uint64_t bytes, cs_block **block);
/* Returns whether that left its area wholly free. */
bool cs_heap_give_back(cs_heap *heap, cs_block *block);

#endif
