/* A store owns its name's server, its page and its handles. All that changes is on the setup
 * worker, so it has no lock. It is counted: by its name, and by each link, which is a guest. A
 * guest with a cell is a holder. */
#include "registry/store.h"
#include "base/name.h"
#include "base/text.h"
#include "memory/offer.h"
#include "session/notice.h"
#include "wire/messages.h"
#include "wire/pages.h"

#include <stdlib.h>

typedef struct guest guest;

typedef struct store {
    cushare_context *context;
    uint32_t references;
    cs_keeping keeper; /* its registry is set while that keeps it */
    cs_kept kept;
    cs_server *server;
    char name[CUSHARE_MAX_NAME_BYTES + 1];
    cs_store_info info;
    cs_store_page *page;
    cs_memory_handle copies[CUSHARE_MAX_COPIES];
    cs_memory_handle mirrors[CUSHARE_MAX_COPIES];
    uint32_t copy_count;
    guest *holders[CS_STORE_CELLS];
    guest *writer;
    uint32_t last_number;
} store;

struct guest {
    cushare_context *context;
    cs_keeping keeping; /* of one that has come to make a store */
    store *store;
    cs_link *link;
    cs_job left_job;
    cs_notice notice;
    uint32_t cell;
    bool is_holder;
};

static void unref(store *self) {
    if (cs_add32(&self->references, -1) != 0) {
        return;
    }
    for (size_t i = 0; i < CUSHARE_MAX_COPIES; i++) {
        cs_memory_handle_free(&self->copies[i]);
        cs_memory_handle_free(&self->mirrors[i]);
    }
    cs_os_memory_unmap(self->page, sizeof *self->page);
    cs_os_handle_close(&self->info.owner.page);
    cushare_context *context = self->context;
    free(self);
    cs_context_unref(context);
}

static void notify(store *self, const guest *except) {
    for (size_t i = 0; i < CS_STORE_CELLS; i++) {
        if (self->holders[i] && self->holders[i] != except) {
            cs_notice_send(&self->holders[i]->notice, self->holders[i]->link);
        }
    }
}

static uint32_t count_readers(const store *self) {
    uint32_t count = 0;
    for (size_t i = 0; i < CS_STORE_CELLS; i++) {
        count += self->holders[i] && self->holders[i] != self->writer;
    }
    return count;
}

static void dismiss(const guest *holder) {
    cs_link_close(holder->link, cs_fail(CUSHARE_CLOSED, "the buffer's name has ended"));
}

/* Once the name has ended. A writer keeps memory that would go with it until its link ends. */
static void dismiss_holders(store *self) {
    if (self->writer && !self->copies[0].kind->outlives_owner && count_readers(self) > 0) {
        return;
    }
    for (size_t i = 0; i < CS_STORE_CELLS; i++) {
        if (self->holders[i]) {
            dismiss(self->holders[i]);
        }
    }
}

/* `answered`, if not NULL, hears once the name is free. */
static void end_name(store *self, cs_store_state state, const guest *answered) {
    bool had_name = self->server != NULL;
    if (had_name) {
        cs_store32(&self->page->state, state);
        cs_server_close(&self->server);
        notify(self, answered);
    }
    if (answered) {
        cs_link_say(answered->link, "done");
    }
    if (self->keeper.registry) {
        self->keeper.unkeep(self->keeper.registry, &self->kept);
        self->keeper.registry = NULL;
    }
    dismiss_holders(self);
    if (had_name) {
        unref(self);
    }
}

static void end_with_keeper(cs_job *job) {
    end_name(CS_CONTAINER(job, store, kept.end_job), CS_STORE_LOST, NULL);
}

static void send_copy(const store *self, const guest *to, uint32_t index, bool is_mirror) {
    cs_message message;
    cs_message_begin(&message, is_mirror ? "copy.mirror" : "copy");
    cs_message_put_number(&message, "index", index);
    cs_memory_handle_put(&message, "data",
                         is_mirror ? &self->mirrors[index] : &self->copies[index]);
    cs_link_send(to->link, &message);
}

static cushare_status take_copy(store *self, cs_message *message, uint32_t *index, bool is_mirror) {
    cs_memory_handle memory;
    *index = (uint32_t)cs_message_number(message, "index", self->info.max_copies - 1);
    cs_memory_handle_take(message, "data", &memory);
    bool is_next = is_mirror ? *index < self->copy_count && !self->mirrors[*index].kind
                             : *index == self->copy_count;
    cs_message_require(message, is_next, "index");
    cs_message_require(message, cs_memory_handle_holds(&memory, self->info.owner.bytes), "data");
    cushare_status status = cs_message_check(message);
    if (status == CUSHARE_OK) {
        cs_memory_handle_move(is_mirror ? &self->mirrors[*index] : &self->copies[*index], &memory);
        self->copy_count += !is_mirror;
    }
    cs_memory_handle_free(&memory);
    return status;
}

/* The writer gets it back last, and so knows that all the others will have it. */
static cushare_status add_copy(store *self, cs_message *message, bool is_mirror) {
    uint32_t index;
    CS_TRY(take_copy(self, message, &index, is_mirror));
    for (size_t i = 0; i < CS_STORE_CELLS; i++) {
        if (self->holders[i] && self->holders[i] != self->writer) {
            send_copy(self, self->holders[i], index, is_mirror);
        }
    }
    send_copy(self, self->writer, index, is_mirror);
    return CUSHARE_OK;
}

static uint32_t seat(store *self, guest *holder, uint32_t cell) {
    self->last_number = self->last_number % (UINT32_MAX >> CS_CLAIM_SHIFT) + 1;
    self->holders[cell] = holder;
    holder->cell = cell;
    holder->is_holder = true;
    cs_store64(&self->page->cells[cell].pid, (uint64_t)cs_link_peer_pid(holder->link));
    return self->last_number << CS_CLAIM_SHIFT;
}

static cushare_status admit(store *self, guest *holder, bool takes_over) {
    if (takes_over && (self->writer || !self->info.is_durable)) {
        return cs_fail(CUSHARE_NAME_IN_USE, "\"%s\" has a live writer; stop that, or wait longer",
                       self->name);
    }
    /* Cell 0 is the writer's. */
    uint32_t cell = !takes_over;
    while (cell < CS_STORE_CELLS && !takes_over && self->holders[cell]) {
        cell++;
    }
    if (cell == CS_STORE_CELLS) {
        return cs_fail(CUSHARE_LIMIT,
                       "\"%s\" has %d holders already, which is the limit; close one", self->name,
                       CUSHARE_MAX_READERS);
    }
    uint32_t claim = seat(self, holder, cell);
    cs_store32(&self->page->cells[cell].transport, 0);
    cs_store32(&self->page->cells[cell].claim, claim);
    if (takes_over) {
        self->writer = holder;
        cs_store32(&self->page->fault, 0);
        cs_store32(&self->page->state, CS_STORE_HAS_WRITER);
    }
    cs_message held;
    cs_message_begin(&held, "held");
    cs_store_info_put(&held, &self->info);
    cs_message_put_number(&held, "cell", cell);
    cs_message_put_number(&held, "claim", claim);
    cs_link_send(holder->link, &held);
    for (uint32_t i = 0; i < self->copy_count; i++) {
        send_copy(self, holder, i, false);
        if (self->mirrors[i].kind) {
            send_copy(self, holder, i, true);
        }
    }
    cs_link_say(holder->link, "ready");
    return CUSHARE_OK;
}

static void unseat(store *self, guest *holder) {
    self->holders[holder->cell] = NULL;
    holder->is_holder = false;
    /* Once the name has ended, holders are cut off and go on reading. */
    if (self->server) {
        cs_store32(&self->page->cells[holder->cell].claim, 0);
    }
    if (holder != self->writer) {
        if (!self->server) {
            dismiss_holders(self);
        }
        return;
    }
    self->writer = NULL;
    if (self->keeper.registry) {
        cs_store32(&self->page->state, CS_STORE_VACANT);
        notify(self, NULL);
    } else {
        end_name(self, CS_STORE_LOST, NULL);
    }
}

static void let_writer_leave(store *self, guest *writer) {
    if (!self->keeper.registry) {
        end_name(self, CS_STORE_CLOSED, writer);
        return;
    }
    unseat(self, writer);
    cs_link_say(writer->link, "done");
    dismiss(writer);
}

static cushare_status serve_holder(store *self, guest *holder, cs_message *message) {
    bool is_writer = holder == self->writer;
    if (cs_notice_receive(&holder->notice, holder->link, message)) {
        if (is_writer) {
            notify(self, holder);
        } else if (self->writer) {
            cs_notice_send(&self->writer->notice, self->writer->link);
        }
    } else if (is_writer && cs_message_is(message, "leave")) {
        let_writer_leave(self, holder);
    } else if (is_writer &&
               (cs_message_is(message, "copy") || cs_message_is(message, "copy.mirror"))) {
        return add_copy(self, message, !cs_message_is(message, "copy"));
    }
    return CUSHARE_OK;
}

static void describe(const store *self, cs_link *link) {
    const cs_owner_info *owner = &self->info.owner;
    uint64_t version = CS_NEWEST_VERSION(cs_load64(&self->page->newest));
    cs_listing listing = {.kind = "buffer",
                          .name = self->name,
                          .bytes = owner->bytes,
                          .readers = count_readers(self),
                          .published = version,
                          .published_bytes = version * owner->bytes,
                          .is_durable = self->info.is_durable};
    for (uint32_t i = 0; i < self->copy_count; i++) {
        listing.memory_bytes += self->copies[i].size + self->mirrors[i].size;
    }
    for (size_t i = 0; i < CS_STORE_CELLS; i++) {
        listing.transports |= self->holders[i] ? cs_load32(&self->page->cells[i].transport) : 0;
    }
    if (!listing.transports) {
        listing.transports = cs_load32(&self->page->cells[0].transport);
    }
    cs_message reply;
    cs_listing_begin(&reply, &listing);
    cs_link_send(link, &reply);
}

static cushare_status serve_caller(store *self, guest *caller, cs_message *message) {
    if (!self->server) {
        return cs_fail(CUSHARE_NOT_FOUND, "the name \"%s\" has ended", self->name);
    }
    if (cs_message_is(message, "describe")) {
        describe(self, caller->link);
        return CUSHARE_OK;
    }
    const char *type = cs_message_is(message, "hold")                              ? "hold"
                       : cs_message_is(message, "remove") && self->info.is_durable ? "remove"
                                                                                   : "look_up";
    CS_TRY(cs_server_check_request(message, type, self->name, "buffer"));
    if (cs_message_is(message, "hold")) {
        return admit(self, caller, cs_message_number(message, "takes_over", 1));
    }
    if (cs_message_is(message, "remove")) {
        end_name(self, CS_STORE_REMOVED, caller);
        return CUSHARE_OK;
    }
    CS_TRY(cs_capabilities_check(CS_CAPABILITY_COPIES, cs_capabilities_take(message)));
    cs_message reply;
    cs_message_begin(&reply, "grant");
    cs_message_put_number(&reply, "max_copies", self->info.max_copies);
    cs_link_send(caller->link, &reply);
    return CUSHARE_OK;
}

static cushare_status receive_guest(cushare_context *context, cs_keeping keeping, store *at,
                                    cs_link *link, cs_message *message);

static cushare_status on_request(void *owner, cs_link *link, cs_message *message) {
    store *self = owner;
    return receive_guest(self->context, (cs_keeping){0}, self, link, message);
}

static cushare_status open_name(store *self, guest *writer, cs_message *message) {
    static const cs_server_handler handler = {on_request, NULL};
    uint32_t index;
    void *page = NULL;
    CS_TRY(cs_store_info_take(message, &self->info));
    CS_TRY(cs_name_check(cs_message_text(message, "name")));
    cs_text_copy(self->name, sizeof self->name, cs_message_text(message, "name"));
    CS_TRY(take_copy(self, message, &index, false));
    CS_TRY(cs_os_memory_map(self->info.owner.page, sizeof *self->page, 0, &page));
    self->page = page;
    if (self->info.is_durable) {
        CS_TRY(writer->keeping.keep(writer->keeping.registry, &self->kept));
        self->keeper = writer->keeping;
    } else if (self->info.owner.process_id != self->context->settings.process_id) {
        return cs_fail(CUSHARE_PROTOCOL, "only a durable buffer is kept for another process");
    }
    cushare_status status =
        cs_server_open_name(self->context, self->name, &handler, self, &self->server);
    if (status != CUSHARE_OK && self->keeper.registry) {
        self->keeper.unkeep(self->keeper.registry, &self->kept);
        self->keeper.registry = NULL;
    }
    return status;
}

/* The writer has set up its own cell. */
static cushare_status create(guest *writer, cs_message *message) {
    store *self = calloc(1, sizeof *self);
    if (!self) {
        return cs_fail_memory();
    }
    cs_context_ref(writer->context);
    self->context = writer->context;
    self->references = 1;
    self->info.owner.page = CS_NO_HANDLE;
    cs_job_init(&self->kept.end_job, end_with_keeper);
    for (size_t i = 0; i < CUSHARE_MAX_COPIES; i++) {
        cs_memory_handle_init(&self->copies[i]);
        cs_memory_handle_init(&self->mirrors[i]);
    }
    cushare_status status = open_name(self, writer, message);
    if (status != CUSHARE_OK) {
        unref(self);
        return status;
    }
    cs_add32(&self->references, 1);
    writer->store = self;
    self->writer = writer;
    seat(self, writer, 0);
    cs_link_say(writer->link, "ready");
    return CUSHARE_OK;
}

static void on_message(void *owner, cs_link *link, cs_message *message) {
    guest *from = owner;
    cushare_status status = !from->store      ? create(from, message)
                            : from->is_holder ? serve_holder(from->store, from, message)
                                              : serve_caller(from->store, from, message);
    if (status != CUSHARE_OK) {
        cs_link_send_error(link, status);
        cs_link_close(link, status);
    }
}

static void forget_guest(cs_job *job) {
    guest *gone = CS_CONTAINER(job, guest, left_job);
    if (gone->is_holder) {
        unseat(gone->store, gone);
    }
    if (gone->store) {
        unref(gone->store);
    }
    cs_link_unref(gone->link);
    free(gone);
}

static void on_end(void *owner, cs_link *link, cushare_status why) {
    guest *gone = owner;
    (void)link;
    (void)why;
    cs_worker_post(gone->context->setup, &gone->left_job);
}

static cushare_status receive_guest(cushare_context *context, cs_keeping keeping, store *at,
                                    cs_link *link, cs_message *message) {
    static const cs_link_handler handler = {on_message, on_end, true, NULL};
    guest *made = calloc(1, sizeof *made);
    if (!made) {
        return cs_fail_memory();
    }
    if (at) {
        cs_add32(&at->references, 1);
    }
    *made = (guest){context, keeping, at, cs_link_ref(link)};
    cs_job_init(&made->left_job, forget_guest);
    cs_link_hand_over(link, &handler, made, message);
    return CUSHARE_OK;
}

cushare_status cs_store_accept(cushare_context *context, cs_keeping keeping, cs_link *link,
                               cs_message *message) {
    return receive_guest(context, keeping, NULL, link, message);
}
