#include "pool/segment_import.h"
#include "registry/registry_client.h"
#include "staging/staging.h"

typedef struct importing {
    cs_mapping *mapping;
    const cs_importer *importer;
    cs_client *client; /* NULL if the owner has gone */
    uint64_t deadline;
    uint32_t cell;
} importing;

static void begin_request(const importing *self, cs_message *request, const char *type) {
    cs_message_begin(request, type);
    cs_message_put_number(request, "id", self->importer->owner->id);
}

static bool is_in_place(const importing *self) {
    return self->importer->owner->policy.traits & CS_TRAIT_ALIAS;
}

static cushare_status take_offer(importing *self, cs_message *message) {
    self->cell = (uint32_t)cs_message_number(message, "cell", CUSHARE_MAX_READERS - 1);
    CS_TRY(cs_mapping_take_offer(self->mapping, message));
    const cs_offer *offer = &self->mapping->offer;
    cs_message_require(message,
                       !offer->witness.kind &&
                           (is_in_place(self)
                                ? offer->data.kind->allocator != NULL
                                : cs_shape_bytes(&offer->shape) == self->importer->owner->bytes),
                       "data");
    return cs_message_check(message);
}

static cushare_status fetch_offer(importing *self) {
    cs_message request;
    cs_message reply;
    begin_request(self, &request, "range.segment");
    cushare_status status =
        cs_client_call(self->client, &request, "range.segment", self->deadline, &reply);
    if (status == CUSHARE_OK) {
        status = take_offer(self, &reply);
    }
    cs_message_free(&reply);
    return status;
}

/* The owner checks the echo, or learns that its kind of memory failed here. */
static cushare_status report_import(const importing *self) {
    cs_import_report report = {.has_kind_failed = self->mapping->has_kind_failed};
    CS_TRY(cs_mapping_echo(self->mapping, &(cs_importer){0}, self->cell, &report));
    cs_message request;
    cs_message reply;
    begin_request(self, &request, "range.echo");
    cs_import_report_put(&request, &report);
    cs_message_put_number(&request, "cell", self->cell);
    cushare_status status = cs_client_call(self->client, &request, "done", self->deadline, &reply);
    cs_message_free(&reply);
    return status;
}

static cushare_status map_and_verify(const importing *self) {
    bool is_mapped = cs_mapping_try_zero_copy(self->mapping, self->importer);
    cushare_status status = self->client ? report_import(self) : CUSHARE_OK;
    if (status == CUSHARE_NOT_SHAREABLE) {
        cs_mapping_reject(self->mapping, cushare_last_error());
    } else if (status != CUSHARE_OK || is_mapped) {
        return status;
    }
    /* A range is coherent, so this fails, with every reason. */
    return cs_staging_check_allowed(self->mapping, self->importer);
}

static cushare_status import_piece(const importing *self, cs_message *reply, uint64_t *offset) {
    uint64_t total = self->importer->owner->bytes;
    cs_memory_handle piece;
    cs_memory_handle_take(reply, "data", &piece);
    cs_message_require(reply,
                       piece.kind == self->mapping->offer.data.kind && piece.offset == 0 &&
                           piece.size <= total - *offset &&
                           (piece.size == total || piece.kind->import_piece),
                       "data");
    cushare_status status = cs_message_check(reply);
    if (status == CUSHARE_OK && piece.size == total) {
        status = cs_importer_import(self->importer, &piece, &self->mapping->shared);
    } else if (status == CUSHARE_OK) {
        status =
            cs_region_import_piece(self->importer->context, &piece, total, &self->mapping->shared);
    }
    *offset += piece.size;
    cs_memory_handle_free(&piece);
    return status;
}

static cushare_status import_pieces(const importing *self) {
    self->mapping->witness = self->mapping->shared;
    self->mapping->shared = NULL;
    cushare_status status = CUSHARE_OK;
    for (uint64_t offset = 0; offset < self->importer->owner->bytes && status == CUSHARE_OK;) {
        cs_message request;
        cs_message reply;
        begin_request(self, &request, "range.piece");
        cs_message_put_number(&request, "offset", offset);
        /* An owner that keeps answering is not stuck, however many pieces there are. */
        status = cs_client_call(self->client, &request, "range.piece",
                                cs_exchange_deadline(self->deadline), &reply);
        if (status == CUSHARE_OK) {
            status = import_piece(self, &reply, &offset);
        }
        cs_message_free(&reply);
    }
    return status;
}

static cushare_status import(importing *self, bool is_hold_only, cs_message *export) {
    if (!self->client && (is_in_place(self) || !cs_message_has(export, "data.kind"))) {
        return cs_fail(CUSHARE_PEER_LOST, "the range's owner has gone, and its memory cannot be "
                                          "opened without it; ask a holder for a copy, or share a "
                                          "buffer of its own with a durable ticket");
    }
    CS_TRY(self->client ? fetch_offer(self) : take_offer(self, export));
    if (!is_hold_only) {
        CS_TRY(map_and_verify(self));
    }
    if (!is_in_place(self)) {
        return CUSHARE_OK;
    }
    cs_mapping_drop_handles(self->mapping);
    return is_hold_only ? CUSHARE_OK : import_pieces(self);
}

cushare_status cs_segment_import(cs_mapping *mapping, const cs_importer *importer,
                                 bool is_hold_only, cs_message *export, uint64_t deadline) {
    cushare_context *context = importer->context;
    importing self = {mapping, importer, NULL, deadline, 0};
    cs_device_guard guard;
    cs_offer_init(&mapping->offer);
    CS_TRY(cs_device_enter(&context->device, &guard));
    cushare_status status = CUSHARE_OK;
    if (importer->owner_place != CS_OWNER_GONE) {
        status =
            cs_registry_borrow_client(context, importer->owner->registry, deadline, &self.client);
    }
    if (status == CUSHARE_OK) {
        status = import(&self, is_hold_only, export);
    }
    cs_device_leave(&guard);
    if (status == CUSHARE_OK && self.client) {
        cs_registry_return_client(context, importer->owner->registry, &self.client);
    }
    cs_client_close(&self.client);
    return status;
}
