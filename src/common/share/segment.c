/* A segment owns its OS handle, its region and its imports, and holds a reference on its witness
 * and on the context. Another context's segment that is `is_cached` stays for a while when unused,
 * which keeps the memory even if its owner has freed it. */
#include "share/segment.h"
#include "memory/choice.h"

#include <stdlib.h>

typedef struct cs_segments {
    cs_sharing *sharing;
    cs_list own;    /* those of pools and of the caller's memory, the most recently used first */
    cs_list unused; /* other contexts', the oldest first */
    cs_segment *witnesses[CS_TRANSPORT_COUNT]; /* one of each kind, while any segment uses it */
    uint32_t imports_under_way;
    cs_job sweep_job;
} cs_segments;

typedef struct segment_state {
    cs_segment fixed;
    cs_list node;
    uint64_t unused_since;
    cs_job unmapped_job;
} segment_state;

#define SEGMENT_AT(list_node) CS_CONTAINER(list_node, segment_state, node)

static segment_state *state_of(const cs_segment *segment) {
    return CS_CONTAINER(segment, segment_state, fixed);
}

/* == Its end == */

static void finish(cs_job *job) {
    segment_state *self = CS_CONTAINER(job, segment_state, unmapped_job);
    cs_sharing *sharing = self->fixed.held.sharing;
    cs_sharing_lock(sharing);
    cs_held_leave_source(&self->fixed.held);
    cs_segment_unref(self->fixed.witness);
    cs_sharing_unlock(sharing);
    free(self);
    cs_context_unref(sharing->context);
}

static void destroy(segment_state *self) {
    cs_segment *segment = &self->fixed;
    cs_segment **witnesses = segment->held.sharing->segments->witnesses;
    for (size_t rank = 0; rank < CS_TRANSPORT_COUNT; rank++) {
        witnesses[rank] = witnesses[rank] == segment ? NULL : witnesses[rank];
    }
    cs_held_remove(&segment->held);
    cs_list_remove(&self->node);
    CS_LIST_EACH(node, &segment->imports) {
        cs_import *import = CS_CONTAINER(node, cs_import, node);
        cs_region_unref(&import->region);
        free(import);
    }
    if (!segment->region) {
        cs_memory_handle_free(&segment->memory);
    }
    cs_region_unref(&segment->region);
    free(segment->pieces);
    /* The owner hears of it behind the unmapping, which is on the same worker. */
    cs_worker_post(segment->held.sharing->context->reaper, &self->unmapped_job);
}

static void sweep_later(cs_segments *segments) {
    cs_worker_post_at(segments->sharing->context->setup, &segments->sweep_job,
                      cushare_now_ns() + CS_KEEP_UNUSED_FOR / 2);
}

static void sweep(cs_job *job) {
    cs_segments *segments = CS_CONTAINER(job, cs_segments, sweep_job);
    cs_sharing_lock(segments->sharing);
    uint64_t now = cushare_now_ns();
    CS_LIST_EACH(node, &segments->unused) {
        if (!segments->imports_under_way &&
            now >= SEGMENT_AT(node)->unused_since + CS_KEEP_UNUSED_FOR) {
            destroy(SEGMENT_AT(node));
        }
    }
    if (!cs_list_is_empty(&segments->unused)) {
        sweep_later(segments);
    }
    cs_sharing_unlock(segments->sharing);
}

static void keep_unused(segment_state *self) {
    cs_segments *segments = self->fixed.held.sharing->segments;
    if (cs_list_is_empty(&segments->unused)) {
        sweep_later(segments);
    }
    self->unused_since = cushare_now_ns();
    cs_list_append(&segments->unused, &self->node);
}

static void on_unreferenced(cs_held *held) {
    cs_segment *segment = CS_CONTAINER(held, cs_segment, held);
    bool may_be_needed = segment->info.is_cached && !segment->is_never_kept &&
                         !cs_segment_is_own(segment) && !held->sharing->is_stopped &&
                         !(held->source && cs_remote_status(held->source));
    (may_be_needed ? keep_unused : destroy)(state_of(segment));
}

static const cs_held_kind segment_kind = {on_unreferenced, NULL};

void cs_segment_unref(cs_segment *segment) {
    if (segment) {
        cs_held_unref(&segment->held);
    }
}

void cs_segment_begin_import(cs_segment *segment) {
    segment->is_importing = true;
    segment->held.sharing->segments->imports_under_way++;
}

void cs_segment_end_import(cs_segment *segment, uint64_t began) {
    cs_sharing *sharing = segment->held.sharing;
    uint64_t now = cushare_now_ns();
    segment->is_importing = false;
    sharing->segments->imports_under_way--;
    CS_LIST_EACH(node, &sharing->segments->unused) {
        SEGMENT_AT(node)->unused_since = cs_min(SEGMENT_AT(node)->unused_since + now - began, now);
    }
    cs_monitor_wake(sharing->monitor);
}

/* == Finding one == */

static cs_segment *ref(cs_segment *segment) {
    if (segment->held.references++ == 0) {
        cs_list_remove(&state_of(segment)->node);
    }
    return segment;
}

cs_segment *cs_segment_find(const cs_sharing *sharing, uint64_t id) {
    cs_held *held = cs_held_find(sharing, &segment_kind, id);
    return held ? ref(CS_CONTAINER(held, cs_segment, held)) : NULL;
}

static void put_first_among_own(cs_segment *segment) {
    cs_list_remove(&state_of(segment)->node);
    cs_list_append(segment->held.sharing->segments->own.next, &state_of(segment)->node);
}

cs_segment *cs_segment_find_own(cs_sharing *sharing,
                                bool (*matches)(const cs_segment *, const void *),
                                const void *argument) {
    CS_LIST_EACH(node, &sharing->segments->own) {
        cs_segment *segment = &SEGMENT_AT(node)->fixed;
        if (matches(segment, argument)) {
            put_first_among_own(segment);
            return ref(segment);
        }
    }
    return NULL;
}

/* == Making one == */

/* An id of 0 is for a new one of this context's. */
static cushare_status add(cs_sharing *sharing, cs_segment_info info, const cs_reasons *reasons,
                          cs_segment **segment) {
    if (info.id == 0) {
        CS_TRY(cs_sharing_random(sharing, &info.id, sizeof info.id));
        info.owner = sharing->id;
    }
    segment_state *self = calloc(1, sizeof *self);
    if (!self) {
        return cs_fail_memory();
    }
    cs_context_ref(sharing->context);
    cs_held_add(&self->fixed.held, sharing, &segment_kind, info.id);
    self->fixed.info = info;
    self->fixed.reasons = *reasons;
    cs_memory_handle_init(&self->fixed.memory);
    cs_list_init(&self->fixed.imports);
    cs_list_init(&self->node);
    cs_job_init(&self->unmapped_job, finish);
    *segment = &self->fixed;
    return CUSHARE_OK;
}

static cs_segment_info describe_own(const cs_sharing *sharing, const cs_policy *policy,
                                    uint64_t bytes) {
    const cushare_context *context = sharing->context;
    return (cs_segment_info){.bytes = bytes,
                             .process_id = context->settings.process_id,
                             .cuda_context = cs_device_address(context->device.cuda_context),
                             .policy = *policy,
                             .uuid = context->device.uuid};
}

static cushare_status add_own_import(cs_segment *segment, char *data, cushare_transport transport) {
    cs_import *import = malloc(sizeof *import);
    if (!import) {
        return cs_fail_memory();
    }
    *import = (cs_import){.region = segment->region ? cs_region_ref(segment->region) : NULL,
                          .data = data,
                          .choice = {.transport = transport, .reasons = segment->reasons},
                          .is_own = true};
    if (!cs_context_on_device(segment->held.sharing->context)) {
        import->choice.transport = CUSHARE_TRANSPORT_HOST;
        cs_reasons_add(&import->choice.reasons, cs_transports_better_than(CUSHARE_TRANSPORT_HOST),
                       "the owner is on the host");
    }
    cs_list_append(&segment->imports, &import->node);
    return CUSHARE_OK;
}

static cushare_status keep_if_made(cushare_status status, cs_segment **segment) {
    if (status != CUSHARE_OK) {
        cs_segment_unref(*segment);
        *segment = NULL;
    }
    return status;
}

/* Takes over the region, also when it fails. */
static cushare_status add_region(cs_sharing *sharing, cs_segment_info info,
                                 const cs_reasons *reasons, cs_region *region, bool is_usable,
                                 cs_segment **segment) {
    cushare_status status = add(sharing, info, reasons, segment);
    if (status != CUSHARE_OK) {
        cs_region_unref(&region);
        return status;
    }
    (*segment)->region = region;
    (*segment)->memory = *cs_region_handle(region);
    return is_usable ? keep_if_made(add_own_import(*segment, cs_region_data(region),
                                                   cs_region_kind(region)->transport),
                                    segment)
                     : CUSHARE_OK;
}

static cushare_status allocate_kind(cs_sharing *sharing, cs_segment_info info,
                                    const cs_reasons *reasons, const cs_memory_kind *kind,
                                    unsigned flags, cs_segment **segment) {
    cs_region *region = NULL;
    cs_sharing_unlock(sharing);
    cushare_status status = cs_region_create(sharing->context, kind, info.bytes, flags, &region);
    cs_sharing_lock(sharing);
    CS_TRY(status);
    /* Host memory is pinned or protected only by those who use it, as an import. */
    return add_region(sharing, info, reasons, region, !kind->is_on_host, segment);
}

static cushare_status add_witness(cs_segment *segment, const cs_memory_kind *kind) {
    cs_sharing *sharing = segment->held.sharing;
    cs_segments *segments = sharing->segments;
    size_t rank = cs_transport_rank(kind->transport);
    cs_segment *made = NULL;
    if (!segments->witnesses[rank]) {
        cs_policy policy = {CS_ALL_TRANSPORTS, CS_TRAIT_BUFFER | CS_TRAIT_COHERENT};
        cs_segment_info info = describe_own(sharing, &policy, 0);
        info.is_cached = true;
        CS_TRY(allocate_kind(sharing, info, &(cs_reasons){0}, kind, 0, &made));
        segments->witnesses[rank] = segments->witnesses[rank] ? segments->witnesses[rank] : made;
    }
    segment->witness = ref(segments->witnesses[rank]);
    segment->info.witness = segment->witness->info.id;
    cs_segment_unref(made);
    return CUSHARE_OK;
}

cushare_status cs_segment_allocate(cs_sharing *sharing, const cs_policy *policy,
                                   const cs_reasons *known, uint64_t bytes, bool is_pooled,
                                   cs_segment **segment) {
    cs_region *region = NULL;
    cs_reasons reasons = *known;
    cs_sharing_unlock(sharing);
    cushare_status status = cs_choose_region(sharing->context, policy, bytes, &region, &reasons);
    cs_sharing_lock(sharing);
    CS_TRY(status);
    bool is_staged = cs_context_on_device(sharing->context) && cs_region_kind(region)->is_on_host &&
                     !cs_region_is_pinned(region);
    CS_TRY(add_region(sharing, describe_own(sharing, policy, bytes), &reasons, region, !is_staged,
                      segment));
    const cs_memory_handle *memory = &(*segment)->memory;
    if (is_pooled) {
        (*segment)->info.is_cached = true;
        put_first_among_own(*segment);
    }
    return cs_memory_handle_has_tail(memory)
               ? CUSHARE_OK
               : keep_if_made(add_witness(*segment, memory->kind), segment);
}

cushare_status cs_segment_allocate_part(const cs_segment *first, const cs_memory_kind *kind,
                                        uint64_t bytes, unsigned flags, cs_segment **segment) {
    cs_segment_info info = first->info;
    info.id = 0;
    info.witness = 0;
    info.bytes = bytes;
    info.is_cached = false;
    return allocate_kind(first->held.sharing, info, &first->reasons, kind, flags, segment);
}

cushare_status cs_segment_wrap(cs_sharing *sharing, const cs_policy *policy,
                               const cs_memory_kind *kind, const cs_reasons *reasons, char *base,
                               uint64_t bytes, cs_piece *pieces, size_t piece_count,
                               cs_segment **segment) {
    cushare_status status = add(sharing, describe_own(sharing, policy, bytes), reasons, segment);
    if (status != CUSHARE_OK) {
        free(pieces);
        return status;
    }
    (*segment)->info.is_cached = true;
    (*segment)->pieces = pieces;
    (*segment)->piece_count = piece_count;
    /* The witness is exported first: some drivers zero what they export, and that must not be the
     * caller's data. */
    CS_TRY(keep_if_made(add_witness(*segment, kind), segment));
    CS_TRY(keep_if_made(add_own_import(*segment, base, kind->transport), segment));
    put_first_among_own(*segment);
    return CUSHARE_OK;
}

/* == Between contexts == */

void cs_segment_pack(cs_message *message, const cs_segment *segment, uint64_t range,
                     uint32_t part) {
    cs_message_pack(message, &cs_segment_type, &(cs_segment_message){segment->info, range, part});
    cs_memory_handle_put(message, "memory", &segment->memory);
    cs_reasons_put(message, "why", &segment->reasons);
}

cushare_status cs_segment_take_memory(cs_message *message, cs_memory_handle *memory) {
    cs_memory_handle_init(memory);
    if (cs_message_has(message, "memory.handle") && message->handle_count == 0) {
        return cs_fail(CUSHARE_LIMIT, "this process has run out of file descriptors for the "
                                      "buffer's memory; close some, or raise `ulimit -n`");
    }
    cs_memory_handle_take(message, "memory", memory);
    return cs_message_check(message);
}

static cushare_status add_received(cs_sharing *sharing, cs_message *message,
                                   const cs_segment_info *info, cs_memory_handle *memory,
                                   cs_segment **segment) {
    cs_reasons reasons;
    cs_reasons_take(message, "why", &reasons);
    bool has_its_memory = memory->kind
                              ? cs_memory_handle_holds(memory, info->bytes) &&
                                    memory->kind->import && memory->offset == 0
                              : (info->policy.traits & CS_TRAIT_ALIAS) && info->witness != 0;
    cs_message_require(message, info->id != 0 && !cs_held_find(sharing, NULL, info->id), "info.id");
    cs_message_require(message, has_its_memory, "memory");
    CS_TRY(cs_message_check(message));
    CS_TRY(add(sharing, *info, &reasons, segment));
    cs_memory_handle_move(&(*segment)->memory, memory);
    return CUSHARE_OK;
}

cushare_status cs_segment_receive(cs_sharing *sharing, cs_message *message,
                                  cs_segment_message *fields, cs_segment **segment) {
    CS_TRY(cs_message_unpack(message, &cs_segment_type, fields));
    *segment = cs_segment_find(sharing, fields->info.id);
    if (*segment) {
        return CUSHARE_OK;
    }
    cs_memory_handle memory;
    cushare_status status = cs_segment_take_memory(message, &memory);
    if (status == CUSHARE_OK) {
        status = add_received(sharing, message, &fields->info, &memory, segment);
    }
    cs_memory_handle_free(&memory);
    return status;
}

static cushare_status fetch_one(cs_remote *remote, uint64_t id, uint64_t deadline,
                                cs_segment **segment) {
    *segment = cs_segment_find(remote->sharing, id);
    if (*segment) {
        return CUSHARE_OK;
    }
    cs_message request;
    cs_message reply;
    cs_segment_message fields;
    cs_message_pack(&request, &cs_fetch_type, &(cs_segment_request){.segment = id});
    cushare_status status = cs_remote_call(remote, &request, deadline, &reply, NULL);
    if (status == CUSHARE_OK) {
        cs_message_require(&reply, cs_message_number(&reply, "info.id", UINT64_MAX) == id,
                           "info.id");
        status = cs_segment_receive(remote->sharing, &reply, &fields, segment);
    }
    cs_message_free(&reply);
    return status;
}

cushare_status cs_segment_link_witness(cs_segment *segment) {
    if (segment->witness || !segment->info.witness) {
        return CUSHARE_OK;
    }
    cs_segment *witness = cs_segment_find(segment->held.sharing, segment->info.witness);
    if (!witness || witness->info.witness || !witness->memory.kind->allocator ||
        !cs_memory_handle_has_tail(&witness->memory)) {
        cs_segment_unref(witness);
        return cs_fail(CUSHARE_PROTOCOL, "a segment's witness is missing or unfit; check that the "
                                         "peer is a cushare program");
    }
    segment->witness = witness;
    return CUSHARE_OK;
}

cushare_status cs_segment_fetch(cs_remote *remote, uint64_t id, uint64_t deadline,
                                cs_segment **segment) {
    cs_segment *witness = NULL;
    CS_TRY(fetch_one(remote, id, deadline, segment));
    if ((*segment)->witness || !(*segment)->info.witness) {
        return CUSHARE_OK;
    }
    CS_TRY(keep_if_made(fetch_one(remote, (*segment)->info.witness, deadline, &witness), segment));
    cushare_status status = cs_segment_link_witness(*segment);
    cs_segment_unref(witness);
    return keep_if_made(status, segment);
}

void cs_segment_keep_a_while(cs_segment *segment) {
    if (--segment->held.references == 0) {
        (segment->held.sharing->is_stopped ? destroy : keep_unused)(state_of(segment));
    }
}

/* == A context's segments == */

cushare_status cs_segments_create(cs_sharing *sharing) {
    cs_segments *segments = sharing->segments = calloc(1, sizeof *segments);
    if (!segments) {
        return cs_fail_memory();
    }
    segments->sharing = sharing;
    cs_list_init(&segments->own);
    cs_list_init(&segments->unused);
    cs_job_init(&segments->sweep_job, sweep);
    return CUSHARE_OK;
}

void cs_segments_stop(cs_sharing *sharing) {
    cs_segments *segments = sharing->segments;
    CS_LIST_EACH(node, &segments->unused) {
        destroy(SEGMENT_AT(node));
    }
}

void cs_segments_destroy(cs_sharing *sharing) {
    free(sharing->segments);
}
