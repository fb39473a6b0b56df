/* A set owns its regions. It has no lock: a copy never changes once `is_there` is set, and only the
 * thread that is acquiring or publishing touches the window. */
#include "copies/copy_set.h"
#include "base/text.h"
#include "memory/choice.h"
#include "memory/policy.h"

#include <stdlib.h>
#include <string.h>

#define NO_COPY UINT32_MAX

typedef struct one_copy {
    uint32_t is_there;
    cs_region *region;
    cs_handle handle; /* of an import that the window maps */
} one_copy;

struct cs_copy_set {
    const cs_store_info *info;
    cs_importer importer;
    bool is_writer;
    bool is_read_only;
    const cs_memory_kind *kind;
    cs_choice choice;
    uint32_t is_unpinned;
    bool reads_mirrors;
    one_copy copies[2][CUSHARE_MAX_COPIES]; /* by is_mirror, and index */
    cs_region *window;
    uint32_t mapped; /* the copy that it maps */
};

static one_copy *slot_of(cs_copy_set *set, cs_copy_id id) {
    return &set->copies[id.is_mirror][id.index];
}

static const one_copy *source_of(const cs_copy_set *set, uint32_t index) {
    return &set->copies[set->reads_mirrors][index];
}

static void install(cs_copy_set *set, cs_copy_id id, cs_region *region) {
    slot_of(set, id)->region = region;
    cs_store32(&slot_of(set, id)->is_there, 1);
}

bool cs_copy_set_has(const cs_copy_set *set, cs_copy_id id) {
    return cs_load32(&set->copies[id.is_mirror][id.index].is_there);
}

const cs_memory_handle *cs_copy_set_handle(const cs_copy_set *set, cs_copy_id id) {
    return cs_region_handle(set->copies[id.is_mirror][id.index].region);
}

const cs_memory_kind *cs_copy_set_kind(const cs_copy_set *set) {
    return set->kind;
}

cushare_transport cs_copy_set_transport(const cs_copy_set *set) {
    return set->choice.transport;
}

bool cs_copy_set_reads_mirrors(const cs_copy_set *set) {
    return set->reads_mirrors;
}

bool cs_copy_set_maps(const cs_copy_set *set) {
    const cs_memory_kind *kind = set->reads_mirrors ? &cs_host_memory : set->kind;
    return kind->is_on_host != cs_context_on_device(set->importer.context) && kind->can_map_over &&
           kind->can_map_over();
}

void cs_copy_set_describe(const cs_copy_set *set, cushare_connection *connection) {
    cs_choice choice = set->choice;
    choice.is_unpinned = cs_load32(&set->is_unpinned);
    cs_choice_describe(&choice, connection);
    if (!cs_copy_set_maps(set) && choice.transport != CUSHARE_TRANSPORT_STAGED) {
        cs_format(connection->summary, sizeof connection->summary,
                  "%s, with each version copied to or from this handle's own memory",
                  cushare_transport_name(choice.transport));
        for (uint32_t i = 0; i < connection->passed_over_count; i++) {
            const cushare_reason *reason = &connection->passed_over[i];
            cs_append(connection->summary, sizeof connection->summary, "; not %s: %s",
                      cushare_transport_name(reason->transport), reason->text);
        }
    }
}

/* Lets the GPU at a region on the host. Frees it on failure. */
static cushare_status make_reachable(cs_copy_set *set, cs_region **region) {
    cushare_status status = CUSHARE_OK;
    if (!cs_context_on_device(set->importer.context) || !cs_region_kind(*region)->is_on_host) {
        return status;
    }
    if (set->choice.transport == CUSHARE_TRANSPORT_MAPPED) {
        status = cs_region_map_on_device(*region);
    } else if (cs_region_pin(*region) != CUSHARE_OK) {
        cs_store32(&set->is_unpinned, 1);
    }
    if (status != CUSHARE_OK) {
        cs_region_unref(region);
    }
    return status;
}

cushare_status cs_copy_set_allocate(cs_copy_set *set, cs_copy_id id) {
    cs_region *region = NULL;
    CS_TRY(cs_region_create(set->importer.context, id.is_mirror ? &cs_host_memory : set->kind,
                            set->info->owner.bytes, 0, &region));
    CS_TRY(make_reachable(set, &region));
    install(set, id, region);
    return CUSHARE_OK;
}

static cushare_status zero(const cs_copy_set *set, const cs_region *region) {
    void *stream = set->importer.context->device.stream;
    if (cs_region_host(region) || set->info->owner.bytes == 0) {
        return CUSHARE_OK;
    }
    CS_TRY(CS_CU(cuMemsetD8Async, cs_device_address(cs_region_data(region)), 0,
                 set->info->owner.bytes, stream));
    return cs_stream_finish(stream);
}

cushare_status cs_copy_set_allocate_first(cs_copy_set *set, cs_store_info *info) {
    cushare_context *context = set->importer.context;
    cs_policy *policy = &info->owner.policy;
    if (info->is_durable && cs_context_on_device(context)) {
        cs_reasons_add(&info->reasons, CUSHARE_TRANSPORT_IPC,
                       "its memory would go with the writer, and the buffer is durable");
        policy->transports &= ~(uint32_t)CUSHARE_TRANSPORT_IPC;
    }
    cs_region *first = NULL;
    CS_TRY(cs_choose_region(context, policy, info->owner.bytes, &first, &info->reasons));
    set->kind = cs_region_kind(first);
    set->choice = (cs_choice){0, set->kind->transport, false, info->reasons};
    if (!cs_context_on_device(context)) {
        set->choice.transport = CUSHARE_TRANSPORT_HOST;
        cs_reasons_add(&set->choice.reasons, cs_transports_better_than(CUSHARE_TRANSPORT_HOST),
                       "the owner is on the host");
    }
    if (set->kind->import) {
        install(set, (cs_copy_id){0}, first);
        return zero(set, first);
    }
    /* Nobody can import it, so it is the window, and the copies are on the host. */
    set->window = first;
    set->kind = &cs_host_memory;
    policy->transports &= ~(uint32_t)CUSHARE_TRANSPORT_MAPPED;
    return cs_copy_set_allocate(set, (cs_copy_id){0});
}

/* Gives the region too, if the choice has imported it. */
static cushare_status choose(cs_copy_set *set, const cs_memory_handle *memory, cs_region **region) {
    cs_importer *importer = &set->importer;
    const cs_owner_info *owner = importer->owner;
    bool is_in_process = owner->process_id == importer->context->settings.process_id;
    importer->owner_place = is_in_process ? CS_OWNER_IN_PROCESS : CS_OWNER_ELSEWHERE;
    cs_mapping trial = {.offer.data = *memory, .choice.reasons = set->info->reasons};
    bool is_shared = cs_mapping_try_zero_copy(&trial, importer);
    *region = trial.shared;
    set->kind = memory->kind;
    set->choice = trial.choice;
    cs_reasons *reasons = &set->choice.reasons;
    if (set->is_writer && !memory->kind->is_on_host &&
        !(is_shared && cs_uuid_equals(&owner->uuid, &importer->context->device.uuid))) {
        cs_region_unref(region);
        cs_reasons_add(reasons, CS_ALL_TRANSPORTS,
                       "a new writer must map the copies, unless the buffer was made as staged");
        return cs_reasons_fail(reasons);
    }
    if (is_shared) {
        return CUSHARE_OK;
    }
    if (!cs_policy_allows_staged(&importer->policy, "reader", reasons) ||
        !cs_policy_allows_staged(&owner->policy, "owner", reasons) ||
        cs_reasons_have(reasons, CUSHARE_TRANSPORT_STAGED)) {
        return cs_reasons_fail(reasons);
    }
    set->choice.transport = CUSHARE_TRANSPORT_STAGED;
    set->reads_mirrors = !memory->kind->is_on_host;
    return CUSHARE_OK;
}

cushare_status cs_copy_set_import(cs_copy_set *set, cs_copy_id id, cs_memory_handle *memory) {
    cs_region *region = NULL;
    const cs_memory_kind *expected = id.is_mirror ? &cs_host_memory : set->kind;
    if (!cs_memory_handle_holds(memory, set->info->owner.bytes) || !memory->kind->import ||
        (set->kind ? memory->kind != expected : id.is_mirror)) {
        return cs_fail(CUSHARE_PROTOCOL, "a copy does not fit its buffer");
    }
    if (!set->kind) {
        CS_TRY(choose(set, memory, &region));
    }
    if (cs_copy_set_has(set, id) || (!set->is_writer && id.is_mirror != set->reads_mirrors)) {
        return CUSHARE_OK;
    }
    if (!region) {
        CS_TRY(cs_importer_import(&set->importer, memory, &region));
        CS_TRY(make_reachable(set, &region));
    }
    if (memory->kind->is_on_host && cs_copy_set_maps(set)) {
        slot_of(set, id)->handle = memory->handle;
        memory->handle = CS_NO_HANDLE;
    }
    install(set, id, region);
    return CUSHARE_OK;
}

static cushare_status map_window(cs_copy_set *set, uint32_t index) {
    if (set->mapped == index) {
        return CUSHARE_OK;
    }
    const one_copy *source = source_of(set, index);
    cs_handle handle =
        source->handle != CS_NO_HANDLE ? source->handle : cs_region_handle(source->region)->handle;
    set->mapped = NO_COPY;
    CS_TRY(cs_region_map_over(&set->window, source->region, handle,
                              set->is_read_only ? CS_MEMORY_READ_ONLY : 0));
    set->mapped = index;
    return CUSHARE_OK;
}

cushare_status cs_copy_set_open_window(cs_copy_set *set, uint32_t index) {
    cushare_context *context = set->importer.context;
    if (cs_copy_set_maps(set)) {
        return map_window(set, index);
    }
    bool is_on_device = cs_context_on_device(context);
    if (!set->window) {
        CS_TRY(cs_region_create(context, is_on_device ? &cs_private_memory : &cs_host_memory,
                                set->info->owner.bytes, 0, &set->window));
    }
    return is_on_device ? cs_region_pass_canary(set->window, source_of(set, index)->region)
                        : CUSHARE_OK;
}

char *cs_copy_set_window(const cs_copy_set *set) {
    return cs_region_data(set->window);
}

static cushare_status copy(const cs_copy_set *set, const cs_region *to, const cs_region *from) {
    const cushare_context *context = set->importer.context;
    uint64_t bytes = set->info->owner.bytes;
    if (bytes > 0 && cs_context_on_device(context)) {
        return cs_device_copy_now(&context->device, cs_region_data(to), cs_region_data(from),
                                  bytes);
    }
    if (bytes > 0) {
        memcpy(cs_region_data(to), cs_region_data(from), bytes);
    }
    return CUSHARE_OK;
}

cushare_status cs_copy_set_show(cs_copy_set *set, uint32_t index) {
    return cs_copy_set_maps(set) ? map_window(set, index)
                                 : copy(set, set->window, source_of(set, index)->region);
}

cushare_status cs_copy_set_begin_write(cs_copy_set *set, uint32_t index, const uint32_t *from,
                                       bool is_shown) {
    if (!cs_copy_set_maps(set)) {
        return from && !is_shown ? cs_copy_set_show(set, *from) : CUSHARE_OK;
    }
    CS_TRY(map_window(set, index));
    return from && *from != index ? copy(set, set->window, source_of(set, *from)->region)
                                  : CUSHARE_OK;
}

cushare_status cs_copy_set_end_write(cs_copy_set *set, uint32_t index) {
    return cs_copy_set_maps(set) ? CUSHARE_OK
                                 : copy(set, source_of(set, index)->region, set->window);
}

cushare_status cs_copy_set_fill_mirror(cs_copy_set *set, uint32_t index) {
    return copy(set, set->copies[true][index].region, set->copies[false][index].region);
}

cushare_status cs_copy_set_create(cushare_context *context, const cs_store_info *info,
                                  bool is_writer, const cs_policy *policy, bool is_read_only,
                                  cs_copy_set **set) {
    cs_copy_set *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    made->info = info;
    made->importer = (cs_importer){context, *policy, &info->owner};
    made->is_writer = is_writer;
    made->is_read_only = is_read_only;
    made->mapped = NO_COPY;
    for (size_t i = 0; i < CUSHARE_MAX_COPIES; i++) {
        made->copies[false][i].handle = CS_NO_HANDLE;
        made->copies[true][i].handle = CS_NO_HANDLE;
    }
    *set = made;
    return CUSHARE_OK;
}

void cs_copy_set_clear(cs_copy_set *set) {
    for (size_t i = 0; i < (size_t)2 * CUSHARE_MAX_COPIES; i++) {
        one_copy *each = &set->copies[i % 2][i / 2];
        cs_store32(&each->is_there, 0);
        cs_region_unref(&each->region);
        cs_os_handle_close(&each->handle);
    }
}

void cs_copy_set_destroy(cs_copy_set *set) {
    if (set) {
        cs_copy_set_clear(set);
        cs_region_unref(&set->window);
        free(set);
    }
}
