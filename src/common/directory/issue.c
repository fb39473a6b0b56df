/* Giving a buffer a ticket or a name, in this context's directory or in a keeper's. */
#include "base/tool_path.h"
#include "directory/client.h"
#include "session/client.h"

/* A century, in milliseconds: as good as never, and short to write. */
#define LONGEST_TTL_MS UINT64_C(3155760000000)
/* One that was started may have lost the address to another that was just leaving. */
#define START_AGAIN_AFTER (500 * CS_MILLISECOND)

/* With no ticket, the keeper is to become the range's home. */
typedef struct depositing {
    cs_range *range;
    const char *keeper;
    cs_ticket *ticket;
    const char *name;
    uint64_t group;
    uint64_t search_until; /* for a keeper that has a name */
    uint64_t deadline;
} depositing;

static cushare_status start_default_keeper(cushare_context *context) {
    char path[CS_PATH_BYTES];
    if (cs_tool_find("cushare", context->settings.tools_dir, path, sizeof path) != CUSHARE_OK) {
        return cs_fail(CUSHARE_NOT_FOUND, "what is durable needs a keeper: %s",
                       cushare_last_error());
    }
    const char *argv[8] = {path, "keeper", "--detach"};
    size_t count = 3;
    if (context->settings.name_space.directory) {
        argv[count++] = "--directory";
        argv[count++] = context->settings.name_space.directory;
    }
    if (context->settings.name_space.allowed_users) {
        argv[count++] = "--allow-users";
        argv[count] = context->settings.name_space.allowed_users;
    }
    cs_log(context, CUSHARE_LOG_INFO, NULL, "starting a keeper: %s", path);
    return cs_os_process_launch(argv);
}

static cushare_status send_segment(cs_remote *keeper, const cs_segment *segment,
                                   uint64_t deadline) {
    cs_message request;
    if (!segment) {
        return CUSHARE_OK;
    }
    cs_segment_pack(&request, segment, 0, 0);
    return cs_remote_call(keeper, &request, deadline, NULL, NULL);
}

static cushare_status send_segments(cs_remote *keeper, const depositing *self) {
    CS_TRY(send_segment(keeper, self->range->segment->witness, self->deadline));
    for (uint32_t number = 0; number < CS_PART_COUNT; number++) {
        CS_TRY(send_segment(keeper, cs_range_part(self->range, number), self->deadline));
    }
    return CUSHARE_OK;
}

/* The keeper may yet take what it has not answered. Nobody would ever have such a ticket's text, so
 * it is revoked. A new home has to be believed, since there must not be two. */
static void conclude_deposit(cs_remote *keeper, const depositing *self, const char *ticket,
                             bool is_answered) {
    cs_message request;
    if (!self->ticket) {
        cs_home_destroy(self->range);
        self->range->info.home = keeper->directory;
        self->range->is_shared = true;
        cs_held_take_hold_at(&self->range->held, keeper);
    } else if (!is_answered) {
        cs_message_pack(&request, &cs_revoke_type, &(cs_ticket_message){ticket});
        CS_KEEPING_ERROR(cs_remote_reply(keeper, 0, &request));
    }
}

static cushare_status deposit_once(cs_remote *keeper, const depositing *self,
                                   bool *lacks_segments) {
    char text[CUSHARE_TICKET_BYTES] = "";
    cs_range_storage storage;
    cs_deposit fields = {.name = self->name, .group = self->group};
    if (self->ticket) {
        /* A keeper that went may have had an earlier deposit, but not for anyone to open. */
        CS_TRY(cs_sharing_random(keeper->sharing, self->ticket->secret, CS_SECRET_BYTES));
        cs_ticket_print(self->ticket, text);
        fields.ticket = text;
    }
    CS_TRY(cs_range_lend(self->range, keeper, true, &storage, &fields.range));
    if (!self->ticket) {
        fields.member = CS_CREATOR;
        fields.range.info.home = keeper->directory;
    }
    cs_message request;
    cs_message reply;
    uint64_t number = 0;
    cs_message_pack(&request, self->name ? &cs_deposit_name_type : &cs_deposit_type, &fields);
    cushare_status status = cs_remote_call(keeper, &request, self->deadline, &reply, &number);
    *lacks_segments = status == CUSHARE_OK && cs_message_is(&reply, "send_segments");
    bool is_pending = number && !reply.json && cs_remote_status(keeper) == CUSHARE_OK;
    cs_message_free(&reply);
    if (number == 0) {
        cs_hold_release(keeper, self->range->info.id, 1);
    } else if (is_pending || (status == CUSHARE_OK && !*lacks_segments)) {
        conclude_deposit(keeper, self, text, !is_pending);
    }
    return status;
}

static cushare_status deposit_at(cs_remote *keeper, void *argument) {
    const depositing *self = argument;
    /* The keeper is likely to have a pool's segment from an earlier range. */
    bool lacks_segments = !cs_range_has(self->range, CS_RANGE_POOLED) && !self->range->held.source;
    do {
        CS_TRY(lacks_segments ? send_segments(keeper, self) : CUSHARE_OK);
        CS_TRY(deposit_once(keeper, self, &lacks_segments));
    } while (lacks_segments);
    return CUSHARE_OK;
}

static cushare_status keep_here(cs_directory *directory, const depositing *self) {
    if (!self->ticket) {
        return CUSHARE_OK;
    }
    CS_TRY(cs_sharing_random(&directory->sharing, self->ticket->secret, CS_SECRET_BYTES));
    return self->name ? cs_names_add(&directory->names, self->name, self->ticket, self->range, NULL)
                      : cs_tickets_add(directory->tickets, self->ticket,
                                       &(cs_ticket_target){self->range, .group = self->group});
}

static cushare_status fail_no_keeper(const char *keeper) {
    return keeper
               ? cs_fail(CUSHARE_NOT_FOUND,
                         "no keeper named \"%s\" answered; call cushare_keeper_start in a "
                         "process that will stay",
                         keeper)
               : cs_fail(CUSHARE_NOT_FOUND, "the keeper did not start, or is out of descriptors; "
                                            "run `cushare keeper` to see why");
}

/* Starts the default keeper if need be. */
static cushare_status deposit(depositing *self, uint64_t keeper_id) {
    cs_sharing *sharing = cs_range_sharing(self->range);
    cs_directory *directory = cs_directory_of(sharing);
    bool is_default = keeper_id == cs_keeper_id("");
    uint64_t start_at = 0;
    self->deadline = cs_exchange_deadline(self->search_until);
    if (self->ticket) {
        self->ticket->directory_id = keeper_id;
    }
    for (uint64_t began = cushare_now_ns();;) {
        bool is_gone = false;
        cushare_status status = cs_directory_is_at(directory, keeper_id)
                                    ? keep_here(directory, self)
                                    : cs_remote_exchange(sharing, keeper_id, self->deadline,
                                                         deposit_at, self, &is_gone);
        if (status == CUSHARE_DENIED && is_default) {
            return cs_fail(status,
                           "the default keeper, which a directory's users share, cannot be used; "
                           "name one of your own (`cushare keeper --name NAME`), or mend this: %s",
                           cushare_last_error());
        }
        if (status != CUSHARE_NOT_FOUND && status != CUSHARE_PEER_LOST) {
            return status;
        }
        if (cushare_now_ns() >= (is_default || !is_gone ? self->deadline : self->search_until)) {
            return fail_no_keeper(self->keeper);
        }
        if (is_default && is_gone && cushare_now_ns() >= start_at) {
            cs_sharing_unlock(sharing);
            status = start_default_keeper(sharing->context);
            cs_sharing_lock(sharing);
            CS_TRY(status);
            start_at = cushare_now_ns() + START_AGAIN_AFTER;
        }
        CS_TRY(cs_sharing_sleep(sharing, cs_search_again_at(began)));
    }
}

static uint64_t id_of_keeper(const char *name) {
    return cs_keeper_id(name ? name : "");
}

/* A durable buffer's members must outlast its creator, so before anybody else can have it, its
 * keeper becomes its home. */
static cushare_status prepare(cushare_buffer *buffer, uint64_t deadline) {
    cs_range *range = buffer->range;
    while (range->is_moving_home) {
        CS_TRY(cs_sharing_sleep(cs_range_sharing(range), cushare_now_ns() + CS_MILLISECOND));
    }
    CS_TRY(cs_buffer_check_shareable(buffer));
    if (range->is_shared || !range->home || !cs_range_has(range, CUSHARE_BUFFER_DURABLE)) {
        return CUSHARE_OK;
    }
    depositing self = {range, range->keeper, .search_until = deadline};
    range->is_moving_home = true;
    cushare_status status = deposit(&self, id_of_keeper(range->keeper));
    range->is_moving_home = false;
    return status;
}

static cs_ticket describe_ticket(const cushare_buffer *buffer, uint32_t flags) {
    const cs_range *range = buffer->range;
    bool is_in_directory = buffer->context->settings.name_space.directory != NULL;
    return (cs_ticket){.directory_id = cs_range_sharing(range)->id,
                       .buffer_id = cs_range_public_id(range),
                       .offset = cs_range_public_offset(range) + buffer->offset,
                       .bytes = buffer->bytes,
                       .flags = flags | (is_in_directory ? CS_TICKET_IN_DIRECTORY : 0),
                       .uuid = range->segment->info.uuid};
}

cushare_status cs_issue_ticket(cushare_buffer *buffer, const cushare_ticket_options *options,
                               uint64_t deadline, cs_ticket *ticket) {
    cs_range *range = buffer->range;
    cs_sharing *sharing = cs_range_sharing(range);
    bool is_durable = options->flags & CUSHARE_TICKET_DURABLE;
    CS_TRY(is_durable ? cs_range_check_can_be_durable(range) : CUSHARE_OK);
    if ((options->flags & CUSHARE_TICKET_HOST_COPY) &&
        cs_range_has(range, CUSHARE_BUFFER_COHERENT | CS_RANGE_IN_PLACE)) {
        return cs_fail(
            CUSHARE_NOT_SHAREABLE,
            "a coherent buffer or an alias is never copied; drop CUSHARE_TICKET_HOST_COPY");
    }
    CS_TRY(prepare(buffer, deadline));
    CS_TRY(cs_buffer_secure(buffer, options->flags, cs_exchange_deadline(deadline)));
    *ticket = describe_ticket(buffer, options->flags);
    ticket->offset += options->offset;
    ticket->bytes = options->bytes ? options->bytes : buffer->bytes - options->offset;
    ticket->expires_unix_ms =
        options->ttl_ms ? cs_unix_ms() + cs_min(options->ttl_ms, LONGEST_TTL_MS) : 0;
    if (is_durable) {
        depositing self = {range, options->keeper, ticket, NULL, options->group, deadline};
        range->is_shared = true;
        return deposit(&self, id_of_keeper(options->keeper));
    }
    CS_TRY(cs_sharing_random(sharing, ticket->secret, CS_SECRET_BYTES));
    return cs_tickets_add(cs_directory_of(sharing)->tickets, ticket,
                          &(cs_ticket_target){range, buffer});
}

cushare_status cs_issue_name(cushare_buffer *buffer, const char *name) {
    cs_range *range = buffer->range;
    cs_sharing *sharing = cs_range_sharing(range);
    CS_TRY(prepare(buffer, 0));
    uint64_t deadline = cs_exchange_deadline(0);
    if (!cs_buffer_has_durable_names(buffer)) {
        CS_TRY(cs_buffer_secure(buffer, 0, deadline));
        cs_ticket ticket = describe_ticket(buffer, CUSHARE_TICKET_MULTIPLE_USE);
        CS_TRY(cs_sharing_random(sharing, ticket.secret, CS_SECRET_BYTES));
        return cs_names_add(&cs_directory_of(sharing)->names, name, &ticket, range, buffer);
    }
    /* A loader may exit at once, so its last version is waited for, though not for ever. */
    cushare_status status = cs_buffer_secure(buffer, CUSHARE_TICKET_DURABLE, deadline);
    CS_TRY(status == CUSHARE_TIMEOUT ? CUSHARE_OK : status);
    cs_ticket ticket =
        describe_ticket(buffer, CUSHARE_TICKET_MULTIPLE_USE | CUSHARE_TICKET_DURABLE);
    depositing self = {range, range->keeper, &ticket, name};
    bool has_moved = range->versions && range->held.source;
    return deposit(&self, has_moved ? range->info.home : id_of_keeper(range->keeper));
}
