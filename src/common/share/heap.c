/* Each area's blocks are chained in the order of their offsets, and no two free ones are
 * neighbours. Free ones are also listed by the highest bit of their size. */
#include "share/heap.h"
#include "base/list.h"
#include "base/numbers.h"

#include <stdlib.h>

/* A class is searched only this far before a larger one is tried, where any block fits. */
enum { CLASSES = 64, MOST_TRIES = 16 };

typedef struct heap_block {
    cs_block fixed;
    struct heap_block *before;
    struct heap_block *after;
    cs_list node; /* in no list while it is taken */
    uint64_t free_since;
} heap_block;

struct cs_heap {
    cs_list free[CLASSES];
};

#define BLOCK_AT(list_node) CS_CONTAINER(list_node, heap_block, node)

static unsigned class_of(uint64_t bytes) {
    unsigned size_class = 0;
    while (bytes >>= 1) {
        size_class++;
    }
    return size_class;
}

static bool is_free(const heap_block *block) {
    return block && !cs_list_is_empty(&block->node);
}

static bool is_whole_area(const heap_block *block) {
    return !block->before && !block->after;
}

static void list_as_free(cs_heap *heap, heap_block *block) {
    block->free_since = is_whole_area(block) ? cushare_now_ns() : 0;
    cs_list_append(&heap->free[class_of(block->fixed.bytes)], &block->node);
}

cushare_status cs_heap_create(cs_heap **heap) {
    *heap = malloc(sizeof **heap);
    if (!*heap) {
        return cs_fail_memory();
    }
    for (unsigned i = 0; i < CLASSES; i++) {
        cs_list_init(&(*heap)->free[i]);
    }
    return CUSHARE_OK;
}

void cs_heap_destroy(cs_heap *heap) {
    for (unsigned i = 0; heap && i < CLASSES; i++) {
        CS_ASSERT(cs_list_is_empty(&heap->free[i]));
    }
    free(heap);
}

cushare_status cs_heap_add_area(cs_heap *heap, void *area, uint64_t bytes) {
    heap_block *block = calloc(1, sizeof *block);
    if (!block) {
        return cs_fail_memory();
    }
    block->fixed = (cs_block){area, 0, bytes};
    list_as_free(heap, block);
    return CUSHARE_OK;
}

void *cs_heap_remove_free_area(cs_heap *heap, uint64_t before, bool *has_more) {
    *has_more = false;
    for (unsigned i = 0; i < CLASSES; i++) {
        CS_LIST_EACH(node, &heap->free[i]) {
            heap_block *block = BLOCK_AT(node);
            if (is_whole_area(block) && block->free_since <= before) {
                void *area = block->fixed.area;
                cs_list_remove(node);
                free(block);
                return area;
            }
            *has_more = *has_more || is_whole_area(block);
        }
    }
    return NULL;
}

void cs_heap_remove_area_of(cs_block *block) {
    heap_block *next = CS_CONTAINER(block, heap_block, fixed);
    while (next->before) {
        next = next->before;
    }
    while (next) {
        heap_block *removed = next;
        next = removed->after;
        cs_list_remove(&removed->node);
        free(removed);
    }
}

static heap_block *find(const cs_heap *heap, uint64_t bytes, size_t most_tries) {
    for (unsigned i = class_of(bytes); i < CLASSES; i++) {
        size_t tries = 0;
        for (cs_list *node = heap->free[i].next; node != &heap->free[i] && tries++ < most_tries;
             node = node->next) {
            if (BLOCK_AT(node)->fixed.bytes >= bytes) {
                return BLOCK_AT(node);
            }
        }
    }
    return NULL;
}

cushare_status cs_heap_take(cs_heap *heap, uint64_t bytes, cs_block **block) {
    heap_block *found = find(heap, bytes, MOST_TRIES);
    found = found ? found : find(heap, bytes, SIZE_MAX);
    *block = NULL;
    if (!found) {
        return CUSHARE_OK;
    }
    if (found->fixed.bytes > bytes) {
        heap_block *rest = malloc(sizeof *rest);
        if (!rest) {
            return cs_fail_memory();
        }
        *rest = (heap_block){
            {found->fixed.area, found->fixed.offset + bytes, found->fixed.bytes - bytes},
            found,
            found->after};
        if (rest->after) {
            rest->after->before = rest;
        }
        found->after = rest;
        found->fixed.bytes = bytes;
        list_as_free(heap, rest);
    }
    cs_list_remove(&found->node);
    *block = &found->fixed;
    return CUSHARE_OK;
}

static void join_with_next(heap_block *block) {
    heap_block *next = block->after;
    cs_list_remove(&block->node);
    cs_list_remove(&next->node);
    block->fixed.bytes += next->fixed.bytes;
    block->after = next->after;
    if (block->after) {
        block->after->before = block;
    }
    free(next);
}

bool cs_heap_give_back(cs_heap *heap, cs_block *block) {
    heap_block *freed = CS_CONTAINER(block, heap_block, fixed);
    CS_ASSERT(!is_free(freed));
    if (is_free(freed->after)) {
        join_with_next(freed);
    }
    if (is_free(freed->before)) {
        freed = freed->before;
        join_with_next(freed);
    }
    list_as_free(heap, freed);
    return is_whole_area(freed);
}
