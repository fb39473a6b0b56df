/* One thread at a time imports a segment, so that there is one mapping for each way. */
#include "share/import.h"
#include "memory/alias.h"
#include "memory/choice.h"
#include "memory/policy.h"
#include "share/in_place.h"

#include <stdlib.h>
#include <string.h>

typedef struct importing {
    cs_segment *segment;
    const cs_import_options *options;
    cs_owner_info owner;
    cs_importer importer;
    cs_mapping mapping;
} importing;

static const cs_import *find(const cs_segment *segment, uint32_t transports,
                             cs_protection protection) {
    CS_LIST_EACH(node, &segment->imports) {
        const cs_import *import = CS_CONTAINER(node, cs_import, node);
        bool is_protected =
            import->is_own ? protection != CS_READ_ONLY_REQUIRED : protection == import->protection;
        bool is_allowed = (import->choice.transport & transports) ||
                          (segment->info.policy.traits & CS_TRAIT_PRIVATE);
        if (is_allowed && is_protected) {
            return import;
        }
    }
    return NULL;
}

/* Takes over the region, also when it fails. */
static cushare_status add(cs_segment *segment, cs_region **region, const cs_choice *choice,
                          cs_protection protection, const cs_import **import) {
    cs_import *made = malloc(sizeof *made);
    if (!made) {
        cs_region_unref(region);
        return cs_fail_memory();
    }
    *made = (cs_import){.region = *region,
                        .data = cs_region_data(*region),
                        .choice = *choice,
                        .protection = protection};
    *region = NULL;
    cs_list_append(&segment->imports, &made->node);
    *import = made;
    return CUSHARE_OK;
}

static cs_progress check_not_importing(cs_waiter *waiter) {
    return ((const cs_segment *)waiter->subject)->is_importing ? CS_IDLE : CS_READY;
}

static cushare_status await_other_import(cs_segment *segment, uint64_t deadline) {
    cushare_status status = segment->is_importing
                                ? cs_sharing_wait(segment->held.sharing, check_not_importing,
                                                  segment, cs_exchange_deadline(deadline))
                                : CUSHARE_OK;
    return status == CUSHARE_TIMEOUT
               ? cs_fail(status, "another thread is still importing this memory; wait longer")
               : status;
}

/* == Zero-copy == */

static cushare_status ask_owner(const importing *self, const cs_message_type *type,
                                cs_segment_request *fields, cs_message *reply) {
    cs_message request;
    fields->segment = self->segment->info.id;
    cs_message_pack(&request, type, fields);
    /* An owner that keeps answering is not stuck, however many pieces there are. */
    return cs_remote_call(self->options->owner, &request,
                          cs_exchange_deadline(self->options->deadline), reply, NULL);
}

/* Tells the owner how it went. The owner keeps a cached segment until it hears that it is unmapped.
 */
static cushare_status report(importing *self) {
    cs_sharing *sharing = self->segment->held.sharing;
    cs_remote *owner = self->options->owner;
    cs_import_report echo = {0};
    if (self->mapping.shared && cs_memory_handle_has_tail(&self->mapping.offer.data)) {
        cs_sharing_unlock(sharing);
        cushare_status status =
            cs_mapping_echo(&self->mapping, &self->importer, owner->own_echo_cell, &echo);
        cs_sharing_lock(sharing);
        CS_TRY(status);
    }
    cs_segment_request fields = {.echo_cell = owner->own_echo_cell,
                                 .has_echo = echo.has_echo,
                                 .has_kind_failed = self->mapping.has_kind_failed};
    memcpy(fields.echo, echo.echo, sizeof fields.echo);
    if (self->segment->info.is_cached) {
        cs_held_take_hold_at(&self->segment->held, owner);
    }
    cushare_status status = ask_owner(self, &cs_verify_type, &fields, NULL);
    if (status == CUSHARE_NOT_SHAREABLE) {
        cs_mapping_reject(&self->mapping, cushare_last_error());
        return CUSHARE_OK;
    }
    /* The canary has arrived, and memory that does not need its owner is good without it. */
    bool is_orphaned = (status == CUSHARE_PEER_LOST || status == CUSHARE_TICKET_REVOKED) &&
                       self->segment->memory.kind && self->segment->memory.kind->outlives_owner;
    return is_orphaned ? CUSHARE_OK : status;
}

static cushare_status fetch_piece(importing *self, uint64_t offset, cs_memory_handle *piece) {
    cs_message reply = {0};
    cushare_status status = CUSHARE_OK;
    if (cs_segment_is_own(self->segment)) {
        return cs_in_place_export_piece(self->segment, offset, piece);
    }
    cs_memory_handle_init(piece);
    status = ask_owner(self, &cs_fetch_piece_type, &(cs_segment_request){.offset = offset}, &reply);
    if (status == CUSHARE_OK) {
        uint64_t total = self->segment->info.bytes;
        status = cs_segment_take_memory(&reply, piece);
        cs_message_require(&reply,
                           piece->kind == cs_segment_kind(self->segment) && piece->offset == 0 &&
                               piece->size <= total - offset &&
                               (piece->size == total || piece->kind->import_piece),
                           "memory");
        status = status == CUSHARE_OK ? cs_message_check(&reply) : status;
    }
    cs_message_free(&reply);
    return status;
}

static cushare_status map_piece(importing *self, const cs_memory_handle *piece) {
    cs_sharing *sharing = self->segment->held.sharing;
    uint64_t total = self->segment->info.bytes;
    unsigned flags = self->importer.protection == CS_WRITABLE ? 0 : CS_MEMORY_READ_ONLY;
    cs_sharing_unlock(sharing);
    cushare_status status =
        piece->size == total
            ? cs_importer_import(&self->importer, piece, &self->mapping.shared)
            : cs_region_import_piece(sharing->context, piece, total, flags, &self->mapping.shared);
    cs_sharing_lock(sharing);
    return status;
}

/* The driver's error does not say that the owner has died since it sent the piece. Asking does. */
static cushare_status explain_failed_piece(importing *self, uint64_t offset,
                                           cushare_status status) {
    cs_failure failure = {CUSHARE_OK, ""};
    cs_failure_keep(&failure, status);
    cs_memory_handle piece;
    cushare_status again = fetch_piece(self, offset, &piece);
    cs_memory_handle_free(&piece);
    return again == CUSHARE_PEER_LOST ? again : cs_failure_raise(&failure);
}

/* The witness has shown that this kind of memory arrives. */
static cushare_status import_in_place(importing *self) {
    const cs_memory_kind *kind = cs_segment_kind(self->segment);
    cs_reasons *reasons = &self->mapping.choice.reasons;
    if (self->importer.protection == CS_READ_ONLY_REQUIRED && !kind->can_be_read_only) {
        cs_reasons_add(reasons, kind->transport, "it cannot be mapped read-only");
        return CUSHARE_OK;
    }
    cushare_status status = CUSHARE_OK;
    for (uint64_t offset = 0; offset < self->segment->info.bytes && status == CUSHARE_OK;) {
        cs_memory_handle piece;
        status = fetch_piece(self, offset, &piece);
        if (status == CUSHARE_OK) {
            status = map_piece(self, &piece);
            status = status == CUSHARE_CUDA ? explain_failed_piece(self, offset, status) : status;
        }
        offset += piece.size;
        cs_memory_handle_free(&piece);
    }
    self->mapping.choice.transport = kind->transport;
    return status;
}

static cushare_status import_whole(importing *self) {
    cs_sharing *sharing = self->segment->held.sharing;
    cs_sharing_unlock(sharing);
    cs_mapping_try_zero_copy(&self->mapping, &self->importer);
    cs_sharing_lock(sharing);
    return CUSHARE_OK;
}

static cushare_status import(importing *self, const cs_import **made) {
    cs_segment *segment = self->segment;
    const cs_import_options *options = self->options;
    cushare_context *context = segment->held.sharing->context;
    bool has_owner =
        cs_segment_is_own(segment) || (options->owner && !cs_remote_status(options->owner));
    if (!has_owner && !segment->memory.kind) {
        return cs_fail(CUSHARE_PEER_LOST,
                       "the memory is the owner's own allocation, and the owner has gone; ask a "
                       "holder for a copy, or share a copy with a durable ticket");
    }
    self->owner = (cs_owner_info){.process_id = segment->info.process_id,
                                  .cuda_context = segment->info.cuda_context,
                                  .policy = segment->info.policy,
                                  .uuid = segment->info.uuid};
    bool is_here = segment->info.process_id == context->settings.process_id;
    self->importer = (cs_importer){.context = context,
                                   .policy = options->policy,
                                   .owner = &self->owner,
                                   .owner_location = !has_owner ? CS_OWNER_GONE
                                                     : is_here  ? CS_OWNER_IN_PROCESS
                                                                : CS_OWNER_ELSEWHERE,
                                   .protection = options->protection};
    self->mapping.offer.data = segment->memory;
    CS_TRY(segment->memory.kind ? import_whole(self) : import_in_place(self));
    if (options->reports && has_owner && !cs_segment_is_own(segment)) {
        CS_TRY(report(self));
    }
    return self->mapping.shared ? add(segment, &self->mapping.shared, &self->mapping.choice,
                                      options->protection, made)
                                : CUSHARE_OK;
}

static cushare_status import_once(cs_segment *segment, const cs_import_options *options,
                                  cs_reasons *reasons, const cs_import **made) {
    uint32_t transports = options->policy.transports & CUSHARE_TRANSPORTS_ZERO_COPY;
    CS_TRY(await_other_import(segment, options->deadline));
    *made = find(segment, transports, options->protection);
    if (*made) {
        return CUSHARE_OK;
    }
    importing self = {segment, options, .mapping.choice.reasons = *reasons};
    uint64_t began = cushare_now_ns();
    cs_segment_begin_import(segment);
    cushare_status status = import(&self, made);
    cs_segment_end_import(segment, began);
    cs_region_unref(&self.mapping.shared);
    *reasons = self.mapping.choice.reasons;
    return status;
}

cushare_status cs_import_zero_copy(cs_segment *segment, const cs_import_options *options,
                                   cs_reasons *reasons, const cs_import **import) {
    *import = find(segment, options->policy.transports & CUSHARE_TRANSPORTS_ZERO_COPY,
                   options->protection);
    if (*import) {
        return CUSHARE_OK;
    }
    *reasons = segment->reasons;
    if (segment->witness && !cs_segment_is_own(segment)) {
        cs_import_options for_witness = *options;
        for_witness.policy.transports &= segment->info.policy.transports;
        for_witness.protection = CS_WRITABLE;
        CS_TRY(import_once(segment->witness, &for_witness, reasons, import));
        if (!*import) {
            return CUSHARE_OK;
        }
        *reasons = segment->reasons;
    }
    return import_once(segment, options, reasons, import);
}

/* == Staging == */

bool cs_import_may_stage(const cs_segment *segment, const cs_import_options *options,
                         cs_reasons *reasons) {
    cs_policy reader = {options->policy.transports, segment->info.policy.traits};
    return cs_policy_allows_staged(&reader, "reader", reasons);
}

/* A GPU has a copy of its own, so only a host context needs its mapping protected. */
static cs_protection protection_of_staged(const cs_segment *segment, cs_protection asked) {
    return asked == CS_WRITABLE || cs_context_on_device(segment->held.sharing->context)
               ? CS_WRITABLE
               : CS_READ_ONLY_REQUIRED;
}

const cs_import *cs_import_find_staged(const cs_segment *segment, cs_protection protection) {
    return find(segment, CUSHARE_TRANSPORT_STAGED, protection_of_staged(segment, protection));
}

cushare_status cs_import_for_staging(cs_segment *segment, cs_protection protection,
                                     const cs_import **import) {
    cs_sharing *sharing = segment->held.sharing;
    CS_TRY(await_other_import(segment, 0));
    *import = cs_import_find_staged(segment, protection);
    if (*import) {
        return CUSHARE_OK;
    }
    protection = protection_of_staged(segment, protection);
    bool is_on_device = cs_context_on_device(sharing->context);
    unsigned flags = is_on_device ? CS_MEMORY_POPULATE : 0U;
    cs_choice choice = {.transport = CUSHARE_TRANSPORT_STAGED};
    cs_region *region = NULL;
    uint64_t began = cushare_now_ns();
    cs_segment_begin_import(segment);
    cs_sharing_unlock(sharing);
    cushare_status status =
        cs_region_import(sharing->context, &segment->memory,
                         protection == CS_WRITABLE ? flags : CS_MEMORY_READ_ONLY, &region);
    if (status == CUSHARE_OK && is_on_device && cs_region_pin(region) != CUSHARE_OK) {
        choice.is_unpinned = true;
        cs_reasons_add(&choice.reasons, CUSHARE_TRANSPORT_STAGED, "%s", cushare_last_error());
    }
    cs_sharing_lock(sharing);
    cs_segment_end_import(segment, began);
    CS_TRY(status);
    return add(segment, &region, &choice, protection, import);
}

/* == The owner's side == */

static cushare_status find_asked(const cs_remote *remote, cs_message *message,
                                 const cs_message_type *type, cs_segment_request *fields,
                                 cs_segment **segment) {
    CS_TRY(cs_message_unpack(message, type, fields));
    *segment = cs_segment_find(remote->sharing, fields->segment);
    return *segment && cs_segment_is_own(*segment)
               ? CUSHARE_OK
               : cs_fail(CUSHARE_TICKET_REVOKED, "the memory has been freed; ask for a new ticket");
}

static cushare_status verify(cs_remote *remote, cs_segment *segment,
                             const cs_segment_request *fields) {
    cs_sharing *sharing = remote->sharing;
    cushare_status status = CUSHARE_OK;
    if (segment->info.is_cached && !cs_remote_has_ended(remote)) {
        /* The caller's memory keeps its id for as long as a peer has it mapped. */
        uint32_t flags = segment->pieces ? CS_HOLD_KEEPS_ALIVE : 0U;
        CS_TRY(cs_hold_add(
            &segment->held, remote,
            cs_segment_needs_owner(segment) ? CS_HOLD_KEEPS_ALIVE | CS_HOLD_KEEPS_MEMORY : flags));
    }
    CS_TRY(cs_in_place_check(segment));
    bool has_echo =
        fields->has_echo && segment->region && cs_memory_handle_has_tail(&segment->memory);
    cs_sharing_unlock(sharing);
    if (has_echo) {
        status = cs_region_check_echo(segment->region, fields->echo_cell, fields->echo);
    }
    if (has_echo || fields->has_kind_failed) {
        cs_note_import(sharing->context, cs_segment_kind(segment),
                       has_echo && status == CUSHARE_OK);
    }
    cs_sharing_lock(sharing);
    /* An owner that cannot read its own memory has shown nothing against the importer's. */
    return status == CUSHARE_NOT_SHAREABLE ? status : CUSHARE_OK;
}

cushare_status cs_import_serve_verify(cs_remote *remote, uint64_t number, cs_message *message) {
    cs_segment_request fields;
    cs_segment *segment = NULL;
    cushare_status status = find_asked(remote, message, &cs_verify_type, &fields, &segment);
    cs_remote_conclude(remote, number,
                       status == CUSHARE_OK ? verify(remote, segment, &fields) : status);
    cs_segment_unref(segment);
    return CUSHARE_OK;
}

cushare_status cs_import_serve_piece(cs_remote *remote, uint64_t number, cs_message *message) {
    cs_segment_request fields;
    cs_segment *segment = NULL;
    cs_memory_handle piece;
    cushare_status status = find_asked(remote, message, &cs_fetch_piece_type, &fields, &segment);
    if (status == CUSHARE_OK) {
        status = cs_in_place_export_piece(segment, fields.offset, &piece);
    }
    if (status == CUSHARE_OK) {
        cs_message reply;
        cs_message_begin(&reply, "piece");
        cs_memory_handle_put(&reply, "memory", &piece);
        cs_remote_reply(remote, number, &reply);
        cs_memory_handle_free(&piece);
    }
    cs_segment_unref(segment);
    return status;
}
