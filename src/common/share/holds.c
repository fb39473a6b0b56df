/* Ids are random, so their low bits choose a bucket. */
#include "share/holds.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_BUCKET_COUNT = 64, RANDOM_BYTES = 256 };

typedef struct cs_id_table {
    cs_held **buckets;
    size_t bucket_count;
    size_t count;
    size_t lent_holds;
    size_t random_left;
    unsigned char random[RANDOM_BYTES];
} cs_id_table;

cushare_status cs_ids_create(cs_sharing *sharing) {
    cs_id_table *table = sharing->ids = calloc(1, sizeof *table);
    if (!table || !(table->buckets = calloc(FIRST_BUCKET_COUNT, sizeof(cs_held *)))) {
        return cs_fail_memory();
    }
    table->bucket_count = FIRST_BUCKET_COUNT;
    return CUSHARE_OK;
}

void cs_ids_destroy(cs_sharing *sharing) {
    if (sharing->ids) {
        CS_ASSERT(sharing->ids->count == 0);
        free(sharing->ids->buckets);
        free(sharing->ids);
    }
}

cushare_status cs_sharing_random(cs_sharing *sharing, void *bytes, size_t count) {
    cs_id_table *table = sharing->ids;
    if (table->random_left < count) {
        CS_TRY(cs_random(table->random, sizeof table->random));
        table->random_left = sizeof table->random;
    }
    table->random_left -= count;
    memcpy(bytes, table->random + table->random_left, count);
    return CUSHARE_OK;
}

/* The pointer that leads, or would lead, to what has the id. */
static cs_held **link_to(const cs_id_table *table, uint64_t id) {
    cs_held **link = &table->buckets[id & (table->bucket_count - 1)];
    while (*link && (*link)->id != id) {
        link = &(*link)->next_in_bucket;
    }
    return link;
}

/* Without memory the chains only get longer. */
static void grow(cs_id_table *table) {
    cs_held **old = table->buckets;
    cs_held **grown = calloc(2 * table->bucket_count, sizeof(cs_held *));
    if (!grown) {
        return;
    }
    table->buckets = grown;
    table->bucket_count *= 2;
    for (size_t i = 0; i < table->bucket_count / 2; i++) {
        while (old[i]) {
            cs_held *moved = old[i];
            old[i] = moved->next_in_bucket;
            moved->next_in_bucket = NULL;
            *link_to(table, moved->id) = moved;
        }
    }
    free(old);
}

void cs_held_add(cs_held *held, cs_sharing *sharing, const cs_held_kind *kind, uint64_t id) {
    if (++sharing->ids->count > 2 * sharing->ids->bucket_count) {
        grow(sharing->ids);
    }
    *held = (cs_held){.kind = kind, .sharing = sharing, .id = id, .references = 1};
    cs_list_init(&held->holds);
    CS_ASSERT(!*link_to(sharing->ids, id));
    *link_to(sharing->ids, id) = held;
}

cs_held *cs_held_find(const cs_sharing *sharing, const cs_held_kind *kind, uint64_t id) {
    cs_held *held = *link_to(sharing->ids, id);
    return held && (!kind || held->kind == kind) ? held : NULL;
}

void cs_held_unref(cs_held *held) {
    if (--held->references == 0) {
        held->kind->unreferenced(held);
    }
}

void cs_held_leave_source(cs_held *held) {
    if (held->source_holds > 0) {
        cs_remote_note(held->source, CS_NOTE_RELEASE, held->id, held->source_holds);
    }
    cs_remote_unref(held->source);
    held->source = NULL;
    held->source_holds = 0;
}

void cs_held_take_hold_at(cs_held *held, cs_remote *source) {
    if (held->source != source) {
        cs_held_leave_source(held);
        held->source = cs_remote_ref(source);
    }
    held->source_holds++;
}

cs_hold *cs_hold_find(const cs_held *held, const cs_remote *remote) {
    CS_LIST_EACH(node, &held->holds) {
        if (CS_HOLD_AT(node)->remote == remote) {
            return CS_HOLD_AT(node);
        }
    }
    return NULL;
}

/* The flag that marks a hold which cs_holds_count_lent() counts. */
enum { IS_LENT = 1 << 16 };

cushare_status cs_hold_add(cs_held *held, cs_remote *remote, uint32_t flags) {
    cs_hold *hold = cs_hold_find(held, remote);
    if (!hold) {
        hold = malloc(sizeof *hold);
        if (!hold) {
            return cs_fail_memory();
        }
        *hold = (cs_hold){.held = held, .remote = remote, .flags = flags & CS_HOLD_OF_KEEPER};
        cs_list_append(&held->holds, &hold->of_held);
        cs_list_append(&remote->holds, &hold->of_remote);
    }
    if (flags & ~hold->flags & CS_HOLD_KEEPS_ALIVE) {
        held->references++;
        if (!remote->directory && !(flags & CS_HOLD_KEEPS_MEMORY)) {
            hold->flags |= IS_LENT;
            held->sharing->ids->lent_holds++;
        }
    }
    hold->flags |= flags & ~(uint32_t)CS_HOLD_OF_KEEPER;
    hold->count++;
    return CUSHARE_OK;
}

static void stop_keeping_alive(cs_held *held, uint32_t flags) {
    held->sharing->ids->lent_holds -= (flags & IS_LENT) != 0;
    if (flags & CS_HOLD_KEEPS_ALIVE) {
        cs_held_unref(held);
    }
}

static void remove_hold(cs_hold *hold) {
    cs_held *held = hold->held;
    uint32_t flags = hold->flags;
    cs_list_remove(&hold->of_held);
    cs_list_remove(&hold->of_remote);
    cs_remote_may_be_unused(hold->remote);
    cs_monitor_wake(held->sharing->monitor);
    free(hold);
    stop_keeping_alive(held, flags);
}

void cs_held_remove(cs_held *held) {
    *link_to(held->sharing->ids, held->id) = held->next_in_bucket;
    held->sharing->ids->count--;
    CS_LIST_EACH(node, &held->holds) {
        remove_hold(CS_HOLD_AT(node));
    }
}

static void report_end(const cs_hold *hold, bool is_in_use) {
    if (hold->held->kind->hold_ended) {
        hold->held->kind->hold_ended(hold->held, hold->remote, is_in_use);
    }
}

void cs_hold_release(cs_remote *remote, uint64_t id, uint32_t count) {
    const cs_held *held = cs_held_find(remote->sharing, NULL, id);
    cs_hold *hold = held ? cs_hold_find(held, remote) : NULL;
    if (hold && hold->count > count) {
        hold->count -= count;
    } else if (hold) {
        report_end(hold, false);
        remove_hold(hold);
    }
}

/* Ending one hold can free a range, and so end others. So `visit` gets one at a time from a list
 * that they can leave, and each is back in the remote's list by then. */
static void visit_holds(cs_remote *remote, void (*visit)(cs_hold *hold, bool flag), bool flag) {
    cs_list unvisited;
    cs_list_init(&unvisited);
    for (cs_list *node = cs_list_pop(&remote->holds); node; node = cs_list_pop(&remote->holds)) {
        cs_list_append(&unvisited, node);
    }
    for (cs_list *node = cs_list_pop(&unvisited); node; node = cs_list_pop(&unvisited)) {
        cs_list_append(&remote->holds, node);
        visit(CS_CONTAINER(node, cs_hold, of_remote), flag);
    }
}

static void end_hold(cs_hold *hold, bool has_let_go) {
    report_end(hold, !has_let_go || (hold->flags & CS_HOLD_PASSED_ON));
    /* Nothing will say when a remote that was cut off has unmapped, so that memory stays. */
    if (has_let_go || !(hold->flags & CS_HOLD_KEEPS_MEMORY) || hold->held->sharing->is_stopped) {
        remove_hold(hold);
    }
}

void cs_holds_end(cs_remote *remote, bool has_let_go) {
    visit_holds(remote, end_hold, has_let_go);
}

static void weaken(cs_hold *hold) {
    uint32_t flags = hold->flags;
    hold->flags &= ~(uint32_t)(CS_HOLD_KEEPS_ALIVE | IS_LENT);
    stop_keeping_alive(hold->held, flags);
}

void cs_holds_weaken(cs_held *held) {
    CS_LIST_EACH(node, &held->holds) {
        weaken(CS_HOLD_AT(node));
    }
}

static void stop_hold(cs_hold *hold, bool has_ended) {
    cs_held *held = hold->held;
    uint32_t flags = hold->flags;
    if (has_ended) {
        remove_hold(hold);
    } else if ((flags & CS_HOLD_KEEPS_MEMORY) && !held->sharing->cannot_linger) {
        cs_context_count_lingering(held->sharing->context, 1);
    } else if (flags & CS_HOLD_KEEPS_ALIVE) {
        /* The remote goes on using it, so the source must not hear that it is free. */
        held->source_holds = 0;
        weaken(hold);
    }
}

void cs_holds_stop(cs_remote *remote) {
    visit_holds(remote, stop_hold, cs_remote_has_ended(remote));
    cs_remote_may_be_unused(remote);
}

size_t cs_holds_count_lent(const cs_sharing *sharing) {
    return sharing->ids->lent_holds;
}
