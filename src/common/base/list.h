/* An intrusive circular list. A node that is in no list points to itself. */
#ifndef CS_LIST_H
#define CS_LIST_H

#include "base/compiler.h"

typedef struct cs_list {
    struct cs_list *next;
    struct cs_list *previous;
} cs_list;

static inline void cs_list_init(cs_list *list) {
    list->next = list;
    list->previous = list;
}

static inline bool cs_list_is_empty(const cs_list *list) {
    return list->next == list;
}

static inline void cs_list_append(cs_list *list, cs_list *node) {
    node->next = list;
    node->previous = list->previous;
    list->previous->next = node;
    list->previous = node;
}

static inline void cs_list_remove(cs_list *node) {
    node->previous->next = node->next;
    node->next->previous = node->previous;
    cs_list_init(node);
}

/* Removes and returns the first node, or NULL. */
static inline cs_list *cs_list_pop(cs_list *list) {
    cs_list *node = list->next;
    if (node == list) {
        return NULL;
    }
    list->next = node->next;
    node->next->previous = list;
    cs_list_init(node);
    return node;
}

/* The body may remove `node`, and no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `node` is declared here */
#define CS_LIST_EACH(node, list)                                                                   \
    for (cs_list *node = (list)->next, *node##_after = node->next; node != (list);                 \
         node = node##_after, node##_after = node->next)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
