/* A publisher's memory: allocating, offering, mirroring and retiring generations of its ring. */
#include "base/text.h"
#include "session/publisher.h"

#include <inttypes.h>
#include <stdlib.h>

/* Slots let frames share one of the GPU's 140 us turns. On the host they only cost cache. */
#define DEVICE_BUDGET (256 * CS_MIB)
#define HOST_BUDGET (32 * CS_MIB)

enum { FEWEST_DEFAULT_SLOTS = 2, MOST_DEFAULT_SLOTS = 32 };

#define GENERATION_AT(list_node) CS_CONTAINER(list_node, cs_generation, node)

static void free_generation(cs_generation *generation) {
    cs_region_unref(&generation->data);
    cs_region_unref(&generation->witness);
    cs_region_unref(&generation->notes);
    cs_region_unref(&generation->mirror);
    free(generation);
}

cs_generation *cs_publisher_find_generation(const cs_publisher *publisher, uint32_t id) {
    CS_LIST_EACH(node, &publisher->generations) {
        if (GENERATION_AT(node)->id == id) {
            return GENERATION_AT(node);
        }
    }
    return NULL;
}

void cs_publisher_describe_generation(const cs_publisher *publisher,
                                      const cs_generation *generation, cs_offer *offer) {
    cs_offer_init(offer);
    offer->generation = generation->id;
    offer->slots = generation->slots;
    offer->stride = generation->stride;
    offer->notes_stride = publisher->plan.notes_stride;
    offer->data = generation->data->source;
    offer->witness = generation->witness ? generation->witness->source : offer->witness;
    offer->notes = generation->notes ? generation->notes->source : offer->notes;
    offer->reasons = generation->reasons;
}

void cs_publisher_set_standing(cs_publisher *publisher, cs_generation *generation, cs_peer *peer,
                               unsigned standing) {
    unsigned before = generation->standing[peer->index];
    generation->standing[peer->index] = (unsigned char)standing;
    generation->mirror_users +=
        (uint32_t)(!!(standing & CS_STANDING_MIRRORED) - !!(before & CS_STANDING_MIRRORED));
    if (peer->is_ready && peer->ring.lossless) {
        publisher->pending_imports +=
            (uint32_t)(!!(standing & CS_STANDING_PENDING) - !!(before & CS_STANDING_PENDING));
    }
}

void cs_publisher_offer(cs_publisher *publisher, cs_generation *generation, cs_peer *peer) {
    bool may_depend = peer->is_own || generation->data->source.kind == CS_REGION_IPC;
    cs_publisher_set_standing(publisher, generation, peer,
                              CS_STANDING_OFFERED | CS_STANDING_PENDING |
                                  (may_depend ? CS_STANDING_DEPENDENT : 0));
    cs_offer offer;
    cs_publisher_describe_generation(publisher, generation, &offer);
    cs_message message;
    cs_message_begin(&message, "offer");
    cs_offer_put(&message, &offer);
    cs_link_send(peer->contact.link, &message);
}

static void retire(cs_publisher *publisher, cs_generation *generation) {
    generation->is_retired = true;
    publisher->old_generations--;
    CS_LIST_EACH(node, &publisher->peers) {
        cs_peer *peer = CS_PEER_AT(node);
        unsigned standing = generation->standing[peer->index];
        /* An evicted reader may still hold frames here, and lets go only by closing. */
        if (standing && !peer->is_evicted) {
            cs_message message;
            cs_message_begin(&message, "retire");
            cs_message_put_number(&message, "generation", generation->id);
            cs_link_send(peer->contact.link, &message);
        }
        /* One that is still joining must answer the offer, as that is what makes it ready. */
        unsigned kept = CS_STANDING_DEPENDENT | (peer->is_ready ? 0 : CS_STANDING_PENDING);
        cs_publisher_set_standing(publisher, generation, peer, standing & kept);
    }
}

static bool is_needed_by_peers(const cs_publisher *publisher, const cs_generation *generation) {
    CS_LIST_EACH(node, &publisher->peers) {
        if (generation->standing[CS_PEER_AT(node)->index] & CS_STANDING_DEPENDENT) {
            return true;
        }
    }
    return false;
}

void cs_publisher_sweep(cs_publisher *publisher) {
    CS_LIST_EACH(node, &publisher->generations) {
        cs_generation *generation = GENERATION_AT(node);
        if (generation != publisher->current && !generation->is_retired &&
            generation->slots_in_use == 0 && !publisher->is_finished) {
            retire(publisher, generation);
        }
        if ((generation->is_retired || publisher->is_finished) &&
            !is_needed_by_peers(publisher, generation)) {
            for (uint32_t slot = 0; generation->slots_in_use && slot < generation->slots; slot++) {
                if (publisher->slots[slot].generation == generation) {
                    publisher->slots[slot] = (cs_slot){0};
                }
            }
            publisher->current = generation == publisher->current ? NULL : publisher->current;
            cs_list_remove(node);
            free_generation(generation);
        }
    }
}

void cs_publisher_move_slot(cs_publisher *publisher, uint32_t slot, cs_generation *generation) {
    cs_generation *before = publisher->slots[slot].generation;
    publisher->slots[slot].generation = generation;
    if (generation) {
        generation->slots_in_use++;
    }
    if (before && --before->slots_in_use == 0) {
        cs_publisher_sweep(publisher);
    }
}

uint32_t cs_publisher_reserved_slots(const cs_publisher *publisher) {
    /* Lossless readers hold the same frames, more or less. Each `latest` reader may hold its own,
     * and the newest frame is kept for them besides. */
    uint32_t shared = 1;
    uint32_t apart = 0;
    CS_LIST_EACH(node, &publisher->peers) {
        const cs_peer *peer = CS_PEER_AT(node);
        if (peer->is_evicted || peer->is_bystander ||
            (publisher->plan.policy.traits & CS_TRAIT_BUFFER)) {
            continue;
        }
        shared = peer->ring.lossless ? (uint32_t)cs_max(shared, peer->max_held) : shared;
        apart += peer->ring.lossless ? 0 : peer->max_held;
    }
    return shared + apart + (apart > 0);
}

/* Gives the shape of the generation that is needed, or false if the current one will do. */
static bool plan_generation(const cs_publisher *publisher, uint64_t bytes, cs_generation *next) {
    const cs_publisher_plan *plan = &publisher->plan;
    const cs_generation *current = publisher->current;
    uint32_t reserved =
        (uint32_t)cs_max(cs_publisher_reserved_slots(publisher), publisher->fewest_slots);
    next->stride = current ? current->stride : bytes;
    if (bytes > next->stride) {
        /* By half at least, so that slowly growing frames do not reallocate each time. */
        next->stride = cs_min(cs_max(bytes, next->stride + next->stride / 2), plan->max_stride);
    } else if (current && reserved <= current->slots && !publisher->must_move) {
        return false;
    }
    if (!(plan->policy.traits & CS_TRAIT_BUFFER)) {
        next->stride = cs_round_up(next->stride, CS_ALIGNMENT);
    }
    uint64_t budget = cs_context_on_device(publisher->context) ? DEVICE_BUDGET : HOST_BUDGET;
    uint64_t fitting = budget / cs_max(next->stride, 1);
    uint64_t slots = plan->slots
                         ? plan->slots
                         : cs_max(FEWEST_DEFAULT_SLOTS, cs_min(fitting, MOST_DEFAULT_SLOTS));
    if (reserved > slots) {
        /* Room for more readers, where that is cheap, since all of them import each generation. */
        slots = cs_max(reserved,
                       cs_min(reserved > MOST_DEFAULT_SLOTS ? 2 * (uint64_t)reserved : 0, fitting));
    }
    next->slots = (uint32_t)cs_min(slots, CUSHARE_MAX_SLOTS);
    next->id = current ? current->id + 1 : 1;
    return true;
}

static cushare_status allocate(const cs_publisher *publisher, cs_generation *generation) {
    cushare_context *context = publisher->context;
    const cs_publisher_plan *plan = &publisher->plan;
    uint64_t bytes = generation->slots * generation->stride;
    if (bytes > CUSHARE_MAX_BYTES) {
        return cs_fail(CUSHARE_TOO_LARGE,
                       "%u slots of %" PRIu64
                       " bytes are over the limit of 1 TiB; use fewer or smaller",
                       (unsigned)generation->slots, generation->stride);
    }
    if (plan->alias) {
        CS_TRY(cs_alias_region(context, &plan->policy, plan->alias, bytes, &generation->data,
                               &generation->witness, &generation->reasons));
    } else {
        CS_TRY(cs_choose_region(context, &plan->policy, bytes, &generation->data,
                                &generation->reasons));
    }
    if (plan->notes_stride == 0) {
        return CUSHARE_OK;
    }
    return cs_region_create(context, CS_REGION_HOST, generation->slots * plan->notes_stride,
                            CS_MEMORY_SPARSE, &generation->notes);
}

static void install(cs_publisher *publisher, cs_generation *generation) {
    publisher->old_generations += publisher->current != NULL;
    publisher->current = generation;
    publisher->ring.slot_count = generation->slots;
    /* An eviction during the allocation is covered too: nobody has seen this memory yet. */
    publisher->must_move = false;
    cs_list_append(&publisher->generations, &generation->node);
    CS_LIST_EACH(node, &publisher->peers) {
        cs_peer *peer = CS_PEER_AT(node);
        if (peer->contact.id != 0 && !peer->has_departed) {
            cs_publisher_offer(publisher, generation, peer);
        }
    }
    cs_publisher_sweep(publisher);
    cs_monitor_wake(publisher->monitor);
    cs_choice choice;
    cs_publisher_own_choice(publisher, &choice);
    cs_log(publisher->context, CUSHARE_LOG_INFO, "allocated %u x %" PRIu64 " bytes for %s",
           (unsigned)generation->slots, generation->stride,
           cushare_transport_name(choice.transport));
}

static cushare_status grow_alone(cs_publisher *publisher, uint64_t bytes) {
    cs_generation *next = calloc(1, sizeof *next);
    if (!next) {
        return cs_fail_memory();
    }
    cs_monitor_lock(publisher->monitor);
    bool is_needed = !publisher->is_closed && plan_generation(publisher, bytes, next);
    cs_monitor_unlock(publisher->monitor);
    cushare_status status = is_needed ? allocate(publisher, next) : CUSHARE_OK;
    cs_monitor_lock(publisher->monitor);
    if (is_needed && status == CUSHARE_OK && !publisher->is_closed) {
        install(publisher, next);
    } else {
        free_generation(next);
    }
    cs_monitor_unlock(publisher->monitor);
    return status;
}

cushare_status cs_publisher_grow(cs_publisher *publisher, uint64_t bytes) {
    uv_mutex_lock(&publisher->allocating);
    cushare_status status = grow_alone(publisher, bytes);
    uv_mutex_unlock(&publisher->allocating);
    return status;
}

static cushare_status build_mirror(cushare_context *context, const cs_region *data, uint64_t bytes,
                                   cs_region **mirror, char *why_unpinned) {
    CS_TRY(cs_worker_start(&context->copier));
    CS_TRY(cs_region_create(context, CS_REGION_HOST, bytes, CS_MEMORY_POPULATE, mirror));
    if (cs_region_pin(*mirror) != CUSHARE_OK) {
        cs_text_copy(why_unpinned, CS_REASON_BYTES, cushare_last_error());
    }
    return cs_region_pass_canary(*mirror, data);
}

static cushare_status make_mirror_alone(cs_publisher *publisher, uint32_t id) {
    cs_monitor_lock(publisher->monitor);
    cs_generation *generation = cs_publisher_find_generation(publisher, id);
    cs_region *data = generation && !generation->mirror ? cs_region_ref(generation->data) : NULL;
    uint64_t bytes = data ? generation->slots * generation->stride : 0;
    cushare_status status = data ? cs_fences_make_side_stream(&publisher->fences) : CUSHARE_OK;
    cs_monitor_unlock(publisher->monitor);

    cs_region *mirror = NULL;
    char why_unpinned[CS_REASON_BYTES] = "";
    if (data && status == CUSHARE_OK) {
        status = build_mirror(publisher->context, data, bytes, &mirror, why_unpinned);
    }
    cs_monitor_lock(publisher->monitor);
    generation = cs_publisher_find_generation(publisher, id);
    if (generation && mirror && status == CUSHARE_OK) {
        generation->mirror = cs_region_ref(mirror);
        cs_text_copy(generation->why_unpinned, CS_REASON_BYTES, why_unpinned);
    }
    cs_monitor_unlock(publisher->monitor);
    cs_region_unref(&mirror);
    cs_region_unref(&data);
    return status;
}

cushare_status cs_publisher_make_mirror(cs_publisher *publisher, uint32_t generation_id) {
    uv_mutex_lock(&publisher->allocating);
    cushare_status status = make_mirror_alone(publisher, generation_id);
    uv_mutex_unlock(&publisher->allocating);
    return status;
}
