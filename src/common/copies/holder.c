/* A holder owns its page, copies, worker and link. What changes is under its monitor's lock. It is
 * counted: by its handle, its mappings, its link until that ends, and each piece of work.
 *
 * It leaves in steps. Closed and with no work left, a reader unmaps its copies and then hangs up. A
 * writer says "leave", and keeps its copies until the store hangs up. */
#include "copies/holder.h"
#include "base/text.h"
#include "registry/keeper.h"
#include "registry/registry.h"
#include "session/notice.h"

#include <stdlib.h>

#define CLOSING_TIMEOUT (10 * CS_SECOND)

typedef enum link_state { UNLINKED, LINKING, LINKED, LINK_ENDED } link_state;

typedef struct holder_state {
    cs_holder fixed;
    uint32_t references;
    char keeper[CUSHARE_MAX_NAME_BYTES + 1];
    cs_store_cell *cell;
    uint32_t claim;
    uint32_t copy_count;
    uint32_t known_count;
    uint64_t known_mirrors; /* a bit for each */

    cs_link *link;
    link_state link_state;
    cs_notice notice;
    cs_failure link_failure;
    cs_failure import_failure;
    cs_failure failure;

    uint32_t work;
    bool is_closed;
    bool has_left;
    bool is_lingering;
    bool is_unmapping;
    cs_job mirror_job;
    cs_job unmap_job;
    cs_job hang_up_job;
    cs_job destroy_job;
} holder_state;

static holder_state *state_of(const cs_holder *holder) {
    return CS_CONTAINER(holder, holder_state, fixed);
}

static uint64_t page_bytes(const cs_holder *holder) {
    return sizeof *holder->page + holder->info.owner.description_bytes;
}

/* == Its end == */

/* On the reaper, since it joins the worker. */
static void destroy(cs_job *job) {
    holder_state *self = CS_CONTAINER(job, holder_state, destroy_job);
    cs_holder *holder = &self->fixed;
    cushare_context *context = holder->context;
    cs_worker_stop(holder->worker);
    cs_worker_destroy(holder->worker);
    /* The last reference may have gone under the lock. */
    if (holder->monitor) {
        cs_monitor_wake_unlocked(holder->monitor);
    }
    cs_copy_set_destroy(holder->copies);
    cs_link_unref(self->link);
    cs_os_memory_unmap(holder->page, page_bytes(holder));
    cs_os_handle_close(&holder->info.owner.page);
    cs_description_free(&holder->description);
    cs_monitor_unref(holder->monitor);
    free(self);
    cs_context_unref(context);
}

cs_holder *cs_holder_ref(cs_holder *holder) {
    cs_add32(&state_of(holder)->references, 1);
    return holder;
}

void cs_holder_unref(cs_holder *holder) {
    if (cs_add32(&state_of(holder)->references, -1) == 0) {
        cs_worker_post(holder->context->reaper, &state_of(holder)->destroy_job);
    }
}

static void hang_up(cs_job *job) {
    holder_state *self = CS_CONTAINER(job, holder_state, hang_up_job);
    if (self->link) {
        cs_link_close(self->link, cs_fail(CUSHARE_CLOSED, "the buffer's handle has been closed"));
    }
    cs_holder_unref(&self->fixed);
}

/* On the setup worker, so that no import is under way. */
static void unmap(cs_job *job) {
    holder_state *self = CS_CONTAINER(job, holder_state, unmap_job);
    if (self->is_lingering) {
        cs_context_count_lingering(self->fixed.context, -1);
    }
    cs_copy_set_clear(self->fixed.copies);
    cs_worker_post(self->fixed.context->reaper, &self->hang_up_job);
}

static void go_on_leaving(holder_state *self) {
    cs_holder *holder = &self->fixed;
    if (!self->is_closed || self->work > 0 || self->is_unmapping) {
        return;
    }
    if (holder->is_writer && self->link_state == LINKED) {
        if (!self->is_lingering) {
            self->is_lingering = true;
            cs_context_count_lingering(holder->context, 1);
            cs_link_say(self->link, "leave");
        }
        return;
    }
    self->is_unmapping = true;
    self->has_left = true;
    cs_holder_ref(holder);
    cs_worker_post(holder->context->setup, &self->unmap_job);
}

void cs_holder_begin_work(cs_holder *holder) {
    cs_holder_ref(holder);
    state_of(holder)->work++;
}

void cs_holder_end_work(cs_holder *holder) {
    state_of(holder)->work--;
    go_on_leaving(state_of(holder));
    cs_monitor_wake(holder->monitor);
    cs_holder_unref(holder);
}

static cs_progress check_left(cs_waiter *waiter) {
    return ((const holder_state *)waiter->subject)->has_left ? CS_READY : CS_IDLE;
}

/* The library's own waits, which no interrupt ends. */
static cushare_status await(holder_state *self, cs_progress (*check)(cs_waiter *),
                            uint64_t deadline) {
    cs_waiter waiter = {self->fixed.context, self->fixed.monitor, check, NULL, self, true};
    return cs_wait(&waiter, deadline);
}

void cs_holder_stop_calls(cs_holder *holder) {
    cs_monitor_lock(holder->monitor);
    state_of(holder)->is_closed = true;
    go_on_leaving(state_of(holder));
    cs_monitor_wake(holder->monitor);
    cs_monitor_unlock(holder->monitor);
}

void cs_holder_close(cs_holder *holder) {
    holder_state *self = state_of(holder);
    cs_holder_stop_calls(holder);
    cs_monitor_lock(holder->monitor);
    if (holder->is_writer && self->link_state == LINKED) {
        await(self, check_left, cushare_now_ns() + CLOSING_TIMEOUT);
    }
    cs_monitor_unlock(holder->monitor);
}

/* == State == */

cushare_status cs_holder_check(const cs_holder *holder) {
    const holder_state *self = state_of(holder);
    if (self->is_closed) {
        return cs_fail(CUSHARE_CLOSED, "the buffer's handle has been closed");
    }
    return self->failure.status == CUSHARE_OK ? CUSHARE_OK : cs_failure_raise(&self->failure);
}

static void notify(holder_state *self) {
    if (self->link_state == LINKED || self->link_state == LINKING) {
        cs_notice_send(&self->notice, self->link);
    }
    cs_monitor_wake(self->fixed.monitor);
}

void cs_holder_fail(cs_holder *holder, cushare_status status) {
    cs_failure_keep(&state_of(holder)->failure, status);
    if (holder->is_writer) {
        cs_store32(&holder->page->fault, 1);
        notify(state_of(holder));
    }
}

cushare_status cs_holder_writer_status(const cs_holder *holder) {
    const holder_state *self = state_of(holder);
    uint32_t state = cs_load32(&holder->page->state);
    if (state == CS_STORE_CLOSED || state == CS_STORE_REMOVED) {
        return cs_fail(CUSHARE_END, state == CS_STORE_CLOSED
                                        ? "the writer has closed the buffer"
                                        : "the buffer's name has been removed");
    }
    if (state == CS_STORE_LOST || self->link_state == LINK_ENDED) {
        return cs_fail(CUSHARE_PEER_LOST, "the buffer's %s has gone, or the link to it has broken",
                       holder->info.is_durable ? "keeper" : "writer");
    }
    if (state == CS_STORE_HAS_WRITER && cs_load32(&holder->page->fault)) {
        return cs_fail(CUSHARE_PEER_FAULT,
                       "the writer lives, but has failed on its GPU; restart it");
    }
    return CUSHARE_OK;
}

cs_progress cs_holder_reach(const cs_holder *holder, uint64_t newest, cushare_status *status) {
    const holder_state *self = state_of(holder);
    const cs_store_page *page = holder->page;
    cs_copy_id id = {CS_NEWEST_COPY(newest), cs_copy_set_reads_mirrors(holder->copies)};
    cushare_status writer = cs_holder_writer_status(holder);
    bool has_writer = writer == CUSHARE_OK && cs_load32(&page->state) == CS_STORE_HAS_WRITER;
    bool is_whole =
        !id.is_mirror || cs_load64(&page->mirrored[id.index]) == CS_NEWEST_VERSION(newest) + 1;
    *status = CUSHARE_OK;
    if (is_whole && cs_copy_set_has(holder->copies, id)) {
        return CS_READY;
    }
    if (cs_load64(&page->newest) != newest) {
        return CS_BUSY;
    }
    if (self->import_failure.status != CUSHARE_OK) {
        *status = cs_failure_raise(&self->import_failure);
    } else if (!is_whole && (!has_writer || cs_load32(&page->mirror_failed))) {
        *status = cs_fail(CUSHARE_NO_TRANSPORT,
                          "this process cannot map the GPU's memory, and %s a host copy; read it "
                          "on that GPU, or put the buffer on the host",
                          has_writer ? "the writer could not make" : "no writer is there to make");
    } else if (self->link_state == LINK_ENDED) {
        *status = writer;
    }
    return CS_IDLE;
}

static cushare_status change_claim(holder_state *self, uint32_t claim) {
    if (!cs_replace32(&self->cell->claim, self->claim, claim)) {
        return self->link_state == LINK_ENDED
                   ? cs_fail(CUSHARE_PEER_LOST, "the link to the buffer has broken; open it again")
                   : cs_fail(CUSHARE_EVICTED,
                             "the writer has evicted this holder; open the buffer again");
    }
    self->claim = claim;
    return CUSHARE_OK;
}

cushare_status cs_holder_check_seat(cs_holder *holder) {
    return change_claim(state_of(holder), state_of(holder)->claim);
}

cushare_status cs_holder_claim(cs_holder *holder, const uint32_t *copy) {
    holder_state *self = state_of(holder);
    return change_claim(self,
                        (self->claim & ~(uint32_t)CS_CLAIM_COPY_PLUS_ONE) | (copy ? *copy + 1 : 0));
}

bool cs_holder_is_shared(const cs_holder *holder) {
    return state_of(holder)->link_state != UNLINKED;
}

uint32_t cs_holder_count_copies(const cs_holder *holder) {
    return state_of(holder)->copy_count;
}

uint32_t cs_holder_count_known(const cs_holder *holder) {
    return state_of(holder)->known_count;
}

void cs_holder_describe(const cs_holder *holder, cushare_connection *connection) {
    const holder_state *self = state_of(holder);
    connection->id = self->claim >> CS_CLAIM_SHIFT;
    connection->peer_pid = holder->is_writer ? 0 : (int64_t)cs_load64(&holder->page->cells[0].pid);
    connection->peer_status = cs_holder_writer_status(holder);
    if (cs_load32(&self->cell->claim) != self->claim && self->link_state == LINKED) {
        connection->peer_status = CUSHARE_EVICTED;
    } else if (connection->peer_status == CUSHARE_OK &&
               cs_load32(&holder->page->state) == CS_STORE_VACANT) {
        connection->peer_status = CUSHARE_END;
    }
    cs_copy_set_describe(holder->copies, connection);
}

/* == Writing == */

static cushare_status add_copy(holder_state *self, cs_copy_id id) {
    cs_holder *holder = &self->fixed;
    cs_monitor_unlock(holder->monitor);
    cushare_status status = cs_copy_set_allocate(holder->copies, id);
    cs_monitor_lock(holder->monitor);
    CS_TRY(status);
    cs_message message;
    cs_message_begin(&message, id.is_mirror ? "copy.mirror" : "copy");
    cs_message_put_number(&message, "index", id.index);
    cs_memory_handle_put(&message, "data", cs_copy_set_handle(holder->copies, id));
    cs_link_send(self->link, &message);
    return CUSHARE_OK;
}

cushare_status cs_holder_grow(cs_holder *holder) {
    holder_state *self = state_of(holder);
    uint32_t index = self->copy_count;
    CS_TRY(add_copy(self, (cs_copy_id){index, false}));
    self->copy_count = index + 1;
    return CUSHARE_OK;
}

static bool is_mirror_wanted(const holder_state *self) {
    const cs_holder *holder = &self->fixed;
    if (self->link_state == UNLINKED || cs_copy_set_kind(holder->copies)->is_on_host) {
        return false;
    }
    for (size_t i = 1; i < CS_STORE_CELLS; i++) {
        if (cs_load32(&holder->page->cells[i].claim) & CS_CLAIM_NEEDS_MIRROR) {
            return true;
        }
    }
    return false;
}

static cs_progress check_mirrors_known(cs_waiter *waiter) {
    const holder_state *self = waiter->subject;
    for (uint32_t i = 0; i < self->copy_count && self->link_state != LINK_ENDED; i++) {
        if (cs_copy_set_has(self->fixed.copies, (cs_copy_id){i, true}) &&
            !(self->known_mirrors >> i & 1)) {
            return CS_IDLE;
        }
    }
    return CS_READY;
}

static cushare_status fill_mirror(holder_state *self, uint32_t index) {
    cs_holder *holder = &self->fixed;
    if (!cs_copy_set_has(holder->copies, (cs_copy_id){index, true})) {
        CS_TRY(add_copy(self, (cs_copy_id){index, true}));
    }
    cs_monitor_unlock(holder->monitor);
    cushare_status status = cs_copy_set_fill_mirror(holder->copies, index);
    cs_monitor_lock(holder->monitor);
    /* If the store is slow, readers still get the mirror when it goes on. */
    (void)await(self, check_mirrors_known, cs_exchange_deadline(0));
    return status;
}

/* On the worker, which alone publishes, so the copy cannot be reused meanwhile. */
static void update_mirror(holder_state *self, uint64_t newest) {
    cs_store_page *page = self->fixed.page;
    uint64_t *mirrored = &page->mirrored[CS_NEWEST_COPY(newest)];
    if (!is_mirror_wanted(self) || cs_load64(mirrored) == CS_NEWEST_VERSION(newest) + 1) {
        return;
    }
    cs_store32(&page->mirror_failed, 0);
    if (fill_mirror(self, CS_NEWEST_COPY(newest)) == CUSHARE_OK) {
        cs_store64(mirrored, CS_NEWEST_VERSION(newest) + 1);
    } else {
        cs_log(self->fixed.context, CUSHARE_LOG_WARNING, "no host copy: %s", cushare_last_error());
        cs_store32(&page->mirror_failed, 1);
    }
    notify(self);
}

static void catch_up_mirror(cs_job *job) {
    holder_state *self = CS_CONTAINER(job, holder_state, mirror_job);
    cs_monitor *monitor = self->fixed.monitor;
    cs_monitor_lock(monitor);
    update_mirror(self, cs_load64(&self->fixed.page->newest));
    cs_holder_end_work(&self->fixed);
    cs_monitor_unlock(monitor);
}

static void serve_mirror_readers(holder_state *self) {
    cs_holder *holder = &self->fixed;
    if (!holder->is_writer || self->is_closed || self->link_state != LINKED ||
        !is_mirror_wanted(self)) {
        return;
    }
    if (cs_worker_start(holder->worker) != CUSHARE_OK) {
        cs_store32(&holder->page->mirror_failed, 1);
        notify(self);
    } else if (cs_worker_post(holder->worker, &self->mirror_job)) {
        cs_holder_begin_work(holder);
    }
}

void cs_holder_publish(cs_holder *holder, uint64_t newest) {
    /* An earlier writer may have died between mirroring this number and publishing it. */
    cs_store64(&holder->page->mirrored[CS_NEWEST_COPY(newest)], 0);
    update_mirror(state_of(holder), newest);
    cs_store64(&holder->page->newest, newest);
    notify(state_of(holder));
}

/* == The link == */

static cushare_status map_page(cs_holder *holder) {
    void *page = NULL;
    CS_TRY(cs_os_memory_map(holder->info.owner.page, page_bytes(holder), 0, &page));
    holder->page = page;
    return CUSHARE_OK;
}

static cushare_status on_held(holder_state *self, cs_message *message) {
    cs_holder *holder = &self->fixed;
    const cs_owner_info *owner = &holder->info.owner;
    uint64_t cell = cs_message_number(message, "cell", CS_STORE_CELLS - 1);
    self->claim = (uint32_t)cs_message_number(message, "claim", UINT32_MAX);
    CS_TRY(cs_store_info_take(message, &holder->info));
    CS_TRY(map_page(holder));
    cs_os_handle_close(&holder->info.owner.page);
    self->cell = &holder->page->cells[cell];
    return cs_description_unpack(&holder->description, (const char *)(holder->page + 1),
                                 owner->description_bytes, owner->bytes);
}

static cushare_status on_copy(holder_state *self, cs_message *message, bool is_mirror) {
    cs_holder *holder = &self->fixed;
    cs_memory_handle memory;
    cs_copy_id id = {(uint32_t)cs_message_number(message, "index", holder->info.max_copies - 1),
                     is_mirror};
    cs_memory_handle_take(message, "data", &memory);
    cs_message_require(message, is_mirror || id.index == self->known_count, "index");
    cushare_status status = cs_message_check(message);
    if (status == CUSHARE_OK) {
        cs_monitor_unlock(holder->monitor);
        status = cs_copy_set_import(holder->copies, id, &memory);
        cs_monitor_lock(holder->monitor);
        self->known_mirrors |= (uint64_t)is_mirror << id.index;
        self->known_count += !is_mirror;
        self->copy_count = (uint32_t)cs_max(self->copy_count, self->known_count);
    }
    cs_memory_handle_free(&memory);
    /* A reader can go on with the versions that lie elsewhere. */
    if (status != CUSHARE_OK && self->link_state == LINKED && !holder->is_writer) {
        cs_failure_keep(&self->import_failure, status);
        return CUSHARE_OK;
    }
    return status;
}

static cushare_status handle(holder_state *self, cs_message *message) {
    if (cs_message_is(message, "error")) {
        return cs_message_raise(message);
    }
    if (!self->cell) {
        cs_message_require(message, cs_message_is(message, "held"), "type");
        CS_TRY(cs_message_check(message));
        return on_held(self, message);
    }
    if (cs_message_is(message, "copy") || cs_message_is(message, "copy.mirror")) {
        return on_copy(self, message, !cs_message_is(message, "copy"));
    }
    if (cs_message_is(message, "ready")) {
        cs_message_require(message, self->known_count > 0, "type");
        CS_TRY(cs_message_check(message));
        self->link_state = LINKED;
    } else if (cs_message_is(message, "done")) {
        self->has_left = true;
    } else if (!cs_notice_receive(&self->notice, self->link, message)) {
        return CUSHARE_OK;
    }
    serve_mirror_readers(self);
    return CUSHARE_OK;
}

static void on_message(void *owner, cs_link *link, cs_message *message) {
    holder_state *self = owner;
    cs_monitor_lock(self->fixed.monitor);
    cushare_status status =
        link == self->link && !self->is_unmapping ? handle(self, message) : CUSHARE_OK;
    if (status != CUSHARE_OK) {
        cs_failure_keep(&self->link_failure, status);
        cs_link_close(link, status);
    }
    cs_monitor_wake(self->fixed.monitor);
    cs_monitor_unlock(self->fixed.monitor);
}

static void on_end(void *owner, cs_link *link, cushare_status why) {
    holder_state *self = owner;
    cs_monitor_lock(self->fixed.monitor);
    if (link == self->link) {
        cs_failure_keep(&self->link_failure, why);
        self->link_state = LINK_ENDED;
        go_on_leaving(self);
        cs_monitor_wake(self->fixed.monitor);
    }
    cs_monitor_unlock(self->fixed.monitor);
    cs_holder_unref(&self->fixed);
}

/* The store may have said "ready" just before it went. */
static cs_progress check_linked(cs_waiter *waiter) {
    const holder_state *self = waiter->subject;
    return self->link_state == LINKING ? CS_IDLE
           : self->link_state == LINKED
               ? CS_READY
               : cs_waiter_end(waiter, cs_failure_raise(&self->link_failure));
}

static cushare_status await_store(holder_state *self, cs_progress (*check)(cs_waiter *),
                                  uint64_t deadline) {
    cs_waiter waiter = {self->fixed.context, self->fixed.monitor, check, NULL, self};
    cushare_status status = cs_wait(&waiter, deadline);
    return status == CUSHARE_TIMEOUT
               ? cs_fail(status, "the buffer's writer or keeper did not answer in time; check that "
                                 "it is not stopped, or allow longer")
               : status;
}

/* Sends and frees the request. It lets go of the lock meanwhile. */
static cushare_status call_store(holder_state *self, const char *address, cs_message *request,
                                 uint64_t deadline) {
    static const cs_link_handler handler = {on_message, on_end, true, NULL};
    cs_holder *holder = &self->fixed;
    cs_link *link = NULL;
    cs_monitor_unlock(holder->monitor);
    cushare_status status = cs_link_connect(holder->context, address, deadline, &link);
    cs_monitor_lock(holder->monitor);
    if (status != CUSHARE_OK) {
        cs_message_free(request);
        return status;
    }
    self->link = link;
    self->link_state = LINKING;
    cs_link_start(link, &handler, state_of(cs_holder_ref(holder)));
    cs_link_send(link, request);
    return await_store(self, check_linked, deadline);
}

typedef struct sharing {
    holder_state *holder;
    const char *name;
    uint64_t deadline;
} sharing;

static cushare_status offer_to(void *argument, uint64_t registry) {
    const sharing *share = argument;
    holder_state *self = share->holder;
    cs_holder *holder = &self->fixed;
    char address[CS_ADDRESS_BYTES];
    cs_address_of_registry(registry, address);
    cs_message request;
    cs_message_begin(&request, "store");
    cs_message_put_text(&request, "name", share->name);
    cs_store_info_put(&request, &holder->info);
    cs_memory_handle_put(&request, "data", cs_copy_set_handle(holder->copies, (cs_copy_id){0}));
    cs_monitor_lock(holder->monitor);
    cushare_status status = call_store(self, address, &request, share->deadline);
    /* A link that has not ended may yet succeed, so it stays. */
    if (status != CUSHARE_OK && self->link_state == LINK_ENDED) {
        cs_link_unref(self->link);
        self->link = NULL;
        self->link_state = UNLINKED;
        self->link_failure.status = CUSHARE_OK;
        self->notice = (cs_notice){0};
        cs_store32(&holder->page->state, CS_STORE_HAS_WRITER);
        cs_store32(&self->cell->claim, self->claim);
    }
    cs_monitor_unlock(holder->monitor);
    return status;
}

static cushare_status find_store(sharing *share) {
    holder_state *self = share->holder;
    cushare_context *context = self->fixed.context;
    if (self->fixed.info.is_durable) {
        cushare_status status = cs_keeper_ask(context, self->keeper[0] ? self->keeper : NULL,
                                              share->deadline, offer_to, share);
        return status == CUSHARE_PROTOCOL
                   ? cs_fail(status,
                             "the keeper is of release 1.0, and keeps no names; let it end, "
                             "or stop it (%s)",
                             cushare_last_error())
                   : status;
    }
    cs_registry *registry = NULL;
    CS_TRY(cs_registry_get(context, &registry));
    CS_TRY(cs_registry_listen(registry));
    return offer_to(share, cs_registry_id(registry));
}

cushare_status cs_holder_share(cs_holder *holder, const char *name, uint64_t deadline) {
    sharing share = {state_of(holder), name, deadline};
    cs_monitor_unlock(holder->monitor);
    cushare_status status = find_store(&share);
    cs_monitor_lock(holder->monitor);
    return status;
}

/* == Its beginning == */

static cushare_status new_holder(cushare_context *context, bool is_writer, const cs_policy *policy,
                                 cs_protection protection, holder_state **made) {
    holder_state *self = calloc(1, sizeof *self);
    if (!self) {
        return cs_fail_memory();
    }
    cs_holder *holder = &self->fixed;
    cs_context_ref(context);
    holder->context = context;
    holder->is_writer = is_writer;
    holder->protection = protection;
    holder->info.owner.page = CS_NO_HANDLE;
    self->references = 1;
    cs_job_init(&self->mirror_job, catch_up_mirror);
    cs_job_init(&self->unmap_job, unmap);
    cs_job_init(&self->hang_up_job, hang_up);
    cs_job_init(&self->destroy_job, destroy);
    cushare_status status = cs_monitor_create(&holder->monitor);
    if (status == CUSHARE_OK) {
        status = cs_worker_create(&context->device, &holder->worker);
    }
    if (status == CUSHARE_OK) {
        status = cs_copy_set_create(context, &holder->info, is_writer, policy,
                                    protection != CS_WRITABLE, &holder->copies);
    }
    if (status != CUSHARE_OK) {
        cs_holder_unref(holder);
        return status;
    }
    *made = self;
    return CUSHARE_OK;
}

static cushare_status finish_opening(holder_state *self, cushare_status status,
                                     cs_holder **holder) {
    if (status != CUSHARE_OK) {
        cs_failure cause = {CUSHARE_OK, ""};
        cs_failure_keep(&cause, status);
        cs_holder_close(&self->fixed);
        cs_holder_unref(&self->fixed);
        return cs_failure_raise(&cause);
    }
    cs_store32(&self->cell->transport, cs_copy_set_transport(self->fixed.copies));
    *holder = &self->fixed;
    return CUSHARE_OK;
}

static cushare_status allocate(holder_state *self, const cs_holder_plan *plan) {
    cs_holder *holder = &self->fixed;
    cushare_context *context = holder->context;
    cs_owner_info *owner = &holder->info.owner;
    CS_TRY(cs_description_set(&holder->description, plan->description, plan->bytes,
                              CUSHARE_MAX_DESCRIPTION_BYTES));
    *owner = (cs_owner_info){.process_id = context->settings.process_id,
                             .cuda_context = cs_device_address(context->device.cuda_context),
                             .bytes = plan->bytes,
                             .description_bytes =
                                 (uint32_t)cs_description_packed_bytes(&holder->description),
                             .capabilities = CS_OWN_CAPABILITIES,
                             .required = CS_CAPABILITY_COPIES,
                             .policy = plan->policy,
                             .uuid = context->device.uuid,
                             .page = CS_NO_HANDLE};
    holder->info.max_copies = plan->max_copies;
    holder->info.is_durable = plan->is_durable;
    cs_text_copy(self->keeper, sizeof self->keeper, plan->keeper ? plan->keeper : "");
    CS_TRY(cs_random(&owner->id, sizeof owner->id));
    CS_TRY(cs_os_memory_create(page_bytes(holder), 0, &owner->page));
    CS_TRY(map_page(holder));
    if (owner->description_bytes) {
        cs_description_pack(&holder->description, (char *)(holder->page + 1));
    }
    self->cell = &holder->page->cells[0];
    self->cell->claim = self->claim = 1U << CS_CLAIM_SHIFT;
    self->copy_count = self->known_count = 1;
    CS_TRY(cs_copy_set_allocate_first(holder->copies, &holder->info));
    return cs_copy_set_open_window(holder->copies, 0);
}

cushare_status cs_holder_create(cushare_context *context, const cs_holder_plan *plan,
                                cs_holder **holder) {
    holder_state *self = NULL;
    CS_TRY(new_holder(context, true, &plan->policy, CS_WRITABLE, &self));
    return finish_opening(self, allocate(self, plan), holder);
}

static cs_progress check_reached(cs_waiter *waiter) {
    const cs_holder *holder = &((const holder_state *)waiter->subject)->fixed;
    cushare_status status;
    cs_progress progress = cs_holder_reach(holder, cs_load64(&holder->page->newest), &status);
    return status == CUSHARE_OK ? progress : cs_waiter_end(waiter, status);
}

/* Gives a copy that this process has. */
static cushare_status join(holder_state *self, const char *name, uint64_t deadline,
                           uint32_t *index) {
    cs_holder *holder = &self->fixed;
    char address[CS_ADDRESS_BYTES];
    cs_address_of_name(name, address);
    cs_message request;
    cs_message_begin(&request, "hold");
    cs_message_put_text(&request, "name", name);
    cs_message_put_number(&request, "takes_over", holder->is_writer);
    CS_TRY(call_store(self, address, &request, deadline));
    bool reads_mirrors = cs_copy_set_reads_mirrors(holder->copies);
    if (reads_mirrors) {
        CS_TRY(change_claim(self, self->claim | CS_CLAIM_NEEDS_MIRROR));
        notify(self);
        /* The writer must download it all, and no link is slower than a byte in a nanosecond. */
        deadline = cs_max(deadline, cs_exchange_deadline(0) + holder->info.owner.bytes);
    }
    CS_TRY(await_store(self, check_reached, deadline));
    while (!cs_copy_set_has(holder->copies, (cs_copy_id){*index, reads_mirrors})) {
        ++*index;
    }
    return CUSHARE_OK;
}

cushare_status cs_holder_open(cushare_context *context, const char *name,
                              const cs_attach_options *options, bool takes_over, uint64_t deadline,
                              cs_holder **holder) {
    holder_state *self = NULL;
    uint32_t index = 0;
    CS_TRY(new_holder(context, takes_over, &options->policy, options->protection, &self));
    cs_monitor_lock(self->fixed.monitor);
    cushare_status status = join(self, name, deadline, &index);
    cs_monitor_unlock(self->fixed.monitor);
    if (status == CUSHARE_OK) {
        status = cs_copy_set_open_window(self->fixed.copies, index);
    }
    return finish_opening(self, status, holder);
}
