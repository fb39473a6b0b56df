/* An intrusive ordered map from distinct 64-bit keys. It has no lock. */
#ifndef CS_TREE_H
#define CS_TREE_H

#include "base/compiler.h"

typedef struct cs_tree_node {
    uint64_t key;
    struct cs_tree_node *children[2];
} cs_tree_node;

/* An empty tree is a NULL root. */
void cs_tree_insert(cs_tree_node **root, cs_tree_node *node, uint64_t key);
void cs_tree_remove(cs_tree_node **root, cs_tree_node *node);
/* The node with the greatest key that is at most `key`, or NULL. */
cs_tree_node *cs_tree_at_or_below(cs_tree_node *root, uint64_t key);

#endif
