#include "base/tree.h"
#include "suite.h"

void tell_handle(test_peer *peer, const char *handle) {
    char text[2 * 64 + 1];
    cs_hex_encode(text, handle, 64);
    test_tell(peer, text);
}

void hear_handle(test_peer *peer, char *handle) {
    CHECK(cs_hex_decode(handle, 64, HEAR(peer)));
}

test_peer *start_peer(test_body body) {
    return test_start_fresh(body, 0, NULL);
}

static void tree_agrees_with_an_array(void) {
    static cs_tree_node nodes[500];
    static bool is_in[CS_COUNT(nodes)];
    cs_tree_node *root = NULL;
    for (uint64_t step = 0; step < 20000; step++) {
        size_t index = cs_hash(&step, sizeof step) % CS_COUNT(nodes);
        if (is_in[index]) {
            cs_tree_remove(&root, &nodes[index]);
        } else {
            cs_tree_insert(&root, &nodes[index], index * 512);
        }
        is_in[index] = !is_in[index];
        uint64_t key = step * 7919 % (CS_COUNT(nodes) * 512);
        size_t after = key / 512 + 1;
        while (after > 0 && !is_in[after - 1]) {
            after--;
        }
        CHECK(cs_tree_at_or_below(root, key) == (after ? &nodes[after - 1] : NULL));
    }
}

int main(int argc, char **argv) {
    static const test_case tree_cases[] = {{"tree", tree_agrees_with_an_array, ON_VMM}, {NULL}};
    static const test_case *const groups[] = {tree_cases, memory_cases, event_cases, NULL};
    /* These calls keep state for the life of the process, and free some of it later. Such a free
     * would change the next case's counts, or wait behind its gate and hold up its launches. */
    test_isolate_cases();
    return test_main(argc, argv, groups);
}
