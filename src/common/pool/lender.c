/* The lender owns its context's segments and ranges, and a record of each peer, under its monitor's
 * lock. A range is counted by handles, tickets and peers' holds, and a segment by its ranges, its
 * pool and the peers that map it. Each holds a reference on the context through its memory.
 *
 * A range's id is a serial number above its place in the table, so a stale one finds nothing. */
#include "pool/lender.h"
#include "memory/alias.h"
#include "registry/registry.h"

#include <stdlib.h>

enum { PLACE_BITS = 24, MOST_RANGES = 1 << PLACE_BITS };

typedef struct segment_record {
    cs_lent_segment fixed;
    cs_lender *lender;
    cs_list node;
    uint32_t references;
} segment_record;

typedef struct peer_record {
    cs_list node;
    const cs_link *link;
    cs_list holds;
    cs_list imports;
} peer_record;

typedef struct range_record {
    cs_range fixed;
    segment_record *segment;
    uint32_t references;
    cs_list holds;
    cs_range_return back;
} range_record;

/* All of one peer's holds on one range. */
typedef struct peer_hold {
    cs_list of_peer;
    cs_list of_range;
    const peer_record *peer;
    range_record *range;
    uint32_t count;
} peer_hold;

typedef struct peer_import {
    cs_list node;
    segment_record *segment;
} peer_import;

typedef struct place {
    range_record *range;
    uint32_t next_free;
} place;

struct cs_lender {
    cs_service service;
    cushare_context *context;
    cs_monitor *monitor;
    cs_list segments; /* the most recently used first */
    cs_list peers;
    place *places;
    uint32_t place_count;
    uint32_t first_free; /* place_count if there is none */
    uint64_t last_serial;
    uint32_t ended_users; /* the reaper has yet to remove them from the context */
    cs_job user_job;
};

#define SEGMENT_AT(list_node) CS_CONTAINER(list_node, segment_record, node)

static segment_record *segment_of(const cs_lent_segment *segment) {
    return CS_CONTAINER(segment, segment_record, fixed);
}

static range_record *range_of(const cs_range *range) {
    return CS_CONTAINER(range, range_record, fixed);
}

cs_monitor *cs_lender_monitor(const cs_lender *lender) {
    return lender->monitor;
}

/* == Segments == */

static cs_lent_segment *use_segment(segment_record *record) {
    record->references++;
    cs_list_remove(&record->node);
    cs_list_append(record->lender->segments.next, &record->node);
    return &record->fixed;
}

void cs_lent_segment_free(cs_lent_segment *draft) {
    cs_segment_free(&draft->memory);
    free(draft->pieces);
}

cushare_status cs_lender_add_segment(cs_lender *lender, cs_lent_segment *draft,
                                     cs_lent_segment **segment) {
    const cushare_context *context = lender->context;
    cs_owner_info *info = &draft->info;
    segment_record *record = calloc(1, sizeof *record);
    cushare_status status = record ? cs_random(&info->id, sizeof info->id) : cs_fail_memory();
    if (status != CUSHARE_OK) {
        free(record);
        cs_lent_segment_free(draft);
        return status;
    }
    cs_registry *registry = NULL;
    cs_registry_get(lender->context, &registry);
    info->id |= 1;
    info->registry = cs_registry_id(registry);
    info->process_id = context->settings.process_id;
    info->cuda_context = cs_device_address(context->device.cuda_context);
    info->required = CS_CAPABILITY_RANGES;
    info->uuid = context->device.uuid;
    info->page = CS_NO_HANDLE;
    record->fixed = *draft;
    record->lender = lender;
    cs_list_init(&record->node);
    *segment = use_segment(record);
    return CUSHARE_OK;
}

static bool is_piece_there(const cs_lent_segment *segment, const cs_piece *piece) {
    return cs_alias_allocation_id(segment->base + piece->offset) == piece->allocation_id;
}

static bool are_all_pieces_there(const cs_lent_segment *segment) {
    for (size_t i = 0; i < segment->piece_count; i++) {
        if (!is_piece_there(segment, &segment->pieces[i])) {
            return false;
        }
    }
    return true;
}

/* A range must not depend on a piece that it does not use, which the caller is free to unmap. */
static bool uses_every_piece(const cs_lent_segment *segment, uint64_t offset, uint64_t bytes) {
    return segment->piece_count < 2 ||
           (offset < segment->pieces[1].offset &&
            offset + bytes > segment->pieces[segment->piece_count - 1].offset);
}

cs_lent_segment *cs_lender_find_memory(cs_lender *lender, const char *data, uint64_t bytes) {
    CS_LIST_EACH(node, &lender->segments) {
        const cs_lent_segment *segment = &SEGMENT_AT(node)->fixed;
        uint64_t offset = cs_device_address(data) - cs_device_address(segment->base);
        if (cs_range_fits(offset, cs_max(bytes, 1), segment->info.bytes) &&
            uses_every_piece(segment, offset, bytes) && are_all_pieces_there(segment)) {
            return use_segment(SEGMENT_AT(node));
        }
    }
    return NULL;
}

cs_lent_segment *cs_lender_find_segment(cs_lender *lender, uint64_t id) {
    CS_LIST_EACH(node, &lender->segments) {
        if (SEGMENT_AT(node)->fixed.info.id == id) {
            return use_segment(SEGMENT_AT(node));
        }
    }
    return NULL;
}

void cs_lent_segment_unref(cs_lent_segment *segment) {
    segment_record *record = segment_of(segment);
    if (--record->references == 0) {
        cs_list_remove(&record->node);
        cs_lent_segment_free(segment);
        free(record);
    }
}

static cushare_status fail_freed(void) {
    return cs_fail(CUSHARE_NOT_FOUND,
                   "the range's owner has freed the allocation that held it; it must keep that "
                   "until cushare_buffer_wait_unshared succeeds");
}

cushare_status cs_lent_segment_check(const cs_lent_segment *segment) {
    return are_all_pieces_there(segment) ? CUSHARE_OK : fail_freed();
}

cushare_status cs_lent_segment_check_piece(const cs_lent_segment *segment, uint64_t offset) {
    for (size_t i = 0; i < segment->piece_count; i++) {
        if (segment->pieces[i].offset == offset && is_piece_there(segment, &segment->pieces[i])) {
            return CUSHARE_OK;
        }
    }
    return fail_freed();
}

/* == Ranges == */

static void unref_locked(range_record *record, uint32_t count) {
    cs_lender *lender = record->segment->lender;
    cs_monitor_wake(lender->monitor);
    record->references -= count;
    if (record->references > 0) {
        return;
    }
    CS_ASSERT(cs_list_is_empty(&record->holds));
    uint32_t index = (uint32_t)(record->fixed.id % MOST_RANGES);
    lender->places[index] = (place){NULL, lender->first_free};
    lender->first_free = index;
    if (record->back.run) {
        record->back.run(record->back.pool, record->back.block);
    }
    cs_lent_segment_unref(&record->segment->fixed);
    cs_description_free(&record->fixed.description);
    free(record);
}

static void ref(cs_range *range) {
    cs_monitor *monitor = range_of(range)->segment->lender->monitor;
    cs_monitor_lock(monitor);
    range_of(range)->references++;
    cs_monitor_unlock(monitor);
}

static void unref(cs_range *range) {
    cs_monitor *monitor = range_of(range)->segment->lender->monitor;
    cs_monitor_lock(monitor);
    unref_locked(range_of(range), 1);
    cs_monitor_unlock(monitor);
}

static void describe(cs_range *range, cushare_connection *connection) {
    cs_choice choice;
    cs_segment_best_choice(&range_of(range)->segment->fixed.memory, range->context, &choice);
    cs_choice_describe(&choice, connection);
}

static const cs_range_kind own_range = {ref, unref, NULL, describe};

static cushare_status add_places(cs_lender *lender) {
    if (lender->place_count == MOST_RANGES) {
        return cs_fail(CUSHARE_LIMIT, "the context has %d ranges, which is the limit; close some",
                       MOST_RANGES);
    }
    uint32_t count = lender->place_count ? 2 * lender->place_count : 64;
    place *places = realloc(lender->places, count * sizeof *places);
    if (!places) {
        return cs_fail_memory();
    }
    for (uint32_t i = lender->place_count; i < count; i++) {
        places[i] = (place){NULL, i + 1};
    }
    lender->places = places;
    lender->place_count = count;
    return CUSHARE_OK;
}

cushare_status cs_lender_add_range(cs_lent_segment *segment, uint64_t offset, uint64_t bytes,
                                   cs_description *description, const cs_range_return *back,
                                   cs_range **range) {
    cs_lender *lender = segment_of(segment)->lender;
    if (lender->first_free == lender->place_count) {
        CS_TRY(add_places(lender));
    }
    range_record *record = calloc(1, sizeof *record);
    if (!record) {
        return cs_fail_memory();
    }
    uint32_t index = lender->first_free;
    lender->first_free = lender->places[index].next_free;
    lender->places[index].range = record;
    record->fixed = (cs_range){.kind = &own_range,
                               .context = lender->context,
                               .segment = &segment->info,
                               .id = ++lender->last_serial << PLACE_BITS | index,
                               .offset = offset,
                               .bytes = bytes,
                               .data = segment->base + offset,
                               .needs_fence = back && cs_context_on_device(lender->context),
                               .description = *description};
    *description = (cs_description){{0}, NULL, 0};
    record->segment = segment_of(segment);
    record->segment->references++;
    record->references = 1;
    cs_list_init(&record->holds);
    if (back) {
        record->back = *back;
    }
    *range = &record->fixed;
    return CUSHARE_OK;
}

static range_record *find_range(const cs_lender *lender, uint64_t id) {
    uint64_t index = id % MOST_RANGES;
    range_record *record = index < lender->place_count ? lender->places[index].range : NULL;
    return record && record->fixed.id == id ? record : NULL;
}

cushare_status cs_lender_find_range(cs_lender *lender, uint64_t id, cs_range **range) {
    range_record *record = find_range(lender, id);
    if (!record) {
        return cs_fail(CUSHARE_TICKET_REVOKED,
                       "the range has gone back to its pool; ask for a new ticket");
    }
    CS_TRY(cs_lent_segment_check(&record->segment->fixed));
    record->references++;
    *range = &record->fixed;
    return CUSHARE_OK;
}

cs_lender *cs_lender_of(const cs_range *range) {
    return range->kind == &own_range ? range_of(range)->segment->lender : NULL;
}

uint32_t cs_lender_count_references(const cs_range *range) {
    return range_of(range)->references;
}

uint32_t cs_lender_count_holders(const cs_range *range) {
    uint32_t count = 0;
    CS_LIST_EACH(node, &range_of(range)->holds) {
        count++;
    }
    return count;
}

/* == Peers == */

static peer_record *find_peer(const cs_lender *lender, const cs_link *link) {
    CS_LIST_EACH(node, &lender->peers) {
        if (CS_CONTAINER(node, peer_record, node)->link == link) {
            return CS_CONTAINER(node, peer_record, node);
        }
    }
    return NULL;
}

static peer_hold *find_hold(const range_record *range, const peer_record *peer) {
    CS_LIST_EACH(node, &range->holds) {
        if (CS_CONTAINER(node, peer_hold, of_range)->peer == peer) {
            return CS_CONTAINER(node, peer_hold, of_range);
        }
    }
    return NULL;
}

static peer_import *find_import(const peer_record *peer, uint64_t segment) {
    for (cs_list *node = peer->imports.previous; node != &peer->imports; node = node->previous) {
        if (CS_CONTAINER(node, peer_import, node)->segment->fixed.info.id == segment) {
            return CS_CONTAINER(node, peer_import, node);
        }
    }
    return NULL;
}

/* The context must go on serving while a peer maps memory that would die with it. */
static bool keeps_context_open(const segment_record *segment) {
    return !cs_lent_segment_is_in_place(&segment->fixed) &&
           !cs_region_kind(segment->fixed.memory.data)->outlives_owner;
}

static cushare_status note_import(peer_record *peer, segment_record *segment) {
    if (find_import(peer, segment->fixed.info.id)) {
        return CUSHARE_OK;
    }
    peer_import *import = malloc(sizeof *import);
    if (!import) {
        return cs_fail_memory();
    }
    if (keeps_context_open(segment) && !cs_context_try_add_user(segment->lender->context)) {
        free(import);
        return cs_fail(CUSHARE_PEER_LOST, "the range's owner is closing its context");
    }
    import->segment = segment;
    segment->references++;
    cs_list_append(&peer->imports, &import->node);
    return CUSHARE_OK;
}

/* On the reaper, since the last user's going waits for the loop. */
static void remove_users(cs_job *job) {
    cs_lender *lender = CS_CONTAINER(job, cs_lender, user_job);
    cs_monitor_lock(lender->monitor);
    uint32_t count = lender->ended_users;
    lender->ended_users = 0;
    cs_monitor_unlock(lender->monitor);
    for (; count > 0; count--) {
        cs_context_remove_user(lender->context);
    }
}

static void remove_import(cs_lender *lender, peer_import *import) {
    if (keeps_context_open(import->segment) && lender->ended_users++ == 0) {
        cs_worker_post(lender->context->reaper, &lender->user_job);
    }
    cs_lent_segment_unref(&import->segment->fixed);
    cs_list_remove(&import->node);
    free(import);
}

cushare_status cs_lender_add_hold(cs_range *range, const cs_link *link) {
    range_record *record = range_of(range);
    cs_lender *lender = record->segment->lender;
    CS_TRY(cs_lent_segment_check(&record->segment->fixed));
    peer_record *peer = find_peer(lender, link);
    if (!peer) {
        peer = malloc(sizeof *peer);
        if (!peer) {
            return cs_fail_memory();
        }
        peer->link = link;
        cs_list_init(&peer->holds);
        cs_list_init(&peer->imports);
        cs_list_append(&lender->peers, &peer->node);
    }
    CS_TRY(note_import(peer, record->segment));
    peer_hold *hold = find_hold(record, peer);
    if (!hold) {
        hold = malloc(sizeof *hold);
        if (!hold) {
            return cs_fail_memory();
        }
        *hold = (peer_hold){.peer = peer, .range = record};
        cs_list_append(&peer->holds, &hold->of_peer);
        cs_list_append(&record->holds, &hold->of_range);
    }
    hold->count++;
    record->references++;
    return CUSHARE_OK;
}

static void drop_holds(peer_hold *hold, uint32_t count) {
    range_record *range = hold->range;
    hold->count -= count;
    if (hold->count == 0) {
        cs_list_remove(&hold->of_peer);
        cs_list_remove(&hold->of_range);
        free(hold);
    }
    unref_locked(range, count);
}

void cs_lender_remove_hold(cs_lender *lender, uint64_t range, const cs_link *link) {
    const range_record *record = find_range(lender, range);
    peer_hold *hold = record ? find_hold(record, find_peer(lender, link)) : NULL;
    if (hold) {
        drop_holds(hold, 1);
    }
}

void cs_lender_note_unmapped(cs_lender *lender, uint64_t segment, const cs_link *link) {
    const peer_record *peer = find_peer(lender, link);
    peer_import *import = peer ? find_import(peer, segment) : NULL;
    if (import) {
        remove_import(lender, import);
    }
}

void cs_lender_remove_peer(cs_lender *lender, const cs_link *link) {
    peer_record *peer = find_peer(lender, link);
    if (!peer) {
        return;
    }
    CS_LIST_EACH(node, &peer->holds) {
        peer_hold *hold = CS_CONTAINER(node, peer_hold, of_peer);
        drop_holds(hold, hold->count);
    }
    CS_LIST_EACH(node, &peer->imports) {
        remove_import(lender, CS_CONTAINER(node, peer_import, node));
    }
    cs_list_remove(&peer->node);
    free(peer);
}

static void destroy(cs_service *service) {
    cs_lender *lender = CS_CONTAINER(service, cs_lender, service);
    CS_ASSERT(cs_list_is_empty(&lender->segments) && cs_list_is_empty(&lender->peers));
    cs_monitor_unref(lender->monitor);
    free(lender->places);
    free(lender);
}

static cushare_status create(cushare_context *context, cs_service **service) {
    cs_lender *lender = calloc(1, sizeof *lender);
    cushare_status status = lender ? cs_monitor_create(&lender->monitor) : cs_fail_memory();
    if (status != CUSHARE_OK) {
        free(lender);
        return status;
    }
    lender->service.destroy = destroy;
    lender->context = context;
    cs_list_init(&lender->segments);
    cs_list_init(&lender->peers);
    cs_job_init(&lender->user_job, remove_users);
    *service = &lender->service;
    return CUSHARE_OK;
}

cushare_status cs_lender_get(cushare_context *context, cs_lender **lender) {
    cs_registry *registry = NULL;
    cs_service *service = NULL;
    CS_TRY(cs_registry_get(context, &registry));
    CS_TRY(cs_context_service(context, CS_SERVICE_LENDER, create, &service));
    *lender = CS_CONTAINER(service, cs_lender, service);
    return CUSHARE_OK;
}
