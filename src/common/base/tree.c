/* A treap: a node's priority is a hash of its key, which keeps the tree shallow. */
#include "base/tree.h"

static uint64_t priority_of(const cs_tree_node *node) {
    uint64_t mixed = node->key * UINT64_C(0x9E3779B97F4A7C15);
    mixed = (mixed ^ mixed >> 32) * UINT64_C(0xD6E8FEB86659FD93);
    return mixed ^ mixed >> 32;
}

void cs_tree_insert(cs_tree_node **root, cs_tree_node *node, uint64_t key) {
    cs_tree_node **link = root;
    node->key = key;
    while (*link && priority_of(*link) > priority_of(node)) {
        link = &(*link)->children[key > (*link)->key];
    }
    /* What hung there is split between the new node's two sides. */
    cs_tree_node **ends[2] = {&node->children[0], &node->children[1]};
    for (cs_tree_node *rest = *link; rest;) {
        bool is_above = rest->key > key;
        *ends[is_above] = rest;
        ends[is_above] = &rest->children[!is_above];
        rest = *ends[is_above];
    }
    *ends[0] = NULL;
    *ends[1] = NULL;
    *link = node;
}

void cs_tree_remove(cs_tree_node **root, cs_tree_node *node) {
    cs_tree_node **link = root;
    while (*link != node) {
        link = &(*link)->children[node->key > (*link)->key];
    }
    cs_tree_node *sides[2] = {node->children[0], node->children[1]};
    while (sides[0] && sides[1]) {
        bool is_above = priority_of(sides[1]) > priority_of(sides[0]);
        *link = sides[is_above];
        link = &sides[is_above]->children[!is_above];
        sides[is_above] = *link;
    }
    *link = sides[0] ? sides[0] : sides[1];
}

cs_tree_node *cs_tree_at_or_below(cs_tree_node *root, uint64_t key) {
    cs_tree_node *found = NULL;
    for (cs_tree_node *node = root; node; node = node->children[node->key <= key]) {
        found = node->key <= key ? node : found;
    }
    return found;
}
