/* The borrower owns a record of each owner, and of each segment that is imported from one, under
 * its monitor's lock, which comes after the registry's. An import is counted by its ranges and by
 * opens under way, and an owner by its imports. Each import holds a reference on the context.
 *
 * An unused import goes after a short while: it keeps the memory even if its owner has freed it.
 * The owner hears of that only after the unmapping. */
#include "pool/borrower.h"
#include "pool/hold_link.h"
#include "pool/lender.h"
#include "pool/segment_import.h"
#include "registry/registry.h"
#include "registry/registry_client.h"

#include <stdlib.h>

#define KEEP_UNUSED_FOR (250 * CS_MILLISECOND)

typedef struct borrower {
    cs_service service;
    cushare_context *context;
    cs_monitor *monitor;
    cs_list owners;
    cs_list imports; /* the most recently used first */
    bool is_stopped;
    bool is_sweep_due;
    uint32_t importing;
    cs_job sweep_job;
} borrower;

typedef struct owner_record {
    cs_list node;
    uint64_t registry;
    cs_hold_link *link;
    uint32_t references;
} owner_record;

typedef struct import_record {
    cs_list node;
    borrower *borrower;
    owner_record *owner;
    cs_owner_info info;
    cs_mapping mapping;
    cs_give_back *unmapped;
    uint32_t references;
    uint64_t unused_since;
    cs_job unmapped_job;
} import_record;

typedef struct range_record {
    cs_range fixed;
    import_record *import;
    cs_give_back *released; /* its id is 0 if the owner counts no hold */
    uint32_t references;    /* atomic */
} range_record;

#define IMPORT_AT(list_node) CS_CONTAINER(list_node, import_record, node)

static void unref_owner(owner_record *owner) {
    if (--owner->references == 0) {
        cs_list_remove(&owner->node);
        cs_hold_link_close(owner->link);
        free(owner);
    }
}

static void report_unmapped(cs_job *job) {
    import_record *import = CS_CONTAINER(job, import_record, unmapped_job);
    borrower *self = import->borrower;
    cs_monitor_lock(self->monitor);
    cs_hold_link_give_back(import->owner->link, import->unmapped);
    unref_owner(import->owner);
    cs_monitor_unlock(self->monitor);
    free(import);
    cs_context_unref(self->context);
}

static void remove_import(import_record *import) {
    cs_list_remove(&import->node);
    cs_mapping_free(&import->mapping);
    /* Behind the unmapping, on the same worker. */
    cs_worker_post(import->borrower->context->reaper, &import->unmapped_job);
}

static void sweep_later(borrower *self) {
    if (!self->is_sweep_due) {
        self->is_sweep_due = true;
        cs_worker_post_at(self->context->setup, &self->sweep_job,
                          cushare_now_ns() + KEEP_UNUSED_FOR / 2);
    }
}

static void sweep(borrower *self) {
    uint64_t now = cushare_now_ns();
    CS_LIST_EACH(node, &self->imports) {
        import_record *import = IMPORT_AT(node);
        bool is_stale = !self->importing && now >= import->unused_since + KEEP_UNUSED_FOR;
        if (import->references == 0 && (self->is_stopped || is_stale)) {
            remove_import(import);
        } else if (import->references == 0) {
            sweep_later(self);
        }
    }
}

static void run_sweep(cs_job *job) {
    borrower *self = CS_CONTAINER(job, borrower, sweep_job);
    cs_monitor_lock(self->monitor);
    self->is_sweep_due = false;
    sweep(self);
    cs_monitor_unlock(self->monitor);
}

static void unref_import(import_record *import) {
    if (--import->references > 0) {
        return;
    }
    if (import->borrower->is_stopped || !cs_hold_link_is_up(import->owner->link)) {
        remove_import(import);
    } else {
        import->unused_since = cushare_now_ns();
        sweep_later(import->borrower);
    }
}

/* == Ranges == */

static range_record *range_of(cs_range *range) {
    return CS_CONTAINER(range, range_record, fixed);
}

static void ref(cs_range *range) {
    cs_add32(&range_of(range)->references, 1);
}

static void free_range(range_record *record) {
    if (record->released->id) {
        cs_hold_link_give_back(record->import->owner->link, record->released);
    } else {
        free(record->released);
    }
    unref_import(record->import);
    cs_description_free(&record->fixed.description);
    free(record);
}

static void unref(cs_range *range) {
    range_record *record = range_of(range);
    if (cs_add32(&record->references, -1) == 0) {
        cs_monitor *monitor = record->import->borrower->monitor;
        cs_monitor_lock(monitor);
        free_range(record);
        cs_monitor_unlock(monitor);
    }
}

static void put_fallback(cs_range *range, cs_message *message) {
    const cs_offer *offer = &range_of(range)->import->mapping.offer;
    if (offer->data.handle != CS_NO_HANDLE) {
        cs_offer_put(message, offer);
    }
}

static void describe(cs_range *range, cushare_connection *connection) {
    const import_record *import = range_of(range)->import;
    cs_monitor_lock(import->borrower->monitor);
    connection->peer_pid = cs_hold_link_pid(import->owner->link);
    connection->peer_status =
        cs_hold_link_is_up(import->owner->link) ? CUSHARE_OK : CUSHARE_PEER_LOST;
    cs_monitor_unlock(import->borrower->monitor);
    cs_choice_describe(&import->mapping.choice, connection);
}

static const cs_range_kind borrowed_range = {ref, unref, put_fallback, describe};

/* == Opening. With the lock held, which is let go for every wait == */

typedef struct opening {
    borrower *borrower;
    const cs_ticket *ticket;
    const cs_attach_options *options;
    uint64_t deadline;
} opening;

static import_record *find_import(const opening *self) {
    CS_LIST_EACH(node, &self->borrower->imports) {
        import_record *import = IMPORT_AT(node);
        bool suits = self->options->is_hold_only ||
                     (import->mapping.choice.transport & self->options->policy.transports);
        if (import->info.id == self->ticket->buffer_id && suits) {
            import->references++;
            cs_list_remove(node);
            cs_list_append(self->borrower->imports.next, node);
            return import;
        }
    }
    return NULL;
}

static owner_record *find_owner(const borrower *self, uint64_t registry) {
    CS_LIST_EACH(node, &self->owners) {
        owner_record *owner = CS_CONTAINER(node, owner_record, node);
        if (owner->registry == registry && cs_hold_link_is_up(owner->link)) {
            owner->references++;
            return owner;
        }
    }
    return NULL;
}

static cushare_status get_owner(const opening *self, uint64_t registry, owner_record **owner) {
    borrower *service = self->borrower;
    *owner = find_owner(service, registry);
    if (*owner) {
        return CUSHARE_OK;
    }
    char address[CS_ADDRESS_BYTES];
    cs_link *link = NULL;
    cs_address_of_registry(registry, address);
    cs_monitor_unlock(service->monitor);
    cushare_status status = cs_link_connect(service->context, address, self->deadline, &link);
    cs_monitor_lock(service->monitor);
    if (status != CUSHARE_OK && status != CUSHARE_NOT_FOUND) {
        return status;
    }
    owner_record *made = calloc(1, sizeof *made);
    if (!made) {
        cs_link_unref(link);
        return cs_fail_memory();
    }
    status = cs_hold_link_create(service->context, service->monitor, link, &made->link);
    if (status != CUSHARE_OK) {
        free(made);
        return status;
    }
    made->registry = registry;
    made->references = 1;
    cs_list_append(&service->owners, &made->node);
    *owner = made;
    return CUSHARE_OK;
}

static cs_owner_place place_of(const import_record *import) {
    if (!cs_hold_link_is_up(import->owner->link)) {
        return CS_OWNER_GONE;
    }
    return import->info.process_id == import->borrower->context->settings.process_id
               ? CS_OWNER_IN_PROCESS
               : CS_OWNER_ELSEWHERE;
}

static cushare_status add_import(const opening *self, const cs_owner_info *info, cs_message *export,
                                 import_record **import) {
    borrower *service = self->borrower;
    import_record *made = calloc(1, sizeof *made);
    cs_give_back *unmapped = calloc(1, sizeof *unmapped);
    cushare_status status =
        made && unmapped ? get_owner(self, info->registry, &made->owner) : cs_fail_memory();
    if (status != CUSHARE_OK) {
        free(made);
        free(unmapped);
        return status;
    }
    cs_context_ref(service->context);
    *unmapped = (cs_give_back){.id = info->id, .is_segment = true};
    made->borrower = service;
    made->info = *info;
    made->unmapped = unmapped;
    made->references = 1;
    cs_list_init(&made->node);
    cs_job_init(&made->unmapped_job, report_unmapped);
    cs_importer importer = {service->context, self->options->policy, &made->info, place_of(made)};
    /* Pinning a large segment is slow. If the others went stale meanwhile, each would have to be
     * imported again in turn, for ever. */
    uint64_t start = cushare_now_ns();
    service->importing++;
    cs_monitor_unlock(service->monitor);
    status = cs_segment_import(&made->mapping, &importer, self->options->is_hold_only, export,
                               self->deadline);
    cs_monitor_lock(service->monitor);
    service->importing--;
    uint64_t now = cushare_now_ns();
    CS_LIST_EACH(node, &service->imports) {
        IMPORT_AT(node)->unused_since = cs_min(IMPORT_AT(node)->unused_since + (now - start), now);
    }
    /* Another thread may have imported it meanwhile, and there is to be one mapping. */
    *import = status == CUSHARE_OK ? find_import(self) : NULL;
    if (status != CUSHARE_OK || *import) {
        unmapped->id = 0;
        remove_import(made);
        return status;
    }
    cs_list_append(service->imports.next, &made->node);
    *import = made;
    return CUSHARE_OK;
}

static cushare_status fill_range(range_record *record, cs_message *message) {
    const import_record *import = record->import;
    cs_range *range = &record->fixed;
    range->offset = cs_message_number(message, "range.offset", import->info.bytes);
    range->bytes = cs_message_number(message, "range.bytes", import->info.bytes - range->offset);
    if (import->mapping.shared) {
        range->data = cs_region_data(import->mapping.shared) + range->offset;
        range->needs_fence = cs_context_on_device(range->context);
    }
    return cs_range_take(message, range);
}

/* With no `export`, the owner issued the ticket, and one request both opens it and takes the hold.
 */
static cushare_status hold(const opening *self, range_record *record, cs_message *export) {
    cs_hold_link *link = record->import->owner->link;
    cs_message request;
    cs_message reply;
    if (export) {
        CS_TRY(fill_range(record, export));
    }
    cs_message_begin(&request, "range.update");
    if (export) {
        cs_message_put_number(&request, "range", record->fixed.id);
    } else {
        cs_ticket_put(&request, self->ticket);
    }
    cushare_status status = cs_hold_link_call(link, &request, self->deadline, &reply);
    if (status == CUSHARE_OK) {
        record->released->id = cs_message_number(&reply, "range", UINT64_MAX);
        status = export ? CUSHARE_OK : fill_range(record, &reply);
    } else if (export && !cs_hold_link_is_up(link)) {
        /* With the owner gone, nobody reuses the range. */
        status = CUSHARE_OK;
    }
    cs_message_free(&reply);
    return status;
}

/* Takes over the reference on the import. */
static cushare_status add_range(const opening *self, import_record *import, cs_message *export,
                                cs_range **range) {
    range_record *record = calloc(1, sizeof *record);
    cs_give_back *released = calloc(1, sizeof *released);
    if (!record || !released) {
        free(record);
        free(released);
        unref_import(import);
        return cs_fail_memory();
    }
    *record = (range_record){
        {.kind = &borrowed_range, .context = self->borrower->context, .segment = &import->info},
        import,
        released,
        1};
    cushare_status status = hold(self, record, export);
    if (status != CUSHARE_OK) {
        free_range(record);
        return status;
    }
    *range = &record->fixed;
    return CUSHARE_OK;
}

/* == Without the lock == */

static cushare_status open_own_range(cushare_context *context, uint64_t id, cs_range **range) {
    cs_lender *lender = NULL;
    CS_TRY(cs_lender_get(context, &lender));
    cs_monitor_lock(cs_lender_monitor(lender));
    cushare_status status = cs_lender_find_range(lender, id, range);
    cs_monitor_unlock(cs_lender_monitor(lender));
    return status;
}

static cushare_status open_export(const opening *self, uint64_t own_registry, cs_message *export,
                                  cs_range **range) {
    cs_owner_info info;
    cushare_status status = cs_owner_info_take(export, &info);
    cs_os_handle_close(&info.page);
    CS_TRY(status);
    cs_message_require(
        export, info.id == self->ticket->buffer_id && (info.policy.traits & CS_TRAIT_COHERENT),
        "id");
    CS_TRY(cs_message_check(export));
    if (info.registry == own_registry) {
        return open_own_range(self->borrower->context,
                              cs_message_number(export, "range", UINT64_MAX), range);
    }
    cs_monitor_lock(self->borrower->monitor);
    import_record *import = find_import(self);
    if (!import) {
        status = add_import(self, &info, export, &import);
    }
    if (status == CUSHARE_OK) {
        status = add_range(self, import, export, range);
    }
    cs_monitor_unlock(self->borrower->monitor);
    return status;
}

static cushare_status redeem(const opening *self, uint64_t own_registry, cs_range **range) {
    cushare_context *context = self->borrower->context;
    cs_client *client = NULL;
    cs_message export;
    cushare_status status =
        cs_registry_ask(context, self->ticket, "redeem", false, self->deadline, &client, &export);
    if (status == CUSHARE_OK) {
        status = open_export(self, own_registry, &export, range);
        cs_registry_report_open(context, self->ticket, status, &client);
    }
    cs_message_free(&export);
    return status;
}

static cushare_status use_own_ticket(cs_shareable *shareable, void *argument) {
    cs_range **range = argument;
    cs_range *found = cs_range_of_shareable(shareable);
    if (!found) {
        return cs_fail(CUSHARE_TICKET_INVALID, "the ticket is not for a range");
    }
    if (cs_lender_of(found)) {
        return open_own_range(found->context, found->id, range);
    }
    found->kind->ref(found);
    *range = found;
    return CUSHARE_OK;
}

static void stop(cs_service *service) {
    borrower *self = CS_CONTAINER(service, borrower, service);
    cs_monitor_lock(self->monitor);
    self->is_stopped = true;
    cs_worker_cancel(self->context->setup, &self->sweep_job);
    sweep(self);
    cs_monitor_unlock(self->monitor);
}

static void destroy(cs_service *service) {
    borrower *self = CS_CONTAINER(service, borrower, service);
    CS_ASSERT(cs_list_is_empty(&self->imports) && cs_list_is_empty(&self->owners));
    cs_monitor_unref(self->monitor);
    free(self);
}

static cushare_status create(cushare_context *context, cs_service **service) {
    borrower *self = calloc(1, sizeof *self);
    cushare_status status = self ? cs_monitor_create(&self->monitor) : cs_fail_memory();
    if (status != CUSHARE_OK) {
        free(self);
        return status;
    }
    self->service = (cs_service){stop, destroy, NULL};
    self->context = context;
    cs_list_init(&self->owners);
    cs_list_init(&self->imports);
    cs_job_init(&self->sweep_job, run_sweep);
    *service = &self->service;
    return CUSHARE_OK;
}

cushare_status cs_range_open(cushare_context *context, const cs_ticket *ticket,
                             const cs_attach_options *options, uint64_t deadline,
                             cs_range **range) {
    cs_registry *registry = NULL;
    CS_TRY(cs_registry_get(context, &registry));
    if (ticket->registry == cs_registry_id(registry)) {
        return cs_registry_use(registry, ticket, use_own_ticket, range);
    }
    cs_service *service = NULL;
    CS_TRY(cs_context_service(context, CS_SERVICE_BORROWER, create, &service));
    opening self = {CS_CONTAINER(service, borrower, service), ticket, options, deadline};
    cs_monitor_lock(self.borrower->monitor);
    import_record *import = find_import(&self);
    bool is_from_owner = import && import->owner->registry == ticket->registry;
    cushare_status status = CUSHARE_OK;
    if (is_from_owner) {
        status = add_range(&self, import, NULL, range);
    } else if (import) {
        unref_import(import);
    }
    cs_monitor_unlock(self.borrower->monitor);
    return is_from_owner ? status : redeem(&self, cs_registry_id(registry), range);
}
